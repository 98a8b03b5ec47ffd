"""Which variants the driver lists, by its command and flags and by MISA's variables."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...builder.variant import VariantBuild
from ...errors import BuildError
from ..config.spec import IgemmOptions
from ..generator.program import ConvProgram
from ..generator.tunables import LENGTHS, Tunables
from . import COMMANDS
from .code_objects import CodeObjects
from .environment import HSACO, ONLY_KERNEL, DriverEnvironment
from .flags import LAYOUT_FLAGS, DriverOptions
from .programs import program_for

# The words of a symbol that only MISA, or only this generator, writes.
_UNSHARED_WORDS = re.compile(r"km|gtc\w*|mh|mf|no")


class DriverFlavor(NamedTuple):
    precision: str
    layout: str
    direction: str
    vector_c: int | None  # None outside NCHWc


def flavor_of(variant: VariantBuild) -> DriverFlavor | None:
    """None if its section is rejected, since it may then lack any key."""
    if IgemmOptions.of(variant.variant.implementation).rejection:
        return None
    tunables: Tunables = variant.variant.tunables
    layout = tunables["tensor_layout"]
    vector_c = tunables.get("vector_c") if layout.startswith("nchwc") else None
    return DriverFlavor(tunables["precision"], layout, tunables["direction"], vector_c)


def matches(variant: VariantBuild, options: DriverOptions, direction: str) -> bool:
    flavor = flavor_of(variant)
    if flavor is None or options.vector_c not in (None, flavor.vector_c):
        return False
    return flavor[:3] == (options.precision, options.layout, direction)


def available_flags(variants: Sequence[VariantBuild]) -> str:
    """The commands and flags for which there are variants."""
    commands, found = {meaning: command for command, meaning in COMMANDS.items()}, set()
    for precision, layout, direction, vector_c in filter(None, map(flavor_of, variants)):
        command = commands.get((precision, vector_c), commands[precision, None])
        images, filters = LAYOUT_FLAGS[layout]
        flag = f"--in_layout {images}" if images == filters else f"--fil_layout {filters}"
        found.add(f"{direction} for `{command} {flag}`")
    return ", ".join(sorted(found)) or "only rejected variants"


def _words(symbol: str) -> set[str]:
    return {word for word in symbol.split("_") if not _UNSHARED_WORDS.fullmatch(word)}


def _words_by_misa(symbol: str, tunables: Tunables) -> set[str]:
    """MISA spells the lengths as the config has them, as in `ta1x8x2x1_1x4x1x64`."""
    spelled = zip(("ta", "", "tb", ""), LENGTHS, strict=True)
    lengths = {prefix + "x".join(map(str, tunables[key])) for prefix, key in spelled}
    return _words(re.sub(r"_[tc][ab][\dx]+", "", symbol)) | lengths


def _named(variants: Sequence[VariantBuild], name: str) -> list[VariantBuild]:
    """Those with this symbol, or else those to which MISA would give it."""
    programs = {variant: program_for(variant) for variant in variants}
    symbols = {v: p.tiling.symbol for v, p in programs.items() if isinstance(p, ConvProgram)}
    exact, words = [v for v, symbol in symbols.items() if symbol == name], _words(name)
    return exact or [v for v in symbols if _words_by_misa(symbols[v], v.variant.tunables) == words]


def select_variants(
    variants: Sequence[VariantBuild], environment: DriverEnvironment, binaries: CodeObjects | None
) -> list[VariantBuild]:
    """Raises BuildError if a variable leaves none."""
    if not (kept := list(variants)):
        raise BuildError("no variant is left to run")
    if binaries:
        kept = [each for each in kept if binaries.serves(each.variant.target.name)]
        if not kept:
            targets = " or ".join(sorted({each.variant.target.name for each in variants}))
            raise BuildError(f"{HSACO}: {binaries.path} is not built for {targets}")
    if (name := environment.only_kernel) and not (kept := _named(kept, name)):
        raise BuildError(f"{ONLY_KERNEL}: no kernel is named {name}")
    for key, limit in environment.block_limits.items():
        kept = [
            each for each in kept if flavor_of(each) and int(each.variant.tunables[key]) <= limit
        ]
        if not kept:
            raise BuildError(f"no variant has a {key} of at most {limit}, as IGEMM_MAX_* asks")
    return kept
