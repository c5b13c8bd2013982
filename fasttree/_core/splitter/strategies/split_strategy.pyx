"""Export the enum of split_strategy.pxd to Python."""
