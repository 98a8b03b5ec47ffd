"""The GPU memory of a verification run, with a copy of it on the host.

Workers that share a GPU wait for their turn at each allocation and copy. So all tensors of a run
lie in a few blocks, each of which is copied at once and kept for the next run.
"""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kernmill_runtime.cuda import Gpu
from kernmill_runtime.driver import DriverError
from kernmill_runtime.expressions import MAX_ALIGNMENT
from kernmill_runtime.hip import AmdGpu

from ..errors import GpuBusyError
from .data import Array

_MIN_BLOCK_BYTES = 4 << 20
_MAX_KEPT_BYTES = 256 << 20


@contextlib.contextmanager
def reporting_a_busy_gpu() -> Iterator[None]:
    try:
        yield
    except DriverError as error:
        if error.is_transient:
            raise GpuBusyError(str(error)) from None
        raise


class Region(NamedTuple):
    bytes: Array  # on the host
    address: int  # on the GPU


@dataclass
class _Block:
    allocation: int
    region: Region
    is_exact: bool
    used: int = 0


class GpuMemory:
    """Runs that take the same sizes in the same order get the same addresses, until `trim`."""

    def __init__(self, gpu: Gpu | AmdGpu) -> None:
        self._gpu = gpu
        self._blocks: list[_Block] = []

    def _allocate(self, size: int, is_exact: bool) -> _Block:
        slack = 0 if is_exact else MAX_ALIGNMENT
        with self._gpu.current() as cuda:
            allocation = cuda.get("cuMemAlloc_v2", max(size + slack, 1))
        address = allocation + (-allocation % slack if slack else 0)
        self._blocks.append(_Block(allocation, Region(np.zeros(size, np.uint8), address), is_exact))
        return self._blocks[-1]

    def _free(self) -> None:
        with self._gpu.current() as cuda:
            while self._blocks:
                cuda.call("cuMemFree_v2", self._blocks.pop().allocation)

    def start_run(self) -> None:
        if any(block.is_exact for block in self._blocks):
            self._free()
        for block in self._blocks:
            block.used = 0

    def take(self, size: int) -> Region:
        """At least `size` bytes, with the largest alignment that a guard can ask for."""
        size += -size % MAX_ALIGNMENT
        roomy = (each for each in self._blocks if each.used + size <= each.region.bytes.size)
        block = next(roomy, None) or self._allocate(max(size, _MIN_BLOCK_BYTES), is_exact=False)
        start, block.used = block.used, block.used + size
        return Region(block.region.bytes[start : block.used], block.region.address + start)

    def take_exactly(self, size: int) -> Region:
        """An allocation of its own, so that a sanitizer sees where it ends."""
        block = self._allocate(size, is_exact=True)
        block.used = size
        return block.region

    def _used(self) -> list[tuple[int, int, int]]:
        """The address on the GPU, the address on the host and the size of each part in use."""
        blocks = (each for each in self._blocks if each.used)
        return [(each.region.address, each.region.bytes.ctypes.data, each.used) for each in blocks]

    def upload(self) -> None:
        with self._gpu.current() as cuda:
            for address, host, size in self._used():
                cuda.call("cuMemcpyHtoD_v2", address, host, size)

    def download(self) -> None:
        """Waits for the kernel first."""
        with self._gpu.current() as cuda:
            cuda.call("cuCtxSynchronize")
            for address, host, size in self._used():
                cuda.call("cuMemcpyDtoH_v2", host, address, size)

    def trim(self) -> None:
        """Frees all blocks if they are too large to keep from other workers and programs."""
        if sum(block.region.bytes.size for block in self._blocks) > _MAX_KEPT_BYTES:
            self._free()


@functools.cache
def gpu_memory(gpu: Gpu | AmdGpu) -> GpuMemory:
    return GpuMemory(gpu)
