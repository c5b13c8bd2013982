"""Lazy prediction on Dask collections."""

from typing import Any

import dask
import dask.array
import numpy as np
from numpy.typing import NDArray

from fasttree.dask._partitions import concatenate_partitions, make_placeholder_input
from fasttree.dask._task_graphs import to_delayed_partitions


def predict_lazily(model: Any, method: str, X: Any) -> Any:
    """Return the result of `model.<method>(X)` as a Dask array.

    The columns of `X` are validated immediately, and its values when the result is computed.
    """
    schema = model.schema_
    placeholder = make_placeholder_input(X, 1, np.nan)
    placeholder_result = getattr(model, method)(placeholder)
    schema.check_feature_names(placeholder.names, type(model).__name__)
    if not isinstance(placeholder_result, np.ndarray):
        raise ValueError(
            f"{method} cannot return a Dask array for a model with several outputs. "
            "Use map_partitions."
        )
    meta, partitions = placeholder_result[:0], to_delayed_partitions({"X": X})["X"]
    lengths = X.chunks[0] if placeholder.names is None else [np.nan] * len(partitions)
    # Dask runs partitions in parallel, so the model uses one thread.
    delayed_model = dask.delayed(model.set_params(n_jobs=1), traverse=False)
    return dask.array.concatenate(
        [
            dask.array.from_delayed(
                dask.delayed(predict_partition)(delayed_model, method, meta, partition),
                (length, *meta.shape[1:]),
                meta=meta,
            )
            for partition, length in zip(partitions, lengths, strict=True)
        ]
    )


def predict_partition(model: Any, method: str, meta: NDArray[Any], partition: Any) -> Any:
    # Passing an opened source keeps each worker from repeating the warning about feature names.
    return getattr(model, method)(model.schema_.open_source(partition)) if len(partition) else meta


def compute_score_inputs(client: Any, predicted: Any, y: Any, sample_weight: Any) -> list[Any]:
    """Compute the arguments that are Dask collections, in one graph so that their rows match."""
    values = {"predicted": predicted, "y": y, "sample_weight": sample_weight}
    partitions = to_delayed_partitions(values)
    computed = dask.compute(*partitions.values(), scheduler=client, optimize_graph=False)
    values.update(zip(partitions, map(concatenate_partitions, computed), strict=True))
    return list(values.values())
