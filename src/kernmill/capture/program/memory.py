"""Finds the memory that a launch's tensors point into, and reads it on the current stream."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from triton._utils import canonicalize_dtype

from ...samples.sample import ALIGNMENT, Argument, Descriptor, Pointer, Scalar
from .calls import flattened, is_descriptor, is_tensor, with_tensors

_CHECKSUM_COLUMNS = 1024


class NoSampleError(Exception):
    """Says why a launch can have no sample."""


@contextlib.contextmanager
def hidden_from_torch() -> Iterator[None]:
    """Keeps capture's own operations from the program's modes, such as a FLOP counter."""
    if (torch := sys.modules.get("torch")) is None:
        yield
        return
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        yield


def is_graph_capturing() -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def wait_for_stream() -> None:
    """A copy from the GPU waits by itself, but a kernel may also use pinned memory of the host."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.current_stream().synchronize()


def _bytes_of(storage: Any, start: int, stop: int) -> Any:
    """A view of the storage's bytes between two addresses."""
    torch = sys.modules["torch"]
    view = torch.empty(0, dtype=torch.uint8, device=storage.device)
    return view.set_(storage, start - storage.data_ptr(), (stop - start,), (1,))


@dataclass
class Region:
    """A range of addresses. It has several storages only if those overlap."""

    start: int
    stop: int
    storages: list[Any]
    has_integers: bool

    @property
    def size(self) -> int:
        return self.stop - self.start

    def tensor(self) -> Any:
        if len(self.storages) == 1:
            return _bytes_of(self.storages[0], self.start, self.stop)
        torch = sys.modules["torch"]
        whole = torch.empty(self.size, dtype=torch.uint8, device=self.storages[0].device)
        for storage in self.storages:
            start = max(self.start, storage.data_ptr())
            stop = min(self.stop, storage.data_ptr() + storage.nbytes())
            whole[start - self.start : stop - self.start] = _bytes_of(storage, start, stop)
        return whole

    def is_zero(self) -> bool:
        return not self.size or not self.tensor().max().item()

    def read(self) -> bytearray:
        torch, content = sys.modules["torch"], bytearray(self.size)
        torch.frombuffer(content, dtype=torch.uint8).copy_(self.tensor())
        return content

    def checksum(self) -> list[list[int]]:
        """Tells whether memory has changed that is too large to copy."""
        torch, whole = sys.modules["torch"], self.tensor()
        head = min(-whole.storage_offset() % 8, self.size)
        tail = self.size - (self.size - head) % (8 * _CHECKSUM_COLUMNS)
        parts = [whole[:head], whole[tail:]]
        if tail > head:
            words = whole[head:tail].view(torch.int64).view(-1, _CHECKSUM_COLUMNS)
            parts += [words.sum(0), words.sum(1)]
        return [each.tolist() for each in parts]


def _span(tensor: Any) -> tuple[int, int]:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    length = (last + 1) * tensor.element_size() if tensor.numel() else 0
    return tensor.data_ptr(), tensor.data_ptr() + length


def _regions(tensors: list[Any], are_whole: bool) -> list[Region]:
    """In the order in which the tensors first point into them."""
    regions: list[Region] = []
    for tensor in tensors:
        storage, has_integers = tensor.untyped_storage(), not tensor.is_floating_point()
        start, stop = _span(tensor)
        if are_whole and start:  # an empty tensor's pointer is null
            start, stop = storage.data_ptr(), storage.data_ptr() + storage.nbytes()
        new = Region(start, stop, [storage], has_integers) if start else Region(0, 0, [], False)
        joined = [each for each in regions if _are_one(each, new)]
        place = regions.index(joined[0]) if joined else len(regions)
        regions = [each for each in regions if not any(each is old for old in joined)]
        joined.append(new)
        storages = {(s.data_ptr(), s.nbytes()): s for each in joined for s in each.storages}
        start, stop = min(each.start for each in joined), max(each.stop for each in joined)
        has_integers = any(each.has_integers for each in joined)
        regions.insert(place, Region(start, stop, list(storages.values()), has_integers))
    return regions


