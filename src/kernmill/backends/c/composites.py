"""Builds the structs and enums that a C or C++ function takes, from a call's flat arguments.

The generated code sets members by name, so the compiler decides the layout and checks each of them.
"""

import re
from collections.abc import Iterator, Sequence

from ...model.composites import Composite, Member, by_argument
from ..c_syntax import array_lengths, c_string
from .calls import WrapperCall
from .declarations import parameter_texts
from .languages import CXX

# This follows the user's source and its macros, so all names are long enough not to collide.
CXX_HELPERS = """\
template <int kernmill_n, class KernmillFirst, class... KernmillRest>
struct kernmill_nth : kernmill_nth<kernmill_n - 1, KernmillRest...> {};
template <class KernmillFirst, class... KernmillRest>
struct kernmill_nth<0, KernmillFirst, KernmillRest...> { typedef KernmillFirst kernmill_type; };
template <int kernmill_n, class KernmillResult, class... KernmillAll>
typename std::enable_if<(kernmill_n < sizeof...(KernmillAll)), kernmill_nth<kernmill_n,
    KernmillAll...>>::type kernmill_parameter(KernmillResult (*)(KernmillAll...));
template <class KernmillIt> using kernmill_plain = typename std::remove_cv<
    typename std::remove_pointer<typename std::decay<KernmillIt>::type>::type>::type;
template <class KernmillIt> KernmillIt &kernmill_hand(KernmillIt &kernmill_it, std::false_type) {
    return kernmill_it;
}
template <class KernmillIt> KernmillIt *kernmill_hand(KernmillIt &kernmill_it, std::true_type) {
    return &kernmill_it;
}"""
_QUALIFIERS = r"\b(const|volatile|register|_*restrict_*)\b"


def _type(call: WrapperCall, position: int) -> str:
    """In C++, a typedef for the parameter's type. In C, a macro for its struct's type."""
    return f"kernmill_type_{call.launch}_{position}"


def _member_type(call: WrapperCall, position: int, path: str) -> str:
    whole = f"kernmill_plain<{_type(call, position)}>"
    return f"std::remove_reference<decltype((({whole} *)0)[0]{path})>::type" if path else whole


def cxx_declarations(call: WrapperCall) -> Iterator[str]:
    """The parameters' types, and the checks that assignments to members do not make."""
    for position, composite in enumerate(call.composites):
        if composite is None:
            continue
        unscoped = [m for m in composite.members if any("::" not in e for e in m.enumerators)]
        if composite.is_struct or unscoped:
            found = f"decltype(kernmill_parameter<{position}>(&{call.function}))::kernmill_type"
            yield f"typedef {composite.type_name or found} {_type(call, position)};"
        for path, names in unscoped:
            message = f"{names[0]} is not passed to an enum; write it with its scope, as in ::NAME"
            kind = _member_type(call, position, path)
            yield f"static_assert(std::is_enum<{kind}>::value, {c_string(message)});"
        for path, length in array_lengths(composite).items():
            array, first = (_member_type(call, position, each) for each in (path, f"{path}[0]"))
            holds = (
                f"!std::is_pointer<{array}>::value && sizeof({array}) >= {length} * sizeof({first})"
            )
            yield f"static_assert({holds}, {c_string(f'{path} is no array of {length} or more')});"


def c_type_macros(call: WrapperCall, declaration: str) -> Iterator[str]:
    """C cannot name a parameter's type, so these flags repeat it from the function's declaration.
    The compiler refuses the call if it is the wrong struct."""
    declared = parameter_texts(declaration, call.function)
    for position, composite in enumerate(call.composites):
        if composite and composite.is_struct:
            text = re.sub(_QUALIFIERS, " ", composite.type_name or "".join(declared[position:][:1]))
            named = re.search(r"((struct|union)\s+)?\w+", text)
            yield f"-D{_type(call, position)}={named[0] if named else 'int'}"
            yield f"-D{_type(call, position)}_as={'&' if re.search(r'[*[]', text) else ''}"


def _member_value(
    call: WrapperCall, position: int, member: Member, value: str, is_cxx: bool
) -> str:
    if not member.enumerators:
        return value
    if value in member.enumerators:  # a trial call passes each by itself
        return value.removeprefix("::")
    scope = f"{_member_type(call, position, member.path)}::" if is_cxx else ""
    *others, last = (
        (name if is_cxx else name.removeprefix("::")) if "::" in name else scope + name
        for name in member.enumerators
    )
    return f"({''.join(f'{value} == {n} ? {name} : ' for n, name in enumerate(others))}{last})"


def _struct(type_name: str, name: str, values: Sequence[tuple[str, str]], is_cxx: bool) -> str:
    """Members that are left out have their defaults in C++, and are zero in C."""
    if is_cxx:
        assignments = "".join(f" {name}{path} = {value};" for path, value in values)
        return f"kernmill_plain<{type_name}> {name}{{}};{assignments}"
    listed = ", ".join(f"{path} = {value}" for path, value in values)
    return f"{type_name} {name} = {{{listed or 0}}};"


def assemble(
    call: WrapperCall, language: str, values: Sequence[str | None]
) -> tuple[list[str], list[str]]:
    """The statements that build the structs, and the function's arguments. `values` has one for
    each of `call.passed`, with None for a member that is left out."""
    statements, arguments, is_cxx = [], [], language == CXX
    for position, (composite, own) in enumerate(by_argument(call.composites, values)):
        composite = composite or Composite([Member("")])
        given = [
            (member.path, _member_value(call, position, member, value, is_cxx))
            for member, value in zip(composite.members, own, strict=True)
            if value is not None
        ]
        if not composite.is_struct:
            arguments.append(given[0][1])
            continue
        type_name, name = _type(call, position), f"kernmill_struct_{position}"
        statements.append(_struct(type_name, name, given, is_cxx))
        in_cxx = f"kernmill_hand({name}, std::is_pointer<{type_name}>())"
        arguments.append(in_cxx if is_cxx else f"{type_name}_as {name}")
    return statements, arguments


def unevaluated_arguments(call: WrapperCall, values: Sequence[str]) -> list[str]:
    """C++ arguments for `decltype`, where no statement can come first."""
    return [
        re.sub(r"kernmill_struct_(\d+)", f"*(kernmill_plain<{_type(call, position)}> *)0", each)
        for position, each in enumerate(assemble(call, CXX, values)[1])
    ]
