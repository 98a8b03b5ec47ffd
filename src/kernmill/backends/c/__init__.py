"""The backend `c`: compiles C, C++ and assembly, plain or templated, to a shared library."""

import copy
import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

from ...errors import BuildError, MissingToolError
from ...execute.action import Action
from ...execute.runner import Runner
from ...model.artifact import CallSpec
from ...model.source import Language, Source, TunableNames
from ...model.spec import BackendTraits, Implementation
from ...model.targets import HOST, Target
from ...model.variants import Variant
from ..c_syntax import c_value, macro_names, signature_names
from ..interface import Backend, CompileCommand, StandIn, ToolStatus
from ..parameters import c_parameters
from . import calls, editor_flags, languages, multi_source, platforms, plugins, storage, unit
from .compile import CompileKey, CResult, compile_library
from .compiler_info import find_sanitizer
from .compilers import Compiler, Compilers
from .doctor import check_tools
from .invocation import CompilerPaths
from .languages import ASSEMBLY, CXX, C, language_of
from .options import COptions
from .qemu import can_emulate, qemu_stand_in
from .traced_blocks import blocks_by_line
from .tracing import tracing_flags, with_callbacks

_FLAGS = (
    "-O3",
    "-fPIC",
    "-fvisibility=hidden",
    "-ffp-contract=fast",  # GNU C's default; a -std=c11 in `flags` would turn FMA off
)
_LANGUAGE_FLAGS = {C: "-Werror=implicit-function-declaration", CXX: "-std=gnu++17"}


def _languages(implementation: Implementation) -> list[str]:
    wanted = {CXX if language_of(source) == CXX else C for source in implementation.sources}
    return sorted(wanted | ({CXX} if languages.uses_cxx(implementation) else set()))


