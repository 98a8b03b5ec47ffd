"""Compiles one CUDA source in a worker, with NVRTC, or with nvcc if NVRTC fails."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...errors import BuildError
from ...execute.action import CALL, COMPILE_LOG, Job, Product, failed, source_mark
from ...model.artifact import CompileResult
from ...model.targets import find_target
from ...util.text import encode
from ..cuda_versions import cuda_versions
from ..sass import early_start_hazard
from ..tools.process import error_excerpt
from . import composites, launches
from .functions import (
    CudaFunction,
    CudaLaunch,
    check_function,
    check_host_dependencies,
    describe_function,
    synchronizes_grid,
    waits_for_earlier_launches,
)
from .layouts import CudaConstant, Layout, argument_layouts, constant_layout
from .nvcc import compile_with_nvcc
from .nvrtc import compile_with_nvrtc
from .packages import MissingHeader, missing_header
from .ptx import UNRESOLVED
from .request import Attempt, CompileRequest, CudaCompiler
from .unit import PRELUDE, address

CUBIN, PTX = "kernel.cubin", "kernel.ptx"
_COMPILERS = {"nvrtc": compile_with_nvrtc, "nvcc": compile_with_nvcc}
REMEDIES = {
    "nvrtc": "pip install 'kernmill[cuda]'",
    "nvcc": "pip install 'kernmill[cuda]' nvidia-cuda-nvcc",
}
_TOO_MUCH_SHARED = re.compile(r"uses too much shared data \((0x\w+) bytes, (0x\w+) max\)")
_HOST_CODE = re.compile(
    r"not open source|host function|undefined|launch|has no member|namespace name"
)
_NEEDS_OTHER_TARGET = re.compile(r"not supported on \.target|requires \.target")
_NO_CLUSTERS = "__cluster_dims__ is not supported for this GPU architecture"
_PTXAS_REPORT = re.compile(
    r"(?m)^(ptxas info|ptxas +\. | +\d+ bytes stack frame|\d+ .* detected in).*\n?"
)


class CudaKey(NamedTuple):
    compiler: str  # the digest of all programs that may run
    compilers_to_try: Sequence[str]
    target: str
    flags: Sequence[str]
    include: Sequence[str]
    launches: Sequence[CudaLaunch]
    constants: Sequence[CudaConstant]
    NVCCFLAGS: Sequence[str]
    variables: Mapping[str, str]


@dataclass(frozen=True)
class CudaResult(CompileResult):
    functions: Sequence[CudaFunction] = ()  # for each launch
    cuda: Mapping[str, str] | None = None  # as `cuda_versions` gives it
    arguments: Sequence[Sequence[Layout]] = ()  # for each launch; none without structs or enums
    constants: Sequence[Layout] = ()


CudaJob = Job[CudaKey, Mapping[str, CudaCompiler]]


def _clean_log(log: str) -> str:
    """Writes locations as file:line, like other compilers, and drops ptxas's statistics."""
    log = re.sub(r"(?m)^(\S.*?)\((\d+)\): ", r"\1:\2: ", _PTXAS_REPORT.sub("", log))
    return log.replace("__nv_name_map", CALL).strip()


def _entry_error(line: str) -> str:
    if asserted := re.search(r'static assertion failed with "(.*)"', line):
        return f"{CALL}: {asserted[1]}"
    if (own := re.match(rf"{CALL}:(\d+): (.*)", line)) and int(own[1]) >= composites.FIRST_LINE:
        return f"{CALL}: {own[2]}"
    if "kernmill_choose" in line:
        return (
            f"{CALL}: `entry` names a template or an overloaded function, and no instance takes "
            "exactly the config's types; give the template's arguments, or cast in `call`"
        )
    if re.search("kernmill|_name_map|in device code", line):
        return f"{CALL}: `entry` names something other than a __global__ function"
    return f"{line}\nset `entry` to the name of the __global__ function"


