"""The GitHub Actions workflow that `init --github` writes."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

import kernmill
from kernmill.commands.cli import main
from support import NO_GPU, tree
from temp_project import Project

WORKFLOW = ".github/workflows/kernels.yml"


@pytest.fixture
def repository(tmp_path):
    assert main(["init", str(tmp_path / "mykernels"), "--github"]) == 0
    return tmp_path / "mykernels"


def copy(source, destination):
    destination.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, destination, dirs_exist_ok=True)
    else:
        shutil.copy(source, destination)


def use(action, options, runner, repository, kept):
    """What GitHub's own actions do to a runner's files."""
    if action == "checkout":
        copy(repository, runner)
    elif action == "upload-artifact":
        paths = options["path"].split()
        for path in paths:
            inner = os.path.relpath(path, os.path.commonpath(paths))
            copy(runner / path, kept / options["name"] / inner)
    elif action == "download-artifact":
        copy(kept / options["name"], runner / options["path"])
    elif action == "cache":  # saved when the job ends
        (runner / options["path"]).symlink_to(kept, target_is_directory=True)
    elif action == "cache/restore":
        copy(kept, runner / options["path"])
    else:
        assert action == "setup-python"


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_actionlint_finds_nothing(repository):
    subprocess.run(["actionlint", WORKFLOW], cwd=repository, check=True)


def test_only_pushes_to_a_private_repository_ask_for_the_users_runner(repository):
    workflow = yaml.safe_load((repository / WORKFLOW).read_text())
    jobs = workflow["jobs"].values()
    (own,) = (job for job in jobs if "self-hosted" in job["runs-on"])
    assert own["if"] == "github.event_name == 'push' && github.event.repository.private"
    assert workflow["permissions"] == {"contents": "read"}
    checkouts = [
        step for job in jobs for step in job["steps"] if "checkout" in step.get("uses", "")
    ]
    assert [step["with"] for step in checkouts] == [{"persist-credentials": False}] * 3


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="wheels are for Linux")
def test_its_commands_work_in_order(repository, tmp_path):
    workflow, kept = yaml.safe_load((repository / WORKFLOW).read_text()), tmp_path / "kept"
    kept.mkdir()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = Project(repository, kept).env | NO_GPU | workflow["env"] | {"PATH": path}
    said = {}
    for name, job in workflow["jobs"].items():
        assert job.get("needs") == next(reversed(said), None)
        runner, said[name] = tmp_path / name, ""
        for step in job["steps"]:
            if "uses" in step:
                action = step["uses"].removeprefix("actions/").partition("@")[0]
                use(action, step.get("with"), runner, repository, kept)
            elif not step["run"].startswith("pip install"):
                command = ["bash", "-e", "-c", step["run"]]
                done = subprocess.run(command, cwd=runner, env=env, capture_output=True, text=True)
                assert done.returncode == 0, done.stdout + done.stderr
                said[name] += done.stdout + done.stderr
    assert "compile:" in said["build"] and "compile:" not in said["publish"]
    assert ElementTree.parse(kept / "release/junit.xml").findall(".//testcase")
    assert "scale" in (kept / "release/report.html").read_text()
    (wheel,) = (kept / "release/dist").iterdir()
    (manifest,) = (name for name in zipfile.ZipFile(wheel).namelist() if "manifest.json" in name)
    assert b'"tree"' in zipfile.ZipFile(wheel).read(manifest)


def test_it_can_be_added_to_a_project_and_keeps_its_requirements(project, repository):
    assert (repository / "requirements.txt").read_text().endswith(f"=={kernmill.__version__}\n")
    project.write("requirements.txt", "kernmill @ file:///wheels/kernmill.whl\n")
    project.write("dodo.py", (project / "dodo.py").read_text() + "# Mine.\n")
    before = tree(project.root)
    assert main(["init", str(project.root), "--github"]) == 0
    assert tree(project.root) == before | {WORKFLOW: (repository / WORKFLOW).read_bytes()}
