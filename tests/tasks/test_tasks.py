"""The chain as doit tasks, and what a build prints."""

import json
import os
import pty
import re

import pytest

from kernmill.model.targets import find_target
from needs import needs_triton, needs_x86
from support import tree
from temp_project import DOUBLE_C

HOST = find_target("host").name
FIRST = f"double/main-step1-{HOST}"
STEPPED = "int step = {{ step }};\n" + DOUBLE_C


@pytest.fixture
def project(project):
    project.kernel(text=STEPPED, keys="tunables: {step: [1, 2]}")
    project.kernel("other")
    return project


def add_tasks(project, text):
    project.write("dodo.py", (project / "dodo.py").read_text() + text)


@pytest.mark.slow
def test_a_build_and_then_nothing(project):
    output = project.run()
    assert re.search(r"^3 variants: 3 built, 0 reused, 0 failed", output, re.MULTILINE)
    assert "\x1b" not in output
    (row, *_) = project.report("double")
    assert row == {
        "kernel": "double",
        "id": f"main-step1-{HOST}",
        "implementation": "main",
        "target": HOST,
        "types": {},
        "options": {},
        "tunables": {"step": 1},
        "hinted": False,
        "status": "ok",
        "evidence": "device",
        "files": [f"generated/{FIRST}/loop.c", f"generated/{FIRST}/kernel.so"],
    }
    listed = json.loads((project / "generated/double/variants.json").read_text())["variants"]
    assert [variant["tunables"] for variant in listed] == [{"step": 1}, {"step": 2}]

    def times():
        return {path: path.stat().st_ctime_ns for path in (project / "generated").rglob("*")}

    before = times()
    add_tasks(project, "import atexit, sys\natexit.register(lambda: print(*sys.modules))\n")
    output = project.run(cold=True)
    assert "3 variants: 0 built, 3 reused, 0 failed" in output
    assert not {"yaml", "jinja2", "numpy", "rich", "kernmill_runtime"} & set(output.split())
    assert times() == before


@pytest.mark.slow
def test_a_partial_build_counts_the_variants_that_it_leaves(project):
    for stage in ("expand", "render"):
        assert "3 variants: 0 built, 0 reused, 0 failed, 3 not compiled yet" in project.run(stage)
    project.run(f"compile:{FIRST}")
    assert "3 variants: 0 built, 1 reused, 0 failed, 2 not compiled yet" in project.run("expand")


@pytest.mark.slow
@pytest.mark.parametrize("task", ["build", "bundle"])
def test_build_is_another_name_for_bundle(project, task):
    assert "generated/bundle was written" in project.run("--single", task)
    assert (project / "generated/bundle/manifest.json").exists()
    project.run("clean", task)
    assert not (project / "generated/bundle").exists()
    assert (project / f"generated/{FIRST}/kernel.so").exists()


@pytest.mark.slow
def test_selectors(project):
    assert project.work("render") == (0, 0)
    assert project.work(f"compile:{FIRST}") == (1, 0)
    assert [row["evidence"] for row in project.report()] == ["compiled"]
    assert project.work("compile:double/*") == (1, 0)
    assert project.work("verify:double") == (0, 2)
    assert project.work(f"generated/other/main-{HOST}/kernel.so") == (1, 0)
    assert not (project / "generated/bundle").exists()
    assert project.work() == (0, 1)
    assert project.work("verify:*", "config:other", "expand") == (0, 0)
    assert len(project.report()) == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        ["compile:nothing/*"],
        ["compile:double/none*"],
        ["compile:double/none"],
        ["nothing*"],
        ["bundel"],
        ["tune:nothing"],
        ["bench:nothing*"],
        ["info", "compile:nothing/x"],
        ["clean", "compile:nothing/*"],
        ["forget", "nothing"],
        ["targets=sm_90"],
        ["targets=pentium"],
    ],
    ids=" ".join,
)
def test_a_selector_that_matches_nothing_is_an_error(project, arguments):
    assert arguments[-1].rpartition("=")[2] in project.fail(*arguments)


