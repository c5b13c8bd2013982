"""Export the constants of row_roles.pxd to Python."""
