"""scikit-learn's tags and metadata routing. scikit-learn is imported only when they are used."""

from collections.abc import Mapping, Sequence
from typing import Any


def make_tags(estimator_type: str, *, supports_multi_output: bool) -> Any:
    """Return the `sklearn.utils.Tags` of a "classifier" or a "regressor"."""
    from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags

    is_classifier = estimator_type == "classifier"
    classifier_tags = ClassifierTags(multi_label=supports_multi_output)
    return Tags(
        estimator_type=estimator_type,
        target_tags=TargetTags(required=True, multi_output=supports_multi_output),
        classifier_tags=classifier_tags if is_classifier else None,
        regressor_tags=None if is_classifier else RegressorTags(),
        input_tags=InputTags(allow_nan=True, sparse=True),
    )


def make_metadata_request(owner: str, fit_metadata_names: Sequence[str], previous: Any) -> Any:
    """Return a MetadataRequest for `fit` and `score`, with the aliases of `previous`, if any."""
    from sklearn.utils.metadata_routing import MetadataRequest

    request = MetadataRequest(owner=owner)
    for method, names in ("fit", fit_metadata_names), ("score", ("sample_weight",)):
        for name in names:
            alias = None if previous is None else getattr(previous, method).requests[name]
            getattr(request, method).add_request(param=name, alias=alias)
    return request


def set_request_aliases(
    request: Any, method: str, aliases: Mapping[str, bool | str | None]
) -> None:
    """Update the aliases of one method in the MetadataRequest `request`."""
    from sklearn import get_config
    from sklearn.utils.metadata_routing import UNCHANGED

    if not get_config()["enable_metadata_routing"]:
        raise RuntimeError("First call sklearn.set_config(enable_metadata_routing=True).")
    method_request = getattr(request, method)
    for name, alias in aliases.items():
        if name not in method_request.requests:
            raise TypeError(f"{method} takes {list(method_request.requests)}, but not {name!r}.")
        if alias is not UNCHANGED:
            method_request.add_request(param=name, alias=alias)
