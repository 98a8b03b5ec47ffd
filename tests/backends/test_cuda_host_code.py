"""Structs, enums, `__constant__` memory and cooperative launches, where there is no GPU."""

import json
import textwrap

import pytest
import yaml

from c_library_build import library_of
from cuda_kernels import kernel
from needs import needs_nvcc, needs_nvrtc
from support import CHECKOUT, NO_GPU, run_python, tree
from temp_project import Project

pytestmark = [needs_nvrtc, pytest.mark.slow]
PROJECT = CHECKOUT / "tests/projects/host_code"

# The driver only records, and the host's own layout rules say what a struct must hold.
START = """
import ctypes, struct, sys
from ctypes import c_bool, c_byte, c_char, c_double, c_short, c_uint, c_uint16, c_uint64
import c_library, kernmill_runtime
from kernmill_runtime import cuda
from kernmill_runtime.device import BareTensor

recorder, lib = c_library.Recorder(90), kernmill_runtime.load(sys.argv[1])

def tensor(number, *shape, dtype="float32"):
    return BareTensor(number << 40, dtype, shape, cuda.gpu(0))

def structure(**fields):
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})
"""


def script(project, text):
    env = {"PYTHONPATH": str(CHECKOUT / "tests/helpers")}
    run_python(START + textwrap.dedent(text), project / "generated/bundle", env=env)


@pytest.fixture(scope="module")
def built(shared_project):
    shared_project.copy_in(PROJECT)
    shared_project.run(env=NO_GPU)
    return shared_project


def test_a_struct_is_passed_as_the_compiler_lays_it_out(built):
    script(
        built,
        f"""
        Term = structure(unused=c_char, weight=c_double)
        Params = structure(is_biased=c_bool, x=c_uint64, bias=c_uint64, step=c_short,
                           terms=Term * 2, shape=c_uint * 3, shift=c_uint16, activation=c_byte)
        terms = (Term * 2)((b"\\0", 1.5), (b"\\0", 3))
        params = Params(True, 1 << 40, 2 << 40, 1, terms, (7, 5, 1), 0x3800, 7)
        wanted = [struct.pack("I", 20), bytes(params), struct.pack("Q", 3 << 40)]
        recorder.expect({built.shipped("affine")[0]})
        for _ in range(3):
            lib.affine(tensor(1, 5, 7), 1.5, tensor(2, 7), out=tensor(3, 5, 7),
                       activation="Relu", negate=True)
            ((_, _, passed),) = recorder.effects(None)
            assert passed == [*wanted, struct.pack("4f", 0.25, 0, 0, 4)], passed
        try:
            lib.affine(tensor(1, 1, 1 << 32), out=tensor(3, 1, 1 << 32))
            raise SystemExit("a size that its member cannot hold was passed")
        except ValueError as error:
            assert "uint32" in str(error), error
        """,
    )


def test_a_c_library_passes_the_same_bytes_but_refuses_constants(built, project, tmp_path):
    assert "filter fills __constant__ memory" in built.fail("clib", "name=mine", env=NO_GPU)
    project.copy_in(PROJECT)
    (project / "configs/filter.yaml").unlink()
    project.run(env=NO_GPU)
    assert project.shipped("center")[0]["launches"][0]["cooperative"]
    bundle = project / "generated/bundle"
    compare = "import c_library, sys; print(c_library.compare(*sys.argv[1:], '90', 40))"
    env = {"PYTHONPATH": str(CHECKOUT / "tests/helpers")}
    served = run_python(compare, bundle, library_of(bundle, tmp_path), env=env).stdout
    assert "main-negate_true-sm_90" in served
    assert "main-sm_90" in served


def test_calls_fill_constants_in_turn(built):
    sizes = {each["symbol"]: each["bytes"] for each in built.shipped("filter")[0]["fills"]}
    script(
        built,
        f"""
        from kernmill_runtime.cuda_images import Image
        sizes, calls, driver = {sizes}, [], cuda.driver()
        Image.variable = lambda self, _, name: (1000 * (list(sizes).index(name) + 1), sizes[name])
        real = driver.call
        def call(name, *given):
            calls.append((name, *(bytes(a) if isinstance(a, ctypes.Array) else a for a in given)))
            if name == "cuEventCreate":
                given[0]._obj.value = 77
            real(name, *given)
        driver.call = call
        def work(k):
            calls.clear()
            lib.filter(tensor(1, 100), tensor(2, k), 0.5, out=tensor(3, 101 - k))
            shown = ("cuMem", "cuLaunch", "cuEventRecord", "cuStreamWait")
            return [c[:1] if "Launch" in c[0] else c for c in calls if c[0].startswith(shown)]
        def wanted(k):
            return [
                ("cuMemcpyDtoDAsync_v2", 1000, 2 << 40, 4 * k, 0),
                ("cuMemsetD8Async", 1000 + 4 * k, 0, 32 - 4 * k, 0),
                ("cuMemcpyHtoDAsync_v2", 2000, struct.pack("i", k), 4, 0),
                ("cuMemcpyHtoDAsync_v2", 3000, struct.pack("ffQ", 0.5, 3, 3 << 40), 16, 0),
                ("cuMemcpyHtoDAsync_v2", 4000, struct.pack("2i", 0, k), 8, 0),
                ("cuLaunchKernel",),
                ("cuEventRecord", 77, 0),
            ]
        assert work(5) == wanted(5), calls
        for k in (3, 3):
            assert work(k) == [("cuStreamWaitEvent", 0, 77, 0), *wanted(k)], calls
        """,
    )
    assert "numel(weights) <= 8" in built.shipped("filter")[0]["guards"]


