"""One record's timings of one flavor, as they bear on today's variants."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence

from kernmill_runtime.expressions import Scope

from .candidates import Candidate
from .records import Record, Result, Shape, parse_shape, shape_order

# What one more region, or one more binary, must gain: a log of times, summed over the drawn shapes.
PRICE = 0.2
_UNKNOWN_REGRET = 100.0
_NARROWLY = 1.001
_ANOTHER_WORD = 0.5


def heir(result: Result, candidates: Sequence[Candidate]) -> Candidate | None:
    """For a variant that is gone: the first that agrees with it on every tunable that both have.
    So adding a tunable, or removing one, does not lose what was chosen for the others."""
    family = result.implementation, result.target, result.hinted
    for candidate in candidates:
        if (candidate.flavor, candidate.family) == (result.flavor, family):
            common = candidate.tunables.keys() & result.tunables.keys()
            if all(candidate.tunables[name] == result.tunables[name] for name in common):
                return candidate
    return None


def distance(first: Shape, second: Shape) -> float:
    """Between shapes, on a log scale. Another value of an option counts as a small step."""

    def apart(name: str) -> float:
        one, other = first.get(name, 1), second.get(name, 1)
        if isinstance(one, str) or isinstance(other, str):
            return 0 if one == other else _ANOTHER_WORD
        return math.log1p(abs(one)) - math.log1p(abs(other))

    return sum(apart(name) ** 2 for name in sorted({*first, *second}))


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
            if name in record.results and (found := heir(record.results[name], candidates)):
                names[name] = found.id
                results.setdefault(found.id, record.results[name])
        results = {name: result for name, result in results.items() if not result.failure}
        self.ran = set(results)
        self.times: dict[str, dict[str, float]] = {}  # by shape, then by variant
        self._refusing: dict[str, frozenset[str]] = {}
        self.winners: dict[str, str] = {}
        for shape in sorted(winners.keys() & scopes.keys(), key=shape_order):
            met = {name: result.us[shape] for name, result in results.items() if shape in result.us}
            if times := {name: time for name, time in met.items() if time}:
                winner = names.get(winners[shape], "")
                winner = winner if winner in times else min(times, key=times.__getitem__)
                # A winner keeps its place against a lead that is within the noise.
                least = times[winner] * _NARROWLY
                self.times[shape] = {
                    n: t if n == winner else max(t, least) for n, t in times.items()
                }
                self._refusing[shape] = frozenset(met.keys() - times.keys())
                self.winners[shape] = winner
        self.sizes = {shape: parse_shape(shape) for shape in self.times}
        self.drawn = frozenset(s for s in self.times if record.winners[flavor, s].drawn)

    def regrets(self, variant: str) -> list[float]:
        """Its time over the winner's, on each shape on which it was timed."""
        timed = (shape for shape, times in self.times.items() if variant in times)
        return [self.times[s][variant] / self.times[s][self.winners[s]] for s in timed]

    def refuses(self, candidate: Candidate, shape: str) -> bool:
        """One with `shapes` of its own was never offered the others, so its guards are asked."""
        if candidate.id in self.times[shape]:
            return False
        return candidate.id in self._refusing[shape] or candidate.refuses(self._scopes[shape])

    def leads(self, first: str, second: str) -> list[bool]:
        """Whether the first was the faster, on each shape on which both were timed."""
        met = (times for times in self.times.values() if first in times and second in times)
        return [times[first] < times[second] for times in met]

    def estimate(self, candidate: Candidate, shape: str) -> float:
        """Its time over the winner's. Where it did not run, that is taken from the nearest shape
        where it did, and so tells what it would do on a call nearby that meets its guards."""
        variant, times, winner = candidate.id, self.times[shape], self.winners[shape]
        if variant in times:
            return times[variant] / times[winner]
        others = [other for other in self.times if variant in self.times[other]]
        if not others:
            return _UNKNOWN_REGRET
        nearest = min(others, key=lambda other: distance(self.sizes[shape], self.sizes[other]))
        there = self.times[nearest]
        ratio = there[variant] / there.get(winner, there[self.winners[nearest]])
        return ratio if self.refuses(candidate, shape) else max(ratio, _NARROWLY)

    def _lags(self, shipped: Collection[str], shapes: Iterable[str]) -> list[float]:
        """The log of the best shipped variant's time over the winner's."""
        return [
            math.log(min((t for n, t in self.times[s].items() if n in shipped), default=math.inf))
            - math.log(self.times[s][self.winners[s]])
            for s in shapes
        ]

    def lag_on_drawn(self, shipped: Collection[str]) -> float:
        return round(math.fsum(self._lags(shipped, self.drawn)), 9)

    def loss(self, shipped: Collection[str]) -> float:
        """The share of time that is added: on the named shape that suffers most, or on the drawn
        ones in their mean."""
        mean = self.lag_on_drawn(shipped) / max(len(self.drawn), 1)
        return math.expm1(max([mean, *self._lags(shipped, self.times.keys() - self.drawn)]))


def rank_as_fallback(candidate: Candidate, all_timings: Sequence[Timings]) -> tuple[float, ...]:
    """Winners ship anyway. After them comes the one with the best mean over the most shapes."""
    regrets = [regret for timings in all_timings for regret in timings.regrets(candidate.id)]
    wins = any(candidate.id in timings.winners.values() for timings in all_timings)
    has_run = any(candidate.id in timings.ran for timings in all_timings)
    mean = math.fsum(map(math.log, regrets)) / max(len(regrets), 1)
    return not wins, not has_run, -len(regrets), round(mean, 9)
