"""Everything that matters is in the key, and nothing is done twice."""

import shutil
import subprocess

import numpy as np
import pytest

from kernmill.model.targets import find_target
from needs import needs_clang, needs_x86
from support import REAL_CC, tree
from temp_project import DOUBLE_C, Project

VARIANT = f"double/main-{find_target('host').name}"
LIBRARY = f"generated/{VARIANT}/kernel.so"


def tagged(project, lines, **details):
    """A kernel that is right for every TAG, and tells its TAG for the value 12345."""
    loop = DOUBLE_C.replace("2 * x[i]", "x[i] == 12345 ? TAG : 2 * x[i]")
    project.kernel(text=f"{lines}\n{loop}", **details)


def tag(project, **options):
    project.run(**options)
    return project.load().double(np.float32([12345]))[0]


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["cc", pytest.param("clang", marks=needs_clang)])
def test_headers_at_any_depth_in_awkward_folders(tmp_path, compiler):
    project = Project(tmp_path / "my prøject #1", tmp_path / "the störe")
    project.env["CC"] = compiler
    tagged(project, '#include "a.h"', keys='include: [first, "zweite é $x"]')
    (project / "kernels/first").mkdir()
    project.write("kernels/double/a.h", '#include "sub dir/b ü.h"\n')
    project.write("kernels/zweite é $x/sub dir/b ü.h", '#include "c.h"\n')
    deepest = project.write("kernels/zweite é $x/c.h", "#define TAG 1\n")
    assert tag(project) == 1
    assert project.work() == (0, 0)
    project.edit_unseen(deepest, "1", "2")
    assert tag(project) == 2
    shadows = [
        "first/c.h",
        "zweite é $x/sub dir/c.h",
        "first/sub dir/b ü.h",
        "double/sub dir/b ü.h",
    ]
    for number, name in enumerate(shadows, 3):
        project.write(f"kernels/{name}", f"#define TAG {number}\n")
        assert tag(project) == number
    for name in shadows:
        (project / "kernels" / name).unlink()
    assert project.work() == (0, 0)
    assert tag(project) == 2
    deepest.unlink()
    assert "c.h" in project.fail()
    project.write("kernels/double/a.h", "#define TAG 9\n")
    assert tag(project) == 9


@pytest.mark.slow
def test_headers_that_shadow_the_systems_or_were_only_asked_for(project):
    tagged(
        project,
        '#include <limits.h>\n#if __has_include("local.h")\n#define TAG 1\n'
        "#else\n#define TAG CHAR_BIT\n#endif",
    )
    assert tag(project) == 8
    project.write("kernels/double/limits.h", "#define CHAR_BIT 5\n")
    assert tag(project) == 5
    project.write("kernels/double/local.h", "")
    assert tag(project) == 1


def test_a_header_folder_that_does_not_exist_yet(project, tmp_path):
    tagged(project, "#include <tag.h>")
    project.write(tmp_path / "late/tag.h", "#define TAG 1\n")
    project.env |= {"CFLAGS": f"-I{tmp_path}/early", "CPATH": str(tmp_path / "late")}
    assert tag(project) == 1
    project.write(tmp_path / "early/tag.h", "#define TAG 2\n")
    assert tag(project) == 2


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["-I./two", "-Itwo/../two/", "-isystem link"])
def test_shadowing_however_a_folder_is_spelt(project, flag):
    tagged(project, '#include "tag.h"', keys=f"flags: {flag}")
    project.write("two/tag.h", "#define TAG 1\n")
    (project / "link").symlink_to("two")
    assert tag(project) == 1
    project.write("kernels/double/tag.h", "#define TAG 2\n")
    assert tag(project) == 2


@pytest.mark.slow
@pytest.mark.parametrize("swap", ["ln -sfn v2 inc", "mv v1 v0; mv v2 v1"])
def test_a_folder_that_is_swapped_while_the_compiler_runs(project, swap):
    tagged(project, '#include "tag.h"', keys="flags: -Iinc")
    for number in (1, 2):
        project.write(f"v{number}/tag.h", f"#define TAG {number}\n")
    (project / "inc").symlink_to("v1")
    project.wrap_compiler(after=f"[ -e done ] || {{ touch done; {swap}; }}")
    assert tag(project) == 2


