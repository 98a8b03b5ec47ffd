"""Finds the lines of a C kernel that no case reaches, and searches for calls that do.

The search runs on a traced copy of the library. Each comparison tells how far its operands were
from being equal. A second call, with one size or scalar changed, tells how that gap responds, and
so which value closes it. The calls that reach a new block are then verified on the real binary.
"""

import copy
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..backends.emulation import GpuEmulator
from ..util.files import digest
from .action import TracedCopy
from .call_search import CallSearch
from .cases import Case
from .checks import HOUSEKEEPING_SECONDS
from .data_kinds import SCALAR_EDGE
from .solver import Values
from .traced_library import CallTrace, TracedLibrary, UntraceableError
from .variant_under_test import VariantUnderTest

if TYPE_CHECKING:
    from .verifier import Verifier


class _Effort(NamedTuple):
    calls: int  # that the search may try
    steps: int  # the blocks that all calls together may run


_DEFAULT, _FULL = _Effort(64, 1 << 27), _Effort(400, 1 << 30)
_QUICK_STEPS = 1 << 22  # after this many, only a whole line that is missing is worth more
_STEPS_SHARE = 4  # one call may take this part of the steps
_GAPS_PER_PROBE = 4
_TAIL = 5


class Coverage(NamedTuple):
    cases: Sequence[Case] = ()  # further ones, which reach code that the others do not
    unreached: Sequence[int] = ()  # positions among the lines of code
    note: str | None = None  # why it was not measured


class TracedKernel:
    """Runs cases on the traced copy of a verifier's library, and does not check them."""

    def __init__(self, verifier: "Verifier", traced: TracedCopy) -> None:
        job = verifier.job
        path = f"{job.scratch}/traced.so"
        os.makedirs(job.scratch, exist_ok=True)
        Path(path).write_bytes(traced.library)
        self.library = TracedLibrary(path, dict(traced.blocks))
        key = replace(
            job.key, verification=replace(verifier.settings, binary=digest(traced.library))
        )
        self._verifier = copy.copy(verifier)
        self._verifier.subject = VariantUnderTest(key, path)
        self._verifier.job = job._replace(announce=lambda *_: None)  # it runs in a child process

    def run(self, case: Case, max_steps: int) -> CallTrace:
        return self.library.trace(lambda: self._verifier.run_unchecked(case), max_steps)


