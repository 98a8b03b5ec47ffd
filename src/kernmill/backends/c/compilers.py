"""Finds the compiler for a language and a target, with its flags and its identity for keys."""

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
from ..tools.programs import apt, find_executables
from .compiler_info import CompilerInfo, CompilerQuery, query_compiler
from .compiler_search import CompilerChoice, choose_compiler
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
    """Identifies a compiler and its flags in a key. Equal installations give equal values."""

    compiler: str  # the digest of its programs
    options_and_macros: str
    flags: Sequence[str]  # without CFLAGS or CXXFLAGS, which are in `variables`
    variables: Mapping[str, str | Sequence[str]]


class Compiler(NamedTuple):
    info: CompilerInfo
    flags: tuple[str, ...]  # all of them, in order
    identity: CompilerIdentity

    def with_flags(self, flags: Sequence[str]) -> "Compiler":
        identity = self.identity._replace(flags=[*self.identity.flags, *flags])
        return Compiler(self.info, (*self.flags, *flags), identity)


class _Request(NamedTuple):
    language: str
    target: Target
    base_flags: tuple[str, ...]
    config_flags: tuple[str, ...]
    wants_clang: bool


# A missing tool is never cached on disk, so each build remembers it for all of its kernels.
_missing: weakref.WeakKeyDictionary[Services, dict[_Request, MissingToolError]]
_missing = weakref.WeakKeyDictionary()


def _error_about(error: BuildError, words: Sequence[str]) -> str | None:
    """The compiler's error line that names one of these words, if there is one."""
    pattern = rf"error.*(?<![\w-])({'|'.join(map(re.escape, words))})(?![\w-])"
    causes = str(error).splitlines()[1:]
    return next((line for line in causes if words and re.search(pattern, line)), None)


def _missing_openmp(choice: CompilerChoice, name: str, cause: str) -> MissingToolError:
    if choice.is_zig:
        advice = f"set {choice.variable} to another compiler, or build without `openmp`"
        return MissingToolError(f"zig has no OpenMP; {advice}")
    is_native_clang = "clang" in name and "_" not in choice.variable
    remedy = apt("libomp-dev") if is_native_clang else choice.remedy
    return MissingToolError(f"{name} cannot build with -fopenmp: {cause}", remedy)


