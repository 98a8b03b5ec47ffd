"""The backend `c`: a C file or template to a shared library."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

from ...config.spec import BackendTraits
from ...errors import BuildError
from ...render import Language, Source
from ...targets import HOST
from ...variants import Variant
from ...workers.action import Action
from ...workers.runner import Runner
from ..interface import Backend, Calling, Facts
from . import platforms, storage, unit
from .compilers import Compilers

_FLAGS = (
    "-O3",
    "-fPIC",
    "-fvisibility=hidden",
    "-ffp-contract=fast",  # as GNU C has it; a -std=c11 in `flags` would turn FMA off
    "-Werror=implicit-function-declaration",
)


class CBackend(Backend):
    traits = BackendTraits("c", ("cpu",), (HOST,), keys=("flags", "include", "openmp"))

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self._compilers = Compilers(runner)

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
        return (platforms.platform_of(variant.target.system).library,)

    def compile_action(self, variant: Variant) -> Action:
        implementation, target = variant.implementation, variant.target
        own = [*_FLAGS, *["-fopenmp"] * implementation.openmp]
        compiler = self._compilers.find("c", target, own, implementation.flags)
        toolchain = compiler.facts
        parts = {
            **compiler.parts,
            "include": [os.path.dirname(implementation.source) or ".", *implementation.include],
            "file name": implementation.source.removesuffix(".j2"),
            "system": target.system,
            "needs": platforms.needs(target, toolchain["needs"]),
        }
        places = {"toolchain": toolchain, "flags": compiler.flags}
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
