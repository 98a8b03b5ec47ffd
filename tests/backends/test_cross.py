"""Builds for other platforms: aarch64 under qemu, and macOS through zig."""

import json
import shlex
import shutil
import struct
import sys

import numpy as np
import pytest

from kernmill.backends.c.platforms import library_format
from needs import needs_clang, needs_x86, needs_zig
from support import run_python, tree
from temp_project import DOUBLE_C, Project

pytestmark = needs_x86
needs_gcc = pytest.mark.skipif(
    not shutil.which("aarch64-linux-gnu-gcc"), reason="needs gcc-aarch64-linux-gnu"
)
needs_qemu = pytest.mark.skipif(not shutil.which("qemu-aarch64"), reason="needs qemu-user")

X = np.arange(5, dtype=np.float32)
NEON = """\
#include <arm_neon.h>
_Static_assert(sizeof(float32x4_t) == {{ target.vector_bytes }}, "");
{{ signature }} {
    int64_t i = 0;
    for (; i + 4 <= n; i += 4)
        vst1q_f32(out + i, vmulq_n_f32(vld1q_f32(x + i), 2));
    for (; i < n; i++)
        out[i] = 2 * x[i];
}
"""
# What a kernel does after its work, and what is then said of it.
FAULTS = {
    "wrong": ("out[n - 1] = 7;", "elements of out are wrong"),
    "overrun": ("out[n] = 0;", "wrote 1 element(s) past the end of out"),
    "overread": (
        "(void)((volatile float *)x)[n];",
        "with a guard page after each tensor, the kernel crashed (SIGSEGV)",
    ),
    "underread": (
        "(void)((volatile float *)x)[-1];",
        "with a guard page before each tensor, the kernel crashed (SIGSEGV)",
    ),
    "scribble": ("*(float *)x = 9;", "changed its input x"),
    "leave": ("__builtin_exit(0);", "the kernel exited with status 0"),
    "hang": ("for (;;);", "the kernel timed out after 2 s"),
    "flush": ('__asm__ volatile("msr fpcr, %0" :: "r"(1L << 24));', "flushed to zero"),
    "newer": ('__asm__ volatile(".inst 0x4e829420" ::: "v0");', "QEMU_CPU=max"),  # sdot
}


def with_ending(ending):
    return DOUBLE_C.removesuffix("}\n") + f"    {ending}\n}}\n"


def shipped(project, kernel="double"):
    manifest = json.loads((project / "generated/bundle/manifest.json").read_text())
    return {each["target"]: each for each in manifest["kernels"][kernel]["variants"]}


def binary(project, entry):
    return (project / "generated/bundle" / entry["binary"]["path"]).read_bytes()


@pytest.fixture(scope="module")
def faulty(shared_project):
    for name, (ending, _) in FAULTS.items():
        top = "on_failure: skip\ntimeout: 0.2" if name == "hang" else "on_failure: skip"
        shared_project.kernel(name, with_ending(ending), top=top, keys="targets: aarch64")
    shared_project.run()
    return shared_project


@pytest.mark.slow
@needs_gcc
@needs_qemu
@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_shows_under_the_emulator(faulty, name):
    (row,) = faulty.report(name)
    assert (row["status"], row["evidence"]) == ("failed", "emulated")
    assert FAULTS[name][1] in row["reason"]


@pytest.mark.slow
@needs_gcc
@needs_qemu
def test_replay_under_the_emulator(faulty):
    assert "passed" in faulty.run("replay", "newer/main-aarch64", env={"QEMU_CPU": "max"})
    assert "runs in an emulator" in faulty.fail("replay", "wrong/main-aarch64", "under=asan")


@pytest.mark.slow
@needs_qemu
@needs_gcc  # whose C library clang uses too
@pytest.mark.parametrize("compiler", ["", pytest.param("clang", marks=needs_clang)])
def test_neon_runs_emulated_and_never_on_this_cpu(project, compiler):
    text = f"{{% if target.name == 'aarch64' %}}\n{NEON}{{% else %}}\n{DOUBLE_C}{{% endif %}}\n"
    project.kernel(text=text, keys="targets: [aarch64, x86-64]")
    project.env |= {"CC_AARCH64": compiler, "CC": "cc -m64", "CFLAGS": "-msse2"}
    project.run("require=emulated")
    arm = shipped(project)["aarch64"]
    assert (arm["needs"], arm["binary"]["evidence"]) == (["linux", "aarch64"], "emulated")
    assert struct.unpack_from("<H", binary(project, arm), 18) == (183,)  # EM_AARCH64
    assert project.load().double.explain(X).variant == "main-x86-64"


