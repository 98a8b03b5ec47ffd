"""Decides whether a result is right, and says where it is not."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from kernmill_runtime.dtypes import DTYPES, DType
from kernmill_runtime.signature import Argument, Signature

from .reference import Array, Expectation

# Caps the sensitivity at a jump of the reference, where it would excuse any result.
_MAX_CONDITION = 1024


def _rounding_rate(
    signature: Signature, types: Mapping[str, str], dtype: DType, longest_sum: int
) -> float:
    """The relative error that right arithmetic may make, in any order of summation."""
    inputs = [a.dtype(types) for a in signature.arguments.values() if a.role != "output"]
    coarsest = max(each.epsilon for each in (dtype, *inputs) if each.is_float)
    # Narrow types are summed in float32, and nobody computes in less than bfloat16.
    summing = min(coarsest, DTYPES["float32"].epsilon)
    storing = min(coarsest, DTYPES["bfloat16"].epsilon)
    return 2 * storing + summing * (32 + 8 * math.sqrt(longest_sum))


def default_allowance(
    signature: Signature, types: Mapping[str, str], tensor: Argument, expectation: Expectation
) -> Array:
    """Scales with each element's sensitivity as well as its size, so that cancelling is fair."""
    dtype, wanted = tensor.dtype(types), expectation.wanted[tensor.name]
    size = np.where(np.isfinite(wanted), np.abs(wanted), 0)
    sensitivity = expectation.sensitivity[tensor.name]
    typical = float(np.median(sensitivity.ravel()[:: sensitivity.size // 1024 + 1]))
    scale = size + typical + np.minimum(sensitivity, _MAX_CONDITION * (size + typical))
    given = expectation.given.values()
    longest_sum = max((max(a.size // wanted.size, *a.shape, 1) for a in given), default=1)
    rate = _rounding_rate(signature, types, dtype, longest_sum)
    return np.asarray(rate * scale + dtype.epsilon * size + dtype.smallest)


def _at(name: str, index: Any, got: Array, wanted: Array) -> str:
    position = tuple(int(axis) for axis in np.unravel_index(index, got.shape))
    return f"{name}{list(position)} is {got[position]:.9g}, wanted {wanted[position]:.9g}"


def mismatch(
    name: str, got: Array, wanted: Array, allowance: Array | float, poison: Array
) -> str | None:
    """Describes the wrong elements, if there are any. NaN equals only NaN."""
    with np.errstate(all="ignore"):
        exact = got == wanted.astype(got.dtype)
        if exact.all():
            return None
        widened = got.astype(np.float64)
        distance = np.abs(widened - wanted)
        close = (distance <= allowance) & np.isfinite(distance) & np.any(allowance)
        wrong = ~(exact | close | (np.isnan(widened) & np.isnan(wanted.astype(np.float64))))
    if not wrong.any():
        return None
    first, worst = (
        np.argmax(wrong),
        np.argmax(np.where(wrong, np.nan_to_num(distance, nan=np.inf), -1)),
    )
    shown = widened if got.dtype.kind not in "iu" else got
    lines = [f"{int(wrong.sum()):,} of {got.size:,} elements of {name} are wrong"]
    lines.append(f"first: {_at(name, first, shown, wanted)}")
    if worst != first:
        lines.append(f"worst: {_at(name, worst, shown, wanted)}")
    if got.ravel()[first].tobytes() == poison.tobytes():
        lines.append("that element was never written, or was made from memory outside a tensor")
    return "\n".join(lines)
