"""Reads `data`: what verification may draw for an input."""

import contextlib
from typing import Any

from ..model.spec import ALL_INPUTS, DataRule
from . import keys
from .backend_keys import ConfigContext
from .document import Fields, YamlNode
from .paths import read_function
from .signature import KernelScope

_SPECIALS = ("nan", "inf", "-inf")
_UNBOUNDED = ("inf", "-inf", "+inf")


def _plain(text: str) -> str:
    """YAML spells infinity `.inf`."""
    return text.lower().replace(".", "")


def _read_range(node: YamlNode, kernel: KernelScope) -> list[str | None]:
    texts = [text for text, _ in node.joined_items()]
    if len(texts) != 2:
        raise node.error("write a range as [low, high]")
    with contextlib.suppress(ValueError):
        if float(texts[0]) >= float(texts[1]):
            raise node.error(f"the range [{texts[0]}, {texts[1]}] is empty")
    signature, check = kernel.signature, kernel.namespace.check
    known = [*signature.sizes, *signature.options, *(scalar.name for scalar in signature.scalars)]
    return [
        None if _plain(text) in _UNBOUNDED else check(node.clause(text), known).expression.text
        for text in texts
    ]


def _read_special(node: YamlNode) -> list[str]:
    words = [_plain(item.text()).removeprefix("+") for item in node.items()]
    if set(words) <= set(_SPECIALS):
        return words
    if node.is_list or isinstance(node.value(), str):
        raise node.error(f"special is true, false, or some of {', '.join(_SPECIALS)}")
    return list(_SPECIALS) if node.boolean() else []


def _read_rule(node: YamlNode, kernel: KernelScope, context: ConfigContext) -> DataRule:
    if not node.is_mapping:
        if node.is_list or node.text() != "positive":
            raise node.error(f"write `positive`, or a mapping with {', '.join(keys.DATA)}")
        return {"positive": True}
    fields = Fields(node, keys.DATA)
    if "range" in fields and "generator" in fields:
        raise node.error(f"give {node.label} a range or a generator, not both")
    rule: dict[str, Any] = {
        "range": fields.read("range", lambda n: _read_range(n, kernel), None),
        "generator": fields.read("generator", lambda n: read_function(n, context), None),
        "special": fields.read("special", _read_special, None),
    }
    # `special: false` leaves no trace, since any rule turns the default special values off.
    return {key: value for key, value in rule.items() if value}


def read_data(node: YamlNode, kernel: KernelScope, context: ConfigContext) -> dict[str, DataRule]:
    if not (node.is_mapping or node.is_list):
        return {ALL_INPUTS: {"generator": read_function(node, context)}}
    if not kernel.namespace.is_complete:
        return {}
    given = {a.name: a for a in kernel.signature.arguments.values() if a.role != "output"}
    rules = {}
    for name, value in node.mapping(given).items():
        with node.collecting_errors():
            rules[name] = _read_rule(value, kernel, context)
            has_floats = any(given[name].dtype(types).is_float for types in kernel.types)
            if given[name].shape is None:
                value.report(f"{name} is a scalar; limit it in `requires`")
            elif "special" in rules[name] and not has_floats:
                value.report(f"{name} holds no floats, so it has no NaN or infinity")
    return rules
