"""The compiler for a language and a target, with the flags that it takes and its identity."""

import functools
import re
import weakref
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...errors import BuildError, MissingToolError
from ...execute.action import Action
from ...execute.runner import Runner, Services
from ...model.targets import Target
from ...util.files import digest_json
from ...util.machine import cpu_identity
from ..tools.flag_files import split_flags
from ..tools.programs import apt, on_the_path
from .compiler_info import CompilerInfo, CompilerQuery, examine
from .compiler_search import CompilerChoice, choose
from .feature_tests import OPENMP, ProbeKey, probe
from .platforms import instruction_flags

# Variables that gcc, clang, zig or their linkers read, and that can change a binary.
_VARIABLES = (
    "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "COMPILER_PATH",
    "GCC_EXEC_PREFIX", "LD_RUN_PATH", "SOURCE_DATE_EPOCH", "CCC_OVERRIDE_OPTIONS", "SDKROOT",
    "MACOSX_DEPLOYMENT_TARGET", "ZIG_LIB_DIR", "ZIG_LIBC",
)  # fmt: skip
# Unlike other compilers, zig would turn assertions off, and put paths into the binary.
_ZIG_FLAGS = ("-UNDEBUG", "-g0")


class CompilerIdentity(NamedTuple):
    """Stands for a compiler and its flags in a key. It is the same on machines that agree."""

    compiler: str  # the digest of its programs
    options_and_macros: str
    flags: Sequence[str]  # all but those of CFLAGS or CXXFLAGS, which are among the variables
    variables: Mapping[str, str | Sequence[str]]


class Compiler(NamedTuple):
    info: CompilerInfo
    flags: tuple[str, ...]  # all of them, in order
    identity: CompilerIdentity
    has_float16: bool = True  # False if it announces the type and lacks it


class _Request(NamedTuple):
    language: str
    target: Target
    own: tuple[str, ...]
    users: tuple[str, ...]
    wants_clang: bool


# What is missing is never stored, so each build remembers it for all of its kernels.
_missing: weakref.WeakKeyDictionary[Services, dict[_Request, MissingToolError]]
_missing = weakref.WeakKeyDictionary()


def _blames(error: BuildError, words: Sequence[str]) -> str | None:
    """The compiler's complaint about one of these, if it made one."""
    pattern = rf"error.*(?<![\w-])({'|'.join(map(re.escape, words))})(?![\w-])"
    causes = str(error).splitlines()[1:]
    return next((line for line in causes if words and re.search(pattern, line)), None)


def _no_openmp(choice: CompilerChoice, name: str, cause: str) -> MissingToolError:
    if choice.is_zig:
        advice = f"set {choice.variable} to another compiler, or build without `openmp`"
        return MissingToolError(f"zig has no OpenMP; {advice}")
    is_native_clang = "clang" in name and "_" not in choice.variable
    remedy = apt("libomp-dev") if is_native_clang else choice.remedy
    return MissingToolError(f"{name} cannot build with -fopenmp: {cause}", remedy)


