"""Compares a kernel's result with the reference's, and describes where and why it is wrong."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..model.spec import Tolerance, bounds_for
from . import bias, rounding
from .data import Array
from .data_kinds import (
    HALFWAY,
    NORMAL,
    SMALL,
    SPECIAL,
    TINY,
    has_special_values,
    takes_special_values,
)
from .reference import Expectation, Reference, TestCase
from .remedies import Remedy
from .special_values import SpecialValues
from .sum_lengths import count_terms, least_terms
from .ties import Preference, follow_kernel
from .tolerance import Tolerances, narrow_epsilon

_CHUNK = 1 << 22
_CACHED_CHUNK = 1 << 13  # the temporaries for this many elements stay in the CPU's cache
_MAX_EXAMINED = 1 << 22  # the elements among which a message names the worst
_FEW_BYTES = 1 << 16  # copying these takes less time than a call of NumPy
_SCALE_SAMPLES = 64
_MAX_REDRAWS = 24
_MAX_INEXACT = 0.05  # no tolerance is suggested for an error above this share of the results


def _chunks(size: int, length: int = _CHUNK) -> Iterator[slice]:
    """Slices of a flat array, which keep the temporaries of a huge tensor small."""
    return (slice(start, start + length) for start in range(0, size, length))


def same_bits(first: Array, second: Array) -> bool:
    if first.nbytes <= _FEW_BYTES:
        return first.tobytes() == second.tobytes()
    bits = f"u{first.itemsize}"
    if not (first.flags.c_contiguous and second.flags.c_contiguous):
        return np.array_equal(first.view(bits), second.view(bits))
    left, right = (array.reshape(-1).view(bits) for array in (first, second))
    return all(np.array_equal(left[part], right[part]) for part in _chunks(left.size))


def _wrong_integers(got: Array, wanted: Array, allowance: Array) -> Array:
    if got.dtype.kind == "b":  # as a bool, NumPy would read any poison byte as True
        return np.asarray(got.view(np.uint8) != wanted)
    # An integer reference may be wider, and then wraps as the kernel's arithmetic does.
    wrong = np.asarray(got != (wanted if wanted.dtype.kind == "f" else wanted.astype(got.dtype)))
    if allowance.any():
        wrong &= ~(np.abs(got.astype(np.float64) - wanted) <= allowance)
    return wrong


def wrong_floats(got: Array, wanted: Array, allowance: Array) -> Array:
    """NaN matches only NaN, and an infinity matches only a value that rounds to it."""
    widened = got.astype(np.float64)
    wrong = ~(np.abs(widened - wanted) <= allowance)
    if wrong.any():
        wrong &= ~(np.isnan(widened) & np.isnan(wanted))
        for spread in (0, np.copysign(allowance, wanted)):
            wrong &= widened != (wanted + spread).astype(got.dtype).astype(np.float64)
    return np.asarray(wrong)


def _span_on_axis(marked: Array, noun: str, size: str, tiles: Mapping[str, int]) -> str | None:
    """`marked` says for each position on the axis whether anything is wrong there."""
    length, first = marked.size, int(np.argmax(marked))
    last = length - 1 - int(np.argmax(marked[::-1]))
    if marked.all():
        return None
    extent = size if size == str(length) else f"{size}={length}"
    if first == last:
        which = "the last" if last == length - 1 else "the first" if first == 0 else None
        return f"{which} {noun}" if which else f"{noun} {first} of {extent}"
    span = f"{noun}s {first} to {last} of {extent}"
    by_size = sorted(tiles.items(), key=lambda tile: tile[1])
    for name, tile in by_size:
        if 0 < (length - 1) // tile * tile <= first:
            return f"{span}, the last tile for {name}={tile}"
    for name, tile in by_size:
        if first == tile and last == length - 1:
            return f"{span}, all past the first tile for {name}={tile}"
    return span


def locate(wrong: Array, sizes: Sequence[str], tiles: Mapping[str, int]) -> str:
    nouns = ["element"] if wrong.ndim == 1 else [*["slice"] * (wrong.ndim - 2), "row", "column"]
    places = []
    for axis in range(wrong.ndim):
        marked = wrong.any(axis=tuple(other for other in range(wrong.ndim) if other != axis))
        places.append(_span_on_axis(np.asarray(marked), nouns[axis], sizes[axis], tiles))
    return " and ".join(f"in {place}" for place in places if place) or "all over"


@dataclass
class ResultComparer:
    """Finds the wrong elements of one output of one case. Most results are within the tolerance.
    Only for the others does the reference run again, to see what a right kernel might give."""

    reference: Reference
    test: TestCase
    expectation: Expectation
    name: str
    tolerance: Tolerance | None
    results: Mapping[str, Array]  # all of the kernel's, which show how it broke ties

    def __post_init__(self) -> None:
        self.dtype = self.test.dtype(self.name)
        self.remedy: Remedy | None = None  # a key that may make the result pass
        self._configured = bounds_for(self.tolerance, self.name, self.dtype.is_float)
        self._preference: Preference | None = None
        self._summary: str | None = None  # for an error that only all elements together show
        self._terms = least_terms(self.expectation, self.name)
        self._expect(self.expectation)

    def _expect(self, expectation: Expectation, kind: str | None = None) -> None:
        """`kind` is the kind of data whose tolerance applies, if not the case's own."""
        test = self.test._replace(case=self.test.case._replace(data=kind)) if kind else self.test
        self.expectation, self._wanted = expectation, expectation.wanted[self.name].reshape(-1)
        self._allowance = Tolerances(
            test, self.name, expectation, self._configured, self.reference.is_formula, self._terms
        )

    def _differs(self, got: Array, wanted: Array, part: slice | Array) -> Array:
        compare = wrong_floats if self.dtype.is_float else _wrong_integers
        return compare(got[part], wanted[part], self._allowance[part])

    def _doubtful_floats(self, got: Array, part: slice) -> Array:
        """The indices outside the least tolerance. Often there are none, and then the sensitivity
        is never measured."""
        values, wanted = got[part].astype(np.float64), self._wanted[part]
        is_near = np.abs(values - wanted) < self._allowance.at_least(part)
        if (indices := (~is_near).nonzero()[0]).size:
            values, wanted, kind = values[indices], wanted[indices], self.test.case.data
            if kind in (NORMAL, SPECIAL) or has_special_values(kind):
                indices = indices[(values != wanted) & ~(np.isnan(values) & np.isnan(wanted))]
            else:  # a plain reference can overflow on such data where a careful kernel does not
                indices = indices[np.isfinite(wanted)]
        return np.asarray(indices + part.start)

    def _outside_tolerance(self, got: Array) -> Array:
        kind, wrong = self.test.case.data, np.zeros(got.size, bool)
        for part in _chunks(got.size, _CACHED_CHUNK if self.dtype.is_float else _CHUNK):
            if not self.dtype.is_float:
                wrong[part] = self._differs(got, self._wanted, part)
                if kind not in (NORMAL, SPECIAL) and not has_special_values(kind):
                    wrong[part] &= np.isfinite(self._wanted[part])
            elif (doubtful := self._doubtful_floats(got, part)).size:
                wrong[doubtful] = self._differs(got, self._wanted, doubtful)
        return wrong

    def _with_usual_scale(self) -> Expectation:
        """Most results of a case may lie in the flat tail of an activation, and then say nothing
        of the kernel's scale. The larger results do, with those of other draws if they are few."""
        reference, test = self.reference, self.test
        samples = [self._wanted[bias.sample(self._wanted.size)]]
        for redraw in range(1, min(_SCALE_SAMPLES // self._wanted.size, _MAX_REDRAWS) + 1):
            if results := reference.traced(test, reference.inputs(test, redraw), None):
                samples.append(results[self.name].reshape(-1))
        sizes = np.nan_to_num(np.abs(np.concatenate(samples)), posinf=0)
        known = self.expectation.sensitivity
        raised = np.maximum(known[self.name], np.quantile(sizes, 0.75) / 16)
        return self.expectation._replace(sensitivity={**known, self.name: raised})

    def _wrong_elements(self, got: Array) -> Array:
        reference, test = self.reference, self.test
        if not (wrong := self._outside_tolerance(got)).any():
            return wrong
        if self.dtype.is_float:
            self._terms = count_terms(reference, test, self.expectation, self.name)
            self._expect(self.expectation)
            wrong = self._outside_tolerance(got)
        if not wrong.any() or test.case.is_huge:
            return wrong
        if self.dtype.is_float and self.expectation.is_estimate:
            self._expect(reference.refine(test, self.expectation))
            if not (wrong := self._outside_tolerance(got)).any():
                return wrong
        if test.case.data == NORMAL and self.name in self.expectation.sensitivity:
            self._expect(self._with_usual_scale())
            if not (wrong := self._outside_tolerance(got)).any():
                return wrong
        if test.case.data == TINY and not reference.is_formula and reference.trace(test).is_opaque:
            self._expect(self.expectation, SMALL)  # it may cancel near zero, as the kernel does
            wrong = self._outside_tolerance(got)
        if "unstable argsort" in reference.trace(test).called:
            closest, self._preference = follow_kernel(
                reference, test, self.expectation, self.results
            )
            self._expect(closest)
            wrong = self._outside_tolerance(got)
        if wrong.any() and has_special_values(test.case.data):
            special = SpecialValues(reference, test, self.expectation, self.name)
            wrong &= ~special.excused(got, lambda other: self._differs(got, other, slice(None)))
        if wrong.any() and not (
            self._configured and self.dtype.is_float and test.case.data == NORMAL
        ):
            errors = rounding.RoundingErrors(
                reference, test, self.expectation, self.name, self._preference
            )
            errors.excuse(got, wrong, self._differs)
        return wrong

    def _is_elementwise(self) -> bool:
        """Whether a large change to the first element of each input moves only the first result."""
        given, wanted = self.expectation.given, self._wanted
        if any(array.size != wanted.size for array in given.values()):
            return False
        changed = {name: array.copy() for name, array in given.items()}
        for array in (changed[name] for name in changed if self.test.dtype(name).is_float):
            array.flat[0] = 2 * np.abs(array.astype(np.float64)).max()
        results = self.reference.traced(self.test, changed, None)
        return bool(results and np.array_equal(results[self.name].reshape(-1)[1:], wanted[1:]))

    def _find_bias(self, got: Array) -> str | None:
        """Each rounded factor that all elements share may add half an epsilon. A right kernel may
        round two, such as a norm and its reciprocal. An elementwise kernel without float scalars
        has only a constant to round."""
        test, sensitivities = self.test, self.expectation.sensitivity
        if test.case.data != NORMAL or self.name not in sensitivities:
            return None
        part = bias.sample(got.size)
        samples = got[part], self._wanted[part], lambda: sensitivities[self.name].reshape(-1)[part]
        epsilon = narrow_epsilon(test, self.dtype)
        if not (found := bias.find_bias(*samples, self.dtype, epsilon / 2)):
            inputs = self.expectation.given.values()
            is_misrounded = bias.is_misrounded_copy(*samples[:2], inputs, self.dtype)
            return f"is not the nearest {self.dtype.name} to its input" if is_misrounded else None
        has_scalars = any(test.dtype(each.name).is_float for each in test.signature.scalars)
        if not has_scalars and self._is_elementwise():
            return found
        return bias.find_bias(*samples, self.dtype, epsilon)

    def _wrong_as_a_whole(self, got: Array) -> Array | None:
        """Narrow results must also have no bias, and exact ties must be rounded to even."""
        test, dtype, wanted = self.test, self.dtype, self._wanted
        if not dtype.is_float or dtype.size >= 4 or self._configured:
            return None
        if found := self._find_bias(got):
            self._summary = f"{self.name} {found}"
            return np.asarray(got.astype(np.float64) != bias.nearest(wanted, dtype))
        if test.case.data == HALFWAY:
            wrong = got.astype(np.float64) != bias.nearest(wanted, dtype)
            wrong &= np.isfinite(wanted)
            steps = wanted[wrong] / bias.spacing(wanted[wrong], dtype)
            if wrong.any() and (steps % 1 == 0.5).all():
                errors = rounding.RoundingErrors(self.reference, test, self.expectation, self.name)
                if (wrong := wrong & errors.is_exact()).any():
                    self._summary = f"{self.name} has ties that are not rounded to even"
                    return np.asarray(wrong)
        return None

    def wrong(self, result: Array) -> Array:
        """Returns a mask of the wrong elements."""
        got = result.reshape(-1)
        with np.errstate(all="ignore"):
            wrong = self._wrong_elements(got)
            if not wrong.any() and (together := self._wrong_as_a_whole(got)) is not None:
                wrong = together
        return wrong.reshape(result.shape)

    def _find_remedy(self, distances: Array, wanted: Array) -> Remedy | None:
        test = self.test
        if has_special_values(test.case.data):
            given = self.expectation.given
            names = [n for n in given if takes_special_values(n, test.dtype(n), test.rules)]
            holders = (n for n in names if not np.isfinite(given[n].astype(np.float64)).all())
            return Remedy(without_special=tuple(holders))
        sizes, everything = np.abs(wanted.astype(np.float64)), self._wanted[:_MAX_EXAMINED]
        if not self.dtype.is_float:
            floats = [name for name in self.expectation.given if test.dtype(name).is_float]
            is_rounded = self.reference.trace(test).called & {"rint", "floor", "ceil", "trunc"}
            is_near = floats and is_rounded and self.dtype.is_integer and distances.max() <= 1
            return Remedy(tolerance={self.name: 1}) if is_near else None
        largest = np.abs(everything[np.isfinite(everything)]).max(initial=0)
        if not distances.max() <= _MAX_INEXACT * (
            largest if test.case.data == NORMAL else 1 + largest
        ):
            return None
        return Remedy(tolerance={self.name: float((distances / (1 + sizes)).max())})

    def _has_ties(self) -> bool:
        samples = (array.flat[:_CHUNK] for array in self.expectation.given.values())
        return any(np.unique(sample.astype(np.float64)).size < sample.size for sample in samples)

    def _advice(self, got: Array, first: int, poison: Array) -> str | None:
        wanted, kind = self._wanted, self.test.case.data
        is_missing = self.dtype.is_float and not np.isfinite(float(got[first]) - wanted[first])
        if got[first : first + 1].tobytes() == poison.tobytes() and not has_special_values(kind):
            return "the first was never written, or was computed from memory outside a tensor"
        if wanted.dtype.kind in "iu" and wanted.itemsize < got.itemsize:
            return f"the reference computed in {wanted.dtype}, where it may have overflowed"
        if is_missing and not has_special_values(kind) and not self.test.case.scalar:
            return "if the inputs are outside the kernel's domain, limit them under `data`"
        is_index = self.dtype.is_integer and self._has_ties()
        if is_index and self.reference.trace(self.test).called & {
            "argmax",
            "argmin",
            "stable argsort",
        }:
            return (
                "the reference takes the first of equal values; if any of them is right, "
                "write it with np.argsort and its default kind"
            )
        return None

    def describe(self, got: Array, wrong: Array, poison: Array, where: str) -> str:
        """Also sets `remedy`."""
        name, flat, wanted = self.name, got.reshape(-1), self._wanted
        first = int(np.argmax(wrong))
        examined = first + np.flatnonzero(wrong.reshape(-1)[first : first + _MAX_EXAMINED])
        with np.errstate(all="ignore"):
            distances = np.abs(flat[examined].astype(np.float64) - wanted[examined])
            self.remedy = self._find_remedy(distances, wanted[examined])
            advice = self._advice(flat, first, poison)
        worst = int(examined[np.argmax(np.nan_to_num(distances, nan=np.inf))])

        def line(index: int) -> str:
            position = [int(axis) for axis in np.unravel_index(index, got.shape)] or ""
            if got.dtype.kind in "iub":
                value = flat.view(np.uint8)[index] if got.dtype.kind == "b" else flat[index]
                return f"{name}{position}: got {value}, wanted {wanted[index]}"
            values = f"{name}{position}: got {float(flat[index]):.9g}, wanted {wanted[index]:.9g}"
            allowed = float(self._allowance[index : index + 1][0])
            has_tolerance = np.isfinite(wanted[index]) and not self._summary
            return f"{values} within {allowed:.2g}" if has_tolerance else values

        count = f"{np.count_nonzero(wrong):,} of {got.size:,}"
        summary = self._summary or f"{count} elements of {name} are wrong, {where}"
        lines = summary, f"first: {line(first)}", f"worst: {line(worst)}", advice
        return "\n".join(filter(None, lines))
