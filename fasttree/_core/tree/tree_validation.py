"""Validation of node arrays that come from a pickle, a model file or a user.

The kernels do not check a tree's arrays, so every value that they use as an index is checked here.
The arrays of many trees can be concatenated and validated together.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasttree._core.common.array_validation import (
    check_condition,
    check_value_range,
    get_checked_array,
)
from fasttree._core.common.enums import LEAF
from fasttree._core.tree.node_arrays import (
    FULL_LAYOUT_UNITS,
    MAX_NODE_COUNT,
    NODE_FIELDS,
    PACKED_LAYOUT_UNITS,
    ItemUnit,
    NodeArrays,
)
from fasttree._core.tree.split_types import SplitType, get_split_types

ItemOffsets = NDArray[np.int64]  # the start of each tree's items, followed by the total count


class ConcatenatedTrees:
    """The validated, concatenated arrays of some trees. Iteration yields each tree's arrays.

    `record` holds the node arrays, "feature_kinds" and "node_counts". `layout` is "binary",
    "multiway" or "packed". `value_shape` is (outputs, values per output). The constructor raises
    ValueError for an invalid array, and KeyError for an absent one.
    """

    def __init__(
        self,
        record: Mapping[str, Any],
        layout: str,
        category_counts: NDArray[np.int32],
        value_shape: Sequence[int],
    ) -> None:
        self.record, self.category_counts = record, category_counts
        self.is_multiway, self.is_packed = layout == "multiway", layout == "packed"
        self.unit_by_field = PACKED_LAYOUT_UNITS if self.is_packed else FULL_LAYOUT_UNITS
        self.arrays: NodeArrays = {}
        feature_count = len(category_counts)
        self.feature_kinds = get_checked_array(record, "feature_kinds", np.uint8, feature_count)
        check_condition(
            set(self.feature_kinds.tobytes()) <= set(b"fiu"),
            "feature_kinds contains a dtype kind other than 'f', 'i' and 'u'",
        )
        node_counts = get_checked_array(record, "node_counts", np.int32, None)
        check_condition(len(node_counts), "node_counts is empty")
        check_value_range(node_counts, "node_counts", 1, MAX_NODE_COUNT)
        node_offsets = counts_to_offsets(node_counts)
        split_offsets = counts_to_offsets(node_counts // 2)  # used only for packed trees
        self.offsets_by_unit: dict[ItemUnit, ItemOffsets] = {
            "node": node_offsets,
            "split": split_offsets,
            "leaf": node_offsets - split_offsets,
        }
        features = self.read_field("feature", (LEAF, feature_count - 1))
        check_condition(not (features == -1).any(), "feature contains the invalid index -1")
        self.is_split = features >= 0
        self.read_field("n_levels")
        self.check_topology()
        self.read_splits()
        self.read_statistics(value_shape)

    def read_field(
        self,
        name: str,
        value_range: tuple[float, float] | None = None,
        item_shape: Sequence[int] = (),
    ) -> NDArray[Any]:
        """Validate and store one array. `value_range` and `item_shape` override NODE_FIELDS."""
        field = NODE_FIELDS[name]
        value_range, item_shape = value_range or field.value_range, field.item_shape or item_shape
        item_count = int(self.offsets_by_unit[self.unit_by_field[name]][-1])
        array = get_checked_array(self.record, name, field.dtype, item_count, *item_shape)
        if value_range is not None:
            check_value_range(array, name, *value_range)
        # A packed tree keeps its one-dimensional arrays narrow until it unpacks them.
        if not self.is_packed or item_shape:
            array = array.astype(field.dtype, copy=False)
        self.arrays[name] = array
        return array

    def check_topology(self) -> None:
        """Check that the child counts form one tree per node range, and match `subtree_end`.

        The running sum of (child count - 1) in preorder must first become -1 at a tree's end.
        """
        offsets, listed_counts = self.offsets_by_unit["node"], self.arrays["n_levels"]
        increments = self.is_split.view(np.int8) * np.int8(2) - np.int8(1)
        if self.is_multiway:
            increments = np.where(listed_counts > 0, listed_counts - 1, increments)
        running_sums, expected_sums = counts_to_offsets(increments), -np.arange(len(offsets))
        check_condition(
            (running_sums[offsets] == expected_sums).all()
            and (np.minimum.reduceat(running_sums[:-1], offsets[:-1]) == expected_sums[:-1]).all(),
            "the splits and leaves in feature do not form a tree in preorder",
        )
        if self.is_packed:
            return
        subtree_ends = offsets[:-1].repeat(np.diff(offsets))
        subtree_ends += self.read_field("subtree_end")
        if self.is_multiway:
            is_valid = are_subtree_ends_valid(subtree_ends, running_sums)
        else:
            is_valid = are_binary_subtree_ends_valid(subtree_ends, self.is_split)
        check_condition(is_valid, "subtree_end does not match the splits and leaves in feature")

    def read_splits(self) -> None:
        """Check that exactly the splits on categorical features are categorical splits."""
        listed_counts, features = self.arrays["n_levels"], self.arrays["feature"]
        self.read_field("missing_go_to_left", (0, 0) if self.is_multiway else None)
        self.read_field("neighbour_bits")
        categorical_splits = np.empty(0, np.intp)
        if self.category_counts.any():
            features = features.compress(self.is_split) if self.is_packed else features
            is_categorical_feature = np.append(self.category_counts > 0, [False] * -LEAF)
            categorical_splits = np.flatnonzero(is_categorical_feature.take(features))
        is_categorical_by_field = {"n_levels": listed_counts > 0}
        if not self.is_packed:
            thresholds = self.read_field("threshold")
            split_types = get_split_types(features, thresholds, self.feature_kinds)
            is_categorical_by_field["threshold"] = split_types == SplitType.CATEGORICAL_SPLIT.value
        for name, is_categorical in is_categorical_by_field.items():
            check_condition(
                np.array_equal(np.flatnonzero(is_categorical), categorical_splits),
                f"{name} does not mark exactly the splits on categorical features",
            )
        category_offsets = counts_to_offsets(listed_counts[categorical_splits])
        tree_offsets = self.offsets_by_unit[self.unit_by_field["n_levels"]]
        self.offsets_by_unit["category"] = category_offsets[
            categorical_splits.searchsorted(tree_offsets)
        ]
        categories = self.read_field("levels")
        is_ascending = np.append(True, categories[1:] > categories[:-1])
        is_ascending[category_offsets[:-1]] = True
        check_condition(is_ascending.all(), "levels is not ascending within each node")
        last_categories = categories[category_offsets[1:] - 1]
        check_condition(
            (last_categories < self.category_counts[features[categorical_splits]]).all(),
            "levels contains an index that exceeds the number of categories of its feature",
        )

    def read_statistics(self, value_shape: Sequence[int]) -> None:
        self.read_field("impurity")
        self.read_field("n_node_samples")
        weights = self.read_field("weighted_n_node_samples")
        if self.is_multiway:  # branch averaging divides by the weight of a split
            check_condition(
                weights[self.is_split].all(), "weighted_n_node_samples is 0 at a multiway split"
            )
        if not self.is_packed:
            self.read_field("gain")
            self.read_field("value", item_shape=value_shape)
            return
        output_count, value_count = value_shape
        check_condition(output_count == 1, f"a packed tree must have 1 output, got {output_count}")
        is_mixed = self.read_field("sole_class", (-1, value_count - 1)) < 0
        leaf_slices = offsets_to_slices(self.offsets_by_unit["leaf"])
        mixed_counts = np.array([np.count_nonzero(is_mixed[leaves]) for leaves in leaf_slices])
        self.offsets_by_unit["mixed leaf"] = counts_to_offsets(mixed_counts)
        self.read_field("value", item_shape=[value_count])

    def __iter__(self) -> Iterator[NodeArrays]:
        slices_by_unit = {
            unit: offsets_to_slices(offsets) for unit, offsets in self.offsets_by_unit.items()
        }
        arrays_by_field = [
            map(self.arrays[name].__getitem__, slices_by_unit[unit])
            for name, unit in self.unit_by_field.items()
        ]
        for tree_arrays in zip(*arrays_by_field, strict=True):
            yield dict(zip(self.unit_by_field, tree_arrays, strict=True))


def copy_and_validate_tree(
    arrays: Mapping[str, Any], layout: str, feature_kinds: Any, category_counts: Any
) -> tuple[NodeArrays, NDArray[np.uint8], NDArray[np.int32]]:
    """Return one tree's node arrays, `feature_kinds` and `category_counts` in the kernels' format.

    The node arrays are copies, so that the caller cannot modify them after the validation.
    """
    record = {name: copy_to_native_array(values) for name, values in arrays.items()}
    record["feature_kinds"] = np.asarray(feature_kinds, order="C")
    record["category_counts"] = np.asarray(category_counts)
    try:
        category_counts = np.ascontiguousarray(
            get_checked_array(record, "category_counts", np.int32, None), np.int32
        )
        node_count = get_checked_array(record, "feature", np.int32, None).size
        record["node_counts"] = np.array([node_count], np.int32)
        if layout == "packed":
            value_shape = (1, get_checked_array(record, "value", np.float64, None, None).shape[1])
        else:
            value_shape = get_checked_array(record, "value", np.float64, None, None, None).shape[1:]
        check_condition(all(value_shape), f"value has the empty item shape {value_shape}")
        trees = ConcatenatedTrees(record, layout, category_counts, value_shape)
    except (KeyError, ValueError) as error:
        reason = f"the array {error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(f"The arrays do not describe a valid tree: {reason}.") from None
    return trees.arrays, trees.feature_kinds, category_counts


def copy_to_native_array(values: Any) -> NDArray[Any]:
    values = np.asarray(values)
    return np.array(values, values.dtype.newbyteorder("="), order="C")


def are_subtree_ends_valid(
    subtree_ends: NDArray[np.int64], running_sums: NDArray[np.int64]
) -> bool:
    """Return whether each subtree ends at the next index where `running_sums` is smaller by 1."""
    size = len(running_sums)
    keys = running_sums * size + np.arange(size)
    sorted_keys = np.sort(keys)
    expected_ends = sorted_keys[sorted_keys.searchsorted(keys[:-1] - size)] % size
    return np.array_equal(subtree_ends, expected_ends)


def are_binary_subtree_ends_valid(
    subtree_ends: NDArray[np.int64], is_split: NDArray[np.bool_]
) -> bool:
    """Return whether each leaf ends at the next node, and each split where its second child ends.

    By induction all ends are then correct, so a binary tree needs no sorting.
    """
    splits, leaves = np.flatnonzero(is_split), np.flatnonzero(~is_split)
    second_children = subtree_ends[1:].take(splits)
    return np.array_equal(subtree_ends.take(leaves), leaves + 1) and np.array_equal(
        subtree_ends.take(splits), subtree_ends.take(second_children, mode="clip")
    )


def counts_to_offsets(counts: NDArray[Any]) -> ItemOffsets:
    """Return the cumulative sums of `counts`, preceded by 0."""
    offsets = np.empty(len(counts) + 1, np.int64)
    offsets[0], offsets[1:] = 0, counts
    return offsets.cumsum(out=offsets)


def offsets_to_slices(offsets: ItemOffsets) -> list[slice]:
    return [slice(start, end) for start, end in pairwise(offsets.tolist())]
