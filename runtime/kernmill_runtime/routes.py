"""Makes the routes through which the C extension serves a kernel's calls.

A route is a compiled program, and all that holds for every call with one device, one choice of
dtypes and one choice of options: which variants can run, which tuned tree applies, and how to load
binaries and allocate arrays.
"""

import contextlib
import functools
import struct
import sys
import types
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .arguments import MatchedArguments
from .arrays import ArrayKind, default_kind, kind_of
from .call import Resolver
from .cpu import cpu, status_error
from .device import Device, Launch
from .errors import DeviceError, KernmillError, UnfitBinaryError
from .forks import import_module
from .native import extension
from .programs import program_for, types_key
from .signature import Argument, Options, layout_option
from .variant import LoadedVariant

# In the order in which `parse_gpu` in native/route.h takes them.
_FOR_LAUNCHES = (
    "cuLaunchKernel", "cuLaunchKernelEx", "cuMemsetD8Async", "cuMemsetD2D8Async",
    "cuTensorMapEncodeTiled", "cuTensorMapEncodeIm2col",
)  # fmt: skip
_FOR_CONTEXTS = (
    "cuCtxGetCurrent", "cuCtxGetDevice", "cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2",
    "cuStreamIsCapturing", "cuStreamGetCtx",
)  # fmt: skip

Triple = tuple[int, int, int]


class Loader:
    """Loads binaries when the engine first needs them, and keeps them loaded."""

    def __init__(self, kernel: str, variants: Mapping[int, LoadedVariant], device: Any) -> None:
        self._kernel, self._variants, self._device = kernel, variants, device
        self._launchers: dict[tuple[int, int, int], Any] = {}

    def load(
        self, number: int, position: int, as_ptx: int, block: Triple, shared: int, cluster: Triple
    ) -> tuple[int, tuple[int, ...], int, int]:
        """The address, prefix, resident blocks and shared memory of a `km_function`."""
        variant, key = self._variants[number], (number, position, as_ptx)
        entry, file = variant.entry["launches"][position], variant.file(position, bool(as_ptx))
        launch = Launch(
            position, entry["symbol"], (), cluster, block, shared, variant.needs, cluster
        )
        launch = launch._replace(
            starts_early=entry.get("starts_early", False) and not as_ptx,
            is_cooperative=entry.get("cooperative", False),
            cuda=variant.entry.get("cuda", {}).get("ptx" if as_ptx else "binary"),
        )
        try:
            launcher = self._device.launcher(file, launch)
        except UnfitBinaryError:
            return 0, (), 0, shared
        is_plain = not self._device.is_host and cluster == (1, 1, 1) and not launch.is_cooperative
        if is_plain and key in self._launchers:
            shared = self._allow_more_shared_memory(file, launch)
        self._launchers.setdefault(key, launcher)
        prefix = tuple(getattr(launcher, "leading_constants", ()))
        return launcher.handle, prefix, getattr(launcher, "room", 0), shared

    def _allow_more_shared_memory(self, file: Any, launch: Launch) -> int:
        """Allows up to twice as much, or a launch whose need grows would come here each time."""
        wanted: int = min(2 * launch.shared, self._device.limits.shared)
        while wanted > launch.shared:
            with contextlib.suppress(DeviceError):  # its static shared memory counts too
                self._device.launcher(file, launch._replace(shared=wanted))
                break
            wanted = (wanted + launch.shared) // 2
        return wanted

    def error(self, number: int, status: int) -> KernmillError:
        """The exception for a status that a launch of this variant gave."""
        if self._device.is_host:
            own = [each for key, each in list(self._launchers.items()) if key[0] == number]
            error = status_error(status, {n: e for each in own for n, e in each.by_launch.items()})
        else:
            error = self._device.driver.error("the launch", status)
        return type(error)(f"{self._kernel}: {error}")


def _words(numbers: Iterable[int]) -> bytes:
    listed = list(numbers)
    return struct.pack(f"{len(listed)}i", *listed)


def _describe_gpu(gpu: Any, current_stream: Any) -> tuple[Any, ...]:
    driver = gpu.driver
    has_faulty_maps = import_module(".tensor_maps", __package__).has_faulty_tensor_maps(driver)
    functions = (tuple(map(driver.address, names)) for names in (_FOR_LAUNCHES, _FOR_CONTEXTS))
    return *functions, gpu.limits, has_faulty_maps, gpu.primary_context, gpu.handle, current_stream


def _ways_to_allocate(kind: ArrayKind, dtype: str, like: Any) -> tuple[Any, Any]:
    """As native/allocation.h describes them."""
    return (
        lambda shape, alignment: kind.allocator(shape, dtype, like, alignment),
        kind.native_allocator(dtype, like),
    )


def _transposition(tensor: Argument) -> int:
    """As the enum in native/dispatcher.h."""
    if not tensor.is_transposable:
        return 0
    return 2 if len(tensor.shape or ()) - 2 in tensor.optional_axes else 1


