"""What the C and CUDA backends spell in the same way: literals, macros and signatures."""

import re
from collections.abc import Callable
from typing import Any

from kernmill_runtime.dtypes import DTYPES, DType

from ..model.variants import Variant
from ..util.text import encode

_PLAIN = re.compile(rb"[\w ./+,:<>()*-]")


def c_value(value: Any) -> Any:
    return int(value) if isinstance(value, bool) else value


def macro_values(variant: Variant, spell_dtype: Callable[[DType], str]) -> dict[str, str]:
    """The variant's types, options and tunables, as a plain source gets them."""
    types = {name: spell_dtype(DTYPES[dtype]) for name, dtype in variant.types.items()}
    return types | {name: str(c_value(value)) for name, value in variant.choices.items()}


def template_arguments(variant: Variant) -> set[str]:
    """The names in the angle brackets of each launch's `entry`."""
    arguments = " ".join(launch.symbol.partition("<")[2] for launch in variant.by_launch())
    return set(re.findall(r"\w+", arguments))


def signature_names(variant: Variant, declarator: Callable[[Variant], str]) -> dict[str, Any]:
    """A template's `signature`, and its `signatures` if there are several launches."""
    names: dict[str, Any] = {"signature": declarator(variant)}
    if len(launches := variant.by_launch()) > 1:
        names["signatures"] = {each.symbol: declarator(each) for each in launches}
    return names


def c_string(text: str) -> str:
    """A string literal. Any byte that could mean something to a compiler is escaped."""
    pieces = (bytes([byte]) for byte in encode(text))
    return '"' + "".join(p.decode() if _PLAIN.match(p) else f"\\{p[0]:03o}" for p in pieces) + '"'
