"""Validation of user input, and its conversion to a schema and the arrays that the kernels read."""
