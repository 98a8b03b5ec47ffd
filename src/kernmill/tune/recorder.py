"""A record while it is being made. It is saved after every step, so a kill loses only that one."""

import dataclasses
import functools
import math
import os
import statistics
from collections.abc import Collection, Iterable, Mapping, Sequence

from ..errors import BuildError
from ..execute.action import Action
from ..execute.gpus import ON_GPU
from ..model.project import TUNED
from ..records.record import DeviceResult, Record
from ..records.revision import Revision
from ..select.candidates import Candidate
from ..select.fingerprints import checks_digest, digest_references, is_of, launch_digest, vouches
from ..select.selection import scopes_of
from ..timing.contention import IGNORE_LOAD
from ..timing.interleaved_timing import Standing
from ..util.files import read_or_none, write_atomically
from ..verify.action import VerifyPaths
from .measure import RaceEntry, RaceKey, RaceResult, culprit_mark, load_reference, race
from .supply import BuiltVariant, Supply, TuningDevice, Unfit

_MERGING = (
    "# A record has one fact on each line, so a merge keeps both sides.\n*.jsonl merge=union\n"
)
_REASON_CHARACTERS = 400
_START_SECONDS = 600


def _rounded(microseconds: float) -> float:
    return float(f"{microseconds:.4g}")


