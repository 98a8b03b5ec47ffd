"""`doctor`: what this machine can build and run, with which tools, and how to get the rest."""

import concurrent.futures
import contextlib
import os
import platform
import sys
import tempfile
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from kernmill_runtime.cpu import cpu
from kernmill_runtime.native import extension, has_stable_abi

from .. import __version__
from ..backends.interface import Backend, ToolStatus, find_backend
from ..cache.entry_points import BACKENDS, entry_point_names
from ..config.settings import read_settings
from ..errors import BuildError, MissingToolError
from ..execute.gpus import LIST_GPUS, GpuInfo
from ..execute.runner import Runner, Services
from ..model.project import Settings, cache_folder
from ..model.targets import HOST, NAMES, Target, find_target
from ..util.machine import cores
from ..util.text import say

_Gpus = Sequence[GpuInfo]


def _describe_extension() -> str:
    if extension:
        return "its C extension is there"
    if not has_stable_abi():
        return "this Python has no stable ABI for its C extension, so calls go through ctypes"
    if os.environ.get("KERNMILL_NO_EXTENSION", "0") not in ("", "0"):
        return "KERNMILL_NO_EXTENSION turns its C extension off, so calls go through ctypes"
    return (
        "its C extension is missing, so calls go through ctypes; to build it, install a C "
        "compiler and Python's headers, and then kernmill again with pip's --no-cache-dir"
    )


def _gpus(services: Services) -> tuple[_Gpus, str]:
    try:
        found = services.ask_once(LIST_GPUS)
    except BuildError as error:
        return [], f"none is used, since {error}"
    if found.trouble:
        return [], f"none is used, since {found.trouble}"
    names = [f"{gpu.model} ({gpu.architecture})" for gpu in found.gpus]
    return found.gpus, ", ".join(names) or "none"


def _targets(settings: Settings) -> dict[str, Target]:
    found = {}
    for name in settings.targets or NAMES:
        try:
            found[name] = find_target(name)
        except BuildError as error:
            say(f"ignored: {error}")
    return found


def _check_tools(backend: Backend[Any], target: Target) -> ToolStatus:
    try:
        return backend.check_tools(target)
    except MissingToolError as error:
        return ToolStatus(None, error.trouble, error.remedy)
    except BuildError as error:
        return ToolStatus(None, str(error))
    except Exception as error:  # one broken backend must not hide the others
        return ToolStatus(None, f"checking its tools failed: {error!r}")


def _how_it_runs(target: Target, status: ToolStatus, gpus: _Gpus) -> str:
    on_a_gpu = any(gpu.provides.issuperset(target.needs) for gpu in gpus)
    return "device" if target.runs_on_this_cpu or on_a_gpu else status.stand_in or "no"


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()


def _remarks(status: ToolStatus) -> Iterator[str]:
    for each in (status, *status.others):
        if each is not status and each.tool:
            yield each.tool
        if each.trouble:
            yield each.trouble
        if each.remedy:
            yield f"  install it with: {each.remedy}"


def _details(statuses: Mapping[str, ToolStatus]) -> Iterator[str]:
    """The remarks on a backend's tools. Targets with the same remarks share one paragraph."""
    groups: dict[str, list[str]] = {}
    for name, status in statuses.items():
        if text := "\n".join(_remarks(status)):
            groups.setdefault(text, []).append(name)
    for text, names in groups.items():
        yield f"  for {', '.join(names)}:\n{textwrap.indent(text, '    ')}"


def _describe_backend(
    name: str, services: Services, targets: Mapping[str, Target], gpus: _Gpus
) -> list[str]:
    try:
        backend_class, runner = find_backend(name), Runner(services)
        backend = backend_class(runner)
        runner.include_code(sys.modules[backend_class.__module__])
    except Exception as error:
        return [f"  it cannot be loaded: {error!r}"]
    own = {label: t for label, t in targets.items() if backend_class.traits.builds(t)}
    with concurrent.futures.ThreadPoolExecutor(cores()) as threads:
        checks = threads.map(lambda target: _check_tools(backend, target), own.values())
        statuses = dict(zip(own, checks, strict=True))
    rows = [("target", "builds", "runs", "with")]
    for label, status in statuses.items():
        shown = f"{label} ({own[label].name})" if label == HOST else label
        runs = _how_it_runs(own[label], status, gpus)
        rows.append((shown, "yes" if status.tool else "no", runs, status.tool or ""))
    return [*_table(rows), *_details(statuses)] if own else ["  builds none of these targets"]


def doctor(variable: Callable[[str], str | None]) -> None:
    """Reads no config, and writes nothing but the store."""
    root = os.getcwd()
    try:
        settings = read_settings(root, variable)
    except BuildError as error:
        say(f"all settings are ignored: {error}")
        settings = Settings()
    targets = _targets(settings)
    with tempfile.TemporaryDirectory() as scratch:
        services = Services(root, cache_folder(), scratch, settings, say)
        with contextlib.closing(services.pool):
            gpus, about_gpus = _gpus(services)
            say(f"kernmill {__version__}, on Python {platform.python_version()}")
            machine = {
                "CPU": cpu().description,
                "GPU": about_gpus,
                "runtime": _describe_extension(),
            }
            say("\n".join(_table([*machine.items(), ("store", cache_folder())])))
            for name in entry_point_names(BACKENDS):
                say(f"\nbackend {name}")
                say("\n".join(_describe_backend(name, services, targets, gpus)))
