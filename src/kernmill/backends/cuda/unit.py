"""The translation unit: the user's text between a prelude and checks of each function's types."""

import re
from collections.abc import Iterator
from typing import Any

from kernmill_runtime.dtypes import DTYPES, DType

from ...render import Source
from ...variants import Variant
from ...workers.action import CALL
from ..literals import c_string
from ..parameters import Parameter, call_parameters, named_parameters, spelled_entry

_NARROW = {
    "float16": ("__half", "cuda_fp16.h"),
    "bfloat16": ("__nv_bfloat16", "cuda_bf16.h"),
    "float8_e4m3fn": ("__nv_fp8_e4m3", "cuda_fp8.h"),
    "float8_e5m2": ("__nv_fp8_e5m2", "cuda_fp8.h"),
}
_TEMPLATE_HEAD = re.compile(r"\btemplate\s*<([^{};]*?)>\s*[\w\[]")

# Widths are compared in the compiled code. This compares what that cannot show.
_KINDS = """\
namespace kernmill {
// `code` is 0 for any type that is no plain number, and which may therefore stand for one.
template <int Code> struct coded { static constexpr int code = Code; };
template <class A> struct kind : coded<0> {};
template <class A> struct kind<const A> : kind<A> {};
template <class A> struct kind<A *> : coded<1000 + kind<A>::code> {};
template <> struct kind<float> : coded<104> {};
template <> struct kind<double> : coded<108> {};
template <> struct kind<int> : coded<204> {};
template <> struct kind<unsigned> : coded<204> {};
template <> struct kind<long> : coded<208> {};
template <> struct kind<unsigned long> : coded<208> {};
template <> struct kind<long long> : coded<208> {};
template <> struct kind<unsigned long long> : coded<208> {};
template <int Count, class... A> constexpr __host__ __device__ bool
agrees(void (*)(A...), int position, int size, int wanted, int or_else) {
    constexpr int codes[] = {kind<A>::code..., 0}, sizes[] = {int(sizeof(A))..., 0};
    if (sizeof...(A) != Count || sizes[position] != size || codes[position] == 0)
        return true;
    return codes[position] == wanted || codes[position] == or_else
        || (wanted == 1000 && codes[position] > 1000);
}
}"""


def cuda_type(dtype: DType) -> str:
    if dtype.name in _NARROW:
        return _NARROW[dtype.name][0]
    return "bool" if dtype.kind == "bool" else DTYPES[dtype.held_in].c


def cuda_value(value: Any) -> Any:
    return int(value) if isinstance(value, bool) else value


def conversions(dtype: DType) -> dict[str, str]:
    return {"to_float": "(float)" * (dtype.name in _NARROW), "from_float": f"({cuda_type(dtype)})"}


def parameters(launch: Variant) -> list[Parameter]:
    given = call_parameters(launch, "int64", "float64")
    return named_parameters(launch, "int64") if given is None else given


def _spelling(parameter: Parameter, launch: Variant) -> str:
    """`__restrict__` is sound: the runtime refuses any overlap that `in_place` does not allow."""
    if parameter.type == "descriptor":
        return "const __grid_constant__ CUtensorMap "
    if not parameter.pointee:
        return f"{cuda_type(DTYPES[parameter.type])} "
    tensors, name = launch.tensors, parameter.expression.text
    is_shared = tensors[name].in_place or any(name in each.in_place for each in tensors.values())
    const, restrict = "const " * (tensors[name].role == "input"), "__restrict__ " * (not is_shared)
    return f"{const}{cuda_type(DTYPES[parameter.pointee])} *{restrict}"


def declarator(launch: Variant) -> str:
    declared: dict[str, str] = {}
    for position, parameter in enumerate(parameters(launch)):
        name = parameter.expression.bare_name
        if name is None or not name.isidentifier() or name in declared:
            name = f"arg{position}"
        declared[name] = _spelling(parameter, launch) + name
    return f"__global__ void {launch.symbol}({', '.join(declared.values())})"


def _code(dtype: DType) -> int:
    """As `kind` has it. Narrow types are often read several at a time, as a wider one."""
    return (100 if dtype.is_float else 200) + dtype.size if dtype.size >= 4 else 0


def _checks(launch: Variant) -> Iterator[str]:
    given, entry = parameters(launch), spelled_entry(launch, cuda_type)
    for position, (expression, type_name, pointee) in enumerate(given):
        if pointee:
            facts, what = (8, 1000 + _code(DTYPES[pointee]), 1000), f"a pointer to {pointee}"
        elif type_name in DTYPES and (code := _code(DTYPES[type_name])):
            facts, what = (DTYPES[type_name].size, code, code), f"of type {type_name}"
        else:
            continue
        complaint = f"parameter {position + 1} of {entry} gets {expression.text}, which is {what}"
        arguments = ", ".join(map(str, (f"decltype(&{entry})()", position, *facts)))
        yield f"static_assert(kernmill::agrees<{len(given)}>({arguments}),"
        yield f"              {c_string(complaint + ', but is declared as something else')});"


def _macros(variant: Variant, text: str) -> Iterator[tuple[str, str]]:
    """A macro would wreck a template's parameter of the same name, so a type is an alias, and a
    tunable is left out where it goes to a template instead."""
    heads = ",".join(_TEMPLATE_HEAD.findall(text))
    taken = set(re.findall(r"\w\s+(\w+)\s*(?:=|,|$)", heads))
    in_entries = {
        word for each in variant.by_launch() for word in re.findall(r"\w+", each.symbol)[1:]
    }
    taken |= in_entries - set(re.findall(r"\w+", text))
    for name, dtype in sorted(variant.types.items()):
        if name not in taken:
            yield name, f"using {name} = {cuda_type(DTYPES[dtype])};\n#define {name} {name}"
    for name, value in sorted(variant.choices.items()):
        if name not in taken:
            yield name, f"#define {name} {cuda_value(value)}"


def complete(variant: Variant, text: str) -> Source:
    implementation, launches = variant.implementation, variant.by_launch()
    origin = c_string(implementation.source)
    used = {each.pointee or each.type for launch in launches for each in parameters(launch)}
    used.update(variant.types.values())
    headers = ["stdint.h", *sorted({_NARROW[name][1] for name in used & _NARROW.keys()})]
    headers += ["cuda.h"] * ("descriptor" in used)
    before = [f"/* Written by kernmill from {origin}. Edit that file instead. */"]
    before += [f"#include <{header}>" for header in headers]
    macros = {} if implementation.is_template else dict(_macros(variant, text))
    before += [line for lines in macros.values() for line in lines.split("\n")]
    before.append("" if implementation.is_template else f"#line 1 {origin}")
    after = [*(f"#undef {name}" for name in macros), f'#line 1 "{CALL}"', _KINDS]
    after += [line for launch in launches for line in _checks(launch)]
    return Source("\n".join([*before, text, *after, ""]), len(before))