@pytest.mark.slow
def test_list(project):
    def names(*arguments):
        return [line.split()[0] for line in project.run("list", *arguments).splitlines()]

    commands = ["bench", "build", "clib", "doctor", "gc", "pack", "replay", "report", "show"]
    commands += ["tune", "wheel"]
    assert names() == sorted(
        ["bundle", "compile", "config", "expand", "render", "verify", *commands]
    )
    listed = names("--all")
    assert {"config:double", "expand:other", f"render:{FIRST}", f"verify:{FIRST}"} <= set(listed)
    assert not (project / "generated").exists()
    assert set(names("--all", "--status")) == {"R"}
    project.run()
    assert names("--all") == listed
    assert names("--all", "--status").count("R") == len(commands) + 4  # bench:K and tune:K


@pytest.mark.slow
def test_forget_makes_tasks_really_run(project):
    project.run()
    project.run("forget", f"compile:{FIRST}", "verify:other/*")
    assert "forgotten" in project.fail("info", f"compile:{FIRST}")
    assert project.work() == (1, 1)
    assert project.work() == (0, 0)
    project.run("forget")
    project.run("clean")
    assert project.work() == (3, 3)
    assert project.work("--always-execute", "compile:other/*") == (1, 0)
    assert project.work() == (0, 0)


@pytest.mark.slow
def test_clean_removes_the_output_and_nothing_else(project, tmp_path):
    project.run()
    built = tree(project / "generated")
    project.run("clean", "--dry-run")
    project.run("clean", f"compile:{FIRST}")
    assert built.keys() - tree(project / "generated").keys() == {f"{FIRST}/kernel.so"}
    project.run("clean")
    assert not (project / "generated").exists()
    assert project.work() == (0, 0)
    assert tree(project / "generated") == built

    mine = ["generated/notes.txt", "generated/docs/a/b", "generated/double/x", "configs/tuned/x"]
    for name in mine:
        project.write(name, "mine")
    precious = project.write(tmp_path / "precious" / "folder" / "file", "mine")
    (project / "generated/other").rename(tmp_path / "moved")
    (project / "generated/other").symlink_to(precious.parents[1])
    (project / f"generated/{FIRST}/link").symlink_to(precious.parents[1])
    second = project / f"generated/double/main-step2-{HOST}"
    second.rename(tmp_path / "kept")
    second.symlink_to(tmp_path / "kept")
    project.run("clean", "render", "compile")
    assert len(tree(tmp_path / "kept")) == 2
    sources = {name: data for name, data in tree(project.root).items() if name[:10] != "generated/"}
    for command in (["clean"], [], ["clean", "--clean-all"]):
        project.run(*command)
    assert {name for name in tree(project.root) if "__pycache__" not in name} == {
        name for name in (*sources, *mine) if "__pycache__" not in name
    }
    assert precious.read_text() == "mine"


@pytest.mark.slow
def test_a_users_own_tasks(project):
    add_tasks(
        project,
        """
import shutil
def task_keep():
    manifest = "generated/bundle/manifest.json"
    copy = lambda: shutil.copy(manifest, "kept") and None
    return {"actions": [copy], "file_dep": [manifest], "targets": ["kept"], "clean": True}
def task_sizes():
    return {"actions": ["ls generated/double/*/*.so"], "task_dep": ["compile:double/*"],
            "verbosity": 2, "teardown": ["echo torn down"]}
def task_greet():
    return {"actions": ["echo hello %(who)s"], "verbosity": 2,
            "params": [{"name": "who", "long": "who", "default": "you"}]}
def task_broken():
    return {"actions": ["false"]}
""",
    )
    assert "hello a*b" in project.run("greet", "--who", "a*b")
    assert not (project / "generated/double").exists()
    assert ".  keep" in project.run("keep")
    assert "-- keep" in project.run("keep")
    output = project.run("sizes")
    assert (output.count("kernel.so"), output.count("torn down")) == (2, 1)
    project.edit("kernels/other/loop.c.j2", "2 * x[i]", "x[i] + x[i] + 0")
    assert ".  keep" in project.run("keep")
    assert "broken" in project.fail("broken")
    assert "hello" not in project.run()


