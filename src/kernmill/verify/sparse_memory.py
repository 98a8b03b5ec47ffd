"""Tensors of many gigabytes that take a few megabytes, since their pages are mapped many times."""

import ctypes
import mmap
import os

_CHUNK = 4 << 20
_TAIL_SHARE = 64  # the tail is this part of a tensor
_MAP_FIXED = 0x10
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]


def _map(address: int, size: int, protection: int, flags: int, file: int) -> int:
    flags |= _MAP_FIXED if address else 0
    mapped: int = _libc.mmap(address, size, protection, flags, file, 0)
    if mapped == -1:
        raise OSError(ctypes.get_errno(), "cannot map a large tensor")
    return mapped


def _file(size: int) -> int:
    file = os.memfd_create("kernmill")
    os.ftruncate(file, size)
    return file


def _repeat(file: int, start: int, size: int, flags: int = 0) -> None:
    for offset in range(0, size, _CHUNK):
        length = min(_CHUNK, size - offset)
        _map(
            start + offset, length, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | flags, file
        )


class SparseTensor:
    """An access just outside it, or at a wrapped 32-bit offset, raises SIGBUS, and so differs from
    any other crash. Only a child process maps it, and never unmaps it."""

    def __init__(self) -> None:
        self._tail = _file(_CHUNK)

    def map(self, size: int, item_size: int, is_written: bool, element: bytes = b"") -> int:
        """Returns its address. It is filled with `element`, or else with zeros."""
        pages = max(-(-size // mmap.PAGESIZE), 1)
        body = (pages - max(pages // _TAIL_SHARE, 1)) * mmap.PAGESIZE
        size, margin = pages * mmap.PAGESIZE, item_size << 31
        both = mmap.PROT_READ | mmap.PROT_WRITE
        address = _map(0, size + 2 * margin, both, mmap.MAP_SHARED, _file(0)) + margin
        if element:
            os.pwrite(self._tail, element * (_CHUNK // len(element)), 0)
            _repeat(self._tail, address, body)
        elif body and is_written:
            _repeat(_file(_CHUNK), address, body, mmap.MAP_POPULATE)
        elif body:  # the system's page of zeros
            _map(address, body, mmap.PROT_READ, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
            _libc.madvise(ctypes.c_void_p(address), ctypes.c_size_t(body), mmap.MADV_HUGEPAGE)
        _repeat(self._tail, address + body, size - body)
        return address

    def close(self) -> bool:
        """Returns whether its tail was read or written, which makes the file hold pages."""
        is_touched = os.fstat(self._tail).st_blocks > 0
        os.close(self._tail)
        return is_touched
