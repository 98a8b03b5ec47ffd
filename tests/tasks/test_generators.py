"""Inputs of kernels that a user's own tasks write."""

import pytest

from temp_project import DOUBLE_C

TASKS = """
from pathlib import Path

def copying(source, target, **more):
    def copy(suffix=""):
        print("copied", target, file=open("log", "a"))
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        Path(target).write_text(Path(source).read_text() + suffix)
    return {"actions": [copy], "file_dep": [source], "targets": [target], "clean": True, **more}

def task_yaml(): return copying("specs/double.yaml", "configs/double.yaml")
def task_source(): return copying("specs/loop.c.j2", "kernels/double/loop.c.j2")
def task_draft(): return copying("specs/outer.h", "draft.h")
def task_outer(): return copying("draft.h", "generated/include/outer.h")
def task_inner():
    suffix = {"name": "suffix", "long": "suffix", "default": ""}
    return copying("specs/inner.h", "kernels/double/inner.h", params=[suffix])
def task_table(): return copying("specs/table", "data/table")
def task_of_other(): return copying("specs/other.h", "kernels/other/other.h")
def task_unrelated(): return copying("specs/table", "manual.txt")
def task_after(): return copying("generated/bundle/manifest.json", "kept.json")
"""
OF_DOUBLE = {"double.yaml", "loop.c.j2", "draft.h", "outer.h", "inner.h", "table"}


@pytest.fixture
def project(project):
    text = '#include "outer.h"\n' + DOUBLE_C.replace("2 *", "OUTER * INNER * 1 *")
    keys, wanted = "flags: -Igenerated/include", "int(open('data/table').read()) * x"
    project.kernel(text=text, keys=keys, wanted=wanted, top="shapes: [{n: 5}]")
    project.kernel("other", '#include "other.h"\n' + DOUBLE_C, top="shapes: [{n: 5}]")
    project.write("specs/outer.h", '#include "inner.h"\n#define OUTER 1\n')
    project.write("specs/inner.h", "#define INNER 2")
    project.write("specs/other.h", "")
    project.write("specs/table", "2")
    for name in ("configs/double.yaml", "kernels/double/loop.c.j2"):
        (project / name).rename(project / "specs" / (project / name).name)
    project.write("dodo.py", (project / "dodo.py").read_text() + TASKS)
    return project


def copied(project):
    """What the tasks have written since the last look. None of them may have run twice."""
    log = project / "log"
    names = [line.rpartition("/")[2].split()[-1] for line in log.read_text().splitlines()]
    log.write_text("")
    assert len(names) == len(set(names))
    return set(names)


@pytest.mark.slow
def test_one_run_ends_up_current_and_runs_only_the_tasks_that_it_needs(project):
    project.run("verify:double")
    assert copied(project) == OF_DOUBLE
    project.run("after", program="kernmill")
    assert copied(project) == {"other.h", "kept.json"}
    assert project.work() == (0, 0)
    assert copied(project) == set()
    edits = [
        ("outer.h", "OUTER 1", "OUTER 3", {"draft.h", "outer.h"}),
        ("loop.c.j2", "* 1 *", "* 5 *", {"loop.c.j2"}),
    ]
    for (name, old, new, written), factor in zip(edits, (6, 30), strict=True):
        project.edit(f"specs/{name}", old, new)
        project.write("specs/table", str(factor))
        assert project.work() == (1, 1)
        assert copied(project) == {*written, "table"}
    project.edit("specs/double.yaml", "  main:", "  renamed:")
    project.run()
    assert project.report("double")[0]["implementation"] == "renamed"
    assert copied(project) == {"double.yaml"}
    project.run("clean", "--clean-all")
    project.run("-n", "0")
    assert copied(project) == {*OF_DOUBLE, "other.h"}


@pytest.mark.slow
def test_a_generator_that_is_selected_runs_once_with_its_options(project):
    project.write("specs/table", "21")
    project.run("bundle", "inner", "--suffix", "1", "outer")
    assert copied(project) == {*OF_DOUBLE, "other.h"}
    assert (project / "kernels/double/inner.h").read_text().endswith("21")


@pytest.mark.slow
def test_a_generator_that_fails_stops_only_the_kernels_that_need_it(project):
    project.run()
    (project / "specs/inner.h").unlink()
    assert "the task inner, which writes kernels/double/inner.h, has failed" in project.fail()
    assert [row["status"] for row in project.report("other")] == ["ok"]
    project.run("verify:other")


DELAYED = """
from doit import create_after

def task_listing(): return copying("specs/names", "names")

@create_after(executed="listing", target_regex="kernels/.*", creates=["headers", "never_made"])
def task_headers():
    for name in Path("names").read_text().split():
        yield {"basename": "headers", "name": name, **copying(f"specs/{name}", f"kernels/{name}")}
"""


@pytest.mark.slow
@pytest.mark.parametrize("selector", ["headers", "headers:late.h", "kernels/late.h"])
def test_a_selected_task_that_doit_creates_late_runs_before_the_kernel(project, selector):
    project.write("dodo.py", (project / "dodo.py").read_text() + DELAYED)
    project.write("specs/other.h", '#include "../late.h"')
    project.write("specs/names", "late.h")
    project.write("specs/late.h", "")
    project.run("compile:other", selector)
    assert copied(project) == {"names", "late.h", "other.h"}
    project.write("specs/late.h", "#error the edit was seen")
    assert "the edit was seen" in project.fail("compile:other", selector)
    (project / "specs/names").unlink()
    assert "the task headers cannot be created" in project.fail("compile:other", selector)
