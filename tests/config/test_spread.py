"""`spread`: the shapes that it draws, and who uses them."""

import collections
import json
import math

import pytest

from kernmill.errors import BuildError
from kernmill.records.record import parse_record
from sample_config import CONFIG, read
from temp_project import DOUBLE_C

WIDE = "ranges: {h: [1, 4095], w: [16, 1024]}"


def drawn(spread, config=CONFIG):
    return list(read(f"{config}spread: {spread}\n").implementations[0].spread)


def test_the_shapes_never_change_since_records_name_them():
    shapes = drawn(f"{{count: 3, {WIDE}}}")
    assert shapes == [{"h": 64, "w": 64}, {"h": 8, "w": 256}, {"h": 512, "w": 25}]


def test_a_higher_count_keeps_the_earlier_shapes():
    few, many = (drawn(f"{{count: {count}, {WIDE}, step: 4}}") for count in (10, 200))
    assert many[:10] == few
    assert len({tuple(shape.values()) for shape in many}) == 200
    assert all(shape["h"] % 4 == shape["w"] % 4 == 0 for shape in many)
    assert all(4 <= shape["h"] <= 4095 and 16 <= shape["w"] <= 1024 for shape in many)


def test_each_octave_gets_its_share():
    shapes = drawn("{count: 64, ranges: {h: [256, 65535], w: 3}}")
    octaves = collections.Counter(int(math.log2(shape["h"])) for shape in shapes)
    assert sorted(octaves) == list(range(8, 16))
    assert set(octaves.values()) <= {7, 8, 9}


def test_fixed_values_narrow_ranges_and_requires():
    config = CONFIG.replace("pad >= 0", "h != 2")
    shapes = drawn("{count: 9, ranges: {h: [1, 4], w: 4, pad: 0}}", config)
    assert sorted(shape.pop("h") for shape in shapes) == [1, 3, 4]
    assert shapes == [{"w": 4, "pad": 0}] * 3


def test_a_list_is_a_union_and_an_implementation_replaces_it():
    parts = [f"{{count: 1, ranges: {{h: {h}, w: 4}}}}" for h in (1, 2, 3)]
    spec = read(f"{CONFIG}    spread: {parts[2]}\nspread: [{parts[0]}, {parts[1]}]\n")
    assert [[shape["h"] for shape in each.spread] for each in spec.implementations] == [[1, 2], [3]]


@pytest.mark.parametrize(
    ("spread", "message"),
    [
        (f"{{{WIDE}}}", "count"),
        ("{count: 4}", "ranges"),
        (f"{{count: 0, {WIDE}}}", "count takes whole numbers from 1 to 1,000, not 0"),
        (f"{{count: 2.5, {WIDE}}}", "not 2.5"),
        (f"{{count: .inf, {WIDE}}}", "count"),
        (f"{{count: 4, {WIDE}, step: 0}}", "step takes whole numbers"),
        (f"{{count: 4, {WIDE}, stepp: 2}}", "did you mean step"),
        (f"{{count: 4, {WIDE}, step: 2048}}", "the range of w holds no multiple of the step 2048"),
        ("{count: 4, ranges: {h: [1, 9]}}", "ranges lacks w"),
        ("{count: 4, ranges: {h: [1, 9], w: 4, ho: 3}}", "ho"),
        ("{count: 4, ranges: {h: [9, 1], w: 4}}", "write the range of h as [least, most]"),
        ("{count: 4, ranges: {h: [1, 2, 3], w: 4}}", "write the range of h as [least, most]"),
        ("{count: 4, ranges: {h: [0, 9], w: 4}}", "whole numbers from 1"),
        ("{count: 4, ranges: {h: [3, 9], w: 4, pad: -1}}", "pad >= 0"),
        ("{count: 4, ranges: {h: [1, 9], w: 4, pad: 0.5}}", "pad "),
        (f"[{{count: 600, {WIDE}}}, {{count: 600, {WIDE}}}]", "at most 1,000 shapes in all"),
    ],
)
def test_errors(spread, message):
    with pytest.raises(BuildError) as caught:
        drawn(spread)
    place, _, text = str(caught.value).partition(" ")
    assert place.startswith(f"configs/k.yaml:{len(CONFIG.splitlines()) + 1}:")
    assert message in text


@pytest.mark.slow
def test_tune_uses_it_and_neither_bench_nor_a_build_does(project):
    log = project / "sizes"
    noting = f'FILE *log = fopen("{log}", "a"); fprintf(log, "%ld ", (long)n); fclose(log);'
    text = f"#include <stdio.h>\n{DOUBLE_C[:-2]}if (n > 20000) {{ {noting} }}\n}}\n"
    top = "shapes: {n: 20001}\nspread: {count: 1, ranges: {n: [20000, 80000]}}"
    project.kernel(text=text, top=top)
    project.run("bench")
    results = json.loads((project / "generated/bench.json").read_text())["results"]
    assert [each["shape"] for each in results] == [{"n": 20001}]
    assert {"20001", "40000"} & set(log.read_text().split()) == {"20001"}
    assert "2 new timings" in project.run("tune")
    project.edit("configs/double.yaml", "count: 1", "count: 2")
    assert project.work("stale=error") == (0, 0)
    assert "1 new timing" in project.run("tune")
    (path,) = project.root.glob("configs/tuned/double/*.jsonl")
    shapes = [shape for _, shape in parse_record("record", path.read_bytes()).winners]
    assert sorted(shapes) == ["n:20001", "n:28284", "n:40000"]
