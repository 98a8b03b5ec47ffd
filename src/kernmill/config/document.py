"""YAML as a tree of nodes that know their lines."""

import ast
import difflib
import functools
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import TypeVar

import yaml

from kernmill_runtime.errors import KernmillError
from kernmill_runtime.expressions import Expression, parse

from ..errors import BuildError, suggestion
from ..model.spec import Clause, Value
from .keys import ANCHOR_PREFIXES, KERNEL
from .loading import load_tree

T = TypeVar("T")

MAX_ERRORS = 50

# YAML 1.2's scalars. PyYAML follows 1.1, where `no` is false and `1e-5` is a string.
_BOOLEANS = {"true": True, "false": False}
_SWITCHES = _BOOLEANS | {"yes": True, "no": False, "on": True, "off": False}
_NULL = re.compile(r"|~|null", re.IGNORECASE)
_INTEGER = re.compile(r"[-+]?(\d+(_\d+)*|0x[0-9a-f]+)", re.IGNORECASE | re.ASCII)
_FLOAT = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|\.inf)", re.IGNORECASE | re.ASCII)


@functools.lru_cache(maxsize=4096)
def _parse_and_try(text: str) -> Expression:
    """A power or a shift that reads no name can fail now, and not only when a call gets to it."""
    expression = parse(text)
    for part in ast.walk(expression.tree):
        if isinstance(part, ast.BinOp) and isinstance(part.op, ast.Pow | ast.LShift):
            piece = parse(ast.unparse(part))
            if not piece.names:
                piece({})
    return expression


class Document:
    """Gathers a file's errors, so that they are all told at once."""

    def __init__(self, path: str, anchor_lines: set[int], content: bytes = b"") -> None:
        self.path, self.content = path, content
        self.anchor_lines = anchor_lines
        self.errors: dict[str, None] = {}

    def raise_errors(self) -> None:
        def line(message: str) -> int:
            return int(message.removeprefix(f"{self.path}:").partition(":")[0])

        if self.errors:
            raise BuildError("\n".join(sorted(self.errors, key=line)))

    def note(self, error: BuildError) -> None:
        if len(self.errors) < MAX_ERRORS:
            self.errors[str(error)] = None


