"""Keeps the record of a run of `tune`. It is saved after every step, so a kill loses only one."""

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
from ..samples.storage import CAPTURES
from ..select.candidates import Candidate
from ..select.fingerprints import (
    checks_digest,
    digest_references,
    launch_digest,
    timings_apply,
    verification_applies,
)
from ..timing.contention import IGNORE_LOAD
from ..timing.interleaved_timing import Timing
from ..util.files import read_or_none, write_atomically
from ..verify.action import VerifyPaths
from .devices import TuningDevice
from .measure import (
    ComparedVariant,
    ComparisonKey,
    ComparisonResult,
    compare_on_sample,
    compare_variants,
    load_reference,
    variant_prefix,
)
from .provider import BuiltVariant, Unusable, VariantProvider

_GIT_ATTRIBUTES = (
    "# A record has one fact on each line, so a merge keeps both sides.\n*.jsonl merge=union\n"
)
_MAX_REASON_LENGTH = 400
_START_SECONDS = 600


def _rounded(microseconds: float) -> float:
    return float(f"{microseconds:.4g}")


class Recorder:
    """Builds, verifies and times candidates, and records every outcome."""

    def __init__(
        self,
        provider: VariantProvider,
        device: TuningDevice,
        record: Record,
        path: str,
        candidates: Sequence[Candidate],
    ) -> None:
        self.revision = Revision(record)
        self.record = self.revision.working
        self.candidates = {candidate.id: candidate for candidate in candidates}
        self.built: dict[str, BuiltVariant] = {}
        self.unusable: dict[str, Unusable] = {}
        self.timed = 0
        self.comparisons: dict[tuple[str, str], int] = {}  # counts, by variant and shape
        self._provider, self._device, self._path = provider, device, path
        self._checked: set[tuple[str, str]] = set()  # the variants and shapes verified in this run
        self._replayed: set[str] = set()  # the captured variants verified in this run
        # Each file is read once, or an edit during the run would be recorded as verified.
        self._read = functools.cache(provider.read)

    def failures(self) -> dict[str, str]:
        """The reason of each variant that has failed."""
        return {name: each.reason for name, each in self.unusable.items() if each.is_failure}

    def failed_flavors(self) -> set[str]:
        """Under `on_failure: skip`, a flavor has failed only if none of its variants works."""
        failed = {self.candidates[name].flavor for name in self.failures()}
        working = self.built.keys() - self.unusable.keys() if self._provider.may_fail else ()
        return failed - {self.candidates[name].flavor for name in working}

    def save(self) -> None:
        record = self.revision.merged(self.failed_flavors())
        content, folder = record.to_bytes(), os.path.dirname(self._path)
        if record.results or os.path.exists(self._path):
            if read_or_none(self._path) != content:
                write_atomically(self._path, content, folder, hidden=True)
            attributes = os.path.join(os.path.dirname(folder), ".gitattributes")
            if attributes.endswith(f"{TUNED}/.gitattributes") and not os.path.lexists(attributes):
                write_atomically(attributes, _GIT_ATTRIBUTES.encode(), folder, hidden=True)

    def _references(self) -> str:
        return digest_references(self.record.references, self._read)

    def build(self, names: Iterable[str]) -> None:
        wanted = [name for name in names if name not in self.built and name not in self.unusable]
        for name, outcome in self._provider.build(wanted).items() if wanted else ():
            if isinstance(outcome, Unusable):
                self.unusable[name] = outcome
            elif missing := set(outcome.verification.launch["needs"]) - self._device.provides:
                reason = f"this machine lacks {', '.join(sorted(missing))}"
                self.unusable[name] = Unusable(reason, is_failure=False)
            else:
                self.built[name] = outcome
                if reference := outcome.verification.reference[0]:
                    self._read(reference)

    def is_current(self, name: str) -> bool:
        """Whether the record's timings are of the variant as it is built now."""
        result, built = self.record.results.get(name), self.built.get(name)
        return bool(result and built and timings_apply(result, built.verification))

    def _is_result_of(self, name: str, result: DeviceResult | None, references: str) -> bool:
        built = self.built.get(name)
        if result is None or built is None:
            return False
        return verification_applies(result, built.verification, references)

    def unverified(self, names: Iterable[str]) -> list[str]:
        """The built ones that have no recorded result for their current binary and checks."""
        references, results = self._references(), self.record.results
        built = (name for name in names if name in self.built)
        if self._provider.captured:  # a record does not say which samples there were
            return [name for name in built if name not in self._replayed]
        return [n for n in built if not self._is_result_of(n, results.get(n), references)]

    def recall_failures(self, is_retried: bool) -> None:
        """Makes a later failure the variant's result, if it is of the current binary and checks."""
        for name in self.built.keys() & self.record.later_failures.keys():
            failure = self.record.later_failures.pop(name)
            if not is_retried and self._is_result_of(name, failure, self._references()):
                self.record.results[name] = failure

    def _set_result(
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
        self._set_result(name, self._references(), reason[:_MAX_REASON_LENGTH], keeps_times=False)
        self.unusable[name] = Unusable(reason, True)

    def _add_references(self, paths: Iterable[str]) -> None:
        own = (p for p in paths if not os.path.isabs(p) and "site-packages/" not in p)
        self.record.references.update(p for p in own if not p.startswith(f"{CAPTURES}/"))

    def _load_reference(self, name: str) -> Sequence[str]:
        """Returns the files that it reads."""
        verification = self.built[name].verification
        action = Action(load_reference, verification, None, activity="the reference")
        return self._provider.perform(action, _START_SECONDS).read

    def _timed_shapes(self, name: str) -> Collection[str]:
        """The shapes that it has times on, without those that `requires` has ruled out since."""
        shapes = [shape for shape, time in self.record.results[name].us.items() if time]
        return self._provider.scopes(self.candidates[name], shapes)

    def _verify(self, names: Sequence[str]) -> None:
        """A variant that has timings must also pass on each of their shapes again."""
        passed, failures, before = [], {}, self._references()
        for name, outcome in self._provider.verify(names, self._device).items():
            if not isinstance(outcome, Unusable):
                self._add_references(outcome)
                passed.append(name)
            elif outcome.is_failure:
                failures[name] = outcome.reason
            else:
                self.unusable[name] = outcome
        if failures:  # the fault may lie in any of the reference's files
            self._add_references(self._load_reference(next(iter(failures))))
        for name, reason in failures.items():
            self.fail(name, reason)
        timed = {name: self._timed_shapes(name) for name in passed if self.is_current(name)}
        if self._provider.captured:  # its verification has covered every sample
            self._replayed.update(names)
            timed = {}
        for shape in sorted({shape for shapes in timed.values() for shape in shapes}):
            on_shape = [name for name in timed if shape in timed[name]]
            self._run_comparison(shape, on_shape, None, is_timed=False)
        after = self._references()
        for name, result in self.record.results.items() if after != before else ():
            # Files were added to the list and none has changed, so earlier results still hold.
            if self._is_result_of(name, result, before):
                self._set_result(name, after, failure=result.failure)
        for name in passed:
            if name not in self.unusable:
                self._set_result(name, after)

    def prepare(self, names: Collection[str]) -> list[str]:
        """Returns those that have been built and have passed, now or as the record says."""
        self.build(names)
        if pending := self.unverified(name for name in names if name not in self.unusable):
            self._verify(pending)
            self.save()
        for name in names:
            if name not in self.unusable and (failure := self.record.results[name].failure):
                self.unusable[name] = Unusable(failure, True)
        return [name for name in names if name not in self.unusable]

    def _action(
        self, shape: str, names: Sequence[str], known: str | None, is_timed: bool
    ) -> Action[ComparisonKey, Mapping[str, VerifyPaths], ComparisonResult]:
        built, gpu = self.built, self._device.gpu
        checked, name_of = self._checked, self._provider.name_of
        variants = {
            n: ComparedVariant(
                built[n].verification,
                (n, shape) in checked,
                name_of(n),
                built[n].samples_for(shape),
            )
            for n in names
        }
        wants_copy_rate = not self.record.device.copy_rate
        ignores_load = os.environ.get(IGNORE_LOAD, "") not in ("", "0")
        key = ComparisonKey(shape, variants, known, is_timed, wants_copy_rate, ignores_load)
        paths: Mapping[str, VerifyPaths] = {n: VerifyPaths(built[n].binary, gpu) for n in names}
        # A large reference may use every core, but its threads must then sleep at once.
        threads = {"OPENBLAS_NUM_THREADS": "0", "OPENBLAS_THREAD_TIMEOUT": "4"}
        environment = threads | ({} if gpu is None else ON_GPU)
        folders = [os.path.dirname(built[name].binary) for name in names]
        compare = compare_on_sample if self._provider.captured else compare_variants
        action = Action(compare, key, paths, (), environment, "tuning", runs_kernels=True)
        return action._replace(folders=folders, devices=[self._device.identity], is_timed=True)

    def _run_comparison(
        self, shape: str, names: Sequence[str], known: str | None, is_timed: bool
    ) -> ComparisonResult:
        """A variant that is wrong, crashes or hangs is recorded as failed; the rest start over."""
        while names := [name for name in names if name not in self.unusable]:
            action = self._action(shape, names, known, is_timed)
            try:
                outcome = self._provider.perform(action, _START_SECONDS).value
            except BuildError as error:
                culprit = next((n for n in names if str(error).startswith(variant_prefix(n))), None)
                if culprit is None:
                    raise
                # Ctrl-C kills workers too. Then none starts again, and this raises.
                self._load_reference(culprit)
                self.fail(culprit, str(error).removeprefix(variant_prefix(culprit)))
            else:
                self._checked.update((name, shape) for name in names)
                return outcome
        return ComparisonResult()

    def _set_time(self, name: str, shape: str, microseconds: float | None) -> None:
        result = self.record.results[name]
        times = {**result.us, shape: microseconds and _rounded(microseconds)}
        self.record.results[name] = dataclasses.replace(result, us=times)

    def forget_times(self, shape: str, names: Iterable[str]) -> None:
        for name in self.record.results.keys() & names:
            result = self.record.results[name]
            times = {key: time for key, time in result.us.items() if key != shape}
            self.record.results[name] = dataclasses.replace(result, us=times)

    def compare(self, shape: str, names: Sequence[str], fastest: str | None) -> dict[str, Timing]:
        """Times the variants beside the `fastest` so far, and records their times.

        The machine's speed drifts, so the new times are scaled to agree with the recorded ones.
        A variant's time is then its geometric mean over all its comparisons.
        """
        compared = list(dict.fromkeys(filter(None, (fastest, *names))))
        outcome = self._run_comparison(shape, compared, fastest, is_timed=True)
        timings = dict(outcome.timings)
        fresh = {name: math.log(1e6 * timing.seconds) for name, timing in timings.items()}
        known = {name: math.log(us) for name in fresh if (us := self.record.time(name, shape))}
        weights = {name: self.comparisons.get((name, shape), 1) for name in known}
        gaps = [known[name] - fresh[name] for name in known]
        shift = statistics.fmean(gaps, list(weights.values())) if known else 0
        for name in outcome.refusing:
            self._set_time(name, shape, None)
        for name in timings:
            self.timed += shape not in self.record.results[name].us
            self.comparisons[name, shape] = weights.get(name, 0) + 1
            total = weights.get(name, 0) * known.get(name, 0) + fresh[name] + shift
            self._set_time(name, shape, math.exp(total / self.comparisons[name, shape]))
        if timings:
            self.revision.retimed.add((self.candidates[names[0]].flavor, shape))
        if outcome.copy_rate:
            self.record.device = self.record.device._replace(copy_rate=_rounded(outcome.copy_rate))
        return timings
