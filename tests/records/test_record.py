"""Reading, writing and merging tuning records."""

import dataclasses

import pytest

from kernmill.errors import BuildError
from kernmill.records.record import (
    parse_record,
)
from sample_records import make_record

RECORD = make_record({"a": {"n:1": 1.5, "n:8": None}, "b": {"n:1": 2.0, "n:8": 3.0}})


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: "\n\n".join(reversed(text.splitlines())).encode(),
        lambda text: f"<<<<<<< ours\n{text}=======\n{text}>>>>>>> theirs".encode(),
    ],
)
def test_a_record_reads_the_same_however_it_was_saved_or_merged(save):
    assert parse_record("r", save(RECORD.to_bytes().decode())).to_bytes() == RECORD.to_bytes()


def test_a_union_merge_keeps_both_sides_timings():
    ours, theirs = (make_record({"a": {"n:1": 1.5, shape: 2.5}}) for shape in ("n:2", "n:3"))
    theirs.results["b"] = dataclasses.replace(theirs.results["a"], variant="b", us={"n:1": 1.0})
    theirs.winners["", "n:1"] = dataclasses.replace(theirs.winners["", "n:1"], winner="b")
    merged = parse_record("r", ours.to_bytes() + theirs.to_bytes())
    assert merged.results["a"].us == {"n:1": 1.5, "n:2": 2.5, "n:3": 2.5}
    assert [merged.winners["", f"n:{n}"].winner for n in (1, 2, 3)] == ["b", "a", "a"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 2', '"format": 3', "r:1: the record has format 3.*upgrade"),
        ('"format": 2, ', "", "r:1: no line gives the record's format"),
        ('"device"', '"devise"', "r:1: this line is damaged: it lacks 'device'"),
        ("1.5", "-1.5", "r:4: this line is damaged: -1.5 is no time"),
        ("1.5", "NaN", "r:4: this line is damaged"),
        ('"shape": "n:1"', '"shape": "n"', "r:2: this line is damaged"),
        ('"winner": "a"', '"winner": []', "r:2: this line is damaged"),
    ],
)
def test_a_damaged_record(old, new, message):
    with pytest.raises(BuildError, match=message):
        parse_record("r", RECORD.to_bytes().replace(old.encode(), new.encode()))
