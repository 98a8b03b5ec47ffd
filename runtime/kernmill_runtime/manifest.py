"""Writes and reads a manifest. A kernel's entry is parsed and checked only when it is wanted.

The first line holds the SHA-256 of each kernel's text, and one more of that list. Each kernel
then starts a line with its quoted name, and no other line starts with a quote. A manifest that
was saved in another layout is parsed whole, and its entries are checked in the written layout.
"""

from collections.abc import Mapping
from typing import Any

from .binaries import sha256_of
from .entry_text import Span, format_text, parse_json, parse_lazily
from .errors import BundleError
from .programs import KEY, encoded_programs

FORMAT = 4
MANIFEST = "manifest.json"

_RELEASED_FORMAT = 3  # that of kernmill 0.1, which has no digests
_START = b'"kernels": {\n'
_END = b"\n}}\n"
_QUOTE, _COMMA = b'",'


def _named(name: str, text: bytes) -> bytes:
    return b'"%s": %s' % (name.encode(), text)


def format_entry(name: str, entry: Mapping[str, Any]) -> bytes:
    """One kernel's text. Its programs are compiled here, so they always belong to the rest."""
    as_read = parse_json(format_text({key: value for key, value in entry.items() if key != KEY}))
    return _named(name, format_text(as_read | {KEY: encoded_programs(as_read)}))


def _format_digests(version: int, digests: Mapping[str, str]) -> bytes:
    """The part of the first line that the manifest's own `sha256` covers."""
    listed = ", ".join(f'"{name}": "{digest}"' for name, digest in sorted(digests.items()))
    return f'"format": {version}, "digests": {{{listed}}}'.encode()


def format_manifest(texts: Mapping[str, bytes]) -> bytes:
    """The whole file, from what `format_entry` gave for each kernel."""
    head = _format_digests(FORMAT, {name: sha256_of(text) for name, text in texts.items()})
    kernels = b",\n".join(texts.values())
    return b'{%s, "sha256": "%s", %s%s%s' % (head, sha256_of(head).encode(), _START, kernels, _END)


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
        if isinstance(content, Span):  # without the other kernels
            content = Span(content.view.tobytes(), 0, content.end - content.start)
        return self._path, self._name, content, self._digest

    def __eq__(self, other: object) -> bool:
        return isinstance(other, KernelEntry) and self._state() == other._state()

    def __reduce__(self) -> tuple[Any, ...]:
        return KernelEntry, self._state()

    def parse(self, lazily: bool = False) -> Any:
        """Raises BundleError unless the entry is the one that was written.

        With `lazily`, its variants may be read-only mappings that parse themselves on demand.
        """
        entry = self._content
        is_intact = self._digest is None  # format 3 has no digests
        if isinstance(entry, Span):
            text = entry._replace(start=entry.start + len(_named(self._name, b"")))
            if not is_intact and (is_intact := sha256_of(entry.view) == self._digest) and lazily:
                return parse_lazily(text)
            entry = parse_json(text.view)
        if not is_intact and sha256_of(_named(self._name, format_text(entry))) != self._digest:
            raise _changed(self._path, f"the entry for {self._name} does not match its SHA-256")
        if self._digest is None:
            entry.pop(KEY, None)  # the engine trusts a program, so it gets none without a digest
            # Builds of format 3 did not check that a programmatic dependent launch is safe.
            for variant in entry["variants"]:
                for launch in variant["launches"]:
                    launch.pop("starts_early", None)
        return entry


def _split(content: bytes) -> dict[str, Any]:
    """The manifest with each kernel as text. Raises ValueError if it has another layout."""
    start, last = content.find(b"\n") + 1, len(content) - len(_END)
    if not content.endswith(_START, 0, start) or not content.endswith(b"]}" + _END):
        raise ValueError("the first or the last line is not as it was written")
    manifest: dict[str, Any] = parse_json(content[:start] + b"}}")
    while start < last:
        end = content.index(b"\n", start)  # the search for one byte is many times faster
        while end < last and content[end + 1] != _QUOTE:
            end = content.index(b"\n", end + 1)
        end = last if end >= last else end - 1
        if end < last and content[end] != _COMMA:
            raise ValueError("the kernels are not separated by commas")
        name = content[start + 1 : content.index(b'": ', start, end)].decode()
        manifest["kernels"][name] = Span(content, start, end)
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
            manifest = parse_json(content)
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
