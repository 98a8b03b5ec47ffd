"""YAML as a tree of nodes that know their lines."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import yaml

from kernmill_runtime.errors import KernmillError
from kernmill_runtime.expressions import parse

from ..errors import BuildError, suggestion
from ..text import decode, readable
from .spec import Clause, Value

MAX_BYTES = 1 << 20
_MAX_MERGE_DEPTH = 16

# YAML 1.2's scalars. PyYAML follows 1.1, where `no` is false and `1e-5` is a string.
_BOOLEANS = {"true": True, "false": False}
_NULL = re.compile(r"|~|null", re.IGNORECASE)
_INTEGER = re.compile(r"[-+]?(\d+(_\d+)*|0x[0-9a-f]+)", re.IGNORECASE | re.ASCII)
_FLOAT = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|\.inf)", re.IGNORECASE | re.ASCII)
_QUOTED_OR_NBSP = re.compile(r"""("[^"\n]*"|'[^'\n]*')|\xa0""")


class Node:
    def __init__(self, path: str, node: yaml.Node, label: str, line: int | None = None) -> None:
        self._path = path
        self._node = node
        self.label = label
        self.place = f"{path}:{line or node.start_mark.line + 1}"

    def error(self, message: str) -> BuildError:
        return BuildError(f"{self.place}: {message}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Puts this node's place before any error from the block."""
        try:
            yield
        except (BuildError, KernmillError) as error:
            raise self.error(str(error)) from None

    @property
    def is_mapping(self) -> bool:
        return isinstance(self._node, yaml.MappingNode)

    @property
    def is_list(self) -> bool:
        return isinstance(self._node, yaml.SequenceNode)

    @property
    def is_null(self) -> bool:
        node = self._node
        return (
            isinstance(node, yaml.ScalarNode)
            and not node.style
            and bool(_NULL.fullmatch(node.value))
        )

    def mapping(self, keys: Collection[str] | None = None, depth: int = 0) -> dict[str, "Node"]:
        """The entries, in order. With `keys`, any other key is an error."""
        if self.is_null:
            return {}
        if not self.is_mapping or depth > _MAX_MERGE_DEPTH:
            raise self.error(f"{self.label} must be a mapping, written as `key: value`")
        merged: dict[str, Node] = {}
        own: dict[str, Node] = {}
        for key_node, value_node in self._node.value:
            key = Node(self._path, key_node, "a key")
            name = key.text()
            value = Node(self._path, value_node, name, key_node.start_mark.line + 1)
            if name == "<<":
                for parent in value.items():
                    merged = parent.mapping(keys, depth + 1) | merged
            elif name in own:
                raise key.error(f"duplicate key {name}; it is also at {own[name].place}")
            elif keys is not None and name not in keys:
                raise key.error(f"unknown key {name} in {self.label}{suggestion(name, keys)}")
            else:
                own[name] = value
        return merged | own

    def items(self) -> list["Node"]:
        """The items of a list. One value will do for a list of one."""
        if not self.is_list:
            return [] if self.is_null else [self]
        return [Node(self._path, item, self.label) for item in self._node.value]

    def piece(self, text: str) -> "Node":
        """A part of this node's text, as a value of its own."""
        start = self._node.start_mark
        return Node(self._path, yaml.ScalarNode("", text, start, start), self.label)

    def text(self) -> str:
        if not isinstance(self._node, yaml.ScalarNode):
            raise self.error(f"{self.label} must be one value, not a list or a mapping")
        if self.is_null and not self._node.value:
            raise self.error(f"{self.label} has no value")
        return str(self._node.value).strip()

    def value(self) -> Value:
        text = self.text()
        if getattr(self._node, "style", None) or len(text) > 100:
            return text
        if _INTEGER.fullmatch(text):
            return int(text, 16 if "x" in text.lower() else 10)
        if _FLOAT.fullmatch(text):
            return float(text.lower().replace(".inf", "inf"))
        return _BOOLEANS.get(text.lower(), text)

    def number(self) -> float:
        value = self.value()
        if isinstance(value, str):
            raise self.error(f"{self.label} must be a number, not {value}")
        return value

    def boolean(self) -> bool:
        word = self.text().lower()
        if word not in ("true", "yes", "on", "false", "no", "off"):
            raise self.error(f"{self.label} must be true or false, not {self.text()}")
        return word in ("true", "yes", "on")

    def clause(self, text: str | None = None) -> Clause:
        text = self.text() if text is None else text
        with self.blamed():
            return Clause(parse(text), self.place)

    def clauses(self) -> tuple[Clause, ...]:
        """YAML cuts `[cdiv(n, 8)]` at the comma, so pieces are joined until brackets balance."""
        clauses = []
        pieces: list[str] = []
        for item in self.items():
            pieces.append(item._as_typed() if pieces else item.text())
            text = ", ".join(pieces)
            if text.count("(") <= text.count(")"):
                clauses.append(item.clause(text))
                pieces.clear()
        if pieces:
            raise self.error(f"`{', '.join(pieces)}` lacks a closing parenthesis")
        return tuple(clauses)

    def _as_typed(self) -> str:
        return repr(self.text()) if getattr(self._node, "style", None) else self.text()


def _syntax_error(path: str, text: str, error: yaml.MarkedYAMLError) -> BuildError:
    mark = error.problem_mark or error.context_mark
    lines = text.split("\n")
    number = min(mark.line, len(lines) - 1) if mark else 0
    cause = ", ".join(filter(None, (error.context, error.problem)))
    if error.context_mark and error.context_mark.line != number:
        cause += f" (it starts on line {error.context_mark.line + 1})"
    if "\t" in lines[number]:
        cause = "YAML does not allow tabs here; use spaces"
    elif "flow" in cause and re.search(r"\w *\[", lines[number]):
        cause += '; inside { } or [ ], quote a value that has brackets: "T[m, n]"'
    return BuildError(f"{path}:{number + 1}: {cause}")


def parse_document(path: str, content: bytes) -> Node:
    if len(content) > MAX_BYTES:
        raise BuildError(f"{path}:1: a config may have at most {MAX_BYTES:,} bytes")
    # Text that is pasted from a web page has no-break spaces. In quotes they may be meant.
    text = _QUOTED_OR_NBSP.sub(lambda found: found[1] or " ", readable(decode(content)))
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, text, error) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise BuildError(f"{path}:{line}: YAML does not allow #x{error.character:02x}") from None
    except RecursionError:
        raise BuildError(f"{path}:1: the config is nested too deeply") from None
    if root is None:
        raise BuildError(f"{path}:1: the config is empty")
    return Node(path, root, "a config")
