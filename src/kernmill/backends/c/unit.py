"""Wraps the user's source between a prelude and the entry that the runtime calls.

The entry is in the same translation unit as the function, so its call is converted by the
function's real prototype.
"""

import re
from collections.abc import Iterable, Mapping, Sequence

from ...execute.action import CALL
from ...model.composites import by_argument
from ...model.source import Source
from ...model.variants import Variant
from ..c_syntax import c_string, macro_values, template_arguments
from . import composites, cxx, prototype, storage
from .calls import WrapperCall, c_type, calls, declares
from .declarations import conflicting_names, declared, mentions
from .languages import ASSEMBLY, CXX, C, language_of

HEADERS = ["#include <stddef.h>", "#include <stdint.h>"]
_ALLOW_UNUSED_FUNCTIONS = '#pragma GCC diagnostic ignored "-Wunused-function"'
_FEATURE_TEST = re.compile(r"(?m)^\s*#\s*define\s+(_\w+_SOURCE\b|__STDC_WANT_|_FILE_OFFSET_BITS)")
# The types of stdint.h, declared without any header of the C library.
_BARE_TYPES = [
    HEADERS[0],
    *(
        f"typedef __{sign.upper()}{size.upper()}_TYPE__ {sign}{size}_t;"
        for sign in ("int", "uint")
        for size in ("8", "16", "32", "64", "ptr")
    ),
]


def entry_symbol(launch: int) -> str:
    return f"kernmill_entry_{launch}" if launch else "kernmill_entry"


def inner_symbol(launch: int) -> str:
    """The entry's name when an exported wrapper that catches exceptions calls it."""
    return f"kernmill_call_{launch}"


def passed_choices(variant: Variant) -> list[str]:
    """The options and tunables that `call` or `entry` hands to the function, and the specialized
    names. The source may declare any of these as a parameter."""
    passed = " ".join(each.text for call in calls(variant) for each in call.passed)
    names = template_arguments(variant).union(re.findall(r"\w+", passed))
    return sorted(names.intersection(variant.choices).union(variant.specialized))


def macros(variant: Variant, text: str = "") -> dict[str, str]:
    """The macros that a plain source gets, except for names that `text` declares itself."""
    if variant.implementation.is_template:
        return {}
    language = language_of(variant.implementation.source)
    found = macro_values(variant, lambda dtype: c_type(dtype, language)) | storage.macros(variant)
    if not found or not text:
        return dict(sorted(found.items()))
    taken = conflicting_names(text, passed_choices(variant), language == CXX)
    return {name: found[name] for name in sorted(found) if name not in taken}


def defines(values: Mapping[str, str]) -> list[str]:
    return [f"#define {name} {value}" for name, value in values.items()]


def aliases(variant: Variant, values: Mapping[str, str], text: str) -> list[str]:
    """C++ typedefs and constants for the `values` that `text` needs. Unlike macros, they can be
    shadowed by a parameter."""
    own = declared(text, values).union(passed_choices(variant))
    lines = []
    for name, value in values.items():
        if name in own or not mentions(text, name):
            continue
        if name in variant.types:
            lines += [HEADERS[1], f"typedef {value} {name};"]
        elif isinstance(variant.choices.get(name), int | float):
            lines.append(f"constexpr auto {name} = {value};")
    return lines


def undefines(values: Mapping[str, str], text: str) -> list[str]:
    """Undefines the macros. Each is first defined again, which warns if any header has changed
    it. That is skipped for a macro that the source itself undefines."""
    lines = [f'#line 1 "{CALL}"'] if values else []
    for name, value in values.items():
        lines += defines({} if _undefines(text, name) else {name: value})
        lines.append(f"#undef {name}")
    return lines


def _undefines(text: str, name: str) -> bool:
    return bool(re.search(rf"#[ \t]*undef[ \t]+{name}\b", text))


def _without_own_defines(text: str, names: Iterable[str]) -> str:
    """Renames the source's own `#define BLOCK 32`, which would replace the config's value."""
    for name in (name for name in names if not _undefines(text, name)):
        text = re.sub(rf"(?m)^([ \t]*#[ \t]*define[ \t]+)(?={name}\s)", r"\1kernmill_not_", text)
    return text


def dtypes_of(variant: Variant, unit_calls: Iterable[WrapperCall]) -> set[str]:
    return {*variant.types.values(), *(each.dtype for call in unit_calls for each in call.passed)}


