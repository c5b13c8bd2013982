"""The role of a row of the feature matrix in one boosting iteration."""

# The kernels select ranges of roles, so the order matters.
cpdef enum:
    EXCLUDED_ROW  # not used at all, for example because its weight is 0
    IN_BAG_ROW  # a training row in the subsample of this iteration
    OUT_OF_BAG_ROW  # a training row outside that subsample
    VALIDATION_ROW