@pytest.mark.slow
def test_a_users_dependencies_follow_the_rules_of_selectors(project):
    needs = {"short": "compile:double", "wild": "verify:double/*", "none": "compile:nothing/*"}
    for name, need in needs.items():
        task = {"actions": [f"touch {name}"], "task_dep": [need]}
        add_tasks(project, f"def task_{name}():\n    return {task}\n")
    assert project.work("short") == (2, 0)
    assert "compile:nothing/* matches no task" in project.fail("none")
    project.edit("configs/double.yaml", "backend: c", "backend: see")
    assert "unknown backend see" in project.fail("wild")
    assert [name for name in needs if (project / name).exists()] == ["short"]
    project.run("clean")


@pytest.mark.slow
@needs_x86
@needs_triton
def test_targets(project):
    project.triton_kernel(name="gpu")
    project.kernel("levels", keys="targets: [x86-64, x86-64-v2+fma4]")

    def built(*arguments):
        project.run("compile", *arguments)
        assert {path.parent.name for path in project.root.glob("generated/*/*/kernel.*")} == {
            row["id"] for row in project.report()
        }
        return {(row["kernel"], row["target"]) for row in project.report()}

    on_the_host = {("double", HOST), ("other", HOST), ("levels", "x86-64")}
    assert built("targets=host") == on_the_host
    assert built("targets=x86-64,sm_80") == {
        ("levels", "x86-64"),
        ("double", "x86-64"),
        ("other", "x86-64"),
        ("gpu", "sm_80"),
    }
    project.edit("pyproject.toml", '# targets = ["host", "sm_90"]', 'targets = ["host"]')
    assert built() == on_the_host


@pytest.mark.slow
def test_a_broken_config_fails_the_build_but_not_the_other_kernels(project):
    project.edit("configs/double.yaml", "backend: c", "backend: see")
    for arguments in ([], ["compile"], ["compile:double/*"], ["config:double"]):
        assert "configs/double.yaml:9: unknown backend see" in project.fail(*arguments)
    assert [row["status"] for row in project.report()] == ["ok"]
    assert project.work("verify:other/*") == (0, 0)
    project.run("clean")


@pytest.mark.slow
def test_kernmill_does_what_doit_does_from_anywhere_in_the_project(project):
    assert project.work(program="kernmill", cwd=project / "kernels/double") == (3, 3)
    assert project.work() == (0, 0)
    assert "need its loader" in project.fail("-f", "../dodo.py", cwd=project / "kernels")


def test_other_reporters_and_no_threads(project):
    tasks = json.loads(project.run("--reporter", "json", "-n", "0"))["tasks"]
    assert {"name": "bundle", "result": "success"}.items() <= tasks[-1].items()
    assert len(project.report()) == 3


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar_and_no_lines(project):
    ours, theirs = pty.openpty()
    with project.start(stdout=theirs, stderr=theirs, env={"TERM": "xterm"}) as process:
        os.close(theirs)
        output = b""
        try:
            while chunk := os.read(ours, 4096):
                output += chunk
        except OSError:  # Linux ends a terminal's output this way
            os.close(ours)
    assert process.returncode == 0
    assert "━".encode() in output
    assert b"6/6" in output
    assert b"[1/6]" not in output
    assert b"3 built" in output


# Stands in for the tuner and the page, so that only how they are called is under test.
STAND_INS = """
import os, sys, time, types
from doit import get_var
from kernmill.errors import BuildError
def log(*words):
    with open("log", "a") as file:
        print(*words, file=file)
def busy(*words):
    log("start", *words)
    time.sleep(0.1)
    log("end", *words)
class ProjectTuning:
    def __init__(self, build, variable, is_forced):
        self.loaded, self.is_forced = build.loaded, is_forced
    def tune(self, name, is_named):
        busy(name)
        print(f"{name}: forced={self.is_forced} named={is_named} loaded={len(self.loaded)}")
        if get_var("broken") == name:
            raise BuildError("it is out of tune")
    def conclude(self, will_bundle):
        busy("conclude", os.path.exists("generated/bundle"))
        if get_var("regret"):
            raise BuildError(get_var("regret"))
def write_page(root):
    log("page", os.path.exists(f"{root}/generated/report.json"))
    return "generated/report.html"
sys.modules["kernmill.builder.tuning"] = types.SimpleNamespace(**globals())
sys.modules["kernmill.report.page"] = types.SimpleNamespace(**globals())
def task_mine():
    for name in "ab":
        yield {"name": name, "actions": [(busy, ["mine"])]}
def task_deploy():
    return {"actions": None, "task_dep": ["bundle"],
            "params": [{"name": "mode", "long": "mode", "default": ""}]}
"""


