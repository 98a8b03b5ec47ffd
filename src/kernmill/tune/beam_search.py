"""A beam search over one flavor's tunables, for spaces too large to compile whole.

It starts from hints and a sparse sample. Then it visits the neighbours of the fastest few. A
Gaussian process, fitted to all timings so far, decides which of those come first.
"""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ..select.candidates import Candidate

_BEAM = 3
_NEAREST = 8  # where constraints leave gaps, these count as neighbours too
_MAX_FRONTIER = 2000
_EXPLORATION = 1.0  # standard deviations
_JITTER = 0.02


def _coordinates(candidates: Sequence[Candidate]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Each candidate's value of each tunable, scaled from 0 to 1, and which have no order."""
    # The three parts of a family count as tunables. Digits cannot clash with a real name.
    rows = [{**dict(zip("012", each.family, strict=True)), **each.tunables} for each in candidates]
    columns, are_unordered = [], []
    for name in sorted({name for row in rows for name in row}):
        values = dict.fromkeys(row.get(name) for row in rows)
        is_ordered = all(type(value) in (int, float) for value in values)
        ordered = sorted(values) if is_ordered else list(values)  # type: ignore[type-var]
        positions = {
            value: position / max(len(ordered) - 1, 1) for position, value in enumerate(ordered)
        }
        if len(values) > 1:
            columns.append([positions[row.get(name)] for row in rows])
            are_unordered.append(not is_ordered)
    return np.array(columns or [[0.0] * len(rows)]).T, np.array(are_unordered or [False])


class BeamSearch:
    def __init__(self, candidates: Sequence[Candidate]) -> None:
        self._ids = [candidate.id for candidate in candidates]
        self._numbers = {name: number for number, name in enumerate(self._ids)}
        self._points, self._are_unordered = _coordinates(candidates)

    def _distances(self, some: Sequence[int], others: Sequence[int] | slice) -> NDArray[np.float64]:
        """For each pair of candidates, the distance along each tunable."""
        distances = np.abs(self._points[some][:, None] - self._points[others][None])
        return np.where(self._are_unordered & (distances > 0), 1.0, distances)

    def _mask(self, names: Collection[str]) -> NDArray[np.bool_]:
        mask = np.zeros(len(self._ids), bool)
        mask[[self._numbers[name] for name in names]] = True
        return mask

    def spread(self, visited: Collection[str], allowed: Collection[str], count: int) -> list[str]:
        """Picks a sample in which each value of each tunable occurs about equally often. Points
        that are merely far apart would gather in the corners, where variants are at their worst."""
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

    def _covariance(self, some: Sequence[int], others: Sequence[int]) -> NDArray[np.float64]:
        """Half additive, for tunables that act independently, and half a product, for the rest."""
        distances = self._distances(some, others)
        return np.asarray((np.exp(-2 * distances).mean(2) + np.exp(-distances.sum(2))) / 2)

    def _lower_bounds(
        self, times: Mapping[str, float], frontier: Sequence[int]
    ) -> NDArray[np.float64]:
        """Lower confidence bounds. The fit is to ranks, so one very slow time cannot dominate."""
        known = [self._numbers[name] for name in times]
        logs = np.log(list(times.values()))
        scores = np.log(np.argsort(np.argsort(logs, kind="stable")) + 3.0)
        scores = (scores - scores.mean()) / (scores.std() or 1)
        between = self._covariance(frontier, known)
        inverse = np.linalg.inv(self._covariance(known, known) + _JITTER * np.eye(len(known)))
        variances = 1 - ((between @ inverse) * between).sum(1)
        return np.asarray(between @ inverse @ scores - _EXPLORATION * np.sqrt(variances.clip(0)))

    def next_steps(
        self, times: Mapping[str, float], allowed: Collection[str], count: int
    ) -> list[str]:
        """Returns no name once the beam has no neighbour left among those `allowed`."""
        beam = [self._numbers[name] for name in sorted(times, key=times.__getitem__)[:_BEAM]]
        is_open = self._mask(allowed)
        is_near = np.zeros(len(self._ids), bool)
        for distances in self._distances(beam, slice(None)):
            is_near |= (distances > 0).sum(1) <= 2
            is_near[np.argsort(distances.sum(1), kind="stable")[: _NEAREST + 1]] = True
        frontier = np.flatnonzero(is_near & is_open).tolist()
        frontier = frontier[:: math.ceil(len(frontier) / _MAX_FRONTIER) or 1]
        if not frontier:
            return []
        best = np.argsort(self._lower_bounds(times, frontier), kind="stable")[:count]
        return [self._ids[frontier[index]] for index in best]
