"""Compiles a kernel's dispatch to programs, which the C in ../engine evaluates.

A build does this once and stores the programs in the manifest. An application imports this package
only for a bundle that has no programs of its runtime's version.
"""

from collections.abc import Mapping
from typing import Any

from ..errors import KernmillError
from ..programs import types_key
from .binding import Unsupported
from .program import ProgramCompiler

__all__ = ["compile_program", "compile_programs"]


def compile_program(entry: Mapping[str, Any], types: Mapping[str, str]) -> bytes:
    """The program for one choice of types. Empty if Python has to serve all of its calls, which
    is also how a damaged entry gets its error message."""
    try:
        return ProgramCompiler(entry, types).compile()
    except (Unsupported, KernmillError, RecursionError):
        return b""
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError):
        return b""


def compile_programs(entry: Mapping[str, Any]) -> dict[str, bytes]:
    """The programs of a manifest's entry, by `types_key`."""
    try:
        choices = {types_key(each["types"]): each["types"] for each in entry["variants"]}
    except (AttributeError, LookupError, TypeError):
        return {}
    return {key: compile_program(entry, types) for key, types in choices.items()}
