"""Messages between the build and a worker: a line of JSON, then the bytes of any files."""

import json
import os
import struct
import time
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any, NamedTuple, TypeVar

from ..cache.serialization import dumps, from_json
from .action import AnyAction, function_name

T = TypeVar("T")
_STATUS = struct.Struct("dd1600s")  # with room for 400 characters of UTF-8


class ActionRequest(NamedTuple):
    """An action in the form that can be sent. Only the worker imports its function."""

    function: str
    key: Any
    local_paths: Any
    sources: Sequence[str]
    environment: Mapping[str, str]
    activity: str
    runs_kernels: bool
    gpu: str = ""

    @classmethod
    def of(cls, action: AnyAction) -> "ActionRequest":
        given = function_name(action.function), action.key, action.local_paths, action.sources
        return cls(*given, action.environment, action.activity, action.runs_kernels, action.gpu)


@dataclass(frozen=True)
class RaisedError:
    """The error that an action's function has raised, with the fields of a BuildError."""

    message: str
    log: str = ""
    is_project_error: bool = False
    looked_at: Sequence[str] = ()
    opened: Sequence[str] = ()


def send(stream: IO[bytes], message: object, files: Mapping[str, bytes]) -> None:
    sizes = {name: len(content) for name, content in files.items()}
    stream.write(b"".join((dumps([message, sizes]), b"\n", *files.values())))
    stream.flush()


def receive(stream: IO[bytes], kind: type[T]) -> tuple[T, dict[str, bytes]]:
    """Raises EOFError if the other side has gone."""
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    message, sizes = json.loads(line)
    files = {name: stream.read(size) for name, size in sizes.items()}
    if any(len(files[name]) != size for name, size in sizes.items()):
        raise EOFError
    return from_json(kind, message), files


class WorkerStatus(NamedTuple):
    """What a worker is doing. It is kept in a file, which the build reads only when it waits."""

    activity: str
    seconds: float
    deadline: float


def write_status(descriptor: int, activity: str, seconds: float) -> None:
    """A verification calls this several times for each run of its kernel."""
    fields = _STATUS.pack(
        seconds, time.monotonic() + seconds, activity[:400].encode(errors="replace")
    )
    os.pwrite(descriptor, fields + zlib.crc32(fields).to_bytes(4), 0)


def read_status(descriptor: int) -> WorkerStatus:
    content = os.pread(descriptor, _STATUS.size + 4, 0)
    if zlib.crc32(fields := content[:-4]).to_bytes(4) != content[-4:]:  # it is being written
        return WorkerStatus("the worker", 0, float("inf"))
    seconds, deadline, activity = _STATUS.unpack(fields)
    return WorkerStatus(activity.rstrip(b"\0").decode(errors="replace"), seconds, deadline)
