"""A manifest's dispatch trees."""

from typing import Any

from kernmill_runtime.expressions import parse

Tree = list[str] | dict[str, Any]  # a leaf of variant ids, or a split


def _threshold(number: float) -> float:
    if not abs(number) < 1e300:
        raise ValueError(f"{number} is no size")
    return number


def read_tree(node: Any) -> Tree:
    """Raises KeyError, TypeError or ValueError."""
    if isinstance(node, list):
        return [str(variant) for variant in node]
    return {
        "size": parse(node["size"]).text,
        "below": _threshold(node["below"]),
        "then": read_tree(node["then"]),
        "else": read_tree(node["else"]),
    }


def sizes_of(tree: Tree) -> list[str]:
    """The expressions that the tree splits on, the root's first."""
    if isinstance(tree, list):
        return []
    return list(dict.fromkeys([tree["size"], *sizes_of(tree["then"]), *sizes_of(tree["else"])]))
