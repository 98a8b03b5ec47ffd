"""Finds an LLVM that builds for a target: ROCm's, the system's, or else ziglang's."""

import os
import subprocess
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...errors import MissingToolError
from ...execute.action import Action, Job, Product
from ...execute.runner import Runner
from ...model.targets import Target
from ...util.files import digest_json
from ..c.programs import in_project
from ..c.search import ZIG_REMEDY, on_the_path
from .assembler import run_llvm

_USUAL_ROCM = "/opt/rocm"
_TRIAL = """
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
    clang: Sequence[str]
    linker: Sequence[str]
    label: str = ""
    identity: str = ""

    @property
    def programs(self) -> list[str]:
        return list(dict.fromkeys([self.clang[0], self.linker[0]]))


class AssemblerQuery(NamedTuple):
    clang: Sequence[str]
    linker: Sequence[str]
    target: str
    digests: Sequence[str]  # of its programs


class AssemblerInfo(NamedTuple):
    label: str = ""  # its name and version
    trouble: str | None = None


def examine(job: Job[AssemblerQuery, None]) -> Product[AssemblerInfo]:
    """In a worker: whether it builds a kernel of code object version 5 for the target."""
    target = job.key.target
    with open(f"{job.scratch}/trial.s", "w") as file:
        file.write(_TRIAL.format(".amdhsa_accum_offset 4" * (target != "gfx908")))
    try:
        done = run_llvm(job.key.clang, job.key.linker, job.scratch, "trial.s", target, ())
        version = subprocess.run([*job.key.clang, "--version"], capture_output=True, text=True)
    except OSError as error:
        return Product(AssemblerInfo(trouble=f"cannot run {error.filename}: {error.strerror}"))
    label = version.stdout.partition("\n")[0] or job.key.clang[0]
    if done.returncode:
        cause = next((line for line in done.stdout.splitlines() if "error" in line), "")
        return Product(AssemblerInfo(trouble=f"{label} does not build for {target}: {cause}"))
    return Product(AssemblerInfo(label))


class Toolchains:
    """An instance serves one kernel."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._found: dict[Target, Toolchain] = {}

    def _in_folder(self, folder: str) -> Iterator[Toolchain]:
        clang, linker = (on_the_path(self._runner, f"{folder}/{n}") for n in ("clang", "ld.lld"))
        if clang and linker:
            yield Toolchain(clang, linker)

    def _candidates(self) -> Iterator[Toolchain]:
        """Each is looked for only if those before it will not do."""
        runner = self._runner
        if folder := runner.services.tools.get("amd_llvm"):
            if not (found := [*self._in_folder(folder), *self._in_folder(f"{folder}/bin")]):
                raise MissingToolError(f"amd_llvm is {folder}, which has no clang and ld.lld")
            yield found[0]
            return
        rocm = runner.tracker.variables("ROCM_PATH").get("ROCM_PATH") or _USUAL_ROCM
        yield from self._in_folder(f"{rocm}/llvm/bin")
        for clang in on_the_path(runner, "clang")[:1]:
            yield from self._in_folder(os.path.dirname(os.path.realpath(clang)))
            yield from (Toolchain([clang], [each]) for each in on_the_path(runner, "ld.lld")[:1])
        wheel = runner.tracker.package("ziglang")
        for zig in (*on_the_path(runner, "zig")[:1], *[in_project(f"{wheel}/zig")] * bool(wheel)):
            yield Toolchain([zig, "clang"], [zig, "ld.lld"])

    def _search(self, target: Target) -> Toolchain:
        troubles = []
        for each in self._candidates():
            digests = [*map(self._runner.tracker.digest, each.programs)]
            query = AssemblerQuery(each.clang, each.linker, target.name, digests)
            found = self._runner.ask(Action(examine, query, None)).value
            if found.trouble is None:
                identity = digest_json([digests, found.label])
                return each._replace(label=f"{found.label} ({each.clang[0]})", identity=identity)
            troubles.append(found.trouble)
        self._runner.tracker.inputs_unchanged = False  # no stamp sees a wheel arrive
        trouble = "; ".join(dict.fromkeys(troubles)) or "no clang with an ld.lld was found"
        raise MissingToolError(f"cannot assemble for {target.name}: {trouble}", ZIG_REMEDY)

    def find(self, target: Target) -> Toolchain:
        if target not in self._found:
            self._found[target] = self._search(target)
        return self._found[target]
