"""The workgroups' LDS, with detection of races between waves since their last barrier."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .memory import Array, BadAccessError, as_windows, windows

READ, WRITTEN, UPDATED = range(3)
_VERBS = ("reads", "writes", "updates")
_PAST_VERBS = ("read", "wrote", "updated atomically")
_WIDEST, _MAX_WAVES = 16, 32


class LdsAccess(NamedTuple):
    kind: int
    offsets: Array
    waves: Array
    size: int


def _mark(marks: Array, cells: Array, own: Array) -> None:
    """Sets each wave's bit. NumPy keeps only one write to a cell, so lost ones are retried."""
    while cells.size:
        marks[cells] = marks.take(cells) | own
        is_lost = np.flatnonzero(marks.take(cells) & own == 0)
        cells, own = cells[is_lost], own[is_lost]


class Lds:
    """Addresses are offsets within a workgroup's part. `waves` has each access's wave."""

    def __init__(self, size: int, workgroups: int, waves: int) -> None:
        """`waves` is their number in each workgroup."""
        self.size, self._stride = size, size + -size % _WIDEST
        self.content = np.full(workgroups * self._stride, 0xFF, np.uint8)
        self._is_shared = waves > 1
        self.count_cycles: Callable[[Array, Array, int, int], None] | None = None
        self._cell = _WIDEST  # bytes; it shrinks to the finest access
        # For each kind of access and each cell, a bit for each wave.
        cells = len(self.content) // _WIDEST if self._is_shared else 0
        self._marks: Array = np.zeros((3, cells), np.uint16 if waves <= 16 else np.uint32)

    def pass_barrier(self, workgroups: Array) -> None:
        if self._marks.size:
            self._marks.reshape(3, -1, self._stride // self._cell)[:, workgroups] = 0

    def keep(self, access: LdsAccess, workgroups: Array, waves: Array) -> None:
        """Marks an access again after a barrier, because these waves had not waited for it."""
        keys = access.offsets // self._stride * _MAX_WAVES + access.waves
        if self._is_shared and (is_theirs := np.isin(keys, workgroups * _MAX_WAVES + waves)).any():
            cells = self._cells(access.offsets[is_theirs], access.waves[is_theirs], access.size)
            _mark(self._marks[access.kind], *cells)

    def locate(self, workgroups: Array, addresses: Array, size: int, kind: int) -> Array:
        if (is_outside := addresses > self.size - size).any():
            address = int(addresses[place := int(is_outside.argmax())])
            raise BadAccessError(
                f"{_VERBS[kind]} {size} bytes at LDS address {address:,}, "
                f"but its workgroup has {self.size:,} bytes of LDS",
                place,
            )
        located: Array = workgroups * self._stride + addresses
        return located

    def _cells(self, offsets: Array, waves: Array, size: int) -> tuple[Array, Array]:
        finest = math.gcd(self._cell, size, int(np.bitwise_or.reduce(offsets)))
        if finest < self._cell:
            self._marks, self._cell = self._marks.repeat(self._cell // finest, axis=1), finest
        count = size // self._cell
        cells = (offsets // self._cell)[:, None] + np.arange(count)
        return cells.ravel(), (1 << waves).astype(self._marks.dtype).repeat(count)

    def _check_race(self, access: LdsAccess, earlier: int, others: Array, cells: Array) -> None:
        """`others` has, for each cell, the waves whose access of the kind `earlier` conflicts."""
        if others.any():
            first = int(others.astype(bool).argmax())
            address = cells[first] * self._cell % self._stride
            wave = int(others[first]).bit_length() - 1
            raise BadAccessError(
                f"{_VERBS[access.kind]} LDS address {address:,}, which wave {wave} "
                f"{_PAST_VERBS[earlier]} with no s_waitcnt lgkmcnt and s_barrier between them",
                first // (access.size // self._cell),
            )

    def peek(self, offsets: Array, size: int) -> Array:
        return windows(self.content, size)[offsets].view(np.uint8).reshape(-1, size)

    def poke(self, offsets: Array, values: Array) -> None:
        windows(self.content, values.shape[1])[offsets] = as_windows(values)

    def record(self, access: LdsAccess) -> Array:
        """Checks and marks a read or an atomic update, and returns its offsets."""
        kind, offsets, waves, size = access
        if self._is_shared:
            cells, own = self._cells(offsets, waves, size)
            writers, other = self._marks[WRITTEN].take(cells), UPDATED if kind == READ else READ
            self._check_race(access, WRITTEN, writers * (writers & own == 0), cells)
            self._check_race(access, other, self._marks[other].take(cells) & ~own, cells)
            _mark(self._marks[kind], cells, own)
        return offsets

    def write(self, access: LdsAccess, values: Array) -> None:
        """Several waves may write the same value to one address, since compilers generate that."""
        _, offsets, waves, size = access
        if not self._is_shared:
            self.poke(offsets, values)
            return
        cells, own = self._cells(offsets, waves, size)

        def differs() -> Any:
            held = self.peek(offsets, size)
            different = held != values
            if size % 4 == 0 and different.any():  # the bits of a NaN depend on the order of a sum
                old, new = (np.ascontiguousarray(each).view(np.float32) for each in (held, values))
                different &= ~(np.isnan(old) & np.isnan(new)).repeat(4, axis=1)
            return different.reshape(len(cells), -1).any(axis=1)

        if (marks := self._marks.take(cells, axis=1)).any():
            changes_value = differs() | (marks[WRITTEN] == 0)
            for kind in (WRITTEN, READ, UPDATED):
                self._check_race(access, kind, (marks[kind] & ~own) * changes_value, cells)
        self.poke(offsets, values)
        _mark(self._marks[WRITTEN], cells, own)
        if (others := self._marks[WRITTEN].take(cells) & ~own).any():
            self._check_race(access, WRITTEN, others * differs(), cells)
