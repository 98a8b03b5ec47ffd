"""A sample's memory as arrays of bytes, and its arguments as views of those."""

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import ml_dtypes
import numpy as np

from kernmill_runtime.arrays import numpy_dtype
from kernmill_runtime.dtypes import DTYPES, DType, find_dtype

from ...errors import ProjectError
from ...samples.sample import Argument, Descriptor, Launch, Pointer
from ...samples.storage import SampleError, read_memory, read_sample
from ..data import Array

Memory = Sequence[Array]  # the bytes of each of a sample's buffers

_SEEDED_ELEMENTS = 1_000_003  # they repeat after this many, which no stride is a multiple of
_SEEDED_SPREAD = 0.25  # small enough for exponentials of their sums to stay finite


def dtype_of(pointer: Pointer) -> DType:
    """The float8 types that NVIDIA's GPUs lack are treated as bytes."""
    return find_dtype({"i1": "u1"}.get(pointer.dtype, pointer.dtype)) or DTYPES["uint8"]


def pointers_of(
    arguments: Mapping[str, Argument], names: Collection[str] | None = None
) -> dict[str, Pointer]:
    """The pointers and the descriptors' bases among the arguments, or among those named."""
    bases = {
        n: each.base if isinstance(each, Descriptor) else each for n, each in arguments.items()
    }
    return {
        name: each
        for name, each in bases.items()
        if isinstance(each, Pointer) and (names is None or name in names)
    }


def buffers_behind(arguments: Mapping[str, Argument], names: Collection[str]) -> set[int]:
    return {each.buffer for each in pointers_of(arguments, names).values()}


def view(memory: Memory, pointer: Pointer) -> Array:
    """The argument's elements, in its own shape. Bools are bytes, since they may hold poison."""
    dtype = dtype_of(pointer)
    element = np.dtype(np.uint8) if dtype.kind == "bool" else numpy_dtype(dtype.name)
    if 0 in pointer.shape:
        return np.empty(pointer.shape, element)
    strides = [stride * dtype.size for stride in pointer.strides]
    return np.ndarray(pointer.shape, element, memory[pointer.buffer], pointer.offset, strides)


def bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def whole_buffer(memory: Memory, pointer: Pointer) -> Pointer:
    """All elements of the pointer's buffer, as one axis."""
    width = dtype_of(pointer).size
    start = pointer.offset % width
    length = (memory[pointer.buffer].size - start) // width
    return Pointer(pointer.buffer, start, pointer.dtype, (length,), (1,))


def _by_buffer(pointers: Mapping[str, Pointer]) -> Iterator[list[Pointer]]:
    for index in sorted({each.buffer for each in pointers.values()}):
        yield [each for each in pointers.values() if each.buffer == index]


def nudged(memory: Memory, pointers: Mapping[str, Pointer], fraction_bits: int) -> list[Array]:
    """A copy in which a sixteenth of the floats behind these pointers have a rounding error.

    Magnitudes only grow, so a float that holds an index keeps its integer part.
    """
    result, rng = list(memory), np.random.default_rng(0)
    dtypes = [dtype_of(each) for each in pointers.values()]
    # Narrow inputs carry the kernel's coarse rounding, if there are any.
    coarsest = 17 if any(each.is_float and each.size == 2 for each in dtypes) else fraction_bits
    for pointer, *others in _by_buffer(pointers):
        dtype = dtype_of(pointer)
        is_mixed = any(each.dtype != pointer.dtype for each in others)
        if is_mixed or not dtype.is_float or dtype.size == 1:
            continue
        result[pointer.buffer] = memory[pointer.buffer].copy()
        elements = view(result, whole_buffer(result, pointer))
        at = rng.integers(max(elements.size, 1), size=-(-elements.size // 16))
        size = np.abs(elements[at].astype(np.float64))
        limit = float(ml_dtypes.finfo(elements.dtype).max) / 2  # type: ignore[no-untyped-call]
        steps = 1 if dtype.size == 2 else 1 << max(dtype.fraction_bits - coarsest, 6)
        bits(elements)[at[(size > 0) & (size < limit)]] += steps
    return result


class LoadedSample:
    def __init__(self, path: str) -> None:
        self.path = path
        self.sample = read_sample(".", path)
        self._contents: dict[tuple[str | int, int], Array] = {}

    def _seeded(self, index: int) -> Array:
        """Integers are zero, which is the safest index."""
        content = np.zeros(self.sample.buffers[index].size, np.uint8)
        own = [p for p in pointers_of(self.sample.arguments).values() if p.buffer == index]
        if own and all(each.dtype == own[0].dtype and dtype_of(each).is_float for each in own):
            elements = view([content], whole_buffer([content], replace(own[0], buffer=0)))
            drawn = np.random.default_rng(index).normal(0, _SEEDED_SPREAD, _SEEDED_ELEMENTS)
            elements[...] = np.resize(drawn[: elements.size].astype(elements.dtype), elements.size)
        return content

    def _read(self, index: int, digest: str | None) -> Array:
        size = self.sample.buffers[index].size
        key = digest or index, size
        if key not in self._contents and digest:
            self._contents[key] = np.frombuffer(read_memory(".", digest, size), np.uint8)
        elif key not in self._contents:
            self._contents[key] = self._seeded(index)
        return self._contents[key]

    def _memory(self, digests: Sequence[str | None]) -> Memory:
        try:
            return [self._read(index, digest) for index, digest in enumerate(digests)]
        except SampleError as error:
            raise ProjectError(str(error)) from None

    def before(self, launch: Launch) -> Memory:
        """What was over the size limit is seeded."""
        return self._memory([each.before for each in self.sample.buffers_of(launch)])

    def after(self) -> Memory:
        """What the program's own run left. Only a sample that is whole has it."""
        return self._memory([each.after for each in self.sample.buffers])


@functools.lru_cache(maxsize=3)
def load_sample(path: str, digest: str) -> LoadedSample:
    """A worker keeps the latest few, since the variants of a function share their samples."""
    return LoadedSample(path)
