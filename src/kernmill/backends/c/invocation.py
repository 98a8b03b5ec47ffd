"""One call of a compiler in a worker: its command, what it read, and how it failed."""

import itertools
import os
import re
import shlex
from collections.abc import Sequence
from typing import Any

from ...errors import BuildError
from ...execute.action import SOURCE, ActionInputs, Job, Product, failed
from ...execute.pool import describe_exit
from ...util.files import read_or_none
from ...util.text import encode
from .declarations import without_system_headers
from .headers import not_the_systems, parse_linker_rule, parse_rule, shadows
from .keys import CompilerPaths, UnitKey
from .languages import ASSEMBLY, language_of, without_linker_flags
from .programs import in_project
from .toolchain import observing, run_tool
from .unlisted import Unlisted, inline_assembly, may_embed_files

_SHOWN_LINES = 12
_PASSING = re.compile("fatal error|internal compiler error|memory|No space|Killed|Input/output")
_ERROR = re.compile(r"\b[Ee]rror: ")


def first_errors(output: str) -> list[str]:
    lines = output.splitlines()
    first = next((n for n, line in enumerate(lines) if _ERROR.search(line)), 0)
    if lines and re.search("ld returned|linker command failed", lines[first]):
        first = 0
    shown = lines[first : first + _SHOWN_LINES]
    return shown + ["..."] * (len(lines) > first + _SHOWN_LINES)


def _listed(path: str) -> str:
    content = read_or_none(path)
    if not content:
        raise BuildError("the compiler did not list the files that it read; it must support -MD")
    return os.fsdecode(content)


class Invocation:
    def __init__(
        self,
        scratch: str,
        compiler: Sequence[str],
        lists_libraries: bool = False,
        variables: Sequence[str] = (),
    ) -> None:
        """`variables` are those that the compiler's wrapper scripts read."""
        self.scratch, self._variables = scratch, observing(variables)
        self._compiler, self._lists_libraries = compiler, lists_libraries
        self.command: list[str] = []
        self.status = 0
        self.output = ""
        self._libraries_file = f"{scratch}/ld.d"
        self._headers_file = f"{scratch}/cc.d"

    def put(self, name: str, content: bytes) -> str:
        with open(path := f"{self.scratch}/{name}", "wb") as file:
            file.write(content)
        return path

    def run(self, *arguments: str) -> None:
        self.command = [*self._compiler, *arguments]
        self.status, output = run_tool(self.command)
        self.output = self.tidy(re.sub(r"\x1b\[[\d;]*[mK]", "", output))

    def tidy(self, text: str) -> str:
        temporary = re.escape(os.path.abspath(f"{self.scratch}/..")) + r"/[\w.-]+\.o\b"
        return re.sub(temporary, "kernel.o", text.replace(f"{self.scratch}/", ""))

    def lasting(self, paths: Sequence[str]) -> list[str]:
        temporary = (f"{os.path.dirname(self.scratch)}/", "<")
        named = dict.fromkeys(map(in_project, dict.fromkeys(paths)))
        return [path for path in named if not path.startswith(temporary)]

    def listing_libraries(self) -> list[str]:
        flag = f"-Wl,--dependency-file={self._libraries_file}"
        return [flag] if self._lists_libraries else []

    def libraries(self, named: Sequence[str] = ()) -> ActionInputs:
        """What the linker read. `named` are files that it was given."""
        listed = parse_linker_rule(_listed(self._libraries_file)) if self._lists_libraries else []
        libraries, unlisted = self.lasting([*named, *listed]), Unlisted(self.command[1:])
        for library in libraries:
            unlisted.add_thin_members(library)
        unlisted.add_library_search()
        read = self.lasting([*libraries, *unlisted.read])
        return ActionInputs(read, self.lasting(sorted(unlisted.probed)), self._variables)

    def error(self, made: str, lines: Sequence[str] = ()) -> BuildError:
        """`lines` replace the compiler's own first errors."""
        fate = describe_exit(self.status) if self.status else f"left no whole {made}"
        shown = list(lines) or first_errors(self.output)
        if not lines and (self.status != 1 or not shown):
            shown.insert(0, f"the compiler {fate}")
        log = f"{self.tidy(shlex.join(self.command))}\n{self.output}"
        if self.status or not lines:
            log += f"the compiler {fate}\n"
        error = BuildError("\n".join(shown), log)
        error.looked_at = self._listed_so_far()
        return error

    def _listed_so_far(self) -> list[str]:
        """What a command that has failed is known to have read."""
        libraries = parse_linker_rule(os.fsdecode(read_or_none(self._libraries_file) or b""))
        headers = parse_rule(os.fsdecode(read_or_none(self._headers_file) or b""))
        return [path for path in self.lasting([*libraries, *headers]) if not os.path.isabs(path)]


