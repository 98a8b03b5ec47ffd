"""C++ that makes the compiler write the layout of structs, enums and constants into the PTX.

For each of them it defines two tables, which `layouts.py` reads: one of the addresses of the whole
and its members, and one of their sizes, kinds and enumerators.
"""

from collections.abc import Iterator, Sequence

from ...model.composites import Composite
from ...util.text import count
from ..c_syntax import array_lengths, c_string

FIRST_LINE = 1_000_000  # tells errors in this code from those about the entry
# The kinds of member, by their number in a table.
KINDS = (
    "other", "pointer", "enum", "bool", "int", "uint", "float",
    "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2",
)  # fmt: skip
_INTEGERS = ("char", "short", "int", "long", "long long")
_KINDS_OF_TYPES = {
    "bool": "bool",
    "char": "int",
    **{f"signed {each}": "int" for each in _INTEGERS},
    **{f"unsigned {each}": "uint" for each in _INTEGERS},
    **dict.fromkeys(("float", "double"), "float"),
    "__half": "float16",
    "__nv_bfloat16": "bfloat16",
    "__nv_fp8_e4m3": "float8_e4m3fn",
    "__nv_fp8_e5m2": "float8_e5m2",
}
_SPECIALIZATIONS = "\n".join(
    f"template <> struct member_kind<{name}> : coded<{KINDS.index(kind)}> {{}};"
    for name, kind in _KINDS_OF_TYPES.items()
)
# It follows the prelude in unit.py.
PRELUDE = f"""\
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;
namespace kernmill {{
template <class A> struct bare {{ using type = A; }};
template <class A> struct bare<A &> : bare<A> {{}};
template <class A> struct bare<const A> : bare<A> {{}};
template <class A> struct bare<volatile A> : bare<A> {{}};
template <class A> struct bare<const volatile A> : bare<A> {{}};
template <class A> struct bare<A *__restrict> {{ using type = A *; }};
template <class A> using plain = typename bare<A>::type;
template <class A> struct member_kind : coded<__is_enum(A) ? {KINDS.index("enum")} : 0> {{}};
template <class A> struct member_kind<A *> : coded<{KINDS.index("pointer")}> {{}};
{_SPECIALIZATIONS}
// A function that takes a pointer as this member does, or one to this array's elements.
template <class A> struct taker {{ using type = void (*)(A *); }};
template <class A> struct taker<A *> {{ using type = void (*)(A *); }};
template <class A, unsigned long N> struct taker<A[N]> : taker<A> {{}};
template <class A> struct length : coded<0> {{}};
template <class A, unsigned long N> struct length<A[N]> : coded<N> {{}};
template <class A> struct is_const : coded<0> {{}};
template <class A> struct is_const<const A> : coded<1> {{}};
template <class A, class B> struct is_same : coded<0> {{}};
template <class A> struct is_same<A, A> : coded<1> {{}};
template <int N, class F> struct parameter {{ using type = int; }};
template <class A, class... B> struct parameter<0, void (*)(A, B...)> {{ using type = A; }};
template <int N, class A, class... B>
struct parameter<N, void (*)(A, B...)> : parameter<N - 1, void (*)(B...)> {{}};
template <class F> struct parameters;
template <class... A> struct parameters<void (*)(A...)> : coded<sizeof...(A)> {{}};
template <class A> constexpr __host__ __device__ int construct() {{
    A value{{}};
    return (void)value, 0;
}}
template <class A, class = decltype(A{{}}), int = construct<A>()>
__host__ __device__ coded<1> has_constant_default(int);
template <class A> __host__ __device__ coded<0> has_constant_default(long);
// The value of `A{{}}` if that is a constant, and otherwise zeros.
template <class A, int = decltype(has_constant_default<A>(0))::code> union initial {{
    enum {{ longest_gap = alignof(A) - 1 }};  // any more bytes that are left out are no padding
    char zeros[sizeof(A)];
    A value;
    constexpr __host__ __device__ initial() : zeros{{}} {{}}
}};
template <class A> union initial<A, 1> {{
    enum {{ longest_gap = sizeof(A) }};
    A value;
    constexpr __host__ __device__ initial() : value{{}} {{}}
}};
template <class A> __host__ __device__ coded<1> converts(A);
template <class A> __host__ __device__ coded<0> converts(...);
}}"""


