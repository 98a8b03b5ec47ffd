"""How compilers are found and probed, what is said when one is missing, and `doctor`."""

import re
import shutil
import subprocess

import numpy as np
import pytest

from kernmill_runtime.cpu import cpu
from needs import needs_cxx, needs_triton, needs_x86
from support import NO_GPU, REAL_CC
from temp_project import DOUBLE_C

X = np.arange(5, dtype=np.float32)


def compiler(folder, name, before="", flags=""):
    """The real compiler behind a script."""
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f'#!/bin/sh\n{before}\nexec {REAL_CC} {flags} "$@"\n')
    (folder / name).chmod(0o755)
    return str(folder / name)


def refusing(pattern, message):
    return f'for w; do case "$w" in {pattern}) echo "cc: error: {message}"; exit 1;; esac; done'


@pytest.fixture
def bare(tmp_path):
    """The variables of a machine with no compiler: these modules hide the installed packages."""
    for package in ("ziglang", "triton"):
        (tmp_path / f"{package}.py").touch()
    return {"PATH": str(tmp_path / "bin"), "PYTHONPATH": str(tmp_path)}


@pytest.mark.slow
def test_the_command_line_comes_before_settings_and_variables(project, tmp_path):
    project.kernel(text=f'const char tag[] __attribute__((used)) = "by" TAG;\n{DOUBLE_C}')
    tagged = {
        name: compiler(tmp_path / "bin", name, flags=f"-DTAG='\"{name}\"'")
        for name in ("variable", "setting", "argument")
    }

    def used(*arguments):
        project.run("compile", *arguments)
        (library,) = project.root.glob("generated/double/*/kernel.*")
        return [name for name in tagged if f"by{name}".encode() in library.read_bytes()]

    project.env["PATH"] = f"{tmp_path / 'bin'}:{project.env['PATH']}"
    project.env["CC"] = tagged["variable"]
    assert used() == ["variable"]
    project.edit("pyproject.toml", "[tool.kernmill]", '[tool.kernmill]\ncc = "setting"')
    assert used() == ["setting"]
    assert used("cc=argument") == ["argument"]


@pytest.mark.slow
@needs_cxx
def test_cxx_has_its_own_compiler_and_flags(project):
    project.kernel(text=DOUBLE_C.replace("2 *", "(ONE + OTHER) *"), source="loop.cc.j2")
    project.run(env={"CXX": "c++ -DONE=1", "CXXFLAGS": "-DOTHER=1", "CFLAGS": "-DONE=5"})
    np.testing.assert_array_equal(project.load().double(X), 2 * X)
    assert "absent was not found; check the setting cxx" in project.fail("cxx=absent")


@pytest.mark.slow
@needs_x86
def test_a_missing_toolchain_is_one_error_and_targets_builds_the_rest(project, bare, tmp_path):
    bare["CC"] = compiler(tmp_path, "mine", f"PATH='{project.env['PATH']}'; export PATH")
    keys = "targets: [x86-64, aarch64-macos]\ntunables: {a: [1, 2, 3]}"
    project.kernel("first", keys=keys, top="on_failure: skip")
    project.kernel("second", keys="targets: [aarch64-macos, x86-64-v3-macos]")
    output = project.fail(env=bare)
    assert output.count("error:") == 1
    assert output.count("no C compiler for macOS was found") == 1
    assert "install it with: pip install ziglang" in output
    assert "failed after" not in output
    assert not (project / "generated/bundle").exists()
    (advice,) = re.findall(r"to build the rest: kernmill (.*)", output)
    project.run(advice, env=bare)
    np.testing.assert_array_equal(project.load().first(X), 2 * X)


def test_a_missing_triton_is_one_error_also_for_variants_that_may_fail(project, bare):
    project.triton_kernel(targets="[sm_90, gfx942]", top="on_failure: skip")
    output = project.fail(env=bare)
    assert output.count("install it with: pip install triton") == 1
    assert "to build the rest" not in output


