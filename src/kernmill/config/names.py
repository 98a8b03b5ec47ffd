"""The names that a config defines, and checks on the names that it uses."""

import keyword
import re
from collections.abc import Collection, Iterable

from kernmill_runtime.dtypes import DTYPES, find_dtype

from ..errors import BuildError, suggestion
from .document import Node
from .spec import Clause

TARGET_NAMES = ("target", "target.name", "target.vector_bytes", "target.warp_size")
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def identifier(name: str, node: Node, what: str) -> str:
    if not _IDENTIFIER.fullmatch(name):
        raise node.error(f"{what} is named with ASCII letters, digits and `_`, unlike `{name}`")
    return name


def type_names(variables: Iterable[str]) -> list[str]:
    return [f"{variable}{fact}" for variable in variables for fact in ("", ".name", ".size")]


def check_names(clause: Clause, known: Collection[str], dtypes_too: bool = False) -> Clause:
    for name in clause.expression.names:
        if name not in known and not (dtypes_too and find_dtype(name)):
            hint = suggestion(
                name, [choice for choice in known if "." not in choice or "." in name]
            )
            raise BuildError(
                f"{clause.place}: undefined name {name} in `{clause.expression.text}`{hint}"
            )
    return clause


def read_dtype(text: str, node: Node, variables: Collection[str] = ()) -> str:
    """A type variable, or a dtype's full name."""
    if text in variables:
        return text
    if dtype := find_dtype(text):
        return dtype.name
    raise node.error(f"unknown dtype {text}{suggestion(text, [*variables, *DTYPES])}")


class Namespace:
    """Arguments, sizes, type variables and tunables share one set of names."""

    def __init__(self) -> None:
        self.kinds: dict[str, str] = {}

    def check_free(self, name: str, node: Node, what: str) -> str:
        identifier(name, node, what)
        if keyword.iskeyword(name) or name in ("true", "false", "target"):
            raise node.error(f"{name} is a reserved word, so {what} cannot have that name")
        if name in self.kinds:
            raise node.error(f"{name} is already {self.kinds[name]}, so it cannot be {what}")
        return name

    def define(self, name: str, node: Node, what: str) -> str:
        self.kinds[self.check_free(name, node, what)] = what
        return name
