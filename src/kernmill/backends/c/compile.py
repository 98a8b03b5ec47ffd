"""Compiles and links C and C++, in a worker."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from kernmill_runtime.mounts import explain_noexec

from ...errors import BuildError, ProjectError
from ...execute.action import CALL, COMPILE_LOG, SOURCE, ActionInputs, Job, Product
from ...model.artifact import CompileResult
from ...util.files import digest, read_or_none
from ...util.text import decode, encode
from . import prototype
from .calls import WrapperCall, declares
from .compilers import CompilerIdentity
from .composites import c_type_macros
from .declarations import base_name, declarations, declared, without_system_headers
from .invocation import (
    Compilation,
    CompilerPaths,
    Invocation,
    UnitKey,
    first_errors,
    hide_project_path,
)
from .languages import C, without_linker_flags
from .platforms import LibraryFormat, library_format

OBJECT = "object"
_PRELUDE = "kernmill_prelude.h"
_SHOWN_DECLARATIONS = 6
_UNKNOWN_TYPE = (
    "the function has too few parameters, or it is overloaded or a template; in those cases, name "
    "a struct's type as in {struct: Params, ...}, and an enumerator's as in enum(Mode::Relu)"
)
_UNDEFINED = re.compile(r"undefined (reference|(hidden )?symbol)|Undefined symbols|isn't defined")


@dataclass(frozen=True)
class CompileKey(UnitKey):
    calls: Sequence[WrapperCall]  # those to check against the source's prototypes
    macros: Sequence[str]  # the names that the config defines
    prelude: str = ""  # the text before an object's source
    entries: str = ""  # the text after it
    plugins: Sequence[str] = ()  # their digests


class LinkKey(NamedTuple):
    compiler: CompilerIdentity
    objects: Sequence[tuple[str, str]]  # the name and digest of each
    embedded: Sequence[Sequence[str]]  # `CResult.embedded` of each object
    libraries: Sequence[str]


@dataclass(frozen=True)
class CResult(CompileResult):
    guards: Sequence[str] = ()  # from the ranges of the function's parameter types
    needs: Sequence[str] = ()  # the instruction sets that its compilers may have used
    embedded: Sequence[str] = ()  # the digests of files that only the link will read


class _CheckedCompilation(Compilation):
    """Also compares the job's `calls` with the prototypes that the unit sees."""

    def __init__(self, job: Job[CompileKey, CompilerPaths], flags: list[str]) -> None:
        super().__init__(job, job.sources[0] + job.key.entries, flags)
        self._macros = job.key.macros
        self._calls = [
            call
            for call in job.key.calls
            if call.composites or not declares(self.text, call.signature)
        ]
        self._warnings = prototype.TrialWarnings("", set(), set(), is_complete=True)

    def build(self, *outputs: str) -> None:
        if not self._calls:
            self.compile(*outputs)
            return
        for call in self._calls if self.language == C else ():
            if any(each and each.is_struct for each in call.composites):
                self.flags = [
                    *self.flags,
                    *c_type_macros(call, max(["", *self._declared(call)], key=len)),
                ]
        self.flags = prototype.with_warnings(self.flags)
        self.compile(*outputs, appended=prototype.trial_calls(self._calls, self.language))
        self._warnings = prototype.parse_warnings(self.output)
        if not self.status or "error: " in self._warnings.rest:
            self.output = self._warnings.rest

    def _declared(self, call: WrapperCall) -> list[str]:
        text, name = decode(self.preprocessed()), base_name(call.function)
        found = [*declarations(without_system_headers(text), name)] or declarations(text, name)
        return list(dict.fromkeys(each.text for each in found))[:_SHOWN_DECLARATIONS]

    def _call_mismatch(self, call: WrapperCall, causes: Sequence[str]) -> Product[CResult]:
        """A failure whose code is the number of the launch that makes the call."""
        found = self._declared(call)
        problem = "does not match the function's prototype"
        if not found or re.search("undeclared|not (been )?declared", causes[0]):
            problem = "finds no function; name it with `entry`"
        if found and "kernmill_parameter" in causes[0]:
            causes = [_UNKNOWN_TYPE]
        lines = [
            f"{CALL}: error: the call {problem}",
            f"  passed:   {call.describe(self.language)}",
            *(f"  declared: {text}" for text in found),
            *causes,
        ]
        product = self.failure("call", lines)
        return product._replace(outcome=replace(product.outcome, code=call.launch))

    def _redefined_macro(self) -> list[str]:
        """The error message if the source redefines a macro that the config sets."""
        for name in self._macros:
            warning = rf"(?m)^.*['\"]{name}['\"] (?:macro )?redefined[\s\S]*?previous"
            if pairs := re.findall(warning, self.output):
                places = re.findall(r"(?m)^([^<\s][^:\n]*:\d+):", "\n".join(pairs))
                return [
                    f"{[CALL, *(each for each in places if _PRELUDE not in each)][-1]}: error: "
                    f"this definition of {name} would replace the config's value; put "
                    f"#ifndef {name} around it, or choose another name in the config"
                ]
        return []

    def _with_advice(self, errors: Sequence[str]) -> list[str]:
        macros = [name for name in self._macros if name in "".join(errors)]
        advice = [
            f"{CALL}: error: {self.name} declares {name}, which the config makes a macro; "
            "pass the value in `call`, or choose another name in the config"
            for name in sorted(declared(self.text, macros))
        ]
        return [*advice, *errors] if advice else []

    def product(self, name: str, content: bytes | None, output_kind: str) -> Product[CResult]:
        """`content` is None if the output is missing or truncated."""
        if self.status in (0, 1) and (redefined := self._redefined_macro()):
            return self.failure(output_kind, redefined)
        errors = first_errors(self.output) if self.status == 1 else []
        if self._calls and errors and errors[0].startswith(CALL):
            refused = (call for call in self._calls if call.launch in self._warnings.refused)
            return self._call_mismatch(next(refused, self._calls[0]), errors)
        if self.status or content is None:
            return self.failure(output_kind, self._with_advice(errors))
        if not self._warnings.is_complete:
            raise BuildError(
                "the compiler's warnings are switched off or unreadable, and without them "
                "the call cannot be compared with the function's prototype",
                self.output,
            )
        guards = []
        for call in self._calls:
            ranges, mismatches = prototype.check_call(call, self.language, self._warnings.warned)
            if mismatches:
                return self._call_mismatch(call, mismatches)
            guards += ranges
        files = {name: content}
        if self.output.strip() and "-w" not in self.job.local_paths.flags:
            files[COMPILE_LOG] = encode(self.output.replace(SOURCE, self.name))
        return Product(CResult(list(dict.fromkeys(guards))), files, *self.inputs())


