"""The runtime's HIP path, on a library that has HIP's interface and forwards to the emulator.

HIP's headers are those that Triton carries. Each script has a process of its own, since a process
has one HIP.
"""

import ctypes
import importlib.util
import re
import shlex
import subprocess
import textwrap
from pathlib import Path

import pytest

from fma_tilings import THREAD_TILES, VECTORS
from kernmill_runtime import hip, hip_driver
from kernmill_runtime.driver import PROTOTYPES
from kernmill_runtime.native import extension
from needs import needs_triton, needs_zig
from random_tilings import PLAIN, misa_text
from support import CHECKOUT, REAL_CC, run_python

pytestmark = [needs_triton, needs_zig]

HELPERS = f"{CHECKOUT}/tests/helpers"
START = """
import sys
import numpy as np, pytest
import emulated_hip, kernmill_runtime
from emulated_hip import OnRocm
from calling import count_slow_calls
hip, lib = emulated_hip.Hip(sys.argv[1]), kernmill_runtime.load(sys.argv[2], require="emulated")
x, y = np.arange(1000, dtype="f"), np.ones(1000, "f")
"""


@pytest.fixture(scope="module")
def headers():
    return Path(importlib.util.find_spec("triton").origin).parent / "backends/amd/include"


@pytest.fixture(scope="module")
def library(headers, tmp_path_factory):
    path = tmp_path_factory.mktemp("hip") / "libamdhip64.so"
    is_const = (
        "hipMemcpyHtoD(hipDeviceptr_t dst, const" in (headers / "hip/hip_runtime_api.h").read_text()
    )
    const = "const " if is_const else ""
    flags = "-shared", "-fPIC", f"-I{headers}", f"-DSOURCE_OF_UPLOADS={const}void *"
    source = CHECKOUT / "tests/helpers/hip_on_the_emulator.c"
    subprocess.run(
        [REAL_CC, *flags, "-Werror=incompatible-pointer-types", source, "-o", path], check=True
    )
    return path


@pytest.fixture(scope="module")
def script(library, shared_project):
    shared_project.copy_in(CHECKOUT / "tests/projects/amd")
    shared_project.edit("configs/softmax.yaml", "[float32, bfloat16]", "float32")
    shared_project.run()

    def script(text, **variables):
        arguments = library, shared_project / "generated/bundle"
        variables["PYTHONPATH"] = HELPERS
        return run_python(START + textwrap.dedent(text), *arguments, env=variables)

    return script


def test_prototypes_and_constants_are_those_of_hips_headers(headers):
    text = (headers / "hip/hip_runtime_api.h").read_text().replace(" __dparm(0)", "")
    text = re.sub(r"(?s)/\*.*?\*/", "", text).replace(
        "hipGetDeviceProperties(", "hipGetDevicePropertiesR0600("
    )
    mirrored = {own: PROTOTYPES[twin] for twin, own in hip_driver.MIRRORED.items()}
    for name, types in (mirrored | hip_driver.OWN_PROTOTYPES).items():
        declared = re.search(rf"(?m)^(?:hipError_t|const char\*) {name}\(([^)]*)\);", text)[1]
        sizes = [
            1 if re.match(r"\s*unsigned char \w", each) else
            4 if re.match(r"\s*(unsigned|int|hipError_t) ", each) else 8
            for each in declared.split(",") if each.strip() not in ("", "void")
        ]  # fmt: skip
        assert [*map(ctypes.sizeof, types)] == sizes, name


def test_the_layout_of_the_properties(script):
    wanted = [hip.PROPERTIES_BYTES, hip.SHARED_BYTES_OFFSET, hip.ARCHITECTURE_OFFSET, 0]
    script(f"""
        from ctypes import c_int, c_size_t
        assert list((c_size_t * 4).in_dll(hip.library, "layout")) == {wanted}
        assert tuple((c_int * 5).in_dll(hip.library, "unfit")) == {hip.UNFIT_IMAGE}
        from kernmill_runtime.hip import gpu
        assert gpu(1).description == "An emulated Instinct (gfx90a, with HIP 7.1)"
        assert (gpu(1).multiprocessors, gpu(1).clock_mhz) == (3, 2.0)
        with pytest.raises(kernmill_runtime.DeviceError, match="hipErrorInvalidDevice"):
            gpu(2)
    """)


