"""What Python and the C library ask of a driver that only records, and how they take its limits.

Each script has a process of its own, since a process has one driver.
"""

import json
import re
import textwrap

import pytest

from c_library_build import library_of
from cuda_kernels import KERNEL, WAIT
from kernmill.backends.cuda_versions import cuda_versions
from needs import needs_nvrtc, needs_triton
from support import CHECKOUT, NO_GPU, run_python

pytestmark = [needs_nvrtc, needs_triton]

START = """
import ctypes, gc, sys
import c_library, kernmill_runtime
from kernmill_runtime import cuda
from kernmill_runtime.device import BareTensor

recorder, in_c = c_library.Recorder(CAPABILITY), ctypes.CDLL(sys.argv[2])
in_c.mine_last_error.restype = ctypes.c_char_p

def setting(name):
    return ctypes.c_int.in_dll(recorder._driver, name)

def from_python(name, n):
    x, out = (BareTensor(address, "float32", (n,), cuda.gpu(0)) for address in (1 << 40, 2 << 40))
    try:
        kernmill_runtime.load(sys.argv[1])[name](x, out=out)
    except kernmill_runtime.KernmillError as error:
        return str(error)
    return recorder.effects(None)[-1][0].decode()

def from_c(name, n):
    if in_c[f"mine_{name}_cuda"](*map(ctypes.c_int64, (1 << 40, 2 << 40, n, 0))):
        return in_c.mine_last_error().decode()
    return recorder.effects(None)[-1][0].decode()

def both(name, n=4096):
    return from_python(name, n), from_c(name, n)
"""


@pytest.fixture(scope="module")
def script(shared_project, tmp_path_factory):
    project, keys = shared_project, "targets: sm_90\nblock: 256\n"
    project.kernel("early", KERNEL.replace("BODY", WAIT), "main.cu.j2", keys=f"{keys}grid: 16")
    keys += "grid: 16\ntunables: {blocks: [16, 2]}\ncluster: blocks"
    project.kernel("clustered", KERNEL.replace("BODY", ""), "main.cu.j2", keys=keys)
    project.triton_kernel(name="together", tunables="{BLOCK: 256, launch_cooperative_grid: true}")
    project.run(env=NO_GPU)
    bundle = project / "generated/bundle"
    library = library_of(bundle, tmp_path_factory.mktemp("c"))

    def script(text, capability=90, bundle=bundle):
        whole = START.replace("CAPABILITY", str(capability)) + textwrap.dedent(text)
        return run_python(
            whole, bundle, library, env={"PYTHONPATH": str(CHECKOUT / "tests/helpers")}
        )

    script.bundle = bundle
    return script


def test_a_cluster_that_does_not_fit_gives_way_to_the_next_variant(script):
    script("""
        assert all("cluster 16," in each for each in both("clustered"))
        setting("largest_cluster").value = 8
        assert all("cluster 2," in each for each in both("clustered"))
        setting("largest_cluster").value = 1
        assert all("no room for a cluster of 2" in each for each in both("clustered"))
    """)


def test_a_cooperative_launch_is_one_and_must_fit(script):
    script("""
        assert all("cooperative 1" in each for each in both("together", 264 * 256))
        assert all("has room for 264" in each for each in both("together", 265 * 256))
    """)


@pytest.mark.slow
def test_only_checked_machine_code_starts_early(script, tmp_path):
    script('assert all("early 1" in each for each in both("early"))')
    from_ptx = """
        setting("driver_version").value = 99000
        assert all("16,1,1 256,1,1" in each and "early" not in each for each in both("early"))
    """
    script(from_ptx, capability=100)
    manifest = json.loads((script.bundle / "manifest.json").read_text())
    (tmp_path / "early").symlink_to(script.bundle / "early")
    released = {"format": 3, "kernels": manifest["kernels"]}
    (tmp_path / "manifest.json").write_text(json.dumps(released))
    script('assert from_python("early", 4096).endswith("16,1,1 256,1,1 0")', bundle=tmp_path)


def test_an_old_driver_is_named(script):
    printed = script('setting("driver_version").value = 11080; print(both("early"))').stdout
    cause = r"needs a driver for CUDA 1\d\.0.* or later, and this one is for CUDA 11\.8"
    assert all(re.search(cause, each) for each in printed.split("', "))


def test_reloading_a_bundle_leaks_no_binary(script):
    script("""
        for _ in range(5):
            from_python("early", 4096)
            gc.collect()
        assert setting("libraries").value == 1
    """)


@pytest.mark.parametrize(
    ("release", "isa", "wanted"),
    [
        ("13.5", "9.5", ("13.0", "13.5")),
        ("13.0", "8.0", ("13.0", "12.0")),
        ("12.9", "8.8", ("12.0", "12.9")),
        (None, "8.4", ("12.0", "12.4")),
        (None, "7.8", ("12.0", "12.0")),
    ],
)
def test_the_driver_that_a_binary_needs(release, isa, wanted):
    cubin = f"Cuda compilation tools, release {release}, V".encode()
    assert tuple(cuda_versions(cubin, f"//\n.version {isa}\n").values()) == wanted
