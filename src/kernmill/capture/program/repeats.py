"""Recognises a launch that has nothing new, in far less time than spelling it takes."""

import os
from collections.abc import Iterable
from typing import Any

from kernmill_runtime.serving.identity import parameters_of
from kernmill_runtime.serving.spelling import SWITCHES

from .calls import Call, is_descriptor, is_tensor

_REMEMBERED_LAUNCHES = 20_000
_ENCODED_SWITCHES = tuple(map(os.fsencode, SWITCHES))

Summary = tuple[object, object]  # what decides the specialization, and the shapes


class LaunchFilter:
    """For one function and autotuner."""

    def __init__(self, function: Any, autotuner: Any) -> None:
        self._names = function.arg_names
        # A seed or a length may differ at each launch. Only its class matters, unless the autotuner
        # can choose by it.
        self._scalars = {each.name for each in parameters_of(function) if not each.is_constexpr}
        self._scalars -= set(autotuner.keys if autotuner else ())
        self._may_choose = bool(autotuner) and bool(
            autotuner.early_config_prune or autotuner.perf_model or autotuner.fn is not function
        )
        self._integers = set() if self._may_choose else self._scalars
        self._seen: set[Summary] = set()
        self._objects: dict[int, object] = {}  # kept, so that no other gets one of these ids

    def _add(self, values: Iterable[tuple[str, Any]], kinds: list[Any], shapes: list[Any]) -> None:
        for name, value in values:
            kind = type(value)
            if kind is int and name in self._integers:
                kinds.append((value == 1, not value % 16, value >> 31))
            elif kind is float and name in self._scalars:
                kinds.append(kind)
            elif kind is int or kind is str or value is None:
                kinds.append(value)
            elif kind is bool or kind is float:
                kinds.append((kind, repr(value)))
            elif is_tensor(value):
                kinds.append((value.dtype, not value.data_ptr() % 16))
                shapes.append((value.shape, value.stride()) if hasattr(value, "stride") else None)
            elif isinstance(value, tuple | list):
                kinds.append((kind, len(value)))
                self._add(((name, item) for item in value), kinds, shapes)
            elif is_descriptor(value):
                kinds.append((value.base.dtype, *value.block_shape))
                shapes.append((*value.shape, *value.strides))
            elif kind.__name__ == "constexpr":
                self._add([("", value.value)], kinds, shapes)
            else:
                self._objects[id(value)] = value
                kinds.append((kind, id(value)))

    def summary(self, call: Call) -> Summary:
        # Reading them from os.environ would take half of the time.
        switches = map(os.environ._data.get, _ENCODED_SWITCHES)  # type: ignore[attr-defined]
        kinds = [*call.kwargs, *switches]
        shapes = [tuple(call.grid) if isinstance(call.grid, tuple | list) else None]
        self._add(zip(self._names, call.args, strict=False), kinds, shapes)
        self._add(call.kwargs.items(), kinds, shapes)
        return tuple(kinds), tuple(shapes)

    def has_seen(self, summary: Summary) -> bool:
        return (summary[0], None) in self._seen or summary in self._seen

    def remember(self, summary: Summary, is_full: bool) -> None:
        """`is_full` says that such a launch gets no further sample, whatever its shapes."""
        if len(self._seen) + len(self._objects) > _REMEMBERED_LAUNCHES:
            self._seen, self._objects = set(), {}
        else:
            self._seen.add((summary[0], None) if is_full and not self._may_choose else summary)
