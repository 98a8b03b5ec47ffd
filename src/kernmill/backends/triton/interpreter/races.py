"""Finds data races between the programs of one launch, with vector clocks.

Two accesses race if different programs make them to one address, one of them writes, at most one
is atomic, and no release and acquire orders them. A store that leaves the value as it is races
with no earlier load or store, so programs may all store the same result.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
# For each program, the number of its latest access that is known to have happened.
Clock = NDArray[np.int32]

LOAD, STORE, ATOMIC = "reads", "writes", "atomically updates"


class Access(NamedTuple):
    program: int
    kind: str
    place: tuple[str, int]  # the file and the line
    clock: Clock  # what a program that synchronizes with this access learns from it
    is_release: bool = False  # whether it also learns of the program's accesses up to this one


class RaceError(Exception):
    def __init__(self, earlier: Access, later: Access, offset: int) -> None:
        self.earlier, self.later, self.offset = earlier, later, offset


class Shadow:
    """For each unit of a tensor and each kind of access, the number of the latest access, and that
    of the latest by another program. The unit is the narrowest access so far. 0 means none."""

    def __init__(self, size: int, unit: int) -> None:
        self.unit, self._length = unit, -(-size // unit)
        self.numbers: dict[str, NDArray[np.int32]] = {}

    def units(self, offsets: Indices, width: int) -> Indices:
        if width < self.unit:
            times = self.unit // width
            self.numbers = {kind: each.repeat(times, 1) for kind, each in self.numbers.items()}
            self.unit, self._length = width, self._length * times
        first = offsets // self.unit
        if width == self.unit:
            return first
        return (first[:, None] + np.arange(width // self.unit)).ravel()

    def of_kind(self, kind: str) -> NDArray[np.int32]:
        if kind not in self.numbers:
            self.numbers[kind] = np.zeros((2, self._length), np.int32)
        return self.numbers[kind]


class RaceDetector:
    def __init__(self, programs: int) -> None:
        self._nothing = np.zeros(programs, np.int32)
        self._clocks: dict[int, Clock] = {}  # they are replaced and never changed, so can be shared
        self._accesses = [Access(0, LOAD, ("", 0), self._nothing)]
        self._programs = np.zeros(1024, np.int32)  # the program of each access

    def _clock(self, program: int) -> Clock:
        return self._clocks.get(program, self._nothing)

    def _check(
        self, shadow: Shadow, units: Indices, earlier: NDArray[np.int32], new: Access
    ) -> None:
        if not earlier.any():
            return
        programs = self._programs[earlier]
        races = (programs != new.program) & (earlier > self._clock(new.program)[programs])
        if races.any():
            first = np.unravel_index(np.argmax(races), races.shape)
            offset = int(units[first[-1]]) * shadow.unit
            raise RaceError(self._accesses[earlier[first]], new, offset)

    def _check_kind(self, shadow: Shadow, units: Indices, kind: str, new: Access) -> None:
        if kind in shadow.numbers:
            self._check(shadow, units, shadow.numbers[kind].take(units, 1), new)

    def _record(self, shadow: Shadow, units: Indices, access: Access) -> None:
        number = len(self._accesses)
        self._accesses.append(access)
        if number == self._programs.size:
            self._programs = np.resize(self._programs, 2 * number)
        self._programs[number] = access.program
        latest, other = shadow.of_kind(access.kind)
        if (previous := latest[units]).any():
            is_foreign = self._programs[previous] != access.program
            other[units[is_foreign]] = previous[is_foreign]
        latest[units] = number

    def _released(self, shadow: Shadow, units: Indices, *kinds: str) -> Iterator[Clock]:
        for kind in shadow.numbers.keys() & kinds:
            for number in set(shadow.numbers[kind][0, units].tolist()) - {0}:
                access = self._accesses[number]
                clock = access.clock.copy()
                if access.is_release:
                    clock[access.program] = number
                yield clock

    def _acquire(self, program: int, clocks: list[Clock]) -> None:
        self._clocks[program] = np.maximum.reduce([self._clock(program), *clocks])

    def load(self, shadow: Shadow, units: Indices, program: int, place: tuple[str, int]) -> None:
        access = Access(program, LOAD, place, self._nothing)
        if STORE in shadow.numbers:
            self._check(shadow, units, shadow.numbers[STORE][0][units], access)
        self._check_kind(shadow, units, ATOMIC, access)
        self._record(shadow, units, access)

    def poll(self, shadow: Shadow, units: Indices, program: int) -> None:
        """A volatile load, with which a program waits for a flag that another one sets."""
        self._acquire(program, [*self._released(shadow, units, STORE, ATOMIC)])

    def store(
        self, shadow: Shadow, units: Indices, changed: Indices, program: int, place: tuple[str, int]
    ) -> None:
        """`changed` are those of the units that get a new value."""
        access = Access(program, STORE, place, self._clock(program), is_release=True)
        self._check_kind(shadow, changed, STORE, access)
        self._check_kind(shadow, changed, LOAD, access)
        self._check_kind(shadow, units, ATOMIC, access)
        self._record(shadow, units, access)

    def atomic(
        self,
        shadow: Shadow,
        units: Indices,
        program: int,
        place: tuple[str, int],
        *,
        acquires: bool,
        releases: bool,
    ) -> None:
        # Checked before it acquires, since it would also run if nothing had been released yet.
        for kind in (STORE, LOAD):
            self._check_kind(shadow, units, kind, Access(program, ATOMIC, place, self._nothing))
        # Each atomic passes on what earlier ones on its address have released.
        released = [*self._released(shadow, units, ATOMIC)]
        if acquires:
            self._acquire(program, released)
        if releases:
            released.append(self._clock(program))
        clock = np.maximum.reduce(released) if released else self._nothing
        access = Access(program, ATOMIC, place, clock if clock.any() else self._nothing, releases)
        self._record(shadow, units, access)
