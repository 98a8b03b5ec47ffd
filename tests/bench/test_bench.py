"""`bench` on the CPU. No test depends on a timing, but for a kernel that sleeps."""

import importlib.util
import json
import os
import subprocess
import sys

import numpy as np
import pytest

from kernmill.bench.baseline import Baseline
from kernmill.bench.frameworks import Torch
from kernmill.errors import BuildError
from kernmill.model.workloads import misfit, parse_workload
from kernmill_runtime.arrays import numpy_dtype
from kernmill_runtime.dtypes import DTYPES
from needs import needs_triton
from sample_config import read
from support import NO_GPU
from temp_project import DOUBLE_C

SHAPES = "shapes: [{n: 1000}, {n: 0}]\n"
SLEEPY_C = "#include <unistd.h>\n" + DOUBLE_C.replace(
    "for (", "if (n == 1000) usleep(20000);\nfor ("
)
COUNT_THREADS = "import os, numpy; print(len(os.listdir('/proc/self/task')))"
PEERS = """\
import os
import numpy as np

def by_name(n, x):
    assert x.dtype == np.float32 and x.shape == (n,) and 1 <= x.min() < x.max() < 2
    return x + x

def counts_threads(x):
    with open("threads", "w") as file:
        print(len(os.listdir("/proc/self/task")), file=file)
    return x + x

def for_integers(x):
    return x << 1

def short(x):
    return x[1:]
"""


def results(project):
    saved = json.loads((project / "generated/bench.json").read_text())
    assert saved["format"] == 1
    return saved["results"]


def test_a_kernel_beside_its_peers(project):
    ours = [f"peers.py:{name}" for name in ("by_name", "counts_threads", "for_integers", "short")]
    listed = ", ".join([*ours, "numpy.negative", "not_installed.double"])
    top = f"flops: 3 * n\ndata: {{x: {{range: [1, 2]}}}}\npeers: {{numpy: [{listed}]}}"
    project.kernel(top=SHAPES + top)
    project.write("kernels/peers.py", PEERS)
    output = project.run("bench", cold=True)  # a fork would put OpenBLAS's threads to an end
    (row,) = results(project)
    assert (row["kernel"], row["shape"], row["options"]) == ("double", {"n": 1000}, {})
    assert row["variant"] == project.load().double.explain(np.ones(1000, np.float32)).variant
    assert row["gflops"] == pytest.approx(3000 / row["us"] / 1e3, rel=1e-3)
    assert row["gbps"] == pytest.approx(8000 / row["us"] / 1e3, rel=1e-3)
    statuses = [peer["status"] for peer in row["peers"]]
    assert statuses == ["ok", "ok", "skipped", "differs", "differs", "skipped"]
    assert ["ratio" in peer for peer in row["peers"]] == [status == "ok" for status in statuses]
    first = row["peers"][0]
    assert first["ratio"] == pytest.approx(first["us"] / row["us"], rel=1e-2)
    (line,) = (line for line in output.splitlines() if line.endswith("x  peers.py:by_name"))
    assert all(unit in line for unit in ("+-", "FLOP/s", "GB/s"))
    assert "numpy.negative is NOT COMPARED: its out differs by 150%" in output
    assert "not_installed is not installed" in output
    alone = subprocess.check_output([sys.executable, "-c", COUNT_THREADS], env=project.env)
    assert int((project / "threads").read_text()) == int(alone)


