"""The methods that find the best threshold split of a node.

`select_split_strategy` in builder/binary_builder.py selects one for each tree, and a node that is
small enough switches to PRESORTED_STRATEGY. Each strategy has a file in this directory, and
dispatch.pxd holds the switches over them. The histogram, presorted, sorting and sparse strategies
are exact, so they find the same split.
"""

cpdef enum SplitStrategy:
    HISTOGRAM_STRATEGY  # bounds the gain per bin, and refines the bins that can hold the best split
    PRESORTED_STRATEGY  # sorts the rows once, and partitions the sorted lists at each split
    SORTING_STRATEGY  # sorts each feature at each node; it needs no upper bounds from the criterion
    RANDOM_STRATEGY  # evaluates one random threshold per feature
    SPARSE_STRATEGY  # reads only the nonzeros, for the best or a random threshold
