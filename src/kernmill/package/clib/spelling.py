"""Names, strings and comments in C. Users' text stays text in all of them."""

import re
import textwrap
from collections.abc import Iterable

# Keywords of C and C++, names from the included headers, and the parameter `stream`.
_RESERVED = frozenset(
    """alignas alignof and asm auto bitand bitor bool break case catch char class compl
    concept const constexpr continue decltype default delete do double else enum errno
    explicit export extern false float for friend goto if inline int linux long mutable
    namespace new noexcept not nullptr operator or private protected public register requires
    restrict return short signed sizeof static stderr stdin stdout stream struct switch
    template this throw true try typedef typeid typename typeof union unix unsigned using
    virtual void volatile while xor consteval constinit I""".split()  # noqa: SIM905
)
_MAY_BE_A_MACRO = re.compile(r"[A-Z][A-Z0-9_]{2,}|(km_|co_|_[A-Z_]).*|.*_(t|cast|eq|assert|local)")


def plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "_", name)


def identifier(name: str) -> str:
    """A parameter's name in C, with an underscore if it could clash with a keyword or a macro."""
    own = plain(name)
    return f"{own}_" if own in _RESERVED or _MAY_BE_A_MACRO.fullmatch(own) else own


def string(text: str) -> str:
    """Octal escapes end by themselves, and an escaped `?` starts no trigraph."""
    escaped = (
        chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}"
        for byte in text.encode(errors="replace")
    )
    return f'"{"".join(escaped)}"'


def comment(*lines: str) -> str:
    escaped = (re.sub(r"(?<=\*)/|(?<=/)\*|(?<=\?)\?|[^ -~]", r" ", each) for each in lines)
    wrapped = [
        part
        for line in escaped
        for part in textwrap.wrap(line, 94, subsequent_indent="    ") or [""]
    ]
    if len(wrapped) == 1:
        return f"/* {wrapped[0]} */"
    return "\n".join(["/*", *(f" * {line}".rstrip() for line in wrapped), " */"])


def initializer(declaration: str, items: Iterable[str]) -> str:
    """The definition of an array or a struct, with a line for each item."""
    return block(f"{declaration} =", (f"{item}," for item in items)) + ";"


def block(head: str, lines: Iterable[str]) -> str:
    return "\n".join([f"{head} {{", *(textwrap.indent(line, "    ") for line in lines), "}"])
