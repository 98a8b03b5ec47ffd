"""The verification of one variant, in a worker."""

import contextlib
import fcntl
import functools
import importlib
import itertools
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kernmill_runtime import hip
from kernmill_runtime.cpu import cpu
from kernmill_runtime.cuda import gpu
from kernmill_runtime.device import Device
from kernmill_runtime.expressions import parse
from kernmill_runtime.signature import Signature

from ..backends.emulation import Emulator, GpuEmulator
from ..errors import ProjectError, StandInLimitError
from ..execute.action import ActionInputs, Job, Product
from ..execute.threads import team_setter
from .cases import NORMAL, ON_A_DEVICE, PROBING, WIDE, Case, CaseFinder, CaseOptions, Cases
from .reference import Expectation, TestCase, open_reference
from .runs import OWN_SECONDS, Bench, CaseRuns, Memo, WrongResultError, setups_for
from .solver import Solver
from .subject import Subject, as_variant

_REFERENCE_GRACE = 10
_PATIENCE_WHEN_LARGE = 10
_PATIENCE_WHEN_EMULATED = 10
_CASE_PARTS = ("signature", "launch", "shapes", "flops", "tiles", "data", "memory", "temporary")


def open_solver(parts: Mapping[str, Any]) -> Solver:
    signature = Signature.from_json(parts["signature"]).given(parts["launch"]["options"])
    return Solver(signature, as_variant(parts["launch"]), parts["shapes"])


@functools.lru_cache(maxsize=64)
def _find_cases(question: str, on_device: bool) -> tuple[Solver, Cases, bool]:
    parts = dict(zip(_CASE_PARTS, json.loads(question), strict=True))
    solver, (flops, tiles, rules, memory, temporary) = open_solver(parts), list(parts.values())[3:]
    wants_special = any("special" in rule for rule in rules.values())
    flops, temporary = (text and parse(text) for text in (flops, temporary))
    tiles = sorted(set(tiles.values()))
    wishes = CaseOptions(tiles, flops, on_device, wants_special, memory, temporary)
    finder = CaseFinder(solver, wishes)
    return solver, finder.find(), finder.is_too_costly


def _given_cases(parts: Mapping[str, Any]) -> tuple[Solver, Cases, bool]:
    """The runtime refuses one that misses a guard. Every fifth has values of many magnitudes."""
    kinds = itertools.cycle([NORMAL] * 4 + [WIDE])
    cases = [Case(number, call, next(kinds)) for number, call in enumerate(parts["calls"])]
    return open_solver(parts), Cases(cases, []), False


def find_cases(parts: Mapping[str, Any]) -> tuple[Solver, Cases, bool]:
    if "calls" in parts:
        return _given_cases(parts)
    question = json.dumps([parts[key] for key in _CASE_PARTS])
    return _find_cases(question, "stand-in" not in parts["machine"])


class _Adopted(Device):
    """A backend's stand-in needs only a name, what it provides, and a launcher."""

    def __init__(self, stand_in: Any) -> None:
        self.name, self.provides = stand_in.name, stand_in.provides
        self.launcher = stand_in.launcher  # type: ignore[method-assign]


def _open_device(job: Job) -> tuple[str, Device]:
    if "gpu" in job.places:
        return "sanitizer" if job.places.get("sanitizer") else "gpu", gpu(job.places["gpu"])
    if "hip" in job.places:
        return "gpu", hip.gpu(job.places["hip"])
    if "stand-in" not in job.parts["machine"]:
        return "cpu", cpu()
    location, settings = job.parts["machine"]["stand-in"]
    module, _, name = location.partition(":")
    make = getattr(importlib.import_module(module), name)
    settings = settings | job.places["stand-in"]
    made = make(settings, job.places["source"], job.parts["launch"]["needs"])
    if isinstance(made, Emulator):
        return "cpu", made
    return "stand-in", made if isinstance(made, Device) else _Adopted(made)


def _share_of_nan(expectation: Expectation) -> float:
    """Of the output that has the most."""
    floats = [each for each in expectation.wanted.values() if each.dtype.kind == "f" and each.size]
    return max((np.count_nonzero(np.isnan(each)) / each.size for each in floats), default=0)


