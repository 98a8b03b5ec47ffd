"""Assembles and links one source, in a worker."""

import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kernmill_runtime.debug import debug_level, log

from ...emulator.architectures import is_gfx10
from ...emulator.code_object import CodeObject
from ...emulator.errors import CodeObjectError
from ...errors import BuildError
from ...execute.action import COMPILE_LOG, SOURCE, Job, Product, failed
from ...model.artifact import CompileResult
from ...util.files import read_or_none
from ...util.text import encode
from ..tools.process import error_excerpt
from . import limits
from .includes import SourceCopier
from .metadata_checks import AmdLaunch, find_kernel, metadata_errors

# Only the object has a line table, so editing a comment does not change the shipped binary.
CODE_OBJECT, OBJECT = "kernel.hsaco", "kernel.o"
_ASSEMBLER_FLAGS = (
    "-x", "assembler", "-c", "--target=amdgcn-amd-amdhsa", "-mcode-object-version=5",
    "-gdwarf-4", "-fdebug-compilation-dir=.",
)  # fmt: skip
_LINKER_FLAGS = ("-shared", "--no-undefined", "--strip-debug", "--discard-all")
# Other variables, such as CCC_OVERRIDE_OPTIONS, could change the binary without being in its key.
_FORWARDED_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "HOME", "TMPDIR")
_STATED_TARGET = re.compile(r'\.amdgcn_target\s+"amdgcn-amd-amdhsa--(\w+)([^"]*)"')
_STATED_VERSION = re.compile(r"\.amdhsa_code_object_version\s+(\d+)")
_STATED_WAVE32 = re.compile(r"(?m)^\s*\.amdhsa_wavefront_size32\s+(\S+)")
_METADATA_ADVICE = (
    "each kernel needs .name, .symbol, .kernarg_segment_size, .kernarg_segment_align, "
    ".group_segment_fixed_size, .private_segment_fixed_size, .wavefront_size, .sgpr_count, "
    ".vgpr_count and .max_flat_workgroup_size; each argument needs .size, .offset and .value_kind"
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

    @property
    def programs(self) -> list[str]:
        return list(dict.fromkeys([self.clang[0], self.linker[0]]))


@dataclass(frozen=True)
class AmdResult(CompileResult):
    kernels: Sequence[limits.AmdKernel] = ()  # for each launch


AssembleJob = Job[AssembleKey, LlvmCommands]


def run_llvm(
    llvm: LlvmCommands, folder: str, source: str, target: str, flags: Sequence[str]
) -> subprocess.CompletedProcess[str]:
    """Assembles and links. Returns the last step that ran, with the output of all steps."""
    steps = (
        [*llvm.clang, *_ASSEMBLER_FLAGS, f"-mcpu={target}", *flags, source, "-o", OBJECT],
        [*llvm.linker, *_LINKER_FLAGS, OBJECT, "-o", CODE_OBJECT],
    )
    environment = {name: os.environ[name] for name in _FORWARDED_VARIABLES if name in os.environ}
    output = ""
    for program, *arguments in steps:
        command = [os.path.abspath(program), *arguments]
        if debug_level():
            log(shlex.join(command))
        done = subprocess.run(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", errors="replace",
        )  # fmt: skip
        done.stdout = output = output + done.stdout
        if done.returncode:
            break
    return done


def _clean_log(output: str) -> str:
    output = re.sub(r"(?m)^Included from .*\n", "", output).replace("<not found> ", "")
    return output.strip()


def _failure(done: subprocess.CompletedProcess[str]) -> BuildError:
    output = _clean_log(done.stdout)
    shown = error_excerpt(output, "error") or [f"LLVM exited with status {done.returncode}"]
    if "invalid HSA metadata" in shown[0]:
        shown.append(_METADATA_ADVICE)
    return BuildError("\n".join(shown), f"{shlex.join(done.args)}\n{output}")


def _check_result(job: AssembleJob, text: str, files: dict[str, bytes]) -> AmdResult:
    try:
        code = CodeObject(files[CODE_OBJECT])
    except CodeObjectError as error:
        raise BuildError(f"{SOURCE}: {error}") from None
    kernels, resources, rejections = [], [], list[str]()
    # GFX10 gives a wave all SGPRs, whatever its descriptor says.
    declared = {} if is_gfx10(job.key.target) else limits.declared_sgprs(text)
    for expected in job.key.launches:
        kernel = find_kernel(code, expected)
        if expected.parameters is not None and (why := next(metadata_errors(kernel, expected), "")):
            raise BuildError(why)
        sgprs = declared.get(kernel.name, kernel.registers.scalar)
        kernels.append(limits.describe(code, kernel, sgprs))
        used = limits.resources_of(code, kernel, expected.block, expected.shared)
        resources.append({**used, **expected.figures})
        rejections += limits.rejections(expected, kernels[-1], job.key.target)
    return AmdResult(kernels, resources=resources, rejected=next(iter(rejections), None))


def assemble(job: AssembleJob) -> Product[AmdResult]:
    key, copies = job.key, SourceCopier(job.scratch, job.key.include)
    inputs = copies.read, copies.probed
    try:
        source = copies.add_source(job.sources[0])
    except BuildError as error:
        return failed(error, *inputs)
    code = "\n".join(copies.texts)
    declared = dict(_STATED_TARGET.findall(code))  # several, if .if chooses among them
    if declared and key.target not in declared:
        reason = f"is written for {next(iter(declared))}, as its .amdgcn_target says"
        return Product(AmdResult(rejected=reason), {}, *inputs)
    if excess := limits.declared_excess(code, key.target):
        return Product(AmdResult(rejected=excess), {}, *inputs)
    target = key.target + declared.get(key.target, "")  # with features, such as :xnack-
    flags = [f"-mcode-object-version={each}" for each in _STATED_VERSION.findall(code)[:1]]
    if set(_STATED_WAVE32.findall(code)) == {"0"}:  # lane masks are then spelled as pairs
        flags.append("-mwavefrontsize64")
    done = run_llvm(job.local_paths, job.scratch, source, target, [*flags, *key.flags])
    if done.returncode < 0 or (done.returncode and "error" not in done.stdout):
        raise _failure(done)  # it may not recur, so it is not cached
    if done.returncode and (excess := limits.reported_excess(done.stdout, key.target)):
        return Product(AmdResult(rejected=excess), {}, *inputs)
    if done.returncode:
        return failed(_failure(done), *inputs)
    files = {name: read_or_none(f"{job.scratch}/{name}") or b"" for name in (CODE_OBJECT, OBJECT)}
    if warnings := _clean_log(done.stdout):
        files[COMPILE_LOG] = encode(warnings.replace(SOURCE, "rendered source") + "\n")
    try:
        return Product(_check_result(job, code, files), files, *inputs)
    except BuildError as error:
        return failed(error, *inputs)


def reject(job: Job[str, None]) -> Product[AmdResult]:
    """The compile action of a variant that has no code. The key is the reason."""
    return Product(AmdResult(rejected=job.key))
