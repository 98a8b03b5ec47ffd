"""Arrays of any other framework, through DLPack."""

import ctypes
import functools
import sys
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64
from typing import Any

from ..cpu import cpu
from ..dtypes import DTYPES
from ..errors import ArgumentTypeError, ArgumentValueError
from ..expressions import contiguous_strides
from . import bare, default_kind
from .kind import Allocator, Shape, View, find_gpu

# From dlpack.h. Pinned memory is the host's, and managed memory the GPU's.
_ON_THE_HOST, _ROCM = (1, 3, 11), 10
_DEFAULT_STREAMS = {2: 1, 13: 1, _ROCM: 0}  # for each kind of GPU memory
_READ_ONLY, _IS_COPIED = 1, 2
_NAMES = {(dtype.dlpack, dtype.bits, 1): dtype.name for dtype in DTYPES.values()}


class _DlpackTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_uint64), ("device_type", c_int32), ("device_id", c_int32), ("ndim", c_int32),
        ("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16),
        ("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64),
    )  # fmt: skip


class _VersionedDlpackTensor(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32), ("minor", c_uint32), ("manager", c_uint64), ("deleter", c_uint64),
        ("flags", c_uint64), ("tensor", _DlpackTensor),
    )  # fmt: skip


_capsule_name = ctypes.PYFUNCTYPE(c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(c_uint64, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _export(array: Any) -> Any:
    """The producer makes the default stream wait for the array's contents."""
    kind = array.__dlpack_device__()[0]
    stream = {"stream": _DEFAULT_STREAMS[kind]} if kind in _DEFAULT_STREAMS else {}
    try:
        return array.__dlpack__(**stream, max_version=(1, 1))
    except TypeError:  # from before DLPack 1.0
        return array.__dlpack__(**stream)


def _open(capsule: Any) -> tuple[_DlpackTensor, int]:
    """The capsule is not consumed, so it frees the tensor when it is garbage collected."""
    name = _capsule_name(capsule)
    if name == b"dltensor":
        return _DlpackTensor.from_address(_capsule_pointer(capsule, name)), 0
    versioned = _VersionedDlpackTensor.from_address(
        _capsule_pointer(capsule, b"dltensor_versioned")
    )
    if versioned.major != 1:
        raise BufferError(f"it uses the unsupported DLPack version {versioned.major}")
    return versioned.tensor, versioned.flags


def _converted(convert: Any, make: Allocator) -> Any:
    return convert(make())


class DlpackKind(bare.BareTensorKind):
    needs_waiting = True

    def view(self, array: Any) -> View:
        try:
            capsule = _export(array)
            tensor, flags = _open(capsule)
        except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
            raise ArgumentTypeError(f"cannot be read through DLPack: {error}") from None
        if (kind := tensor.device_type) not in (*_ON_THE_HOST, *_DEFAULT_STREAMS):
            raise ArgumentValueError("is not on a CPU, an NVIDIA GPU or an AMD GPU")
        device = cpu() if kind in _ON_THE_HOST else find_gpu(tensor.device_id, kind == _ROCM)
        code = (tensor.code, tensor.bits, tensor.lanes)
        dtype = _NAMES.get(code, f"DLPack's type {code}")
        address, size = tensor.data + tensor.byte_offset, max(tensor.bits // 8, 1)
        shape = tuple(tensor.shape[axis] for axis in range(tensor.ndim))
        steps = dense = contiguous_strides(shape, size)
        if tensor.strides:
            steps = tuple(size * tensor.strides[axis] for axis in range(tensor.ndim))
        axes = zip(shape, steps, dense, strict=True)
        is_dense = 0 in shape or all(length == 1 or a == b for length, a, b in axes)
        strides = None if is_dense and address % size == 0 else steps
        is_writable = not flags & (_READ_ONLY | _IS_COPIED)
        return View(address, dtype, shape, device, strides, is_writable, capsule)

    def allocator(self, shape: Shape, dtype: str, like: Any, alignment: int) -> Allocator:
        space = like.__array_namespace__() if hasattr(like, "__array_namespace__") else None
        if hasattr(space, dtype) and hasattr(like, "device"):
            element = getattr(space, dtype)
            return functools.partial(space.empty, shape, dtype=element, device=like.device)  # type: ignore[union-attr]
        if not self.view(like).device.is_host:
            name = type(like).__name__
            raise ArgumentTypeError(f"pass the outputs, since kernmill cannot allocate a {name}")
        make = default_kind().allocator(shape, dtype, None, alignment)
        package = sys.modules.get(type(like).__module__.partition(".")[0])
        for owner in (type(like), space, package):
            if convert := getattr(owner, "from_dlpack", None):
                return functools.partial(_converted, convert, make)
        return make
