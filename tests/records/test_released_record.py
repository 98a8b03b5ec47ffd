"""The record in tests/released/record-2 was written by the release that introduced format 2."""

import json

import numpy as np
import pytest

from kernmill.errors import BuildError
from kernmill.records.record import parse_record
from needs import needs_x86
from support import CHECKOUT

RELEASED = CHECKOUT / "tests/released/record-2"
(RECORD,) = RELEASED.glob("configs/tuned/scale/*.jsonl")


def test_every_line_is_read_and_written_back_unchanged():
    record = parse_record("r", RECORD.read_bytes())
    assert (len(record.winners), len(record.results)) == (8, 6)
    assert record.to_bytes() == RECORD.read_bytes()


@pytest.mark.slow
@needs_x86
def test_a_build_makes_its_dispatch_tables_from_it(project):
    project.copy_in(RELEASED)
    project.run()
    head = json.loads(RECORD.read_text().partition("\n")[0])
    explained = project.load().scale.explain(np.ones(4096, np.float32), negate=True)
    assert explained.tuned_on == head["device"]
    assert explained.variant == "loop-negate_true-step1-x86-64"


def test_no_other_format_is_read():
    for number, advice in ((1, "delete it and tune again"), (3, "upgrade kernmill")):
        content = RECORD.read_bytes().replace(b'"format": 2', b'"format": %d' % number)
        with pytest.raises(BuildError, match=f"r:1: the record has format {number}.*{advice}"):
            parse_record("r", content)
