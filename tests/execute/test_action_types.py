"""An action's function decides what it may be given and what it returns."""

import contextlib
import subprocess
import sys
import textwrap

import pytest

from kernmill.backends.amdgcn.assembler import AmdResult, reject
from kernmill.errors import ProjectError
from kernmill.execute.action import Action
from kernmill.execute.pool import Pool
from kernmill.execute.runner import Runner, Services
from kernmill.model.project import Settings
from support import CHECKOUT

PROGRAM = """\
from kernmill.execute.action import Action, Job, Product, Subactions
from kernmill.execute.runner import Runner


def measure(job: Job[int, str]) -> Product[float]:
    return Product("long")  # wrong


def use(runner: Runner, subactions: Subactions) -> None:
    seconds: float = runner.ask(Action(measure, 1, "path")).value
    text: str = runner.ask(Action(measure, 1, "path")).value  # wrong
    runner.ask(Action(measure, "one", "path"))  # wrong
    runner.ask(Action(measure, 1, 2))  # wrong
    runner.obtain(Action(measure, "one", "path"))  # wrong
    runner.services.ask_once(Action(measure, "one", "path"))  # wrong
    subactions.run(Action(measure, "one", "path"))  # wrong
"""


@pytest.mark.slow
def test_mypy_refuses_another_key_path_or_result(tmp_path):
    (file := tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", f"--cache-dir={tmp_path}/cache", str(file)]
    output = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True).stdout
    refused = {int(line.split(":")[1]) for line in output.splitlines() if ": error: " in line}
    lines = enumerate(PROGRAM.splitlines(), 1)
    assert refused == {number for number, line in lines if line.endswith("# wrong")}, output


def test_a_result_has_its_type_from_a_worker_and_from_the_store(tmp_path):
    services = Services(str(tmp_path), str(tmp_path / "store"), ".", Settings(), pytest.fail)
    with contextlib.closing(services):
        runner, action = Runner(services), Action(reject, "is too large", None)
        key = runner.key(action)
        assert runner.look_up(action, key) is None
        result = runner.obtain(action).result
    assert result.value == AmdResult([], rejected="is too large", resources=[], reached_code=[])
    assert runner.look_up(action, key) == result
    assert runner.key(action._replace(key="is too small")) != key
    assert runner.key(action._replace(local_paths="elsewhere")) == key
    services.store.add_result(key, result._replace(outcome={"unknown": 1}))
    assert runner.look_up(action, key) is None


def test_a_function_without_the_annotations_is_named(tmp_path):
    error = pytest.raises(ProjectError, match="textwrap:dedent must be annotated as")
    with contextlib.closing(Pool(str(tmp_path), ".")) as pool, error:
        pool.perform(Action(textwrap.dedent, None, None), 60)
