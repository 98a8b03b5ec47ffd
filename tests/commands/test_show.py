"""`show`, with the real compilers and disassemblers."""

import importlib.util
import itertools
import os
import pty
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from kernmill.commands.disassembly import sass
from kernmill.commands.resources import cpu_figures
from kernmill.model.targets import find_target
from needs import needs_triton, needs_x86
from temp_project import DOUBLE_C, DOUBLE_TRITON

HOST = find_target("host").name
needs_objdump = pytest.mark.skipif(not shutil.which("objdump"), reason="needs objdump")

# A call may change every vector register, so a value that outlives it has to be spilled.
SPILLING_C = """\
#include <math.h>
{{ signature }} {
    for (int64_t i = 0; i < n; i++) {
        float twice = 2 * x[i];
        {% if spill %}
        __asm__ volatile("" : "+x"(twice));
        out[i] = 0 * erff(twice);
        {% else %}
        out[i] = 0;
        {% endif %}
        out[i] += twice;
    }
}
"""
# Each thread holds all its elements across a sum, which goes through shared memory.
SPILLING_TRITON = DOUBLE_TRITON.replace(
    "    tl.store(out + lanes, 2 * tl.load(x + lanes, mask=lanes < n), mask=lanes < n)",
    "    values = tl.load(x + lanes, mask=lanes < n)\n"
    "    tl.store(out + lanes, values * tl.sum(values), mask=lanes < n)",
)


def figures(output):
    return dict(re.findall(r"(?m)^(?://|#|;)   ([a-z ]+): +(.*)", output))


def numbers(text):
    return [int(word.replace(",", "")) for word in re.findall(r"\d[\d,]*", text)]


@pytest.mark.slow
def test_selecting_a_variant(project):
    project.kernel(text="int step = {{ step }};\n" + DOUBLE_C, keys="tunables: {step: [1, 2, 12]}")
    names = [f"double/main-step{step}-{HOST}" for step in (1, 2, 12)]
    assert project.run("show", "double").split() == names
    assert project.run("show", "double/main-step1").split() == [names[0], names[2]]
    assert not list(project.root.glob("generated/double/*/kernel.so"))
    output = project.run("show:double/*step2-*")
    assert output.startswith((project / f"generated/{names[1]}/loop.c").read_text().rstrip())
    assert "int step = 2;" in output
    assert output == project.run("show", names[1], "as=source", program="kernmill")
    assert f"did you mean {names[1]}?" in project.fail("show", names[1] + "x")
    assert "did you mean double?" in project.fail("show:duoble")
    assert "has no PTX" in project.fail("show", names[0], "as=ptx")
    assert "there is no as=sass" in project.fail("show", names[0], "as=sass")
    assert "usage: show" in project.fail("show")


@needs_x86
@needs_objdump
def test_a_cpus_assembly(project):
    project.kernel(text=SPILLING_C, keys="tunables: {spill: [0, 1]}")
    lean, spilling = (project.run("show", f"double/main-spill{n}", "as=asm") for n in (0, 1))
    assert "<kernmill_entry>:" in lean
    assert "frame_dummy" not in lean
    assert figures(lean)["spills"].startswith("none")
    assert numbers(figures(spilling)["spills"])[0] >= 1
    assert 1 <= numbers(figures(lean)["registers"])[0] <= len(set(re.findall(r"mm\d+", lean)))


def test_what_is_counted_in_arm_code():
    function = (
        "0000000000000d00 <f>:\n"
        " d00:\tstp\tx29, x30, [sp, #-48]!\n"
        " d04:\tstr\tq8, [sp, #16]\n"
        " d08:\tfmla\tv0.4s, v1.4s, v8.s[0]\n"
        " d0c:\tstr\tq0, [x1]\n"
        " d10:\tb.ne\td10 <f+0x10>\n"
    )
    found = cpu_figures([function], "aarch64")
    assert (numbers(found["registers"]), numbers(found["spills"])) == ([3], [1])


