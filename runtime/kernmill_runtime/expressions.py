"""A small, checked subset of Python's expressions. Nothing here reaches `eval`."""

import ast
import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast

from .dtypes import DType, find_dtype
from .errors import ExpressionError

MAX_LENGTH = 40_000
MAX_DEPTH = 100
MAX_BITS = 256
MAX_ALIGNMENT = 4096
MAX_LEADING_AXES = 3
_SMALL = 1 << 64
_MAX_SHOWN = 200
# In a long expression, such as an expanded `let`, a part that is repeated is evaluated only once.
_LONG_EXPRESSION, _LONG_PART = 300, 30  # characters
_NON_NUMERIC = (str, tuple, complex)

Scope = Mapping[str, Any]
_Evaluate = Callable[[Scope], Any]


class Layout(NamedTuple):
    """What an expression can know about a tensor."""

    shape: tuple[int, ...]
    alignment: int = MAX_ALIGNMENT
    tested_alignments: set[int] | None = None  # collects the values that `aligned` tests
    is_transposed: bool = False  # its last two axes are swapped in memory
    strides: tuple[int, ...] | None = None  # in elements, by logical axis; None if contiguous
    # The length and stride of the axes that its first axis stands for, innermost first.
    # None if that is a single axis.
    leading: tuple[tuple[int, int], ...] | None = None


def contiguous_strides(
    shape: tuple[int, ...], itemsize: int = 1, is_transposed: bool = False
) -> tuple[int, ...]:
    strides = [itemsize] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    if is_transposed:
        strides[-2:] = itemsize, itemsize * shape[-2]
    return tuple(strides)


def _layout(value: Any) -> Layout:
    if not isinstance(value, Layout):
        raise TypeError(f"{value!r} is not a tensor")
    return value


def _number(value: Any) -> Any:
    """Raises TypeError for a non-number. The symbolic sizes of torch.compile are accepted."""
    if isinstance(value, _NON_NUMERIC):
        what = "a tensor" if isinstance(value, Layout) else repr(value)
        raise TypeError(f"{what} is not a number")
    return value


def _aligned(tensor: Any, boundary: int) -> bool:
    if not 0 < boundary <= MAX_ALIGNMENT or boundary & (boundary - 1):
        raise ValueError(f"an alignment is a power of two up to {MAX_ALIGNMENT}, not {boundary}")
    layout = _layout(tensor)
    if layout.tested_alignments is not None:
        layout.tested_alignments.add(boundary)
    return layout.alignment >= boundary


def _stride(tensor: Any, axis: int) -> int:
    shape = (layout := _layout(tensor)).shape
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"a tensor of {len(shape)} axes has no axis {axis}")
    if layout.strides or layout.is_transposed:
        return (layout.strides or contiguous_strides(shape, 1, True))[axis]
    return math.prod(shape[axis % len(shape) + 1 :])


def _leading_axis(tensor: Any, place: int) -> tuple[int, int]:
    """The length and stride of one of the merged leading axes."""
    if not 0 <= place < MAX_LEADING_AXES:
        raise ValueError(f"leading axes are numbered from 0 to {MAX_LEADING_AXES - 1}, not {place}")
    if (axes := _layout(tensor).leading) is None:
        if place and tensor.shape:
            return 1, 0
        stride = _stride(tensor, 0)
        axes = () if tensor.shape[0] == 1 else ((tensor.shape[0], stride),)
    return axes[place] if place < len(axes) else (1, 0)


def _index(value: Any, values: Any) -> int:
    if type(values) is not tuple or value not in values:
        raise ValueError(f"{value!r} is not in a list {values!r}")
    return values.index(value)


def _power(base: Any, exponent: Any) -> Any:
    if abs(base) > 1 and exponent * math.log2(abs(base)) > MAX_BITS:
        raise OverflowError
    return _number(base**exponent)


def _shift_left(value: int, places: int) -> int:
    if places > MAX_BITS:
        raise OverflowError
    return value << places


def _log2(value: Any) -> int:
    """Rounded up, so it is the exponent of `next_pow2(value)`."""
    if _number(value) < 1:
        raise ValueError(f"log2 takes a number of at least 1, not {value}")
    return int(math.ceil(value) - 1).bit_length()


