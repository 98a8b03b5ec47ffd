"""The translation unit: the user's text between a prelude and the entry that the runtime calls.

Being in one unit with the function, the entry's call is converted by its real prototype.
"""

import re
from typing import Any

from kernmill_runtime.dtypes import DTYPES, DType

from ...render import Source
from ...text import encode
from ...variants import Variant
from ...workers.action import CALL
from ..parameters import Parameter, call_parameters, named_parameters
from . import storage

_HEADERS = ["#include <stddef.h>", "#include <stdint.h>"]
_FEATURE_TEST = re.compile(r"^\s*#\s*define\s+_[A-Z_]+_SOURCE\b", re.MULTILINE)


def c_type(dtype: DType) -> str:
    return dtype.c


def entry_symbol(launch: int) -> str:
    return f"kernmill_entry_{launch}" if launch else "kernmill_entry"


def c_value(value: Any) -> Any:
    return int(value) if isinstance(value, bool) else value


def _c_string(text: str) -> str:
    plain = re.compile(rb"[\w ./+-]")
    pieces = (bytes([byte]) for byte in encode(text))
    return '"' + "".join(p.decode() if plain.match(p) else f"\\{p[0]:03o}" for p in pieces) + '"'


def parameters(variant: Variant) -> list[Parameter]:
    given = call_parameters(variant, "int64", "float64")
    return named_parameters(variant, "int64") if given is None else given


def _spelling(parameter: Parameter) -> str:
    if parameter.pointee:
        return f"{c_type(DTYPES[parameter.pointee])} *"
    return c_type(DTYPES[parameter.type]) + " "


def declarator(variant: Variant) -> str:
    """`restrict` is sound: the runtime refuses any overlap that `in_place` does not allow."""
    tensors = variant.tensors
    may_coincide = {n for a in tensors.values() if a.in_place for n in (a.name, *a.in_place)}
    declared: dict[str, str] = {}
    for position, parameter in enumerate(parameters(variant)):
        name, spelling = parameter.expression.bare_name, _spelling(parameter)
        if parameter.pointee:
            is_input = tensors[name or ""].role == "input"
            spelling = f"{'const ' * is_input}{spelling}{'restrict ' * (name not in may_coincide)}"
        if name is None or not name.isidentifier() or name in declared:
            name = f"arg{position}"
        declared[name] = spelling + name
    return f"void {variant.symbol}({', '.join(declared.values()) or 'void'})"


def _entry(variant: Variant, symbol: str) -> list[str]:
    given = parameters(variant)
    lines = [
        '#pragma GCC diagnostic error "-Wint-conversion"',
        f'#line 1 "{CALL}"',
        f'__attribute__((visibility("default"))) int {symbol}(void **kernmill_args) {{',
        f"    {variant.symbol}(",
    ]
    for position, parameter in enumerate(given):
        comma = "," if position + 1 < len(given) else ""
        # Existing code has types of its own for what C lacks.
        is_opaque = parameter.pointee and storage.is_supplied(DTYPES[parameter.pointee])
        spelling = "void *" if is_opaque else _spelling(parameter)
        value = f"*({spelling}*)kernmill_args[{position}]"
        remark = re.sub(r"[^\w ()+*,.<>=%-]", "?", parameter.expression.text, flags=re.ASCII)
        lines.append(f"        {value}{comma} /* {remark} */")
    return [*lines, "    );", "    return 0;", "}"]


def complete(variant: Variant, text: str) -> Source:
    implementation = variant.implementation
    origin = _c_string(implementation.source)
    # A macro such as _GNU_SOURCE has to come before every system header.
    early, late = ([], _HEADERS) if _FEATURE_TEST.search(text) else (_HEADERS, [])
    launches = variant.by_launch()
    used = {each.pointee or each.type for launch in launches for each in parameters(launch)}
    before = [f"/* Written by kernmill from {origin}. Edit that file instead. */", *early]
    before += storage.definitions(used | set(variant.types.values()), text)
    entries = (_entry(launch, entry_symbol(number)) for number, launch in enumerate(launches))
    after = [*late, *(line for entry in entries for line in entry)]
    if implementation.is_template:
        before.append("")
    else:
        macros = {variable: c_type(DTYPES[dtype]) for variable, dtype in variant.types.items()}
        macros |= {name: c_value(value) for name, value in variant.choices.items()}
        macros |= storage.macros(variant)
        before += [f"#define {name} {macros[name]}" for name in sorted(macros)]
        before.append(f"#line 1 {origin}")
        after[:0] = [f"#undef {name}" for name in sorted(macros)]
    return Source("\n".join([*before, text, *after, ""]), len(before))
