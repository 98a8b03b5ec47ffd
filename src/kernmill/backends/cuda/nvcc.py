"""Compiles with nvcc, for sources with host code or host headers. Only device code is kept."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from ...execute.action import CALL
from ...execute.pool import describe_exit
from ...util.files import read_or_none
from ...util.text import decode, encode
from ..tools.headers import parse_rule, shadowing_paths
from ..tools.process import read_text, run_tool
from ..tools.programs import in_project
from .flags import default_standard, for_nvcc, values_of
from .ptx import UNRESOLVED, without_unreached
from .request import Attempt, CompileRequest

# Taking an entry's address instantiates it, and shows its symbol in the PTX.
_POINTER = "__device__ auto kernmill_entry_{} = {};\n"
_POINTER_IN_PTX = re.compile(r"(?m)^.*\.u64 kernmill_entry_(\d+) = ([\w$]+);\n")
# One such name may follow another within a symbol.
_PRIVATE = re.compile(r"(\d\d)(?=(_(GLOBAL__N_|INTERNAL)_[0-9a-f]{8}_\d+_kernmill_unit_cu_\w+))")
_LISTED_NAME = re.compile(r"(\$L__info_string\d+:\n)((?:\.b8 [\d,]+\n)+)")
_TRANSIENT = "internal (compiler )?error|out of memory|No space|Killed|died|Input/output"


def _without_private_names(ptx: str) -> str:
    """nvcc names a file's anonymous namespaces after its path and the process id."""
    for length, rest, kind in set(_PRIVATE.findall(ptx)):
        ptx = ptx.replace(length + rest[: int(length)], f"{len(kind) + 2}_{kind}1")
    return ptx


def _reproducible_name(string: re.Match[str]) -> str:
    """Under -lineinfo, names are also spelt as lists of bytes."""
    spelled = bytes(map(int, re.findall(r"(?<!\.b)\d+", string[2])))
    reproducible = encode(_without_private_names(decode(spelled)))
    return f"{string[1]}.b8 {','.join(map(str, reproducible))}\n"


def _ptxas_flags(request: CompileRequest, command: list[str]) -> list[str]:
    """What nvcc would give ptxas for these flags."""
    plan = run_tool([word if word != "-ptx" else "-cubin" for word in [*command, "--dryrun"]])[1]
    words = shlex.split("".join(re.findall(r"(?m)^#\$ ptxas (.*)", plan)[:1]))
    return [word for word in words[:-2] if not word.endswith(".ptx")] or [f"-arch={request.target}"]


def _folder_flags(folders: Sequence[str], file: str) -> list[str]:
    """nvcc splits a folder at commas and passes it to a shell, so the host compiler gets a
    folder with such characters through a response file."""
    if not re.search(r"""[,'"`$\\]""", "".join(folders)):
        return [f"-I{each}" for each in folders]
    escaped = (re.sub(r"(\W)", r"\\\1", f"-I{each}") for each in folders)
    Path(file).write_bytes(encode(" ".join(escaped)))
    return [f'-Xcompiler="\\"@{file}\\""']


def _link_package_headers(request: CompileRequest, folder: str) -> list[str]:
    """Links the headers of packages that nvcc's own toolkit lacks into `folder`, and returns the
    flags that search them last. In their own folder they would include the headers beside them,
    which may be of another version of CUDA."""
    if not request.package_folders:
        return []
    shutil.rmtree(folder, ignore_errors=True)
    os.mkdir(folder)
    flags = [f"-ffile-prefix-map={folder}/="]
    for number, package in enumerate(request.package_folders):
        os.mkdir(f"{folder}/{number}")
        for name in os.listdir(package):
            if not any(os.path.exists(f"{own}/{name}") for own in request.tool.headers):
                os.symlink(f"{package}/{name}", f"{folder}/{number}/{name}")
        flags.append(f"-idirafter{folder}/{number}")
    return [f"-Xcompiler={flag}" for flag in flags]


def compile_with_nvcc(request: CompileRequest) -> Attempt:
    # As deep as the original folder, so that `#include "../x.h"` cannot leave the scratch folder.
    folder = request.scratch + "/_" * len(request.folders[0].split("/"))
    source, ptx_file, cubin_file, listing = (
        f"{folder}/kernmill_unit.{suffix}" for suffix in ("cu", "ptx", "cubin", "d")
    )
    os.makedirs(folder, exist_ok=True)
    pointers = "".join(_POINTER.format(*each) for each in enumerate(request.entries))
    Path(source).write_bytes(encode(f'{request.text}#line 1 "{CALL}"\n{pointers}'))
    links = f"{request.scratch}/kernmill_packages"
    command = [
        request.tool.path,
        *("-ptx", f"-arch=compute_{request.target[3:]}", f"-code={request.target}"),
        *default_standard(request.flags),
        *_folder_flags(request.folders, f"{folder}/kernmill_folders"),
        *for_nvcc(request.flags),
        *_link_package_headers(request, links),
        *("-MD", "-MF", listing, "-o", ptx_file, source),
    ]
    status, output = run_tool(command)
    paths = parse_rule(read_text(listing))
    listed = [in_project(os.path.realpath(path) if links in path else path) for path in paths]
    read = [path for path in listed if not path.startswith((request.scratch, "<"))]
    folders = [*request.folders, *values_of(request.flags, "-I", "-isystem")]
    probed = sorted(shadowing_paths(request.text, read, folders, request.tool.headers))
    ptx = _without_private_names(decode(read_or_none(ptx_file) or b""))
    ptx = _LISTED_NAME.sub(_reproducible_name, ptx)
    # Unless it is given a file's time and size, ptxas records the real ones.
    ptx = re.sub(r'(?m)^\s*\.file\s.*"$', r"\g<0>, 1, 1", ptx)
    symbols = dict(_POINTER_IN_PTX.findall(ptx))
    if status == 0:
        ptx = _POINTER_IN_PTX.sub("", ptx)
        flags = _ptxas_flags(request, command) if request.flags else []
        flags = flags or [f"-arch={request.target}", "-m64"]
        assemble = [request.tool.ptxas, "-v", *flags, ptx_file, "-o", cubin_file]
        Path(ptx_file).write_bytes(encode(ptx))
        status, report = run_tool(assemble)
        if status and UNRESOLVED.search(report):  # perhaps only other kernels need the function
            Path(ptx_file).write_bytes(encode(ptx := without_unreached(symbols.values(), ptx)))
            status, report = run_tool(assemble)
        output += report
    if status != 0:
        output += f"the compiler {describe_exit(status)}\n"
    is_deterministic = bool(read) and status in (1, 2, 255) and not re.search(_TRANSIENT, output)
    shown = (text.replace(f"{folder}/", "") for text in (shlex.join(command), output))
    attempt = Attempt(next(shown), next(shown), read, probed, is_deterministic)
    if status != 0:
        return attempt
    ordered = [symbols.get(str(number), "") for number in range(len(request.entries))]
    return attempt._replace(ptx=ptx, cubin=read_or_none(cubin_file) or b"", symbols=ordered)
