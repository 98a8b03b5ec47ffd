"""The backend `cuda` where there is no GPU."""

import json
import re
import shutil

import pytest
import yaml

from cuda_kernels import DOUBLE, kernel, ptx
from kernmill.backends.cuda.includes import scan
from kernmill.errors import BuildError
from kernmill_runtime.device import BareTensor, Device
from needs import needs_nvcc, needs_nvrtc, needs_triton
from sample_config import read
from support import CHECKOUT, NO_GPU, tree
from temp_project import DOUBLE_TRITON, Project

EXISTING = "__global__ void twice(const float *in, float *out, int n) { out[n] = 2 * in[n]; }\n"
BOTH = [pytest.param("nvrtc", marks=needs_nvrtc), pytest.param("nvcc", marks=needs_nvcc)]


@pytest.fixture(autouse=True)
def without_a_gpu(project):
    project.env |= NO_GPU


def only(project, *kernels):
    project.copy_in(CHECKOUT / "tests/projects/cuda")
    for config in project.root.glob("configs/*.yaml"):
        if config.stem not in kernels:
            config.unlink()
    return project


@pytest.mark.slow
@needs_nvrtc
def test_every_target_builds_and_says_that_nothing_ran(project):
    output = kernel(project, targets="[sm_80, sm_90, sm_90a, sm_100]").run()
    assert "evidence: 4 compiled" in output
    for row in project.report():
        _, cubin, assembly = (project / name for name in row["files"])
        assert cubin.read_bytes()[:4] == b"\x7fELF"
        assert f".target {row['target']}\n" in assembly.read_text()
        assert 0 < row["resources"][0]["registers"] < 32
    assert "require=device, but the evidence is only `compiled`" in project.fail("require=device")


@pytest.mark.slow
@pytest.mark.parametrize("compiler", BOTH)
def test_a_private_template_builds_to_the_same_bytes_anywhere(project, tmp_path, compiler):
    text = """\
        #include <assert.h>
        #include <cuda_bf16.h>
        #define A 1
        static __device__ float same(float x) { return x; }
        namespace { namespace inner {
        template <typename T, int STEP> __global__ void scale(const T *x, T *out, int64_t n) {
            assert(n > 0);
            out[0] = same(x[0]) * STEP;
        }
        } }
    """
    keys = {"entry": "inner::scale<T, STEP * 2>", "tunables": "{STEP: 7}", "compiler": compiler}
    keys["flags"] = "-lineinfo" if compiler == "nvcc" else "-O3"
    elsewhere = Project(tmp_path / "far" / "a way", tmp_path / "other store")
    for each in (project, elsewhere):
        kernel(each, text, "main.cu", "types: {T: f32}", **keys)
        each.run(env=NO_GPU)
    assert "5scaleIfLi14E" in project.shipped()[0]["launches"][0]["symbol"]
    assert "kernmill" not in ptx(project)
    assert tree(project / "generated/bundle") == tree(elsewhere / "generated/bundle")


@pytest.mark.slow
@needs_nvrtc
def test_narrow_types_libcudacxx_and_descriptors(project):
    only(project, "copy", "reverse")
    project.edit("configs/copy.yaml", "float32, float16, int8", "float16")
    project.run()
    (copy,) = project.shipped("copy")
    assert copy["launches"][0]["descriptors"]["sink"] == {
        "tensor": "out",
        "type": "float16",
        "shape": ["m", "n"],
        "block": [16, 64],
        "swizzle": 128,
    }
    assert {"aligned(x, 16)", "n % 8 == 0"} <= set(copy["guards"])
    project.edit("configs/copy.yaml", "ROW_BYTES: 128", "ROW_BYTES: 256")
    assert "a row of the block has 256 bytes, more than its swizzle" in project.fail()


class Recorder(Device):
    """A GPU that only notes the launches that are planned for it."""

    name, provides, is_host = "recorder", frozenset({"sm_90"}), False

    def launcher(self, binary, launch):
        self.launch = launch


