"""Tunes one kernel on each device that runs it. It times only what the record lacks."""

import dataclasses
import functools
import itertools
import math
import os
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from ..errors import BuildError
from ..records.record import SUFFIX, UNSETTLED, Record, parse_shape, shape_order
from ..select.candidates import Candidate
from ..select.captured import CapturedSelection
from ..select.fingerprints import space_digest
from ..select.generality import fallbacks
from ..select.nearest import distance
from ..select.timings import Timings, find_successor, rank_as_fallback
from ..util.quantities import parse_seconds
from ..util.text import count, say
from .devices import assign_devices
from .provider import VariantProvider
from .recorder import Recorder
from .shape_search import SearchBudget, ShapeSearch

_LARGE_SPACE = 128  # a flavor with more variants gets a beam search
_VISITED_SHARE = 0.11  # of the variants, on each shape
_MIN_VISITS, _MAX_VISITS = 24, 400
_SHARE_FOR_THE_FIRST_SHAPE = 0.6  # of the compiles
_CHUNK = 64  # so many variants are compiled and verified before any of them is timed
_MAX_PREPARED = 256  # and so many of several small flavors
_SHOWN_FAILURES = 8


class TuneOptions(NamedTuple):
    """The settings of `tune`, which a kit takes too."""

    budget: float | None = None  # seconds, for one kernel on one device
    search: str = "auto"
    is_forced: bool = False

    @classmethod
    def read(cls, variable: Callable[[str], str | None], is_forced: bool = False) -> "TuneOptions":
        budget, search = variable("budget"), variable("search") or "auto"
        force = (variable("force") or "false").lower()
        if search not in ("auto", "all", "beam"):
            raise BuildError(f"search is auto, all or beam, not {search}")
        if force not in ("true", "false", "yes", "no", "1", "0"):
            raise BuildError(f"force is true or false, not {force}")
        seconds = None if budget is None else parse_seconds(budget, "budget=")
        return cls(seconds, search, is_forced or force in ("true", "yes", "1"))


class TuneSummary(NamedTuple):
    has_device: bool  # whether any device runs a variant of the kernel
    has_searched: bool  # whether a search may have left variants uncompiled


