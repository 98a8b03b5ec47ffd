"""Turns a call that has run into a cached plan, which the C extension replays for like calls."""

import functools
from typing import Any

from .call import Call, Resolver
from .cpu import status_error
from .dtypes import DTYPES, DType
from .errors import KernmillError
from .native import extension

_DRIVER_CALLS = (
    "cuLaunchKernel", "cuMemsetD8Async", "cuCtxGetCurrent", "cuCtxGetDevice",
    "cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2", "cuLaunchKernelEx", "cuTensorMapEncodeTiled",
    "cuTensorMapEncodeIm2col", "cuStreamIsCapturing",
)  # fmt: skip
_NO_FORMAT = (0, 0, 0, 0, 0)


def describe_arguments(resolver: Resolver) -> list[tuple[str, str, Any]]:
    """Name, role and default of each argument: first those that can go by position.

    The roles are those of `enum role` in native/cached_plan.h.
    """
    signature, matcher = resolver.catalog.signature, resolver.matcher
    described: list[tuple[str, str, Any]] = []
    for name in (*matcher.positional, *matcher.outputs):
        argument = signature.arguments[name]
        if argument.shape is None:
            role = "d" if name in resolver.catalog.deciding_scalars else "s"
        else:
            role = "?" if argument.is_optional else argument.role[0]
        described.append((name, role, argument.default))
    for name, choices in signature.keywords.items():
        described.append((name, "c", {choice: choices.index(choice) for choice in choices}))
    return described


def _scalar_format(dtype: DType) -> tuple[int, int, int, int, int]:
    """Bits, fraction bits, whether it has infinities, least value, greatest value or encoding."""
    if dtype.is_float:
        return dtype.bits, dtype.fraction_bits, dtype.has_infinity, 0, dtype.largest_encoding
    return dtype.bits, 0, False, *dtype.bounds


def _slot(call: Call, name: str, places: dict[str, int]) -> tuple[Any, ...]:
    """The fields of a `Slot` in C: bytes, alignment, allocator, whether to zero it, the slots that
    it must not overlap, those that it may coincide with, and a scalar's format."""
    binding, allocator = call.binding, call.allocators.get(name)
    if call.choice.plan and (scratch := call.choice.plan.workspace.get(name)):
        return scratch.nbytes, 1, allocator, scratch.is_zeroed, 0, 0, _NO_FORMAT
    if name in call.scalars:
        return 0, 1, None, False, 0, 0, _scalar_format(binding.dtypes[name])
    if allocator:
        return binding.nbytes[name], call.choice.alignment(name), allocator, False, 0, 0, _NO_FORMAT
    if name not in call.views:  # an option, or an optional tensor that is absent
        return 0, 1, None, False, 0, 0, _NO_FORMAT
    argument, own = binding.signature.arguments[name], call.views[name]
    others = [other for other in call.views if other != name and argument.role != "input"]
    apart = sum(1 << places[other] for other in others)
    alike = [other for other in others if call.views[other][1:3] == own[1:3]]
    may_coincide = sum(1 << places[other] for other in alike if other in argument.in_place)
    return binding.nbytes[name], own.itemsize, None, False, apart, may_coincide, _NO_FORMAT


def _launches(call: Call, places: dict[str, int]) -> list[tuple[Any, ...]]:
    """The fields of each `Launch` in C. A parameter is (slot, 0), or (-1, a constant's bits)."""
    plan, launches = call.choice.plan, []
    for launcher, step in zip(plan.launchers, plan.launches, strict=True) if plan else ():
        launch, passed = step.launch, dict(step.passed)
        parameters = [(-1, each) for each in getattr(launcher, "leading_constants", ())]
        parameters += [
            (places[passed[position]], 0)
            if position in passed
            else (-1, DTYPES.get(type_name, DTYPES["uint64"]).encode(step.values[position]))
            for position, type_name in enumerate(launch.types)
        ]
        geometry = (*launch.grid, *launch.block, launch.shared, *launch.cluster)
        maps = getattr(launcher, "tensor_maps", [])
        handle = launcher.handle  # type: ignore[attr-defined]
        attributes = (launch.starts_early, launch.is_cooperative)
        launches.append((handle, geometry, parameters, maps, *attributes))
    return launches


def _failure(kernel: str, gpu: Any, launchers: list[Any], status: int) -> KernmillError:
    if gpu:
        error: KernmillError = gpu.driver.error("the launch", status)
    else:
        error = status_error(
            status, {n: e for each in launchers for n, e in each.by_launch.items()}
        )
    return type(error)(f"{kernel}: {error}")


@functools.lru_cache(maxsize=256)
def _register_array_type(kind: Any, array_type: type) -> bool:
    return bool(kind.register_with_extension(array_type))


def make_cached_plan(kernel: str, call: Call, names: list[str]) -> tuple[Any, ...] | None:
    """The fields of a `CachedPlan` in C, or None if the call must always go through Python."""
    import numpy

    classes: list[Any] = [type(array) for array in call.passed.arrays.values()] or [numpy.ndarray]
    if call.copied or call.partition or any(kind is not call.kind for kind in call.kinds.values()):
        return None
    if call.binding.strides or call.binding.signature.zeroed:
        return None
    if not all(_register_array_type(call.kind, each) for each in classes):
        return None
    plan, device = call.choice.plan, call.binding.device
    places = {name: place for place, name in enumerate([*names, *(plan.workspace if plan else ())])}
    if len(places) > extension.MAX_SLOTS:
        return None
    launches = _launches(call, places)
    for _, _, parameters, maps, *_ in launches:
        if len(parameters) > extension.MAX_PARAMETERS or len(maps) > extension.MAX_TENSOR_MAPS:
            return None
    gpu: Any = None if device.is_host else device
    on_gpu = gpu and (
        call.kind.native_stream_getter(gpu),
        gpu.primary_context,
        gpu.handle,
        *map(gpu.driver.address, _DRIVER_CALLS),
        gpu.driver.address("cuStreamGetCtx") if plan and plan.needs_many_multiprocessors else 0,
    )
    slots = [_slot(call, name, places) for name in places]
    failure = functools.partial(_failure, kernel, gpu, plan.launchers if plan else [])
    return slots, launches, on_gpu, failure
