"""The engine against Python on the library's GPU kernels, with a driver that only records."""

import ast
import os

import pytest

from kernmill_runtime.native import extension
from needs import needs_nvrtc
from support import CHECKOUT, run_python

BUNDLE = os.environ.get("LIBRARY_BUNDLE") or CHECKOUT / "generated/bundle"


@pytest.mark.slow
@needs_nvrtc  # for cuda.h
@pytest.mark.skipif(not extension, reason="the C extension is not built")
@pytest.mark.skipif(not os.path.isdir(BUNDLE), reason="needs the library's bundle")
def test_the_engine_launches_what_python_launches():
    script = "import sys, dispatch_comparison; dispatch_comparison.main(sys.argv[1], 200)"
    done = run_python(script, BUNDLE, env={"PYTHONPATH": str(CHECKOUT / "tests/helpers")})
    lines = (line.partition(" ") for line in done.stdout.splitlines())
    outcomes = {kernel: ast.literal_eval(counts) for kernel, _, counts in lines}
    if "matmul" not in outcomes:
        pytest.skip("the library was not built for sm_90")
    assert len(outcomes["matmul"]) > 6, outcomes
    assert all(each.get("left to Python", 0) < 5 for each in outcomes.values()), outcomes
