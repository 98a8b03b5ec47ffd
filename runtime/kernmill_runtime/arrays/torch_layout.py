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
    "dlsym",
)
# c10::impl::raw_local_dispatch_key_set, whose first word has the keys that a thread switched on.
_THREAD_KEYS = "_ZN3c104impl26raw_local_dispatch_key_setE"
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


def _autograd_offset(size: int) -> int:
    """Only views, and tensors that have needed a gradient or a tangent, have an AutogradMeta."""
    tensor = torch.empty(1, dtype=torch.float32, device="cpu")
    empty = [offset for offset in range(8, size, 8) if not _word(tensor._cdata + offset)]
    tensor.requires_grad_()
    (offset,) = (offset for offset in empty if _word(tensor._cdata + offset))
    return offset


def _tracing_bits(thread_keys: int) -> int:
    """Switches each key on and off, which also shows that this thread's variable was found."""
    bits = 0
    for key in TRACING_KEYS:
        was_included, words = torch._C._dispatch_tls_is_dispatch_key_included(key), []
        for state in (False, True, was_included):
            torch._C._dispatch_tls_set_dispatch_key_included(key, state)
            words.append(_word(thread_keys))
        if words[1] <= words[0]:
            raise ValueError("the variable does not follow the thread's dispatch keys")
        bits |= words[0] ^ words[1]
    return bits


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
        _autograd_offset(of_keys),
    )


def _usual_dispatch() -> Any:
    """The first call may come from inside a compiled graph or torch.func, where the samples would
    not behave as usual."""
    keys, key = torch._C.DispatchKeySet, torch._C.DispatchKey
    included = keys(key.BackendSelect) | keys(key.ADInplaceOrView)
    return torch._C._ForceDispatchKeyGuard(included, keys(key.Undefined))


def describe_torch() -> tuple[Any, ...] | None:
    """What `set_torch` in native/torch.h takes, or None if this torch does not show it."""
    try:
        with torch.inference_mode(False), _usual_dispatch():
            offsets = _offsets()
        library = ctypes.CDLL(torch._C.__file__)  # the search goes on into what it links
        functions = [ctypes.cast(library[name], ctypes.c_void_p).value for name in _FUNCTIONS]
        tracing = _tracing_bits(ctypes.addressof(ctypes.c_uint64.in_dll(library, _THREAD_KEYS)))
    except (AttributeError, OSError, RuntimeError, StopIteration, TypeError, ValueError):
        return None
    return (
        offsets,
        functions,
        (library._handle, _THREAD_KEYS, tracing),
        vars(torch.autograd.forward_ad),
    )
