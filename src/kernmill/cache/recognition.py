"""Tells kernmill's output from a user's files by their names and contents.

That is needed where the journal does not list a file: version 0.1 kept none, a journal can be
lost, and a bundle or a bench.json may have been copied into place.
"""

import json
import os
import re
import zipfile
from collections.abc import Iterator
from typing import Any

from ..model import project
from ..model.project import BUNDLE, CLIB, DIST, GENERATED, KERNEL_STATES, RETIRED
from ..util.files import digest, entries, read_or_none

_BINARY = re.compile(r".+\.([0-9a-f]{12})\.([\w.]+\.)?(so|dylib|cubin|ptx|hsaco)")
_VARIANT_FILE = re.compile(r"kernel\.[\w.]+|(render|compile|verify)\.log|.+\.(c|cc|cpp|cu|py|s|S)")
_MANIFEST_START = rb'\{"format": \d+, "(kernels": \{\n|digests": \{)'
_VARIANTS_START = rb'\{"format": 1, "kernel": "[^"]+", "variants": \[\n'
_STARTS = {
    project.MANIFEST: _MANIFEST_START,
    project.REPORT: rb'\{"format": 1, "errors": \[',
    project.JUNIT: rb'<\?xml [^>]*>\n<testsuites name="kernmill">',
    project.COMPILE_COMMANDS: rb'\[\n(\n\]\n|\{"directory": "[^\n]*", "file": "generated/)',
    project.BENCH_RESULTS: rb'\{\s*"format":\s*1,\s*"results":',
    project.REPORT_PAGE: rb"(?s)<!doctype html>.*<title>kernmill report</title>",
    project.KIT: rb"(?s)PK\x03\x04.{26}kit\.json",
}
_WRITTEN_BY_EVERY_BUILD = (
    project.MANIFEST,
    project.REPORT,
    project.JUNIT,
    project.COMPILE_COMMANDS,
)


def _starts_with(full: str, pattern: bytes) -> bool:
    if os.path.islink(full) or not os.path.isfile(full):
        return False
    with open(full, "rb") as file:
        return bool(re.match(pattern, file.read(8192)))


def is_manifest(content: bytes) -> bool:
    return bool(re.match(_MANIFEST_START, content))


def is_named_like_a_binary(name: str) -> bool:
    return bool(_BINARY.fullmatch(name))


def is_bundled_binary(full: str) -> bool:
    """Such a file has the start of its own digest in its name."""
    found = _BINARY.fullmatch(os.path.basename(full))
    if not found or os.path.islink(full) or not os.path.isfile(full):
        return False
    return digest(read_or_none(full) or b"").startswith(found[1])


def is_recognized(root: str, path: str) -> bool:
    """Whether the file shows by itself that kernmill wrote it."""
    full, (folder, name) = f"{root}/{path}", os.path.split(path)
    if path in _STARTS:
        return _starts_with(full, _STARTS[path])
    if path == project.variants_file(os.path.basename(folder)):
        return _starts_with(full, _VARIANTS_START)
    if folder == RETIRED:
        return bool(re.fullmatch("[0-9a-f]{64}", name))
    return os.path.dirname(folder) == BUNDLE and is_bundled_binary(full)


def _rows(full: str) -> Iterator[dict[str, Any]]:
    """Yields the undamaged rows of a file that has one JSON object on each line."""
    for line in (read_or_none(full) or b"").splitlines():
        try:
            row = json.loads(line.rstrip(b","))
        except ValueError:
            continue
        if isinstance(row, dict):
            yield row


