"""YAML nodes that know their file and line, and the list of a file's errors."""

import ast
import copy
import difflib
import functools
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from kernmill_runtime.errors import KernmillError
from kernmill_runtime.expressions import Expression, parse

from ..errors import BuildError, suggestion
from ..model.spec import Clause, Value
from .keys import ANCHOR_PREFIXES, KERNEL

if TYPE_CHECKING:  # workers and kits import the backends' options, and must not need PyYAML
    import yaml

T = TypeVar("T")

MAX_ERRORS = 50

# YAML 1.2's scalars. PyYAML follows 1.1, where `no` is false and `1e-5` is a string.
_BOOLEANS = {"true": True, "false": False}
_BOOLEAN_WORDS = _BOOLEANS | {"yes": True, "no": False, "on": True, "off": False}
_NULL = re.compile(r"|~|null", re.IGNORECASE)
_INTEGER = re.compile(r"[-+]?(\d+(_\d+)*|0x[0-9a-f]+)", re.IGNORECASE | re.ASCII)
_FLOAT = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|\.inf)", re.IGNORECASE | re.ASCII)


@functools.lru_cache(maxsize=4096)
def _parse_checked(text: str) -> Expression:
    """Evaluates constant powers and shifts, so that an oversized one fails here, not in a call."""
    expression = parse(text)
    for part in ast.walk(expression.tree):
        if isinstance(part, ast.BinOp) and isinstance(part.op, ast.Pow | ast.LShift):
            operation = parse(ast.unparse(part))
            if not operation.names:
                operation({})
    return expression


class Document:
    """Collects a file's errors, so that they are all reported at once."""

    def __init__(self, path: str, anchor_lines: set[int], content: bytes = b"") -> None:
        self.path, self.content = path, content
        self.anchor_lines = anchor_lines
        self.errors: dict[str, None] = {}

    def raise_errors(self) -> None:
        def line(message: str) -> int:
            return int(message.removeprefix(f"{self.path}:").partition(":")[0])

        if self.errors:
            raise BuildError("\n".join(sorted(self.errors, key=line)))

    @property
    def is_full(self) -> bool:
        return len(self.errors) >= MAX_ERRORS

    def report(self, error: BuildError) -> None:
        if not self.is_full:
            self.errors[str(error)] = None