class Compilers:
    """Finds and remembers the compilers of one kernel."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._found: dict[_Request, Compiler] = {}
        self._failures: dict[_Request, list[BuildError]] = {}
        self._missing = _missing.setdefault(runner.services, {})

    @functools.cached_property
    def _variables(self) -> dict[str, str]:
        return self._runner.tracker.variables(*_VARIABLES)

    def _instruction_flags(
        self, request: _Request, choice: CompilerChoice, cflags: Sequence[str]
    ) -> tuple[list[str], CompilerInfo]:
        """The first flags for the target's instruction sets that the compiler accepts."""
        language, target, base_flags, config_flags, _ = request
        found = find_executables(self._runner, choice.command[0])
        variables = self._variables | self._runner.tracker.variables("PATH")
        for spelling in instruction_flags(target, choice.is_zig):
            flags = (*base_flags, *spelling, *cflags, *config_flags)
            query = CompilerQuery(language, choice.command, flags, cpu_identity(), found, variables)
            try:
                return spelling, self._runner.ask(Action(query_compiler, query, None)).value
            except BuildError as error:
                if cause := _error_about(error, ["-fopenmp"] if "-fopenmp" in base_flags else []):
                    raise _missing_openmp(choice, choice.command[0], cause) from None
                names = [flag.rpartition("=")[2] for flag in spelling]
                if not (cause := _error_about(error, names)):
                    raise
        advice = f"set {choice.variable} to a compiler that does"
        raise MissingToolError(
            f"{choice.command[0]} does not build for {target.name}; {advice}\n{cause}"
        )

    def _probe(
        self, request: _Request, choice: CompilerChoice, compiler: Compiler, flags: Sequence[str]
    ) -> bool:
        """Checks that the compiler can build a library, and returns whether _Float16 works.

        It first tries without the config's flags, so that one result serves all kernels. If that
        fails it tries with them, since they may say where a library is.
        """
        info = compiler.info
        key = ProbeKey(
            compiler=compiler.identity.compiler,
            command=choice.command,
            variables=self._variables,
            language=request.language,
            openmp="-fopenmp" in request.base_flags,
            flags=flags,
            is_zig=choice.is_zig,
        )
        failures = []
        for tried in dict.fromkeys([tuple(flags), (*flags, *request.config_flags)]):
            result = self._runner.ask(Action(probe, key._replace(flags=tried), info))
            if not result.failure:
                return result.value
            failures.append(result.failure)
        cause = failures[0].message
        if failures[0].code == OPENMP:
            raise _missing_openmp(choice, info.name, cause)
        if compiler.identity.variables[choice.flags_variable]:
            trouble = f"{info.name} cannot build a library with these {choice.flags_variable}"
            raise MissingToolError(f"{trouble}: {cause}")
        raise MissingToolError(f"{info.name} cannot build a library: {cause}", choice.remedy)

    def _find(self, request: _Request, choice: CompilerChoice) -> Compiler:
        _, target, base_flags, config_flags, _ = request
        tracker = self._runner.tracker
        variable = choice.flags_variable
        cflags = split_flags(variable, tracker.variables(variable).get(variable, ""))
        if choice.is_zig:
            base_flags = (*base_flags, *_ZIG_FLAGS)
            request = request._replace(base_flags=base_flags)
        spelling, info = self._instruction_flags(request, choice, cflags)
        if (info.system, info.architecture) != (target.system, target.architecture):
            architecture = info.architecture or "another architecture on"
            raise MissingToolError(
                f"{info.name} builds for {architecture} {info.system}, and not for "
                f"{target.architecture} {target.system}; set {choice.variable} to another compiler"
            )
        identity = CompilerIdentity(
            compiler=digest_json([*map(tracker.digest, info.programs)]),
            options_and_macros=info.behaviour,
            flags=[*base_flags, *spelling, *config_flags],
            variables={variable: cflags, **self._variables},
        )
        compiler = Compiler(info, (*base_flags, *spelling, *cflags, *config_flags), identity)
        if self._probe(request, choice, compiler, [*spelling, *cflags]):
            return compiler
        no_float16 = "-U__FLT16_MANT_DIG__"  # which makes float16 a storage type
        identity = identity._replace(flags=[no_float16, *identity.flags])
        return Compiler(info._replace(has_float16=False), (no_float16, *compiler.flags), identity)

    def find(
        self,
        language: str,
        target: Target,
        base_flags: Sequence[str],
        config_flags: Sequence[str],
        wants_clang: bool = False,
    ) -> Compiler:
        """`language` is "c" or "c++". The flags are kernmill's `base_flags`, then CFLAGS or
        CXXFLAGS, then `config_flags`. Raises MissingToolError."""
        request = _Request(language, target, tuple(base_flags), tuple(config_flags), wants_clang)
        failures = self._failures.setdefault(request, [])
        while request not in self._found:
            choice = choose_compiler(self._runner, language, target, wants_clang)
            if choice.is_zig and "-fopenmp" in base_flags:  # zig accepts it, but has no libomp
                raise _missing_openmp(choice, "zig", "")
            if missing := self._missing.get(request):
                self._runner.tracker.inputs_unchanged = False  # an install may add any file
                raise MissingToolError(missing.trouble, missing.remedy)
            # Retry once after a crash or a hang, and then fail every variant without waiting.
            if len(failures) >= 2:
                raise BuildError(str(failures[-1]), failures[-1].log)
            try:
                self._found[request] = self._find(request, choice)
            except MissingToolError as error:
                self._missing[request] = MissingToolError(error.trouble, error.remedy)
            except BuildError as error:
                failures.append(error)
        return self._found[request]
