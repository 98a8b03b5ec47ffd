"""Compares a replayed run with the reference that a user has added to a captured config."""

import contextlib
import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from kernmill_runtime.serving.spelling import SpellingError, parse_constant

from ...errors import ProjectError, suggestion
from ...samples.sample import Launch, Scalar
from ..data import Array
from ..project_functions import NumpyReference, TorchReference
from .contents import Memory, dtype_of, pointers_of, view
from .results import ResultChecker


class SampleReference:
    def __init__(self, path: str, name: str, *arrays: str) -> None:
        self._function = (TorchReference if arrays else NumpyReference)(path, name)
        self.code, self.label = self._function.code, self._function.label

    def _offered(self, checker: ResultChecker, launch: Launch, before: Memory) -> dict[str, Any]:
        """The arguments and constants as they were before the launch. Tuples have `x_0`, `x_1`."""
        offered: dict[str, Any] = {}
        for name in filter(self._function.takes, launch.specialization.keys() - checker.arguments):
            with contextlib.suppress(SpellingError):
                offered[name] = parse_constant(launch.specialization[name])
        offered |= {n: a.value for n, a in checker.arguments.items() if isinstance(a, Scalar)}
        for name, pointer in pointers_of(checker.arguments).items():
            dtype = dtype_of(pointer)
            offered[name] = view(before, pointer).astype(
                "float64" if dtype.is_float else dtype.name
            )
        named = {name.replace(".", "_"): value for name, value in offered.items()}
        return {name: value for name, value in named.items() if self._function.takes(name)}

    def _results(self, checker: ResultChecker, returned: Any) -> dict[str, Array]:
        written = pointers_of(checker.arguments, checker.use.written)
        if not isinstance(returned, Mapping):
            arrays = returned if isinstance(returned, tuple) else (returned,)
            returned = (
                dict(zip(written, arrays, strict=True)) if len(arrays) == len(written) else {}
            )
        if not returned:
            raise ProjectError(
                f"{self.label} must return a mapping from written arguments to arrays, or a tuple "
                f"of them all: {', '.join(written)}"
            )
        results = {name: np.asarray(array) for name, array in returned.items()}
        for name, array in results.items():
            if name not in written:
                hint = suggestion(str(name), written)
                raise ProjectError(f"{self.label} returned {name}, which is never written{hint}")
            if array.shape != written[name].shape or array.dtype.kind in "OSUc":
                raise ProjectError(
                    f"{self.label} returned {array.dtype} of shape {array.shape} for {name}, "
                    f"whose shape is {written[name].shape}"
                )
        return results

    def find_error(
        self, checker: ResultChecker, launch: Launch, before: Memory, label: str
    ) -> str | None:
        # What it prints or raises may hold the sample's values, so neither is passed on.
        with contextlib.redirect_stdout(io.StringIO()):
            returned = self._function.call_privately(self._offered(checker, launch, before), label)
        pointers = pointers_of(checker.arguments)
        for name, wanted in self._results(checker, returned).items():
            pointer = pointers[name]
            if not checker.run.is_whole and name in checker.use.atomic:
                continue
            got, untouched = view(checker.run.final, pointer), checker.untouched(pointer)
            with np.errstate(all="ignore"):
                rest = view(before, pointer) if checker.run.is_whole else wanted.astype(got.dtype)
            got = np.where(untouched, rest, got)
            if message := checker.compare(name, name, pointer, got, wanted, self.label):
                return message
        return None