@pytest.mark.slow
@pytest.mark.parametrize("has_extension", [True, False])
def test_cupy_arrays(script, has_extension):
    if has_extension and not extension:
        pytest.skip("the C extension is not built")
    script(
        f"""
        cupy = emulated_hip.install_cupy(hip)
        slow = [count_slow_calls(lib[name]) for name in ("saxpy", "total")]
        for stream in (0, 0x5000, 0x6000):
            cupy.stream.ptr = stream
            out = lib.saxpy(stream / 4096, cupy.asarray(x), cupy.asarray(y))
            assert isinstance(out, cupy.ndarray) and (out.host == stream / 4096 * x + y).all()
            assert lib.total(cupy.asarray(x.astype("int32"))).host == 499500
            assert hip.streams[-3:] == [stream] * 3
        assert [*map(len, slow)] == [{1 if has_extension else 3}] * 2
        rows = x.reshape(10, 100) / 100
        powers = np.exp(rows)
        assert np.allclose(lib.softmax(cupy.asarray(rows)).host, powers / powers.sum(1)[:, None])

        # The second GPU gets its own binaries, and is the thread's own only for the call.
        for _ in range(3):
            given = [cupy.asarray(each, device=1) for each in (x, y, y)]
            assert lib.saxpy.explain(2, *given[:2], out=given[2]).variant.endswith("gfx90a")
            assert (lib.saxpy(2, *given[:2], out=given[2]).host == 2 * x + y).all()
            assert kernmill_runtime.hip.gpu(0).driver.get("cuCtxGetDevice") == 0
        with pytest.raises(ValueError, match="y is on hip:1, but x is on hip:0"):
            lib.saxpy(2, cupy.asarray(x), given[1])

        stale = cupy.asarray(x)
        del hip.memory[stale.data.ptr]
        with pytest.raises(kernmill_runtime.DeviceError, match="hipErrorLaunchFailure"):
            lib.saxpy(2, stale, cupy.asarray(y))
        """,
        KERNMILL_NO_EXTENSION=str(int(not has_extension)),
    )


def test_dlpack_copies_workspaces_counters_and_refusals(script):
    script("""
        lib = kernmill_runtime.load(sys.argv[2], counters=True)
        a = hip.on_the_gpu(np.arange(512, dtype="f2").reshape(16, 32) % 7)
        out = hip.on_the_gpu(np.zeros((32, 32), "f"))
        lib.matmul(OnRocm(a.T, 1), OnRocm(a.T, 1), out=OnRocm(out.T, 1))
        assert (out == a.T.astype("f") @ a).all()
        numbers, total = hip.on_the_gpu(x.astype("int32")), hip.on_the_gpu(np.int32(0))
        lib.total(OnRocm(numbers[::-2]), out=OnRocm(total))
        assert total == 250000 and lib.total.counters().seconds > 0
        with pytest.raises(kernmill_runtime.KernmillError, match="gfx942"):
            lib.matmul(OnRocm(a), OnRocm(a), out=OnRocm(out[:8].reshape(16, 16)))
        hip.refuses = True
        with pytest.raises(kernmill_runtime.KernmillError, match="HIP refuses its code object"):
            lib.saxpy(1, *(OnRocm(hip.on_the_gpu(x)) for _ in "xy"), out=OnRocm(hip.on_the_gpu(y)))
    """)


@pytest.mark.slow
def test_torch_for_rocm(script, torch):
    """Its tensors say that they are on cuda. These are the CPU's, made to say the same."""
    script("""
        import torch
        torch.version.hip = "7.1"
        torch._C._cuda_getCurrentRawStream = lambda device: 0x7000 + device
        class OnTheGpu(torch.Tensor):
            is_cuda, is_cpu, get_device = True, False, lambda self: 1
        given = [torch.from_numpy(hip.on_the_gpu(each)).as_subclass(OnTheGpu) for each in (x, y)]
        lib.saxpy(3, *given, out=given[1])
        assert given[1].tolist() == (3 * x + y).tolist() and hip.streams == [0x7001]
    """)


def test_without_hip():
    run_python(
        """
        import pytest
        from kernmill_runtime import DeviceError, hip_driver
        hip_driver._FILES = ("libamdhip64.so.0",)
        with pytest.raises(DeviceError, match="no usable HIP"):
            hip_driver.hip_driver()
        """
    )


