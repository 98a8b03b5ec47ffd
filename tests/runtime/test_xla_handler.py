"""The GPU side of the C extension's handler, with a stand-in for XLA and a recording driver."""

import shutil

import pytest

from kernmill_runtime.native import extension
from needs import needs_nvrtc
from support import CHECKOUT, NO_GPU, run_python

pytest.importorskip("jax")
pytestmark = [
    needs_nvrtc,
    pytest.mark.slow,
    pytest.mark.skipif(not extension, reason="the C extension is not built"),
]

SCRIPT = """
import ctypes, sys
import c_library, jax, kernmill_runtime
recorder = c_library.Recorder(90)
from kernmill_runtime import jax_primitive, xla_handler, xla_structures as xla

xla_handler.local_ordinals = jax_primitive.local_ordinals = lambda platform: [0]
jax_primitive._default_platform = lambda: "cuda"
xla_handler._run = lambda frame: events.append("python")
total, events = kernmill_runtime.load(sys.argv[1]).total, []
traced = jax.jit(total).trace(jax.ShapeDtypeStruct((1000,), "float32"))
(key,) = traced.lower(lowering_platforms=("cuda",)) and xla_handler._sites
recorder.expect(next(v for v in total._entry["variants"] if v["types"] == {"T": "float32"}))

def answering(place, value, event=None):
    def function(request):
        words = ctypes.cast(request, ctypes.POINTER(ctypes.c_uint64))
        events.extend([(event, words[3], words[4])] if event else [])
        if place:
            words[place] = value()
    return xla._Function(function)

def buffers(address):
    buffer = ctypes.pointer(xla.Buffer(data=address))
    return xla.Buffers(count=1, items=ctypes.pointer(buffer))

memory, ordinal = (3 << 40) + 16, 0
allocate, free = answering(5, lambda: memory, "allocate"), answering(0, None, "free")
api = xla.Api(get_stream=answering(3, lambda: 0x5000), get_ordinal=answering(3, lambda: ordinal))
api.before_ordinal[4:6] = [ctypes.cast(each, ctypes.c_void_p).value for each in (allocate, free)]
attribute = ctypes.pointer(xla.Scalar(value=ctypes.pointer(ctypes.c_int64(key))))
frame = xla.CallFrame(
    api=ctypes.pointer(api), operands=buffers(1 << 40), results=buffers(2 << 40),
    attributes=xla.Attributes(count=1, items=ctypes.pointer(attribute)),
)
in_python = ctypes.cast(xla_handler._handler, ctypes.c_void_p).value
handler = xla.Handler(kernmill_runtime.native.extension.xla_handler(in_python))

assert handler(frame) is None
size = 264 * 4 + 256
assert events == [("allocate", size, 16), ("free", size, memory)], events
addresses = [[int.from_bytes(p, "little") for p in each[2][:2]] for each in recorder.effects(None)]
assert addresses == [[1 << 40, (3 << 40) + 256], [(3 << 40) + 256, 2 << 40]], addresses

ordinal, events[:] = 1, []
assert handler(frame) is None and events == ["python"] and not recorder.effects(None)
"""


def test_a_call_launches_on_xlas_buffers_with_a_workspace_from_its_allocator(project):
    source = CHECKOUT / "tests/projects/cuda"
    shutil.copytree(source / "kernels", project / "kernels", dirs_exist_ok=True)
    project.write("configs/total.yaml", (source / "configs/total.yaml").read_text())
    project.edit("configs/total.yaml", "[128, 512]", "128")
    project.edit("configs/total.yaml", "[float32, float64]", "[float32]")
    project.run(env=NO_GPU)
    environment = {"PYTHONPATH": str(CHECKOUT / "tests/helpers"), "JAX_PLATFORMS": "cpu"}
    run_python(SCRIPT, project / "generated/bundle", env=environment)
