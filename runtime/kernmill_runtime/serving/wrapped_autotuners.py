"""Calls the `run` that a program or a package gave an autotuner, until it proves to add nothing.

Such a `run` mostly helps to choose a config, which a bundle has done already, and it takes longer
than the rest of a served launch. So one repeated launch is watched. If the `run` reads nothing but
dtypes from any tensor, changes no attribute of the autotuner, and passes its arguments on once and
unchanged, then later launches with the same dtypes and the same scalars skip it.
"""

import functools
import operator
import sys
import threading
from typing import Any, NamedTuple

from .keys import Values, tensor_types
from .launching import Launching

_MOST_REMEMBERED = 1024  # sets of scalars, for one plan
_SCALARS = (int, float, bool, str, type(None))


class _Arrival(NamedTuple):
    plan: Any
    keywords: tuple[str, ...]
    objects: Values  # the autotuner, the result, the grid and the values


class Watch:
    """What happens inside one call of such a `run`."""

    def __init__(self) -> None:
        self.arrivals: list[_Arrival] = []
        self.has_used_tensors = self.sees_torch = self._is_launching = False

    def launch(self, planner: Any, args: Values, kwargs: dict[str, Any], grid: Any) -> Any:
        """Called when the launch comes back to serve."""
        current.watch, self._is_launching = None, True
        try:
            plan, values = planner.find(args, kwargs, grid, False)
            result = plan.launch(grid, values)
        finally:
            current.watch, self._is_launching = self, False
        self.arrivals.append(_Arrival(plan, tuple(kwargs), (planner.kernel, result, grid, *values)))
        return result

    def note(self, is_dtype: bool) -> None:
        self.sees_torch = True
        self.has_used_tensors |= not (is_dtype or self._is_launching)


class _Current(threading.local):
    watch: Watch | None = None


current = _Current()


@functools.cache
def _watching_mode(torch: Any) -> Any:
    def call(mode: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        mode.watch.note(function == torch.Tensor.dtype.__get__)
        return function(*args, **kwargs or {})

    return type("Watching", (torch.overrides.TorchFunctionMode,), {"__torch_function__": call})


def _state_of(autotuner: Any) -> list[tuple[str, Any, int]]:
    attributes = (each for each in vars(autotuner).copy().items() if each[0] != "best_config")
    return [(n, id(each), len(each) if type(each) in (list, dict) else 0) for n, each in attributes]


def _watched(autotuner: Any, call: Launching, grid: Any, values: Values) -> tuple[Any, Any]:
    """Launches. Returns the result, and the arrival if the call did nothing but cause it."""
    before, mode = _state_of(autotuner), _watching_mode(sys.modules["torch"])()
    outer = current.watch
    mode.watch = current.watch = watch = Watch()
    try:
        with mode:
            result = call(grid, values)
    finally:
        current.watch = outer
    if len(watch.arrivals) != 1 or watch.has_used_tensors or not watch.sees_torch:
        return result, None
    sent = (autotuner, result, grid, *values)
    is_same = [*map(id, sent)] == [*map(id, watch.arrivals[0].objects)]
    return result, watch.arrivals[0] if is_same and _state_of(autotuner) == before else None


def skipping_if_idle(
    autotuner: Any, keywords: tuple[str, ...], call: Launching, first: Values
) -> Launching:
    """`call` goes through the autotuner's `run`. All launches are of the same types as `first`."""
    scalars = [at for at, each in enumerate(first) if type(each) not in tensor_types()]
    kinds = (type(first[at]) for at in scalars)
    if not tensor_types() or not all(
        kind in _SCALARS or kind.__name__ == "dtype" for kind in kinds
    ):
        return call
    scalars_of: Any = operator.itemgetter(*scalars) if scalars else len
    known: dict[object, Launching] = {}

    def watch(grid: Any, values: Values) -> Any:
        result, arrival = _watched(autotuner, call, grid, values)
        is_idle = arrival and arrival.keywords == keywords and arrival.plan.is_hit
        known[scalars_of(values)] = arrival.plan.launch if is_idle else call
        return result

    def launch(grid: Any, values: Values) -> Any:
        if chosen := known.get(key := scalars_of(values)):
            return chosen(grid, values)
        if len(known) >= _MOST_REMEMBERED:
            known.clear()
        known[key] = watch
        return call(grid, values)

    return launch
