from typing import Final

EXCLUDED_ROW: Final[int]
IN_BAG_ROW: Final[int]
OUT_OF_BAG_ROW: Final[int]
VALIDATION_ROW: Final[int]
