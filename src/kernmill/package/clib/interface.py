"""A kernel as C functions: one for each choice of types and kind of device, and one for strides."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kernmill_runtime.dtypes import DTYPES, DType
from kernmill_runtime.signature import Argument, Signature, layout_option

from ...model.targets import find_target
from ..contents import Entry
from .spelling import comment, identifier, plain

CPU, CUDA = "cpu", "cuda"
_DEVICES = {"cpu": CPU, "nvidia": CUDA}
TEXT = "const char *"


def _plain_type(dtype: DType) -> str | None:
    if dtype.is_float:
        return dtype.c if dtype.bits >= 32 else None
    return "bool" if dtype.kind == "bool" else f"{dtype.held_in}_t"


def option_type(values: Sequence[Any]) -> str:
    kinds = set(map(type, values))
    if kinds == {bool}:
        return "bool"
    return TEXT if str in kinds else "double" if float in kinds else "int64_t"


def option_text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def declared(kind: str, name: str) -> str:
    return f"{kind}{'' if kind.endswith('*') else ' '}{identifier(name)}"


class Function(NamedTuple):
    library: str
    kernel: str
    entry: Entry
    signature: Signature
    types: Mapping[str, str]
    device: str
    variants: Sequence[Entry]
    takes_strides: bool = False

    @property
    def name(self) -> str:
        """It lists the types in the order in which the arguments name them."""
        named = [each.type for each in self.signature.arguments.values() if each.type in self.types]
        variables = dict.fromkeys([*named, *sorted(self.types)])
        words = [self.library, self.kernel, *(DTYPES[self.types[each]].short for each in variables)]
        words += ["strided"] if self.takes_strides else []
        return plain("_".join([*words, CUDA] if self.device == CUDA else words))

    @property
    def strides(self) -> dict[str, str]:
        """For each tensor whose strides it takes, the name of that parameter."""
        signature, names = self.signature, {}
        taken = {*signature.arguments, *signature.free_sizes, *signature.options}
        for tensor in signature.tensors:
            if self.takes_strides and tensor.is_strided:
                names[tensor.name] = f"{tensor.name}_strides"
                while names[tensor.name] in taken:
                    names[tensor.name] += "_"
        return names

    @property
    def options(self) -> dict[str, Sequence[Any]]:
        """The options that are parameters. An absent optional tensor is passed as NULL instead."""
        strided = self.strides
        layouts = [layout_option(n) for n in self.signature.transposable if n not in strided]
        return self.signature.keywords | dict.fromkeys(layouts, (False, True))

    def argument_type(self, argument: Argument) -> str:
        spelt = _plain_type(argument.dtype(self.types))
        if argument.shape is None:
            return spelt or "float"
        return f"{'const ' if argument.role == 'input' else ''}{spelt or 'void'} *"

    def parameters(self) -> list[tuple[str, str]]:
        """The C type and the name of each parameter."""
        signature = self.signature
        return [
            *((self.argument_type(each), name) for name, each in signature.arguments.items()),
            *(("int64_t", name) for name in signature.free_sizes),
            *(("const int64_t *", name) for name in self.strides.values()),
            *((option_type(values), name) for name, values in self.options.items()),
        ]

    def prototype(self) -> str:
        parameters = [declared(*each) for each in self.parameters()]
        if self.device == CUDA:
            parameters.append("void *stream")
        lines = [f"{self.library}_status {self.name}("]
        for text in (*(f"{each}," for each in parameters[:-1]), f"{parameters[-1]})"):
            if len(lines[-1]) + len(text) > 98:
                lines.append("   ")
            lines[-1] += text if lines[-1].endswith("(") else f" {text}"
        return "\n".join(lines)


def functions_of(library: str, kernel: str, entry: Entry) -> list[Function]:
    groups: dict[tuple[str, tuple[tuple[str, str], ...]], list[Entry]] = {}
    for variant in entry["variants"]:
        if device := _DEVICES.get(find_target(variant["target"]).kind):
            groups.setdefault((device, tuple(sorted(variant["types"].items()))), []).append(variant)
    signature = Signature.from_json(entry)
    has_strides = any(each.is_strided for each in signature.tensors)
    return [
        Function(library, kernel, entry, signature, dict(types), device, variants, takes_strides)
        for (device, types), variants in sorted(groups.items(), key=lambda pair: pair[0])
        for takes_strides in ((False, True) if has_strides else (False,))
    ]


def all_functions(library: str, kernels: Mapping[str, Entry]) -> list[Function]:
    return [each for name in sorted(kernels) for each in functions_of(library, name, kernels[name])]


def description(function: Function) -> str:
    signature = function.signature
    lines = [function.entry["description"] or function.kernel, ""]
    for name, argument in signature.arguments.items():
        declaration = argument.declaration.replace("?", "").replace("[*", "[")
        line = f"{name}: {argument.role} {declaration}"
        if argument.is_strided:
            line += "; strided"
        if argument.is_zeroed:
            line += "; the call clears it first"
        if argument.is_optional:
            line += "; may be NULL"
        if argument.default is not None:
            line += f"; usually {argument.default}"
        if argument.in_place:
            line += f"; may be {' or '.join(argument.in_place)}"
        lines.append(line)
    lines += [f"{name} = {size.text}" for name, size in signature.derived.items()]
    for name, values in signature.keywords.items():
        lines.append(f"{name}: {', '.join(map(option_text, values))}")
    return comment(*lines, *(f"requires {each.text}" for each in signature.requires))
