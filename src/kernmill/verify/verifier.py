"""Verifies one variant on all of its cases, in a worker."""

import contextlib
import fcntl
import functools
import itertools
import json
import os
import sys
import weakref
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kernmill_runtime import hip
from kernmill_runtime.cpu import cpu
from kernmill_runtime.cuda import Gpu, gpu
from kernmill_runtime.device import Device

from ..backends.emulation import Emulator, GpuEmulator, StandInRequest
from ..cache.serialization import dumps, from_json
from ..errors import BuildError, ProjectError, StandInLimitError
from ..execute.action import ActionInputs, Product, annotated_types, failed, import_function
from ..model.project import FORMULA
from ..util.text import count
from . import budgets
from .action import Verdict, Verification, VerifyJob, VerifyKey
from .buffers import NoAddressSpaceError
from .cases import Case, CaseFinder, Cases
from .checks import (
    HOUSEKEEPING_SECONDS,
    CaseChecker,
    DeviceLimitError,
    KernelThrewError,
    LastRun,
    ShapeCache,
    WrongResultError,
    setups_for,
)
from .coverage import TracedKernel, measure_coverage
from .data_kinds import CONSTANT, LONG_AXIS, NAN, NORMAL, RANDOM_KINDS, SEARCHED, SIGNS, WIDE, ZERO
from .gpu_memory import gpu_memory
from .grid_cases import describe_unrun_launches, launch_view_cases, solver_for_launch
from .growth import GrowthCheck
from .large_offsets import check_large_offsets
from .lists import draw_items, item_limit
from .openmp import thread_count_setter
from .pooled_bias import PooledBias
from .predicates import PredicateSearch, describe_constant
from .reference import Expectation, TestCase, open_reference
from .refills import other_scalar, refilled_cases, refills_for
from .remedies import Remedy, describe_keys
from .scalar_checks import ScalarChecker
from .solver import Solver
from .special_values import is_defined_on_nan
from .variant_under_test import VariantUnderTest, load_signature, load_variant
from .view_cases import BROADCAST, CaseViews, view_cases
from .views import ViewSolver

_REFERENCE_EXTRA_SECONDS = 10
_LARGE_TIMEOUT_FACTOR = 10
_EMULATED_TIMEOUT_FACTOR = 10
_MAX_REMEDIES = 12


def open_solver(verification: Verification, is_contiguous: bool = False) -> Solver:
    """With `is_contiguous`, it accepts only the calls that need no view."""
    signature = load_signature(verification).given(verification.launch["options"])
    takes_views = any(each.is_strided or each.has_leading_axes for each in signature.tensors)
    kind = ViewSolver if takes_views and not is_contiguous else Solver
    guards = [*verification.launch["guards"], *item_limit(signature, verification.shapes)]
    variant = load_variant({**verification.launch, "guards": guards})
    return kind(signature, variant, verification.shapes)


@functools.lru_cache(maxsize=2)
def _find_cases(encoded: bytes, on_device: bool) -> tuple[Solver, Cases]:
    """Takes a Verification as JSON, since the cache needs a hashable key."""
    settings = from_json(Verification, json.loads(encoded))
    solver = open_solver(settings)
    found = CaseFinder(solver, settings, on_device).find()
    if isinstance(solver, ViewSolver):
        found.cases.extend(view_cases(solver, found.cases, settings))
        for launch, values in launch_view_cases(solver, settings, on_device) if found.cases else ():
            found.cases.append(Case(len(found.cases), values, launch=launch))
    return solver, found


def find_cases(key: VerifyKey) -> tuple[Solver, Cases]:
    if key.calls:  # a backend's own calls; two in five get other kinds of data
        kinds = itertools.cycle([NORMAL, NORMAL, SIGNS, NORMAL, WIDE])
        cases = [Case(number, dict(call), next(kinds)) for number, call in enumerate(key.calls)]
        return open_solver(key.verification), Cases(cases, [])
    # Variants that differ only in their binaries share one search.
    return _find_cases(dumps(replace(key.verification, binary="")), not key.machine.stand_in)


