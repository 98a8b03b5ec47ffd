"""`show`: a variant's source, PTX or assembly, and then what it uses of its device."""

import functools
import os
import textwrap
from collections.abc import Sequence

from kernmill_runtime.errors import ExpressionError
from kernmill_runtime.expressions import parse

from ..backends.amdgcn import AmdgcnBackend
from ..builder.build import Build
from ..builder.variant import VariantBuild
from ..errors import BuildError, describe_os_error
from ..model.abbreviations import shortened
from ..model.artifact import Artifact
from ..model.captured import FUNCTION_FILE, CapturedOptions
from ..util.text import decode, printable
from . import disassembly, resources
from .highlight import ASSEMBLY, print_code

_FORMS = ("source", "ops", "ptx", "asm")
_BINARIES = {"nvidia": ".cubin", "amd": ".hsaco"}


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return decode(file.read())
    except OSError as error:
        raise BuildError(f"cannot read {describe_os_error(error)}") from None


def _is_assembly(variant: VariantBuild) -> bool:
    return isinstance(variant.backend, AmdgcnBackend)


class _Binary:
    """One file of machine code, and the launch that it serves."""

    def __init__(self, artifact: Artifact, name: str, number: int = 0) -> None:
        self.name = name
        self._artifact = artifact
        self._number = number
        self._launch = artifact.call_spec.launches[number]
        self._target = artifact.variant.target
        self._path = f"{os.path.dirname(artifact.binary_path)}/{name}"

    def _beside(self, suffix: str) -> str:
        return _read(os.path.splitext(self._path)[0] + suffix)

    @functools.cached_property
    def _functions(self) -> list[str]:
        return disassembly.cpu_functions(self._path)

    @functools.cached_property
    def _assembly(self) -> str:
        if self._target.kind == "cpu":
            return "".join(self._functions)
        return disassembly.sass(self._path) if self._target.kind == "nvidia" else self._beside(".s")

    def code(self, form: str) -> str:
        return self._beside(".ptx") if form == "ptx" else self._assembly

    def _dynamic_shared(self) -> int | str:
        text: str = self._launch.get("shared", "0")
        try:
            return parse(text).integer(self._artifact.launch_entry()["constants"])
        except ExpressionError:
            return shortened(text, self._artifact.variant.implementation.abbreviations)

    def figures(self) -> resources.Figures:
        if self._target.kind == "cpu":
            return resources.cpu_figures(self._functions, self._target.base)
        if self._target.kind == "amd":
            used = self._artifact.compiled.resources[self._number]
            return resources.amd_figures(used, self._dynamic_shared())
        usage, symbol = disassembly.cubin_usage(self._path), self._launch["symbol"]
        dynamic = self._dynamic_shared()
        return resources.nvidia_figures(usage, self._assembly, symbol, self._target.base, dynamic)


def _binaries(variant: VariantBuild) -> list[_Binary]:
    """Empty if the variant did not compile."""
    if not (artifact := variant.artifact):
        return []
    kind = variant.variant.target.kind
    if kind == "cpu":
        return [_Binary(artifact, os.path.basename(artifact.binary_path))]
    names = [name for name in artifact.digests if name.endswith(_BINARIES[kind])]
    names.sort(key=lambda name: (len(name), name))  # kernel.cubin, kernel.1.cubin, ...
    if _is_assembly(variant):  # one file holds all of its kernels
        names *= len(artifact.call_spec.launches)
    return [_Binary(artifact, name, number) for number, name in enumerate(names)]


def _bring_up_to_date(build: Build, variant: VariantBuild) -> None:
    """Repeats a failed verification too, since its cause may have been fixed."""
    has_failed = os.path.exists(f"{variant.source.folder}/{variant.verify.stage}.log")
    build.scheduler.run(variant.steps if has_failed else (variant.render, variant.compile))


def _figure_lines(figures: resources.Figures) -> list[str]:
    return [f"  {name + ':':<15}{text}" for name, text in figures.items()]