class _Tuner:
    """Tunes on one device."""

    def __init__(self, provider: VariantProvider, recorder: Recorder, options: TuneOptions) -> None:
        self._provider, self._recorder, self._options = provider, recorder, options
        self._record = recorder.record
        self._deadline = time.monotonic() + (options.budget or math.inf)
        self._hints: dict[tuple[str, str], str] = {}  # earlier winners, by flavor and shape
        self._flavors: dict[str, list[Candidate]] = {}
        for candidate in recorder.candidates.values():
            self._flavors.setdefault(candidate.flavor, []).append(candidate)
        self._shapes_left = sum(
            len({shape for each in own for shape in each.shapes}) for own in self._flavors.values()
        )
        self._has_shapes = bool(self._shapes_left)
        self.has_searched = False

    def _remove_stale_results(self) -> None:
        """Removes stale results from the working record. Their winners are kept as hints."""
        recorder, record = self._recorder, self._record
        for key, winner in record.winners.items():
            result = record.results.get(winner.winner)
            if winner.winner in recorder.candidates:
                self._hints[key] = winner.winner
            elif result and (found := find_successor(result, self._flavors.get(result.flavor, ()))):
                self._hints[key] = found.id
        recorded = [name for name in recorder.candidates if name in record.results]
        recorder.build(recorded)
        recorder.recall_failures(self._options.is_forced)
        unverified = set(recorder.unverified(recorded))
        shapes: Collection[str] | None  # those whose winners must be decided again; None for all
        for name, result in list(record.results.items()):
            if name in self._provider.others or (name in recorder.unusable and name in recorded):
                continue  # a later run may build it again
            is_retried = result.failure and (self._options.is_forced or name in unverified)
            if is_retried or not recorder.is_current(name):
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
                    stays = winner.winner in record.results or winner.winner in recorded
                    space = UNSETTLED if stays else ""
                    record.winners[key] = dataclasses.replace(winner, space=space)

    def _uses_beam_search(self, search: ShapeSearch) -> bool:
        mode = self._options.search
        return mode == "beam" or (mode == "auto" and len(search.candidates) > _LARGE_SPACE)

    def _is_settled(self, search: ShapeSearch, space: str) -> bool:
        winner = self._record.winners.get(search.key)
        if not winner or winner.winner not in search.times() or winner.space in ("", UNSETTLED):
            return False
        has_more_time = winner.budget and winner.budget < (self._options.budget or math.inf)
        return not search.untried() or (winner.space == space and not has_more_time)

    def _hints_for(self, search: ShapeSearch) -> list[str]:
        """The shape's own earlier winner, and then the winners of the nearest shapes."""
        flavor, sizes = search.key[0], parse_shape(search.shape)
        hints = self._hints | {key: each.winner for key, each in self._record.winners.items()}
        keys = [key for key in hints if key[0] == flavor]
        keys.sort(key=lambda key: distance(sizes, parse_shape(key[1])))
        own = [self._hints[search.key]] if search.key in self._hints else []
        return list(dict.fromkeys([*own, *(hints[key] for key in keys)]))

    def _time_shape(self, search: ShapeSearch, progress: float) -> bool:
        """Times variants on a shape, and returns whether it finished within the budget.

        `progress` is the share of the flavor's compiles that may be spent by now.
        """
        hints = [name for name in self._hints_for(search) if name in search.candidates]
        is_beam = self._uses_beam_search(search)
        if not is_beam and not self._options.budget:
            untried = list(dict.fromkeys([*hints, *search.untried()]))
            for start in range(0, len(untried), _CHUNK):
                search.time_variants(untried[start : start + _CHUNK])
            return True
        self.has_searched = True
        visits = min(max(int(_VISITED_SHARE * len(search.candidates)), _MIN_VISITS), _MAX_VISITS)
        builds = math.ceil(visits * progress) if is_beam else len(search.candidates)
        # The first shapes get more time, since they compile for all the others.
        now = time.monotonic()
        deadline = now + (self._deadline - now) * 2 / (self._shapes_left + 1)
        return search.beam_search(hints, SearchBudget(visits, builds, deadline, not is_beam))

    def _tune_shape(self, search: ShapeSearch, progress: float) -> None:
        candidates, is_beam = list(search.candidates.values()), self._uses_beam_search(search)
        space = space_digest(is_beam, candidates)
        recorder, winners = self._recorder, self._record.winners
        former, timed = winners.get(search.key), recorder.timed
        if self._options.is_forced:
            recorder.forget_times(search.shape, search.candidates.keys() - recorder.unusable.keys())
            if former:  # or a kill would leave the shape settled, with most of its times outdated
                winners[search.key] = dataclasses.replace(former, space=UNSETTLED)
        elif self._is_settled(search, space):
            return
        is_finished = self._time_shape(search, progress)
        absent = (recorder.unusable.keys() - self._record.results.keys()) & search.candidates.keys()
        if absent and is_finished and not is_beam:  # they are timed once they compile
            space = space_digest(is_beam, candidates, absent)
        search.decide(space, None if is_finished else self._options.budget)
        label = " ".join(filter(None, (self._provider.kernel, *search.key)))
        if not (winner := winners.get(search.key)):
            say(f"{label}: nothing was timed, since no working variant takes this shape")
        elif winner != former or recorder.timed > timed:
            taken = self._record.time(winner.winner, search.shape)
            tried = f"{len(search.times()):,} of {len(candidates):,} timed"
            cut = "" if is_finished else "; the budget ran out"
            name = self._provider.name_of(winner.winner)
            say(f"{label}: {name} takes {taken:,g} us ({tried}{cut})")

    def _may_ship(self, candidates: Sequence[Candidate], shapes: Sequence[str]) -> list[str]:
        """The variants that may ship: the winners, their unhinted forms, and the fallbacks."""
        usable = [each for each in candidates if each.id not in self._recorder.unusable]
        scopes = self._provider.scopes(candidates[0], shapes)
        timings = Timings(self._record, candidates[0].flavor, usable, scopes)
        if not timings.times:  # without timings, any of them may ship
            return [each.id for each in usable]
        winners = [each for each in usable if each.id in timings.winners.values()]
        tunings = [(each.implementation, each.target, each.tunables) for each in winners]
        same_tunables = [c for c in usable if (c.implementation, c.target, c.tunables) in tunings]
        rank = functools.partial(rank_as_fallback, all_timings=[timings])
        return [each.id for each in (*same_tunables, *fallbacks(usable, rank))]

    def _time_all_that_ship(
        self, candidates: Sequence[Candidate], searches: Sequence[ShapeSearch]
    ) -> None:
        """Verifies all that may ship, and times it on every shape, since a tree compares them."""
        done: set[str] = set()
        shapes = [shape for flavor, shape in self._record.winners if flavor == candidates[0].flavor]
        while names := [name for name in self._may_ship(candidates, shapes) if name not in done]:
            done.update(names)
            self._recorder.prepare(names)
            for search in searches:
                winner = self._record.winners.get(search.key)
                is_lost = winner and winner.winner in self._recorder.unusable
                if winner and (is_lost or set(names) & set(search.untried())):
                    search.time_variants(names)
                    search.decide(winner.space, winner.budget)

    def captured_that_ship(self) -> list[str]:
        if not (space := self._provider.captured):
            return []
        candidates, unusable = self._recorder.candidates, self._recorder.unusable
        targets = {candidate.target for candidate in candidates.values()}
        lost = {name for name, each in unusable.items() if not each.lacks_samples}
        shipped = CapturedSelection(space, targets, [self._record], lost).shipped
        return [name for name in candidates if name in shipped]

    def verify_captured_that_ship(self) -> None:
        """General variants follow their winners, and are not timed."""
        done: set[str] = set()
        while names := [name for name in self.captured_that_ship() if name not in done]:
            done.update(names)
            self._recorder.prepare(names)

    def _searches(self, candidates: Sequence[Candidate]) -> list[ShapeSearch]:
        """One for each shape of a flavor."""
        flavor, winners = candidates[0].flavor, self._record.winners
        listed = {shape for candidate in candidates for shape in candidate.shapes}
        # The shapes of an earlier `shape=` are kept up to date too.
        extra = {s for of, s in winners if of == flavor and not self._provider.has_shape} - listed
        scopes = self._provider.scopes(candidates[0], listed | extra)
        for shape in extra - scopes.keys():
            del winners[flavor, shape]
            self._recorder.revision.decided.add((flavor, shape))
        if invalid := sorted(listed - scopes.keys(), key=shape_order):
            label = " ".join(filter(None, (self._provider.kernel, flavor)))
            more = f" and {len(invalid) - 1} more" if invalid[1:] else ""
            say(f"{label}: left out {invalid[0]}{more}, since no call has such a shape")
        searches = []
        for shape in sorted(scopes, key=shape_order):
            own = [each for each in candidates if shape in extra or shape in each.shapes]
            searches.append(ShapeSearch(self._recorder, shape, scopes[shape], own))
        return searches

    def _prepare_together(self, searches: Iterable[ShapeSearch]) -> None:
        """Verifies the variants of all flavors at once, where it is certain that they will be
        timed. One flavor often has too few to keep every core busy."""
        names: dict[str, None] = {}
        for search in () if self._options.budget else searches:
            if not self._uses_beam_search(search) and len(search.candidates) <= _CHUNK:
                space = space_digest(False, list(search.candidates.values()))
                names |= dict.fromkeys(() if self._is_settled(search, space) else search.untried())
        self._recorder.prepare(list(names)[:_MAX_PREPARED])

    def _tune_flavor(self, candidates: Sequence[Candidate], searches: list[ShapeSearch]) -> None:
        for number, search in enumerate(searches):
            later = number / (len(searches) - 1) if len(searches) > 1 else 1
            progress = _SHARE_FOR_THE_FIRST_SHAPE + (1 - _SHARE_FOR_THE_FIRST_SHAPE) * later
            self._tune_shape(search, progress)
            self._shapes_left = max(self._shapes_left - 1, 1)
        if not self._provider.captured:
            self._time_all_that_ship(candidates, searches)
        self._recorder.revision.finished_flavors.add(candidates[0].flavor)

    def _drop_unused_timings(self) -> None:
        """Drops the timings of shapes with no winner. A user drops a shape by deleting its line."""
        record = self._record
        flavors = {result.flavor for result in record.results.values()}
        if not self._recorder.failed_flavors():
            self._recorder.revision.drop_other_flavors(flavors | self._flavors.keys())
        record.winners = {key: each for key, each in record.winners.items() if key[0] in flavors}
        for name, result in record.results.items():
            for shape, us in result.us.items():
                if us and (result.flavor, shape) not in record.winners:
                    self._recorder.forget_times(shape, [name])

    def run(self) -> None:
        recorder = self._recorder
        self._remove_stale_results()
        recorder.prepare([name for name in recorder.candidates if name in self._record.results])
        searches = {flavor: self._searches(own) for flavor, own in self._flavors.items()}
        self._prepare_together(itertools.chain(*searches.values()))
        for flavor, candidates in self._flavors.items():
            self._tune_flavor(candidates, searches[flavor])
        self._drop_unused_timings()
        recorder.save()

    def summary(self, path: str) -> str:
        recorder, record = self._recorder, self._record
        winners = {winner.winner for winner in record.winners.values()}
        new_timings = count(recorder.timed, "new timing")
        outcome = f"{count(len(winners), 'winner')} on {count(len(record.winners), 'shape')}"
        if not self._has_shapes:
            lacking = "configs to compare" if self._provider.captured else "`shapes` to time on"
            outcome = f"evidence alone, since there are no {lacking}"
        return f"{record.kernel} on {record.device.name}: {new_timings}, {outcome}; see {path}"