def _open_stand_in(job: VerifyJob, name: str) -> Device:
    function, settings = import_function(name), job.key.verification
    settings_type, paths_type = annotated_types(function)
    stand_in_settings = from_json(settings_type, job.key.machine.stand_in_settings)
    paths = from_json(paths_type, job.local_paths.stand_in)
    needs = frozenset(settings.launch["needs"])
    request = StandInRequest(stand_in_settings, paths, job.sources[0], needs, settings.timeout)
    device: Device = function(request)
    return device


def open_device(job: VerifyJob) -> tuple[str, Device]:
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
    """The largest fraction of NaN in any expected output."""
    floats = [each for each in expectation.wanted.values() if each.dtype.kind == "f" and each.size]
    return max((np.count_nonzero(np.isnan(each)) / each.size for each in floats), default=0)


class Verifier:
    """Holds what all cases of one variant share, and runs them."""

    def __init__(
        self,
        job: VerifyJob,
        solver: Solver,
        shape_cache: ShapeCache | None = None,
        subject: VariantUnderTest | None = None,
    ) -> None:
        self.settings = settings = job.key.verification
        self.job = job
        self.solver = solver
        self.shape_cache = shape_cache
        self.subject = subject or VariantUnderTest(job.key, job.local_paths.binary)
        self.kind, self.device = open_device(job)
        device = self.device
        self.gpu_memory = gpu_memory(device) if isinstance(device, Gpu | hip.AmdGpu) else None
        self.past_device_limits = 0  # the cases that the runtime refuses on this GPU
        job.announce("loading the reference", settings.timeout + _REFERENCE_EXTRA_SECONDS)
        self.reference = open_reference(settings.reference, settings.data)
        self.set_threads = None
        # A shape that is being tuned keeps the thread count that it is timed with.
        if settings.openmp and self.device is cpu() and shape_cache is None:
            job.announce("loading the kernel", settings.timeout)
            self.set_threads = thread_count_setter(job.local_paths.binary)
        self.numeric_cases = 0  # cases in which no output was mostly NaN
        self._needs_positive_data = False  # whether normal data has given NaN
        # Without cycles, its many cached objects are freed at once, and never scanned as garbage.
        this = weakref.proxy(self)
        self.growth = GrowthCheck(this)
        count_steps = functools.partial(Verifier.count_steps, this)
        self.scalars = ScalarChecker(self.reference, count_steps, self.kind == "stand-in")
        self.has_run_out_of_time = False  # in a call with large offsets
        self.remedy: Remedy | None = None  # for the latest wrong result
        self.constant_outputs: set[str] = set()  # those with one value on random data
        self.moved_outputs: set[str] = set()  # those of them that other inputs changed
        self._last_run: LastRun | None = None
        self._pooled = PooledBias(this)

    def close(self) -> None:
        if isinstance(self.device, Emulator):
            self.device.close()

    @contextlib.contextmanager
    def _memory_lock(self) -> Iterator[None]:
        """Lets one worker at a time run a large case, which may take most of the memory."""
        self.job.announce("waiting for memory", float("inf"))
        folder = os.open(os.path.dirname(os.path.dirname(self.job.scratch)), os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)

    def _expect(self, test: TestCase) -> Expectation:
        """A reference need not take the empty arrays of a call that the config does not list."""
        try:
            return self.reference.expect(test)
        except ProjectError:
            formula, calls = self.settings.formula, self.settings.empty_calls
            if not formula or calls.keys().isdisjoint(test.signature.zero_sizes(test.scope)):
                raise
        return open_reference((FORMULA, formula), self.settings.data).expect(test)

    def _check(self, test: TestCase, seconds: float) -> float:
        """Runs and checks one case. Returns the fraction of NaN in its expected results."""
        self.job.announce(f"on {test.case}, the reference", seconds + _REFERENCE_EXTRA_SECONDS)
        try:
            expectation = self._expect(test)
        except ProjectError:
            if test.case.data in RANDOM_KINDS and not test.case.outlier:
                raise
            return 0  # the reference rejects these values, so no caller will pass them
        self.job.announce("verification", HOUSEKEEPING_SECONDS)
        self._last_run = CaseChecker(self, test, expectation, seconds).run()
        if test.case.is_pooled:
            self._pooled.check(test, expectation, self._last_run.results)
        share = 0 if test.case.is_tuned else _share_of_nan(expectation)
        self.numeric_cases += share < 0.5
        return share

    @functools.cached_property
    def _refilled_cases(self) -> dict[int, bool]:
        if self.kind == "stand-in":  # Triton and AMD assembly have no memory of their own
            return {}
        return refilled_cases(self.solver, find_cases(self.job.key)[1].cases)

    def _refilled_tests(self, test: TestCase, is_thorough: bool) -> Iterator[tuple[TestCase, str]]:
        """Yields each with what it changes in the one before it."""
        for refill in refills_for(test.signature, test.rules, is_thorough):
            test = test._replace(refills=(*test.refills, refill))
            yield test, str(refill)
        for name in (scalar.name for scalar in test.signature.scalars if is_thorough):
            before = test.case.values
            values = before | {name: other_scalar(test.dtype(name), before[name])}
            is_valid = not self.solver.violations(values)
            if is_valid and self.solver.elements(values) == self.solver.elements(before):
                case = test.case._replace(values=values)
                test = test._replace(case=case, scope=self.solver.scope(values))
                yield test, name

    def _check_refills(self, test: TestCase, seconds: float) -> None:
        if test.case.is_tuned or test.case.number not in self._refilled_cases:
            return
        for refilled, change in self._refilled_tests(test, self._refilled_cases[test.case.number]):
            self.job.announce(f"on {test.case}, the reference", seconds + _REFERENCE_EXTRA_SECONDS)
            try:
                expectation = self.reference.expect(refilled)
            except ProjectError:  # it rejects these arguments, so no caller will pass them
                return
            assert self._last_run is not None
            checker = CaseChecker(self, refilled, expectation, seconds)
            self._last_run = checker.run_after(self._last_run, change)

    def _test_case(self, case: Case) -> TestCase:
        solver = self.solver
        if case.launch is not None:
            solver = solver_for_launch(solver, case.launch, ViewSolver)
        signature, scope = solver.signature.given(case.values), solver.scope(case.values)
        test = TestCase(signature, self.settings.launch["types"], self.settings.data, case, scope)
        if signature.ragged_sizes and not case.is_tuned:
            test = test._replace(items=draw_items(solver, case.values, case.seed))
        if isinstance(solver, ViewSolver):
            maps_lazily = self.device is cpu() and sys.platform == "linux"
            return test._replace(views=CaseViews(solver, case, self.settings, maps_lazily))
        return test

    def _check_broadcast(self, test: TestCase, seconds: float) -> None:
        """Repeated values can make a problem singular. So a wrong result counts only if the kernel
        is right on the same values without the strides of 0."""
        assert test.views is not None
        try:
            self._check(test, seconds)
        except ProjectError:
            return  # the reference rejects these values
        except WrongResultError:
            test.views.stop_broadcasting()
            try:
                self._check(test, seconds)
            except WrongResultError:
                return
            raise

    def _with_positive_data(self, test: TestCase) -> TestCase:
        """NaN most likely comes from a root or a logarithm, and would hide a wrong result."""
        floats = [t.name for t in test.signature.tensors if test.dtype(t.name).is_float]
        rules = {name: {"positive": True} for name in floats}
        return test._replace(
            rules=rules | {name: rule for name, rule in test.rules.items() if rule}
        )

    def prepare_tuned_shape(self, case: Case) -> tuple[TestCase, Expectation]:
        """Returns the inputs and results that all variants are verified and timed with."""
        assert self.shape_cache is not None
        test, settings = self._test_case(case), self.settings
        self.shape_cache.reset_unless_for((self.reference, test.key(), settings.tolerance))
        seconds = _LARGE_TIMEOUT_FACTOR * settings.timeout + _REFERENCE_EXTRA_SECONDS
        self.job.announce(f"on {case}, the reference", seconds)
        if self.shape_cache.test is None:
            has_nan = _share_of_nan(self.reference.expect(test)) > 0
            self.shape_cache.test = self._with_positive_data(test) if has_nan else test
        return self.shape_cache.test, self.reference.expect(self.shape_cache.test)

    @functools.cached_property
    def traced_kernel(self) -> TracedKernel | None:
        traced = self.job.local_paths.traced
        return TracedKernel(self, traced) if traced and traced.library else None

    def count_steps(self, case: Case, limit: int) -> int:
        """The work of the reference and of the traced kernel. The count may end at `limit`."""
        self.job.announce(f"on {case}, the reference", HOUSEKEEPING_SECONDS)
        steps = self.reference.steps(self._test_case(case))
        if steps < limit and self.traced_kernel:
            steps += self.traced_kernel.run(case._replace(runs_once=True), limit).steps
        return steps

    def run_reference(self, case: Case) -> None:
        test = self._test_case(case)
        self.job.announce(f"on {case}, the reference", HOUSEKEEPING_SECONDS)
        self.reference.results(test, self.reference.inputs(test))

    def run_unchecked(self, case: Case) -> None:
        test = self._test_case(case)
        self.job.announce(f"on {case}, the reference", HOUSEKEEPING_SECONDS)
        inputs = Expectation(self.reference.inputs(test), {}, {})
        checker = CaseChecker(self, test, inputs, self.settings.timeout)
        one_for_each_layout = {each.arrays: each for each in setups_for(test, self.kind)[::-1]}
        for setup in one_for_each_layout.values():
            with contextlib.suppress(NoAddressSpaceError):
                checker.launch(setup)

    def _check_predicates(self, test: TestCase, seconds: float) -> None:
        self.job.announce(f"on {test.case}, the reference", HOUSEKEEPING_SECONDS)
        search = PredicateSearch(self.reference, test, is_thorough=self.kind != "stand-in")
        for each in list(search.tests()):
            self._check(each, seconds)
        self.constant_outputs.update(search.constant)
        self.moved_outputs |= search.moved

    def _is_skipped(self, test: TestCase, seconds: float) -> bool:
        if (kind := test.case.data) not in (NAN, CONSTANT, ZERO):
            return False
        self.job.announce(f"on {test.case}, the reference", seconds + _REFERENCE_EXTRA_SECONDS)
        if kind == NAN:
            return not is_defined_on_nan(test, self.reference.trace(test))
        # A reference whose memory grows with the square of a size cannot take a long run.
        is_long = any(test.scope[size] > LONG_AXIS for size in test.signature.sizes)
        return is_long and self.reference.trace(test).is_too_large

    def run(self, case: Case) -> None:
        try:
            if self.growth.admits(case):
                self._run(case)
        except KernelThrewError:
            if not (case.is_probe and self.settings.source.has_throw):
                raise
        except DeviceLimitError:
            if case.is_tuned or not self.numeric_cases:
                raise
            self.past_device_limits += 1
        if self.gpu_memory:
            self.gpu_memory.trim()

    def _run(self, case: Case) -> None:
        test = self.prepare_tuned_shape(case)[0] if case.is_tuned else self._test_case(case)
        elements = sum(self.solver.elements(case.values).values())
        is_large = elements > 4 * budgets.DEVICE.configured.elements
        seconds = self.settings.timeout * (_LARGE_TIMEOUT_FACTOR if is_large else 1)
        if isinstance(self.device, Emulator | GpuEmulator):
            seconds *= _EMULATED_TIMEOUT_FACTOR
        if case.views == BROADCAST:
            return self._check_broadcast(test, seconds)
        with self._memory_lock() if is_large else contextlib.nullcontext():
            if case.data == SEARCHED:
                self._check_predicates(test, seconds)
                return
            if self._is_skipped(test, seconds):
                return
            if case.scalar:
                self.job.announce(f"on {case}, the reference", seconds + _REFERENCE_EXTRA_SECONDS)
                test = self._with_positive_data(test) if self._needs_positive_data else test
                self.scalars.run(test, lambda: self._check(test, seconds))
                return
            if self._check(test, seconds) > 0 and case.data == NORMAL and not case.is_tuned:
                self._needs_positive_data = True
                self._check(test := self._with_positive_data(test), seconds)
            self._check_refills(test, seconds)


