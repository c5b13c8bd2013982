"""The docstring text that several estimators and methods have in common.

In a docstring, a line that consists of `{name}` is replaced with SHARED_TEXT[name] at import time.
The text can itself contain such lines.
"""

from functools import cache
from types import FunctionType
from typing import Any, TypeVar

DocumentedT = TypeVar("DocumentedT")


def expand_docstrings(documented: DocumentedT) -> DocumentedT:
    """Expand the docstring of a function, or those of a class and of the methods it defines."""
    methods = [value for value in vars(documented).values() if isinstance(value, FunctionType)]
    item: Any
    for item in documented, *methods:
        if item.__doc__ and "}\n" in item.__doc__:  # docstrings are None under python -OO
            item.__doc__ = expand_placeholders(item.__doc__)
    return documented


def expand_placeholders(text: str) -> str:
    return "\n".join([expand_line(line) if line[-1:] == "}" else line for line in text.split("\n")])


@cache
def expand_line(line: str) -> str:
    indentation, _, name = line[:-1].partition("{")
    if indentation.strip() or not name.isidentifier():
        return line
    text = expand_placeholders(SHARED_TEXT[name].strip())
    return indentation + text.replace("\n", "\n" + indentation)


SHARED_TEXT = {
    # Arguments and results of methods
    "X": """
X : array-like, DataFrame, sparse matrix or Dataset of shape (n_samples, n_features)
    The rows to evaluate. Columns are matched by name if both `X` and the training data have
    names, and otherwise by position. A category that the fit did not see is a missing value.
""",
    "X_fit": """
X : array-like, DataFrame, sparse matrix or Dataset of shape (n_samples, n_features)
    The training data, which is never modified. Columns can hold numbers, booleans, strings,
    categories, dates or durations, and can have missing values.
""",
    "y_fit": """
y : array-like of shape (n_samples,) or (n_samples, n_outputs)
    The class labels or target values, none of which may be missing. Only CART and forests
    support several outputs.
""",
    "y_true": """
y : array-like of shape (n_samples,) or (n_samples, n_outputs)
    The true labels or target values for `X`.
""",
    "sample_weight": """
sample_weight : array-like of shape (n_samples,), optional
    Finite, non-negative weights of the rows. Rows of weight 0 are ignored. By default, each
    row has weight 1.
""",
    "aliases": """
**aliases : bool, str or None
    For each metadata argument of the method, such as `sample_weight`: True to request it,
    False to decline it, None to raise an error if it is passed, or the name under which the
    meta-estimator receives it. This requires
    `sklearn.set_config(enable_metadata_routing=True)`.
""",
    "display_depth": """
max_depth : int, optional
    The depth of the deepest nodes to show; the root has depth 0. A split at that depth shows
    its prediction instead of its branches. By default, all nodes are shown.
""",
    "probabilities": """
ndarray of shape (n_samples, n_classes), or a list of such arrays for several outputs
    The columns are in the order of `classes_`.
""",
    "shap_values": """
ndarray of shape (n_samples, n_features) or (n_samples, n_features, n_raw_predictions)
    The contribution of each feature, in the order of the training columns. For each row, the
    contributions and `expected_value_` sum to the raw prediction. That is `predict` for a
    regressor (its logarithm for the Poisson and gamma boosting losses), `predict_proba` for a
    tree or forest classifier, and `decision_function` for a boosted classifier. The last axis
    holds the classes of each output, and is omitted if its length is 1.
""",
    "to_sklearn_error": """
ValueError
    If a split is on a categorical, date or duration column, or if it separates values that
    are equal in float32, to which scikit-learn rounds `X`.
""",
    # Parameters of all estimators
    "categorical_features": """
categorical_features : array-like of str, int or bool, default=None
    The columns to treat as categorical in addition to those of strings, categories and
    booleans: their names, their positions, or a mask with a boolean for each column. A listed
    column is never ignored as an identifier.
""",
    "n_jobs": """
n_jobs : int, default=None
    The maximum number of threads. None or -1 means all available CPUs, and -2 means all but
    one. Small inputs use fewer threads. The results do not depend on it.
""",
    # Parameters of trees and forests
    "classification_criterion": """
criterion : {"gini", "entropy", "log_loss"}, default="gini"
    The impurity that the splits minimize. "log_loss" is an alias of "entropy".
""",
    "regression_criterion": """
criterion : {"squared_error", "absolute_error", "poisson"}, default="squared_error"
    The error that the splits minimize. With "absolute_error", a leaf predicts the median
    instead of the mean. "poisson" requires y >= 0, and creates no leaf whose targets are all
    0. "friedman_mse" is accepted as an alias of "squared_error".
""",
    "max_depth": """
max_depth : int, default=None
    The maximum depth of a tree; the root has depth 0. None means no limit.
""",
    "tree_size_parameters": """
{max_depth}
min_samples_split : int or float, default=2
    The minimum number of rows in a node that is split. A float is a fraction of all rows,
    rounded up.
min_samples_leaf : int or float, default=1
    The minimum number of rows in a leaf. A float is a fraction of all rows, rounded up.
min_weight_fraction_leaf : float, default=0.0
    The minimum fraction of the total sample weight in a leaf, at most 0.5.
max_leaf_nodes : int, default=None
    The maximum number of leaves. If it is set, a tree is grown best first.
min_impurity_decrease : float, default=0.0
    The minimum of a split's impurity decrease times the node's fraction of the total weight.
    With 0, splits that do not decrease the impurity are also made.
""",
    "max_features_description": """
The number of features to sample at each node: a count, a fraction, the square root or the
binary logarithm of the number of features, or None for all. More features are sampled if
none of these has a valid split.
""",
    "min_samples_category_description": """
The mean number of rows per category that a node needs in order to sort the categories of a
high-cardinality feature by their targets. Higher values reduce overfitting. With 1, every
categorical split is exact.
""",
    "class_weight": """
class_weight : dict, list of dict or "balanced", default=None
    The weight of each class label, which multiplies `sample_weight`. Several outputs take a
    list with a dict for each. "balanced" gives all classes the same total weight.
""",
    "monotonic_cst": """
monotonic_cst : array-like of int of shape (n_features,) or dict, default=None
    For each feature, 1 if the prediction must not decrease as the feature increases, -1 if it
    must not increase, or 0 for no constraint. A dict maps column names to these values. In
    binary classification, the constraint applies to the probability of the second class.
""",
    "cart_parameters": """
splitter : {"best", "random"}, default="best"
    Whether a node evaluates all splits of each sampled feature, or one random split of each.
{tree_size_parameters}
max_features : int, float, {"sqrt", "log2"} or None, default=None
    {max_features_description}
random_state : int, numpy Generator or RandomState, default=None
    The seed for feature sampling, random splits and cross-validation folds. With None,
    features and splits come from numpy's global generator, and the folds are fixed.
ccp_alpha : float or "cv", default=0.0
    The cost of a leaf in minimal cost-complexity pruning. "cv" selects it by 10-fold
    cross-validation with a one-standard-error rule.
{monotonic_cst}
{categorical_features}
min_samples_category : int, default=1
    {min_samples_category_description}
""",
    "n_estimators": """
n_estimators : int, default=100
    The number of trees.
""",
    "forest_parameters": """
max_samples : int or float, default=None
    The size of each bootstrap sample: a count, or a multiple of the number of rows of positive
    weight. None means that number. Rows are sampled in proportion to their weights.
oob_score : bool or callable, default=False
    Whether to compute `oob_score_`, which is the accuracy or R² by default. A callable is a
    metric with the signature `(y_true, y_pred, sample_weight=None)`. It requires `bootstrap`.
oob_importances : bool, default=False
    Whether to compute `oob_importances_`. It requires `bootstrap`.
{n_jobs}
random_state : int, numpy Generator or RandomState, default=None
    The seed for row sampling, feature sampling, random splits and ties. The seed of each tree
    does not depend on `n_estimators`. None uses numpy's global generator.
verbose : int, default=0
    If positive, a progress bar is shown on standard error.
warm_start : bool, default=False
    Whether `fit` keeps the existing trees, columns and classes, and adds trees until there are
    `n_estimators`. New categories are added to the schema.
ccp_alpha : float, default=0.0
    The cost of a leaf in the minimal cost-complexity pruning of each tree.
{monotonic_cst}
{categorical_features}
""",
    # Gradient boosting
    "boosting_parameters": """
learning_rate : float, default=0.1
    The factor that multiplies the step of each leaf. A value above 1 can overshoot, and `fit`
    raises an error if the training loss then increases.
max_iter : int, default=100
    The maximum number of iterations.
max_leaf_nodes : int or None, default=31
    The maximum number of leaves in a tree. None means no limit.
{max_depth}
min_samples_leaf : int, default=20
    The minimum number of in-bag training rows in a leaf.
l2_regularization : float, default=0.0
    The L2 penalty on the leaf values, which is added to each node's hessian sum.
max_features : float, default=1.0
    The fraction of the features to sample at each node, rounded up.
max_bins : int, default=255
    The maximum number of bins of a numeric feature, from 2 to 255. Missing values have an
    additional bin.
subsample : float, default=1.0
    The fraction of the training rows to sample for each iteration, without replacement.
categorical_features : array-like of str, int or bool, or "from_dtype", default="from_dtype"
    The columns to treat as categorical in addition to those of strings, categories and
    booleans: their names, their positions, or a mask with a boolean for each column. A listed
    column is never ignored as an identifier. "from_dtype" and None add no column.
{monotonic_cst}
interaction_cst : {"pairwise", "no_interactions"} or list of lists of int, default=None
    Lists of feature positions, one of which must contain all features on each path of a tree.
    The features that are in no list form one more list. "pairwise" allows any two features on
    a path, and "no_interactions" allows one.
warm_start : bool, default=False
    Whether `fit` keeps the existing trees, columns, classes and seed, and adds iterations up to
    `max_iter`. New categories are added to the schema. The loss must not change.
early_stopping : bool or "auto", default="auto"
    Whether to stop when the score does not improve. "auto" enables it for more than 10,000
    rows, or if `fit` receives `X_val`. The model then ends at the last iteration with the best
    score, even if training reaches `max_iter`. It always keeps the first iteration, and the
    trees that a warm start begins with.
scoring : str, callable or None, default="loss"
    The score for early stopping: "loss" for the negated mean loss, None for the `score` method,
    the name of a scikit-learn scorer, or a callable `(estimator, X, y)`. A scorer receives at
    most 10,000 of the training rows, and `sample_weight=` if the weights differ. Its `X` is
    valid only as an argument of the estimator's prediction methods.
validation_fraction : float, int or None, default=0.1
    The fraction or number of rows to hold out for early stopping, stratified by class. With
    None, early stopping uses the training score. It is ignored if `fit` receives `X_val`.
n_iter_no_change : int, default=10
    Training stops when the score has not improved by `tol` for this many iterations.
tol : float, default=1e-7
    The minimum improvement of the score. With scoring="loss", it shrinks in proportion to an
    initial loss that is below 0.01.
verbose : int, default=0
    If positive, a progress bar is shown on standard error.
random_state : int, numpy Generator or RandomState, default=None
    The seed for row sampling, feature sampling and the validation split. None uses numpy's
    global generator if rows or features are sampled, and otherwise a fixed validation split.
""",
    "boosting_attributes": """
trees_ : tuple of Tree
    The trees in order of iteration, and within an iteration in order of class.
baseline_ : ndarray of shape (n_trees_per_iteration_,)
    The raw predictions before any tree is added.
n_iter_ : int
    The number of iterations in the model.
best_iteration_ : int
    The iteration that early stopping selected, or otherwise the last. It equals `n_iter_`.
n_trees_per_iteration_ : int
    1 for regression and for two classes, and otherwise the number of classes.
do_early_stopping_ : bool
    Whether the last fit used early stopping.
train_score_, validation_score_ : ndarray of shape (n_iter_ + 1,)
    With early stopping, the scores before the first iteration and after each one. Higher is
    better, so a loss is negated. Iterations of an earlier fit that were not scored have NaN.
    An array is empty if no such score has been computed.
is_categorical_ : ndarray of bool of shape (n_features,), or None
    A mask of the categorical features, or None if there are none.
""",
    # The estimators of fasttree.dask
    "dask_X": """
X : Dask array, Dask DataFrame or local input of shape (n_samples, n_features)
    The rows to evaluate. Columns are matched by name if both `X` and the training data have
    names, and otherwise by position. An input that is not a Dask collection is evaluated on
    this machine.
""",
    "dask_sample_weight": """
sample_weight : Dask collection or array-like of shape (n_samples,), optional
    Finite, non-negative weights, which match the rows of `X` by position. Rows of weight 0 are
    ignored. By default, each row has weight 1.
""",
    "dask_probabilities": """
Dask array or ndarray of shape (n_samples, n_classes)
    The columns are in the order of `classes_`. The result is lazy if `X` is a Dask collection.
""",
    "dask_parameters": """
n_jobs : int, default=None
    The maximum number of threads for inputs that are not Dask collections. None or -1 means all
    available CPUs. A distributed fit uses the threads of the workers instead.
client : distributed.Client, default=None
    The client to fit with. None uses the current client, or starts a `LocalCluster` for the
    duration of the fit. That starts processes, so a script needs an
    `if __name__ == "__main__":` guard. A pickle or deep copy of the estimator has no client.
verbose : bool or int, default=True
    Whether a distributed fit reports its progress on standard error: continuously on a
    terminal, and every five seconds in a log.
""",
    "dask_notes": """
For any partitioning, the splits, thresholds and counts equal those of the local estimator.
Gains, impurities and means can differ in their last bits, because floating-point sums are
computed in a different order. The fitted model predicts, exports and unpickles without Dask.

A distributed fit does not support criterion="absolute_error", splitter="random",
ccp_alpha="cv" or several outputs. The client and all workers must run the same version of
fasttree, which `fit` checks before it computes anything.

Partitions stay on their workers. A worker that has used 30% of its memory limit keeps further
partitions in memory-mapped files, so the data can be larger than the memory of the cluster.
Each partition should be smaller than a tenth of the memory of one worker thread. If a worker
is lost, the fit restarts on the remaining workers, up to three times, and gives the same tree.
""",
    # Fitted attributes
    "common_attributes": """
feature_importances_ : ndarray of shape (n_features,)
    The fraction of the total split gain that each feature contributes.
expected_value_ : float or ndarray
    The raw prediction that `shap_values` are relative to.
n_features_in_ : int
    The number of features in the training data.
feature_names_in_ : ndarray of shape (n_features,)
    The names of the training columns. It exists only if they are all strings.
ignored_features_ : list
    The names or indices of the columns that were ignored because they identify rows.
n_outputs_ : int
    The number of outputs.
schema_ : Schema
    The names and types of the training columns, and the categories of each.
""",
    "classifier_attributes": """
classes_ : ndarray of shape (n_classes,), or a list of such arrays for several outputs
    The sorted class labels.
n_classes_ : int, or a list of int for several outputs
    The number of classes.
""",
    "tree_": """
tree_ : Tree
    The fitted tree, as read-only arrays with an element for each node in preorder.
""",
    "cart_attributes": """
{tree_}
max_features_ : int
    The number of features that were sampled at each node.
ccp_alpha_ : float
    The alpha that the tree was pruned with.
pruning_table_ : sequence of records
    With ccp_alpha="cv": `alpha`, `n_leaves`, `loss`, `standard_error` and `chosen` for each
    tree on the pruning path.
""",
    "forest_attributes": """
estimators_ : list of DecisionTreeClassifier or DecisionTreeRegressor
    The fitted trees. The list can be truncated, or joined with that of another forest.
estimator_ : DecisionTreeClassifier or DecisionTreeRegressor
    An unfitted tree with the parameters of the forest.
estimators_samples_ : list of ndarray
    The training row indices of each tree, in ascending order, with bootstrap repeats.
oob_score_ : float
    The out-of-bag estimate of `score`, weighted by `sample_weight`. It requires `oob_score`.
oob_importances_, oob_importances_std_ : ndarray of shape (n_features,)
    The mean and standard deviation over the trees of the increase in the out-of-bag error rate
    or mean squared error when a feature is permuted. They require `oob_importances`.
""",
}
