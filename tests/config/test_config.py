import itertools
import random
import re

import pytest

from kernmill.errors import BuildError
from kernmill.model.variants import expand
from sample_config import CONFIG, changed, read


def meaning(spec):
    clauses = [c.expression.text for each in spec.implementations for c in each.call_clauses]
    return spec.signature.to_json(), spec.tolerance, clauses, [v.identity() for v in expand(spec)]


def ids(content=CONFIG, selection=()):
    return [variant.id for variant in expand(read(content), selection)]


def test_a_config_is_read():
    spec = read()
    assert spec.signature.sizes == ["h", "w", "ho"]
    assert spec.signature.arguments["pad"].default == 1
    assert spec.tolerance == {"rtol": 1e-5, "atol": 0}
    assert spec.reference == ("kernels/k/reference.py", "padded")
    assert [axis.expression.text for axis in spec.implementations[1].launches[0].grid] == [
        "cdiv(h, 8)",
        "w",
    ]
    assert ids()[:2] == ["cpu-f32-tile2-x86-64-v2", "cpu-f32-tile4-x86-64-v2"]
    assert ids()[8:] == ["gpu-f32-sm_90", "gpu-f32-sm_90-unhinted"]


@pytest.mark.parametrize(
    "content",
    [
        CONFIG.encode("utf-8-sig"),
        CONFIG.encode("utf-16"),
        f"\ufeff{CONFIG}".encode("utf-16-be"),
        f"{CONFIG}---\n",
        changed("[float32, float64]", "[torch.float32, np.float64]"),
        "common: &cpu {backend: c}\n" + changed("    backend: c\n", "    <<: [*cpu]\n"),
        "x-tiles: &tiles [2, 4, 8]\n" + changed("[2, 4, 8]", "*tiles"),
        CONFIG.replace("\n", "\r\n"),
        CONFIG.replace(" ", "\xa0"),
        CONFIG.replace("\n", "  \n").rstrip(),
        f"# caf\xe9\n{CONFIG}",
        f"---\n{CONFIG}...\n",
        changed("[float32, float64]", "[FP32, double]"),
        changed("T[h, w]", "T [ h,w ]"),
        changed("int32 = 1", "{type: i32, default: 1}"),
        changed("  T: [float32, float64]", "  - T: f32\n  - T: [f64, f32]"),
        changed("requires: pad >= 0", "requires: [pad >= 0]"),
        changed("  - {h: 8, w: 4}", "  {h: 8, w: 4}"),
        changed("[cdiv(h, 8), w]", '["cdiv(h, 8)", w]'),
        changed("k/loop.c.j2", "[./k/loop.c.j2]"),
        changed("    backend: c\n", "    <<: {backend: c, source: lost}\n"),
        changed("tile: [2, 4, 8]", "- tile: [2, 4]\n      - tile: [4, 8]"),
    ],
    ids=itertools.count(),
)
def test_other_ways_to_write_it(content):
    assert meaning(read(content)) == meaning(read())


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("outputs:", "output:", 6, "unknown key output in the config; did you mean outputs?"),
        ("flops:", "requires:", 14, "duplicate key requires"),
        ("float64]", "flaot64]", 2, "unknown dtype flaot64; did you mean float64?"),
        ("x: T[h, w]", "x: T(h, w)", 4, "declare x as"),
        ("  x: T", "\tx: T", 4, "tabs"),
        ("x: T[h, w]", "x: T[h, w] = 1", 4, "only an input scalar"),
        ("x: T[h, w]", "lambda: T[h, w]", 4, "reserved word"),
        ("int32 = 1", "int8 = 300", 5, "does not fit int8"),
        ("out: T[ho, w]", "x: T[ho, w]", 7, "x is already an argument"),
        ("T[ho, w]", "T[ho, 2 * v]", 7, "undefined name v"),
        ("h + 2 * pad", "ho + 1", 8, "sizes depend on each other"),
        ("pad >= 0", "pda >= 0", 10, "undefined name pda in `pda >= 0`; did you mean pad?"),
        ("pad >= 0", "x[0] > 1", 10, "outside the subset"),
        (".py:padded", ".py", 11, "`file.py:function`"),
        ("{h: 8, w: 4}", "{h: 8}", 13, "lacks w"),
        ("{h: 8, w: 4}", "{h: 8, w: 4.5}", 13, "whole number"),
        ("{h: 8, w: 4}", "{h: 8, w: 4, pad: -1}", 13, "requires `pad >= 0` (pad=-1)"),
        ("{h: 8, w: 4}", "{h: 8, w: 4, ho: 3}", 13, "comes to 10"),
        ("rtol: 1e-5", "rtol: tight", 15, "must be a number"),
        ("backend: c", "backend: rust", 18, "unknown backend rust"),
        ("backend: c", "backnd: c", 18, "did you mean backend?"),
        ("k/loop.c.j2", "k/lost.c", 19, "kernels/k/lost.c does not exist"),
        ("x86-64-v3]", "sm_90]", 20, "the backend c cannot build for sm_90"),
        ("x86-64-v3]", "x86-64-v9]", 20, "unknown target x86-64-v9"),
        ("tile: [2, 4, 8]", "tile: []", 22, "has no values"),
        ("tile: [2, 4, 8]", "w: 2", 22, "w is already a size"),
        ("tile: [2, 4, 8]", 'tile: "2\\nint x;"', 22, "must be one line"),
        ("tile <= 4", "tile > 9", 23, "no variant that meets `tile > 9`"),
        ("tile <= 4", "w <= 4", 23, "undefined name w"),
        ("tile <= 4", "1 // (tile - 4) < 1", 23, "by zero"),
        ("tile <= 4", "[tile > 2, tile > 9]", 23, "no variant that meets `tile > 9`"),
        ("guard: w", "guard: ! w", 24, "for a negation write `not`"),
        ("tile: [2, 4, 8]", "tile: 2, 4, 8", 22, "as a list: [2, 4, 8]"),
        ("tile: [2, 4, 8]", "tile: false, true", 22, "as a list: [false, true]"),
        ("flops: ho * w", "options:\n  mode: same, valid", 15, "as a list: [same, valid]"),
        ("flops: ho * w", "options:\n  causal: false | true", 15, "as a list: [false, true]"),
        ("flops: ho * w", "options:\n  causal: bool", 15, "as a list: [false, true]"),
        ("x: T[h, w]", "x: T[h, w] | None", 4, "an optional input ends in `?`"),
        ("out: T[ho, w]", "out: {type: 'T[w]', in_place: x}", 7, "so it can never be x"),
        ("{rtol: 1e-5}", "{}", 15, "an rtol or an atol"),
        ("flops: ho * w", "flop: &work ho * w\nx-again: *work", 14, "did you mean flops?"),
        ("guard:", "grid:", 24, "unknown key grid"),
        ("{T: float32}", "{T: int8}", 29, "do not include T: int8"),
        ("    grid: [cdiv(h, 8), w]\n", "", 25, "lacks `grid`"),
        ("[cdiv(h, 8), w]", "[cdiv(h, 8, w]", 30, "closing parenthesis"),
        (CONFIG, "# nothing\n", 1, "empty"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_errors_give_file_line_and_cause(old, new, line, cause):
    with pytest.raises(BuildError, match=rf"^configs/k.yaml:{line}: .*{re.escape(cause)}"):
        ids(changed(old, new))


def test_a_damaged_config_is_read_or_refused_but_never_crashes():
    rng = random.Random(2)
    scraps = [*"[]{}:,-*&!\"'#=()\n\t 09.", "null", "<<", "T", "[]", "{}", "\0", "é", ".inf"]
    refused = 0
    for _ in range(400):
        text = CONFIG
        for _ in range(rng.randint(1, 2)):
            start = rng.randrange(len(text))
            end = rng.choice([start, start + 1, text.find("\n", start)])
            text = text[:start] + rng.choice(scraps) + text[end:]
        try:
            ids(text)
        except BuildError as error:
            assert re.match(r"configs/k.yaml:\d+: ", str(error)), text
            refused += 1
    assert 200 < refused < 400


def test_all_errors_are_told_at_once_and_none_follows_from_another():
    mistakes = {
        2: ("float64]", "flaot64]"),
        6: ("outputs:", "output:"),
        10: ("pad >= 0", "pda >= 0"),
        13: ("w: 4}", "w: four}"),
        15: ("rtol", "rtoll"),
        19: ("loop.c.j2", "lost.c.j2"),
        23: ("tile <= 4", "tile > 9"),
        24: ("w % tile", "w % tiles"),
        26: ("backend: triton", "backend: tritn"),
        30: ("8), w]", "8), w.a.b]"),
    }
    text = CONFIG
    for old, new in mistakes.values():
        text = text.replace(old, new, 1)
    with pytest.raises(BuildError) as caught:
        read(text)
    assert [int(line.split(":")[1]) for line in str(caught.value).splitlines()] == [*mistakes]


def tunables(count):
    listed = "".join(f"      t{i}: {list(range(10))}\n" for i in range(count))
    return changed("      tile:", listed + "      tile:")


def laughs():
    levels = [f"x-{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 9)}]\n" for i in range(30)]
    return "x-0: &a0 ha\n" + "".join(levels) + CONFIG


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: CONFIG + "#" * 2**20, "at most 1,048,576 bytes"),
        (lambda: CONFIG + "x-deep: " + "[" * 500_000, "nested at most 32 deep"),
        (laughs, "with its aliases expanded"),
        (lambda: CONFIG + "x-loop: &a [*a]", "inside its own anchor"),
        (lambda: changed("tile <= 4", "tile < 9 ** 9 ** 9"), "grows past 2\\*\\*256"),
        (lambda: changed("h + 2 * pad", "h + 9 ** 9 ** 9"), "grows past 2\\*\\*256"),
        (lambda: changed("w % tile == 0", "w < 9 ** 9 ** 9"), "grows past 2\\*\\*256"),
        (lambda: changed("ho * w", "w * 9 ** 9 ** 9"), "grows past 2\\*\\*256"),
        (lambda: tunables(12), "the limit is 1,000,000"),
        (lambda: tunables(4).replace("[2, 4, 8]", "[1, 2, 3, 4]"), "at most 100,000 variants"),
    ],
    ids=itertools.count(),
)
def test_limits(make, cause):
    with pytest.raises(BuildError, match=rf"^configs/k.yaml:\d+: .*{cause}"):
        ids(make())


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("y: positive", "unknown key y in data"),
        ("pad: positive", "is a scalar"),
        ("x: negative", "write `positive`"),
        ("x: {range: [5, 1]}", "is empty"),
        ("x: {range: 3}", "write a range as"),
        ("x: {range: [0, rows]}", "undefined name rows"),
        ("x: {special: none}", "special is true"),
        ("x: {generator: lost.py:f}", "does not exist"),
    ],
)
def test_errors_in_data(rule, cause):
    with pytest.raises(BuildError, match=f"^configs/k.yaml:32: .*{cause}"):
        read(f"{CONFIG}data:\n  {rule}\n")