def _cast_to(dtype: DType) -> Callable[[Any], Any]:
    least, greatest = dtype.bounds if dtype.is_integer else (1, 0)

    def convert(value: Any) -> Any:
        if type(value) is int and least <= value <= greatest:
            return value
        number = _number(value) if dtype.is_float else int(_number(value))
        try:
            return dtype.convert(bool(value) if dtype.kind == "bool" else number)
        except OverflowError as error:
            raise ValueError(f"its value {error}") from None

    return convert


# name -> (function, fewest arguments, most arguments)
FUNCTIONS: dict[str, tuple[Callable[..., Any], int, int]] = {
    "min": (lambda *values: min(map(_number, values)), 2, MAX_LENGTH),
    "max": (lambda *values: max(map(_number, values)), 2, MAX_LENGTH),
    "abs": (abs, 1, 1),
    "cdiv": (lambda top, bottom: -(-top // bottom), 2, 2),
    "next_pow2": (lambda value: 1 << max(math.ceil(value) - 1, 0).bit_length(), 1, 1),
    "log2": (_log2, 1, 1),
    "gcd": (math.gcd, 2, 2),
    "index": (_index, 2, 2),
    "aligned": (_aligned, 2, 2),
    "stride": (_stride, 2, 2),
    "leading_size": (lambda tensor, place: _leading_axis(tensor, place)[0], 2, 2),
    "leading_stride": (lambda tensor, place: _leading_axis(tensor, place)[1], 2, 2),
    "numel": (lambda tensor: math.prod(_layout(tensor).shape), 1, 1),
}

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.LShift: _shift_left,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, group: item in group,
    ast.NotIn: lambda item, group: item not in group,
}

_LITERALS = {"true": True, "false": False}


def _bounded(value: Any) -> Any:
    if isinstance(value, int) and value.bit_length() > MAX_BITS:
        raise OverflowError
    return value


def _arithmetic(left: _Evaluate, apply: Callable[..., Any], right: _Evaluate) -> _Evaluate:
    def evaluate(scope: Scope) -> Any:
        first, second = left(scope), right(scope)
        if type(first) is not int or type(second) is not int:
            first, second = _number(first), _number(second)
        value = apply(first, second)
        return value if type(value) is int and -_SMALL < value < _SMALL else _bounded(value)

    return evaluate


def _with_integer(left: _Evaluate, apply: Callable[..., Any], second: int) -> _Evaluate:
    """A faster `_arithmetic`, for a right operand that is an integer literal."""

    def evaluate(scope: Scope) -> Any:
        first = left(scope)
        value = apply(first if type(first) is int else _number(first), second)
        return value if type(value) is int and -_SMALL < value < _SMALL else _bounded(value)

    return evaluate


def _small_integer(node: ast.expr) -> int | None:
    value = node.value if isinstance(node, ast.Constant) else None
    return value if type(value) is int and value < _SMALL else None


def _call(function: Callable[..., Any], arguments: list[_Evaluate]) -> _Evaluate:
    match arguments:
        case [only]:
            return lambda scope: function(only(scope))
        case [first, second]:
            return lambda scope: function(first(scope), second(scope))
    return lambda scope: function(*[argument(scope) for argument in arguments])


def _chain(
    start: _Evaluate, links: list[tuple[Callable[..., Any], _Evaluate]], scope: Scope
) -> bool:
    left = start(scope)
    for test, operand in links:
        right = operand(scope)
        if not test(left, right):
            return False
        left = right
    return True


def _short_circuit(truth: bool, operands: list[_Evaluate], scope: Scope) -> Any:
    for operand in operands[:-1]:
        value = operand(scope)
        if bool(value) is truth:
            return value
    return operands[-1](scope)


class _WritableScope(dict[str, Any]):
    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def __missing__(self, name: str) -> Any:
        value = self[name] = self._scope[name]
        return value


def _kept_in_scope(key: str, evaluate: _Evaluate) -> _Evaluate:
    def evaluate_once(scope: Any) -> Any:
        if key not in scope:
            scope[key] = evaluate(scope)
        return scope[key]

    return evaluate_once


class Expression:
    """A parsed expression. `names` lists the names that it reads, in order of appearance."""

    def __init__(self, text: str) -> None:
        self.text = text.strip().replace("\n", " ")
        self.names: tuple[str, ...] = ()
        self._reads = 0
        if len(self.text) > MAX_LENGTH:
            raise ExpressionError(f"an expression may have at most {MAX_LENGTH:,} characters")
        try:
            self.tree = ast.parse(self.text, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            cause = getattr(error, "msg", "it is nested too deeply")
            raise ExpressionError(f"{self.shown} is not an expression: {cause}") from None
        # The tree's offsets count bytes, and start again on each line.
        self._is_long = len(self.text) > _LONG_EXPRESSION and self.text.isascii()
        self._is_long &= "\r" not in self.text
        self._evaluate = self._compile(self.tree, 0)

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"

    def __call__(self, scope: Scope) -> Any:
        try:
            return self._evaluate(_WritableScope(scope) if self._is_long else scope)
        except KeyError as error:
            cause = f"{error.args[0]} is not defined"
        except ZeroDivisionError:
            cause = "it divides by zero"
        except OverflowError:
            cause = f"a number grows past 2**{MAX_BITS}"
        except (ArithmeticError, TypeError, ValueError) as error:
            cause = str(error)
        raise ExpressionError(f"{self.shown} has no value: {cause}")

    def integer(self, scope: Scope) -> int:
        if type(value := self(scope)) is int:
            return value
        if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
            return int(value)
        if hasattr(value, "__index__"):
            return cast(int, value)  # symbolic, and int() would fix its value
        raise ExpressionError(f"{self.shown} is {value!r}, not an integer")

    @property
    def shown(self) -> str:
        """The text in backticks and shortened, for messages."""
        text, half = self.text, _MAX_SHOWN // 2
        return f"`{text[:half]} ... {text[-half:]}`" if text[_MAX_SHOWN:] else f"`{text}`"

    @property
    def bare_name(self) -> str | None:
        """The name, if the expression is nothing else."""
        return self.names[0] if self.names and isinstance(self.tree, ast.Name) else None

    @property
    def cast(self) -> DType | None:
        """The dtype, if the expression is a cast such as `int32(n)`."""
        match self.tree:
            case ast.Call(func=ast.Name(id=name)):
                return find_dtype(name)
        return None

    def _compile(self, node: ast.expr, depth: int) -> _Evaluate:
        if depth > MAX_DEPTH:
            raise ExpressionError(f"an expression may be nested at most {MAX_DEPTH} deep")
        reads = self._reads
        evaluate = self._translate(node, depth)
        if self._reads > reads or isinstance(node, ast.Constant):
            part = self.text[node.col_offset : node.end_col_offset] if self._is_long else ""
            is_repeated = len(part) > _LONG_PART and self.text.count(part) > 1
            return _kept_in_scope(f"({part})", evaluate) if is_repeated else evaluate
        try:
            value = evaluate({})
        except (ArithmeticError, TypeError, ValueError):  # it may be in a branch that is not taken
            return evaluate
        return lambda scope: value

    def _translate(self, node: ast.expr, depth: int) -> _Evaluate:
        def parts(*nodes: ast.expr) -> list[_Evaluate]:
            return [self._compile(part, depth + 1) for part in nodes]

        match node:
            case ast.Constant(value=int() | float() | str() | None as value):
                is_huge = isinstance(value, int) and value.bit_length() > MAX_BITS
                return (lambda scope: _bounded(value)) if is_huge else (lambda scope: value)
            case ast.Name(id=name) if name in _LITERALS:
                return lambda scope: _LITERALS[name]
            case ast.Name(id=name):
                return self._read(name)
            case ast.Attribute(value=ast.Name(id=owner), attr=fact):
                return self._read(f"{owner}.{fact}")  # a name with a dot, never getattr
            case ast.Tuple(elts=elements) | ast.List(elts=elements) | ast.Set(elts=elements):
                return _call(lambda *items: items, parts(*elements))
            case ast.UnaryOp(op=op, operand=inner) if type(op) in _OPERATORS:
                (operand,), apply = parts(inner), _OPERATORS[type(op)]
                return lambda scope: apply(operand(scope))
            case ast.BinOp(left=first, op=op, right=second) if type(op) in _OPERATORS:
                (left, right), apply = parts(first, second), _OPERATORS[type(op)]
                if (literal := _small_integer(second)) is not None:
                    return _with_integer(left, apply, literal)
                return _arithmetic(left, apply, right)
            case ast.BoolOp(op=op, values=values):
                return functools.partial(_short_circuit, isinstance(op, ast.Or), parts(*values))
            case ast.Compare(ops=[only], comparators=[second]) if type(only) in _OPERATORS:
                (left, right), apply = parts(node.left, second), _OPERATORS[type(only)]
                if (literal := _small_integer(second)) is not None:
                    return lambda scope: apply(left(scope), literal)
                return lambda scope: apply(left(scope), right(scope))
            case ast.Compare(ops=ops) if all(type(op) in _OPERATORS for op in ops):
                tests = [_OPERATORS[type(op)] for op in ops]
                start, *rest = parts(node.left, *node.comparators)
                return functools.partial(_chain, start, list(zip(tests, rest, strict=True)))
            case ast.IfExp():
                then, test, otherwise = parts(node.body, node.test, node.orelse)
                return lambda scope: then(scope) if test(scope) else otherwise(scope)
            case ast.Call(func=ast.Name(id="min"), args=[ast.GeneratorExp() as each], keywords=[]):
                return self._least(each, depth)
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                function, operands = self._function(name, len(arguments)), parts(*arguments)
                if len(operands) == 2 and (literal := _small_integer(arguments[1])) is not None:
                    left = operands[0]
                    return lambda scope: function(left(scope), literal)
                return _call(function, operands)
        raise ExpressionError(f"`{ast.unparse(node)}` is outside the subset of expressions")

    def _least(self, node: ast.GeneratorExp, depth: int) -> _Evaluate:
        """Compiles a config's `least`. A manifest has it as `min(a * n for (a,) in ((1,),
        (2,)))`."""
        match node.generators:
            case [ast.comprehension(ast.Tuple(targets), ast.Tuple(rows), [], 0)] if all(
                isinstance(each, ast.Name) for each in targets
            ) and not any(isinstance(each, ast.GeneratorExp) for each in ast.walk(node.elt)):
                bound = [ast.unparse(each) for each in targets]
            case _:
                raise ExpressionError(f"`{ast.unparse(node)}` is outside the subset of expressions")
        outer = self.names
        self.names = tuple[str, ...]()
        term = self._compile(node.elt, depth + 1)
        free = [name for name in self.names if name not in bound]
        self.names = tuple(dict.fromkeys([*outer, *free]))
        choices = [self._compile(row, depth + 1) for row in rows]

        def evaluate(scope: Scope) -> Any:
            known = {name: scope[name] for name in free}
            return min(term(known | dict(zip(bound, row(scope), strict=True))) for row in choices)

        return evaluate

    def _read(self, name: str) -> _Evaluate:
        self._reads += 1
        if name not in self.names:
            self.names += (name,)
        return operator.itemgetter(name)

    def _function(self, name: str, count: int) -> Callable[..., Any]:
        dtype = find_dtype(name)
        function: Callable[..., Any]
        if dtype is not None and dtype.code is not None:
            function, fewest, most = _cast_to(dtype), 1, 1
        elif name in FUNCTIONS:
            function, fewest, most = FUNCTIONS[name]
        else:
            known = ", ".join(FUNCTIONS)
            raise ExpressionError(f"{self.shown} calls {name}; the functions are {known}")
        if not fewest <= count <= most:
            wanted = fewest if fewest == most else f"at least {fewest}"
            raise ExpressionError(f"in {self.shown}, {name} takes {wanted} arguments, not {count}")
        return function


@functools.lru_cache(maxsize=4096)
def parse(text: str) -> Expression:
    return Expression(text)


def quote(expression: Expression, scope: Scope) -> str:
    """The expression with the values that it read, for messages."""
    values = ", ".join(
        f"{name}={scope[name]}"
        for name in expression.names
        if name in scope and not isinstance(scope[name], Layout)
    )
    return f"{expression.shown} ({values})" if values else expression.shown
