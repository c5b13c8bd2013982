"""Export of a fitted model as SQL."""