def test_data_is_read():
    rule = read(CONFIG + "data: {x: {range: [-.inf, min(h, 2)], special: [.nan, -.inf]}}").data["x"]
    assert rule == {"range": [None, "min(h, 2)"], "special": ["nan", "-inf"]}


def test_yaml_words_stay_words():
    spec = read(changed("      tile:", "      on: [no, y, true, 1e-5, '3']\n      tile:"))
    assert spec.implementations[0].tunables[0]["on"] == ("no", "y", True, 1e-5, "3")
    spec = read(changed("      tile:", "      no: [on, off]\n      tile:"))
    assert spec.implementations[0].tunables[0]["no"] == (True, False)


@pytest.mark.parametrize(
    ("constraint", "count"),
    [
        ("T == float64 and tile == 2", 2),
        ("T == 'fp32' or T.size == 8 and tile == 8", 8),
        ("target == 'x86-64-v3'", 6),
        ("tile * T.size <= target.vector_bytes", 8),
    ],
)
def test_constraints_see_types_and_target(constraint, count):
    assert sum(name[:3] == "cpu" for name in ids(changed("tile <= 4", constraint))) == count


def test_ids_are_short_distinct_and_independent_of_other_variants():
    rng = random.Random(3)
    names = ["a", "a1", "a_1", "block_size_along_the_rows", "block_size_along_the_columns"]
    values = ["1", "11", "-1", "1.5", "true", "'1'", "relu", "Relu", "'a b'", "a/b", "'a=b'"]

    def by_tunables(space):
        listed = "".join(f"      {name}: [{', '.join(space[name])}]\n" for name in space)
        variants = expand(read(changed("      tile:", listed + "      tile:")), ["x86-64-v2"])
        return {repr((v.types, sorted(v.tunables.items()))): v.id for v in variants}

    for _ in range(30):
        space = {name: rng.sample(values, 4) for name in rng.sample(names, 3)}
        smaller = {name: rng.sample(space[name], 2) for name in reversed(space)}
        whole = by_tunables(space)
        assert len(whole) == len({name.lower() for name in whole.values()}) == 4**3 * 4
        assert by_tunables(smaller).items() <= whole.items()
        assert all(re.fullmatch(r"[\w.-]{1,80}", name) for name in whole.values())


