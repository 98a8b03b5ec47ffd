"""Finds NVRTC and nvcc, and queries their versions, targets and headers, in a worker."""

import itertools
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ...errors import BuildError, ProjectError
from ...execute.action import Job, Product
from ..tools.process import run_tool
from ..tools.programs import Programs, candidates, in_project
from .flags import for_nvcc, values_of
from .nvrtc import open_nvrtc
from .request import CudaCompiler

SEARCH_VARIABLES = (
    "CUDA_HOME", "CUDA_PATH", "CUDACXX", "PATH", "PYTHONPATH", "NVCC_CCBIN", "NVCCFLAGS",
)  # fmt: skip
_USUAL_HOME = "/usr/local/cuda"
_MAJOR_VERSIONS = (14, 13, 12)
_ARCH = f"targets/{os.uname().machine}-linux"
_HEADER_FOLDERS = ("include", "include/cccl", f"{_ARCH}/include", f"{_ARCH}/include/cccl")
_VERSIONED_HEADERS = ("cuda_runtime_api.h", "crt/host_config.h", "cuda/std/__cccl/version.h")
# Up to CUDA 12, each wheel has a folder of its own.
_WHEEL_PARTS = ("cuda_nvrtc", "cuda_runtime", "cuda_cccl", "cuda_nvcc")

Toolkit = Sequence[str]  # folders that together hold its bin, lib and include


class ToolkitQuery(NamedTuple):
    nvcc: str | None  # the settings of these names
    cuda_home: str | None
    variables: Mapping[str, str]
    python: str  # whose wheels are searched


class FlagsQuery(NamedTuple):
    flags: Sequence[str]
    nvcc: str | None
    variables: Mapping[str, str]


def _site_folders() -> list[str]:
    return [path for path in dict.fromkeys(sys.path) if os.path.isabs(path) and os.path.isdir(path)]


def _wheels() -> Iterator[Toolkit]:
    for folder in _site_folders():
        yield from ([f"{folder}/nvidia/cu{major}"] for major in _MAJOR_VERSIONS[:-1])
        yield [f"{folder}/nvidia/{part}" for part in _WHEEL_PARTS]


def _dry_run(nvcc: str, flags: Sequence[str], scratch: str) -> tuple[int, str, list[str]]:
    """nvcc's exit status, its output and its steps, with the host compiler that `flags` choose."""
    hosts = [f"-ccbin={host}" for host in values_of(flags, "-ccbin")]
    with open(empty := f"{scratch}/empty.cu", "wb"):
        status, plan = run_tool([nvcc, *hosts, "--dryrun", "-cubin", empty])
    return status, plan, [line[3:] for line in plan.splitlines() if line.startswith("#$ ")]


def _add_host_compiler(programs: Programs, steps: Sequence[str]) -> None:
    host = shlex.split(next(step for step in steps if " -E " in step))[0]
    programs.add_command(host)
    programs.add_command(run_tool([host, "-print-prog-name=cc1plus"])[1].strip())


