"""Counts the cycles of LDS accesses, with and without their bank conflicts."""

import functools
from typing import NamedTuple

import numpy as np

from .banks import BANK_BYTES, BANKS, lane_groups
from .lds import READ, UPDATED
from .memory import Array


class Cycles(NamedTuple):
    cycles: int = 0
    conflict_free: int = 0  # one for each group of lanes that has an active lane
    worst: int = 0  # the most cycles that one group took


@functools.lru_cache(64)
def _cycles(addresses: bytes, active: bytes, lanes: int, size: int, kind: int) -> Cycles:
    """Takes bytes, so that the result is cached: a loop repeats a few patterns of addresses."""
    order = np.array(lane_groups(lanes, size, kind == READ))
    by_group = -1, order.shape[1], 1
    first = np.frombuffer(addresses, np.uint32).reshape(-1, lanes)[:, order].reshape(by_group)
    is_active = np.frombuffer(active, bool).reshape(-1, lanes)[:, order].reshape(by_group)
    places = np.array([*range(0, size, BANK_BYTES), size - 1], np.uint32)
    words = ((first + places) // BANK_BYTES).astype(np.int32)
    is_new = np.diff(words, prepend=-1) != 0  # an aligned access ends in a word that it has already
    words = np.sort(np.where(is_active & is_new, words, -1).reshape(len(words), -1))
    # Lanes share a word that they read or write, but atomics on it go one after another.
    is_served = words >= 0 if kind == UPDATED else np.diff(words, prepend=-1) != 0
    banks = BANKS * np.arange(len(words))[:, None] + words % BANKS
    taken = np.bincount(banks[is_served], minlength=BANKS * len(words)).reshape(-1, BANKS).max(1)
    return Cycles(int(taken.sum()), int(np.count_nonzero(taken)), int(taken.max()))


class LdsCycles:
    """The sums over all waves of the launches that it is given to. Atomics count as writes."""

    def __init__(self) -> None:
        self.reads = self.writes = Cycles()

    def count(self, addresses: Array, active: Array, size: int, kind: int) -> None:
        """Both arrays are waves by lanes."""
        # Moving all lanes by whole words changes no conflict, and makes more patterns equal.
        moved = addresses - addresses[0, 0] // BANK_BYTES * BANK_BYTES
        new = _cycles(moved.tobytes(), active.tobytes(), active.shape[1], size, kind)
        old = self.reads if kind == READ else self.writes
        total = Cycles(
            old.cycles + new.cycles,
            old.conflict_free + new.conflict_free,
            max(old.worst, new.worst),
        )
        if kind == READ:
            self.reads = total
        else:
            self.writes = total

    def to_json(self) -> dict[str, dict[str, int]]:
        """Leaves out a kind of access that never happened."""
        kinds = {"reads": self.reads, "writes": self.writes}
        return {name: each._asdict() for name, each in kinds.items() if each.cycles}
