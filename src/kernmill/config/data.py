"""Reads `data`: what verification may draw for an input."""

import contextlib
from collections.abc import Sequence
from typing import Any

from kernmill_runtime.signature import Argument, Signature

from ..model.spec import DataRule, Types
from . import keys
from .backend_keys import ConfigContext
from .document import Fields, YamlNode
from .names import Namespace
from .paths import read_function

_SPECIALS = ("nan", "inf", "-inf")
_UNBOUNDED = ("inf", "-inf", "+inf")


def _plain(text: str) -> str:
    """YAML spells infinity `.inf`."""
    return text.lower().replace(".", "")


def _read_range(node: YamlNode, signature: Signature, namespace: Namespace) -> list[str | None]:
    texts = [text for text, _ in node.joined_items()]
    if len(texts) != 2:
        raise node.error("write a range as [low, high]")
    with contextlib.suppress(ValueError):
        if float(texts[0]) >= float(texts[1]):
            raise node.error(f"the range [{texts[0]}, {texts[1]}] is empty")
    known = [*signature.sizes, *signature.options, *(scalar.name for scalar in signature.scalars)]
    return [
        None
        if _plain(text) in _UNBOUNDED
        else namespace.check(node.clause(text), known).expression.text
        for text in texts
    ]


def _read_special(node: YamlNode) -> list[str]:
    words = [_plain(item.text()).removeprefix("+") for item in node.items()]
    if set(words) <= set(_SPECIALS):
        return words
    if node.is_list or isinstance(node.value(), str):
        raise node.error(f"special is true, or some of {', '.join(_SPECIALS)}")
    return list(_SPECIALS) if node.boolean() else []


def _read_rule(
    node: YamlNode, signature: Signature, namespace: Namespace, context: ConfigContext
) -> DataRule:
    if not node.is_mapping:
        if node.is_list or node.text() != "positive":
            raise node.error(f"write `positive`, or a mapping with {', '.join(keys.DATA)}")
        return {"positive": True}
    fields = Fields(node, keys.DATA)
    if "range" in fields and "generator" in fields:
        raise node.error(f"give {node.label} a range or a generator, not both")
    rule: dict[str, Any] = {
        "range": fields.read("range", lambda n: _read_range(n, signature, namespace), None),
        "generator": fields.read("generator", lambda n: read_function(n, context), None),
        "special": fields.read("special", _read_special, None),
    }
    return {key: value for key, value in rule.items() if value}


def _check_applies(
    rule: DataRule, argument: Argument, types: Sequence[Types], node: YamlNode
) -> None:
    if argument.shape is None:
        raise node.error(f"{argument.name} is a scalar; limit it in `requires`")
    if "special" in rule and not any(argument.dtype(each).is_float for each in types):
        raise node.error(f"{argument.name} holds no floats, so it has no NaN or infinity")


def read_data(
    node: YamlNode,
    signature: Signature,
    types: Sequence[Types],
    namespace: Namespace,
    context: ConfigContext,
) -> dict[str, DataRule]:
    given = {a.name: a for a in signature.arguments.values() if a.role != "output"}
    rules = {}
    for name, value in node.mapping(given).items():
        with node.collecting_errors():
            rules[name] = _read_rule(value, signature, namespace, context)
            _check_applies(rules[name], given[name], types, value)
    return rules
