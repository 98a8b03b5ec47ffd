"""Makes the same random calls through a C library and through the Python runtime.

    python tests/helpers/c_library.py BUNDLE LIBRARY.so cpu|cuda|CAPABILITY CALLS

`cuda` needs a GPU and torch. A capability such as 90 stands for a GPU, whose driver is then
recording_cuda.c, so nothing runs.
"""

import collections
import ctypes
import itertools
import math
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import kernmill_runtime
from kernmill.package.clib.interface import TEXT, functions_of, option_text
from kernmill.package.contents import read_contents
from kernmill_runtime import cuda, driver
from kernmill_runtime.arrays import numpy_dtype
from kernmill_runtime.device import BareTensor
from kernmill_runtime.dtypes import DTYPES
from kernmill_runtime.expressions import contiguous_strides
from kernmill_runtime.signature import type_names

CPU_SIZES = [0, 1, 1, 2, 3, 4, 5, 8, 12, 16, 17, 31, 32, 64]
GPU_SIZES = [1, 1, 2, 3, 7, 8, 16, 64, 64, 64, 128, 128, 200, 256, 1024, 4096]


def call_in_c(library, function, values):
    """Returns the status, and the variant or the message."""
    arguments = []
    for kind, name in function.parameters():
        if kind == TEXT:
            arguments.append(option_text(values[name]).encode())
        elif isinstance(values.get(name), tuple):  # strides
            arguments.append((ctypes.c_int64 * len(values[name]))(*values[name]))
        else:
            spelt = "void_p" if kind.endswith("*") else kind.removesuffix("_t")
            arguments.append(getattr(ctypes, f"c_{spelt}")(values.get(name)))
    if function.device == "cuda":
        arguments.append(None)  # the stream
    status = library[function.name](*arguments)
    last = library[f"{function.library}_last_{'error' if status else 'variant'}"]
    last.restype = ctypes.c_char_p
    return status, (text := last()) and text.decode()


