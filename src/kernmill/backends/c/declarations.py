"""Finds declarations in C and C++ with regular expressions. The compiler checks the results."""

import functools
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ...util.text import c_code

_LINE_MARKER = re.compile(r'^# \d+ "(.*)"([ \d]*)$', re.MULTILINE)
_BEFORE_A_NAME = re.compile(r"(\w[\s*&]+|(?<!-)>[\s*&]*|\)\)\s*)(\w+\s*::\s*)*$")
_BEFORE_A_CALL = re.compile(r"=|\b(return|else|do|new|throw|if|for|while)\b")
_AFTER_PARAMETERS = re.compile(r"\s*(?:\w[^;{}=]*|->[^;{}=]*)?([;{])")
_A_DECLARED_NAME = re.compile(
    r"\b(?!(?:return|case|else|do|sizeof|throw|and|or|not|new|const)\b)\w+\s+(?=(\w+)\s*[,;=()[])"
)
_LOOK_BEHIND = 400


class Declaration(NamedTuple):
    text: str
    is_definition: bool

    @property
    def is_static(self) -> bool:
        return bool(re.search(r"\bstatic\b", self.text.partition("(")[0]))


def base_name(entry: str) -> str:
    """Returns `f` for `ns::f<int>` and for `Class<int>::f`."""
    return re.sub(r"<.*>", "", entry).rpartition("::")[2].strip()


def mentions(text: str, name: str) -> bool:
    return name in text and bool(re.search(rf"\b{re.escape(name)}\b", c_code(text)))


def without_system_headers(text: str) -> str:
    pieces, system = _LINE_MARKER.split(text), set()
    kept = pieces[:1]
    for file, flags, code in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        if {"1", "3"} <= set(flags.split()):  # the marker's flags for entering a system header
            system.add(file)
        if file not in system:
            kept.append(code)
    return "".join(kept)


def _closing(code: str, start: int, brackets: str) -> int:
    """The position after the bracket that closes the one at `start`."""
    depth = 0
    for found in re.compile(f"[{brackets}]").finditer(code, start):
        if not (depth := depth + (1 if found[0] == brackets[0] else -1)):
            return found.end()
    return len(code)


def declarations(text: str, name: str) -> Iterator[Declaration]:
    """The declarations of functions with this unqualified name."""
    code = c_code(text) if name in text else ""
    for found in re.finditer(rf"\b{re.escape(name)}\s*(<[^;{{}}()]*>\s*)?\(", code):
        head = re.split("[;{}]", code[max(found.start() - _LOOK_BEHIND, 0) : found.start()])[-1]
        end = _closing(code, found.end() - 1, "()")
        tail = _AFTER_PARAMETERS.match(code, end)
        is_a_call = _BEFORE_A_CALL.search(re.sub(r"(?s)<.*>", "", head))
        if tail and _BEFORE_A_NAME.search(head) and not is_a_call:
            spelled = " ".join((head + code[found.start() : end]).split())
            yield Declaration(re.sub(r"^extern ", "", spelled), tail[1] == "{")


def parameter_texts(declaration: str, function: str) -> list[str]:
    """A declaration's parameters, without what they have in parentheses or angle brackets."""
    listed = re.split(rf"\b{re.escape(function)}\s*(?:<[^()]*>\s*)?\(", declaration)[-1][:-1]
    while (flat := re.sub(r"\([^()]*\)|<[^<>]*>", " ", listed)) != listed:
        listed = flat
    return listed.split(",") if listed.strip() not in ("", "void") else []


def declared(text: str, names: Collection[str]) -> set[str]:
    """The `names` that follow a type, as in `int block`, and so cannot be macros."""
    return set(names).intersection(_A_DECLARED_NAME.findall(c_code(text))) if names else set()


def conflicting_names(text: str, passed: Collection[str], has_templates: bool) -> set[str]:
    """The names that cannot be macros in this text. `passed` are also arguments of the call."""
    return declared(text, passed).union(template_parameters(text) if has_templates else ())


@functools.lru_cache(maxsize=4)
def template_parameters(text: str) -> frozenset[str]:
    code, names = c_code(text), set()
    for found in re.finditer(r"\btemplate\s*<", code):
        listed = code[found.end() : _closing(code, found.end() - 1, "<>")]
        names.update(re.findall(r"(?:\w\s|\.\.\.|[*&])\s*(\w+)\s*(?:=[^,]*|,|>$)", listed))
    return frozenset(names)
