"""A reference traversal, which routes one row at a time through the arrays of a tree."""

import numpy as np


def traverse_to_leaf(tree, row):
    node = 0
    while not tree.is_leaf[node]:
        value, missing_go_to_left = row[tree.feature[node]], bool(tree.missing_go_to_left[node])
        if value != value:
            goes_left = missing_go_to_left
        elif np.isnan(tree.threshold[node]):
            goes_left = missing_go_to_left != (value in tree.node_levels(node))
        else:
            goes_left = value <= tree.threshold[node]
        node = (tree.children_left if goes_left else tree.children_right)[node]
    return node


def group_rows_by_node(tree, leaves):
    return [
        np.flatnonzero((node <= leaves) & (leaves < end))
        for node, end in enumerate(tree.subtree_end)
    ]
