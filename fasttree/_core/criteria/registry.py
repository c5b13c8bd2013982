"""The names, ids and traits of the split criteria, read from the compiled registry."""

from typing import NamedTuple

from fasttree._core.criteria.registry_kernel import list_criterion_traits


class CriterionTraits(NamedTuple):
    """What Python code can ask about a criterion. criterion_types.pxd defines the traits."""

    id: int  # the value of TreeParameters["criterion"]
    name: str
    alias: str | None
    is_classification: bool
    is_regression: bool  # both are False for the gain of gradient boosting
    has_upper_bounds: bool  # histograms, and therefore distributed training, require them
    needs_rows_for_impurity: bool
    uses_medians: bool
    requires_positive_mean: bool
    supports_packing: bool  # whether a split node's statistics follow from its children's
    exists_in_sklearn: bool


CRITERIA = tuple(CriterionTraits(**fields) for fields in list_criterion_traits())


def get_criterion_traits(criterion: int) -> CriterionTraits:
    """Return the traits of the criterion whose id is `criterion`."""
    return CRITERIA[criterion]


def find_criterion_traits(name: object) -> CriterionTraits | None:
    """Return the traits of the criterion with this name or alias, or None if there is none."""
    return (
        CRITERIA[CRITERION_IDS[name]] if isinstance(name, str) and name in CRITERION_IDS else None
    )


def map_names_to_ids(criteria: list[CriterionTraits]) -> dict[str, int]:
    """Return the ids of `criteria` by name, followed by their ids by alias."""
    ids = {traits.name: traits.id for traits in criteria}
    return ids | {traits.alias: traits.id for traits in criteria if traits.alias}


CLASSIFICATION_CRITERIA = map_names_to_ids([item for item in CRITERIA if item.is_classification])
REGRESSION_CRITERIA = map_names_to_ids([item for item in CRITERIA if item.is_regression])
CRITERION_IDS = CLASSIFICATION_CRITERIA | REGRESSION_CRITERIA
PACKABLE_CRITERIA = {traits.name: traits.id for traits in CRITERIA if traits.supports_packing}
