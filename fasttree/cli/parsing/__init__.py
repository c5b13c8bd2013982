"""Parsing text values as numbers, dates and categories."""
