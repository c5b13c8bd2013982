"""Exports the traits of the criteria that criterion.pxd registers. registry.py is the interface."""

from fasttree._core.criteria.criterion cimport (
    CRITERION_COUNT,
    Criterion,
    get_criterion_traits,
    has_upper_bounds,
    needs_rows_for_impurity,
)
from fasttree._core.criteria.criterion_types cimport CriterionTraits
from fasttree._core.statistics.target_sums cimport CLASSIFICATION_TARGETS, REGRESSION_TARGETS


cdef dict export_traits(Criterion criterion):
    cdef CriterionTraits traits = get_criterion_traits(criterion)
    if traits.name == NULL:
        raise RuntimeError(f"get_criterion_traits has no branch for criterion {<int>criterion}.")
    name = traits.name.decode()
    if traits.target_kind == REGRESSION_TARGETS and traits.compute_loss == NULL:
        raise RuntimeError(f"The regression criterion {name!r} does not set compute_loss.")
    return {
        "id": <int>criterion,
        "name": name,
        "alias": None if traits.alias == NULL else traits.alias.decode(),
        "is_classification": traits.target_kind == CLASSIFICATION_TARGETS,
        "is_regression": traits.target_kind == REGRESSION_TARGETS,
        "has_upper_bounds": has_upper_bounds(&traits),
        "needs_rows_for_impurity": needs_rows_for_impurity(&traits),
        "uses_medians": traits.uses_medians,
        "requires_positive_mean": traits.requires_positive_mean,
        "supports_packing": traits.compute_divergence != NULL,
        "exists_in_sklearn": traits.exists_in_sklearn,
    }


def list_criterion_traits():
    """Return the fields of registry.CriterionTraits for each criterion, in order of id."""
    return [export_traits(<Criterion><int>index) for index in range(<int>CRITERION_COUNT)]
