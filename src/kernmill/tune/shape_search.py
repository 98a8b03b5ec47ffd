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

# The variants in one comparison. Rounds must be short for the machine's speed to hold through one.
_BATCH_SIZE = 16
_MIN_FINALISTS = 5
_SHARE_OF_FINALISTS = 0.15
_MAX_FINALIST_RATIO = 1.15  # to the fastest time
_MAX_ANCHOR_RATIO = 1.25
# To replace a recorded winner, a variant needs both this lead and so many standard errors.
_MIN_LEAD = 0.02
_MIN_STANDARD_ERRORS = 3
_WORTH_A_BINARY = 0.01  # below this lead, the winner of another shape is preferred
_SHARE_TO_SAMPLE = 0.3  # of a search's visits, if it has no hints
_MAX_HINTS = 6


class SearchBudget(NamedTuple):
    """What a search may spend on one shape."""

    visits: int  # the variants to time
    builds: int  # the variants to compile, including those for earlier shapes
    deadline: float
    is_exhaustive: bool  # whether it goes on past a local optimum, until the deadline


class ShapeSearch:
    def __init__(
        self,
        recorder: Recorder,
        shape: str,
        scope: Mapping[str, Any],
        candidates: Sequence[Candidate],
    ) -> None:
        self._recorder = recorder
        self._record = recorder.record
        self.shape = shape
        self.key = candidates[0].flavor, shape
        self._scope = scope
        self.candidates = {candidate.id: candidate for candidate in candidates}
        self._recorded = self._record.winners.get(self.key)
        self._noise = self._recorded.noise if self._recorded else 0.0
        self._comparisons = 0
        marks = [shape in each.drawn for each in candidates if shape in each.shapes]
        self._is_drawn = all(marks) if marks else bool(self._recorded and self._recorded.drawn)

    def times(self) -> dict[str, float]:
        names = (name for name in self.candidates if name not in self._recorder.unusable)
        return {name: found for name in names if (found := self._record.time(name, self.shape))}

    def untried(self) -> list[str]:
        results = self._record.results
        usable = (name for name in self.candidates if name not in self._recorder.unusable)
        return [n for n in usable if n not in results or self.shape not in results[n].us]

    def _fastest(self) -> str | None:
        times = self.times()
        return min(times, key=times.__getitem__, default=None)

    def _anchor(self) -> list[str]:
        """The fast variant that has been timed most often, which ties the comparisons together.

        The fastest alone would not do. Noise has usually favoured it, so each time that it changed,
        all later times would be scaled to look better than they are.
        """
        times, counts = self.times(), self._recorder.comparisons
        good = [name for name in times if times[name] < _MAX_ANCHOR_RATIO * min(times.values())]
        return sorted(good, key=lambda name: (-counts.get((name, self.shape), 1), times[name]))[:1]

    def time_variants(self, names: Collection[str]) -> None:
        """Times those that have no time yet, beside the fastest so far."""
        untried = set(self.untried())
        ready = self._recorder.prepare([name for name in names if name in untried])
        for start in range(0, len(ready), _BATCH_SIZE):
            batch = [*self._anchor(), *ready[start : start + _BATCH_SIZE]]
            timings = self._recorder.compare(self.shape, batch, self._fastest())
            self._comparisons += bool(timings)
            if (fastest := self._fastest()) in timings:
                self._noise = timings[fastest].error
            if fastest and not self._recorded:  # so that a killed run leaves something to ship
                self._set_winner(fastest, "", None)
            self._recorder.save()

    def _worth_trying(self) -> list[str]:
        """The untried variants, without those that are sure to refuse the shape: by their guards,
        or because another of their family refused it for its divisibility hints."""
        results = self._record.results
        refused = [
            self.candidates[name]
            for name in self.candidates.keys() & results.keys()
            if results[name].us.get(self.shape, 0) is None
        ]
        hinted = {each.family for each in refused if each.hinted and not each.refuses(self._scope)}
        untried = map(self.candidates.__getitem__, self.untried())
        return [c.id for c in untried if c.family not in hinted and not c.refuses(self._scope)]

    def beam_search(self, hints: Sequence[str], budget: SearchBudget) -> bool:
        """Returns whether it finished before the deadline."""
        search, recorder = BeamSearch(list(self.candidates.values())), self._recorder
        batch = min(max(budget.visits // 10, 2), max(cores(), 8))
        families = {each.family: each.id for each in reversed(self.candidates.values())}
        general = [each.id for each in fallbacks(list(self.candidates.values()), lambda each: 0)]
        starts = hints[:_MAX_HINTS] or [*reversed(families.values()), *general[:2]]
        worth_trying = set(self._worth_trying())
        self.time_variants([name for name in dict.fromkeys(starts) if name in worth_trying])
        sample_size = 0 if hints else math.ceil(_SHARE_TO_SAMPLE * budget.visits)
        while allowed := self._worth_trying():
            times, left = self.times(), budget.visits - len(self.times())
            if time.monotonic() > budget.deadline and times:
                return False
            compiled = self.candidates.keys() & (recorder.built.keys() | recorder.unusable.keys())
            if times and (room := budget.builds - len(compiled)) < batch:
                allowed = [name for name in allowed if name in compiled or room > 0]
            wanted = sample_size - len(times)
            if wanted > 0 or not times:
                steps = search.spread(times, allowed, min(max(wanted, 2), 2 * batch))
            else:
                steps = search.next_steps(times, allowed, min(batch, max(left, 0)))
            if not steps and budget.is_exhaustive:
                steps = allowed[:batch]
            if not steps:
                break
            self.time_variants(steps)
        return True

    def _set_winner(self, name: str, space: str, time_limit: float | None) -> None:
        noise = float(f"{self._noise:.2g}")
        self._record.winners[self.key] = Winner(
            *self.key, name, noise, space, time_limit, self._is_drawn
        )

    def _time_again(self, recorded: str | None, count: int) -> None:
        times, fastest = self.times(), self._fastest()
        ranked = sorted(times, key=times.__getitem__)[:count]
        close = [name for name in ranked if times[name] < _MAX_FINALIST_RATIO * min(times.values())]
        finalists = [name for name in times if name != fastest and name in (recorded, *close)]
        if finalists:
            timings = self._recorder.compare(self.shape, finalists, fastest)
            errors = [timings[n].error for n in (self._fastest(), recorded) if n in timings]
            self._noise = max(errors, default=self._noise)

    def _compare_finalists(self, recorded: str | None) -> None:
        """Compares the fastest few directly, since they may come from separate comparisons.

        The more variants were timed, the more of the fastest owe their place to noise. So among
        many, a larger group is timed again first.
        """
        is_challenged = recorded and recorded != self._fastest()
        if self._comparisons > 1 or (self._comparisons and is_challenged):
            count = min(int(_SHARE_OF_FINALISTS * len(self.times())), _BATCH_SIZE)
            if count > _MIN_FINALISTS:
                self._time_again(recorded, count)
            self._time_again(recorded, _MIN_FINALISTS)

    def decide(self, space: str, time_limit: float | None) -> None:
        """Records the winner."""
        winners = self._record.winners
        of_flavor = (each for each in winners.values() if each.flavor == self.key[0])
        other_winners = {each.winner for each in of_flavor if each.shape != self.shape}
        recorded = self._recorded.winner if self._recorded and self._recorded.space else None
        self._compare_finalists(recorded)
        times = self.times()
        unusable = self._recorder.unusable
        # It was not timed in this run if `targets=` leaves it out, or if it does not compile now.
        has_failed = recorded in unusable and unusable[recorded].is_failure
        is_absent = has_failed or recorded not in self.candidates
        if recorded and is_absent and (us := self._record.time(recorded, self.shape)):
            times[recorded] = us
        if not times:
            winners.pop(self.key, None)
        else:
            ranked = sorted(times, key=times.__getitem__)
            slowdowns = {name: times[name] / times[ranked[0]] - 1 for name in ranked}
            close = (name for name in ranked if slowdowns[name] < _WORTH_A_BINARY)
            winner = next((name for name in close if name in other_winners), ranked[0])
            needed_lead = max(_MIN_LEAD, _MIN_STANDARD_ERRORS * self._noise)
            if recorded in slowdowns and slowdowns[recorded] <= needed_lead:
                winner = recorded
            self._set_winner(winner, space, time_limit)
        if times or not self.candidates.keys() & unusable.keys():
            self._recorder.revision.decided.add(self.key)
        self._recorded, self._comparisons = winners.get(self.key), 0
        self._recorder.save()