@pytest.mark.slow
@needs_gcc
@needs_qemu
def test_evidence_follows_the_emulator_as_it_comes_and_goes(project, tmp_path):
    tools = tmp_path / "bin"
    tools.mkdir()
    (tools / "aarch64-linux-gnu-gcc").symlink_to(shutil.which("aarch64-linux-gnu-gcc"))
    project.env["PATH"] = str(tools)
    summing = "for (int64_t i = 0; i < n; i++) { sum[i] += x[i]; out[i] = sum[i] + x[i]; }"
    project.kernel(
        text="{{ signature }} {\n#pragma omp parallel for\n" + summing + "\n}\n",
        keys='targets: aarch64\nopenmp: true\nworkspace: {sum: "float32[n] = 0"}',
    )
    assert "qemu-aarch64 was not found" in project.run()
    assert project.report()[0]["evidence"] == "compiled"
    (tools / "qemu-aarch64").symlink_to(shutil.which("qemu-aarch64"))
    assert project.work() == (0, 1)
    assert project.report()[0]["evidence"] == "emulated"
    assert project.work() == (0, 0)
    with pytest.raises(ValueError, match="aarch64"):
        project.load().double(X)
    assert "QEMU_LD_PREFIX is /nowhere" in project.run(env={"QEMU_LD_PREFIX": "/nowhere"})
    assert project.report()[0]["evidence"] == "compiled"


@pytest.mark.slow
@needs_qemu
@pytest.mark.skipif(not shutil.which("aarch64-linux-gnu-g++"), reason="needs g++ for aarch64")
def test_cxx_with_its_own_flags_and_exceptions(project):
    two = "kernmill_float16_to_float(kernmill_float16_from_float(TWO)) *"
    common = {"source": "loop.cc.j2", "keys": "targets: aarch64", "top": "on_failure: skip"}
    project.kernel("sound", DOUBLE_C.replace("2 *", two), **common)
    project.kernel("throws", with_ending('throw "not on ARM";'), **common)
    project.run(env={"CXX": "no-such-cxx", "CXXFLAGS": "-msse2", "CXXFLAGS_AARCH64": "-DTWO=2"})
    sound, throws = project.report()
    assert (sound["status"], sound["evidence"]) == ("ok", "emulated"), sound
    assert "threw an exception: not on ARM" in throws["reason"]


@pytest.mark.slow
@needs_zig
def test_a_dylib_is_the_same_everywhere_and_only_for_a_mac(project, tmp_path):
    other = Project(tmp_path / "deeper/other", tmp_path / "other-store")
    other.env["CC_MACOS"] = shlex.join([sys.executable, "-m", "ziglang", "cc"])
    for each in (project, other):
        each.kernel(text=f"#ifdef NDEBUG\n#error\n#endif\n{NEON}", keys="targets: aarch64-macos")
        each.run(env={"CC": "no-such-cc", "CFLAGS": "-msse2"})
    assert tree(project / "generated/bundle") == tree(other / "generated/bundle")
    entry = shipped(project)["aarch64-macos"]
    assert entry["binary"]["path"].endswith(".dylib")
    assert entry["binary"]["evidence"] == "compiled"
    assert binary(project, entry)[:8] == struct.pack("<II", 0xFEEDFACF, 0x0100000C)  # arm64
    if shutil.which("llvm-objdump"):
        assert "kernmill_entry>:" in project.run("show", "double/main-aarch64-macos", "as=asm")
    is_complete = library_format("darwin").is_complete
    assert is_complete(binary(project, entry))
    assert not any(is_complete(binary(project, entry)[:end]) for end in (0, 20, 100, -1))
    on_a_mac = """
        import os, sys, types
        import kernmill_runtime.cpu, kernmill.model.targets as targets, importlib
        sys.platform, os.uname = "darwin", lambda: types.SimpleNamespace(machine="arm64")
        host = importlib.reload(targets).find_target("host")
        print(host.name, host.is_native, *sorted(kernmill_runtime.cpu.cpu().provides))
    """
    assert run_python(on_a_mac).stdout.split() == ["aarch64-macos", "True", *sorted(entry["needs"])]


@pytest.mark.slow
@needs_zig
def test_zig_keeps_nothing_from_an_earlier_compile(project):
    project.write("kernels/double/tag.h", '#define TAG "first-header"\n')
    project.write(
        "kernels/double/tag.s",
        '.data\n.globl _mark\n_mark: .ascii "first-assembly"\n.no_dead_strip _mark\n',
    )
    marks = '__attribute__((used)) const char tag[] = TAG;\n__asm__(".include \\"{}\\"");\n'
    text = '#include "tag.h"\n' + marks.format("kernels/double/tag.s") + DOUBLE_C
    project.kernel(text=text, keys="targets: aarch64-macos")
    project.run()
    project.edit_unseen("kernels/double/tag.h", "first", "later")
    project.run()
    assert b"later-header" in binary(project, shipped(project)["aarch64-macos"])
    project.edit("kernels/double/tag.s", "first", "later")
    project.run("--always-execute")
    assert b"later-assembly" in binary(project, shipped(project)["aarch64-macos"])


@needs_zig
def test_what_zig_cannot_link_is_an_error(project):
    calling = "float lost(float);\n" + DOUBLE_C.replace("2 * x[i]", "lost(1)")
    project.kernel("unlinked", calling, keys="targets: aarch64-macos")
    project.kernel("threaded", keys="targets: aarch64-macos\nopenmp: true\ntunables: {a: [1, 2]}")
    output = project.fail()
    assert "undefined symbol: _lost" in output
    assert output.count("zig has no OpenMP") == 1