def draw(function, rng, sizes, most_elements):
    """A scope, and the signature for its options. None if the sizes make no call."""
    whole = function.signature
    options = {name: rng.choice(values) for name, values in whole.options.items()}
    signature = whole.given(options)
    scope = type_names(function.types) | {name: rng.choice(sizes) for name in whole.free_sizes}
    for scalar in signature.scalars:
        dtype = scalar.dtype(function.types)
        usual = [] if scalar.default is None else [scalar.default] * 3
        pool = [0.1, -2.5, 3.0] if dtype.is_float else [1, 2, 0, -3][: dtype.bits // 4 + 1]
        pool = [0, 1] if dtype.kind == "bool" else pool
        number = rng.choice(usual + [each for each in pool if each >= 0 or dtype.kind != "uint"])
        scope[scalar.name] = dtype.convert(number if dtype.is_float else int(number))
    try:
        signature.complete(scope)
    except kernmill_runtime.KernmillError:
        return None
    largest = max(math.prod(scope[each.name].shape) for each in signature.tensors)
    return (scope, signature) if largest < most_elements else None


def stored_shape(tensor, shape):
    return (*shape[:-2], shape[-1], shape[-2]) if tensor.is_transposed else shape


def on_the_gpu(tensor, shape, dtype, address):
    swapped = contiguous_strides(shape, dtype.size, True) if tensor.is_transposed else None
    return BareTensor(address, dtype.held_in, shape, cuda.gpu(0), swapped)


class Placed(NamedTuple):
    array: object
    address: int
    content: object  # returns its bytes


class Host:
    sizes, most_elements = CPU_SIZES, 1 << 20

    def place(self, tensor, shape, dtype, number, offset):
        stored = stored_shape(tensor, shape)
        memory = np.zeros(math.prod(shape) * dtype.size + 8192, np.uint8)
        array = np.ndarray(
            stored, numpy_dtype(dtype.held_in), memory, -memory.ctypes.data % 4096 + offset
        )
        array[...] = np.random.default_rng(number).integers(0, 3, stored)
        viewed = array.swapaxes(-1, -2) if tensor.is_transposed else array
        return Placed(viewed, array.ctypes.data, array.tobytes)

    def expect(self, variant):
        pass

    def effects(self, placed):
        """Of the call that has just been made."""
        return [each.content() for each in placed.values()]


class Card(Host):
    sizes, most_elements = GPU_SIZES, 1 << 22

    def place(self, tensor, shape, dtype, number, offset):
        import torch

        content = super().place(tensor, shape, dtype, number, 0).content()
        memory = torch.frombuffer(
            bytearray(offset) + content + bytes(256), dtype=torch.uint8
        ).cuda()
        address = memory.data_ptr() + offset
        array = on_the_gpu(tensor, shape, dtype, address)
        return Placed(array, address, lambda: memory.cpu().numpy().tobytes())


class Recorder:
    sizes, most_elements = GPU_SIZES, 1 << 34

    def __init__(self, capability):
        top = next(p for each in sys.path for p in Path(each).glob("nvidia/*/include/cuda.h"))
        with tempfile.TemporaryDirectory() as folder:
            names = [*driver.PROTOTYPES, "cuInit", "cuGetErrorName"]
            idle = (f"__attribute__((weak)) int {name}() {{ return 0; }}" for name in set(names))
            Path(folder, "idle.c").write_text("\n".join(idle))
            sources = [Path(__file__).with_name("recording_cuda.c"), "idle.c", f"-I{top.parent}"]
            linking = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", "driver"]
            subprocess.run(["cc", *sources, *linking], cwd=folder, check=True)
            self._driver = ctypes.CDLL(f"{folder}/driver")
        kinds = None, ctypes.c_char_p, ctypes.c_char_p, ctypes.POINTER(ctypes.c_void_p)
        self._callback = ctypes.CFUNCTYPE(*kinds)(self._note)
        address = ctypes.cast(self._callback, ctypes.c_void_p).value
        ctypes.c_void_p.in_dll(self._driver, "report").value = address
        ctypes.c_int.in_dll(self._driver, "capability").value = capability
        self._launches, self._notes = {}, []

    def _note(self, text, symbol, parameters):
        launch = self._launches.get(symbol and symbol.decode(), {"parameters": []})
        kinds = [kind for _, kind in launch["parameters"]] + ["pointer"] * len(
            launch.get("scratch", ())
        )
        sizes = [{"pointer": 8, "descriptor": 128}.get(k) or DTYPES[k].size for k in kinds]
        if packed := launch.get("packed"):
            bounds = [*packed["starts"], packed["bytes"]]
            sizes = [end - start for start, end in itertools.pairwise(bounds)]
        self._notes.append(
            (text, symbol, [ctypes.string_at(parameters[n], s) for n, s in enumerate(sizes)])
        )

    def place(self, tensor, shape, dtype, number, offset):
        address = (number + 1 << 40) + offset
        return Placed(on_the_gpu(tensor, shape, dtype, address), address, None)

    def expect(self, variant):
        self._launches = {each["symbol"]: each for each in variant["launches"]}

    def effects(self, placed):
        notes, self._notes = self._notes, []
        return notes


def corner_of(array, shape, strides):
    """A view of an array's first elements along each axis, with these strides in bytes."""
    if isinstance(array, np.ndarray):
        return np.lib.stride_tricks.as_strided(array, shape, strides)
    return BareTensor(array.address, array.dtype, shape, array.device, strides)


def compare_one(kernel, library, function, rng, device):
    """Returns the variant that both chose, or why there is none."""
    if not (drawn := draw(function, rng, device.sizes, device.most_elements)):
        return "no call"
    scope, signature = drawn
    for_python, for_c, arrays, strides = {}, {}, {}, {}
    for number, tensor in enumerate(signature.tensors):
        dtype = tensor.dtype(function.types)
        shape = dtype.held_shape(scope[tensor.name].shape)
        if tensor.is_transposed and min(shape[-2:]) < 2:
            return "no call"  # Python would take it for either layout
        is_view = tensor.name in function.strides and (tensor.is_transposed or rng.random() < 0.8)
        whole = tuple(n + rng.choice([0, 1, -n % 8 + 8]) for n in shape) if is_view else shape
        layout = tensor, whole, dtype, number, rng.choice([0] * 6 + [8, 16, 64])
        for_python[tensor.name], for_c[tensor.name] = device.place(*layout), device.place(*layout)
        arrays[tensor.name] = for_python[tensor.name].array
        if is_view:
            steps = contiguous_strides(whole, 1, tensor.is_transposed)
            if tensor.role == "input" and tensor.has_leading_axes and rng.random() < 0.3:
                steps = steps if tensor.is_transposed and len(steps) < 3 else (0, *steps[1:])
            strides[function.strides[tensor.name]] = steps
            in_bytes = tuple(dtype.size * step for step in steps)
            arrays[tensor.name] = corner_of(arrays[tensor.name], shape, in_bytes)
    addresses = {name: each.address for name, each in for_c.items()}
    named = [*(each.name for each in signature.scalars), *function.signature.keywords]
    given = arrays | {name: scope[name] for name in named}
    try:
        explanation = kernel.explain(**given)
        laid = tuple(each.name for each in signature.tensors if each.is_transposed)
        if explanation.transposed != laid and not explanation.copied:
            return "other layout"
        wanted = "refused" if explanation.copied else explanation.variant  # C makes no copies
    except kernmill_runtime.KernmillError:
        wanted = "refused"
    if wanted not in ("refused", None):
        device.expect(next(each for each in function.variants if each["id"] == wanted))
    values = {
        name: value for name, value in scope.items() if name not in function.signature.arguments
    }
    status, said = call_in_c(library, function, values | given | addresses | strides)
    assert ("refused" if status else said) == wanted, (function.name, said, wanted, values)
    if not status:
        in_c = device.effects(for_c)
        kernel(**given)
        is_alike = in_c == device.effects(for_python)
        assert is_alike and (in_c or not wanted), (function.name, said, values)
    return wanted


def compare(bundle, path, device, calls):
    """Counts the outcomes."""
    place = Host() if device == "cpu" else Card() if device == "cuda" else Recorder(int(device))
    library, loaded, rng = ctypes.CDLL(str(path)), kernmill_runtime.load(bundle), random.Random(0)
    outcomes = collections.Counter()
    for name, entry in read_contents(str(bundle)).kernels.items():
        for function in functions_of(Path(path).stem[3:], name, entry):
            if (function.device == "cpu") != (device == "cpu"):
                continue
            for _ in range(int(calls)):
                outcomes[compare_one(loaded[name], library, function, rng, place)] += 1
    return outcomes


if __name__ == "__main__":
    print(dict(compare(*sys.argv[1:])))