@pytest.mark.slow
@needs_nvrtc
def test_windows_and_blocks_follow_the_call_within_the_drivers_limits(project):
    only(project, "patches").run()
    patches, device = project.load().patches, Recorder()

    def plan(size, stride, padding, side=5):
        x = BareTensor(1 << 30, "float32", (1, side, side, 8), device)
        across = (side + 2 * padding - size) // stride + 1
        out = BareTensor(1 << 40, "float32", (size, size, 1, across, across, 8), device)
        patches.explain(x, size, stride, padding, out=out)
        return device.launch.descriptors[0]

    assert plan(3, 2, 1)[2:] == ((1, 5, 5, 8), (9, 8), 0, (3, 3, 2, 2, 1, 1), ())
    assert plan(129, 8, 0, 200).block == (32, 8)
    for call, limit in ((1, 9, 0), "<= 8"), ((3, 1, 129), "<= 128"), ((130, 1, 0, 200), "-128 <="):
        with pytest.raises(ValueError, match=limit):
            plan(*call)
    config = (project / "configs/patches.yaml").read_text()
    for old, new, cause in [
        ("stride: [stride, stride]", "stride: stride", "`stride` as a pair: [height, width]"),
        ("[pixels_in_tile, 8]", "[1, 1, 1, 8]", "a block is [pixels, channels]"),
        ("backend: cuda", "backend: triton", "only the backend cuda takes"),
    ]:
        with pytest.raises(BuildError, match=re.escape(cause)):
            read(config.replace(old, new))


@pytest.mark.slow
@needs_nvrtc
def test_only_what_waits_and_was_meant_for_it_starts_early(project):
    waits = EXISTING.replace("{ ", '{ asm volatile("griddepcontrol.wait;" ::: "memory"); ')
    project.write("kernels/waits.cu.j2", waits)
    template = {"source": "waits.cu.j2"}
    assert not implementations(
        project,
        existing=(waits, {}),
        allowed=(waits, {"starts_early": True}),
        hasty=(EXISTING, {"starts_early": True}),
        template=("", template),
        forbidden=("", template | {"starts_early": False}),
    )
    early = [v["implementation"] for v in project.shipped() if "starts_early" in v["launches"][0]]
    assert early == ["allowed", "template"]


@pytest.mark.slow
@needs_nvrtc
@needs_triton
def test_hints_do_not_put_triton_before_an_earlier_implementation(project):
    two = 'tl.inline_asm_elementwise("mov.b32 $0, 2;", "=r", [], tl.int32, True, 1)'
    uninterpreted = DOUBLE_TRITON.replace("2 * tl", f"{two} * tl")
    kernel(project).write("kernels/block.py", uninterpreted)
    config = yaml.safe_load((project / "configs/double.yaml").read_text())
    own = config["implementations"]["main"]
    block = {"backend": "triton", "source": "block.py", "tunables": {"BLOCK": 256}}
    block |= {"targets": own["targets"], "grid": own["grid"]}
    config["implementations"] |= {"block": block, "last": own}
    project.write("configs/double.yaml", yaml.safe_dump(config, sort_keys=False))
    assert "evidence: 4 compiled" in project.run()
    order = [(each["implementation"], each["hinted"]) for each in project.shipped()]
    assert order == [("main", False), ("block", True), ("last", False), ("block", False)]


@pytest.mark.slow
@needs_triton
def test_triton_takes_descriptors_and_clusters(project):
    only(project, "matmul").edit("configs/matmul.yaml", "TILE: 128", "TILE: 64")
    project.run()
    outcomes = {
        (row["target"], row["tunables"]["num_ctas"], row["status"], row["evidence"])
        for row in project.report()
    }
    assert outcomes == {
        ("sm_80", 1, "ok", "interpreted"),
        ("sm_80", 2, "rejected", "compiled"),
        ("sm_90", 1, "ok", "interpreted"),
        ("sm_90", 2, "ok", "interpreted"),
    }
    project.edit("kernels/described.py", "[done, left]", "[left, done]")
    assert "elements of out are wrong" in project.fail("verify:matmul/*ctas2-sm_90")


