"""The names that a config defines, and checks on the names that it uses."""

import keyword
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from kernmill_runtime.dtypes import DTYPES, find_dtype
from kernmill_runtime.errors import ExpressionError
from kernmill_runtime.expressions import Expression, parse

from ..errors import BuildError, suggestion
from ..model.abbreviations import written_out
from ..model.spec import Clause, Value
from .document import Document, YamlNode

TARGET_NAMES = ("target", "target.name", "target.vector_bytes", "target.warp_size")
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def type_names(variables: Iterable[str]) -> list[str]:
    facts = ("", ".name", ".size", ".bits")
    return [f"{variable}{fact}" for variable in variables for fact in facts]


def read_dtype(text: str, node: YamlNode, variables: Collection[str] = ()) -> str:
    """A type variable, or a dtype's full name."""
    if text in variables:
        return text
    if dtype := find_dtype(re.sub(r"^(np|numpy|torch|tl|jnp)\.|_t$", "", text)):
        return dtype.name
    node.report(f"unknown dtype {text}{suggestion(text, [*variables, *DTYPES])}")
    return "int64"  # lets the rest of the config be checked


class Namespace:
    """Arguments, sizes, type variables and tunables share one set of names."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self.kinds: dict[str, str] = {}  # what each name is, such as "a size"
        self.is_complete = True  # False once a declaration could not be read
        # The current implementation's own names: its tunables, and those in its `let`.
        self.tunables: Collection[str] = ()
        self.abbreviations: dict[str, Expression] = {}
        self.choices: Mapping[str, Sequence[Value]] = {}  # the values of options and tunables

    def _report(self, clause: Clause, message: str) -> None:
        self._document.report(BuildError(f"{clause.place}: {message}"))

    def expanded(self, clause: Clause) -> Clause:
        try:
            return Clause(written_out(clause.expression, self.abbreviations), clause.place)
        except ExpressionError as error:
            self._report(clause, str(error))
            return Clause(parse("1"), clause.place)

    def check(
        self, clause: Clause, known: Collection[str], allow_dtypes: bool = False, advice: str = ""
    ) -> Clause:
        """Reports undefined names, unless a broken declaration might have defined them.

        Returns the clause with the names from `let` expanded.
        """
        known = [*known, *self.abbreviations]
        for name in clause.expression.names if self.is_complete else ():
            if name not in known and not (allow_dtypes and find_dtype(name)):
                hint = suggestion(name, [each for each in known if "." not in each or "." in name])
                hint += advice and f"\n{advice}"
                self._report(clause, f"undefined name {name} in `{clause.expression.text}`{hint}")
        return self.expanded(clause)

    def check_constant(
        self, clause: Clause, known: Collection[str], allow_dtypes: bool = False
    ) -> Clause:
        """Like `check`, for an expression that is evaluated at compile time.

        An option that is not among the `known` names is dynamic.
        """
        expression = clause.expression
        opening = f"`{expression.text}` is worked out before any call, so it cannot read"
        dynamic = [name for name in expression.names if self.kinds.get(name) == "an option"]
        for name in (name for name in dynamic if name not in known):
            advice = "limit calls with `guard` or `requires`"
            self._report(clause, f"{opening} the dynamic option {name}; {advice}")
        for name in filter(self.abbreviations.__contains__, expression.names):
            read = self.abbreviations[name].names
            if late := [each for each in read if each in self.kinds and each not in known]:
                self._report(clause, f"{opening} {name}, which depends on {late[0]}")
                return Clause(parse("1"), clause.place)
        return self.check(clause, [*known, *dynamic], allow_dtypes)

    @contextmanager
    def declaring(self) -> Iterator[None]:
        """Collects an error from the block, after which some names may be missing."""
        try:
            yield
        except BuildError as error:
            self._document.report(error)
            self.is_complete = False

    def check_unused(self, name: str, node: YamlNode, what: str) -> None:
        if not _IDENTIFIER.fullmatch(name):
            raise node.error(f"{what} is named with ASCII letters, digits and `_`, unlike `{name}`")
        if keyword.iskeyword(name) or name in ("true", "false", "target"):
            raise node.error(f"{name} is a reserved word, so {what} cannot have that name")
        if name in self.abbreviations:
            raise node.error(f"{name} is already a name in `let`, so it cannot be {what}")
        if name in self.kinds:
            raise node.error(f"{name} is already {self.kinds[name]}, so it cannot be {what}")
        if name in self.tunables:
            raise node.error(f"{name} is already a tunable, so it cannot be {what}")

    def define(self, name: str, node: YamlNode, what: str) -> str:
        self.check_unused(name, node, what)
        self.kinds[name] = what
        return name
