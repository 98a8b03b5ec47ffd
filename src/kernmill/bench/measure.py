"""Times one call of a kernel beside its peers, in a worker."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

import kernmill_runtime
from kernmill_runtime.dtypes import DTYPES
from kernmill_runtime.expressions import parse
from kernmill_runtime.signature import Signature

from ..errors import BuildError
from ..execute.action import Job
from ..model.project import BUNDLE
from ..model.spec import Peer
from ..model.workloads import workload_scope
from ..util.machine import total_memory
from ..verify.cases import Case
from ..verify.data import Array, as_held
from ..verify.reference import TestCase, open_reference
from .agreement import disagreement
from .clocks import Clock, CpuClock, GpuClock, Timing, time_in_turns
from .contenders import BenchProblem, KernelContender, Rival, peer_name
from .frameworks import FRAMEWORKS, Framework, NumPy, Unavailable, open_gpu_framework
from .plan import BenchKey, BenchResult

# A benchmark's shapes are larger than a verification's, and a peer may compile at its first call.
_LEAST_TIMEOUT = 120

_open_bundle = functools.cache(kernmill_runtime.load)


def _announce(job: Job[BenchKey, None], activity: str) -> None:
    job.announce(activity, max(job.key.timeout, _LEAST_TIMEOUT))


def _bytes(problem: BenchProblem, *roles: str) -> int:
    sizes = (
        math.prod(problem.shape(name)) * DTYPES[problem.dtype(name)].size
        for name in problem.tensors(*roles)
    )
    return int(sum(sizes))


def _pose(key: BenchKey) -> BenchProblem:
    """Without its data."""
    signature = Signature.from_json(key.signature)
    try:
        scope = workload_scope(signature.given(key.options), key.types, key.shape)
    except BuildError as error:
        raise Unavailable(str(error)) from None
    options = {name: scope[name] for name in signature.options}
    problem = BenchProblem(signature, key.types, options, scope, {})
    if (size := _bytes(problem, "input", "output", "update")) > total_memory() // 2:
        raise Unavailable(f"its arrays take {size / 2**30:,.0f} GiB, too much for this machine")
    return problem


def _draw(key: BenchKey, problem: BenchProblem) -> BenchProblem:
    case = Case(0, dict(key.shape))
    signature = problem.signature.given(problem.options)
    question = TestCase(signature, problem.types, key.data, case, problem.scope)
    reference = open_reference(key.reference, key.data)
    dtypes = {name: each.dtype(problem.types) for name, each in signature.arguments.items()}
    drawn = reference.inputs(question)
    given = {
        name: as_held(drawn[name], dtypes[name]).reshape(problem.shape(name)) for name in drawn
    }
    return problem._replace(given=given)


def _enter(
    job: Job[BenchKey, None], problem: BenchProblem, peer: Peer, wanted: Mapping[str, Array]
) -> tuple[dict[str, Any], Rival | None]:
    """The peer's entry in the results, and the peer itself if it is to be timed."""
    entry = {"name": peer_name(peer), "framework": peer.framework}
    _announce(job, entry["name"])
    try:
        framework = FRAMEWORKS[peer.framework](job.key.gpu)
        entry["version"] = str(framework.module.__version__)
        framework.require(problem.dtypes)
        rival = Rival(problem, framework, peer)
        difference = disagreement(problem, wanted, rival.results(), job.key.tolerance)
    except Unavailable as error:
        return entry | {"status": "skipped", "note": str(error)}, None
    except BuildError as error:
        return entry | {"status": "failed", "note": str(error)}, None
    if difference:
        return entry | {"status": "differs", "note": difference}, None
    return entry | {"status": "ok"}, rival


def _figures(timing: Timing, problem: BenchProblem, flops: str | None) -> dict[str, float]:
    moved = _bytes(problem, "input", "update") + _bytes(problem, "output", "update")
    figures = {"us": timing.seconds * 1e6, "noise": timing.noise}
    if flops:
        figures["gflops"] = parse(flops)(problem.scope) / timing.seconds / 1e9
    figures["gbps"] = moved / timing.seconds / 1e9
    return {name: float(f"{value:.5g}") for name, value in figures.items()}


def _measure(job: Job[BenchKey, None]) -> dict[str, Any]:
    key = job.key
    _announce(job, "drawing the data")
    problem = _pose(key)
    framework: Framework
    clock: Clock
    if key.gpu is None:
        framework, clock = NumPy(None), CpuClock()
    else:
        framework = open_gpu_framework(key.gpu, problem.dtypes)
        clock = GpuClock(framework)
    problem = _draw(key, problem)
    ours = KernelContender(problem, framework, _open_bundle(BUNDLE)[key.kernel], key.variants)
    _announce(job, ours.name)
    wanted = ours.results()
    entered = [_enter(job, problem, peer, wanted) for peer in key.peers]
    rivals = [(entry, rival) for entry, rival in entered if rival]
    contenders = [ours, *(rival for _, rival in rivals)]
    own, *theirs = time_in_turns(clock, contenders, functools.partial(_announce, job))
    for (entry, _), timing in zip(rivals, theirs, strict=True):
        entry |= _figures(timing, problem, key.flops)
        entry["ratio"] = float(f"{timing.seconds / own.seconds:.4g}")
    figures = _figures(own, problem, key.flops)
    return {"variant": ours.name, **figures, "peers": [entry for entry, _ in entered]}


def measure_call(job: Job[BenchKey, None]) -> BenchResult:
    try:
        with np.errstate(all="ignore"):
            return BenchResult(_measure(job))
    except Unavailable as error:
        return BenchResult(skipped=str(error))
    except kernmill_runtime.KernmillError as error:
        raise BuildError(str(error)) from None
