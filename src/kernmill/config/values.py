"""Reads the values of a tunable or an option. Sources get both by name."""

import math
import re

from .document import Node
from .spec import Value

_TEMPLATE_NAMES = ("name", "signature")
# A value may become the body of a macro, and must end where its line does.
_BREAKS_A_LINE = re.compile(r"[\x00-\x1f\x7f]|/\*|//|\\$")


def check_macro_name(name: str, node: Node, what: str) -> None:
    if name in _TEMPLATE_NAMES:
        raise node.error(f"templates already get {name}, so rename this {what}")


def read_values(node: Node, what: str) -> tuple[Value, ...]:
    values = {}
    # `[on, off]` is meant as booleans, and as words both would be true.
    are_switches = all(item.is_switch for item in node.items())
    for item in node.items():
        value = item.boolean() if are_switches else item.value()
        if (
            isinstance(value, str)
            and re.fullmatch(r"[\d.]+(, *[\d.]+)+", value)
            and not node.is_list
        ):
            raise item.error(f"write several values as a list: [{value}]")
        if isinstance(value, str) and _BREAKS_A_LINE.search(value):
            raise item.error(f"a value of {node.label} must be one line, with no C comment in it")
        if isinstance(value, float) and not math.isfinite(value):
            raise item.error(f"a value of {node.label} must be finite")
        values[repr(value)] = value
    if not values:
        raise node.error(f"the {what} {node.label} has no values")
    return tuple(values.values())
