"""A beam search over one flavor's tunables, for spaces too large to compile whole.

It starts from hints and a thin spread. Then it visits the neighbours of the fastest few, those
first that a model of all timings so far finds promising.
"""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ..select.candidates import Candidate

_BEAM = 3
_NEAREST = 8  # where constraints leave gaps, these count as neighbours too
_MAX_FRONTIER = 2000
_OPTIMISM = 1.0  # standard deviations
_JITTER = 0.02


def _coordinates(candidates: Sequence[Candidate]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Each choice's place among its values, from 0 to 1; and which choices have no order."""
    # The parts of a family are named by digits, as no tunable can be.
    rows = [{**dict(zip("012", each.family, strict=True)), **each.tunables} for each in candidates]
    columns, are_unordered = [], []
    for name in sorted({name for row in rows for name in row}):
        values = dict.fromkeys(row.get(name) for row in rows)
        is_ordered = all(type(value) in (int, float) for value in values)
        ordered = sorted(values) if is_ordered else list(values)  # type: ignore[type-var]
        places = {value: place / max(len(ordered) - 1, 1) for place, value in enumerate(ordered)}
        if len(values) > 1:
            columns.append([places[row.get(name)] for row in rows])
            are_unordered.append(not is_ordered)
    return np.array(columns or [[0.0] * len(rows)]).T, np.array(are_unordered or [False])


class BeamSearch:
    def __init__(self, candidates: Sequence[Candidate]) -> None:
        self._ids = [candidate.id for candidate in candidates]
        self._numbers = {name: number for number, name in enumerate(self._ids)}
        self._points, self._are_unordered = _coordinates(candidates)

    def _gaps(self, some: Sequence[int], others: Sequence[int] | slice) -> NDArray[np.float64]:
        """For each pair, and each choice."""
        gaps = np.abs(self._points[some][:, None] - self._points[others][None])
        return np.where(self._are_unordered & (gaps > 0), 1.0, gaps)

    def _mask(self, names: Collection[str]) -> NDArray[np.bool_]:
        mask = np.zeros(len(self._ids), bool)
        mask[[self._numbers[name] for name in names]] = True
        return mask

    def spread(self, visited: Collection[str], allowed: Collection[str], count: int) -> list[str]:
        """So that each value of each choice comes up about equally often. Unlike points that are
        merely far apart, these do not gather in the corners, where variants are at their worst."""
        seen = np.zeros(self._points.shape)
        is_open, chosen = self._mask(allowed), list[str]()
        ties = np.random.default_rng(0).random(len(self._ids))
        for name in visited:
            seen += self._points == self._points[self._numbers[name]]
        while len(chosen) < count and is_open.any():
            number = int(np.argmin(np.where(is_open, (seen**2).sum(1) + ties, np.inf)))
            seen += self._points == self._points[number]
            is_open[number] = False
            chosen.append(self._ids[number])
        return chosen

    def _likeness(self, some: Sequence[int], others: Sequence[int]) -> NDArray[np.float64]:
        """Half of it says that choices act each by itself, and half that they act together."""
        gaps = self._gaps(some, others)
        return np.asarray((np.exp(-2 * gaps).mean(2) + np.exp(-gaps.sum(2))) / 2)

    def _hopes(self, times: Mapping[str, float], frontier: Sequence[int]) -> NDArray[np.float64]:
        """By a Gaussian process; lower is better. Ranks keep one dreadful time from ruling it."""
        known = [self._numbers[name] for name in times]
        logs = np.log(list(times.values()))
        scores = np.log(np.argsort(np.argsort(logs, kind="stable")) + 3.0)
        scores = (scores - scores.mean()) / (scores.std() or 1)
        between = self._likeness(frontier, known)
        inverse = np.linalg.inv(self._likeness(known, known) + _JITTER * np.eye(len(known)))
        variances = 1 - ((between @ inverse) * between).sum(1)
        return np.asarray(between @ inverse @ scores - _OPTIMISM * np.sqrt(variances.clip(0)))

    def next_steps(
        self, times: Mapping[str, float], allowed: Collection[str], count: int
    ) -> list[str]:
        """None once the beam has no neighbour left among those `allowed`."""
        beam = [self._numbers[name] for name in sorted(times, key=times.__getitem__)[:_BEAM]]
        is_open = self._mask(allowed)
        is_near = np.zeros(len(self._ids), bool)
        for gaps in self._gaps(beam, slice(None)):
            is_near |= (gaps > 0).sum(1) <= 2
            is_near[np.argsort(gaps.sum(1), kind="stable")[: _NEAREST + 1]] = True
        frontier = np.flatnonzero(is_near & is_open).tolist()
        frontier = frontier[:: math.ceil(len(frontier) / _MAX_FRONTIER) or 1]
        if not frontier:
            return []
        best = np.argsort(self._hopes(times, frontier), kind="stable")[:count]
        return [self._ids[frontier[index]] for index in best]
