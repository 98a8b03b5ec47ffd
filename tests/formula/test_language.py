"""What formulas mean, what is fused, and what is refused. Nothing is compiled."""

import itertools
import random
import re

import numpy as np
import pytest

import python_renderer
from amd import ROUNDS
from formula_configs import BOTH, HEAD, program_of, spec_of, text_of
from kernmill.errors import BuildError
from kernmill.formula.language.evaluation import evaluate
from kernmill.formula.language.promotion import LITERAL, Promotion, TypeClass
from kernmill.formula.language.syntax import Formula
from kernmill.formula.language.tracing import trace
from kernmill.formula.lowering import schedules
from kernmill.formula.lowering.schedules import LoopScheduler
from kernmill.formula.ops import Arithmetic, Barrier, Load, Loop, Tensor
from kernmill.model.variants import expand
from random_formulas import SIZES, agrees, draw, in_numpy, needs_numpy_2, random_formula
from sample_config import read


def count(program, kind, **fields):
    own = (op for op in program.ops if isinstance(op, kind))
    return sum(all(getattr(op, key) == value for key, value in fields.items()) for op in own)


def workspaces(program):
    return [
        each.elements for each in program.parameters if isinstance(each, Tensor) and each.elements
    ]


@needs_numpy_2
def test_promotion_is_numpys():
    promotion = Promotion(spec_of("out = x").signature, {})
    integers = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    dtypes = ["bool", *integers, "float32", "float64"]
    operands = [(TypeClass(name), np.ones(1, name)) for name in dtypes]
    literals = [
        (TypeClass(k, LITERAL), v) for k, v in (("bool", True), ("int64", 1), ("float64", 1.0))
    ]
    for (first, a), (second, b) in itertools.product(operands, operands + literals):
        for name in ("add", "divide", "floor_divide", "maximum"):
            assert promotion.operands(name, [first, second]).dtype == getattr(np, name)(a, b).dtype


@pytest.mark.slow
@needs_numpy_2
@pytest.mark.parametrize("seed", range(4 * ROUNDS))
def test_the_reference_and_every_schedule_agree_with_plain_numpy(seed, monkeypatch):
    """The micro-operations run as Python, and blocks are so small that reductions have parts."""
    monkeypatch.setattr(schedules, "_MIN_ROWS", 2)
    rng = random.Random(seed)
    for _ in range(25):
        config = random_formula(rng)
        signature, formula = spec_of(**config).signature, Formula(config["formula"])
        declared = config["inputs"] | config["updates"]
        given = SIZES | {name: draw(rng, text, SIZES) for name, text in declared.items()}
        wanted, names = in_numpy(config["formula"], given), [t.name for t in signature.written]
        for name, got in zip(names, evaluate(formula, signature, {}, given), strict=True):
            assert agrees(got, wanted[name]), config
        graph = trace(formula, signature, {})
        for is_gpu, split in ((False, 0), (False, 2), (True, rng.randrange(3))):
            tuning = {"SPLIT": split, "CHUNK": 2, "LANES": 2, "BLOCK": 2, "DEPTH": 2, "COLUMNS": 2}
            arrays = {name: np.copy(given[name]) for name in declared}
            arrays |= {name: draw(rng, text, SIZES) for name, text in config["outputs"].items()}
            program = LoopScheduler(graph, signature, {}, is_gpu).schedule(tuning).program
            python_renderer.run(program, SIZES | arrays)
            assert all(agrees(arrays[name], wanted[name]) for name in names), (config, str(program))


