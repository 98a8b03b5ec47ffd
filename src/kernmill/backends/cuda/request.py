"""The request that NVRTC and nvcc both take, and the result that both return."""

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
    programs: Sequence[str]  # the files that determine its output
    major_version: int
    site_folders: Sequence[str]  # where pip may have put more headers
    ptxas: str = ""  # only nvcc needs it


class CompileRequest(NamedTuple):
    tool: CudaCompiler
    text: str
    entries: Sequence[str]  # expressions for their addresses
    target: str
    folders: Sequence[str]  # the source's own first
    flags: Sequence[str]
    scratch: str
    package_folders: Sequence[str] = ()  # searched after the compiler's own


class Attempt(NamedTuple):
    command: str
    log: str
    read: Sequence[str]
    probed: Sequence[str]
    is_deterministic: bool = True  # whether a failure would recur, and so may be cached
    ptx: str = ""
    cubin: bytes = b""
    symbols: Sequence[str] = ()  # the entries' mangled names
