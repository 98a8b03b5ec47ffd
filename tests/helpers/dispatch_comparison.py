"""Makes random calls through the engine and through Python, and checks that both do the same.

Usage: dispatch_comparison.py BUNDLE CALLS [CAPABILITY], which uses a GPU that only records.
"""

import collections
import contextlib
import math
import random
import sys
from typing import NamedTuple

import kernmill_runtime
from kernmill_runtime import arrays, cuda
from kernmill_runtime.arrays.kind import ArrayKind, View
from kernmill_runtime.dtypes import DTYPES
from kernmill_runtime.errors import KernmillError
from kernmill_runtime.expressions import contiguous_strides
from kernmill_runtime.native import extension
from kernmill_runtime.ranks import CallAxes
from kernmill_runtime.signature import presence_option, type_names

GPU_SIZES = [1, 1, 2, 3, 8, 8, 16, 64, 64, 96, 128, 128, 136, 200, 256, 777, 1024, 4096, 8192]
SCALARS = [0, 1, 1, 2, 3, -1, 7, 100, 2**31, 2**63, 0.5, -2.5, 1e-5, 70000.0, 1e300, math.inf]


class Memory(NamedTuple):
    """An array whose address is never read."""

    address: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # in elements
    device: object


class MemoryKind(ArrayKind):
    def __init__(self):
        self.allocated = []

    def view(self, array):
        size, shape = DTYPES[array.dtype].size, array.shape
        usual = contiguous_strides(shape)
        axes = zip(shape, array.strides or usual, usual, strict=True)
        is_plain = 0 in shape or all(length == 1 or a == b for length, a, b in axes)
        strides = tuple(size * step for step in array.strides or usual)
        is_plain &= array.address % size == 0
        return View(array.address, array.dtype, shape, array.device, None if is_plain else strides)

    def allocator(self, shape, dtype, like, alignment):
        def allocate():
            self.allocated.append((shape, dtype))
            return Memory(100 + len(self.allocated) << 48, dtype, shape, None, like.device)

        return allocate

    def register_with_extension(self, array_type):
        def read(array):
            traits = list(DTYPES).index(array.dtype) << 1 | array.device.is_host
            return array.address, traits, array.shape, array.strides

        return extension.add_described_type(array_type, read)


KIND = MemoryKind()


def kind_of_type(array_type, usual=arrays._kind_of_type):
    """Takes the place of `arrays._kind_of_type`."""
    return KIND if array_type is Memory else usual(array_type)


def random_strides(rng, tensor, shape):
    """Those of a padded, permuted, reversed or broadcast view, or None."""
    odds = 0.5 if tensor.is_strided or tensor.is_transposable else 0.04
    if rng.random() > odds:
        return rng.choice([None, contiguous_strides(shape)])
    order = list(range(len(shape)))
    if tensor.is_transposable and rng.random() < 0.5:
        order[-2:] = order[-2:][::-1]
    elif rng.random() < 0.3:
        order[:-1] = rng.sample(order[:-1], len(order[:-1]))
    strides, step = [0] * len(shape), rng.choice([1] * 9 + [2])
    for axis in reversed(order):
        strides[axis] = step * rng.choice([1] * 30 + [-1, 0])
        step *= max(shape[axis], 1) + rng.choice([0, 0, 0, 0, 8, 1]) * tensor.is_strided
    return tuple(strides)


def random_leading(rng, length):
    shape = []
    for _ in range(rng.choice([0, 0, 1, 2, 4])):
        shape.append(rng.choice([n for n in (1, 2, 3, 4) if length % n == 0]))
        length //= shape[-1]
    return tuple(shape) if length == 1 and rng.random() < 0.7 else (*shape, length)


