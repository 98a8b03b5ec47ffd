"""Kills, races, damage and full disks lose nothing."""

import concurrent.futures
import os
import resource
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from support import REAL_CC, processes_in, tree, wait_for
from temp_project import DOUBLE_C, Project

X = np.ones(3, np.float32)
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def stepped(project, steps=(1, 2, 3), **details):
    text = "int step = {{ step }};\n" + DOUBLE_C
    project.kernel(text=text, keys=f"tunables: {{step: {list(steps)}}}", **details)


def when_step_3(command):
    return f'if [ -e trouble ] && grep -q "step = 3" "$source"; then {command}; fi'


def files_under(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "altered": lambda path: path.write_bytes(path.read_bytes().replace(b"e", b"f")),
}


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_damage_is_noticed_and_repaired(project, damage):
    stepped(project, [1])
    project.run()
    clean = tree(project / "generated")
    for name in clean:
        path = project / "generated" / name
        before = path.stat()
        damage(path)
        if path.exists():
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert project.work() == (0, 0)
        assert tree(project / "generated") == clean
    for path in files_under(project / "generated"):
        damage(path)
    assert project.work() == (0, 0)
    for path in files_under(project / "generated") + files_under(project.cache):
        damage(path)
    assert project.work() == (1, 1)
    assert tree(project / "generated") == clean
    shutil.rmtree(project / "generated")
    assert project.work() == (0, 0)


def test_a_damaged_binary_in_the_store_is_never_shipped(project):
    stepped(project, [1])
    project.run()
    clean = tree(project / "generated")
    (blob,) = [path for path in files_under(project.cache) if path.read_bytes()[:4] == b"\x7fELF"]
    DAMAGE["altered"](blob)
    shutil.rmtree(project / "generated")
    assert project.work() == (1, 0)
    assert tree(project / "generated") == clean


@pytest.mark.slow
@needs_proc
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_a_killed_build_keeps_its_work_and_leaves_no_process(project, ending):
    stepped(project)
    project.wrap_compiler(before=when_step_3("touch stuck; timeout 600 sleep 600"))
    project.write("trouble", "")
    default_interrupt = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with project.start("-n", "2", preexec_fn=default_interrupt) as build:
        lines = [build.stdout.readline() for _ in range(4)]
        wait_for((project / "stuck").exists)
        build.send_signal(ending)
        output = build.stdout.read()
    assert build.returncode != 0
    assert "Traceback" not in output
    assert sum("verify:" in line for line in lines) == 2
    wait_for(lambda: not processes_in(project.root), seconds=10)
    (project / "trouble").unlink()
    assert project.work() == (1, 1)
    assert not list(project.root.glob("generated/.state/tmp/*"))


@needs_proc
def test_a_hanging_kernel_dies_with_the_build(project):
    spin = '{{ signature }} { fclose(fopen("stuck", "w")); for (;;) __asm__ volatile(""); }'
    project.kernel(text="#include <stdio.h>\n" + spin)
    with project.start() as build:
        wait_for((project / "stuck").exists)
        build.kill()
    wait_for(lambda: not processes_in(project.root), seconds=10)


@pytest.mark.slow
@pytest.mark.parametrize("projects", [1, 8])
def test_eight_builds_at_once(tmp_path, projects):
    members = [Project(tmp_path / str(n % projects), tmp_path / "store") for n in range(8)]
    for member in members:
        stepped(member)
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        list(threads.map(Project.run, members))
    assert all(tree(each / "generated") == tree(members[0] / "generated") for each in members)
    assert members[-1].load().double(X)[0] == 2


def test_a_task_that_starts_a_second_build_does_not_wait_for_ever(project):
    task = f"def task_again():\n    return {{'actions': [[{sys.executable!r}, '-m', 'doit']]}}\n"
    project.write("dodo.py", (project / "dodo.py").read_text() + task)
    assert "use task_dep" in project.fail("again")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trouble", "cause"),
    [
        ("kill -SEGV $$", "the compiler crashed (SIGSEGV)"),
        ("kill -KILL $$", "the compiler was killed"),
        ("kill -KILL $PPID", "the compiler was killed"),
        ("sleep 600", "the compiler timed out after 4 s"),
        ("echo 'error: No space left on device' >&2; exit 1", "No space left on device"),
        ("exit 0", "left no complete library"),
    ],
)
def test_a_compilers_fault_costs_one_variant_and_is_not_remembered(project, trouble, cause):
    stepped(project)
    project.wrap_compiler(before=when_step_3(trouble))
    project.write("trouble", "")
    settings = ["compile_timeout=4"] if "sleep" in trouble else []
    assert cause in project.fail(*settings)
    assert [row["status"] for row in project.report()] == ["ok", "ok", "failed"]
    assert not processes_in(project.root)
    (project / "trouble").unlink()
    assert project.work() == (1, 1)
    assert not list(project.root.glob("generated/double/*/*.log"))


