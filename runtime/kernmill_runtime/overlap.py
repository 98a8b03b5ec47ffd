"""Checks that the tensors that a kernel writes overlap neither themselves nor others."""

from collections.abc import Mapping
from typing import Any

from .arrays import View
from .errors import ArgumentValueError
from .expressions import contiguous_strides
from .signature import Signature

# The exact overlap test for strided arrays is NP-complete. Past this limit they count as
# overlapping.
_MAX_WORK: Any = 100_000


def overlap(first: View, second: View, sizes: tuple[int, int]) -> bool:
    if not all(sizes):
        return False
    if first.strides is None and second.strides is None:
        return (
            first.address < second.address + sizes[1] and second.address < first.address + sizes[0]
        )
    import numpy as np

    return bool(np.may_share_memory(first.as_numpy(), second.as_numpy(), _MAX_WORK))


def _steps(view: View) -> list[tuple[int, int]]:
    """The length and stride of each axis that has several elements."""
    strides = view.strides or contiguous_strides(view.shape, view.itemsize)
    return [axis for axis in zip(view.shape, strides, strict=True) if axis[0] > 1]


def _coincide(first: View, second: View) -> bool:
    return first[:3] == second[:3] and _steps(first) == _steps(second)


def _overlaps_itself(view: View) -> bool:
    # After slicing and transposing, each stride is at least the span of the smaller strides' axes.
    span, is_nested = view.itemsize, True
    for length, step in sorted(_steps(view), key=lambda axis: abs(axis[1])):
        is_nested &= abs(step) >= span
        span += abs(step) * (length - 1)
    if is_nested:
        return False
    import numpy as np

    # Only the difference of two indices matters. So if two elements meet, two also do whose
    # indices are both 0 up to some axis, on which only one of them is 0.
    elements = view.as_numpy()
    for _ in view.shape:
        if np.may_share_memory(elements[:1], elements[1:], _MAX_WORK):
            return True
        elements = elements[0]
    return False


def _check_own_elements(name: str, view: View) -> None:
    if view.strides is None or 0 in view.shape:
        return
    if any(step == 0 for _, step in _steps(view)):
        raise ArgumentValueError(f"{name} is read-only, since it is broadcast")
    if _overlaps_itself(view):
        raise ArgumentValueError(f"{name} is written, but its strides let its own elements overlap")


def check_overlap(
    signature: Signature, views: Mapping[str, View], nbytes: Mapping[str, int]
) -> None:
    for written in signature.written:
        if (target := views.get(written.name)) is None:
            continue
        _check_own_elements(written.name, target)
        for name, other in views.items():
            may_coincide = name in written.in_place
            if name == written.name or (may_coincide and _coincide(target, other)):
                continue
            if overlap(target, other, (nbytes[written.name], nbytes[name])):
                limit = "; it may be that very array, but no other part" if may_coincide else ""
                raise ArgumentValueError(f"{written.name} is written, but overlaps {name}{limit}")
