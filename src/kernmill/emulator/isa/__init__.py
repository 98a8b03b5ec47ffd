"""What each instruction does. Each module fills in its family."""

from ..instruction import OPERATIONS
from . import (  # noqa: F401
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

__all__ = ["OPERATIONS"]
