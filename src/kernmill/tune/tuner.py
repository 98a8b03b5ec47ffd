"""Tunes one kernel on one device: what is new, and nothing else."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from ..errors import BuildError
from ..records.record import UNSETTLED, parse_shape, shape_order
from ..select.candidates import Candidate
from ..select.fingerprints import space_digest
from ..select.generality import fallbacks
from ..select.nearest import distance
from ..select.selection import scopes_of
from ..select.timings import Timings, find_successor, rank_as_fallback
from ..util.quantities import parse_seconds
from ..util.text import count
from .recorder import Recorder
from .shape_search import SearchBudget, ShapeSearch
from .supply import Supply

_LARGE_SPACE = 128  # the variants of one flavor
_SEARCHED_SHARE = 0.11
_SEARCHED_RANGE = (24, 400)
_SHARE_FOR_THE_FIRST_SHAPE = 0.6
_CHUNK = 64  # compiled and verified before any of them is timed


class Manner(NamedTuple):
    budget: float | None = None  # seconds, for one kernel on one device
    search: str = "auto"
    is_forced: bool = False

    @classmethod
    def read(cls, variable: Callable[[str], str | None], is_forced: bool = False) -> "Manner":
        budget, search = variable("budget"), variable("search") or "auto"
        force = (variable("force") or "false").lower()
        if search not in ("auto", "all", "beam"):
            raise BuildError(f"search is auto, all or beam, not {search}")
        if force not in ("true", "false", "yes", "no", "1", "0"):
            raise BuildError(f"force is true or false, not {force}")
        seconds = None if budget is None else parse_seconds(budget, "budget=")
        return cls(seconds, search, is_forced or force in ("true", "yes", "1"))


class Tuner:
    def __init__(
        self, supply: Supply, logbook: Recorder, manner: Manner, say: Callable[[str], None]
    ) -> None:
        self._supply, self._logbook, self._manner, self._say = supply, logbook, manner, say
        self._record = logbook.record
        self._deadline = time.monotonic() + (manner.budget or math.inf)
        self._hints: dict[tuple[str, str], str] = {}  # the winners that were, by flavor and shape
        self._flavors: dict[str, list[Candidate]] = {}
        for candidate in logbook.candidates.values():
            self._flavors.setdefault(candidate.flavor, []).append(candidate)
        self._contests_left = sum(
            len({shape for each in own for shape in each.shapes}) for own in self._flavors.values()
        )
        self.has_shapes = bool(self._contests_left)
        self.has_searched = False

    def _weed(self) -> None:
        """Takes out what is stale. The winners among it live on as hints."""
        logbook, record = self._logbook, self._record
        for key, winner in record.winners.items():
            result = record.results.get(winner.winner)
            if winner.winner in logbook.candidates:
                self._hints[key] = winner.winner
            elif result and (found := find_successor(result, self._flavors.get(result.flavor, ()))):
                self._hints[key] = found.id
        recorded = [name for name in logbook.candidates if name in record.results]
        logbook.build(recorded)
        logbook.recall_failures(self._manner.is_forced)
        unvouched = set(logbook.unvouched(recorded))
        shapes: Collection[str] | None  # whose winners are in question; None for all
        for name, result in list(record.results.items()):
            if name in self._supply.others or (name in logbook.unfit and name in recorded):
                continue  # it may be built again tomorrow
            is_retried = result.failure and (self._manner.is_forced or name in unvouched)
            if is_retried or not logbook.is_current(name):
                del record.results[name]
                shapes = None if result.failure else result.us
            elif result.outdated:
                times = {s: time for s, time in result.us.items() if s not in result.outdated}
                record.results[name] = dataclasses.replace(result, us=times, outdated=())
                shapes = result.outdated
            else:
                continue
            for key, winner in record.winners.items():
                if key[0] == result.flavor and (shapes is None or key[1] in shapes):
                    holds = winner.winner in record.results or winner.winner in recorded
                    record.winners[key] = dataclasses.replace(
                        winner, space=UNSETTLED if holds else ""
                    )

    def _is_searched(self, field: Sequence[Candidate]) -> bool:
        search = self._manner.search
        return search == "beam" or (search == "auto" and len(field) > _LARGE_SPACE)

    def _is_settled(self, contest: ShapeSearch, space: str) -> bool:
        winner = self._record.winners.get(contest.key)
        if not winner or winner.winner not in contest.times() or winner.space in ("", UNSETTLED):
            return False
        has_more_time = winner.budget and winner.budget < (self._manner.budget or math.inf)
        return not contest.untried() or (winner.space == space and not has_more_time)

    def _hints_for(self, contest: ShapeSearch) -> list[str]:
        """The winners of the nearest shapes, its own former one first."""
        flavor, sizes = contest.key[0], parse_shape(contest.shape)
        hints = self._hints | {key: each.winner for key, each in self._record.winners.items()}
        keys = [key for key in hints if key[0] == flavor]
        keys.sort(key=lambda key: distance(sizes, parse_shape(key[1])))
        own = [self._hints[contest.key]] if contest.key in self._hints else []
        return list(dict.fromkeys([*own, *(hints[key] for key in keys)]))

    def _explore(self, contest: ShapeSearch, field: Sequence[Candidate], progress: float) -> bool:
        """Says whether it got to its end. `progress` is through the flavor's shapes, up to 1."""
        names = {candidate.id for candidate in field}
        hints = [name for name in self._hints_for(contest) if name in names]
        is_searched = self._is_searched(field)
        if not is_searched and not self._manner.budget:
            untried = list(dict.fromkeys([*hints, *contest.untried()]))
            for start in range(0, len(untried), _CHUNK):
                contest.enter(untried[start : start + _CHUNK])
            return True
        self.has_searched = True
        fewest, most = _SEARCHED_RANGE
        visits = min(max(int(_SEARCHED_SHARE * len(field)), fewest), most)
        builds = math.ceil(visits * progress) if is_searched else len(field)
        # The first shapes get more time, since they compile for all the others.
        now = time.monotonic()
        deadline = now + (self._deadline - now) * 2 / (self._contests_left + 1)
        return contest.search(hints, SearchBudget(visits, builds, deadline, not is_searched))

    def _decide(self, contest: ShapeSearch, space: str, budget: float | None) -> None:
        flavor = contest.key[0]
        winners = self._record.winners
        others = {w.winner for key, w in winners.items() if key[0] == flavor and key != contest.key}
        contest.decide(others, space, budget)

    def _hold(self, contest: ShapeSearch, field: Sequence[Candidate], progress: float) -> None:
        is_searched = self._is_searched(field)
        space = space_digest(is_searched, field)
        logbook, winners = self._logbook, self._record.winners
        former, timed = winners.get(contest.key), logbook.timed
        if self._manner.is_forced:
            logbook.forget_times(contest.shape, {each.id for each in field} - logbook.unfit.keys())
            if former:  # or a kill would leave the shape settled, with most of its times outdated
                winners[contest.key] = dataclasses.replace(former, space=UNSETTLED)
        elif self._is_settled(contest, space):
            return
        is_finished = self._explore(contest, field, progress)
        absent = (logbook.unfit.keys() - self._record.results.keys()) & {c.id for c in field}
        if absent and is_finished and not is_searched:  # they get their turn once they compile
            space = space_digest(is_searched, field, absent)
        self._decide(contest, space, None if is_finished else self._manner.budget)
        label = " ".join(filter(None, (self._supply.kernel, *contest.key)))
        if not (winner := winners.get(contest.key)):
            self._say(f"{label}: nothing was timed, since no working variant takes this shape")
        elif winner != former or logbook.timed > timed:
            taken = self._record.time(winner.winner, contest.shape)
            tried = f"{len(contest.times()):,} of {len(field):,} timed"
            cut = "" if is_finished else "; the budget ran out"
            self._say(f"{label}: {winner.winner} takes {taken:,g} us ({tried}{cut})")

    def _shipping(self, candidates: Sequence[Candidate], shapes: Sequence[str]) -> list[str]:
        """The winners, the same without hints, and the fallbacks."""
        usable = [each for each in candidates if each.id not in self._logbook.unfit]
        scopes = scopes_of(self._supply.signature, candidates[0], shapes)
        timings = Timings(self._record, candidates[0].flavor, usable, scopes)
        if not timings.times:  # then nothing says which will ship
            return [each.id for each in usable]
        winners = [each for each in usable if each.id in timings.winners.values()]
        tunings = [(each.implementation, each.target, each.tunables) for each in winners]
        twins = [c for c in usable if (c.implementation, c.target, c.tunables) in tunings]
        rank = functools.partial(rank_as_fallback, all_timings=[timings])
        return [each.id for each in (*twins, *fallbacks(usable, rank))]

    def _complete(self, candidates: Sequence[Candidate], contests: Sequence[ShapeSearch]) -> None:
        """All that may ship is verified, and timed on every shape, since a tree compares them."""
        done: set[str] = set()
        shapes = [shape for flavor, shape in self._record.winners if flavor == candidates[0].flavor]
        while names := [name for name in self._shipping(candidates, shapes) if name not in done]:
            done.update(names)
            self._logbook.prepare(names)
            for contest in contests:
                winner = self._record.winners.get(contest.key)
                is_lost = winner and winner.winner in self._logbook.unfit
                if winner and (is_lost or set(names) & set(contest.untried())):
                    contest.enter(names)
                    self._decide(contest, winner.space, winner.budget)

    def _tune_flavor(self, candidates: Sequence[Candidate], keeps_to_its_shapes: bool) -> None:
        flavor, winners = candidates[0].flavor, self._record.winners
        listed = {shape for candidate in candidates for shape in candidate.shapes}
        # Those of an earlier `shape=` are kept up to date too.
        extra = {s for of, s in winners if of == flavor and not keeps_to_its_shapes} - listed
        scopes = scopes_of(self._supply.signature, candidates[0], listed | extra)
        for shape in extra - scopes.keys():
            del winners[flavor, shape]
            self._logbook.revision.decided.add((flavor, shape))
        if misfits := sorted(listed - scopes.keys(), key=shape_order):
            label = " ".join(filter(None, (self._supply.kernel, flavor)))
            more = f" and {len(misfits) - 1} more" * (len(misfits) > 1)
            self._say(f"{label}: left out {misfits[0]}{more}, since no call has such a shape")
        contests = []
        for number, shape in enumerate(sorted(scopes, key=shape_order)):
            field = [each for each in candidates if shape in extra or shape in each.shapes]
            contests.append(ShapeSearch(self._logbook, shape, scopes[shape], field))
            later = number / (len(scopes) - 1) if len(scopes) > 1 else 1
            progress = _SHARE_FOR_THE_FIRST_SHAPE + (1 - _SHARE_FOR_THE_FIRST_SHAPE) * later
            self._hold(contests[-1], field, progress)
            self._contests_left = max(self._contests_left - 1, 1)
        self._complete(candidates, contests)
        self._logbook.revision.finished_flavors.add(flavor)

    def _tidy(self) -> None:
        """Deleting a winner's line is how a user drops a shape, and its timings follow."""
        record = self._record
        flavors = {result.flavor for result in record.results.values()}
        if not self._logbook.failed_flavors():
            self._logbook.revision.drop_other_flavors(flavors | self._flavors.keys())
        record.winners = {key: each for key, each in record.winners.items() if key[0] in flavors}
        for name, result in record.results.items():
            dropped = [
                s
                for s, time in result.us.items()
                if time and (result.flavor, s) not in record.winners
            ]
            for shape in dropped:
                self._logbook.forget_times(shape, [name])

    def run(self, keeps_to_its_shapes: bool) -> None:
        logbook = self._logbook
        self._weed()
        logbook.prepare([name for name in logbook.candidates if name in self._record.results])
        for candidates in self._flavors.values():
            self._tune_flavor(candidates, keeps_to_its_shapes)
        self._tidy()
        logbook.save()

    def summary(self, path: str) -> str:
        logbook, record = self._logbook, self._record
        winners = {winner.winner for winner in record.winners.values()}
        news = count(logbook.timed, "new timing")
        outcome = f"{count(len(winners), 'winner')} on {count(len(record.winners), 'shape')}"
        if not self.has_shapes:
            outcome = "evidence alone, since there are no `shapes` to time on"
        return f"{self._supply.kernel} on {record.device.name}: {news}, {outcome}; see {path}"