@pytest.mark.slow
def test_generated_convolutions_are_called_by_direction_and_guard(library, project):
    sections = [PLAIN | {"nxe": 0}, PLAIN, PLAIN | {"direction": "bwd", "precision": "int8"}]
    sections.append(PLAIN | {"direction": "wrw", "tensor_layout": "nchw", "gemm_k_global_split": 1})
    project.write("configs/conv.config", misa_text("gfx942", sections))
    project.run()
    text = """
        from kernmill.misa.generator.problems import ConvProblem
        from convolutions import tensors_of
        from kernmill.misa.generator.reference import convolve
        cupy = emulated_hip.install_cupy(hip)
        problem = ConvProblem(2, 7, 6, 4, 8, 3, 2, 2, 1, 1, 0, groups=2)
        scalars = dict(stride=2, stride_w=1, padding=1, padding_w=0, groups=2)
        for direction, layout, dtype, stored in (
            ("fwd", "nhwc", "f2", "f2"), ("bwd", "nhwc", "i1", "i4"), ("wrw", "nchw", "f2", "f2")
        ):
            a, b, out = tensors_of(direction, layout, problem, dtype).values()
            out, given = cupy.asarray(out.astype(stored)), map(cupy.asarray, (a, b))
            lib.conv(*given, out=out, direction=direction, layout=layout, **scalars)
            assert np.array_equal(out.host, convolve(direction, layout, problem, a, b))
        x, weight = (cupy.ndarray(shape, "f2") for shape in ((1, 2, 2, 3), (4, 1, 1, 3)))
        with pytest.raises(kernmill_runtime.ArgumentValueError, match="cg % 4 == 0"):
            lib.conv(x, weight, out=cupy.ndarray((1, 2, 2, 4), "f2"))
    """
    arguments, variables = (library, project / "generated/bundle"), {"PYTHONPATH": HELPERS}
    run_python(START + textwrap.dedent(text), *arguments, env=variables)


@pytest.mark.slow
def test_an_int4_convolution_takes_packed_vectors_and_stores_either_type(library, project):
    int4 = VECTORS | {"precision": "int4", "tensor_layout": ["nchwc_cyxkc", "nchwc_kcyxc"]}
    project.write("configs/conv.config", misa_text("gfx942", [int4, int4 | {"narrow_output": 1}]))
    project.run()
    text = """
        from kernmill.misa.generator.problems import ConvProblem
        from convolutions import tensors_of
        from kernmill.misa.generator.reference import convolve
        cupy = emulated_hip.install_cupy(hip)
        problem = ConvProblem(2, 5, 6, 8, 32, 3, 2, groups=2, vector_c=8)

        def packed(array):
            return (array[..., ::2] & 15 | (array[..., 1::2] & 15) << 4).astype("u1")

        for layout in ("nchwc_cyxkc", "nchwc_kcyxc"):
            x, weight, _ = tensors_of("fwd", layout, problem, int).values()
            wanted = convolve("fwd", layout, problem, x, weight)
            assert wanted.max() > 7
            given = [cupy.asarray(packed(each)) for each in (x, weight)]
            assert np.array_equal(lib.conv(*given, groups=2, layout=layout).host, wanted)
            out = cupy.asarray(packed(0 * wanted))
            lib.conv(*given, groups=2, layout=layout, out=out)
            assert np.array_equal(out.host, packed(wanted))
    """
    arguments, variables = (library, project / "generated/bundle"), {"PYTHONPATH": HELPERS}
    run_python(START + textwrap.dedent(text), *arguments, env=variables)


@pytest.mark.slow
def test_the_driver_checks_and_times_on_a_gpu(library, project):
    """Its workers load HIP, so each Python of this test starts with the stand-in."""
    starting = f"import emulated_hip\nhip = emulated_hip.Hip({str(library)!r})\n"
    site = project.write("site/sitecustomize.py", starting).parent
    options = {"program": "kernmill", "env": {"PYTHONPATH": f"{site}:{HELPERS}"}}
    project.write("configs/conv.config", misa_text("gfx90a", [PLAIN | {"gemm_k_global_split": 1}]))
    command = shlex.split("convfp16 -n 1 -c 8 -H 5 -W 5 -k 8 -I NHWC -t 1 -i 2")
    output = project.run(*command, **options)
    assert "can run it, on An emulated Instinct" in output
    speed = r"cost:[\d.]+ms, tflops:[\d.]+\([\d.]+%\)"
    lines = rf"\[fwd: 0] (km_\w+), ({speed}), valid:y\n  fastest: \[0]\1, \2\n"
    assert re.search(lines, output)
    output = project.run(*command, "--targets", "gfx908", **options)
    assert "emulated:gfx908, valid:y" in output and "cost:" not in output


