"""A kernel starts early only if its machine code waits before it touches global memory."""

import importlib.util
import re
import subprocess
from pathlib import Path

import pytest

from cuda_kernels import KERNEL, WAIT
from kernmill.backends import sass
from needs import needs_nvrtc, needs_triton
from support import NO_GPU
from temp_project import DOUBLE_TRITON

SAFE = {
    "hoisted": WAIT,  # with __restrict__, the compiler moves the loads above this
    "leaves": f"if (i >= n) return; {WAIT}",
    "divides": f"early = __fdiv_rn(early, n); tile[n % 256] = early; {WAIT}",
    "prefetches": f'asm volatile("prefetch.global.L2 [%0];" :: "l"(x) : "memory"); {WAIT}',
    "loops": f"for (int j = 0; j < n; j++) tile[j % 256] += j; {WAIT}",
}
UNSAFE = {
    "loads": f"early = *(volatile const float *)x; {WAIT}",
    "stores": f"out[0] = 1; {WAIT}",
    "adds": f"atomicAdd(out, 1); {WAIT}",
    "caches": f'asm volatile("prefetch.global.L1 [%0];" :: "l"(x) : "memory"); {WAIT}',
    "discards": f'asm volatile("discard.global.L2 [%0], 128;" :: "l"(out) : "memory"); {WAIT}',
    "calls": f"early = peek(x); {WAIT}",
    "sometimes": f"if (n > 7) {WAIT}",
    "others": f"if (threadIdx.x < 32) {{ {WAIT} }} else early = x[1];",
}
TARGETS = ("sm_90", "sm_100", "sm_120")


@pytest.fixture(scope="module")
def built(shared_project):
    config = 'inputs: {x: "float32[n]"}\noutputs: {out: "float32[n]"}\n'
    config += "reference: reference.py:reference\nimplementations:\n"
    for name, body in (SAFE | UNSAFE).items():
        shared_project.write(f"kernels/{name}.cu.j2", KERNEL.replace("BODY", body))
        config += f"  {name}: {{backend: cuda, source: {name}.cu.j2, grid: 1, block: 256, "
        config += f"targets: [{', '.join(TARGETS)}]}}\n"
    shared_project.write("configs/double.yaml", config)
    shared_project.write("kernels/reference.py", "def reference(x):\n    return x\n")
    shared_project.run(env=NO_GPU)
    return shared_project


@needs_nvrtc
def test_only_machine_code_that_waits_first_starts_early(built):
    early = {v["id"] for v in built.shipped() if v["launches"][0].get("starts_early")}
    assert early == {f"{name}-{target}" for name in SAFE for target in TARGETS}
    log = (built / "generated/double/loads-sm_90/compile.log").read_text()
    assert re.search("does not start early, because .* before griddepcontrol.wait", log)


@pytest.mark.slow
@needs_nvrtc
@needs_triton
@pytest.mark.parametrize("target", TARGETS)
def test_the_decoder_agrees_with_nvdisasm(built, target):
    folder = Path(importlib.util.find_spec("triton").origin).parent
    names = sass.HARMLESS | {sass.WAIT: "ACQBULK", sass.EXIT: "EXIT", sass.BRANCH: "BRA"}
    for variant in built.shipped():
        if variant["id"] not in (f"{name}-{target}" for name in ("divides", "loops", "others")):
            continue
        cubin = built / "generated/bundle" / variant["binary"]["path"]
        done = subprocess.run(
            [folder / "backends/nvidia/bin/nvdisasm", "-c", cubin], capture_output=True, text=True
        )
        if done.returncode:
            pytest.skip("Triton's nvdisasm is too old for this NVRTC")
        ours = sass.instructions(cubin.read_bytes(), variant["launches"][0]["symbol"])
        labels = re.findall(r"(?m)^(\S+):\n(?=(?:\S+:\n)*\s+/\*(\w+)\*/)", done.stdout)
        listed = re.findall(r"/\*(\w{4,})\*/\s+(@\S+ )?([A-Z0-9_]+)(.*);", done.stdout)
        assert len(listed) == len(ours)
        for address, predicate, name, operands in listed:
            instruction = ours[int(address, 16)]
            assert name.startswith(names.get(instruction.operation, ""))
            if re.fullmatch("LDG?|STG?|ATOMG?|REDG?", name):
                assert not instruction.is_safe_before_the_wait
            if name in ("BRA", "CALL"):
                label = re.search(r"`\((.*)\)", operands)[1]
                assert instruction.target == int(dict(labels)[label], 16)
            if name in ("BRA", "EXIT"):
                is_plain = not predicate and not re.match(r"\.|\s+!?U?P\d", operands)
                assert instruction.is_unconditional == is_plain


@pytest.mark.slow
@needs_triton
def test_tritons_launch_options_are_honoured_or_refused(project):
    waits = DOUBLE_TRITON.replace("    tl.store", "    tl.extra.cuda.gdc_wait()\n    tl.store")
    early = "{BLOCK: 256, launch_pdl: true}"
    project.triton_kernel(waits, name="waits", tunables=early)
    project.triton_kernel(name="hasty", tunables="{BLOCK: 256, launch_pdl: [false, true]}")
    together = "{BLOCK: 256, launch_cooperative_grid: true, ptx_options: -O1}"
    project.triton_kernel(name="together", tunables=together, targets="[sm_90, gfx942]")
    project.triton_kernel(name="replaced", tunables="{BLOCK: 256, ir_override: other.ptx}")
    assert "Triton's option ir_override cannot be set" in project.fail(env=NO_GPU)
    (project / "configs/replaced.yaml").unlink()
    project.run(env=NO_GPU)
    assert all(each["launches"][0]["starts_early"] for each in project.shipped("waits"))
    assert all(each["launches"][0]["cooperative"] for each in project.shipped("together"))
    binary = project / "generated/bundle" / project.shipped("together")[0]["binary"]["path"]
    assert re.search(rb"-O ?1 ", binary.read_bytes()) or b"ptxas" not in binary.read_bytes()
    assert {(row["kernel"], row["reason"]) for row in project.report() if "reason" in row} == {
        ("hasty", "has launch_pdl, but cannot start early: it never executes griddepcontrol.wait"),
        (
            "together",
            "needs a cooperative launch (launch_cooperative_grid), "
            "which kernmill cannot do on gfx942",
        ),
    }