@pytest.mark.slow
def test_modules_that_a_reference_finds_by_other_means(project, tmp_path):
    project.env.pop("PYTHONDONTWRITEBYTECODE", None)
    project.kernel()
    project.write(
        "kernels/double/reference.py",
        """\
        import importlib.util, outside
        spec = importlib.util.spec_from_file_location("by_path", "kernels/by_path.py")
        by_path = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(by_path)
        def reference(x):
            return x * (by_path.ONE + outside.ONE)
        """,
    )
    project.write("kernels/by_path.py", "ONE = 1")
    for number in (1, 2):
        project.write(tmp_path / f"path{number}/outside.py", f"ONE = {number}")
    inherited = project.env.get("PYTHONPATH", "")
    project.env["PYTHONPATH"] = f"{tmp_path}/path1:{inherited}".rstrip(":")
    project.run()
    project.fail(env={"PYTHONPATH": project.env["PYTHONPATH"].replace("path1", "path2")})
    project.run()
    project.edit_unseen("kernels/by_path.py", "1", "2")
    assert "wrong" in project.fail()


@pytest.mark.slow
def test_wrappers_of_other_kinds(project, tmp_path):
    tagged(project, "#ifndef TAG\n#define TAG 0\n#endif")
    project.env["PATH"] = f"{tmp_path}/bin:{project.env['PATH']}"
    inner = project.write(tmp_path / "bin/inner", f'#!/bin/sh\nexec {REAL_CC} -DTAG=1 "$@"\n')
    inner.chmod(0o755)
    project.write("outer.sh", 'echo "$@" >> cc.log\nexec inner "$@"\n')
    project.env["CC"] = "sh outer.sh"
    assert tag(project) == 1
    (project / "cc.log").unlink()
    (project / "configs/double.yaml").touch()
    project.run()
    assert not (project / "cc.log").exists()
    project.edit(inner, "TAG=1", "TAG=2")
    assert tag(project) == 2
    project.edit("outer.sh", "inner", f"{REAL_CC} -DTAG=3")
    assert tag(project) == 3
    del project.env["CC"]
    early = project.write(tmp_path / "bin/cc", inner.read_text())
    assert tag(project) == 0
    early.chmod(0o755)
    assert tag(project) == 2


@pytest.mark.slow
@needs_x86
def test_forget_asks_the_compiler_again(project):
    tagged(project, "#define TAG 1", keys="targets: x86-64")
    project.write("options", "")
    project.wrap_compiler(flags="$(head options)")  # a way of reading that is not tracked
    project.run()
    project.write("options", "-msse3")
    project.run("forget")
    project.run()
    assert "sse3" in (project / "generated/bundle/manifest.json").read_text()


def test_a_linked_library(project):
    def archive(number):
        project.write("tag.c", f"int tag(void) {{ return {number}; }}")
        subprocess.run([REAL_CC, "-fPIC", "-c", "tag.c"], cwd=project.root, check=True)
        subprocess.run(["ar", "rcs", "libtag.a", "tag.o"], cwd=project.root, check=True)

    tagged(project, "int tag(void);\n#define TAG tag()", keys="flags: -L. -ltag")
    archive(1)
    assert tag(project) == 1
    archive(2)
    assert tag(project) == 2