@pytest.mark.slow
@needs_nvcc
def test_host_code_goes_to_nvcc(project):
    only(project, "saxpy").run("targets=sm_90", env={"NVCCFLAGS": "-Wall -fPIC -lm -arch=sm_75"})
    assert project.shipped("saxpy")[0]["guards"] == ["0 < (min(n, 256)) <= 1024"]


@needs_nvrtc
def test_without_nvcc_host_code_is_explained(project):
    output = only(project, "saxpy").fail("targets=sm_90", "cuda_compiler=nvrtc")
    assert "kernels/program.cu:1: " in output
    assert "cannot compile host code" in output


@pytest.mark.slow
@needs_nvrtc
@pytest.mark.parametrize(
    ("call", "parts"),
    [
        ("[x, out, n]", ["3  4 bytes           8 bytes: int64 n  <--", "[x, out, int32(n)]"]),
        (
            "[x, out]",
            ["2  8 bytes           8 bytes: pointer out\n", "3  4 bytes           -  <--"],
        ),
        ("[x, n, int32(n)]", ["parameter 2 of twice gets n, which is of type int64"]),
        ("[x, out, float32(n)]", ["parameter 3 of twice gets float32(n)"]),
    ],
)
def test_other_parameters_than_the_binarys_fail_the_variant(project, call, parts):
    output = kernel(project, EXISTING, "main.cu", entry="twice", call=call).fail()
    assert re.search(r"configs/double.yaml:\d+: ", output)
    assert all(part in output for part in parts), output
    assert [row["status"] for row in project.report()] == ["failed"]


@pytest.mark.slow
@needs_nvrtc
def test_a_pointer_to_another_number_fails_but_not_one_to_a_vector(project):
    keys = {"entry": "twice", "call": "[x, out, int32(n)]"}
    text = "__global__ void twice(const void *in, OUT *out, unsigned n) {}\n"
    kernel(project, text, "main.cu", tunables="{OUT: [float4, double]}", **keys).fail("--continue")
    reasons = {row["tunables"]["OUT"]: row.get("reason") for row in project.report()}
    assert reasons["float4"] is None
    assert "which is a pointer to float32" in reasons["double"]


@pytest.mark.slow
@pytest.mark.parametrize("compiler", BOTH)
def test_errors_point_at_the_users_own_line(project, compiler):
    text = "{% for i in range(5) %}\n// {{ i }}\n{% endfor %}\n" + DOUBLE.replace("2 *", "two *")
    output = kernel(project, text, compiler=compiler).fail()
    assert 'kernels/double/main.cu.j2:6: error: identifier "two" is undefined' in output
    output = kernel(project, EXISTING, "main.cu", compiler=compiler, entry="thrice").fail()
    assert re.search(r'configs/double.yaml:\d+: .*"thrice" is undefined', output)


@pytest.mark.slow
@needs_nvrtc
def test_a_variant_past_a_limit_is_rejected(project):
    text = """\
        {{ "__launch_bounds__(256)" * bounded }} {{ signature }} {
            __shared__ volatile char room[{{ fixed }}];
            float held[{{ live }}];
            for (int i = 0; i < {{ live }}; i++) held[i] = ((volatile const float *)x)[i];
            for (int i = 0; i < {{ live }}; i++) ((volatile float *)out)[i] = held[i] + room[n];
        }
    """
    usual = {"bounded": 0, "fixed": 16, "live": 1, "threads": 512, "extra": 0, "blocks": 1}
    wanted = {
        ("bounded", 1): "512 threads in a block, and its launch bounds are 256",
        ("fixed", 50000): "50,000 bytes of static shared memory, and sm_80 has 49,152",
        ("live", 200): "512 threads of 2",
        ("threads", 2048): "2,048 threads in a block",
        ("extra", 166912): "166,928 bytes of shared memory, and sm_80 has 166,912",
        ("blocks", 2): "needs clusters, and sm_80 has none",
    }
    tunables = json.dumps([usual, *(usual | dict([change]) for change in wanted)])
    geometry = {"block": "threads", "shared": "extra", "cluster": "blocks"}
    kernel(project, text, targets="sm_80", tunables=tunables, **geometry).run()
    first, *others = project.report()
    assert (first["status"], first["resources"][0]["shared"]) == ("ok", 16)
    for row, reason in zip(others, wanted.values(), strict=True):
        assert row["status"] == "rejected"
        assert reason in row["reason"]
    assert "rejected: it needs clusters" in project.run("show", f"double/{others[-1]['id']}")


