"""`tune`, on a kernel whose variants waste time on purpose, so that the winners are certain."""

import functools
import json
import shutil
import signal

import numpy as np
import pytest

from kernmill.errors import BuildError
from kernmill.records.record import parse_record
from needs import needs_triton, needs_x86
from support import NO_GPU, tree, wait_for
from temp_project import Project
from wasteful import (
    HEAVY,
    LIGHT,
    SHAPES,
    SLOW,
    WASTEFUL,
    add_implementation,
    chosen,
    import_the_factor,
    record,
    record_file,
    shipped,
    short,
    wasteful,
    winners,
)


@pytest.fixture(scope="module")
def original(shared_project):
    wasteful(shared_project).run("tune")
    return shared_project


@pytest.fixture
def tuned(original, tmp_path):
    """Another checkout of the tuned project, with the same store."""
    copy = Project(tmp_path / "copy", original.cache)
    for folder in ("configs", "kernels"):
        for name, content in tree(original / folder).items():
            copy.write(f"{folder}/{name}", content.decode())
    return copy


def test_only_the_winners_ship_and_the_tree_splits_between_their_shapes(original):
    assert winners(original) == {"n:16": "each50-setup0", "n:65536": "each0-setup100000"}
    assert shipped(original) == ["each0-setup100000", "each50-setup0"]
    lengths = (1, 1023, 1024, 10**6)
    assert [chosen(original, n) for n in lengths] == ["each50-setup0"] * 2 + [
        "each0-setup100000"
    ] * 2
    explanation = original.load().double.explain(np.ones(5, "f"))
    assert f"as tuned on {record(original).device.name}: n = 5 < 1024" in str(explanation)
    assert original.load().double(np.ones(5000, "f")).sum() == 10000
    assert len(original.report()) == 3


def test_a_record_ties_timings_to_digests(original):
    manifest = json.loads((original / "generated/bundle/manifest.json").read_text())
    for variant in manifest["kernels"]["double"]["variants"]:
        result = record(original).results[variant["id"]]
        assert result.sha256 == variant["binary"]["sha256"]
        assert set(result.us) == {"n:16", "n:65536"}
    assert "merge=union" in (original / "configs/tuned/.gitattributes").read_text()


@pytest.mark.slow
def test_another_checkout_builds_the_same_bundle_also_from_the_winners_alone(
    original, tuned, tmp_path
):
    tuned.env["KERNMILL_CACHE"] = str(tmp_path / "empty")
    tuned.edit("configs/double.yaml", "shapes:", "build: tuned\nshapes:")
    assert tuned.work("stale=error") == (2, 2)
    assert tree(tuned / "generated/bundle") == tree(original / "generated/bundle")
    assert "each400" in tuned.run("show", "double/main-each400")


@pytest.mark.slow
def test_a_second_tune_changes_nothing_and_later_ones_only_what_is_new(tuned):
    before = tree(tuned / "configs")
    assert "0 new timings" in tuned.run("tune")
    assert tree(tuned / "configs") == before
    old = record(tuned).results
    assert "3 new timings" in tuned.run("tune:double", "shape=n:300000")
    tuned.edit("configs/double.yaml", HEAVY, f"{HEAVY}, {{setup: 400000, each: 60}}")
    settled = record(tuned).winners
    assert "3 new timings" in tuned.run("tune")
    assert [each.winner for each in record(tuned).winners.values()] == [
        each.winner for each in settled.values()
    ]
    (loser,) = (name for name in old if "each400" in name)
    assert old[loser].us.items() < record(tuned).results[loser].us.items()


@pytest.mark.slow
def test_a_new_variant_that_clearly_wins_takes_over(project):
    wasteful(project, "shapes: {n: 16}", [SLOW]).run("tune")
    assert "1 new timing" in wasteful(project, "shapes: {n: 16}", [SLOW, LIGHT]).run("tune")
    assert shipped(project) == ["each50-setup0"]


