"""One record's timings of one flavor, applied to the variants that the config has now.

A variant's regret on a shape is its time over the winner's.
"""

import functools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from kernmill_runtime.expressions import Scope

from ..records.record import DeviceResult, Record, parse_shape, shape_order
from .candidates import Candidate
from .nearest import NearestShapes

# What one more region of a tree, or one more binary, must save in log regret over the drawn shapes.
MIN_GAIN = 0.2
_UNKNOWN_REGRET = 100.0
_WINNER_MARGIN = 1.001


def find_successor(result: DeviceResult, candidates: Sequence[Candidate]) -> Candidate | None:
    """For a variant that is gone, the first candidate that agrees on all tunables they share.

    So adding or removing a tunable does not lose the values that were chosen for the others.
    """
    family = result.implementation, result.target, result.hinted
    for candidate in candidates:
        if (candidate.flavor, candidate.family) == (result.flavor, family):
            common = candidate.tunables.keys() & result.tunables.keys()
            if all(candidate.tunables[name] == result.tunables[name] for name in common):
                return candidate
    return None


class Timings:
    def __init__(
        self,
        record: Record,
        flavor: str,
        candidates: Sequence[Candidate],
        scopes: Mapping[str, Scope],
    ) -> None:
        """`candidates` are the flavor's usable ones. `scopes` has the shapes that are calls."""
        self.record = record
        self._scopes = scopes
        results = {c.id: record.results[c.id] for c in candidates if c.id in record.results}
        winners = {s: w.winner for (of, s), w in record.winners.items() if of == flavor}
        names = {name: name for name in results}
        for name in sorted(set(winners.values()) - results.keys()):
            result = record.results.get(name)
            if result and (found := find_successor(result, candidates)):
                names[name] = found.id
                results.setdefault(found.id, result)
        results = {name: result for name, result in results.items() if not result.failure}
        self.ran = set(results)
        self.times: dict[str, dict[str, float]] = {}  # by shape, then by variant, fastest first
        self.timed: dict[str, list[str]] = {}  # by variant, the shapes on which it was timed
        self._refusing: dict[str, frozenset[str]] = {}
        self.winners: dict[str, str] = {}
        for shape in sorted(winners.keys() & scopes.keys(), key=shape_order):
            recorded = {
                name: result.us[shape] for name, result in results.items() if shape in result.us
            }
            if times := {name: time for name, time in recorded.items() if time}:
                winner = names.get(winners[shape], "")
                winner = winner if winner in times else min(times, key=times.__getitem__)
                # A winner keeps its place against a lead that is within the noise.
                floor = times[winner] * _WINNER_MARGIN
                times = {n: t if n == winner else max(t, floor) for n, t in times.items()}
                self.times[shape] = dict(sorted(times.items(), key=lambda item: item[1]))
                self._refusing[shape] = frozenset(recorded.keys() - times.keys())
                self.winners[shape] = winner
                for name in times:
                    self.timed.setdefault(name, []).append(shape)
        self.sizes = {shape: parse_shape(shape) for shape in self.times}
        self.drawn = frozenset(s for s in self.times if record.winners[flavor, s].drawn)
        self.winning = frozenset(self.winners.values())
        self._searches: dict[str, Callable[[str], str]] = {}  # by variant
        self._search_among = functools.cache(self._new_search)  # many variants share one

    def regrets(self, variant: str) -> list[float]:
        """Its time over the winner's, on each shape on which it was timed."""
        timed = self.timed.get(variant, ())
        return [self.times[s][variant] / self.times[s][self.winners[s]] for s in timed]

    def refuses(self, candidate: Candidate, shape: str) -> bool:
        """Also asks its guards, since one with its own `shapes` was never tried on the others."""
        if candidate.id in self.times[shape]:
            return False
        return candidate.id in self._refusing[shape] or candidate.refuses(self._scopes[shape])

    def _new_search(self, shapes: tuple[str, ...]) -> Callable[[str], str]:
        names = sorted({name for sizes in self.sizes.values() for name in sizes})
        tree = NearestShapes({shape: self.sizes[shape] for shape in shapes}, names)
        return functools.cache(lambda shape: tree.nearest(self.sizes[shape]))

    def _nearest_timed(self, variant: str, shape: str) -> str:
        if variant not in self._searches:
            self._searches[variant] = self._search_among(tuple(self.timed[variant]))
        return self._searches[variant](shape)

    def estimate(self, candidate: Candidate, shape: str) -> float:
        """Its regret on a shape. If it did not run there, the nearest shape where it did is used,
        which predicts its regret on a nearby call that meets its guards."""
        variant, times, winner = candidate.id, self.times[shape], self.winners[shape]
        if variant in times:
            return times[variant] / times[winner]
        if variant not in self.timed:
            return _UNKNOWN_REGRET
        nearest = self._nearest_timed(variant, shape)
        there = self.times[nearest]
        ratio = there[variant] / there.get(winner, there[self.winners[nearest]])
        return ratio if self.refuses(candidate, shape) else max(ratio, _WINNER_MARGIN)

    def _log_regrets(self, shipped: Collection[str], shapes: Iterable[str]) -> list[float]:
        """Of the best shipped variant, on each of the shapes whose winner does not ship."""
        regrets = []
        for shape in shapes:
            if (winner := self.winners[shape]) not in shipped:
                times = self.times[shape]
                best = next((time for n, time in times.items() if n in shipped), math.inf)
                regrets.append(math.log(best) - math.log(times[winner]))
        return regrets

    def log_regret_on_drawn(self, shipped: Collection[str]) -> float:
        return round(math.fsum(self._log_regrets(shipped, self.drawn)), 9)

    def loss(self, shipped: Collection[str]) -> float:
        """The relative slowdown if only these ship: that of the worst named shape, or the mean
        over the drawn shapes, whichever is larger."""
        mean = self.log_regret_on_drawn(shipped) / max(len(self.drawn), 1)
        return math.expm1(max([mean, *self._log_regrets(shipped, self.times.keys() - self.drawn)]))


def rank_as_fallback(candidate: Candidate, all_timings: Sequence[Timings]) -> tuple[float, ...]:
    """A sort key. Winners come first, since they ship anyway. Then come the variants that were
    timed on the most shapes, by their mean regret."""
    regrets = [regret for timings in all_timings for regret in timings.regrets(candidate.id)]
    wins = any(candidate.id in timings.winning for timings in all_timings)
    has_run = any(candidate.id in timings.ran for timings in all_timings)
    mean = math.fsum(map(math.log, regrets)) / max(len(regrets), 1)
    return not wins, not has_run, -len(regrets), round(mean, 9)
