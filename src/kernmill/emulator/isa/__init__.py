"""What each instruction does. Each module fills in its family."""

from . import (
    comparisons,
    control,
    conversions,
    floats,
    integers,
    lanes,
    local_memory,
    matrix,
    packed,
    scalar,
    scalar_memory,
    vector_memory,
)
from .table import OPERATIONS

FAMILIES = (
    comparisons, control, conversions, floats, integers, lanes, local_memory, matrix, packed,
    scalar, scalar_memory, vector_memory,
)  # fmt: skip
__all__ = ["OPERATIONS"]
