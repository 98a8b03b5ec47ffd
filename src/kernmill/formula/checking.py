"""Validates a list of micro-operations, so that renderers can assume that it is well formed."""

import ast
import re
from collections.abc import Sequence

from kernmill_runtime.dtypes import DTYPES

from ..errors import BuildError
from .operations import ARITY, BITWISE, COMPARISONS, ON_FLOATS, SHIFTS, converted, is_narrow
from .ops import (
    INDEX,
    Accumulate,
    Accumulator,
    Arithmetic,
    Constant,
    Definition,
    End,
    Index,
    Load,
    Loop,
    Op,
    Program,
    Store,
    Tensor,
    launches,
    reads,
)

_INDEX_NODES = ast.BinOp | ast.UnaryOp | ast.Name | ast.Load
_INDEX_OPERATORS = ast.Add | ast.Sub | ast.Mult | ast.FloorDiv | ast.Mod | ast.USub


def _require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def _is_value_of(number: float, dtype: str) -> bool:
    """A float may be rounded, but an integer or a bool must be exact."""
    if dtype == INDEX:
        return False
    return DTYPES[dtype].is_float or repr(float(converted(number, dtype))) == repr(float(number))


def _is_index_node(node: ast.AST) -> bool:
    match node:
        case ast.Constant(value=value):
            return type(value) is int
        case ast.Call(func=ast.Name(id="min"), args=[_, _], keywords=[]):
            return True
    return isinstance(node, _INDEX_NODES | _INDEX_OPERATORS)


def _check_arithmetic(op: Arithmetic, given: Sequence[str]) -> None:
    _require(op.operation in ARITY, f"the operations are {', '.join(ARITY)}")
    _require(len(given) == ARITY[op.operation], f"it takes {ARITY[op.operation]} operands")
    if op.operation == "cast":
        if is_narrow(op.dtype) or is_narrow(given[0]):
            has_float32 = "float32" in (op.dtype, given[0])
            _require(has_float32, "a narrow float can be cast only to and from float32")
        _require(op.dtype not in ("bool", INDEX), "nothing is cast to a bool or an index")
        return
    if op.operation == "where":
        _require(given[0] == "bool", "its condition is no bool")
        given = given[1:]
    dtype, result = given[0], "bool" if op.operation in COMPARISONS else given[0]
    _require(len(set(given)) == 1, f"its operands are {' and '.join(given)}")
    _require(op.dtype == result, f"its result is {result}")
    is_bitwise = op.operation in (*BITWISE, "invert")
    if dtype == INDEX or is_narrow(dtype):
        is_supported = False
    elif DTYPES[dtype].is_float:
        is_supported = not is_bitwise and op.operation not in SHIFTS
    elif dtype == "bool":
        is_supported = is_bitwise or op.operation == "where"
    else:
        is_supported = op.operation not in ON_FLOATS
    _require(is_supported, f"it does not take {dtype}; cast first")


