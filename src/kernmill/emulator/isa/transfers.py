"""What all loads, stores and atomics have in common: lanes' registers as rows of bytes."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..access import dtype_of
from ..code_object import LANES
from ..errors import KernelFaultError
from ..memory import Array, BadAccessError
from ..operands import Operand
from ..waves import Waves


class Transfer(NamedTuple):
    size: int  # bytes
    is_signed: bool = False
    half: int | None = None  # for d16, the half of the register

    @property
    def type(self) -> str:
        return f"b{max(8 * self.size, 32)}"


class Atomic(NamedTuple):
    type: str
    function: Callable[..., Any]  # from the old value and the operands to the new one
    operands: int = 1


class Lanes:
    """A flat selection of the waves' lanes. By default, the active ones."""

    def __init__(self, waves: Waves, chosen: Array | None = None) -> None:
        self.waves, is_all = waves, chosen is None and waves.is_full
        self._which: Any = slice(None)
        self.count = waves.active.size
        if not is_all:
            self._which = np.flatnonzero(waves.active if chosen is None else chosen)
            self.count = len(self._which)

    def of(self, values: Array) -> Array:
        whole = np.empty(self.waves.active.shape, values.dtype)
        whole[...] = values
        chosen: Array = whole.reshape(-1)[self._which]
        return chosen

    @contextlib.contextmanager
    def reporting_faults(self) -> Iterator[None]:
        try:
            yield
        except BadAccessError as error:
            place = np.arange(self.waves.active.size)[self._which][error.place]
            raise KernelFaultError(str(error), *divmod(int(place), LANES)) from None

    def _rows(self, operand: Operand) -> Array:
        return self.waves.rows(operand.code, operand.words).reshape(operand.words, -1)

    def bytes_in(self, operand: Operand, transfer: Transfer | None = None) -> Array:
        whole = np.ascontiguousarray(self._rows(operand)[:, self._which].T).view(np.uint8)
        start = 2 * (transfer.half or 0) if transfer else 0
        return whole[:, start : start + transfer.size] if transfer else whole

    def deliver(self, operand: Operand, values: Array, transfer: Transfer | None = None) -> None:
        rows = self._rows(operand)
        if not transfer or transfer.size >= 4:
            rows[:, self._which] = values.view(np.uint32).T
            return
        narrow = f"{'i' if transfer.is_signed else 'u'}{transfer.size}"
        words: Array = values.view(narrow)[:, 0].astype(np.uint32)
        if transfer.half is not None:
            words = (words & 0xFFFF) << 16 * transfer.half
            if not self.waves.batch.code.has_ecc:
                words |= rows[0, self._which] & 0xFFFF << 16 * (1 - transfer.half)
        rows[0, self._which] = words


def update(
    atomic: Atomic,
    addresses: Array,
    operands: Array,
    load: Callable[[Array, int], Array],
    store: Callable[[Array, Array], None],
) -> Array:
    """Applies the atomic as if lane after lane. Returns the old value that each lane saw."""
    dtype = dtype_of(atomic.type)
    found, operands = load(addresses, dtype.itemsize), operands.view(dtype)

    def applied(which: Array) -> Array:
        found[which] = load(addresses[which], dtype.itemsize)
        new = atomic.function(found[which].view(dtype)[:, 0], *operands[which].T)
        rows: Array = new.astype(dtype)[:, None].view(np.uint8)
        return rows

    left = np.argsort(addresses, kind="stable")
    for has_gone_once in (False, True):
        ordered = addresses[left]
        turns = np.arange(len(left)) - ordered.searchsorted(ordered)
        by_turn = np.split(left[turns.argsort(kind="stable")], np.bincount(turns).cumsum()[:-1])
        for which in by_turn if has_gone_once else by_turn[:1]:
            store(addresses[which], applied(which))
        # Lanes that would now change nothing, as after a lost compare-and-swap, all go at once.
        if has_gone_once or not len(left := left[turns > 0]):
            break
        if not len(left := left[(applied(left) != found[left]).any(axis=1)]):
            break
    return found
