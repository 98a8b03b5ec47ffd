"""Writes and reads a manifest. A kernel's entry is parsed and checked only when it is wanted.

The first line holds the SHA-256 of each kernel's text, and one more of that list. Each kernel
then starts a line with its quoted name, and no other line starts with a quote. A manifest that
was saved in another layout is parsed whole, and its entries are checked in the written layout.
"""

import gc
from collections.abc import Mapping
from typing import Any

from .binaries import sha256_of
from .errors import BundleError
from .forks import import_module
from .programs import KEY, encoded_programs

FORMAT = 4
MANIFEST = "manifest.json"

_RELEASED_FORMAT = 3  # that of kernmill 0.1, which has no digests
_START = b'"kernels": {\n'
_END = b"\n}}\n"


def _format_as_it_is(name: str, entry: Mapping[str, Any]) -> bytes:
    encode = import_module("json").JSONEncoder(sort_keys=True).encode
    head = encode({key: value for key, value in entry.items() if key not in ("variants", KEY)})
    rows = ",\n".join(map(encode, entry["variants"]))
    programs = f', "{KEY}": {encode(entry[KEY])}' if KEY in entry else ""
    return f'{encode(name)}: {head[:-1]}{programs}, "variants": [\n{rows}\n]}}'.encode()


def format_entry(name: str, entry: Mapping[str, Any]) -> bytes:
    """One kernel's text, with a line for each variant. Equal entries give equal bytes.

    Its programs are compiled here, so they always belong to the rest of the text.
    """
    plain = import_module("json").loads(_format_as_it_is(name, entry).partition(b": ")[2])
    return _format_as_it_is(name, plain | {KEY: encoded_programs(plain)})


def _format_digests(version: int, digests: Mapping[str, str]) -> bytes:
    """The part of the first line that the manifest's own `sha256` covers."""
    listed = ", ".join(f'"{name}": "{digest}"' for name, digest in sorted(digests.items()))
    return f'"format": {version}, "digests": {{{listed}}}'.encode()


def format_manifest(texts: Mapping[str, bytes]) -> bytes:
    """The whole file, from what `format_entry` gave for each kernel."""
    head = _format_digests(FORMAT, {name: sha256_of(text) for name, text in texts.items()})
    kernels = b",\n".join(texts.values())
    return b'{%s, "sha256": "%s", %s%s%s' % (head, sha256_of(head).encode(), _START, kernels, _END)


def _parse(content: bytes | memoryview) -> Any:
    """Pauses the garbage collector, which would scan the whole application and find nothing."""
    if was_enabled := gc.isenabled():  # else another thread may be about to enable it again
        gc.disable()
    try:
        return import_module("json").loads(bytes(content))
    finally:
        if was_enabled:
            gc.enable()


def _changed(path: str, change: str) -> BundleError:
    return BundleError(
        f"{path} was changed after it was written: {change}. Build or copy the bundle again"
    )


class KernelEntry:
    """One kernel of a manifest, as its text or, if the whole file had to be parsed, its value."""

    def __init__(self, path: str, name: str, content: Any, digest: str | None) -> None:
        self._path = path
        self._name = name
        self._content = content
        self._digest = digest

    def _state(self) -> tuple[Any, ...]:
        content = self._content
        if isinstance(content, memoryview):
            content = content.tobytes()
        return self._path, self._name, content, self._digest

    def __eq__(self, other: object) -> bool:
        return isinstance(other, KernelEntry) and self._state() == other._state()

    def __reduce__(self) -> tuple[Any, ...]:
        return KernelEntry, self._state()

    def parse(self) -> Any:
        """Raises BundleError unless the entry is the one that was written."""
        entry = self._content
        is_intact = self._digest is None  # format 3 has no digests
        if isinstance(entry, memoryview | bytes):
            is_intact = is_intact or sha256_of(entry) == self._digest
            entry = _parse(entry[len(f'"{self._name}": '.encode()) :])
        if not is_intact and sha256_of(_format_as_it_is(self._name, entry)) != self._digest:
            raise _changed(self._path, f"the entry for {self._name} does not match its SHA-256")
        if self._digest is None:
            entry.pop(KEY, None)  # the engine trusts a program, so it gets none without a digest
            # Builds of format 3 did not check that a programmatic dependent launch is safe.
            for variant in entry["variants"]:
                for launch in variant["launches"]:
                    launch.pop("starts_early", None)
        return entry


def _split(content: bytes) -> dict[str, Any]:
    """The manifest with each kernel as text. Raises ValueError if it has another layout.

    The texts are views, since a copy costs a page fault for every few variants.
    """
    start, last = content.find(b"\n") + 1, len(content) - len(_END)
    if not content.endswith(_START, 0, start) or not content.endswith(b"]}" + _END):
        raise ValueError("the first or the last line is not as it was written")
    manifest: dict[str, Any] = _parse(content[:start] + b"}}")
    while start < last:
        end = found if (found := content.find(b',\n"', start)) >= 0 else last
        name = content[start + 1 : content.index(b'": ', start, end)].decode()
        manifest["kernels"][name] = memoryview(content)[start:end]
        start = end + 2
    if manifest.get("digests", manifest["kernels"]).keys() != manifest["kernels"].keys():
        raise ValueError("the lines that start with a quote are not the kernels")
    return manifest


def _checked_digests(path: str, manifest: Mapping[str, Any]) -> Mapping[str, str]:
    """The SHA-256 of each kernel, after checking that these are the kernels that were written."""
    if manifest["format"] == _RELEASED_FORMAT and "digests" not in manifest:
        return {}
    digests: Mapping[str, str] = manifest.get("digests", {})
    if sha256_of(_format_digests(manifest["format"], digests)) != manifest.get("sha256"):
        raise _changed(path, "its format and its list of kernels do not match its SHA-256")
    names = manifest["kernels"].keys()
    changes = [f"the kernel {name} was removed" for name in sorted(digests.keys() - names)]
    changes += [f"the kernel {name} was added" for name in sorted(names - digests.keys())]
    if changes:
        raise _changed(path, ", and ".join(changes))
    return digests


def read_manifest(path: str) -> dict[str, KernelEntry]:
    try:
        with open(path, "rb") as file:
            content = file.read()
        try:
            manifest = _split(content)
        except ValueError:
            manifest = _parse(content)
        if (version := manifest["format"]) > FORMAT:
            raise BundleError(
                f"{path} has format {version}, and this runtime reads up to {FORMAT}; "
                "upgrade the runtime"
            )
        if version < _RELEASED_FORMAT:
            raise BundleError(f"{path} has the unsupported format {version}; build it again")
        digests, kernels = _checked_digests(path, manifest), manifest["kernels"]
        return {
            name: KernelEntry(path, name, each, digests.get(name)) for name, each in kernels.items()
        }
    except OSError as error:
        is_absent = isinstance(error, FileNotFoundError | NotADirectoryError)
        advice = "; load takes the folder that a build writes, generated/bundle"
        raise BundleError(
            f"cannot read {path}: {error.strerror}{advice if is_absent else ''}"
        ) from None
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise BundleError(f"{path} is damaged: {error}") from None