@pytest.mark.slow
def test_jinja_includes_imports_and_parents(project):
    tagged(project, "{% block tag %}{% endblock %}")
    (project / "kernels/double/loop.c.j2").rename(project / "kernels/base.j2")
    project.write(
        "kernels/double/loop.c.j2",
        '{% extends "base.j2" %}{% block tag %}{% include "define.j2" %}{% endblock %}',
    )
    project.write("kernels/define.j2", '{% from "n.j2" import n %}\n#define TAG {{ n }}\n')
    project.write("kernels/n.j2", "{% set n = 1 %}")
    assert tag(project) == 1
    project.edit_unseen("kernels/n.j2", "1", "2")
    assert tag(project) == 2
    project.edit("kernels/base.j2", "? TAG", "? 10 * TAG")
    assert tag(project) == 20
    project.write("kernels/double/define.j2", "#define TAG 3\n")
    assert tag(project) == 30


@pytest.mark.slow
def test_what_a_reference_imports_and_reads(project):
    project.kernel()
    project.write(
        "kernels/double/reference.py",
        """\
        from pathlib import Path
        from .near import ONE
        def reference(x):
            import far.inner
            return x * (ONE + far.inner.ONE) * int(Path(__file__).with_name("one.txt").read_text())
        """,
    )
    files = {"double/near.py": "ONE = 1", "far/inner.py": "ONE = 1", "double/one.txt": "1"}
    for name, text in files.items():
        project.write(f"kernels/{name}", text)
    assert project.work() == (1, 1)
    for name in files:
        project.edit_unseen(f"kernels/{name}", "1", "2")
        assert "wrong" in project.fail()
        project.edit_unseen(f"kernels/{name}", "2", "1")
    assert project.work() == (0, 0)
    project.edit("kernels/double/reference.py", "x * (", "1.0 * x * (")
    assert project.work() == (0, 1)
    project.write("kernels/double/far/inner.py", "ONE = 5")
    assert "wrong" in project.fail()
    assert not list(project.root.glob("kernels/**/__pycache__"))


def test_modules_of_one_name_stay_apart(project):
    for name, factor in (("double", 2), ("triple", 3)):
        project.kernel(name, DOUBLE_C.replace("2", str(factor)), wanted="__import__('own').F * x")
        project.write(f"kernels/{name}/own.py", f"F = {factor}")
    assert project.work("-n", "1") == (2, 2)


@pytest.mark.slow
def test_the_compiler_counts_by_what_it_is(project, tmp_path):
    tagged(project, "")
    script = project.wrap_compiler(flags="-DTAG=1")
    assert (tag(project), project.compiles()) == (1, 1)
    project.edit_unseen(script, "TAG=1", "TAG=2")
    assert (tag(project), project.compiles()) == (2, 1)
    moved = shutil.copy(script, tmp_path / "moved")
    assert (tag(project, env={"CC": str(moved)}), project.compiles()) == (2, 0)

    project.write(tmp_path / "outer", f'#!/bin/sh\nexec {script} "$@"\n').chmod(0o755)
    project.env["CC"] = str(tmp_path / "outer")
    assert tag(project) == 2
    project.edit_unseen(script, "TAG=2", "TAG=3")
    assert tag(project) == 3


@pytest.mark.slow
def test_a_compiler_that_comes_earlier_on_the_path(project, tmp_path):
    tagged(project, "#ifndef TAG\n#define TAG 0\n#endif")
    project.env["PATH"] = f"{tmp_path}/bin:{project.env['PATH']}"
    assert tag(project) == 0
    project.write(tmp_path / "bin/cc", f'#!/bin/sh\nexec {REAL_CC} -DTAG=1 "$@"\n').chmod(0o755)
    assert tag(project) == 1


@pytest.mark.slow
def test_variables_that_change_the_output(project):
    tagged(project, "#ifndef TAG\n#define TAG 0\n#endif")
    project.write("flags.rsp", "@inner.rsp")
    project.write("inner.rsp", "-DTAG=3")
    assert tag(project) == 0
    assert tag(project, env={"CFLAGS": "-DTAG=1"}) == 1
    assert tag(project, env={"CC": "cc -DTAG=2"}) == 2
    assert tag(project, env={"CFLAGS": "@flags.rsp"}) == 3
    project.edit_unseen("inner.rsp", "3", "4")
    assert tag(project, env={"CFLAGS": "@flags.rsp"}) == 4
    assert project.work(env={"UNRELATED": "1", "PATH": f"/nowhere:{project.env['PATH']}"}) == (0, 0)


