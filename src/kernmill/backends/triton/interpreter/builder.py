"""Replaces the operations that Triton's interpreter lacks, computes wrongly or does not check.

The interpreter holds bfloat16 and float8 as integers, and computes with those. Here they are the
types of ml_dtypes, so NumPy's own operations round them properly.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import ml_dtypes
import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from ....errors import StandInLimitError
from .faults import KernelFaultError
from .memory import Array, Memory

_NARROW_FLOATS = {
    "bf16": ml_dtypes.bfloat16,
    "fp8e4nv": ml_dtypes.float8_e4m3fn,
    "fp8e5": ml_dtypes.float8_e5m2,
    "fp8e4b8": ml_dtypes.float8_e4m3fnuz,
    "fp8e5b16": ml_dtypes.float8_e5m2fnuz,
}
_numpy_dtypes: dict[str, np.dtype[Any]] = {n: np.dtype(t) for n, t in _NARROW_FLOATS.items()}
_original_dtype = interpreter._get_np_dtype

_ATOMICS: dict[str, Any] = {
    **dict.fromkeys(("ADD", "FADD"), np.add),
    **dict.fromkeys(("MIN", "UMIN"), np.fmin),
    **dict.fromkeys(("MAX", "UMAX"), np.fmax),
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
    "XCHG": lambda old, new: new,
}


def numpy_dtype(kind: Any) -> np.dtype[Any]:
    if (name := kind.scalar.name) not in _numpy_dtypes:
        _numpy_dtypes[name] = _original_dtype(kind)
    return _numpy_dtypes[name]


def _convert(values: Array, dtype: np.dtype[Any], is_toward_zero: bool = False) -> Array:
    """Converts to a float type. As on a GPU, float8 saturates at its largest finite value."""
    if dtype.itemsize == 1 or is_toward_zero:
        values = values.astype(np.float64)
    if dtype.itemsize == 1:
        largest = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
        values = np.clip(values, -largest, largest)
    result = values.astype(dtype)
    if is_toward_zero:  # the next smaller magnitude has the next smaller encoding
        result.view(f"u{dtype.itemsize}")[abs(result.astype(np.float64)) > abs(values)] -= 1
    return result


def _active(mask: Any, *arrays: Array) -> list[Array]:
    """The lanes of each array that are not masked."""
    active, *whole = np.broadcast_arrays(mask, *arrays)
    return [each[active] for each in whole]


def _mask_of(handle: Any) -> Array:
    """Triton 3.6 passes the mask of a descriptor or a block pointer as a bare array."""
    mask: Array = handle.data if isinstance(handle, TensorHandle) else handle
    return mask.astype(bool, copy=False)


def _ordering(semantic: Any, scope: Any) -> dict[str, bool]:
    leaves_program = scope.name != "CTA"
    return {
        "acquires": leaves_program and "ACQUIRE" in semantic.name,
        "releases": leaves_program and "RELEASE" in semantic.name,
    }


@contextlib.contextmanager
def _descriptor_rules() -> Iterator[None]:
    try:
        yield
    except AssertionError as error:
        raise KernelFaultError(
            f"breaks a rule of tensor descriptors: {error}",
            "allow only calls that meet it, with a `guard` such as [aligned(x, 16), n % 8 == 0]",
        ) from None


class Builder(InterpreterBuilder):  # type: ignore[misc]
    memory: Memory
    wait_if_polling: Callable[[], None]  # lets the other programs run, if this one may need that
    uses_tf32 = False

    def configure(self) -> None:
        """Turns on assertions, but not those on integer overflow, which hashes rely on."""
        self.options: Any = dataclasses.replace(
            self.options,
            debug=True,
            sanitize_overflow=False,
            allowed_dot_input_precisions=("tf32", "tf32x3", "ieee", "bf16x3", "bf16x6"),
        )

    def get_bf16(self, value: float) -> Any:
        return TensorHandle(np.array([value]).astype(ml_dtypes.bfloat16), tl.bfloat16)

    def get_all_ones_value(self, kind: Any) -> Any:
        return TensorHandle(np.array([-1]).astype(numpy_dtype(kind)), kind.scalar)

    def cast_impl(self, source: Any, kind: Any) -> Any:
        return TensorHandle(source.data.astype(numpy_dtype(kind)), kind.scalar)

    def create_fp_to_fp(self, source: Any, kind: Any, rounding: Any) -> Any:
        is_toward_zero = rounding is not None and rounding.name == "RTZ"
        return TensorHandle(_convert(source.data, numpy_dtype(kind), is_toward_zero), kind.scalar)

    def binary_op(self, left: Any, right: Any, operation: Any) -> Any:
        """Triton gives a comparison its operands' dtype, to which a broadcast would convert."""
        if left.data.dtype == bool and operation in (np.add, np.subtract):
            operation = np.not_equal  # one bit wraps around, which Triton 3.6 gets wrong
        result = super().binary_op(left, right, operation)
        return TensorHandle(result.data, tl.int1) if result.data.dtype == bool else result

    def create_minnumf(self, left: Any, right: Any) -> Any:
        return self.binary_op(left, right, np.fmin)

    def create_maxnumf(self, left: Any, right: Any) -> Any:
        return self.binary_op(left, right, np.fmax)

    def create_clampf(self, value: Any, low: Any, high: Any, propagates_nan: Any) -> Any:
        if propagates_nan.name == "NONE":
            return self.create_minnumf(self.create_maxnumf(value, low), high)
        return self.create_minimumf(self.create_maximumf(value, low), high)

    def create_fma(self, x: Any, y: Any, z: Any) -> Any:
        if z.data.dtype == np.float64:
            return super().create_fma(x, y, z)
        exact = x.data.astype(np.float64) * y.data.astype(np.float64) + z.data.astype(np.float64)
        return TensorHandle(exact.astype(z.data.dtype), z.dtype.scalar)

    def create_dot(self, a: Any, b: Any, total: Any, precision: Any, *rest: Any) -> Any:
        """Tensor cores drop 13 bits of a TF32 operand, and sum narrow products in float32."""
        operands = [a.data, b.data]
        if self.uses_tf32 and a.data.dtype == np.float32 and precision.name == "TF32":
            operands = [(x.view(np.uint32) >> 13 << 13).view(np.float32) for x in operands]
        wide = np.float32 if total.data.itemsize < 4 else total.data.dtype
        result = np.matmul(*(x.astype(wide) for x in operands)) + total.data.astype(wide)
        return TensorHandle(result.astype(total.data.dtype), total.dtype.scalar)

    def create_extern_elementwise(self, library: str, path: str, symbol: str, *rest: Any) -> Any:
        raise StandInLimitError(f"Triton's interpreter lacks the external function {symbol}")

    def create_assert(self, condition: Any, message: str) -> None:
        if not condition:
            raise KernelFaultError(f"fails an assertion{f': {message}' if message else ''}")

    def create_assume(self, condition: Any) -> None:
        if not condition:
            raise KernelFaultError("assumes what is false", "state it in `requires` or a `guard`")

    def create_load(self, pointers: Any, *options: Any) -> Any:
        values = self.memory.load(
            pointers.data.astype(np.int64).ravel(),
            numpy_dtype(kind := pointers.get_element_ty()),
            is_volatile=bool(options[-1]),
        )
        return TensorHandle(values.reshape(pointers.data.shape), kind)

    def create_masked_load(
        self, pointers: Any, mask: Any, other: Any, *options: Any, **named: Any
    ) -> Any:
        """With no `other`, masked lanes are 0. Compiled code has that too, and kernels use it."""
        dtype = numpy_dtype(kind := pointers.get_element_ty())
        active = np.broadcast_to(_mask_of(mask), pointers.data.shape)
        values = np.zeros(active.shape, dtype)
        if other is not None:
            values[...] = other.data
        is_volatile = bool(options[-1] if options else named["is_volatile"])
        values[active] = self.memory.load(pointers.data[active].view(np.int64), dtype, is_volatile)
        return TensorHandle(values, kind)

    def create_masked_store(self, pointers: Any, values: Any, mask: Any, *options: Any) -> None:
        addresses, stored = _active(_mask_of(mask), pointers.data, values.data)
        self.memory.store(addresses.view(np.int64), stored)

    def _atomic(
        self, pointers: Any, values: Any, mask: Array, operation: Any, **order: bool
    ) -> Any:
        addresses, operands = _active(mask, pointers.data, values.data)
        old = np.zeros(pointers.data.shape, operands.dtype)
        old[np.broadcast_to(mask, old.shape)] = self.memory.atomic(
            addresses.view(np.int64),
            operands.dtype,
            lambda before, lanes: operation(before, operands[lanes]),
            **order,
        )
        return TensorHandle(old, values.dtype.scalar)

    def create_atomic_rmw(
        self, operation: Any, pointers: Any, values: Any, mask: Any, semantic: Any, scope: Any
    ) -> Any:
        order = _ordering(semantic, scope)
        if operation.name == "FADD":  # a sum of floats is no lock or counter, and would hide races
            order = dict.fromkeys(order, False)
        if operation.name in ("UMIN", "UMAX"):
            bits = values.data.view(f"u{values.data.itemsize}")
            unsigned = TensorHandle(bits, values.dtype)
            old = self._atomic(
                pointers, unsigned, _mask_of(mask), _ATOMICS[operation.name], **order
            )
            return TensorHandle(old.data.view(values.data.dtype), old.dtype)
        return self._atomic(pointers, values, _mask_of(mask), _ATOMICS[operation.name], **order)

    def create_atomic_cas(
        self, pointers: Any, expected: Any, values: Any, semantic: Any, scope: Any
    ) -> Any:
        bits = np.dtype(f"u{values.data.itemsize}")
        addresses, wanted, new = _active(True, pointers.data, expected.data, values.data)
        old = self.memory.atomic(
            addresses.view(np.int64),
            bits,
            lambda now, lanes: np.where(
                now == wanted[lanes].view(bits), new[lanes].view(bits), now
            ),
            **_ordering(semantic, scope),
        )
        return TensorHandle(old.view(new.dtype).reshape(pointers.data.shape), values.dtype.scalar)

    def create_atomic_store(
        self, pointers: Any, values: Any, mask: Any, semantic: Any, scope: Any
    ) -> None:
        order = _ordering(semantic, scope)
        self._atomic(pointers, values, _mask_of(mask), _ATOMICS["XCHG"], **order)

    def create_atomic_poll(self, pointers: Any, expected: Any, timeout: Any, *ordering: Any) -> Any:
        while True:
            self.wait_if_polling()
            is_met = self.create_load(pointers, True).data == expected.data
            if is_met.all() or timeout is not None:
                return TensorHandle(is_met, tl.int1)

    def create_make_tensor_descriptor(self, *arguments: Any) -> Any:
        with _descriptor_rules():
            return super().create_make_tensor_descriptor(*arguments)

    def create_descriptor_load(self, *arguments: Any) -> Any:
        with _descriptor_rules():
            return super().create_descriptor_load(*arguments)

    def create_descriptor_store(self, *arguments: Any) -> Any:
        with _descriptor_rules():
            return super().create_descriptor_store(*arguments)

    def create_descriptor_reduce(self, kind: Any, descriptor: Any, values: Any, at: Any) -> None:
        with _descriptor_rules():
            pointers, mask = descriptor.materialize_pointers(at)
        operation = _ATOMICS[kind.name]
        self._atomic(pointers, values, _mask_of(mask), operation, acquires=False, releases=False)


def install_builder() -> Builder:
    """Changes the class of Triton's one builder, since its functions have captured that object."""
    interpreter._get_np_dtype = numpy_dtype
    interpreter._mxfp_value_handle_to_float32 = lambda handle: handle.data.astype(np.float32)
    interpreter.interpreter_builder.__class__ = Builder
    builder: Builder = interpreter.interpreter_builder
    builder.configure()
    return builder
