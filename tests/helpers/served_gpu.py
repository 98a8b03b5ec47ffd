"""Lets a served program launch without a GPU: the driver is recording_cuda.c, so nothing runs."""

import ctypes
import json
import struct
from pathlib import Path
from types import SimpleNamespace

import triton
import triton.language as tl

from c_library import Recorder
from kernmill_runtime.dtypes import DTYPES

HOST = 1 << 20  # an address that the stand-in driver takes for the CPU's


class Tensor:
    def __init__(self, address, dtype=tl.float32):
        self.address, self.dtype, self.zeroed = address, dtype, 0

    def data_ptr(self):
        return self.address

    def zero_(self):
        self.zeroed += 1


class StandIn(Recorder):
    """Also stands for Triton's driver, and notes a miss in place of running Triton's JIT."""

    def __init__(self, bundle, capability=90):
        super().__init__(capability)
        self.device, self.stream, self.launched, self.compiled = 0, 0, [], []
        self.manifest = json.loads(Path(bundle, "manifest.json").read_text())["kernels"]
        self._driver.cuCtxSetCurrent(ctypes.c_void_p(8))
        triton.runtime.driver.set_active(self)
        triton.JITFunction.run = lambda function, *args, **kwargs: self.compiled.append(function)

    def get_current_target(self):
        return SimpleNamespace(backend="cuda")

    def get_current_device(self):
        return self.device

    def get_current_stream(self, device):
        return self.stream

    def get_benchmarker(self):
        return lambda call, quantiles: [call() or 1.0] * 3

    def setting(self, name, kind=ctypes.c_int):
        return kind.in_dll(self._driver, name)

    def _note(self, text, symbol, parameters):
        variants = self.manifest[symbol.decode()]["variants"]
        launches = [each["launches"][0] for each in variants]
        count = min(len(each["parameters"] + each["scratch"]) for each in launches)
        if self.expected:
            count = len(self.expected["parameters"] + self.expected["scratch"])
        self.launched.append((text.decode(), [ctypes.string_at(p, 8) for p in parameters[:count]]))

    expected = None

    def launch(self, call):
        """Returns the variant of a launch, its geometry, and its parameters by name."""
        self.expected = None
        kernel = call()
        variants = self.manifest[kernel.name]["variants"]
        variant = next(each for each in variants if each["id"] == kernel.variant)
        self.expected = launch = variant["launches"][0]
        assert call() is kernel
        self.expected = None
        text, words = self.launched[-1]
        names = launch["parameters"] + [[f"scratch{n}", "pointer"] for n in range(2)]
        codes = {name: DTYPES[kind].code if kind in DTYPES else "Q" for name, kind in names}
        values = {
            name: struct.unpack_from(codes[name], word)[0]
            for (name, _), word in zip(names, words, strict=False)
        }
        return variant, text.partition(" ")[2], values
