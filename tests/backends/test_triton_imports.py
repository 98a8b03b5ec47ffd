"""What a Triton source sees as it is imported: torch or its stand-in, and the target's GPU."""

import importlib.util

import pytest

from needs import needs_triton
from support import NO_GPU
from temp_project import DOUBLE_TRITON

pytestmark = [needs_triton, pytest.mark.slow]
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")

HIDE_TORCH = """\
import importlib.machinery as machinery

find = machinery.PathFinder.find_spec
machinery.PathFinder.find_spec = lambda name, *rest: None if name == "torch" else find(name, *rest)
"""
# It multiplies by FACTOR, so it is right only if that is 2.
SCALED = DOUBLE_TRITON.replace("2 *", "FACTOR *")
SCRIPT = f"""\
"A script, as tutorials are."
from __future__ import annotations
import abc
from typing import Optional
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch.cuda import get_device_capability

DEVICE = triton.runtime.driver.active.get_active_torch_device()
TYPES = {{torch.float16: tl.float16, torch.float32: tl.float32}}
Maybe = Optional[torch.Tensor], torch.Tensor | None
assert TYPES[torch.float16] == tl.float16 and not isinstance(1, torch.Tensor)
assert torch.__version__ >= "2.4" and torch.__version__ < (10, 0) and torch.__version__[0] == "2"
assert torch.cuda.is_available() and not torch.xpu.is_available() and DEVICE.type == "cuda"
assert torch.version.hip is None and torch.version.cuda and not hasattr(torch, "npu")
assert get_device_capability(0) == (9, 0) and "H100" in torch.cuda.get_device_name()
assert torch.cuda.get_device_properties(DEVICE).multi_processor_count == 132
assert triton.runtime.driver.active.utils.get_device_properties(0)["max_shared_mem"] == 232448
assert torch.finfo(torch.float8_e4m3fn).max == 448 and torch.finfo(torch.bfloat16).eps == 2**-7
assert torch.iinfo(torch.int).min == -(2**31) and TYPES[torch.half] == tl.float16


class Double(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cuda")
    def forward(context, x):
        return x


class Layer(torch.nn.Module, abc.ABC):
    pass


torch.library.define("script::double", "(Tensor x) -> Tensor")  # twice would be an error
LIBRARY = torch.library.Library("script_only", "DEF")
LIBRARY.define("halve(Tensor x) -> Tensor")


@torch.library.custom_op("script::triple", mutates_args=())
def triple(x: torch.Tensor) -> torch.Tensor:
    return 3 * x


@triple.register_fake
def _(x):
    return x


apply = Double.apply
torch.manual_seed(0)
if torch.cuda.is_available():
    x = torch.rand(8, 8, device=DEVICE)
    rows, columns = x.shape
    FACTOR = tl.constexpr(2)
{DOUBLE_TRITON.replace("2 *", "FACTOR *")}
double[(1,)](x, x, rows, 64)
assert torch.allclose(x, 2 * x)
print(1 / triton.testing.do_bench(lambda: None))
"""


@pytest.fixture(autouse=True)
def without_a_gpu(project):
    project.env |= NO_GPU


@pytest.fixture
def site(project, tmp_path):
    """A folder of installed packages."""
    (folder := tmp_path / "site-packages").mkdir()
    project.env["PYTHONPATH"] = ":".join([str(folder), *project.env.get("PYTHONPATH", "").split()])
    return folder


@pytest.mark.parametrize("has_torch", [False, pytest.param(True, marks=needs_torch)])
def test_a_script_imports(project, site, has_torch):
    if not has_torch:
        (site / "sitecustomize.py").write_text(HIDE_TORCH)
    project.triton_kernel(text=SCRIPT)
    project.run("-n", "1", cold=True)
    assert {row["evidence"] for row in project.report()} == {"interpreted"}


def test_errors_name_the_stand_in_only_where_it_is_the_cause(project, site):
    (site / "sitecustomize.py").write_text(HIDE_TORCH)
    (site / "broken" / "inner").mkdir(parents=True)
    (site / "broken/inner/module.py").write_text("")
    (site / "broken/__init__.py").write_text("import broken.inner.module\nimport not_installed\n")
    project.write("kernels/own/inner/module.py", "")
    project.write("kernels/own/__init__.py", "import own.inner.module\n1 / 0\n")
    sources = {
        "number": "import torch\nLIMIT = float(torch.ones(2).sum())\n",
        "constant": "import torch\nFACTOR = triton.language.constexpr(torch.ones(2).numel())\n",
        "package": "import torch\nimport broken\n",
        "project": "import torch\nimport own\n",
        "skipped": "import torch\nFACTOR = torch.ones(1, device='cuda').item()\n",
    }
    for name, text in sources.items():
        project.triton_kernel(name=name, text=SCALED + text)
    project.fail("-c", cold=True)
    reasons = {row["kernel"]: row["reason"] for row in project.report()}
    blamed = {name for name, reason in reasons.items() if "pip install torch" in reason}
    assert blamed == {"number", "constant"}
    assert "No module named 'not_installed'" in reasons["package"]
    assert "broken/__init__.py:2" in reasons["package"]
    assert "kernels/own/__init__.py:2: ZeroDivisionError" in reasons["project"]
    assert "FACTOR" in reasons["skipped"] and "needs a GPU" in reasons["skipped"]


def test_a_package_is_imported_again_for_another_target(project, site):
    (site / "asks.py").write_text(
        "import triton\nARCH = triton.runtime.driver.active.get_current_target().arch\n"
    )
    text = SCALED + (
        "import asks\n"
        "own = triton.runtime.driver.active.get_current_target().arch\n"
        "FACTOR = tl.constexpr(2 if asks.ARCH == own == {{ target.name[3:] }} else 3)\n"
    )
    project.triton_kernel(text=text, source="block.py.j2", targets="[sm_80, sm_89, sm_90]")
    project.edit("kernels/double/reference.py", "def ", "import asks\n\n\ndef ")
    project.run("-n", "1", cold=True)
    assert {row["evidence"] for row in project.report()} == {"interpreted"}
    for row in project.report():
        ptx = (project / f"generated/double/{row['id']}/kernel.ptx").read_text()
        assert "0f40400000" not in ptx and ("add.f32" in ptx or "0f40000000" in ptx)  # 3.0, 2.0


def test_the_compiler_and_the_interpreter_see_the_same_target(project):
    text = DOUBLE_TRITON.replace("2 *", "(3 if cuda_capability_geq(9) else 2) *")
    text += "from triton.language.target_info import cuda_capability_geq\n"
    project.triton_kernel(text=text, targets="[sm_80, sm_90]")
    project.fail("-c")
    statuses = {(row["target"], row["status"]) for row in project.report()}
    assert statuses == {("sm_80", "ok"), ("sm_90", "failed")}