class _ToolkitSearch:
    def __init__(self, settings: ToolkitQuery, scratch: str) -> None:
        self.programs = Programs()
        self._settings, self._scratch = settings, scratch
        home = settings.cuda_home and os.path.expanduser(settings.cuda_home)
        if home and not self._exists(home):
            raise ProjectError(f"cuda_home is {home}, which does not exist")
        named = [home] if home else filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH")))
        self._named: list[Toolkit] = [[folder] for folder in named]
        self._wheels: list[Toolkit] = [] if home else [*_wheels()]
        self._others: list[Toolkit] = [] if home else [*self._wheels, [_USUAL_HOME]]
        self._home_of_nvcc: list[Toolkit] = []

    def _exists(self, path: str) -> bool:
        self.programs.probed.append(in_project(path))
        return os.path.exists(path)

    def _version_headers(self, folders: Iterable[str]) -> list[str]:
        """Headers come in separate packages, whose versions these files identify."""
        paths = (f"{folder}/{name}" for folder in folders for name in _VERSIONED_HEADERS)
        found = [in_project(path) for path in paths if self._exists(path)]
        self.programs.found += found
        return found

    def _nvcc_candidates(self) -> list[str]:
        def within(toolkits: Sequence[Toolkit]) -> list[str]:
            return [f"{folder}/bin/nvcc" for toolkit in toolkits for folder in toolkit]

        if chosen := self._settings.nvcc:
            return candidates(os.path.expanduser(chosen))
        if self._settings.cuda_home:
            return within(self._named)
        if chosen := os.environ.get("CUDACXX"):
            return candidates(chosen)
        return [*within(self._named), *candidates("nvcc"), *within(self._others)]

    def nvcc(self) -> CudaCompiler | str:
        start = len(self.programs.found)
        path = next(filter(self.programs.add_command, self._nvcc_candidates()), None)
        if path is None:
            name = self._settings.nvcc or os.environ.get("CUDACXX") or "nvcc"
            return f"{name} was not found"
        flags = shlex.split(os.environ.get("NVCCFLAGS", ""))
        status, plan, steps = _dry_run(path, flags, self._scratch)
        values = dict(step.split("=", 1) for step in steps if re.match(r"\w+=", step))
        if status or "_HERE_" not in values:
            last_line = plan.strip().rpartition("\n")[2]
            return f"{path} does not work: {last_line}"
        here = values["_HERE_"]
        self._home_of_nvcc = [[os.path.dirname(here)]] if self._others else []
        front_end = f"{values.get('CICC_PATH', f'{here}/../nvvm/bin')}/cicc"
        ptxas = f"{here}/ptxas" if os.path.exists(f"{here}/ptxas") else "ptxas"
        for program in (f"{here}/nvcc", front_end, ptxas):
            self.programs.add_command(program)
        _add_host_compiler(self.programs, steps)
        libdevice = f"{values.get('NVVMIR_LIBRARY_DIR')}/libdevice.10.bc"
        self.programs.found += filter(self._exists, (libdevice, f"{here}/nvcc.profile"))
        version = re.findall(r"\bV(\d[\d.]*)", run_tool([path, "--version"])[1])
        folders = shlex.split(f"{values.get('INCLUDES', '')} {values.get('SYSTEM_INCLUDES', '')}")
        headers = [each.removeprefix("-I") for each in folders if each != "-isystem"]
        self._version_headers(headers)
        return CudaCompiler(
            label=" ".join(["nvcc", *version[:1], f"({path})"]),
            path=path,
            ptxas=ptxas,
            targets=run_tool([path, "--list-gpu-code"])[1].split(),
            headers=headers,
            programs=self.programs.found[start:],
            major_version=int(version[0].partition(".")[0]) if version else _MAJOR_VERSIONS[1],
            site_folders=_site_folders(),
        )

    def _describe_nvrtc(self, path: str, toolkit: Toolkit) -> CudaCompiler | str:
        try:
            nvrtc = open_nvrtc(path)
        except BuildError as error:
            return str(error)
        self.programs.found += nvrtc.files
        folders = (f"{folder}/{sub}" for folder in toolkit for sub in _HEADER_FOLDERS)
        headers = {os.path.realpath(folder): None for folder in folders if self._exists(folder)}
        return CudaCompiler(
            label=f"NVRTC {'.'.join(map(str, nvrtc.version))} ({path})",
            path=path,
            targets=nvrtc.targets(),
            headers=list(headers),
            programs=[*nvrtc.files, *self._version_headers(headers)],
            major_version=nvrtc.version[0],
            site_folders=_site_folders(),
        )

    def nvrtc(self) -> CudaCompiler | str:
        """Call this after `nvcc`, whose toolkit may have NVRTC. An installed wheel is preferred
        to a toolkit that is only on the PATH."""
        is_chosen = self._settings.nvcc or os.environ.get("CUDACXX")
        pinned = [] if is_chosen else self._wheels
        for toolkit in (*self._named, *pinned, *self._home_of_nvcc, *self._others):
            for sub, major in itertools.product(("lib64", "lib", f"{_ARCH}/lib"), _MAJOR_VERSIONS):
                if self._exists(path := f"{toolkit[0]}/{sub}/libnvrtc.so.{major}"):
                    return self._describe_nvrtc(path, toolkit)
        return "NVRTC was not found"


def find_compilers(job: Job[ToolkitQuery, None]) -> Product[Mapping[str, CudaCompiler | str]]:
    """Returns each compiler by its name, or the reason why it cannot be used."""
    search = _ToolkitSearch(job.key, job.scratch)
    found = {"nvcc": search.nvcc(), "nvrtc": search.nvrtc()}
    return Product(found, read=search.programs.found, probed=search.programs.probed)


def find_flag_inputs(job: Job[FlagsQuery, None]) -> Product[Sequence[str]]:
    """The files that flags name, and the host compiler that a `-ccbin` among them chooses."""
    programs, flags, nvcc = Programs(), job.key.flags, job.key.nvcc
    programs.add_flag_files(for_nvcc(flags))
    if nvcc and (hosts := values_of(flags, "-ccbin")):
        status, _, steps = _dry_run(nvcc, flags, job.scratch)
        if status == 0:
            _add_host_compiler(programs, steps)
        else:  # a compile with nvcc will report it, and NVRTC needs no host compiler
            for host in hosts:
                for place in (host, f"{host}/gcc"):
                    programs.add_command(place)
    return Product(programs.found, read=programs.found, probed=programs.probed)
