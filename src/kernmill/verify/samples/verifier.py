"""Verifies one variant of a captured function on all of its samples, in a worker."""

import functools
import os
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from kernmill_runtime import KernmillError

from ...backends.emulation import SampleInterpreter
from ...errors import BuildError, KernelEndedError, StandInLimitError
from ...execute.action import ActionInputs, Product, failed
from ...samples.index import SampleUse
from ...samples.sample import Launch
from ..action import Verdict, VerifyJob
from ..checks import HOUSEKEEPING_SECONDS, WrongResultError
from ..gpu_memory import reporting_a_busy_gpu
from ..verifier import open_device
from .contents import LoadedSample, Memory, load_sample, nudged, pointers_of
from .launching import LoadedBinary
from .reference import SampleReference
from .results import Expected, ResultChecker
from .runs import Run, SampleRunner, SampleSetup

# The loads and stores of one run in the interpreter, after which it starts no further program.
_STEPS, _FULL_STEPS = 6_000, 600_000
_INTERPRETED_TIMEOUT_FACTOR = 10

_OWN_RUN = "the program's own run"
_SEEDED = "the config that the program ran, on seeded data"
_IN_PART = "the interpreter ran only some programs of a large grid; cases=full runs more"
_NOT_COMPARED = (
    "only its memory accesses were checked, on seeded data, for a sample over the size limit"
)


class _Passed(NamedTuple):
    compared_with: Sequence[str]
    is_whole: bool


# Most configs of an autotuner differ only in compiler options, which the interpreter ignores.
_interpreted: dict[Hashable, _Passed] = {}


