"""The Python half of hip_on_the_emulator.c, and arrays that claim to be on its GPUs."""

import ctypes
import struct
import sys
import types
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_size_t, c_uint, c_void_p

import numpy as np

from kernmill.emulator.errors import EmulatorError
from kernmill.emulator.memory import Region
from kernmill.emulator.program import Program
from kernmill.emulator.scheduler import run
from kernmill.emulator.startup import Geometry

_NO_BINARY, _INVALID_HANDLE, _LAUNCH_FAILURE, _ROCM = 209, 400, 719, 10


class Hip:
    def __init__(self, path, gpus=("gfx942:sramecc+:xnack-", "gfx90a:sramecc+:xnack-")):
        self.library = ctypes.CDLL(path)
        names = (ctypes.c_char * 32 * 2).in_dll(self.library, "architectures")
        for name, gpu in zip(names, gpus, strict=True):
            name.value = gpu.encode()
        self._architectures = [gpu.partition(":")[0] for gpu in gpus]
        self.memory, self.streams, self.refuses = {}, [], False
        self._modules, self._functions, self._kept = [None], [None], []
        for name, *kinds in (
            ("load_module", c_int, POINTER(c_void_p), c_void_p, c_int),
            ("find_function", c_int, POINTER(c_void_p), c_void_p, c_char_p),
            ("launch", c_int, c_void_p, POINTER(c_uint), c_void_p, POINTER(c_void_p), c_int),
            ("note_memory", None, c_void_p, c_size_t),
        ):
            self._kept.append(CFUNCTYPE(*kinds)(getattr(self, f"_{name}")))
            c_void_p.in_dll(self.library, name).value = ctypes.cast(self._kept[-1], c_void_p).value

    def _load_module(self, module, image, device):
        """As HIP does, it takes the size from the header: the table of sections comes last."""
        table, _, step, count = struct.unpack_from("<Q10sHH", ctypes.string_at(image, 64), 40)
        program = Program(ctypes.string_at(image, table + step * count))
        if self.refuses or program.code.architecture != self._architectures[device]:
            return _NO_BINARY
        module[0] = len(self._modules)
        self._modules.append((program, device))
        return 0

    def _find_function(self, function, module, name):
        function[0] = len(self._functions)
        self._functions.append((*self._modules[module], name.decode()))
        return 0

    def _launch(self, function, sizes, stream, parameters, device):
        program, owner, name = self._functions[function]
        if owner != device:
            return _INVALID_HANDLE
        listed = enumerate(program.code.kernel(name).arguments)
        arguments = [ctypes.string_at(parameters[n], each[".size"]) for n, each in listed]
        geometry = Geometry(tuple(sizes[:3]), tuple(sizes[3:6]), sizes[6])
        self.streams.append(stream or 0)
        try:
            run(
                program,
                name,
                geometry,
                arguments,
                [Region("memory", *m) for m in self.memory.items()],
            )
        except EmulatorError:
            return _LAUNCH_FAILURE
        return 0

    def _note_memory(self, address, size):
        self.memory[address] = size

    def on_the_gpu(self, values):
        """An aligned copy, which kernels may touch, and which lives as long as this."""
        values = np.asarray(values)
        whole = np.empty(values.nbytes + 256, "u1")
        array = whole[-whole.ctypes.data % 256 :][: values.nbytes].view(values.dtype)
        self._kept.append(array := array.reshape(values.shape))
        array[...], self.memory[array.ctypes.data] = values, array.nbytes
        return array


class OnRocm:
    """An array that speaks only DLPack, and says that it is on an AMD GPU."""

    def __init__(self, array, device=0):
        self.array, self._device = array, device

    def __dlpack_device__(self):
        return _ROCM, self._device

    def __dlpack__(self, stream, max_version):
        assert stream == 0  # the protocol has no stream 1 on ROCm
        capsule = self.array.__dlpack__()
        prototype = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)
        tensor = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        (c_int * 2).from_address(tensor + 8)[:] = _ROCM, self._device
        return capsule


def install_cupy(hip):
    """What the runtime reads of CuPy for ROCm."""
    space, cupy = types.SimpleNamespace, types.ModuleType("cupy")

    class Array:
        def __init__(self, shape, dtype, device=0):
            self.host = hip.on_the_gpu(np.full(shape, 99, dtype))
            self.device, self.data = (
                space(id=device),
                space(ptr=self.host.ctypes.data, device_id=device),
            )

        def __getattr__(self, name):
            return getattr(self.host, name)

    def asarray(values, device=0):
        array = Array(values.shape, values.dtype, device)
        array.host[...] = values
        return array

    cupy.ndarray, cupy.asarray, cupy.stream = Array, asarray, space(ptr=0)
    runtime = space(is_hip=True, getDevice=lambda: 0)
    cupy.cuda = space(runtime=runtime, get_current_stream=lambda device: cupy.stream)
    sys.modules["cupy"] = cupy
    return cupy
