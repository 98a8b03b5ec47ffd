"""Reads and writes the files of samples.

captures/NAME/ID.json is a sample of the config NAME. The contents of its buffers are in
captures/.memory/DIGEST, which all samples share. `root` is always the project's root.
"""

import hashlib
import json
import os
import re
import zlib

from ..cache.serialization import from_json, to_json
from ..errors import BuildError
from ..util.files import entries, read_or_none, write_atomically
from .sample import FORMAT, ZEROS, Descriptor, Pointer, Sample

CAPTURES = "captures"
MEMORY = f"{CAPTURES}/.memory"
STAGING = f"{CAPTURES}/.tmp"

_DIGEST = re.compile("[0-9a-f]{64}")
_PROBE_BYTES = 1 << 16


class SampleError(BuildError):
    """A sample's file is damaged, missing or of a later format."""


def sample_folder(kernel: str) -> str:
    return f"{CAPTURES}/{kernel}"


def memory_file(digest: str) -> str:
    return f"{MEMORY}/{digest}"


def sample_files(root: str, kernel: str) -> list[str]:
    """Their paths from the root, in a fixed order. A file is never changed once it is written."""
    folder = sample_folder(kernel)
    names = entries(os.path.join(root, folder))
    return [f"{folder}/{name}" for name in names if name.endswith(".json")]


def format_sample(sample: Sample) -> bytes:
    return json.dumps({"format": FORMAT, **to_json(sample)}, separators=(",", ":")).encode() + b"\n"


def _check(sample: Sample) -> None:
    if not sample.launches or not all(map(_DIGEST.fullmatch, sample.digests())):
        raise ValueError
    for launch in sample.launches:
        for argument in sample.arguments_of(launch).values():
            pointer = argument.base if isinstance(argument, Descriptor) else argument
            if isinstance(pointer, Pointer) and not (
                0 <= pointer.offset <= sample.buffers[pointer.buffer].size
            ):
                raise ValueError


def parse_sample(path: str, content: bytes | None) -> Sample:
    """`path` is only for the message of a SampleError."""
    try:
        data = dict(json.loads(content or b""))
        if (found := data.pop("format")) > FORMAT:
            raise SampleError(
                f"{path} has format {found}, and this kernmill reads up to {FORMAT}: "
                "upgrade kernmill, or delete the file and capture again"
            )
        sample = from_json(Sample, data)
        _check(sample)
    except (LookupError, TypeError, ValueError):
        raise SampleError(
            f"{path} is not a sample, or is damaged: delete it, and run `kernmill capture` again"
        ) from None
    return sample


def read_sample(root: str, path: str) -> Sample:
    return parse_sample(path, read_or_none(os.path.join(root, path)))


def write_sample(root: str, path: str, sample: Sample) -> None:
    write_atomically(os.path.join(root, path), format_sample(sample), os.path.join(root, STAGING))


def read_memory(root: str, digest: str, size: int) -> bytes:
    """The contents of a buffer of `size` bytes, checked against their digest."""
    if digest == ZEROS:
        return bytes(size)
    stored = read_or_none(os.path.join(root, memory_file(digest))) or b""
    try:
        content = zlib.decompressobj().decompress(stored, size + 1)
    except zlib.error:
        content = b""
    if len(content) != size or hashlib.sha256(content).hexdigest() != digest:
        raise SampleError(
            f"{memory_file(digest)} is missing or damaged: "
            f"delete {CAPTURES}/, and run `kernmill capture` again"
        )
    return content


def write_memory(root: str, content: bytes | bytearray | memoryview) -> str:
    """Stores the contents of a buffer, unless they are there already. Returns their digest."""
    digest = hashlib.sha256(content).hexdigest()
    if not os.path.exists(path := os.path.join(root, memory_file(digest))):
        # Most floats barely compress, and zlib takes a second for each 30 MB of them.
        probe = content[:_PROBE_BYTES]
        level = 1 if len(zlib.compress(probe, 1)) < 0.6 * len(probe) else 0
        write_atomically(path, zlib.compress(content, level), os.path.join(root, STAGING))
    return digest