def _link_flags(invocation: Invocation, platform: LibraryFormat, library: str) -> list[str]:
    """Exports only the entries. Another library could interpose any other exported function."""
    (exports,) = invocation.write_files({"exports": encode(platform.exports)})
    export_flags = (flag.replace("{}", exports) for flag in platform.export_flags)
    return ["-o", library, *platform.link_flags, *export_flags, *invocation.listing_libraries()]


def flags_without_unreached(linker_output: str, system: str) -> list[str]:
    """If a link missed a symbol, the flags that leave out all that the entries never reach.

    They change a binary's bytes, on which tuning records depend, so they are only a second try.
    """
    flags = ["-ffunction-sections", "-fdata-sections", library_format(system).removes_unreached]
    return flags if _UNDEFINED.search(linker_output) else []


def compile_library(job: Job[CompileKey, CompilerPaths]) -> Product[CResult]:
    """Compiles and links a single C source with one compiler command."""
    platform = library_format(job.local_paths.compiler.system)
    compilation = _CheckedCompilation(job, list(job.local_paths.flags))
    library = f"{job.scratch}/{platform.library}"
    compilation.build(*_link_flags(compilation, platform, library))
    system = job.local_paths.compiler.system
    if compilation.status and (more := flags_without_unreached(compilation.output, system)):
        compilation = _CheckedCompilation(job, [*job.local_paths.flags, *more])
        compilation.build(*_link_flags(compilation, platform, library))
    content = read_or_none(library) or b""
    complete = content if platform.is_complete(content) else None
    product = compilation.product(platform.library, complete, "library")
    if product.failure:
        return product
    result = replace(product.value, needs=job.local_paths.compiler.needs)
    compiled = ActionInputs(product.read, product.probed, product.observed)
    return Product(result, product.files, *ActionInputs.joined([compiled, compilation.libraries()]))


def compile_object(job: Job[CompileKey, CompilerPaths]) -> Product[CResult]:
    if job.key.plugins and (cause := explain_noexec(job.scratch)):
        raise ProjectError(f"clang cannot load `plugins`: {cause}")
    flags = without_linker_flags(job.local_paths.flags)
    compilation = _CheckedCompilation(job, flags)
    if prelude := job.key.prelude:  # in a separate file, which keeps the line numbers
        compilation.flags += ["-include", compilation.write(_PRELUDE, prelude)]
    plugins = [f"-fpass-plugin={path}" for path in compilation.write_files(job.local_paths.files)]
    path = f"{job.scratch}/{OBJECT}"
    compilation.build(*plugins, "-c", "-o", path)
    product = compilation.product(OBJECT, read_or_none(path) or None, "object")
    if product.failure or not any(flag.startswith("-flto") for flag in flags):
        return product
    # With LTO, the link runs the assembler, and so reads the files that `.incbin` embeds.
    embedded = [digest(read_or_none(file) or b"") for file in compilation.embedded]
    return product._replace(outcome=replace(product.value, embedded=embedded))


def link_library(job: Job[LinkKey, CompilerPaths]) -> Product[None]:
    compiler = job.local_paths.compiler
    platform = library_format(compiler.system)
    linking = Invocation(job.scratch, compiler.command, compiler)
    objects = linking.write_files(job.local_paths.files)
    library, named = f"{job.scratch}/{platform.library}", job.key.libraries
    before, after = platform.around_libraries
    linking.run(
        *objects,
        *(*before, *(each if "/" in each else f"-l{each}" for each in named), *after),
        *job.local_paths.flags,
        *_link_flags(linking, platform, library),
        *hide_project_path(),
    )
    content = read_or_none(library) or b""
    if linking.status or not platform.is_complete(content):
        raise linking.error("library")
    files = {platform.library: content}
    if linking.output.strip():
        files[COMPILE_LOG] = encode(linking.output)
    return Product(None, files, *linking.libraries([each for each in named if "/" in each]))
