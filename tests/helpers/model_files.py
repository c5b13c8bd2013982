"""Saving and loading model files, and reading and corrupting their contents."""

import numpy as np

from fasttree._serialization.container import read_document
from fasttree.storage import load, save


def save_and_load(model, path):
    save(model, path)
    return load(path)


def save_and_read_document(model, path):
    save(model, path)
    with path.open("rb") as file:
        return read_document(file)


def iterate_document_entries(record):
    """Yield the (container, key) pair of every entry of a document, at any depth."""
    stack = [record]
    while stack:
        container = stack.pop()
        for key in list(container) if isinstance(container, dict) else range(len(container)):
            yield container, key
            if isinstance(container[key], dict | list):
                stack.append(container[key])


def corrupt_stored_array(rng, array):
    if array.size and array.dtype.kind in "iuf" and rng.random() < 0.75:
        array, (a, b) = array.copy(), rng.integers(array.size, size=2)
        elements = array.reshape(-1)
        if rng.random() < 0.4:
            elements[[a, b]] = elements[[b, a]]
        else:
            extreme_value = np.nan if array.dtype.kind == "f" else 2**31 - 1
            elements[a] = np.array(rng.choice([-2, -1, 0, 1, 2, 5, 127, extreme_value])).astype(
                array.dtype
            )
        return array
    replacements = [
        array[1:],
        array[:0],
        array[None],
        array.repeat(2, 0),
        np.zeros(array.shape, "i1"),
    ]
    return [*replacements, np.ones(array.shape, "f4")][rng.integers(6)]
