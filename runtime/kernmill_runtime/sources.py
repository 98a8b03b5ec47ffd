"""Loads bundles from an archive, local or at a URL. Each is unpacked once, into the cache."""

import base64
import contextlib
import functools
import hashlib
import http.client
import os
import posixpath
import re
import shutil
import sys
import tarfile
import tempfile
import urllib.parse
import urllib.request
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any

from .errors import ArgumentValueError, BundleError

MAX_BYTES = 16 << 30  # unpacked
_MANIFEST = "manifest.json"
_LISTING = ".files"  # lists the unpacked files, since a cache cleaner may delete some
_CREDENTIALS = r"(?<=://)([^/?]*|[^/:?\[]*:(?!\d+/)[^@]*)@"  # a password may hold a slash
_TIMEOUT_SECONDS = 30
_CHUNK, _BAR = 1 << 18, 30
Member = tuple[str, int, Callable[[], Any]]  # its name, its size, and a function that opens it


def cache_folder() -> str:
    """The cache folder. The builder has a copy of this, since a no-op build imports no runtime."""
    if chosen := os.environ.get("KERNMILL_CACHE"):
        return os.path.abspath(os.path.expanduser(chosen))
    default = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(default), "kernmill")


def without_credentials(url: str) -> str:
    """The URL without its user, password, query and fragment, any of which may be secret."""
    return re.sub(_CREDENTIALS, "", re.split(r"[?#]", url)[0])


def _progress(name: str, done: int, total: int) -> None:
    if sys.stderr and sys.stderr.isatty():
        bar = f"[{'#' * (_BAR * done // total):<{_BAR}}] " if done <= total else ""
        sys.stderr.write(f"\r{name} {bar}{done / 1e6:,.1f} MB")
        sys.stderr.flush()


def _request(url: str) -> urllib.request.Request:
    """urllib would take credentials for a part of the host's name."""
    request = urllib.request.Request(re.sub(_CREDENTIALS, "", url))
    if found := re.search(_CREDENTIALS, url):
        token = base64.b64encode(urllib.parse.unquote_to_bytes(found[1])).decode()
        request.add_unredirected_header("Authorization", f"Basic {token}")
    return request


def _download(url: str, into: IO[bytes]) -> None:
    name = posixpath.basename(without_credentials(url))
    try:
        with urllib.request.urlopen(_request(url), timeout=_TIMEOUT_SECONDS) as response:
            total = int(response.headers.get("Content-Length") or 0)
            while into.tell() <= MAX_BYTES and (chunk := response.read(_CHUNK)):
                into.write(chunk)
                _progress(name, into.tell(), total)
    except (OSError, ValueError, http.client.HTTPException) as error:
        is_plain = isinstance(error, OSError)  # the others' messages may quote the URL
        cause = getattr(error, "reason", error) if is_plain else type(error).__name__
        raise BundleError(f"cannot fetch {without_credentials(url)}: {cause}") from None
    finally:
        if into.tell() and sys.stderr and sys.stderr.isatty():
            sys.stderr.write("\n")


@contextlib.contextmanager
def _members(file: IO[bytes]) -> Iterator[list[Member]]:
    """Lists only regular files, so that no link is ever unpacked."""
    file.seek(0)
    is_zip = file.read(2) == b"PK"
    file.seek(0)
    if is_zip:
        with zipfile.ZipFile(file) as packed:
            found = (each for each in packed.infolist() if not each.is_dir())
            yield [(e.filename, e.file_size, functools.partial(packed.open, e)) for e in found]
    else:
        with tarfile.open(fileobj=file) as tar:
            files = (each for each in tar if each.isfile())
            yield [(e.name, e.size, functools.partial(tar.extractfile, e)) for e in files]


