"""What the C and CUDA backends spell in the same way: literals, macros and signatures."""

import re
from collections.abc import Callable
from typing import Any

from kernmill_runtime.dtypes import DTYPES, DType

from ..model.composites import Composite
from ..model.source import TunableNames
from ..model.variants import Variant
from ..util.text import encode

_PLAIN = re.compile(rb"[\w ./+,:<>()*-]")


def c_value(value: Any) -> Any:
    return int(value) if isinstance(value, bool) else value


def _names_in_composites(variant: Variant) -> set[str]:
    """The names of fields, and of the choices that are passed as enums. As macros, they would
    rename the source's fields and parameters."""
    own = variant.implementation
    passed = (each for launch in own.launches for each in launch.composites if each)
    names: set[str] = set()
    for composite in (*passed, *own.backend_options.composites):
        names.update(composite.choices)
        names.update(re.findall(r"\w+", " ".join(member.path for member in composite.members)))
    return names


def array_lengths(composite: Composite) -> dict[str, int]:
    """For the path of each array that members are in, the length that it needs."""
    lengths: dict[str, int] = {}
    for path, _ in composite.members:
        for index in re.finditer(r"\[(\d+)\]", path):
            lengths[path[: index.start()]] = int(index[1]) + 1  # the members are in order
    return lengths


def macro_values(variant: Variant, spell_dtype: Callable[[DType], str]) -> dict[str, str]:
    """The variant's types, options and tunables, as a plain source gets them."""
    types = {name: spell_dtype(DTYPES[dtype]) for name, dtype in variant.types.items()}
    hidden = _names_in_composites(variant)
    return types | {
        n: str(c_value(value)) for n, value in variant.choices.items() if n not in hidden
    }


def macro_names(code: str) -> TunableNames:
    """Any word may be a macro. Those that directives test or define are meant to be set."""
    directives = r"(?m)^[ \t]*[#.][ \t]*(?:(?:el)?if\w*[ \t](.*)|(?:define|set)[ \t]+(\w+))"
    tested = " ".join(part for found in re.findall(directives, code) for part in found)
    words = ({*re.findall(r"\b[A-Za-z_]\w*", text)} for text in (code, tested))
    return TunableNames(next(words), next(words) - {"defined"})


def template_arguments(variant: Variant) -> set[str]:
    """The names in the angle brackets of each launch's `entry`."""
    arguments = " ".join(launch.symbol.partition("<")[2] for launch in variant.by_launch())
    return set(re.findall(r"\w+", arguments))


def signature_names(variant: Variant, declarator: Callable[[Variant], str]) -> dict[str, Any]:
    """A template's `signature`, and its `signatures` if there are several launches. A function
    that takes a struct or an enum has none, since only the source knows those types."""
    names: dict[str, Any] = {}
    if not variant.launch_spec.composites:
        names["signature"] = declarator(variant)
    if len(launches := variant.by_launch()) > 1:
        plain = (each for each in launches if not each.launch_spec.composites)
        names["signatures"] = {each.symbol: declarator(each) for each in plain}
    return names


def c_string(text: str) -> str:
    """A string literal. Any byte that could mean something to a compiler is escaped."""
    pieces = (bytes([byte]) for byte in encode(text))
    return '"' + "".join(p.decode() if _PLAIN.match(p) else f"\\{p[0]:03o}" for p in pieces) + '"'