def _describe_failures(provider: VariantProvider, failures: Mapping[str, str]) -> str:
    by_reason: dict[str, list[str]] = {}
    for variant_id, reason in failures.items():
        by_reason.setdefault(reason, []).append(f"{provider.kernel}/{provider.name_of(variant_id)}")
    lines = [
        f"{names[0]}{f' and {len(names) - 1} more' if names[1:] else ''}: {reason}"
        for reason, names in by_reason.items()
    ]
    if len(lines) > _SHOWN_FAILURES:
        lines[_SHOWN_FAILURES:] = [f"and {len(lines) - _SHOWN_FAILURES} more causes"]
    return "\n".join(lines)


def _free_path(record: Record, taken: Collection[str]) -> str:
    """A record's device is named inside the file, so another device's may have the usual name."""
    stem = record.path.removesuffix(SUFFIX)
    numbered = (f"{stem}-{number}{SUFFIX}" for number in itertools.count(2))
    return next(path for path in itertools.chain([record.path], numbered) if path not in taken)


class KernelTuning:
    """Tunes one kernel on all devices, and writes its records under the folder `root`.

    Call `compare`, and then `finish`.
    """

    def __init__(self, provider: VariantProvider, root: str, options: TuneOptions) -> None:
        self.provider, self._root, self._options = provider, root, options
        self._tuners: list[tuple[_Tuner, Recorder, str]] = []  # each with its record's path

    def compare(self) -> TuneSummary:
        provider, records = self.provider, self.provider.records
        cluster = provider.cluster_devices()
        for device, candidates in assign_devices(provider.candidates, provider.list_gpus, cluster):
            fresh = Record(provider.kernel, device.model)
            own = (path for path, each in records.items() if each.device[:2] == device.model[:2])
            path = next(own, _free_path(fresh, records))
            record = records.get(path, fresh)
            record.kernel = provider.kernel
            recorder = Recorder(
                provider, device, record, os.path.join(self._root, path), candidates
            )
            tuner = _Tuner(provider, recorder, self._options)
            tuner.run()
            self._tuners.append((tuner, recorder, path))
        has_searched = any(tuner.has_searched for tuner, _, _ in self._tuners)
        return TuneSummary(bool(self._tuners), has_searched)

    def to_verify(self) -> list[str]:
        """The variants that `finish` will need. Those of many kernels can be built at once."""
        return [name for tuner, _, _ in self._tuners for name in tuner.captured_that_ship()]

    def finish(self) -> None:
        """Says what was found. Raises BuildError if variants have failed that must not."""
        provider, kernel = self.provider, self.provider.kernel
        failures, others = dict[str, str](), dict[str, None]()
        has_working_variant = False
        for tuner, recorder, path in self._tuners:
            tuner.verify_captured_that_ship()
            if recorder.failed_flavors() and recorder.record.results and not provider.captured:
                say(f"{kernel}: where variants failed, {path} keeps its winners and timings")
            elif recorder.record.results:
                say(tuner.summary(path))
            has_working_variant |= bool(recorder.built.keys() - recorder.unusable.keys())
            failures |= recorder.failures()
            others |= dict.fromkeys(each.reason for each in recorder.unusable.values())
        if provider.captured and others and not has_working_variant and not failures:
            raise BuildError(f"nothing of {kernel} was tuned: {'; '.join([*others][:2])}")
        if not failures:
            return
        causes = _describe_failures(provider, failures)
        if not provider.may_fail:
            raise BuildError(causes)
        if not has_working_variant:
            advice = "" if provider.captured else "; `on_failure: skip` needs one that does"
            raise BuildError(
                f"nothing was tuned, since no variant of {kernel} works here{advice}\n{causes}"
            )
        say(f"skipped: {causes}")
