"""The runtime in someone else's process."""

import concurrent.futures
import json
import os
import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest

import kernmill_runtime
from kernmill_runtime import features
from kernmill_runtime.native import extension
from needs import needs_x86
from support import CHECKOUT, REAL_CC, run_python, wait_for
from temp_project import Project

needs_extension = pytest.mark.skipif(not extension, reason="the C extension is not built")


def test_a_long_call_releases_the_gil_even_after_brief_ones(calls_bundle, call_path):
    await_flag = kernmill_runtime.load(calls_bundle).await_flag
    flags = np.zeros(2, np.int32)
    for _ in range(100):
        await_flag(0, flags)
    flags[0] = 0
    waiter = threading.Thread(target=await_flag, args=(20, flags))
    waiter.start()
    wait_for(lambda: flags[0])
    flags[1] = 1
    waiter.join()
    assert flags[0] == 2


@pytest.mark.slow
def test_many_threads_with_many_shapes(calls_bundle, call_path):
    lib, memory = kernmill_runtime.load(calls_bundle), np.arange(5000, dtype=np.int32)
    lengths = np.random.default_rng(0).integers(1, 5000, 4000)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        totals = list(pool.map(lambda n: lib.total(memory[:n]), lengths))
    assert totals == (lengths * (lengths - 1) // 2).tolist()


def test_everything_works_where_the_extension_is_missing(calls_bundle):
    script = """
        import sys
        sys.modules["kernmill_runtime._native"] = None
        import inspect, numpy, kernmill_runtime
        total = kernmill_runtime.load(sys.argv[1]).total
        print([int(total(x=numpy.ones(40, "i4"))) for _ in range(2)], inspect.signature(total))
        print({"jax", "torch", "cupy", "ml_dtypes"} & set(sys.modules))
    """
    assert run_python(script, calls_bundle).stdout == "[40, 40] (x, *, out=None)\nset()\n"


def test_an_openmp_kernel_returns_in_a_forked_child(project):
    text = "{{ signature }} {\n#pragma omp parallel for num_threads(4)\n"
    text += "for (int64_t i = 0; i < n; i++) out[i] = 2 * x[i];\n}\n"
    project.kernel(text=text, keys="openmp: true")
    if "omp" in project.run(succeeds=None) and project.report()[0]["status"] != "ok":
        pytest.skip("the C compiler has no OpenMP")
    script = """
        import os, signal, sys, numpy, kernmill_runtime
        double, x = kernmill_runtime.load(sys.argv[1]).double, numpy.ones(999, "f4")
        for _ in range(2):
            double(x)
            if os.fork() == 0:
                signal.alarm(20)
                os._exit(int(double(x).sum() != 1998))
            print(os.wait()[1], double(x).sum())
    """
    assert run_python(script, project / "generated/bundle").stdout == "0 1998.0\n" * 2


@pytest.mark.slow
def test_bundles_with_equal_symbols_coexist_and_a_rebuilt_one_loads(project, tmp_path):
    def build(place, factor):
        text = f'__attribute__((visibility("default"))) float factor = {factor};\n'
        text += "{{ signature }} { for (int64_t i = 0; i < n; i++) out[i] = factor * x[i]; }"
        place.kernel(text=text, wanted=f"{factor} * x")
        place.run()
        lib = place.load()
        lib.double(np.ones(1, "f"))
        return lib

    other = Project(tmp_path / "other", project.cache)
    libs = [build(project, 2), build(other, 3), build(project, 4)]
    assert [lib.double(np.ones(2, "f"))[0] for lib in libs] == [2, 3, 4]


@needs_x86
@needs_extension
def test_cpuid_agrees_with_linux():
    assert features.features_by_cpuid() == features.features_by_linux()


@pytest.mark.slow
@needs_x86
@needs_extension
@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-user")
def test_an_older_cpu_gets_an_older_binary_or_an_error(project):
    project.kernel(keys="targets: [x86-64-v2, x86-64-v3, x86-64-v4]")
    project.kernel("modern", keys="targets: x86-64-v4")
    project.run()
    script = """
        import sys, numpy, kernmill_runtime
        lib, x = kernmill_runtime.load(sys.argv[1]), numpy.ones(99, "f4")
        print(lib.double.explain(x).variant, lib.double(x).sum())
        try:
            lib.modern(x)
        except kernmill_runtime.KernmillError as error:
            print(error)
    """
    older = ("qemu-x86_64", "-cpu", "Haswell")  # it has AVX2, and no AVX-512
    output = run_python(script, project / "generated/bundle", prefix=older).stdout
    assert "main-x86-64-v3 198.0" in output
    assert "the bundle has linux+x86-64-v4" in output
    assert "targets=x86-64-v3" in output


@needs_x86
@pytest.mark.skipif(sys.platform != "linux", reason="its binaries are for Linux")
def test_a_released_bundle_with_a_table_a_workspace_and_a_cubin_still_works(call_path):
    folder = CHECKOUT / "tests/released/bundle-3-merged"
    assert json.loads((folder / "manifest.json").read_text())["format"] == 3
    lib, x = kernmill_runtime.load(folder), np.arange(4.0)
    for _ in range(2):
        assert lib.axpy(x, x, 2).tolist() == [0, 3, 6, 9]
        assert lib.total(np.arange(100, dtype="int32")) == 4950
    assert lib.axpy.explain(x, x).tuned_on.startswith("AMD EPYC")
    assert "Built for sm_90" in lib.copy.__doc__


@needs_x86
@pytest.mark.skipif(sys.platform != "linux", reason="its binaries are for Linux")
def test_a_bundle_of_format_3_still_works(call_path):
    folder = CHECKOUT / "tests/released/bundle-3"
    assert json.loads((folder / "manifest.json").read_text())["format"] == 3
    rescale, x = kernmill_runtime.load(folder).rescale, np.float32([[1, -2]])
    for _ in range(2):
        assert rescale(x, 3).tolist() == [[3, -6]]
        assert rescale(x, bias=x[0], activation="relu").tolist() == [[2, 0]]
    with pytest.raises(kernmill_runtime.ArgumentValueError, match="pairs < 1000"):
        rescale(np.ones((1, 2000), "f"))


@pytest.mark.slow
def test_the_extension_under_address_sanitizer(project, tmp_path):
    """STRESS_ROUNDS makes it longer."""
    hook = pytest.importorskip("hatch_build")
    asking = [REAL_CC, "-print-file-name=libasan.so"]
    sanitizer = subprocess.check_output(asking, text=True).strip()
    if not os.path.isfile(sanitizer):
        pytest.skip("the C compiler has no libasan.so")
    shutil.copytree(CHECKOUT / "runtime/kernmill_runtime", tmp_path / "kernmill_runtime")
    flags = ["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-Werror"]
    try:
        hook.compile_extension(tmp_path / hook.EXTENSION, flags)
    except subprocess.CalledProcessError as error:
        if "Python.h" in error.stderr:
            pytest.skip("Python's headers are not installed")
        raise
    environment = os.environ | {
        "LD_PRELOAD": sanitizer,
        # Python frees little at its exit, so the script counts. Stacks of allocations are dear.
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0",
        "PYTHONMALLOC": "malloc",
        "PYTHONPATH": str(tmp_path),
        "KERNMILL_NO_EXTENSION": "0",
    }
    rounds = os.environ.get("STRESS_ROUNDS", "3")
    references = ""
    for name in ("calls", "views"):
        project.copy_in(CHECKOUT / "tests/projects" / name)
        references += (project / "kernels/references.py").read_text()
    (project / "kernels/references.py").write_text(references)
    project.run()
    bundle = project / "generated/bundle"
    command = [sys.executable, CHECKOUT / "tests/helpers/stress.py", bundle, rounds]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    assert str(tmp_path) in done.stdout


def test_a_fork_while_another_thread_is_in_a_call(calls_bundle):
    """The other thread is stopped at each line where it might hold a lock, and then the main thread
    forks, or tries to for a moment."""
    script = """
        import os, signal, sys, threading, queue, numpy, kernmill_runtime
        lib, x = kernmill_runtime.load(sys.argv[1], counters=True), numpy.ones(3, "i4")
        stops, forked, seen = queue.Queue(), threading.Semaphore(0), set()
        def stop_at_new_callers(frame, event, argument):
            caller = frame.f_back.f_code
            may_hold_a_lock = caller.co_name in ("__get__", "runner", "_find_and_load_unlocked")
            place = frame.f_code, caller, str(frame.f_locals.get("name"))
            if may_hold_a_lock and place not in seen:
                seen.add(place)
                stops.put(True)
                forked.acquire(timeout=0.05)
        def work():
            sys.settrace(stop_at_new_callers)
            lib.total(x)
            stops.put(False)
        threading.Thread(target=work).start()
        statuses = []
        while stops.get():
            if (child := os.fork()) == 0:
                signal.alarm(20)
                os._exit(int(lib.total(x) != 3))
            statuses.append(os.waitpid(child, 0)[1])
            forked.release()
            assert not statuses[-1]
        print(len(statuses))
    """
    assert int(run_python(script, calls_bundle).stdout) > 5
