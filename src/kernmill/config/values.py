"""Reads the values of a tunable or an option. Sources get both by name."""

import math
import re

from ..model.spec import Value
from .document import YamlNode

_TEMPLATE_NAMES = ("name", "signature")
# A value may become the body of a macro, and must end where its line does.
_BREAKS_A_LINE = re.compile(r"[\x00-\x1f\x7f]|/\*|//|\\$")


def check_macro_name(name: str, node: YamlNode, what: str) -> None:
    if name in _TEMPLATE_NAMES:
        raise node.error(f"templates already get {name}, so rename this {what}")


def _check_is_one_value(text: str, node: YamlNode, what: str) -> None:
    """Refuses a list without brackets: as one string, `false, true` would silently be true.

    `A | B` is allowed for a tunable, since it may be a C expression.
    """
    listed = text
    if what == "option":
        listed = "false, true" if text == "bool" else re.sub(r" *\| *", ", ", text)
    if re.fullmatch(r"[\w.+-]+( *, *[\w.+-]+)+", listed):
        raise node.error(f"write several values as a list: [{listed}]")


def read_values(node: YamlNode, what: str) -> tuple[Value, ...]:
    values = {}
    # Read `[on, off]` as booleans, because as strings both would be true.
    are_booleans = all(item.is_boolean for item in node.items())
    for item in node.items():
        value = item.boolean() if are_booleans else item.value()
        if isinstance(value, str) and not node.is_list:
            _check_is_one_value(value, item, what)
        if isinstance(value, str) and _BREAKS_A_LINE.search(value):
            raise item.error(f"a value of {node.label} must be one line, with no C comment in it")
        if isinstance(value, float) and not math.isfinite(value):
            raise item.error(f"a value of {node.label} must be finite")
        values[repr(value)] = value
    if not values:
        raise node.error(f"the {what} {node.label} has no values")
    return tuple(values.values())
