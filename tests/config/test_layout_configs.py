"""What configs may say of dynamic options, layouts and optional axes, and the cases that follow."""

import itertools
import json
import random

import pytest

from kernmill.backends.descriptors import describe_descriptor
from kernmill.backends.parameters import c_parameters
from kernmill.backends.triton.arguments import launch_arguments
from kernmill.errors import BuildError
from kernmill.model.variants import expand
from kernmill.model.workloads import requested_workloads, workload_scope
from kernmill.records.record import parse_shape, shape_text
from kernmill.select.candidates import describe
from kernmill.verify.action import Verification
from kernmill.verify.cases import CaseFinder
from kernmill.verify.data_kinds import NORMAL
from kernmill.verify.verifier import open_solver
from kernmill_runtime.expressions import parse
from sample_config import read
from support import CHECKOUT

CONFIG = (CHECKOUT / "tests/projects/layouts/configs/product.yaml").read_text()
DYNAMIC = "dynamic: [has_bias, activation, a_transposed, b_transposed]"
TILE = "    tunables: {tile: 4}\n"
TRITON = (
    "  gpu: {backend: triton, source: f.py, targets: sm_90, grid: 1, types: {T: float32}, %s}\n"
)


def changed(*pairs):
    text = CONFIG
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text
        text = text.replace(old, new, 1)
    return text


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("[has_bias,", "[has_bais,", 23, "has_bais, which is no option; did you mean has_bias"),
        (TILE, "    constraints: not has_bias\n", 24, "cannot read the dynamic option has_bias"),
        (TILE, TILE + "  other: {backend: c, source: f.c}\n", 25, "dynamic in both or in neither"),
        ("T[batch?, m, n]", '{type: "T[batch?, m, n]", transposable: true}', 9, "out is written"),
        ("T[batch?, m, n]", '{type: "T[batch?, m, n]", in_place: a}', 9, "a is transposable, so"),
        ("T[n]?", '{type: "T[n]", transposable: true}', 7, "bias needs two axes"),
        ("T[batch?, m, k]", "T[*batch, m]", 5, "a needs two axes besides the leading ones"),
        ("T[batch?, m, k]", "int4[batch?, m, k]", 5, "int4 is held in pairs"),
        ("bias: T[n]?", "a_transposed: int32", 7, "a_transposed is already an option"),
        ("T[batch?, m, n]", "T[2 * batch?, m, n]", 9, "only an axis that is a bare name"),
        ("T[batch?, m, n]", "T[batch, m, n]", 9, "write batch? in out too"),
        (
            "T[batch?, m, n]",
            "T[other?, m, n]",
            9,
            "other? must also be in a tensor that every call passes",
        ),
        ("options:", "sizes: {batch: 2}\noptions:", 5, "batch is no size that a call gives"),
        (TILE, '    workspace: {w: "T[batch?, m]"}\n', 24, "declare w as"),
        ("activation: relu,", "activation: gelu,", 18, "activation is none or relu or half, not"),
        ("has_bias: true", "has_bias: 2", 18, "has_bias is false or true, not 2"),
        (TILE, "    openmp: maybe\n", 24, "openmp must be true, false or auto"),
    ],
)
def test_errors(old, new, line, message):
    with pytest.raises(BuildError) as caught:
        read(changed(old, new))
    told = str(caught.value).splitlines()
    assert any(each.startswith(f"configs/k.yaml:{line}:") and message in each for each in told), (
        told
    )


def test_an_optional_axis_needs_an_input_to_show_it():
    with pytest.raises(BuildError, match="must also be in a tensor that every call passes"):
        read(changed("T[batch?, m, k]", "T[m, k]", "T[batch?, k, n]", "T[k, n]"))


def test_a_boolean_goes_as_its_truth_and_any_other_value_as_its_place():
    options = "half]\n  fast: [true, false]\n  step: [4, 2]"
    variant = expand(read(changed("half]", options, DYNAMIC, "dynamic: [step, fast]")))[0]
    n, step, fast = c_parameters(variant)[-3:]
    assert (n.text, step.type, fast.type) == ("n", "int32", "int32")
    assert [parse(step.text)({"step": value}) for value in (4, 2)] == [0, 1]
    assert [parse(fast.text)({"fast": value}) for value in (True, False)] == [1, 0]


