"""`let` and `suits`."""

import json
import random
import re

import numpy as np
import pytest

import kernmill
import kernmill_runtime
from calling import write_manifest
from kernmill.errors import BuildError
from kernmill.model.abbreviations import shortened, written_out
from kernmill_runtime.expressions import parse
from sample_config import read
from temp_project import DOUBLE_C, VECTOR_CONFIG
from wasteful import add_implementation, record

ONES = np.ones(100, np.float32)


def implementation(*lines, tunables="{tile: [2, 4, 8]}"):
    """Its given lines start at line 12."""
    keys = "".join(f"    {line}\n" for line in (f"tunables: {tunables}", *lines))
    fields = {"name": "k", "top": "", "backend": "c", "source": "loop.c.j2", "keys": keys}
    return read(VECTOR_CONFIG.format(**fields)).implementations[0]


def guard(*lines, **rest):
    return implementation(*lines, **rest).guards[0].expression


def test_names_are_written_out_with_their_brackets():
    assert guard("let: {a: n + 1, min: a * a}", "guard: min(min, 2)").text == (
        "min((n + 1) * (n + 1), 2)"
    )


def test_least_ranges_over_the_tunables_that_the_constraints_leave():
    least = "let: {best: {least: tile ** 2 + n}}", "guard: best"
    assert (
        guard(*least, tunables="[{tile: [-3, 4]}, {tile: [4, 5], other: [1, 2]}]")({"n": 1}) == 10
    )
    assert guard(*least, "constraints: tile > 2")({"n": 1}) == 17
    tunables = "{tile: [2, 4], other: [1, 2]}"
    assert guard(*least, "constraints: tile * other > 4", tunables=tunables)({"n": 1}) == 17


DOUBLING = ", ".join(f"a{n + 1}: a{n} + a{n}" for n in range(200))


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["let: [a]"], "12: let must be a mapping"),
        (["let: {a: }"], "12: a is an expression, or {least: an expression}"),
        (["let: {a: {least: tile}, b: {least: a + tile}}"], "cannot read another `least`"),
        (["let: {a: [1, 2]}"], "12: a is an expression, or {least: an expression}"),
        (["let: {a: {most: n}}"], "12: unknown key most"),
        (["let: {n: 1}"], "12: n is already a size"),
        (["let: {tile: 1}"], "12: tile is already a tunable"),
        (["let: {a: a + 1}"], "12: undefined name a in `a + 1`"),
        (["let: {a: b, b: 1}"], "12: undefined name b in `b`"),
        (["let: {tiles: n}", "guard: tiels > 1"], "13: undefined name tiels in `tiels > 1`; did"),
        (["let: {a: n + m}", "guard: a > 1", "suits: a < 9"], "12: undefined name m in `n + m`"),
        (["let: {a: n + 1}", "constraints: a"], "cannot read a, which depends on n"),
        (["let: {a: 1}", "workspace:", "  a: int8[1]"], "14: a is already a name in `let`"),
        ([f"let: {{a0: n, {DOUBLING}}}", "guard: a200"], "written out, this has more than 20,000"),
        (["let: {a: {least: 1 // tile}}", "constraints: 1 // (tile - 2)"], "divides by zero"),
        (["suits: size < 9"], "12: undefined name size"),
    ],
)
def test_a_mistake_is_named_where_it_is_made(lines, cause):
    with pytest.raises(BuildError, match=re.escape(cause)) as caught:
        implementation(*lines)
    assert len(str(caught.value)) < 300


def test_least_is_written_once_and_is_blind_to_the_variants_own_tunables():
    term = " + ".join(["(n % tile + n % tile + n % tile + n % tile)"] * 75)
    least = f"let: {{best: {{least: {term}}}}}", "guard: best + tile"
    assert guard(*least, tunables=f"{{tile: {list(range(7, 47))}}}")({"n": 53, "tile": 9}) == 309


def test_least_has_a_limit():
    with pytest.raises(BuildError, match="at most 64 choices"):
        implementation("let: {a: {least: tile}}", tunables=f"{{tile: {list(range(65))}}}")