def _failure(attempts: Mapping[str, Attempt], missing: MissingHeader | None = None) -> BuildError:
    log = _clean_log([*attempts.values()][-1].log)
    shown = error_excerpt(log, "error|fatal") or ["the compiler failed and printed nothing"]
    if shown[0].startswith(CALL):  # what follows would quote generated code
        shown = [_entry_error(shown[0])]
    if "nvcc" not in attempts and "\ufeff" in "".join(shown[:2]):
        shown[1:] = ["NVRTC refuses a byte order mark in a header; remove it, or use nvcc"]
    if _NEEDS_OTHER_TARGET.search(shown[0]):
        shown.append("it may need a later target, or one that ends in `a`, such as sm_90a")
    if missing:
        shown[1:] = [f"{missing.name} is one of NVIDIA's headers: pip install {missing.package}"]
    elif "nvcc" not in attempts and UNRESOLVED.search(shown[0]):
        shown.append(f"if only other kernels call it, nvcc can build this one: {REMEDIES['nvcc']}")
    elif "nvcc" not in attempts and not shown[0].startswith(CALL) and _HOST_CODE.search(shown[0]):
        shown.append("NVRTC cannot compile host code; set `compiler: nvcc`, or install nvcc:")
        shown.append(REMEDIES["nvcc"])
    logs = (f"{each.command}\n{_clean_log(each.log)}\n" for each in attempts.values())
    return BuildError("\n".join(shown), "\n".join(logs))


def _is_cooperative(expected: CudaLaunch, symbol: str, ptx: str) -> bool:
    return synchronizes_grid(symbol, ptx) if expected.cooperative is None else expected.cooperative


def _hazards(job: CudaJob, attempt: Attempt) -> dict[str, str | None]:
    """For each function that is meant to start early, why it cannot, or None if it can."""
    return {
        symbol: early_start_hazard(attempt.cubin, symbol, job.key.target)
        for expected, symbol in zip(job.key.launches, attempt.symbols, strict=True)
        if expected.may_start_early and waits_for_earlier_launches(symbol, attempt.ptx)
        if not _is_cooperative(expected, symbol, attempt.ptx)
    }


def _with_loads_after_the_wait(
    job: CudaJob, compiler: str, request: CompileRequest, first: Attempt
) -> Attempt:
    """Compiles again without `__restrict__`, if that is what keeps a function from starting early.

    `__restrict__` lets the compiler treat an input as constant, and load it before
    griddepcontrol.wait.
    """
    if not any(_hazards(job, first).values()):
        return first
    second = _COMPILERS[compiler](request._replace(text=f"#define __restrict__\n{request.text}"))
    if not second.is_deterministic and not second.cubin:
        raise _failure({compiler: second})
    return second if second.cubin and not any(_hazards(job, second).values()) else first


def _check_result(
    job: CudaJob, text: str, attempt: Attempt, compiler: str
) -> tuple[CudaResult, dict[str, bytes]]:
    """Checks each function against its launch, and raises BuildError on a mismatch."""
    target, functions, rejections = find_target(job.key.target), [], list[str]()
    hazards, log = _hazards(job, attempt), attempt.log
    constants = [constant_layout(*each, attempt.ptx) for each in enumerate(job.key.constants)]
    for expected, symbol in zip(job.key.launches, attempt.symbols, strict=True):
        function = describe_function(expected.entry, symbol, attempt.ptx, attempt.log)
        function = function._replace(is_cooperative=_is_cooperative(expected, symbol, attempt.ptx))
        functions.append(function._replace(starts_early=symbol in hazards and not hazards[symbol]))
        if hazard := hazards.get(symbol):
            log += f"\nwarning: {expected.entry} does not start early, because {hazard}"
        check_function(functions[-1], expected)
        check_host_dependencies(symbol, text, attempt.ptx, expected, [c.symbol for c in constants])
        rejections += launches.rejections(expected, functions[-1], target)
    resources = [
        {"registers": f.registers, "spilled": f.spilled, "stack": f.stack, "shared": f.shared}
        for f in functions
    ]
    cuda, rejected = cuda_versions(attempt.cubin, attempt.ptx), next(iter(rejections), None)
    arguments = [
        [*argument_layouts(number, each, attempt.ptx)] if each.composites else []
        for number, each in enumerate(job.key.launches)
    ]
    result = CudaResult(
        functions,
        cuda,
        arguments,
        constants,
        rejected=rejected,
        resources=resources,
        compiler=compiler,
    )
    files = {CUBIN: attempt.cubin, PTX: encode(attempt.ptx)}
    if warnings := _clean_log(log):
        files[COMPILE_LOG] = encode(re.sub(r"<(source( \d+)?)>", r"rendered \1", warnings) + "\n")
    return result, files


