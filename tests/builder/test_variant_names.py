"""Messages name a variant without its single-valued tunables, and files keep the whole id."""

import json
import re
import shlex

import pytest

from kernmill.model.targets import find_target
from temp_project import DOUBLE_C

HOST = find_target("host").name
NAME, ID = f"main-step2-{HOST}", f"main-step2-width8-{HOST}"


@pytest.fixture
def project(project):
    text = "int step = {{ step }};\n" + DOUBLE_C
    project.kernel(text=text, top="shapes: [{n: 64}]", keys="tunables: {step: [1, 2], width: 8}")
    return project


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tunables", "names"),
    [
        ("{a: 1, b: x}", [""]),
        ("[{a: 1, b: 2}, {a: 1, b: 3}]", ["b2-", "b3-"]),
        ("[{a: 1, b: 2}, {a: 1}]", ["b2-", ""]),
        ("[{a: 1}, {a: true}]", ["a1-", "a_true-"]),
    ],
)
def test_a_name_keeps_what_tells_variants_apart(project, tunables, names):
    project.kernel(keys=f"tunables: {tunables}")
    assert project.run("show", "double").split() == [f"double/main-{n}{HOST}" for n in names]


@pytest.mark.slow
def test_messages_have_the_name_and_files_have_the_id(project):
    output = project.run("build")
    assert f"compile:double/{NAME} in" in output
    assert ID in [row["id"] for row in project.report()]
    assert (project / f"generated/double/{ID}/kernel.so").exists()
    tuned, timed = project.run("tune"), project.run("bench")
    assert all(re.search(rf"main-step\d-{HOST}", each) for each in (tuned, timed))
    assert "width8" not in output + tuned + timed
    (record,) = (project / "configs/tuned/double").iterdir()
    assert ID in record.read_text()
    (row,) = json.loads((project / "generated/bench.json").read_text())["results"]
    assert "width8" in row["variant"]


@pytest.mark.slow
def test_a_name_is_accepted_wherever_an_id_is(project):
    needs = {"actions": ["touch done"], "task_dep": [f"compile:double/{NAME}"]}
    project.write("dodo.py", (project / "dodo.py").read_text() + f"task_mine = lambda: {needs}\n")
    assert project.work("mine") == (1, 0)
    for variant in (NAME, ID, f"*step2-{HOST}"):
        project.run("forget", f"verify:double/{variant}")
        assert "status     : run" in project.fail("info", f"verify:double/{variant}")
        assert project.work(f"verify:double/{variant}") == (0, 1)
        assert f"// double/{NAME}\n" in project.run("show", f"double/{variant}")
    project.run("clean", f"compile:double/{NAME}")
    assert not (project / f"generated/double/{ID}/kernel.so").exists()
    assert f"did you mean verify:double/{NAME}?" in project.fail(f"verify:double/{NAME}z")


@pytest.mark.slow
def test_a_failure_prints_a_command_that_replays_it(project):
    project.edit("kernels/double/loop.c.j2", "2 * x[i]", "(1 + {{ step }}) * x[i]")
    output = project.fail()
    assert f"error: verify:double/{NAME}\n" in output
    command = shlex.split(re.search(r"replay it with: kernmill (.*)", output)[1])
    assert command[:2] == ["replay", f"double/{NAME}"]
    assert "the replay" in project.fail(*command)
    tuned = project.fail("tune")
    assert f"double/{NAME}: " in tuned
    assert "width8" not in output + tuned