class Recorder:
    """Gets candidates ready, races them, and notes all that happens."""

    def __init__(
        self,
        supply: Supply,
        place: TuningDevice,
        record: Record,
        path: str,
        candidates: Sequence[Candidate],
    ) -> None:
        self.revision = Revision(record)
        self.record = self.revision.working
        self.candidates = {candidate.id: candidate for candidate in candidates}
        self.built: dict[str, BuiltVariant] = {}
        self.unfit: dict[str, Unfit] = {}
        self.timed = 0
        self.races: dict[tuple[str, str], int] = {}  # of this run, by variant and shape
        self._supply, self._place, self._path = supply, place, path
        self._checked: set[tuple[str, str]] = set()  # variants and shapes
        # Each file is read once, or an edit during the run would be vouched for unverified.
        self._read = functools.cache(supply.read)

    def failed_flavors(self) -> set[str]:
        """Under `on_failure: skip`, a flavor has failed only if none of its variants works."""
        failed = {
            self.candidates[name].flavor for name, why in self.unfit.items() if why.is_failure
        }
        if self._supply.may_fail:
            failed -= {
                self.candidates[name].flavor for name in self.built.keys() - self.unfit.keys()
            }
        return failed

    def save(self) -> None:
        record = self.revision.merged(self.failed_flavors())
        content, folder = record.to_bytes(), os.path.dirname(self._path)
        if record.results or os.path.exists(self._path):
            if read_or_none(self._path) != content:
                write_atomically(self._path, content, folder, hidden=True)
            attributes = os.path.join(os.path.dirname(folder), ".gitattributes")
            if attributes.endswith(f"{TUNED}/.gitattributes") and not os.path.lexists(attributes):
                write_atomically(attributes, _MERGING.encode(), folder, hidden=True)

    def _references(self) -> str:
        return digest_references(self.record.references, self._read)

    def build(self, names: Iterable[str]) -> None:
        wanted = [name for name in names if name not in self.built and name not in self.unfit]
        for name, outcome in self._supply.build(wanted).items() if wanted else ():
            if isinstance(outcome, Unfit):
                self.unfit[name] = outcome
            elif missing := set(outcome.verification.launch["needs"]) - self._place.provides:
                self.unfit[name] = Unfit(f"this machine lacks {', '.join(sorted(missing))}", False)
            else:
                self.built[name] = outcome
                self._read(outcome.verification.reference[0])

    def is_current(self, name: str) -> bool:
        """Whether the record's timings are of the variant as it is built now."""
        result = self.record.results.get(name)
        return bool(result and name in self.built and is_of(result, self.built[name].verification))

    def unvouched(self, names: Iterable[str]) -> list[str]:
        """Those of the built ones for whose verification the record does not speak."""
        references, results = self._references(), self.record.results
        return [
            name
            for name in names
            if name in self.built
            and not (
                name in results
                and vouches(results[name], self.built[name].verification, references)
            )
        ]

    def recall_failures(self, is_retried: bool) -> None:
        """A later failure stands for its variant if it is of today's binary and checks."""
        for name in self.built.keys() & self.record.later_failures.keys():
            failure = self.record.later_failures.pop(name)
            if not is_retried and vouches(
                failure, self.built[name].verification, self._references()
            ):
                self.record.results[name] = failure

    def _note(
        self, name: str, references: str, failure: str | None = None, keeps_times: bool = True
    ) -> None:
        candidate, verification = self.candidates[name], self.built[name].verification
        times = self.record.results[name].us if keeps_times and self.is_current(name) else {}
        self.record.results[name] = DeviceResult(
            variant=name,
            sha256=verification.binary,
            launch=launch_digest(verification),
            checks=checks_digest(verification, references),
            flavor=candidate.flavor,
            implementation=candidate.implementation,
            target=candidate.target,
            hinted=candidate.hinted,
            tunables=candidate.tunables,
            us=times,
            failure=failure,
        )

    def fail(self, name: str, reason: str) -> None:
        self._note(name, self._references(), reason[:_REASON_CHARACTERS], keeps_times=False)
        self.unfit[name] = Unfit(reason, True)

    def _add_references(self, paths: Iterable[str]) -> None:
        own = (p for p in paths if not os.path.isabs(p) and "site-packages/" not in p)
        self.record.references.update(own)

    def _load_reference(self, name: str) -> Sequence[str]:
        """Returns the files that it reads."""
        verification = self.built[name].verification
        action = Action(load_reference, verification, None, activity="the reference")
        return self._supply.perform(action, _START_SECONDS).read

    def _timed_calls(self, name: str) -> Collection[str]:
        """Without the shapes that `requires` has ruled out since, which are no fault of its own."""
        shapes = [shape for shape, time in self.record.results[name].us.items() if time]
        return scopes_of(self._supply.signature, self.candidates[name], shapes)

    def _verify(self, names: Sequence[str]) -> None:
        """One that has timings must also pass on their shapes again, before it is vouched for."""
        passed, failures, before = [], {}, self._references()
        for name, outcome in self._supply.verify(names, self._place).items():
            if not isinstance(outcome, Unfit):
                self._add_references(outcome)
                passed.append(name)
            elif outcome.is_failure:
                failures[name] = outcome.reason
            else:
                self.unfit[name] = outcome
        if failures:  # the fault may lie in any of the reference's files
            self._add_references(self._load_reference(next(iter(failures))))
        for name, reason in failures.items():
            self.fail(name, reason)
        timed = {name: self._timed_calls(name) for name in passed if self.is_current(name)}
        for shape in sorted({shape for shapes in timed.values() for shape in shapes}):
            self._race(shape, [name for name in timed if shape in timed[name]], None, False)
        after = self._references()
        for name, result in self.record.results.items() if after != before else ():
            # The list of files has grown, and those that it had are as they were.
            if name in self.built and vouches(result, self.built[name].verification, before):
                self._note(name, after, failure=result.failure)
        for name in passed:
            if name not in self.unfit:
                self._note(name, after)

    def prepare(self, names: Collection[str]) -> list[str]:
        """Returns those that have been built and have passed, now or as the record says."""
        self.build(names)
        if pending := self.unvouched(name for name in names if name not in self.unfit):
            self._verify(pending)
            self.save()
        for name in names:
            if name not in self.unfit and (failure := self.record.results[name].failure):
                self.unfit[name] = Unfit(failure, True)
        return [name for name in names if name not in self.unfit]

    def _action(
        self, shape: str, names: Sequence[str], known: str | None, is_timed: bool
    ) -> Action[RaceKey, Mapping[str, VerifyPaths], RaceResult]:
        built, gpu = self.built, self._place.gpu
        entrants = {n: RaceEntry(built[n].verification, (n, shape) in self._checked) for n in names}
        wants_copy_rate = not self.record.device.copy_rate
        ignores_load = os.environ.get(IGNORE_LOAD, "") not in ("", "0")
        key = RaceKey(shape, entrants, known, is_timed, wants_copy_rate, ignores_load)
        paths: Mapping[str, VerifyPaths] = {
            name: VerifyPaths(built[name].binary, gpu) for name in names
        }
        # A large reference may have every core, but its threads must then sleep at once.
        threads = {"OPENBLAS_NUM_THREADS": "0", "OPENBLAS_THREAD_TIMEOUT": "4"}
        environment = threads | ({} if gpu is None else ON_GPU)
        action = Action(race, key, paths, (), environment, "tuning", True)
        folders = [os.path.dirname(self.built[name].binary) for name in names]
        return action._replace(folders=folders, devices=[self._place.identity], is_timed=True)

    def _race(
        self, shape: str, names: Sequence[str], known: str | None, is_timed: bool
    ) -> RaceResult:
        """A variant that is wrong, crashes or hangs is out, and the others race again."""
        while names := [name for name in names if name not in self.unfit]:
            action = self._action(shape, names, known, is_timed)
            try:
                raced = self._supply.perform(action, _START_SECONDS).value
            except BuildError as error:
                culprit = next((n for n in names if str(error).startswith(culprit_mark(n))), None)
                if culprit is None:
                    raise
                # Ctrl-C kills workers too. Then none starts again, and this raises.
                self._load_reference(culprit)
                self.fail(culprit, str(error).removeprefix(culprit_mark(culprit)))
            else:
                self._checked.update((name, shape) for name in names)
                return raced
        return RaceResult()

    def set_time(self, name: str, shape: str, microseconds: float | None) -> None:
        result = self.record.results[name]
        times = {**result.us, shape: microseconds and _rounded(microseconds)}
        self.record.results[name] = dataclasses.replace(result, us=times)

    def forget_times(self, shape: str, names: Iterable[str]) -> None:
        for name in self.record.results.keys() & names:
            times = {
                key: time for key, time in self.record.results[name].us.items() if key != shape
            }
            self.record.results[name] = dataclasses.replace(self.record.results[name], us=times)

    def race(self, shape: str, names: Sequence[str], leader: str | None) -> dict[str, Standing]:
        """The `leader` races with them. The machine's speed moves, so the new times are scaled to
        agree with those on record. A variant's time is then its mean over the races it has run."""
        raced = self._race(shape, list(dict.fromkeys(filter(None, (leader, *names)))), leader, True)
        standings = dict(raced.standings)
        fresh = {name: math.log(1e6 * standing.seconds) for name, standing in standings.items()}
        known = {name: math.log(us) for name in fresh if (us := self.record.time(name, shape))}
        weights = {name: self.races.get((name, shape), 1) for name in known}
        gaps = [known[name] - fresh[name] for name in known]
        shift = statistics.fmean(gaps, list(weights.values())) if known else 0
        for name in raced.refusing:
            self.set_time(name, shape, None)
        for name in standings:
            self.timed += shape not in self.record.results[name].us
            self.races[name, shape] = weights.get(name, 0) + 1
            total = weights.get(name, 0) * known.get(name, 0) + fresh[name] + shift
            self.set_time(name, shape, math.exp(total / self.races[name, shape]))
        if standings:
            self.revision.raced.add((self.candidates[names[0]].flavor, shape))
        if raced.copy_rate:
            self.record.device = self.record.device._replace(copy_rate=_rounded(raced.copy_rate))
        return standings