class YamlNode:
    def __init__(
        self, document: Document, node: yaml.Node, label: str, line: int | None = None
    ) -> None:
        self.document = document
        self._node = node
        self.label = label
        self.place = f"{document.path}:{line or node.start_mark.line + 1}"

    def note(self, message: str) -> None:
        """Records an error that reading can go on from."""
        self.document.note(self.error(message))

    @contextmanager
    def noting_errors(self) -> Iterator[None]:
        try:
            yield
        except BuildError as error:
            self.document.note(error)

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

    def _entries(self) -> dict[str, "YamlNode"]:
        if self.is_null:
            return {}
        if not self.is_mapping:
            raise self.error(f"{self.label} must be a mapping, written as `key: value`")
        merged: dict[str, YamlNode] = {}
        own: dict[str, YamlNode] = {}
        for key_node, value_node in self._node.value:
            name = YamlNode(self.document, key_node, "a key").text()
            value = YamlNode(self.document, value_node, name, key_node.start_mark.line + 1)
            if name == "<<":
                for parent in value.items():
                    merged = parent._entries() | merged
            elif name in own:
                value.note(f"duplicate key {name}; it is also at {own[name].place}")
            else:
                own[name] = value
        return merged | own

    def _only_holds_anchors(self, name: str, value: "YamlNode") -> bool:
        has_anchor = value._node.start_mark.line + 1 in self.document.anchor_lines
        has_anchor = has_anchor and not difflib.get_close_matches(name, KERNEL, cutoff=0.8)
        return self.label == "the config" and (has_anchor or name.startswith(ANCHOR_PREFIXES))

    def mapping(self, keys: Collection[str] | None = None) -> dict[str, "YamlNode"]:
        """The entries, in order. With `keys`, any other key is an error."""
        entries, known = self._entries(), {}
        for name, value in entries.items():
            if keys is None or name in keys:
                known[name] = value
            elif (
                not self._only_holds_anchors(name, value) and len(self.document.errors) < MAX_ERRORS
            ):
                value.note(f"unknown key {name} in {self.label}{suggestion(name, keys)}")
                # Read as the key that was meant, it causes no further errors.
                for meant in difflib.get_close_matches(name, keys, n=1):
                    if meant not in entries:
                        known[meant] = value
        return known

    def items(self) -> list["YamlNode"]:
        """The items of a list. One value will do for a list of one."""
        if not self.is_list:
            return [] if self.is_null else [self]
        return [YamlNode(self.document, item, self.label) for item in self._node.value]

    def piece(self, text: str) -> "YamlNode":
        """A part of this node's text, as a value of its own."""
        start = self._node.start_mark
        return YamlNode(self.document, yaml.ScalarNode("", text, start, start), self.label)

    def text(self) -> str:
        if not isinstance(self._node, yaml.ScalarNode):
            raise self.error(f"{self.label} must be one value, not a list or a mapping")
        if self.is_null and not self._node.value:
            raise self.error(f"{self.label} has no value")
        return str(self._node.value).strip()

    def block(self) -> str:
        """As `text`, with the indentation that its first line has."""
        return self.text() and str(self._node.value)

    def word(self, *words: str) -> str:
        if self.text() not in words:
            raise self.error(f"{self.label} is {' or '.join(words)}, not {self.text()}")
        return self.text()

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
        value = self.piece(self.text()).value()  # also in quotes
        if isinstance(value, str):
            raise self.error(f"{self.label} must be a number, not {value}")
        return value

    def boolean(self) -> bool:
        if self.text().lower() not in _SWITCHES:
            raise self.error(f"{self.label} must be true or false, not {self.text()}")
        return _SWITCHES[self.text().lower()]

    @property
    def is_switch(self) -> bool:
        return not getattr(self._node, "style", None) and self.text().lower() in _SWITCHES

    def clause(self, text: str | None = None) -> Clause:
        text = self.text() if text is None else text
        with self.blamed():
            return Clause(_parse_and_try(text), self.place)

    def joined_items(self) -> Iterator[tuple[str, "YamlNode"]]:
        """YAML cuts `[cdiv(n, 8)]` at the comma, so pieces are joined until brackets balance."""
        pieces: list[str] = []
        depth = 0
        for item in self.items():
            pieces.append(item._as_typed() if pieces else item.text())
            depth += pieces[-1].count("(") - pieces[-1].count(")")
            if depth <= 0:
                yield ", ".join(pieces), item
                pieces, depth = [], 0
        if pieces:
            raise self.error(f"`{', '.join(pieces)[:200]}` lacks a closing parenthesis")

    def clauses(self) -> tuple[Clause, ...]:
        clauses = []
        for text, item in self.joined_items():
            with self.noting_errors():
                clauses.append(item.clause(text))
        return tuple(clauses)

    def _as_typed(self) -> str:
        return repr(self.text()) if getattr(self._node, "style", None) else self.text()


class Fields:
    """A mapping with fixed keys. An error in one field does not keep the others from being read."""

    def __init__(self, node: YamlNode, keys: Collection[str]) -> None:
        self.node = node
        self._nodes = {key: each for key, each in node.mapping(keys).items() if not each.is_null}

    def __contains__(self, key: str) -> bool:
        return key in self._nodes

    def __getitem__(self, key: str) -> YamlNode:
        """An absent field reads as an empty one."""
        return self._nodes.get(key) or self.node.piece("")

    def read(self, key: str, reader: Callable[[YamlNode], T], default: T) -> T:
        """`default` stands for a field that is absent, or wrong."""
        if key in self._nodes:
            with self.node.noting_errors():
                return reader(self._nodes[key])
        return default

    def require(self, *keys: str) -> None:
        for key in keys:
            if not self[key].items():
                self.node.note(f"{self.node.label} lacks `{key}`")


def parse_document(path: str, content: bytes) -> YamlNode:
    root, anchors = load_tree(path, content)
    return YamlNode(Document(path, anchors, content), root, "the config")
