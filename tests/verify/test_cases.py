import random

import pytest

from kernmill.model.source import SourceFacts
from kernmill.verify.action import Verification
from kernmill.verify.cases import CaseFinder
from kernmill.verify.solver import Solver
from kernmill_runtime.binaries import Folder
from kernmill_runtime.expressions import parse
from kernmill_runtime.signature import Argument, Signature
from kernmill_runtime.variant import LoadedVariant


def solver_for(sizes, guards=(), dtype="float32", shapes=()):
    shape = tuple(map(parse, sizes))
    tensors = [Argument("x", "input", dtype, shape), Argument("out", "output", dtype, shape)]
    entry = {"id": "v", "types": {}, "guards": guards, "constants": {}, "zeros": [], "needs": []}
    entry |= {"options": {}, "workspace": []}
    entry |= {"launches": [], "binary": {"path": "", "sha256": "", "evidence": ""}}
    return Solver(Signature(tensors, {}, ()), LoadedVariant(entry, Folder(".")), shapes)


def find(solver, tiles=(), memory=None):
    named = {f"TILE{tile}": tile for tile in tiles}
    settings = Verification("", {}, {}, ("", ""), tiles=named, memory=memory)
    return CaseFinder(solver, settings, on_device=True).find()


def lengths(cases, size):
    return {case.values[size] for case in cases.cases}


def test_cases_meet_random_guards_and_are_the_same_each_time():
    rng = random.Random(4)
    forms = ["{0} % {c} == 0", "{0} >= {c}", "{0} <= 4 * {c}", "{0} % {c} == 0 and {1} > 2"]
    for _ in range(15):
        guards = [
            rng.choice(forms).format(size, rng.choice("mnk"), c=rng.choice([3, 8, 24, 64]))
            for size in "mnk"
        ]
        found = find(solver_for("mnk", guards), [24])
        assert found.cases, guards
        assert all(eval(guard, {}, case.values) for guard in guards for case in found.cases)
        assert found == find(solver_for("mnk", guards), [24])


def test_mixed_cases_keep_the_guards_and_combine_long_sizes_with_any_others():
    def mixed(on_device=True):
        settings = Verification("", {}, {}, ("", ""), source=SourceFacts(branches=60))
        found = CaseFinder(solver_for("mnk", ["k % 4 == 0"]), settings, on_device).find()
        return [case.values for case in found.cases if case.is_mixed]

    calls = mixed()
    assert len(calls) == 60 and calls == mixed() and not mixed(on_device=False)
    assert all(call["k"] % 4 == 0 for call in calls)
    assert any(call["m"] == 1 and call["n"] > 100 for call in calls)
    assert len({(call["m"] % 8, call["n"] % 8) for call in calls}) > 24


@pytest.mark.parametrize("size", "mn")
def test_every_size_meets_one_a_prime_and_each_tiles_edges(size):
    tried = lengths(find(solver_for("mn"), [24, 500]), size)
    assert {1, 23, 24, 25, 499, 500, 501, 4099} <= tried


def test_a_guard_moves_an_edge_to_its_own_side_of_the_tile():
    assert {88, 96, 104} <= lengths(find(solver_for("n", ["n % 8 == 0"]), [96]), "n")


def test_configured_shapes_run_within_the_budget_and_all_under_full():
    solver = solver_for("n", shapes=[{"n": 77777}, {"n": 10**7}])
    assert {77777, 10**7} & lengths(find(solver), "n") == {77777}
    assert 10**6 < max(lengths(find(solver), "n")) < 10**7
    assert {77777, 10**7} <= lengths(find(solver, memory=1 << 30), "n")


@pytest.mark.parametrize(
    ("dtype", "gibibytes", "elements"),
    [("int8", 16, 2**31), ("float32", 128, 2**31), ("float32", 32, 2**29), ("float32", 8, None)],
)
def test_full_goes_past_two_to_the_31_where_memory_allows(dtype, gibibytes, elements):
    found = find(solver_for("mn", ["n % 4 == 0"], dtype), memory=gibibytes << 30)
    huge = [case.values["m"] * case.values["n"] for case in found.cases if case.is_huge]
    assert [elements < count < 1.1 * elements for count in huge] == ([True] if elements else [])
    assert bool(found.omitted) == (elements is None)


def test_each_tensor_gets_only_the_alignment_that_it_was_promised():
    solver = solver_for("n", ["aligned(x, 64) or n < 4"])
    assert solver.weakest_alignments({"n": 8}) == {"x": 64, "out": 4}
    assert solver.weakest_alignments({"n": 3}) == {"x": 4, "out": 4}


def test_a_bound_and_a_remainder_are_met_together():
    assert 5007 in lengths(find(solver_for("n", ["n % 1000 == 7 and n > 5000"])), "n")


def test_a_filter_is_made_to_fit_its_image():
    def tensor(name, role, *sizes):
        return Argument(name, role, "float32", tuple(map(parse, sizes)))

    outer = "h - dilation * (r - 1)", "(w - dilation * (s - 1)) // abs(step)"
    arguments = [tensor("x", "input", "h", "w", "c", "d"), tensor("weight", "input", "r", "s")]
    arguments += [Argument("dilation", "input", "int32", None, 2), tensor("out", "output", *outer)]
    arguments.append(Argument("step", "input", "int32", None, -1))
    signature = Signature(arguments, {}, [parse("dilation > 0")])
    cases = find(Solver(signature, solver_for("n").variant, ())).cases
    other = [case.values for case in cases if case.data in ("wide", "large", "small", "negative")]
    assert len(other) == 4
    assert all(values[size] > 1 for values in other for size in "hwrs")


@pytest.mark.parametrize(
    "guards",
    [
        ["m >= 512", "n >= 512"],
        ["m * n >= 1e6"],
        ["m == 2 * n", "n >= 300"],
        ["m % 256 == 0", "100 <= n <= 200"],
        ["m >= 4 * n", "n > 64"],
    ],
)
def test_cases_spread_within_a_narrow_domain(guards):
    cases = find(solver_for("mn", guards)).cases
    assert all(eval(guard, {}, case.values) for guard in guards for case in cases)
    normal = {(case.values["m"], case.values["n"]) for case in cases if case.data == "normal"}
    assert len({m for m, _ in normal}) >= 3
    assert any(n % 2 and m != n and min(m, n) > 1 for m, n in normal)
    assert {"wide", "large"} <= {case.data for case in cases}


def test_calls_above_every_budget_still_have_tails():
    assert {n % 16 for n in lengths(find(solver_for("n", ["n >= 2**25"])), "n")} == {0, 3}
