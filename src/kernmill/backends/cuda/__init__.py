"""The backend `cuda`: compiles CUDA C++ to PTX and a cubin, and needs no GPU for that."""

import functools
import os
import re
import sys
from collections.abc import Mapping, Sequence

from ...config.keys import GEOMETRY
from ...errors import BuildError, MissingToolError
from ...execute.action import Action
from ...model.artifact import CallSpec
from ...model.source import Language, Source, TunableNames
from ...model.spec import BackendTraits, Implementation
from ...model.targets import Target
from ...model.variants import Variant
from ...util.files import digest_json
from ...util.text import decode
from ..c_syntax import c_value, macro_names, signature_names
from ..descriptors import descriptor_guards
from ..interface import Backend, CompileCommand, ToolStatus
from ..tools.flag_files import split_flags
from . import launches, unit
from .compile import CUBIN, PTX, REMEDIES, CudaKey, CudaResult, compile_module
from .flags import expand_option_files, for_nvcc
from .options import COMPILERS, CudaOptions
from .request import CudaCompiler
from .toolkits import SEARCH_VARIABLES, FlagsQuery, ToolkitQuery, find_compilers, find_flag_inputs

# nvcc and its host compiler read these.
_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "CPATH", "CPLUS_INCLUDE_PATH")
_MAY_NAME_A_FILE = re.compile(r"@|-(ccbin|compiler-bindir|optf|options-file|specs|fplugin)")


def _folders(implementation: Implementation) -> list[str]:
    own = (os.path.dirname(source) or "." for source in implementation.sources)
    return list(dict.fromkeys([*own, *CudaOptions.of(implementation).include]))