@pytest.mark.parametrize(
    ("formula", "where", "cause"),
    [
        ("out = x + sum(y, axis=1)", "x + sum", r"\[m, n\] and \[m\] do not broadcast"),
        ("t = x\n\n# so\nout = 2 * tanhh(t)", "tanhh", "unknown function tanhh; did you mean tanh"),
        ("out = x * wieght", "wieght", "undefined name wieght"),
        ("out = x.T", "out", r"out is float32\[m, n\], but this has the shape \[n, m\]"),
        ("out = w", "out", r"write out\[...\] ="),
        ("out = x @ y", "x @", "inner sizes that differ"),
        ("out = x[:, : n // 2] + x[:, n // 2 :]", "x[:, : n", "differ where n = "),
        ("out = x - sum(x, axis=2)", "sum", "no axis 2 among 2"),
        ("out = x - sum(x, axes=1)", "axes", "did you mean axis"),
        ("out = max(x, y)", "max", "use maximum"),
        ("out = x & 1", "x &", "takes integers"),
        ("out = i + 300", "i +", "300 does not fit int8"),
        ("out = i ** -1", "i **", "no negative power"),
        ("out = x * 2 ** -i", "2 **", "no negative power"),
        ("out = x[i]", "x[i]", "an index is made of"),
        ("out = x[0, 0, 0]", "x[0", "too many indices"),
        ("out = 0 < x < 1", "0 <", "cannot be chained"),
        ("out = x if x > 0 else y", "x > 0", "use where"),
        ("out = out + 1", "out + 1", "read before it has a value"),
        ("x += 1\nout = x", "x +=", "list it under `updates`"),
        ("out[0] = w", "out[0]", "only a name"),
        ("uot = x", "uot", "gives the output out no value"),
        ("out = (x +", "(x", "never closed"),
        ("t = 'é' == 'é'; out = nope", "nope", "undefined name"),
        ("import os\nout = x", "import", "only assignments"),
        ("out = __import__('os').system('true')", "__import__", "unknown function __import__"),
        ("out = x.__class__", "x.__", "no .__class__"),
        ("out = (lambda: x)()", "(lambda", "no function"),
        ("out = x * 9 ** 9 ** 9", "9 ** 9 ** 9", "too large"),
    ],
)
def test_a_mistake_is_shown_at_its_line_and_column(formula, where, cause):
    text = text_of(formula)
    before = text[: text.index(where, len(HEAD))].split("\n")
    with pytest.raises(
        BuildError, match=f"^configs/k.yaml:{len(before)}:{len(before[-1]) + 1}: .*{cause}"
    ):
        read(text)


@pytest.mark.parametrize(
    "formula",
    [
        "out = " + "-" * 5000 + "x",
        "out = x" + " + x" * 3000,
        "out = " + "(" * 500 + "x" + ")" * 500,
        "t = x\n" + "t = t[:, ::2]\n" * 300 + "out[...] = sum(t)",
        "x = x - sum(x, axis=0)\n" * 60 + "out = x",
        "out = x\n" * 4000,
    ],
    ids=range(6),
)
def test_past_a_limit_it_refuses(formula):
    with pytest.raises(BuildError, match=r"at most|too deeply|too many nested"):
        read(text_of(formula))


@pytest.mark.slow
def test_a_long_chain_within_the_limits():
    formula = "x=x*1.5+y\n" * 1500 + "out = x"
    program = program_of(formula)
    assert (count(program, Arithmetic), count(program, Load)) == (3000, 2)
    assert len(Formula(spec_of(formula).reference[1]).statements) == 1501


@pytest.mark.slow
@pytest.mark.parametrize("step", ["x = x / sum(x)", "x = tanh(x @ y.T @ y)"])
def test_as_many_reductions_as_the_limit_allows(step):
    """Each needs two launches: for its parts, or for its packed operand."""
    steps = 48 // (step.count("@") or 1)
    variants = expand(spec_of(f"{step}\n" * steps + "out = x"))
    assert max(len(each.implementation.launches) for each in variants) > 64


@pytest.mark.slow
def test_damaged_formulas_give_only_clear_errors():
    rng, outcomes = random.Random(0), set()
    formula = "t = sum(x[:, ::-1] * w, axis=1, keepdims=True)\nout = where(i > 0, t, y.T.T) ** 2"
    pieces = [*"[](),=:.-*@0\n", "None", "...", "'a'", "n", "x", "1e999", "True", "int8", "if", ""]
    for _ in range(1500):
        words = re.findall(r"\w+|\W", formula)
        for _ in range(rng.randint(1, 2)):
            words[rng.randrange(len(words))] = rng.choice(pieces)
        try:
            outcomes.add(bool(read(text_of("".join(words)))))
        except BuildError as error:
            assert re.match(r"configs/k.yaml:\d+:", str(error))
            outcomes.add(False)
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    "content",
    [
        text_of("t = x + y\nout = t * w").replace("\n", "\r\n").encode("utf-8-sig"),
        text_of("t = x + y  # a sum\n\nout = (t\n       * w)"),
        text_of("t = np.add(x, y)\nout[...] = t * w").replace("|", "|-"),
        text_of("t = x + y; out = t * w").replace("|", ">"),
        text_of("t\xa0=\xa0x + y\nout = t * w"),
        HEAD.replace("|\n", "[t = x + y, out = t * w]\n") + "implementations: {cpu: {backend: c}}",
    ],
    ids=range(6),
)
def test_a_formula_as_people_write_it(content):
    plain = read(text_of("t = x + y\nout = t * w")).implementations[0].generated
    generated = read(content).implementations[0].generated
    assert generated._replace(formula=plain.formula) == plain  # only the wording may differ


