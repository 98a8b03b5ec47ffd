"""Loads and calls a reference or a data generator of the project."""

import importlib
import inspect
import linecache
import os
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from kernmill_runtime.expressions import Layout

from ..errors import BuildError, ProjectError, suggestion
from ..execute.tracking.modules import ProjectCode
from ..util.machine import cores
from .lists import with_lists
from .tracing import Trace

if TYPE_CHECKING:
    from .reference import TestCase

# How NumPy's arrays refuse the methods and keywords of tensors.
_TENSOR_USE = re.compile(r"'numpy\.ndarray' object has no attribute|argument '(keep)?dim'")
_TORCH_IMPORT = re.compile(r"\b(import|from) torch\b")

Function = Callable[..., Any]


class ProjectFunction:
    """Its exceptions become errors that name its file and line."""

    def __init__(self, role: str, path: str, name: str) -> None:
        self.code = ProjectCode(path)
        self.label = f"the {role} {path}:{name}"
        with self.code.running():
            try:
                module = self._load()
            except BuildError as error:
                raise ProjectError(f"{error}\n{self.label} does not load", error.log) from None
        if not callable(getattr(module, name, None)):
            functions = [key for key, value in vars(module).items() if callable(value)]
            raise ProjectError(f"{self.label} does not exist{suggestion(name, functions)}")
        self._function: Function = getattr(module, name)
        self.file: str | None = getattr(
            getattr(self._function, "__code__", None), "co_filename", None
        )
        try:
            self._parameters = dict(inspect.signature(self._function).parameters)
        except ValueError:  # as for NumPy's ufuncs
            self._parameters = {}
        self._takes_any = any(each.kind is each.VAR_KEYWORD for each in self._parameters.values())

    def _load(self) -> Any:
        return self.code.load()

    def _call(self, function: Function, arguments: Mapping[str, Any], trace: Trace | None) -> Any:
        return function(**arguments)

    def _advice(self, error: BaseException) -> str:
        return "; give indices a range under `data`" if isinstance(error, IndexError) else ""

    def takes(self, name: str) -> bool:
        return self._takes_any or name in self._parameters

    def call_privately(self, arguments: Mapping[str, Any], case: str) -> Any:
        """For a user's own data. An error has only its type and line: its text may quote it."""
        try:
            with self.code.running(), np.errstate(all="ignore"):
                return self._call(self._function, arguments, None)
        except (Exception, SystemExit) as error:
            place = str(self.code.blame(error)).partition(": ")[0]
            missing = [
                n
                for n, each in self._parameters.items()
                if each.default is each.empty and n not in arguments and not self._takes_any
            ]
            cause = f"; the launch has no argument {missing[0]}" if missing else self._advice(error)
            raise ProjectError(
                f"{place}: {type(error).__name__}\n{self.label} failed on {case}{cause}"
            ) from None

    def __call__(
        self, test: "TestCase", arguments: Mapping[str, Any], trace: Trace | None = None
    ) -> Any:
        """Also passes the sizes, scalars and options that the function names."""
        offered = (*test.signature.sizes, *(a.name for a in test.signature.scalars))
        named = {name: test.scope[name] for name in offered if name in self._parameters}
        for name, value in test.signature.constants.items():
            if not isinstance(value, Layout) and self.takes(name):
                named[name] = value
        # A reference that divides by a scalar rejects 0 for it.
        divide: Any = (
            "raise" if test.case.scalar and test.scope[test.case.scalar] == 0 else "ignore"
        )
        try:
            with self.code.running(), np.errstate(all="ignore", divide=divide):
                return self._call(with_lists(self._function, test), {**named, **arguments}, trace)
        except (Exception, SystemExit) as error:
            located = self.code.blame(error, getattr(self._function, "__code__", None))
            message = f"{located}\n{self.label} failed on {test.case}{self._advice(error)}"
            raise ProjectError(message, located.log) from None


class NumpyReference(ProjectFunction):
    def __init__(self, path: str, name: str) -> None:
        super().__init__("reference", path, name)

    def _call(self, function: Function, arguments: Mapping[str, Any], trace: Trace | None) -> Any:
        if not trace:
            return function(**arguments)
        with trace.running():
            return function(**{name: trace.watch(each) for name, each in arguments.items()})

    def _advice(self, error: BaseException) -> str:
        uses_torch = _TORCH_IMPORT.search("".join(linecache.getlines(self.file or "")))
        is_misuse = isinstance(error, TypeError | AttributeError)
        if is_misuse and (uses_torch or _TENSOR_USE.search(str(error)) or "Tensor" in str(error)):
            return (
                "\nit was given NumPy arrays; if it takes torch tensors, write "
                '`reference: {function: "file.py:function", arrays: torch}`'
            )
        return super()._advice(error)


class TorchReference(ProjectFunction):
    def __init__(self, path: str, name: str) -> None:
        super().__init__("reference", path, name)

    def _load(self) -> Any:
        try:
            torch = importlib.import_module("torch")
        except (ImportError, OSError) as error:
            raise BuildError(
                f"`arrays: torch` needs torch, which this Python cannot import ({error}); "
                "run `pip install torch`, whose CPU build is enough"
            ) from None
        from .torch_arrays import default_dtype

        # The import may have lowered the thread count of an OpenMP that timed kernels share.
        chosen = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
        torch.set_num_threads(max(int(chosen), 1) if chosen.isdecimal() else cores())
        with default_dtype():  # for the tables that the file makes
            return super()._load()

    def _call(self, function: Function, arguments: Mapping[str, Any], trace: Trace | None) -> Any:
        from .torch_arrays import Float64Mode, call_with_tensors
        from .torch_tracing import TracingMode

        mode = TracingMode(trace, arguments) if trace else Float64Mode()
        return call_with_tensors(function, arguments, mode)

    def _advice(self, error: BaseException) -> str:
        is_index = re.search(r"out of (bounds|range)", str(error))
        return super()._advice(IndexError() if is_index else error)
