"""Describes a function of the program, and spells its launches so that a build can read them."""

import dataclasses
import enum
import functools
import inspect
import os
import re
import sys
import textwrap
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import triton
import triton.language as tl

from kernmill_runtime.serving import spelling
from kernmill_runtime.serving.identity import (
    identify,
    is_triton_function,
    parameters_of,
    source_of,
    unread_constants,
)

from ...model.project import KERNELS
from ...util.files import digest_json
from ..observations import Function, Location, RunSettings, Values
from .calls import Call
from .extraction import extract
from .location import import_path, module_name

_BY_FINGERPRINT = re.compile(r"named\('([0-9a-f]{32})'\)")


def _layers(kernel: Any) -> Iterator[Any]:
    while isinstance(kernel, triton.KernelInterface):
        yield kernel
        kernel = getattr(kernel, "fn", None)


def _attribute_name(module: ModuleType, outermost: Any, function: Any) -> str | None:
    """The name of the module's attribute through which the function was launched."""
    for wanted in (outermost, function):
        names = [
            n for n, value in list(vars(module).items()) if any(e is wanted for e in _layers(value))
        ]
        if names:
            return function.__name__ if function.__name__ in names else names[0]
    return None


def _origin(settings: RunSettings, function: Any) -> str:
    """Tells a function that was edited from another of the same name, or another closure."""
    python = function.fn
    file = os.path.relpath(os.path.realpath(python.__code__.co_filename), settings.root)
    origin = f"{python.__qualname__} in {os.path.basename(file) if file[:3] == '../' else file}"
    closure = inspect.getclosurevars(python).nonlocals.values()
    values = tuple(each.fn.__qualname__ if is_triton_function(each) else each for each in closure)
    return f"{origin} (closure {identify(values).fingerprint[:8]})" if values else origin


def _gpu_target() -> str:
    target = triton.runtime.driver.active.get_current_target()
    return f"sm_{target.arch}" if target.backend == "cuda" else str(target.arch).partition(":")[0]


@functools.cache
def _option_names() -> tuple[str, ...]:
    classes = (
        kind
        for backend in triton.backends.backends.values()
        for name, kind in vars(sys.modules[backend.compiler.__module__]).items()
        if name.endswith("Options") and dataclasses.is_dataclass(kind)
    )
    return tuple(sorted({field.name for kind in classes for field in dataclasses.fields(kind)}))


def _named_values(value: Any) -> Iterator[Any]:
    """The functions, classes and members of enums in a value, which a config refers to by name."""
    if isinstance(value, tl.constexpr):
        yield from _named_values(value.value)
    elif isinstance(value, tuple | list | tl.tuple):
        yield from [type(value)] if hasattr(value, "_fields") else []
        yield from (each for item in value for each in _named_values(item))
    elif isinstance(value, enum.Enum) or is_triton_function(value) or callable(value):
        yield value


class CapturedFunction:
    """A `triton.jit` function, with the autotuner that launched it, if any.

    Raises ExtractionError if a build could neither import it nor get a copy.
    """

    def __init__(self, settings: RunSettings, function: Any, autotuner: Any) -> None:
        self._settings, self.function, self.autotuner = settings, function, autotuner
        self.identity = identify(function)
        self.files: dict[str, str] = {}  # copies of the functions that are passed as constants
        self._parameters = {each.name: each for each in parameters_of(function)}
        self._names: dict[str, str] = {}
        location = self._locate()
        configs = autotuner.configs if autotuner else ()
        self._tuned = {
            name
            for config in configs
            for name, value in config.all_kwargs().items()
            if name in self._parameters or value != spelling.DEFAULT_OPTIONS.get(name)
        }
        spelled = tuple(map(self.spell_config, configs))
        target = _gpu_target() if isinstance(function, triton.JITFunction) else None
        place = location.entry, location.module or location.origin, location.path
        self.description = Function(
            digest_json([place, self.identity.fingerprint, spelled, target])[:8],
            function.__name__,
            module_name(function.fn.__module__ or "generated"),
            self.identity.fingerprint,
            location,
            tuple(self._parameters),
            tuple(sorted(unread_constants(function))),
            _option_names(),
            spelled,
            bool(autotuner and (autotuner.early_config_prune or autotuner.perf_model)),
            target,
        )

    @property
    def is_unchanged(self) -> bool:
        return all(each.is_intact() for each in self.identity.bindings)

    def _import_path(self, module: ModuleType, *names: str) -> str | None:
        read = (each.path[0] for each in self.identity.dependencies)
        return import_path(self._settings, module, [*names, *read])

    def _is_importable(self, module: ModuleType) -> bool:
        """Whether it is from anywhere, without a `path`."""
        return self._import_path(module) == ""

    def _locate(self) -> Location:
        function = self.function
        module = sys.modules.get(function.fn.__module__)
        written = textwrap.dedent("".join(getattr(function, "raw_src", ())))
        is_as_written = not written or source_of(function).rstrip() in written  # not if generated
        origin = _origin(self._settings, function)
        entry = module and _attribute_name(module, self.autotuner or function, function)
        path = self._import_path(module, entry) if module and entry and is_as_written else None
        if module and entry and path is not None:
            return Location(entry, module_name(module.__name__), path or None, origin=origin)
        source = extract(function, self._is_importable)
        return Location(function.__name__, source=source, origin=origin)

    def _importable_name(self, value: Any) -> str:
        owner: Any = type(value) if isinstance(value, enum.Enum) else value
        member = f".{value.name}" if isinstance(value, enum.Enum) else ""
        named = owner.fn if is_triton_function(owner) else owner
        module = sys.modules.get(getattr(named, "__module__", ""))
        name = getattr(named, "__name__", "")
        if module and getattr(module, name, None) is owner:
            is_triton = module.__name__.partition(".")[0] == "triton"
            if is_triton or self._import_path(module, name) == "":
                return f"{module_name(module.__name__)}:{name}{member}"
        copy = f"{name}_{identify(owner).fingerprint[:8]}"
        self.files[f"{KERNELS}/{copy}.py"] = extract(owner, self._is_importable)
        return f"{copy}:{name}{member}"

    def _with_names(self, exact: Mapping[str, str], values: Mapping[str, Any]) -> dict[str, str]:
        """Replaces each fingerprint by a name. `__main__:f` would mean nothing to a build."""
        texts = dict(exact)
        for name, text in exact.items():
            if name in values and (wanted := _BY_FINGERPRINT.findall(text)):
                for value in _named_values(values[name]):
                    if (fingerprint := identify(value).fingerprint) not in self._names:
                        self._names[fingerprint] = self._importable_name(value)
                if not self._names.keys() >= set(wanted):
                    kind = type(values[name]).__name__
                    raise spelling.SpellingError(f"a config cannot hold {name}, which is a {kind}")
                texts[name] = _BY_FINGERPRINT.sub(lambda m: f"named('{self._names[m[1]]}')", text)
        return texts

    def spell(self, call: Call) -> dict[str, str]:
        named = call.kwargs | call.bound()
        return self._with_names(spelling.spell_launch(self.function, named, is_exact=True), named)

    def spell_config(self, config: Any) -> Values:
        """An option is left out if it has its default in every config."""
        values = {
            name: value
            for name, value in config.all_kwargs().items()
            if name in self._tuned or value != spelling.DEFAULT_OPTIONS.get(name)
        }
        exact = {
            name: spelling.spell_argument(self._parameters[name], value, is_exact=True)
            if name in self._parameters
            else spelling.spell_constant(value, is_exact=True)
            for name, value in values.items()
        }
        return self._with_names(exact, values)