def test_a_formula_on_the_line_of_its_key():
    with pytest.raises(BuildError, match=r"k\.yaml:8:16: unknown function"):
        read(text_of("").replace("|", "out = foo(x)  # was: out = foo(x)"))


def test_a_bound_beyond_an_integers_dtype_is_none():
    assert count(program_of("out = clip(i, -200, 100)"), Arithmetic, operation="maximum") == 0


def test_lines_that_yaml_has_joined():
    with pytest.raises(BuildError, match=r"write `formula: \|`"):
        read(text_of("t = x\nout = t").replace("|", ">"))


def test_what_only_some_calls_meet_is_required():
    spec = spec_of(
        "out = x[:, : n // 2] * x[:, n // 2 :] + x[:, 3, None]",
        outputs={"out": "float32[m, n // 2]"},
        requires="n % 2 == 0",
    )
    holds = [n for n in range(1, 9) if all(each({"n": n}) for each in spec.signature.requires[1:])]
    assert holds == [4, 6, 8]


def test_common_parts_are_shared_and_constants_folded():
    program = program_of("out = exp(x + w) * (2 * pi / sqrt(4)) + exp(x + w) * 1")
    assert count(program, Load) == 2 and count(program, Arithmetic) == 4
    assert "constant 3.14159274" in str(program)


@pytest.mark.parametrize("is_gpu", [False, True])
@pytest.mark.parametrize(
    ("formula", "outputs", "passes"),
    [
        ("out = tanh(x * y + w); more = out > 0", ("m, n", "m, n"), 0),
        ("out = mean(x * x, axis=1) - mean(x, axis=1) ** 2; more = max(y, 1)", ("m", "m"), 1),
        ("more = x + y; out = more / sqrt(mean(more ** 2, 1, keepdims=True))", ("m, n", "m, n"), 2),
        (
            "more = max(x, 1); e = exp(x - more[:, None]); out = e / sum(e, 1)[:, None]",
            ("m, n", "m"),
            3,
        ),
        ("e = exp(x - max(x, 0)); more = sum(e, 0); out = e / more", ("m, n", "n"), 3),
        ("more = x * y; out = sum(more, axis=0)", ("n", "m, n"), 1),
        ("more = x.T @ y; out = maximum(more + w, 0)", ("n, n", "n, n"), 1),
    ],
)
def test_all_that_can_share_a_pass_does(formula, outputs, passes, is_gpu):
    outputs = {
        name: f"float32[{shape}]" for name, shape in zip(("out", "more"), outputs, strict=True)
    }
    program = program_of(formula, is_gpu, outputs=outputs)
    assert not workspaces(program) and not count(program, Barrier)
    assert count(program, Loop, parallel=False) == passes


def test_only_small_results_are_stored_between_launches():
    assert workspaces(program_of("out = x / sum(x)")) == ["1"]
    assert workspaces(program_of("out = x - mean(x, 0) - mean(x, 1)[:, None]")) in (["m"], ["n"])
    updates = {"updates": {"u": "float32[m, n]"}}
    assert not workspaces(program_of("out = u; u = u / sum(u, 1)[:, None]", **updates))
    assert workspaces(program_of("out = x; u = u[::-1]", **updates)) == ["m * n"]


def test_a_config_overrides_what_is_proposed():
    formula = "out = x / sum(x, axis=1, keepdims=True)"
    own = {"tunables": {"LANES": [8, 16], "SPLIT": 0, "ACROSS": 0}, "guard": "n % LANES == 0"}
    own["constraints"] = "LANES > 8"
    for variant in expand(spec_of(formula, implementations={"cpu": BOTH["cpu"] | own})):
        assert "#define LANES 16" in variant.implementation.generated.source
        assert "n % LANES == 0" in [each.expression.text for each in variant.implementation.guards]
    for variant in expand(spec_of(formula, implementations={"gpu": BOTH["gpu"] | {"grid": 3}})):
        assert [axis.expression.text for axis in variant.launch_spec.grid] == ["3"]


