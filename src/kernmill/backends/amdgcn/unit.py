"""What a template gets from the config's signature, and what goes before a plain file."""

import itertools
import math
import re
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

from kernmill_runtime.dtypes import DTYPES

from ...source import Language, Source
from ...variants import Variant
from ..geometry import fixed
from ..parameters import Parameter, c_parameters, parameter_names

# VCC, XNACK_MASK and FLAT_SCRATCH, which the metadata counts.
_SPECIAL_SGPRS = 6
_MAX_THREADS = 1024
_KEEPS_SUBNORMALS = 3


class _Argument(NamedTuple):
    name: str
    parameter: Parameter
    offset: int
    size: int


def size_of(type_name: str) -> int:
    return 8 if type_name == "pointer" else DTYPES[type_name].size


def _count(name: str, value: Any) -> int:
    if not isinstance(value, int) or value < 0:
        raise ValueError(f"descriptor: {name} is a whole number, not {value!r}")
    return int(value)


class _Kernel:
    """One launch, as a template sees it."""

    def __init__(self, launch: Variant) -> None:
        self._launch, self._arguments, self._bytes = launch, list[_Argument](), 0
        for name, parameter in zip(parameter_names(launch), c_parameters(launch), strict=True):
            size = size_of(parameter.type)
            offset = self._bytes + -self._bytes % size
            self._arguments.append(_Argument(name, parameter, offset, size))
            self._bytes = offset + size
        self.offsets = SimpleNamespace(**{each.name: each.offset for each in self._arguments})

    @property
    def signature(self) -> str:
        symbol = self._launch.symbol
        described = (
            f";   {offset:3}  {name}: {f'{each.pointee} *' if each.pointee else each.type}"
            for name, each, offset, _ in self._arguments
        )
        head = ["; Its arguments, by their offsets:", *described, ".text", f".globl {symbol}"]
        return "\n".join([*head, ".p2align 8", f".type {symbol}, @function", f"{symbol}:"])

    def _described_arguments(self) -> Iterator[str]:
        for name, parameter, offset, size in self._arguments:
            kind = "global_buffer, .address_space: global" if parameter.pointee else "by_value"
            # Untagged, a name such as n or y would be read as a truth value.
            fields = f".name: !str {name}, .offset: {offset}, .size: {size}, .value_kind: {kind}"
            yield f"  - {{{fields}}}"

    def _metadata(self, directives: dict[str, int], agprs: int) -> Iterator[str]:
        launch = self._launch
        block = fixed(launch.implementation.block, launch, 1)
        fields = {
            "symbol": f"{launch.symbol}.kd",
            "kernarg_segment_size": self._bytes,
            "kernarg_segment_align": 8,
            "group_segment_fixed_size": directives["group_segment_fixed_size"],
            "private_segment_fixed_size": directives.get("private_segment_fixed_size", 0),
            "wavefront_size": 64,
            "max_flat_workgroup_size": min(math.prod(block or [_MAX_THREADS]), _MAX_THREADS),
            "sgpr_count": directives["next_free_sgpr"] + _SPECIAL_SGPRS,
            "vgpr_count": directives["next_free_vgpr"],
            "agpr_count": agprs,
        }
        yield from ("amdhsa.version: [1, 2]", f"amdhsa.target: {_triple(launch)}")
        yield from ("amdhsa.kernels:", f"- .name: !str {launch.symbol}")
        yield from (f"  .{key}: {value}" for key, value in fields.items())
        yield from ("  .args:", *self._described_arguments())

    def descriptor(
        self, *, vgprs: int, sgprs: int, agprs: int = 0, lds: int = 0, **others: int
    ) -> str:
        """`others` are further .amdhsa_ directives, or replace these."""
        launch, counts = self._launch, {"vgprs": vgprs, "sgprs": sgprs, "agprs": agprs, "lds": lds}
        vgprs, sgprs, agprs, lds = itertools.starmap(_count, counts.items())
        directives = {
            "user_sgpr_kernarg_segment_ptr": 1,
            "kernarg_size": self._bytes,
            **{f"system_sgpr_workgroup_id_{axis}": 1 for axis in "xyz"},
            "system_vgpr_workitem_id": len(launch.implementation.block) - 1,
            "group_segment_fixed_size": lds,
            "float_denorm_mode_32": _KEEPS_SUBNORMALS,
            "next_free_sgpr": sgprs,
            "next_free_vgpr": max(vgprs, agprs),
        }
        if launch.target.name != "gfx908":  # one file holds both kinds
            first = directives["accum_offset"] = max(vgprs + -vgprs % 4, 4)
            directives["next_free_vgpr"] = first + agprs if agprs else vgprs
        directives |= {name: _count(name, value) for name, value in others.items()}
        return "\n".join(
            [
                *(".rodata", ".p2align 6", f".amdhsa_kernel {launch.symbol}"),
                *(f"    .amdhsa_{name} {value}" for name, value in directives.items()),
                *(".end_amdhsa_kernel", "", ".amdgpu_metadata"),
                *self._metadata(directives, agprs),
                *(".end_amdgpu_metadata", ".text"),
            ]
        )


def _triple(variant: Variant) -> str:
    return f"amdgcn-amd-amdhsa--{variant.target.name}"


def language(variant: Variant) -> Language:
    kernels = [_Kernel(launch) for launch in variant.by_launch()]
    names = {name: getattr(kernels[0], name) for name in ("signature", "offsets", "descriptor")}
    if kernels[1:]:
        symbols = (launch.symbol for launch in variant.by_launch())
        names["kernels"] = dict(zip(symbols, kernels, strict=True))
    return Language(lambda dtype: dtype.short, lambda v: int(v) if type(v) is bool else v, names)


def complete(variant: Variant, text: str) -> Source:
    implementation = variant.implementation
    origin = implementation.source.replace("\n", " ")
    lines = [f"; Written by kernmill from {origin}. Edit that file instead."]
    if not implementation.is_template:
        numbers = {name: v for name, v in variant.choices.items() if isinstance(v, int)}
        numbers |= {f"{name}.size": DTYPES[dtype].size for name, dtype in variant.types.items()}
        lines += [f".set {name}, {int(value)}" for name, value in numbers.items()]
        for name in numbers:  # the file's own value gives way
            own = (
                rf"(?m)^[ \t]*(\.(set|equ)[ \t]+{re.escape(name)}[ \t]*,|{re.escape(name)}[ \t]*=)"
            )
            text = re.sub(own, r"; \g<0>", text, count=1)
        words = {name: v for name, v in variant.choices.items() if isinstance(v, str)}
        pairs = (*words.items(), *variant.types.items())
        lines += [f".set {name}.{word}, 1" for name, word in pairs if word.isidentifier()]
    return Source("\n".join([*lines, text]), len(lines))
