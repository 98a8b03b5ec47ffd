"""Every command and task has help. The lists come from the code, so a new one is covered too."""

import re
import shlex
from pathlib import Path

import pytest
from doit.doit_cmd import DoitMain

import kernmill
from kernmill.builder.step import ORDER
from kernmill.cache import entry_points
from kernmill.commands import cli, scaffold
from kernmill.commands.help import TOPICS
from kernmill.config.settings import read_settings
from kernmill.tasks import names

TASKS = [*ORDER, *names.RESERVED, *names.REPLACEABLE]
COMMANDS = [*cli.COMMANDS, *entry_points.entry_point_names(entry_points.COMMANDS)]


@pytest.fixture
def outside(tmp_path, monkeypatch, capsys):
    """Runs the command line where there is no project, and returns what it printed."""
    (folder := tmp_path / "outside").mkdir()
    monkeypatch.chdir(folder)

    def run(*words):
        try:
            status = cli.main(words)
        except SystemExit as exit:
            status = exit.code
        printed = capsys.readouterr()
        assert (status, printed.err, list(folder.iterdir())) == (0, "", [])
        return printed.out

    return run


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted({*TASKS, *COMMANDS, *TOPICS}))
def test_each_has_its_own_usage_and_example(outside, name):
    text = outside(name, "--help")
    assert re.search(rf"(?m)^usage: kernmill {name}\b", text)
    example = shlex.split(text.partition("example:")[2])
    assert example[0] == "kernmill"
    assert name in [word.partition(":")[0] for word in example]
    for variable in re.findall(r"\b\w+=", " ".join(example)):
        assert variable in text.partition("example:")[0]
    assert outside(name, "-h") == outside("help", name) == text
    assert re.search(rf"(?m)^  {name}  ", outside("--help"))


@pytest.mark.parametrize("name", [command.get_name() for command in DoitMain.DOIT_CMDS])
def test_doits_own_commands_answer_too(outside, name):
    assert re.search(rf"(?i)usage:?\s+\S+ {name}\b", outside(name, "--help"))


def test_every_setting_that_the_code_reads_is_explained(outside):
    build = outside("build", "--help")
    read_settings(".", (settings := []).append)
    assert "amd_llvm" in settings
    assert [name for name in settings if not re.search(rf"\b{name}=", build)] == []
    code = "".join(path.read_text() for path in Path(kernmill.__file__).parent.rglob("*.py"))
    read = set(re.findall(r'(?:\bget_var|(?:\b|_)variable)\("(\w+)"\)', code))
    explained = " ".join(key for topic in TOPICS.values() for key in topic.settings)
    assert {"budget", "baseline", "under"} <= read <= set(re.findall(r"(\w+)=", explained))


def test_help_follows_a_kernels_name_and_settings(outside):
    assert outside("tune:matmul", "budget=1m", "--help") == outside("tune", "--help")
    assert "budget=" not in outside("bench", "--help")


@pytest.mark.slow
def test_doit_lists_and_explains_every_task(project, outside):
    listed = dict(line.split(maxsplit=1) for line in project.run("list").splitlines())
    assert listed == {name: TOPICS[name].summary for name in TASKS}
    for name in TASKS:
        assert project.run("help", name) == f"{name}  {outside(name, '--help')}"
    assert project.run("verify:double", "--help") == outside("verify", "--help")
    assert not (project / "generated").exists()


def test_a_users_task_keeps_its_own_help_and_options(project):
    tasks = """
def task_tune():
    "tunes my way"
    return {"actions": ["echo tuning"]}
def task_build():
    "builds my way"
    return {"actions": ["echo building"]}
def task_deploy():
    "copies to a host"
    return {"actions": ["echo to %(host)s"], "verbosity": 2,
            "params": [{"name": "host", "short": "h", "default": ""}]}
"""
    project.write("dodo.py", (project / "dodo.py").read_text() + tasks)
    assert project.run("help", "tune", program="kernmill") == "tune  tunes my way\n"
    assert project.run("help", "build") == "build  builds my way\n"
    assert "copies to a host" in project.run("deploy", "--help", program="kernmill")
    assert "to there" in project.run("deploy", "-h", "there", program="kernmill")


def test_add_without_a_name_lists_the_library(outside):
    lines = dict(re.findall(r"(?m)^  (\w+) +(\S.*\.)$", outside("add")))
    assert list(lines) == scaffold.library_kernels()
    assert lines["softmax"] == "The softmax of each row."
    assert "convolution" in lines["igemm_fwd"]
