import importlib.util
import os
import signal
import sys

import numpy as np
import pytest

from kernmill.config.captured import read_captured
from kernmill.samples import storage
from kernmill.samples.sample import ZEROS
from needs import needs_gpu, needs_triton
from support import CHECKOUT, tree, wait_for
from temp_project import Project

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
pytestmark = [pytest.mark.slow, needs_triton]

# It needs no torch, so it starts quickly, and it gets no samples.
LIGHT = """\
import ctypes, os, signal, sys, time
import triton, triton.language as tl

class Pointer:
    dtype, memory = tl.float32, (ctypes.c_float * 4)()
    def data_ptr(self):
        return ctypes.addressof(self.memory)

@triton.jit
def mark(out, VALUE: tl.constexpr):
    tl.store(out, VALUE)

mark[(1,)](Pointer(), int(sys.argv[1]))
assert Pointer.memory[0] == int(sys.argv[1])
"""


def start(project, *command, device="cpu", settings=(), **options):
    env = {"TRITON_INTERPRET": str(int(device == "cpu")), "OMP_NUM_THREADS": "1"}
    env["TRITON_CACHE_DIR"] = str(project.cache / "triton")
    words = ("capture", *settings, "--", sys.executable, *command)
    return project.start(*words, env=env, program="kernmill", **options)


def capture(project, *command, status=0, **options):
    with start(project, *command, **options) as process:
        output = process.communicate(timeout=300)[0]
    assert process.returncode == status, output
    return output


def config(project, name):
    return read_captured(name, (project / f"configs/{name}.yaml").read_bytes())


def samples(project, name):
    root = str(project.root)
    return [storage.read_sample(root, path) for path in storage.sample_files(root, name)]


def contents(project, sample, name, when, dtype=np.float32):
    buffer = sample.buffers[sample.arguments[name].buffer]
    memory = storage.read_memory(str(project.root), getattr(buffer, when), buffer.size)
    return np.frombuffer(memory, dtype).tolist()


def written(project):
    return {name: tree(project / name) for name in ("configs", "kernels", "captures")}


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def captured(request, tmp_path_factory):
    pytest.importorskip("torch")
    folder = tmp_path_factory.mktemp("capture")
    project = Project(folder / "project", folder / "store")
    project.copy_in(CHECKOUT / "tests/projects/capture")
    project.write("configs/rows.yaml", "# the user's own\n")
    project.again = lambda: capture(
        project, "program.py", request.param, device=request.param, settings=["sample=1M"]
    )
    project.output = project.again()
    return project


def test_each_function_gets_a_config_with_a_free_name(captured):
    assert sorted(os.listdir(captured / "configs")) == [
        "axpy.yaml",
        "gather.yaml",
        "left.fills.fill.yaml",
        "ops.rows.yaml",
        "program.scale.yaml",
        "program.scale_2.yaml",
        "right.fills.fill.yaml",
        "rows.yaml",
        "total.yaml",
    ], captured.output
    assert (captured / "configs/rows.yaml").read_text() == "# the user's own\n"
    assert config(captured, "right.fills.fill").module == "right.fills"
    assert config(captured, "gather").source == "gather.py"
    assert "the program has ended" in captured.output
    assert "failed" not in captured.output


def test_the_first_valid_config_runs_and_the_others_are_described(captured):
    sample = next(each for each in samples(captured, "total") if each.key["n"] == "80")
    assert sample.key == {"n": "80", "LABEL": "80"}
    assert [(e.config["BLOCK"], e.grid[0], e.specialization["EVEN"]) for e in sample.launches] == [
        ("16", 5, "True"),
        ("8", 10, "True"),
        ("32", 3, "False"),
        ("64", 2, "False"),
    ]
    assert "LABEL" not in sample.ran.specialization
    assert [each.before for each in sample.launches] == [(), (), (), ((2, ZEROS),)]
    assert contents(captured, sample, "scratch", "after") == [1] * 4
    assert contents(captured, sample, "out", "before") == [0]
    assert contents(captured, sample, "out", "after") == [sum(range(76))]
    assert config(captured, "total").specializations[0].configs[0][0] == {"BLOCK": "16"}
    assert not list(captured.cache.rglob("*.autotune.json"))


def test_views_of_one_tensor_share_a_buffer(captured):
    (sample,) = [e for e in samples(captured, "axpy") if e.arguments["x"].dtype == "bf16"]
    x, y = sample.arguments["x"], sample.arguments["y"]
    assert (x.buffer, x.offset, x.strides, y.buffer, y.offset) == (0, 2, (2,), 0, 64)
    before, after = (
        contents(captured, sample, "x", when, np.uint16) for when in ("before", "after")
    )
    assert before[:32] == after[:32]
    assert (before[32], after[32]) == (0x4200, 0x4202)  # 32 and 32.5


def test_a_hook_can_change_a_descriptor(captured):
    (sample,) = samples(captured, "ops.rows")
    blocks = [sample.arguments_of(each)["source"].block_shape for each in sample.launches]
    assert blocks == [(8, 16), (16, 16)]
    assert sample.arguments["pair.1"].value == 2.0