class CudaBackend(Backend[CudaResult]):
    traits = BackendTraits(
        "cuda", ("nvidia",), options=CudaOptions, geometry=tuple(GEOMETRY), takes_composites=True
    )

    def language(self, variant: Variant) -> Language:
        names = signature_names(variant, unit.declarator)
        return Language(unit.cuda_type, c_value, names, unit.conversions)

    def wrap_source(self, variant: Variant, text: str) -> Source:
        return unit.wrap_source(variant, text)

    def artifact_names(self, variant: Variant) -> Sequence[str]:
        return CUBIN, PTX

    @functools.cached_property
    def _installed(self) -> Mapping[str, CudaCompiler | str]:
        """Each compiler by its name, or the reason why it cannot be used."""
        tools = self.runner.services.tools
        variables = self.runner.tracker.variables(*SEARCH_VARIABLES)
        query = ToolkitQuery(tools.get("nvcc"), tools.get("cuda_home"), variables, sys.executable)
        return self.runner.ask(Action(find_compilers, query, None)).value

    def _compilers(self, wanted: str, target: Target) -> dict[str, CudaCompiler]:
        """The compilers to try, in order."""
        if wanted == "auto":
            wanted = self.runner.services.tools.get("cuda_compiler", "auto")
        if wanted not in ("auto", *COMPILERS):
            raise MissingToolError(f"cuda_compiler must be auto, nvrtc or nvcc, not {wanted}")
        names = COMPILERS if wanted == "auto" else (wanted,)
        usable, problems = {}, []
        for name in names:
            if isinstance(found := self._installed[name], str):
                problems.append(found)
            elif target.name.removesuffix("a") not in found.targets:
                problems.append(f"{found.label} does not support {target.name}")
            else:
                usable[name] = found
        if not usable:
            raise MissingToolError(f"cannot build CUDA: {'; '.join(problems)}", REMEDIES[names[0]])
        return usable

    def check_tools(self, target: Target) -> ToolStatus:
        tool = "; ".join(found.label for found in self._compilers("auto", target).values())
        if isinstance(trouble := self._installed["nvcc"], str):
            problem = f"files with host code need nvcc, and {trouble}"
            return ToolStatus(tool, problem, REMEDIES["nvcc"])
        return ToolStatus(tool)

    @functools.cached_property
    def _nvccflags(self) -> list[str]:
        return self._flags(self._flags_in("NVCCFLAGS"), "NVCCFLAGS")

    def _flags_in(self, variable: str) -> list[str]:
        return split_flags(variable, self.runner.tracker.variables(variable).get(variable, ""))

    def _flags(self, words: Sequence[str], place: str) -> list[str]:
        try:
            return expand_option_files(words, lambda path: decode(self.runner.tracker.read(path)))
        except (BuildError, ValueError) as error:
            raise BuildError(f"{place}: --options-file: {error}") from None

    def _flag_inputs(
        self, flags: Sequence[str], compilers: Mapping[str, CudaCompiler]
    ) -> Sequence[str]:
        """The files and the host compiler that these flags or the environment's flags name."""
        before, after = map(self._flags_in, _VARIABLES[:2])
        words = [*before, *self._nvccflags, *flags, *after]
        if not any(map(_MAY_NAME_A_FILE.search, words)):
            return []
        nvcc = compilers["nvcc"].path if "nvcc" in compilers else None
        query = FlagsQuery(words, nvcc, self.runner.tracker.variables("PATH"))
        return self.runner.ask(Action(find_flag_inputs, query, None)).value

    def compile_action(
        self, variant: Variant
    ) -> Action[CudaKey, Mapping[str, CudaCompiler], CudaResult]:
        implementation = variant.implementation
        compilers = self._compilers(CudaOptions.of(implementation).compiler, variant.target)
        programs = [path for found in compilers.values() for path in found.programs]
        flags = self._flags(CudaOptions.of(implementation).flags, implementation.place)
        programs += self._flag_inputs(flags, compilers)
        key = CudaKey(
            compiler=digest_json([*map(self.runner.tracker.digest, programs)]),
            compilers_to_try=list(compilers),
            target=variant.target.name,
            flags=flags,
            include=_folders(implementation),
            launches=[launches.expected_launch(launch) for launch in variant.by_launch()],
            constants=launches.expected_constants(variant),
            NVCCFLAGS=self._nvccflags,
            variables=self.runner.tracker.variables(*_VARIABLES),
        )
        return Action(compile_module, key, compilers, programs)

    def toolchains(self, variant: Variant, compiler: str | None) -> Sequence[str]:
        used = self._compilers(str(compiler), variant.target)
        return [found.label.partition(" (")[0] for found in used.values()]

    def compile_command(self, variant: Variant, rendered: str) -> CompileCommand:
        """Always uses nvcc's flags, which editors understand, even if NVRTC compiles."""
        implementation = variant.implementation
        nvcc, nvrtc = self._installed["nvcc"], self._installed["nvrtc"]
        arguments = ["nvcc" if isinstance(nvcc, str) else nvcc.path, f"-arch={variant.target.name}"]
        folders = (*_folders(implementation), *(() if isinstance(nvrtc, str) else nvrtc.headers))
        arguments += ["-std=c++17", *(f"-I{folder}" for folder in folders)]
        flags = for_nvcc([*self._nvccflags, *CudaOptions.of(implementation).flags])
        arguments += [re.sub(r"^(-[IDU])=", r"\1", flag) for flag in flags]
        if implementation.is_template:
            return CompileCommand(rendered, [*arguments, "-x", "cu", "-c", rendered])
        file = implementation.source
        macros = unit.macros(variant, decode(self.runner.tracker.read(file)))
        arguments += [word for header in unit.headers(variant) for word in ("-include", header)]
        arguments += [f"-D{name}={value}" for name, value in macros.items()]
        return CompileCommand(file, [*arguments, "-x", "cu", "-c", file])

    def tunable_names(self, code: str, compiled: Sequence[CudaResult]) -> TunableNames:
        return macro_names(code)

    def call_spec(self, variant: Variant, compiled: CudaResult) -> CallSpec:
        pairs = list(zip(variant.by_launch(), compiled.functions, strict=True))
        described = [
            launches.describe(*p, own) for p, own in zip(pairs, compiled.arguments, strict=True)
        ]
        guards = [guard for pair in pairs for guard in launches.guards(*pair)]
        fills, constants = [], CudaOptions.of(variant.implementation).constants
        for constant, layout in zip(constants, compiled.constants, strict=True):
            fill, limits = launches.describe_fill(variant, constant.name, layout)
            fills.append(fill)
            guards += limits
        static_guards = descriptor_guards(variant)
        guards = list(dict.fromkeys([*static_guards, *guards]))
        files = [{"ptx": PTX}] * len(pairs)
        return CallSpec(
            [variant.target.name], guards, described, files, compiled.cuda, static_guards, fills
        )
