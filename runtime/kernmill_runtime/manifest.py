"""Reads a manifest. A kernel's entry is parsed only when that kernel is wanted."""

import gc
import json
from typing import Any

from .errors import BundleError

FORMAT = 2

# How the builder lays a manifest out: only the lines that start a kernel start with a quote.
_HEAD = b'{"format": %d, "kernels": {\n"' % FORMAT
_TAIL = b"]}\n}}\n"


def _parse(content: bytes) -> Any:
    """Parsing makes no garbage, but would set off collections that walk the whole application."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return json.loads(content)
    finally:
        if was_enabled:
            gc.enable()


def parse_entry(entry: Any) -> Any:
    return _parse(entry) if isinstance(entry, bytes) else entry


def _split(content: bytes) -> dict[str, Any]:
    pieces = (piece.partition(b'": ') for piece in content[len(_HEAD) : -4].split(b',\n"'))
    return {name.decode(): entry for name, _, entry in pieces}


def read_manifest(path: str) -> dict[str, Any]:
    """For each kernel, what `parse_entry` takes."""
    try:
        with open(path, "rb") as file:
            content = file.read()
        if content.startswith(_HEAD) and content.endswith(_TAIL):
            return _split(content)
        manifest = _parse(content)
        if (version := manifest["format"]) > FORMAT:
            raise BundleError(
                f"{path} has format {version}, and this runtime reads up to {FORMAT}; "
                "upgrade the runtime"
            )
        return dict(manifest["kernels"])
    except OSError as error:
        is_absent = isinstance(error, FileNotFoundError | NotADirectoryError)
        advice = "; load takes the folder that a build writes, generated/bundle" * is_absent
        raise BundleError(f"cannot read {path}: {error.strerror}{advice}") from None
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        raise BundleError(f"{path} is damaged: {error}") from None