@pytest.mark.slow
def test_a_failed_variant_shows_its_source_and_its_failure(project):
    project.kernel(text=DOUBLE_C.replace("2 *", "3 *"))
    reason = project.fail().partition("\n    ")[2].partition("\n")[0]
    output = project.run("show", "double/main")
    assert "3 * x[i]" in output
    assert f"// failed: {reason}" in output
    project.edit("kernels/double/loop.c.j2", "3 *", "2 *")
    assert "failed" not in project.run("show", "double/main")

    project.edit("kernels/double/loop.c.j2", "2 *", "two *")
    output = project.fail("show", "double/main", "as=asm")
    assert "two * x[i]" in output
    assert "// failed: kernels/double/loop.c.j2:3" in output
    assert "has no asm, since it did not compile" in output
    project.edit("kernels/double/loop.c.j2", "two *", "{{ two }} *")
    assert re.search(r"(?s)\{\{ two }}.*failed: .*two", project.run("show", "double/main"))


@pytest.mark.slow
def test_only_a_terminal_gets_colours_and_never_the_sources_own(project):
    project.kernel(text="// [bold]\x1b]0;title\x07[/oops]\n" + DOUBLE_C)
    shown = r"// [bold]\x1b]0;title\x07[/oops]"
    piped = project.run("show", "double/main", env={"FORCE_COLOR": "1"})
    assert shown in piped
    assert "\x1b" not in piped
    for form in ("source", "asm") if shutil.which("objdump") else ("source",):
        ours, theirs = pty.openpty()
        options = {"stdout": theirs, "env": {"TERM": "xterm", "NO_COLOR": ""}}
        with project.start("show", "double/main", f"as={form}", **options):
            os.close(theirs)
            output = b""
            try:
                while chunk := os.read(ours, 4096):
                    output += chunk
            except OSError:  # Linux ends a terminal's output this way
                os.close(ours)
        plain, colours = re.subn(r"\x1b\[[\d;]*m", "", output.decode())
        assert colours > 10
        assert plain.split() == project.run("show", "double/main", f"as={form}").split()


def ptxas_report(folder, target):
    """Triton's choice of ptxas and flags varies, so this takes the one that gives the same code."""
    tools = Path(importlib.util.find_spec("triton").origin).parent / "backends/nvidia/bin"
    wanted, cubin = sass(str(folder / "kernel.cubin")), folder.parent / "again.cubin"
    for flags, ptxas in itertools.product((["--regAllocOptLevel=2"], []), tools.glob("ptxas*")):
        command = [ptxas, "-v", *flags, f"--gpu-name={target}", folder / "kernel.ptx", "-o", cubin]
        ran = subprocess.run(command, capture_output=True, text=True)
        if ran.returncode == 0 and sass(str(cubin)) == wanted:
            return ran.stderr
    pytest.fail("no ptxas reproduces the cubin")


@pytest.mark.slow
@needs_triton
@pytest.mark.parametrize("block", [256, 8192])
def test_nvidias_figures_are_those_of_ptxas(project, block):
    project.triton_kernel(SPILLING_TRITON, tunables=f"{{BLOCK: {block}, maxnreg: 32}}")
    output = project.run("show", "double/*sm_90", "as=asm")
    (folder,) = project.root.glob("generated/double/*sm_90")
    report, found = ptxas_report(folder, "sm_90a"), figures(output)
    frame, stores, loads = numbers(re.search(r".*stack frame.*", report)[0])
    assert "STG.E" in output
    assert (stores > 0) == (block > 256)
    assert numbers(found["spills"]) == ([stores, loads, frame] if stores else [])
    assert numbers(found["registers"]) == numbers(re.search(r"Used \d+", report)[0])
    assert "smem" not in report
    assert numbers(found["shared memory"]) == [16, 0, 16]  # a float for each of four warps
    ptx = project.run("show", "double/*sm_90", "as=ptx")
    assert ptx.startswith((folder / "kernel.ptx").read_text().rstrip())
    assert figures(ptx) == found


@needs_triton
def test_amds_figures_are_those_that_the_compiler_notes(project):
    project.triton_kernel(SPILLING_TRITON, targets="gfx942")
    output = project.run("show", "double/*gfx942", "as=asm")
    noted = [int(re.search(rf"; TotalNum{kind}gprs: (\d+)", output)[1]) for kind in "VS"]
    assert "s_endpgm" in output
    assert numbers(figures(output)["registers"]) == noted
    assert figures(output)["spills"] == "none"
    assert numbers(figures(output)["shared memory"]) == [16, 0, 16]
