"""OpenMP kernels after a fork and under a CPU quota: from Python, from wheels and from C."""

import importlib.util
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from namespaces import with_cgroups
from support import CHECKOUT, REAL_CC, run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
THREE_THREADS = {"OMP_NUM_THREADS": "3", "OMP_WAIT_POLICY": "passive"}

TEAM = """\
#include <omp.h>
/* Doubles x, but answers 12345 with the size of its team. */
{{ signature }} {
#pragma omp parallel for
    for (int64_t i = 0; i < n; i++)
        out[i] = x[i] == 12345 ? omp_get_num_threads() : 2 * x[i];
}
"""
# The steps of programs/forking.c, for Python. `b` loads the bundle, and `1` and `2` import a
# wheel; `k` then calls each of those twice, so that the extension replays the second call.
STEPS = """
import ctypes, importlib, os, signal, sys, threading, numpy
x, kernels, settings = numpy.float32([12345]), [], []
def openmp():
    return ctypes.CDLL("libgomp.so.1", os.RTLD_GLOBAL)
def take_steps(steps):
    for place, step in enumerate(steps):
        signal.alarm(30)
        if step == "b":
            kernels.append(importlib.import_module("kernmill_runtime").load(sys.argv[2]).team)
        if step in "12":
            kernels.append(importlib.import_module(["one", "two"][int(step) - 1]).team)
        if step == "k":
            print(*{int(kernel(x)[0]) for kernel in kernels * 2}, flush=True)
        if step == "m":
            print(openmp().omp_get_max_threads(), flush=True)
        if step == "8":
            openmp().omp_set_num_threads(8)
        if step == "o":
            openmp().GOMP_parallel(ctypes.CDLL(None).usleep, None, 0, 0)
        if step == "n":
            print(len(os.listdir("/proc/self/task")), flush=True)
        if step == "f" and os.fork():
            os._exit(os.wait()[1] != 0)
        if step == "t":
            return threading.Thread(target=take_steps, args=[steps[place + 1 :]]).start()
    os._exit(0)
take_steps(sys.argv[1])
threading.Event().wait()
"""


@pytest.fixture(scope="module")
def built(shared_project):
    """A bundle, its C library and a program, and the wheels `one` and `two` under site/."""
    project = shared_project
    project.kernel("team", TEAM, keys="openmp: true")
    if "omp" in project.run(succeeds=None).lower() and project.report()[0]["status"] != "ok":
        pytest.skip("the C compiler has no OpenMP")
    if b"libgomp" not in next(project.root.glob("generated/bundle/*/*.so")).read_bytes():
        pytest.skip("needs GNU's OpenMP library")
    project.run("wheel", "name=one")
    zipfile.ZipFile(next(project.root.glob("generated/dist/*"))).extractall(project / "site")
    shutil.copytree(project / "site/one", project / "site/two")
    project.run("clib", "name=one", env={"CFLAGS": "-Wall -Wextra -Werror"})
    clib, source = project / "generated/clib", CHECKOUT / "tests/helpers/forking.c"
    linking = [clib / "lib/libone.a", "-fopenmp", "-lm", "-ldl", "-o", project / "forking"]
    subprocess.run([REAL_CC, source, f"-I{clib}/include", *linking], check=True)
    return project


@pytest.fixture(autouse=True)
def no_chosen_thread_count(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")


def take_steps(built, way, steps, env=None, prefix=()):
    """Returns the numbers that they print."""
    env = {"PYTHONPATH": str(built / "site"), **(env or {})}
    if way == "C":
        command = [*prefix, built / "forking", steps]
        output = subprocess.check_output(command, env=os.environ | env, text=True)
    else:
        env["KERNMILL_NO_EXTENSION"] = "1" if way == "ctypes" else "0"
        output = run_python(STEPS, steps, built / "generated/bundle", env=env, prefix=prefix).stdout
    return [int(word) for word in output.split()]


each_way = pytest.mark.parametrize("way", ["extension", "ctypes", "C"])


@pytest.mark.slow
@each_way
@pytest.mark.parametrize("steps", ["bkfkfk", "obkfk", "bktkfk", "bktfk", "obfkfk", "ofbkfk"])
def test_a_forked_child_gets_its_whole_team(built, way, steps):
    assert take_steps(built, way, steps, THREE_THREADS) == [3] * steps.count("k")


@pytest.mark.slow
@pytest.mark.parametrize("steps", ["o1kfk", "1kokfk", "1ko2kfk", "o12bkfk", "o1kf2kfk", "of12kfk"])
def test_wheels_fork_in_any_order_beside_a_global_openmp_library(built, steps):
    assert take_steps(built, "extension", steps, THREE_THREADS) == [3] * steps.count("k")


@pytest.mark.parametrize("steps", ["obfkn", "fobkn"])
def test_a_child_keeps_its_threads_between_calls_if_it_inherited_no_pool(built, steps):
    assert take_steps(built, "extension", steps, THREE_THREADS) == [3, 3]


@each_way
def test_a_fork_with_a_libgomp_that_cannot_pause(built, way, tmp_path):
    path = subprocess.check_output([REAL_CC, "-print-file-name=libgomp.so.1"], text=True).strip()
    older = Path(path).read_bytes().replace(b"omp_pause_resource_all", b"omp_never_resource_all")
    (tmp_path / "libgomp.so.1").write_bytes(older)
    env = THREE_THREADS | {"LD_LIBRARY_PATH": str(tmp_path)}
    assert take_steps(built, way, "bkfkfk", env) == [3, 3, 3]


@pytest.mark.slow
@needs_torch
def test_a_wheel_in_the_workers_of_a_program_that_imported_torch_first(built):
    script = """
        import multiprocessing, signal, numpy, torch, one
        def team(_):
            signal.alarm(30)
            return int(one.team(numpy.float32([12345]))[0])
        signal.alarm(100)
        torch.set_num_threads(3)
        for _ in range(2):  # before the kernel's first call in this process, and after it
            torch.ones(1 << 20).exp()
            with multiprocessing.get_context("fork").Pool(1) as pool:
                print(pool.map_async(team, [0]).get(40))
            torch.ones(1 << 20).exp()
            loader = torch.utils.data.DataLoader([0], num_workers=1, collate_fn=team, timeout=40)
            print(list(loader), team(0), torch.get_num_threads())
    """
    output = run_python(script, env={"PYTHONPATH": str(built / "site")}).stdout
    assert output == "[3]\n[1] 3 3\n" * 2  # a DataLoader's worker asks OpenMP for one thread


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100_000}


