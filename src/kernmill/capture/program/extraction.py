"""Writes a module with a Triton function and all that it reads, where no build could import it."""

import ast
import enum
import importlib.util
import inspect
import math
import os
import sys
import tempfile
from collections.abc import Callable
from types import ModuleType
from typing import Any

import triton.language as tl

from kernmill_runtime.serving.identity import (
    decorator_option,
    identify,
    is_triton_function,
    source_of,
)
from kernmill_runtime.serving.spelling import spell_constant

from .location import module_name

_JIT_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")


class ExtractionError(Exception):
    """Says what cannot be copied."""


def _names_in_header(function: Any) -> dict[str, Any]:
    """The values that its annotations and defaults name."""
    definition: Any = ast.parse(source_of(function)).body[0]
    nodes = [*ast.walk(definition.args), *(ast.walk(definition.returns or ast.Pass()))]
    scope = function.fn.__globals__
    found = {n.id: scope[n.id] for n in nodes if isinstance(n, ast.Name) and n.id in scope}
    defaults = zip(definition.args.defaults, function.fn.__defaults__ or (), strict=True)
    return found | {node.id: value for node, value in defaults if isinstance(node, ast.Name)}


class _Module:
    def __init__(self, is_importable: Callable[[ModuleType], bool]) -> None:
        self._is_importable = is_importable
        self._imports = {"import triton"}
        self._blocks: list[str] = []
        self._values: dict[str, Any] = {"triton": sys.modules["triton"]}

    def text(self) -> str:
        text = "\n".join(sorted(self._imports, key=lambda line: (line[0] == "f", line))) + "\n"
        for previous, block in zip(["import\n", *self._blocks], self._blocks, strict=False):
            is_apart = previous.count("\n") > 1 or block.count("\n") > 1
            text += ("\n\n" if is_apart else "\n" if previous == "import\n" else "") + block
        return text

    def _can_import(self, name: object) -> bool:
        module = sys.modules.get(name) if isinstance(name, str) else None
        if module is None:
            return False
        package = module.__name__.partition(".")[0]
        return package in ("triton", *sys.stdlib_module_names) or self._is_importable(module)

    def _imported(self, value: Any) -> tuple[str, str] | None:
        """The module and the name from which a function or class can be imported."""
        named = value.fn if is_triton_function(value) else value
        module, name = getattr(named, "__module__", None), getattr(named, "__name__", "")
        is_there = getattr(sys.modules.get(module or ""), name, None) is value
        return (module_name(str(module)), name) if is_there and self._can_import(module) else None

    def _is_new(self, name: str, value: Any) -> bool:
        if name not in self._values:
            self._values[name] = value
            return True
        old = self._values[name]
        if old is not value and identify(old).fingerprint != identify(value).fingerprint:
            raise ExtractionError(f"its functions give the name {name} two values")
        return False

    def _expression(self, value: Any) -> str:
        if isinstance(value, tl.constexpr):
            return f"{self._language()}.constexpr({self._expression(value.value)})"
        if isinstance(value, enum.Enum):
            return f"{self.define(type(value))}[{value.name!r}]"
        if isinstance(value, float) and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or isinstance(value, int | float | str):
            return spell_constant(value)
        if type(value) is tl.dtype:
            return f"{self._language()}.{value.codegen_name()}"
        if isinstance(value, tuple | tl.tuple | list):
            items = "".join(f"{self._expression(item)}, " for item in value)
            if hasattr(value, "_fields"):
                return f"{self.define(type(value))}({items[:-2]})"
            return f"[{items[:-2]}]" if isinstance(value, list) else f"({items.rstrip()})"
        if isinstance(value, dict):
            pairs = (f"{self._expression(k)}: {self._expression(v)}" for k, v in value.items())
            return f"{{{', '.join(pairs)}}}"
        return self.define(value)

    def _language(self) -> str:
        self._bind("tl", tl)
        return "tl"

    def _add_function(self, function: Any) -> None:
        scope = {**function.fn.__globals__, **inspect.getclosurevars(function.fn).nonlocals}
        for reader, path, value in identify(function).dependencies:
            if reader is not function:
                continue
            holder = scope.get(path[0], value)
            if (
                len(path) > 1
                and isinstance(holder, ModuleType)
                and not self._can_import(holder.__name__)
            ):
                self._add_attribute(path, value)
            else:
                self._bind(path[0], holder)
        for name, value in _names_in_header(function).items():
            self._bind(name, value)
        options = {name: decorator_option(function, name) for name in _JIT_OPTIONS}
        given = ", ".join(f"{name}={value!r}" for name, value in options.items() if value)
        decorator = f"jit({given})" if given else "jit"
        if type(function).__name__ == "ConstexprFunction":
            decorator = "constexpr_function"
        package = "gluon" if type(function).__name__ == "GluonJITFunction" else "triton"
        if package == "gluon":
            self._imports.add("from triton.experimental import gluon")
        self._blocks.append(f"@{package}.{decorator}\n{source_of(function)}")

    def _add_attribute(self, path: tuple[str, ...], value: Any) -> None:
        """A module that cannot be imported becomes one with only the attributes that are read."""
        self._imports.add("import types")
        for length in range(1, len(path)):
            if self._is_new(name := ".".join(path[:length]), name):
                self._blocks.append(f"{name} = types.ModuleType({name!r})\n")
        if self._is_new(name := ".".join(path), value):
            self._blocks.append(f"{name} = {self._expression(value)}\n")

    def _add_class(self, kind: type) -> None:
        name = kind.__name__
        if issubclass(kind, enum.Enum):
            self._imports.add("import enum")
            members = self._expression({each.name: each.value for each in kind})
            base = "IntEnum" if issubclass(kind, int) else "Enum"
            self._blocks.append(f"{name} = enum.{base}({name!r}, {members})\n")
        elif fields := getattr(kind, "_fields", None):
            self._imports.add("import collections")
            self._blocks.append(f"{name} = collections.namedtuple({name!r}, {list(fields)})\n")
        else:
            raise ExtractionError(f"it uses the class {name}")

    def define(self, value: Any) -> str:
        """Defines or imports a function or class under its own name, and returns that."""
        found = self._imported(value)
        if not found and not is_triton_function(value) and not isinstance(value, type):
            what = getattr(value, "__name__", f"an object of the class {type(value).__name__}")
            raise ExtractionError(f"it uses {what}")
        if self._is_new(name := str(value.__name__), value):
            if found:
                self._imports |= {f"from {found[0]} import {name}"} - {
                    f"from builtins import {name}"
                }
            elif isinstance(value, type):
                self._add_class(value)
            else:
                self._add_function(value)
        return name

    def _bind(self, name: str, value: Any) -> None:
        if not isinstance(value, ModuleType) and getattr(value, "__name__", None) == name:
            self.define(value)
        elif not self._is_new(name, value):
            return
        elif isinstance(value, ModuleType):
            if not self._can_import(value.__name__):
                raise ExtractionError(f"it uses the module {value.__name__}")
            alias = f" as {name}" if name != value.__name__ else ""
            self._imports.add(f"import {value.__name__}{alias}")
        elif found := self._imported(value):
            self._imports.add(f"from {found[0]} import {found[1]} as {name}")
        else:
            self._blocks.append(f"{name} = {self._expression(value)}\n")


def _fingerprint_of_copy(text: str, name: str) -> str:
    with tempfile.TemporaryDirectory() as folder:  # Triton reads a function's source from its file
        with open(path := os.path.join(folder, "copy.py"), "w", encoding="utf-8") as file:
            file.write(text)
        spec: Any = importlib.util.spec_from_file_location("kernmill_copy", path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return identify(getattr(module, name)).fingerprint


def extract(value: Any, is_importable: Callable[[ModuleType], bool]) -> str:
    """A module that defines this function or class under its name, with the same fingerprint."""
    module = _Module(is_importable)
    name = module.define(value)
    try:
        is_same = _fingerprint_of_copy(module.text(), name) == identify(value).fingerprint
    except Exception as error:
        raise ExtractionError(f"a copy of it raises {error!r}") from None
    if not is_same:
        raise ExtractionError("a copy of it would not be the same function")
    return module.text()