@pytest.mark.slow
@pytest.mark.parametrize("forcing", [["-a", "tune"], ["tune", "force=true"]])
def test_a_forced_tune_replaces_a_winner_that_is_clearly_beaten(tuned, forcing):
    path = record_file(tuned)
    path.write_text(
        path.read_text().replace(
            '"winner": "main-each50-setup0', '"winner": "main-each400-setup400000'
        )
    )
    tuned.run("tune")
    assert winners(tuned)["n:16"] == "each400-setup400000"
    tuned.run(*forcing)
    assert winners(tuned)["n:16"] == "each50-setup0"


@pytest.mark.slow
def test_a_stale_record_is_named_and_kept_as_a_hint(tuned):
    tuned.edit("kernels/double/loop.c.j2", "2 * x[i]", "x[n - 1 - (n - 1 - i)] * 4 / 2")
    for _ in range(2):  # also when there is nothing to do
        assert f"{record_file(tuned).relative_to(tuned.root)} is stale" in tuned.run()
    assert json.loads((tuned / "generated/report.json").read_text())["stale"]
    assert (chosen(tuned, 16), chosen(tuned, 65536)) == ("each50-setup0", "each0-setup100000")
    assert "stale=error, and" in tuned.fail("stale=error")
    assert "6 new timings" in tuned.run("tune", "bundle", "stale=error")


@pytest.mark.slow
def test_a_further_requirement_keeps_the_evidence_and_a_weaker_one_does_not(tuned):
    tuned.edit("configs/double.yaml", "implementations:", "requires: n < 2 ** 30\nimplementations:")
    tuned.run("stale=error")
    tuned.edit("kernels/double/reference.py", "2 * x", "x + x")
    tuned.run("tune")
    tuned.edit("configs/double.yaml", "2 ** 30", "2 ** 31")
    assert "the rules of verification changed" in tuned.fail("stale=error")


@pytest.mark.slow
def test_an_edit_to_the_reference_is_verified_again_and_not_timed_again(tuned):
    times = {name: result.us for name, result in record(tuned).results.items()}
    tuned.write("kernels/double/helper.py", "TWO = 2\n")
    tuned.write(
        "kernels/double/reference.py", "from helper import TWO\ndef reference(x): return TWO * x\n"
    )
    assert "the reference or the rules" in tuned.run()
    assert "0 new timings" in tuned.run("tune")
    assert {name: result.us for name, result in record(tuned).results.items()} == times
    tuned.run("stale=error")
    tuned.write("kernels/double/helper.py", "TWO = 2.0\n")
    tuned.fail("stale=error")


@pytest.mark.slow
def test_a_new_tunable_inherits_the_hints(tuned):
    tuned.edit("configs/double.yaml", "{setup", "{unused: [1, 2], setup")
    assert "no longer has the winner" in tuned.run()
    assert (chosen(tuned, 16), chosen(tuned, 65536)) == ("each50-setup0", "each0-setup100000")
    tuned.run("tune", "bundle", "stale=error")
    assert len(record(tuned).results) == 6


def test_an_untuned_device_takes_the_nearest_record(tuned):
    path, own = record_file(tuned), record(tuned).device
    swapped = path.read_text().replace(
        '"winner": "main-each50-setup0', '"winner": "main-each400-setup400000'
    )
    path.with_name("far.jsonl").write_text(swapped.replace(own.name, "Another make"))
    path.write_text(path.read_text().replace(own.name, f"{own.name} Plus"))
    tuned.run()
    explanation = tuned.load().double.explain(np.ones(16, "f"))
    assert (explanation.tuned_on, short(explanation.variant)) == (
        f"{own.name} Plus",
        "each50-setup0",
    )
    path.unlink()
    tuned.run()
    assert chosen(tuned, 16) == "each400-setup400000"
    path.with_name("far.jsonl").unlink()
    tuned.run()
    assert len(shipped(tuned)) == 3