# The lines of /proc/self/cgroup, the files in /sys/fs/cgroup, and the cores that they allow.
GROUPS = {
    "v2 container": ("0::/", {"cpu.max": "200000 100000"}, 2),
    "v2 fraction": ("0::/", {"cpu.max": "125000 50000"}, 3),
    "v2 under one core": ("0::/", {"cpu.max": "10000 100000"}, 1),
    "v2 parent is tighter": (
        "0::/pods/a b:c/job",
        {"pods/cpu.max": "300000 100000", "pods/a b:c/job/cpu.max": "500000 100000"},
        3,
    ),
    "v2 another group": (
        "0::/mine/job",
        {"mine/job/cpu.max": "max 100000", "job/cpu.max": "100000 100000"},
        None,
    ),
    "v2 outside its namespace": ("0::/../../other", {"cpu.max": "200000 100000"}, 2),
    "v1 subtree": (
        "4:cpuset:/x\n3:cpu,cpuacct:/docker/1f/job\n0::/",
        version_1("cpu,cpuacct", 400_000) | version_1("cpu,cpuacct/job", 200_000),
        2,
    ),
    "v1 parent": ("1:cpu:/a/b", version_1("cpu/a", 300_000) | version_1("cpu/a/b", -1), 3),
    "v1 another controller": ("2:cpuacct:/a\n1:cpu:/", version_1("cpu/a", 100_000), None),
    "nonsense": ("what\n0::/", {"cpu.max": "100000 0", "unified/cpu.max": "x y z"}, None),
}


@pytest.mark.slow
@pytest.mark.parametrize("way", ["extension", "C"])
@pytest.mark.parametrize(("membership", "files", "cores"), GROUPS.values(), ids=GROUPS)
def test_the_tightest_quota_limits_a_team(built, tmp_path, way, membership, files, cores):
    prefix = with_cgroups(tmp_path, membership, files)
    assert take_steps(built, way, "8bkm", prefix=prefix) == [cores or 8, 8]


@pytest.fixture
def one_core(tmp_path):
    if CORES < 2:
        pytest.skip("needs two cores")
    return with_cgroups(tmp_path, "0::/", {"cpu.max": "100000 100000"})


@each_way
def test_a_quota_holds_in_each_thread_and_child_and_for_kernels_alone(built, way, one_core):
    assert take_steps(built, way, "bkmtkmfkm", prefix=one_core) == [1, CORES] * 3
    assert take_steps(built, way, "ofbkm", {"OMP_NUM_THREADS": ""}, one_core) == [1, CORES]


@each_way
def test_a_chosen_thread_count_wins_over_the_quota(built, way, one_core):
    assert take_steps(built, way, "bk", THREE_THREADS, one_core) == [3]


def test_a_quota_holds_for_wheels_whichever_library_they_reach(built, one_core):
    assert take_steps(built, "extension", "1ko2km", prefix=one_core) == [1, 1, CORES]


def test_a_call_under_a_quota_is_still_replayed(built, one_core):
    script = """
        import sys, numpy, kernmill_runtime
        team, x = kernmill_runtime.load(sys.argv[1]).team, numpy.float32([12345, 4])
        team(x)
        if kernmill_runtime.native.extension:
            team._call = None
        print(team(x).tolist())
    """
    output = run_python(script, built / "generated/bundle", prefix=one_core).stdout
    assert output == "[1.0, 8.0]\n"


def test_a_build_and_its_workers_keep_to_the_quota(project, one_core):
    script = "import sys; from kernmill.util.machine import at_once\n"
    script += "print(at_once(), 'kernmill_runtime' in sys.modules)"
    assert run_python(script, prefix=one_core).stdout == "2 False\n"
    project.kernel(wanted="(1 + int(__import__('os').environ['OMP_NUM_THREADS'])) * x")
    command = [*one_core, sys.executable, "-m", "kernmill"]
    subprocess.run(command, cwd=project.root, env=project.env, check=True)