class SampleVerifier:
    def __init__(self, job: VerifyJob) -> None:
        assert job.key.samples is not None
        self._job, self._samples = job, job.key.samples
        self._settings = settings = job.key.verification
        self.subject = LoadedBinary(self._samples.binary, job.local_paths.binary)
        job.announce("loading the function", HOUSEKEEPING_SECONDS)
        kind, self.device = open_device(job)
        self._steps = steps = _FULL_STEPS if settings.memory else _STEPS
        self._runner = SampleRunner(self.device, steps, has_red_zones=kind != "sanitizer")
        self.reference = SampleReference(*settings.reference) if settings.reference[0] else None
        self.compared_with: dict[str, None] = {}
        self.limits: dict[str, None] = {}

    def _setups(self) -> list[SampleSetup]:
        """The interpreter is slow and deterministic, so it runs each sample once."""
        second = SampleSetup(1, self._samples.is_general)
        return [second] if isinstance(self.device, SampleInterpreter) else [SampleSetup(), second]

    def _launch(
        self,
        subject: LoadedBinary,
        loaded: LoadedSample,
        launch: Launch,
        before: Memory,
        setup: SampleSetup,
        label: str,
    ) -> Run:
        who = "the kernel" if subject is self.subject else "the config that the program ran"
        factor = 1
        if isinstance(self.device, SampleInterpreter):  # its steps are the real limit
            factor = _INTERPRETED_TIMEOUT_FACTOR * self._steps // _STEPS
        self._job.announce(f"on {label}, {setup}{who}", factor * self._settings.timeout)
        try:
            with reporting_a_busy_gpu():
                run = self._runner.run(subject, loaded.sample, launch, before, setup)
        except KernelEndedError as error:
            raise WrongResultError(f"on {label}, {setup}{who} {error}") from None
        except (KernmillError, OverflowError) as error:
            raise BuildError(f"on {label}, {setup}{error}") from None
        self._job.announce("verification", HOUSEKEEPING_SECONDS)
        return run

    def _run_baseline(self, loaded: LoadedSample, setup: SampleSetup, label: str) -> Run | None:
        if not (baseline := self._job.local_paths.baselines.get(loaded.path)):
            return None
        path = os.path.join(self._job.scratch, baseline.binary.digest)
        os.makedirs(self._job.scratch, exist_ok=True)
        with open(path, "wb") as file:
            file.write(baseline.content)
        subject, ran = LoadedBinary(baseline.binary, path), loaded.sample.ran
        return self._launch(subject, loaded, ran, loaded.before(ran), setup, label)

    def _expect(self, loaded: LoadedSample, label: str) -> Expected | None:
        sample = loaded.sample
        if sample.is_whole:
            return Expected(loaded.before(sample.ran), loaded.after(), _OWN_RUN)
        run = self._run_baseline(loaded, SampleSetup(poisons_outputs=False), label)
        return Expected(run.initial, run.final, _SEEDED) if run and run.is_whole else None

    def label(self, case: SampleUse) -> str:
        return f"case {self._samples.cases.index(case)} ({case.path})"

    def _replay(self, case: SampleUse) -> _Passed:
        label = self.label(case)
        loaded, use = load_sample(case.path, case.digest), self.subject.binary.memory
        if baseline := self._job.local_paths.baselines.get(case.path):  # it may round more
            bits = min(use.fraction_bits, baseline.binary.memory.fraction_bits)
            use = use._replace(fraction_bits=bits)
        launch = loaded.sample.launches[case.launch]
        arguments, before = loaded.sample.arguments_of(launch), loaded.before(launch)
        start = functools.partial(self._launch, self.subject, loaded, launch, label=label)
        baseline_run = functools.cache(lambda: self._run_baseline(loaded, SampleSetup(), label))

        @functools.cache
        def nudged_run() -> Run:
            inputs = nudged(before, pointers_of(arguments, use.read), use.fraction_bits)
            return start(inputs, SampleSetup())

        expected, earlier = self._expect(loaded, label), None
        for setup in self._setups():
            run = start(before, setup)
            tolerance = self._settings.tolerance
            checker = ResultChecker(arguments, use, tolerance, run, nudged_run, baseline_run)
            if not run.is_whole and expected and checker.may_miss_an_end(expected):
                run = start(before, setup._replace(needs_all_programs=True))
                checker = checker._replace(run=run)
            difference = checker.difference_from(earlier) if earlier else None
            if earlier and not difference:
                continue
            message = checker.find_error(expected) if expected else None
            if self.reference and not message:
                self._job.announce(f"on {label}, the reference", HOUSEKEEPING_SECONDS)
                message = self.reference.find_error(checker, launch, before, label)
            if difference and not message and not (use.atomic or use.depends_on_order):
                message = (
                    f"two runs on the same inputs differ in {difference}\n"
                    "the kernel has a data race, or reads memory outside its tensors"
                )
            if message:
                raise WrongResultError(f"on {label}, {setup}{message}")
            earlier = run
        if self._runner.gpu_memory:
            self._runner.gpu_memory.trim()
        sources = [expected.source] if expected else []
        return _Passed(sources + ([self.reference.label] if self.reference else []), run.is_whole)

    def _interpreted_as(self, case: SampleUse) -> Hashable:
        """All that a run in the interpreter depends on, or None if its result is not kept."""
        if not isinstance(self.device, SampleInterpreter) or self.reference:
            return None
        binary, settings = self._samples.binary, self._settings
        launch = load_sample(case.path, case.digest).sample.launches[case.launch]
        has_baseline = case.path in self._job.local_paths.baselines
        rest = launch.grid, launch.arguments, launch.before, binary.memory, self._setups()
        checks = settings.tolerance, settings.memory, has_baseline
        return self.device.identity(binary.arguments), case.digest, repr((rest, checks))

    def run(self, case: SampleUse) -> None:
        """Raises WrongResultError if the variant fails on the sample."""
        key = self._interpreted_as(case)
        passed = _interpreted.get(key) or self._replay(case)
        if key:
            _interpreted[key] = passed
        self.compared_with |= dict.fromkeys(passed.compared_with)
        self.limits |= {} if passed.is_whole else {_IN_PART: None}
        self.limits |= {} if passed.compared_with else {_NOT_COMPARED: None}

    def inputs(self) -> ActionInputs:
        return ActionInputs.joined([self.reference.code.inputs()] if self.reference else [])


def run_samples(job: VerifyJob) -> Product[Verdict]:
    assert job.key.samples is not None
    verifier = SampleVerifier(job)
    for case in job.key.samples.cases:
        try:
            verifier.run(case)
        except StandInLimitError as error:
            verifier.limits[f"a sample was left out: {error}"] = None
        except WrongResultError as error:
            return failed(error, *verifier.inputs())
    sources = ", and with ".join(verifier.compared_with)
    notes = sources and f"compared with {sources}", *verifier.limits, job.key.machine.note
    evidence = job.key.machine.evidence if sources else "compiled"
    return Product(Verdict(evidence, "; ".join(filter(None, notes))), {}, *verifier.inputs())
