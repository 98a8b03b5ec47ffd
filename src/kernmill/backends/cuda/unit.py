"""Wraps the user's source between a prelude and compile-time checks of each function's types."""

import re
from collections.abc import Iterator, Mapping, Sequence

from kernmill_runtime.dtypes import DTYPES, DType

from ...execute.action import CALL
from ...model.composites import Composite, by_argument
from ...model.source import Source
from ...model.variants import Variant
from ..c.declarations import base_name, declared, template_parameters
from ..c_syntax import c_string, macro_values, template_arguments
from ..parameters import (
    Parameter,
    c_parameters,
    composites_of,
    declarations,
    entry_expression,
    instantiated,
    typed_parameter,
)
from . import composites
from .options import CudaOptions

_NARROW = {
    "float16": ("__half", "cuda_fp16.h"),
    "bfloat16": ("__nv_bfloat16", "cuda_bf16.h"),
    "float8_e4m3fn": ("__nv_fp8_e4m3", "cuda_fp8.h"),
    "float8_e5m2": ("__nv_fp8_e5m2", "cuda_fp8.h"),
}

# Parameter widths are checked in the PTX. This checks the types, which the PTX does not show. It
# comes before all sources, so that their macros cannot affect it.
PRELUDE = """\
struct __half;
struct __nv_bfloat16;
namespace kernmill {
// `code` is 0 for any type that is no plain number, and which may therefore stand for one.
template <int Code> struct coded { enum { code = Code }; };  // a constant would be in the binary
template <class A> struct kind : coded<0> {};
template <class A> struct kind<const A> : kind<A> {};
template <class A> struct kind<volatile A> : kind<A> {};
template <class A> struct kind<const volatile A> : kind<A> {};
template <class A> struct kind<A *> : coded<1000 + int(kind<A>::code)> {};
template <> struct kind<__half> : coded<102> {};
template <> struct kind<__nv_bfloat16> : coded<103> {};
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
    // Narrow types are often read several at a time, as a wider integer.
    return codes[position] == wanted || codes[position] == or_else
        || (wanted == 1000 && codes[position] > 1000)
        || ((wanted == 1102 || wanted == 1103) && codes[position] / 100 == 12);
}
constexpr __host__ __device__ bool same_text(const char *a, const char *b) {
    return *a == *b && (!*a || same_text(a + 1, b + 1));
}
}
#define KERNMILL_QUOTE(...) #__VA_ARGS__
#define KERNMILL_TEXT(...) KERNMILL_QUOTE(__VA_ARGS__)"""
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_LIBRARY = r'include\s*[<"](?:(?:cub|thrust|cuda|cute|cutlass)/|cooperative_groups|mma\.h)'
_WHOLE_DIRECTIVE = r"\s*#\s*(?:{})(?!.*(/\*(?!.*\*/)|\\\s*$))"


def cuda_type(dtype: DType) -> str:
    if dtype.name in _NARROW:
        return _NARROW[dtype.name][0]
    return "bool" if dtype.kind == "bool" else DTYPES[dtype.held_in].c


def conversions(dtype: DType) -> dict[str, str]:
    to_float = "(float)" if dtype.name in _NARROW else ""
    return {"to_float": to_float, "from_float": f"({cuda_type(dtype)})"}


def declarator(launch: Variant) -> str:
    listed = declarations(launch, cuda_type, "__restrict__")
    return f"__global__ void {base_name(launch.symbol)}({listed})"


def _type_code(dtype: DType) -> int:
    """The code that `kind` in the prelude gives this dtype."""
    if dtype.size < 4:
        return {"float16": 102, "bfloat16": 103}.get(dtype.name, 0)
    return (100 if dtype.is_float else 200) + dtype.size


def address(number: int, entry: str) -> str:
    """An expression for the address of the function of launch `number`."""
    return f"static_cast<kernmill_function_{number}>(&{entry})"


