"""Tuned dispatch: picks the table for a device, and walks its decision tree."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .device import Device
from .expressions import Scope, parse

Table = Mapping[str, Any]
Tree = Mapping[str, Any] | list[str]  # a split, or the variants to try in order


def _words(model: str) -> set[str]:
    """Uses no regular expression, since compiling one would lengthen a first call."""
    return set("".join(c if c.isalnum() or c == "_" else " " for c in model.lower()).split())


def nearest_table(tables: Sequence[Table], device: Device, best_target: str) -> Table | None:
    """The table of this device, or else of the most similar one that timed `best_target`."""

    def similarity(table: Table) -> tuple[bool, bool, float]:
        theirs, ours = _words(table["device"]), _words(device.model)
        shared = len(theirs & ours) / len(theirs | ours)
        return table["architecture"] == device.architecture, table["device"] == device.model, shared

    fitting = [table for table in tables if best_target in table["targets"]]
    if len(fitting) == 1:  # saves a first call from reading the device's model
        return fitting[0]
    return max(fitting, key=similarity, default=None)


def walk(tree: Tree, scope: Scope) -> tuple[list[str], list[str]]:
    """Returns the leaf for a call, and a description of each branch taken."""
    path = []
    while not isinstance(tree, list):
        value, bound = parse(tree["size"])(scope), tree["below"]
        turn = f"= {value} {'<' if value < bound else '>='} {bound}"
        path.append(f"{tree['size']} {f'is {value}' if isinstance(value, bool) else turn}")
        tree = tree["then" if value < bound else "else"]
    return tree, path


def sizes_read(tree: Tree) -> Iterator[str]:
    if not isinstance(tree, list):
        yield tree["size"]
        yield from sizes_read(tree["then"])
        yield from sizes_read(tree["else"])
