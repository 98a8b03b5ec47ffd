"""Finds the fastest variant of one flavor on one shape."""

import math
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ..records.record import Winner
from ..select.candidates import Candidate
from ..select.generality import fallbacks
from ..util.machine import cores
from .beam_search import BeamSearch
from .recorder import Recorder

_RACE_SIZE = 16  # rounds stay short, so that all in one meet the machine in the same state
_FEWEST_FINALISTS = 5
_SHARE_OF_FINALISTS = 0.15
_WITHIN_REACH = 1.15
_GOOD_ENOUGH = 1.25
# What it takes to replace a recorded winner: both this lead, and so many standard errors.
_LEAST_LEAD = 0.02
_ERRORS = 3
_WORTH_A_BINARY = 0.01  # below this lead, the winner of another shape is taken
_SHARE_TO_SPREAD = 0.3
_HINTS = 6


class SearchBudget(NamedTuple):
    """What a search may spend on one shape."""

    visits: int
    builds: int  # in all, with those for earlier shapes
    deadline: float
    goes_on: bool  # past a local optimum, for as long as the allowance lasts


class ShapeSearch:
    def __init__(
        self, logbook: Recorder, shape: str, scope: Mapping[str, Any], field: Sequence[Candidate]
    ) -> None:
        self._logbook = logbook
        self._record = logbook.record
        self.shape = shape
        self.key = field[0].flavor, shape
        self._scope = scope
        self._field = {candidate.id: candidate for candidate in field}
        self._holder = self._record.winners.get(self.key)
        self._noise = self._holder.noise if self._holder else 0.0
        self._races = 0
        marks = [shape in each.drawn for each in field if shape in each.shapes]
        self._is_drawn = all(marks) if marks else bool(self._holder and self._holder.drawn)

    def times(self) -> dict[str, float]:
        names = (name for name in self._field if name not in self._logbook.unfit)
        return {name: found for name in names if (found := self._record.time(name, self.shape))}

    def untried(self) -> list[str]:
        results, unfit = self._record.results, self._logbook.unfit
        tried = {name for name in self._field if name in results and self.shape in results[name].us}
        return [name for name in self._field if name not in tried and name not in unfit]

    def _leader(self) -> str | None:
        times = self.times()
        return min(times, key=times.__getitem__, default=None)

    def _yardstick(self) -> list[str]:
        """The good variant that has raced most. A new leader was lucky, so if races were tied
        together by leaders alone, each change of leader would flatter all that come later."""
        times, races = self.times(), self._logbook.races
        good = [name for name in times if times[name] < _GOOD_ENOUGH * min(times.values())]
        return sorted(good, key=lambda name: (-races.get((name, self.shape), 1), times[name]))[:1]

    def enter(self, names: Collection[str]) -> None:
        """Races those that have no time yet, beside the leader."""
        untried = set(self.untried())
        ready = self._logbook.prepare([name for name in names if name in untried])
        for start in range(0, len(ready), _RACE_SIZE):
            entrants = [*self._yardstick(), *ready[start : start + _RACE_SIZE]]
            standings = self._logbook.race(self.shape, entrants, self._leader())
            self._races += bool(standings)
            if (leader := self._leader()) in standings:
                self._noise = standings[leader].noise
            if leader and not self._holder:  # so that a killed run leaves something to ship
                self._crown(leader, "", None)
            self._logbook.save()

    def _worth_trying(self) -> list[str]:
        """Spares a compile where the config's guards, or a sibling's hints, refuse the shape."""
        results = self._record.results
        refused = [
            self._field[name]
            for name in self._field.keys() & results.keys()
            if results[name].us.get(self.shape, 0) is None
        ]
        hinted = {each.family for each in refused if each.hinted and not each.refuses(self._scope)}
        untried = map(self._field.__getitem__, self.untried())
        return [c.id for c in untried if c.family not in hinted and not c.refuses(self._scope)]

    def search(self, hints: Sequence[str], allowance: SearchBudget) -> bool:
        """Says whether it came to its end before the deadline."""
        search, logbook = BeamSearch(list(self._field.values())), self._logbook
        batch = min(max(allowance.visits // 10, 2), max(cores(), 8))
        families = {each.family: each.id for each in reversed(self._field.values())}
        general = [each.id for each in fallbacks(list(self._field.values()), lambda each: 0)]
        starts = [*hints[:_HINTS], *(() if hints else (*reversed(families.values()), *general[:2]))]
        self.enter([name for name in dict.fromkeys(starts) if name in set(self._worth_trying())])
        while allowed := self._worth_trying():
            times, left = self.times(), allowance.visits - len(self.times())
            if time.monotonic() > allowance.deadline and times:
                return False
            compiled = self._field.keys() & (logbook.built.keys() | logbook.unfit.keys())
            if times and (room := allowance.builds - len(compiled)) < batch:
                allowed = [name for name in allowed if name in compiled or room > 0]
            wanted = math.ceil(_SHARE_TO_SPREAD * allowance.visits) * (not hints) - len(times)
            if wanted > 0 or not times:
                steps = search.spread(times, allowed, min(max(wanted, 2), 2 * batch))
            else:
                steps = search.next_steps(times, allowed, min(batch, max(left, 0)))
            if not steps and allowance.goes_on:
                steps = allowed[:batch]
            if not steps:
                break
            self.enter(steps)
        return True

    def _crown(self, name: str, space: str, budget: float | None) -> None:
        noise = float(f"{self._noise:.2g}")
        self._record.winners[self.key] = Winner(
            *self.key, name, noise, space, budget, self._is_drawn
        )

    def _rematch(self, holder: str | None, count: int) -> None:
        times, leader = self.times(), self._leader()
        ranked = sorted(times, key=times.__getitem__)[:count]
        close = [name for name in ranked if times[name] < _WITHIN_REACH * min(times.values())]
        rivals = [name for name in times if name != leader and name in (holder, *close)]
        if rivals:
            standings = self._logbook.race(self.shape, rivals, leader)
            noises = [standings[n].noise for n in (self._leader(), holder) if n in standings]
            self._noise = max(noises, default=self._noise)

    def _final(self, holder: str | None) -> None:
        """Leaders of separate races have met only through others, and some were lucky. The more
        have raced, the more luck is among the first, so a large field has a semifinal."""
        if self._races > 1 or (self._races and holder and holder != self._leader()):
            count = min(int(_SHARE_OF_FINALISTS * len(self.times())), _RACE_SIZE)
            if count > _FEWEST_FINALISTS:
                self._rematch(holder, count)
            self._rematch(holder, _FEWEST_FINALISTS)

    def decide(self, elsewhere: Collection[str], space: str, budget: float | None) -> None:
        """`elsewhere` are the winners of other shapes."""
        holder = self._holder.winner if self._holder and self._holder.space else None
        self._final(holder)
        times = self.times()
        unfit = self._logbook.unfit
        # `targets=` has kept it from racing, or it does not compile today.
        is_away = holder not in self._field or (holder in unfit and unfit[holder].is_failure)
        if holder and is_away and (recorded := self._record.time(holder, self.shape)):
            times[holder] = recorded
        if not times:
            self._record.winners.pop(self.key, None)
        else:
            ranked = sorted(times, key=times.__getitem__)
            leads = {name: times[name] / times[ranked[0]] - 1 for name in ranked}
            settled = [
                name for name in ranked if name in elsewhere and leads[name] < _WORTH_A_BINARY
            ]
            winner = (settled or ranked)[0]
            if holder in leads and leads[holder] <= max(_LEAST_LEAD, _ERRORS * self._noise):
                winner = holder
            self._crown(winner, space, budget)
        if times or not self._field.keys() & unfit.keys():
            self._logbook.revision.decided.add(self.key)
        self._holder, self._races = self._record.winners.get(self.key), 0
        self._logbook.save()
