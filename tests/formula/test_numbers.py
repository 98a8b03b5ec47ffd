"""Long sums and subnormal numbers in formulas, in C and in what Triton compiles for a GPU."""

import re
import runpy

import numpy as np
import pytest

import formula_numbers as numbers
from amd import launch
from formula_configs import TRITON, program_of, write
from formula_numbers import LONG_SUMS, SUBNORMAL
from kernmill.emulator.program import Program
from kernmill.formula.implementation import implementation
from kernmill.formula.ops import Tensor
from needs import needs_triton
from support import STRICT

SPELLED = {"float32": "fp32", "float64": "fp64", "index": "i32"}


@pytest.fixture(scope="module")
def in_c(shared_project):
    for name, case in LONG_SUMS.items():
        write(shared_project, name, *case.config)
    write(shared_project, "product", *numbers.product_config("float32"))
    shared_project.run(env=STRICT)
    return shared_project.load()


@pytest.mark.slow
@pytest.mark.parametrize("name", LONG_SUMS)
def test_a_long_sum_in_c(in_c, name):
    if np.finfo(np.longdouble).eps >= np.finfo(LONG_SUMS[name].dtype).eps:
        pytest.skip("needs a wider float for the true values")
    numbers.check_long_sum(name, in_c[name])


def test_a_long_sum_that_is_not_finite_in_c(in_c):
    numbers.check_long_sum_that_is_not_finite(in_c.rows, 500_000)


def test_a_long_product_in_c(in_c):
    numbers.check_long_product(in_c.product, "float32", 13, 1 << 18, 70)


@pytest.fixture
def emulated(tmp_path, monkeypatch):
    """Makes a function of a formula of one launch, which runs Triton's code for AMD."""
    triton = pytest.importorskip("triton", reason="needs Triton")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(triton.runtime.cache, "triton_key", str)

    def emulated(formula, inputs, outputs, **tuning):
        program = program_of(formula, True, tuning, inputs=inputs, outputs=outputs)
        keys = implementation(program, "triton")
        (tmp_path / "kernel.py").write_text(keys["source"])
        function, (own,) = runpy.run_path(tmp_path / "kernel.py")["run"], keys["launches"]
        types = {each.name: SPELLED[each.dtype] for each in program.parameters}
        types |= {e.name: f"*{types[e.name]}" for e in program.parameters if isinstance(e, Tensor)}
        signature = {name: types.get(name, "constexpr") for name in function.arg_names}
        source = triton.compiler.ASTSource(function, signature, dict(program.tunables))
        target = triton.backends.compiler.GPUTarget("hip", "gfx942", 64)
        compiled = triton.compile(source, target, {"num_warps": 1, "enable_fp_fusion": False})
        code = Program(compiled.asm["hsaco"])

        def call(*arrays):
            known = {**program.tunables, **dict(zip(inputs, arrays, strict=True))}
            for name, declared in inputs.items():
                known |= zip(axes_of(declared), known[name].shape, strict=True)
            for name, declared in outputs.items():
                known[name] = np.zeros([known[each] for each in axes_of(declared)], "float32")
            scope = {"cdiv": lambda a, b: -(-a // b), "float64": np.float64}
            given = [eval(text, scope, known) for text in own["call"]]
            given = [np.int32(each) if type(each) is int else each for each in given]
            given += [np.uint64(0)] * (len(code.code.kernel("run").arguments) - len(given))
            grid = eval(own["grid"][0], scope, known)
            launch(code, "run", grid, 64, *given, shared=compiled.metadata.shared)
            return known["out"] if "out" in outputs else [known[name] for name in outputs]

        return call

    return emulated


def axes_of(declared):
    return re.findall(r"\w+", declared)[1:]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "shape", "tuning"),
    [
        ("whole", (100_003,), {"BLOCK": 64}),
        ("rows", (3, 30_001), {"ROWS": 4, "COLUMNS": 16}),
        ("columns", (3001, 30), {"WIDTH": 32, "DEPTH": 2}),
    ],
)
def test_a_long_sum_in_triton(emulated, name, shape, tuning):
    """Few lanes make these sums long."""
    call = emulated(*LONG_SUMS[name].config, **tuning)
    numbers.check_long_sum(name, call, [shape])
    if name == "rows":
        numbers.check_long_sum_that_is_not_finite(call, 2000)


def test_a_long_product_in_triton(emulated):
    call = emulated(*numbers.product_config("float32"), BM=16, BN=16, BK=64)
    numbers.check_long_product(call, "float32", 16, 1 << 12, 16)


@pytest.mark.parametrize("name", SUBNORMAL)
def test_subnormal_numbers_on_amd(emulated, name):
    numbers.check_subnormal(name, emulated(*numbers.subnormal_config(name), BLOCK=64))


@pytest.mark.slow
@needs_triton
def test_no_instruction_for_nvidia_flushes_a_subnormal_number(project):
    formula = "out = log(x) + log2(x) + sin(x) + cos(x) + erf(x) + floor(x) + ceil(x) + x ** 0.3"
    own = {"gpu": TRITON | {"tunables": {"BLOCK": 128}}}
    write(project, "f", formula, {"x": "float32[n]"}, {"out": "float32[n]"}, own)
    project.run()
    listings = [path.read_text() for path in (project / "generated/f").glob("*/*.ptx")]
    assert len(listings) == 2
    flushing = set(re.findall(r"\S+\.ftz\S*\.f32", "".join(listings)))
    assert flushing <= {"ex2.approx.ftz.f32"}  # erf subtracts that power from 1, which hides it
