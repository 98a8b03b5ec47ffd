"""Verification on a GPU, against a device whose memory is the host's and whose kernel copies."""

import collections
import contextlib
import ctypes
import json

import numpy as np
import pytest

from kernmill.cache.serialization import dumps, from_json
from kernmill.errors import BuildError
from kernmill.execute import worker
from kernmill.execute.action import Job
from kernmill.execute.protocol import ActionRequest
from kernmill.verify import gpu_memory, verifier
from kernmill.verify.action import Verification, VerifyKey, VerifyPaths, verify_action
from kernmill_runtime.cuda import Gpu
from kernmill_runtime.driver import DriverError
from kernmill_runtime.errors import UnfitBinaryError
from kernmill_runtime.expressions import parse
from kernmill_runtime.signature import Argument, Signature


class CopyingGpu(Gpu):
    provides = compiles = frozenset({"sm_90"})
    description, name, _capability = "a fake", "cuda:0", 90

    def __init__(self):
        self.calls, self.memory = collections.Counter(), {}
        self.shared_limit = self.free_allocations = 1 << 40

    def current(self, address=0):
        return contextlib.nullcontext(self)

    def get(self, name, size):
        self.calls[name] += 1
        if self.calls[name] > self.free_allocations:
            error = DriverError(f"{name} failed: CUDA_ERROR_OUT_OF_MEMORY (2)")
            error.status = 2
            raise error
        array = np.zeros(size + 256, np.uint8)
        address = array.ctypes.data + -array.ctypes.data % 256
        self.memory[address] = array[:size]
        return address

    def call(self, name, *arguments):
        self.calls[name] += 1
        if name == "cuMemFree_v2":
            del self.memory[arguments[0]]
        elif arguments:
            ctypes.memmove(*arguments)

    def unload_unused(self):
        pass

    def launcher(self, binary, launch):
        if launch.shared > self.shared_limit:
            raise UnfitBinaryError("needs too much shared memory")

        def run(values, stream):
            assert launch.grid[1] <= 65535
            self.calls["launch"] += 1
            ctypes.memmove(values[1], values[0], values[2])

        return run


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(verifier, "gpu", lambda ordinal: device)
    device = CopyingGpu()
    return device


@pytest.fixture
def job(tmp_path):
    (tmp_path / "reference.py").write_text("def reference(x):\n    return x\n")
    shape = (parse("n"),)
    tensors = [Argument("x", "input", "uint8", shape), Argument("out", "output", "uint8", shape)]
    parameters = [["x", "pointer"], ["out", "pointer"], ["n", "int64"]]
    launch = {"types": {}, "guards": [], "constants": {}, "zeros": [], "needs": ["sm_90"]}
    launch |= {"options": {}, "workspace": [], "target": "sm_90", "implementation": "copy"}
    launch["launches"] = [
        {"symbol": "copy", "parameters": parameters, "grid": ["1", "n"], "shared": "n"}
    ]
    reference = str(tmp_path / "reference.py"), "reference"
    settings = Verification("", launch, Signature(tensors, {}, ()).to_json(), reference)
    paths = VerifyPaths("copy/variant/copy.cubin", 0)
    return Job(VerifyKey(settings), paths, (), str(tmp_path), lambda *announced: None)


def test_all_runs_share_one_allocation_and_copy_it_once_each_way(gpu, job):
    assert verifier.run_cases(job).value.evidence == "device"
    runs = gpu.calls["launch"]
    copies = dict.fromkeys(("cuMemcpyHtoD_v2", "cuCtxSynchronize", "cuMemcpyDtoH_v2"), runs)
    assert runs > 20 and gpu.calls == {"cuMemAlloc_v2": 1, "launch": runs, **copies}


def test_a_write_past_the_end_is_found(gpu, job):
    gpu.launcher = lambda *_: lambda values, stream: ctypes.memset(values[1], 7, values[2] + 1)
    assert "wrote 1 element(s) past the end of out" in verifier.run_cases(job).failure.message


def test_a_sanitizer_gets_an_exact_allocation_for_each_tensor(gpu, job):
    paths = job.local_paths._replace(is_under_sanitizer=True)
    solver, (cases, *_) = verifier.find_cases(job.key)
    checker = verifier.Verifier(job._replace(local_paths=paths), solver)
    for case in cases[:4]:
        checker.run(case)
        assert [each.size for each in gpu.memory.values()] == [case.values["n"]] * 2


def test_equal_runs_get_equal_addresses_and_large_blocks_are_freed(gpu):
    memory, addresses = gpu_memory.GpuMemory(gpu), []
    for _ in range(2):
        memory.start_run()
        addresses.append([memory.take(size).address for size in (3 << 20, 5 << 20, 10, 2 << 20)])
        memory.trim()
    assert addresses[0] == addresses[1] and len(gpu.memory) == 3
    memory.take(300 << 20)
    memory.trim()
    assert not gpu.memory


def test_no_call_has_a_grid_past_the_limit(job):
    solver = verifier.open_solver(job.key.verification)
    assert solver.accepts({"n": 65535}) and not solver.accepts({"n": 65536})


def test_cases_past_the_limits_of_this_gpu_are_left_out_unless_all_are(gpu, job):
    gpu.shared_limit = 4000
    assert "would exceed this GPU's limits" in verifier.run_cases(job).value.note
    gpu.shared_limit = 0
    with pytest.raises(BuildError, match="needs too much shared memory"):
        verifier.run_cases(job)


def test_a_lack_of_gpu_memory_is_no_failure_of_the_variant(gpu, job, tmp_path):
    gpu.free_allocations = 0
    request = ActionRequest.of(verify_action(job.key, job.local_paths))
    request = from_json(ActionRequest, json.loads(dumps(request)))
    with open(tmp_path / "status", "wb") as status:
        reply = worker._perform(request, str(tmp_path), status.fileno())
    assert reply.is_project_error and "other programs may be using the GPU" in reply.message
