"""Gives Python's syntax and built-in functions the meaning that Triton's compiler gives them.

The interpreter runs a kernel as Python. There, `a and b` of two blocks is `b`, a loop's variable is
no tensor, and a function of the language works only if it is called as `tl.name`. So each jitted
function is rewritten to call the public functions of this module.
"""

import ast
import builtins
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from types import FunctionType, SimpleNamespace
from typing import Any

import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import interpreter_semantic as semantic

from .coverage import branch as branch
from .coverage import distances, with_records
from .coverage import statement as statement
from .faults import SYNTAX_MODULE
from .libdevice import call_libdevice


class BlockConditionError(Exception):
    """A function that was written for scalars has branched on a block."""


def plain(value: Any) -> Any:
    return value.value if isinstance(value, tl.constexpr) else value


def value_of(owner: Any) -> Any:
    """`owner.value`. What is a tl.constexpr to the compiler may be a bare value here."""
    return getattr(owner, "value", owner)


def assigned(value: Any) -> Any:
    return semantic.to_tensor(value, False)


def unpacked(values: Any) -> tuple[Any, ...]:
    return tuple(map(assigned, values))


def condition(value: Any) -> bool:
    if isinstance(value, tl.tensor) and value.handle.data.size > 1:
        raise BlockConditionError
    return bool(value)


def loop_condition(value: Any) -> bool:
    if goes_on := condition(value):
        semantic.builder.wait_if_polling()
    return goes_on


def negation(value: Any) -> Any:
    return semantic.not_(value) if isinstance(value, tl.tensor) else not value


def boolean(is_and: bool, *operands: Callable[[], Any]) -> Any:
    """Only constants end the evaluation early."""
    tensors = []
    for operand in operands:
        if isinstance(value := operand(), tl.tensor):
            tensors.append(value)
        elif bool(value) != is_and:
            return value
    combine = semantic.logical_and if is_and else semantic.logical_or
    return functools.reduce(combine, tensors) if tensors else value


def check(value: Any, message: Any = "") -> None:
    semantic.builder.create_assert(semantic.to_tensor(value).handle, plain(message))


def _range(
    arg1: Any, arg2: Any = None, step: Any = None, *hints: Any, **named: Any
) -> Iterator[Any]:
    start, stop = (0, arg1) if plain(arg2) is None else (arg1, arg2)
    bounds = [
        semantic.to_tensor(each) for each in (start, stop, 1 if plain(step) is None else step)
    ]
    kind = functools.reduce(semantic.integer_promote_impl, [each.dtype for each in bounds])
    return (semantic.scalar_constant(each, kind) for each in range(*bounds))


def _extreme(of_constants: Any, name: str, *values: Any, **named: Any) -> Any:
    if not any(isinstance(each, tl.tensor) for each in values):
        return of_constants(*values)
    return functools.reduce(functools.partial(getattr(tl, name), **named), values)


_BUILT_IN: dict[int, Callable[..., Any]] = {
    id(builtins.min): functools.partial(_extreme, min, "minimum"),
    id(builtins.max): functools.partial(_extreme, max, "maximum"),
}


def _is_math_method(function: Any) -> bool:
    """As `x.exp` is. Triton 3.6 does not mark these as built in."""
    if not isinstance(getattr(function, "__self__", None), tl.tensor):
        return False
    signature = getattr(function, "__signature__", None)
    return signature is not None and "_semantic" in signature.parameters


def callee(function: Any) -> Any:
    function = plain(function)
    module = getattr(function, "__module__", None) or ""
    if module.startswith("triton.") and module.endswith(".libdevice"):
        return functools.partial(call_libdevice, function.__name__)
    if module.startswith("triton.") and module.endswith(".gdc"):
        return lambda: None  # the previous launch has always ended
    if tl.core.is_builtin(function) or _is_math_method(function):
        return functools.partial(function, _semantic=semantic)
    return _BUILT_IN.get(id(function), function)


def iterator(function: Any) -> Any:
    """The function that a `for` loop calls."""
    return _range if function is range else callee(function)


