"""The tuner's parts, on made-up timings."""

import dataclasses
import itertools
import math
import random

import pytest

from kernmill.errors import BuildError
from kernmill.records.record import (
    DeviceModel,
    DeviceResult,
    Record,
    Winner,
    parse_record,
    parse_shape,
)
from kernmill.select.candidates import Candidate
from kernmill.select.generality import covers, fallbacks
from kernmill.select.timings import Timings
from kernmill.select.tree import fit_tree
from kernmill.timing.interleaved_timing import find_fastest
from kernmill.tune.beam_search import BeamSearch
from kernmill_runtime.tables import walk


def candidate(name, *limits, **tunables):
    return Candidate(name, "main", "x86-64", False, {}, {}, tunables, limits, (), (), ())


def make_record(times):
    """`times` is by variant, then by shape."""
    record = Record("k", DeviceModel("Model 1", "x86-64", 10.0), {"kernels/reference.py"})
    for name, us in times.items():
        record.results[name] = DeviceResult(
            name, "a" * 64, "l", "c", "", "main", "x86-64", False, {}, us
        )
    for shape in {shape for us in times.values() for shape in us}:
        best = min(
            (name for name in times if times[name].get(shape)), key=lambda n: times[n][shape]
        )
        record.winners["", shape] = Winner("", shape, best, 0.01, "space")
    return record


def tree_for(times, shipped, drawn=()):
    record = make_record(times)
    for shape in drawn:
        record.winners["", shape] = dataclasses.replace(record.winners["", shape], drawn=True)
    scopes = {shape: parse_shape(shape) for _, shape in record.winners}
    sizes = next(iter(scopes.values()))
    features = {size: {shape: scopes[shape][size] for shape in scopes} for size in sizes}
    return fit_tree(Timings(record, "", shipped, scopes), shipped, features), record


@pytest.mark.parametrize("drawn", [0, 30])
def test_every_named_shape_gets_its_winner(drawn):
    rng = random.Random(0)
    for _ in range(60):
        shipped = [candidate(f"v{n}", f"n % {rng.choice((1, 1, 2, 4))} == 0") for n in range(5)]
        shipped.append(candidate("any"))
        pairs = rng.sample(list(itertools.product(range(1, 99), repeat=2)), 12 + drawn)
        shapes = [f"m:{m},n:{n}" for m, n in pairs]
        times = {
            each.id: {
                s: None if each.refuses(parse_shape(s)) else rng.uniform(1, 3) for s in shapes
            }
            for each in shipped
        }
        tree, record = tree_for(times, shipped, shapes[12:])
        for shape in shapes[:12]:
            leaf = walk(tree, parse_shape(shape))[0]
            first = next(name for name in leaf if times[name][shape])
            assert first == record.winners["", shape].winner


def test_drawn_shapes_show_a_trend_and_not_their_noise():
    rng, lengths = random.Random(0), [round(1.2**power) for power in range(10, 60)]
    slopes = {"small": 0.2, "large": -0.2, "twin": -0.2}
    times = {
        name: {f"n:{n}": (n / 1000) ** slope * rng.uniform(1, 1.02) for n in lengths}
        for name, slope in slopes.items()
    }
    tree, record = tree_for(times, [*map(candidate, times)], drawn=times["small"])
    assert {each.winner for each in record.winners.values()} == set(times)
    assert 850 < tree["below"] < 1200
    assert tree["then"] == ["small"]
    assert tree["else"] in (["large"], ["twin"])


def test_an_aligned_call_near_an_odd_shape_still_gets_the_aligned_variant():
    shipped = [candidate("general"), candidate("aligned", "n % 8 == 0")]
    times = {"general": {"n:64": 10, "n:1001": 150}, "aligned": {"n:64": 1, "n:1001": None}}
    assert tree_for(times, shipped)[0] == ["aligned", "general"]