def test_targets_select_among_the_listed_and_add_gpus():
    def targets(*selection):
        return {variant.target.name for variant in expand(read(), selection)}

    assert targets("x86-64-v2", "sm_90") == {"x86-64-v2", "sm_90"}
    assert targets("sm_80", "gfx942") == {"sm_80", "gfx942"}
    assert targets("x86-64-v4") == set()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("pad: int32 = 1", "pad: int32?", "only an input tensor can be optional"),
        ("out: T[ho, w]", "out: T[ho, w]?", "only an input tensor can be optional"),
        ("pad: int32 = 1", "pad: int4", "pad needs an axis"),
        ("out: T[ho, w]", "out: {type: 'T[ho, w]', in_place: xx}", "did you mean x"),
        ("x: T[h, w]", "x: {type: 'T[h, w]', in_place: out}", "only an output can have in_place"),
        ("flops:", "options: {pad: [1]}\nflops:", "pad is already an argument"),
        ("flops:", "options: {tile: [1]}\nflops:", "tile is already an option"),
        ("flops:", "options: {mode: [1, true]}\nflops:", "could not tell the values of mode"),
        ("flops:", "options: {mode: []}\nflops:", "the option mode has no values"),
        ("flops:", "build: fast\nflops:", "build is all or tuned"),
        ("flops:", "trim: {loss: 5}\nflops:", "not a share such as 5%"),
        ("    guard:", "    workspace: {tile: 'T[w]'}\n    guard:", "tile is already a tunable"),
        ("    guard:", "    workspace: {rows: 'T[q]'}\n    guard:", "undefined name q"),
        ("    guard:", "    workspace: {rows: 'T[w] = 1'}\n    guard:", "= 0` to zero it"),
        ("    guard:", "    launches: []\n    guard:", "1 to 64 launches"),
        ("    guard:", "    launches: [{grid: 1}]\n    guard:", "unknown key grid"),
        ("    grid:", "    launches: [{grid: 1}]\n    grid:", "grid belongs in each launch"),
        ("grid: [cdiv(h, 8), w]", "launches: [{entry: f}]", "lacks `grid`"),
    ],
)
def test_errors_in_options_workspaces_and_launches(old, new, message):
    with pytest.raises(BuildError, match=rf"configs/k.yaml:\d+: .*{re.escape(message)}"):
        read(changed(old, new))


def test_a_malformed_name_of_an_implementation_does_not_hide_other_errors():
    with pytest.raises(BuildError) as caught:
        read(changed("  cpu:", "  [cpu]:").replace("flops: ho * w", "flops: ho * v"))
    assert "undefined name v" in str(caught.value)
    assert "a key must be one value" in str(caught.value)
