import itertools
import random
from dataclasses import replace

import pytest

from kernmill.capture.config_merge import ConfigMerge
from kernmill.capture.observations import Function, Location, Observation
from kernmill.config.captured import read_captured
from kernmill.errors import BuildError

CONFIGS = [{"B": b, "num_warps": w} for b in ("16", "32") for w in ("2", "8")]


def seen(values, kept=None, configs=CONFIGS, was_sampled=False, more=lambda config: {}, gpu=None):
    launches = [(c, {**values, **c, **more(c)}) for c in kept or configs or [{}]]
    names = tuple(n for n in launches[0][1] if not n.startswith(("num_", "$")))
    function = Function(
        "id", "f", "ops", "0", Location("f", "ops"), names, (), ("num_warps",), configs, False, gpu
    )
    return Observation(function, 0, tuple(launches), was_sampled, {})


def merge(text, *observations, targets=()):
    return ConfigMerge("f.yaml", text, observations).run(None, targets).text


def variants(text):
    lines = read_captured("f.yaml", text.encode()).specializations
    return [[{**line.values, **config, **more} for config, more in line.configs] for line in lines]


def test_a_new_config_is_short():
    text = merge("", seen({"x": "fp16*/16", "n": "i32"}), seen({"x": "fp16*/16", "n": "i32=1"}))
    assert [line.partition("  #")[0] for line in text.splitlines()[1:-1]] == [
        "module: ops",
        "entry: f",
        "targets: [sm_90]",
        "shared:",
        "  {x: fp16*/16}",
        "specializations:",
        "  - {n: i32}",
        "  - {n: i32=1}",
        "tunables: {B: [16, 32], num_warps: [2, 8]}",
    ]


TEXTS = ["1", "1.0", "True", "None", "-inf", "'a, b'", "'#: {x}'", '"\'"', "(1, 2)", "'é\\n😀'"]
TEXTS += ["const fp16*", "tensordesc<fp16[8, 64]>", "-1", "null", "~", "*a", "a: b", "[1]", "-"]


@pytest.mark.parametrize("seed", range(15))
def test_what_was_seen_is_what_is_read(seed):
    rng = random.Random(seed)
    every = [dict(zip("ABC", each, strict=True)) for each in itertools.product("124", "12", "12")]
    configs = rng.sample(every, rng.randint(1, len(every)))
    text, observations = "", []
    for _ in range(3):
        kept = rng.sample(configs, rng.randint(1, len(configs)))
        values = {"x": rng.choice(TEXTS), "y": rng.choice(TEXTS[:2])}
        values |= rng.choice([{}, {"num_warps": "2"}, {"$TRITON_F32_DEFAULT": "ieee"}])
        even = rng.choice("12")
        new = seen(values, kept, configs, more=lambda c, even=even: {"E": str(c["A"] == even)})
        observations.append(new)
        before, text = text, merge(text, new)
        if text != before:
            assert variants(text)[-1][0] == new.launches[0][1]
    found = {frozenset(each.items()) for line in variants(text) for each in line}
    assert found == {frozenset(v.items()) for each in observations for _, v in each.launches}
    assert merge(text, *observations) == text


@pytest.mark.parametrize(
    "lines",
    [
        "\n  - {n: i32}  # mine\n  # after\n",
        "\n- n: i32  # mine\n  num_warps: 2\n\n# after\n",
        " [{n: i32}]  # mine\n# after\n",
        " {n: i32}  # mine\n# after\n",
        "\n  n: i32\n  num_warps: 2  # mine\n# after\n",
        "  # mine\n# after\n",
    ],
)
def test_a_line_is_added_to_any_style_of_list(lines):
    text = f"module: ops\nentry: f\nspecializations:{lines}targets: sm_80  # old\ntimeout: 5"
    merged = merge(text, seen({"n": "i64"}, configs=(), gpu="sm_90"))
    assert variants(merged)[-1] == [{"n": "i64"}]
    assert len(variants(merged)) == 1 + ("i32" in lines)
    for part in ("# mine", "# after", "targets: [sm_80, sm_90]  # old", "timeout: 5"):
        assert part in merged


def test_deleted_tunables_come_back_only_with_another_autotuner():
    first = seen({"n": "i32"})
    text = merge("", first).replace("num_warps: [2, 8]}", "num_warps: 8}  # faster")
    assert merge(text, first) == text
    text = merge(text, seen({"n": "i64"})).replace("i64}", "i64}  # rare")
    assert [len(line) for line in variants(text)] == [2, 2]
    text = merge(text, seen({"n": "i32"}, configs=[{"B": "64", "num_warps": "8"}, *CONFIGS[2:]]))
    assert [[each["B"] for each in line] for line in variants(text)] == [["64", "32", "32"], ["32"]]
    assert "# faster" in text and "# rare" in text


@pytest.mark.parametrize("was_sampled", [False, True])
def test_a_launch_that_pruning_leaves_no_shipped_config_gets_its_own_line(was_sampled):
    def pruned(kept):
        launch = seen({"n": "i32"}, kept, was_sampled=was_sampled)
        return replace(launch, function=replace(launch.function, is_pruned=True))

    launches = pruned(CONFIGS), pruned(CONFIGS[:2]), pruned(CONFIGS[2:]), pruned(CONFIGS[2:3])
    text = merge("", *launches)
    assert [line[0]["B"] for line in variants(text)] == ["16", "32"]
    assert merge(merge("", launches[0]), *launches) == merge(text, *launches) == text


def test_edits_to_a_line_and_to_the_targets_stay():
    text = merge("", seen({"n": "i32"})).replace("- {}", "- {tunables: {B: 32}}")
    text = text.replace("sm_90", "sm_80")
    assert merge(text, seen({"n": "i32"}, was_sampled=True, gpu="sm_90")) == text
    assert "[sm_80, gfx942]" in merge(text, seen({"n": "i32"}), targets=["gfx942"])


def test_the_users_own_configs_are_used_for_new_lines():
    text = merge("", seen({"n": "i32"})).replace("B: [16, 32]", "B: 128")
    assert merge(text, seen({"n": "i32"})) == text
    assert {each["B"] for each in variants(merge(text, seen({"n": "i64"})))[1]} == {"128"}


def test_lines_of_a_function_with_other_parameters_are_replaced():
    text = merge("", seen({"n": "i32"}), seen({"n": "i64"})).replace("[2, 8]", "2")
    assert variants(merge(text, seen({"m": "i32"}))) == [
        [{"m": "i32", "B": size, "num_warps": "2"} for size in ("16", "32")]
    ]


def test_a_faulty_config_is_an_error():
    with pytest.raises(BuildError, match=r"f\.yaml:\d"):
        merge("module: ops\nspecializations: [{\n", seen({"n": "i32"}))


def test_another_device_adds_its_autotuners_list():
    here = seen({"n": "i32"}, gpu="sm_90")
    there = seen({"n": "i32"}, configs=[{"B": "8", "num_warps": "2"}, CONFIGS[0]], gpu="sm_80")
    text = merge(merge("", here), there)
    assert [[each["B"] for each in line] for line in variants(text)] == [
        ["8", "16"],
        ["16", "16", "32", "32"],
    ]
    assert merge(text, here) == merge(text, there) == text
