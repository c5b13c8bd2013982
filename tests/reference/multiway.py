"""Reference ID3 and C4.5, by recursion over the weights of all rows.

X is a float matrix. `category_counts[feature]` is 0 for a numeric feature. A categorical feature
holds category indices.
"""

from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np

C45_TOLERANCE = 1e-6


def compute_weighted_entropy(counts):
    """Return weight times entropy, in bits, along the last axis."""
    counts = np.asarray(counts, np.longdouble)
    total = counts.sum(axis=-1, keepdims=True)
    inverse_probabilities = np.divide(total, counts, out=np.ones_like(counts), where=counts > 0)
    return (counts * np.log2(inverse_probabilities)).sum(axis=-1).astype(float)


@dataclass
class ReferenceMultiwayNode:
    class_weights: np.ndarray
    feature: int = -1
    threshold: float | None = None
    children: list = field(default_factory=list)

    @property
    def misclassified_weight(self):
        return self.class_weights.sum() - self.class_weights.max()

    def collect_leaves(self):
        return [leaf for child in self.children for leaf in child.collect_leaves()] or [self]

    def compute_branch_indices(self, x):
        return x if self.threshold is None else np.where(x == x, x > self.threshold, np.nan)

    def predict_probabilities(self, row, parent=None):
        weight = self.class_weights.sum()
        if not self.children:
            return (
                self.class_weights / weight
                if weight
                else parent.class_weights / parent.class_weights.sum()
            )
        if (branch := self.compute_branch_indices(row[self.feature])) == branch:
            return self.children[int(branch)].predict_probabilities(row, self)
        return sum(
            child.class_weights.sum() / weight * child.predict_probabilities(row, self)
            for child in self.children
        )


class ReferenceMultiwayBuilder:
    def __init__(self, X, category_counts, y, weights):
        has_weight = weights > 0
        self.X, self.y, self.weights = X[has_weight], y[has_weight], weights[has_weight]
        self.category_counts = category_counts
        self.class_count = y.max() + 1

    def compute_class_weights(self, weights):
        return np.bincount(self.y, weights, self.class_count)

    def compute_branch_weights(self, node, weights):
        """Return the weights of all rows in each branch, with 0 for rows that do not reach it."""
        branches = node.compute_branch_indices(self.X[:, node.feature])
        non_missing_weights = [
            weights * (branches == branch)
            for branch in range(self.category_counts[node.feature] or 2)
        ]
        missing = weights * (branches != branches)
        return [
            branch_weights + missing * branch_weights.sum() / np.sum(non_missing_weights)
            for branch_weights in non_missing_weights
        ]

    def score_split(self, weights, branches):
        """Return the gain, the split information and each branch's non-missing weight."""
        return next(self.score_splits(weights, branches[None]))

    def score_splits(self, weights, splits):
        """Score several splits, each of which is given as the branch index of every row."""
        branch_masks = splits[:, None] == np.unique(splits[splits >= 0])[:, None]
        by_class = weights[:, None] * (self.y[:, None] == np.arange(self.class_count))
        branch_class_weights = np.einsum("tbr,rc->tbc", branch_masks, by_class)
        branch_totals = branch_class_weights.sum(axis=2)
        missing = (weights * (splits != splits)).sum(axis=1)
        gains = compute_weighted_entropy(
            branch_class_weights.sum(axis=1)
        ) - compute_weighted_entropy(branch_class_weights).sum(axis=1)
        split_informations = compute_weighted_entropy(np.column_stack([branch_totals, missing]))
        return zip(
            gains.clip(0) / weights.sum(),
            split_informations / weights.sum(),
            branch_totals,
            strict=True,
        )

    def score_thresholds(self, weights, feature):
        x = self.X[:, feature]
        values = np.unique(x[(weights > 0) & (x == x)])
        splits = np.where(x == x, x > values[:-1, None], np.nan)
        return zip(values[:-1], values[1:], self.score_splits(weights, splits), strict=True)

    def build_subtree(self, weights, depth=0):
        node = ReferenceMultiwayNode(self.compute_class_weights(weights))
        if split := weights.any() and self.select_split(node, weights, depth):
            node.feature, node.threshold = split
            node.children = [
                self.build_subtree(branch_weights, depth + 1)
                for branch_weights in self.compute_branch_weights(node, weights)
            ]
        return node


class ReferenceID3(ReferenceMultiwayBuilder):
    def fit(self, max_depth=None, min_gain=0):
        self.max_depth, self.min_gain = max_depth, min_gain
        return self.build_subtree(self.weights)

    def select_split(self, node, weights, depth):
        if (
            node.misclassified_weight < self.weights.min() / 2 * (1 - 1e-9)
            or depth == self.max_depth
        ):
            return None
        splits = []
        for feature, x in enumerate(self.X.T):
            if not self.category_counts[feature]:
                splits += [
                    (scores[0], feature, a / 2 + b / 2)
                    for a, b, scores in self.score_thresholds(weights, feature)
                ]
            elif len(set(x[(weights > 0) & (x == x)])) > 1:
                splits.append((self.score_split(weights, x)[0], feature, None))
        best = max([gain for gain, _, _ in splits], default=-1)
        if best < self.min_gain:
            return None
        return next(split[1:] for split in splits if split[0] > best - 1e-12)


