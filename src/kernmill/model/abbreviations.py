"""The names that `let` gives to expressions.

They are expanded as a config is read, so that code which analyses expressions need not know of
them. They are put back in messages, and in the manifest, where each is then evaluated only once.
"""

import ast
import copy
import functools
import itertools
import weakref
from collections.abc import Collection, Mapping

from kernmill_runtime.errors import ExpressionError
from kernmill_runtime.expressions import Expression, parse

Abbreviations = Mapping[str, Expression]  # each already expanded

# The guards that a backend derives join several expressions, and must fit the runtime's limit.
MAX_WRITTEN_OUT = 20_000
_OUTLINE_NODES = 12
_unparsed: weakref.WeakSet[Expression] = weakref.WeakSet()  # their text is from `ast.unparse`


@functools.lru_cache(maxsize=1024)
def _placeholder(name: str, definition: Expression) -> tuple[ast.expr, str, str]:
    """A small tree that needs the same parentheses as the definition, its text, and the
    definition's. Writing a long definition out again for each use would be slow."""
    mark = ast.Name(f"\0{name}\0")
    tree: ast.expr
    match definition.tree:
        case ast.BinOp(op=op):
            tree = ast.BinOp(mark, op, mark)
        case ast.BoolOp(op=joint):
            tree = ast.BoolOp(joint, [mark, mark])
        case ast.Compare():
            tree = ast.Compare(mark, [ast.Eq()], [mark])
        case ast.IfExp():
            tree = ast.IfExp(mark, mark, mark)
        case ast.Call():
            tree = mark
        case _:
            return definition.tree, "", ""
    text = definition.text if definition in _unparsed else ast.unparse(definition.tree)
    return tree, ast.unparse(tree), text


class _Substitution(ast.NodeTransformer):
    def __init__(self, definitions: Abbreviations, length: int) -> None:
        self._definitions = definitions
        self._length = length
        self.texts: dict[str, str] = {}  # what replaces each placeholder

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id not in self._definitions:
            return node
        self._length += len(self._definitions[node.id].text) - len(node.id)
        if self._length > MAX_WRITTEN_OUT:
            raise ExpressionError(
                f"with {node.id} written out, this has more than {MAX_WRITTEN_OUT:,} characters; "
                "what reads no tunable can go under `sizes`, which are not written out"
            )
        tree, short, long = _placeholder(node.id, self._definitions[node.id])
        self.texts[short] = long
        return copy.copy(tree)  # `unparse` decides on parentheses once for each node object

    def visit_Call(self, node: ast.Call) -> ast.expr:
        return ast.Call(node.func, [self.visit(argument) for argument in node.args], [])


def written_out(expression: Expression, definitions: Abbreviations) -> Expression:
    """Replaces each abbreviation by its definition. Raises ExpressionError if that is too long."""
    if definitions.keys().isdisjoint(expression.names):
        return expression
    read = ((name, each) for name, each in definitions.items() if name in expression.text)
    return _written_out(expression, *read)


@functools.lru_cache(maxsize=4096)
def _written_out(expression: Expression, *definitions: tuple[str, Expression]) -> Expression:
    substitution = _Substitution(dict(definitions), len(expression.text))
    text = ast.unparse(substitution.visit(ast.parse(expression.text, mode="eval")))
    for short, long in substitution.texts.items():
        text = text.replace(short, long)
    _unparsed.add(written := parse(text))
    return written


@functools.lru_cache(maxsize=1024)
def _structure(definition: Expression) -> str:
    return ast.dump(definition.tree)


def _outline(node: ast.AST) -> tuple[object, ...]:
    """The top of a tree. Comparing it first saves dumping most trees that cannot be equal."""
    top = itertools.islice(ast.walk(node), _OUTLINE_NODES)
    return tuple(each.id if isinstance(each, ast.Name) else type(each) for each in top)


class _Shortening(ast.NodeTransformer):
    def __init__(self, definitions: Collection[tuple[str, Expression]]) -> None:
        self._names = {_structure(each): name for name, each in reversed([*definitions])}
        self._kinds = {type(each.tree) for _, each in definitions}
        self._kinds -= {ast.Name, ast.Attribute, ast.Constant}  # a name would be no shorter
        self._outlines = {_outline(each.tree) for _, each in definitions}
        self.has_changed = False

    def visit(self, node: ast.AST) -> ast.AST:
        may_match = type(node) in self._kinds and _outline(node) in self._outlines
        if may_match and (name := self._names.get(ast.dump(node))):
            self.has_changed = True
            return ast.Name(name)
        return self.generic_visit(node)


@functools.lru_cache(maxsize=4096)
def _shortened(text: str, *definitions: tuple[str, Expression]) -> str:
    shortening = _Shortening(definitions)
    tree = shortening.visit(ast.parse(text, mode="eval"))
    return ast.unparse(tree) if shortening.has_changed else text


def shortened(text: str, definitions: Abbreviations) -> str:
    """The reverse of `written_out`."""
    return _shortened(text, *definitions.items()) if definitions else text
