"""Compiles one translation unit to a shared library, in a worker."""

import os
import re
import shlex

from ...errors import BuildError
from ...store.files import read_or_none
from ...text import encode
from ...workers.action import COMPILE_LOG, SOURCE, Job, Product
from ...workers.pool import describe_exit
from .headers import parse_linker_rule, parse_rule, shadows
from .platforms import platform_of
from .programs import in_project
from .toolchain import run_tool

_SHOWN_LINES = 12
_PASSING = re.compile("fatal error|internal compiler error|memory|No space|Killed|Input/output")


def _first_errors(output: str) -> list[str]:
    lines = output.splitlines()
    first = next((n for n, line in enumerate(lines) if re.search(r"\berror: ", line)), 0)
    if lines and re.search("ld returned|linker command failed", lines[first]):
        first = 0
    shown = lines[first : first + _SHOWN_LINES]
    return shown + ["..."] * (len(lines) > first + _SHOWN_LINES)


def _listed(path: str) -> str:
    content = read_or_none(path)
    if not content:
        raise BuildError("the compiler did not list the files that it read; it must support -MD")
    return os.fsdecode(content)


def _lasting(job: Job, paths: list[str]) -> list[str]:
    temporary = (f"{os.path.dirname(job.scratch)}/", "<")
    named = dict.fromkeys(map(in_project, dict.fromkeys(paths)))
    return [path for path in named if not path.startswith(temporary)]


def _headers(job: Job, listing: str) -> tuple[list[str], list[str]]:
    """Those that were read, and the places where others would have been."""
    headers = _lasting(job, parse_rule(_listed(listing)))
    folders = job.parts["include"], job.places["toolchain"]["header_folders"]
    return headers, sorted(shadows(job.places["source"], headers, *folders))


def compile_library(job: Job) -> Product:
    toolchain, scratch = job.places["toolchain"], job.scratch
    platform = platform_of(job.parts["system"])
    # As deep as the original, so that `#include "../x.h"` finds no stranger's file up there.
    *parents, name = job.parts["file name"].split("/")
    nest = scratch + "/_" * len(parents)
    source = f"{nest}/{name}"
    os.makedirs(nest, exist_ok=True)
    with open(source, "wb") as file:
        file.write(encode(job.places["source"]))
    library = f"{scratch}/{platform.library}"
    headers_file, libraries_file = f"{scratch}/cc.d", f"{scratch}/ld.d"
    as_c = [source] if source.endswith(".c") else ["-x", "c", source, "-x", "none"]
    command = [
        *toolchain["command"],
        *(f"-I{folder}" for folder in job.parts["include"]),
        *as_c,
        *job.places["flags"],  # after the source, where libraries have to stand
        *("-o", library, *platform.link_flags),
        *[f"-ffile-prefix-map={os.getcwd()}=."] * ("=" not in os.getcwd()),
        f"-ffile-prefix-map={nest}/=",
        *("-MD", "-MF", headers_file, "-MT", platform.library),
        *[f"-Wl,--dependency-file={libraries_file}"] * toolchain["lists_libraries"],
    ]
    status, output = run_tool(command)
    output = output.replace(source, SOURCE)
    content = read_or_none(library) or b""
    if status != 0 or not platform.is_whole(content):
        fate = describe_exit(status) if status else "left no whole library"
        lines = _first_errors(output)
        if status != 1 or not lines:
            lines.insert(0, f"the compiler {fate}")
        rerun = shlex.join(command).replace(source, SOURCE).replace(f"{scratch}/", "")
        message, log = "\n".join(lines), f"{rerun}\n{output}the compiler {fate}\n"
        is_the_sources_fault = re.search(r":\d+: error: ", output) and not _PASSING.search(output)
        if status == 1 and is_the_sources_fault and read_or_none(headers_file):
            return Product.failure(BuildError(message, log), *_headers(job, headers_file))
        raise BuildError(message, log)
    headers, probed = _headers(job, headers_file)
    libraries = parse_linker_rule(_listed(libraries_file)) if toolchain["lists_libraries"] else []
    files = {platform.library: content}
    if output.strip():
        files[COMPILE_LOG] = encode(output.replace(SOURCE, name))
    return Product({"needs": job.parts["needs"]}, files, headers + _lasting(job, libraries), probed)
