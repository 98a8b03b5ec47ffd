"""The values between a backend and the renderer. Workers import them, so they need no Jinja."""

from collections.abc import Callable, Collection, Mapping, Sequence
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


class Threshold(NamedTuple):
    """A constant in a source."""

    value: float
    is_compared: bool
    names: tuple[str, ...]  # the sizes and scalars that the lines with it depend on


class NarrowOffset(NamedTuple):
    """An expression in a source that may compute an offset in 32 bits."""

    text: str
    may_be_unsigned: bool
    may_count_bytes: bool


class SourceFacts(NamedTuple):
    """What verification takes from a source. An edit to a comment leaves it as it is."""

    thresholds: Sequence[Threshold] = ()
    is_small: bool = False
    narrow_offset: NarrowOffset | None = None
    guards: Sequence[str] = ()  # exclude the sizes that its 32-bit integers cannot hold
    has_throw: bool = False
    branches: int = 0  # the branches and loops, counted only in a user's code for a CPU


class CodeFile(NamedTuple):
    """A rendered source, or one of the project's files that it includes or imports."""

    lines: Mapping[int, str]  # those with code, by their number
    compiled_as: str  # the file's name in a line table
    line_offset: int = 0  # what a line table adds to the numbers
    source_number: int | None = None  # its position in the config's `source`


class SourceCode(NamedTuple):
    files: Sequence[CodeFile] = ()
    facts: SourceFacts = SourceFacts()


class TunableNames(NamedTuple):
    """The names under which a tunable reaches a backend's code or its compiler."""

    read: Collection[str]
    settable: Collection[str]  # those that a misspelt tunable may have been meant for
    options: Collection[str] = ()  # of the compiler, which are both
