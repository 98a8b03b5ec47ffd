"""`bench` on a GPU. These need an H100, and torch or CuPy."""

import importlib.util
import json

import pytest

from needs import needs_gpu
from temp_project import DOUBLE_TRITON

pytestmark = needs_gpu

PEERS = """\
import time

def twice(x):
    return x + x

def slow_to_launch(x):
    deadline = time.perf_counter() + 500e-6
    while time.perf_counter() < deadline:
        pass
    return x + x

def waits_for_the_gpu(x):
    return x * (2 + 0 * float(x[0]))

def thrice(x):
    return 3 * x
"""
# 8 MiB would stay in L2 from one call to the next. 256 MiB takes far longer than a launch.
SHAPES = "shapes: [{n: 1048576}, {n: 67108864}]\n"
MEMORY_GBPS = 5000  # more than an H100's or an H200's memory delivers


def results(project):
    return json.loads((project / "generated/bench.json").read_text())["results"]


@pytest.mark.parametrize("framework", ["torch", "cupy"])
def test_the_device_is_timed_and_not_the_host(project, framework):
    if not importlib.util.find_spec(framework):
        pytest.skip(f"needs {framework}")
    if framework == "cupy":  # so that its arrays and events serve the kernel too
        project.write("hidden/torch.py", "raise ImportError('it is hidden')")
        paths = [str(project / "hidden"), project.env.get("PYTHONPATH")]
        project.env["PYTHONPATH"] = ":".join(filter(None, paths))
    names = ("twice", "slow_to_launch", "waits_for_the_gpu", "thrice")
    listed = ", ".join(f"peers.py:{name}" for name in names)
    peers = f"peers: {{numpy: numpy.negative, {framework}: [{listed}]}}"
    project.triton_kernel(top=SHAPES + peers, tunables="{BLOCK: 1024}")
    project.write("kernels/peers.py", PEERS)
    print(project.run("bench"))
    small, large = results(project)
    for row in (small, large):
        assert "NVIDIA" in row["device"]
        assert row["variant"].endswith("sm_90")
        assert [peer["status"] for peer in row["peers"]] == ["ok", "ok", "ok", "differs"]
        twice, slow_to_launch, *_ = row["peers"]
        assert 0.4 < twice["ratio"] < 2.5
        assert slow_to_launch["us"] < 2 * twice["us"]
    assert small["us"] < 30
    assert 1000 < large["gbps"] < MEMORY_GBPS


def test_narrow_types_updates_and_a_baseline(project):
    pytest.importorskip("torch")
    project.write(
        "configs/double.yaml",
        """\
        types: {T: [float16, bfloat16]}
        updates: {x: "T[n]"}
        reference: peers.py:twice
        shapes: [{n: 4194304}]
        peers: {torch: "peers.py:in_place"}
        implementations:
          main:
            backend: triton
            source: block.py
            targets: sm_90
            tunables: {BLOCK: 1024}
            grid: [cdiv(n, BLOCK)]
        """,
    )
    source = DOUBLE_TRITON.replace("x, out, n", "x, n").replace("out + lanes", "x + lanes")
    project.write("kernels/block.py", source)
    in_place = "def in_place(x):\n    assert x.is_cuda and x.abs().max() < 100\n    x *= 2\n"
    project.write("kernels/peers.py", f"{PEERS}\n{in_place}")
    print(project.run("bench"))
    rows = results(project)
    assert [row["types"]["T"] for row in rows] == ["float16", "bfloat16"]
    assert [row["peers"][0]["status"] for row in rows] == ["ok", "ok"]
    project.run("bench", "baseline=generated/bench.json", "slower=100%")
    project.edit("configs/double.yaml", "BLOCK: 1024", "BLOCK: 2")
    assert "has regressed" in project.fail("bench", "baseline=generated/bench.json", "slower=100%")