def _entry(call: WrapperCall, language: str, is_inner: bool) -> list[str]:
    lines = ['#pragma GCC diagnostic error "-Wint-conversion"'] if language == C else []
    lines.append(f'#line 1 "{CALL}"')
    if language == CXX:
        lines += composites.cxx_declarations(call)
        values = call.arguments(CXX, "KernmillWay", "((void **)nullptr)")
        tried = ", ".join(composites.unevaluated_arguments(call, values))
        lines.append(cxx.pointer_policy(call.launch, f"{call.function}({tried})"))
    exported = f'__attribute__((visibility("default"))) int {entry_symbol(call.launch)}'
    head = f"int {inner_symbol(call.launch)}" if is_inner else exported
    linkage = 'extern "C" ' if language == CXX else ""
    statements, arguments = composites.assemble(call, language, call.arguments(language))
    lines.append(f"{linkage}{head}(void **kernmill_args) {{")
    lines += [f"    {line}" for line in (*statements, f"{call.function}(")]
    texts = by_argument(call.composites, [each.text for each in call.passed])
    for position, (value, (_, own)) in enumerate(zip(arguments, texts, strict=True)):
        comma = "," if position + 1 < len(arguments) else ""
        comment = re.sub(r"[^\w ()+*,.<>=%-]", "?", ", ".join(own), flags=re.ASCII)
        lines.append(f"        {value}{comma} /* {comment} */")
    return [*lines, "    );", "    return 0;", "}"]


def entries(unit_calls: Sequence[WrapperCall], language: str, is_inner: bool) -> list[str]:
    """The lines that follow one of several sources, if it has these calls' functions."""
    lines = [*HEADERS, *prototype.silencing_pragmas(), f'#line 1 "{CALL}"']
    if language == CXX:
        lines.append(cxx.POINTERS)
        lines += [cxx.REFERENCES] if any(call.has_references for call in unit_calls) else []
        lines += [composites.CXX_HELPERS] if any(call.composites for call in unit_calls) else []
    return lines + [line for call in unit_calls for line in _entry(call, language, is_inner)]


def _header_lines(variant: Variant, text: str) -> tuple[list[str], list[str]]:
    """The lines before the source, and the headers that must come after it."""
    source = variant.implementation.source
    origin = c_string(variant.implementation.origin).replace("*", "?")  # */ would end the comment
    comment = f"/* Written by kernmill from {origin}. Edit that file instead. */"
    if language_of(source) == ASSEMBLY:
        return [comment], []
    # A macro such as _GNU_SOURCE has to come before every system header, and may be in a config.h.
    starts_with_its_own = re.findall(r'(?m)^\s*#\s*include\s*([<"])', text)[:1] == ['"']
    is_plain_c = language_of(source) == C and not variant.implementation.is_template
    if _FEATURE_TEST.search(text) or (is_plain_c and starts_with_its_own):
        return [comment, *_BARE_TYPES], HEADERS
    return [comment, *HEADERS], []


def _line_directive(variant: Variant) -> str:
    implementation = variant.implementation
    return "" if implementation.is_template else f"#line 1 {c_string(implementation.source)}"


def wrap_single_source(variant: Variant, text: str) -> Source:
    """Returns the only translation unit of a library."""
    unit_calls, given = calls(variant), macros(variant, text)
    before, late_headers = _header_lines(variant, text)
    if variant.implementation.generated:
        before.append(_ALLOW_UNUSED_FUNCTIONS)
    before += storage.definitions(dtypes_of(variant, unit_calls), text)
    before += [*defines(given), _line_directive(variant)]
    after = [*undefines(given, text), *late_headers]
    is_declared = all(declares(text, call.signature) for call in unit_calls)
    if not (variant.implementation.generated or is_declared):
        after += prototype.silencing_pragmas()
    after += (line for call in unit_calls for line in _entry(call, C, is_inner=False))
    return Source("\n".join([*before, _without_own_defines(text, given), *after, ""]), len(before))


def wrap_one_of_many(variant: Variant, text: str) -> Source:
    """Adds nothing that differs between variants, so that they can share its object."""
    before, _ = _header_lines(variant, text)
    if language_of(variant.implementation.source) != ASSEMBLY:
        before += storage.guarded_definitions(storage.types_used_in(text))
    before.append(_line_directive(variant))
    if variant.implementation.source.removesuffix(".j2").endswith(".s"):
        text = re.sub(r"(?m)^[ \t]*#[ \t].*", "", text)  # `# if n is 0` is a comment there
    text = _without_own_defines(text, macros(variant, text))
    return Source("\n".join([*before, text]), len(before))
