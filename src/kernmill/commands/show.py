"""`show`: a variant's source, PTX or assembly, and then what it uses of its device."""

import contextlib
import functools
import os
import textwrap
from collections.abc import Sequence

from kernmill_runtime.errors import ExpressionError
from kernmill_runtime.expressions import parse

from ..backends.amdgcn import AmdgcnBackend
from ..builder.build import Build
from ..builder.lookup import look_up
from ..builder.variant import VariantBuild
from ..errors import BuildError, describe_os_error
from ..model.abbreviations import shortened
from ..util.printable import printable
from ..util.text import decode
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


def _is_assembly(chosen: VariantBuild) -> bool:
    return isinstance(chosen.backend, AmdgcnBackend)


class _Binary:
    """One file of machine code, and the launch that it serves."""

    def __init__(self, chosen: VariantBuild, name: str, number: int = 0) -> None:
        self.name = name
        self._chosen = chosen
        self._number = number
        self._launch = chosen.compile.artifact().calling.launches[number]
        self._target = chosen.variant.target
        self._path = f"{chosen.folder}/{name}"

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
            return parse(text).integer(self._chosen.compile.artifact().launch_entry()["constants"])
        except ExpressionError:
            return shortened(text, self._chosen.variant.implementation.abbreviations)

    def figures(self) -> resources.Figures:
        if self._target.kind == "cpu":
            return resources.cpu_figures(self._functions, self._target.base)
        if self._target.kind == "amd":
            used = self._chosen.compile.artifact().compiled.resources[self._number]
            return resources.amd_figures(used, self._dynamic_shared())
        usage, symbol = disassembly.cubin_usage(self._path), self._launch["symbol"]
        dynamic = self._dynamic_shared()
        return resources.nvidia_figures(usage, self._assembly, symbol, self._target.base, dynamic)


def _binaries(chosen: VariantBuild) -> list[_Binary]:
    """Empty if the variant did not compile."""
    if chosen.compile.result is None:
        return []
    artifact, kind = chosen.compile.artifact(), chosen.variant.target.kind
    if kind == "cpu":
        return [_Binary(chosen, os.path.basename(artifact.binary_path))]
    names = [name for name in chosen.compile.result.outputs if name.endswith(_BINARIES[kind])]
    names.sort(key=lambda name: (len(name), name))  # kernel.cubin, kernel.1.cubin, ...
    if _is_assembly(chosen):  # one file holds all of its kernels
        names *= len(artifact.calling.launches)
    return [_Binary(chosen, name, number) for number, name in enumerate(names)]


def _bring_up_to_date(chosen: VariantBuild) -> None:
    """A failed verification is repeated, since what it failed on may have been mended."""
    with contextlib.suppress(BuildError):  # the variant keeps it as its failure
        if not chosen.render.is_current():
            chosen.render.run()
        if not chosen.compile.is_current():
            chosen.compile.run()
        if os.path.exists(f"{chosen.folder}/{chosen.verify.stage}.log"):
            chosen.verify.run()


def _summary(chosen: VariantBuild, binaries: Sequence[_Binary]) -> str:
    lines = [chosen.name]
    for number, binary in enumerate(binaries, 1):
        lines += [f"launch {number}, {binary.name}"] * (len(binaries) > 1)
        try:
            lines += [f"  {name + ':':<15}{text}" for name, text in binary.figures().items()]
        except BuildError as error:
            lines.append(f"  registers and spills are unknown: {error}")
    if chosen.compile.result and (rejection := chosen.compile.artifact().compiled.rejected):
        lines.append(f"rejected: it {rejection}")
    if chosen.failure:
        lines.append(f"failed: {chosen.failure}")
    return "\n".join(lines)


def _source(chosen: VariantBuild) -> str:
    """The templates themselves, if one does not render."""
    try:
        texts = [source.text for source in chosen.render.sources()]
    except BuildError:
        texts = [_read(source) for source in chosen.variant.implementation.sources]
    return "\n".join(texts)


def _show_variant(chosen: VariantBuild, form: str) -> None:
    target = chosen.variant.target
    if form == "ptx" and target.kind != "nvidia":
        raise BuildError(f"{chosen.name} is for {target.name}, which has no PTX; try as=asm")
    generated = chosen.variant.implementation.generated
    if form == "ops":
        if not generated:
            raise BuildError(f"{chosen.name} comes of no formula, so it has no micro-operations")
        print(generated.ops, flush=True)
        return
    _bring_up_to_date(chosen)
    binaries = _binaries(chosen)
    if _is_assembly(chosen):
        language, comment, code = ASSEMBLY, "; ", _source(chosen)
    elif form == "source" or not binaries:
        is_python = chosen.render.products[0].endswith(".py")
        language, comment = ("python", "# ") if is_python else ("c", "// ")
        code = f"{textwrap.indent(generated.ops, comment)}\n\n" if generated else ""
        code += _source(chosen)
    else:
        language, comment = ASSEMBLY, "; " if target.kind == "amd" else "// "
        headings = [f"{comment}{binary.name}\n" * (len(binaries) > 1) for binary in binaries]
        code = "\n".join(h + b.code(form) for h, b in zip(headings, binaries, strict=True))
    print_code(code, language)
    # Comments, so that the output still compiles; and last, where a terminal stops.
    summary = textwrap.indent(_summary(chosen, binaries), comment)
    print(f"\n{printable(summary)}", flush=True)
    if form != "source" and not binaries:
        raise BuildError(f"{chosen.name} has no {form}, since it did not compile")


def show(build: Build, selectors: Sequence[str], form: str | None) -> None:
    if not selectors or form not in (None, *_FORMS):
        mistake = f"there is no as={form}; " if selectors else ""
        raise BuildError(f"{mistake}usage: show KERNEL[/VARIANT] [as={'|'.join(_FORMS)}]")
    for selector in selectors:
        found = look_up(build, selector)
        if len(found) == 1 and selector.partition("/")[2]:
            _show_variant(found[0], form or "source")
        else:
            print("\n".join(each.name for each in found), flush=True)
