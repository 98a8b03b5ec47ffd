"""Runs a kernel when an XLA executable reaches its custom call.

The custom call has one attribute, the key of a `CallSite`. native/xla.h runs most calls, and passes
the others to the handler here, which also serves all of them if there is no C extension.
"""

import contextlib
import ctypes
import functools
import hashlib
import struct
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from . import xla_structures as xla
from .arrays.kind import Shape, View, find_gpu
from .arrays.strided_copies import download
from .cpu import cpu
from .device import BareTensor, Device
from .dtypes import DTYPES
from .errors import ArgumentTypeError, ArgumentValueError, BundleError, KernmillError
from .expressions import contiguous_strides
from .native import extension
from .signature import Options

if TYPE_CHECKING:
    from .kernel import Kernel

jax: Any = sys.modules["jax"]

PLATFORMS = {"cpu": "cpu", "cuda": "CUDA", "rocm": "ROCM"}  # JAX's names, and those of the FFI


class BufferUse(NamedTuple):
    """The argument that one of the custom call's buffers holds."""

    position: int  # among the operands and then the results
    dtype: str
    shape: Shape | None  # None for a scalar
    is_transposed: bool = False

    @property
    def strides(self) -> Shape | None:
        if self.shape is None or not self.is_transposed:
            return None
        return contiguous_strides(self.shape, DTYPES[self.dtype].size, True)


class CallSite(NamedTuple):
    """All of a call but its addresses, and the values of scalars that are operands."""

    kernel: "Kernel"
    platform: str
    buffers: Mapping[str, BufferUse]
    constants: Mapping[str, Any]  # keywords, and the other scalars
    options: Options  # all of them, with those that say which tensors are given and transposed


# Nothing tells when the last executable with a key is gone, so a site is never removed.
_sites: dict[int, CallSite] = {}


def device_of(platform: str, ordinal: int) -> Device:
    return cpu() if platform == "cpu" else find_gpu(ordinal, platform == "rocm")


def local_ordinals(platform: str) -> list[int]:
    if platform == "cpu":
        return [0]
    return [each.local_hardware_id for each in jax.local_devices(backend=platform)]


def _source(site: CallSite, name: str) -> tuple[Any, ...]:
    """What `add_xla_site` in native/xla.h takes for an argument."""
    if not (use := site.buffers.get(name)):
        return -1, 0, site.constants.get(name), -1, b"", b""
    if use.shape is None:
        return use.position, ord(str(DTYPES[use.dtype].code)), None, -1, b"", b""
    strides = contiguous_strides(use.shape, DTYPES[use.dtype].size, use.is_transposed)
    packed = (struct.pack(f"{len(each)}q", *each) for each in (use.shape, strides))
    return use.position, 0, None, len(use.shape), *packed


def _add_to_extension(key: int, site: CallSite, ordinal: int) -> None:
    routes: Any = site.kernel._routes
    device: Any = device_of(site.platform, ordinal)
    signature = site.kernel._resolver.catalog.signature
    tensors = (each.name for each in signature.tensors if each.name in site.buffers)
    dtypes = {name: site.buffers[name].dtype for name in tensors}
    if route := routes.make(device, dtypes, site.options):
        names = "cuStreamSynchronize", "cuMemcpyDtoH_v2"
        functions = (0, 0) if device.is_host else map(device.driver.address, names)
        sources = tuple(_source(site, name) for name in signature.arguments)
        extension.add_xla_site(key, ordinal, route, *functions, sources)


def add_site(site: CallSite) -> int:
    """Returns its key, which is the same in each process, so that JAX's disk cache has hits."""
    binaries = [each.entry["binary"]["sha256"] for each in site.kernel._resolver.catalog.variants]
    digest = hashlib.sha256(repr((site.kernel.name, binaries, *site[1:])).encode()).digest()
    key = int.from_bytes(digest[:7])
    while (known := _sites.setdefault(key, site)).kernel is not site.kernel:
        key += 1  # it belongs to another load of the bundle
    if known is site and site.kernel._routes:
        for ordinal in local_ordinals(site.platform):
            # Python serves a device without variants, and an integer of over 64 bits.
            with contextlib.suppress(KernmillError, OverflowError):
                _add_to_extension(key, site, ordinal)
    return key


def _ask(function: Any, request: Any, frame: Any) -> int:
    asked = request(ctypes.sizeof(request), None, frame.context)
    if function(ctypes.addressof(asked)):
        raise KernmillError("XLA gives no stream or no device for the call")
    return asked.answer or 0


def _read_scalar(view: View) -> Any:
    return (view.as_numpy() if view.device.is_host else download(view)).view(view.dtype).item()


def _run(frame: Any) -> None:
    if not (site := _sites.get(frame.attributes.items[0].contents.value[0])):
        raise BundleError(
            "this executable calls a kernel that was not lowered in this process; lower the "
            "function once with the same bundle and shapes"
        )
    api = frame.api.contents
    device: Device = cpu()
    if site.platform != "cpu":
        device = device_of(site.platform, _ask(api.get_ordinal, xla.OrdinalRequest, frame))
        with device.current():  # bare tensors are launched on the default stream
            device.wait(_ask(api.get_stream, xla.StreamRequest, frame))
    lists = frame.operands, frame.results
    addresses = [each.items[i].contents.data or 0 for each in lists for i in range(each.count)]
    named = dict(site.constants)
    for name, use in site.buffers.items():
        held = addresses[use.position], use.dtype, use.shape or (), device, use.strides
        named[name] = _read_scalar(View(*held)) if use.shape is None else BareTensor(*held)
    try:
        site.kernel._run((), named)
    finally:
        with device.current():
            device.wait(0)


def _handle(pointer: Any) -> int | None:
    frame = pointer.contents
    if frame.extension:
        asked = xla.Extension.from_address(frame.extension)
        if asked.type == xla.METADATA_EXTENSION:
            metadata = asked.metadata.contents
            metadata.version = xla.Version(ctypes.sizeof(xla.Version), None, *xla.API_VERSION)
            metadata.traits = 0
            return None
    try:
        _run(frame)
    except BaseException as error:  # ctypes would drop it, and XLA would use the outputs
        is_bad_input = isinstance(error, ArgumentTypeError | ArgumentValueError)
        code = xla.INVALID_ARGUMENT if is_bad_input else xla.INTERNAL
        message = (str(error) or repr(error)).encode(errors="replace")
        request = xla.ErrorRequest(ctypes.sizeof(xla.ErrorRequest), None, message, code)
        return int(frame.api.contents.create_error(ctypes.addressof(request)))
    return None


_handler = xla.Handler(_handle)


@functools.cache
def target_for(platform: str) -> str:
    """Registers the handler, and returns the name by which a custom call refers to it."""
    name = str(__package__).replace(".", "_")  # each wheel has its own runtime
    address = ctypes.cast(_handler, ctypes.c_void_p).value
    address = extension.xla_handler(address) if extension else address
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(address), PLATFORMS[platform])
    return name
