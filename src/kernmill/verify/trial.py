"""The verification of one variant, in a worker."""

import contextlib
import fcntl
import functools
import itertools
import json
import os
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kernmill_runtime import hip
from kernmill_runtime.cpu import cpu
from kernmill_runtime.cuda import gpu
from kernmill_runtime.device import Device
from kernmill_runtime.expressions import parse
from kernmill_runtime.signature import Signature

from ..backends.emulation import Emulator, GpuEmulator, StandInRequest
from ..cache.serialization import dumps, from_json
from ..errors import ProjectError, StandInLimitError
from ..execute.action import ActionInputs, Product, annotated_types, failed, import_function
from .action import Verification, VerifyJob, VerifyKey, VerifyResult
from .cases import NORMAL, ON_A_DEVICE, PROBING, WIDE, Case, CaseFinder, CaseOptions, Cases
from .reference import Expectation, TestCase, open_reference
from .runs import OWN_SECONDS, Bench, CaseRuns, Memo, WrongResultError, setups_for
from .solver import Solver
from .subject import Subject, as_variant
from .threads import team_setter

_REFERENCE_GRACE = 10
_PATIENCE_WHEN_LARGE = 10
_PATIENCE_WHEN_EMULATED = 10


def open_solver(verification: Verification) -> Solver:
    signature = Signature.from_json(verification.signature).given(verification.launch["options"])
    return Solver(signature, as_variant(verification.launch), verification.shapes)


@functools.lru_cache(maxsize=64)
def _find_cases(encoded: bytes, on_device: bool) -> tuple[Solver, Cases, bool]:
    """Takes a Verification as JSON, which can be hashed."""
    wanted = from_json(Verification, json.loads(encoded))
    solver, tiles = open_solver(wanted), sorted(set(wanted.tiles.values()))
    wants_special = any("special" in rule for rule in wanted.data.values())
    flops, temporary = (parse(text) if text else None for text in (wanted.flops, wanted.temporary))
    options = CaseOptions(tiles, flops, on_device, wants_special, wanted.memory, temporary)
    finder = CaseFinder(solver, options)
    return solver, finder.find(), finder.is_too_costly


def _given_cases(key: VerifyKey) -> tuple[Solver, Cases, bool]:
    """The runtime refuses one that misses a guard. Every fifth has values of many magnitudes."""
    kinds = itertools.cycle([NORMAL] * 4 + [WIDE])
    cases = [Case(number, dict(call), next(kinds)) for number, call in enumerate(key.calls)]
    return open_solver(key.verification), Cases(cases, []), False


def find_cases(key: VerifyKey) -> tuple[Solver, Cases, bool]:
    if key.calls:
        return _given_cases(key)
    # Variants that differ only in their binaries share one search.
    return _find_cases(dumps(replace(key.verification, binary="")), not key.machine.stand_in)


def _open_stand_in(job: VerifyJob, name: str) -> Device:
    function, wanted = import_function(name), job.key.verification
    settings_type, paths_type = annotated_types(function)
    settings = from_json(settings_type, job.key.machine.stand_in_settings)
    paths = from_json(paths_type, job.local_paths.stand_in)
    needs = frozenset(wanted.launch["needs"])
    device: Device = function(
        StandInRequest(settings, paths, job.sources[0], needs, wanted.timeout)
    )
    return device


def _open_device(job: VerifyJob) -> tuple[str, Device]:
    machine, paths = job.key.machine, job.local_paths
    if paths.gpu is not None:
        return "sanitizer" if paths.is_under_sanitizer else "gpu", gpu(paths.gpu)
    if paths.hip is not None:
        return "gpu", hip.gpu(paths.hip)
    if not machine.stand_in:
        return "cpu", cpu()
    device = _open_stand_in(job, machine.stand_in)
    return "cpu" if isinstance(device, Emulator) else "stand-in", device


def _share_of_nan(expectation: Expectation) -> float:
    """Of the output that has the most."""
    floats = [each for each in expectation.wanted.values() if each.dtype.kind == "f" and each.size]
    return max((np.count_nonzero(np.isnan(each)) / each.size for each in floats), default=0)


