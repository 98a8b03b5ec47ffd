import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

from kernmill.verify.tolerance import _typical
from needs import needs_x86
from temp_project import DOUBLE_C

LOOP = "for (int64_t i = 0; i < n; i++) out[i] = 2 * x[i];"
FAULTS = {
    "slightly": (LOOP + "out[n / 2] += 0.001f;", "elements of out are wrong"),
    "before": (LOOP + "out[-1] = 0;", "before the start of out"),
    "far": (LOOP + "out[n + 100000] = 0;", "guard page after each tensor"),
    "configured": (LOOP + "if (n == 300000) out[0] = 0;", "(n=300000, seed"),
    "at_zero": (LOOP + "for (int i = 0; i < n; i++) out[i] += x[i] == 0;", "tied values"),
    "crashes": ("*(volatile int *)8 = 0;", "(n=1, seed 0), the kernel crashed (SIGSEGV)"),
    "aborts": ("__builtin_abort();", "the kernel crashed (SIGABRT)"),
    "hangs": ('for (;;) __asm__ volatile("");', "the kernel timed out after 2 s"),
}


@pytest.mark.slow
def test_each_fault_costs_only_its_variant(project):
    for name, (body, _) in {**FAULTS, "sound": (LOOP, "")}.items():
        top = f"shapes: {{n: 300000}}\ntimeout: {2 if name == 'hangs' else 60}"
        project.kernel(name, text="{{ signature }} { " + body + " }", top=top)
    output = project.fail("-n", "1")
    for name, (_, cause) in FAULTS.items():
        (row,) = project.report(name)
        assert (row["status"], cause in row["reason"]) == ("failed", True), row
        assert f"verify:{name}/{row['id']}" in output
    assert [(r["status"], r["evidence"]) for r in project.report("sound")] == [("ok", "device")]
    assert not (project / "generated/bundle").exists()


@needs_x86
def test_a_library_that_flushes_subnormals_fails(project):
    flush = "__builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);"
    at_load = f"__attribute__((constructor)) static void fast(void) {{ {flush} }}\n"
    project.kernel("a_fast", text=at_load + DOUBLE_C)
    project.kernel("b_sound")
    assert "flushed to zero" in project.fail("-n", "1")
    assert [row["status"] for row in project.report()] == ["failed", "ok"]


def test_atomic_sums_may_differ_between_runs(project):
    wobble = DOUBLE_C.replace("2 *", "(2 + 0x1p-22f * (calls % 2)) *").replace(
        "];\n}", "];calls++;}"
    )
    project.kernel(text="static int calls;\n" + wobble)
    assert "two runs on the same inputs differ" in project.fail()
    project.kernel(text="static int calls;\n" + wobble, keys="atomic: true")
    project.run()


RIGHT_KERNELS = {
    "tanh": ("2 / (1 + expf(-2 * x[i])) - 1", "np.tanh(x)"),
    "silu": ("x[i] / (1 + expf(-x[i]))", "x / (1 + np.exp(-x))"),
    "gelu": ("x[i] / 2 * (1 + tanhf(.8f * (x[i] + x[i] * x[i] * x[i] / 22)))",
             "x / 2 * (1 + np.tanh(.8 * (x + x**3 / 22)))"),
    "exp": ("expf(x[i])", "np.exp(x)"),
    "log": ("logf(x[i])", "np.log(x)"),
    "cancels": ("x[i] * 1.1f - x[n - 1 - i] * 1.1f", "1.1 * (x - x[::-1])"),
    "quantizes": ("rintf(x[i] / 0.001f) * 0.5f", "np.rint(x / np.float64(np.float32(.001))) / 2"),
    "scans": ("x[i] + (i ? out[i - 1] : 0)", "np.cumsum(x)"),
}  # fmt: skip


@pytest.mark.slow
def test_right_kernels_raise_no_false_alarm(project):
    for name, (value, wanted) in RIGHT_KERNELS.items():
        text = "#include <math.h>\n" + DOUBLE_C.replace("2 * x[i]", value)
        project.kernel(name, text=text, top="shapes: {n: 200000}", wanted=wanted)
        project.edit(f"kernels/{name}/reference.py", "def", "import numpy as np\ndef")
    project.run()
    assert len(project.report()) == len(RIGHT_KERNELS)


def test_integers_that_cancel_in_floats_raise_no_false_alarm(project):
    project.kernel(
        text=DOUBLE_C.replace("2 * x[i]", "(x[i] / 255.f - .485f) / .229f"),
        wanted="(x / 255 - .485) / .229",
    )
    project.edit("configs/double.yaml", "x: float32", "x: uint8")
    project.run()


def test_skip_does_not_cover_a_faulty_reference(project):
    project.kernel(top="on_failure: skip", wanted="x.nothing")
    assert "reference.py:2: AttributeError" in project.fail()
    assert project.report()[0]["evidence"] == "compiled"


