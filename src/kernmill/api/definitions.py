"""Finds the source code that a function object was compiled from."""

import ast
import copy
import dis
import functools
import linecache
import re
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType

Definition = ast.FunctionDef | ast.Lambda

# These, and the choice of LOAD_METHOD, depend on what else was compiled along with the function.
_INCIDENTAL = ("EXTENDED_ARG", "NOP", "PUSH_NULL")


def _normalized_bytecode(code: CodeType) -> object:
    """The bytecode in a form that does not depend on the code's position in its file."""
    instructions = list(dis.get_instructions(code))
    kept = [each for each in instructions if each.opname not in _INCIDENTAL]

    def argument(each: dis.Instruction) -> object:
        if isinstance(each.argval, CodeType):
            return _normalized_bytecode(each.argval)
        if each.opcode in dis.hasjrel:
            return sum(other.offset < each.argval for other in kept)
        if isinstance(each.argval, frozenset):
            return each.argval
        # Python 3.11 stores a nested class's qualified name in a constant.
        return re.sub(r"^'.*<locals>\.", "", repr(each.argval))

    steps = [(each.opname.replace("LOAD_METHOD", "LOAD_ATTR"), argument(each)) for each in kept]
    return code.co_varnames, code.co_argcount, code.co_kwonlyargcount, steps


def _stripped(node: Definition) -> Definition:
    """A copy without decorators, annotations and defaults, which ran at its definition."""
    node = copy.deepcopy(node)
    parameters = node.args
    parameters.defaults, parameters.kw_defaults = [], [None] * len(parameters.kwonlyargs)
    for parameter in ast.iter_child_nodes(parameters):
        assert isinstance(parameter, ast.arg)
        parameter.annotation = None
    if isinstance(node, ast.FunctionDef):
        node.decorator_list, node.returns = [], None
    return node


def _compiles_to(node: Definition, code: CodeType) -> bool:
    outer = ast.parse(f"def outer({', '.join(code.co_freevars)}): pass")
    assert isinstance(outer.body[0], ast.FunctionDef)
    outer.body[0].body = [node if isinstance(node, ast.FunctionDef) else ast.Expr(node)]
    if isinstance(node, ast.FunctionDef) and node.name not in code.co_freevars:
        outer.body[0].body.insert(0, ast.Global([node.name]))
    try:
        compiled = compile(ast.fix_missing_locations(outer), "", "exec", dont_inherit=True)
    except SyntaxError:
        return False
    for _ in ("outer", "the definition"):
        compiled = [each for each in compiled.co_consts if isinstance(each, CodeType)][-1]
    return _normalized_bytecode(compiled) == _normalized_bytecode(code)


@functools.lru_cache(maxsize=16)
def _parse(text: str) -> ast.AST:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def _starting_at(node: ast.AST, line: int) -> Iterator[Definition]:
    for child in ast.iter_child_nodes(node):
        decorators = getattr(child, "decorator_list", ())
        first = decorators[0].lineno if decorators else getattr(child, "lineno", line)
        if first <= line <= getattr(child, "end_lineno", line):
            if isinstance(child, ast.FunctionDef | ast.Lambda) and first == line:
                yield child
            yield from _starting_at(child, line)


def _texts(function: FunctionType) -> Iterator[str]:
    """The text as it was last read, and then as it is now."""
    filename = function.__code__.co_filename
    yield "".join(linecache.getlines(filename, function.__globals__))
    linecache.checkcache(filename)
    yield "".join(linecache.getlines(filename, function.__globals__))
    if filename == "<string>" and "-c" in sys.orig_argv:
        yield from sys.orig_argv[sys.orig_argv.index("-c") + 1 :][:1]
    if filename.startswith(("<timed ", "<magic-timeit")):
        # IPython keeps what follows %time only as a string in the cell's translation.
        cells = (
            cell for cell in reversed(function.__globals__.get("_ih", ())) if "_magic(" in cell
        )
        for node in (node for cell in cells for node in ast.walk(_parse(cell))):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value


def find_definition(function: FunctionType) -> Definition | None:
    """None if there is no source, or if it has been edited since the function was defined."""
    code = function.__code__
    is_rewritten = "@pytest_ar" in code.co_names  # pytest has rewritten its asserts
    for text in _texts(function):
        for node in map(_stripped, _starting_at(_parse(text), code.co_firstlineno)):
            if is_rewritten and getattr(node, "name", None) == code.co_name:
                return node
            if _compiles_to(node, code):
                return node
    return None
