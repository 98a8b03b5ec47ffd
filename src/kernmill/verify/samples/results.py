"""Compares the memory that one run left with what the config that the program ran had left."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ...model.memory_use import MemoryUse
from ...model.spec import Tolerance, bounds_for
from ...samples.sample import Argument, Pointer
from ..compare import locate, same_bits
from ..data import Array
from .closeness import Comparison
from .contents import Memory, bits, buffers_behind, dtype_of, pointers_of, view, whole_buffer
from .runs import Run

_UNWRITTEN = "they were never written, or were computed from memory outside a tensor"


class Expected(NamedTuple):
    before: Memory
    after: Memory
    source: str  # completes "differ from ..."


def _where(wrong: Array, name: str) -> str:
    first = [int(axis) for axis in np.unravel_index(int(np.argmax(wrong)), wrong.shape)]
    place = locate(wrong, [*map(str, wrong.shape)], {})
    return f"{place}\nfirst: {name}{first or ''}"


def _share(wrong: Array, name: str) -> str:
    return f"{np.count_nonzero(wrong):,} of {wrong.size:,} elements of {name}"


class ResultChecker(NamedTuple):
    arguments: Mapping[str, Argument]
    use: MemoryUse
    tolerance: Tolerance | None
    run: Run
    # These run a kernel, and are called only if the verdict depends on them.
    nudged_run: Callable[[], Run]  # the variant, on inputs with rounding errors
    baseline_run: Callable[[], Run | None]  # the config that the program ran, if that is another

    def _parts(self) -> Iterator[tuple[str, str, Pointer]]:
        """Each written argument, and then all of its buffer, with a name and a label."""
        written = pointers_of(self.arguments, self.use.written)
        yield from ((name, name, pointer) for name, pointer in written.items())
        for name, pointer in written.items():
            yield name, f"the memory around {name}", whole_buffer(self.run.final, pointer)

    def untouched(self, pointer: Pointer, run: Run | None = None) -> Array:
        initial, final, *_ = run or self.run
        return np.asarray(bits(view(final, pointer)) == bits(view(initial, pointer)))

    def _skipped(self, pointer: Pointer, old: Array, unwritten: Array) -> Array | None:
        """Elements that are right only because the program's memory held that result already.

        A caller may rely on zeros or another fill value, and a config need not write those again.
        """
        if pointer.buffer not in self.run.poisoned or not self.run.is_whole:
            return None
        doubtful = unwritten & (bits(old) != 0)
        if not doubtful.any() or (bits(old) == bits(old).flat[0]).all():
            return None
        if not (baseline := self.baseline_run()) or pointer.buffer not in baseline.poisoned:
            return None
        skipped = doubtful & ~self.untouched(pointer, baseline)
        return skipped if skipped.any() else None

    def compare(
        self, name: str, label: str, pointer: Pointer, got: Array, wanted: Array, source: str
    ) -> str | None:
        """`got` has the wanted values where the kernel rightly wrote nothing."""
        dtype, untouched = dtype_of(pointer), self.untouched(pointer)
        is_update = pointer.buffer not in self.run.poisoned
        comparison = Comparison(
            dtype,
            got,
            wanted,
            is_result=~untouched | (bits(got) != bits(wanted.astype(got.dtype))),
            updated=view(self.run.initial, pointer) if is_update else None,
            fraction_bits=self.use.fraction_bits,
            configured=bounds_for(self.tolerance, name, dtype.is_float),
        )
        if not (found := comparison.mismatch()):
            return None
        if self.use.depends_on_order:  # an atomic counter hands out positions in any order
            flat = {"got": np.sort(got, None), "wanted": np.sort(wanted, None), "updated": None}
            if not comparison._replace(**flat, is_result=np.ones(got.size, bool)).mismatch():  # type: ignore[arg-type]
                return None
        is_unwritten = bool(untouched[found.wrong].all())
        if dtype.is_float and not comparison.configured and not (is_unwritten and not is_update):
            nudged = self.nudged_run()
            moved = np.where(self.untouched(pointer, nudged), got, view(nudged.final, pointer))
            if not (found := comparison.mismatch(moved)):
                return None
        cause = _UNWRITTEN if is_unwritten else found.size
        where = _where(found.wrong, label)
        return f"{_share(found.wrong, label)} differ from {source}, {where}; {cause}".rstrip("; ")

    def find_error(self, expected: Expected) -> str | None:
        written = buffers_behind(self.arguments, self.use.written)
        for name, pointer in pointers_of(self.arguments).items():
            before, after = expected.before[pointer.buffer], expected.after[pointer.buffer]
            if (
                pointer.buffer not in written
                and before is not after
                and not same_bits(before, after)
            ):
                return f"the kernel never writes {name}, unlike {expected.source}"
        # What has passed is replaced by the expected values, so that nothing is compared twice.
        rest = [each.copy() if i in written else each for i, each in enumerate(self.run.final)]
        partial_sums = (
            set() if self.run.is_whole else buffers_behind(self.arguments, self.use.atomic)
        )
        for name, label, pointer in self._parts():
            got, wanted = view(rest, pointer), view(expected.after, pointer)
            if pointer.buffer in partial_sums or same_bits(got, wanted):
                continue
            old, unwritten = view(expected.before, pointer), self.untouched(pointer)
            if self.run.is_whole:
                unwritten &= bits(old) == bits(wanted)
            unwritten &= bits(got) != bits(wanted)
            if (skipped := self._skipped(pointer, old, unwritten)) is not None:
                return f"{_share(skipped, label)} were never written, {_where(skipped, label)}"
            np.copyto(got, wanted, where=unwritten)
            if not same_bits(got, wanted) and (
                message := self.compare(name, label, pointer, got, wanted, expected.source)
            ):
                return message
            got[...] = wanted
        return None

    def may_miss_an_end(self, expected: Expected) -> bool:
        """Whether the programs that ran have left out the first or last result of a buffer, unlike
        those of the config that the program ran. Only all programs can tell if that is a fault."""
        for pointer in pointers_of(self.arguments, self.use.written).values():
            whole = whole_buffer(self.run.final, pointer)
            before, after = (bits(view(each, whole)) for each in (expected.before, expected.after))
            changed = np.flatnonzero(before != after)
            ends = np.concatenate([changed[:1], changed[-1:]])
            missed = ends[self.untouched(whole)[ends]]
            baseline = self.baseline_run() if missed.size else None
            if baseline and not self.untouched(whole, baseline)[missed].all():
                return True
        return False

    def difference_from(self, earlier: Run) -> str | None:
        """Where this run and another on the same inputs differ, apart from their poison."""
        for name, label, pointer in self._parts():
            first, second = view(earlier.final, pointer), view(self.run.final, pointer)
            bounds = bounds_for(self.tolerance, name, dtype_of(pointer).is_float)
            if same_bits(first, second) or (bounds and np.isinf(bounds["atol"])):
                continue
            differs = np.asarray(bits(first) != bits(second))
            differs &= ~(self.untouched(pointer) & self.untouched(pointer, earlier))
            if differs.any():
                return f"{_share(differs, label)}, {_where(differs, label)}"
        return None
