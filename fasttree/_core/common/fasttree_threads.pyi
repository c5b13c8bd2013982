"""This module has no members."""
