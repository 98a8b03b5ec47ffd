"""Generates the tables that describe each kernel, and the functions that hand a call to the engine.

runtime/library.h declares the tables' types.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from kernmill_runtime.signature import Argument, presence_option

from ..contents import Entry
from .binaries import Binaries
from .interface import CUDA, TEXT, Function, option_text, option_type
from .programs import Conditions, compile_function
from .spelling import block, identifier, initializer, string


def _braces(items: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, items)) or 0}}}"


class _Arrays:
    """Constant arrays. Equal ones are defined once, since variants share most of theirs."""

    def __init__(self) -> None:
        self._names: dict[tuple[str, str], str] = {}

    def of(self, item_type: str, items: Iterable[object]) -> str:
        return self._names.setdefault((item_type, _braces(items)), f"km_array_{len(self._names)}")

    def texts(self, texts: Iterable[str]) -> str:
        return self.of(TEXT, [*map(string, texts), "NULL"])

    def conditions(self, conditions: Conditions) -> str:
        registers = self.of("km_register", (register for _, register in conditions))
        return _braces([self.texts(text for text, _ in conditions), registers])

    def definitions(self) -> Iterator[str]:
        for (item_type, items), name in self._names.items():
            yield f"static {item_type} const {name}[] = {items};"


def _fixed_options(function: Function, fixed: Mapping[str, Any], arrays: _Arrays) -> str:
    options = function.signature.options.items()
    positions = (values.index(fixed[n]) if n in fixed else -1 for n, values in options)
    return arrays.of("int32_t", positions)


def _symbols(variant: Entry, arrays: _Arrays, binaries: Binaries) -> Iterator[str]:
    launches = variant["launches"]
    for form in ("binary", "ptx"):
        files = [
            each.get(form, variant["binary"] if form == "binary" else None) for each in launches
        ]
        if not all(files):
            yield "NULL"
            continue
        cuda = variant.get("cuda", {}).get(form)
        pairs = zip(files, launches, strict=True)
        yield arrays.of(
            "km_symbol *", (binaries.symbol(f, own["symbol"], cuda) for f, own in pairs)
        )


def _tables(name: str, function: Function, arrays: _Arrays, binaries: Binaries) -> Iterator[str]:
    signature, program = function.signature, compile_function(function)
    variants = [
        [
            *(string(variant["id"]), string(variant["target"]), arrays.texts(variant["needs"])),
            _fixed_options(function, variant["options"], arrays),
            arrays.conditions(guards),
            _braces(_symbols(variant, arrays, binaries)),
        ]
        for variant, guards in zip(function.variants, program.guards, strict=True)
    ]
    tables = [
        [
            *(string(table["device"]), string(table["architecture"])),
            _fixed_options(function, table["options"], arrays),
            arrays.texts(table["targets"]),
        ]
        for table in program.tables
    ]
    yield initializer(f"static const km_variant_facts {name}_variants[]", map(_braces, variants))
    if tables:
        yield initializer(f"static const km_table_facts {name}_tables[]", map(_braces, tables))
    launches = [launch for variant in function.variants for launch in variant["launches"]]
    fields = {
        "name": string(function.kernel),
        "program": binaries.program(program.content),
        "arguments": arrays.texts(signature.arguments),
        "types": arrays.texts(a.dtype(function.types).name for a in signature.arguments.values()),
        "sizes": arrays.texts(signature.free_sizes),
        "options": arrays.texts(
            f"{option} is one of {', '.join(map(option_text, values))}"
            for option, values in signature.options.items()
        ),
        "requirements": arrays.conditions(program.requirements),
        "first_size": program.first_size,
        "size_count": len(signature.free_sizes),
        "checks_room": int(any(map(_needs_room, launches))),
        "variants": f"{name}_variants",
        "tables": f"{name}_tables" if tables else "NULL",
    }
    yield initializer(f"static km_kernel {name}", (f".{n} = {v}" for n, v in fields.items()))


def _needs_room(launch: Entry) -> bool:
    has_clusters = any(str(length) != "1" for length in launch.get("cluster", ()))
    return has_clusters or launch.get("cooperative", False)


def _argument(function: Function, argument: Argument) -> str:
    """A `km_argument`. The shape follows from the sizes."""
    own, dtype = identifier(argument.name), argument.dtype(function.types)
    if argument.shape is None:
        kind = "KM_SIGNED" if dtype.kind == "int" else "KM_UNSIGNED"
        number = f"km_real({own})" if dtype.is_float else f"{{{kind}, (uint64_t){own}}}"
        return f"{{.number = {number}}}"
    rank = f"{own} ? {len(argument.shape)} : -1" if argument.is_optional else len(argument.shape)
    strides = function.strides.get(argument.name)
    more = f", .strides = {identifier(strides)}" if strides else ""
    return f"{{.address = (uintptr_t){own}, .rank = {rank}{more}}}"


def _size(function: Function, name: str) -> str:
    """A size that only absent tensors have is 0."""
    tensors = function.signature.tensors
    owners = [each for each in tensors if name in [size.bare_name for size in each.shape or ()]]
    if not all(each.is_optional for each in owners):
        return identifier(name)
    return f"{' || '.join(identifier(each.name) for each in owners)} ? {identifier(name)} : 0"


def _literal(number: float) -> str:
    if isinstance(number, int) and abs(number) < 2**63:
        return str(int(number))
    return repr(float(number)).replace("inf", "INFINITY") if not math.isnan(number) else "NAN"


def _position(name: str, values: Sequence[Any], arrays: _Arrays) -> str:
    """The C for the position of an option's value, or -1."""
    if option_type(values) == TEXT:
        return f"km_position({identifier(name)}, {arrays.texts(map(option_text, values))})"
    tests = (f"{identifier(name)} == {_literal(v)} ? {n} : " for n, v in enumerate(values))
    return f"{''.join(tests)}-1"


def _definition(kernel: str, function: Function, arrays: _Arrays) -> str:
    signature = function.signature
    # The layout of a tensor with strides starts as 0, and is then found from them.
    options = dict.fromkeys(signature.options, "0")
    options |= {name: _position(name, values, arrays) for name, values in function.options.items()}
    for tensor in (each.name for each in signature.tensors if each.is_optional):
        options[presence_option(tensor)] = f"{identifier(tensor)} != NULL"
    arguments = (_argument(function, each) for each in signature.arguments.values())
    site = f"km_find_{function.device}, {'stream' if function.device == CUDA else 'NULL'}"
    lines = [
        initializer("km_argument km_arguments[]", arguments),
        f"const int64_t km_sizes[] = {_braces(_size(function, n) for n in signature.free_sizes)};",
        f"int32_t km_options[] = {_braces(options.values())};",
        f"return km_serve(&{kernel}, {site}, km_arguments, km_sizes, km_options);",
    ]
    return block(f"KM_PUBLIC {function.prototype()}", lines)


def kernels_source(functions: Sequence[Function], binaries: Binaries) -> str:
    """A function that takes strides must follow its plain one, whose tables it shares."""
    arrays, parts, kernel = _Arrays(), list[str](), ""
    for number, function in enumerate(functions):
        if not function.takes_strides:
            kernel = f"km_kernel_{number}"
            parts += _tables(kernel, function, arrays, binaries)
        parts.append(_definition(kernel, function, arrays))
    return "\n\n".join(["\n".join(arrays.definitions()), *parts])
