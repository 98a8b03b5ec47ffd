"""Runs one compiler command in a worker, and collects the files that it read and its errors."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import BuildError
from ...execute.action import SOURCE, ActionInputs, Job, Product, failed
from ...execute.pool import describe_exit
from ...util.files import read_or_none
from ...util.text import encode
from ..tools.headers import non_system_headers, parse_linker_rule, parse_rule, shadowing_paths
from ..tools.process import error_excerpt, read_text, run_tool
from ..tools.programs import in_project
from .compiler_info import CompilerInfo, variable_inputs
from .compilers import CompilerIdentity
from .declarations import without_system_headers
from .languages import ASSEMBLY, language_of, without_linker_flags
from .unlisted_inputs import UnlistedInputs, inline_assembly, may_embed_files

_TRANSIENT = re.compile("fatal error|internal compiler error|memory|No space|Killed|Input/output")


class CompilerPaths(NamedTuple):
    compiler: CompilerInfo
    flags: Sequence[str]
    files: Mapping[str, bytes] = {}  # the plugins to load or the objects to link, by name


@dataclass(frozen=True)
class UnitKey:
    """What every compile of one source has in its key."""

    compiler: CompilerIdentity
    file_name: str
    include: Sequence[str]


def first_errors(output: str) -> list[str]:
    shown = error_excerpt(output, r"\b[Ee]rror: ")
    if shown and re.search("ld returned|linker command failed", shown[0]):
        return error_excerpt(output, "")  # the linker's own messages come before that summary
    return shown


def hide_project_path() -> list[str]:
    """The flag that keeps the project's path out of a binary. It cannot hold a path with `=`."""
    return [] if "=" in os.getcwd() else [f"-ffile-prefix-map={os.getcwd()}=."]


def _dependency_file(path: str) -> str:
    if not (text := read_text(path)):
        raise BuildError("the compiler did not list the files that it read; it must support -MD")
    return text


class Invocation:
    def __init__(
        self, scratch: str, command: Sequence[str], compiler: CompilerInfo | None = None
    ) -> None:
        self.scratch, self._compiler = scratch, command
        self._lists_libraries = bool(compiler and compiler.lists_libraries)
        self._variables = variable_inputs(compiler.variables if compiler else ())
        self.command: list[str] = []
        self.status = 0
        self.output = ""
        self._libraries_file = f"{scratch}/ld.d"
        self._headers_file = f"{scratch}/cc.d"

    def write_files(self, files: Mapping[str, bytes]) -> list[str]:
        for name, content in files.items():
            Path(self.scratch, name).write_bytes(content)
        return [f"{self.scratch}/{name}" for name in files]

    def run(self, *arguments: str) -> None:
        self.command = [*self._compiler, *arguments]
        self.status, output = run_tool(self.command)
        self.output = self.shorten_paths(re.sub(r"\x1b\[[\d;]*[mK]", "", output))

    def shorten_paths(self, text: str) -> str:
        temporary = re.escape(os.path.abspath(f"{self.scratch}/..")) + r"/[\w.-]+\.o\b"
        return re.sub(temporary, "kernel.o", text.replace(f"{self.scratch}/", ""))

    def tracked_paths(self, paths: Sequence[str]) -> list[str]:
        """The paths as keys hold them, without duplicates and scratch files."""
        temporary = (f"{os.path.dirname(self.scratch)}/", "<")
        named = dict.fromkeys(map(in_project, dict.fromkeys(paths)))
        return [path for path in named if not path.startswith(temporary)]

    def listing_libraries(self) -> list[str]:
        flag = f"-Wl,--dependency-file={self._libraries_file}"
        return [flag] if self._lists_libraries else []

    def libraries(self, named: Sequence[str] = ()) -> ActionInputs:
        """The files that the linker read. `named` are those on its command line."""
        listing = _dependency_file(self._libraries_file) if self._lists_libraries else ""
        libraries = self.tracked_paths([*named, *parse_linker_rule(listing)])
        unlisted = UnlistedInputs(self.command[1:])
        for library in libraries:
            unlisted.add_thin_members(library)
        unlisted.add_library_search()
        read = self.tracked_paths([*libraries, *unlisted.read])
        return ActionInputs(read, self.tracked_paths(sorted(unlisted.probed)), self._variables)

    def error(self, output_kind: str, lines: Sequence[str] = ()) -> BuildError:
        """`lines` replace the compiler's own first errors."""
        outcome = describe_exit(self.status) if self.status else f"left no complete {output_kind}"
        shown = list(lines) or first_errors(self.output)
        if not lines and (self.status != 1 or not shown):
            shown.insert(0, f"the compiler {outcome}")
        log = f"{self.shorten_paths(shlex.join(self.command))}\n{self.output}"
        if self.status or not lines:
            log += f"the compiler {outcome}\n"
        error = BuildError("\n".join(shown), log)
        # The project's files that the command is known to have read.
        libraries = parse_linker_rule(read_text(self._libraries_file))
        headers = parse_rule(read_text(self._headers_file))
        known = self.tracked_paths([*libraries, *headers])
        error.looked_at = [path for path in known if not os.path.isabs(path)]
        return error


