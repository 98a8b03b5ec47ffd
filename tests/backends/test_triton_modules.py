"""`module`, and a function's `autotune` and `heuristics`."""

import pytest

from needs import needs_triton
from support import NO_GPU

pytestmark = [needs_triton, pytest.mark.slow]

KERNEL = """\
import triton
import triton.language as tl

from .constants import FACTOR

CONFIGS = [triton.Config({"BLOCK": block}, num_warps=2) for block in (32, 64)]


@triton.autotune(CONFIGS, key=["n"])
@triton.heuristics({
    "IS_EVEN": lambda args: args["n"] % args["BLOCK"] == 0,
    "HAS_BIAS": lambda args: args["bias"] is not None,
})
@triton.jit
def _double(x, bias, out, n, BLOCK: tl.constexpr, IS_EVEN: tl.constexpr, HAS_BIAS: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = FACTOR * (tl.load(x + i) if IS_EVEN else tl.load(x + i, i < n))
    if HAS_BIAS:
        value += tl.load(bias + i, i < n)
    tl.store(out + i, value, i < n)
"""
CONSTANTS = "import triton.language as tl\nFACTOR = tl.constexpr(2)\n"
CONFIG = """\
inputs: {x: "float32[n]"}
outputs: {out: "float32[n]"}
reference: reference.py:double
shapes: [{n: 100}, {n: 200}]
implementations:
  main:
    backend: triton
    module: some.kernels
    targets: sm_90
    grid: cdiv(n, BLOCK)
    call: {bias: None}
"""


@pytest.fixture
def package(project, tmp_path):
    """An installed package with so many modules that it counts as large."""
    site = tmp_path / "site-packages"
    files = {"__init__.py": "", "kernels.py": KERNEL, "constants.py": "from .inner import *\n"}
    files |= {"inner.py": "from .base import tl\nFACTOR = tl.constexpr(2)\n", "base.py": CONSTANTS}
    files["__init__.py"] = "import os\nos.path.isdir(f'{__path__[0]}/folder')\n"
    files |= {f"unused{number}.py": "" for number in range(300)}
    (site / "some/folder").mkdir(parents=True)
    (site / "some-1.dist-info").mkdir()
    for name, text in files.items():
        (site / "some" / name).write_text(text)
    (site / "some-1.dist-info/RECORD").write_text("".join(f"some/{n},sha256=0,1\n" for n in files))
    project.env |= NO_GPU | {"PYTHONPATH": f"{site}:{project.env.get('PYTHONPATH', '')}".strip(":")}
    project.write("kernels/reference.py", "def double(x):\n    return 2 * x\n")
    project.write("configs/double.yaml", CONFIG)
    return site / "some"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def unhinted(project):
    return [each for each in project.shipped() if not each["hinted"]]


def test_autotune_configs_and_heuristics_become_variants(project, package):
    project.run()
    assert {(row["status"], row["evidence"]) for row in project.report()} == {("ok", "interpreted")}
    found = {(v["tunables"]["BLOCK"], v["tunables"]["IS_EVEN"]): v for v in unhinted(project)}
    assert list(found) == [(32, True), (32, False), (64, True), (64, False)]
    assert "n % 64 == 0" in found[64, True]["guards"][0]
    assert found[64, False]["guards"][0].startswith("not")
    assert found[32, True]["launches"][0]["block"] == ["64"]
    assert project.work() == (0, 0)
    assert (project / "generated/.state/kernels/double/stamp").exists()  # so a no-op is fast

    edit(package / "inner.py", "constexpr(2)", "constexpr(3)")  # it does not import Triton
    assert "elements of out are wrong" in project.fail()
    edit(package / "inner.py", "constexpr(3)", "constexpr(2)")
    edit(package / "kernels.py", "(32, 64)", "(64,)")
    project.run()
    assert {each["tunables"]["BLOCK"] for each in project.shipped()} == {64}


