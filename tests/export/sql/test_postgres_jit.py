"""PostgreSQL runs large models at its default settings without compiling them."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import fasttree
from tests.helpers import databases
from tests.helpers.cli_runner import run_cli

LARGE_MODELS = {
    "booster": lambda: fasttree.HistGradientBoostingRegressor(),
    "binary booster": lambda: fasttree.HistGradientBoostingClassifier(max_iter=30),
    "multiclass booster": lambda: fasttree.HistGradientBoostingClassifier(max_iter=15),
    "multiclass forest": lambda: fasttree.RandomForestClassifier(8, random_state=0),
    "tree": lambda: fasttree.DecisionTreeRegressor(),
    "multiclass id3": lambda: fasttree.ID3Classifier(),
}


@pytest.fixture(scope="module")
def database():
    database = databases.PostgresDatabase()
    yield database
    database.connection.close()


@cache
def fit_large_model(name):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((700, 2)), columns=["a", "column1"])
    y = X["a"] * X["column1"] + rng.standard_normal(len(X))
    X["word"] = rng.choice(list("pqrs"), len(X))
    if name.startswith(("binary", "multiclass")):
        y = np.digitize(y, [0] if name.startswith("binary") else [-0.5, 0.5])
    return LARGE_MODELS[name]().fit(X, y), X.mask(rng.random(X.shape) < 0.1)


def explain_query(database, expression):
    query = f"EXPLAIN (VERBOSE, FORMAT JSON) SELECT {expression} FROM t"
    return database.connection.execute(query).fetchone()[0][0]["Plan"]


def iterate_plan_nodes(plan):
    yield plan
    for child in plan.get("Plans", []):
        yield from iterate_plan_nodes(child)


@pytest.mark.parametrize("name", LARGE_MODELS)
def test_large_model_stays_below_default_jit_cost(database, name):
    model, X = fit_large_model(name)
    database.load_table(X)
    expression = model.to_sql("postgres")
    assert database.evaluate_expression(expression) == model.predict(X).tolist()
    database.connection.execute("INSERT INTO t SELECT t.* FROM t, generate_series(1, 100)")
    database.connection.execute("ANALYZE t")
    setting = "SELECT boot_val::float8 FROM pg_settings WHERE name = 'jit_above_cost'"
    (jit_above_cost,) = database.connection.execute(setting).fetchone()
    assert explain_query(database, expression)["Total Cost"] < jit_above_cost


@pytest.mark.parametrize("name", LARGE_MODELS)
def test_trees_are_outside_compiled_plan_expressions(database, name):
    """A large enough table always triggers the JIT, which compiles what EXPLAIN VERBOSE lists."""
    model, X = fit_large_model(name)
    database.load_table(X)
    plan = explain_query(database, model.to_sql("postgres"))
    assert "CASE" not in str(plan)
    scans = [node for node in iterate_plan_nodes(plan) if node["Node Type"] == "Values Scan"]
    assert scans
    for scan in scans:  # without a subplan, the trees would be initialized again for each row
        assert [child["Parent Relationship"] for child in scan["Plans"]] == ["SubPlan"]
    with database.connection.transaction(force_rollback=True):
        database.connection.execute("SET LOCAL jit_above_cost = 0")
        assert database.evaluate_expression(model.to_sql("postgres")) == model.predict(X).tolist()


def test_large_model_works_in_view_filter_and_grouping(database):
    model, X = fit_large_model("multiclass forest")
    database.load_table(X)
    expression, execute = model.to_sql("postgres"), database.connection.execute
    with database.connection.transaction(force_rollback=True):
        execute(
            f"CREATE TEMP VIEW v AS SELECT {expression} AS label, count(*) FROM t "
            f"WHERE {expression} > 0 GROUP BY 1"
        )
        counts = execute("SELECT * FROM v ORDER BY label").fetchall()
    assert counts == list(enumerate(np.bincount(model.predict(X))))[1:]


def test_allow_jit_gives_expression_for_generated_column(database, tmp_path):
    model, X = fit_large_model("binary booster")
    expression = model.to_sql("postgres", allow_jit=True)
    database.load_table(X)
    database.connection.execute(
        f"ALTER TABLE t ADD label bigint GENERATED ALWAYS AS ({expression}) STORED"
    )
    assert database.evaluate_expression("label") == model.predict(X).tolist()
    model.save(tmp_path / "model.fasttree")
    output = run_cli("export", tmp_path / "model.fasttree", "--dialect=postgres", "--allow-jit")
    assert output.strip() == expression


def test_small_model_needs_no_subquery():
    _, X = fit_large_model("booster")
    model = fasttree.DecisionTreeRegressor(max_leaf_nodes=129).fit(X, np.arange(len(X)))
    assert "SELECT" not in model.to_sql("postgres")
    assert "VALUES" in model.set_params(max_leaf_nodes=130).fit(X, X.index).to_sql("postgres")