def _summary(variant: VariantBuild, binaries: Sequence[_Binary]) -> str:
    lines = [variant.name]
    if isinstance(options := variant.variant.implementation.backend_options, CapturedOptions):
        lines += (f"  {name}: {text}" for name, text in options.arguments.items())
    for number, binary in enumerate(binaries, 1):
        if len(binaries) > 1:
            lines.append(f"launch {number}, {binary.name}")
        try:
            lines += _figure_lines(binary.figures())
        except BuildError as error:
            lines.append(f"  registers and spills are unknown: {error}")
    verified = variant.verify.output() if variant.variant.target.kind == "amd" else None
    if verified and verified.verdict.lds_cycles:
        lines.append("in the emulator, over all cases")
        lines += _figure_lines(resources.lds_figures(verified.verdict.lds_cycles))
    if (outcome := variant.result().outcome()) and outcome.unreached:
        lines += ["no case reached", *(f"  {place}" for place in outcome.unreached)]
    if variant.artifact and (rejection := variant.artifact.compiled.rejected):
        lines.append(f"rejected: it {rejection}")
    if variant.failure:
        lines.append(f"failed: {variant.failure.message}")
    return "\n".join(lines)


def _source(variant: VariantBuild) -> str:
    """The rendered sources, or the templates themselves if one does not render."""
    if variant.artifact and FUNCTION_FILE in variant.artifact.digests:
        return _read(f"{variant.source.folder}/{FUNCTION_FILE}")
    try:
        texts = variant.source.texts()
    except BuildError:
        texts = [_read(source) for source in variant.variant.implementation.sources]
    return "\n".join(texts)


def _show_variant(build: Build, variant: VariantBuild, form: str) -> None:
    target = variant.variant.target
    if form == "ptx" and target.kind != "nvidia":
        raise BuildError(f"{variant.name} is for {target.name}, which has no PTX; try as=asm")
    generated = variant.variant.implementation.generated
    if form == "ops":
        if not generated:
            raise BuildError(
                f"{variant.name} is not generated from a formula, so it has no micro-operations"
            )
        print(generated.ops, flush=True)
        return
    _bring_up_to_date(build, variant)
    binaries = _binaries(variant)
    if _is_assembly(variant):
        language, comment, code = ASSEMBLY, "; ", _source(variant)
    elif form == "source" or not binaries:
        is_python = variant.render.products[0].endswith(".py")
        language, comment = ("python", "# ") if is_python else ("c", "// ")
        code = f"{textwrap.indent(generated.ops, comment)}\n\n" if generated else ""
        code += _source(variant)
    else:
        language, comment = ASSEMBLY, "; " if target.kind == "amd" else "// "
        headings = [f"{comment}{each.name}\n" if len(binaries) > 1 else "" for each in binaries]
        code = "\n".join(h + b.code(form) for h, b in zip(headings, binaries, strict=True))
    print_code(code, language)
    # The summary is a comment, so that the output still compiles. It comes last, to stay on screen.
    summary = textwrap.indent(_summary(variant, binaries), comment)
    print(f"\n{printable(summary)}", flush=True)
    if form != "source" and not binaries:
        raise BuildError(f"{variant.name} has no {form}, since it did not compile")


def show(build: Build, selectors: Sequence[str], form: str | None) -> None:
    if not selectors or form not in (None, *_FORMS):
        mistake = f"there is no as={form}; " if selectors else ""
        raise BuildError(f"{mistake}usage: show KERNEL[/VARIANT] [as={'|'.join(_FORMS)}]")
    for selector in selectors:
        (kernel,) = build.load([selector.partition("/")[0]])
        found = kernel.look_up(selector)
        if len(found) == 1 and selector.partition("/")[2]:
            _show_variant(build, found[0], form or "source")
        else:
            print("\n".join(each.name for each in found), flush=True)
