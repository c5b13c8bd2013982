"""Encoding of a fitted model and its parameters as a record, for model files and pickles.

Every string literal that is a key or a tag in this package belongs to the format, which
docs/model-file.md describes, and must not be renamed.
"""
