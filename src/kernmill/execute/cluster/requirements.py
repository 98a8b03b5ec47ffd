"""What an action demands of a worker, and whether a worker meets it."""

import functools
import importlib
import os
import platform
import re
from collections.abc import Mapping
from typing import NamedTuple

from ...cache.serialization import dumps
from ...cache.snapshot import ABSENT, PRESENT
from ...util.files import digest, digest_json, read_or_none
from ...util.machine import cpu_identity
from ..action import AnyAction
from ..delegate import Setting
from ..runner import package_sources
from .paths import Paths, is_installed_path, shown

_SCRIPT_BYTES = 1 << 16
_OF_REFERENCES = ("numpy", "ml_dtypes")


class Requirements(NamedTuple):
    code: Mapping[str, str]  # the digest of each package's sources
    versions: Mapping[str, str]  # of Python and of distributions
    files: Mapping[str, str]  # the state of each installed file, by portable path
    cpu: str | None  # its identity, if the action builds for this very CPU


@functools.cache
def _version(name: str) -> str:
    if name == "Python":
        return platform.python_version()
    import importlib.metadata

    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return "none"


def _code(package: str) -> str | None:
    try:
        sources = package_sources(importlib.import_module(package))
    except ImportError:
        return None
    return digest_json([digest(read_or_none(path) or b"") for path in sources])


def _is_for_this_cpu(action: AnyAction, paths: Paths) -> bool:
    """The flag may also stand in a response file or a wrapper script."""
    texts = [dumps([action.key, action.local_paths])]
    for tool in map(paths.full, action.tools):
        if os.path.isfile(tool) and os.path.getsize(tool) <= _SCRIPT_BYTES:
            texts.append(read_or_none(tool) or b"")
    return any(re.search(rb"(arch|cpu|tune)=native", text) for text in texts)


def requirements_of(action: AnyAction, setting: Setting, paths: Paths) -> Requirements:
    files = {**dict.fromkeys(action.tools, ""), **setting.toolchain}
    portable = {paths.portable(path): state for path, state in files.items()}
    names = ("Python", *_OF_REFERENCES) if action.runs_kernels else ()
    return Requirements(
        setting.code,
        {name: _version(name) for name in names},
        {p: paths.state(p, state) for p, state in portable.items() if is_installed_path(p)},
        cpu_identity() if _is_for_this_cpu(action, paths) else None,
    )


def difference(path: str, here: str, there: str) -> str:
    """Completes "the worker ..."."""
    if there == ABSENT:
        return f"has no {shown(path)}"
    return (
        f"has {shown(path)}, unlike this machine"
        if here == ABSENT
        else f"has another {shown(path)}"
    )


def shortcoming(requirements: Requirements, paths: Paths) -> str | None:
    """On a worker. Completes "the worker ..."."""
    for package, wanted in requirements.code.items():
        if _code(package) != wanted:
            return f"has another version of {package}"
    for name, wanted in requirements.versions.items():
        if _version(name) != wanted:
            return f"has {name} {_version(name)}, and not {wanted}"
    # A program that differs says more than a file that lies beside it.
    for path, wanted in sorted(requirements.files.items(), key=lambda f: f[1] in (ABSENT, PRESENT)):
        if (found := paths.state(path, wanted)) != wanted:
            return difference(path, wanted, found)
    if requirements.cpu not in (None, cpu_identity()):
        return "has another CPU, which `native` in the flags would build for"
    return None
