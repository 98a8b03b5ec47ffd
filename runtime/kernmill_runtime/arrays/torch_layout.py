"""Finds what the C extension reads of torch's C++ side. native/torch.h describes each field.

Asking a tensor the same through Python would double the cost of a call. torch does not publish the
layout of its structures, so sample tensors have to show it. Where they do not, or a function is
missing, every call with torch's tensors goes through Python.
"""

import ctypes
import sys
from collections.abc import Sequence
from typing import Any

torch: Any = sys.modules["torch"]

# How far to search in c10::TensorImpl, c10::StorageImpl and the counter of a tensor's versions.
_TENSOR_BYTES, _STORAGE_BYTES, _COUNTER_BYTES = 256, 64, 24
_FUNCTIONS = (
    "_ZNK3c1010TensorImpl13requires_gradEv",
    "_ZN3c108GradMode10is_enabledEv",
    "_ZN3c104impl28tls_is_dispatch_key_includedENS_11DispatchKeyE",
)
# A thread has one of these dispatch keys while a dispatch mode or a tracer watches its operations.
TRACING_KEYS = [getattr(torch._C.DispatchKey, n) for n in ("Python", "PreDispatch")]
TRACING_KEYS.append(torch._C._parse_dispatch_key("Tracer"))


def _word(address: int) -> int:
    return ctypes.c_uint64.from_address(address).value


def _offset_of(
    values: Sequence[int], structures: Sequence[int], size: int, field: Any = ctypes.c_uint64
) -> int:
    """Where each structure holds its own value. Raises StopIteration."""
    pairs, step = list(zip(values, structures, strict=True)), ctypes.sizeof(field)
    return next(
        offset
        for offset in range(8, size, step)
        if all(field.from_address(start + offset).value == value for value, start in pairs)
    )


def _storage_offsets() -> tuple[int, int, int]:
    samples = [torch.empty(n, dtype=torch.uint8, device="cpu")[1:] for n in (1001, 1003)]
    storages = [each.untyped_storage() for each in samples]
    inner = [each._cdata for each in storages]
    return (
        _offset_of(inner, [each._cdata for each in samples], _TENSOR_BYTES),
        _offset_of([each.data_ptr() for each in storages], inner, _STORAGE_BYTES),
        _offset_of([each.nbytes() for each in storages], inner, _STORAGE_BYTES),
    )


def _version_offsets(base: Any, size: int) -> tuple[int, int]:
    """A view shares its base's counter, `data` has its own, and an inference tensor has none."""
    with torch.inference_mode():
        uncounted = torch.empty_like(base)
    samples = (base, base[:], base.data, uncounted)
    found = []
    for offset in range(8, size, 8):
        own, of_view, other, none = (_word(each._cdata + offset) for each in samples)
        if own and other and own == of_view != other and not none:
            found.append((offset, [own, other]))
    ((offset, counters),) = found
    for tensor, count in ((samples[0], 5), (samples[2], 7)):
        for _ in range(count):
            torch.autograd.graph.increment_version(tensor)
    versions = [samples[0]._version, samples[2]._version]
    return offset, _offset_of(versions, counters, _COUNTER_BYTES, ctypes.c_uint32)


def _offsets() -> tuple[int, ...]:
    plain = torch.empty(1, dtype=torch.float32, device="cpu")
    samples = [plain, torch._neg_view(plain), torch.empty(1, device="meta")]
    inner = [each._cdata for each in samples]
    keys = [torch._C._dispatch_keys(each).raw_repr() for each in samples]
    if len(set(keys)) < len(keys):
        raise ValueError("the samples do not tell dispatch keys apart")
    of_keys = _offset_of(keys, inner, _TENSOR_BYTES)  # the last field
    return (
        _offset_of(inner, list(map(id, samples)), torch.Tensor.__basicsize__),
        of_keys,
        *_storage_offsets(),
        *_version_offsets(plain, of_keys),
    )


def describe_torch() -> tuple[Any, ...] | None:
    """What `set_torch` in native/torch.h takes, or None if this torch does not show it."""
    try:
        with torch.inference_mode(False), torch._C._DisableFuncTorch():
            offsets = _offsets()
        library = ctypes.CDLL(torch._C.__file__)  # the search goes on into libc10
        functions = [ctypes.cast(library[name], ctypes.c_void_p).value for name in _FUNCTIONS]
    except (AttributeError, OSError, RuntimeError, StopIteration, TypeError, ValueError):
        return None
    return offsets, functions, [*map(int, TRACING_KEYS)], vars(torch.autograd.forward_ad)
