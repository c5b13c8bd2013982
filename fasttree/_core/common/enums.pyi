from typing import Final

LEAF: Final[int]
MAX_BIN_COUNT: Final[int]
