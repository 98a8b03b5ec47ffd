"""Converts a function object to a Python module, with the current values of all that it uses.

A worker imports that module, and its digest is in the verification's cache key. So a changed value
causes a new verification, and nothing is pickled.
"""

import ast
import dis
import functools
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from kernmill_runtime.dtypes import DTYPES

from ..errors import BuildError
from ..execute.tracking.installed import is_installed
from ..util.text import encode
from .definitions import find_definition
from .generated_file import GeneratedFile

FUNCTION = "function"

_MAX_ARRAY_BYTES = 1 << 20
_ADVICE = 'give it as text or as "file.py:function" instead'
_PRELUDE = (
    "import builtins as _builtins, functools as _functools, sys as _sys",
    "from importlib import import_module as _import",
    "import numpy as _numpy",
)


class _UnwritableError(Exception):
    """Completes the sentence "It uses NAME, which ..."."""


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_objects(constant)


def _referred_to(function: FunctionType) -> dict[str, object]:
    """The globals and closure variables that it reads. Undefined names stay undefined."""
    instructions = (
        each for code in _code_objects(function.__code__) for each in dis.Bytecode(code)
    )
    names = [each.argval for each in instructions if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    scope = function.__globals__
    found = {name: scope[name] for name in names if name in scope and name.isidentifier()}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:
            found.pop(name, None)
    return found


def _location(code: CodeType, line: int) -> str:
    """IPython and Jupyter give a cell an internal file name, which is no use in a message."""
    if re.search(r"^<ipython-input-|^<timed |[/\\]ipykernel_\d+[/\\]", code.co_filename):
        return f"{code.co_name} in its cell, line {line}"
    return f"{code.co_filename}:{line}"


def _folder(module: ModuleType) -> str | None:
    """The entry of sys.path that holds its package, or None if it is built in."""
    top = sys.modules.get(module.__name__.partition(".")[0], module)
    paths = [*getattr(top, "__path__", ()), getattr(top, "__file__", None)]
    return os.path.dirname(os.path.abspath(paths[0])) if paths[0] else None


def _import_path(value: object) -> tuple[ModuleType, str] | None:
    """The module that this object can be imported from, and its name there."""
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    modules = [getattr(value, "__module__", None)]
    if isinstance(value, np.ufunc):
        modules += ["numpy", "scipy.special"]
    if not isinstance(name, str):
        return None
    for source in modules:
        if source != "__main__" and (module := sys.modules.get(str(source))):
            found: object = module
            for part in name.split("."):
                found = getattr(found, part, None)
            if found is value:
                return module, name
    return None


class _ModuleWriter:
    def __init__(self, label: str, origin: str) -> None:
        self.lines = list(_PRELUDE)
        self.origins: dict[int, str] = {}
        self._label = label
        self._origin = origin
        self._names: dict[FunctionType, str] = {}
        self._unfinished: set[FunctionType] = set()

    def _add_once(self, line: str) -> None:
        if line not in self.lines:
            self.lines.append(line)

    def _import(self, module: ModuleType, attributes: tuple[str, ...] = ()) -> str:
        if module.__name__ == "__main__" or getattr(module, "__spec__", None) is None:
            raise _UnwritableError("is a module that cannot be imported")
        folder = _folder(module)
        if folder and not is_installed(folder) and os.path.realpath(folder) != self._origin:
            self._add_once(f"_sys.path.insert(0, {folder!r})")
        for name in attributes:  # as after `import scipy.special`
            inner = vars(module).get(name)
            if isinstance(inner, ModuleType) and inner.__name__ == f"{module.__name__}.{name}":
                self._add_once(self._import(inner, attributes))
        return f"_import({module.__name__!r})"

    def _dtype(self, dtype: np.dtype[Any]) -> str:
        if dtype.kind in "biufc" and dtype.type.__module__ == "numpy":
            return f"_numpy.dtype({dtype.str!r})"
        if dtype.name in DTYPES:
            return f"_numpy.dtype(_import('ml_dtypes').{dtype.name})"
        raise _UnwritableError(f"has the dtype {dtype}")

    def _array(self, array: np.ndarray[Any, Any]) -> str:
        if array.nbytes > _MAX_ARRAY_BYTES:
            raise _UnwritableError("is an array of over 1 MiB; make it one of the inputs")
        content = f"_builtins.bytearray.fromhex('{array.tobytes().hex()}')"
        return f"_numpy.frombuffer({content}, {self._dtype(array.dtype)}).reshape({array.shape})"

    def expression(self, value: Any, attributes: tuple[str, ...] = ()) -> str:
        """Code that rebuilds `value`. `attributes` are the names that may be looked up in it."""
        kind, spell = type(value), functools.partial(self.expression, attributes=attributes)
        if value is None or value is ... or kind in (bool, int, str, bytes):
            return "..." if value is ... else hex(value) if kind is int else ascii(value)
        if kind in (float, complex):
            return f"_builtins.{kind.__name__}('{value!r}')"
        if kind in (range, slice):
            bounds = map(spell, (value.start, value.stop, value.step))
            return f"_builtins.{kind.__name__}({', '.join(bounds)})"
        if kind in (tuple, list, set, frozenset):
            items = map(spell, value) if kind in (tuple, list) else sorted(map(spell, value))
            return f"_builtins.{kind.__name__}([{', '.join(items)}])"
        if kind is dict:
            return f"{{{', '.join(f'{spell(key)}: {spell(each)}' for key, each in value.items())}}}"
        if kind is np.ndarray or isinstance(value, np.generic):
            array = self._array(np.asarray(value))
            return array if kind is np.ndarray else f"{array}[()]"
        if isinstance(value, np.dtype):
            return self._dtype(value)
        if isinstance(value, ModuleType):
            return self._import(value, attributes)
        if kind is functools.partial:
            parts = f"{spell(value.func)}, *{spell(value.args)}, **{spell(value.keywords)}"
            return f"_functools.partial({parts})"
        source = _import_path(value)
        is_user_code = not source or not is_installed(
            _folder(source[0]) or os.path.dirname(os.__file__)
        )
        if kind is FunctionType and is_user_code:
            return self._function(value)
        if source:
            return f"{self._import(source[0])}.{source[1]}"
        what = "a class that no import can get" if isinstance(value, type) else f"a {kind.__name__}"
        raise _UnwritableError(f"is {what}")

    def _bindings(self, function: FunctionType, subject: str) -> list[str]:
        attributes = tuple(
            name for code in _code_objects(function.__code__) for name in code.co_names
        )
        values = _referred_to(function) | {
            "_function.__defaults__": function.__defaults__,
            "_function.__kwdefaults__": function.__kwdefaults__,
            "_function.__qualname__": function.__name__,
        }
        if hasattr(function, "__wrapped__"):  # inspect.signature reads the parameters from it
            values["_function.__wrapped__"] = function.__wrapped__
        bindings = []
        for name, value in values.items():
            try:
                bindings.append(f"{name} = {self.expression(value, attributes)}")
            except _UnwritableError as error:
                used = "a default" if name.endswith("defaults__") else name
                raise BuildError(
                    f"{subject} uses {used}, which {error}. A function may use modules, functions, "
                    f"numbers, strings, small arrays, and containers of those; or {_ADVICE}"
                ) from None
        return bindings

    def _function(self, function: FunctionType) -> str:
        """Gives each function its own scope, since two may bind one name to different values."""
        if function in self._unfinished:
            return f"(lambda *args, **kwargs: {self._names[function]}(*args, **kwargs))"
        if function in self._names:
            return self._names[function]
        code = function.__code__
        subject = f"{self._label}: {code.co_name} ({_location(code, code.co_firstlineno)})"
        if (node := find_definition(function)) is None:
            raise BuildError(
                f"{subject} has no text to be found, or its text has changed since it was defined; "
                f"define it again in a file or a notebook, or {_ADVICE}"
            )
        if any(isinstance(each, ast.Global) for each in ast.walk(node)):
            raise BuildError(f"{subject} has a `global` statement; leave that out, or {_ADVICE}")
        name = self._names[function] = f"_function_{len(self._names)}"
        self._unfinished.add(function)
        bindings = self._bindings(function, subject)
        self._unfinished.remove(function)
        body = node.body if isinstance(node, ast.FunctionDef) else [ast.Return(node.body)]
        scope = ast.parse(f"def {name}():\n    def _function(): pass")
        written: Any = scope.body[0].body[0]  # type: ignore[attr-defined]
        written.args, written.body = node.args, body
        written.lineno = node.lineno
        text = ast.unparse(scope)
        for old, new in zip(_statements(scope), _statements(ast.parse(text)), strict=True):
            line = getattr(old, "lineno", node.body.lineno if isinstance(node, ast.Lambda) else 0)
            self.origins[len(self.lines) + new.lineno] = _location(code, line)
        self.lines += text.split("\n")
        self.lines += [f"    {line}" for line in (*bindings, "return _function")]
        self.lines.append(f"{name} = {name}()")
        return name


def _statements(tree: ast.AST) -> list[ast.stmt]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]


def module_of_function(
    function: Callable[..., Any], label: str, origin: str, inputs: Sequence[str] = ()
) -> GeneratedFile:
    """The module names it FUNCTION. The folder `origin` is on a worker's path already."""
    module = _ModuleWriter(label, origin)
    try:
        expression = module.expression(function)
    except _UnwritableError as error:
        raise BuildError(f"{label} {error}, and no plain function; {_ADVICE}") from None
    except RecursionError:
        raise BuildError(f"{label} uses a value that holds itself; {_ADVICE}") from None
    if isinstance(function, np.ufunc) and inputs:  # a ufunc takes no inputs by keyword
        expression = f"lambda **given: {expression}(*[given[name] for name in {list(inputs)!r}])"
    text = "\n".join([*module.lines, f"{FUNCTION} = {expression}", ""])
    return GeneratedFile(encode(text), label, module.origins)