@pytest.mark.slow
def test_updates_are_restored_and_a_broken_peer_fails_only_its_kernel(project):
    project.kernel(top=SHAPES + "peers: {numpy: [numpy.negativ, peers.py:broken]}")
    project.write(
        "configs/grow.yaml",
        """\
        inputs: {step: float32}
        outputs: {ones: "float32[m]"}
        updates: {x: "float32[n]"}
        reference: peers.py:reference
        data: {x: {range: [0, 1]}}
        shapes: [{m: 3, n: 5, step: 2}]
        peers: {numpy: "peers.py:in_place"}
        implementations: {loop: {backend: c, source: grow.c.j2}}
        """,
    )
    project.write(
        "kernels/grow.c.j2",
        """\
        {{ signature }} {
            for (int64_t i = 0; i < m; i++) ones[i] = 1;
            for (int64_t i = 0; i < n; i++) x[i] = x[i] > 1 ? *(volatile float *)8 : x[i] + step;
        }
        """,
    )
    project.write(
        "kernels/peers.py",
        """\
        import numpy as np
        def broken(x):
            return x.twice()
        def reference(step, x, m):
            return np.ones(m), x + step
        def in_place(step, x, m):
            assert step == 2 and x.max() < 1
            x += step
            return np.ones(m)
        """,
    )
    output = project.fail("bench")
    errors = output.partition("error: ")[2]
    assert errors.startswith("bench:double\n")
    assert "numpy.negativ failed: it does not exist; did you mean negative?" in errors
    assert "kernels/peers.py:3: AttributeError" in errors
    statuses = [[peer["status"] for peer in row["peers"]] for row in results(project)]
    assert statuses == [["failed", "failed"], ["ok"]]


@pytest.mark.slow
def test_shape_applies_where_it_fits(project):
    project.kernel(keys="guard: n % 7 != 0")
    project.kernel("rows", DOUBLE_C.replace("< n", "< m"), top="shapes: [{m: 5}]")
    project.edit("configs/rows.yaml", "[n]", "[m]")
    assert "rows: shape= does not apply" in project.run("bench", "shape=n:64")
    assert [row["shape"] for row in results(project)] == [{"n": 64}, {"m": 5}]
    output = project.fail("bench", "shape=n:8,m:8")
    assert "does not fit double: it has no size or scalar m" in output
    assert "does not fit rows: it has no size or scalar n" in output
    assert "a whole number above 0" in project.fail("bench:double", "shape=n:0")
    assert "n % 7 != 0" in project.fail("bench:double", "shape=n:14")
    assert "give shape=" in project.fail("bench:double")
    assert len(results(project)) == 2


def test_reading_a_shape():
    assert parse_workload("m:64, n:1e3,alpha:-0.5,up:true") == {
        "m": 64, "n": 1000, "alpha": -0.5, "up": 1,
    }  # fmt: skip
    for text, cause in {"": "as in", "64": "as in", "m:1,m:2": "twice"}.items():
        with pytest.raises(BuildError, match=cause):
            parse_workload(text)
    for word in ("nan", "many"):  # only an option takes a word
        assert (
            misfit(read(), parse_workload(f"h:{word},w:4")) == f"h must be a number, not '{word}'"
        )


@pytest.mark.slow
def test_a_regression_fails_and_leaves_its_baseline(project):
    project.kernel(top=SHAPES)
    project.kernel("other", top=SHAPES)
    own = ["baseline=generated/bench.json", "slower=2000%"]
    project.run("bench")
    assert "against the baseline's" in project.run("bench:double", *own)
    assert [row["kernel"] for row in results(project)] == ["double", "other"]
    saved = (project / "generated/bench.json").read_text()

    project.write("kernels/double/loop.c.j2", SLEEPY_C)
    output = project.fail("bench:double", *own)
    assert output.count("measuring again") == 2
    assert "error: bench:double\n    double n:1000 has regressed" in output
    assert "an earlier kernmill" not in output
    assert (project / "generated/bench.json").read_text() == saved

    project.write("earlier.json", saved.replace('"method": 2, ', ""))
    output = project.fail("bench:double", "baseline=earlier.json", "slower=2000%")
    assert "timed by an earlier kernmill" in output

    assert "matches nothing in this run: its shapes" in project.fail("bench", "shape=n:9", *own)
    project.write("elsewhere.json", saved.replace(results(project)[0]["device"], "Z80"))
    assert "it was timed on Z80" in project.fail("bench", "baseline=elsewhere.json")


