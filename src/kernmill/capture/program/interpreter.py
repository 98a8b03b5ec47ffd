"""Runs a launch under TRITON_INTERPRET=1, with kernmill's corrections to Triton's interpreter.

Without them, bfloat16 and float8 are computed wrongly, and so the samples would be wrong. Accesses
are not checked here: the build does that, when it replays the samples.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

import triton.language as tl

from kernmill_runtime.serving.identity import parameters_of
from kernmill_runtime.serving.spelling import Folded, parse_argument, spell_argument

from .calls import Call, is_descriptor, is_tensor, mentions, with_tensors
from .memory import Snapshot, hidden_from_torch

_MODULES = (tl, tl.core, tl.math)
_FIRST_PAGE, _ADDRESS_SPACE = 4096, 1 << 56
_lock = threading.RLock()  # the interpreter has one state for all threads
_patches: list[dict[str, Any]] = []


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


@contextlib.contextmanager
def _patched_language() -> Iterator[None]:
    """The patches last for one launch. A module that is imported later must not bind them."""
    with _lock:
        originals = [dict(vars(module)) for module in _MODULES]
        for module, patches in zip(_MODULES, _patches, strict=False):
            vars(module).update(patches)
        try:
            yield
        finally:
            _patches[:] = [
                {name: vars(module)[name] for name in old if vars(module)[name] is not old[name]}
                for module, old in zip(_MODULES, originals, strict=True)
            ]
            for module, old in zip(_MODULES, originals, strict=True):
                vars(module).update(old)


@functools.cache
def missing_package() -> str | None:
    """A package that the corrections need, and that the program's Python lacks."""
    try:
        with _patched_language():
            from ...backends.triton import interpreter  # noqa: F401
    except ImportError as error:
        return str(error.name)
    return None


def _type_of(parameter: Any, value: Any) -> Any:
    """Triton's name for it, a tuple of such, or None for what the compiler takes as a constant."""
    if isinstance(value, tuple):
        return tuple(_type_of(parameter, item) for item in value)
    if not (is_tensor(value) or is_descriptor(value) or isinstance(value, int | float)):
        return None
    kind = parse_argument(spell_argument(parameter, value))
    return None if isinstance(kind, Folded) else kind.type


def _as_argument(kind: Any, value: Any) -> Any:
    """Gives a value the type that the compiler would. The interpreter leaves floats as they are."""
    import numpy as np
    from triton.runtime import interpreter

    from ...backends.triton.interpreter.builder import numpy_dtype

    if kind is None:
        return value.value if isinstance(value, tl.constexpr) else value
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_as_argument, kind, value))
    if is_descriptor(value):
        return interpreter._implicit_cvt(value)
    dtype = tl.str_to_ty(kind, None)
    data = np.array([value.data_ptr() if is_tensor(value) else value])
    return tl.tensor(interpreter.TensorHandle(data.astype(numpy_dtype(dtype)), dtype), dtype)


def _run(call: Call, grid: tuple[int, int, int]) -> None:
    from triton.runtime.interpreter import GridExecutor

    from ...backends.emulation import Extent
    from ...backends.triton.interpreter import run_programs

    given = host = call.bound()
    copier = GridExecutor(call.function.fn, call.function.arg_names, grid)
    devices = set[str]()
    with_tensors(given, lambda tensor: devices.add(str(getattr(tensor, "device", "cpu"))))
    if devices - {"cpu"}:
        host = copier._init_args_hst([], given)[1]
    types = {
        each.name: None if each.is_constexpr else _type_of(each, host[each.name])
        for each in parameters_of(call.function)
    }
    with _patched_language():
        function = call.function.rewrite()
        arguments = {name: _as_argument(types[name], value) for name, value in host.items()}
        everything = Extent("memory", _FIRST_PAGE, _ADDRESS_SPACE, is_writable=False)
        run_programs(lambda: function(**arguments), grid, [everything])
    if host is not given:
        copier._restore_args_dev([], [], given, host)


def launch(call: Call) -> None:
    from triton.runtime.errors import InterpreterError

    for hook in call.function.pre_run_hooks:
        hook(*call.args, **call.kwargs)
    grid = call.grid_size()
    try:
        _run(call, grid)
    except Exception as error:
        raise InterpreterError(repr(error)) from error


def run_or_else(
    triton_run: Any, function: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any
) -> None:
    """InterpretedFunction.run for a served program, so that it computes what the capture did."""
    if warmup or missing_package():
        triton_run(function, *args, grid=grid, warmup=warmup, **kwargs)
    else:
        launch(Call(function, args, kwargs, grid))


def meets_static_assertions(call: Call) -> bool:
    """The interpreter finds a false one only by running, so this runs one program on copies."""
    if missing_package() or not mentions(call.function, "static_assert"):
        return True
    try:
        with hidden_from_torch():
            copies = Snapshot(call.bound()).copy()
            args, kwargs = with_tensors((call.args, call.kwargs), copies.view_of)
        _run(Call(call.function, args, kwargs, None), (1, 1, 1))
    except Exception as error:  # any other is the real launch's to raise
        return not isinstance(error, AssertionError)
    return True