@pytest.mark.slow
def test_trimming(tuned):
    tuned.edit("configs/double.yaml", "shapes:", "trim: {loss: 10%}\nshapes:")
    tuned.run()
    assert len(shipped(tuned)) == 2
    size = max(path.stat().st_size for path in tuned.root.glob("generated/bundle/double/*"))
    for trim in ("loss: 900000%", f"size: {size}"):
        wasteful(tuned, top=f"{SHAPES}\ntrim: {{{trim}}}").run()
        assert len(shipped(tuned)) == 1
    assert "trim allows 1,024 bytes" in wasteful(tuned, top=f"{SHAPES}\ntrim: {{size: 1K}}").fail()


@pytest.mark.slow
def test_guards_still_hold_and_a_fallback_ships(project):
    tunables = "{setup: 0, each: 0, tile: 8}", "{setup: 50000, each: 0, tile: 4}"
    tunables += ("{setup: 900000, each: 0, tile: 1}", "{setup: 200000, each: 0, tile: 1}")
    wasteful(project, "shapes: {n: 64}", tunables, "guard: n % tile == 0").run("tune")
    assert shipped(project) == ["each0-setup0", "each0-setup200000"]
    assert (chosen(project, 80), chosen(project, 84)) == ("each0-setup0", "each0-setup200000")
    assert "needs `n % tile == 0` (n=84, tile=8)" in str(
        project.load().double.explain(np.ones(84, "f"))
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("out[n - 1] = 0;", "1 of 3,000,000 elements of out are wrong"),
        ("*(volatile int *)0 = 0;", "SIGSEGV"),
    ],
)
def test_a_variant_that_fails_only_on_a_large_shape_never_ships(project, fault, cause):
    text = WASTEFUL[:-2] + f'    if (N_IS("3000000") && !{{{{ setup }}}}) {fault}\n}}\n'
    wasteful(project, "shapes: {n: 3000000}", ("{setup: 0, each: 0}", HEAVY), text=text).run()
    assert cause in project.fail("tune")
    assert winners(project) == {"n:3000000": "each0-setup100000"}
    assert ".jsonl records: on the shape n=3000000" in project.fail()
    project.edit("configs/double.yaml", "shapes:", "on_failure: skip\nshapes:")
    project.run()
    assert shipped(project) == ["each0-setup100000"]


@pytest.mark.slow
def test_updates_are_restored_between_runs(project):
    project.write(
        "configs/grow.yaml",
        """\
        updates: {x: "float32[n]"}
        data: {x: {range: [-100, 100]}}
        reference: grow.py:grow
        shapes: {n: 8}
        implementations:
          loop: {backend: c, source: grow.c.j2, tunables: {unused: [1, 2]}}
        """,
    )
    project.write("kernels/grow.py", "def grow(x):\n    return x + 1000\n")
    body = "for (int64_t i = 0; i < n; i++) { if (x[i] > 900) __builtin_trap(); x[i] += 1000; }"
    project.write("kernels/grow.c.j2", f"{{{{ signature }}}} {{ {body} }}")
    assert "2 new timings" in project.run("tune")


@pytest.mark.slow
def test_a_killed_run_keeps_what_it_measured(project):
    gate = project.root / "open"
    waiting = f'while (N_IS("3000000") && access("{gate}", 0)) usleep(1000);'
    text = f"#include <unistd.h>\n{WASTEFUL[:-2]}{waiting}}}\n"
    wasteful(project, "shapes: [{n: 16}, {n: 3000000}]", (HEAVY, "{setup: 0, each: 0}"), text=text)
    with project.start("tune") as process:
        wait_for(lambda: any(project.root.glob("configs/tuned/*/*.jsonl")) and winners(project))
        process.send_signal(signal.SIGKILL)
    gate.touch()
    assert "2 new timings" in project.run("tune")


def bowl(project):
    """Of 180 variants, the fastest has a=7, b=2 and c=1."""
    steps = "{% set setup = 20000 * ((a - 7) | abs + (b - 2) | abs + (c - 1) | abs) %}\n"
    steps += "{% set each = 0 %}\n"
    space = f"{{a: {list(range(10))}, b: {list(range(6))}, c: [0, 1, 2]}}"
    return wasteful(project, "shapes: {n: 16}\nbuild: tuned", [space], text=steps + WASTEFUL)


