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
        self.device, self.stream, self.compiled = 0, 0, []
        self._kernels = json.loads(Path(bundle, "manifest.json").read_text())["kernels"]
        self._driver.cuCtxSetCurrent(ctypes.c_void_p(8))
        triton.runtime.driver.set_active(self)
        triton.JITFunction.run = lambda function, *_, **__: self.compiled.append(function.__name__)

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

    def launch(self, call):
        """Calls twice: once to learn the variant, and once to read its parameters."""
        self._launches, kernel = {}, call()
        own = (each for each in self._kernels.values() if each["captured"]["entry"] == kernel.name)
        variants = (variant for each in own for variant in each["variants"])
        self.expect(variant := next(each for each in variants if each["id"] == kernel.variant))
        assert call() is kernel
        self._launches, (text, _, words) = {}, self.effects(None)[-1]
        names = [*variant["launches"][0]["parameters"], ("scratch", "pointer"), ("", "pointer")]
        values = {
            name: struct.unpack_from(DTYPES[kind].code if kind in DTYPES else "Q", word)[0]
            for (name, kind), word in zip(names, words, strict=True)
        }
        geometry = text.decode().partition(" ")[2]
        return SimpleNamespace(
            built=variant["captured"]["arguments"], geometry=geometry, values=values, kernel=kernel
        )
