"""A small data file, and a path for its model."""

import numpy as np
import pandas as pd
import pytest

from fasttree.cli.io import csv_reader


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    size, city = rng.normal(size=200).round(4), rng.choice(["Oslo", "Lima", "Kobe"], 200)
    day = np.datetime64("2024-01-01") + rng.integers(300, size=200).astype("m8[D]")
    amount = size + (city == "Lima") + (day > np.datetime64("2024-06-01"))
    amount += rng.normal(0, 0.3, 200)
    size[::17] = np.nan
    y = np.where(amount > 1, "yes", "no")
    return pd.DataFrame({"size": size, "city": city, "day": day, "amount": amount, "y": y})


@pytest.fixture
def data_path(frame, tmp_path):
    frame.drop(columns="amount").to_csv(tmp_path / "data.csv", index=False)
    return tmp_path / "data.csv"


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "saved.model"


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(csv_reader, "CHARACTERS_PER_BATCH", 1)
    monkeypatch.setattr(csv_reader, "HEADER_SEARCH_LINES", 2)
