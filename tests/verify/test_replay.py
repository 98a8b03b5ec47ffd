import shlex
import shutil
import subprocess

import pytest

from needs import needs_triton
from temp_project import DOUBLE_C


def printed_command(project):
    line = project.fail().partition("replay it with: ")[2].partition("\n")[0]
    program, *arguments = shlex.split(line)
    assert program == "kernmill"
    return arguments


def replay(project, arguments, **options):
    return project.run(*arguments, program="kernmill", stdin=subprocess.DEVNULL, **options)


@pytest.mark.slow
def test_the_printed_command_runs_that_case_alone(project):
    project.kernel(text=DOUBLE_C.replace("2 *", "(n == 131 && i > 127 ? 3 : 2) *"))
    command = printed_command(project)
    (row,) = project.report()
    shutil.rmtree(project / "generated")
    output = replay(project, command, succeeds=False)
    assert row["reason"].partition("\nreplay")[0] in output
    assert "in elements 128 to 130 of n=131" in output
    assert "case 0" not in output
    assert "case 0 (n=1, seed 0) passed" in replay(project, [*command[:2], "case=0"])
    assert "there is no case 99" in replay(project, [*command[:2], "case=99"], succeeds=False)
    assert "did you mean" in replay(project, ["replay", command[1] + "x"], succeeds=False)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("gdb"), reason="needs gdb")
def test_under_gdb(project):
    project.kernel(text=DOUBLE_C.replace("2 * x[i]", "*(volatile float *)8"))
    output = replay(project, [*printed_command(project), "under=gdb"], succeeds=False)
    if "ptrace" in output:
        pytest.skip("gdb may not trace processes here")
    assert "SIGSEGV" in output
    assert "out[i] = *(volatile float *)8;" in output


@pytest.mark.slow
def test_under_address_sanitizer(project):
    scratch = "volatile float few[8];\n    few[n < 9 ? 0 : 8] = 1;\n    for"
    project.kernel(text=DOUBLE_C.replace("for", scratch))
    project.run("compile")
    name = f"double/{project.report()[0]['id']}"
    output = replay(project, ["replay", name, "under=asan"], succeeds=False)
    if "no AddressSanitizer library" in output:
        pytest.skip("the compiler has no AddressSanitizer")
    assert "stack-buffer-overflow" in output
    assert "loop.c:" in output


@pytest.mark.slow
@needs_triton
def test_a_triton_variant(project):
    project.triton_kernel(wanted="3 * x")
    assert "are wrong" in replay(project, printed_command(project), succeeds=False)


def test_a_kernel_that_exits_with_success_is_no_pass(project):
    project.kernel(text="{{ signature }} { __builtin_exit(0); }")
    assert "ended before" in replay(project, printed_command(project), succeeds=False)
