"""Finds the 32-bit index arithmetic in Triton's IR, and the conditions under which it is exact.

`tl.program_id` and `tl.arange` are int32 whatever the types of a kernel's parameters. In

    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + at, value, mask=at < n)

`at` wraps around even if `n` is int64. Its magnitude is at most `grid[0] * 1024 + 1024`, so the
condition is that this stays below 2 ** 31. Only arithmetic that reaches an address, a mask or the
control flow counts. Arithmetic on the kernel's data is not checked.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

# Conditions name the number of programs along each axis like this, for `str.format`.
PROGRAMS = {"x": "{0}", "y": "{1}", "z": "{2}"}

Bound = int | str | None  # of a magnitude: a number, an expression over the call, or unknown
_MAX_BOUND_LENGTH = 500

_NAME = r"%[\w.$#-]+"
_OPERATION = re.compile(r'(?:(%[^=]*) = )?"?([a-z_]+\.[\w.]+)"?(.*)')
_OPAQUE = ("tt.elementwise_inline_asm", "tt.extern_elementwise")
_CAN_OVERFLOW = (
    "arith.addi", "arith.subi", "arith.muli", "arith.shli", "arith.trunci", "arith.fptosi",
    "arith.fptoui", "tt.dot", *_OPAQUE,
)  # fmt: skip
_KEEP_THE_BOUND = (
    "arith.extsi", "arith.trunci", "arith.divsi", "arith.shrsi", "tt.splat", "tt.broadcast",
    "tt.expand_dims", "tt.reshape", "tt.trans",
)  # fmt: skip
_LOADS = ("tt.load", "tt.descriptor_load", "tt.descriptor_gather")
# For each operation that writes memory, the position of the operand that is data.
_STORES = {"tt.store": 1, "tt.atomic_rmw": 1, "tt.atomic_cas": -1}
_STORES |= {f"tt.descriptor_{kind}": -1 for kind in ("store", "reduce", "scatter")}
_CONTROL = ("scf.if", "cf.br", "cf.cond_br", "tt.call", "tt.return")


@dataclass(eq=False)
class IrValue:
    bound: Bound = None
    inputs: list["IrValue"] = field(default_factory=list)
    limit_bits: int | None = None  # it is exact only if its bound is below 2 to this power


@dataclass
class _IrRegion:
    """The body of a loop, a branch or a reduction."""

    operation: str
    results: list[IrValue]  # which also stand for the values that a loop carries


def _integer_bits(text: str) -> int | None:
    """The width of the last type in an operation, if it is an integer or a tensor of them."""
    found = re.search(r"[ x]i(\d+)>?$", text.rstrip(" {"))
    return int(found[1]) if found else None


def _combine(spelling: str, first: Bound, second: Bound) -> Bound:
    if first is None or second is None:
        return None
    if isinstance(first, int) and isinstance(second, int):
        return {"+": first + second, "*": first * second, "max": max(first, second)}[spelling]
    text = f"max({first}, {second})" if spelling == "max" else f"({first} {spelling} {second})"
    return text if len(text) <= _MAX_BOUND_LENGTH else None


def _bound(operation: str, text: str, operands: Sequence[Bound]) -> Bound:
    match operation, operands:
        case "arith.constant", _ if found := re.match(r" (?:dense<)?-?(\d+)>? :", text):
            return int(found[1])
        case "tt.make_range", _ if found := re.search(r"end = (\d+)", text):
            return int(found[1])
        case "tt.get_program_id" | "tt.get_num_programs", _:
            return PROGRAMS[text.split()[0]]
        case "arith.addi" | "arith.subi", [first, second]:
            return _combine("+", first, second)
        case "arith.muli", [first, second]:
            return _combine("*", first, second)
        case "arith.shli", [first, int(shift)] if shift < 64:
            return _combine("*", first, 1 << shift)
        case "arith.minsi" | "arith.maxsi" | "arith.select", [*_, first, second]:
            return _combine("max", first, second)
        case "arith.remsi", [first, second]:
            return first if second is None else second
        case "arith.extui", _ if found := re.search(r"[ x]i(1|8|16)>? to", text):
            return 1 << int(found[1])
        case _, [first, *_] if operation in _KEEP_THE_BOUND:
            return first
    return None


class IrReader:
    """Builds the graph of values from the text of the IR, one line at a time."""

    def __init__(self, parameters: Mapping[str, str]) -> None:
        self.indices: list[IrValue] = []  # what addresses, masks and control flow are made from
        self._parameters = parameters
        self._values: dict[str, IrValue] = {}
        self._regions: list[_IrRegion] = []

    def _named(self, text: str) -> list[IrValue]:
        return [self._values.setdefault(name, IrValue()) for name in re.findall(_NAME, text)]

    def _operands(self, text: str) -> list[IrValue]:
        return self._named(re.sub(rf"{_NAME} = ", "", text))

    def _define(self, names: str, values: Sequence[IrValue]) -> None:
        """`names` is `%a`, `%a, %b` or `%a:2`, whose results are then `%a#0` and `%a#1`."""
        self._values.update(zip(_result_names(names), values, strict=False))

    def _function(self, text: str) -> None:
        self._values = {}
        for name in re.findall(rf"({_NAME}):", text):
            passed = self._parameters.get(name[1:]) if text.startswith(" public") else None
            is_usable = passed is not None and not set("{}") & set(passed)  # see PROGRAMS
            self._values[name] = IrValue(f"abs({passed})" if is_usable else None)
        self._regions = []

    def _loop(self, names: str, text: str) -> None:
        counter, *carried = re.findall(rf"({_NAME}) = ({_NAME})", text)
        start, end, step = self._named(text.partition(" = ")[2])[:3]
        bound = _combine("max", start.bound, end.bound)
        past_the_end = IrValue(_combine("+", bound, step.bound), [start, end, step])
        if (bits := _integer_bits(text) or 64) < 64:
            past_the_end.limit_bits = bits - 1
        self.indices.append(past_the_end)
        results = [IrValue(None, self._named(initial)) for _, initial in carried]
        self._values[counter[0]] = IrValue(bound)
        self._define(", ".join(name for name, _ in carried), results)
        self._define(names, results)
        self._regions.append(_IrRegion("scf.for", results))

    def _open_region(self, names: str, operation: str, text: str) -> None:
        """Only `for` and `if` keep their results apart. In the others, each depends on all."""
        carried = re.findall(rf"({_NAME}) = ", text)
        operands = self._operands(text)
        if operation == "scf.if":
            results = [IrValue() for _ in _result_names(names)]
        else:
            results = [IrValue(None, operands)] * max(len(_result_names(names)), 1)
            self._values.update(dict.fromkeys(carried, results[0]))
        self._define(names, results)
        self._regions.append(_IrRegion(operation, results))

    def _yield(self, operands: list[IrValue]) -> None:
        operation, results = self._regions[-1].operation, self._regions[-1].results
        if operation in ("scf.for", "scf.if"):
            for result, operand in zip(results, operands, strict=False):
                result.inputs.append(operand)
        else:
            results[0].inputs += operands

    def _operation(self, names: str, operation: str, text: str) -> None:
        if operation == "tt.func":
            return self._function(text)
        if operation == "scf.for":
            return self._loop(names, text)
        operands = self._operands(text)
        if operation in _STORES:
            operands.pop(_STORES[operation])
        if operation in (*_LOADS, *_STORES, *_CONTROL):
            self.indices += operands
            operands = []  # what is loaded is data, wherever it came from
        if operation in _OPAQUE and re.search(r"!tt\.ptr|i64.* -> ", text):
            self.indices += operands  # it gets what may be an address, and may load or store
        if operation == "arith.cmpi":  # comparing a position makes a mask, as for `tl.where`
            self.indices += [each for each in operands if each.bound is not None]
        if operation == "scf.condition":
            self.indices.append(operands[0])
        if text.endswith("{"):
            return self._open_region(names, operation, text)
        if operation in ("scf.yield", "scf.condition") or operation.endswith(".return"):
            return self._yield(operands) if self._regions else None
        value = IrValue(_bound(operation, text, [each.bound for each in operands]), operands)
        if operation in _CAN_OVERFLOW and 1 < (bits := _integer_bits(text) or 64) < 64:
            value.limit_bits = bits - 1
        return self._define(names, [value] * len(_result_names(names)))

    def read(self, line: str) -> None:
        line = re.sub(r' loc\((?:"[^"]*"|[^()]|\([^()]*\))*\)', "", line).strip()
        if line.startswith("^"):  # the arguments of a block
            is_inside = self._regions and self._regions[-1].operation not in ("scf.for", "scf.if")
            value = self._regions[-1].results[0] if is_inside else IrValue()
            self._values.update(dict.fromkeys(re.findall(_NAME, line), value))
        elif line.startswith("}"):
            if not line.endswith("{"):  # as `} else {` does
                del self._regions[-1:]
        elif found := _OPERATION.fullmatch(line):
            self._operation(found[1] or "", found[2], found[3])


def _result_names(text: str) -> list[str]:
    names: list[str] = []
    for name, count in re.findall(rf"({_NAME})(?::(\d+))?", text):
        names += [f"{name}#{number}" for number in range(int(count))] if count else [name]
    return names


def exactness_conditions(ttir: str, parameters: Mapping[str, str]) -> list[str] | None:
    """The conditions under which no index overflows, or None if they are unknown.

    `parameters` has the expression that each integer parameter of the function gets.
    """
    reader = IrReader(parameters)
    for line in ttir.splitlines():
        reader.read(line)
    reached = dict.fromkeys(reader.indices)
    pending = list(reached)
    limits: dict[tuple[str, int], None] = {}
    while pending:
        value = pending.pop()
        pending += [each for each in value.inputs if each not in reached]
        reached.update(dict.fromkeys(value.inputs))
        if value.limit_bits is None:
            continue
        if isinstance(value.bound, str):
            limits[value.bound, value.limit_bits] = None
        elif value.bound is None or value.bound >= 1 << value.limit_bits:
            return None
    # A sum is at least each of its terms, so the condition on a term would add nothing.
    return sorted(
        f"{bound} < 2 ** {bits}"
        for bound, bits in limits
        if not any(other.startswith(f"({bound} + ") and own == bits for other, own in limits)
    )