def _kernel_outputs(root: str, kernel: str, reported: list[dict[str, Any]]) -> Iterator[str]:
    folder, listing = project.kernel_folder(kernel), project.variants_file(kernel)
    yield from (f"{folder}/", listing)
    rows = [row for row in reported if row.get("kernel") == kernel]
    rows += _rows(f"{root}/{project.kernel_state(kernel)}/report")
    files = {str(path) for row in rows for path in row.get("files", ())}
    built = {os.path.dirname(path) for path in files}
    listed = {f"{folder}/{row.get('id')}" for row in _rows(f"{root}/{listing}")}
    for variant in (f"{folder}/{name}" for name in entries(f"{root}/{folder}")):
        if variant in built or variant in listed:
            yield f"{variant}/"
            for name in entries(f"{root}/{variant}"):
                # `tune` and `pack` also build variants that no report has.
                is_unreported = variant not in built and _VARIANT_FILE.fullmatch(name)
                if is_unreported or f"{variant}/{name}" in files:
                    yield f"{variant}/{name}"


def _bundle_outputs(root: str) -> Iterator[str]:
    """Recognizes binaries by their names alone, since they may be damaged."""
    for folder in (f"{BUNDLE}/{name}" for name in entries(f"{root}/{BUNDLE}")):
        if names := list(filter(is_named_like_a_binary, entries(f"{root}/{folder}"))):
            yield from (f"{BUNDLE}/", f"{folder}/", *(f"{folder}/{name}" for name in names))


def _wheels(root: str) -> Iterator[str]:
    for path in (f"{DIST}/{name}" for name in entries(f"{root}/{DIST}") if name.endswith(".whl")):
        try:
            with zipfile.ZipFile(f"{root}/{path}") as wheel:
                names = [name for name in wheel.namelist() if name.endswith(".dist-info/WHEEL")]
                if names and b"\nGenerator: kernmill " in wheel.read(names[0]):
                    yield path
        except (OSError, zipfile.BadZipFile):
            continue


def _c_libraries(root: str) -> Iterator[str]:
    for name in (each[:-2] for each in entries(f"{root}/{CLIB}/src") if each.endswith(".c")):
        source = (read_or_none(f"{root}/{CLIB}/src/{name}.c") or b"").decode(errors="replace")
        if not source.startswith("/* Written by kernmill."):
            continue
        paths = [f"include/{name}.h", f"src/{name}.c", "src/images.h", f"lib/pkgconfig/{name}.pc"]
        included = r'(?m)^#include "(\w[\w/]*\.h)"'
        paths += (f"src/{each}" for each in re.findall(included, source))
        engine = "src/kernmill/engine"
        parts = (read_or_none(f"{root}/{CLIB}/{engine}/engine.h") or b"").decode(errors="replace")
        paths += (f"{engine}/{each}" for each in re.findall(included, parts))
        paths += (f"lib/cmake/{name}/{name}-config{end}.cmake" for end in ("", "-version"))
        patterns = {"src/binaries": r"\d+", "lib": rf"lib{re.escape(name)}\.(a|so(\.\d+)?)"}
        for folder, pattern in (*patterns.items(), ("src/programs", r"\d+")):
            found = entries(f"{root}/{CLIB}/{folder}")
            paths += (f"{folder}/{each}" for each in found if re.fullmatch(pattern, each))
        yield from (f"{CLIB}/{path}" for path in paths)


def earlier_output(root: str) -> list[str]:
    """What builds have left in generated/, as a journal would list it."""
    has_state = os.path.isdir(f"{root}/{KERNEL_STATES}")
    kernels = set(entries(f"{root}/{KERNEL_STATES}"))
    names = entries(f"{root}/{GENERATED}")
    kernels.update(name for name in names if is_recognized(root, project.variants_file(name)))
    if not has_state and not kernels:
        return []
    reported = list(_rows(f"{root}/{project.REPORT}"))
    found = [path for kernel in kernels for path in _kernel_outputs(root, kernel, reported)]
    found += (*_bundle_outputs(root), *_wheels(root), *_c_libraries(root))
    found += _WRITTEN_BY_EVERY_BUILD if has_state else ()
    return [path for path in found if os.path.lexists(f"{root}/{path.rstrip('/')}")]
