"""One comparison, in a worker: each variant is verified on the shape, and then all are timed."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from kernmill_runtime import KernmillError
from kernmill_runtime.expressions import parse

from ..errors import BuildError, ProjectError
from ..execute.action import Job, Product, T
from ..model.workloads import workload_scope
from ..records.record import parse_shape
from ..timing.contention import Contention
from ..timing.interleaved_timing import Timing, find_fastest
from ..timing.timer import Sampler
from ..util.machine import total_memory
from ..verify.action import Verification, VerifyJob, VerifyKey, VerifyPaths
from ..verify.budgets import memory_needed
from ..verify.cases import Case
from ..verify.checks import HOUSEKEEPING_SECONDS, CaseChecker, ShapeCache, WrongResultError
from ..verify.gpu_memory import reporting_a_busy_gpu
from ..verify.reference import open_reference
from ..verify.samples.action import SampleSet
from ..verify.solver import Solver, try_evaluate
from ..verify.verifier import Verifier, open_solver
from .operands import open_operands

_TIMEOUT_FACTOR = 10  # shapes to tune on are larger than the cases that `timeout` is meant for

_shape_cache = ShapeCache()  # one is enough, since the comparisons on a shape follow each other


class ComparedVariant(NamedTuple):
    verification: Verification
    is_checked: bool  # whether it has been verified on this shape already
    name: str  # what messages call it
    samples: SampleSet | None = None  # for a captured variant; its one case is the one to time


class ComparisonKey(NamedTuple):
    shape: str
    variants: Mapping[str, ComparedVariant]  # by id
    known: str | None  # the variant whose time is on record
    is_timed: bool  # False if the variants are only verified
    wants_copy_rate: bool
    ignores_load: bool


class ComparisonResult(NamedTuple):
    refusing: Sequence[str] = ()  # the variants whose guards refuse the shape
    timings: Mapping[str, Timing] = {}
    copy_rate: float | None = None


ComparisonJob = Job[ComparisonKey, Mapping[str, VerifyPaths]]


class _ReadyVariant(NamedTuple):
    verifier: Verifier
    solver: Solver
    case: Case


def variant_prefix(variant: str) -> str:
    """Starts each of a variant's activities and errors, so a crash or hang can be traced to it."""
    return f"{variant}: "


def _verify_job(job: ComparisonJob, name: str) -> VerifyJob:
    def announce(activity: str, seconds: float) -> None:
        prefix = "" if "the reference" in activity else variant_prefix(name)
        job.announce(prefix + activity, seconds)

    key = VerifyKey(job.key.variants[name].verification)
    return Job(key, job.local_paths[name], (), job.scratch, announce)


def _prepare(job: VerifyJob, shape: str, is_checked: bool) -> _ReadyVariant | None:
    """Verifies a variant on the shape, unless that is done. None if its guards refuse it."""
    solver = open_solver(job.key.verification, is_contiguous=True)
    signature = solver.signature
    scope = workload_scope(signature, job.key.verification.launch["types"], parse_shape(shape))
    names = (*signature.free_sizes, *(a.name for a in signature.scalars), *signature.options)
    values = {name: scope[name] for name in names}
    suits = map(parse, job.key.verification.launch.get("suits", ()))
    if solver.violations(values):
        return None
    if not all(try_evaluate(each, solver.scope(values)) for each in suits):
        return None
    if (needed := memory_needed(solver, values)) > total_memory():
        raise ProjectError(
            f"verifying {shape} takes {needed >> 30} GiB, more than this machine has"
        )
    case = Case(0, values, is_tuned=True)
    variant = _ReadyVariant(Verifier(job, solver, _shape_cache), solver, case)
    if not is_checked:
        variant.verifier.run(variant.case)
    return variant


def on_behalf(job: ComparisonJob, name: str, work: Callable[[], T]) -> T:
    """Runs `work`, and blames the variant for any error, crash or hang."""
    seconds = _TIMEOUT_FACTOR * job.key.variants[name].verification.timeout
    job.announce(f"{variant_prefix(name)}while it was timed, the kernel", seconds)
    try:
        with reporting_a_busy_gpu():
            return work()
    except KernmillError as error:
        raise BuildError(f"{variant_prefix(name)}while it was timed, {error}") from None


def _time(job: ComparisonJob, variants: Mapping[str, _ReadyVariant]) -> ComparisonResult:
    first = next(iter(variants.values()))
    test_case, expectation = first.verifier.prepare_tuned_shape(first.case)
    alignment = max(
        max(each.solver.weakest_alignments(each.case.values).values()) for each in variants.values()
    )
    job.announce("preparing to time", HOUSEKEEPING_SECONDS)
    with open_operands(first.verifier.device, test_case, expectation.given, alignment) as operands:
        samplers: dict[str, Sampler] = {}
        for name, variant in variants.items():
            make = functools.partial(operands.sampler, variant.verifier.subject)
            samplers[name] = functools.partial(on_behalf, job, name, on_behalf(job, name, make))
        with Contention() as contention:
            is_watched = first.verifier.device.is_host and not job.key.ignores_load
            for name, sampler in samplers.items() if is_watched else ():
                shown = job.key.variants[name].name
                subject = f"{shown} on {job.key.shape}" if job.key.shape else shown
                samplers[name] = functools.partial(contention.undisturbed, sampler, subject)
            timings, rate = find_fastest(samplers, job.key.known), None
            if job.key.wants_copy_rate:
                job.announce("timing a copy", HOUSEKEEPING_SECONDS)
                copy_rate = operands.timer.copy_rate
                rate = contention.once(copy_rate) if is_watched else copy_rate()
        for name, variant in variants.items():
            call = functools.partial(operands.results, variant.verifier.subject)
            results = on_behalf(job, name, call)
            job.announce("checking the results after timing", HOUSEKEEPING_SECONDS)
            try:
                CaseChecker(variant.verifier, test_case, expectation, 0).check_after_timing(results)
            except WrongResultError as error:
                raise BuildError(f"{variant_prefix(name)}{error}") from None
    return ComparisonResult((), timings, rate)


def load_reference(job: Job[Verification, None]) -> Product[None]:
    """Lists the reference's files, which a verification that crashed could not report."""
    if not job.key.reference[0]:  # a captured kernel needs none
        return Product(None)
    codes = open_reference(job.key.reference, job.key.data).codes
    return Product(None, {}, [path for code in codes for path in code.inputs().read])


def compare_on_sample(job: ComparisonJob) -> Product[ComparisonResult]:
    from .measure_sample import time_on_sample  # it needs ml_dtypes, which a kit may lack

    return time_on_sample(job)


def compare_variants(job: ComparisonJob) -> Product[ComparisonResult]:
    variants, refusing = {}, []
    for name, entry in job.key.variants.items():
        try:
            variant = _prepare(_verify_job(job, name), job.key.shape, entry.is_checked)
        except ProjectError:
            raise
        except BuildError as error:
            raise BuildError(f"{variant_prefix(name)}{error}", error.log) from None
        if variant:
            variants[name] = variant
        else:
            refusing.append(name)
    is_timed = job.key.is_timed and variants.keys() - {job.key.known}
    with reporting_a_busy_gpu():
        result = _time(job, variants) if is_timed else ComparisonResult()
    return Product(result._replace(refusing=refusing))
