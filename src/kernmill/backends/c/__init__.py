"""The backend `c`: a C file or template to a shared library."""

import dataclasses
import functools
import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from ...config.spec import BackendTraits
from ...errors import BuildError
from ...machine import cpu_identity
from ...render import Language, Source
from ...store.files import digest_json
from ...store.local import Result
from ...store.snapshot import ABSENT
from ...targets import HOST, Target
from ...variants import Variant
from ...workers.action import Action
from ...workers.runner import Runner
from ..interface import Backend, Calling, Facts
from . import storage, unit
from .compiler import LIBRARY
from .programs import candidates
from .toolchain import DEFAULT_COMPILERS

_FLAGS = (
    "-O3",
    "-fPIC",
    "-fvisibility=hidden",
    "-ffp-contract=fast",  # as GNU C has it; a -std=c11 in `flags` would turn FMA off
    "-Werror=implicit-function-declaration",
)

# Variables that gcc, clang or their linkers read, and that can change a binary.
_VARIABLES = (
    "CPATH", "C_INCLUDE_PATH", "LIBRARY_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX", "LD_RUN_PATH",
    "SOURCE_DATE_EPOCH", "CCC_OVERRIDE_OPTIONS", "SDKROOT", "MACOSX_DEPLOYMENT_TARGET",
)  # fmt: skip


def _target_flags(target: Target) -> list[str]:
    architecture = "armv8-a" if target.base == "aarch64" else target.base
    return [f"-march={architecture}", *(f"-m{feature}" for feature in target.features)]


class CBackend(Backend):
    traits = BackendTraits("c", ("cpu",), (HOST,), keys=("flags", "include", "openmp"))

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self._toolchains: dict[tuple[str, ...], Result] = {}
        self._failures: dict[tuple[str, ...], list[BuildError]] = {}

    def language(self, variant: Variant) -> Language:
        launches = variant.by_launch()
        names: dict[str, Any] = {"signature": unit.declarator(variant)}
        if launches[1:]:
            names["signatures"] = {each.symbol: unit.declarator(each) for each in launches}
        return Language(unit.c_type, unit.c_value, names, storage.conversions)

    def complete(self, variant: Variant, text: str) -> Source:
        source = variant.implementation.source
        if source.removesuffix(".j2").endswith((".cc", ".cpp", ".cxx")):
            raise BuildError(f"{source}: this version of kernmill compiles C, and not C++")
        return unit.complete(variant, text)

    def artifact_names(self, variant: Variant) -> Sequence[str]:
        return (LIBRARY,)

    def _words(self, variable: str) -> list[str]:
        try:
            return shlex.split(self.runner.observer.variables(variable).get(variable, ""))
        except ValueError as error:
            raise BuildError(f"cannot split {variable}: {error}") from None

    @functools.cached_property
    def _environment(self) -> tuple[list[str], list[str], dict[str, str]]:
        variables = self.runner.observer.variables(*_VARIABLES)
        return self._words("CC"), self._words("CFLAGS"), variables

    def _commands_on_the_path(self, command: list[str]) -> list[str]:
        """Which files can run decides which one does, and a digest does not show a chmod."""
        observer, root = self.runner.observer, self.runner.services.root
        paths = [path for word in command[:1] or DEFAULT_COMPILERS[:1] for path in candidates(word)]
        present = [path for path in paths if observer.digest(path) != ABSENT]
        return [path for path in present if os.access(os.path.join(root, path), os.X_OK)]

    def _toolchain(self, flags: tuple[str, ...]) -> Result:
        failures = self._failures.setdefault(flags, [])
        while flags not in self._toolchains:
            # One crash of the compiler must not cost every variant, nor each wait for a hang.
            if len(failures) >= 2:
                raise BuildError(str(failures[-1]), failures[-1].log)
            command, _, variables = self._environment
            parts = {"command": command, "flags": flags, "variables": variables}
            # The answer is this machine's own. What compiles are keyed on comes out of it.
            local = {"cpu": cpu_identity(), "found": self._commands_on_the_path(command)}
            local |= self.runner.observer.variables("PATH")
            try:
                action = Action(f"{__name__}.toolchain:examine", parts | local)
                self._toolchains[flags] = self.runner.ask(action)
            except BuildError as error:
                failures.append(error)
        return self._toolchains[flags]

    def compile_action(self, variant: Variant) -> Action:
        implementation, target = variant.implementation, variant.target
        _, cflags, variables = self._environment
        own = [*_FLAGS, *_target_flags(target), *["-fopenmp"] * implementation.openmp]
        flags = (*own, *cflags, *implementation.flags)
        toolchain: Any = self._toolchain(flags).facts
        programs = [self.runner.observer.digest(path) for path in toolchain["programs"]]
        # Flags such as -march=native can ask for more of the CPU than the target names.
        needs = [sys.platform, *dict.fromkeys([target.base, *target.features, *toolchain["needs"]])]
        parts = {
            "compiler": digest_json(programs),
            "the compiler's options and macros": toolchain["behaviour"],
            "CFLAGS": cflags,
            "flags": [*own, *implementation.flags],
            "include": [os.path.dirname(implementation.source) or ".", *implementation.include],
            "file name": implementation.source.removesuffix(".j2"),
            "needs": needs,
            **variables,
        }
        places = {"toolchain": toolchain, "flags": flags}
        return Action(f"{__name__}.compiler:compile_library", parts, places, toolchain["programs"])

    def instrument(self, variant: Variant, tool: str) -> tuple[Action, Mapping[str, str]]:
        flags, environment = ["-g"], {}
        if tool == "asan":
            command = self.compile_action(variant).places["toolchain"]["command"]
            question = Action(f"{__name__}.toolchain:find_sanitizer", {"command": command})
            found = self.runner.services.ask_once(question)
            flags += ["-fsanitize=address", "-fno-omit-frame-pointer", *found["flags"]]
            # Python itself is not built with the sanitizer, and frees little at its exit.
            environment = {"LD_PRELOAD": found["library"], "ASAN_OPTIONS": "detect_leaks=0"}
        implementation = variant.implementation
        implementation = dataclasses.replace(implementation, flags=(*implementation.flags, *flags))
        instrumented = dataclasses.replace(variant, implementation=implementation)
        return self.compile_action(instrumented), environment

    def calling(self, variant: Variant, facts: Facts) -> Calling:
        launches = [
            {
                "symbol": unit.entry_symbol(number),
                "parameters": [parameter.to_json() for parameter in unit.parameters(launch)],
            }
            for number, launch in enumerate(variant.by_launch())
        ]
        return Calling(facts["needs"], (), launches)
