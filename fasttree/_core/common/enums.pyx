"""Export the constants of enums.pxd to Python."""