class Trial:
    def __init__(
        self,
        job: VerifyJob,
        solver: Solver,
        memo: Memo | None = None,
        subject: Subject | None = None,
    ) -> None:
        self._verification = wanted = job.key.verification
        self._job = job
        self._solver = solver
        self._memo = memo
        self.subject = subject or Subject(job.key, job.local_paths.binary)
        self._kind, self.device = _open_device(job)
        job.announce("loading the reference", wanted.timeout + _REFERENCE_GRACE)
        self.reference = open_reference(wanted.reference, wanted.data)
        checks = wanted.tolerance, wanted.tiles, wanted.atomic
        self._bench = Bench(self.subject, self.device, self.reference, *checks, job.announce, memo)
        # A shape that is being tuned runs on the threads that it is timed on.
        if wanted.openmp and self.device is cpu() and memo is None:
            job.announce("loading the kernel", wanted.timeout)
            self._bench = self._bench._replace(set_team=team_setter(job.local_paths.binary))
        self.numeric_cases = 0  # those in which every output was mostly numbers

    def close(self) -> None:
        if isinstance(self.device, Emulator):
            self.device.close()

    @contextlib.contextmanager
    def _alone_among_workers(self) -> Iterator[None]:
        """A large case may take most of the machine's memory."""
        self._job.announce("waiting for memory", float("inf"))
        folder = os.open(os.path.dirname(os.path.dirname(self._job.scratch)), os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)

    def _ask(self, question: TestCase, seconds: float) -> float:
        self._job.announce(f"on {question.case}, the reference", seconds + _REFERENCE_GRACE)
        try:
            expectation = self.reference.expect(question)
        except ProjectError:
            if question.case.data != PROBING:
                raise
            return 0  # the reference does not take that scalar, so no caller will pass it
        self._job.announce("verification", OWN_SECONDS)
        alignments = self._solver.weakest_alignments(question.case.values)
        runs = CaseRuns(self._bench, question, expectation)
        runs.run(setups_for(question, self._kind), alignments, seconds)
        share = 0 if question.case.is_tuned else _share_of_nan(expectation)
        self.numeric_cases += share < 0.5
        return share

    def _question(self, case: Case) -> TestCase:
        wanted, scope = self._verification, self._solver.scope(case.values)
        signature = self._solver.signature.given(case.values)
        return TestCase(signature, wanted.launch["types"], wanted.data, case, scope)

    def _with_positive_data(self, question: TestCase) -> TestCase:
        """NaN most likely comes of a root or a logarithm, and would hide what the kernel does."""
        floats = [t.name for t in question.signature.tensors if t.dtype(question.types).is_float]
        rules = {name: {"positive": True} for name in floats}
        return question._replace(rules=rules | dict(question.rules))

    def pose(self, case: Case) -> tuple[TestCase, Expectation]:
        """For a tuned shape: the one question that all variants are verified and timed on."""
        assert self._memo is not None
        question, wanted = self._question(case), self._verification
        self._memo.turn_to((self.reference, question.digest(), wanted.tolerance))
        seconds = _PATIENCE_WHEN_LARGE * wanted.timeout + _REFERENCE_GRACE
        self._job.announce(f"on {case}, the reference", seconds)
        if self._memo.question is None:
            has_nan = _share_of_nan(self.reference.expect(question)) > 0
            self._memo.question = self._with_positive_data(question) if has_nan else question
        return self._memo.question, self.reference.expect(self._memo.question)

    def run_unchecked(self, case: Case) -> None:
        question = self._question(case)
        runs = CaseRuns(self._bench, question, Expectation(self.reference.inputs(question), {}, {}))
        alignments = self._solver.weakest_alignments(case.values)
        runs.launch(setups_for(question, self._kind)[0], alignments, self._verification.timeout)

    def run(self, case: Case) -> None:
        wanted, signature = self._verification, self._solver.signature
        question = self.pose(case)[0] if case.is_tuned else self._question(case)
        scope = question.scope
        elements = sum(
            np.prod(scope[tensor.name].shape, dtype=float) for tensor in signature.tensors
        )
        is_large = elements > 4 * ON_A_DEVICE.configured.elements
        seconds = wanted.timeout * (_PATIENCE_WHEN_LARGE if is_large else 1)
        seconds *= _PATIENCE_WHEN_EMULATED if isinstance(self.device, Emulator | GpuEmulator) else 1
        with self._alone_among_workers() if is_large else contextlib.nullcontext():
            if self._ask(question, seconds) > 0 and case.data == NORMAL and not case.is_tuned:
                self._ask(self._with_positive_data(question), seconds)


def run_cases(job: VerifyJob) -> Product[VerifyResult]:
    job.announce("verification", OWN_SECONDS)
    solver, (cases, omitted), is_too_costly = find_cases(job.key)
    if not cases and is_too_costly:
        note = "the calls that it takes are too large to run without its device"
        return Product(VerifyResult("compiled", note))
    if not cases:
        return Product(VerifyResult("compiled", unreached=solver.obstacle))
    trial = Trial(job, solver)

    def observed() -> ActionInputs:
        return ActionInputs.joined(code.inputs() for code in trial.reference.codes)

    try:
        for case in cases:
            trial.run(case)
    except StandInLimitError as error:
        return Product(VerifyResult("compiled", str(error)), {}, *observed())
    except WrongResultError as error:
        return failed(error, *observed())
    finally:
        trial.close()
    if not trial.numeric_cases:
        raise ProjectError(
            f"{trial.reference.label} gives mostly NaN on every case, so nothing was checked; "
            "limit the inputs under `data`"
        )
    notes = "; ".join(filter(None, (job.key.machine.note, *omitted)))
    return Product(VerifyResult(job.key.machine.evidence, notes or None), {}, *observed())
