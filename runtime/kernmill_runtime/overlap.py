"""Checks that the tensors that a kernel writes do not overlap its other arguments."""

from collections.abc import Mapping
from typing import Any

from .arrays import View
from .errors import ArgumentValueError
from .signature import Signature

# The exact overlap test for strided arrays is NP-complete. Past this limit they count as
# overlapping.
_MAX_WORK: Any = 100_000


def _overlap(first: View, second: View, sizes: tuple[int, int]) -> bool:
    if not all(sizes):
        return False
    if first.strides is None and second.strides is None:
        return (
            first.address < second.address + sizes[1] and second.address < first.address + sizes[0]
        )
    import numpy as np

    return bool(np.may_share_memory(first.as_numpy(), second.as_numpy(), _MAX_WORK))


def _coincide(first: View, second: View) -> bool:
    return first[:3] == second[:3] and first.strides == second.strides


def check_overlap(
    signature: Signature, views: Mapping[str, View], nbytes: Mapping[str, int]
) -> None:
    for written in signature.written:
        if (target := views.get(written.name)) is None:
            continue
        for name, other in views.items():
            may_coincide = name in written.in_place
            if name == written.name or (may_coincide and _coincide(target, other)):
                continue
            if _overlap(target, other, (nbytes[written.name], nbytes[name])):
                limit = "; it may be that very array, but no other part" if may_coincide else ""
                raise ArgumentValueError(f"{written.name} is written, but overlaps {name}{limit}")