class CBackend(Backend[CResult]):
    traits = BackendTraits(
        "c", ("cpu",), default_targets=(HOST,), options=COptions, takes_composites=True
    )
    _is_tracing = False

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self._compilers = Compilers(runner)
        self._qemu = functools.cache(functools.partial(qemu_stand_in, runner, self._compilers))

    def language(self, variant: Variant) -> Language:
        names = signature_names(variant, calls.declarator)
        spell = functools.partial(calls.c_type, language=language_of(variant.implementation.source))
        return Language(spell, c_value, names, storage.conversions)

    def wrap_source(self, variant: Variant, text: str) -> Source:
        implementation = variant.implementation
        if implementation.sources[1:] and implementation.source.endswith((".h", ".h.j2")):
            raise BuildError(
                f"{implementation.source} is a header; remove it from `source`, and put it beside "
                "a source or in a folder of `include`"
            )
        if sources := languages.sources_among(COptions.of(implementation).flags):
            raise BuildError(
                f"`flags` names the source {sources[0]}, whose changes the build would not see; "
                "list it in `source` instead"
            )
        if languages.is_single_source(implementation):
            return unit.wrap_single_source(variant, text)
        return unit.wrap_one_of_many(variant, text)

    def artifact_names(self, variant: Variant) -> Sequence[str]:
        return (platforms.library_format(variant.target.system).library,)

    def _find(self, variant: Variant, language: str, has_openmp: bool) -> Compiler:
        options = COptions.of(variant.implementation)
        own = [*_FLAGS, _LANGUAGE_FLAGS[language], *(["-fopenmp"] if has_openmp else [])]
        flags = languages.flags_for(language, options.flags)
        return self._compilers.find(language, variant.target, own, flags, bool(options.plugins))

    def _openmp_error(self, variant: Variant) -> MissingToolError | None:
        """Why `openmp: auto` builds without OpenMP, if any of the library's compilers lacks it."""
        if COptions.of(variant.implementation).openmp == "auto":
            try:
                for language in _languages(variant.implementation):
                    self._find(variant, language, has_openmp=True)
            except MissingToolError as error:
                return error
        return None

    def _compiler(self, variant: Variant, language: str) -> Compiler:
        wants_openmp = bool(COptions.of(variant.implementation).openmp)
        compiler = self._find(variant, language, wants_openmp and not self._openmp_error(variant))
        return compiler.with_flags(tracing_flags(compiler.info)) if self._is_tracing else compiler

    def build_note(self, variant: Variant) -> str | None:
        if (error := self._openmp_error(variant)) is None:
            return None
        cause = error.trouble.partition(";")[0].partition("\n")[0]
        remedy = f" ({error.remedy})" if error.remedy else ""
        return f"built without OpenMP, and so for one thread, since {cause}{remedy}"

    def _multi_source_action(self, variant: Variant) -> Action[Any, Any, CResult]:
        implementation = variant.implementation
        compilers = {each: self._compiler(variant, each) for each in _languages(implementation)}
        options, llvm, llvm_identity = COptions.of(implementation), None, list[str]()
        if options.plugins:
            llvm, llvm_identity = plugins.find_llvm(self.runner, compilers.values())
        key = multi_source.LibraryKey(
            compilers={language: compiler.identity for language, compiler in compilers.items()},
            sources=implementation.sources,
            include=options.include,
            libraries=options.libraries,
            plugins=options.plugins,
            llvm=llvm_identity,
            macros=[unit.macros(each) for each in variant.by_source()],
            passed=unit.passed_choices(variant),
            types=variant.types,
            calls=calls.calls(variant),
            entries=[variant.kernel.name, *(each.entry for each in implementation.launches)],
        )
        tools = [path for compiler in compilers.values() for path in compiler.info.programs]
        context = multi_source.LibraryContext(variant, compilers, llvm)
        return Action(multi_source.build_library, key, context, tools, is_composite=True)

    def compile_action(self, variant: Variant) -> Action[Any, Any, CResult]:
        implementation = variant.implementation
        if not languages.is_single_source(implementation):
            return self._multi_source_action(variant)
        compiler = self._compiler(variant, C)
        key = CompileKey(
            compiler=compiler.identity,
            file_name=implementation.source.removesuffix(".j2"),
            include=languages.include_folders(implementation),
            calls=calls.calls(variant),
            macros=[*unit.macros(variant)],
        )
        paths = CompilerPaths(compiler.info, compiler.flags)
        return Action(compile_library, key, paths, compiler.info.programs)

    def toolchains(self, variant: Variant, compiler: str | None) -> Sequence[str]:
        used = (self._compiler(variant, each) for each in _languages(variant.implementation))
        return [os.path.basename(each.info.name) for each in used]

    def compile_command(self, variant: Variant, rendered: str) -> CompileCommand | None:
        if (language := language_of(variant.implementation.source)) == ASSEMBLY:
            return None
        compiler = self._compiler(variant, language)
        return editor_flags.compile_command(variant, rendered, compiler, self.runner.tracker)

    def instrument(
        self, variant: Variant, tool: str
    ) -> tuple[Action[Any, Any, CResult], Mapping[str, str]]:
        flags, environment = ["-g"], {}
        if tool == "asan":
            linker = self._compiler(variant, _languages(variant.implementation)[-1])
            path = self.runner.services.ask_once(Action(find_sanitizer, linker.info.command, None))
            flags += ["-fsanitize=address", "-fno-omit-frame-pointer"]
            if os.path.basename(path).startswith("libclang_rt"):
                flags.append("-shared-libasan")
            # Python is not built with the sanitizer, and leaves memory allocated at exit.
            environment = {"LD_PRELOAD": path, "ASAN_OPTIONS": "detect_leaks=0"}
        implementation = variant.implementation
        options = COptions.of(implementation)
        options = dataclasses.replace(options, flags=(*options.flags, *flags))
        implementation = dataclasses.replace(implementation, backend_options=options)
        instrumented = dataclasses.replace(variant, implementation=implementation)
        return self.compile_action(instrumented), environment

    def traced(self, variant: Variant, texts: Sequence[str]) -> Action[Any, Any, CResult]:
        tracing = copy.copy(self)
        tracing._is_tracing = True
        sources = with_callbacks(variant.implementation.sources, texts)
        return tracing.compile_action(variant)._replace(sources=sources)

    def traced_blocks(self, library: bytes, lines: Mapping[str, int]) -> Mapping[int, list[int]]:
        return blocks_by_line(library, lines)

    def tunable_names(self, code: str, compiled: Sequence[CResult]) -> TunableNames:
        return macro_names(code)

    def call_spec(self, variant: Variant, compiled: CResult) -> CallSpec:
        launches = [
            {
                "symbol": unit.entry_symbol(number),
                "parameters": [parameter.to_json() for parameter in c_parameters(launch)],
            }
            for number, launch in enumerate(variant.by_launch())
        ]
        # With a flag such as -march=native, the compiler uses more than the target's features.
        needs = list(dict.fromkeys([*variant.target.needs, *compiled.needs]))
        return CallSpec(needs, compiled.guards, launches)

    def stand_in(self, variant: Variant, compiled: CResult) -> StandIn[Any, Any] | str:
        target = variant.target
        return self._qemu(target) if can_emulate(target) else super().stand_in(variant, compiled)

    def check_tools(self, target: Target) -> ToolStatus:
        return check_tools(self.runner, self._compilers, target)