def test_a_heuristic_on_a_boolean_scalar_has_both_variants(project, package):
    edit(package / "kernels.py", "(32, 64)", "(64,)")
    edit(package / "kernels.py", '"BLOCK"] == 0', '"BLOCK"] == 0 and args["is_fast"]')
    edit(package / "kernels.py", "out, n, BLOCK", "out, n, is_fast, BLOCK")
    project.edit(
        "configs/double.yaml", '{x: "float32[n]"', '{x: "float32[n]", is_fast: bool = false'
    )
    project.run("compile")
    assert len(project.report()) == 4


def test_a_package_may_have_its_own_wrapper(project, package):
    wrapper = (
        "class Cached(triton.KernelInterface):\n"
        "    def __init__(self, fn):\n"
        "        self.fn = fn\n\n\n"
        "@Cached\n@triton.autotune"
    )
    edit(package / "kernels.py", "@triton.autotune", wrapper)
    edit(package / "kernels.py", "(32, 64)", "(64,)")
    project.run()
    assert {(row["status"], row["evidence"]) for row in project.report()} == {("ok", "interpreted")}
    assert {each["tunables"]["IS_EVEN"] for each in project.shipped()} == {True, False}


def test_pruning_and_a_target_decide_which_calls_a_config_gets(project, package):
    edit(package / "kernels.py", '% args["BLOCK"] == 0', "is None")
    edit(package / "kernels.py", 'key=["n"]', '["n"], {"early_config_prune": prune}')
    edit(
        package / "kernels.py",
        "CONFIGS = ",
        "def prune(configs, args, **named):\n"
        "    return [c for c in configs if c.kwargs['BLOCK'] <= max(args['n'], 32)]\n"
        "IS_NEW = triton.runtime.driver.active.get_current_target().arch >= 90\n"
        "CONFIGS = ",
    )
    edit(package / "kernels.py", "(32, 64)", "((32, 64) if IS_NEW else (32,))")
    project.edit("configs/double.yaml", "sm_90", "[sm_80, sm_90]")
    project.run()
    found = {(v["target"], v["tunables"]["BLOCK"]): v["guards"][0] for v in unhinted(project)}
    assert found.keys() == {("sm_80", 32), ("sm_90", 32), ("sm_90", 64)}
    assert "64" in found["sm_90", 64] and "numel" in found["sm_80", 32]


def test_a_heuristic_that_gives_a_size_has_a_variant_for_each_shape(project, package):
    edit(package / "kernels.py", '@triton.autotune(CONFIGS, key=["n"])\n', "")
    edit(
        package / "kernels.py",
        '    "IS_EVEN": lambda args: args["n"] % args["BLOCK"] == 0,',
        '    "BLOCK": lambda args: triton.next_power_of_2(args["x"].shape[0]),\n'
        '    "num_warps": lambda args: 1 if args["x"].element_size() == 4 else 2,\n'
        '    "IS_EVEN": lambda args: args["x"].stride(-1) == 0 or not args["x"].is_contiguous(),',
    )
    project.edit("configs/double.yaml", "cdiv(n, BLOCK)", "1")
    project.run()
    found = {v["tunables"]["BLOCK"]: v for v in unhinted(project)}
    assert found.keys() == {128, 256} and "next_pow2(n) == 128" in found[128]["guards"]
    assert found[128]["launches"][0]["block"] == ["32"]
    assert len(project.report()) == 4  # the strides of a contiguous tensor split no variant


def test_a_source_that_builds_without_its_decorators_keeps_its_variants(project, package):
    text = KERNEL.replace("from .constants", "from some.constants")
    project.write("kernels/own.py", text)
    project.edit("configs/double.yaml", "module: some.kernels", "source: own.py")
    project.edit("configs/double.yaml", "{bias: None}", "[x, x, out, n, 32, false, false]")
    project.edit("configs/double.yaml", "BLOCK", "32")
    project.run("compile")
    assert [row["id"] for row in project.report()] == ["main-sm_90", "main-sm_90-unhinted"]
    project.edit("configs/double.yaml", "    grid", "    tunables: autotune\n    grid")
    project.run("compile")
    assert project.report()[0]["id"] == "main-stages3-warps2-sm_90"