def test_samples_are_bounded(captured):
    by_type = {}
    for sample in samples(captured, "axpy"):
        by_type.setdefault(sample.arguments["x"].dtype, []).append(sample)
    assert len(by_type["fp32"]) == 3
    (large,) = by_type["fp16"]
    assert [each.is_written for each in large.buffers] == [False, True]
    assert not large.is_whole
    assert "1 sample kept only the smaller tensors" in captured.output
    assert (captured / "captures/.gitignore").read_text().endswith("\n*\n")


def test_a_function_that_casts_integers_to_pointers_is_built_but_not_replayed(captured):
    assert "it casts integers to pointers, so no sample" in captured.run("verify:gather")


def test_capturing_again_changes_no_byte_and_the_configs_build(captured):
    captured.edit("configs/total.yaml", "[8, 16, 32, 64, 128]}", "[16, 32]}  # enough")
    before = written(captured)
    assert captured.again().count("unchanged") == 8
    assert written(captured) == before
    (captured / "configs/rows.yaml").unlink()
    del before["configs"]["rows.yaml"]
    captured.run("compile:program.scale", "compile:program.scale_2", "compile:total")
    for command in ("clean", "forget", "gc"):
        captured.run(command)
    assert written(captured) == before


@needs_torch
def test_children_are_captured_and_a_killed_program_keeps_them(project):
    project.copy_in(CHECKOUT / "tests/projects/capture")
    output = capture(project, "children.py", status=128 + signal.SIGKILL)
    assert "ended with status 137" in output
    mark = config(project, "mark")
    assert mark.module == "children"
    assert sorted(line.values["VALUE"] for line in mark.specializations) == [*"01234"]
    assert sorted(contents(project, e, "out", "after")[0] for e in samples(project, "mark")) == [
        *range(5)
    ]
    assert len(samples(project, "axpy")) == 1


def test_an_interrupted_or_killed_capture_loses_nothing(project):
    project.write("wait.py", LIGHT + "open(sys.argv[1], 'w').close()\ntime.sleep(100)\n")
    with start(project, "wait.py", "1", start_new_session=True) as process:
        wait_for((project / "1").exists)
        os.killpg(process.pid, signal.SIGKILL)
    assert not os.listdir(project / "configs")

    def allow_interrupts():  # a shell's background jobs ignore them, and children inherit that
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with start(
        project, "wait.py", "2", start_new_session=True, preexec_fn=allow_interrupts
    ) as process:
        wait_for((project / "2").exists)
        process.send_signal(signal.SIGINT)
        output = process.communicate(timeout=60)[0]
    assert process.returncode == 130
    assert [line.values["VALUE"] for line in config(project, "mark").specializations] == ["1", "2"]
    assert "it takes a Pointer, not a torch tensor" in output


def test_the_copy_follows_the_program_and_a_faulty_config_waits(project):
    project.write("script.py", LIGHT)
    capture(project, "script.py", "1", settings=["targets=sm_80"])
    project.edit("script.py", "tl.store(out, VALUE)", "tl.store(out + 0, VALUE)")
    project.edit("configs/mark.yaml", "targets:", "target:")
    assert "fix configs/mark.yaml" in capture(project, "script.py", "2", status=2)
    project.edit("configs/mark.yaml", "target:", "targets:")
    capture(project, "-c", "raise SystemExit(7)", status=7)
    assert os.listdir(project / "configs") == ["mark.yaml"]
    assert "out + 0" in (project / "kernels/mark.py").read_text()
    assert len(config(project, "mark").specializations) == 2
    assert config(project, "mark").targets == ("sm_80",)


def test_an_empty_folder_and_bad_command_lines(project, tmp_path):
    (folder := tmp_path / "empty").mkdir()
    assert "nothing was captured" in capture(project, "-c", "", cwd=folder)
    assert (folder / "dodo.py").exists()
    for words, message in (
        (["python", "train.py"], "write the command after --"),
        (["--"], "capture needs a command"),
        (["target=sm_90", "--", "true"], "did you mean targets"),
        (["targets=host", "--", "true"], "only for GPUs"),
        (["--", "./missing"], "cannot run ./missing"),
    ):
        with project.start("capture", *words, program="kernmill") as process:
            assert message in process.communicate(timeout=60)[0]
        assert process.returncode == 2


@needs_torch
@needs_gpu
def test_on_a_gpu(project):
    project.copy_in(CHECKOUT / "tests/projects/capture")
    output = capture(project, "on_gpu.py", device="cuda")
    assert "torch.compile generated 1 kernel" in output
    assert sorted(os.listdir(project / "configs")) == ["axpy.yaml", "product.yaml"]
    (product,) = samples(project, "product")
    assert (product.target, product.ran.config["K"]) == ("sm_90", "32")
    (axpy,) = samples(project, "axpy")  # none is taken while a graph is captured
    assert contents(project, axpy, "x", "before") == [3] * 32
    assert contents(project, axpy, "y", "after") == [6] * 32
