"""The names that a config defines, and checks on the names that it uses."""

import ast
import copy
import keyword
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager

from kernmill_runtime.dtypes import DTYPES, find_dtype
from kernmill_runtime.errors import ExpressionError
from kernmill_runtime.expressions import Expression, parse

from ..errors import BuildError, suggestion
from .document import Document, Node
from .spec import Clause

TARGET_NAMES = ("target", "target.name", "target.vector_bytes", "target.warp_size")
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def identifier(name: str, node: Node, what: str) -> str:
    if not _IDENTIFIER.fullmatch(name):
        raise node.error(f"{what} is named with ASCII letters, digits and `_`, unlike `{name}`")
    return name


def type_names(variables: Iterable[str]) -> list[str]:
    facts = ("", ".name", ".size", ".bits")
    return [f"{variable}{fact}" for variable in variables for fact in facts]


def read_dtype(text: str, node: Node, variables: Collection[str] = ()) -> str:
    """A type variable, or a dtype's full name."""
    if text in variables:
        return text
    if dtype := find_dtype(re.sub(r"^(np|numpy|torch|tl|jnp)\.|_t$", "", text)):
        return dtype.name
    node.note(f"unknown dtype {text}{suggestion(text, [*variables, *DTYPES])}")
    return "int64"  # lets the rest of the config be checked


class _Substitution(ast.NodeTransformer):
    def __init__(self, meanings: Mapping[str, ast.expr]) -> None:
        self._meanings = meanings

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._meanings.get(node.id, node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        return ast.Call(node.func, [self.visit(argument) for argument in node.args], [])


def substituted(expression: Expression, meanings: Mapping[str, ast.expr]) -> str:
    return ast.unparse(_Substitution(meanings).visit(copy.deepcopy(expression.tree)))


class Namespace:
    """Arguments, sizes, type variables and tunables share one set of names."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self.kinds: dict[str, str] = {}
        self.is_whole = True  # False once a declaration could not be read
        self.abbreviations: dict[str, ast.expr] = {}  # the current implementation's `let`

    def written_out(self, clause: Clause) -> Clause:
        if self.abbreviations.keys().isdisjoint(clause.expression.names):
            return clause
        try:
            return Clause(parse(substituted(clause.expression, self.abbreviations)), clause.place)
        except ExpressionError as error:
            self._document.note(BuildError(f"{clause.place}: with `let` written out, {error}"))
            return Clause(parse("0"), clause.place)

    def check(self, clause: Clause, known: Collection[str], dtypes_too: bool = False) -> Clause:
        """Notes each undefined name, unless a broken declaration might have defined it."""
        clause = self.written_out(clause)
        for name in clause.expression.names if self.is_whole else ():
            if name not in known and not (dtypes_too and find_dtype(name)):
                hint = suggestion(name, [each for each in known if "." not in each or "." in name])
                message = f"undefined name {name} in `{clause.expression.text}`{hint}"
                self._document.note(BuildError(f"{clause.place}: {message}"))
        return clause

    def check_fixed(
        self, clause: Clause, known: Collection[str], dtypes_too: bool = False
    ) -> Clause:
        """For an expression that follows from a variant alone. An option that is not among the
        `known` names is dynamic."""
        clause = self.written_out(clause)
        dynamic = [n for n in clause.expression.names if self.kinds.get(n) == "an option"]
        for name in (name for name in dynamic if name not in known):
            message = (
                f"`{clause.expression.text}` is worked out before any call, so it cannot read the "
                f"dynamic option {name}; limit calls with `guard` or `requires`"
            )
            self._document.note(BuildError(f"{clause.place}: {message}"))
        return self.check(clause, [*known, *dynamic], dtypes_too)

    @contextmanager
    def declaring(self) -> Iterator[None]:
        try:
            yield
        except BuildError as error:
            self._document.note(error)
            self.is_whole = False

    def check_free(self, name: str, node: Node, what: str) -> str:
        identifier(name, node, what)
        if keyword.iskeyword(name) or name in ("true", "false", "target"):
            raise node.error(f"{name} is a reserved word, so {what} cannot have that name")
        if name in self.abbreviations:
            raise node.error(f"{name} is already a name in `let`, so it cannot be {what}")
        if name in self.kinds:
            raise node.error(f"{name} is already {self.kinds[name]}, so it cannot be {what}")
        return name

    def define(self, name: str, node: Node, what: str) -> str:
        self.kinds[self.check_free(name, node, what)] = what
        return name
