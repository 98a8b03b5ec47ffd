"""The JAX primitive of a kernel's call, with its rules for shapes, vmap, gradients and lowering."""

import functools
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .arrays.kind import numpy_dtype
from .call import Call
from .device import BareTensor, Device
from .errors import ArgumentTypeError, ArgumentValueError, KernmillError, NoGradientError
from .forks import import_module
from .inference import Arrays, infer_outputs
from .signature import layout_option, presence_option
from .xla_handler import (
    PLATFORMS,
    BufferUse,
    CallSite,
    add_site,
    device_of,
    local_ordinals,
    target_for,
)

if TYPE_CHECKING:
    from .kernel import Kernel

jax: Any = sys.modules["jax"]
_primitive = import_module("jax.extend.core").Primitive("kernmill")
_primitive.multiple_results = True

_ADDRESS_STEP = 1 << 48  # between the made-up addresses of a call that is only checked


class StaticCall:
    """The part of a call that JAX does not trace."""

    def __init__(
        self,
        kernel: "Kernel",
        operands: Sequence[str],
        constants: Mapping[str, Any],
        declared: Arrays,
        packed: Mapping[str, str],
    ) -> None:
        """`constants` are the options, and the scalars that are not operands. `declared` has the
        outputs whose shapes the caller gave. `packed` has the dtypes of 64-bit scalars that come
        as two uint32, since JAX would round them."""
        self.kernel, self.operands, self.constants = kernel, operands, constants
        self.declared, self.packed = declared, packed
        self.signature = signature = kernel._resolver.catalog.signature
        self.scalars = [each.name for each in signature.scalars if each.name in operands]
        self.updates = [each.name for each in signature.written if each.role == "update"]

    def __repr__(self) -> str:
        constants = (f"{name}={value!r}" for name, value in self.constants.items())
        return f"{self.kernel.name}({', '.join([*self.operands, *constants])})"

    def arrays(self, operands: Sequence[Any]) -> Arrays:
        pairs = zip(self.operands, operands, strict=True)
        tensors = {name: each for name, each in pairs if name not in self.scalars}
        given = {**self.declared, **{n: (str(a.dtype), a.shape) for n, a in tensors.items()}}
        return {
            each.name: given[each.name] for each in self.signature.tensors if each.name in given
        }

    def check(self, device: Device, arrays: Arrays, numbers: Mapping[str, Any]) -> Call | None:
        """Checks the call as the runtime would. None if that needs a scalar's unknown value."""
        unknown = [name for name in self.scalars if name not in numbers]
        if any(name in self.kernel._resolver.catalog.deciding_scalars for name in unknown):
            return None
        tensors = {
            name: BareTensor(place * _ADDRESS_STEP, dtype, shape, device)
            for place, (name, (dtype, shape)) in enumerate(arrays.items(), 1)
        }
        named = {**self.constants, **dict.fromkeys(unknown, 0), **numbers, **tensors}
        return self.kernel._check((), named)

    def plan(
        self, platform: str, arrays: Arrays, numbers: Mapping[str, Any]
    ) -> tuple[Arrays, Call | None]:
        """The outputs of the call on a platform, and the result of `check`."""
        try:
            device = device_of(platform, local_ordinals(platform)[0])
            known, catalog = {**self.constants, **numbers}, self.kernel._resolver.catalog
            options = {name: known.pop(name) for name in self.signature.keywords}
            outputs = infer_outputs(catalog, device, arrays, known, options)
        except KernmillError as error:
            raise self.kernel._with_kernel_name(error) from None
        return outputs, self.check(device, arrays, numbers)

    def plan_anywhere(self, arrays: Arrays, numbers: Mapping[str, Any]) -> tuple[Arrays, Any]:
        """The platform is known only at lowering. It is the default one, or else the CPU."""
        platform, variants = _default_platform(), self.kernel._resolver.catalog.variants
        device = device_of(platform, local_ordinals(platform)[0])
        runs = (device.provides | device.compiles).issuperset
        try:
            return self.plan(platform, arrays, numbers)
        except KernmillError as error:
            try:
                return self.plan("cpu", arrays, numbers)
            except KernmillError:
                if any(runs(each.needs) for each in variants):
                    raise error from None
                raise