@pytest.mark.slow
@needs_x86
def test_native_is_resolved_before_hashing(project, tmp_path):
    """One wrapper plays two CPUs: it turns `native` into the level that a variable names."""
    turn = 'for a; do shift; [ "$a" = -march=native ] && a=-march=$LEVEL; set -- "$@" "$a"; done'
    project.write(tmp_path / "cc", f'#!/bin/sh\n{turn}\nexec {REAL_CC} "$@"\n').chmod(0o755)
    project.env |= {"CC": str(tmp_path / "cc"), "CFLAGS": "-march=native"}
    tagged(project, "#ifdef __SSE4_2__\n#define TAG 2\n#else\n#define TAG 1\n#endif")

    def machine(name, level):
        return {"LEVEL": level, "PATH": f"/{name}:{project.env['PATH']}"}

    assert tag(project, env=machine("one", "x86-64")) == 1
    assert tag(project, env=machine("two", "x86-64-v2")) == 2
    assert project.work(env=machine("three", "x86-64")) == (0, 0)


@pytest.mark.slow
@pytest.mark.parametrize("is_known", [False, True], ids=["first build", "later build"])
@pytest.mark.parametrize("moment", ["before", "after"])
def test_an_edit_while_the_compiler_runs(project, moment, is_known):
    tagged(project, '#include "tag.h"')
    header = project.write("kernels/double/tag.h", "#define TAG 1\n")
    edit = "if [ -e edit ]; then cp edit kernels/double/tag.h; rm edit; fi"
    project.wrap_compiler(**{moment: edit})
    if is_known:
        header.write_text("#define TAG 0\n")
        project.run()
        header.write_text("#define TAG 1\n")
    project.write("edit", "#define TAG 2\n")
    assert tag(project) == 2
    header.write_text("#define TAG 1\n")
    assert tag(project) == 1


@pytest.mark.slow
def test_an_edit_that_is_undone_while_the_compiler_runs(project):
    tagged(project, '#include "tag.h"')
    project.write("kernels/double/tag.h", "#define TAG 1\n")
    write = "echo '#define TAG {}' > kernels/double/tag.h"
    project.wrap_compiler(
        before=f"[ ! -e edit ] || {write.format(2)}",
        after=f"[ ! -e edit ] || {{ {write.format(1)}; rm edit; }}",
    )
    project.write("edit", "")
    assert tag(project) == 1


@pytest.mark.slow
def test_a_template_edited_during_the_build_is_seen_by_the_next(project):
    tagged(project, "#define TAG 1")
    project.wrap_compiler(before="sed -i 's/TAG 1/TAG 2/' kernels/double/loop.c.j2")
    project.run()
    assert tag(project) == 2


@pytest.mark.slow
def test_harmless_changes_compile_and_verify_nothing(project, tmp_path):
    tagged(project, '#include "tag.h"')
    header = project.write("kernels/double/tag.h", "#define TAG 1\n")
    project.wrap_compiler()
    project.run()
    bundle = tree(project / "generated/bundle")
    header.write_text("#define TAG 2\n")
    project.run()
    assert project.compiles() == 2
    header.write_text("#define TAG 1\n")
    changes = [
        lambda: None,  # back to the first header, as after a switch of branches
        lambda: project.edit("configs/double.yaml", "outputs:", "# A comment.\noutputs:"),
        lambda: project.edit("kernels/double/loop.c.j2", "#include", "{# one #}\n#include"),
        lambda: project.edit("kernels/double/loop.c.j2", "i++)", "i++)  {# two #}"),
        lambda: project.edit("kernels/double/loop.c.j2", "}} {\n", "}} { {# three #}\n"),
        lambda: project.edit("kernels/double/loop.c.j2", "for (", "{# four #} for ("),
        lambda: project.edit("kernels/double/loop.c.j2", "2 * x", "2 {# five #} * x"),
        lambda: project.edit("kernels/double/loop.c.j2", "\n", "\r\n"),
        lambda: [path.touch() for path in project.root.rglob("*")],
        lambda: shutil.rmtree(project / "generated"),
        lambda: setattr(project, "root", project.root.rename(tmp_path / "moved")),
    ]
    for change in changes:
        change()
        assert (project.work(), project.compiles()) == ((0, 0), 0)
        assert tree(project / "generated/bundle") == bundle


