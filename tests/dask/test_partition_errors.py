"""Input errors on a worker name their partition and keep their type."""

import pytest

from fasttree.dask._loader import call_with_partition_context
from fasttree.exceptions import InputTypeError


def raise_error(error):
    raise error


@pytest.mark.parametrize("error_type", [InputTypeError, ValueError])
def test_input_error_names_partition_and_keeps_type(error_type):
    with pytest.raises(error_type, match=r"^In partition 3: bad value$"):
        call_with_partition_context(raise_error, 3, error_type("bad value"))


def test_programming_error_is_not_reported_as_input_error():
    error = TypeError("unexpected argument")
    with pytest.raises(TypeError) as raised:
        call_with_partition_context(raise_error, 3, error)
    assert raised.value is error