def _overload_selection(number: int, launch: Variant) -> Iterator[str]:
    """C++ that selects the overload with the config's pointer types, or else with all its types."""
    loose, exact = [], []
    grouped = by_argument(composites_of(launch, cuda_type), c_parameters(launch))
    unknown = []
    for position, (composite, own) in enumerate(grouped):
        if composite:
            unknown += [] if composite.type_name else [f"Kernmill{position}"]
            exact.append(composite.type_name or unknown[-1])
            loose.append(exact[-1])
            continue
        ((expression, type_name, pointee, _),) = own
        if pointee:
            const = "const " if launch.tensors[expression.text].role == "input" else ""
            stars = "**" if launch.tensors[expression.text].is_list else "*"
            exact.append(f"{const}{cuda_type(DTYPES[pointee])} {stars}")
        else:
            exact.append(cuda_type(DTYPES[type_name]) if type_name in DTYPES else "CUtensorMap")
        loose.append(exact[-1] if pointee else f"Kernmill{position}")
    unknowns = "".join(f"class {name}, " for name in loose if re.fullmatch(r"Kernmill\d+", name))
    structs = "".join(f"class {name}, " for name in unknown)
    choose, entry = f"kernmill_choose_{number}", entry_expression(launch, cuda_type)
    yield f"template <class Kernmill> Kernmill *{choose}(Kernmill *, int);"
    for types, head, rank in (
        (loose, f"template <{unknowns}int = 0> ", "long"),
        (exact, f"template <{structs}char = 0> " if structs else "", "..."),
    ):
        listed = ", ".join(types)
        for each in dict.fromkeys((listed, listed.replace("const ", ""))):
            function = f"void (*kernmill_f)({each})"
            yield f"{head}auto {choose}({function}, {rank}) -> decltype(kernmill_f);"
    yield f"using kernmill_function_{number} = decltype({choose}(&{entry}, 0));"


def _type_checks(number: int, launch: Variant) -> Iterator[str]:
    given = [*by_argument(launch.launch_spec.composites, c_parameters(launch))]
    entry = entry_expression(launch, cuda_type)
    yield from _overload_selection(number, launch)
    for position, (composite, own) in enumerate(given):
        if composite:
            continue
        ((expression, type_name, pointee, _),) = own
        if expression.text == "None":
            facts, what = (8, 1000, 1000), "a null pointer"
        elif pointee and launch.tensors[expression.text].is_list:
            facts = 8, 2000 + _type_code(DTYPES[pointee]), 2000
            what = f"an array of pointers to {pointee}"
        elif pointee:
            facts, what = (8, 1000 + _type_code(DTYPES[pointee]), 1000), f"a pointer to {pointee}"
        elif type_name in DTYPES and (code := _type_code(DTYPES[type_name])):
            facts, what = (DTYPES[type_name].size, code, code), f"of type {type_name}"
        else:
            continue
        message = f"parameter {position + 1} of {entry} gets {expression.text}, which is {what}"
        arguments = ", ".join(map(str, (f"kernmill_function_{number}()", position, *facts)))
        yield f"static_assert(kernmill::agrees<{len(given)}>({arguments}),"
        yield f"              {c_string(message + ', but is declared as something else')});"


def constants_of(variant: Variant) -> Iterator[tuple[str, Composite, list[Parameter]]]:
    """The name of each `__constant__` variable that the config fills, and its members' values."""
    for name, composite, clauses in CudaOptions.of(variant.implementation).constants:
        own = [typed_parameter(each.expression, variant, "int64", "float64") for each in clauses]
        yield instantiated(name, variant, cuda_type), composite, own


def _pointees(members: Sequence[Parameter]) -> list[tuple[int, str] | None]:
    return [
        (1000 + _type_code(DTYPES[pointee]), f"{expression.text}, a tensor of {pointee}")
        if pointee
        else None
        for expression, _, pointee, _ in members
    ]


def _layout_tables(variant: Variant) -> Iterator[str]:
    for number, launch in enumerate(variant.by_launch()):
        if listed := composites_of(launch, cuda_type):
            yield composites.count_check(number, entry_expression(launch, cuda_type), len(listed))
        for position, (composite, own) in enumerate(by_argument(listed, c_parameters(launch))):
            if composite:
                yield from composites.argument_tables(number, position, composite, _pointees(own))
    for number, (name, composite, own) in enumerate(constants_of(variant)):
        yield from composites.constant_tables(number, name, composite, _pointees(own))


