"""Serving without a GPU: through a driver that only records, and in Triton's interpreter."""

import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap

import pytest

import kernmill_runtime
from kernmill_runtime.manifest import format_entry, format_manifest
from needs import needs_nvrtc, needs_triton
from support import CHECKOUT, NO_GPU, run_python

pytestmark = [needs_triton, pytest.mark.slow]

START = """
import ctypes, os, sys, threading
import pytest, triton, triton.language as tl
import kernmill_runtime
from served_gpu import HOST, StandIn, Tensor

gpu = StandIn(sys.argv[1])
served = kernmill_runtime.serve(sys.argv[1])
import ops

x, out, odd = Tensor(1 << 40), Tensor(2 << 40), Tensor((3 << 40) + 4)

def blocks(named):
    return (triton.cdiv(named["n"], named["BLOCK"]),)

def launch(kernel, *args, grid=blocks, **kwargs):
    return gpu.launch(lambda: kernel[grid](*args, **kwargs))

def cause(kernel, *args, **kwargs):
    hits, compiled = served.hits, len(gpu.compiled)
    kernel[blocks](*args, **kwargs)
    assert served.hits == hits and len(gpu.compiled) > compiled
    return served.misses[-1].cause
"""


@pytest.fixture(scope="module")
def built(shared_project):
    shared_project.copy_in(CHECKOUT / "tests/projects/served")
    shared_project.run(env=NO_GPU)
    return shared_project


@pytest.fixture
def script(built):
    def run(text, bundle=built / "generated/bundle"):
        path = os.pathsep.join([str(CHECKOUT / "tests/helpers"), str(built.root), *sys.path])
        return run_python(START + textwrap.dedent(text), bundle, env={"PYTHONPATH": path})

    return run


@needs_nvrtc
def test_arguments_grids_and_launch_attributes_reach_the_driver(script):
    script("""
        gpu.stream = 7 << 32
        first = launch(ops.add, x, None, out, 256)
        assert first.built["n"] == "i32/16" and first.geometry == "4,1,1 128,1,1 0"
        assert [*first.values.values()] == [x.address, out.address, 256, 1.0, 0, 0]
        assert gpu.setting("last_stream", ctypes.c_uint64).value == 7 << 32
        assert launch(ops.add, n=256, out=out, bias=None, x=x, num_warps=4).values == first.values
        for pointer, n in (odd, 256), (x, 1), (x, 255):
            general = launch(ops.add, pointer, None, out, n, 1e300)
            assert (general.built["n"], general.values["n"]) == ("i32", n)
            assert general.values["alpha"] == float("inf")
        assert launch(ops.add, x, odd, out, 9, FUNCTION=ops.negate).values["bias"] == odd.address

        clustered = launch(ops.add, x, None, out, 1024, BLOCK=256, num_ctas=2).geometry
        assert clustered.startswith("8,1,1 ") and clustered.endswith(" cluster 2,1")
        together = launch(ops.add, x, None, out, 9, launch_cooperative_grid=True)
        early = launch(ops.store_after_the_last_kernel, out, grid=(1,), launch_pdl=True)
        assert together.geometry.endswith("cooperative 1") and early.geometry.endswith("early 1")

        filled = launch(ops.fill, out, (2, 1), 1, 0.1, True, grid=[2, 3, 4])
        assert filled.geometry.startswith("2,3,4 ")
        assert [*filled.values.values()][1:6] == [2, 1, 1, 0.1, True]
        assert ops.add[0, 5](x, None, out, 0) is first.kernel and not gpu.effects(None)

        from triton.tools.tensor_descriptor import TensorDescriptor
        asked = []
        triton.set_allocator(lambda *request: asked.append(request) or odd)
        source = TensorDescriptor(x, [40, 32], [32, 1], [8, 32])
        tiles = launch(ops.copy_tiles, source, out, 40, grid=(3,)).values
        assert (tiles["source.shape.0"], tiles["scratch"]) == (40, odd.address)
        assert asked[0] == (3 * 128, 128, gpu.stream)
        source.padding = "nan"
        assert launch(ops.copy_tiles, source, out, 40, grid=(3,)).values != tiles

        with pytest.raises(ValueError, match="bias is on .* which cuda:0 cannot access"):
            ops.add[blocks](x, Tensor(HOST), out, 9, FUNCTION=ops.negate)
        for args, kwargs in ((x, None), {}), ((x, None, out, 9), {"n": 9}), ((x,) * 9, {}):
            with pytest.raises(TypeError, match="add"):
                ops.add[(1,)](*args, **kwargs)

        gpu._driver.cuCtxSetCurrent(None)  # as in a new thread
        gpu.device = 1
        on_another = launch(ops.add, x, None, out, 256)
        assert on_another.values == first.values and on_another.kernel is not first.kernel
        assert not served.misses and not gpu.compiled
    """)


