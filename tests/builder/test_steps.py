"""The scheduler of steps, and the promise that asking about a step changes nothing."""

import pytest

from kernmill.builder.scheduler import Scheduler
from kernmill.builder.step import KERNEL_STAGES, VARIANT_STAGES, BuildStep, StepResult
from kernmill.errors import BuildError
from support import tree


class LoggedStep(BuildStep):
    def __init__(self, log, failing, stage, *subject):
        self.stage, self.log, self.failing = stage, log, failing
        super().__init__(*subject)

    def reasons(self):
        return ["it has not run"]

    def run(self):
        self.log.append(self)
        if self.name == self.failing:
            raise BuildError("broken")
        return StepResult()

    def forget(self):
        raise NotImplementedError


@pytest.mark.parametrize(
    ("failing", "skipped"),
    [
        (None, []),
        ("compile:a/1", ["verify:a/1", "bundle"]),
        ("expand:b", [*(f"{s}:b/{v}" for s in VARIANT_STAGES for v in "12"), "bundle"]),
    ],
)
def test_steps_run_after_those_that_they_need(failing, skipped):
    log, scheduler = [], Scheduler()
    subjects = [(stage, kernel) for stage in KERNEL_STAGES for kernel in "ab"]
    subjects += [(stage, k, v) for stage in VARIANT_STAGES for k in "ab" for v in "12"]
    steps = [LoggedStep(log, failing, *each) for each in (*subjects, ("bundle",))]
    errors = scheduler.run(reversed(steps))
    scheduler.join()
    assert [(step.name, error) for step, error in errors.items()] == (
        [(failing, "broken")] if failing else []
    )
    ran = [step.name for step in log]
    assert sorted([*ran, *skipped]) == sorted(step.name for step in steps)
    for position, step in enumerate(log):
        assert set(step.needs) <= set(ran[:position]) if step.kernel else step is log[-1]


@pytest.mark.slow
def test_only_a_build_uploads_the_results_that_it_finds(project, tmp_path):
    project.kernel()
    project.run()
    remote = tmp_path / "remote"
    project.env["KERNMILL_REMOTE_CACHE"] = str(remote)
    before = tree(project / "generated/.state")
    assert "up-to-date" in project.run("info", "bundle")
    assert "U verify:double/" in project.run("list", "--all", "--status")
    assert not tree(remote)
    assert tree(project / "generated/.state") == before
    assert project.work("render") == (0, 0)  # it stamps the kernel, so it must upload all of it
    project.env["KERNMILL_CACHE"] = str(tmp_path / "empty")
    project.run("clean")
    assert project.work() == (0, 0)