def test_data_rules(project):
    checks = (
        "!(x[i] >= 1 && x[i] < 1.5) || !(y[i] > 0) || k[i] < -2 || k[i] >= n || w[i] != 1.0f / n"
    )
    project.kernel(text=DOUBLE_C.replace("2 * x[i]", f"({checks}) + (k[i] == n - 1) * 2"))
    inputs = "  x: float32[n]\n  y: float32[n]\n  k: int64[n]\n  w: float32[n]\n"
    rules = "data:\n  x: {range: [1, 1.5]}\n  y: positive\n  k: {range: [-2, max(n, 1)]}\n"
    rules += "  w: {generator: even.py:even}\n"
    project.edit("configs/double.yaml", "  x: float32[n]\n", inputs + rules)
    reference = "def reference(x, y, k, w, n):\n    return 2.0 * (k == n - 1)\n"
    project.write("kernels/double/reference.py", reference)
    project.write("kernels/even.py", "def even(rng, shape, n):\n    return [1 / n] * n\n")
    project.run()
    project.edit("kernels/even.py", "] * n", "] * (n + 1)")
    assert "the generator kernels/even.py:even returned float64 of shape (2,)" in project.fail()


def test_nan_hides_nothing(project):
    head = "#include <math.h>\n"
    project.kernel("sums", text=head + DOUBLE_C.replace("2 * x[i]", "NAN"), top="requires: n > 60")
    reference = "import numpy as np\ndef reference(x):\n    return x * np.log(x).sum()\n"
    project.write("kernels/sums/reference.py", reference)
    project.kernel("void", text=head + DOUBLE_C.replace("2 * x[i]", "NAN"), wanted="x * 0 / 0")
    project.fail()
    assert "got nan, wanted" in project.report("sums")[0]["reason"]
    assert "nothing was checked" in project.report("void")[0]["reason"]


@pytest.mark.slow
def test_full_cases_run_the_shapes_that_the_budget_leaves_out(project):
    text = DOUBLE_C.replace("2 *", "(n % 1499 + n % 1409 * n == 501 + 239 * n ? 3 : 2) *")
    project.kernel(text=text, top="shapes: {n: 3000000}", keys="guard: n <= 3000000")
    assert "1 of the config's shapes did not fit the budget" in project.run()
    assert "cases=full" in project.fail("cases=full").partition("replay it with")[2]


def test_junit(project):
    project.kernel("fine")
    project.kernel("wrong", text='#error "<&\x01"\n')
    project.kernel("broken", keys="oops: 1")
    project.fail()
    root = ElementTree.parse(project / "generated/junit.xml").getroot()
    assert [(suite.get("name"), suite[0][0].tag) for suite in root] == [
        ("broken", "error"),
        ("fine", "system-out"),
        ("wrong", "failure"),
    ]
    assert "<&" in root[2][0][0].get("message")
    assert [root[2].get(total) for total in ("tests", "failures", "errors")] == ["1", "1", "0"]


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
    project.kernel("absolute", text=text, top="tolerance: {atol: 2e-2}")
    project.fail()
    assert {row["kernel"]: row["status"] for row in project.report()} == {
        "absolute": "ok",
        "loose": "ok",
        "tight": "failed",
    }


def test_a_padding_does_not_take_away_the_scale_of_the_rest(project):
    """(x + 16) - 16 errs by a part of 16, which a right kernel may do on normal data."""
    project.write("kernels/normal.py", "def draw(rng, n):\n    return {'x': rng.normal(size=n)}\n")
    for name, value in {"right": "(x[i] + 16) - 16", "wrong": "(x[i] + 4096) - 4096"}.items():
        text = DOUBLE_C.replace("2 * x[i]", f"i % 4 ? 0 : {value}")
        wanted = "x * [i % 4 == 0 for i in range(len(x))]"
        project.kernel(name, text=text, wanted=wanted, top="data: normal.py:draw")
    project.fail()
    assert [(row["kernel"], row["status"]) for row in project.report()] == [
        ("right", "ok"),
        ("wrong", "failed"),
    ]


def test_the_typical_size_is_the_whole_tensors_whatever_its_period():
    """An image's edge has smaller sums than its middle, and a fixed step can meet only edges."""
    for width in range(5, 70):
        for rows in (300, 1023, 1024, 4095, 4096):
            image = np.ones((rows, width))
            image[:, 0] = 1e-3
            assert _typical(image) == 1
    sparse = np.zeros(1 << 20)
    sparse[[5, 70_001, 900_003]] = 1, -2, 3
    assert _typical(sparse) == 2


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


@pytest.mark.slow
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
    rows = project.report()
    for _ in range(2):  # from the stamp, and then from the store
        output = project.run()
        assert ("[" not in output.partition("skipped")[0], project.report()) == (True, rows)
        assert "skipped: double/main-factor3" in output
        shutil.rmtree(project / "generated")


def test_a_call_that_cannot_be_worked_out_is_no_hidden_guard(project):
    project.kernel(keys="call: [x, out, n, 7 // (n - 3)]", text=DOUBLE_C)
    assert "the call n=3 meets every guard, but" in project.fail()
