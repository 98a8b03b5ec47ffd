"""A whole bundle in memory, to merge it or to package it as a wheel or a C library."""

import io
import os
import sys
import zipfile
from collections.abc import Mapping
from typing import Any, NamedTuple

from kernmill_runtime.binaries import BinaryFile, Folder
from kernmill_runtime.cpu import cpu
from kernmill_runtime.errors import KernmillError
from kernmill_runtime.library import MANIFEST
from kernmill_runtime.manifest import format_entry, format_manifest, read_manifest
from kernmill_runtime.sources import bundle_folder
from kernmill_runtime.variant import EVIDENCE

from ..errors import BuildError
from ..model.targets import find_target
from .bundle import files_of

Entry = dict[str, Any]
_FIXED_DATE = (1980, 1, 1, 0, 0, 0)


class Contents(NamedTuple):
    kernels: dict[str, Entry]
    binaries: dict[str, bytes]  # by path; one that no variant names is dropped

    @property
    def variants(self) -> list[Entry]:
        return [variant for kernel in self.kernels.values() for variant in kernel["variants"]]

    def drop_other_platforms(self) -> int:
        """Drops the binaries of other systems and kinds of CPU, and returns how many."""
        dropped, own = 0, ("aarch64" in cpu().provides, sys.platform)
        for name, kernel in self.kernels.items():
            kept = [
                variant
                for variant in kernel["variants"]
                if find_target(variant["target"]).kind != "cpu"
                or ("aarch64" in variant["needs"], variant["needs"][0]) == own
            ]
            if not kept:
                raise BuildError(f"a package is for this platform, and {name} has no binary for it")
            dropped, kernel["variants"] = dropped + len(kernel["variants"]) - len(kept), kept
        return dropped

    def files(self) -> dict[str, bytes]:
        named = (file["path"] for file in files_of(self.variants))
        texts = {name: format_entry(name, self.kernels[name]) for name in sorted(self.kernels)}
        return {path: self.binaries[path] for path in named} | {MANIFEST: format_manifest(texts)}


def read_contents(source: str) -> Contents:
    """Reads a bundle's folder or archive. Each binary is checked against its digest."""
    if "://" not in source and not os.path.exists(source):
        raise BuildError(f"{source} does not exist")
    try:
        folder = Folder(bundle_folder(source, None))
        entries = read_manifest(os.path.join(folder.path, MANIFEST))
        contents = Contents({name: entry.parse() for name, entry in entries.items()}, {})
        for binary in (variant["binary"] for variant in contents.variants):
            if binary["evidence"] not in EVIDENCE:
                raise ValueError(f"{binary['evidence']} is not an evidence level")
            if "as_built" in binary:
                raise BuildError(f"{source} is a wheel's bundle, which needs the wheel's libraries")
        for file in files_of(contents.variants):
            binary = BinaryFile(folder, file["path"], file["sha256"])
            contents.binaries[file["path"]] = binary.load(None, lambda path, content: content)
    except KernmillError as error:
        raise BuildError(str(error)) from None
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise BuildError(f"the manifest of {source} is damaged: {error!r}") from None
    return contents


def zipped(files: Mapping[str, bytes]) -> bytes:
    """A reproducible zip archive of the files, in their order."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name, _FIXED_DATE)
            entry.external_attr = 0o100644 << 16
            writer.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return archive.getvalue()