def _unpack(file: IO[bytes], name: str, folder: str) -> None:
    """The folder of the topmost manifest is the bundle."""
    try:
        with _members(file) as members:
            paths = [posixpath.normpath(each[0]) for each in members]
            manifests = [path for path in paths if posixpath.basename(path) == _MANIFEST]
            depths = [path.count("/") for path in manifests]
            if not manifests or depths.count(min(depths)) > 1:
                raise BundleError(f"{name} holds {'several bundles' if manifests else 'no bundle'}")
            if sum(size for _, size, _ in members) > MAX_BYTES:
                raise BundleError(f"{name} unpacks to more than {MAX_BYTES >> 30} GiB")
            top = manifests[depths.index(min(depths))].removesuffix(_MANIFEST)
            for path, (_, _, opened) in zip(paths, members, strict=True):
                inside = path.removeprefix(top)
                if path.startswith(top) and inside.partition("/")[0] not in ("", ".."):
                    os.makedirs(os.path.dirname(f"{folder}/{inside}"), exist_ok=True)
                    with open(f"{folder}/{inside}", "wb") as out:
                        shutil.copyfileobj(opened(), out)
    except (BundleError, OSError):
        raise
    except Exception:  # each decompressor has errors of its own, and a Python may lack any of them
        advice = "load takes the folder that a build writes, generated/bundle, or an archive of it"
        raise BundleError(f"{name} is not a complete zip or tar archive; {advice}") from None


def _digest(file: Any, name: str, wanted: str | None) -> str:
    file.seek(0)
    found = hashlib.file_digest(file, "sha256").hexdigest()
    if wanted and found != wanted:
        raise BundleError(f"{name} has the SHA-256 {found}, and not {wanted}")
    return found


def _is_complete(folder: str) -> bool:
    try:
        with open(f"{folder}/{_LISTING}", "rb") as file:
            names = os.fsdecode(file.read()).split("\0")
    except OSError:
        return False
    return all(os.path.isfile(f"{folder}/{name}") for name in names)


def _unpack_into_cache(file: IO[bytes], name: str, folder: str) -> None:
    """The folder is renamed into place, so several processes can unpack it at once."""
    os.makedirs(cache := os.path.dirname(folder), exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=cache) as scratch:
        _unpack(file, name, fresh := f"{scratch}/bundle")
        paths = [f"{inner}/{each}" for inner, _, names in os.walk(fresh) for each in names]
        with open(f"{fresh}/{_LISTING}", "wb") as listing:
            listing.write(os.fsencode("\0".join(os.path.relpath(each, fresh) for each in paths)))
        if not _is_complete(folder):
            with contextlib.suppress(OSError):  # moves an incomplete folder away
                os.rename(folder, f"{scratch}/damaged")
            with contextlib.suppress(OSError):  # another process was first
                os.rename(fresh, folder)


def bundle_folder(source: str, sha256: str | None) -> str:
    """The bundle's folder. An archive is first downloaded and unpacked, if necessary."""
    if is_url := source.lower().startswith(("http://", "https://", "file://")):
        source, _, fragment = source.partition("#")
        sha256 = sha256 or urllib.parse.parse_qs(fragment).get("sha256", [""])[0]
        if not sha256:
            raise ArgumentValueError(
                f"loading a bundle runs its code, so {without_credentials(source)} needs sha256="
            )
    if sha256 and not re.fullmatch(r"[0-9a-f]{64}", sha256 := str(sha256).strip().lower()):
        raise ArgumentValueError("sha256 is 64 hexadecimal digits")
    if not is_url and not os.path.isfile(source):
        if sha256 and os.path.isdir(source):
            raise ArgumentValueError(f"sha256 is that of an archive, and {source} is a folder")
        return source
    name, cache = without_credentials(source) if is_url else source, f"{cache_folder()}/bundles"
    if is_url and _is_complete(f"{cache}/{sha256}"):
        return f"{cache}/{sha256}"
    try:
        with tempfile.TemporaryFile() if is_url else open(source, "rb") as file:
            if is_url:
                _download(source, file)
            folder = f"{cache}/{_digest(file, name, sha256)}"
            if not _is_complete(folder):
                _unpack_into_cache(file, name, folder)
    except OSError as error:
        raise BundleError(f"cannot unpack {name} into {cache}: {error}") from None
    return folder
