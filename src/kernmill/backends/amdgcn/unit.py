"""The names that an assembly template gets, and the `.set` lines that precede a plain source."""

import re
from types import SimpleNamespace
from typing import Any

from kernmill_runtime.dtypes import DTYPES

from ...emulator.architectures import accumulation_of
from ...model.source import Language, Source
from ...model.variants import Variant
from ..c_syntax import c_value
from ..launch import constant_sizes
from ..parameters import c_parameters, parameter_names
from .metadata import Description, Slot, label, lay_out, metadata


def _count(name: str, value: Any) -> int:
    if not isinstance(value, int) or value < 0:
        raise ValueError(f"descriptor: {name} must be a whole number, not {value!r}")
    return int(value)


def slots_of(launch: Variant) -> list[Slot]:
    types = (parameter.type for parameter in c_parameters(launch))
    return lay_out(zip(parameter_names(launch), types, strict=True))


class _TemplateKernel:
    """One launch, as a template sees it."""

    def __init__(self, launch: Variant) -> None:
        self._launch, self._parameters, self._slots = launch, c_parameters(launch), slots_of(launch)
        self.offsets = SimpleNamespace(**{slot.name: slot.offset for slot in self._slots})

    @property
    def signature(self) -> str:
        described = (
            f";   {offset:3}  {name}: {f'{each.pointee} *' if each.pointee else each.type}"
            for (name, _, offset, _), each in zip(self._slots, self._parameters, strict=True)
        )
        head = "; Its arguments, by their offsets:"
        return "\n".join([head, *described, *label(self._launch.symbol)])

    def descriptor(
        self, *, vgprs: int, sgprs: int, agprs: int = 0, lds: int = 0, **others: int
    ) -> str:
        """`others` are further .amdhsa_ directives, or replace the usual ones."""
        launch, block = self._launch, self._launch.launch_spec.block
        given = {"vgprs": vgprs, "sgprs": sgprs, "agprs": agprs, "lds": lds}
        counts = {name: _count(name, value) for name, value in given.items()}
        if agprs and accumulation_of(launch.target.name) == "none":
            raise ValueError(f"descriptor: agprs must be 0, since {launch.target.name} has none")
        others = {"system_vgpr_workitem_id": len(block) - 1} | others
        description = Description(
            launch.symbol,
            launch.target.name,
            self._slots,
            constant_sizes(block, launch, 1),
            others={name: _count(name, value) for name, value in others.items()},
            **counts,
        )
        return "\n".join([*description.descriptor(), "", *metadata([description]), ".text"])


def language(variant: Variant) -> Language:
    kernels = [_TemplateKernel(launch) for launch in variant.by_launch()]
    names = {name: getattr(kernels[0], name) for name in ("signature", "offsets", "descriptor")}
    if kernels[1:]:
        symbols = (launch.symbol for launch in variant.by_launch())
        names["kernels"] = dict(zip(symbols, kernels, strict=True))
    return Language(lambda dtype: dtype.short, c_value, names)


def wrap_source(variant: Variant, text: str) -> Source:
    implementation = variant.implementation
    origin = implementation.source.replace("\n", " ")
    lines = [f"; Written by kernmill from {origin}. Edit that file instead."]
    if not implementation.is_template:
        numbers = {name: v for name, v in variant.choices.items() if isinstance(v, int)}
        numbers |= {f"{name}.size": DTYPES[dtype].size for name, dtype in variant.types.items()}
        lines += [f".set {name}, {int(value)}" for name, value in numbers.items()]
        for name in map(re.escape, numbers):  # comment out the file's own definition
            own = rf"(?m)^[ \t]*(\.(set|equ)[ \t]+{name}[ \t]*,|{name}[ \t]*=)"
            text = re.sub(own, r"; \g<0>", text, count=1)
        words = {name: v for name, v in variant.choices.items() if isinstance(v, str)}
        pairs = (*words.items(), *variant.types.items())
        lines += [f".set {name}.{word}, 1" for name, word in pairs if word.isidentifier()]
    return Source("\n".join([*lines, text]), len(lines))