def _keys_that_pass(verifier: Verifier) -> str:
    """After a failure, runs all cases with the keys that it suggests, until the variant passes.
    Returns those keys as advice, or nothing if no key helps."""
    key, before = verifier.job.key, verifier.settings
    for _ in range(_MAX_REMEDIES):
        remedy, verifier.remedy = verifier.remedy, None
        if not remedy or (settings := remedy.applied(verifier.settings)) == verifier.settings:
            break
        verifier.settings = settings
        with contextlib.suppress(BuildError, StandInLimitError):
            for case in find_cases(replace(key, verification=settings))[1].cases:
                verifier.run(case)
            return describe_keys(before, settings)
    return ""


def run_cases(job: VerifyJob) -> Product[Verdict]:
    job.announce("verification", HOUSEKEEPING_SECONDS)
    solver, (cases, omitted, is_too_costly) = find_cases(job.key)
    if not cases and is_too_costly:
        note = "the calls that it takes are too large to run without its device"
        return Product(Verdict("compiled", note))
    if not cases:
        return Product(Verdict("compiled", rejected=solver.last_violation))
    verifier = Verifier(job, solver)

    def observed() -> ActionInputs:
        return ActionInputs.joined(code.inputs() for code in verifier.reference.codes)

    try:
        for case in cases:
            verifier.run(case)
        coverage = measure_coverage(verifier, cases)
        for case in coverage.cases:
            verifier.run(case)
        offsets_note = check_large_offsets(verifier, cases[0].values)
    except StandInLimitError as error:
        return Product(Verdict("compiled", str(error)), {}, *observed())
    except WrongResultError as error:
        if keys := _keys_that_pass(verifier):
            error = WrongResultError(f"{error}\n{keys}")
        return failed(error, *observed())
    finally:
        verifier.close()
    if not verifier.numeric_cases:
        raise ProjectError(
            f"{verifier.reference.label} gives mostly NaN on every case, so nothing was checked; "
            "limit the inputs under `data`"
        )
    unmoved = describe_constant(verifier.constant_outputs - verifier.moved_outputs)
    if refused := verifier.past_device_limits:
        omitted = [*omitted, f"{count(refused, 'case')} would exceed this GPU's limits on a launch"]
    notes = "; ".join(
        filter(
            None,
            (
                job.key.machine.note,
                unmoved,
                *describe_unrun_launches(solver, verifier.subject.launches_run),
                *omitted,
                verifier.growth.note,
                verifier.scalars.note,
                coverage.note,
                offsets_note,
            ),
        )
    )
    cycles = verifier.device.lds_cycles() if isinstance(verifier.device, GpuEmulator) else None
    verdict = Verdict(
        job.key.machine.evidence,
        notes or None,
        lds_cycles=cycles or None,
        unreached=coverage.unreached,
        is_final=not (
            verifier.growth.has_used_time
            or verifier.scalars.timed_out
            or verifier.has_run_out_of_time
        ),
    )
    return Product(verdict, {}, *observed())
