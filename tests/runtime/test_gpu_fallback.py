"""PTX where no cubin loads. These need an H100, and a Triton whose PTX its driver takes."""

import hashlib
import json
import re

import pytest

import kernmill_runtime
from calling import write_manifest
from kernmill_runtime import DeviceError
from needs import has_gpu

pytestmark = pytest.mark.skipif(not has_gpu(), reason="needs a GPU of the sm_90 family")


@pytest.fixture
def x():
    return pytest.importorskip("torch").ones(1000, device="cuda")


def rewrite(project, suffix, change):
    """Changes the bundle's files of one kind, and their digests with them."""
    manifest = project / "generated/bundle/manifest.json"
    text = manifest.read_text()
    for path in manifest.parent.glob(f"*/*{suffix}"):
        old = path.read_bytes()
        path.write_bytes(change(old))
        text = text.replace(*(hashlib.sha256(b).hexdigest() for b in (old, path.read_bytes())))
    write_manifest(manifest, json.loads(text))


def test_an_older_targets_ptx_runs(project, x):
    project.triton_kernel(targets="sm_80")
    project.run()
    double = project.load().double
    assert [double(x).sum() for _ in range(2)] == [2000, 2000]
    assert "would run from its PTX (evidence: interpreted)" in str(double.explain(x))


def test_a_cubin_is_preferred_and_ptx_follows_it(project, x):
    project.triton_kernel(targets="[sm_80, sm_90]")
    project.run()
    explanation = project.load().double.explain(x)
    assert (explanation.is_ptx, explanation.evidence) == (False, "device")
    other = next(project.root.glob("generated/double/*sm_80/kernel.cubin")).read_bytes()
    rewrite(project, ".cubin", lambda _: other)
    double = project.load().double
    assert double(x).sum() == 2000
    assert double.explain(x).is_ptx
    with pytest.raises(DeviceError, match="refuses its cubin"):
        project.load(require="device").double(x)
    rewrite(project, ".ptx", lambda ptx: re.sub(rb"\.version \S+", b".version 99.0", ptx))
    with pytest.raises(DeviceError) as caught:
        project.load().double(x)
    for part in ("has sm_80 with PTX, sm_90a with PTX", "driver for CUDA", "PTX 99.0", "newer"):
        assert part in str(caught.value)


def test_a_bundle_for_a_later_gpu_says_what_is_needed(project, x):
    project.triton_kernel(targets="sm_100")
    project.run()
    with pytest.raises(kernmill_runtime.KernmillError, match=r"has sm_100.*targets=sm_90"):
        project.load().double(x)
