"""Finds programs, and the files behind a compiler's command, such as wrapper scripts."""

import os
import re
from collections.abc import Sequence

from ...cache.observations import describes_the_machine
from ...cache.snapshot import ABSENT
from ...execute.runner import Runner
from .flag_files import FlagReader, split_response_file
from .process import read_text

ZIG_REMEDY = "pip install ziglang"
_COMPILER_NAME = re.compile(r"[\w.-]*(cc|clang|zig)[\w.-]*")
_SCRIPT_BYTES = 1 << 16
_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)")
# A shell's ways to read a file, as in `. ./env`, `$(cat flags)` or `@"$(dirname "$0")/flags"`.
_READS_A_FILE = re.compile(
    r"""(?P<how>(?<![^\s;(`])(?:\.|source|cat)[ \t]+|(?<!<)<[ \t]*|@)["']?
    (?P<folder>\$\([^)]*\)|\$\{[^}]*\}|\$\w+)?["']?(?P<path>[\w./+-]+)""",
    re.VERBOSE,
)


def in_project(path: str) -> str:
    """The path as keys hold it, which is relative if it lies in the project."""
    root = os.getcwd()
    return "." if path == root else path.removeprefix(f"{root}/")


def candidates(word: str) -> list[str]:
    """Where a shell would look for this command, in order."""
    folders = [""] if "/" in word else [folder or "." for folder in os.get_exec_path()]
    return [os.path.join(folder, word) for folder in folders]


def find_executables(runner: Runner, word: str) -> list[str]:
    """Every executable that a command may mean. The result changes with a chmod too."""
    tracker, root = runner.tracker, runner.services.root
    tracker.variables("PATH")
    present = [path for path in candidates(word) if tracker.digest(path) != ABSENT]
    return [path for path in present if os.access(os.path.join(root, path), os.X_OK)]


def zig_from_wheel(runner: Runner) -> list[str]:
    """The program of the ziglang package, if that is installed."""
    wheel = runner.tracker.package("ziglang")
    return [in_project(f"{wheel}/zig")] if wheel else []


def apt(*packages: str) -> str | None:
    """The command that installs Debian packages, or None on a system without apt."""
    return f"apt-get install {' '.join(packages)}" if os.path.exists("/etc/apt") else None


def _is_executable(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


class Programs:
    """Collects the files that decide what a command does, and the paths tried without success."""

    def __init__(self) -> None:
        self.found: list[str] = []
        self.probed: list[str] = []
        self.variables: set[str] = set()  # the environment variables that wrapper scripts read
        self._configurations: set[str] = set()

    def add_command(self, word: str, probe_missing: bool = True) -> bool:
        for path in map(in_project, candidates(word)):
            if _is_executable(path):
                self.add_program(path)
                return True
            if probe_missing:
                self.probed.append(path)
        return False

    def add_program(self, path: str, is_script: bool = False) -> None:
        """A wrapper script may call another, so the programs that it names count too."""
        if path in self.found:
            return
        self.found.append(path)
        with open(path, "rb") as file:
            text = os.fsdecode(file.read(_SCRIPT_BYTES))
        if not is_script and not text.startswith("#!"):
            return
        text = re.sub(r"(?m)^\s*#.*", "", text)
        self._add_script_inputs(path, text)
        quoted = re.findall(r"""["'](/[^"'$\n]+)["']""", text)
        for word in dict.fromkeys(quoted + re.findall(r"[\w./+-]+", text)):
            # Other words count only if they are executables, since a script also names its logs.
            self.add_command(word, probe_missing=bool(_COMPILER_NAME.fullmatch(word)))
            if word.startswith("/"):  # as in $(dirname $0)/neighbour
                self.add_command((os.path.dirname(path) or ".") + word, probe_missing=False)

    def _add_script_inputs(self, script: str, text: str) -> None:
        """Adds the variables and files that a script reads. A file in a computed folder is
        assumed to be beside the script."""
        names = _VARIABLE.findall(text)
        self.variables.update(name for name in names if not describes_the_machine(name))
        for found in _READS_A_FILE.finditer(text):
            folder = (os.path.dirname(script) or ".") if found["folder"] else ""
            path = in_project(os.path.normpath(folder + found["path"]))
            if path.startswith(("/dev/", "/proc/", "/sys/")):
                continue
            if found["how"].strip() in (".", "source") and os.path.isfile(path):
                self.add_program(path, is_script=True)
            else:
                self.add_flag_files([f"@{path}"])

    def add_reported_files(self, report: str) -> None:
        """Adds the gcc specs files and clang configuration files that `-v` has reported."""
        self.found += map(in_project, re.findall(r"(?m)^Reading specs from (.+)$", report))
        for path in re.findall(r"(?m)^Configuration file: (.+)$", report):
            self._add_configuration(path)

    def _add_configuration(self, path: str) -> None:
        """Adds a clang configuration file. Its `@file` paths are relative to its own folder."""
        if (path := in_project(os.path.abspath(path))) not in self._configurations:
            self._configurations.add(path)
            self.found.append(path)
            text = re.sub(r"(?m)^\s*#.*", "", read_text(path))
            for word in split_response_file(text):
                if word.startswith("@"):
                    self._add_configuration(os.path.join(os.path.dirname(path), word[1:]))

    def add_flag_files(self, flags: Sequence[str]) -> None:
        """A response file, a specs file or a plugin changes what the compiler does."""
        unwrapped = FlagReader(flags)
        named = map(in_project, unwrapped.files())
        self.found += [path for path in named if path not in self.found]
        self.probed += map(in_project, unwrapped.response_files)