def proposed(formula, names, own=(), **keys):
    spec = spec_of(formula, implementations={"gpu": BOTH["gpu"] | dict(own)}, **keys)
    hinted = (variant for variant in expand(spec) if not variant.id.endswith("unhinted"))
    return [tuple(map(variant.tunables.get, names.split())) for variant in hinted]


@pytest.mark.parametrize(
    ("length", "own", "wanted"),
    [
        (1000, {}, [(1, 2, 1024), (0, 1, 8192)]),
        (1000, {"constraints": "HOLD == 0"}, [(0, 1, 8192)]),
        (20000, {"tunables": {"HOLD": 1}}, [(1, 1, 32768)]),
        ("n", {"tunables": {"HOLD": 0}}, [(0, 1, 8192)]),
        ("n", {"tunables": {"COLUMNS": 1024}}, [(1, 2, 1024), (0, 2, 1024)]),
        ("n", {"tunables": {"COLUMNS": [512, 64], "HOLD": 1}}, [(1, 32, 64), (1, 4, 512)]),
        ("n", {"tunables": {"ROWS": 64}}, [(1, 64, 128), (1, 64, 256), (0, 64, 128)]),
    ],
)
def test_tilings_of_rows_follow_the_config(length, own, wanted):
    keys = {"inputs": {"x": f"float32[m, {length}]"}, "outputs": {"out": "float32[m]"}}
    found = proposed("out = sum(x, axis=1)", "SPLIT HOLD ROWS COLUMNS", own, **keys)
    assert [rest for split, *rest in found if not split] == [*map(list, wanted)]


@pytest.mark.parametrize(("shape", "count"), [("m, n", 4), ("100, n", 1), ("4096, 64", 2)])
def test_no_variant_is_proposed_that_fixed_sizes_rule_out(shape, count):
    keys = {"inputs": {"x": f"float32[{shape}]"}, "outputs": {"out": f"float32[{shape[-2:]}]"}}
    assert len(proposed("out = sum(x, axis=0)", "WIDTH", **keys)) == count


def test_a_product_gets_tiles_that_it_can_hold():
    keys = {"inputs": {"a": "float16[m, k]", "b": "float16[n, k]"}}
    assert proposed("out = a @ b.T", "BK", **keys) == [(128,), (64,)]
    narrow = keys | {"outputs": {"out": "float16[m, n]"}}
    assert proposed("out = a @ b.T", "BN SHALLOW", **narrow) == [(64, 1), (128, 1), (64, None)]
    assert proposed("out = (a * 2) @ b.T", "BK", **keys) == [(32,)]
    formula = "s = a @ b.T; out = s / sum(s, 1, keepdims=True)"
    assert set(proposed(formula, "num_warps maxnreg", **keys)) == {(8, None)}


@pytest.mark.parametrize(
    ("own", "cause"),
    [
        ({"tunables": {"BLOKC": 4}}, "did you mean BLOCK"),
        ({"tunables": {"LANES": 12}}, "LANES is a power of two"),
        ({"tunables": {"LANES": True}}, "LANES is a power of two"),
        ({"tunables": {"BM": 2048}}, "from 1 to 64"),
        ({"tunables": {"SPLIT": 3}}, "SPLIT is 0 or 1 or 2"),
        ({"constraints": "BLOCK < 0"}, "no variant that meets"),
        ({"entry": "f"}, "has a `source` of its own"),
        ({"backend": "cuda", "targets": "sm_90"}, "with cuda it needs a `source`"),
    ],
)
def test_mistakes_in_an_implementation(own, cause):
    with pytest.raises(BuildError, match=cause):
        spec_of("out = x", implementations={"cpu": BOTH["cpu"] | own})


def test_a_flavor_that_is_ruled_out_is_not_checked():
    keys = {"inputs": {"x": "float32[m, n]", "b": "float32[n]?"}}
    with pytest.raises(BuildError, match=r"this is None.*with has_b = False"):
        spec_of("out = x + b", **keys)
    spec = spec_of(
        "out = x + b", implementations={"cpu": BOTH["cpu"] | {"constraints": "has_b"}}, **keys
    )
    assert [variant.options for variant in expand(spec)] == [{"has_b": True}]
