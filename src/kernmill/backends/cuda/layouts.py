"""Reads from the PTX where each member of a struct or constant lies, and what it must be given."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from kernmill_runtime.device import PARAMETER_BYTES
from kernmill_runtime.dtypes import DTYPES

from ...errors import BuildError
from ...execute.action import CALL
from ...model.composites import Composite, by_argument
from .composites import KINDS, argument_tag, table_names
from .functions import CudaLaunch
from .ptx import Variable, variable


class CudaConstant(NamedTuple):
    """A `__constant__` variable that the config fills."""

    name: str
    composite: Composite
    parameters: Sequence[Sequence[str]]  # the expression and the type of each member


class Field(NamedTuple):
    """A value that the runtime evaluates, and writes at an offset."""

    text: str
    type: str
    offset: int


class Layout(NamedTuple):
    symbol: str
    size: int
    fields: Sequence[Field]
    tensor: str | None = None  # if there is one, its contents are copied, and there are no fields


class _Member(NamedTuple):
    label: str
    offset: int
    size: int
    kind: str  # one of KINDS
    enumerators: Sequence[int]


def _enumerator(index: str, member: _Member) -> tuple[str, str]:
    dtype = f"{'int' if min(member.enumerators) < 0 else 'uint'}{8 * member.size}"
    *others, last = member.enumerators
    chain = "".join(f"{value} if ({index}) == {n} else " for n, value in enumerate(others))
    return f"{chain}{last}", dtype


def _converted(text: str, given: str, member: _Member) -> tuple[str, str]:
    """The expression and the type with which the runtime writes a member."""
    kind, is_integer = member.kind, member.kind in ("enum", "int", "uint")
    if member.enumerators and is_integer:
        return _enumerator(text, member)
    is_address = given == "pointer" or (text, given) == ("0", "uint64")  # the second is None
    if (kind == "pointer" and is_address) or (
        given == "descriptor" and member.size == PARAMETER_BYTES[given]
    ):
        return text, given
    own = (
        f"{kind.replace('enum', 'int')}{8 * member.size}" if is_integer or kind == "float" else kind
    )
    if own in DTYPES and given in DTYPES and not member.enumerators:
        if DTYPES[given].is_float and not DTYPES[own].is_float:
            raise BuildError(f"{CALL}: {member.label} is {own}, and {text} is a float; cast it")
        return (text if given == own else f"{own}({text})"), own
    wanted = own if own in DTYPES else "a pointer" if kind == "pointer" else "a struct or an array"
    what = {"pointer": "a tensor", "descriptor": "a descriptor"}.get(given, "a number")
    found = "an enumerator" if member.enumerators else f"{text}, which is {what}"
    advice = "; list its members" if kind == "other" else ""
    raise BuildError(f"{CALL}: {member.label} is {wanted}, but gets {found}{advice}")


def _table(name: str, ptx: str) -> Variable:
    if (found := variable(name, ptx)) is None:
        raise BuildError(f"{CALL}: the compiler left {name} out of the PTX; is a flag removing it?")
    return found


def _read(tag: str, label: str, composite: Composite, ptx: str) -> tuple[str, int, list[_Member]]:
    """The symbol and the size of the whole, and its members."""
    addresses, facts = (_table(name, ptx) for name in table_names(tag))
    (symbol, start), *places = addresses.addresses()
    numbers, members = iter(facts.integers()), []
    size, longest_gap = next(numbers), next(numbers)
    for (path, names), (owner, offset) in zip(composite.members, places, strict=True):
        if owner != symbol or start:
            raise BuildError(f"{CALL}: {label}{path} lies in another variable")
        width, kind, *values = (next(numbers) for _ in range(2 + len(names)))
        members.append(_Member(label + path, offset, width, KINDS[kind], values))
    spans = [(0, 0), *sorted((m.offset, m.offset + m.size) for m in members), (size, size)]
    if any(after[0] - before[1] > longest_gap for before, after in itertools.pairwise(spans)):
        raise BuildError(
            f"{CALL}: the struct of {label} has no constexpr default constructor, so `call` must "
            "give all of its members"
        )
    return symbol, size, members


def _fields(
    members: Sequence[_Member], given: Sequence[Sequence[str]], whole: Variable
) -> Iterator[Field]:
    """The members, and then the bytes of the initial value that they leave and that are not 0."""
    taken: dict[int, str] = {}
    for member, (text, type_name) in zip(members, given, strict=True):
        yield Field(*_converted(text, type_name, member), member.offset)
        for at in range(member.offset, member.offset + member.size):
            if (other := taken.setdefault(at, member.label)) != member.label:
                raise BuildError(f"{CALL}: {other} and {member.label} overlap; give one of them")
    try:
        initial = whole.content()
    except ValueError:
        raise BuildError(f"{CALL}: a struct whose default holds an address cannot be set") from None
    left = ((at, byte) for at, byte in enumerate(initial) if byte and at not in taken)
    yield from (Field(str(byte), "uint8", at) for at, byte in left)


def constant_layout(number: int, constant: CudaConstant, ptx: str) -> Layout:
    symbol, size, members = _read(str(number), constant.name, constant.composite, ptx)
    if (whole := variable(symbol, ptx)) is None or whole.space != "const":
        raise BuildError(f"{CALL}: {constant.name} is not a __constant__ variable")
    match constant.parameters:
        case [[tensor, "pointer"]] if (
            not constant.composite.is_struct and members[0].kind != "pointer"
        ):
            return Layout(symbol, size, [], tensor)
    return Layout(symbol, size, [*_fields(members, constant.parameters, whole)])


def argument_layouts(number: int, launch: CudaLaunch, ptx: str) -> Iterator[Layout]:
    """One for each of the function's parameters."""
    grouped = by_argument(launch.composites, launch.parameters)
    for position, (composite, given) in enumerate(grouped):
        if composite is None:
            ((text, type_name),) = given
            size = PARAMETER_BYTES.get(type_name) or DTYPES[type_name].size
            yield Layout("", size, [Field(text, type_name, 0)])
        else:
            label = f"parameter {position + 1}"
            symbol, size, members = _read(argument_tag(number, position), label, composite, ptx)
            yield Layout("", size, [*_fields(members, given, _table(symbol, ptx))])


def describe_packed(layouts: Sequence[Layout]) -> dict[str, Any]:
    """The manifest's fields for values that are written to one buffer, one after another."""
    parameters, offsets, starts, size = [], [], [], 0
    for layout in layouts:
        parameters += [[field.text, field.type] for field in layout.fields]
        offsets += [size + field.offset for field in layout.fields]
        starts.append(size)
        size += layout.size
    return {
        "parameters": parameters,
        "packed": {"bytes": size, "offsets": offsets, "starts": starts},
    }