@needs_x86
def test_an_old_compiler_gets_a_level_feature_by_feature(project, tmp_path):
    pattern = "-march=x86-64-v*|-mavx512vnni"
    project.env["CC"] = compiler(tmp_path, "old", refusing(pattern, "bad value '${w#-march=}'"))
    keys = "targets: [x86-64-v4, x86-64-v4+avx512vnni]\ntunables: {a: [1, 2]}"
    project.kernel(text=f"#ifndef __AVX512VL__\n#error\n#endif\n{DOUBLE_C}", keys=keys)
    output = project.fail()
    assert output.count("does not build for x86-64-v4+avx512vnni") == 1
    assert {row["target"] for row in project.report() if row["status"] == "ok"} == {"x86-64-v4"}


@pytest.mark.parametrize(
    "lack",
    [
        refusing("-fopenmp", "unsupported option '-fopenmp'"),
        'case "$*" in *-fopenmp*-shared*) echo "ld: cannot find -lomp"; exit 1;; esac',
    ],
    ids=["flag", "library"],
)
def test_a_compiler_without_openmp_is_one_error(project, tmp_path, lack):
    for name in ("first", "second"):
        project.kernel(name, keys="openmp: true", top="on_failure: skip")
    output = project.fail(env={"CC": compiler(tmp_path, "serial", lack)})
    assert output.count("cannot build with -fopenmp") == 1


def test_a_float16_that_is_announced_and_missing_becomes_a_storage_type(project, tmp_path):
    boasting = "-U__FLT16_MANT_DIG__ -D__FLT16_MANT_DIG__=11 -D_Float16=nothing -w"
    text = DOUBLE_C.replace("2 *", "kernmill_float16_to_float(kernmill_float16_from_float(2)) *")
    project.kernel(text=text)
    project.run(env={"CC": compiler(tmp_path, "boaster", flags=boasting)})
    np.testing.assert_array_equal(project.load().double(X), 2 * X)


def test_a_toolchain_is_probed_once_for_all_kernels_and_builds(project, tmp_path):
    counting = f'case "$*" in */probe*) echo >> {tmp_path}/count;; esac'
    project.env["CC"] = compiler(tmp_path, "counted", counting)
    for name in ("first", "second"):
        project.kernel(name, keys=f"flags: -D{name.upper()}")
        project.run("compile")
    assert (tmp_path / "count").read_text() == "\n"


@needs_x86
def test_a_compiler_for_another_platform_is_refused(project):
    project.kernel(keys="targets: x86-64-v3-macos")
    assert "builds for x86_64 linux, and not for" in project.fail(f"cc_macos={REAL_CC}")


def rows(output):
    found = re.findall(r"(?m)^  (\S+)(?: \(\S+\))? +(yes|no) +(\w+) *(.*)$", output)
    return {target: tuple(rest) for target, *rest in found}


def test_doctor_outside_any_project_on_a_bare_machine(project, bare, tmp_path):
    variables = bare | NO_GPU | {"KERNMILL_NO_EXTENSION": "1"}
    (tmp_path / "nowhere").mkdir()
    output = project.run("doctor", program="kernmill", cwd=tmp_path / "nowhere", env=variables)
    found = rows(output)
    assert found["host"] == ("no", "device", "")
    assert found["gfx942"] == found["x86-64-v3-macos"] == ("no", "no", "")
    for text in ("no C compiler was", "pip install ziglang", "pip install triton", "ctypes"):
        assert text in output
    assert not list((tmp_path / "nowhere").iterdir())


def test_doctor_in_a_broken_project(project):
    project.write("configs/not a name.yaml", "inputs: [")
    output = project.run("doctor", "targets=host,sm_91")
    version = subprocess.check_output([REAL_CC, "--version"], text=True)
    builds, runs, tool = rows(output)["host"]
    assert (builds, runs) == ("yes", "device")
    assert tool.split()[1] in version
    assert REAL_CC in tool
    assert cpu().architecture in output
    assert "unknown target sm_91" in output
    assert not (project / "generated").exists()


@pytest.mark.slow
@needs_triton
def test_doctor_names_the_stand_ins(project):
    output = project.run("doctor", "targets=gfx942,aarch64")
    found = rows(output)
    assert found["gfx942"][:2] == ("yes", "emulated")
    if shutil.which("qemu-aarch64") and shutil.which("aarch64-linux-gnu-gcc"):
        assert found["aarch64"][:2] == ("yes", "emulated")
