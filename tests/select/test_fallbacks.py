"""A variant that takes more calls still ships where only compiling shows that it does."""

import json

import pytest

from needs import needs_triton
from support import NO_GPU
from temp_project import DOUBLE_TRITON

NARROW_OR_WIDE = """\
void double_main(const float *x, float *out, {{ "int" if bits == 32 else "long" }} n) {
    for (long i = 0; i < n; i++)
        out[i] = 2 * x[i];
    for (volatile int spin = 0; spin < {{ (bits - 32) * 3000 }}; spin++) {}
}
"""


def shipped(project):
    manifest = json.loads((project / "generated/bundle/manifest.json").read_text())
    return sorted(each["id"].split("-")[1] for each in manifest["kernels"]["double"]["variants"])


@pytest.mark.slow
def test_a_prototype_with_long_ships_beside_one_with_int(project):
    project.kernel(text=NARROW_OR_WIDE, top="build: tuned", keys="tunables: {bits: [32, 64, 256]}")
    project.run()
    assert shipped(project) == ["bits32", "bits64"]
    project.edit("configs/double.yaml", "build: tuned", "shapes: {n: 16}")
    project.run("tune")
    assert shipped(project) == ["bits32", "bits64"]


@pytest.mark.slow
@pytest.mark.parametrize(("bits", "guard"), [("[64, 32]", ""), ("[32, 64]", "guard: n < 9999")])
def test_nothing_more_is_compiled_where_the_fallback_takes_every_call(project, bits, guard):
    keys = f"tunables: {{bits: {bits}}}\n{guard}"
    project.kernel(text=NARROW_OR_WIDE, top="build: tuned", keys=keys)
    project.run()
    assert len(project.report()) == 1


@pytest.mark.slow
@needs_triton
def test_triton_with_wide_indices_ships_beside_narrow_ones(project):
    text = DOUBLE_TRITON.replace(" n, BLOCK", " n: tl.int64, WIDE: tl.constexpr, BLOCK")
    first = "(tl.program_id(0).to(tl.int64) if WIDE else tl.program_id(0))"
    text = text.replace("tl.program_id(0)", first)
    project.triton_kernel(text, top="build: tuned", tunables="{WIDE: [0, 1], BLOCK: 256}")
    project.run(env=NO_GPU)
    manifest = (project / "generated/bundle/manifest.json").read_text()
    assert "WIDE0" in manifest and "WIDE1-sm_90-unhinted" in manifest