@pytest.mark.slow
def test_a_large_space_is_searched_and_only_what_is_visited_is_compiled(project):
    bowl(project).run("tune")
    assert len(record(project).results) <= 30
    times = sorted(result.us["n:16"] for result in record(project).results.values())
    (winner,) = (record(project).results[each.winner] for each in record(project).winners.values())
    assert (
        sum(abs(winner.tunables[k] - best) for k, best in zip("abc", (7, 2, 1), strict=True)) <= 1
    ), times
    before = tree(project / "configs")
    project.run("tune")
    assert tree(project / "configs") == before
    assert len(project.report()) == 1


@pytest.mark.slow
def test_a_budget_cuts_a_search_short_and_a_larger_one_goes_on(project):
    assert "the budget ran out" in bowl(project).run("tune", "budget=0.01s")
    before, visited = tree(project / "configs"), len(record(project).results)
    project.run("tune", "budget=0.01s")
    assert tree(project / "configs") == before
    assert "ran out" not in project.run("tune", "budget=10m")
    assert len(record(project).results) > visited


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["tune", "budget=soon"], "budget=soon is not a time"),
        (["tune", "search=wide"], "search is auto, all or beam"),
        (["tune", "shape=m:4"], "does not fit double"),
        (["tune:dubble"], "did you mean tune:double"),
        (["pack", "dubble"], "did you mean double"),
        (["tune", "double"], "name a kernel as in tune:double"),
        (["pack:double"], "did you mean `pack double`"),
        (["tune", "targets=sm_80"], "targets=sm_80 selects no variant"),
        (["tune", "targets=host,sm_80"], "targets=sm_80 selects no variant"),
        (["stale=maybe"], "stale is warn or error"),
    ],
)
def test_bad_settings(tuned, words, message):
    assert message in tuned.fail(*words)
    assert not (tuned / "generated/bundle/manifest.json").exists()


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("format", "1"),
        ("device", None),
        ("architecture", ["x86-64"]),
        ("copy_rate", float("nan")),
        ("references", "kernels/double/reference.py"),
        ("references", ["a\0b"]),
        ("noise", "low"),
        ("shape", "n:nan"),
        ("failure", 3),
    ],
)
def test_a_field_of_the_wrong_kind_is_named(original, field, value):
    entries = [json.loads(line) for line in record_file(original).read_text().splitlines()]
    number = {"noise": 2, "shape": 2, "failure": 4}.get(field, 1)
    entries[number - 1][field] = value
    with pytest.raises(BuildError, match=f"r:{number}: this line is damaged: .*{field}"):
        parse_record("r", "\n".join(map(json.dumps, entries)).encode())


@pytest.mark.slow
def test_an_odd_count_of_int4_is_neither_tuned_nor_benched(project):
    text = "{{ signature }} { out[0] = 0; }"
    project.kernel(text=text, top="shapes: [{n: 7}, {n: 8}]", wanted="x[:1] * 0")
    project.edit("configs/double.yaml", "x: float32[n]", "x: int4[n]")
    project.edit("configs/double.yaml", "out: float32[n]", "out: int32[1]")
    assert "left out n:7" in project.run("tune", "bench")
    results = json.loads((project / "generated/bench.json").read_text())["results"]
    assert [each["shape"] for each in results] == [{"n": 8}]
    assert "a call needs `n % 2 == 0`" in project.fail("tune", "shape=n:9")


def test_a_damaged_record_is_an_error_and_is_left_alone(tuned):
    path = record_file(tuned)
    path.write_bytes(damaged := path.read_bytes()[:-30])
    for task in ("bundle", "tune"):
        assert f"{path.name}:6: a record has one JSON object on each line" in tuned.fail(task)
    assert path.read_bytes() == damaged


