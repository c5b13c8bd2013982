# The stub of every module in this directory. They are loaded only by loss.py, never by name.
from fasttree._core.boosting.loss import Loss

__all__ = ["LOSS_CLASSES"]

LOSS_CLASSES: list[type[Loss]]