class Trial:
    def __init__(
        self, job: Job, solver: Solver, memo: Memo | None = None, subject: Subject | None = None
    ) -> None:
        parts = job.parts
        self._job = job
        self._solver = solver
        self._memo = memo
        self.subject = subject or Subject(parts, job.places["binary"])
        self._kind, self.device = _open_device(job)
        job.announce("loading the reference", parts["timeout"] + _REFERENCE_GRACE)
        self.reference = open_reference(parts["reference"], parts["data"])
        checks = parts["tolerance"], parts["tiles"], parts["atomic"]
        self._bench = Bench(self.subject, self.device, self.reference, *checks, job.announce, memo)
        # A shape that is being tuned runs on the threads that it is timed on.
        if parts["openmp"] and self.device is cpu() and memo is None:
            job.announce("loading the kernel", parts["timeout"])
            self._bench = self._bench._replace(set_team=team_setter(job.places["binary"]))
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
        parts, scope = self._job.parts, self._solver.scope(case.values)
        signature = self._solver.signature.given(case.values)
        return TestCase(signature, parts["launch"]["types"], parts["data"], case, scope)

    def _with_positive_data(self, question: TestCase) -> TestCase:
        """NaN most likely comes of a root or a logarithm, and would hide what the kernel does."""
        floats = [t.name for t in question.signature.tensors if t.dtype(question.types).is_float]
        rules = {name: {"positive": True} for name in floats}
        return question._replace(rules=rules | dict(question.rules))

    def pose(self, case: Case) -> tuple[TestCase, Expectation]:
        """For a tuned shape: the one question that all variants are verified and timed on."""
        assert self._memo is not None
        question, parts = self._question(case), self._job.parts
        self._memo.turn_to((self.reference, question.digest(), parts["tolerance"]))
        seconds = _PATIENCE_WHEN_LARGE * parts["timeout"] + _REFERENCE_GRACE
        self._job.announce(f"on {case}, the reference", seconds)
        if self._memo.question is None:
            has_nan = _share_of_nan(self.reference.expect(question)) > 0
            self._memo.question = self._with_positive_data(question) if has_nan else question
        return self._memo.question, self.reference.expect(self._memo.question)

    def run_unchecked(self, case: Case) -> None:
        question = self._question(case)
        runs = CaseRuns(self._bench, question, Expectation(self.reference.inputs(question), {}, {}))
        alignments = self._solver.weakest_alignments(case.values)
        runs.launch(setups_for(question, self._kind)[0], alignments, self._job.parts["timeout"])

    def run(self, case: Case) -> None:
        parts, signature = self._job.parts, self._solver.signature
        question = self.pose(case)[0] if case.is_tuned else self._question(case)
        scope = question.scope
        elements = sum(
            np.prod(scope[tensor.name].shape, dtype=float) for tensor in signature.tensors
        )
        is_large = elements > 4 * ON_A_DEVICE.configured.elements
        seconds = parts["timeout"] * (_PATIENCE_WHEN_LARGE if is_large else 1)
        seconds *= _PATIENCE_WHEN_EMULATED if isinstance(self.device, Emulator | GpuEmulator) else 1
        with self._alone_among_workers() if is_large else contextlib.nullcontext():
            if self._ask(question, seconds) > 0 and case.data == NORMAL and not case.is_tuned:
                self._ask(self._with_positive_data(question), seconds)


def verify(job: Job) -> Product:
    job.announce("verification", OWN_SECONDS)
    solver, (cases, omitted), is_too_costly = find_cases(job.parts)
    if not cases and is_too_costly:
        note = "the calls that it takes are too large to run without its device"
        return Product({"evidence": "compiled", "note": note})
    if not cases:
        return Product({"evidence": "compiled", "unreached": solver.obstacle})
    trial = Trial(job, solver)

    def observed() -> ActionInputs:
        return ActionInputs.joined(code.inputs() for code in trial.reference.codes)

    try:
        for case in cases:
            trial.run(case)
    except StandInLimitError as error:
        return Product({"evidence": "compiled", "note": str(error)}, {}, *observed())
    except WrongResultError as error:
        return Product.failure(error, *observed())
    finally:
        trial.close()
    if not trial.numeric_cases:
        raise ProjectError(
            f"{trial.reference.label} gives mostly NaN on every case, so nothing was checked; "
            "limit the inputs under `data`"
        )
    machine = job.parts["machine"]
    notes = filter(None, (machine.get("note"), *omitted))
    facts = {"evidence": machine["evidence"], "note": "; ".join(notes) or None}
    return Product(facts, {}, *observed())
