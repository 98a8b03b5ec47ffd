"""Reads and writes the files of a remote cache: in a folder, or through fsspec."""

import base64
import contextlib
import os
from typing import Any
from urllib.parse import parse_qsl, unquote

from ...util.files import write_atomically
from ..remote_address import WEB, RemoteAddress
from .transfers import MAX_THREADS

_SECONDS = 5  # for a connection, or for the next bytes


class _LocalFolder:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def read(self, path: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError), open(f"{self._folder}/{path}", "rb") as file:
            return file.read()
        return None

    def write(self, path: str, content: bytes) -> None:
        write_atomically(f"{self._folder}/{path}", content, f"{self._folder}/tmp")


def _options(address: RemoteAddress) -> dict[str, Any]:
    user, _, password = map(unquote, address.credentials.partition(":"))
    if address.scheme in WEB:
        token = base64.b64encode(f"{user}:{password}".encode()).decode()
        headers = {"Authorization": f"Basic {token}"} if address.credentials else {}
        return {"client_kwargs": {"headers": headers, "trust_env": True}}
    options: dict[str, Any] = dict(parse_qsl(address.query))
    if address.scheme in ("s3", "s3a"):
        limits = {"connect_timeout": _SECONDS, "read_timeout": _SECONDS}
        limits["max_pool_connections"] = MAX_THREADS
        options["config_kwargs"] = limits | {"retries": {"total_max_attempts": 1}}
        options["max_concurrency"] = 1  # or each read first asks for the file's size
        options |= {"key": user, "secret": password} if address.credentials else {}
        options |= {"anon": options["anon"].lower() in ("1", "true")} if "anon" in options else {}
    elif address.credentials:
        options |= {"username": user, "password": password}
    return options


class _Fsspec:
    def __init__(self, address: RemoteAddress) -> None:
        import fsspec

        self._system, root = fsspec.url_to_fs(address.shown, **_options(address))
        self._root = root.rstrip("/")
        self._query = f"?{address.query}" if address.query and address.scheme in WEB else ""
        self._has_folders = address.scheme not in ("s3", "s3a", "gs", "gcs", "az", "abfs")

    def read(self, path: str) -> bytes | None:
        try:
            return bytes(self._system.cat_file(f"{self._root}/{path}{self._query}"))
        except FileNotFoundError as error:
            answer = getattr(error.__cause__, "response", None)
            if isinstance(answer, dict) and answer.get("Error", {}).get("Code") == "NoSuchBucket":
                raise
        return None

    def write(self, path: str, content: bytes) -> None:
        if self._has_folders:
            self._system.makedirs(os.path.dirname(f"{self._root}/{path}"), exist_ok=True)
        self._system.pipe_file(f"{self._root}/{path}", content)


RemoteFilesystem = _LocalFolder | _Fsspec  # `read` returns None if there is no such file


def open_filesystem(address: RemoteAddress) -> RemoteFilesystem:
    if address.scheme != "file":
        return _Fsspec(address)
    if not address.is_writable:
        os.stat(address.location)
    return _LocalFolder(address.location)


def describe_error(error: Exception) -> str:
    """Completes "the cache ...". A library's own message may quote a secret, so none is used."""
    if isinstance(error, ImportError):
        return "needs a package that is missing (for S3 and HTTP: pip install 'kernmill[remote]')"
    if isinstance(status := getattr(error, "status", None), int):
        return f"answers with the status {status}"
    if isinstance(error, ValueError) and str(error).startswith("Protocol not known"):
        return "has a protocol that fsspec does not know"
    if isinstance(error, PermissionError):
        return "refuses access"
    if isinstance(error, FileNotFoundError):
        return "does not exist"
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return f"fails: {os.strerror(error.errno)}"
    return f"fails with {type(error).__name__}"
