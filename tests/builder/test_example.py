"""A project that was written for the interface alone builds unchanged."""

import numpy as np

from support import EXAMPLE, needs_example, needs_triton, needs_x86


@needs_example
@needs_triton
@needs_x86
def test_the_outside_example(project):
    project.copy_in(EXAMPLE)
    project.run()
    assert len(project.report("saxpy")) == 6
    assert {row["status"] for row in project.report()} == {"ok"}
    assert "compiled" not in {row["evidence"] for row in project.report("softmax")}
    assert project.work() == (0, 0)
    lib, rng = project.load(), np.random.default_rng(0)
    for dtype in (np.float32, np.float64):
        x, y = rng.standard_normal((2, 1003)).astype(dtype)
        np.testing.assert_allclose(lib.saxpy(2.0, x, y), 2 * x + y, rtol=np.finfo(dtype).eps)
    batch, mean = rng.random((33, 77), np.float32), np.ones(77, np.float32)
    assert lib.running_mean(batch, 0.25, mean) is None
    np.testing.assert_allclose(mean, 0.75 + 0.25 * batch.mean(0), rtol=1e-6)
