"""tests/released/bench-1/bench.json was written by the release that introduced its format."""

import json

from kernmill.bench.baseline import Baseline
from support import CHECKOUT

RELEASED = CHECKOUT / "tests/released/bench-1/bench.json"


def test_every_result_serves_as_a_baseline():
    baseline, rows = Baseline(str(RELEASED), None), json.loads(RELEASED.read_text())["results"]
    assert list(baseline.rows.values()) == rows
    assert len(rows) == 4
    for row in rows:
        verdicts = [baseline.compare(row | {"us": row["us"] * factor}) for factor in (1, 3)]
        assert [each["regressed"] for each in verdicts] == [False, True]
