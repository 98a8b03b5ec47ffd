"""Assembles and links one source, in a worker."""

import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kernmill_runtime.debug import debug_level, log

from ...emulator.code_object import CodeObject
from ...emulator.errors import CodeObjectError
from ...errors import BuildError
from ...execute.action import COMPILE_LOG, SOURCE, Job, Product, failed
from ...model.artifact import CompileResult
from ...util.files import read_or_none
from ...util.text import encode
from ..tools.process import error_excerpt
from . import limits
from .includes import Copies
from .metadata_checks import AmdLaunch, check_kernel, find_kernel
from .resources import resources_of

# Only the object has a line table, so that no comment changes what ships.
CODE_OBJECT, OBJECT = "kernel.hsaco", "kernel.o"
_ASSEMBLING = (
    "-x", "assembler", "-c", "--target=amdgcn-amd-amdhsa", "-mcode-object-version=5",
    "-gdwarf-4", "-fdebug-compilation-dir=.",
)  # fmt: skip
_LINKING = ("-shared", "--no-undefined", "--strip-debug", "--discard-all")
# Others, such as CCC_OVERRIDE_OPTIONS, could change the binary without being in its key.
_PASSED = ("PATH", "LD_LIBRARY_PATH", "HOME", "TMPDIR")
_STATED_TARGET = re.compile(r'\.amdgcn_target\s+"amdgcn-amd-amdhsa--(\w+)([^"]*)"')
_STATED_VERSION = re.compile(r"\.amdhsa_code_object_version\s+(\d+)")
_OF_A_KERNEL = (
    ".name, .symbol, .kernarg_segment_size, .kernarg_segment_align, .group_segment_fixed_size, "
    ".private_segment_fixed_size, .wavefront_size, .sgpr_count, .vgpr_count and "
    ".max_flat_workgroup_size"
)


class AssembleKey(NamedTuple):
    LLVM: str  # its identity
    target: str
    flags: Sequence[str]
    include: Sequence[str]  # the source's own folder first; empty for a generated source
    launches: Sequence[AmdLaunch]


class LlvmCommands(NamedTuple):
    clang: Sequence[str]
    linker: Sequence[str]


@dataclass(frozen=True)
class AmdResult(CompileResult):
    kernels: Sequence[limits.AmdKernel] = ()  # for each launch


AssembleJob = Job[AssembleKey, LlvmCommands]


def run_llvm(
    clang: Sequence[str],
    linker: Sequence[str],
    folder: str,
    source: str,
    target: str,
    flags: Sequence[str],
) -> subprocess.CompletedProcess[str]:
    """The last step that ran, with what all of them said."""
    steps = (
        [*clang, *_ASSEMBLING, f"-mcpu={target}", *flags, source, "-o", OBJECT],
        [*linker, *_LINKING, OBJECT, "-o", CODE_OBJECT],
    )
    environment, said = {name: os.environ[name] for name in _PASSED if name in os.environ}, ""
    for program, *arguments in steps:
        command = [os.path.abspath(program), *arguments]
        if debug_level():
            log(shlex.join(command))
        done = subprocess.run(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", errors="replace",
        )  # fmt: skip
        done.stdout = said = said + done.stdout
        if done.returncode:
            break
    return done


def _readable(said: str) -> str:
    said = re.sub(r"(?m)^Included from .*\n", "", said).replace("<not found> ", "")
    return said.strip()


def _failure(done: subprocess.CompletedProcess[str]) -> BuildError:
    output = _readable(done.stdout)
    shown = error_excerpt(output, "error") or [f"LLVM exited with status {done.returncode}"]
    if "invalid HSA metadata" in shown[0]:
        shown.append(f"each kernel needs {_OF_A_KERNEL}; each argument .size, .offset, .value_kind")
    return BuildError("\n".join(shown), f"{shlex.join(done.args)}\n{output}")


def _judge(job: AssembleJob, text: str, files: dict[str, bytes]) -> AmdResult:
    try:
        code = CodeObject(files[CODE_OBJECT])
    except CodeObjectError as error:
        raise BuildError(f"{SOURCE}: {error}") from None
    kernels, resources, rejections = [], [], list[str]()
    stated = limits.descriptors_in(text)
    for demanded in job.key.launches:
        kernel = find_kernel(code, demanded)
        if demanded.parameters is not None:
            check_kernel(kernel, demanded)
        kernels.append(limits.describe(code, kernel, stated.get(kernel.name, "")))
        used = resources_of(code, kernel, demanded.block, demanded.shared)
        resources.append({**used, **demanded.figures})
        rejections += limits.rejections(demanded, kernels[-1], job.key.target)
    return AmdResult(kernels, resources=resources, rejected=next(iter(rejections), None))


def _build(job: AssembleJob, copies: Copies) -> tuple[AmdResult, dict[str, bytes]] | BuildError:
    """Raises what is sure to recur, and returns what may not."""
    key, source = job.key, "source.s"
    if key.include:
        copies.add(source, job.sources[0], SOURCE, key.include[0])
    else:
        copies.add_generated(source, job.sources[0], SOURCE)
    code, target = "\n".join(copies.texts), key.target
    stated = _STATED_TARGET.findall(code)  # several, if .if chooses among them
    if stated and target not in dict(stated):
        return AmdResult(rejected=f"is written for {stated[0][0]}, as its .amdgcn_target says"), {}
    if excess := limits.declared_excess(code, target):
        return AmdResult(rejected=excess), {}
    target += dict(stated).get(target, "")  # features, such as :xnack-
    flags = [f"-mcode-object-version={each}" for each in _STATED_VERSION.findall(code)[:1]]
    done = run_llvm(*job.local_paths, job.scratch, source, target, [*flags, *key.flags])
    if done.returncode < 0 or (done.returncode and "error" not in done.stdout):
        return _failure(done)
    if done.returncode and (excess := limits.reported_excess(done.stdout, key.target)):
        return AmdResult(rejected=excess), {}
    if done.returncode:
        raise _failure(done)
    files = {name: read_or_none(f"{job.scratch}/{name}") or b"" for name in (CODE_OBJECT, OBJECT)}
    if warnings := _readable(done.stdout):
        files[COMPILE_LOG] = encode(warnings.replace(SOURCE, "rendered source") + "\n")
    return _judge(job, code, files), files


def assemble(job: AssembleJob) -> Product[AmdResult]:
    copies = Copies(job.scratch, job.key.include)
    try:
        built = _build(job, copies)
    except BuildError as error:
        return failed(error, copies.read, copies.probed)
    if isinstance(built, BuildError):
        raise built
    return Product(*built, copies.read, copies.probed)


def reject(job: Job[str, None]) -> Product[AmdResult]:
    """Compiles a variant that has no code. The key is the reason."""
    return Product(AmdResult(rejected=job.key))
