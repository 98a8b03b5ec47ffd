"""The config of a captured function: its errors, and the variants that it expands to."""

import json
import random

import pytest

from kernmill.backends.interface import find_backend
from kernmill.builder.specs import load_spec
from kernmill.config.backend_keys import ConfigContext
from kernmill.config.captured import read_captured
from kernmill.errors import BuildError
from kernmill.model.variants import expand
from support import CHECKOUT

CONFIG = """\
module: ops
entry: scale
targets: [sm_90]
shared: {x: fp32*/16, ONE: 1}
specializations:
  - {n: i32/16, step: i32=1}
  - {n: i32, step: i32/16, tunables: [{BLOCK: 128, num_warps: 4}, {num_warps: 2}]}
tunables: {BLOCK: [64, 128], num_warps: [2, 4]}
"""


def spec_of(text):
    context = ConfigContext(lambda path: path.startswith("kernels/"), find_backend)
    return load_spec("scale", "scale.yaml", text.encode(), context)


def arguments_of(text, hinted):
    variants = [each for each in expand(spec_of(text)) if each.hinted == hinted]
    return [each.implementation.backend_options.arguments for each in variants]


def test_a_line_selects_and_orders_the_autotuners_configs():
    first, second = read_captured("scale.yaml", CONFIG.encode()).specializations
    assert len(first.configs) == 4
    assert [(each["BLOCK"], each["num_warps"]) for each, _ in second.configs] == [
        ("128", "4"),
        ("64", "2"),
        ("128", "2"),
    ]
    assert second.values == {"x": "fp32*/16", "ONE": "1", "n": "i32", "step": "i32/16"}


def test_lines_that_differ_only_in_hints_share_their_general_variants():
    general = arguments_of(CONFIG, hinted=False)
    assert len(arguments_of(CONFIG, hinted=True)) == 7 and len(general) == 4
    assert {(a["x"], a["n"], a["step"], a["ONE"]) for a in general} == {
        ("fp32*", "i32", "i32", "1")
    }
    assert not arguments_of(CONFIG + "general: false\n", hinted=False)


def test_a_value_may_depend_on_the_config():
    own = "tunables: [{BLOCK: 64, EVEN: True}, {BLOCK: 128, EVEN: False}]"
    text = CONFIG.replace("step: i32=1}", f"step: i32=1, {own}}}")
    found = {(a["BLOCK"], a["EVEN"]) for a in arguments_of(text, hinted=True) if "EVEN" in a}
    assert found == {("64", "True"), ("128", "False")}


def test_equal_numbers_of_different_types_are_different_constants():
    lines = "".join(f"  - {{x: fp32*, C: {text}}}\n" for text in ("1", "1.0", "True", "\"'1'\""))
    text = f"module: ops\nentry: scale\ntargets: sm_90\nspecializations:\n{lines}"
    assert [each["C"] for each in arguments_of(text, hinted=False)] == ["1", "1.0", "True", "'1'"]


def test_ids_stay_when_lines_move_or_values_become_shared():
    draw = random.Random(0)
    lines = [
        {"x": draw.choice(["fp16*", "fp16*/16"]), "n": draw.choice(["i32", "i32=1"]), "K": f"{k}"}
        for k in range(12)
    ]

    def ids(lines, shared):
        listed = "".join(f"  - {json.dumps(line)}\n" for line in lines)
        head = f"module: ops\nentry: f\ntargets: sm_90\nshared: {json.dumps(shared)}\n"
        text = f"{head}tunables: {{B: [1, 2]}}\nspecializations:\n{listed}"
        return {variant.id for variant in expand(spec_of(text))}

    wanted = ids([line | {"y": "None"} for line in lines], {})
    for _ in range(5):
        draw.shuffle(lines)
        assert (
            ids([dict(draw.sample([*each.items()], 3)) for each in lines], {"y": "None"}) == wanted
        )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("module: ops\n", "", "1: the config needs either `module` or `source`"),
        ("module: ops", "module: ops; import os", "1: module must be a name in Python"),
        ("entry: scale\n", "", "1: the config lacks `entry`"),
        ("entry: scale", "entry: a.b", "2: entry must be a name in Python"),
        ("[sm_90]", "[x86-64]", "3: the backend triton cannot build for x86-64"),
        ("shared:", "sharde:", "4: unknown key sharde in the config; did you mean shared?"),
        ("ONE: 1", "ONE: [1, 2]", "4: ONE must be one value"),
        ("ONE: 1", "ONE: (1, 2)", "4: put quotes around a value that has commas"),
        ("  - {n: i32/16, step: i32=1}", "  - i32", "6: write each specialization as"),
        ("[64, 128]", "[]", "8: BLOCK has no value"),
        ("{BLOCK: [64, 128], num_warps: [2, 4]}", "{BLOCK: 64, num_warps: 4}", "7: none of the"),
        ("module: ops", "module: ops\npath: nowhere", "2: nowhere does not exist"),
        ("module: ops", "module: ops\npath: /usr", "2: path must be a folder, relative to"),
    ],
)
def test_an_error_names_its_line(old, new, message):
    with pytest.raises(BuildError) as caught:
        spec_of(CONFIG.replace(old, new))
    assert f"scale.yaml:{message}" in str(caught.value)


def test_the_schema_takes_the_config_and_no_other_key():
    jsonschema, yaml = pytest.importorskip("jsonschema"), pytest.importorskip("yaml")
    validator = jsonschema.Draft7Validator(
        json.loads((CHECKOUT / "kernmill.schema.json").read_text())
    )
    assert validator.is_valid(yaml.safe_load(CONFIG))
    assert not validator.is_valid(yaml.safe_load(CONFIG + "inputs: {}\n"))
    assert not validator.is_valid(yaml.safe_load(CONFIG + "source: scale.py\n"))


def test_a_tolerance_names_a_pointer_and_may_exclude_it():
    assert spec_of(CONFIG + "tolerance: {x: {atol: .inf}}").tolerance["x"]["atol"] == float("inf")
    for wrong, message in (("{n: {atol: 1}}", "known: x"), ("{atol: .inf}", "and finite")):
        with pytest.raises(BuildError, match=message):
            spec_of(f"{CONFIG}tolerance: {wrong}")
