"""The engine decides every call as Python does, or leaves it to Python. ENGINE_SEEDS adds seeds."""

import ast
import collections
import ctypes
import os
import random
import sys

import pytest

import dispatch_comparison
import kernmill_runtime
from kernmill_runtime.cpu import Cpu, _CpuLauncher, cpu
from kernmill_runtime.dtypes import DTYPES
from kernmill_runtime.native import extension
from needs import needs_nvrtc
from random_kernels import write_random_bundle
from support import CHECKOUT, run_python

pytestmark = pytest.mark.skipif(not extension, reason="the C extension is not built")

SEEDS = range(int(os.environ.get("ENGINE_SEEDS", "1")))
NOT_RUN = ("copied", "refused", "left to Python", "nothing to do")


class CpuRecorder:
    """Stands in for every CPU entry, and notes the parameters that it gets."""

    def __init__(self):
        self.notes, self.launches = [], []

    def expect(self, variant):
        self.launches = variant["launches"]

    def effects(self, placed):
        notes, self.notes = self.notes, []
        return notes

    def launcher(self, binary, launch):
        def entry(parameters):
            kinds = [kind for _, kind in self.launches[launch.number]["parameters"]]
            sizes = [8 if kind == "pointer" else DTYPES[kind].size for kind in kinds]
            self.notes.append([ctypes.string_at(parameters[n], s) for n, s in enumerate(sizes)])
            self.notes.append(id(binary))
            return 0

        prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_void_p))
        return _CpuLauncher(prototype(entry), launch, [])


def check_outcomes(outcomes):
    ran = sum(count for outcome, count in outcomes.items() if outcome not in NOT_RUN)
    assert ran > outcomes.total() / 5, outcomes
    assert outcomes["refused"] and outcomes["copied"], outcomes
    assert outcomes["left to Python"] < ran / 5, outcomes  # huge numbers, mostly


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_random_kernels_on_the_cpu(tmp_path, monkeypatch, seed):
    rng, recorder, outcomes = random.Random(seed), CpuRecorder(), collections.Counter()
    monkeypatch.setattr(Cpu, "launcher", recorder.launcher)
    monkeypatch.setattr("kernmill_runtime.arrays._kind_of_type", dispatch_comparison.kind_of_type)
    write_random_bundle(tmp_path, rng, 40, [sys.platform], is_gpu=False)
    lib, sizes = kernmill_runtime.load(tmp_path), [0, *[1, 2, 3, 4, 6, 12] * 4, 1000]
    for name in lib:
        outcomes += dispatch_comparison.compare_kernel(lib[name], cpu(), recorder, rng, 50, sizes)
    check_outcomes(outcomes)


@pytest.mark.slow
@needs_nvrtc  # for cuda.h
@pytest.mark.parametrize("seed", SEEDS)
def test_random_kernels_on_a_gpu_that_only_records(tmp_path, seed):
    write_random_bundle(tmp_path, random.Random(seed), 20, ["sm_90"], is_gpu=True)
    script = "import sys, dispatch_comparison; dispatch_comparison.main(sys.argv[1], 50)"
    done = run_python(script, tmp_path, env={"PYTHONPATH": str(CHECKOUT / "tests/helpers")})
    outcomes = collections.Counter()
    for line in done.stdout.splitlines():
        outcomes.update(ast.literal_eval(line.partition(" ")[2]))
    check_outcomes(outcomes)


@pytest.mark.slow
@needs_nvrtc  # for cuda.h
def test_a_strided_output_is_cleared_by_rows_on_a_gpu(tmp_path):
    script = """
        import pathlib, random, sys
        import c_library, dispatch_comparison, kernmill_runtime, random_kernels
        from kernmill_runtime import arrays, cuda
        from kernmill_runtime.manifest import format_entry, format_manifest

        recorder, arrays._kind_of_type = c_library.Recorder(90), dispatch_comparison.kind_of_type
        variant = random_kernels.random_variant(random.Random(0), 0, ["out"], ["sm_90"], True)
        variant |= {"guards": [], "suits": [], "options": {}, "workspace": [], "launches": []}
        entry = {"arguments": [random_kernels.argument("out output T b,m,n strided zeroed")]}
        entry |= {"sizes": [], "requires": [], "options": [], "variants": [variant]}
        folder = pathlib.Path(sys.argv[1])
        (folder / "manifest.json").write_bytes(format_manifest({"k": format_entry("k", entry)}))
        out = dispatch_comparison.Memory(8000, "float32", (2, 3, 5), (100, -8, 1), cuda.gpu(0))
        kernmill_runtime.load(folder).k(out=out)
        print(*(text.decode() for text, *_ in recorder.effects(None)), sep="; ")
    """
    done = run_python(script, tmp_path, env={"PYTHONPATH": str(CHECKOUT / "tests/helpers")})
    assert done.stdout == "rows 7936 32 20 3 with 0; rows 8336 32 20 3 with 0\n"