def _try_compilers(job: CudaJob, request: CompileRequest) -> dict[str, Attempt]:
    attempts: dict[str, Attempt] = {}
    for name in job.key.compilers_to_try:
        attempts[name] = last = _COMPILERS[name](request._replace(tool=job.local_paths[name]))
        # Trying the next compiler after a transient error would make the binary nondeterministic.
        if last.cubin or not last.is_deterministic or _TOO_MUCH_SHARED.search(last.log):
            break
    return attempts


def _compile(job: CudaJob, request: CompileRequest) -> tuple[CompileRequest, dict[str, Attempt]]:
    """Returns the last request and the attempts at it. A package's folder is searched only once a
    header is missing, so that installing a package changes no binary that built without it."""
    while True:
        attempts = _try_compilers(job, request)
        name, last = [*attempts.items()][-1]
        request = request._replace(tool=job.local_paths[name])
        if last.cubin or not (missing := missing_header(last.log, request.tool)):
            return request, attempts
        if missing.installed_in is None:  # not cached, since installing the package must help
            raise _failure(attempts, missing)
        if missing.installed_in in request.package_folders:
            return request, attempts
        request = request._replace(package_folders=[*request.package_folders, missing.installed_in])


def compile_module(job: CudaJob) -> Product[CudaResult]:
    key, target = job.key, find_target(job.key.target)
    for expected in key.launches:
        if reason := launches.missing_feature(expected, target):
            return Product(CudaResult(rejected=reason))
    sources = enumerate(job.sources)
    marked = (f'#line 1 "{source_mark(number)}"\n{source}' for number, source in sources)
    has_composites = key.constants or any(each.composites for each in key.launches)
    preludes = (PRELUDE, composites.PRELUDE) if has_composites else (PRELUDE,)
    text = "".join([*(f"{each}\n" for each in preludes), *marked])
    entries = [address(number, each.entry) for number, each in enumerate(key.launches)]
    common = text, entries, target.name, key.include, [*key.NVCCFLAGS, *key.flags]
    first = CompileRequest(job.local_paths[key.compilers_to_try[0]], *common, job.scratch)
    request, attempts = _compile(job, first)
    name, last = [*attempts.items()][-1]
    read = sorted({path for attempt in attempts.values() for path in attempt.read})
    probed = sorted({path for each in attempts.values() for path in each.probed} - set(read))
    if excess := _TOO_MUCH_SHARED.search(last.log):
        wanted, most = (f"{int(number, 16):,}" for number in excess.groups())
        reason = f"needs {wanted} bytes of static shared memory, and {target.name} has {most}"
        return Product(CudaResult(rejected=reason), {}, read, probed)
    if not last.cubin and _NO_CLUSTERS in last.log:
        return Product(CudaResult(rejected=launches.without_clusters(target)), {}, read, probed)
    if not last.cubin and not last.is_deterministic:
        raise _failure(attempts)
    if not last.cubin:
        return failed(_failure(attempts), read, probed)
    last = _with_loads_after_the_wait(job, name, request, last)
    try:
        return Product(*_check_result(job, text, last, name), read, probed)
    except BuildError as error:
        return failed(error, read, probed)