class _Explorer:
    def __init__(self, verifier: "Verifier", kernel: TracedKernel) -> None:
        self._search = CallSearch(verifier.solver, verifier.settings, True)
        self._kernel, self.library = kernel, kernel.library
        self._effort = _FULL if verifier.settings.memory else _DEFAULT
        self._steps, self._calls = self._effort.steps, self._effort.calls
        self.missing = set[int]().union(*self.library.blocks_by_line.values())
        self._compared: set[int] = set()  # the comparisons that were reached
        self._equal: set[int] = set()  # those whose operands have been equal
        self._tried: set[tuple[object, ...]] = set()
        self.found: list[Case] = []

    def run(self, case: Case) -> CallTrace:
        trace = self._kernel.run(case, self._effort.steps // _STEPS_SHARE)
        self._tried.add(tuple(sorted(case.values.items())))
        self._steps -= trace.steps
        self.missing -= trace.blocks
        self._compared.update(trace.gaps)
        self._equal.update(site for site, gap in trace.gaps.items() if not gap)
        return trace

    def unreached(self) -> list[int]:
        lines = self.library.blocks_by_line.items()
        return sorted(position for position, blocks in lines if blocks <= self.missing)

    @property
    def _is_done(self) -> bool:
        is_quick = self._effort.steps - self._steps < _QUICK_STEPS
        return self._steps <= 0 or not (self.missing if is_quick else self.unreached())

    def run_cases(self, cases: Sequence[Case]) -> list[tuple[Values, CallTrace]]:
        """Returns the calls that first reached each comparison."""
        search, starts, blocks = self._search, [], len(self.missing)

        def order(case: Case) -> tuple[bool, bool, bool]:
            """Cheap cases come first, and of those the ones that are a good start for a search."""
            is_cheap = search.costs.fits(case.values, search.budgets.edge)
            return not is_cheap, bool(case.scalar), 1 in map(case.values.get, search.sizes)

        for case in sorted((case for case in cases if not case.is_huge), key=order):
            if self._is_done:
                break
            known, trace = len(self._compared), self.run(case)
            starts += [(case.values, trace)] if len(self._compared) > known else []
        if len(self.missing) == blocks:
            raise UntraceableError("the traced library does not run")
        return starts

    def _try(self, start: Values, name: str, value: float) -> tuple[Values, CallTrace] | None:
        search, dtype = self._search, self._search.solver.dtypes.get(name)
        value = value if dtype and dtype.is_float else round(value)
        if self._calls <= 0 or self._is_done or not abs(value) < 2**62:
            return None
        sign = 1 if value > start[name] else -1
        values = search.solver.nearest_valid(start | {name: value}, sign)
        if not values or tuple(sorted(values.items())) in self._tried:
            return None
        if not search.can_afford(values, search.budgets.configured):
            return None
        self._calls -= 1
        case = Case(0, values, shared_seed=0, is_probe=True)
        if name not in search.all_sizes:
            condition = f"{name} {'<' if sign > 0 else '>'} {values[name]}"
            case = case._replace(data=SCALAR_EDGE, scalar=name, excluded_by=condition)
        before, trace = len(self.missing), self.run(case)
        if len(self.missing) < before or trace.has_crashed:
            self.found.append(case)
            self._calls = 0 if trace.has_crashed else self._calls
        return values, trace

    def _open_gaps(self, trace: CallTrace) -> dict[int, float]:
        """Those of the comparisons that have never had equal operands."""
        return {site: gap for site, gap in trace.gaps.items() if site not in self._equal}

    def _targets(self, start: Values, trace: CallTrace, name: str) -> Iterator[float]:
        """The values of a size or a scalar that would close one of the gaps."""
        gaps, value = self._open_gaps(trace), start[name]
        # A step of 1 suits a remainder, and a long one a quotient.
        for step in (1, 64 * abs(value) + 1021):
            probe = self._try(start, name, value + step) if gaps else None
            if not probe or probe[0][name] == value:
                continue
            moved = {
                s: probe[1].gaps[s] - gap
                for s, gap in gaps.items()
                if probe[1].gaps.get(s, gap) != gap
            }
            distances = {
                -gaps.pop(s) * (probe[0][name] - value) / change for s, change in moved.items()
            }
            for distance in sorted(distances, key=abs)[:_GAPS_PER_PROBE]:
                yield value + distance
                yield value + distance + math.copysign(_TAIL + abs(distance) / 16, distance)

    def explore(self, starts: Sequence[tuple[Values, CallTrace]]) -> None:
        """Goes on from each call that reaches a new comparison, for conditions with `&&`."""
        search, pending = self._search, list(starts)
        scalars = [scalar.name for scalar in search.signature.scalars]
        while pending:
            start, trace = pending.pop()
            for name in dict.fromkeys([*search.all_sizes, *scalars]):
                for value in self._targets(start, trace, name):
                    known = len(self._compared)
                    if (tried := self._try(start, name, value)) and len(self._compared) > known:
                        pending.append(tried)


def measure_coverage(verifier: "Verifier", cases: Sequence[Case]) -> Coverage:
    """An interpreter reports on the cases that it has already run."""
    if not (traced := verifier.job.local_paths.traced):
        return Coverage()
    if isinstance(verifier.device, GpuEmulator):
        places = traced.lines.keys() & verifier.device.unreached_lines()
        return Coverage(unreached=sorted(traced.lines[place] for place in places))
    if not verifier.traced_kernel:
        return Coverage(note=traced.trouble and f"coverage was not measured: {traced.trouble}")
    verifier.job.announce("measuring coverage", HOUSEKEEPING_SECONDS)
    try:
        explorer = _Explorer(verifier, verifier.traced_kernel)
        starts = explorer.run_cases(cases)
    except UntraceableError as error:
        return Coverage(note=f"coverage was not measured: {error}")
    explorer.explore(starts)
    found = [
        case._replace(number=len(cases) + number) for number, case in enumerate(explorer.found)
    ]
    return Coverage(found, explorer.unreached())
