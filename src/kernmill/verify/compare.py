"""Compares a kernel's result with the reference's, and describes where and why it is wrong."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .cases import NORMAL, SPECIAL
from .data import Array
from .reference import Expectation, Reference, TestCase
from .tolerance import Configured, Tolerances, summing_epsilon

_CHUNK = 1 << 22
_MAX_EXAMINED = 1 << 22  # the elements among which a message names the worst
_PERTURBED_RUNS = 16
_ROUNDINGS = 8
_PERTURBATION_MARGIN = 2  # a few random perturbations do not find the worst case


def _chunks(size: int) -> Iterator[slice]:
    """Slices of a flat array, which keep the temporaries of a huge tensor small."""
    return (slice(start, start + _CHUNK) for start in range(0, size, _CHUNK))


def same_bits(first: Array, second: Array) -> bool:
    bits = f"u{first.itemsize}"
    if not (first.flags.c_contiguous and second.flags.c_contiguous):
        return np.array_equal(first.view(bits), second.view(bits))
    left, right = (array.reshape(-1).view(bits) for array in (first, second))
    return all(np.array_equal(left[part], right[part]) for part in _chunks(left.size))


def _wrong_integers(got: Array, wanted: Array) -> Array:
    if got.dtype.kind == "b":  # as a bool, NumPy would read any poison byte as True
        return np.asarray(got.view(np.uint8) != wanted)
    # An integer reference may be wider, and then wraps as the kernel's arithmetic does.
    return np.asarray(got != (wanted if wanted.dtype.kind == "f" else wanted.astype(got.dtype)))


def _wrong_floats(got: Array, wanted: Array, allowance: Array) -> Array:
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
    if first == last:
        which = "the last" if last == length - 1 else "the first" if first == 0 else None
        return f"{which} {noun}" if which else f"{noun} {first} of {size}={length}"
    span = f"{noun}s {first} to {last} of {size}={length}"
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
    """Finds the wrong elements of one output of one case."""

    reference: Reference
    test: TestCase
    expectation: Expectation
    name: str
    tolerance: Configured

    def __post_init__(self) -> None:
        self.dtype, self.wanted = self.test.dtype(self.name), self.expectation.wanted[self.name]
        self.allowance = Tolerances(self.test, self.name, self.expectation, self.tolerance)

    def _accept_discontinuities(self, got: Array, wrong: Array) -> None:
        """Unmarks elements at a discontinuity of the reference, such as `round(x / s)` has,
        where either side is right. That is rare, so many such elements still count as wrong."""
        test, given = self.test, self.expectation.given
        if test.case.is_huge or not any(test.dtype(name).is_float for name in given):
            return
        suspects = np.flatnonzero(wrong)
        if suspects.size > max(2, wrong.size // 1000):
            return
        if not self.dtype.is_float:  # a tie between indices must be broken as the reference does
            distances = got[suspects].astype(np.float64) - self.wanted.reshape(-1)[suspects]
            suspects = suspects[np.abs(distances) <= 1]
        size = _ROUNDINGS * summing_epsilon(test, self.dtype)
        allowance = self.allowance[:][suspects]
        for results in self.reference.perturbed(test, given, size, _PERTURBED_RUNS):
            other = results[self.name].reshape(-1)[suspects]
            if self.dtype.is_float:
                is_number = np.isfinite(other)  # NaN from outside the domain is no excuse
                wrong[suspects] &= _wrong_floats(got[suspects], other, allowance) | ~is_number
            else:
                wrong[suspects] &= _wrong_integers(got[suspects], other)

    def _accept_rounding_errors(self, got: Array, wrong: Array) -> None:
        """Unmarks elements, integers too, that differ by no more than rounding the formula's
        intermediate results can explain. An element that no rounding affects must be exact."""
        test, given, suspects = self.test, self.expectation.given, np.flatnonzero(wrong)
        longest = max((max(array.shape, default=1) for array in given.values()), default=1)
        epsilon = summing_epsilon(test, self.dtype) or np.finfo(np.float32).eps
        size = max(_ROUNDINGS, math.sqrt(longest)) * float(epsilon)
        wanted = self.wanted.reshape(-1)[suspects].astype(np.float64)
        spread = np.zeros(wanted.shape)
        for results in self.reference.perturbed(test, given, size, _PERTURBED_RUNS, False):
            moved = np.abs(results[self.name].reshape(-1)[suspects] - wanted)
            spread = np.maximum(spread, np.where(np.isfinite(moved), moved, 0))
        distance = np.abs(got[suspects].astype(np.float64) - wanted)
        wrong[suspects] &= ~((spread > 0) & (distance <= _PERTURBATION_MARGIN * spread))

    def wrong(self, result: Array) -> Array:
        """Returns a mask of the wrong elements."""
        got, wanted = result.reshape(-1), self.wanted.reshape(-1)
        wrong = np.empty(got.size, bool)
        with np.errstate(all="ignore"):
            for part in _chunks(got.size):
                if not self.dtype.is_float:
                    wrong[part] = _wrong_integers(got[part], wanted[part])
                    continue
                wrong[part] = _wrong_floats(got[part], wanted[part], self.allowance[part])
                if self.test.case.data not in (NORMAL, SPECIAL):
                    # A plain reference can overflow on such data where a careful kernel does not.
                    wrong[part] &= np.isfinite(wanted[part])
            if wrong.any() and self.dtype.is_float and self.expectation.is_estimate:
                self.expectation = self.reference.refine(self.test, self.expectation)
                self.allowance = Tolerances(self.test, self.name, self.expectation, self.tolerance)
                return self.wrong(result)
            if wrong.any() and not (self.tolerance is not None and self.dtype.is_float):
                self._accept_discontinuities(got, wrong)
                if wrong.any() and self.reference.is_formula and not self.test.case.is_huge:
                    self._accept_rounding_errors(got, wrong)
        return wrong.reshape(result.shape)

    def describe(self, got: Array, wrong: Array, poison: Array, where: str) -> str:
        name, flat, wanted = self.name, got.reshape(-1), self.wanted.reshape(-1)
        first = int(np.argmax(wrong))
        examined = first + np.flatnonzero(wrong.reshape(-1)[first : first + _MAX_EXAMINED])
        with np.errstate(all="ignore"):
            distances = np.abs(flat[examined].astype(np.float64) - wanted[examined])
        worst = int(examined[np.argmax(np.nan_to_num(distances, nan=np.inf))])

        def line(index: int) -> str:
            position = [int(axis) for axis in np.unravel_index(index, got.shape)]
            if got.dtype.kind in "iub":
                value = flat.view(np.uint8)[index] if got.dtype.kind == "b" else flat[index]
                return f"{name}{position}: got {value}, wanted {wanted[index]}"
            allowed = float(self.allowance[index : index + 1][0])
            values = f"got {float(flat[index]):.9g}, wanted {wanted[index]:.9g}"
            return f"{name}{position}: {values} within {allowed:.2g}"

        summary = (
            f"{np.count_nonzero(wrong):,} of {got.size:,} elements of {name} are wrong, {where}"
        )
        lines = [summary, f"first: {line(first)}", f"worst: {line(worst)}"]
        if flat[first : first + 1].tobytes() == poison.tobytes():
            lines.append(
                "the first was never written, or was computed from memory outside a tensor"
            )
        elif wanted.dtype.kind in "iu" and wanted.itemsize < got.itemsize:
            lines.append(f"the reference computed in {wanted.dtype}, where it may have overflowed")
        elif not np.isfinite(distances[0]):
            lines.append("if the inputs are outside the kernel's domain, limit them under `data`")
        elif (
            got.dtype.kind not in "iub" and distances.max() < 1e-2 * np.abs(wanted[examined]).max()
        ):
            lines.append("if the kernel is meant to be this inexact, give the config a `tolerance`")
        return "\n".join(lines)