class _LaunchChecker:
    def __init__(self, program: Program) -> None:
        self._tunables = program.tunables
        self._tensors = {p.name: p.dtype for p in program.parameters if isinstance(p, Tensor)}
        known = {p.name: p.dtype for p in program.parameters if p.name not in self._tensors}
        self._scopes = [known | dict.fromkeys(program.tunables, INDEX)]
        self._defined = {*self._tensors, *self._scopes[0]}
        self._launch_constants = set(self._scopes[0])
        self._varying: set[str] = set()  # the values that differ from lane to lane
        self._loops: list[Loop] = []
        self._ended: set[Loop] = set()
        # The unfinished accumulators, each with its loop depth and whether it has been fed.
        self._open: dict[str, tuple[int, bool]] = {}
        self._previous: Op | None = None
        self._follows_parallel_loop = False

    def _dtype(self, name: str) -> str:
        _require(name not in self._open, f"{name} has no value until the loop that feeds it ends")
        found = [scope[name] for scope in self._scopes if name in scope]
        _require(found, f"{name} is not defined here")
        return found[0]

    def _index(self, text: str) -> None:
        try:
            nodes = list(ast.walk(ast.parse(text, mode="eval").body))
        except SyntaxError:
            nodes = []
        is_plain = re.fullmatch(r"[\w +\-*/%(),]+", text, re.ASCII)
        _require(is_plain and nodes and all(map(_is_index_node, nodes)), f"`{text}` is no index")
        for name in reads(Index("", text)):
            _require(self._dtype(name) == INDEX, f"{name} is no index")

    def _tensor(self, name: str, dtype: str) -> None:
        _require(self._tensors.get(name) == dtype, f"{name} is no tensor of {dtype}")

    def _define(self, name: str, dtype: str) -> None:
        _require(name not in self._defined, f"{name} is defined twice")
        _check_name(name, dtype)
        self._defined.add(name)
        self._scopes[-1][name] = dtype

    def _enter(self, loop: Loop) -> None:
        self._index(loop.start)
        self._index(loop.stop)
        _require(loop.lanes is None or loop.lanes in self._tunables, "its lanes are no tunable")
        _require(self._varying.isdisjoint(reads(loop)), "its bounds differ from lane to lane")
        if loop.parallel or loop.once:
            reads_only_sizes = self._launch_constants.issuperset(reads(loop))
            _require(reads_only_sizes, "its bounds may read only sizes")
            lacks_lanes = loop.once and not loop.lanes
            _require(
                loop.start == "0" and not lacks_lanes, "it needs the start 0, and lanes for once"
            )
        if loop.parallel:
            is_first = self._previous == (self._loops[-1] if self._loops else None)
            is_outermost = is_first and all(each.parallel for each in self._loops)
            _require(is_outermost, "parallel loops come first, with nothing between them")
        self._loops.append(loop)
        self._scopes.append({})
        if loop in self._ended:  # an equal loop may have the same index
            self._defined.remove(loop.index)
            self._ended.remove(loop)
        self._define(loop.index, INDEX)
        if loop.lanes:
            self._varying.add(loop.index)

    def _leave(self) -> None:
        _require(self._loops, "no loop is open")
        self._ended.add(loop := self._loops.pop())
        self._follows_parallel_loop = loop.parallel
        _require(self._open.keys().isdisjoint(self._scopes.pop()), "an accumulator was never fed")
        depth = len(self._loops)
        self._open = {name: s for name, s in self._open.items() if s != (depth, True)}

    def _value(self, op: Definition) -> None:
        _check_name(op.name, op.dtype)
        match op:
            case Index():
                self._index(op.expression)
            case Constant():
                _require(_is_value_of(op.value, op.dtype), f"it is no {op.dtype}")
            case Load():
                self._index(op.offset)
                self._tensor(op.tensor, op.dtype)
            case Arithmetic():
                _check_arithmetic(op, [*map(self._dtype, op.operands)])
            case Accumulator():
                is_reduction = op.operation in ("add", "minimum", "maximum")
                _require(is_reduction, "its operation must be add, minimum or maximum")
                _check_arithmetic(Arithmetic("", op.dtype, op.operation, ()), [op.dtype] * 2)
                self._open[op.name] = len(self._loops), False
        self._define(op.name, op.dtype)
        if not self._varying.isdisjoint(reads(op)):
            self._varying.add(op.name)

    def check(self, op: Op) -> None:
        if self._follows_parallel_loop:
            _require(isinstance(op, End), "it follows a parallel loop; put a barrier first")
        match op:
            case Loop():
                self._enter(op)
            case End():
                self._leave()
            case Store():
                self._index(op.offset)
                self._tensor(op.tensor, self._dtype(op.value))
            case Accumulate(accumulator=name):
                depth, is_fed = self._open.get(name, (0, True))
                is_in_later_loop = depth < len(self._loops)
                _require(not is_fed and is_in_later_loop, f"{name} is fed once, in a loop after it")
                _require(self._dtype(op.value) == self._scopes[depth][name], "the dtypes differ")
                counts = (self._tunables[e.lanes] for e in self._loops[depth:] if e.lanes)
                _require(all(n.bit_count() == 1 for n in counts), "its lanes are no power of two")
                self._open[name] = depth, True
            case _:
                _require(isinstance(op, Definition), "it is no micro-operation")
                self._value(op)  # type: ignore[arg-type]
        self._previous = op

    def finish(self) -> None:
        _require(not self._loops, "a loop has no end")
        _require(not self._open, "an accumulator was never fed")


def _check_name(name: str, dtype: str) -> None:
    _require(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII), f"{name!r} is no name")
    _require(dtype == INDEX or (dtype in DTYPES and dtype != "int4"), f"{dtype} is no dtype here")


def check(program: Program) -> None:
    """Raises BuildError, which names the first operation that is wrong."""
    subject = "the parameters"
    try:
        names = [*(each.name for each in program.parameters), *program.tunables]
        _require(len(set(names)) == len(names), "a name is used twice")
        for parameter in program.parameters:
            _check_name(parameter.name, parameter.dtype)
        for name, value in program.tunables.items():
            _check_name(name, INDEX)
            _require(type(value) is int and value > 0, f"{name} is no whole number above 0")
        for ops in launches(program.ops):
            launch = _LaunchChecker(program)
            for op in ops:
                subject = f"`{op}`"
                launch.check(op)
            launch.finish()
    except ValueError as error:
        raise BuildError(f"at {subject}: {error}") from None
