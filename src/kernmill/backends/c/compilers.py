"""Finds the compiler for a language and a target, and what it says of itself."""

import functools
import os
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...errors import BuildError
from ...machine import cpu_identity
from ...store.files import digest_json
from ...store.snapshot import ABSENT
from ...targets import Target
from ...workers.action import Action
from ...workers.runner import Runner
from .programs import candidates
from .toolchain import LANGUAGES

# Variables that gcc, clang or their linkers read, and that can change a binary.
_VARIABLES = (
    "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "COMPILER_PATH",
    "GCC_EXEC_PREFIX", "LD_RUN_PATH", "SOURCE_DATE_EPOCH", "CCC_OVERRIDE_OPTIONS", "SDKROOT",
    "MACOSX_DEPLOYMENT_TARGET",
)  # fmt: skip


def _target_flags(target: Target) -> list[str]:
    architecture = "armv8-a" if target.base == "aarch64" else target.base
    return [f"-march={architecture}", *(f"-m{feature}" for feature in target.features)]


class Compiler(NamedTuple):
    facts: Mapping[str, Any]  # as `toolchain.examine` gives them
    flags: tuple[str, ...]  # all of them, in order
    parts: Mapping[str, Any]  # stand for it and its flags in a key


class Compilers:
    """An instance serves one kernel."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._known: dict[tuple[str, ...], Mapping[str, Any]] = {}
        self._failures: dict[tuple[str, ...], list[BuildError]] = {}

    def _words(self, variable: str) -> list[str]:
        try:
            return shlex.split(self._runner.observer.variables(variable).get(variable, ""))
        except ValueError as error:
            raise BuildError(f"cannot split {variable}: {error}") from None

    @functools.cached_property
    def _variables(self) -> dict[str, str]:
        return self._runner.observer.variables(*_VARIABLES)

    def _commands_on_the_path(self, word: str) -> list[str]:
        """Which files can run decides which one does, and a digest does not show a chmod."""
        observer, root = self._runner.observer, self._runner.services.root
        present = [path for path in candidates(word) if observer.digest(path) != ABSENT]
        return [path for path in present if os.access(os.path.join(root, path), os.X_OK)]

    def _examine(self, language: str, flags: tuple[str, ...]) -> Mapping[str, Any]:
        key, known = (language, *flags), LANGUAGES[language]
        failures = self._failures.setdefault(key, [])
        while key not in self._known:
            # One crash of the compiler must not cost every variant, nor each wait for a hang.
            if len(failures) >= 2:
                raise BuildError(str(failures[-1]), failures[-1].log)
            command = self._words(known.variable)
            parts = {"language": language, "command": command, "flags": flags}
            # The answer is this machine's own. What compiles are keyed on comes out of it.
            found = self._commands_on_the_path((command or known.defaults)[0])
            local = {"cpu": cpu_identity(), "found": found, "variables": self._variables}
            local |= self._runner.observer.variables("PATH")
            try:
                action = Action(f"{__package__}.toolchain:examine", parts | local)
                self._known[key] = self._runner.ask(action).facts
            except BuildError as error:
                failures.append(error)
        return self._known[key]

    def find(
        self, language: str, target: Target, own: Sequence[str], users: Sequence[str]
    ) -> Compiler:
        """`language` is "c" or "c++". CFLAGS or CXXFLAGS go between kernmill's `own` flags and
        the `users`, which are the config's."""
        variable = LANGUAGES[language].flags_variable
        own, chosen = [*own, *_target_flags(target)], self._words(variable)
        flags = (*own, *chosen, *users)
        facts = self._examine(language, flags)
        parts = {
            "compiler": digest_json([*map(self._runner.observer.digest, facts["programs"])]),
            "the compiler's options and macros": facts["behaviour"],
            variable: chosen,
            "flags": [*own, *users],
            **self._variables,
        }
        return Compiler(facts, flags, parts)
