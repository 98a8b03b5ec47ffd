"""Other ways in which programs call: tiny kernels, a step counter, many lengths, and views."""

import functools
import itertools
import subprocess
import sys
from typing import Any

import numpy as np

import kernmill_runtime
from benchmarks.helpers.cpu_timing import statement_sampler
from benchmarks.helpers.tiny_kernels import build_bundle
from kernmill_runtime.cuda import gpu

from . import arrays
from .c_loops import launch_sampler
from .rows import Row, Setup, batch_sampler

ROUNDS = 40
CALLS = 1000
GPU_CALLS = 200  # few enough that the driver's queue never fills
ADDS = {"add with out=": "add(x, y, out=out)", "add": "add(x, y)"}
FIRST_CALL = """\
import sys, time, kernmill_runtime
{setup}
wait()
start = time.perf_counter()
kernmill_runtime.load(sys.argv[1]).matmul(a, a)
wait()
print(time.perf_counter() - start)
"""
ON_THE_CPU = 'import numpy; a = numpy.ones((64, 64), "float32"); wait = int'
ON_A_GPU = "import torch; a = torch.ones(64, 64).half().cuda(); wait = torch.cuda.synchronize"


def _pair(interface: str, call: str, ours: str, peer: str, names: Any, wait: str = "") -> Row:
    calls = GPU_CALLS if wait else CALLS
    own, other = (statement_sampler(each, names, calls, wait or "pass") for each in (ours, peer))
    own(), other()
    return Row(interface, call, own, peer.partition("(")[0], other, ROUNDS)


def _cycling(last: Any, count: int) -> Row:
    """The kernel's work does not grow with the length."""
    memory = np.ones(count, np.float32)
    cycle = itertools.cycle([memory[: length + 1] for length in range(count)])
    names = {"last": last, "cycle": cycle, "one": itertools.repeat(memory)}
    ours, same = (statement_sampler(f"last(next({n}))", names, count) for n in ("cycle", "one"))
    return Row("NumPy", f"cycling through {count:,} lengths", ours, "one length", same, 5)


def tiny_kernels_with_numpy(setup: Setup) -> list[Row]:
    lib = kernmill_runtime.load(build_bundle(setup.folder / "project", "host"))
    x, y, out = np.random.default_rng(0).standard_normal((3, 16), np.float32)
    assert np.array_equal(lib.add(x, y), x + y) and lib.stepped(x, 2) == x[0] + 2
    names = {"lib": lib, "np": np, "x": x, "y": y, "out": out, "steps": itertools.count()}
    rows = [_pair("NumPy", name, f"lib.{call}", f"np.{call}", names) for name, call in ADDS.items()]
    counted, fixed = "lib.stepped(x, next(steps))", "lib.stepped(x, next(steps) and 1)"
    step = _pair("NumPy", "a step counter that `requires` reads", counted, fixed, names)
    cycles = (_cycling(lib.last, count) for count in (500, 2000, 100_000))
    return [*rows, step._replace(peer_name="one step"), *cycles]


def tiny_kernels_with_torch(setup: Setup) -> list[Row]:
    torch = arrays.needed_torch(setup)
    bundle = build_bundle(setup.folder / "project", gpu(0).architecture if setup.is_gpu else "host")
    lib = kernmill_runtime.load(bundle)
    length, device = (1024, "cuda") if setup.is_gpu else (16, "cpu")
    x, y, out, w = (torch.randn(length, device=device) for _ in range(4))
    assert torch.equal(lib.add(x, y), x + y)
    names = {"lib": lib, "op": lib.add.torch_op(), "torch": torch, "x": x, "y": y, "out": out}
    names |= {"w": w.requires_grad_()}
    pair = functools.partial(_pair, names=names, wait="torch.cuda.synchronize()" * setup.is_gpu)
    rows = [pair("torch", name, f"lib.{call}", f"torch.{call}") for name, call in ADDS.items()]
    if setup.is_gpu:
        (cubin,) = bundle.glob(f"add/{lib.add.explain(x, y).variant}.*.cubin")
        values = *(each.data_ptr() for each in (x, y, out.zero_())), length, 0, 0
        bare = launch_sampler(setup, cubin, values, GPU_CALLS, torch.cuda.synchronize)
        bare()
        assert torch.equal(out, x + y)
        rows.append(rows[0]._replace(peer_name="cuLaunchKernel", peer=bare))
    return [
        *rows,
        pair("torch", "add, recorded by autograd", "lib.add(x, w)", "torch.add(x, w)"),
        pair("torch_op", "add", "op(x, y)", "torch.add(x, y)"),
        pair("torch.ops", "add", "torch.ops.kernmill.add(x, y)", "torch.add(x, y)"),
    ]


def _first_call(setup: Setup) -> Row:
    script = FIRST_CALL.format(setup=ON_A_GPU if setup.is_gpu else ON_THE_CPU)
    command = [sys.executable, "-c", script, str(setup.library_bundle())]
    interface, rounds = ("torch", 1) if setup.is_gpu else ("NumPy", 5)
    label = "load, and the first matmul"
    return Row(interface, label, lambda: float(subprocess.check_output(command)), rounds=rounds)


def _attention_on_views(lib: kernmill_runtime.Library, framework: arrays.Framework) -> Row:
    torch, attention = arrays.needed("torch"), arrays.needed("torch.nn.attention")
    qkv = torch.randn(4, 2048, 3, 16, 128, device="cuda", dtype=torch.bfloat16)
    q, k, v = (each.transpose(1, 2) for each in qkv.unbind(2))

    def cudnn(q: Any, k: Any) -> Any:
        with attention.sdpa_kernel(attention.SDPBackend.CUDNN_ATTENTION):
            return torch.nn.functional.scaled_dot_product_attention(q, k, v)

    def ours(q: Any, k: Any) -> Any:
        return lib.attention(q, k, v)

    torch.testing.assert_close(ours(q, k), cudnn(q, k), atol=1e-2, rtol=1e-2)
    batches = itertools.repeat([(q, k)] * 10)
    own, peer = (batch_sampler(each, batches, framework.wait) for each in (ours, cudnn))
    return Row("torch", "attention on q, k and v sliced from one tensor", own, "cuDNN", peer)


def views(setup: Setup) -> list[Row]:
    lib = kernmill_runtime.load(setup.library_bundle())
    framework = arrays.of_torch(setup) if setup.is_gpu else arrays.of_numpy(setup)
    size, rows = 2048 if setup.is_gpu else 256, []
    wide, b = framework.matrix(2 * size, 2 * size), framework.matrix(size, size)
    for call, a in {
        "matmul of a slice of columns": wide[:, size:],
        "matmul of [batch, tokens, k]": framework.matrix(2 * size, size).reshape(8, -1, size),
    }.items():
        functions = lib.matmul, framework.matmul
        own, wanted = (framework.to_numpy(each(a, b)).astype("float32") for each in functions)
        assert np.linalg.norm(own - wanted) < 2e-3 * np.linalg.norm(wanted)
        batches = itertools.repeat([(a, b)] * 10)
        ours, peer = (batch_sampler(each, batches, framework.wait) for each in functions)
        rows.append(Row("torch" if setup.is_gpu else "NumPy", call, ours, framework.name, peer))
    if setup.is_gpu and "attention" in lib:
        rows.append(_attention_on_views(lib, framework))
    return [*rows, _first_call(setup)]
