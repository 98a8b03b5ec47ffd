"""What either compiler is asked, and what it answers."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class CompileRequest(NamedTuple):
    tool: Mapping[str, Any]  # as `toolkits.examine` found it
    text: str
    entries: Sequence[str]  # expressions for their addresses
    target: str
    folders: Sequence[str]  # the source's own first
    flags: Sequence[str]
    scratch: str


class Attempt(NamedTuple):
    command: str
    log: str
    read: Sequence[str]
    probed: Sequence[str]
    is_lasting: bool = True  # whether a failure is sure to recur
    ptx: str = ""
    cubin: bytes = b""
    symbols: Sequence[str] = ()  # of the entries
