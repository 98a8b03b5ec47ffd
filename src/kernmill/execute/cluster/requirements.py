"""What an action requires of a worker, and whether a worker meets it."""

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
from ..runner import package_sources
from .messages import ClientEnvironment
from .paths import PortablePaths, is_installed_path, shown

_SCRIPT_BYTES = 1 << 16
_USED_BY_REFERENCES = ("numpy", "ml_dtypes")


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


def _code_digest(package: str) -> str | None:
    try:
        sources = package_sources(importlib.import_module(package))
    except ImportError:
        return None
    return digest_json([digest(read_or_none(path) or b"") for path in sources])


def _is_for_this_cpu(action: AnyAction, paths: PortablePaths) -> bool:
    """Looks for -march=native and its kin, also in response files and wrapper scripts."""
    texts = [dumps([action.key, action.local_paths])]
    for tool in map(paths.full, action.tools):
        if os.path.isfile(tool) and os.path.getsize(tool) <= _SCRIPT_BYTES:
            texts.append(read_or_none(tool) or b"")
    return any(re.search(rb"(arch|cpu|tune)=native", text) for text in texts)


def requirements_of(
    action: AnyAction, client: ClientEnvironment, paths: PortablePaths
) -> Requirements:
    files = {**dict.fromkeys(action.tools, ""), **client.toolchain}
    portable = {paths.portable(path): state for path, state in files.items()}
    names = ("Python", *_USED_BY_REFERENCES) if action.runs_kernels else ()
    return Requirements(
        client.code,
        {name: _version(name) for name in names},
        {p: paths.state(p, state) for p, state in portable.items() if is_installed_path(p)},
        cpu_identity() if _is_for_this_cpu(action, paths) else None,
    )


def describe_difference(path: str, here: str, there: str) -> str:
    """Completes "the worker ..."."""
    if there == ABSENT:
        return f"has no {shown(path)}"
    return (
        f"has {shown(path)}, unlike this machine"
        if here == ABSENT
        else f"has another {shown(path)}"
    )


def unmet_requirement(requirements: Requirements, paths: PortablePaths) -> str | None:
    """Runs on a worker. The result completes "the worker ..."."""
    for package, wanted in requirements.code.items():
        if _code_digest(package) != wanted:
            return f"has another version of {package}"
    for name, wanted in requirements.versions.items():
        if _version(name) != wanted:
            return f"has {name} {_version(name)}, and not {wanted}"
    # Files whose contents count come first, since they make the more useful message.
    for path, wanted in sorted(requirements.files.items(), key=lambda f: f[1] in (ABSENT, PRESENT)):
        if (found := paths.state(path, wanted)) != wanted:
            return describe_difference(path, wanted, found)
    if requirements.cpu not in (None, cpu_identity()):
        return "has another CPU, which `native` in the flags would build for"
    return None
