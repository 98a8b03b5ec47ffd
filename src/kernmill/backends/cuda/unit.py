"""The translation unit: the user's text between a prelude and checks of each function's types."""

import re
from collections.abc import Iterator

from kernmill_runtime.dtypes import DTYPES, DType

from ...source import Source
from ...variants import Variant
from ...workers.action import CALL
from ..c.declarations import base_name, template_parameters
from ..c.unit import c_value
from ..literals import c_string
from ..parameters import c_parameters, declarations, spelled_entry

_NARROW = {
    "float16": ("__half", "cuda_fp16.h"),
    "bfloat16": ("__nv_bfloat16", "cuda_bf16.h"),
    "float8_e4m3fn": ("__nv_fp8_e4m3", "cuda_fp8.h"),
    "float8_e5m2": ("__nv_fp8_e5m2", "cuda_fp8.h"),
}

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


def conversions(dtype: DType) -> dict[str, str]:
    return {"to_float": "(float)" * (dtype.name in _NARROW), "from_float": f"({cuda_type(dtype)})"}


def declarator(launch: Variant) -> str:
    listed = declarations(launch, cuda_type, "__restrict__")
    return f"__global__ void {base_name(launch.symbol)}({listed})"


def _code(dtype: DType) -> int:
    """As `kind` has it. Narrow types are often read several at a time, as a wider one."""
    return (100 if dtype.is_float else 200) + dtype.size if dtype.size >= 4 else 0


def _checks(launch: Variant) -> Iterator[str]:
    given, entry = c_parameters(launch), spelled_entry(launch, cuda_type)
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


def macros(variant: Variant, text: str) -> dict[str, str]:
    """Those of a plain file. A name is left out where it goes to a template instead."""
    if variant.implementation.is_template:
        return {}
    arguments = " ".join(launch.symbol.partition("<")[2] for launch in variant.by_launch())
    for_a_header = set(re.findall(r"\w+", arguments)) - set(re.findall(r"\w+", text))
    taken = {*template_parameters(text), *for_a_header}
    values = {name: cuda_type(DTYPES[dtype]) for name, dtype in variant.types.items()}
    values |= {name: str(c_value(value)) for name, value in variant.choices.items()}
    return {name: values[name] for name in sorted(values.keys() - taken)}


def headers(variant: Variant) -> list[str]:
    passed = (each for launch in variant.by_launch() for each in c_parameters(launch))
    used = {*variant.types.values(), *(each.pointee or each.type for each in passed)}
    narrow = sorted({_NARROW[name][1] for name in used & _NARROW.keys()})
    return ["stdint.h", *narrow, *["cuda.h"] * ("descriptor" in used)]


def complete(variant: Variant, text: str) -> Source:
    """Several sources are compiled as one, so the checks follow the last."""
    implementation, given = variant.implementation, macros(variant, text)
    origin = c_string(implementation.source)
    before = [f"// Written by kernmill from {origin}. Edit that file instead."]
    before += [f"#include <{header}>" for header in headers(variant)]
    for name, value in given.items():
        # A macro named T would wreck the templates of every header that follows.
        is_type = name in variant.types
        before += [f"using {name} = {value};"] * is_type
        before.append(f"#define {name} {name if is_type else value}")
    before.append("" if implementation.is_template else f"#line 1 {origin}")
    after = [f"#undef {name}" for name in given]
    if implementation.source == implementation.sources[-1]:
        after += [f'#line 1 "{CALL}"', _KINDS]
        after += [line for launch in variant.by_launch() for line in _checks(launch)]
    return Source("\n".join([*before, text, *after, ""]), len(before))
