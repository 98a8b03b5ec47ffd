"""Every broken kernel of the gallery is caught for the right reason, and no twin is."""

import re

import pytest

from needs import has_gpu, needs_triton
from support import CHECKOUT

GALLERY = CHECKOUT / "tests/projects/gallery"
IN_C = {
    "missed_tail": r"in (the last element|.* the last tile for tile=16)(.|\n)*never written",
    "exact_tile": r"\(n=48, .* elements of out are wrong",
    "writes_past_end": r"wrote 1 element\(s\) past the end of out",
    "reads_past_end": r"guard page after each tensor, the kernel crashed \(SIGSEGV\)",
    "reads_before_start": r"guard page before each tensor, the kernel crashed \(SIGSEGV\)",
    "guarded_tail": r"\(n=20003, .* are wrong",
    "second_path": r"\(n=24581, .* 1 of 24,581 elements of out are wrong",
    "negative_scalar": "which `requires: alpha >= 0` would exclude, .* are wrong",
    "forgets_beta": "alpha=0, beta=0.75, .* are wrong",
    "rounds_weights": r"are wrong(.|\n)*tolerance",
    "truncates_total": "over 96 calls with n=19, out is rounded towards zero",
    "narrow_row_start": r"left its tensors\na 32-bit offset overflows, perhaps `start = ",
    "changes_input": "changed its input x",
    "ignores_scalar": r"alpha=0\.\d+, .* are wrong",
    "short_mantissa": r"are wrong(.|\n)*tolerance",
    "assumes_alignment": r"crashed \(SIG(ILL|TRAP)\)",
    "keeps_state": r"two runs on the same inputs differ(.|\n)*atomic: true",
    "changes_rounding": "floating-point mode: rounding",
    "exits": "the kernel exited with status 0",
    "adds_to_output": r"got nan",
    "swapped_sizes": "are wrong",
    "last_row": "are wrong, in the last row\n",
    "drops_a_term": r"n=4099, .* are wrong",
    "no_maximum": r"(wide|large) values(.|\n)*got nan",
    "no_epsilon": "are wrong",
    "starts_at_zero": "got 0, wanted -",
    "loses_nan": r"special values(.|\n)*wanted nan",
    "narrow_sum": "are wrong",
    "narrow_index": "are wrong",
    "cancels_squares": "offset values",
    "skips_seams": r"element \d+ of x \w+, .* are wrong",
    "rounds_ties_away": "not rounded to even",
    "rounds_too_far": "is not the nearest bfloat16",
    "short_maximum": "large values.* are wrong",
    "tied_pieces": "tied values.* are wrong",
    "sampled_weights": "same addresses after a change to one element of b, .* are wrong",
    "skips_repeats": "same addresses after a change to .*x.* are wrong",
    "ignores_row_stride": "with x of shape .* with strides .* are wrong",
    "takes_another_stride": r"with strides \(.*(are wrong|crashed)",
    "writes_a_gap": r"wrote at offset \d+, in a gap between the elements of out",
    "unsigned_stride": r"with x of shape [^)]*\) with strides \([^)]*-\d+\)",
    "mistakes_zero_stride": r"y of shape [^)]*\) with strides \([^)]*\b0, ",
    "narrow_offset": r"with strides \([^)]*\d{8}",
    "ignores_column_stride": "are wrong",
    "swaps_leading_axes": r"x of shape \(([2-9]\d*, ){3}.* are wrong",
}
IN_TRITON = {
    "stores_contiguously": "out of shape .* with strides",
    "lost_update": r"race on element 0 of out\nprogram \d+ writes it at .*update.py.j2:16, and",
    "shared_slot": r"race on element [\d,]+ of slots\nprogram \((0, 1|1, 0)\) writes it",
    "unmasked_store": "past the end of out",
    "short_grid": "are wrong, in elements .* the last tile for BLOCK=256",
    "through_half": "are wrong",
    "stores_to_input": "changed its input y",
    "tf32": "are wrong",
    "ragged_depth": "are wrong",
    "unmasked_load": r"reads 1 element\(s\) past the end of x at .*load.py.j2:11|are wrong",
    "pads_with_zero": "are wrong",
    "missing_guard": "cols=1638[78], .* are wrong",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "causes"),
    [("host", IN_C), pytest.param("sm_90", IN_TRITON, marks=needs_triton)],
    ids=["c", "triton"],
)
def test_the_gallery(project, target, causes):
    project.copy_in(GALLERY)
    project.fail(f"targets={target}")
    rows = project.report()
    assert {row["implementation"] for row in rows} == causes.keys()
    evidence = "device" if target == "host" or has_gpu() else "interpreted"
    for row in rows:
        if has_gpu() and row["tunables"]["broken"] and "race on" in causes[row["implementation"]]:
            continue  # a GPU shows a race only by chance
        if row["tunables"]["broken"]:
            assert row["status"] == "failed", row
            assert re.search(causes[row["implementation"]], row["reason"]), row
        else:
            assert (row["status"], row["evidence"]) == ("ok", evidence), row
