"""Checks that a peer computes the same function as the kernel. It may do so less precisely."""

from collections.abc import Mapping

import numpy as np

from kernmill_runtime.dtypes import DTYPES

from ..model.spec import Tolerance, bounds_for
from ..verify.data import Array
from .problem import BenchProblem

_TOLERANCE = 0.01  # wide enough for TF32, and for approximations of a function
_ROUNDINGS = 8
_MAX_TOLERANCE = 0.25  # however coarse the dtype is


def _difference(ours: Array, theirs: Array, is_float: bool, allowed: float) -> str | None:
    if theirs.dtype.kind in "OSUc":
        return f"is of the type {theirs.dtype}"
    if theirs.squeeze().shape != ours.squeeze().shape:
        return f"has the shape {theirs.shape}, not {ours.shape}"
    ours, theirs = ours.reshape(-1), theirs.reshape(-1)
    if not is_float:
        share = float(np.mean(ours != theirs))
        return f"differs in {share:.0%} of its elements" if share > _TOLERANCE else None
    ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    finite = np.isfinite(ours) & np.isfinite(theirs)
    unlike = ~finite & (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
    if (share := float(np.mean(unlike))) > _TOLERANCE:
        return f"differs by NaN or infinity in {share:.0%} of its elements"
    ours, theirs = ours[finite], theirs[finite]
    distance, size = np.linalg.norm(ours - theirs), max(map(np.linalg.norm, (ours, theirs)))
    return f"differs by {distance / size:.0%}" if distance > allowed * size else None


def disagreement(
    problem: BenchProblem,
    ours: Mapping[str, Array],
    theirs: Mapping[str, Array],
    tolerance: Tolerance | None,
) -> str | None:
    epsilon = max((DTYPES[d].epsilon for d in problem.dtypes if DTYPES[d].is_float), default=0)
    rounding = min(_ROUNDINGS * epsilon, _MAX_TOLERANCE)
    for name, array in ours.items():
        if name not in theirs:
            return f"it does not return {name}"
        is_float = DTYPES[problem.dtype(name)].is_float
        bounds = bounds_for(tolerance, name, is_float) or {}
        allowed = max(_TOLERANCE, rounding, bounds.get("rtol", 0))
        if difference := _difference(array, theirs[name], is_float, allowed):
            return f"its {name} {difference}"
    return None
