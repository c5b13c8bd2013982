"""Markers that several test modules share."""

import sys

import pytest

# For tests that deliberately fit with column names and predict without them, or the reverse.
ignore_feature_name_warnings = pytest.mark.filterwarnings(
    "ignore:X (has|does not have valid) feature names:UserWarning"
)


linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, signals or /proc")