class Compilers:
    """An instance serves one kernel."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._found: dict[_Request, Compiler] = {}
        self._faults: dict[_Request, list[BuildError]] = {}
        self._missing = _missing.setdefault(runner.services, {})

    @functools.cached_property
    def _variables(self) -> dict[str, str]:
        return self._runner.tracker.variables(*_VARIABLES)

    def _examine(self, language: str, choice: CompilerChoice, flags: Sequence[str]) -> CompilerInfo:
        found = on_the_path(self._runner, choice.command[0])
        variables = self._variables | self._runner.tracker.variables("PATH")
        query = CompilerQuery(language, choice.command, flags, cpu_identity(), found, variables)
        return self._runner.ask(Action(examine, query, None)).value

    def _spell_target(
        self, request: _Request, choice: CompilerChoice, chosen: Sequence[str]
    ) -> tuple[list[str], CompilerInfo]:
        """The first way to ask for the target's instructions that the compiler understands."""
        language, target, own, users, _ = request
        for spelling in instruction_flags(target, choice.is_zig):
            try:
                flags = (*own, *spelling, *chosen, *users)
                return spelling, self._examine(language, choice, flags)
            except BuildError as error:
                if cause := _blames(error, ["-fopenmp"] if "-fopenmp" in own else []):
                    raise _no_openmp(choice, choice.command[0], cause) from None
                if not (cause := _blames(error, [flag.rpartition("=")[2] for flag in spelling])):
                    raise
        advice = f"{choice.variable} can name a compiler that does"
        raise MissingToolError(
            f"{choice.command[0]} does not build for {target.name}; {advice}\n{cause}"
        )

    def _probe(
        self, request: _Request, choice: CompilerChoice, compiler: Compiler, flags: Sequence[str]
    ) -> bool:
        """Checks that the compiler can build a library, and returns whether _Float16 works.

        It tries without the config's flags first, so that one answer serves all kernels. Those
        flags may say where a library is, so they get a try before it counts as missing.
        """
        info = compiler.info
        key = ProbeKey(
            compiler=compiler.identity.compiler,
            command=choice.command,
            variables=self._variables,
            language=request.language,
            system=request.target.system,
            openmp="-fopenmp" in request.own,
            flags=flags,
            is_zig=choice.is_zig,
        )
        folders = [folder for folder in info.header_folders if folder.startswith("/")]
        failures = []
        for tried in dict.fromkeys([tuple(flags), (*flags, *request.users)]):
            result = self._runner.ask(Action(probe, key._replace(flags=tried), folders))
            if not result.failure:
                return result.value
            failures.append(result.failure)
        cause = failures[0].message
        if failures[0].code == OPENMP:
            raise _no_openmp(choice, info.name, cause)
        if compiler.identity.variables[choice.flags_variable]:
            trouble = f"{info.name} cannot build a library with these {choice.flags_variable}"
            raise MissingToolError(f"{trouble}: {cause}")
        raise MissingToolError(f"{info.name} cannot build a library: {cause}", choice.remedy)

    def _find(self, request: _Request, choice: CompilerChoice) -> Compiler:
        _, target, own, users, _ = request
        tracker = self._runner.tracker
        variable = choice.flags_variable
        chosen = split_flags(variable, tracker.variables(variable).get(variable, ""))
        own = (*own, *_ZIG_FLAGS) if choice.is_zig else own
        spelling, info = self._spell_target(request._replace(own=own), choice, chosen)
        if info.platform != [target.system, target.architecture]:
            raise MissingToolError(
                f"{info.name} builds for {' '.join(info.platform[::-1])}, and not for "
                f"{target.architecture} {target.system}; {choice.variable} can name another"
            )
        identity = CompilerIdentity(
            compiler=digest_json([*map(tracker.digest, info.programs)]),
            options_and_macros=info.behaviour,
            flags=[*own, *spelling, *users],
            variables={variable: chosen, **self._variables},
        )
        compiler = Compiler(info, (*own, *spelling, *chosen, *users), identity)
        if self._probe(request, choice, compiler, [*spelling, *chosen]):
            return compiler
        hiding = "-U__FLT16_MANT_DIG__"  # which makes float16 a storage type
        identity = identity._replace(flags=[hiding, *identity.flags])
        return Compiler(info, (hiding, *compiler.flags), identity, has_float16=False)

    def find(
        self,
        language: str,
        target: Target,
        own: Sequence[str],
        users: Sequence[str],
        wants_clang: bool = False,
    ) -> Compiler:
        """`language` is "c" or "c++". CFLAGS or CXXFLAGS go between kernmill's `own` flags and
        the `users`, which are the config's. Raises MissingToolError."""
        request = _Request(language, target, tuple(own), tuple(users), wants_clang)
        faults = self._faults.setdefault(request, [])
        while request not in self._found:
            choice = choose(self._runner, language, target, wants_clang)
            if choice.is_zig and "-fopenmp" in own:  # it takes the flag, and links no library
                raise _no_openmp(choice, "zig", "")
            if missing := self._missing.get(request):
                self._runner.tracker.inputs_unchanged = False  # an install may add any file
                raise MissingToolError(missing.trouble, missing.remedy)
            # One crash of the compiler must not cost every variant, nor each wait for a hang.
            if len(faults) >= 2:
                raise BuildError(str(faults[-1]), faults[-1].log)
            try:
                self._found[request] = self._find(request, choice)
            except MissingToolError as error:
                self._missing[request] = MissingToolError(error.trouble, error.remedy)
            except BuildError as error:
                faults.append(error)
        return self._found[request]