def table_names(tag: str) -> tuple[str, str]:
    return f"kernmill_addresses_{tag}", f"kernmill_facts_{tag}"


def argument_tag(launch: int, position: int) -> str:
    return f"{launch}_{position}"


def _assertion(condition: str, message: str) -> str:
    return f"static_assert({condition}, {c_string(message)});"


def _tables(
    tag: str,
    root: str,
    longest_gap: str,
    label: str,
    composite: Composite,
    pointees: Sequence[tuple[int, str] | None],
) -> Iterator[str]:
    """`root` is the object, and `label` its name in messages. `longest_gap` is the most
    bytes in a row that the members may leave unset. For each member that gets a tensor,
    `pointees` has the code of the pointer's type, and a description of the tensor."""

    def type_of(path: str) -> str:
        return f"kernmill::plain<decltype(({root}{path}))>"

    for path, length in array_lengths(composite).items():
        holds = f"kernmill::length<{type_of(path)}>::code >= {length}"
        yield _assertion(holds, f"{label}{path} is no array of {length} or more")
    addresses, facts = [root], [f"sizeof({root})", longest_gap]
    for (path, enumerators), pointee in zip(composite.members, pointees, strict=True):
        own = type_of(path)
        addresses.append(root + path)
        facts += [f"sizeof({own})", f"kernmill::member_kind<{own}>::code"]
        if unscoped := [name for name in enumerators if "::" not in name]:
            message = (
                f"{label}{path} is no enum, so write {unscoped[0]} with its scope: ::{unscoped[0]}"
            )
            yield _assertion(f"__is_enum({own})", message)
        for name in enumerators:
            scoped = name if "::" in name else f"{own}::{name}"
            converts = f"decltype(kernmill::converts<{own}>({scoped}))::code"
            yield _assertion(converts, f"{name} is not a value of the type of {label}{path}")
            facts.append(f"(long long){scoped}")
        if pointee:
            agrees = (
                f"kernmill::agrees<1>(kernmill::taker<{own}>::type(), 0, 8, {pointee[0]}, 1000)"
            )
            yield _assertion(agrees, f"{label}{path} gets {pointee[1]}, but is of another type")
    listed = ", ".join(f"(const void *)&{each}" for each in addresses)
    yield f"__device__ const void *{table_names(tag)[0]}[] = {{{listed}}};"
    yield f"__device__ long long {table_names(tag)[1]}[] = {{{', '.join(facts)}}};"


def count_check(launch: int, entry: str, arguments: int) -> str:
    takes = f"kernmill::parameters<kernmill_function_{launch}>::code == {arguments}"
    return _assertion(takes, f"{entry} does not take {count(arguments, 'argument')}")


def argument_tables(
    launch: int, position: int, composite: Composite, pointees: Sequence[tuple[int, str] | None]
) -> Iterator[str]:
    tag, label = argument_tag(launch, position), f"parameter {position + 1}"
    own = f"kernmill::parameter<{position}, kernmill_function_{launch}>::type"
    if composite.is_struct:
        yield _assertion(f"__is_class({own}) || __is_union({own})", f"{label} is no struct")
    if named := composite.type_name:
        yield _assertion(f"kernmill::is_same<{own}, {named}>::code", f"{label} is no {named}")
    yield f"__device__ kernmill::initial<{own}> kernmill_value_{tag};"
    yield from _tables(
        tag,
        f"kernmill_value_{tag}.value",
        f"kernmill::initial<{own}>::longest_gap",
        label,
        composite,
        pointees,
    )


def constant_tables(
    number: int, name: str, composite: Composite, pointees: Sequence[tuple[int, str] | None]
) -> Iterator[str]:
    is_const = f"kernmill::is_const<decltype({name})>::code"
    yield _assertion(f"!{is_const}", f"{name} is const, so it cannot be filled")
    yield from _tables(str(number), name, f"sizeof({name})", name, composite, pointees)
