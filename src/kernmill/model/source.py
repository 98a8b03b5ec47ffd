"""The values between a backend and the renderer. Workers import them, so they need no Jinja."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from kernmill_runtime.dtypes import DType


class Language(NamedTuple):
    """How a backend writes dtypes and values in templates, and the further names that they get."""

    spell_dtype: Callable[[DType], str]
    spell_value: Callable[[Any], Any]
    names: Mapping[str, Any]
    dtype_facts: Callable[[DType], Mapping[str, str]] = lambda dtype: {}


class Source(NamedTuple):
    """What is compiled: the user's text, with what the backend puts around it."""

    text: str
    lines_before: int = 0  # added before the user's text; error messages subtract them