def random_call(rng, kernel, device, sizes):
    """Keyword arguments that mostly fit the signature. Raises KernmillError if it finds none."""
    catalog = kernel._resolver.catalog
    whole = catalog.signature
    variant = rng.choice([v for v in catalog.variants if device.provides.issuperset(v.needs)])
    given = {name: rng.choice(choices) for name, choices in whole.keywords.items()}
    optional = [presence_option(each.name) for each in whole.tensors if each.is_optional]
    signature = whole.given(given | {name: rng.random() < 0.5 for name in optional})
    for each in signature.scalars:
        is_float = each.dtype(variant.types).is_float
        if each.default is None or rng.random() < 0.5:
            given[each.name] = rng.choice(SCALARS[: None if is_float else rng.choice([7, 7, 11])])
    scope = {each.name: each.default for each in signature.scalars} | given
    scope |= type_names(variant.types) | {name: rng.choice(sizes) for name in signature.free_sizes}
    marked = {each.size_at(n): 1 for each in signature.tensors for n in each.optional_axes}
    lacking = {name: 1 for name in marked if rng.random() < 0.25}
    scope |= lacking
    signature.complete(scope)
    starred = [each.size_at(0) for each in signature.tensors if each.has_leading_axes]
    axes = CallAxes(lacking, {name: random_leading(rng, scope[name]) for name in starred})
    for number, tensor in enumerate(signature.tensors):
        dtype = tensor.dtype(variant.types)
        if tensor.role == "output" and rng.random() < 0.5:
            continue
        shape = signature.array_shape(tensor.name, scope, dtype.is_packed, axes)
        if tensor.is_broadcast and rng.random() < 0.5:
            leading = axes.own_leading(tensor, shape)
            own = [rng.choice([length, length, 1]) for length in leading][rng.randrange(3) :]
            shape = (*own, *shape[len(leading) :])
        if rng.random() < 0.02:
            shape = rng.choice([shape[1:], (2, *shape), (*shape[:-1], 5)])
        if math.prod(filter(None, shape)) > 1 << 36:
            raise KernmillError("too large")
        region = number + 1 if rng.random() < 0.93 else 1
        address = (region << 48) + rng.choice([0] * 12 + [1, 4, 8, 16, 64])
        strides = random_strides(rng, tensor, shape)
        given[tensor.name] = Memory(address, dtype.held_in, shape, strides, device)
    return given


def compare_call(kernel, given, recorder):
    """Returns the variant that both ran, or what else happened."""
    recorder.expect({"launches": []})
    try:
        call = kernel._check((), given)
    except KernmillError:
        call = None
    if call and call.choice.plan:
        recorder.expect(call.choice.plan.variant.entry)
    KIND.allocated.clear()
    result = kernel._routes.try_call(kernel, (), given)
    natively = result, recorder.effects(None), KIND.allocated[:]
    if not call or call.copied:
        assert result is NotImplemented, given
        return "copied" if call else "refused"
    if result is NotImplemented:
        assert not natively[1], given
        return "left to Python"
    KIND.allocated.clear()
    in_python = call.run(), recorder.effects(None), KIND.allocated
    assert natively == in_python, (given, natively, in_python)
    return call.choice.plan.variant.id if call.choice.plan else "nothing to do"


def similar_calls(rng, kernel, device, sizes):
    """A call, and maybe others that repeat it, move one array or change some sizes. The engine
    keeps its last decision and tensor maps, and must notice each such change."""
    seed = rng.random()
    with contextlib.suppress(KernmillError, OverflowError):
        yield (given := random_call(random.Random(seed), kernel, device, sizes))
        for change in rng.sample(["nothing", "address", "sizes"], rng.choice([0, 1, 3])):
            passed = [name for name, each in given.items() if isinstance(each, Memory)]
            if change == "address" and passed:
                name = rng.choice(passed)
                given = given | {name: given[name]._replace(address=given[name].address + 256)}
            elif change == "sizes":
                others = [rng.choice(sizes) if rng.random() < 0.3 else size for size in sizes]
                given = random_call(random.Random(seed), kernel, device, others)
            yield given


def compare_kernel(kernel, device, recorder, rng, calls, sizes):
    outcomes = collections.Counter()
    for _ in range(calls):
        for given in similar_calls(rng, kernel, device, sizes):
            outcomes[compare_call(kernel, given, recorder)] += 1
    return outcomes


def main(bundle, calls, capability=90):
    import c_library

    recorder, arrays._kind_of_type = c_library.Recorder(int(capability)), kind_of_type
    lib, gpu = kernmill_runtime.load(bundle), cuda.gpu(0)
    for name in lib:
        if any(gpu.provides.issuperset(v.needs) for v in lib[name]._resolver.catalog.variants):
            rng = random.Random(name)
            print(name, dict(compare_kernel(lib[name], gpu, recorder, rng, int(calls), GPU_SIZES)))


if __name__ == "__main__":
    main(*sys.argv[1:])