def test_a_shape_selects_a_flavor_or_a_call():
    spec = read(changed(DYNAMIC, "dynamic: [activation, a_transposed, b_transposed]"))
    without, with_bias = (each.shapes for each in describe(expand(spec)[:2], {}))
    assert without == ["batch:1,k:8,m:8,n:8"]
    assert with_bias == [*without, "activation:relu,b_transposed:1,batch:2,k:4,m:8,n:6"]
    requested = requested_workloads("m:1,n:2,k:3,has_bias:true,activation:none", [spec])
    shapes = [each.shapes for each in describe(expand(spec)[:2], requested)]
    assert shapes == [[], ["batch:1,k:3,m:1,n:2"]]


def test_a_spread_draws_evenly_among_values():
    ranges = "{m: [1, 999], n: 4, k: 4, activation: [none, relu, half], b_transposed: true}"
    spec = read(changed("shapes:", f"spread: {{count: 30, ranges: {ranges}}}\nshapes:"))
    shapes = spec.implementations[0].spread
    assert {(shape["batch"], shape["b_transposed"]) for shape in shapes} == {(1, True)}
    drawn = [shape["activation"] for shape in shapes]
    assert all(8 <= drawn.count(word) <= 12 for word in ("none", "relu", "half"))


@pytest.mark.parametrize("value", ["inf", "nan", "1", "true", 0.5, -3])
def test_any_value_survives_the_text_of_a_shape(value):
    signature = read(changed("half]", f"{json.dumps(value)}]")).signature
    shape = parse_shape(shape_text({"batch": 1, "m": 1, "n": 1, "k": 1, "activation": value}))
    assert workload_scope(signature, {"T": "float32"}, shape)["activation"] == value


def gpu_variants(keys):
    return [each for each in expand(read(CONFIG + TRITON % keys)) if each.hinted]


def test_descriptors_strides_and_hints_follow_the_memory():
    keys = "dynamic: [has_bias, activation, b_transposed], call: [stride(a, 1), stride(a, -1)], "
    keys += "descriptors: {tiles: {tensor: a, block: [1, 16, 16]}}"
    sizes = {"batch": 2, "m": 3, "k": 5}
    for variant, innermost in zip(gpu_variants(keys), "km", strict=True):
        shape = describe_descriptor(variant.implementation.backend_options.descriptors[0], variant)[
            "shape"
        ]
        assert parse(shape[-1])(sizes | variant.options) == sizes[innermost]
        offered = launch_arguments(variant)
        strides = [e.constant.value if e.constant else e.divisor for e in offered.in_order]
        assert strides == ([4, 1] if innermost == "k" else [1, 4])
        assert offered.by_name["m"].divisor == (4 if innermost == "m" else 1)
    (dynamic,) = gpu_variants(f"{DYNAMIC}, call: [stride(a, 1), stride(a, -1)]")
    assert not any(each.constant for each in launch_arguments(dynamic).in_order)


def test_every_admitted_combination_gets_a_case():
    rng, signature = random.Random(0), read(CONFIG).signature
    conditions = ["has_bias", "not a_transposed", "b_transposed", "activation != 'relu'"]
    limits = ["m % 4 == 0", "k % 8 == 0", "n > 10", "False", "False"]
    every = [
        dict(zip(signature.options, v, strict=True))
        for v in itertools.product(*signature.options.values())
    ]
    for _ in range(12):
        pairs = list(zip(rng.sample(conditions, 2), rng.sample(limits, 2), strict=True))
        launch = {"types": {"T": "float32"}, "options": {}, "needs": [], "constants": {}}
        launch |= {"workspace": []}
        launch |= {"guards": [" or ".join(pair) for pair in pairs], "zeros": [], "launches": []}
        launch["workspace"] = []
        settings = Verification("", launch, signature.to_json(), ("", ""), tiles={"TILE": 16})
        solver = open_solver(settings)
        cases = CaseFinder(solver, settings, on_device=True).find().cases
        calls = [case.values for case in cases if case.data == NORMAL]
        assert len(cases) < 110
        assert not any(solver.violations(case.values) for case in cases)
        for options in every:
            is_admitted = all(parse(c)(options) or limit != "False" for c, limit in pairs)
            assert any(options.items() <= each.items() for each in calls) == is_admitted
            for layout in ("a_transposed", "b_transposed") if is_admitted else ():
                own = [each for each in calls if each[layout] == options[layout]]
                assert any(each["k"] > 4000 for each in own)
                assert any(each["k"] in (17, 24) for each in own)
