"""Kernels of Liger-Kernel and flash-linear-attention build from their installed modules."""

import importlib.util

import pytest

from needs import needs_triton
from support import CHECKOUT, NO_GPU

EXAMPLE = CHECKOUT / "examples/packages"
KERNELS = {
    "liger_kernel": ["cross_entropy", "rms_norm", "rms_norm_backward", "rope", "swiglu"],
    "fla": ["chunk_cumsum", "l2_norm"],
}
# A further key for each implementation, which leaves it one or two variants and their twins.
FEWER = {
    "cross_entropy": "shapes: {m: 8, n: 1000}",
    "rms_norm": "shapes: {m: 8, n: 768}",
    "rms_norm_backward": "shapes: {m: 8, n: 768}",
    "rope": "shapes: {batch: 2, sl: 5, n_qh: 6, n_kh: 2, hd: 80}",
    "swiglu": "shapes: {m: 8, n: 3072}",
    "chunk_cumsum": "constraints: [num_warps == 4, BS == 64]",
    "l2_norm": "constraints: [num_warps < 4, BT == 32]",
}


def test_the_configs_are_short_and_keep_the_default_tolerance():
    texts = {path.stem: path.read_text() for path in EXAMPLE.glob("configs/*.yaml")}
    assert texts.keys() == {name for names in KERNELS.values() for name in names}
    for text in texts.values():
        assert len(text.splitlines()) <= 20 and "bfloat16" in text and "tolerance" not in text


@pytest.mark.slow
@needs_triton
@pytest.mark.parametrize("package", KERNELS)
def test_they_are_verified_without_a_gpu(project, package):
    if not (importlib.util.find_spec(package) and importlib.util.find_spec("torch")):
        pytest.skip(f"needs {package} and torch")
    project.write("kernels/references.py", (EXAMPLE / "kernels/references.py").read_text())
    for name in KERNELS[package]:
        text = (EXAMPLE / f"configs/{name}.yaml").read_text()
        text += f"    {FEWER[name]}\n"
        project.write(f"configs/{name}.yaml", text)
    project.run("-n", "1", env=NO_GPU)  # each further worker would import the package again
    rows = project.report()
    assert {row["kernel"] for row in rows} == {*KERNELS[package]}
    assert {(row["status"], row["evidence"]) for row in rows} == {("ok", "interpreted")}
    assert project.work(env=NO_GPU) == (0, 0)