def macros(variant: Variant, text: str) -> dict[str, str]:
    """The macros that a plain source gets, except for names that are template parameters."""
    if variant.implementation.is_template:
        return {}
    code = _COMMENT.sub(" ", text)
    assigned = re.findall(r"\w[ \t]+(\w+)\s*=(?!=)", code)
    for_a_header = template_arguments(variant) - set(re.findall(r"\w+", code)).difference(assigned)
    taken = {*template_parameters(text), *for_a_header, *declared(text, variant.specialized)}
    # A choice that `call` passes may have the name of its parameter, unless an #ifndef expects it.
    passed = {
        name
        for each in variant.implementation.launches
        for c in each.call or ()
        for name in c.expression.names
    }
    tested = re.findall(r"\w+", " ".join(re.findall(r"(?m)^[ \t]*#[ \t]*(?:el)?if.*", code)))
    taken |= declared(text, passed.intersection(variant.choices).difference(tested))
    values = macro_values(variant, cuda_type)
    return {name: values[name] for name in sorted(values.keys() - taken)}


def headers(variant: Variant) -> list[str]:
    passed = (each for launch in variant.by_launch() for each in c_parameters(launch))
    used = {*variant.types.values(), *(each.pointee or each.type for each in passed)}
    narrow = sorted({_NARROW[name][1] for name in used & _NARROW.keys()})
    return ["stdint.h", *narrow, *(["cuda.h"] if "descriptor" in used else [])]


def _hide_macros_from_libraries(text: str, values: Mapping[str, str], origin: str) -> str:
    """Undefines macros like BLOCK_THREADS around CUB and others, which use the same names."""
    own = [name for name in values if re.search(rf"\b{name}\b", text)]
    lines, has_grown = text.split("\n"), False
    for index, line in enumerate(lines if own else ()):
        if redefined := re.match(r"\s*#\s*(?:define|undef)\s+(\w+)", line):
            own = [name for name in own if name != redefined[1]]
        if own and re.match(_WHOLE_DIRECTIVE.format(_LIBRARY), line):
            hide = "".join(f"#undef {name}\n" for name in own)
            restore = "".join(f"\n#define {name} {values[name]}" for name in own)
            lines[index], has_grown = f"{hide}#line {index + 1} {origin}\n{line}{restore}", True
        # A #line in a skipped branch has no effect, so one also follows each branch.
        if has_grown and re.match(_WHOLE_DIRECTIVE.format(f"{_LIBRARY}|el|endif"), line):
            lines[index] += f"\n#line {index + 2} {origin}"
    return "\n".join(lines)


def _macro_checks(variant: Variant, given: Mapping[str, str]) -> Iterator[str]:
    """Fails if the source redefines a macro, since the launch would use another value."""
    for name in sorted((given.keys() & variant.choices.keys()) - template_arguments(variant)):
        message = (
            f"the config sets {name} to {given[name]}, but {variant.implementation.source} or a "
            f"header defines it anew; put #ifndef {name} around that, or give the same value"
        )
        texts = f"KERNMILL_TEXT({name}), KERNMILL_TEXT({given[name]})"
        yield f"#ifdef {name}"
        yield f"static_assert(kernmill::same_text({texts}), {c_string(message)});"
        yield "#endif"


def wrap_source(variant: Variant, text: str) -> Source:
    """Several sources are compiled as one, so the checks follow the last."""
    implementation, given = variant.implementation, macros(variant, text)
    origin = c_string(implementation.source)
    before = [f"// Written by kernmill from {origin}. Edit that file instead."]
    before += [f"#include <{header}>" for header in headers(variant)]
    for name, value in given.items():
        # A macro named T would break the templates of every header that follows.
        is_type = name in variant.types
        if is_type:
            before.append(f"using {name} = {value};")
        before.append(f"#define {name} {name if is_type else value}")
    before.append("" if implementation.is_template else f"#line 1 {origin}")
    after = ["", f'#line 1 "{CALL}"']  # a last line may end in a backslash
    after += _macro_checks(variant, given)
    after += [f"#undef {name}" for name in given]
    if implementation.source == implementation.sources[-1]:
        after += [line for each in enumerate(variant.by_launch()) for line in _type_checks(*each)]
        if tables := [*_layout_tables(variant)]:
            after += [f'#line {composites.FIRST_LINE} "{CALL}"', *tables]
    chosen = {name: value for name, value in given.items() if name in variant.choices}
    text = _hide_macros_from_libraries(text, chosen, origin)
    return Source("\n".join([*before, text, *after, ""]), len(before))
