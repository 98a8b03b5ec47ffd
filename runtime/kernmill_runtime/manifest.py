"""Reads a manifest. A kernel's entry is parsed only when that kernel is wanted."""

import contextlib
import gc
import importlib
import types
from typing import Any

from .errors import BundleError

FORMAT = 3

# How the builder lays a manifest out: only the lines that start a kernel start with a quote.
_HEAD = b'{"format": %d, "kernels": {\n"' % FORMAT
_TAIL = b"]}\n}}\n"
_HOOKS = types.SimpleNamespace(
    strict=True,
    object_hook=None,
    object_pairs_hook=None,
    parse_float=float,
    parse_int=int,
    parse_constant=float,
)


def _loads(text: str) -> Any:
    """Importing `json` is a fifth of a first call, so its scanner is tried alone."""
    with contextlib.suppress(Exception):  # `json` then says what is wrong, if anything is
        value, end = importlib.import_module("_json").make_scanner(_HOOKS)(text, 0)
        if end == len(text):
            return value
    return importlib.import_module("json").loads(text)


def _parse(content: bytes | memoryview) -> Any:
    """Parsing makes no garbage, but would set off collections that walk the whole application."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return _loads(str(content, "utf-8").removeprefix("\ufeff"))
    finally:
        if was_enabled:
            gc.enable()


def parse_entry(entry: Any) -> Any:
    return _parse(entry) if isinstance(entry, memoryview) else entry


def _split(content: bytes) -> dict[str, Any]:
    """Into views, since a copy costs a page fault for every few variants."""
    entries, start, last = {}, len(_HEAD), len(content) - len(b"\n}}\n")
    while start < last:
        end = found if (found := content.find(b',\n"', start)) >= 0 else last
        colon = content.index(b'": ', start, end)
        entries[content[start:colon].decode()] = memoryview(content)[colon + 3 : end]
        start = end + 3
    return entries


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