@pytest.mark.slow
@needs_triton
def test_a_rejected_fallback_gives_way_to_the_next(project):
    project.triton_kernel(top="build: tuned", tunables="{BLOCK: 256, num_warps: [64, 4, 8]}")
    for _ in range(2):
        project.run(env=NO_GPU)
        outcomes = [(row["tunables"]["num_warps"], row["status"]) for row in project.report()]
        assert outcomes == [(64, "rejected")] * 2 + [(4, "ok")] * 2


@pytest.mark.slow
def test_a_variant_that_did_not_compile_is_timed_once_it_does(project):
    broken = "{% if each == 50 %}\n#error not yet\n{% endif %}\n"
    wasteful(project, "shapes: {n: 16}", (SLOW, LIGHT), text=WASTEFUL + broken).fail("tune")
    before = tree(project / "configs")
    project.fail("tune")
    assert tree(project / "configs") == before
    assert "1 new timing" in wasteful(project, "shapes: {n: 16}", (SLOW, LIGHT)).run("tune")
    assert winners(project) == {"n:16": "each50-setup0"}


@pytest.mark.slow
def test_a_failure_ends_with_the_fault_in_the_references_helper(project):
    import_the_factor(wasteful(project, "shapes: {n: 16}", [LIGHT]), 3)
    project.fail("tune")
    import_the_factor(project, 2)
    project.run()
    assert "1 new timing" in project.run("tune")


@pytest.mark.slow
def test_a_recorded_failure_is_current_and_is_retried_under_new_checks(project):
    text = WASTEFUL.replace("2 * x[i]", "({{ each }} == 50 ? 2.02 : 2) * x[i]")
    top = "shapes: {n: 16}\non_failure: skip"
    import_the_factor(wasteful(project, top, (LIGHT, SLOW), text=text), 2)
    project.run("tune", "bundle", "stale=error")
    assert winners(project) == {"n:16": "each400-setup400000"}
    project.edit("configs/double.yaml", "shapes:", "tolerance: {rtol: 0.1, atol: 0.1}\nshapes:")
    project.run("tune")
    assert winners(project) == {"n:16": "each50-setup0"}


@pytest.mark.slow
def test_skip_does_not_pass_a_run_in_which_every_variant_fails(project):
    top = "shapes: {n: 16}\non_failure: skip"
    import_the_factor(wasteful(project, top, (LIGHT, SLOW)), 2)
    project.run("tune")
    before, bundle = winners(project), tree(project / "generated/bundle")
    import_the_factor(project, 3)
    for _ in range(2):  # the second run knows the failures from the record
        assert "no variant of double works" in project.fail("tune")
    import_the_factor(project, 2)
    assert "no variant of double works" in project.fail("tune", env={"CFLAGS": "-Dout=1"})
    assert (winners(project), tree(project / "generated/bundle")) == (before, bundle)


@pytest.mark.slow
def test_a_reference_that_is_edited_during_a_run_is_not_vouched_for(project):
    reference = project / "kernels/double/reference.py"
    editing = f'FILE *f = fopen("{reference}", "a"); fputs("#\\n", f); fclose(f);'
    once = f'N_IS("3000000") && !mkdir("{project / "edited"}", 0700)'
    text = f"#include <sys/stat.h>\n{WASTEFUL[:-2]}if ({once}) {{ {editing} }}}}"
    wasteful(project, "shapes: {n: 3000000}", [HEAVY], text=text)
    assert "is stale: the reference" in project.run("tune", "bundle")
    project.run("tune", "bundle", "stale=error")


@pytest.mark.slow
def test_a_forced_run_that_is_killed_is_finished_by_the_next(project):
    """The first comparison has 16 of the variants, and the last variant waits in the second."""
    gate, came = project / "closed", project / "came"
    waiting = f'while (n == 16 && !access("{gate}", 0)) mkdir("{came}", 0700), usleep(1000);'
    text = "#include <sys/stat.h>\n#include <unistd.h>\n" + WASTEFUL[:-2]
    text += f"if ({{{{ each }}}} == 16) {waiting}}}\n"
    space = "{setup: 0, each: 0}", f"{{setup: 100000, each: {list(range(1, 17))}}}"
    wasteful(project, "shapes: {n: 16}", space, text=text).run("tune")
    gate.touch()
    with project.start("tune", "force=true") as process:
        wait_for(came.exists)
        process.send_signal(signal.SIGKILL)
    gate.unlink()
    assert "1 new timing" in project.run("tune")