class ReferenceC45(ReferenceMultiwayBuilder):
    def fit(self, confidence=0.25, min_cases=2, prune=True, subtree_raising=True, min_gap=0):
        self.confidence, self.min_cases, self.min_gap = confidence, min_cases, min_gap
        self.subtree_raising = subtree_raising
        self.weights = self.weights / min(self.weights.mean(), 1)
        root = self.collapse_subtree(self.build_subtree(self.weights))
        return self.prune_subtree(root, self.weights) if prune else root

    def find_numeric_split(self, weights, feature):
        x = self.X[:, feature]
        min_branch_weight = min(0.1 * weights[x == x].sum() / self.class_count, 25)
        min_branch_weight = max(min_branch_weight, self.min_cases)
        thresholds = [
            (a, b, scores)
            for a, b, scores in self.score_thresholds(weights, feature)
            if a + self.min_gap < b and min_branch_weight - scores[2].min() < C45_TOLERANCE
        ]
        best, split = 0, None
        for a, b, (gain, split_information, _) in thresholds:
            if gain - best > C45_TOLERANCE:
                threshold = x[x <= a / 2 + b / 2].max()
                best = gain
                split = (
                    gain - np.log2(len(thresholds)) / weights.sum(),
                    split_information,
                    threshold,
                )
        has_enough_rows = 2 * min_branch_weight - np.count_nonzero(weights[x == x]) <= C45_TOLERANCE
        return split if has_enough_rows and split and split[0] > C45_TOLERANCE else None

    def select_split(self, node, weights, depth):
        if (
            2 * self.min_cases - weights.sum() > C45_TOLERANCE
            or node.misclassified_weight < C45_TOLERANCE
        ):
            return None
        splits = {}
        for feature, x in enumerate(self.X.T):
            if not self.category_counts[feature]:
                if split := self.find_numeric_split(weights, feature):
                    splits[feature] = split
            elif (x == x).any():
                gain, split_information, branch_totals = self.score_split(weights, x)
                if np.sum(self.min_cases - branch_totals < C45_TOLERANCE) >= 2:
                    splits[feature] = gain, split_information, None
        has_many_categories = 0.3 * len(self.y) - np.array(self.category_counts) < C45_TOLERANCE
        averaged_gains = [
            split[0]
            for feature, split in splits.items()
            if has_many_categories.all() or not has_many_categories[feature]
        ]
        best, best_split = 0, None
        for feature, (gain, split_information, threshold) in (
            splits.items() if averaged_gains else ()
        ):
            if (
                gain >= np.mean(averaged_gains) - 1e-3
                and gain / split_information - best > C45_TOLERANCE
            ):
                best, best_split = gain / split_information, (feature, threshold)
        return best_split

    def collapse_subtree(self, node):
        if (
            sum(leaf.misclassified_weight for leaf in node.collect_leaves())
            >= node.misclassified_weight - 1e-3
        ):
            return ReferenceMultiwayNode(node.class_weights)
        node.children = [self.collapse_subtree(child) for child in node.children]
        return node

    def compute_added_errors(self, weight, errors):
        z, corrected_errors = NormalDist().inv_cdf(1 - self.confidence), errors + 0.5
        if errors < 1:
            at_zero_errors = weight * (1 - self.confidence ** (1 / weight))
            return at_zero_errors + errors * (self.compute_added_errors(weight, 1) - at_zero_errors)
        if corrected_errors >= weight:
            return max(weight - errors, 0)
        margin = z * np.sqrt(corrected_errors * (1 - corrected_errors / weight) + z * z / 4)
        return weight * (corrected_errors + z * z / 2 + margin) / (weight + z * z) - errors

    def estimate_subtree_errors(self, node):
        leaves = [leaf for leaf in node.collect_leaves() if leaf.class_weights.any()]
        return sum(
            leaf.misclassified_weight
            + self.compute_added_errors(leaf.class_weights.sum(), leaf.misclassified_weight)
            for leaf in leaves
        )

    def redistribute_weights(self, node, weights):
        branch_weights = self.compute_branch_weights(node, weights) if node.children else []
        children = list(map(self.redistribute_weights, node.children, branch_weights))
        return ReferenceMultiwayNode(
            self.compute_class_weights(weights), node.feature, node.threshold, children
        )

    def prune_subtree(self, node, weights):
        if not node.children:
            return node
        node.children = list(
            map(self.prune_subtree, node.children, self.compute_branch_weights(node, weights))
        )
        max_weight = 0
        for child in node.children:
            if max_weight - child.class_weights.sum() < C45_TOLERANCE:
                max_weight, largest_child = child.class_weights.sum(), child
        raised = self.redistribute_weights(largest_child, weights)
        leaf_errors = self.estimate_subtree_errors(ReferenceMultiwayNode(node.class_weights))
        subtree_errors = self.estimate_subtree_errors(node)
        raised_errors = self.estimate_subtree_errors(raised) if self.subtree_raising else np.inf
        if leaf_errors - min(subtree_errors, raised_errors) - 0.1 < C45_TOLERANCE:
            return ReferenceMultiwayNode(node.class_weights)
        return (
            self.prune_subtree(raised, weights)
            if raised_errors - subtree_errors - 0.1 < C45_TOLERANCE
            else node
        )
