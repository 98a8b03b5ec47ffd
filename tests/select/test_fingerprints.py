"""Records in users' repositories hold these digests, so no change to kernmill may alter them."""

import json

import pytest

from needs import needs_x86

CONFIG = """\
inputs: {x: "float32[n]"}
outputs: {out: "float32[n]"}
requires: [n < 100000]
reference: double/reference.py:reference
data: {x: {range: [1, 2]}}
tolerance: {rtol: 0.001, atol: 0.5}
shapes: [{n: 64}]
implementations:
  main:
    backend: c
    source: double/loop.c.j2
    targets: x86-64
    tunables: {step: 4}
    guard: n % step == 0
    atomic: true
"""


@pytest.mark.slow
@needs_x86
def test_a_new_record_has_the_digests_that_the_first_release_wrote(project):
    project.kernel()
    project.write("configs/double.yaml", CONFIG)
    project.run("tune")
    (record,) = (project / "configs/tuned/double").iterdir()
    result = json.loads(record.read_text().splitlines()[-1])
    assert (result["launch"], result["checks"]) == ("a065a35ea5d3", "0a529f426984")
