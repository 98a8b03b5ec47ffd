"""Wraps Triton's interpreter as a device of the runtime, and patches its bugs and slow paths."""

import dataclasses
import dis
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.semantic import TritonSemantic
from triton.runtime import interpreter

from kernmill_runtime.device import Binary, Device, Launch, Launcher
from kernmill_runtime.dtypes import DTYPES

from ...errors import BuildError, StandInLimitError
from ...execute.tracking.modules import ProjectCode
from .actions import InterpreterSettings
from .arguments import TritonArgument
from .function import constant_values, load_source, unwrap


def _as_tensor(dtype: str, value: float, is_pointer: bool = False) -> Any:
    """A scalar with the type of the binary's parameter, which the interpreter would else guess."""
    kind = tl.str_to_ty(f"*{DTYPES[dtype].triton}" if is_pointer else DTYPES[dtype].triton, None)
    data = np.array([value], "uint64" if is_pointer else dtype)
    return tl.tensor(interpreter.TensorHandle(data, kind), kind)


def _as_descriptor(descriptor: Mapping[str, Any], values: Sequence[int]) -> Any:
    rank = len(descriptor["block"])
    base = _as_tensor(descriptor["type"], values[0], is_pointer=True)
    shape = [_as_tensor("int32", size) for size in values[1 : 1 + rank]]
    strides = [_as_tensor("int64", stride) for stride in values[1 + rank : 2 * rank]]
    block = [*map(tl.constexpr, descriptor["block"])]
    semantic = TritonSemantic(interpreter.interpreter_builder)
    return semantic.make_tensor_descriptor(base, shape, [*strides, tl.constexpr(1)], block)


def _as_argument(argument: TritonArgument, values: Iterator[Any]) -> Any:
    if argument.descriptor:
        return _as_descriptor(argument.descriptor, [*itertools.islice(values, argument.width)])
    return _as_tensor(argument.pointee or argument.type, next(values), bool(argument.pointee))


_original_patch = interpreter._patch_lang_tensor
_original_patch_language = interpreter._patch_lang
_original_dtype = interpreter._get_np_dtype
_original_dot = interpreter.InterpreterBuilder.create_dot
_original_binary = interpreter.InterpreterBuilder.binary_op
_original_reduce = interpreter.ReduceOps.generic_reduce


def _patch_tensors(tensor: Any, scope: Any) -> None:
    """Triton 3.6 calls int() on an array, which NumPy 2.4 refuses: no loop bound would work."""
    _original_patch(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))


def _dot_in_tf32(builder: Any, a: Any, b: Any, total: Any, precision: Any, *rest: Any) -> Any:
    """The interpreter multiplies in full float32, where tensor cores drop 13 bits."""
    if a.data.dtype == np.float32 and precision.name == "TF32":
        cut = (np.ascontiguousarray(x.data).view(np.uint32) >> 13 << 13 for x in (a, b))
        a, b = (interpreter.TensorHandle(bits.view(np.float32), a.dtype) for bits in cut)
    return _original_dot(builder, a, b, total, precision, *rest)


def _binary(builder: Any, *operands: Any) -> Any:
    """The interpreter gives a comparison its operands' dtype, and a broadcast converts to that."""
    result = _original_binary(builder, *operands)
    return interpreter.TensorHandle(result.data, tl.int1) if result.data.dtype == bool else result


def _is_vectorizable(function: Any) -> bool:
    """Whether a function has no branch, and calls nothing but triton.language."""
    steps = list(dis.get_instructions(function))
    named = (function.__globals__.get(e.argval) for e in steps if e.opname == "LOAD_GLOBAL")
    has_jumps = any("JUMP" in each.opname for each in steps)
    return not has_jumps and not function.__closure__ and all(each is tl for each in named)


def _reduce_in_pairs(reduction: Any, blocks: Sequence[Any]) -> Any:
    """The interpreter would call the combining function once for each element."""
    (block, *others), axis, combine = blocks, reduction.axis, reduction.combine_fn.fn
    if others or axis is None or not _is_vectorizable(combine):
        return _original_reduce(reduction, blocks)
    while (length := (data := block.handle.data).shape[axis]) > 1:
        halves = (data.take(range(first, length, 2), axis) for first in (0, 1))
        block = combine(*(reduction.to_tensor(each, block.dtype) for each in halves))
    return [reduction.to_tensor(data if reduction.keep_dims else data.squeeze(axis), block.dtype)]


_numpy_dtypes: dict[str, Any] = {}
_patched_modules: set[int] = set()  # in the current launch


def _numpy_dtype(kind: Any) -> Any:
    if (name := kind.scalar.name) not in _numpy_dtypes:
        _numpy_dtypes[name] = _original_dtype(kind)
    return _numpy_dtypes[name]


def _patch_language_once(function: Any) -> Any:
    if id(function.__globals__) in _patched_modules:
        return None
    _patched_modules.add(id(function.__globals__))
    return _original_patch_language(function)


def _patch_slow_paths() -> None:
    """The interpreter makes a table of dtypes for each operation, patches the whole language for
    each call of a function, and tests for overflows that only its debug mode would report."""
    interpreter._get_np_dtype = _numpy_dtype
    interpreter._patch_lang = _patch_language_once
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=builder.options.debug)


class TritonInterpreter(Device):
    name = "Triton's interpreter"

    def __init__(self, settings: InterpreterSettings, source: str, needs: frozenset[str]) -> None:
        self.provides = needs
        _patch_slow_paths()
        interpreter._patch_lang_tensor = _patch_tensors
        interpreter.InterpreterBuilder.binary_op = _binary
        interpreter.ReduceOps.generic_reduce = _reduce_in_pairs
        dot = _dot_in_tf32 if settings.uses_tf32 else _original_dot
        interpreter.InterpreterBuilder.create_dot = dot
        self._code = ProjectCode(settings.file_name)
        with self._code.running():
            module = load_source(self._code, source)
        self._functions = [
            (unwrap(getattr(module, name)), bindings) for name, bindings in settings.functions
        ]

    def launcher(self, binary: Binary, launch: Launch) -> Launcher:
        function, bindings = self._functions[launch.number]
        fixed = constant_values(bindings)
        programs = (launch.grid[0] // launch.cluster[0], *launch.grid[1:])

        def run(values: list[Any], stream: int) -> None:
            remaining = iter(values)  # the trailing scratch pointers are only for the binary
            _patched_modules.clear()
            try:
                given = {each.parameter: _as_argument(each, remaining) for each in bindings.passed}
                with np.errstate(all="ignore"):
                    function[programs](**given, **fixed)
            except Exception as error:
                cause: BaseException = error
                while cause.__cause__ is not None:
                    cause = cause.__cause__
                if isinstance(cause, MemoryError | OSError):
                    raise BuildError(f"Triton's interpreter failed: {cause!r}") from None
                # The source has compiled, so an error here is a limit of the interpreter.
                raise StandInLimitError(f"Triton's interpreter cannot run it: {cause!r}") from None

        return run
