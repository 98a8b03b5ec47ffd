"""Runs nvdisasm, cuobjdump and objdump, for `show`."""

import importlib.util
import os
import re
import shutil
import subprocess

from ..errors import BuildError

_SECONDS = 120
# What the C runtime adds to every shared library.
_START_UP = re.compile(r"<((de)?register_tm_clones|__do_global_dtors_aux|frame_dummy|call_weak_fn)")


def _output(program: str, *arguments: str) -> str:
    name = os.path.basename(program)
    try:
        ran = subprocess.run(
            [program, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={**os.environ, "LC_ALL": "C"},
            timeout=_SECONDS,
            encoding="utf-8",
            errors="replace",
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BuildError(f"cannot run {name}: {error}") from None
    if ran.returncode:
        raise BuildError(f"{name} failed: {ran.stderr.strip() or ran.stdout.strip()}")
    return ran.stdout


def _cuda_tool(name: str) -> str:
    """Prefers the copy in Triton's wheel, which knows every GPU that Triton compiles for."""
    triton = importlib.util.find_spec("triton")
    folders = (triton and triton.submodule_search_locations) or []
    path = os.pathsep.join(f"{folder}/backends/nvidia/bin" for folder in folders)
    if found := shutil.which(name, path=path) or shutil.which(name):
        return found
    raise BuildError(f"{name} is neither in Triton's wheel nor on the PATH")


def sass(cubin: str) -> str:
    return _output(_cuda_tool("nvdisasm"), "--print-code", cubin)


def cubin_usage(cubin: str) -> str:
    return _output(_cuda_tool("cuobjdump"), "--dump-resource-usage", cubin)


def cpu_functions(library: str) -> list[str]:
    """Each function's disassembly. GNU's objdump may know only its own machine's code."""
    error = BuildError("objdump is not on the PATH; install binutils")
    section = "__text" if library.endswith(".dylib") else ".text"
    for program in filter(None, map(shutil.which, ("objdump", "llvm-objdump"))):
        try:
            text = _output(program, "-d", "--no-show-raw-insn", "-j", section, library)
        except BuildError as failure:
            error = failure
        else:
            functions = re.split(r"(?m)^(?=[0-9a-f]+ <.*>:$)", text)[1:]
            return [each for each in functions if not _START_UP.search(each.partition("\n")[0])]
    raise error
