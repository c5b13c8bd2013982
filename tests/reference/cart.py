"""Reference CART: evaluates every split of every node, in extended precision."""

from dataclasses import dataclass

import numpy as np

from fasttree._core.data.sampling_kernel import derive_seed, sample_permutation

ExtendedFloat = np.longdouble


def compute_weighted_impurity(criterion, y, weights, row_masks):
    """Return weight times impurity, for each set of rows in the boolean matrix `row_masks`."""
    if y.ndim == 2:
        return (
            sum(compute_weighted_impurity(criterion, output, weights, row_masks) for output in y.T)
            / y.shape[1]
        )
    masked_weights = row_masks * weights.astype(ExtendedFloat)
    total = masked_weights.sum(axis=1, keepdims=True)
    if criterion == "absolute_error":
        return (masked_weights @ abs(y.astype(ExtendedFloat)[:, None] - np.unique(y))).min(axis=1)
    if criterion == "poisson":
        mean = (masked_weights * y).sum(axis=1, keepdims=True) / total
        relative_residuals = (y - mean) / np.where(mean > 0, mean, 1)
        logs = np.log(np.where(y > 0, y, 1) / np.where(mean > 0, mean, 1))
        logs = np.where(
            abs(relative_residuals) < 0.5, np.log1p(relative_residuals.clip(-0.5)), logs
        )
        impurity = (masked_weights * (y * logs - (y - mean))).sum(axis=1)
        return np.where((mean[:, 0] > 0) | (not y.any()), impurity, np.inf)
    if criterion == "squared_error":
        offsets = y.astype(ExtendedFloat) - np.sort(y)[len(y) // 2]
        mean = (masked_weights * offsets).sum(axis=1, keepdims=True) / total
        return (masked_weights * (offsets - mean) ** 2).sum(axis=1)
    counts = np.stack([masked_weights[:, y == label].sum(axis=1) for label in np.unique(y)], axis=1)
    if criterion == "gini":
        return (counts * (total - counts) / total).sum(axis=1)
    return (counts * np.log2(total / np.where(counts > 0, counts, total))).sum(axis=1)


def compute_node_value(criterion, y, weights):
    """Return the weighted mean, or for absolute_error the midpoint of the weighted medians."""
    if criterion != "absolute_error":
        return float(np.average(y.astype(ExtendedFloat), weights=weights.astype(ExtendedFloat)))
    order = y.argsort()
    cumulative_weights = np.cumsum(weights[order].astype(ExtendedFloat))
    median_indices = np.searchsorted(
        cumulative_weights,
        cumulative_weights[-1] / 2 * np.array([1 - 1e-15, 1 + 1e-15], ExtendedFloat),
    )
    return float(y[order[median_indices]].mean())


def compute_child_values(criterion, y, weights, left):
    return [compute_node_value(criterion, y[mask], weights[mask]) for mask in (left, ~left)]


def satisfies_monotonic_constraint(values, constraint, bounds):
    tolerance = 1e-11 * np.ptp(values) + 1e-15 * np.abs(values).max()
    is_within = bounds[0] - tolerance <= min(values) and max(values) <= bounds[1] + tolerance
    return is_within and (values[0] - values[1]) * constraint <= tolerance


def compute_midpoint(a, b):
    midpoint = float(a) / 2 + float(b) / 2
    return midpoint if a <= midpoint < b else float(a)


def iterate_threshold_splits(x):
    """Yield each (threshold, missing_go_to_left, left_mask), in tie-breaking order."""
    is_missing = x != x
    values = np.unique(x[~is_missing])
    for a, b in zip(values, values[1:]):  # noqa: B905, RUF007
        yield compute_midpoint(a, b), False, x <= a
        if is_missing.any():
            yield compute_midpoint(a, b), True, (x <= a) | is_missing
    if is_missing.any() and len(values):
        yield np.inf, False, ~is_missing


def compute_split_gains(criterion, y, weights, left_masks):
    all_rows = np.ones((1, len(y)), bool)
    impurity = compute_weighted_impurity(criterion, y, weights, all_rows)[0]
    child_impurity = sum(
        compute_weighted_impurity(criterion, y, weights, mask) for mask in (left_masks, ~left_masks)
    )
    return impurity - child_impurity, impurity


@dataclass
class ReferenceCartNode:
    row_indices: np.ndarray
    depth: int
    impurity: float = 0
    gain: float = 0
    feature: int = -2
    threshold: float = -2
    missing_go_to_left: bool = False
    left_mask: np.ndarray | None = None
    children: tuple = ()
    value_bounds: tuple = (-np.inf, np.inf)
    seed: int = 0

    def iterate_preorder(self):
        stack = [self]
        while stack:
            yield (node := stack.pop())
            stack += node.children[::-1]


def compute_tie_breaking_order(feature_count, tree_seed, node_seed):
    """Return the features in the order that breaks ties. A single tree has no `tree_seed`."""
    if tree_seed is None:
        return range(feature_count)
    bits = derive_seed(~node_seed % 2**64, 2 + feature_count)
    permutation = sample_permutation(derive_seed(tree_seed, 2**32 + 1), feature_count)
    order = np.roll(permutation, -(bits * feature_count >> 64)).tolist()
    return order[::-1] if bits % 2 else order


def find_best_split(
    node, X, y, weights, criterion, min_samples_leaf, min_weight, constraints, tree_seed
):
    X, y, weights = X[node.row_indices], y[node.row_indices], weights[node.row_indices]
    splits = [
        (feature, *split)
        for feature in compute_tie_breaking_order(len(constraints), tree_seed, node.seed)
        for constraint in [constraints[feature]]
        for split in iterate_threshold_splits(X[:, feature])
        if min(split[2].sum(), (~split[2]).sum()) >= min_samples_leaf
        and min(weights[split[2]].sum(), weights[~split[2]].sum()) >= min_weight
        and (
            not constraint
            or satisfies_monotonic_constraint(
                compute_child_values(criterion, y, weights, split[2]), constraint, node.value_bounds
            )
        )
    ]
    if not splits:
        return
    gains, impurity = compute_split_gains(
        criterion, y, weights, np.array([split[-1] for split in splits])
    )
    if gains.max() == -np.inf:
        return
    best_index = np.argmax(gains >= gains.max() - 1e-12 * impurity)
    node.feature, node.threshold, node.missing_go_to_left, node.left_mask = splits[best_index]
    node.gain = max(gains[best_index], 0)
    if not np.isnan(X[:, node.feature]).any():
        left, right = (
            weights[mask].sum(dtype=ExtendedFloat) for mask in (node.left_mask, ~node.left_mask)
        )
        node.missing_go_to_left = left > (left + right) * (0.5 + 1e-12)


def build_reference_tree(
    X,
    y,
    weights=None,
    *,
    criterion,
    max_depth=None,
    min_samples_split=2,
    min_samples_leaf=1,
    min_weight_fraction_leaf=0.0,
    min_impurity_decrease=0.0,
    max_leaf_nodes=None,
    monotonic_cst=None,
    tree_seed=None,
):
    """Return the nodes in preorder. With `tree_seed`, ties are broken as in a forest's tree."""
    weights = np.ones(len(y)) if weights is None else weights
    min_weight = min_weight_fraction_leaf * weights.sum() * (1 - 1e-12)
    splittable, constraints = [], monotonic_cst or [0] * X.shape[1]

    def make_node(rows, depth, seed, bounds=ReferenceCartNode.value_bounds):
        node = ReferenceCartNode(rows, depth, value_bounds=bounds, seed=seed)
        all_rows = np.ones((1, len(rows)), bool)
        node.impurity = compute_weighted_impurity(criterion, y[rows], weights[rows], all_rows)[0]
        node.impurity /= weights[rows].sum()
        if depth != max_depth and len(rows) >= min_samples_split and (y[rows] != y[rows[0]]).any():
            find_best_split(
                node, X, y, weights, criterion, min_samples_leaf, min_weight, constraints, tree_seed
            )
            if node.feature >= 0 and node.gain / weights.sum() >= min_impurity_decrease:
                splittable.append(node)
        return node

    root, leaf_count = make_node(np.flatnonzero(weights), 0, tree_seed or 0), 1
    while splittable and leaf_count != max_leaf_nodes:
        node = splittable.pop(int(np.argmax([np.float32(node.gain) for node in splittable])))
        child_rows = node.row_indices[node.left_mask], node.row_indices[~node.left_mask]
        bounds = [node.value_bounds] * 2
        if constraint := constraints[node.feature]:
            values = compute_child_values(
                criterion, y[node.row_indices], weights[node.row_indices], node.left_mask
            )
            bounds = [
                (node.value_bounds[0], np.mean(values)),
                (np.mean(values), node.value_bounds[1]),
            ]
            bounds = bounds[::constraint]
        seeds = [derive_seed(~node.seed % 2**64, is_right) for is_right in range(2)]
        node.children = tuple(map(make_node, child_rows, [node.depth + 1] * 2, seeds, bounds))
        leaf_count += 1
    nodes = list(root.iterate_preorder())
    for node in nodes:
        if not node.children:
            node.feature, node.threshold, node.missing_go_to_left = -2, -2, False
    return nodes