def _are_one(a: Region, b: Region) -> bool:
    if not a.storages or not b.storages:
        return a.storages == b.storages
    is_one_storage = any(each.data_ptr() == b.storages[0].data_ptr() for each in a.storages)
    return is_one_storage or (a.start < b.stop and b.start < a.stop)


class Snapshot:
    """The regions of a launch: whole storages if they fit in `limit`, else the span of their views.

    A kernel may reach beyond a view, as when it is given one row and a stride.
    """

    def __init__(self, values: Mapping[str, Any], limit: float = float("inf")) -> None:
        tensors: list[Any] = []
        with_tensors(dict(values), tensors.append)
        for tensor in tensors:
            if not hasattr(tensor, "untyped_storage"):
                raise NoSampleError(f"it takes a {type(tensor).__name__}, not a torch tensor")
        self.regions = _regions(tensors, are_whole=True)
        if sum(each.size for each in self.regions) > limit:
            self.regions = _regions(tensors, are_whole=False)

    def place_of(self, tensor: Any) -> tuple[int, int]:
        """The index of its region, and its offset there."""
        start, stop = _span(tensor)
        for index, region in enumerate(self.regions):
            if region.start <= start and stop <= region.stop:
                return index, start - region.start
        raise NoSampleError("a heuristic or hook gives each config other tensors")

    def _pointer(self, value: Any) -> Pointer:
        tensor = value if hasattr(value, "untyped_storage") else value.base  # triton.reinterpret
        dtype = canonicalize_dtype(value.dtype)
        return Pointer(*self.place_of(tensor), dtype, tuple(tensor.shape), tuple(tensor.stride()))

    def describe(self, values: Mapping[str, Any]) -> dict[str, Argument]:
        arguments: dict[str, Argument] = {}
        for name, value in flattened(values):
            if is_descriptor(value):
                lists = (value.shape, value.strides, value.block_shape)
                shape, strides, block = (tuple(map(int, each)) for each in lists)
                base = self._pointer(value.base)
                arguments[name] = Descriptor(base, shape, strides, block, value.padding)
            elif is_tensor(value):
                arguments[name] = self._pointer(value)
            elif value is None or isinstance(value, bool | int | float):
                arguments[name] = Scalar(value)
        return arguments

    def copy(self) -> "Copies":
        return Copies(self)


class Copies:
    """A copy of each region on its device, at the same alignment, which hooks may write to."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._originals: dict[int, tuple[Any, Any]] = {}
        self.regions = [self._copy(each) for each in snapshot.regions]

    @staticmethod
    def _copy(region: Region) -> Region:
        if not region.storages:
            return region
        original = region.tensor()
        storage = original.new_empty(region.size + ALIGNMENT).untyped_storage()
        start = storage.data_ptr() + (region.start - storage.data_ptr()) % ALIGNMENT
        copy = Region(start, start + region.size, [storage], region.has_integers)
        copy.tensor().copy_(original)
        return copy

    def view_of(self, tensor: Any) -> Any:
        index, offset = self._snapshot.place_of(tensor)
        region = self.regions[index]
        if not region.storages:
            return tensor
        first = (region.start + offset - region.storages[0].data_ptr()) // tensor.element_size()
        view = tensor.new_empty(0).set_(region.storages[0], first, tensor.shape, tensor.stride())
        self._originals[id(view)] = view, tensor
        return view

    def original_of(self, view: Any) -> Any:
        return self._originals.get(id(view), (view, view))[1]

    def changed(self) -> Iterator[tuple[int, Region]]:
        """Yields each copy that differs from its region, and then makes it equal again."""
        for index, (copy, region) in enumerate(
            zip(self.regions, self._snapshot.regions, strict=True)
        ):
            if region.size and not copy.tensor().equal(region.tensor()):
                yield index, copy
                copy.tensor().copy_(region.tensor())
