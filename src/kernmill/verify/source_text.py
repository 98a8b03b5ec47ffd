"""Reads C, C++, CUDA and Python as lines of code, for the scans that suggest cases.

The scans only choose what to run, so they work on text and need not understand every construct.
"""

import functools
import re

_STRING = r'"(?:\\.|[^"\\\n])*"'
_C_NOISE = re.compile(rf"{_STRING}|'(?:\\.|[^'\\\n])'|//[^\n]*|/\*.*?\*/", re.DOTALL)
_PYTHON_NOISE = re.compile(rf"\"\"\".*?\"\"\"|'''.*?'''|{_STRING}|'[^'\n]*'|#[^\n]*", re.DOTALL)
NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*")


@functools.lru_cache(maxsize=256)
def code_lines(text: str, is_python: bool) -> dict[int, str]:
    """The lines that are not empty once comments and strings are gone, by their number."""
    noise = _PYTHON_NOISE if is_python else _C_NOISE
    lines = noise.sub(lambda found: " " + "\n" * found[0].count("\n"), text).split("\n")
    return {number: code for number, line in enumerate(lines, 1) if (code := line.strip())}
