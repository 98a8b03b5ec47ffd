import random

import pytest

from kernmill.verify.cases import ON_A_DEVICE, CaseFinder
from kernmill_runtime.binaries import Folder
from kernmill_runtime.expressions import parse
from kernmill_runtime.signature import Argument, Signature
from kernmill_runtime.variant import Variant
from support import DOUBLE_C

LOOP = "for (int64_t i = 0; i < n; i++) out[i] = 2 * x[i];"
FAULTS = {
    "value": (LOOP + "out[n / 2] += 0.001f;", "elements of out are wrong"),
    "tail": (LOOP.replace("i < n", "i < (n < 8 ? n : n / 8 * 8)"), "never written"),
    "adds": (LOOP.replace("] =", "] +="), "elements of out are wrong"),
    "rounds": (
        LOOP.replace("2 * x[i]", "(int)(x[i] * 2048) / 1024.0"),
        "elements of out are wrong",
    ),
    "after": (LOOP + "out[n + 2] = 0;", "wrote 3 element(s) past the end of out"),
    "before": (LOOP + "out[-1] = 0;", "before the start of out"),
    "reads": (LOOP + "out[0] += 0 * x[n];", "out[0] is nan"),
    "scribbles": (LOOP + "((float *)x)[0] = 0;", "changed its input x"),
    "assumes": (LOOP + "if ((uintptr_t)x % 16) out[0] = 0;", "elements of out are wrong"),
    "large": (LOOP + "if (n == 300000) out[0] = 0;", "on n=300000"),
    "crashes": ("*(volatile int *)8 = 0;", "on n=1, the kernel crashed (SIGSEGV)"),
    "exits": ("__builtin_exit(0);", "the kernel exited with status 0"),
    "hangs": ('for (;;) __asm__ volatile("");', "the kernel timed out after 2 s"),
}


@pytest.fixture(scope="module")
def faulty(shared_project):
    for name, (body, _) in {**FAULTS, "sound": (LOOP, "")}.items():
        top = f"shapes: {{n: 300000}}\ntimeout: {2 if name == 'hangs' else 60}"
        shared_project.kernel(name, text="{{ signature }} { " + body + " }", top=top)
    return shared_project, shared_project.fail()


def test_each_fault_is_caught_and_costs_only_its_variant(faulty):
    project, output = faulty
    for name, (_, cause) in FAULTS.items():
        (row,) = project.report(name)
        assert (row["status"], cause in row["reason"]) == ("failed", True), row
        assert f"verify:{name}/{row['id']}" in output
    assert [(r["status"], r["evidence"]) for r in project.report("sound")] == [("ok", "device")]
    assert not (project / "generated/bundle").exists()


def test_sums_pass_in_any_order(project):
    project.write(
        "configs/total.yaml",
        """\
        types: {T: [float32, float64]}
        inputs: {x: "T[rows, n]"}
        outputs: {plain: "T[rows]", squares: T}
        reference: total.py:total
        shapes: [{rows: 1, n: 1000000}, {rows: 3000, n: 300}]
        implementations:
          loop: {backend: c, source: total.c.j2, tunables: {backwards: [false, true]}}
        """,
    )
    project.write(
        "kernels/total.py",
        """\
        def total(x):
            return x.sum(1), (x * x).sum()
        """,
    )
    project.write(
        "kernels/total.c.j2",
        """\
        {{ signature }} {
            *squares = 0;
            for (int64_t row = 0; row < rows; row++, x += n) {
                {{ T }} sum = 0;
                for (int64_t i = 0; i < n; i++) {
                    {{ T }} value = x[{{ "n - 1 - i" if backwards else "i" }}];
                    sum += value;
                    *squares += value * value;
                }
                plain[row] = sum;
            }
        }
        """,
    )
    project.run()
    assert len(project.report()) == 4


def test_a_tolerance_replaces_the_default(project):
    text = DOUBLE_C.replace("2 *", "2.002f *")
    project.kernel("loose", text=text, top="tolerance: {rtol: 2e-3}")
    project.kernel("tight", text=text, top="tolerance: {rtol: 5e-4, atol: 1e-9}")
    project.fail()
    assert {row["kernel"]: row["status"] for row in project.report()} == {
        "loose": "ok",
        "tight": "failed",
    }


def test_integers_are_exact_and_defaults_are_varied(project):
    for name, body in {"exact": "x[i] + step + (x[i] == 7)", "ignores": "x[i] + 1"}.items():
        project.kernel(name, text=DOUBLE_C.replace("2 * x[i]", f"({body}) + (1ll << 60)"))
        project.edit(f"configs/{name}.yaml", "  x: float32[n]", "  x: int64[n]\n  step: int8 = 1")
        project.edit(f"configs/{name}.yaml", "float32", "int64")
        reference = "def reference(x, step):\n    return x + step + 2**60\n"
        project.write(f"kernels/{name}/reference.py", reference)
    project.fail()
    assert ["are wrong" in row["reason"] for row in project.report()] == [True, True]


def test_a_faulty_reference_is_blamed(project):
    project.kernel("raises", wanted="x.nothing")
    project.kernel("shape", wanted="x[:, None]")
    project.kernel("none", wanted="None")
    project.kernel("absent")
    project.edit("kernels/absent/reference.py", "def reference", "def referense")
    output = project.fail()
    assert "kernels/raises/reference.py:2: AttributeError" in output
    assert "shape/reference.py:reference returned float64 of shape (1, 1)" in output
    assert "none/reference.py:reference returned None" in output
    assert "does not exist; did you mean referense?" in output


def test_a_variant_that_no_call_reaches_is_no_pass(project):
    project.kernel("never", keys="guard: [n > 4, n < 3]")
    project.kernel("huge", text=DOUBLE_C.replace("2 *", "3 *"), keys="guard: n > 3000000")
    project.fail()
    assert "no call was found that it accepts" in project.report("never")[0]["reason"]
    assert "are wrong" in project.report("huge")[0]["reason"]


def test_on_failure_skip_ships_the_rest(project):
    text = DOUBLE_C.replace("2 *", "{{ factor }} *")
    project.kernel(text=text, top="on_failure: skip", keys="tunables: {factor: [3, oops, 2]}")
    assert "skipped: double/main-factor3" in project.run()
    assert [row["status"] for row in project.report()] == ["failed", "failed", "ok"]
    assert len(list(project.root.glob("generated/bundle/double/*.so"))) == 1


def test_cases_meet_random_guards():
    rng = random.Random(4)
    shape = tuple(map(parse, "mnk"))
    signature = Signature([Argument("x", "update", "float32", shape)], {}, ())
    forms = ["{0} % {c} == 0", "{0} >= {c}", "{0} <= 4 * {c}", "{0} % {c} == 0 and {1} > 2"]
    for _ in range(25):
        guards = [
            rng.choice(forms).format(size, rng.choice("mnk"), c=rng.choice([3, 8, 24, 64]))
            for size in "mnk"
        ]
        entry = {"id": "v", "types": {}, "guards": guards, "constants": {}, "zeros": []}
        entry |= {"launches": [], "binary": {"path": "", "sha256": "", "evidence": ""}}
        cases = CaseFinder(signature, Variant(entry, Folder(".")), [], None, ON_A_DEVICE).find(True)
        assert cases, guards
        assert all(eval(guard, {}, case.values) for guard in guards for case in cases)