class YamlNode:
    """One value of a config. `label` is its key, and `place` is its file and line."""

    def __init__(
        self, document: Document, node: "yaml.Node", label: str, line: int | None = None
    ) -> None:
        self.document = document
        self._node = node
        self._kind: str = node.id  # type: ignore[attr-defined]
        self.is_quoted = bool(getattr(node, "style", None))
        self.label = label
        self.place = f"{document.path}:{line or node.start_mark.line + 1}"

    def report(self, message: str) -> None:
        """Records an error at this node, without stopping the reader."""
        self.document.report(self.error(message))

    @contextmanager
    def collecting_errors(self) -> Iterator[None]:
        """Records a BuildError from the block, and goes on after the block."""
        try:
            yield
        except BuildError as error:
            self.document.report(error)

    def error(self, message: str) -> BuildError:
        return BuildError(f"{self.place}: {message}")

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Puts this node's file and line before the message of any error from the block."""
        try:
            yield
        except (BuildError, KernmillError) as error:
            raise self.error(str(error)) from None

    @property
    def is_mapping(self) -> bool:
        return self._kind == "mapping"

    @property
    def is_list(self) -> bool:
        return self._kind == "sequence"

    @property
    def is_null(self) -> bool:
        is_plain = self._kind == "scalar" and not self.is_quoted
        return is_plain and bool(_NULL.fullmatch(self._node.value))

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
                value.report(f"duplicate key {name}; it is also at {own[name].place}")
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
            elif not self._only_holds_anchors(name, value) and not self.document.is_full:
                value.report(f"unknown key {name} in {self.label}{suggestion(name, keys)}")
                # Read it as the key that was probably meant, to avoid follow-on errors.
                for meant in difflib.get_close_matches(name, keys, n=1):
                    if meant not in entries:
                        known[meant] = value
        return known

    def items(self) -> list["YamlNode"]:
        """The items of a list. A single value counts as a list of one."""
        if not self.is_list:
            return [] if self.is_null else [self]
        return [YamlNode(self.document, item, self.label) for item in self._node.value]

    def read_items(self, read: Callable[["YamlNode"], T]) -> tuple[T, ...]:
        """Reads each item of a list. An item with an error is reported and left out."""
        values = []
        for item in self.items():
            with self.collecting_errors():
                values.append(read(item))
        return tuple(values)

    def with_text(self, text: str) -> "YamlNode":
        """A plain value at this node's place, such as a part of its text."""
        import yaml

        start = self._node.start_mark
        return YamlNode(self.document, yaml.ScalarNode("", text, start, start), self.label)

    def text(self) -> str:
        if self._kind != "scalar":
            raise self.error(f"{self.label} must be one value, not a list or a mapping")
        if self.is_null and not self._node.value:
            raise self.error(f"{self.label} has no value")
        return str(self._node.value).strip()

    def block(self) -> str:
        """Like `text`, but keeps the indentation of the first line."""
        return self.text() and str(self._node.value)

    def choice(self, *choices: str) -> str:
        if self.text() not in choices:
            raise self.error(f"{self.label} is {' or '.join(choices)}, not {self.text()}")
        return self.text()

    def value(self) -> Value:
        text = self.text()
        if self.is_quoted or len(text) > 100:
            return text
        if _INTEGER.fullmatch(text):
            return int(text, 16 if "x" in text.lower() else 10)
        if _FLOAT.fullmatch(text):
            return float(text.lower().replace(".inf", "inf"))
        return _BOOLEANS.get(text.lower(), text)

    def number(self) -> float:
        value = self.with_text(self.text()).value()  # also in quotes
        if isinstance(value, str):
            raise self.error(f"{self.label} must be a number, not {value}")
        return value

    def boolean(self) -> bool:
        if self.text().lower() not in _BOOLEAN_WORDS:
            raise self.error(f"{self.label} must be true or false, not {self.text()}")
        return _BOOLEAN_WORDS[self.text().lower()]

    @property
    def is_boolean(self) -> bool:
        return not self.is_quoted and self.text().lower() in _BOOLEAN_WORDS

    def clause(self, text: str | None = None) -> Clause:
        text = self.text() if text is None else text
        with self.locating_errors():
            return Clause(_parse_checked(text), self.place)

    def joined_items(self, allows_nested: bool = False) -> Iterator[tuple[str, "YamlNode"]]:
        """YAML cuts `[cdiv(n, 8)]` at the comma, so pieces are joined until brackets balance.
        With `allows_nested`, an item may be a list or a mapping, whose text is empty."""
        pieces: list[str] = []
        depth = 0
        for item in self.items():
            if allows_nested and not pieces and (item.is_list or item.is_mapping):
                yield "", item
                continue
            keeps_quotes = pieces and item.is_quoted
            pieces.append(repr(item.text()) if keeps_quotes else item.text())
            depth += pieces[-1].count("(") - pieces[-1].count(")")
            if depth <= 0:
                yield ", ".join(pieces), item
                pieces, depth = [], 0
        if pieces:
            raise self.error(f"`{', '.join(pieces)[:200]}` lacks a closing parenthesis")

    def joined_entries(self) -> dict[str, "YamlNode"]:
        """Like `mapping`. YAML cuts `{a: cdiv(n, 8)}` at the comma and takes `8)` for a key, so
        such keys are joined to the value before them until its brackets balance."""
        pairs: list[tuple[yaml.Node, yaml.Node]] = []
        for key, value in self._node.value if self.is_mapping else ():
            last = pairs[-1][1] if pairs and isinstance(pairs[-1][1].value, str) else None
            is_piece = isinstance(key.value, str) and value.value == ""
            if last and is_piece and last.value.count("(") > last.value.count(")"):
                pairs[-1] = pairs[-1][0], copy.copy(last)
                pairs[-1][1].value += f", {repr(key.value) if key.style else key.value}"
            else:
                pairs.append((key, value))
        joined = copy.copy(self._node)
        joined.value = pairs
        return YamlNode(self.document, joined, self.label).mapping()

    def clauses(self) -> tuple[Clause, ...]:
        clauses = []
        for text, item in self.joined_items():
            with self.collecting_errors():
                clauses.append(item.clause(text))
        return tuple(clauses)


class Fields:
    """A mapping with fixed keys. An error in one field does not keep the others from being read."""

    def __init__(self, node: YamlNode, keys: Collection[str]) -> None:
        self.node = node
        self._nodes = {key: each for key, each in node.mapping(keys).items() if not each.is_null}

    def __contains__(self, key: str) -> bool:
        return key in self._nodes

    def __getitem__(self, key: str) -> YamlNode:
        """An absent field reads as an empty one."""
        return self._nodes.get(key) or self.node.with_text("")

    def read(self, key: str, reader: Callable[[YamlNode], T], default: T) -> T:
        """Returns `default` if the field is absent, or if `reader` raises an error."""
        if key in self._nodes:
            with self.node.collecting_errors():
                return reader(self._nodes[key])
        return default

    def clauses(self, key: str) -> tuple[Clause, ...]:
        return self.read(key, YamlNode.clauses, ())

    def require(self, *keys: str) -> None:
        for key in keys:
            if not self[key].items():
                self.node.report(f"{self.node.label} lacks `{key}`")
