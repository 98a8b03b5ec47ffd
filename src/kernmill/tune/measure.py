"""One race, in a worker: each entrant is verified on the shape, and then they are timed."""

import functools
import gc
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kernmill_runtime import KernmillError
from kernmill_runtime.expressions import parse

from ..errors import BuildError, ProjectError
from ..execute.action import Job, Product
from ..model.workloads import workload_scope
from ..records.record import parse_shape
from ..timing.contention import Contention
from ..timing.interleaved_timing import Standing, run_heats
from ..timing.timers import Sampler, copy_rate, open_rig
from ..util.machine import total_memory
from ..verify.action import Verification, VerifyJob, VerifyKey, VerifyPaths
from ..verify.cases import Case, memory_needed
from ..verify.reference import open_reference
from ..verify.runs import OWN_SECONDS, Memo
from ..verify.solver import Solver, attempt
from ..verify.trial import Trial, open_solver

_PATIENCE = 10  # shapes to tune on are larger than the cases that `timeout` is meant for

_memo = Memo()  # lives on, since the races on one shape follow each other


class RaceEntry(NamedTuple):
    verification: Verification
    is_checked: bool  # whether it has been verified on the race's shape already


class RaceKey(NamedTuple):
    shape: str
    entrants: Mapping[str, RaceEntry]  # by variant
    known: str | None  # the variant whose time is on record
    is_timed: bool  # False if the entrants are only verified
    wants_copy_rate: bool
    ignores_load: bool


class RaceResult(NamedTuple):
    refusing: Sequence[str] = ()  # the variants whose guards refuse the shape
    standings: Mapping[str, Standing] = {}
    copy_rate: float | None = None


RaceJob = Job[RaceKey, Mapping[str, VerifyPaths]]


class _Entrant(NamedTuple):
    trial: Trial
    solver: Solver
    case: Case


def culprit_mark(variant: str) -> str:
    """Starts the name of whatever a variant does, so that a crash or a hang is laid at its door."""
    return f"{variant}: "


def _own_job(job: RaceJob, name: str) -> VerifyJob:
    def announce(activity: str, seconds: float) -> None:
        job.announce(culprit_mark(name) * ("the reference" not in activity) + activity, seconds)

    key = VerifyKey(job.key.entrants[name].verification)
    return Job(key, job.local_paths[name], (), job.scratch, announce)


def _enter(job: VerifyJob, shape: str, is_checked: bool) -> _Entrant | None:
    """None if its guards refuse the shape."""
    solver = open_solver(job.key.verification)
    signature = solver.signature
    scope = workload_scope(signature, job.key.verification.launch["types"], parse_shape(shape))
    names = (*signature.free_sizes, *(a.name for a in signature.scalars), *signature.options)
    values = {name: scope[name] for name in names}
    suits = map(parse, job.key.verification.launch.get("suits", ()))
    if solver.faults(values) or not all(attempt(each, solver.scope(values)) for each in suits):
        return None
    if (needed := memory_needed(solver, values)) > total_memory():
        raise ProjectError(
            f"verifying {shape} takes {needed >> 30} GiB, more than this machine has"
        )
    entrant = _Entrant(Trial(job, solver, _memo), solver, Case(0, values, is_tuned=True))
    if not is_checked:
        entrant.trial.run(entrant.case)
    return entrant


def _announced(job: RaceJob, name: str, seconds: float, work: Any) -> Any:
    job.announce(f"{culprit_mark(name)}while it was timed, the kernel", seconds)
    try:
        return work()
    except KernmillError as error:
        raise BuildError(f"{culprit_mark(name)}while it was timed, {error}") from None


def _time(job: RaceJob, entrants: Mapping[str, _Entrant]) -> RaceResult:
    first = next(iter(entrants.values()))
    question, expectation = first.trial.pose(first.case)
    needs = (
        each.solver.weakest_alignments(each.case.values).values() for each in entrants.values()
    )
    job.announce("preparing to time", OWN_SECONDS)
    with open_rig(first.trial.device, question, expectation.given, max(map(max, needs))) as rig:
        samplers: dict[str, Sampler] = {}
        for name, entrant in entrants.items():
            seconds = _PATIENCE * job.key.entrants[name].verification.timeout
            watched = functools.partial(_announced, job, name, seconds)
            sampler = watched(functools.partial(rig.sampler, entrant.trial.subject))
            samplers[name] = functools.partial(watched, sampler)
        with Contention() as contention:
            is_watched = first.trial.device.is_host and not job.key.ignores_load
            for name, sampler in samplers.items() if is_watched else ():
                subject = f"{name} on {job.key.shape}" if job.key.shape else name
                samplers[name] = functools.partial(contention.undisturbed, sampler, subject)
            gc.disable()
            try:
                standings = run_heats(samplers, job.key.known)
            finally:
                gc.enable()
            rate = None
            if job.key.wants_copy_rate:
                job.announce("timing a copy", OWN_SECONDS)
                rate = contention.once(lambda: copy_rate(rig)) if is_watched else copy_rate(rig)
    return RaceResult((), standings, rate)


def load_reference(job: Job[Verification, None]) -> Product[None]:
    """Only to learn its files, which a variant that crashes cannot tell."""
    codes = open_reference(job.key.reference, job.key.data).codes
    return Product(None, {}, [path for code in codes for path in code.inputs().read])


def race(job: RaceJob) -> Product[RaceResult]:
    entrants, refusing = {}, []
    for name, entry in job.key.entrants.items():
        try:
            entrant = _enter(_own_job(job, name), job.key.shape, entry.is_checked)
        except ProjectError:
            raise
        except BuildError as error:
            raise BuildError(f"{culprit_mark(name)}{error}", error.log) from None
        if entrant:
            entrants[name] = entrant
        else:
            refusing.append(name)
    is_timed = job.key.is_timed and entrants.keys() - {job.key.known}
    result = _time(job, entrants) if is_timed else RaceResult()
    return Product(result._replace(refusing=refusing))
