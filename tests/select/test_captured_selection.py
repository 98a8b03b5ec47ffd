"""What ships of a captured kernel, given its config and its records."""

import random

from kernmill.model.captured import CapturedSpace, Choice
from kernmill.records.record import DeviceModel, DeviceResult, Record, Winner, parse_record
from kernmill.select.captured import CapturedSelection, key_as_shape

FLAVOR = "specialization:own"
CONFIGS = {f"b{b}w{w}": {"BLOCK": f"{b}", "num_warps": f"{w}"} for b in (1, 2, 3) for w in (4, 8)}
LINE = [Choice(label, f"general-{label}", config) for label, config in CONFIGS.items()]


def record_of(*timings):
    """Each is a key, and the labels from the fastest on."""
    record, times = Record("k", DeviceModel("H100", "sm_90")), {}
    for key, ranking in timings:
        shape = key_as_shape(key)
        record.winners[FLAVOR, shape] = Winner(FLAVOR, shape, f"{ranking[0]}-sm_90", 0.01, "space")
        for position, label in enumerate(ranking):
            times.setdefault(label, {})[shape] = 1.0 + position
    for label, us in times.items():
        identity = FLAVOR, "own", "sm_90", True, CONFIGS[label]
        name = f"{label}-sm_90"
        record.results[name] = DeviceResult(name, "a" * 64, "l", "c", *identity, us)
    return parse_record("k.jsonl", record.to_bytes())


def select(*records, unusable=(), is_pruned=False, targets=("sm_90",)):
    unusable = [f"{label}-sm_90" for label in unusable]
    return CapturedSelection(CapturedSpace([LINE], is_pruned), targets, records, unusable)


def labels(selection):
    return {name.removesuffix("-sm_90") for name in selection.shipped}


def test_untuned_the_first_usable_config_ships_with_a_general_variant():
    assert labels(select()) == {"b1w4", "general-b1w4"}
    assert labels(select(unusable=["b1w4"])) == {"b1w8", "general-b1w8"}
    assert labels(select(unusable=["general-b1w4"])) == {"b1w4", "general-b1w8"}
    assert labels(select(unusable=CONFIGS)) == set()


def test_tuned_the_winners_ship_and_another_target_keeps_the_first():
    record = record_of(({"n": "1"}, ["b2w8", "b3w4", "b1w4"]), ({"n": "2"}, ["b3w4", "b2w8"]))
    selection = select(record, targets=("sm_90", "sm_80"))
    winners = {"b2w8", "b3w4", "general-b2w8", "general-b3w4"}
    assert labels(selection) == {*winners, "b1w4-sm_80", "general-b1w4-sm_80"}
    (table,) = selection.tables()
    assert table["targets"] == ["sm_90"]
    assert [(row["specialization"], row["key"], row["order"]) for row in table["winners"]] == [
        ("own", {"n": "1"}, [CONFIGS["b2w8"], CONFIGS["b3w4"]]),
        ("own", {"n": "2"}, [CONFIGS["b3w4"], CONFIGS["b2w8"]]),
    ]


def test_with_pruning_the_fastest_of_each_set_of_constants_ships():
    record = record_of(({}, ["b2w8", "b2w4", "b1w8", "b3w4", "b1w4", "b3w8"]))
    hinted = {label for label in labels(select(record, is_pruned=True)) if label in CONFIGS}
    assert hinted == {"b2w8", "b1w8", "b3w4"}


def test_any_key_survives_a_record():
    draw = random.Random(0)
    pieces = ["nan", "NaN", "inf", "1", ".0", "-", ",", ":", "%", "'", "(", " ", "é", "tl.float16"]
    for _ in range(200):
        key = {name: "".join(draw.choices(pieces, k=draw.randint(1, 3))) for name in "AB"}
        (table,) = select(record_of((key, ["b1w4"]))).tables()
        assert table["winners"][0]["key"] == key
