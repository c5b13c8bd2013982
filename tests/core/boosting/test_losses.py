"""Every registered loss: its kernels, its baseline, and its use by the estimators and exports."""

import pickle

import numpy as np
import pytest

import fasttree
from fasttree._core.boosting.links import apply_inverse_link
from fasttree._core.boosting.loss import (
    Loss,
    create_loss,
    get_loss_classes_by_key,
    get_loss_classes_by_name,
)
from fasttree._core.boosting.trainer import leafwise_grower
from fasttree._core.data.targets import Targets

LOSS_CLASSES = get_loss_classes_by_key()
PARAMETER_VALUES = {"quantile": 0.3}
ROW_COUNT = 1200  # more than two chunks


def get_parameters(loss_class):
    return {name: PARAMETER_VALUES[name] for name in loss_class.parameter_names}


@pytest.fixture(params=LOSS_CLASSES)
def loss(request):
    return create_loss(request.param, get_parameters(LOSS_CLASSES[request.param]))


def get_class_count(loss):
    return next(count for count in (None, 2, 3) if loss.supports_class_count(count))


def make_dataset(loss):
    """Return features, positive targets or class indices, and weights."""
    rng = np.random.default_rng(0)
    X = rng.integers(0, 4, (ROW_COUNT, 2)).astype(np.float32)
    y = np.exp(0.2 * X[:, 0] + 0.3 * rng.normal(size=ROW_COUNT))
    if class_count := get_class_count(loss):
        y = np.quantile(y, np.arange(1, class_count) / class_count).searchsorted(y)
    return X, y, rng.uniform(0.5, 2, ROW_COUNT)


def make_targets(loss, y, weights):
    if class_count := get_class_count(loss):
        return Targets(y.astype(np.int32), None, weights, class_count, len(y))
    return Targets(None, y, weights, 3, len(y))


def make_estimator(loss, **parameters):
    estimator_class = (
        fasttree.HistGradientBoostingClassifier
        if get_class_count(loss)
        else fasttree.HistGradientBoostingRegressor
    )
    return estimator_class(loss.name, **loss.parameters, **parameters)


def compute_total_loss(loss, targets, raw_prediction):
    """Return the loss sum when every row has the vector `raw_prediction`."""
    state = loss.create_state(targets, raw_prediction)
    return leafwise_grower.compute_total_loss(state, np.zeros(1, np.int32))


def test_released_names_and_file_keys_are_registered():
    regression_names = {"squared_error", "absolute_error", "quantile", "poisson", "gamma"}
    assert regression_names <= set(get_loss_classes_by_name(None))
    assert regression_names | {"logistic", "softmax"} <= set(LOSS_CLASSES)
    assert "log_loss" not in get_loss_classes_by_name(None)
    assert get_loss_classes_by_name(2)["log_loss"].file_key == "logistic"
    assert get_loss_classes_by_name(3)["log_loss"].file_key == "softmax"


def test_loss_without_baseline_cannot_be_created():
    with pytest.raises(TypeError, match="compute_baseline"):
        type("IncompleteLoss", (Loss,), {})()


def test_unknown_link_is_not_treated_as_softmax():
    with pytest.raises(AssertionError, match="probit"):
        apply_inverse_link("probit", np.zeros((1, 3)))


def test_pickled_loss_does_not_name_a_cpu_level(loss):
    data = pickle.dumps(loss)
    assert type(loss).__module__.encode() not in data
    assert pickle.loads(data) == loss


def test_losses_with_different_parameters_are_not_equal():
    assert create_loss("quantile", {"quantile": 0.3}) != create_loss("quantile", {"quantile": 0.4})


def test_baseline_minimizes_loss(loss):
    targets = make_targets(loss, *make_dataset(loss)[1:])
    baseline = loss.compute_baseline(targets)
    minimum = compute_total_loss(loss, targets, baseline)
    for shift in 0.01 * np.eye(len(baseline)):
        assert minimum < compute_total_loss(loss, targets, baseline + shift)
        assert minimum < compute_total_loss(loss, targets, baseline - shift)


def test_leaf_values_are_newton_steps_of_the_loss_kernel(loss):
    """Compare the gradient kernel with finite differences of the loss kernel."""
    if loss.refits_leaf_values:
        pytest.skip("the leaf values are not Newton steps")
    X, y, weights = make_dataset(loss)
    model = make_estimator(loss, max_iter=1, learning_rate=0.01).fit(X, y, weights)
    leaves, delta = model.apply(X), 1e-4
    for output, tree in enumerate(model.trees_):
        shift = delta * np.eye(len(model.baseline_))[output]
        assert tree.node_count > 1
        for leaf in np.unique(leaves[:, output]):
            rows = leaves[:, output] == leaf
            targets = make_targets(loss, y[rows], weights[rows])
            below, center, above = (
                compute_total_loss(loss, targets, model.baseline_ + sign * shift)
                for sign in (-1, 0, 1)
            )
            gradient = (above - below) / (2 * delta)
            hessian = (above - 2 * center + below) / delta**2
            expected = -0.01 * gradient / hessian
            assert tree.value[leaf].item() == pytest.approx(expected, rel=1e-4, abs=1e-9)


def test_validation_score_is_the_negated_mean_loss(loss):
    X, y, _ = make_dataset(loss)
    model = make_estimator(loss, max_iter=5).fit(X[:800], y[:800], X_val=X[800:], y_val=y[800:])
    total = compute_total_loss(loss, make_targets(loss, y[800:], None), model.baseline_)
    assert model.validation_score_[0] == pytest.approx(-loss.reporting_factor * total / 400)
    assert model.validation_score_[-1] > model.validation_score_[0]


def test_loaded_model_continues_with_the_same_loss(loss, tmp_path):
    X, y, weights = make_dataset(loss)
    make_estimator(loss, max_iter=2, warm_start=True).fit(X, y, weights).save(tmp_path / "model")
    loaded = fasttree.load(tmp_path / "model").set_params(max_iter=4).fit(X, y, weights)
    expected = make_estimator(loss, max_iter=4).fit(X, y, weights)
    np.testing.assert_array_equal(loaded.predict(X), expected.predict(X))
