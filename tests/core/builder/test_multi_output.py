"""Each output of a multi-output tree keeps its precision and its label dtype."""

import numpy as np
import pandas as pd

from fasttree.synthetic import continuous
from tests.helpers.estimators import make_forest, make_tree
from tests.reference.traversal import group_rows_by_node


def test_small_output_keeps_precision_despite_large_output():
    X, _, score = continuous(500)
    y = np.column_stack([1e15 * score, 1e-9 * X[:, 0]])
    model = make_tree("squared_error", max_depth=2).fit(X, y)
    means = [y[rows].mean(axis=0) for rows in group_rows_by_node(model.tree_, model.apply(X))]
    np.testing.assert_allclose(model.tree_.value[:, :, 0], means, 1e-11)


def test_each_output_keeps_its_label_dtype():
    y = pd.DataFrame({"word": list("abab"), "number": [1, 1, 5, 7]})
    for model in (make_tree("gini"), make_forest("gini", 2, is_extra=True)):
        model.fit(np.arange(4)[:, None], y)
        assert model.predict([[0], [3]]).tolist() == [["a", 1], ["b", 7]]
        assert [probabilities.shape for probabilities in model.predict_proba([[0]])] == [
            (1, 2),
            (1, 3),
        ]
        assert model.score([[0], [3]], [["a", 1], ["b", 5]]) == 0.5
    assert ": [a, 1] (1 row)" in model[0].to_text()
    y["word"] = times = np.array(["2020", "2021"] * 2, "M8[ns]")
    predicted = model.fit(np.arange(4)[:, None], y).predict([[1]])[0, 0]
    assert isinstance(predicted, np.datetime64)
    assert predicted == times[1]