ROW = {"kernel": "k", "device": "d", "types": {}, "options": {}, "shape": {}, "us": 100, "noise": 0}


def saved_run(folder, text):
    (folder / "saved.json").write_text(text)
    return str(folder / "saved.json")


def test_a_slowdown_must_pass_the_limit_and_the_noise(tmp_path):
    path = saved_run(tmp_path, json.dumps({"format": 1, "results": [ROW]}))

    def regressed(us, noise=0.0, slower=None):
        return Baseline(path, slower).compare(ROW | {"us": us, "noise": noise})["regressed"]

    assert [regressed(us) for us in (50, 109, 111)] == [False, False, True]
    assert [regressed(us, noise=0.1) for us in (119, 121)] == [False, True]
    assert [regressed(130, slower=text) for text in ("25%", "35")] == [True, False]
    for text in ("0.1", "-5%", "much", ""):
        with pytest.raises(BuildError, match="slower is a percentage"):
            Baseline(path, text)


def test_a_bad_baseline_is_named(tmp_path):
    damaged = ["", "[]", '{"format": 1}', '{"format": 1, "results": [3]}']
    changes = ({"us": 0}, {"us": "1"}, {"noise": None}, {"shape": [1]}, {"device": {}})
    damaged += [json.dumps({"format": 1, "results": [ROW | change]}) for change in changes]
    for text in damaged:
        with pytest.raises(BuildError, match=r"saved\.json is not a bench\.json, or is damaged"):
            Baseline(saved_run(tmp_path, text), None)
    with pytest.raises(BuildError, match="has format 2"):
        Baseline(saved_run(tmp_path, '{"format": 2}'), None)
    with pytest.raises(BuildError, match=r"cannot read baseline=.*No such file"):
        Baseline(str(tmp_path / "none"), None)


@pytest.mark.slow
@needs_triton
def test_a_kernel_that_cannot_run_here_is_noted(project):
    project.triton_kernel(top=SHAPES, targets="gfx942")
    output = project.fail("bench", env=NO_GPU)
    assert "nothing could be timed\n    double: this machine does not run gfx942" in output
    assert not os.path.exists(project / "generated/bench.json")


@pytest.mark.slow
def test_a_torch_peer_gets_tensors_or_is_skipped(project):
    project.kernel(top=SHAPES + 'peers: {torch: "peers.py:twice"}')
    project.write("kernels/peers.py", "import torch\ndef twice(x):\n    return torch.add(x, x)\n")
    output = project.run("bench")
    (peer,) = results(project)[0]["peers"]
    has_torch = importlib.util.find_spec("torch") is not None
    assert peer["status"] == ("ok" if has_torch else "skipped")
    assert ("torch is not installed" in output) != has_torch


def test_torch_takes_and_gives_every_dtype():
    pytest.importorskip("torch")
    torch = Torch(None)
    for name in {dtype.held_in for dtype in DTYPES.values()}:  # peers get int4 packed in uint8
        for values in (1, [[1, 0, 1], [0, 0, 1]]):
            tensor = torch.copy_in(np.array(values).astype(numpy_dtype(name)), 64)
            assert str(tensor.dtype) == f"torch.{name}"
            assert torch.copy_out(tensor).tolist() == values


@pytest.mark.slow
def test_a_variant_that_needs_a_wide_alignment_gets_it_in_every_copy(project):
    source = DOUBLE_C.replace(
        "for (", "if ({{ boundary }} == 4 && n == 1000) usleep(20000);\nfor ("
    )
    keys = "tunables: {boundary: [1024, 4]}\nguard: aligned(x, boundary)"
    project.kernel(text=f"#include <unistd.h>\n{source}", top=SHAPES, keys=keys)
    project.run("bench")
    (row,) = results(project)
    assert "boundary1024" in row["variant"]
    assert row["us"] < 10_000
