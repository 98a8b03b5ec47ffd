"""A launch as it reaches a `triton.jit` function, and as other autotuner configs would make it."""

import copy
import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from kernmill_runtime.serving.identity import (
    identify,
    innermost,
    is_triton_function,
    parameters_of,
    source_of,
)


class Call(NamedTuple):
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]  # parameters and compiler options
    grid: Any

    def bound(self) -> dict[str, Any]:
        """The value of each parameter. Raises TypeError if the arguments do not fit."""
        signature = inspect.signature(self.function.fn)
        named = {name: value for name, value in self.kwargs.items() if name in signature.parameters}
        bound = signature.bind(*self.args, **named)
        bound.apply_defaults()
        return dict(bound.arguments)

    def passed(self) -> dict[str, Any]:
        """The values of the parameters that are not constexpr."""
        values = self.bound()
        return {p.name: values[p.name] for p in parameters_of(self.function) if not p.is_constexpr}

    def grid_size(self) -> tuple[int, int, int]:
        grid = self.grid(self.bound()) if callable(self.grid) else self.grid
        x, y, z = (*map(int, grid), 1, 1)[:3]
        return x, y, z


@dataclass
class Tuning:
    """A launch that is passing through an autotuner."""

    autotuner: Any
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    has_winner: bool = False

    def named(self) -> dict[str, Any]:
        return dict(zip(self.autotuner.arg_names, self.args, strict=False)) | self.kwargs

    def kept_configs(self) -> list[Any]:
        """The config that is running, and then the others that pruning keeps."""
        ran = self.autotuner.best_config
        kept = self.autotuner.prune_configs(self.kwargs) if len(self.autotuner.configs) > 1 else []
        return [ran, *(each for each in kept if each is not ran)]


class Probed(BaseException):
    """Carries a Call up through the wrappers between an autotuner and its function."""

    def __init__(self, call: Call) -> None:
        self.call = call


class _Current(threading.local):
    tuning: Tuning | None = None
    probed: Any = None  # the function that raises Probed in place of launching


current = _Current()


def call_below(
    autotuner: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any], config: Any
) -> Call:
    """Runs the config's pre_hook and the heuristics below the autotuner, but not the function."""
    kwargs = {**kwargs, **config.all_kwargs()}
    if config.pre_hook:
        config.pre_hook(dict(zip(autotuner.arg_names, args, strict=False)) | kwargs)
    outer, current.probed = current.probed, innermost(autotuner)
    try:
        autotuner.fn.run(*args, **kwargs)
    except Probed as probed:
        return probed.call
    finally:
        current.probed = outer
    raise RuntimeError(f"the {type(autotuner.fn).__name__} below its autotuner did not launch it")


def mentions(function: Any, text: str) -> bool:
    """Whether its source does, or that of a function that it calls."""
    reached = (each.value for each in identify(function).dependencies)
    return any(text in source_of(each) for each in (function, *filter(is_triton_function, reached)))


def is_tensor(value: Any) -> bool:
    return hasattr(value, "data_ptr")


def is_descriptor(value: Any) -> bool:
    return hasattr(value, "block_shape") and hasattr(value, "base")


def flattened(values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each value, with the items of a tuple `x` as x.0, x.1 and so on."""
    for name, value in values.items():
        if isinstance(value, tuple):
            yield from flattened({f"{name}.{at}": item for at, item in enumerate(value)})
        else:
            yield name, value


def with_tensors(value: Any, replace: Callable[[Any], Any]) -> Any:
    """A copy of a value in which each tensor is replaced, also inside tuples and wrappers."""
    if isinstance(value, dict):
        return {name: with_tensors(item, replace) for name, item in value.items()}
    if isinstance(value, tuple):
        items = [with_tensors(item, replace) for item in value]
        return getattr(value, "_make", type(value))(items)
    if is_descriptor(value) or type(value).__name__ == "TensorWrapper":
        value = copy.copy(value)
        value.base = with_tensors(value.base, replace)
        if is_descriptor(value):
            value.block_shape = list(value.block_shape)
        return value
    return replace(value) if is_tensor(value) else value