@needs_nvcc
def test_nvcc_finds_the_same_layouts_and_builds_the_same_bytes_anywhere(built, project, tmp_path):
    elsewhere = Project(tmp_path / "far", tmp_path / "other store")
    for each in (project, elsewhere):
        each.copy_in(PROJECT)
        (each / "configs/center.yaml").unlink()
        each.edit("configs/affine.yaml", "negate: [false, true]", "negate: [false]")
        each.edit("configs/filter.yaml", "[128, 256]", "128")
        each.run("cuda_compiler=nvcc", env=NO_GPU)
    assert tree(project / "generated/bundle") == tree(elsewhere / "generated/bundle")
    for key in ("parameters", "packed"):
        ours, theirs = (each.shipped("affine")[0]["launches"][0][key] for each in (project, built))
        assert ours == theirs


SOURCE = """\
enum Mode { A, B };
enum Other { C };
struct P { int n; float pair[2]; const double *wide; Mode mode; union { int i; float f; }; };
__constant__ double wide[4];
__constant__ const int fixed = 1;
__device__ int global;
__global__ void twice(const float *x, float *out, P p) {}
struct Made { int a, b; __device__ Made() { a = b = 1; } };
__global__ void made(const float *x, float *out, Made p) {}
__global__ void sized(const float *x, float *out, dim3 p) {}
"""


def test_what_does_not_fit_the_source_fails_by_name(project):
    mistakes = {
        "fine": ({"n": "n", "mode": "enum(B)", "wide": "None"}, {"wide": [1, 2]}, None),
        "typo": ({"m": "n"}, {}, 'no member "m"'),
        "float": ({"n": 1.5}, {}, "parameter 3.n is int32, and 1.5 is a float"),
        "long": ({"pair": [1, 2, 3]}, {}, "parameter 3.pair is no array of 3 or more"),
        "whole": ({"pair": 1}, {}, "parameter 3.pair is a struct or an array, but gets 1"),
        "pointee": ({"wide": "x"}, {}, "parameter 3.wide gets x, a tensor of float32"),
        "address": ({"wide": "n"}, {}, "parameter 3.wide is a pointer, but gets n"),
        "enumerator": (
            {"mode": "enum(::C)"},
            {},
            "::C is not a value of the type of parameter 3.mode",
        ),
        "unscoped": ({"n": "enum(A)"}, {}, "write A with its scope: ::A"),
        "union": ({"i": 1, "f": 1}, {}, "overlap"),
        "number": ("n", {}, "write a struct as a mapping"),
        "element": ({}, {"wide": "x"}, "wide gets x, a tensor of float32"),
        "const": ({}, {"fixed": 2}, "fixed is const"),
        "global": ({}, {"global": 2}, "global is not a __constant__ variable"),
        "absent": ({}, {"absent": 2}, '"absent" is undefined'),
    }
    config = yaml.safe_load(
        (kernel(project, SOURCE, "main.cu") / "configs/double.yaml").read_text()
    )
    usual = config["implementations"]["main"] | {"entry": "twice", "compiler": "nvrtc"}
    config["implementations"] = {
        name: usual | {"call": ["x", "out", passed], "constants": constants}
        for name, (passed, constants, _) in mistakes.items()
    }
    for name, entry, passed, cause in [
        ("partly", "made", {"a": 1}, "`call` must give all of its members"),
        ("wholly", "made", {"a": 1, "b": 2}, None),
        ("sized", "sized", {"y": "n"}, None),
    ]:
        config["implementations"][name] = usual | {"entry": entry, "call": ["x", "out", passed]}
        mistakes[name] = passed, {}, cause
    project.write("configs/double.yaml", json.dumps(config | {"on_failure": "skip"}))
    project.run(env=NO_GPU)
    for row in project.report():
        cause = mistakes[row["implementation"]][2]
        assert cause in row["reason"] if cause else row["status"] == "ok", row
    (launch,) = next(v["launches"] for v in project.shipped() if v["implementation"] == "sized")
    assert launch["parameters"][2:] == [["uint32(n)", "uint32"], ["1", "uint8"], ["1", "uint8"]]
    assert launch["packed"]["offsets"][2:] == [20, 16, 24]
