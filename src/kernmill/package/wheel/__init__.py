"""`wheel`: the bundle and its own copy of the runtime, as a package that needs NumPy alone."""

import base64
import hashlib
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import kernmill_runtime
from kernmill_runtime.variant import EVIDENCE

from ... import __version__
from ...cache.outputs import Outputs
from ...errors import BuildError
from ...model.project import BUNDLE, DIST
from ...util.text import count
from ..contents import Contents, read_contents, zipped
from ..metadata import Metadata, read_metadata
from ..packages import begin_package, finish_package
from . import package
from .libraries import vendor
from .manylinux import platform_tag

_EXTENSION = "_native.abi3.so"


class Patched(NamedTuple):
    """A binary that has been pointed at the wheel's own libraries."""

    kernel: str
    variant: str
    path: str  # in the package
    content: bytes
    sha256: str
    as_built: str  # its digest before that


# Returns each binary's evidence, given the libraries by their paths in the package.
Verifier = Callable[[Sequence[Patched], Mapping[str, bytes]], Sequence[str]]


def _verify_again(contents: Contents, libraries: Mapping[str, bytes], verify: Verifier) -> int:
    """Verifies the patched binaries. Returns how many now have weaker evidence."""
    entries, patched = [], []
    for kernel, entry in contents.kernels.items():
        for variant in (each for each in entry["variants"] if "as_built" in each["binary"]):
            entries.append(binary := variant["binary"])
            file = f"{package.BUNDLE}/{binary['path']}", contents.binaries[binary["path"]]
            digests = binary["sha256"], binary["as_built"]
            patched.append(Patched(kernel, variant["id"], *file, *digests))
    placed = {f"{package.LIBRARIES}/{name}": content for name, content in libraries.items()}
    weakened = 0
    for binary, evidence in zip(entries, verify(patched, placed) if patched else (), strict=True):
        weakened += EVIDENCE.index(evidence) < EVIDENCE.index(binary["evidence"])
        binary["evidence"] = evidence
    return weakened


def _runtime() -> dict[str, bytes]:
    top = Path(kernmill_runtime.__file__).parent
    paths = [*top.rglob("*.py"), *top.glob(_EXTENSION)]
    return {path.relative_to(top).as_posix(): path.read_bytes() for path in paths}


def _with_records(files: Mapping[str, bytes], about: Metadata, tag: str) -> dict[str, bytes]:
    folder = f"{about.package}-{about.version}.dist-info"
    wheel = f"Wheel-Version: 1.0\nGenerator: kernmill {__version__}\nRoot-Is-Purelib: false\n"
    whole = dict(sorted(files.items()))
    whole[f"{folder}/METADATA"] = about.text().encode()
    whole[f"{folder}/WHEEL"] = f"{wheel}Tag: {tag}\n".encode()
    rows = []
    for name, content in whole.items():
        encoded = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        rows.append(f"{name},sha256={encoded},{len(content)}\n")
    return whole | {f"{folder}/RECORD": "".join([*rows, f"{folder}/RECORD,,\n"]).encode()}


def write_wheel(
    root: str, verify: Verifier, name: str | None, version: str | None, source: str | None
) -> str:
    """Packages the project's bundle, or the one at `source`. Returns a message for the user."""
    if sys.platform != "linux":
        raise BuildError("wheels are written only on Linux")
    about = read_metadata(root, name, version)
    contents = read_contents(source or f"{root}/{BUNDLE}")
    if not contents.kernels:
        raise BuildError("the bundle has no kernel to put into a wheel")
    dropped, runtime = contents.drop_other_platforms(), _runtime()
    libraries = vendor(contents, f"$ORIGIN/../../{package.LIBRARIES}")
    weakened = _verify_again(contents, libraries, verify)
    files = package.sources(contents.kernels, about)
    parts = {
        package.RUNTIME: runtime,
        package.BUNDLE: contents.files(),
        package.LIBRARIES: libraries,
    }
    files |= {f"{top}/{path}": data for top, own in parts.items() for path, data in own.items()}
    python = "cp311-abi3" if _EXTENSION in runtime else "py3-none"
    linked = [*libraries.values(), *(data for path, data in files.items() if path.endswith(".so"))]
    tag = f"{python}-{platform_tag(linked)}"
    inside = {f"{about.package}/{path}": content for path, content in files.items()}
    outputs, path = Outputs(root), f"{DIST}/{about.package}-{about.version}-{tag}.whl"
    begin_package(outputs, DIST)
    outputs.ensure(path, zipped(_with_records(inside, about, tag)))
    for other in (f"{DIST}/{each}" for each in outputs.entries(DIST) if each.endswith(".whl")):
        if other != path:
            outputs.remove(other)
    finish_package(outputs, DIST, source)
    note = f", without {count(dropped, 'variant')} for other platforms" if dropped else ""
    if weakened:
        note += (
            f"\nnote on {count(weakened, 'variant')}: patched for the wheel's own libraries, and "
            "with less evidence for that, since this project and machine cannot run them again"
        )
    return f"wrote {path} ({os.path.getsize(outputs.full(path)):,} bytes){note}"
