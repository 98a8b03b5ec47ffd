"""Reads the functions and variables of a PTX module."""

import re
import struct
from collections.abc import Collection, Iterator
from typing import NamedTuple

# The start of a function, up to its body or to the end of its declaration.
_FUNCTION = re.compile(r"(?m)^(?:\.\w+ +)*?\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)[^;{]*[;{]")
_BRACE = re.compile(r"//.*|[{}]")
_VARIABLE = (
    r"(?m)^(?:\.\w+ )*?\.(global|const) [^=\n]*\.([a-z])(\d+) ({})(?:\[(\d+)\])?(?: = (.*))?;$"
)
UNRESOLVED = re.compile(r"Unresolved extern function '([^']+)'")  # as ptxas reports it
_NAME = re.compile(r"[\w$%]+")


class Variable(NamedTuple):
    space: str  # "global" or "const"
    item_bytes: int
    length: int
    items: list[str]  # of its initializer, which leaves out the zeros at the end

    def content(self) -> bytes:
        """Raises ValueError if the initializer has an address."""
        numbers = (
            int(re.sub("^0[fd]", "0x", each), 0) % 256**self.item_bytes for each in self.items
        )
        given = b"".join(each.to_bytes(self.item_bytes, "little") for each in numbers)
        return given.ljust(self.item_bytes * self.length, b"\0")

    def integers(self) -> tuple[int, ...]:
        """The elements of an array of `long long`."""
        content = self.content()
        return struct.unpack(f"<{len(content) // 8}q", content)

    def addresses(self) -> Iterator[tuple[str, int]]:
        """The symbol and the offset of each element of an array of pointers."""
        for item in self.items:
            symbol, _, offset = re.sub(r"generic\(|\)", "", item).partition("+")
            yield symbol, int(offset or 0)


def variable(symbol: str, ptx: str) -> Variable | None:
    if not (found := re.search(_VARIABLE.format(re.escape(symbol)), ptx)):
        return None
    items = re.findall(r"[^{},\s]+", found[6] or "")
    return Variable(found[1], int(found[3]) // 8, int(found[5] or 1), items)


class _Declaration(NamedTuple):
    name: str
    start: int
    end: int
    is_function: bool


def _end_of_body(ptx: str, start: int) -> int:
    depth = 1
    for found in _BRACE.finditer(ptx, start):
        if not (depth := depth + {"{": 1, "}": -1}.get(found[0], 0)):
            return found.end()
    return len(ptx)


def _declarations(ptx: str) -> Iterator[_Declaration]:
    for found in _FUNCTION.finditer(ptx):
        end = _end_of_body(ptx, found.end()) if found[0].endswith("{") else found.end()
        yield _Declaration(found[1], found.start(), end, True)
    for found in re.finditer(_VARIABLE.format(r"[\w$]+"), ptx):
        yield _Declaration(found[4], *found.span(), False)


def names_reached(symbols: Collection[str], ptx: str) -> set[str]:
    """The names and instructions in these functions, and in all that they lead to."""
    texts: dict[str, str] = {}
    for name, start, end, _ in _declarations(ptx):
        texts[name] = texts.get(name, "") + ptx[start:end]
    reached, pending = set(symbols), list(symbols)
    while pending:
        names = set(_NAME.findall(texts.get(pending.pop(), ""))) - reached
        reached |= names
        pending += names
    return reached


def without_unreached(symbols: Collection[str], ptx: str) -> str:
    """Removes the functions that the symbols do not lead to, and the variables that name one."""
    reached, declared = names_reached(symbols, ptx), [*_declarations(ptx)]
    functions = {each.name for each in declared if each.is_function}
    for name, start, end, _ in sorted(declared, key=lambda each: -each.start):
        if name not in reached and not functions.isdisjoint(_NAME.findall(ptx[start:end])):
            ptx = ptx[:start] + ptx[end:]
    return ptx
