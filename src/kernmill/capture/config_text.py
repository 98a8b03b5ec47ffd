"""Writes a captured function's config, and edits one in place, so that comments and order stay."""

import functools
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from ..config.captured import Product

_WIDTH = 100
_PLAIN = re.compile(r"[\w$.-][\w*/=.+-]*( \w[\w*/]*)?", re.ASCII)


def scalar(text: str) -> str:
    if _PLAIN.fullmatch(text) and text != "-" and text.lower() != "null":
        return text
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=sys.maxsize).strip()


def _list(texts: Sequence[str]) -> str:
    return scalar(texts[0]) if len(texts) == 1 else f"[{', '.join(map(scalar, texts))}]"


def _pairs(values: Mapping[str, str]) -> list[str]:
    return [f"{scalar(name)}: {scalar(text)}" for name, text in values.items()]


def product_text(product: Product) -> str:
    return f"{{{', '.join(f'{scalar(n)}: {_list(texts)}' for n, texts in product.items())}}}"


def _wrapped(start: str, pairs: Sequence[str]) -> str:
    """A mapping in braces, which is broken only between its pairs."""
    lines = [start + "{"]
    for pair in pairs:
        if lines[-1].endswith("{"):
            lines[-1] += pair
        elif len(lines[-1]) + len(pair) + 3 <= _WIDTH:
            lines[-1] += f", {pair}"
        else:
            lines[-1] += ","
            lines.append(" " * (len(start) + 1) + pair)
    return "\n".join(lines) + "}"


def specialization_text(values: Mapping[str, str], selection: Sequence[Product]) -> str:
    """Always one line, so that deleting that line deletes it."""
    pairs = _pairs(values)
    if list(selection) not in ([], [{}]):
        products = ", ".join(map(product_text, selection))
        pairs.append(f"tunables: {products if len(selection) == 1 else f'[{products}]'}")
    return f"{{{', '.join(pairs)}}}"


def shared_text(values: Mapping[str, str]) -> str:
    return "\n" + _wrapped("  ", _pairs(values))


def list_text(items: Sequence[str]) -> str:
    return "".join(f"\n  - {item}" for item in items)


def tunables_text(products: Sequence[Product]) -> str:
    texts = [product_text(each) for each in products]
    return f" {texts[0]}" if len(texts) == 1 else list_text(texts)


def _end(node: Any) -> int:
    """Where its text ends. YAML puts the end of a block after the comments that follow it."""
    if isinstance(node, yaml.ScalarNode) or node.flow_style or not node.value:
        return int(node.end_mark.index)
    last = node.value[-1]
    return _end(last[1] if isinstance(node, yaml.MappingNode) else last)


def _scalars(node: Any) -> list[Any]:
    if isinstance(node, yaml.ScalarNode):
        return [node]
    is_mapping = isinstance(node, yaml.MappingNode)
    children = [each for pair in node.value for each in pair] if is_mapping else node.value
    return [found for child in children for found in _scalars(child)]


class ConfigText:
    """The text of a config whose top level is a mapping, with one key on each line."""

    def __init__(self, text: str) -> None:
        self.text = text

    @staticmethod
    @functools.lru_cache(maxsize=1)
    def _parse(text: str) -> dict[str, tuple[Any, Any]]:
        root = yaml.compose(
            text.replace("\xa0", " "), yaml.BaseLoader
        )  # as the reader of configs does
        return {key.value: (key, value) for key, value in root.value} if root else {}

    def _entry(self, key: str) -> tuple[Any, Any] | None:
        return self._parse(self.text).get(key)

    def get(self, key: str) -> str | None:
        entry = self._entry(key)
        return entry[1].value if entry and isinstance(entry[1], yaml.ScalarNode) else None

    def has_items(self, key: str) -> bool:
        try:
            entry = self._entry(key)
        except (TypeError, ValueError, yaml.YAMLError):  # the reader of configs says what is wrong
            return True
        return bool(entry and entry[1].value)

    def _replace(self, start: int, stop: int, new: str) -> None:
        self.text = self.text[:start] + new + self.text[stop:]

    def _line_start(self, index: int) -> int:
        return self.text.rfind("\n", 0, index) + 1

    def _line_end(self, index: int) -> int:
        end = self.text.find("\n", index - 1)  # a block of text ends after its line break
        return len(self.text) if end < 0 else end

    def _comments(self, key: Any, value: Any) -> str:
        """Those inside an entry, each on a line of its own."""
        bare = self.text[: _end(value)]
        for node in _scalars(value):
            start, stop = node.start_mark.index, node.end_mark.index
            bare = bare[:start] + "x" * (stop - start) + bare[stop:]
        return "".join(f"{each}\n" for each in re.findall("#.*", bare[key.end_mark.index :]))

    def set(self, key: str, value: str | None) -> None:
        """`value` is all that follows the colon. None deletes the key. Comments move above it."""
        if entry := self._entry(key):
            start, stop = (
                entry[0].start_mark.index,
                max(_end(entry[1]), entry[0].end_mark.index + 1),
            )
            if value is None:
                self._replace(start, self._line_end(stop) + 1, self._comments(*entry))
            else:
                self._replace(start, stop, f"{self._comments(*entry)}{key}:{value}")
        elif value is not None:
            separator = "\n" if self.text and not self.text.endswith("\n") else ""
            self.text += f"{separator}{key}:{value}\n"

    def _items(self, key: str) -> tuple[Any, list[str]]:
        entry = self._entry(key)
        assert entry is not None
        node = entry[1]
        nodes = node.value if isinstance(node, yaml.SequenceNode) else [node] if node.value else []
        # A block mapping keeps the indentation of its later lines, whatever comes before its first.
        texts = [self.text[each.start_mark.index : _end(each)] for each in nodes]
        return node, [
            text.replace("\n" + " " * each.start_mark.column, "\n    ")
            for text, each in zip(texts, nodes, strict=True)
        ]

    def append(self, key: str, item: str) -> None:
        node, items = self._items(key)
        if not isinstance(node, yaml.SequenceNode) or not items:
            is_short = all(each[:1] != "{" and ": " not in each for each in (*items, item))
            new = [*items, item]
            self.set(key, f" [{', '.join(new)}]" if is_short else list_text(new))
        elif node.flow_style:
            self._replace(end := _end(node.value[-1]), end, f", {item}")
        else:
            dash = self.text.rfind("-", 0, node.value[0].start_mark.index)
            indent = " " * (dash - self._line_start(dash))
            self._replace(end := self._line_end(_end(node)), end, f"\n{indent}- {item}")