class Compilation(Invocation):
    """Compiles the job's source, which is written out under the key's `file_name`."""

    def __init__(self, job: Job[UnitKey, CompilerPaths], name: str | None = None) -> None:
        compiler = job.local_paths.compiler
        super().__init__(
            job.scratch, compiler.command, compiler.lists_libraries, compiler.variables
        )
        self.job = job
        self.language = language_of(job.key.file_name)
        # As deep as the original, so that `#include "../x.h"` finds no stranger's file up there.
        *parents, self.name = job.key.file_name.split("/")
        self._nest = job.scratch + "/_" * len(parents)
        self._source = f"{self._nest}/{name or self.name}"
        self._compiled: tuple[str, Sequence[str]] = "", ()  # the last text and flags
        self.embedded: Sequence[str] = ()  # the files of `.incbin` and `.include`, after `inputs`
        os.makedirs(self._nest, exist_ok=True)

    def write(self, name: str, text: str) -> str:
        with open(path := f"{self._nest}/{name}", "wb") as file:
            file.write(encode(text))
        return path

    def compile(self, text: str, *flags: str) -> None:
        self._compiled = text, flags
        source = self.write(os.path.basename(self._source), text)
        self.run(
            *(f"-I{folder}" for folder in self.job.key.include),
            *([source] if source.endswith(".c") else ["-x", self.language, source]),
            *["-x", "none"] * (not source.endswith(".c") and {"-c", "-E"}.isdisjoint(flags)),
            *flags,  # after the source, where libraries have to stand
            *[f"-ffile-prefix-map={os.getcwd()}=."] * ("=" not in os.getcwd()),
            # The second is how compilers spell a file of `-include`.
            *(f"-ffile-prefix-map={nest}/=" for nest in (self._nest, f"./{self._nest}")),
            *("-MD", "-MF", self._headers_file, "-MT", "kernel"),
        )

    def tidy(self, text: str) -> str:
        return super().tidy(text.replace(self._source, SOURCE).replace(f"{self._nest}/", ""))

    @property
    def has_listed_headers(self) -> bool:
        return bool(read_or_none(self._headers_file))

    def _assembly(self) -> str:
        """What the assembler got from the user's own code. Macros may have put it together."""
        (text, flags), path = self._compiled, f"{self.scratch}/embedding"
        pairs = itertools.pairwise(["", *without_linker_flags(flags)])
        kept = [flag for before, flag in pairs if "-o" not in (before, flag) and flag != "-c"]
        Compilation(self.job).compile(text, *kept, "-E", "-o", path)
        code = os.fsdecode(read_or_none(path) or b"")
        return code if self.language == ASSEMBLY else inline_assembly(without_system_headers(code))

    def inputs(self) -> ActionInputs:
        """The files that were read, and the places where others would have been."""
        headers = self.lasting(parse_rule(_listed(self._headers_file)))
        source, system = self.job.sources[0], self.job.local_paths.compiler.header_folders
        own, unlisted = not_the_systems(headers, system), Unlisted(self.command[1:])
        unlisted.add_precompiled(source, [*set(headers).difference(own)])
        if "-E" not in self._compiled[1] and may_embed_files(source, own, self.command):
            known = len(unlisted.read)
            unlisted.add_embedded(self._assembly())
            self.embedded = unlisted.read[known:]
        probed = shadows(source, headers, self.job.key.include, system)
        probed.update(in_project(path) for path in unlisted.probed if self.scratch not in path)
        return ActionInputs(
            self.lasting([*headers, *unlisted.read]),
            sorted(probed),
            unlisted.observed | self._variables,
        )

    def failure(self, made: str, lines: Sequence[str] = ()) -> Product[Any]:
        """Raises it, unless it is sure to recur."""
        has_errors = re.search(r":\d+: [Ee]rror: ", self.output) and self.status == 1
        is_lasting = (has_errors and not _PASSING.search(self.output)) or (
            lines and not self.status
        )
        if is_lasting and self.has_listed_headers:
            return failed(self.error(made, lines), *self.inputs())
        raise self.error(made, lines)