@pytest.mark.slow
@pytest.mark.parametrize("question", ["-dM", "-print-prog-name=ld"])
def test_a_compiler_that_dies_once_while_it_is_examined(project, question):
    stepped(project)
    die = f'case "$*" in *{question}*) [ -e died ] || {{ touch died; kill -KILL $$; }};; esac'
    project.write("cc", f'#!/bin/sh\n{die}\nexec {REAL_CC} "$@"\n').chmod(0o755)
    assert project.work(env={"CC": "./cc"}) == (3, 3)
    assert (project / "died").exists()


@pytest.mark.slow
def test_a_verification_that_was_killed_is_not_remembered(project):
    kill = 'if (getenv("TROUBLE")) raise(SIGKILL);\n    for'
    project.kernel(
        text="#include <signal.h>\n#include <stdlib.h>\n" + DOUBLE_C.replace("for", kill)
    )
    assert "perhaps for lack of memory" in project.fail(env={"TROUBLE": "1"})
    assert project.work() == (0, 1)


@pytest.mark.slow
def test_a_store_that_cannot_be_written_is_one_warning(project):
    stepped(project)
    project.cache.write_text("a file, where a folder should be")
    assert project.run().count(f"cannot write to the store {project.cache}") == 1
    assert project.load().double(X)[0] == 2
    assert project.work() == (0, 0)


@pytest.mark.slow
def test_a_write_that_fails_leaves_the_last_bundle(project):
    stepped(project, [1, 2])
    project.run()
    stepped(project, [1])
    project.run()
    shipped = tree(project / "generated/bundle")
    stepped(project, [1, 2])
    small_files = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))  # noqa: E731
    assert "cannot write" in project.fail(preexec_fn=small_files)
    assert tree(project / "generated/bundle") == shipped
    assert project.work() == (0, 0)


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", folder]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a small file system")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.slow
def test_a_disk_that_fills_up_at_any_point(small_disk, tmp_path):
    project = Project(small_disk / "project", tmp_path / "store")
    stepped(project, [1])
    project.run()
    stepped(project, [1, 2])
    for pages in range(0, 200, 3):
        (small_disk / "filler").unlink(missing_ok=True)
        free = shutil.disk_usage(small_disk).free
        (small_disk / "filler").write_bytes(bytes(free - 4096 * pages))
        output = project.run(succeeds=None)
        assert project.load().double(X)[0] == 2
        if "No space left on device" not in output:
            break
    assert pages > 0
    assert "0 failed" in output
    assert len(project.report()) == 2


@pytest.mark.slow
def test_a_failed_build_leaves_the_last_bundle(project):
    stepped(project)
    project.run()
    shipped = tree(project / "generated/bundle")
    project.edit("kernels/double/loop.c.j2", "2 *", "({{ step }} == 3 ? 5 : 2.0) *")
    project.fail()
    assert tree(project / "generated/bundle") == shipped


@pytest.mark.slow
def test_a_running_application_is_not_disturbed(project):
    project.kernel()
    project.kernel("dropped")
    project.run()
    used, untouched = project.load(), project.load()
    assert used.double(X)[0] == 2
    project.kernel(text=DOUBLE_C.replace("2 *", "3 *"), wanted="3 * x")
    (project / "configs/dropped.yaml").unlink()
    project.run()
    assert len(tree(project / "generated/bundle")) == 2
    assert used.double(X)[0] == untouched.double(X)[0] == untouched.dropped(X)[0] == 2
    assert project.load().double(X)[0] == 3
    del used, untouched
    project.run()
    assert not (project / "generated/.retired").exists()
