"""The dispatch tree and its fallbacks, fitted to made-up timings."""

import dataclasses
import itertools
import random

import pytest

from kernmill.records.record import (
    parse_shape,
)
from kernmill.select.generality import covers, fallbacks
from kernmill.select.timings import Timings
from kernmill.select.tree import fit_tree
from kernmill_runtime.tables import walk
from sample_records import candidate, make_record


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