def _default_platform() -> str:
    chosen = jax.config.jax_default_device or jax.default_backend()
    if getattr(chosen, "platform", chosen) not in ("gpu", "cuda", "rocm"):
        return "cpu"
    return "rocm" if "rocm" in jax.devices("gpu")[0].client.platform_version.lower() else "cuda"


def _widened_scalar(call: StaticCall, name: str, value: Any) -> Any:
    """The handler reads scalars of 32 and 64 bits. The runtime then converts and checks them."""
    jnp, scalar = jax.numpy, call.signature.arguments[name]
    if value.ndim or jnp.issubdtype(value.dtype, jnp.complexfloating):
        raise ArgumentTypeError(f"{name} must be a number, not {jax.typeof(value)}")
    is_float = jnp.issubdtype(value.dtype, jnp.floating)
    variants = call.kernel._resolver.catalog.variants
    if is_float and not any(scalar.dtype(each.types).is_float for each in variants):
        raise ArgumentTypeError(f"{name} must be an integer, not {jax.typeof(value)}")
    return value.astype("float32" if is_float else "int32") if value.dtype.itemsize < 4 else value


def _varying_axes(value: Any) -> frozenset[Any]:
    """The axes of an enclosing `shard_map` along which a value differs."""
    return frozenset(jax.typeof(value).manual_axis_type.varying)


def _broadcast_inputs(checked: Call, named: Mapping[str, Any]) -> dict[str, Any]:
    """Lets XLA expand the inputs that the runtime would have to.

    All tensors get the optional axes that they lack, or a new leading axis would pass for one.
    """
    axes, expanded = checked.binding.axes, {}
    for name in checked.views:
        array, tensor = named[name], checked.binding.signature.arguments[name]
        if name in checked.copied:
            array = jax.numpy.broadcast_to(array, checked.copy_shape(name))
        expanded[name] = array.reshape(axes.restored(tensor, array.shape, 1))
    return expanded


def bind(call: StaticCall, *given: Any) -> list[Any]:
    """Returns the outputs, and then the new values of the updates."""
    named = dict(zip(call.operands, given, strict=True))
    for name in call.scalars:
        if name not in call.packed:
            named[name] = _widened_scalar(call, name, named[name])
    arrays = call.arrays(given)
    for name, (_, shape) in arrays.items():
        if not all(isinstance(length, int) for length in shape):
            raise ArgumentValueError(f"{name} has the symbolic shape {shape}; it must be fixed")
    outputs, checked = call.plan_anywhere(arrays, {})
    for dtype, _ in outputs.values():
        if jax.dtypes.canonicalize_dtype(numpy_dtype(dtype)) != numpy_dtype(dtype):
            raise ArgumentTypeError(f"JAX makes {dtype} arrays only with jax_enable_x64")
    types = (*outputs.values(), *(arrays[name] for name in call.updates))
    if checked and checked.copied and not call.declared:
        named |= _broadcast_inputs(checked, named)
        outputs, _ = call.plan_anywhere(call.arrays(list(named.values())), {})
    updated = ((arrays[name][0], named[name].shape) for name in call.updates)
    results = _primitive.bind(*named.values(), call=call, results=(*outputs.values(), *updated))
    results = [each.reshape(shape) for each, (_, shape) in zip(results, types, strict=True)]
    if axes := frozenset().union(*map(_varying_axes, given)):
        return [jax.lax.pcast(each, tuple(axes), to="varying") for each in results]
    return results


def _run_alone(*operands: Any, **parameters: Any) -> Any:
    with jax.disable_jit(False):
        return jax.jit(functools.partial(_primitive.bind, **parameters))(*operands)


def _result_types(*operands: Any, call: StaticCall, results: Sequence[Any]) -> list[Any]:
    whole = jax.sharding.NamedSharding(jax.sharding.get_abstract_mesh(), jax.P())
    return [
        jax.core.ShapedArray(shape, numpy_dtype(dtype), sharding=whole) for dtype, shape in results
    ]


def _differentiate(primals: Any, tangents: Any, *, call: StaticCall, results: Any) -> Any:
    if any(jax.numpy.issubdtype(numpy_dtype(dtype), np.inexact) for dtype, _ in results):
        raise NoGradientError(
            f"{call.kernel.name}: this kernel has no gradient, so JAX cannot differentiate through "
            "it. Pass its inputs through jax.lax.stop_gradient, or wrap it in a jax.custom_vjp"
        )
    integers = _primitive.bind(*primals, call=call, results=results)
    return integers, [np.zeros(each.shape, jax.dtypes.float0) for each in integers]


