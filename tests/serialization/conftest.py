"""The path of a temporary model file."""

import pytest


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.fasttree"