def test_strided_outputs_of_any_layout_leave_their_gaps_alone(script):
    script("""
        import random
        from kernmill_runtime.arrays import View
        from kernmill_runtime.arrays.strided_copies import download, upload
        from kernmill_runtime.hip import gpu

        rng = random.Random(0)
        for _ in range(300):
            shape = [rng.randint(1, 6) for _ in range(rng.randint(0, 4))]
            memory = np.zeros(shape, rng.choice(["uint8", "uint16", "uint64"]))
            cut = tuple(slice(None, None, rng.choice([1, 1, -1, 2, -3])) for _ in shape)
            axes, wanted = rng.sample(range(len(shape)), len(shape)), memory.copy()
            array = memory[(*cut, ...)].transpose(axes)
            values = np.arange(1, array.size + 1).astype(array.dtype).reshape(array.shape)
            view = View(array.ctypes.data, array.dtype.name, array.shape, gpu(0), array.strides)
            upload(view, values)
            wanted[(*cut, ...)].transpose(axes)[...] = values
            assert np.array_equal(memory, wanted) and np.array_equal(download(view), values)
    """)


def test_the_binaries_of_a_dropped_library_are_unloaded(script):
    script("""
        import ctypes, gc
        cupy = emulated_hip.install_cupy(hip)
        for _ in range(5):
            kernmill_runtime.load(sys.argv[2]).saxpy(2, cupy.asarray(x), cupy.asarray(y))
            gc.collect()
        assert ctypes.c_int.in_dll(hip.library, "modules").value == 1
    """)


@pytest.mark.slow
def test_misas_driver_times_a_variant_that_it_runs_through_hip(library, project):
    startup = f"import emulated_hip\nhip = emulated_hip.Hip({str(library)!r})\n"
    project.write("startup/sitecustomize.py", startup)
    project.write("convs.config", misa_text("gfx90a", [PLAIN]))
    project.run("misa", "convs.config", "--no-verify", program="kernmill")
    flags = shlex.split(
        "--config convs.config -c 8 -H 4 -W 4 -k 16 -n 1 --in_layout NHWC -F 1 -i 2"
    )
    variables = {"PYTHONPATH": f"{project / 'startup'}:{HELPERS}", "IGEMM_BENCH_CSV": "1"}
    variables |= {"IGEMM_HSACO": "out/convs.hsaco", "IGEMM_SCLK_MHZ": "1"}
    output = project.run("convfp16", *flags, program="kernmill", cold=True, env=variables)
    cost, tflops, percent, symbol = (project / "bench_model.csv").read_text().split(",")[15:19]
    assert f"] {symbol}, cost:{cost}ms, tflops:{tflops}({percent}), valid:y" in output
    flops, peak = 2 * 4 * 16 * 9 * 8, 3 * 1024 * 1e6  # three compute units at 1 MHz
    assert float(percent[:-1]) == pytest.approx(1e5 * flops / float(cost) / peak, 0.01, 0.01)
    assert "1 passed, 0 failed" in output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "section", "command", "per_clock"),
    [
        ("gfx906", THREAD_TILES, "conv -I NHWC", 2 * 64),
        ("gfx1030", VECTORS, "convfp16x8 -f CHWNC", 2 * 256),
    ],
)
def test_the_driver_runs_on_a_gpu_without_mfma(
    library, project, target, section, command, per_clock
):
    gpus = ("gfx1030", "gfx906:sramecc+:xnack-")
    startup = f"import emulated_hip\nhip = emulated_hip.Hip({str(library)!r}, {gpus})\n"
    project.write("startup/sitecustomize.py", startup)
    project.write("convs.config", misa_text(target, [section]))
    words = shlex.split(f"{command} --config convs.config -c 8 -H 4 -W 4 -k 16 -n 1 -F 1 -i 2")
    variables = {"PYTHONPATH": f"{project / 'startup'}:{HELPERS}", "IGEMM_SCLK_MHZ": "1"}
    output = project.run(*words, program="kernmill", cold=True, env=variables)
    cost, percent = re.search(r"cost:(\S+)ms, tflops:\S+\((\S+)%\), valid:y", output).groups()
    flops, peak = 2 * 4 * 16 * 9 * 8, 3 * per_clock * 1e6
    assert float(percent) == pytest.approx(1e5 * flops / float(cost) / peak, 0.01, 0.01)