def test_errors_name_their_cause(project, package):
    changes = {
        "missing": ("some.kernels", "absent.kernels", "No module named 'absent'"),
        "entry": ("    grid", "    entry: _duble\n    grid", "did you mean _double"),
        "both": ("    grid", "    source: reference.py\n    grid", "give only one"),
        "name": (
            "some.kernels",
            "some.kernels/\n    tunables: {BLOCK: 8}",
            "named as in an import",
        ),
        "unbound": ("    call: {bias: None}\n", "", "reads 'bias', which the config does not"),
        "opaque": ("some.kernels", "some.opaque", "list the sizes that it reads in `specialize`"),
        "hook": ("some.kernels", "some.hook", "clears out; declare it as an output"),
        "reset": ("some.kernels", "some.reset", "out is in `reset_to_zero`; declare it"),
    }
    (package / "opaque.py").write_text(KERNEL.replace('args["n"] %', 'int(args["n"]) %'))
    (package / "reset.py").write_text(KERNEL.replace('key=["n"]', '["n"], reset_to_zero=["out"]'))
    hook = "pre_hook=lambda args: args['out'].zero_()"
    (package / "hook.py").write_text(KERNEL.replace("num_warps=2", hook))
    (project / "configs/double.yaml").unlink()
    for name, (old, new, _) in changes.items():
        project.write(f"configs/{name}.yaml", CONFIG.replace(old, new))
    errors = project.fail("-c").split("error: ")
    for name, (*_, cause) in changes.items():
        (error,) = (each for each in errors if f"configs/{name}.yaml:" in each)
        assert cause in error and "undefined name" not in error


@pytest.mark.parametrize("where", ["module", "source"])
def test_the_thresholds_are_those_that_the_function_reads(project, package, where):
    """Neither a constant in another module, nor a launcher's many numbers, may hide a branch."""
    text = (
        "import triton\nimport triton.language as tl\nfrom some.limits import LIMIT\n\n\n"
        "@triton.jit\ndef double(x, bias, out, n, BLOCK: tl.constexpr):\n"
        "    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)\n"
        "    tl.store(out + i, (3 if n == LIMIT else 2) * tl.load(x + i, i < n), i < n)\n"
    )
    (package / "limits.py").write_text("import triton.language as tl\nLIMIT = tl.constexpr(777)\n")
    project.edit("configs/double.yaml", "    grid", "    tunables: {BLOCK: 1024}\n    grid")
    if where == "module":
        (package / "kernels.py").write_text(text)
    else:
        text = text.replace("from some.limits import LIMIT", "LIMIT = tl.constexpr(777)")
        launchers = (f"\ndef launch{i}(n):\n    assert n < {9000 + i}\n" for i in range(300))
        project.write("kernels/own.py", f"import torch\n{text}{''.join(launchers)}")
        project.edit("configs/double.yaml", "module: some.kernels", "source: own.py")
    assert "n=777" in project.fail()


def test_errors_say_how_to_write_a_constant_and_what_an_import_lacked(project, package):
    chained = "try:\n    import not_installed\nexcept ImportError:\n    raise OSError('no backend')"
    (package / "chained.py").write_text(chained)
    project.write("configs/chained.yaml", CONFIG.replace("some.kernels", "some.chained"))
    project.edit("configs/double.yaml", "bias: None", "bias: mean, n: tl.float16")
    errors = project.fail("-c")
    assert "write a string as \"'mean'\"" in errors and "write the dtype as float16" in errors
    assert "No module named 'not_installed'" in errors


def test_an_edit_to_a_package_whose_function_a_source_calls_rebuilds(project, package):
    (package / "number.py").write_text("NUMBER = 2\n")
    (package / "helper.py").write_text(
        "import triton\nfrom .number import NUMBER\nFACTOR = triton.language.constexpr(NUMBER)\n"
        "@triton.jit\ndef factor():\n    return FACTOR\n"
    )
    text = KERNEL.replace(".constants import FACTOR", "some.helper import factor")
    project.write("kernels/own.py", text.replace("FACTOR", "factor()").replace("(32, 64)", "(64,)"))
    project.edit(
        "configs/double.yaml", "module: some.kernels", "source: own.py\n    entry: _double"
    )
    project.run()
    edit(package / "number.py", "2", "30")
    assert "elements of out are wrong" in project.fail()
