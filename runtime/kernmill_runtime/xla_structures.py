"""The parts of XLA's FFI that the handler uses, after xla/ffi/api/c_api.h.

XLA only ever appends fields, so a structure here may end before the real one does.
"""

import ctypes
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from typing import Any

API_VERSION = 0, 3
METADATA_EXTENSION = 1
INVALID_ARGUMENT, INTERNAL = 3, 13

_Function = ctypes.CFUNCTYPE(c_void_p, c_void_p)


def _structure(name: str, **fields: Any) -> Any:
    """Each structure starts with its size and a list of extensions."""
    listed = [("size", c_size_t), ("extension", c_void_p), *fields.items()]
    return type(name, (ctypes.Structure,), {"_fields_": listed})


Version = _structure("Version", major=c_int, minor=c_int)
Buffer = _structure("Buffer", dtype=c_int, data=c_void_p)
Buffers = _structure("Buffers", count=c_int64, types=c_void_p, items=POINTER(POINTER(Buffer)))
ErrorRequest = _structure("ErrorRequest", message=c_char_p, code=c_int)
StreamRequest = _structure("StreamRequest", context=c_void_p, answer=c_void_p)
OrdinalRequest = _structure("OrdinalRequest", context=c_void_p, answer=c_int32)
Api = _structure(
    "Api",
    version=Version,
    internal=c_void_p,
    create_error=_Function,
    before_stream=c_void_p * 3,
    get_stream=_Function,
    before_ordinal=c_void_p * 12,
    get_ordinal=_Function,
)


class Scalar(ctypes.Structure):
    _fields_ = (("dtype", c_int), ("value", POINTER(c_int64)))


class Metadata(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("version", Version), ("traits", c_uint32))


class Extension(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t), ("type", c_int), ("next", c_void_p), ("metadata", POINTER(Metadata)),
    )  # fmt: skip


Attributes = _structure(
    "Attributes", count=c_int64, types=c_void_p, names=c_void_p, items=POINTER(POINTER(Scalar))
)
CallFrame = _structure(
    "CallFrame",
    api=POINTER(Api),
    context=c_void_p,
    stage=c_int,
    operands=Buffers,
    results=Buffers,
    attributes=Attributes,
)
Handler = ctypes.CFUNCTYPE(c_void_p, POINTER(CallFrame))