def test_a_shape_that_no_variant_takes_is_named(project):
    output = wasteful(project, "shapes: {n: 16}", [LIGHT], "guard: n % 8 == 0").run(
        "tune", "shape=n:3"
    )
    assert "double n:3: nothing was timed" in output


def test_a_record_under_this_devices_file_name_is_not_overwritten(tuned):
    path = record_file(tuned)
    path.write_text(other := path.read_text().replace(record(tuned).device.name, "Another make"))
    tuned.run("tune", "shape=n:16")
    assert path.read_text() == other
    assert path.with_stem(f"{path.stem}-2").exists()


@pytest.mark.slow
def test_a_cast_of_a_tunable_keeps_the_variant_for_which_it_fits(project):
    body = "void run(const float *x, float *out, int64_t n, int tiles) {"
    text = WASTEFUL.replace("{{ signature }} {", body)
    tunables = "{setup: 0, each: 0, tile: 1}", "{setup: 100000, each: 0, tile: 64}"
    keys = "entry: run\ncall: [x, out, n, int8(n // tile)]"
    wasteful(project, "shapes: {n: 16}", tunables, keys, text).run("tune")
    assert (chosen(project, 16), chosen(project, 1000)) == ("each0-setup0", "each0-setup100000")


@needs_x86
def test_a_winner_whose_flags_need_more_of_the_cpu_keeps_a_fallback(project):
    wasteful(project, "shapes: {n: 16}", [LIGHT], "targets: x86-64\nflags: -msse4.2")
    add_implementation(project, "plain", f"targets: x86-64, tunables: {HEAVY}")
    project.run("tune")
    assert shipped(project) == ["each0-setup100000", "each50-setup0"]


@pytest.mark.slow
def test_tuning_does_not_change_the_dtype_that_a_call_leaves_open(project):
    slow_for_float32 = "{% set setup = 200000 * ((T.size == 4) == (way == 1)) %}{% set each = 0 %}"
    top = "types: {T: [float32, float64]}\nshapes: {n: 16}"
    wasteful(project, top, ["{way: 1}"], text=slow_for_float32 + WASTEFUL)
    project.edit("configs/double.yaml", "out: float32", "out: T")
    add_implementation(project, "other", "tunables: {way: 2}")
    project.run("tune")
    assert project.load().double(np.ones(16, "f")).dtype == np.float32


def test_a_shape_that_requires_rules_out_later_is_dropped_and_fails_no_variant(tuned):
    tuned.edit("configs/double.yaml", SHAPES, "shapes: {n: 65536}\nrequires: n > 16")
    assert "0 new timings" in tuned.run("tune", "bundle", "stale=error")
    assert winners(tuned) == {"n:65536": "each0-setup100000"}


@pytest.mark.slow
def test_ctrl_c_is_not_recorded_as_the_failure_of_a_variant(project):
    gate, came = project / "open", project / "came"
    is_held = f'N_IS("777777") && access("{gate}", 0)'
    waiting = f'while ({is_held}) mkdir("{came}", 0700), usleep(1000);'
    text = f"#include <sys/stat.h>\n#include <unistd.h>\n{WASTEFUL[:-2]}{waiting}}}\n"
    wasteful(project, "", [HEAVY], text=text)
    interruptible = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with project.start("tune", "shape=n:777777", preexec_fn=interruptible) as process:
        wait_for(came.exists)
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert [result.failure for result in record(project).results.values()] == [None]


