"""How a manifest's entry holds the compiled programs of a kernel's dispatch."""

import binascii
from collections.abc import Mapping
from typing import Any

from .forks import import_module

# A program's first word, as KM_VERSION in engine/program.h. It must change whenever the layout or
# the meaning of a program does. A program of another version is compiled again at its first use.
VERSION = 4
KEY = "programs"


def types_key(types: Mapping[str, str]) -> str:
    return ",".join(f"{variable}={name}" for variable, name in sorted(types.items()))


def encoded_programs(entry: Mapping[str, Any]) -> dict[str, str]:
    """Compiles the value that belongs under `KEY` in the entry."""
    if "captured" in entry:  # it is served, and never called
        return {}
    programs = import_module(".compiler", __package__).compile_programs(entry)
    encode = binascii.b2a_base64
    return {key: encode(each, newline=False).decode() for key, each in programs.items()}


def program_for(entry: Mapping[str, Any], types: Mapping[str, str]) -> bytes:
    """Empty if these types have no program, so that Python serves their calls."""
    stored = entry.get(KEY, {}).get(types_key(types), "")
    program: bytes = binascii.a2b_base64(stored)
    if int.from_bytes(program[:4], "little") != VERSION:
        program = import_module(".compiler", __package__).compile_program(entry, types)
    return program