@functools.lru_cache(maxsize=256)
def _register_array_type(kind: Any, array_type: type) -> bool:
    return bool(kind.register_with_extension(array_type))


class Routes:
    """It must not refer to its kernel, since the garbage collector does not see into routes."""

    def __init__(self, name: str, entry: Mapping[str, Any], resolver: Resolver) -> None:
        self._name, self._entry = name, entry
        self._catalog, self._matcher = resolver.catalog, resolver.matcher
        self._programs: dict[str, bytes] = {}

    def configure(self, kernel: Any) -> None:
        """Tells the extension the fields of each `Slot` in native/dispatcher.h."""
        signature, matcher = self._catalog.signature, self._matcher
        slots: list[tuple[Any, ...]] = []
        for name in (*matcher.positional, *matcher.outputs):
            each, position = signature.arguments[name], list(signature.arguments).index(name)
            role = "s" if each.shape is None else "?" if each.is_optional else each.role[0]
            slots.append((sys.intern(name), each.default, role, _transposition(each), position))
        for name, choices in signature.keywords.items():
            numbers = {choice: choices.index(choice) for choice in choices}
            slots.append((sys.intern(name), numbers, "c", 0, 0))
        extension.configure(kernel, tuple(slots), len(matcher.positional))

    def make(
        self,
        device: Device,
        dtypes: Mapping[str, str],
        options: Options,
        kind: ArrayKind | None = None,
        like: Any = None,
    ) -> Any:
        """An `extension.Route`, or None if Python has to serve these calls.

        `dtypes` are those of the passed arrays, and `options` has every option of the signature.
        Without a `kind`, the route is only for C that allocates and finds the stream itself.
        """
        signature = self._catalog.signature
        options = {name: options[name] for name in signature.options}
        group = self._catalog.variant_group(device, options, dtypes)
        if (key := types_key(group.types)) not in self._programs:
            self._programs[key] = program_for(self._entry, group.types)
        if not self._programs[key]:
            return None
        # A program numbers the variants and tables that have its types.
        own, tables = (
            [id(each) for each in self._entry.get(part, ()) if each["types"] == group.types]
            for part in ("variants", "dispatch")
        )
        numbers = {each: number for number, each in enumerate(own)}
        as_binaries, as_ptx = (
            {numbers[id(variant.entry)]: variant for variant in variants}
            for variants in (group.binaries.values(), group.compilable())
        )
        held = [
            each.dtype(group.types).held_in if each.role == "output" else "uint8"
            for each in signature.arguments.values()
        ]
        stream = kind.native_stream_getter(device) if kind and not device.is_host else None
        return extension.Route(
            self._programs[key],
            _words(list(signature.options[name]).index(value) for name, value in options.items()),
            _words(as_binaries),
            _words(as_ptx),
            tables.index(id(group.table)) if group.table else -1,
            None if device.is_host else _describe_gpu(device, stream),
            Loader(self._name, as_binaries | as_ptx, device),
            tuple(_ways_to_allocate(kind, each, like) for each in (*held, "uint8")) if kind else (),
        )

    def _make_for_call(self, passed: MatchedArguments, kind: ArrayKind, transposed: int) -> Any:
        """`transposed` has a bit for each argument."""
        signature, arrays = self._catalog.signature, passed.arrays
        views = {name: kind.view(array) for name, array in arrays.items()}
        device, *others = dict.fromkeys(view.device for view in views.values()) or [cpu()]
        if others or not all(map(kind.holds_its_values, arrays.values())):
            return None
        if not device.is_host:
            with device.current():
                if not device.is_capturing(kind.stream_getter(device)()):
                    device.unload_unused()
        layouts = {
            layout_option(name): bool(transposed >> position & 1)
            for position, name in enumerate(signature.arguments)
        }
        # The route keeps this, so it must not be the array itself.
        like = types.SimpleNamespace(device=getattr(next(iter(arrays.values()), 0), "device", None))
        dtypes = {name: view.dtype for name, view in views.items()}
        try:
            return self.make(device, dtypes, layouts | passed.options, kind, like)
        except KernmillError:
            if transposed:  # Python may serve the call in another layout, and need not ask again
                return None
            raise

    def try_call(self, kernel: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Serves a call that has no route yet. NotImplemented if Python has to serve it."""
        if extension.has_declined(kernel):
            return NotImplemented
        try:
            passed = self._matcher.match(args, kwargs)
            kinds: dict[Any, ArrayKind] = {
                type(array): kind_of(array) for array in passed.arrays.values()
            }
        except KernmillError:
            return NotImplemented
        kinds = kinds or {import_module("numpy").ndarray: default_kind()}
        kind, *others = set(kinds.values())
        if others or not all(_register_array_type(kind, each) for each in kinds):
            return NotImplemented
        make = functools.partial(self._make_for_call, passed, kind)
        return extension.try_call(kernel, make, *args, **kwargs)
