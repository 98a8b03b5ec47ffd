"""Calls with JAX's arrays or tracers. They run inside XLA, also outside `jax.jit`."""

import struct
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .arrays.kind import dtype_name
from .errors import ArgumentTypeError, ArgumentValueError, KernmillError
from .inference import shaping_scalars
from .jax_primitive import StaticCall, bind

if TYPE_CHECKING:
    from .kernel import Kernel

jax: Any = sys.modules["jax"]

# Each choice of scalars is compiled in. Once a kernel's eager calls have had this many, such as
# from a step counter, the scalars of further ones become operands.
_MAX_CONSTANT_CHOICES = 4
_PLAIN_TYPES = frozenset({int, float, bool, str, type(None)})


class _Function(NamedTuple):
    call: StaticCall
    jitted: Any


def _jit(call: StaticCall) -> _Function:
    def function(*operands: Any) -> Any:
        try:
            results = bind(call, *operands)
        except KernmillError as error:
            raise call.kernel._with_kernel_name(error) from None
        return tuple(results) if len(results) > 1 else results[0]

    function.__name__ = function.__qualname__ = call.kernel.name
    return _Function(call, jax.jit(function, inline=True))


def _pack(number: float) -> tuple[str, Any]:
    """A 64-bit dtype that holds the number, and its two halves."""
    dtype, code = ("int64", "q") if number < 2**63 else ("uint64", "Q")
    if isinstance(number, float) or not -(2**63) <= number < 2**64:
        dtype, code = "float64", "d"
    return dtype, np.frombuffer(struct.pack(code, number), np.uint32)


def _operand(name: str, role: str, array: Any) -> Any:
    if isinstance(array, jax.Array):
        return array
    if role != "input" or not isinstance(array, np.ndarray) or np.ma.isMaskedArray(array):
        raise ArgumentTypeError(
            f"{name} must be a JAX array, since the call is traced, not {type(array).__name__}"
        )
    if not array.dtype.isnative or jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
        raise ArgumentTypeError(f"{name} is {dtype_name(array.dtype)}, which JAX would convert")
    return array


class JaxCaller:
    """Holds one kernel's jitted functions."""

    def __init__(self, kernel: "Kernel") -> None:
        self._kernel = kernel
        self._signature = kernel._resolver.catalog.signature
        self._functions: dict[object, _Function] = {}
        # By the form of a call: its function, and the places of its operands among its arguments.
        self._repeated: dict[object, tuple[Any, list[int]]] = {}
        self._constant_choices: set[str] = set()

    def __call__(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        values = (*args, *kwargs.values())
        form = tuple(kwargs), *[repr(a) if type(a) in _PLAIN_TYPES else type(a) for a in values]
        if repeated := self._repeated.get(form):
            return repeated[0](*[values[place] for place in repeated[1]])
        try:
            prepared = self._prepare(args, kwargs)
        except KernmillError as error:
            raise self._kernel._with_kernel_name(error) from None
        if not prepared:
            return self._kernel._run(args, kwargs)
        (call, jitted), operands = prepared
        names = [*self._kernel._resolver.matcher.positional[: len(args)], *kwargs]
        if not call.packed and all(
            isinstance(value, jax.Array) if name in call.operands else type(value) in _PLAIN_TYPES
            for name, value in zip(names, values, strict=True)
        ):
            self._repeated[form] = jitted, [names.index(name) for name in call.operands]
        return jitted(*operands)

    def _prepare(
        self, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[_Function, list[Any]] | None:
        """None for an eager call that also has another framework's arrays."""
        signature, matcher = self._signature, self._kernel._resolver.matcher
        named = matcher.by_name(args, kwargs)
        traced = {name: each for name, each in named.items() if isinstance(each, jax.core.Tracer)}
        scalars = {a.name: traced[a.name] for a in signature.scalars if a.name in traced}
        _, arrays, numbers, options = matcher.match((), named | dict.fromkeys(scalars, 0))
        own = [isinstance(each, jax.Array | jax.ShapeDtypeStruct) for each in arrays.values()]
        if not traced and not (own and all(own)):
            return None
        operands, declared = {}, {}
        for name, array in arrays.items():
            if (role := signature.arguments[name].role) != "output":
                operands[name] = _operand(name, role, array)
            elif isinstance(array, jax.ShapeDtypeStruct):
                declared[name] = str(array.dtype), array.shape
            else:
                raise ArgumentValueError(
                    f"{name} is read-only, as every JAX array is; leave it out, or pass a "
                    "jax.ShapeDtypeStruct"
                )
        numbers = {name: each for name, each in numbers.items() if name not in scalars}
        changing = {} if traced else self._changing(numbers)
        packed = {name: _pack(number) for name, number in changing.items()}
        operands |= scalars | {name: halves for name, (_, halves) in packed.items()}
        constants = {name: options[name] for name in signature.keywords}
        constants |= {name: each for name, each in numbers.items() if name not in changing}
        dtypes = {name: dtype for name, (dtype, _) in packed.items()}
        key = repr((*operands, constants, declared, dtypes))  # 0.0 is not -0.0, nor 0
        if not (function := self._functions.get(key)):
            call = StaticCall(self._kernel, tuple(operands), constants, declared, dtypes)
            function = self._functions.setdefault(key, _jit(call))
        if changing:  # so that a bad value raises the runtime's error, and not XLA's
            function.call.plan_anywhere(function.call.arrays(list(operands.values())), changing)
        return function, list(operands.values())

    def _changing(self, numbers: dict[str, float]) -> dict[str, float]:
        """The scalars of an eager call that should be operands."""
        if len(self._constant_choices) < _MAX_CONSTANT_CHOICES:
            self._constant_choices.add(repr(numbers))
        if repr(numbers) in self._constant_choices:
            return {}
        shaping = shaping_scalars(self._signature)
        return {name: each for name, each in numbers.items() if name not in shaping}
