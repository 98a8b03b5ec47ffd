"""Requests and replies travel as bytes, so that Dask looks into none of them."""

import io
import zlib
from collections.abc import Mapping
from typing import Any

from ..protocol import receive, send


def packed(message: Mapping[str, Any], files: Mapping[str, bytes]) -> bytes:
    send(stream := io.BytesIO(), message, files)
    return zlib.compress(stream.getvalue(), 1)


def unpacked(content: bytes) -> tuple[dict[str, Any], dict[str, bytes]]:
    return receive(io.BytesIO(zlib.decompress(content)))
