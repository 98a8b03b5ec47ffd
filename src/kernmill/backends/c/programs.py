"""The files behind a compiler's command, and the places where another would be found first."""

import os
import re
from collections.abc import Sequence

from .flag_files import Flags

_COMPILER_NAME = re.compile(r"[\w.-]*(cc|clang|zig)[\w.-]*")
_SCRIPT_BYTES = 1 << 16


def in_project(path: str) -> str:
    """The path as keys hold it, which is relative if it lies in the project."""
    root = os.getcwd()
    return "." if path == root else path.removeprefix(f"{root}/")


def candidates(word: str) -> list[str]:
    """Where a shell would look for this command, in order."""
    folders = [""] if "/" in word else [folder or "." for folder in os.get_exec_path()]
    return [os.path.join(folder, word) for folder in folders]


def _is_executable(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


class Programs:
    def __init__(self) -> None:
        self.found: list[str] = []
        self.probed: list[str] = []

    def add_command(self, word: str, watch_earlier: bool = True) -> bool:
        for path in map(in_project, candidates(word)):
            if _is_executable(path):
                self.add_program(path)
                return True
            if watch_earlier:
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
        quoted = re.findall(r"""["'](/[^"'$\n]+)["']""", text)
        for word in dict.fromkeys(quoted + re.findall(r"[\w./+-]+", text)):
            # Only executables count: a script's logs come and go.
            self.add_command(word, watch_earlier=bool(_COMPILER_NAME.fullmatch(word)))
            if word.startswith("/"):  # as in $(dirname $0)/neighbour
                self.add_command((os.path.dirname(path) or ".") + word, watch_earlier=False)

    def add_named_by(self, flags: Sequence[str]) -> None:
        """A response file, a specs file or a plugin changes what the compiler does."""
        unwrapped = Flags(flags)
        self.found += [
            path for path in map(in_project, unwrapped.files()) if path not in self.found
        ]
        self.probed += map(in_project, unwrapped.response_files)