class Compilation(Invocation):
    """Compiles `text`, which is written out under the key's `file_name`."""

    def __init__(
        self, job: Job[UnitKey, CompilerPaths], text: str, flags: list[str], name: str | None = None
    ) -> None:
        compiler = job.local_paths.compiler
        super().__init__(job.scratch, compiler.command, compiler)
        self.job, self.text, self.flags = job, text, flags
        self.language = language_of(job.key.file_name)
        # As deep as the original, so that `#include "../x.h"` cannot leave the scratch folder.
        *parents, self.name = job.key.file_name.split("/")
        self._folder = job.scratch + "/_" * len(parents)
        self._source = f"{self._folder}/{name or self.name}"
        self.embedded: Sequence[str] = ()  # the files of `.incbin` and `.include`; set by `inputs`
        os.makedirs(self._folder, exist_ok=True)

    def write(self, name: str, text: str) -> str:
        Path(path := f"{self._folder}/{name}").write_bytes(encode(text))
        return path

    def compile(self, *outputs: str, appended: str = "") -> None:
        flags = [*self.flags, *outputs]
        source = self.write(os.path.basename(self._source), self.text + appended)
        is_linking = {"-c", "-E"}.isdisjoint(flags)
        self.run(
            *(f"-I{folder}" for folder in self.job.key.include),
            *([source] if source.endswith(".c") else ["-x", self.language, source]),
            *(["-x", "none"] if not source.endswith(".c") and is_linking else []),
            *flags,  # after the source, where libraries have to stand
            *hide_project_path(),
            # The second is how compilers spell a file of `-include`.
            *(f"-ffile-prefix-map={folder}/=" for folder in (self._folder, f"./{self._folder}")),
            *("-MD", "-MF", self._headers_file, "-MT", "kernel"),
        )

    def shorten_paths(self, text: str) -> str:
        return super().shorten_paths(
            text.replace(self._source, SOURCE).replace(f"{self._folder}/", "")
        )

    @property
    def has_listed_headers(self) -> bool:
        return bool(read_or_none(self._headers_file))

    def preprocessed(self) -> bytes:
        path, flags = f"{self.scratch}/preprocessed", without_linker_flags(self.flags)
        Compilation(self.job, self.text, flags).compile("-E", "-o", path)
        return read_or_none(path) or b""

    def _assembly(self) -> str:
        """The user's own assembly, after preprocessing, since macros may build its directives."""
        code = os.fsdecode(self.preprocessed())
        return code if self.language == ASSEMBLY else inline_assembly(without_system_headers(code))

    def inputs(self) -> ActionInputs:
        """The files that were read, and the places where others would have been."""
        headers = self.tracked_paths(parse_rule(_dependency_file(self._headers_file)))
        source, system = self.job.sources[0], self.job.local_paths.compiler.header_folders
        own, unlisted = non_system_headers(headers, system), UnlistedInputs(self.command[1:])
        unlisted.add_precompiled(source, [*set(headers).difference(own)])
        if "-E" not in self.command and may_embed_files(source, own, self.command):
            known = len(unlisted.read)
            unlisted.add_embedded(self._assembly())
            self.embedded = unlisted.read[known:]
        probed = shadowing_paths(source, headers, self.job.key.include, system)
        probed.update(in_project(path) for path in unlisted.probed if self.scratch not in path)
        read = self.tracked_paths([*headers, *unlisted.read])
        return ActionInputs(read, sorted(probed), unlisted.observed | self._variables)

    def failure(self, output_kind: str, lines: Sequence[str] = ()) -> Product[Any]:
        """Returns a deterministic failure, which is cached. Raises any other."""
        has_errors = re.search(r":\d+: [Ee]rror: ", self.output) and self.status == 1
        is_deterministic = has_errors and not _TRANSIENT.search(self.output)
        if (is_deterministic or (lines and not self.status)) and self.has_listed_headers:
            return failed(self.error(output_kind, lines), *self.inputs())
        raise self.error(output_kind, lines)