@pytest.mark.slow
@pytest.mark.parametrize("compiler", BOTH)
def test_headers_are_followed_wherever_they_appear(project, compiler):
    text = '#include "outer.cuh"\n' + DOUBLE.replace("2 *", "FACTOR *")
    kernel(project, text, include="common", compiler=compiler)
    project.write("kernels/common/outer.cuh", "#define INNER <inner.cuh>\n#include INNER\n")
    project.write("kernels/common/inner.cuh", "#define FACTOR 3.0f\n")
    project.run()
    assert project.work() == (0, 0)
    project.edit_unseen("kernels/common/inner.cuh", "3.0f", "5.0f")
    project.run()
    assert "0f40A00000" in ptx(project)
    project.write("kernels/double/outer.cuh", "#define FACTOR 7.0f\n")
    project.run()
    assert "0f40E00000" in ptx(project)


@pytest.mark.slow
@needs_nvrtc
def test_flags_reach_the_compiler_and_spills_are_reported(project):
    text = DOUBLE.replace(
        "out[i] = 2 * x[i];", "{ float a[64]; ALL a[j] = V(x); ALL V(out) = a[j]; }"
    )
    macros = "#define ALL for (int j = 0; j < COUNT; j++)\n#define V(p) ((volatile float *)p)[j]\n"
    kernel(project, macros + text, compiler="nvrtc", flags="-O3 -Xcompiler -DCOUNT=64,-Wall")
    project.run()
    assert project.report()[0]["resources"][0]["spilled"] == 0
    project.run(env={"NVCCFLAGS": "--maxrregcount 32"})
    assert project.report()[0]["resources"][0]["spilled"] > 0


def test_a_header_that_the_toolkit_lacks_is_watched_for(tmp_path):
    own, toolkit = str(tmp_path / "own"), str(tmp_path / "toolkit")
    assert scan("#include <later.h>", [], [own], [toolkit]) == (
        [],
        [f"{own}/later.h", f"{toolkit}/later.h"],
    )


def implementations(project, **each):
    """Builds one for each text and its keys, and returns why any is not ok."""
    usual = {"backend": "cuda", "targets": "sm_90", "compiler": "nvrtc", "entry": "twice"}
    usual |= {"call": ["x", "out", "int32(n)"], "grid": "n", "block": 32}
    config = yaml.safe_load((kernel(project) / "configs/double.yaml").read_text())
    config["on_failure"] = "skip"
    config["implementations"] = {
        name: usual | {"source": f"{name}.cu"} | keys for name, (_, keys) in each.items()
    }
    project.write("configs/double.yaml", json.dumps(config))
    for name, (text, _) in each.items():
        project.write(f"kernels/{name}.cu", text)
    project.run()
    return {row["implementation"]: row["reason"] for row in project.report() if "reason" in row}


@pytest.mark.slow
@needs_nvrtc
def test_what_would_launch_wrongly_does_not_build(project):
    def reading(value):
        return EXISTING.replace("in[n]", value)

    tuned = {"tunables": {"BLOCK": 32}}
    copied = (
        "__global__ void twice(CUtensorMap x, void *out, int n) { *(long *)out = ((long *)&x)[n]; }"
    )
    described = {"descriptors": {"x": {"tensor": "x", "block": 32}}}
    reasons = implementations(
        project,
        fine=("#ifndef BLOCK\n#define BLOCK 64\n#endif\n" + reading("BLOCK"), tuned),
        redefined=("#define BLOCK 64\n" + reading("BLOCK"), tuned),
        dynamic=("extern __shared__ float s[];\n" + reading("s[n]"), {}),
        zero=("__constant__ float w[4] = {0};\n" + reading("w[n]"), {}),
        constant=("__constant__ float w[4];\n" + reading("w[n]"), {}),
        halves=("__global__ void twice(const __half *x, float *out, int n) {}", {}),
        ragged=(EXISTING, {"grid": 3, "cluster": 2}),
        copied=(copied, described),
    )
    wanted = {
        "redefined": "the config sets BLOCK to 32, but kernels/redefined.cu",
        "dynamic": "uses extern __shared__ memory",
        "constant": "reads the __constant__ w,",
        "halves": "gets x, which is a pointer to float32",
        "ragged": "axis 0 of the grid is 3, not a multiple of the cluster's 2",
        "copied": "copies the descriptor x",
    }
    assert reasons.keys() == wanted.keys()
    assert all(part in reasons[name] for name, part in wanted.items()), reasons


