"""`kernmill merge`: makes one bundle of several, such as those of a CPU job and a GPU job."""

import os
import re
import zipfile
import zlib
from collections.abc import Collection, Sequence

from kernmill_runtime.library import MANIFEST

from ..cache.recognition import is_bundled_binary, is_manifest, is_named_like_a_binary
from ..errors import BuildError
from ..select.untuned_order import evidence_level, in_untuned_order
from ..util.files import digest, digest_json, entries, write_atomically
from ..util.text import count
from .bundle import is_in_use
from .contents import Contents, Entry, read_contents, zipped

_UNFINISHED = re.compile(r"\.[0-9a-f]{12}-\d+")  # a file that `write_atomically` was writing
_SIGNATURE_KEYS = ("arguments", "sizes", "requires", "options")
_TABLE_KEYS = ("device", "types", "options")  # those of a captured kernel have only the first


def _comparable(variant: Entry) -> Entry:
    """A variant's entry without what may differ between builds: its evidence and its order.

    It also lacks the fields that manifests of format 3 did not have, or had not checked.
    """
    launches = [each | {"starts_early": None} for each in variant["launches"]]
    binary = variant["binary"]["sha256"]
    return variant | {"order": None, "binary": binary, "cuda": None, "launches": launches}


class _MergedKernel:
    def __init__(self, name: str, first: Entry, source: str) -> None:
        self._name, self._first, self._source = name, first, source
        self._variants: dict[str, tuple[Entry, str]] = {}
        self._tables: dict[str, tuple[Entry, str]] = {}
        self._origins: dict[tuple[str, ...], Entry] = {}
        self._parts: Entry = {}  # of a captured function, by fingerprint

    def _conflict(self, what: str, sources: Sequence[str]) -> BuildError:
        return BuildError(f"{self._name}: {' and '.join(sources)} have different {what}")

    def add(self, entry: Entry, source: str) -> None:
        for key in _SIGNATURE_KEYS:
            if entry[key] != self._first[key]:
                raise self._conflict(f"`{key}`", [self._source, source])
        self._parts |= entry.get("captured", {}).get("parts", {})
        for variant in entry["variants"]:
            known, origin = self._variants.setdefault(variant["id"], (variant, source))
            if _comparable(known) != _comparable(variant):
                is_same = known["binary"]["sha256"] == variant["binary"]["sha256"]
                what = "guards or launches" if is_same else "binaries"
                if known.get("captured") != variant.get("captured"):
                    what = "versions of the function"
                raise self._conflict(f"{what} for {variant['id']}", [origin, source])
            self._variants[variant["id"]] = max(known, variant, key=evidence_level), origin
        for each in entry["origins"]:
            self._origins[each["implementation"], each["target"], digest_json(each)] = each
        for table in entry["dispatch"]:
            key = repr([table.get(each) for each in _TABLE_KEYS])
            known, origin = self._tables.setdefault(key, (table, source))
            if known != table:
                raise self._conflict(f"tuned tables for {table['device']}", [origin, source])

    def merged(self) -> Entry:
        variants = sorted((each for each, _ in self._variants.values()), key=lambda v: v["id"])
        tables = [table for _, (table, _) in sorted(self._tables.items())]
        captured = self._first.get("captured")
        return self._first | {
            **({"captured": captured | {"parts": self._parts}} if captured else {}),
            "dispatch": tables,
            "origins": [self._origins[key] for key in sorted(self._origins)],
            "variants": in_untuned_order(variants),
        }


def merge(sources: Sequence[str]) -> Contents:
    kernels: dict[str, _MergedKernel] = {}
    binaries: dict[str, bytes] = {}
    for source in sources:
        contents = read_contents(source)
        for name, entry in contents.kernels.items():
            kernels.setdefault(name, _MergedKernel(name, entry, source)).add(entry, source)
        binaries |= contents.binaries  # a path has its file's digest in it
    return Contents({name: kernel.merged() for name, kernel in kernels.items()}, binaries)


def _own_files(folder: str) -> set[str]:
    """The binaries in a bundle's folder, and the files that a killed merge had begun."""
    own = set(filter(_UNFINISHED.fullmatch, entries(folder)))
    for top in (name for name in entries(folder) if not os.path.islink(f"{folder}/{name}")):
        paths = (f"{top}/{name}" for name in entries(f"{folder}/{top}"))
        own.update(path for path in paths if is_bundled_binary(f"{folder}/{path}"))
    return own


def _has_nothing_else(folder: str, own: Collection[str]) -> bool:
    for name in entries(folder):
        if os.path.isdir(path := f"{folder}/{name}") and not os.path.islink(path):
            if any(f"{name}/{inner}" not in own for inner in entries(path)):
                return False
        elif name not in own:
            return False
    return os.path.isdir(folder) or not os.path.lexists(folder)


def _write_folder(folder: str, contents: Contents) -> None:
    """The manifest comes last, so a bundle that was there stays whole until then."""
    own, files = _own_files(folder), contents.files()
    if os.path.isfile(f"{folder}/{MANIFEST}"):
        read_contents(folder)  # fails if the manifest.json is another tool's
    elif not _has_nothing_else(folder, own):
        raise BuildError(f"{folder} is neither empty nor a bundle, so nothing was written")
    for path, content in files.items():
        write_atomically(f"{folder}/{path}", content, folder, hidden=True)
    if not is_in_use(folder):  # else they are left for a later merge
        for path in own - files.keys():
            os.unlink(f"{folder}/{path}")


def _holds_only_a_bundle(path: str) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            others = set(archive.namelist()) - {MANIFEST}
            return all(map(is_named_like_a_binary, others)) and is_manifest(archive.read(MANIFEST))
    except (KeyError, RuntimeError, zipfile.BadZipFile, zlib.error):
        return False


def _write_zip(path: str, contents: Contents) -> str:
    """Returns the archive's SHA-256."""
    if os.path.isdir(path):
        raise BuildError(f"{path} is a folder, so nothing was written")
    if os.path.exists(path) and os.path.getsize(path) and not _holds_only_a_bundle(path):
        raise BuildError(f"{path} holds something other than a bundle, so nothing was written")
    archive, full = zipped(dict(sorted(contents.files().items()))), os.path.realpath(path)
    write_atomically(full, archive, os.path.dirname(full), hidden=True)
    return digest(archive)


def merge_into(output: str, bundles: Sequence[str]) -> str:
    """Writes the merged bundle, and returns a line that describes it."""
    if not output or re.search(r"\.(tar|tgz|gz|bz2|xz|zst|whl)$", output):
        raise BuildError("-o names a folder, or a file ending in .zip")
    contents, suffix = merge(bundles), ""
    if output.lower().endswith(".zip"):
        suffix = f", whose SHA-256 is {_write_zip(output, contents)}"
    else:
        _write_folder(output, contents)
    variants = count(len(contents.variants), "variant")
    return f"{count(len(contents.kernels), 'kernel')} with {variants} in {output}{suffix}"
