"""What records say of a binary. It holds only for the bytes and the checks it was said of."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from ..store.files import digest, digest_json
from ..text import decode, encode
from .records import Result

_DIGITS = 12
_RULES = ("signature", "reference", "data", "tolerance", "atomic")


def digest_references(paths: Collection[str], read: Callable[[str], bytes | None]) -> str:
    """Blind to line endings and byte order marks, which a checkout may change."""
    contents = {path: read(path) for path in sorted(paths)}
    return digest_json(
        {p: None if c is None else digest(encode(decode(c))) for p, c in contents.items()}
    )


def launch_digest(parts: Mapping[str, Any]) -> str:
    """`parts` are those of a verification."""
    return digest_json(parts["launch"])[:_DIGITS]


def checks_digest(parts: Mapping[str, Any], references: str) -> str:
    return digest_json([references, *(parts[key] for key in _RULES)])[:_DIGITS]


def is_of(result: Result, parts: Mapping[str, Any]) -> bool:
    """Whether its timings are of this binary, launched this way."""
    return (result.sha256, result.launch) == (parts["binary"], launch_digest(parts))


def vouches(result: Result, parts: Mapping[str, Any], references: str) -> bool:
    return is_of(result, parts) and result.checks == checks_digest(parts, references)