@pytest.mark.slow
@needs_nvrtc
def test_overloads_clusters_and_names_that_libraries_use(project):
    project.write("kernels/cub/mine.cuh", "template <int BLOCK> struct Tile {};\n")
    project.write("kernels/it's, odd/kernel.cu", EXISTING)
    described = (
        "__global__ void twice(const __grid_constant__ CUtensorMap x, float *out, long n) {}"
    )
    sized = '#include "cub/mine.cuh"\nstatic_assert(BLOCK == 32 && __LINE__ == 2);\n'
    odd = {"compiler": "nvcc" if shutil.which("nvcc") else "nvrtc", "include": "it's, odd"}
    assert not implementations(
        project,
        overloaded=(EXISTING.replace("float", "double") + EXISTING, {"targets": "sm_100a"}),
        clustered=(EXISTING.replace("void", "void __cluster_dims__(2)"), {}),
        described=(described, {"descriptors": {"x": {"tensor": "x", "block": 32}}, "call": None}),
        hidden=(sized + EXISTING, {"tunables": {"BLOCK": 32}}),
        odd=('#include "kernel.cu"', odd),
    )
    variants = {each["id"].partition("-")[0]: each for each in project.shipped()}
    assert variants["overloaded"]["launches"][0]["symbol"] == "_Z5twicePKfPfi"
    assert variants["clustered"]["guards"] == ["n % 2 == 0"]
    passed = variants["described"]["launches"][0]["parameters"]
    assert passed == [["x", "descriptor"], ["out", "pointer"], ["n", "int64"]]


@pytest.mark.slow
def test_a_missing_toolkit_is_one_error_and_the_rest_builds(project, tmp_path):
    kernel(project, tunables="{unused: [1, 2, 3]}").kernel("plain")
    output = project.fail(f"cuda_home={tmp_path}")
    assert output.count("NVRTC was not found; nvcc was not found") == 1
    assert "pip install 'kernmill[cuda]'" in output
    project.run(f"cuda_home={tmp_path}", "targets=host")
    assert project.shipped("plain")


@pytest.mark.slow
@pytest.mark.parametrize("compiler", BOTH)
def test_several_sources_are_one_unit(project, compiler):
    kernel(project, DOUBLE.replace("2 * x[i]", "twice(x[i])"), compiler=compiler)
    project.edit("configs/double.yaml", "double/main.cu.j2", "[lib/twice.cu, double/main.cu.j2]")
    project.edit("configs/double.yaml", "    grid:", "    tunables: {FACTOR: 5}\n    grid:")
    project.write("kernels/lib/twice.cu", "__device__ float twice(float x) { return FACTOR * x; }")
    project.run()
    assert "0f40A00000" in ptx(project)
    plain, rendered = json.loads((project / "generated/compile_commands.json").read_text())
    assert "-DFACTOR=5" in plain["arguments"]
    assert rendered["file"].endswith("sm_90/main.cu")
    project.edit("kernels/double/main.cu.j2", "twice(", "thrice(")
    assert "kernels/double/main.cu.j2:3: error" in project.fail()


@needs_nvrtc
def test_dynamic_options_are_parameters(project):
    only(project, "product").run()
    (variant,) = project.shipped("product")
    assert variant["launches"][0]["parameters"][-4:-2] == [
        ["has_bias", "int32"],
        ["index(activation, ['none', 'relu'])", "int32"],
    ]
