"""The backend `cuda`: CUDA C++ to PTX and a cubin, with no GPU present."""

import functools
import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from ...config.keys import GEOMETRY
from ...errors import BuildError, MissingToolError
from ...execute.action import Action
from ...model.source import Language, Source
from ...model.spec import BackendTraits, Implementation
from ...model.targets import Target
from ...model.variants import Variant
from ...util.files import digest_json
from ...util.text import decode
from ..c.unit import c_value
from ..descriptors import descriptor_guards
from ..interface import Backend, Calling, CompileCommand, Facts, Finding
from . import limits, unit
from .compiler import CUBIN, PTX, REMEDIES
from .flags import for_nvcc, with_files_read
from .launches import describe_launch
from .toolkits import SEARCH_VARIABLES

_COMPILERS = ("nvrtc", "nvcc")
# nvcc and its host compiler read these.
_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "CPATH", "CPLUS_INCLUDE_PATH")
_MAY_NAME_A_FILE = re.compile(r"@|-(ccbin|compiler-bindir|optf|options-file|specs|fplugin)")


def _folders(implementation: Implementation) -> list[str]:
    own = (os.path.dirname(source) or "." for source in implementation.sources)
    return list(dict.fromkeys([*own, *implementation.include]))


class CudaBackend(Backend):
    traits = BackendTraits(
        "cuda",
        ("nvidia",),
        (),
        keys=(*GEOMETRY, "descriptors", "flags", "include", "compiler", "starts_early"),
        required_keys=("grid", "block"),
    )

    def language(self, variant: Variant) -> Language:
        launches = variant.by_launch()
        names: dict[str, Any] = {"signature": unit.declarator(variant)}
        if launches[1:]:
            names["signatures"] = {each.symbol: unit.declarator(each) for each in launches}
        return Language(unit.cuda_type, c_value, names, unit.conversions)

    def complete(self, variant: Variant, text: str) -> Source:
        return unit.complete(variant, text)

    def artifact_names(self, variant: Variant) -> Sequence[str]:
        return CUBIN, PTX

    @functools.cached_property
    def _found(self) -> Mapping[str, Any]:
        """For each of the compilers: what `toolkits.examine` says of it."""
        tools = self.runner.services.tools
        parts = {
            "settings": {name: tools.get(name) for name in ("nvcc", "cuda_home")},
            "variables": self.runner.tracker.variables(*SEARCH_VARIABLES),
            "python": sys.executable,
        }
        return self.runner.ask(Action(f"{__name__}.toolkits:examine", parts)).facts

    def _compilers(self, wanted: str, target: Target) -> dict[str, Any]:
        """Those that may be tried, in order."""
        if wanted == "auto":
            wanted = self.runner.services.tools.get("cuda_compiler", "auto")
        if wanted not in ("auto", *_COMPILERS):
            raise MissingToolError(f"cuda_compiler is auto, nvrtc or nvcc, not {wanted}")
        names = _COMPILERS if wanted == "auto" else (wanted,)
        usable, troubles = {}, []
        for name, found in ((name, self._found[name]) for name in names):
            if "trouble" in found:
                troubles.append(found["trouble"])
            elif target.name.removesuffix("a") not in found["targets"]:
                troubles.append(f"{found['label']} does not know {target.name}")
            else:
                usable[name] = found
        if not usable:
            raise MissingToolError(f"cannot build CUDA: {'; '.join(troubles)}", REMEDIES[names[0]])
        return usable

    def survey(self, target: Target) -> Finding:
        try:
            usable = self._compilers("auto", target)
        except MissingToolError as error:
            return Finding(None, error.trouble, error.remedy)
        tool = "; ".join(found["label"] for found in usable.values())
        if "trouble" in self._found["nvcc"]:
            lack = f"files with host code need nvcc, and {self._found['nvcc']['trouble']}"
            return Finding(tool, lack, REMEDIES["nvcc"])
        return Finding(tool)

    @functools.cached_property
    def _environment(self) -> dict[str, Any]:
        tracker = self.runner.tracker
        try:
            flags = shlex.split(tracker.variables("NVCCFLAGS").get("NVCCFLAGS", ""))
        except ValueError as error:
            raise BuildError(f"cannot split NVCCFLAGS: {error}") from None
        return {"NVCCFLAGS": self._flags(flags, "NVCCFLAGS"), **tracker.variables(*_VARIABLES)}

    def _flags(self, words: Sequence[str], place: str) -> list[str]:
        try:
            return with_files_read(words, lambda path: decode(self.runner.tracker.read(path)))
        except (BuildError, ValueError) as error:
            raise BuildError(f"{place}: --options-file: {error}") from None

    def _named_by(self, flags: Sequence[str], compilers: Mapping[str, Any]) -> list[str]:
        """The files and the host compiler that these flags name, or those in the environment."""
        given = self._environment
        try:
            before, after = (shlex.split(given.get(name, "")) for name in _VARIABLES[:2])
        except ValueError as error:
            raise BuildError(f"cannot split {' or '.join(_VARIABLES[:2])}: {error}") from None
        words = [*before, *given["NVCCFLAGS"], *flags, *after]
        if not any(map(_MAY_NAME_A_FILE.search, words)):
            return []
        parts = {"flags": words, "nvcc": compilers.get("nvcc", {}).get("path")}
        parts |= self.runner.tracker.variables("PATH")
        question = Action(f"{__name__}.toolkits:examine_flags", parts)
        return list(self.runner.ask(question).facts["programs"])

    def compile_action(self, variant: Variant) -> Action:
        implementation = variant.implementation
        compilers = self._compilers(implementation.compiler, variant.target)
        programs = [path for found in compilers.values() for path in found["programs"]]
        flags = self._flags(implementation.flags, implementation.place)
        programs += self._named_by(flags, compilers)
        parts = {
            "compiler": digest_json([*map(self.runner.tracker.digest, programs)]),
            "compilers to try": list(compilers),
            "target": variant.target.name,
            "flags": flags,
            "include": _folders(implementation),
            "launches": [limits.demands(launch) for launch in variant.by_launch()],
            **self._environment,
        }
        function = f"{__name__}.compiler:compile_module"
        return Action(function, parts, {"compilers": compilers}, programs)

    def toolchains(self, variant: Variant, compiler: str | None) -> Sequence[str]:
        return [self._found[str(compiler)]["label"].partition(" (")[0]]

    def compile_command(self, variant: Variant, rendered: str) -> CompileCommand:
        """In nvcc's words, which editors know, whichever compiler is used."""
        implementation = variant.implementation
        arguments = [self._found["nvcc"].get("path", "nvcc"), f"-arch={variant.target.name}"]
        folders = (*_folders(implementation), *self._found["nvrtc"].get("headers", ()))
        arguments += ["-std=c++17", *(f"-I{folder}" for folder in folders)]
        flags = for_nvcc([*self._environment["NVCCFLAGS"], *implementation.flags])
        arguments += [re.sub(r"^(-[IDU])=", r"\1", flag) for flag in flags]
        if implementation.is_template:
            return CompileCommand(rendered, [*arguments, "-x", "cu", "-c", rendered])
        file = implementation.source
        macros = unit.macros(variant, decode(self.runner.tracker.read(file)))
        arguments += [word for header in unit.headers(variant) for word in ("-include", header)]
        arguments += [f"-D{name}={value}" for name, value in macros.items()]
        return CompileCommand(file, [*arguments, "-x", "cu", "-c", file])

    def calling(self, variant: Variant, facts: Facts) -> Calling:
        pairs = list(zip(variant.by_launch(), facts["functions"], strict=True))
        launches = [describe_launch(launch, function) for launch, function in pairs]
        guards = [guard for pair in pairs for guard in limits.guards(*pair)]
        foreseen = list(descriptor_guards(variant))
        guards = list(dict.fromkeys([*foreseen, *guards]))
        files = [{"ptx": PTX}] * len(launches)
        return Calling([variant.target.name], guards, launches, files, facts["cuda"], foreseen)
