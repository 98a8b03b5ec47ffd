"""Finds an LLVM that builds for a target: ROCm's, the system's, or else ziglang's."""

import os
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ...emulator.architectures import accumulation_of
from ...errors import MissingToolError
from ...execute.action import Action, Job, Product
from ...execute.runner import Runner
from ...model.targets import Target
from ...util.files import digest_json
from ..tools.programs import ZIG_REMEDY, find_executables, zig_from_wheel
from .assembler import LlvmCommands, run_llvm

_USUAL_ROCM = "/opt/rocm"
_TEST_KERNEL = """
.globl trial
.p2align 8
trial: s_endpgm
.rodata
.p2align 6
.amdhsa_kernel trial
.amdhsa_next_free_vgpr 8
.amdhsa_next_free_sgpr 8
.amdhsa_kernarg_size 0
.amdhsa_uses_dynamic_stack 0
{}
.end_amdhsa_kernel
"""


class Toolchain(NamedTuple):
    commands: LlvmCommands
    label: str
    identity: str


class AssemblerQuery(NamedTuple):
    commands: LlvmCommands
    target: str
    digests: Sequence[str]  # of its programs


class AssemblerInfo(NamedTuple):
    label: str = ""  # its name and version
    trouble: str | None = None


def query_assembler(job: Job[AssemblerQuery, None]) -> Product[AssemblerInfo]:
    """Tests, in a worker, whether it builds a kernel of code object version 5 for the target."""
    commands, target, _ = job.key
    is_unified = accumulation_of(target) == "unified"
    source = _TEST_KERNEL.format(".amdhsa_accum_offset 4" if is_unified else "")
    Path(job.scratch, "trial.s").write_text(source, encoding="ascii")
    try:
        done = run_llvm(commands, job.scratch, "trial.s", target, ())
        version = subprocess.run([*commands.clang, "--version"], capture_output=True, text=True)
    except OSError as error:
        return Product(AssemblerInfo(trouble=f"cannot run {error.filename}: {error.strerror}"))
    label = version.stdout.partition("\n")[0] or commands.clang[0]
    if done.returncode:
        cause = next((line for line in done.stdout.splitlines() if "error" in line), "")
        return Product(AssemblerInfo(trouble=f"{label} does not build for {target}: {cause}"))
    return Product(AssemblerInfo(label))


def _in_folder(runner: Runner, folder: str) -> Iterator[LlvmCommands]:
    clang, linker = (find_executables(runner, f"{folder}/{name}") for name in ("clang", "ld.lld"))
    if clang and linker:
        yield LlvmCommands(clang, linker)


def _candidates(runner: Runner) -> Iterator[LlvmCommands]:
    """In order of preference. A later one is looked for only if the earlier ones fail."""
    if folder := runner.services.tools.get("amd_llvm"):
        if not (found := [*_in_folder(runner, folder), *_in_folder(runner, f"{folder}/bin")]):
            raise MissingToolError(f"amd_llvm is {folder}, which has no clang and ld.lld")
        yield found[0]
        return
    rocm = runner.tracker.variables("ROCM_PATH").get("ROCM_PATH") or _USUAL_ROCM
    yield from _in_folder(runner, f"{rocm}/llvm/bin")
    for clang in find_executables(runner, "clang")[:1]:
        yield from _in_folder(runner, os.path.dirname(os.path.realpath(clang)))
        yield from (LlvmCommands([clang], [ld]) for ld in find_executables(runner, "ld.lld")[:1])
    for zig in (*find_executables(runner, "zig")[:1], *zig_from_wheel(runner)):
        yield LlvmCommands([zig, "clang"], [zig, "ld.lld"])


def find_toolchain(runner: Runner, target: Target) -> Toolchain:
    troubles = []
    for each in _candidates(runner):
        digests = [*map(runner.tracker.digest, each.programs)]
        query = AssemblerQuery(each, target.name, digests)
        found = runner.ask(Action(query_assembler, query, None)).value
        if found.trouble is None:
            identity = digest_json([digests, found.label])
            return Toolchain(each, f"{found.label} ({each.clang[0]})", identity)
        troubles.append(found.trouble)
    runner.tracker.inputs_unchanged = False  # a wheel may be installed before the next build
    trouble = "; ".join(dict.fromkeys(troubles)) or "no clang with an ld.lld was found"
    raise MissingToolError(f"cannot assemble for {target.name}: {trouble}", ZIG_REMEDY)
