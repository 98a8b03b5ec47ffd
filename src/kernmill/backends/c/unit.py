"""A translation unit: the user's text between a prelude and the entry that the runtime calls.

Being in one unit with the function, the entry's call is converted by its real prototype.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from kernmill_runtime.dtypes import DTYPES

from ...source import Source
from ...variants import Variant
from ...workers.action import CALL
from ..literals import c_string
from . import cxx, prototype, storage
from .calls import Call, c_type, calls, declares
from .languages import ASSEMBLY, CXX, C, language_of

HEADERS = ["#include <stddef.h>", "#include <stdint.h>"]
_FEATURE_TEST = re.compile(r"^\s*#\s*define\s+_[A-Z_]+_SOURCE\b", re.MULTILINE)


def entry_symbol(launch: int) -> str:
    return f"kernmill_entry_{launch}" if launch else "kernmill_entry"


def inner_symbol(launch: int) -> str:
    """What the entry is called where another, which catches exceptions, is put around it."""
    return f"kernmill_call_{launch}"


def c_value(value: Any) -> Any:
    return int(value) if isinstance(value, bool) else value


def macros(variant: Variant) -> dict[str, str]:
    """Those that the source at hand gets."""
    if variant.implementation.is_template:
        return {}
    language = language_of(variant.implementation.source)
    found = {name: c_type(DTYPES[dtype], language) for name, dtype in variant.types.items()}
    found |= {name: str(c_value(value)) for name, value in variant.choices.items()}
    return dict(sorted((found | storage.macros(variant)).items()))


def defines(values: Mapping[str, str]) -> list[str]:
    return [f"#define {name} {value}" for name, value in values.items()]


def dtypes_of(variant: Variant, made: Iterable[Call]) -> set[str]:
    return {*variant.types.values(), *(each.dtype for call in made for each in call.passed)}


def _entry(call: Call, language: str, is_inner: bool) -> list[str]:
    lines = ['#pragma GCC diagnostic error "-Wint-conversion"'] if language == C else []
    lines.append(f'#line 1 "{CALL}"')
    if language == CXX:
        tried = ", ".join(call.arguments(CXX, "KernmillWay", "((void **)nullptr)"))
        lines.append(cxx.way_to_pass(call.launch, f"{call.function}({tried})"))
    exported = f'__attribute__((visibility("default"))) int {entry_symbol(call.launch)}'
    head = f"int {inner_symbol(call.launch)}" if is_inner else exported
    linkage = 'extern "C" ' * (language == CXX)
    lines += [f"{linkage}{head}(void **kernmill_args) {{", f"    {call.function}("]
    for position, value in enumerate(call.arguments(language)):
        comma = "," if position + 1 < len(call.passed) else ""
        remark = re.sub(r"[^\w ()+*,.<>=%-]", "?", call.passed[position].text, flags=re.ASCII)
        lines.append(f"        {value}{comma} /* {remark} */")
    return [*lines, "    );", "    return 0;", "}"]


def entries(made: Sequence[Call], language: str, is_inner: bool) -> list[str]:
    """What follows the text of one of several sources, if it holds these calls' functions."""
    lines = [*HEADERS, *prototype.quiet(), f'#line 1 "{CALL}"', *[cxx.POINTERS] * (language == CXX)]
    return lines + [line for call in made for line in _entry(call, language, is_inner)]


def _opening(variant: Variant, text: str) -> tuple[list[str], list[str]]:
    """The first lines, and the headers that have to wait until after the text."""
    source = variant.implementation.source
    origin = c_string(source).replace("*", "?")  # which could end the comment
    comment = f"/* Written by kernmill from {origin}. Edit that file instead. */"
    if language_of(source) == ASSEMBLY:
        return [comment], []
    # A macro such as _GNU_SOURCE has to come before every system header.
    return ([comment], HEADERS) if _FEATURE_TEST.search(text) else ([comment, *HEADERS], [])


def _last_before_the_text(variant: Variant) -> str:
    implementation = variant.implementation
    return "" if implementation.is_template else f"#line 1 {c_string(implementation.source)}"


def complete(variant: Variant, text: str) -> Source:
    """The one unit of a library."""
    made, given = calls(variant), macros(variant)
    before, late = _opening(variant, text)
    before += storage.definitions(dtypes_of(variant, made), text)
    before += [*defines(given), _last_before_the_text(variant)]
    after = [*(f"#undef {name}" for name in given), *late]
    if not all(declares(text, call.signature) for call in made):
        after += prototype.quiet()
    after += (line for call in made for line in _entry(call, C, is_inner=False))
    return Source("\n".join([*before, text, *after, ""]), len(before))


def complete_one_of_many(variant: Variant, text: str) -> Source:
    """Adds nothing that differs between variants, so that they can share its object."""
    before, _ = _opening(variant, text)
    if language_of(variant.implementation.source) != ASSEMBLY:
        before += storage.guarded_definitions(storage.mentioned(text))
    before.append(_last_before_the_text(variant))
    return Source("\n".join([*before, text]), len(before))
