"""NumPy's types for the floats that mnemonics name."""

import functools
from typing import Any

import numpy as np

_PLAIN = {"f64": "float64", "f32": "float32", "xf32": "float32", "f16": "float16", "i8": "int8"}
# gfx942's 8-bit floats have one NaN, and neither infinities nor a negative zero.
_OF_ML_DTYPES = {"bf16": "bfloat16", "fp8": "float8_e4m3fnuz", "bf8": "float8_e5m2fnuz"}
BYTE_FLOATS = ("fp8", "bf8")
BYTES = {"f64": 8, "f32": 4, "xf32": 4, "f16": 2, "bf16": 2, "i8": 1, "fp8": 1, "bf8": 1}


@functools.cache
def numpy_type(name: str) -> np.dtype[Any]:
    if name in _PLAIN:
        return np.dtype(_PLAIN[name])
    import ml_dtypes  # slow to import, and most kernels need none of it

    found: np.dtype[Any] = np.dtype(getattr(ml_dtypes, _OF_ML_DTYPES[name]))
    return found
