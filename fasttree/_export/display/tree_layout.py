"""The horizontal layout of a plotted tree.

Sibling subtrees are as close as their contours allow, and a parent is centered over its children.
"""

from statistics import median

# The left and right edge of a subtree at each depth, deepest first.
SubtreeContour = list[tuple[float, float]]


def compute_node_positions(depths: list[int], widths: list[float]) -> tuple[list[float], float]:
    """Return the x of each node (in preorder) in a layout centered on 0, and the total width."""
    offsets = [0.0] * len(depths)  # from the parent
    # The stack of subtrees whose parent has not been visited, with the leftmost on top.
    pending_subtrees: list[tuple[int, SubtreeContour]] = []
    for node in reversed(range(len(depths))):
        children: list[int] = []
        merged_contour: SubtreeContour = []
        while pending_subtrees and depths[pending_subtrees[-1][0]] > depths[node]:
            child, contour = pending_subtrees.pop()
            adjacent_edges = zip(reversed(merged_contour), reversed(contour), strict=False)
            offsets[child] = max(
                (right - left for (_, right), (left, _) in adjacent_edges), default=0
            )
            merged_contour = merge_contours(merged_contour, shift_contour(contour, offsets[child]))
            children.append(child)
        median_offset = median(offsets[child] for child in children) if children else 0
        for child in children:
            offsets[child] -= median_offset
        pending_subtrees.append(
            (
                node,
                [
                    *shift_contour(merged_contour, -median_offset),
                    (-widths[node] / 2, widths[node] / 2),
                ],
            )
        )

    lefts, rights = zip(*pending_subtrees[0][1], strict=True)
    centers, path_positions = [], [-(min(lefts) + max(rights)) / 2]
    for depth, offset in zip(depths, offsets, strict=True):
        path_positions[depth + 1 :] = [path_positions[depth] + offset]
        centers.append(path_positions[-1])
    return centers, max(rights) - min(lefts)


def shift_contour(contour: SubtreeContour, distance: float) -> SubtreeContour:
    return [(left + distance, right + distance) for left, right in contour]


def merge_contours(first: SubtreeContour, second: SubtreeContour) -> SubtreeContour:
    shared_depth_count = min(len(first), len(second))
    deeper_contour = max(first, second, key=len)
    pairs = zip(
        first[len(first) - shared_depth_count :],
        second[len(second) - shared_depth_count :],
        strict=True,
    )
    return deeper_contour[: len(deeper_contour) - shared_depth_count] + [
        (left, right) for (left, _), (_, right) in pairs
    ]
