"""What a backend and the renderer hand each other. Workers import it, so it needs no Jinja."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from kernmill_runtime.dtypes import DType


class Language(NamedTuple):
    """How a backend spells things in templates."""

    spell_dtype: Callable[[DType], str]
    spell_value: Callable[[Any], Any]
    names: Mapping[str, Any]
    dtype_facts: Callable[[DType], Mapping[str, str]] = lambda dtype: {}


class Source(NamedTuple):
    """What is compiled: the user's text, with what the backend puts around it."""

    text: str
    lines_before: int = 0
