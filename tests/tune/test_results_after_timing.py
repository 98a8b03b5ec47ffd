"""A kernel that goes wrong only after many calls passes verification, so timing must catch it."""

import pytest

pytestmark = pytest.mark.slow

SHAPES = "shapes: [{n: 777}]"
# Both go wrong only if TIMED is set, since a busy machine times as few calls as a build verifies.
STOPS = """\
#include <stdlib.h>
{{ signature }} {
    static int calls;
    if (n == 777 && getenv("TIMED") && ++calls > 3) return;
    for (int64_t i = 0; i < n; i++) out[i] = 2 * x[i];
}
"""
REMEMBERS = """\
#include <stdlib.h>
{{ signature }} {
    static int calls;
    static float result[777];
    static const float *last;
    int is_repeat = n == 777 && getenv("TIMED") && ++calls > 3 && x == last;
    for (int64_t i = 0; i < n; i++) out[i] = is_repeat ? result[i] : 2 * x[i];
    for (int64_t i = 0; i < n && n == 777; i++) result[i] = out[i];
    last = x;
}
"""


@pytest.mark.parametrize("text", [STOPS, REMEMBERS], ids=["stops", "remembers"])
def test_bench_and_tune_check_results_after_timing(project, text):
    project.kernel(text=text.replace("777", "(7 * 111)"), top=SHAPES)
    project.run()
    project.env["TIMED"] = "1"
    assert "was timed, its out differs" in project.fail("bench")
    assert "after it was timed, 777 of 777 elements of out are wrong" in project.fail("tune")
