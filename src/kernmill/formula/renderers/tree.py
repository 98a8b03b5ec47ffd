"""Turns a launch's linear list of operations into a tree of loops."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..ops import Accumulate, Accumulator, Definition, End, Loop, Op, Store


class Nest(NamedTuple):
    loop: Loop
    body: list["Item"]

    @property
    def together(self) -> list["Nest"]:
        """This loop and the parallel loops directly inside it, which are collapsed into one."""
        inner = self.body[0] if self.body else None
        return (
            [self, *inner.together] if isinstance(inner, Nest) and inner.loop.parallel else [self]
        )


Item = Nest | Definition | Accumulate | Store


class Feed(NamedTuple):
    """How an accumulator gets its terms."""

    accumulator: Accumulator
    value: str
    outside: list[Nest]  # the loops around the accumulator
    inside: list[Nest]  # and those between it and its terms


def nested(ops: Sequence[Op]) -> list[Item]:
    bodies: list[list[Item]] = [[]]
    for op in ops:
        if isinstance(op, Loop):
            bodies[-1].append(nest := Nest(op, []))
            bodies.append(nest.body)
        elif isinstance(op, End):
            bodies.pop()
        elif isinstance(op, Definition | Accumulate | Store):
            bodies[-1].append(op)
    return bodies[0]


def flattened(items: Sequence[Item]) -> Iterator[Op]:
    for item in items:
        yield from (item.loop, *flattened(item.body)) if isinstance(item, Nest) else (item,)


def feeds(items: Sequence[Item]) -> dict[str, Feed]:
    found: dict[str, Feed] = {}

    def visit(items: Sequence[Item], around: list[Nest]) -> None:
        for item in items:
            if isinstance(item, Nest):
                visit(item.body, [*around, item])
            elif isinstance(item, Accumulator):
                found[item.name] = Feed(item, "", around, [])
            elif isinstance(item, Accumulate):
                feed = found[item.accumulator]
                inside = around[len(feed.outside) :]
                found[item.accumulator] = feed._replace(value=item.value, inside=inside)

    visit(items, [])
    return found
