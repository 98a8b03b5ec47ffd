"""Digests, stat signatures and atomic writes."""

import contextlib
import hashlib
import itertools
import json
import operator
import os
import shutil
import zlib
from typing import Any

Signature = tuple[int, int, int, int]

# A path's state is a digest if it was read, and else one of these.
PRESENT = "present"
ABSENT = "absent"

# ctime is what makes this safe: no program can set it, and every write moves it.
signature_of = operator.attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino")

_serials = itertools.count()
_PROCESS = os.urandom(6).hex()  # process ids repeat across containers that share a store


def signature(path: str) -> Signature | None:
    try:
        found: Signature = signature_of(os.stat(path))
    except OSError:
        return None
    return found


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def canonical(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def digest_json(value: Any) -> str:
    return digest(canonical(value))


def read_or_none(path: str) -> bytes | None:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return None


def seal(value: Any) -> bytes:
    """JSON behind a checksum, so that `unseal` can tell damage."""
    body = canonical(value)
    return b"%08x" % zlib.crc32(body) + body


def unseal(content: bytes | None) -> Any:
    """The sealed value, or None if it is missing or damaged."""
    if not content or content[:8] != b"%08x" % zlib.crc32(content[8:]) or not content[8:]:
        return None
    return json.loads(content[8:])


def remove(path: str) -> None:
    """Removes a file or a tree, if it is there. Links are removed, never followed."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        else:
            os.unlink(path)


def entries(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def write_atomically(path: str, content: bytes, staging: str, hidden: bool = False) -> None:
    """`staging` is a folder on the same file system, where a killed writer's file is harmless."""
    temporary = f"{staging}/{'.' if hidden else ''}{_PROCESS}-{next(_serials)}"
    try:
        try:
            file = open(temporary, "wb")
        except FileNotFoundError:
            os.makedirs(staging, exist_ok=True)
            file = open(temporary, "wb")
        with file:
            file.write(content)
        try:
            os.replace(temporary, path)
        except (FileNotFoundError, IsADirectoryError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            if os.path.isdir(path):
                remove(path)
            os.replace(temporary, path)
    except OSError as error:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise OSError(error.errno, error.strerror, path) from None