def test_shortening_undoes_writing_out():
    rng = random.Random(0)
    forms = ("{} + {}", "{} - {}", "-{} * {}", "min({}, {})", "{} if n > 1 else {}", "{} < {} < 9")
    for _ in range(100):
        meanings = {}
        for name in "abcde":
            text = rng.choice(forms).format(*rng.choices(["n", "2", *meanings], k=2))
            meanings[name] = written_out(parse(text), meanings)
        long = meanings.popitem()[1]
        short = parse(shortened(long.text, meanings))
        assert len(short.text) <= len(text) + 4
        assert written_out(short, meanings).text == long.text


@pytest.fixture(scope="module")
def tiled(shared_project):
    keys = """\
        tunables: {tile: [10, 16, 64]}
        let:
          tiles: cdiv(n, tile)
          waste: tiles * tile - n
          least_waste: {least: waste}
          inverse: 1 // (n - 100)
          idle: tile + 1
        guard: [n < 1000 or tile == 16, n < 2000, n == 100 or inverse < 2]
        suits: waste == least_waste
        workspace:
          counts: int32[tiles]
    """
    top = "shapes: [{n: 100}, {n: 1010}]\nbuild: tuned"
    shared_project.kernel(top=top, keys=keys)
    shared_project.run()
    return shared_project


def tile_for(lib, length):
    return int(re.search(r"tile(\d+)", lib.double.explain(np.ones(length, "f")).variant)[1])


def test_the_manifest_and_explanations_have_the_names(tiled):
    manifest = json.loads((tiled / "generated/bundle/manifest.json").read_text())
    variant = manifest["kernels"]["double"]["variants"][0]
    assert variant["workspace"][0]["shape"] == ["tiles"]
    assert variant["let"].keys() == {"tiles", "waste", "least_waste", "inverse"}
    assert variant["let"]["waste"] == "tiles * tile - n"
    assert [*tiled.load().double.explain(np.ones(32, "f")).refused.values()] == [
        "is meant for calls with `waste == least_waste` (waste=8, least_waste=0)"
    ]


def test_a_call_goes_to_the_first_that_it_suits_or_else_to_one_that_takes_it(tiled):
    lib = tiled.load()
    assert [tile_for(lib, n) for n in (100, 32, 160, 1010)] == [10, 16, 10, 16]
    assert lib.double(np.ones(1010, "f")).sum() == 2020
    with pytest.raises(ValueError, match=r"needs `n < 2000` \(n=2010\)") as caught:
        lib.double(np.ones(2010, "f"))
    assert "meant for" not in str(caught.value)


def test_names_that_read_each_other_are_damage(tiled, tmp_path):
    manifest = tiled / "generated/bundle/manifest.json"
    edited = json.loads(manifest.read_text().replace("cdiv(n, tile)", "waste"))
    write_manifest(tmp_path / "manifest.json", edited)
    with pytest.raises(kernmill_runtime.BundleError, match="damaged"):
        kernmill_runtime.load(tmp_path).double(ONES)


@pytest.mark.slow
def test_tuning_times_what_suits_and_costs_no_call(project):
    project.kernel(top="shapes: [{n: 16}]\nbuild: tuned", keys="guard: n < 100")
    add_implementation(project, "narrow", "suits: n < 10")
    project.run("tune")
    timed = [name[:4] for name, result in record(project).results.items() if result.us.get("n:16")]
    assert timed == ["main"]
    project.run()
    assert project.load().double.explain(ONES).variant.startswith("narrow")


def test_a_mapping_has_them_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERNMILL_CACHE", str(tmp_path / "store"))
    loop = {"backend": "c", "source": DOUBLE_C, "tunables": {"step": [2, 3]}}
    loop |= {
        "let": {"rest": "(n + bias) % step", "best": {"least": "rest"}},
        "suits": "rest == best",
    }
    config = {
        "inputs": {"x": "float32[n]", "bias": "int32"},
        "outputs": {"out": "float32[n]"},
        "reference": "lambda x, bias: 2 * x",
        "implementations": {"loop": loop},
    }
    double = kernmill.build(config).kernel
    chosen = [double.explain(ONES, bias).variant.split("-")[1] for bias in (0, 5)]
    assert chosen == ["step2", "step3"]


def test_each_use_of_a_name_gets_the_parentheses_that_it_needs():
    definitions = {"a": parse("p if q else r"), "b": parse("p + q")}
    written = written_out(parse("(x if b else a) if a else 2 * b + min(b, a)"), definitions)
    assert written.text == (
        "(x if p + q else p if q else r) if (p if q else r) "
        "else 2 * (p + q) + min(p + q, p if q else r)"
    )
