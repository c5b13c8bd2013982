"""Utilities that have no knowledge of trees."""
