"""Messages between the scheduler and a worker: a line of JSON, then the bytes of any files."""

import json
import os
import time
from collections.abc import Mapping
from typing import IO, Any

_NOTICE_BYTES = 2560  # holds 400 characters however JSON escapes them


def send(stream: IO[bytes], message: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
    sizes = {name: len(content) for name, content in files.items()}
    stream.write(b"".join((json.dumps([message, sizes]).encode(), b"\n", *files.values())))
    stream.flush()


def receive(stream: IO[bytes]) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Raises EOFError if the other side has gone."""
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    message, sizes = json.loads(line)
    files = {name: stream.read(size) for name, size in sizes.items()}
    if any(len(files[name]) != size for name, size in sizes.items()):
        raise EOFError
    return message, files


def post_notice(board: int, activity: str, seconds: float) -> None:
    """A notice lies in a file, so that it costs the scheduler nothing until something is wrong."""
    notice = json.dumps([activity[:400], seconds, time.monotonic() + seconds])
    os.pwrite(board, notice.encode().ljust(_NOTICE_BYTES), 0)


def read_notice(board: int) -> tuple[str, float, float]:
    """The activity, its allowance and its deadline."""
    try:
        activity, seconds, deadline = json.loads(os.pread(board, _NOTICE_BYTES, 0))
    except ValueError:  # caught in mid-write
        return "the worker", 0, float("inf")
    return activity, seconds, deadline
