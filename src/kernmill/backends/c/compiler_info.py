"""Queries a C compiler for its programs, its defaults and its header folders, in a worker."""

import functools
import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kernmill_runtime.features import X86_FEATURES, X86_LEVELS

from ...cache.observations import VARIABLE, observation
from ...errors import BuildError
from ...execute.action import Job, Product
from ...execute.pool import describe_exit
from ...model.targets import MACOS
from ...util.files import digest_json
from ..tools.process import read_text, run_tool, tool_output
from ..tools.programs import Programs, in_project

_SYSTEMS = {"__APPLE__": MACOS, "__linux__": "linux", "_WIN32": "win32"}
_ARCHITECTURES = ("x86_64", "aarch64", "i386", "arm")
_query = functools.partial(tool_output, may_fail=True)


class CompilerQuery(NamedTuple):
    language: str
    command: Sequence[str]
    flags: Sequence[str]
    # The result is valid on this machine only. The keys of compiles are derived from it.
    cpu: str
    found: Sequence[str]  # the programs on the PATH that the command may mean
    variables: Mapping[str, str]


class CompilerInfo(NamedTuple):
    command: Sequence[str]
    name: str  # with its version
    system: str  # the one that it builds for
    architecture: str
    has_float16: bool
    programs: Sequence[str]  # the driver, the compiler proper, the assembler and the linker
    variables: Sequence[str]  # the environment variables that wrapper scripts read
    behaviour: str  # a digest of its version, its default options and its macros
    header_folders: Sequence[str]
    needs: Sequence[str]  # the instruction sets that it may use
    lists_libraries: bool  # whether its linker can list the files that it reads


def variable_inputs(variables: Sequence[str]) -> dict[str, str]:
    """Declares variables as inputs of an action. The worker pool fills in their values."""
    return {observation(VARIABLE, name): "" for name in variables}


def _header_folders(report: str) -> list[str]:
    """In search order. A missing folder's place is unknown, so it is listed first and last."""
    missing = re.findall(r'^ignoring nonexistent directory "(.*)"$', report, re.MULTILINE)
    listing = report.partition('#include "..." search starts here:')[2]
    lines = listing.partition("End of search list.")[0].splitlines()
    listed = [line[1:].removesuffix(" (framework directory)") for line in lines if line[:1] == " "]
    return [in_project(folder.rstrip("/") or "/") for folder in (*missing, *listed, *missing)]


def _needs(macros: set[str]) -> list[str]:
    """The instruction sets that the compiler may use, with whole levels folded into one name."""
    used = [name for name in X86_FEATURES if f"__{re.sub('[.-]', '_', name).upper()}__" in macros]
    needs = []
    for level, features in X86_LEVELS.items():
        if "__x86_64__" not in macros or not set(features) <= set(used):
            break
        needs, used = [level], [name for name in used if name not in features]
    return needs + used


def _cc1_command(report: str) -> list[str]:
    """The compiler proper's command line, where `native` has become a CPU and its features."""
    for line in report.splitlines():
        if line.startswith(" ") and re.search(r'/cc1(plus)?"? | -cc1 ', line):
            try:
                return shlex.split(line)
            except ValueError:
                return line.split()
    return []


def without_forced_includes(flags: Sequence[str]) -> list[str]:
    forced = ("-include", "-imacros")
    pairs = zip(("", *flags), flags, strict=False)
    return [flag for before, flag in pairs if flag not in forced and before not in forced]


def _add_assembler_and_linker(programs: Programs, invocation: Sequence[str]) -> bool:
    """Returns whether the linker can list the files that it reads."""
    chosen_linkers = [flag[9:] for flag in invocation if flag.startswith("-fuse-ld=")]
    for helper in ("as", f"ld.{chosen_linkers[-1]}" if chosen_linkers else "ld"):
        helper_path = _query(*invocation, f"-print-prog-name={helper}").split("\n")[-1]
        has_helper = bool(helper_path) and programs.add_command(helper_path)
    return has_helper and "--dependency-file" in _query(helper_path, "--help")


def _name(command: Sequence[str], zig: str | None, versions: Sequence[str]) -> str:
    """With its version, for people to read."""
    if zig:
        return f"zig {_query(os.path.abspath(zig), 'version')}"
    found = re.search(r"(gcc|clang) version (\S+)", "\n".join(versions))
    return f"{found[1]} {found[2]}" if found else command[0]


def query_compiler(job: Job[CompilerQuery, None]) -> Product[CompilerInfo]:
    programs, language = Programs(), job.key.language
    command = job.key.command
    if not programs.add_command(command[0]):
        raise BuildError(f"cannot run {command[0]}")
    arguments = []
    for word in command[1:]:
        if word.startswith("-") or not (programs.add_command(word) or os.path.isfile(word)):
            arguments.append(word)
        elif os.path.isfile(word):  # as in CC="sh wrapper.sh"
            programs.add_program(in_project(word), is_script=not os.access(word, os.X_OK))
    invocation = [*command, *without_forced_includes(job.key.flags)]
    macro_file = f"{job.scratch}/macros"
    status, report = run_tool(
        [*invocation, "-E", "-dM", "-v", "-x", language, os.devnull, "-o", macro_file]
    )
    if status != 0:
        causes = [line for line in report.splitlines() if "error" in line and line[:1] != " "]
        summary = f"`{shlex.join(invocation)}` {describe_exit(status)} on an empty file"
        raise BuildError("\n".join([summary, *(causes or report.splitlines()[-3:])[:5]]), report)
    macros = sorted(read_text(macro_file).splitlines(keepends=True))
    cc1 = _cc1_command(report)
    if cc1:
        programs.add_command(cc1[0])
    zig = next((path for path in programs.found if os.path.basename(path) == "zig"), None)
    if zig:  # zig assembles and links by itself, though it reports the system's programs
        listing = f"-Wl,--dependency-file={job.scratch}/listing"
        lists_libraries = not run_tool([*invocation, listing, "-E", "-x", language, os.devnull])[0]
    else:
        lists_libraries = _add_assembler_and_linker(programs, invocation)
    programs.add_reported_files(report)
    programs.add_flag_files([*arguments, *job.key.flags])
    versions = [line for line in report.splitlines() if re.search(r"(gcc|clang) version", line)]
    options = [word for word in cc1 if "/" not in word and word != "."]
    defined = {line.split()[1] for line in macros if line.startswith("#define")}
    info = CompilerInfo(
        command=command,
        name=_name(command, zig, versions),
        system=next((name for macro, name in _SYSTEMS.items() if macro in defined), sys.platform),
        architecture=next((name for name in _ARCHITECTURES if f"__{name}__" in defined), ""),
        has_float16="__FLT16_MANT_DIG__" in defined,
        programs=programs.found,
        variables=sorted(programs.variables),
        behaviour=digest_json([arguments, versions, options, macros]),
        header_folders=_header_folders(report),
        needs=_needs(defined),
        lists_libraries=lists_libraries,
    )
    observed = variable_inputs(info.variables)
    return Product(info, read=programs.found, probed=programs.probed, observed=observed)


def find_sanitizer(job: Job[Sequence[str], None]) -> Product[str]:
    """Finds AddressSanitizer's shared library for the compiler whose command is the key."""
    command = job.key
    names = [f"libclang_rt.asan-{os.uname().machine}.so", "libclang_rt.asan.so"]
    for name in names if "clang" in _query(*command, "--version") else ["libasan.so"]:
        if os.path.isfile(path := _query(*command, f"-print-file-name={name}")):
            return Product(path)
    raise BuildError(f"{command[0]} has no AddressSanitizer library; install its sanitizer runtime")
