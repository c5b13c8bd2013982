import numpy as np
from numpy.typing import NDArray

def derive_seed(seed: int, index: int) -> int: ...
def sample_bootstrap_counts(
    seed: int,
    draw_count: int,
    row_count: int,
    weight_cdf: NDArray[np.float64] | None,
    cdf_lookup_table: NDArray[np.int32] | None,
    is_canceled: NDArray[np.intc],
) -> NDArray[np.uint32]: ...
def sample_heavy_row_counts(
    seed: int,
    draw_count: int,
    heavy_fractions: NDArray[np.float64],
    light_fraction: float,
    exclusion_probability: float,
) -> NDArray[np.uint32]: ...
def sample_without_replacement(
    seed: int, draw_count: int, roles: NDArray[np.uint8], sampled_role: int, unsampled_role: int
) -> None: ...
def sample_permutation(seed: int, size: int) -> NDArray[np.int32]: ...
