"""Asks a C compiler what it is, in a worker: its programs, its defaults, its header folders."""

import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Sequence

from kernmill_runtime.cpu import X86_FEATURES, X86_LEVELS

from ...errors import BuildError
from ...store.files import digest_json
from ...workers.action import Job, Product
from ...workers.pool import describe_exit

_DEFAULT_COMPILERS = ("cc", "gcc", "clang")
_COMPILER_NAME = re.compile(r"[\w-]*(cc|clang|ccache|zig)(-[\d.]+)?")
_SCRIPT_BYTES = 1 << 16


def run_tool(command: Sequence[str]) -> tuple[int, str]:
    """Output goes to a file: a pipe would stay open under a compiler cache's daemon."""
    # A fixed date keeps __DATE__ from making equal sources give different binaries.
    environment = {"SOURCE_DATE_EPOCH": "0", **os.environ, "LC_ALL": "C", "PWD": os.getcwd()}
    with tempfile.TemporaryFile() as output:
        try:
            status = subprocess.call(command, stdout=output, stderr=output, env=environment)
        except OSError as error:
            raise BuildError(f"cannot run {command[0]}: {error.strerror}") from None
        output.seek(0)
        return status, os.fsdecode(output.read())


def in_project(path: str) -> str:
    """The path as keys hold it, which is relative if it lies in the project."""
    root = os.getcwd()
    return "." if path == root else path.removeprefix(f"{root}/")


def _is_executable(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


class _Programs:
    """The executables behind a command, and the places where another would be found first."""

    def __init__(self) -> None:
        self.found: list[str] = []
        self.probed: list[str] = []

    def add(self, word: str) -> bool:
        folders = [""] if "/" in word else [folder or "." for folder in os.get_exec_path()]
        for path in (in_project(os.path.join(folder, word)) for folder in folders):
            if _is_executable(path):
                if path not in self.found:
                    self.found.append(path)
                    self._add_called_by(path)
                return True
            self.probed.append(path)
        return False

    def _add_called_by(self, path: str) -> None:
        """A wrapper script may call another, so compilers that it names count too."""
        with open(path, "rb") as file:
            text = os.fsdecode(file.read(_SCRIPT_BYTES))
        if not text.startswith("#!"):
            return
        quoted = re.findall(r"""["'](/[^"'$\n]+)["']""", text)
        for word in dict.fromkeys(quoted + re.findall(r"[\w./+-]+", text.partition("\n")[2])):
            if "/" not in word and _COMPILER_NAME.fullmatch(word):
                self.add(word)
            # Only executables: a script's logs and flag files come and go. `$(dirname $0)/x`
            # is the usual way to name a neighbour.
            for named in (word, (os.path.dirname(path) or ".") + word) if "/" in word else ():
                if _is_executable(named):
                    self.add(named)


def _header_folders(report: str) -> list[str]:
    """In search order. Those that do not exist yet could come anywhere, so they stand twice."""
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


def _proper_command(report: str) -> list[str]:
    """The compiler proper's command line, where `native` has become a CPU and its features."""
    for line in report.splitlines():
        if line.startswith(" ") and re.search(r'/cc1"? | -cc1 ', line):
            try:
                return shlex.split(line)
            except ValueError:
                return line.split()
    return []


def _without_forced_includes(flags: Sequence[str]) -> list[str]:
    forced = ("-include", "-imacros")
    pairs = zip(("", *flags), flags, strict=False)
    return [flag for before, flag in pairs if flag not in forced and before not in forced]


def examine(job: Job) -> Product:
    programs = _Programs()
    command = job.parts["command"] or [next(filter(programs.add, _DEFAULT_COMPILERS), "cc")]
    if not programs.add(command[0]):
        raise BuildError(f"the C compiler {command[0]} was not found; install one, or set CC")
    arguments = [word for word in command[1:] if word[0:1] == "-" or not programs.add(word)]
    asking = [*command, *_without_forced_includes(job.parts["flags"])]
    macro_file = f"{job.scratch}/macros"
    status, report = run_tool([*asking, "-E", "-dM", "-v", "-x", "c", os.devnull, "-o", macro_file])
    if status != 0:
        causes = [line for line in report.splitlines() if "error" in line and line[:1] != " "]
        summary = f"`{shlex.join(asking)}` {describe_exit(status)} on an empty file"
        raise BuildError("\n".join([summary, *(causes or report.splitlines()[-3:])[:5]]), report)
    with open(macro_file, encoding="utf-8", errors="replace") as file:
        macros = sorted(file)
    proper = _proper_command(report)
    if proper:
        programs.add(proper[0])
    chosen_linkers = [flag[9:] for flag in asking if flag.startswith("-fuse-ld=")]
    for helper in ("as", f"ld.{chosen_linkers[-1]}" if chosen_linkers else "ld"):
        helper_path = run_tool([*asking, f"-print-prog-name={helper}"])[1].strip().split("\n")[-1]
        has_helper = bool(helper_path) and programs.add(helper_path)
    lists_libraries = has_helper and "--dependency-file" in run_tool([helper_path, "--help"])[1]
    for word in (*arguments, *job.parts["flags"]):
        # A response file, a specs file or a plugin changes what the compiler does.
        named = re.sub(r"^@|^-[\w,-]+=", "", word)
        if named != word and os.path.isfile(named):
            programs.found.append(in_project(named))
    versions = [line for line in report.splitlines() if re.search(r"(gcc|clang) version", line)]
    options = [word for word in proper if "/" not in word and word != "."]
    facts = {
        "command": command,
        "programs": programs.found,
        "behaviour": digest_json([arguments, versions, options, macros]),
        "header_folders": _header_folders(report),
        "needs": _needs({line.split()[1] for line in macros if line.startswith("#define")}),
        "lists_libraries": lists_libraries,
    }
    return Product(facts, read=programs.found, probed=programs.probed)
