"""Vendors the shared libraries that manylinux does not promise, such as OpenMP's."""

import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from ...errors import BuildError, MissingToolError
from ...util.files import digest
from ..contents import Contents
from .manylinux import libraries_to_vendor


def _run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise BuildError(f"{os.path.basename(command[0])} failed: {done.stderr.strip()}")
    return done.stdout


class _VendoredLibraries:
    """Each copy has its digest in its name, so that it cannot clash with another package's."""

    def __init__(self, scratch: str) -> None:
        self.files: dict[str, bytes] = {}
        self._scratch = Path(scratch)
        self._names: dict[str, str] = {}  # by the original's path

    def _copy(self, original: str, name: str) -> str:
        if original not in self._names:
            content, (stem, _, ending) = Path(original).read_bytes(), name.partition(".so")
            self._names[original] = own = f"{stem}-{digest(content)[:8]}.so{ending}"
            self.files[own] = self.patched(content, "$ORIGIN", own, original)
        return self._names[original]

    def patched(self, content: bytes, search: str, name: str = "", original: str = "") -> bytes:
        folders = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
        if not (patchelf := shutil.which("patchelf", path=folders)):
            raise MissingToolError(
                "bundling a library into a wheel needs patchelf", "pip install patchelf"
            )
        (path := self._scratch / digest(content)).write_bytes(content)
        found = dict(re.findall(r"(?m)^\s*(\S+) => (/.*) \(0x", _run("ldd", original or path)))
        for needed in libraries_to_vendor(content):
            if needed not in found:
                raise BuildError(f"a kernel needs {needed}, which this machine does not have")
            _run(patchelf, "--replace-needed", needed, self._copy(found[needed], needed), path)
        _run(patchelf, "--set-rpath", search, path)
        if name:
            _run(patchelf, "--set-soname", name, path)
        return path.read_bytes()


def vendor(contents: Contents, search: str) -> dict[str, bytes]:
    """Returns the libraries by name, and makes the bundle's binaries look for them at `search`."""
    with tempfile.TemporaryDirectory() as scratch:
        copies = _VendoredLibraries(scratch)
        for binary in (variant["binary"] for variant in contents.variants):
            path = binary["path"]
            if path.endswith(".so") and libraries_to_vendor(contents.binaries[path]):
                contents.binaries[path] = copies.patched(contents.binaries[path], search)
                binary |= {"as_built": binary["sha256"], "sha256": digest(contents.binaries[path])}
    return copies.files
