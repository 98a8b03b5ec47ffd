"""Times one call of a kernel beside its peers, in a worker."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

import kernmill_runtime
from kernmill_runtime.cuda import gpu
from kernmill_runtime.expressions import parse
from kernmill_runtime.signature import Signature

from ..errors import BuildError
from ..execute.action import Job
from ..model.project import BUNDLE
from ..model.spec import Peer
from ..model.workloads import workload_scope
from ..timing.cpu import CpuTimer
from ..timing.gpu import open_gpu_timer
from ..timing.interleaved_timing import Timing, time_all
from ..timing.timer import Sampler, Timer
from ..util.machine import total_memory
from ..verify.cases import Case
from ..verify.data import Array, as_held
from ..verify.reference import TestCase, open_reference
from ..verify.refills import independent_inputs, shifted
from .agreement import disagreement
from .callers import Caller, KernelCaller, PeerCaller, peer_name
from .frameworks import FRAMEWORKS, Framework, NumPy, Unavailable, open_gpu_framework
from .plan import BenchCase, BenchResult
from .problem import BenchProblem

# A benchmark's shapes are larger than a verification's, and a peer may compile at its first call.
_MIN_TIMEOUT = 120
_MAX_ROUNDS = 15
_SECONDS_PER_CALLER = 0.5

BenchJob = Job[BenchCase, None]

_open_bundle = functools.cache(kernmill_runtime.load)


def _announce(job: BenchJob, activity: str) -> None:
    job.announce(activity, max(job.key.timeout, _MIN_TIMEOUT))


def _problem_without_data(key: BenchCase) -> BenchProblem:
    signature = Signature.from_json(key.signature)
    try:
        scope = workload_scope(signature.given(key.options), key.types, key.shape)
    except BuildError as error:
        raise Unavailable(str(error)) from None
    options = {name: scope[name] for name in signature.options}
    problem = BenchProblem(signature, key.types, options, scope, {})
    if (size := problem.nbytes()) > total_memory() // 2:
        raise Unavailable(f"its arrays take {size / 2**30:,.0f} GiB, too much for this machine")
    return problem


def _with_data(key: BenchCase, problem: BenchProblem) -> BenchProblem:
    case = Case(0, dict(key.shape))
    signature = problem.signature.given(problem.options)
    test_case = TestCase(signature, problem.types, key.data, case, problem.scope)
    reference = open_reference(key.reference, key.data)
    dtypes = {name: each.dtype(problem.types) for name, each in signature.arguments.items()}
    drawn = reference.inputs(test_case)
    given = {
        name: as_held(drawn[name], dtypes[name]).reshape(problem.shape(name)) for name in drawn
    }
    return problem._replace(given=given)


def _other_inputs(key: BenchCase, problem: BenchProblem) -> dict[str, Array]:
    signature = problem.signature.given(problem.options)
    unpacked = [t.name for t in signature.tensors if not t.dtype(problem.types).is_packed]
    names = [name for name in independent_inputs(signature, key.data) if name in unpacked]
    return shifted(problem.given, names)


def _check_peer(
    job: BenchJob, problem: BenchProblem, peer: Peer, wanted: Mapping[str, Array]
) -> tuple[dict[str, Any], PeerCaller | None]:
    """The peer's entry in the results, and its caller if it agrees with the kernel."""
    entry = {"name": peer_name(peer), "framework": peer.framework}
    _announce(job, entry["name"])
    try:
        framework = FRAMEWORKS[peer.framework](job.key.gpu)
        entry["version"] = str(framework.module.__version__)
        framework.require(problem.dtypes)
        caller = PeerCaller(problem, framework, peer)
        difference = disagreement(problem, wanted, caller.results(), job.key.tolerance)
    except Unavailable as error:
        return entry | {"status": "skipped", "note": str(error)}, None
    except BuildError as error:
        return entry | {"status": "failed", "note": str(error)}, None
    if difference:
        return entry | {"status": "differs", "note": difference}, None
    return entry | {"status": "ok"}, caller


def _figures(timing: Timing, problem: BenchProblem, flops: str | None) -> dict[str, float]:
    moved = problem.nbytes("input", "update") + problem.nbytes("output", "update")
    figures = {"us": timing.seconds * 1e6, "noise": timing.spread}
    if flops:
        figures["gflops"] = parse(flops)(problem.scope) / timing.seconds / 1e9
    figures["gbps"] = moved / timing.seconds / 1e9
    return {name: float(f"{value:.5g}") for name, value in figures.items()}


def _sampler(job: BenchJob, timer: Timer, caller: Caller, copies: int) -> Sampler:
    _announce(job, caller.name)
    calls = [caller.timed_call() for _ in range(copies)]
    with caller.running():
        sampler = timer.isolated_sampler(calls)

    def sample() -> float:
        _announce(job, caller.name)
        with caller.running():
            return sampler()

    return sample


def _measure(
    job: BenchJob, problem: BenchProblem, framework: Framework, timer: Timer
) -> dict[str, Any]:
    key = job.key
    problem = _with_data(key, problem)
    ours = KernelCaller(problem, framework, _open_bundle(BUNDLE)[key.kernel], key.variants)
    _announce(job, ours.name)
    wanted = ours.results()
    other_inputs = _other_inputs(key, problem)
    other_results = ours.results_for(other_inputs)
    peers = [_check_peer(job, problem, peer, wanted) for peer in key.peers]
    agreeing = [(entry, caller) for entry, caller in peers if caller]
    callers, copies = [ours, *(each for _, each in agreeing)], timer.copies_needed(problem.nbytes())
    samplers = [_sampler(job, timer, caller, copies) for caller in callers]
    own, *theirs = time_all(samplers, _MAX_ROUNDS, _SECONDS_PER_CALLER * len(callers))
    _announce(job, ours.name)
    after = ours.results_after_timing(other_inputs)
    if difference := disagreement(problem, other_results, after, key.tolerance):
        raise BuildError(
            f"after {ours.name} was timed, {difference} from what it gave before on the same "
            "inputs, so the kernel may keep state between calls"
        )
    for (entry, _), timing in zip(agreeing, theirs, strict=True):
        entry |= _figures(timing, problem, key.flops)
        entry["ratio"] = float(f"{timing.seconds / own.seconds:.4g}")
    figures = _figures(own, problem, key.flops)
    return {"variant": ours.name, **figures, "peers": [entry for entry, _ in peers]}


def _measure_on_its_device(job: BenchJob) -> dict[str, Any]:
    _announce(job, "drawing the data")
    problem, ordinal = _problem_without_data(job.key), job.key.gpu
    if ordinal is None:
        return _measure(job, problem, NumPy(None), CpuTimer())
    framework = open_gpu_framework(ordinal, problem.dtypes)
    with open_gpu_timer(gpu(ordinal)) as timer:
        return _measure(job, problem, framework, timer)


def measure_call(job: BenchJob) -> BenchResult:
    try:
        with np.errstate(all="ignore"):
            return BenchResult(_measure_on_its_device(job))
    except Unavailable as error:
        return BenchResult(skipped=str(error))
    except kernmill_runtime.KernmillError as error:
        raise BuildError(str(error)) from None