def take_log(project):
    lines = (project / "log").read_text().splitlines()
    (project / "log").unlink()
    return lines


@pytest.mark.slow
def test_tune_runs_alone_and_concludes_before_the_bundle(project):
    add_tasks(project, STAND_INS)
    output = project.run("-n", "4", "mine:a", "bundle", "tune", "mine:b")
    assert "double: forced=False named=False" in output
    log = take_log(project)
    for name in ("double", "other", "conclude False"):
        start = log.index(f"start {name}")
        assert log[start + 1] == f"end {name}"
        assert log[:start].count("start mine") == log[:start].count("end mine")
    assert [line for line in log if "mine" not in line][4:] == [
        "start conclude False",
        "end conclude False",
    ]
    assert project.run("-a", "tune:other") == "other: forced=True named=True loaded=0\n"
    assert take_log(project)[::2] == ["start other", "start conclude True"]
    project.run("deploy", "--mode", "tune")
    assert not (project / "log").exists()


LOGGED_COMMANDS = """
import time
from kernmill.tasks.commands import Commands

def logged(self):
    for word in ("start", "end"):
        with open("log", "a") as log:
            print(word, file=log)
        time.sleep(0.2)

Commands._write_page = Commands._write_wheel = Commands._write_clib = logged
Commands._show = logged
"""


@pytest.mark.slow
def test_commands_take_turns_so_that_their_first_imports_cannot_race(project):
    add_tasks(project, LOGGED_COMMANDS)
    project.run("-n", "4", "report", "wheel", "clib", "show", "double")
    assert take_log(project) == ["start", "end"] * 4


def test_a_failed_tune_stops_neither_the_others_nor_the_conclusion(project):
    add_tasks(project, STAND_INS)
    assert "error: tune:double\n    it is out of tune" in project.fail("tune", "broken=double")
    assert sorted(take_log(project)[::2]) == ["start conclude False", "start double", "start other"]
    for selector in ("tune", "tune:other"):
        assert "error: tune\n    too late" in project.fail(selector, "regret=too late")
    assert "did you mean tune:double?" in project.fail("tune:duoble")


@pytest.mark.slow
def test_report_writes_its_page_however_the_build_went(project):
    add_tasks(project, STAND_INS)
    project.edit("kernels/other/loop.c.j2", "2 *", "3 *")
    assert "generated/report.html\n" in project.fail("report")
    project.edit("kernels/other/loop.c.j2", "3 *", "2 *")
    assert "generated/report.html\n" in project.run("report")
    assert take_log(project) == ["page True"] * 2
    project.write("generated/report.html", "<!doctype html><title>kernmill report</title>")
    project.write("generated/bench.json", '{"format": 1, "results": []}')
    project.run("clean")
    assert not (project / "generated").exists()
    project.write("configs/bench.json.yaml", "")
    assert "generated/bench.json is taken" in project.fail()


def test_a_users_task_replaces_a_newer_one_of_kernmills(project):
    for name in ("show", "report", "tune"):
        add_tasks(project, f"def task_{name}():\n    return {{'actions': ['touch {name}']}}\n")
    mine = {"name": "all", "actions": ["touch generated/bench.json"]}
    add_tasks(project, f"def task_bench():\n    yield {mine}\n")
    project.run("show", "report", "tune", "bench:all")
    project.run("clean")
    assert all((project / name).exists() for name in ("show", "report", "tune"))
    assert tree(project / "generated") == {"bench.json": b""}
    assert "matches no task" in project.fail("tune:double")
