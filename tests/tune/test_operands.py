"""What `tune` asks of an NVIDIA driver that only records, while it times a variant."""

import json
import zipfile

from needs import needs_nvrtc
from support import CHECKOUT, NO_GPU, run_python

CONFIG = """\
inputs: {step: {type: "float32[m, n]", transposable: true}}
updates: {x: "float32[m, n]"}
reference: add.py:add
implementations:
  main: {backend: cuda, source: add.cu.j2, targets: sm_90, grid: 1, block: 32}
"""
SCRIPT = """
import itertools, json, sys
import numpy as np
import c_library
from kernmill.cache.serialization import from_json
from kernmill.model.workloads import workload_scope
from kernmill.tune.kit import PackedKernel
from kernmill.tune.operands import open_operands
from kernmill.verify.action import VerifyKey
from kernmill.verify.cases import Case
from kernmill.verify.reference import TestCase
from kernmill.verify.variant_under_test import VariantUnderTest
from kernmill_runtime import cuda

recorder, log, pages = c_library.Recorder(90), [], itertools.count(1)
gpu = cuda.gpu(0)
call, get = gpu.driver.call, gpu.driver.get
gpu.driver.call = lambda name, *given: (log.append([name, *map(str, given)]), call(name, *given))[1]
gpu.driver.get = lambda name, *given: next(pages) << 32 if "MemAlloc" in name else get(name, *given)

packed = from_json(dict[str, PackedKernel], json.load(open(f"{sys.argv[1]}/kit.json")))["add"]
variants = packed.built.values()
built = next(each for each in variants if each.verification.launch["options"]["step_transposed"])
launch, sizes = built.verification.launch, {"m": 2, "n": 3}
subject = VariantUnderTest(VerifyKey(built.verification), f"{sys.argv[1]}/{built.binary}")
signature = subject.signature.given(launch["options"])
case = TestCase(signature, {}, {}, Case(0, sizes), workload_scope(signature, {}, sizes))
recorder.expect(launch)
given = dict.fromkeys(("step", "x"), np.ones((2, 3), "f"))
with open_operands(gpu, case, given, 16) as operands:
    uploads = [int(entry[1]) for entry in log if entry[0] == "cuMemcpyHtoD_v2"]
    sampler = operands.sampler(subject)
    log.clear()
    sampler()
    assert operands.timer.copy_rate() > 0
parameters = [each for _, symbol, each in recorder.effects(None) if symbol][-1]
print(json.dumps([uploads, [int.from_bytes(each, "little") for each in parameters], log]))
"""


@needs_nvrtc
def test_a_gpu_restores_fills_and_then_launches_between_events(project, tmp_path):
    project.write("configs/add.yaml", CONFIG)
    project.write("kernels/add.py", "def add(step, x):\n    return x + step\n")
    project.write("kernels/add.cu.j2", "{{ signature }} {}\n")
    project.run("pack", env=NO_GPU)
    with zipfile.ZipFile(project / "generated/kit.pyz") as kit:
        kit.extractall(tmp_path / "kit")
    helpers = {"PYTHONPATH": str(CHECKOUT / "tests/helpers")}
    uploads, parameters, log = json.loads(run_python(SCRIPT, tmp_path / "kit", env=helpers).stdout)
    step, x, _timed_step, timed_x, _given_step, _given_x = uploads
    assert parameters == [step, x, 2, 3]
    assert log[0] == ["cuMemcpyDtoDAsync_v2", str(x), str(timed_x), "24", "None"]
    names = [entry[0] for entry in log[1:] if not entry[0].startswith("cuCtx")]
    start = names.index("cuEventRecord")
    assert set(names[:start]) == {"cuMemsetD8Async"}
    assert names[start + 1 : start + 4] == ["cuLaunchKernel", "cuEventRecord", "cuEventSynchronize"]
