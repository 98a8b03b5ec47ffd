"""`clib`: a C library that behaves as the Python runtime does."""

import ast
import ctypes
import json
import os
import random
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

import c_library
from c_library_build import library_of
from calling import write_manifest
from kernmill_runtime.cpu import cpu
from needs import (
    needs_clang,
    needs_cxx,
    needs_gpu,
    needs_nvcc,
    needs_nvrtc,
    needs_triton,
    needs_zig,
)
from support import CHECKOUT, NO_GPU, REAL_CC, tree
from temp_project import DOUBLE_C, Project

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="C libraries are for Linux")
ZIG = f"{sys.executable} -m ziglang cc"
STRICT = ["-Wall", "-Wextra", "-Werror"]
needs_cmake = pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
PROGRAM = """\
#include <stdio.h>
#include <mykernels.h>

int main(void) {
    float x[3] = {1, 2, 3}, out[3];
    if (mykernels_twice(x, out, 3) != MYKERNELS_OK)
        return 1;
    printf("%g by %s\\n", out[2], mykernels_last_variant());
    if (mykernels_twice(x, x + 1, 2) == MYKERNELS_BAD_ARGUMENT)
        puts(mykernels_last_error());
    return 0;
}
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clib")
    project = Project(folder / "mykernels", folder / "store")
    project.kernel("twice", top='description: "Ends */ a comment, \\u00e9 ??/"')
    project.run("clib")
    return project


def run_program(path):
    lines = subprocess.check_output([path], env={}, text=True).splitlines()
    assert lines[0].startswith("6 by main-") and lines[1:] == [
        "twice: out is written, but overlaps x"
    ]


def build_with_cmake(folder, library, packages=(), linked=""):
    """main.c, once for the shared library and once for the static one."""
    lines = ["cmake_minimum_required(VERSION 3.17)", "project(app C)"]
    lines += [f"find_package({each} REQUIRED)" for each in ("mykernels 0.1", *packages)]
    for kind in ("mykernels", "static"):
        lines += [
            f"add_executable({kind} main.c)",
            f"target_link_libraries({kind} mykernels::{kind} {linked})",
        ]
    (folder / "CMakeLists.txt").write_text("\n".join(lines))
    for words in (["-S.", "-Bbuild", f"-DCMAKE_PREFIX_PATH={library}"], ["--build", "build"]):
        subprocess.run(["cmake", *words], cwd=folder, check=True)


@pytest.mark.slow
@needs_cmake
def test_a_program_finds_both_libraries_through_cmake_after_a_move(built, tmp_path):
    moved = shutil.copytree(built / "generated/clib", tmp_path / "moved here")
    (tmp_path / "main.c").write_text(PROGRAM)
    build_with_cmake(tmp_path, moved)
    run_program(tmp_path / "build/mykernels")
    shutil.rmtree(moved)
    run_program(tmp_path / "build/static")


@needs_cxx
@pytest.mark.skipif(not shutil.which("pkg-config"), reason="needs pkg-config")
@pytest.mark.parametrize("compiler", [["cc", "-std=c99"], ["c++", "-std=c++11", "-xc++"]])
def test_the_header_is_clean_and_pkg_config_finds_it(built, tmp_path, compiler):
    (tmp_path / "main.c").write_text(PROGRAM)
    lib = built / "generated/clib/lib"
    asking = {"env": os.environ | {"PKG_CONFIG_PATH": f"{lib}/pkgconfig"}, "text": True}
    flags = subprocess.check_output(
        ["pkg-config", "--cflags", "--libs", "mykernels"], **asking
    ).split()
    command = [*compiler, *STRICT, "-pedantic", "main.c", *flags, f"-Wl,-rpath,{lib}"]
    subprocess.run(command, cwd=tmp_path, check=True)
    run_program(tmp_path / "a.out")


@pytest.mark.slow
def test_two_libraries_keep_their_own_kernels_and_bytes_are_equal(built, project, tmp_path):
    library_of(built / "generated/bundle", tmp_path / "again", "mykernels")
    assert tree(tmp_path / "again/wrapping/generated/clib") == tree(built / "generated/clib")
    project.kernel("twice", DOUBLE_C.replace("2 *", "3 *"), wanted="3 * x")
    project.run("clib", "name=old")
    project.run("clib")
    assert not list((project / "generated/clib").rglob("*old*"))
    lines = [
        f'#include "{each}/generated/clib/include/{each.name}.h"'
        for each in (built.root, project.root)
    ]
    lines += [
        "int main() { float x = 1, a, b;",
        "mykernels_twice(&x, &a, 1), project_twice(&x, &b, 1);",
    ]
    (tmp_path / "both.c").write_text("\n".join([*lines, "return a != 2 || b != 3; }"]))
    archives = [next((each / "generated/clib").rglob("*.a")) for each in (built, project)]
    subprocess.run(
        [REAL_CC, "both.c", *archives, "-lm", "-ldl", "-lpthread"], cwd=tmp_path, check=True
    )
    subprocess.run([tmp_path / "a.out"], check=True)
    project.run("clean", "clib")
    assert not (project / "generated/clib").exists()


@pytest.mark.slow
def test_only_what_changed_is_compiled_and_the_soname_follows_the_prototypes(project, tmp_path):
    log = tmp_path / "log"
    project.wrap_compiler(before=f'echo "$source" >> {log}')

    def compiled():
        log.write_text("")
        output = project.run("clib", "name=mykernels")
        return "is up to date" in output.partition("\n")[0], "mykernels.c" in log.read_text()

    project.kernel("twice")
    assert compiled() == (False, True)
    lib, first = project / "generated/clib/lib", tree(project / "generated/clib")
    (tmp_path / "main.c").write_text(PROGRAM)
    command = [REAL_CC, "main.c", f"-I{lib}/../include", f"-L{lib}", "-lmykernels"]
    subprocess.run([*command, f"-Wl,-rpath,{lib}"], cwd=tmp_path, check=True)
    assert compiled() == (True, False)
    (lib / "libmykernels.so").write_text("damaged")
    assert compiled() == (False, False)
    assert tree(project / "generated/clib") == first
    project.kernel("twice", DOUBLE_C.replace("2 *", "3 *"), wanted="3 * x")
    assert compiled() == (False, False)
    assert subprocess.check_output([tmp_path / "a.out"], text=True).startswith("9 by")
    project.edit("configs/twice.yaml", "float32", "float64")
    assert compiled() == (False, True)
    done = subprocess.run([tmp_path / "a.out"], capture_output=True, text=True)
    assert done.returncode and "libmykernels.so." in done.stderr
    assert len(list(lib.glob("*.so.*"))) == 1


def test_the_sources_also_compile_as_one_file(built, tmp_path):
    (tmp_path / "main.c").write_text(PROGRAM)
    command = [REAL_CC, *STRICT, "-I../include", "mykernels.c", tmp_path / "main.c"]
    command += ["-lm", "-ldl", "-lpthread", "-o", tmp_path / "a.out"]
    subprocess.run(command, cwd=built / "generated/clib/src", check=True)
    run_program(tmp_path / "a.out")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pkg-config"), reason="needs pkg-config")
@pytest.mark.parametrize("name", ["a b $c #d", "it's", 'say "so" \\ ${x} #$y\t(z);&*'])
def test_pkg_config_gives_a_folder_of_any_name(built, tmp_path, name):
    project = Project(tmp_path / name, built.cache)
    project.run("clib", "name=mykernels", f"bundle={built / 'generated/bundle'}")
    top = project / "generated/clib"
    asking = {"env": os.environ | {"PKG_CONFIG_PATH": f"{top}/lib/pkgconfig"}, "text": True}
    said = subprocess.check_output(["pkg-config", "--cflags", "--libs", "mykernels"], **asking)
    folders = [os.path.normpath(flag[2:]) for flag in shlex.split(said)[:2]]
    assert folders == [str(top / "include"), str(top / "lib")]


def test_bad_calls_are_codes_with_messages(built):
    library = ctypes.CDLL(str(built / "generated/clib/lib/libmykernels.so"))
    library.mykernels_last_error.restype = ctypes.c_char_p
    x, out = (np.ones(4, "float32") for _ in range(2))
    for first, n, cause in (
        (None, 4, "x is NULL"),
        (x.ctypes.data + 1, 2, "not aligned"),
        (x.ctypes.data, -1, "n is negative"),
        (x.ctypes.data, 2**61, "no array can have"),
    ):
        pointers = map(ctypes.c_void_p, (first, out.ctypes.data))
        assert library.mykernels_twice(*pointers, ctypes.c_int64(n)) == 1
        assert cause in library.mykernels_last_error().decode()
    assert library.mykernels_twice(None, None, ctypes.c_int64(0)) == 0


@needs_cxx
@pytest.mark.slow
def test_a_requirement_and_an_exception_are_named(project):
    body = 'if (n == 9999) throw std::runtime_error("not that one"); for (int i = 0; i < n; i++)'
    text = f"#include <stdexcept>\n{{{{ signature }}}} {{ {body} out[i] = 2 * x[i]; }}"
    project.kernel("twice", text, "main.cpp.j2", top="requires: [n < 10**6, n != 77777]")
    project.run("clib")
    library = ctypes.CDLL(str(project / "generated/clib/lib/libproject.so"))
    library.project_last_error.restype = ctypes.c_char_p
    pointers = [np.ones(77777, "float32").ctypes for _ in range(2)]
    for n, status, cause in ((77777, 1, "requires `n != 77777`"), (9999, 4, "not that one")):
        assert library.project_twice(*pointers, ctypes.c_int64(n)) == status
        assert cause in library.project_last_error().decode()


@pytest.mark.slow
def test_names_are_kept_apart_or_refused(project):
    for name in ("fft", "fft_plan"):
        project.kernel(name, top="options: {thread_local: [1, 2], M_PI: [1]}")
    project.run("clib")
    header = (project / "generated/clib/include/project.h").read_text()
    assert "thread_local_" in header and "M_PI_" in header
    project.kernel("last_error")
    assert "rename last_error" in project.fail("clib")


@pytest.mark.slow
@pytest.mark.parametrize(
    "cc", [pytest.param("clang", marks=needs_clang), pytest.param(ZIG, marks=needs_zig), "cc -flto"]
)
def test_other_compilers_build_for_any_cpu(built, tmp_path, cc):
    lib = library_of(built / "generated/bundle", tmp_path, "mykernels", CC=cc, CFLAGS="").parent
    (tmp_path / "main.c").write_text(PROGRAM)
    linking = [f"-I{lib.parent}/include", lib / "libmykernels.a", "-lm", "-ldl", "-lpthread"]
    subprocess.run([REAL_CC, "main.c", *linking], cwd=tmp_path, check=True)
    run_program(tmp_path / "a.out")
    if shutil.which("objdump"):
        assert "ymm" not in subprocess.check_output(
            ["objdump", "-d", lib / "libmykernels.a"], text=True
        )


@pytest.mark.slow
def test_every_kind_of_argument_gives_pythons_result(calls_bundle, tmp_path):
    outcomes = c_library.compare(calls_bundle, library_of(calls_bundle, tmp_path), "cpu", 60)
    assert len(outcomes) > 10


@pytest.fixture(scope="module")
def views(tmp_path_factory):
    folder = tmp_path_factory.mktemp("views")
    project = Project(folder / "mine", folder / "store")
    project.copy_in(CHECKOUT / "tests/projects/views")
    project.run("clib", env={"CFLAGS": "-Wall -Werror"})
    return project


@pytest.mark.slow
def test_views_give_pythons_result(views):
    library = views / "generated/clib/lib/libmine.so"
    outcomes = c_library.compare(views / "generated/bundle", library, "cpu", 100)
    assert sum(count for name, count in outcomes.items() if "loop" in str(name)) > 150, outcomes


@pytest.mark.slow
def test_a_program_passes_views_from_several_threads(views, tmp_path):
    top = views / "generated/clib"
    command = [REAL_CC, *STRICT, CHECKOUT / "tests/helpers/calling_views.c", f"-I{top}/include"]
    subprocess.run(
        [*command, top / "lib/libmine.a", "-lm", "-ldl", "-lpthread"], cwd=tmp_path, check=True
    )
    assert subprocess.check_output([tmp_path / "a.out"], text=True) == "right\n"


def number(rng, depth, names):
    if depth == 0 or rng.random() < 0.2:
        leaves = ["m", "n", "k", "level", "gain", "step", "has_bias", "x_transposed", "4"]
        leaves += [
            "numel(x)",
            "numel(bias)",
            "stride(x, 0)",
            "stride(x, -1)",
            "2",
            "3",
            "-5",
            "0.5",
        ]
        return rng.choice([*leaves, *names, 'index(mode, ("fancy", "plain"))'])
    a, b = (number(rng, depth - 1, names) for _ in range(2))
    forms = [f"({a} {sign} {b})" for sign in ("+", "-", "*", "/", "//", "%", "or", "and")]
    forms += [f"{name}({a}, {b})" for name in ("min", "max", "cdiv")]
    forms += [f"gcd(int64({a}), int64({b}))", *(f"(int64({a}) {sign} int32({b}))" for sign in "&^")]
    forms += [f"{name}({a})" for name in ("abs", "next_pow2", "int8", "float16", "uint32", "-")]
    forms += [f"log2({a})", f"log2(abs({a}) + 1)"]
    forms += [f"({a} ** 2)", f"(int64({a}) << step)", f"(int64({a}) >> level)"]
    forms += [f"({a} if {condition(rng, depth - 1, names)} else {b})"]
    return rng.choice([*forms, f"min(p * n % 7 + q for (p, q) in ((1, {a}), (3, 2), (5, -1)))"])


def condition(rng, depth, names):
    a, b = (number(rng, depth, names) for _ in range(2))
    forms = [f"{a} {sign} {b}" for sign in ("<", "<=", "!=", ">")] + [f"{a} % 3 < 2"] * 4
    forms += [f"0 <= {a} < 20", f"({a}, n % 2) not in ((1, 0), (2, 1))", f"not {a} in (0, m)"]
    return rng.choice(
        [
            *forms,
            'mode != "fancy"',
            '"a" in mode',
            'mode < "o"',
            "aligned(x, 16)",
            "aligned(out, 8 << step)",
        ]
    )


def decision_tree(rng, depth, ids):
    if depth == 0:
        return rng.sample(ids, 4)
    size, below = rng.choice([("m", 5), ("n", 13), ("m * n", 100), ("level", 1), ("has_bias", 1)])
    then, otherwise = (decision_tree(rng, depth - 1, ids) for _ in range(2))
    return {"size": size, "below": below, "then": then, "else": otherwise}


def random_kernel(rng, entry):
    """Its variants have one binary, and all else drawn."""
    model, variants = entry["variants"][0], []
    for order in range(12):
        let = {"first": number(rng, 2, [])}
        let["second"] = number(rng, 2, ["first", "size"])
        own = {"id": f"v{order}", "order": order, "let": let, "constants": {"size": order}}
        own["implementation"] = own["id"]  # the variants of one have the same `let`
        own["guards"], own["suits"] = (
            [condition(rng, 2, [*let, "size"]) for _ in range(n)] for n in (2, order % 2)
        )
        own["options"] = rng.choice([{}, {}, {"step": 2}, {"has_bias": True, "mode": "plain"}])
        own["zeros"] = rng.sample(["m", "n", "k"], 2)
        own |= rng.choice([{}, {}, {"target": "x86-64"}, {"needs": ["linux", "fma4", "amx-tile"]}])
        variants.append(model | own)
    ids, here = [each["id"] for each in variants], cpu()
    devices = [
        (here.model, "other"),
        (f"{here.model} II", here.architecture),
        ("X", here.architecture),
    ]
    tables = [
        {"device": name, "architecture": architecture, "types": {}, "options": options}
        | {"targets": rng.sample([model["target"], "x86-64"], rng.choice([1, 2]))}
        | {"tree": decision_tree(rng, 3, ids)}
        for name, architecture in rng.sample([*devices, (here.model, here.architecture)], 3)
        for options in ({}, {"step": 2})
    ]
    return entry | {"variants": variants, "dispatch": tables}


@pytest.mark.slow
@pytest.mark.skipif(os.uname().machine != "x86_64", reason="needs an x86-64 CPU")
def test_c_and_python_choose_the_same_variant(project, tmp_path):
    text = "{{ signature }} { for (int64_t i = 0; i < m * n; i++) out[i] = x[i]; }"
    project.kernel("pick", text, wanted="x")
    project.edit("configs/pick.yaml", "[n]", "[m, n]")
    project.run()
    path = project / "generated/bundle/manifest.json"
    manifest = json.loads(path.read_text())
    entry = manifest["kernels"]["pick"]
    entry["arguments"][0]["transposable"] = True
    entry["arguments"][1:1] = [
        {"name": "bias", "role": "input", "type": "float32", "shape": ["k"], "optional": True},
        {"name": "level", "role": "input", "type": "int32"},
        {"name": "gain", "role": "input", "type": "float16"},
    ]
    entry["options"] = [["mode", ["plain", "fancy", "new"]], ["step", [1, 2, 5]]]
    rng = random.Random(int(os.environ.get("CLIB_SEED", 1)))
    manifest["kernels"] = {f"pick{n}": random_kernel(rng, entry) for n in range(25)}
    write_manifest(path, manifest)
    outcomes = c_library.compare(
        path.parent, library_of(path.parent, tmp_path, CFLAGS=""), "cpu", 150
    )
    assert all(outcomes[f"v{n}"] > 20 for n in range(12)) and outcomes["refused"], outcomes


@pytest.mark.slow
@needs_triton
@needs_nvrtc
def test_a_driver_gets_the_same_launches_from_c_and_python(library_project, tmp_path):
    library_project.triton_kernel()
    library_project.copy_in(CHECKOUT / "tests/projects/cuda")
    library_project.run("targets=sm_90", env=NO_GPU)
    bundle = library_project / "generated/bundle"
    command = [sys.executable, c_library.__file__, bundle, library_of(bundle, tmp_path), "90", "60"]
    outcomes = ast.literal_eval(subprocess.check_output(command, text=True))
    assert len(outcomes) > 5


@needs_gpu
@needs_nvcc
@needs_cmake
def test_a_program_calls_cuda_triton_and_c_on_a_real_gpu(tmp_path, torch):
    project = Project(tmp_path / "mykernels", tmp_path / "store")
    project.copy_in(CHECKOUT / "tests/projects/cuda")
    project.triton_kernel()
    project.kernel("twice")
    project.run("clib", "targets=host,sm_90", "require=device")
    shutil.copy(CHECKOUT / "tests/helpers/calling_cuda.c", tmp_path / "main.c")
    build_with_cmake(tmp_path, project / "generated/clib", ["CUDAToolkit"], "CUDA::cudart")
    for kind in ("mykernels", "static"):
        assert subprocess.check_output([tmp_path / "build" / kind], text=True) == "right\n"
    library = project / "generated/clib/lib/libmykernels.so"
    assert len(c_library.compare(project / "generated/bundle", library, "cuda", 40)) > 10