@pytest.mark.slow
def test_a_new_variant_makes_the_record_stale_until_it_has_raced(tuned):
    tuned.run("stale=error")
    tuned.edit("configs/double.yaml", HEAVY, f"{HEAVY}, {{setup: 500000, each: 500}}")
    assert "no timing of 1 variant, such as main-each500" in tuned.fail("stale=error")
    tuned.run("tune")
    tuned.run("stale=error")


SOURCE, REFERENCE = "kernels/double/loop.c.j2", "kernels/double/reference.py"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "good", "bad", "words"),
    [
        (SOURCE, "x[i];", "x[i]", []),
        (SOURCE, "x[i];", "x[i]", ["force=true"]),
        (SOURCE, "2 * x[i]", "({{ each }} == 50 ? 3 : 2) * x[i]", []),
        (REFERENCE, "2 * x", "3 * x", []),
        ("configs/double.yaml", "tunables: [{", "flags: -fno-such\n    tunables: [{new: 1, ", []),
    ],
)
def test_a_failed_tune_keeps_every_measurement(original, tuned, path, good, bad, words):
    tuned.edit(path, good, bad)
    tuned.fail("tune", *words)
    assert record(tuned).results == record(original).results
    assert record(tuned).winners == record(original).winners
    tuned.edit(path, bad, good)
    tuned.run("stale=error")
    assert tree(tuned / "generated/bundle") == tree(original / "generated/bundle")
    assert "0 new timings" in tuned.run("tune")
    assert tree(tuned / "configs") == tree(original / "configs")


@pytest.mark.slow
def test_a_failure_is_recorded_beside_the_measurements_of_the_earlier_binary(original, tuned):
    tuned.edit(SOURCE, "2 * x[i]", '(i == n - 1 && N_IS("2500001") ? 3 : 2) * x[i]')
    tuned.fail("tune", "shape=n:2500001")
    assert record(tuned).results == record(original).results
    assert ".jsonl records: on the shape n=2500001" in tuned.fail()
    assert "on the shape n=2500001" in tuned.fail("tune")
    tuned.edit(SOURCE, 'N_IS("2500001")', "n == -1 - x[i] * x[i]")
    assert "is stale: the binary" in tuned.fail("stale=error")
    tuned.run()
    assert chosen(tuned, 16) == "each50-setup0"


@pytest.mark.slow
def test_tuning_one_shape_of_a_stale_record_keeps_the_others_and_leaves_it_stale(original, tuned):
    tuned.edit(SOURCE, "2 * x[i]", "x[n - 1 - (n - 1 - i)] * 4 / 2")
    tuned.run("tune", "shape=n:16")
    for name, result in record(tuned).results.items():
        assert result.us["n:65536"] == record(original).results[name].us["n:65536"]
    assert chosen(tuned, 65536) == "each0-setup100000"
    assert "the last tuning did not finish 1 shape" in tuned.fail("stale=error")
    assert "3 new timings" in tuned.run("tune", "bundle", "stale=error")


@pytest.mark.slow
def test_the_record_of_a_renamed_config_is_named(tuned):
    (tuned / "configs/double.yaml").rename(tuned / "configs/twice.yaml")
    for _ in range(2):  # also when there is nothing to do
        assert "configs/tuned/double is orphaned" in tuned.run()
    assert "as to configs/tuned/twice" in tuned.fail("stale=error")
    shutil.copytree(tuned / "configs/tuned/double", tuned / "configs/tuned/twice")
    assert "nothing reads these records" in tuned.run()
    assert tuned.load().twice.explain(np.ones(16, "f")).tuned_on
    shutil.rmtree(tuned / "configs/tuned/double")
    assert "orphaned" not in tuned.run()


def test_many_stale_records_take_one_line(tuned):
    path, device = record_file(tuned), record(tuned).device.name
    for number in range(6):
        path.with_stem(str(number)).write_text(path.read_text().replace(device, f"Model {number}"))
    output = tuned.run(env={"CFLAGS": "-O0"})
    (line,) = (line for line in output.splitlines() if "stale" in line)
    assert line.startswith("7 tuning records are stale (double)")
    assert len(json.loads((tuned / "generated/report.json").read_text())["stale"]) == 7