@pytest.mark.parametrize(
    "special",
    [
        {"n:801": None, "n:9": None, "n:64": None},  # it takes none of the shapes
        {"n:64": 1},  # it has a shape of its own
        {"n:801": None, "n:9": None, "n:64": 4},  # it lost, but not to the fallback
    ],
)
def test_a_fallback_gets_no_call_from_a_variant_that_it_has_never_beaten(special):
    limits = {"special": "n % 8 == 0", "rival": "n == 64 or n == 9", "fallback": "n > 0"}
    shipped = [dataclasses.replace(candidate(n, limits[n]), implementation=n) for n in limits]
    times = {
        "special": special,
        "rival": {"n:801": None, "n:9": 1, "n:64": 2},
        "fallback": {"n:801": 1, "n:9": 1.1, "n:64": 4.1},
    }
    tree = tree_for(times, shipped)[0]
    for n in (8, 16, 800):
        assert next(name for name in walk(tree, {"n": n})[0] if name != "rival") == "special"


def test_fallbacks_take_every_call_that_any_variant_takes():
    rng = random.Random(0)
    forms = ["n % {} == 0", "n <= {}", "n < {}", "{} <= n", "n > {}", "n + 1 != {}"]
    forms.append("cdiv(n, {}) <= 2")
    for _ in range(300):
        limits = [
            [
                rng.choice(forms).format(rng.choice((1, 2, 4, 6, 12)))
                for _ in range(rng.randrange(3))
            ]
            for _ in range(5)
        ]
        every = [candidate(str(number), *own) for number, own in enumerate(limits)]
        chosen = fallbacks(every, lambda each: 0)
        for n in range(30):
            assert all(c.refuses({"n": n}) for c in chosen) == all(
                c.refuses({"n": n}) for c in every
            )
        assert not any(covers(a, b) for a, b in itertools.permutations(chosen, 2))
    quick = dataclasses.replace(candidate("quick", "n < 10"), suits=["n < 10"])
    assert len(fallbacks([candidate("bounded", "n < 20"), quick], lambda each: 0)) == 2
    widths = [candidate(str(width), f"n <= {width}") for width in (64, 4096, 512)]
    assert [each.id for each in fallbacks(widths, lambda each: 0)] == ["4096"]
    grids = [candidate(str(tile), f"cdiv(n, {tile}) <= 65535") for tile in (16, 128, 32)]
    assert [each.id for each in fallbacks(grids, lambda each: 0)] == ["128"]


def test_clear_losers_are_dropped_early_and_drift_favours_none():
    rng, calls = random.Random(0), dict.fromkeys(("best", "close", "slow", "hopeless"), 0)

    def sampler(name, seconds):
        def sample():
            calls[name] += 1
            drift = 1.5 ** math.sin(sum(calls.values()) / 60)
            return seconds * drift * rng.uniform(1, 1.03)

        return sample

    timings = find_fastest(
        {n: sampler(n, s) for n, s in zip(calls, (1, 1.02, 1.6, 9), strict=True)}, None
    )
    assert sorted(timings, key=timings.get) == list(calls)
    assert timings["slow"].seconds / timings["best"].seconds == pytest.approx(1.6, rel=0.05)
    assert (calls["hopeless"], calls["slow"]) == (1, 2)
    assert calls["close"] >= 6


def test_one_interruption_does_not_put_the_best_out():
    def sampler(*seconds):
        return itertools.chain(seconds, itertools.repeat(seconds[-1])).__next__

    timings = find_fastest({"best": sampler(9e-3, 1e-4), "other": sampler(2e-4)}, None)
    assert (timings["best"].seconds, timings["other"].seconds) == pytest.approx((1e-4, 2e-4))


@pytest.mark.parametrize("seed", range(8))
def test_a_search_gets_near_the_best_of_a_rugged_space(seed):
    rng = random.Random(seed)
    space = list(itertools.product(range(8), range(5), range(4), range(4)))
    centre = rng.choice(space)

    def cost(point):
        gaps = [own - middle for own, middle in zip(point, centre, strict=True)]
        return (1 + 0.05 * sum(map(abs, gaps)) + 0.03 * (gaps[0] - gaps[1]) ** 2) * rng.uniform(
            1, 1.02
        )

    truth = {str(point): cost(point) for point in space}
    search = BeamSearch([candidate(str(p), **dict(zip("abcd", p, strict=True))) for p in space])
    times = {name: truth[name] for name in search.spread([], truth, 26)}
    while len(times) < 88 and (steps := search.next_steps(times, truth.keys() - times.keys(), 4)):
        times |= {name: truth[name] for name in steps}
    assert min(times.values()) < 1.03 * min(truth.values())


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