@needs_nvrtc
def test_decorators_hooks_and_warmup_work_as_in_triton(script):
    script("""
        assert launch(ops.scale, x, out, 512).geometry == "4,1,1 128,1,1 0"
        assert ops.scale.fn.best_config.kwargs == {"BLOCK": 128}
        assert launch(ops.scale, x, out, n=1 << 20).built["BLOCK"] == "128"  # BLOCKS is unread
        assert launch(ops.scale, x, out, 48).geometry == "2,1,1 32,1,1 0"
        assert ops.scale.fn.best_config.kwargs == {"BLOCK": 32}

        assert launch(ops.total, x, out, 128).built["BLOCK"] == "64"
        assert (ops.total.runs, out.zeroed) == (2, 1)
        assert launch(ops.total, x, out, 100).built["BLOCK"] == "32"

        seen = []
        ops.add.add_pre_run_hook(lambda *args, **kwargs: seen.append((len(args), kwargs["n"])))
        triton.knobs.runtime.launch_enter_hook.add(lambda data: seen.append(data.get()["name"]))
        triton.knobs.runtime.launch_exit_hook.add(lambda data: seen.append(len(gpu.effects(None))))
        ops.add.run(x, None, out, n=256, grid=(1,), warmup=False)
        assert seen == [(3, 256), "add", 1]

        hits = served.hits
        kernel = ops.add.warmup(x, None, out, 256, grid=(1,))
        assert len(ops.scale.fn.warmup(x, out, 512, BLOCKS=1, grid=blocks)) == 1
        assert (kernel.metadata.num_warps, served.hits, gpu.effects(None)) == (4, hits, [])
        kernel[4, 1, 1](x, None, out, 256, 1.0, ops.twice, 64)
        assert seen[-2:] == ["add", 1]
        assert not served.misses and not gpu.compiled

        from triton.backends.nvidia.driver import CudaUtils
        os.environ["CC"] = "/no/compiler"
        assert CudaUtils().get_device_properties(0)["max_shared_mem"] == 232448

        held = ops.add[blocks]
        served.stop()
        held(x, None, out, 256), ops.add[blocks](x, None, out, 256)
        assert gpu.compiled == ["add", "add"] and served.hits == hits
    """)


@needs_nvrtc
def test_the_hook_of_an_only_config_runs_once_for_each_launch(script):
    script("""
        from triton.tools.tensor_descriptor import TensorDescriptor
        triton.set_allocator(lambda *request: odd)
        calls, source = [], TensorDescriptor(x, [40, 32], [32, 1], [8, 32])
        ops.copy_tiles.configs[0].pre_hook = lambda named: calls.append(ops.set_block(named))
        for rows in 40, 40, 48:
            ops.copy_tiles[(3,)](source, out, rows)
        assert len(calls) == served.hits == 3
        assert "out is bf16" in cause(ops.copy_tiles, source, Tensor(2 << 40, tl.bfloat16), 40)
        assert len(calls) == 4
    """)


@needs_nvrtc
def test_a_config_may_set_a_parameter_that_is_no_constant(script):
    script("""
        launched = launch(ops.repeat, out, grid=lambda named: (96 // named["count"],))
        assert launched.values["count"] == 3 and launched.geometry.startswith("32,1,1 ")
        ops.repeat.configs = [triton.Config({"count": 1})]
        ops.repeat[(1,)](out)
        assert served.misses[-1].cause == "its autotuner keeps no config that was built"
    """)


@needs_nvrtc
def test_a_function_may_have_several_autotuners_under_other_names(script):
    script("""
        assert launch(ops.repeat_more, odd, grid=(1,)).values["count"] == 64
        assert launch(ops.repeat, out, grid=(1,)).built["out"] == "fp32*/16"
    """)