@pytest.mark.slow
def test_only_what_is_new_is_built_and_what_is_gone_disappears(project):
    project.kernel(text="int step = {{ step }};\n" + DOUBLE_C, keys="tunables: {step: [1, 2]}")
    project.kernel("other", text='#include "empty.h"\n' + DOUBLE_C)
    project.write("kernels/other/empty.h", "")
    assert project.work() == (3, 3)
    project.edit("configs/double.yaml", "[1, 2]", "[3, 1, 2]")
    assert project.work() == (1, 1)
    project.write("kernels/other/empty.h", "/* The binary stays the same. */")
    assert project.work() == (1, 0)
    project.edit("configs/double.yaml", "[3, 1, 2]", "[1]")
    (project / "configs/other.yaml").unlink()
    assert project.work() == (0, 0)
    left = [*tree(project / "generated"), *(row["id"] for row in project.report())]
    assert not [name for name in left if "other" in name or "step2" in name or "step3" in name]
    assert not (project / "generated/other").exists()


def test_equal_variants_are_built_once(project):
    project.kernel(keys="tunables: {unused: [a, b, c, d]}")
    assert project.work() == (1, 1)
    assert len(project.report()) == 4


@pytest.mark.slow
def test_two_checkouts_give_the_same_bytes(project, tmp_path):
    twin = Project(tmp_path / "another place" / "deeper", tmp_path / "another store")
    for each in (project, twin):
        lines = '#include "tag.h"\nconst char *where = __FILE__ __DATE__;'
        tagged(each, lines, keys="flags: -g")
        each.write("kernels/double/tag.h", "#define TAG __FILE__[n % 5]\n")
        each.run()
    assert tree(project / "generated") == tree(twin / "generated")


@pytest.mark.slow
def test_info_says_which_input_changed(project):
    tagged(project, '#include "tag.h"')
    project.write("kernels/double/tag.h", "#define TAG 1\n")
    script = project.wrap_compiler()
    compile_task, verify_task = f"compile:{VARIANT}", f"verify:{VARIANT}"
    assert "it is new" in project.fail("info", compile_task)
    project.run()
    changes = [
        ("kernels/double/tag.h", "1", "2", [compile_task, verify_task, "compile", "bundle"]),
        ("kernels/double/loop.c.j2", "2 *", "2.0f *", [f"render:{VARIANT}", compile_task]),
        ("kernels/double/reference.py", "2 *", "2.0 *", [verify_task]),
        ("configs/double.yaml", "inputs", "#\ninputs", ["config:double"]),
    ]
    for path, old, new, tasks in changes:
        project.edit(path, old, new)
        for task in tasks:
            assert f"{path} changed" in project.fail("info", task)
        project.edit(path, new, old)
    for task in (compile_task, verify_task, "bundle"):
        assert "up-to-date" in project.run("info", task)
    assert 'CFLAGS changed from [] to ["-O1"]' in project.fail(
        "info", compile_task, env={"CFLAGS": "-O1"}
    )
    project.edit("kernels/double/tag.h", "1", "2")
    project.run()
    project.edit("kernels/double/tag.h", "2", "1")
    assert "tag.h changed; the store has the result" in project.fail("info", compile_task)
    project.run()
    (project / LIBRARY).unlink()
    assert f"{LIBRARY} is missing" in project.fail("info", compile_task)
    project.edit(script, "exit 0", "exit  0")
    assert "compiler changed" in project.fail("info", compile_task)
    assert project.compiles() == 2
