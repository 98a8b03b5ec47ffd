"""What either compiler is asked, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class CudaCompiler:
    """An installed NVRTC or nvcc."""

    label: str  # its name, version and path
    path: str
    targets: Sequence[str]
    headers: Sequence[str]  # its own folders
    programs: Sequence[str]  # the files that decide what it makes
    ptxas: str = ""  # only nvcc needs it


class CompileRequest(NamedTuple):
    tool: CudaCompiler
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