@needs_nvrtc
def test_an_autotuners_own_run_is_skipped_only_if_idle_and_dynamo_stays_out(script):
    pytest.importorskip("torch")
    script("""
        import torch
        from triton.runtime.autotuner import Autotuner
        gpu.device, x, out = -1, torch.ones(1024), torch.ones(1024)  # torch's number for the CPU

        def runs_of(before, sizes=(512,) * 5):
            calls, hits, inner = [], served.hits, ops.scale.fn
            class Own(Autotuner):
                def run(self, *args, **kwargs):
                    calls.append(before(self, args, kwargs))
                    return super().run(*args, **kwargs)
            kernel = Own(inner.fn, inner.arg_names, inner.configs, inner.keys, None, None)
            for n in sizes:
                kernel[blocks](x, out, n=n, BLOCKS=2)
            assert served.hits == hits + len(sizes) == hits + len(gpu.effects(None))
            return len(calls)

        assert runs_of(lambda self, args, kwargs: args[0].dtype) == 2
        assert runs_of(lambda self, args, kwargs: None, [512] * 5 + [528]) == 3
        assert runs_of(lambda self, args, kwargs: args[1].zero_()) == 5
        assert runs_of(lambda self, args, kwargs: args[1].shape) == 5
        assert runs_of(lambda self, args, kwargs: kwargs.update(n=256)) == 5
        assert runs_of(lambda self, args, kwargs: vars(self).setdefault("log", []).append(1)) == 5

        def with_a_graph_break():  # Dynamo gives it up, and would compile each function it calls
            for _ in range(2):
                torch._dynamo.graph_break()
                ops.scale[(4,)](x, out, 512)

        torch.compile(with_a_graph_break, backend="eager")()
        assert len(gpu.effects(None)) == 2 and torch._dynamo.utils.counters["frames"]["total"] < 3
    """)


@needs_nvrtc
def test_a_miss_names_its_cause_once_and_nothing_stale_runs(script):
    done = script("""
        for _ in range(2):
            assert cause(ops.add, x, None, out, 16, BLOCK=8) == "BLOCK is 8 (built: 64)"
        assert len(served.misses) == 1
        assert cause(ops.add, x, None, out, 16, BLOCK=64.0) == "BLOCK is 64.0 (built: 64)"
        assert cause(ops.add, x, None, out, 16, num_warps=8) == "num_warps is 8 (built: 4)"
        assert cause(ops.add, x, None, out, 1 << 32).startswith("n is i64/16 (built: i32")
        assert cause(ops.scale, Tensor(1 << 40, tl.float16), out, 64).startswith("x is fp16*/16")
        assert cause(ops.total, x, out, 96) == "EVEN is False (built: True)"
        configs, ops.total.configs = ops.total.configs, [triton.Config({"BLOCK": 16})]
        assert cause(ops.total, x, out, 64) == "BLOCK is 16 (built: 64)"
        ops.total.configs = configs
        os.environ["TRITON_F32_DEFAULT"] = "ieee"
        assert cause(ops.add, odd, None, out, 16) == "$TRITON_F32_DEFAULT is ieee (built: not set)"
        del os.environ["TRITON_F32_DEFAULT"]

        def changed(holder, name, value):
            launch(ops.scale, x, out, 512), launch(ops.add, x, None, out, 512)
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(holder, name, value)
                cause(ops.add, x, None, out, 512)
                served._misses.clear()
                return cause(ops.scale, x, out, 512)

        assert changed(ops, "OFFSET", tl.constexpr(1)).startswith("the value of OFFSET changed")
        assert "OFFSET" in changed(ops.OFFSET, "value", 2.0)
        assert "the source of twice" in changed(ops.twice, "_src", ops.twice.src.replace("2", "3"))
        assert "debug is True" in changed(triton.knobs.runtime, "debug", True)
        ops.twice = ops.negate
        assert "changed" in cause(ops.scale, x, out, 512)
        assert ops.negate[(1,)](x) is None and "no function" in served.misses[-1].cause

        with kernmill_runtime.serve(sys.argv[1], on_miss="error") as strict:
            with pytest.raises(kernmill_runtime.MissError, match="BLOCK is 8.*kernmill capture"):
                ops.add[blocks](x, None, out, 16, BLOCK=8)
        assert strict.misses == [("add", "BLOCK is 8 (built: 64)")]

        gpu.setting("capability").value, gpu.device = 80, 1
        ops.fill[(1,)](out, (2, 1), 1, 0.1, True)
        assert served.misses[-1].cause.startswith("it was built for sm_90, and the GPU is")
    """)
    assert done.stderr.count("BLOCK is 8 (built: 64). To add it, run `kernmill capture --") == 1


