"""Structs and enums among a function's arguments.

A launch's `call` stays a flat list of expressions, with one for each member of a struct. The values
here say which of them belong together.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Member(NamedTuple):
    """What one expression sets."""

    path: str  # such as ".shape.sizes[1]"; empty for the whole argument
    enumerators: Sequence[str] = ()  # if there are any, the expression is an index among them


class Composite(NamedTuple):
    """An argument that is a struct or an enum, or the value of a `__constant__` variable."""

    members: Sequence[Member]
    type_name: str | None = None  # if the config names the struct's type
    choices: Sequence[str] = ()  # the options and tunables that choose its enumerators

    @property
    def is_struct(self) -> bool:
        return all(member.path for member in self.members)


# One for each argument, with None for a plain expression. It is empty if all are plain.
Composites = Sequence[Composite | None]


def by_argument(
    composites: Composites, items: Sequence[T]
) -> Iterator[tuple[Composite | None, Sequence[T]]]:
    """Groups `items`, of which there is one for each expression."""
    left = iter(items)
    for composite in composites or [None] * len(items):
        yield composite, [*itertools.islice(left, len(composite.members) if composite else 1)]


def describe_argument(composite: Composite | None, texts: Sequence[str]) -> str:
    """An argument as messages show it. `texts` has one for each member."""
    if composite is None:
        return texts[0]
    pairs = zip(composite.members, texts, strict=True)
    listed = [
        (f"{path} = " if path else "") + (f"enum({' or '.join(names)})" if names else text)
        for (path, names), text in pairs
    ]
    return f"{{{', '.join(listed)}}}" if composite.is_struct else listed[0]