def _leading_ranks(call: StaticCall, shapes: Mapping[str, Any], mapped: Any) -> dict[str, int]:
    """How many leading axes each mapped input has, if vmap's axis can become one more of them.

    That takes a kernel whose leading axes are broadcast, and so are a batch of separate problems.
    """
    signature = call.signature
    batched = [each for each in signature.tensors if each.has_leading_axes]
    names = {each.name for each in batched}
    if call.declared or not names.issuperset([*mapped, *(a.name for a in signature.written)]):
        return {}
    sizes = {each.size_at(0) for each in batched}
    others = [size for a in signature.tensors for size in (a.shape or ())[a.has_leading_axes :]]
    read = {name for size in (*others, *signature.derived.values()) for name in size.names}
    axes = signature.call_axes(shapes)
    is_plain = len(sizes) == 1 and not sizes & read and not axes.lacking
    if not is_plain or not all(each.is_broadcast or each.role == "output" for each in batched):
        return {}
    return {a.name: len(shapes[a.name]) - a.fixed_rank for a in batched if a.name in shapes}


def _map(operands: Any, axes: Any, *, call: StaticCall, results: Any) -> Any:
    jnp, named = jax.numpy, dict(zip(call.operands, operands, strict=True))
    mapped = {
        name: jnp.moveaxis(named[name], axis, 0)
        for name, axis in zip(call.operands, axes, strict=True)
        if axis is not None
    }
    tensors = {name: each for name, each in (named | mapped).items() if name not in call.scalars}
    shapes = {name: each.shape[name in mapped :] for name, each in tensors.items()}
    if ranks := _leading_ranks(call, shapes, mapped):
        for name, each in mapped.items():
            lacking = max(ranks.values()) - ranks[name]
            named[name] = jnp.expand_dims(each, tuple(range(1, 1 + lacking)))
        values = bind(call, *named.values())
    else:
        values = jax.lax.map(lambda own: bind(call, *(named | own).values()), mapped)
    return values, [0] * len(results)


def _lower(platform: str, context: Any, *operands: Any, call: StaticCall, results: Any) -> Any:
    arrays = call.arrays(context.avals_in)
    outputs, checked = call.plan(platform, arrays, {})
    if tuple(outputs.values()) != results[: len(outputs)]:
        raise ArgumentTypeError(
            f"{call.kernel.name}: on {platform} its outputs are {outputs}, unlike on the platform "
            "that it was traced for; give their dtypes as jax.ShapeDtypeStruct"
        )
    buffers, layouts = {}, []
    for position, (name, value) in enumerate(zip(call.operands, context.avals_in, strict=True)):
        order = list(reversed(range(value.ndim)))
        if name in call.scalars:
            buffers[name] = BufferUse(position, call.packed.get(name, str(value.dtype)), None)
        else:  # XLA transposes what the runtime would have to
            is_transposed = bool(checked and name in checked.copied and checked.is_swapped(name))
            buffers[name] = BufferUse(position, *arrays[name], is_transposed)
            order[:2] = order[1::-1] if is_transposed else order[:2]
        layouts.append(order)
    written = zip((*outputs, *call.updates), results, strict=True)
    for position, (name, result) in enumerate(written, len(operands)):
        buffers[name] = BufferUse(position, *result)
    aliases = {call.operands.index(n): buffers[n].position - len(operands) for n in call.updates}
    options = {name: call.constants[name] for name in call.signature.keywords}
    for tensor in call.signature.tensors:
        options[presence_option(tensor.name)] = tensor.name in arrays
        options[layout_option(tensor.name)] = bool(checked and tensor.name in checked.transposed)
    key = add_site(CallSite(call.kernel, platform, buffers, call.constants, options))
    rule = jax.ffi.ffi_lowering(
        target_for(platform), operand_layouts=layouts, operand_output_aliases=aliases
    )
    return rule(context, *operands, site=np.int64(key))


_primitive.def_impl(_run_alone)
_primitive.def_abstract_eval(_result_types)
import_module("jax.interpreters.ad").primitive_jvps[_primitive] = _differentiate
import_module("jax.interpreters.batching").primitive_batchers[_primitive] = _map
for _platform in PLATFORMS:
    import_module("jax.interpreters.mlir").register_lowering(
        _primitive, functools.partial(_lower, _platform), platform=_platform
    )