@needs_nvrtc
def test_an_untuned_key_takes_the_winner_of_the_nearest(built, script, tmp_path):
    shutil.copytree(built / "generated/bundle", tmp_path / "bundle")
    kernels = json.loads((tmp_path / "bundle/manifest.json").read_text())["kernels"]
    twins = [each for each in kernels["scale"]["variants"] if not each["hinted"]]
    twins.sort(key=lambda each: int(each["tunables"]["BLOCK"]))
    order = [each["tunables"] for each in twins]
    line = twins[0]["options"]["specialization"]
    winners = [
        {"specialization": line, "key": {"BLOCKS": "2"}, "order": order},
        {"specialization": line, "key": {"BLOCKS": "200"}, "order": order[::-1]},
    ]
    table = {"device": "H100", "architecture": "sm_90", "targets": ["sm_90"], "winners": winners}
    kernels["scale"]["dispatch"] = [table]
    texts = {name: format_entry(name, entry) for name, entry in kernels.items()}
    (tmp_path / "bundle/manifest.json").write_bytes(format_manifest(texts))
    text = """
        chosen = [launch(ops.scale, odd, odd, 256 * n - 1).built["BLOCK"] for n in (2, 19, 21, 900)]
        assert chosen == ["32", "32", "128", "128"]
    """
    script(text, tmp_path / "bundle")


@needs_nvrtc
def test_a_wheel_serves_beside_another_bundle(built, script, tmp_path):
    built.run("wheel", env=NO_GPU)
    (wheel,) = (built / "generated/dist").glob("*.whl")
    shutil.unpack_archive(wheel, tmp_path, "zip")
    script(f"""
        sys.path.insert(0, {str(tmp_path)!r})
        with __import__({wheel.name.partition("-")[0]!r}).serve(on_miss="error") as own:
            assert launch(ops.scale, x, out, 512).geometry == "4,1,1 128,1,1 0"
        ops.scale[blocks](x, out, 512)
        assert (own.hits, served.hits) == (2, 1)
    """)


def served_command(built, *words, **environment):
    command = [sys.executable, "-m", "kernmill_runtime", *words]
    environment = built.env | environment
    return subprocess.run(
        command, cwd=built.root, env=environment, capture_output=True, text=True, timeout=200
    )


def test_the_command_serves_a_child_process_in_the_interpreter(built, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "sitecustomize.py").write_text("print('their own')")
    child = "import program, ops; program.main('cpu'); print('done'); ops.negate[(1,)](1)"
    parent = f"import subprocess, sys; sys.exit(subprocess.call([sys.executable, '-c', {child!r}]))"
    words = "--strict", "generated/bundle", "--", sys.executable, "-c", parent
    done = served_command(built, *words, TRITON_INTERPRET="1", PYTHONPATH=str(tmp_path))
    assert done.stdout.count("their own") >= 2 and "done" in done.stdout, done.stderr
    assert done.returncode == 1 and "MissError: negate is not served" in done.stderr
    assert "import subprocess" in done.stderr.splitlines()[-1]  # the command that was given


def test_the_command_passes_on_status_and_signals_and_explains_mistakes(built):
    def status(*command, bundle="generated/bundle"):
        done = served_command(built, bundle, *command)
        return done.returncode, done.stderr

    assert status("--", "sh", "-c", "exit 7") == (7, "")
    assert status("--", "sh", "-c", "kill -PIPE $$") == (-signal.SIGPIPE, "")
    assert status("--", "no-such-program")[0] == 127
    assert "give the command after `--`" in status("python", "train.py")[1]
    assert "manifest.json" in status("--", "true", bundle="configs")[1]
    with pytest.raises(ValueError, match='on_miss must be "jit" or "error"'):
        kernmill_runtime.serve(built / "generated/bundle", on_miss="raise")


def test_a_program_that_serves_itself_can_be_captured_and_then_served(project):
    pytest.importorskip("torch")
    program = """
        import sys, kernmill_runtime, torch, triton, triton.language as tl
        served = kernmill_runtime.serve("generated/bundle", on_miss="error")

        @triton.jit
        def square(x):
            tl.store(x, tl.load(x) * tl.load(x))

        square[(1,)](x := torch.full([1], 3, dtype=torch.bfloat16))
        print("result", x.item(), "hits", served.hits)
    """
    project.write("train.py", program)
    command, interpreted = [sys.executable, "train.py"], {"TRITON_INTERPRET": "1"}
    captured = project.run("capture", "--", *command, program="kernmill", env=interpreted)
    assert "result 9.0 hits 0" in captured
    project.run(env=NO_GPU)
    options = {"cwd": project.root, "env": project.env | interpreted, "timeout": 200}
    assert subprocess.check_output(command, text=True, **options) == "result 9.0 hits 1\n"