def _call(name: str, *arguments: ast.expr) -> ast.expr:
    function = ast.Attribute(ast.Name(SYNTAX_MODULE, ast.Load()), name, ast.Load())
    return ast.copy_location(ast.Call(function, list(arguments), []), arguments[-1])


def _recorded(body: list[ast.stmt]) -> list[ast.stmt]:
    return with_records(body, functools.partial(_call, "statement"))


class _Transformer(interpreter.ASTTransformer):  # type: ignore[misc]
    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.body = _recorded([self.visit(each) for each in node.body])
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        is_unpacked = isinstance(node.targets[0], ast.Tuple | ast.List)
        node.value = _call("unpacked" if is_unpacked else "assigned", node.value)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if node.attr in ("to", "cast", "dtype"):  # the compiler may have made a number a tensor
            node.value = _call("assigned", node.value)
        is_value = node.attr == "value" and isinstance(node.ctx, ast.Load)
        return _call("value_of", node.value) if is_value else node

    def visit_Compare(self, node: ast.Compare) -> Any:
        if not isinstance(node.ops[0], ast.Is | ast.IsNot):
            if hasattr(interpreter.ASTTransformer, "visit_Compare"):  # Triton 3.6 has none
                return super().visit_Compare(node)
            return self.generic_visit(node)
        self.generic_visit(node)
        node.left, *node.comparators = (_call("plain", e) for e in (node.left, *node.comparators))
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        node.func = _call("callee", node.func)
        return node

    def visit_For(self, node: ast.For) -> ast.AST:
        self.generic_visit(node)
        match node.iter:
            case ast.Call(func=ast.Call(args=[function])):
                node.iter.func = _call("iterator", function)
        node.body = _recorded(node.body)
        return node

    def visit_If(self, node: ast.If | ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node, ast.If):
            node.test = _call("branch", node.test, *distances(node, node.body + node.orelse))
            node.body, node.orelse = _recorded(node.body), _recorded(node.orelse)
        node.test = _call("condition", node.test)
        return node

    visit_IfExp = visit_If

    def visit_While(self, node: ast.While) -> ast.AST:
        self.generic_visit(node)
        node.test = _call("loop_condition", node.test)
        node.body = _recorded(node.body)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _call("negation", node.operand) if isinstance(node.op, ast.Not) else node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        no_parameters = ast.arguments([], [], None, [], [], None, [])
        operands = [ast.copy_location(ast.Lambda(no_parameters, v), v) for v in node.values]
        return _call("boolean", ast.Constant(isinstance(node.op, ast.And)), *operands)

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        self.generic_visit(node)
        call = _call("check", *filter(None, (node.test, node.msg)))
        return ast.copy_location(ast.Expr(call), node)


def _new_constexpr(kind: type, value: Any = None) -> Any:
    """A constexpr wraps the result of each of its operators, also that of `CONSTANT * block`."""
    return value if isinstance(value, tl.tensor) else object.__new__(kind)


_rewrite = interpreter.FunctionRewriter.rewrite_ast


def _rewrite_with_closure(rewriter: Any) -> Any:
    """Triton defines the function again at the top of its module, where a closure's names lack."""
    function = rewriter.fn
    if function.__closure__:
        variables = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
        rewriter.fn = FunctionType(function.__code__, variables, closure=function.__closure__)
    return _rewrite(rewriter)


def install_syntax() -> None:
    """Patches the language once for all launches. Triton would do so at every call of a function,
    and only for a module that imports `triton.language`."""
    interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    tl.constexpr.__new__ = _new_constexpr
    tl.range = tl.core.range = _range
    # Triton 3.6 calls int() on an array, which NumPy 2.4 refuses.
    tl.tensor.__index__ = lambda self: int(self.handle.data.item())
    setattr(interpreter, SYNTAX_MODULE, sys.modules[__name__])  # it copies its globals to kernels
    interpreter.FunctionRewriter.rewrite_ast = _rewrite_with_closure
    interpreter.FunctionRewriter.ast_transformer = _Transformer()
    interpreter.InterpretedFunction.__call__ = lambda self, /, *a, **k: self.rewrite()(*a, **k)
