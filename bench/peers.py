"""The registry of peers: the libraries and configurations that can be benchmarked.

A peer's `prepare_fit` takes the data and the workload's parameters. It imports its library, and
returns the function to time, which converts the raw input and fits the model.
"""

import shutil
import subprocess
from collections.abc import Callable
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from typing import NamedTuple

import fasttree
from bench import boosting_peers, forest_peers, meta_estimator_peers, tree_peers
from bench.external_peers import WEKA_JAR_PATH, prepare_rpart_tree, prepare_weka_tree
from bench.peer_model import PeerModel


def find_module_version(module: str) -> str | None:
    if find_spec(module) is None:
        return None
    distribution_names = metadata.packages_distributions().get(module)
    return (
        metadata.version(distribution_names[0])
        if distribution_names
        else __import__(module).__version__
    )


def find_program_version(*command: str) -> str | None:
    if shutil.which(command[0]) is None:
        return None
    process = subprocess.run(command, capture_output=True, text=True)
    return process.stdout.split()[0] if process.returncode == 0 else None


VERSION_FINDERS: dict[str, Callable[[], str | None]] = {
    "fasttree": lambda: fasttree.__version__,
    "scikit-learn": partial(find_module_version, "sklearn"),
    "YDF": partial(find_module_version, "ydf"),
    "XGBoost": partial(find_module_version, "xgboost"),
    "LightGBM": partial(find_module_version, "lightgbm"),
    "oneDAL": partial(find_module_version, "sklearnex"),
    "Weka": partial(find_program_version, "java", "-cp", str(WEKA_JAR_PATH), "weka.core.Version"),
    "rpart": partial(find_program_version, "Rscript", "-e", 'cat(format(packageVersion("rpart")))'),
}


class Peer(NamedTuple):
    library: str
    prepare_fit: Callable[..., Callable[[], PeerModel]]

    def find_version(self) -> str | None:
        """Return the version of the library, or None if it is not installed."""
        return VERSION_FINDERS[self.library]()


PEERS = {
    "fasttree": Peer("fasttree", tree_peers.prepare_fasttree_cart),
    "fasttree-1-thread": Peer("fasttree", partial(tree_peers.prepare_fasttree_cart, n_jobs=1)),
    "fasttree-pruned": Peer("fasttree", partial(tree_peers.prepare_fasttree_cart, ccp_alpha=1e-5)),
    "fasttree-cv": Peer("fasttree", partial(tree_peers.prepare_fasttree_cart, ccp_alpha="cv")),
    "fasttree-c45": Peer(
        "fasttree", partial(tree_peers.prepare_fasttree_multiway, fasttree.C45Classifier)
    ),
    "fasttree-id3": Peer(
        "fasttree", partial(tree_peers.prepare_fasttree_multiway, fasttree.ID3Classifier)
    ),
    "scikit-learn": Peer("scikit-learn", tree_peers.prepare_sklearn_tree),
    "ydf": Peer("YDF", tree_peers.prepare_ydf_tree),
    "xgboost": Peer("XGBoost", tree_peers.prepare_xgboost_tree),
    "lightgbm": Peer("LightGBM", tree_peers.prepare_lightgbm_tree),
    "onedal": Peer("oneDAL", tree_peers.prepare_onedal_tree),
    "weka": Peer("Weka", prepare_weka_tree),
    "rpart": Peer("rpart", prepare_rpart_tree),
    "fasttree-search": Peer(
        "fasttree", partial(meta_estimator_peers.prepare_grid_search, "fasttree")
    ),
    "fasttree-dataset-search": Peer("fasttree", meta_estimator_peers.prepare_dataset_grid_search),
    "scikit-learn-search": Peer(
        "scikit-learn", partial(meta_estimator_peers.prepare_grid_search, "sklearn.tree")
    ),
    "fasttree-adaboost": Peer(
        "fasttree", partial(meta_estimator_peers.prepare_adaboost, "fasttree")
    ),
    "scikit-learn-adaboost": Peer(
        "scikit-learn", partial(meta_estimator_peers.prepare_adaboost, "sklearn.tree")
    ),
    "fasttree-forest": Peer("fasttree", forest_peers.prepare_fasttree_forest),
    "scikit-learn-forest": Peer("scikit-learn", forest_peers.prepare_sklearn_forest),
    "onedal-forest": Peer("oneDAL", forest_peers.prepare_onedal_forest),
    "onedal-forest-unbinned": Peer("oneDAL", forest_peers.prepare_onedal_unbinned_forest),
    "ydf-forest": Peer("YDF", forest_peers.prepare_ydf_forest),
    "fasttree-boosting": Peer("fasttree", boosting_peers.prepare_fasttree_boosting),
    "scikit-learn-boosting": Peer("scikit-learn", boosting_peers.prepare_sklearn_boosting),
    "xgboost-hist": Peer("XGBoost", boosting_peers.prepare_xgboost_boosting),
    "lightgbm-boosting": Peer("LightGBM", boosting_peers.prepare_lightgbm_boosting),
    "lightgbm-quantised": Peer(
        "LightGBM", partial(boosting_peers.prepare_lightgbm_boosting, use_quantized_grad=True)
    ),
    "ydf-boosting": Peer("YDF", boosting_peers.prepare_ydf_boosting),
    "onedal-predicting": Peer("oneDAL", boosting_peers.prepare_onedal_predictor),
}
