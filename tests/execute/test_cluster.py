"""Builds on a real Dask scheduler and its workers."""

import concurrent.futures
import importlib.util
import itertools
import json
import os
import re
import shutil
import subprocess
import time

import pytest

import servers
from kernmill.execute.cluster import connection
from needs import needs_gpu, needs_triton
from support import CHECKOUT, NO_GPU, tree, wait_for
from temp_project import DOUBLE_C, DOUBLE_TRITON, Project

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("distributed"), reason="needs Dask: pip install '.[cluster]'"
)
HEAD = "#include <stdio.h>\n#include <unistd.h>\n"


def hiding(folder):
    """Starts a command that finds this folder empty, where the system allows that."""
    prefix = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', str(folder)]
    works = shutil.which("unshare") and not subprocess.run([*prefix, "true"]).returncode
    return prefix if works else []


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with servers.DaskCluster(tmp_path_factory.mktemp("cluster")) as made:
        made.clients = tmp_path_factory.mktemp("clients")
        made.add_worker("--resources", "CPU=1", prefix=hiding(made.clients))
        yield made


@pytest.fixture
def client(cluster, request):
    folder = cluster.clients / request.node.name
    project = Project(folder / "project", folder / "store")
    project.env |= {"KERNMILL_SCHEDULER": cluster.address, "KERNMILL_DEBUG": "1"}
    return project


def assert_builds_as_here(project, *arguments):
    output = project.run(*arguments)
    there = tree(project / "generated/bundle"), project.report()
    shutil.rmtree(project / "generated")
    project.run(*arguments, env={"KERNMILL_SCHEDULER": "", "KERNMILL_CACHE": f"{project.cache}2"})
    assert (tree(project / "generated/bundle"), project.report()) == there
    return output


@pytest.mark.slow
def test_files_anywhere_reach_the_worker_and_the_bundle_is_a_local_one(client):
    text = '#include "outer.h"\nint step = {{ step }};\n' + DOUBLE_C.replace("2 *", "FACTOR *")
    client.kernel(text=text, keys="include: [../../above]\ntunables: {step: [1, 2, 3, 4, 5, 6]}")
    client.write("../above/outer.h", '#include "deep/inner.h"\n')
    client.write("../above/deep/inner.h", "#define FACTOR 2\n")
    client.write("kernels/double/reference.py", "from tools.factors import scaled as reference\n")
    client.write("tools/factors.py", "def scaled(x):\n    return int(open('two').read()) * x\n")
    client.write("two", "2")
    client.kernel("parts", "float twice(float);\n" + DOUBLE_C.replace("2 * x[i]", "twice(x[i])"))
    client.edit("configs/parts.yaml", "parts/loop.c.j2", "[parts/loop.c.j2, parts/twice.c]")
    client.write("kernels/parts/twice.c", "float twice(float x) { return 2 * x; }")
    output = assert_builds_as_here(client)
    assert "done here" not in output
    assert len(re.findall(r"the compiler on tcp.* \d{4,} back", output)) >= 4
    for activity in ("the compiler", "the linker", "verification"):
        assert f"{activity} on tcp://127.0.0.1" in output
    client.run()
    assert client.work() == (0, 0)
    client.write("../above/deep/inner.h", "#define FACTOR 3\n")
    assert "elements of out are wrong" in client.fail()
    client.write("two", "3")
    assert client.work()[0] == 0
    (client / "../above/deep/inner.h").unlink()
    assert "deep/inner.h" in client.fail()


@pytest.mark.slow
def test_a_reply_arrives_however_long_its_transfer_takes(cluster, monkeypatch):
    monkeypatch.setattr(connection, "_POLL_SECONDS", 0.001)
    monkeypatch.setattr(connection.agent, "perform", bytes)  # replies with the request
    dask, deadline = connection.DaskConnection(cluster.address), time.monotonic() + 30
    (worker,) = dask.workers()
    requests = [os.urandom(4 << 20) for _ in range(4)]

    def is_echoed(request):
        return dask.perform(worker, {}, request, lambda: time.monotonic() < deadline) == request

    try:
        with concurrent.futures.ThreadPoolExecutor() as threads:
            assert all(threads.map(is_echoed, requests))
    finally:
        dask.close((), "")


@pytest.mark.slow
def test_what_is_looked_for_unseen_is_there_too(client):
    optional = '#define NAME "optional.h"\n#if __has_include(NAME)\nint found = 1;\n#endif\n'
    client.kernel(text=optional + DOUBLE_C, keys="include: [../../above]")
    client.write("../above/optional.h", "")
    text = "import glob, helper\ndef reference(x):\n    return len(glob.glob('data/*')) * x\n"
    for name, content in {"kernels/double/reference.py": text, "lib/helper.py": ""}.items():
        client.write(name, content)
    for name in ("data/one", "data/two"):
        client.write(name, "")
    client.env["PYTHONPATH"] = str(client / "lib")
    assert_builds_as_here(client)
    with open(client / "weights.ckpt", "wb") as file:
        file.truncate(200 << 20)
    client.run("-a")


@pytest.mark.slow
def test_variables_and_generated_files_reach_the_worker(client):
    wanted = "int(__import__('os').environ['FACTOR']) * __import__('made').ONE * x"
    client.kernel(text='#include "made.h"\n' + DOUBLE_C, wanted=wanted)
    tasks = """
def task_header():
    return {"actions": ["touch kernels/double/made.h"], "targets": ["kernels/double/made.h"]}
def task_module():
    return {"actions": ["echo ONE = 1 > kernels/made.py"], "targets": ["kernels/made.py"]}
"""
    client.write("dodo.py", (client / "dodo.py").read_text() + tasks)
    assert "done here" not in client.run(env={"FACTOR": "2"})
    assert "are wrong" in client.fail(env={"FACTOR": "3"})


@pytest.mark.slow
def test_workers_get_only_what_actions_read(client, cluster, tmp_path):
    """The kernel copies the worker's files, through a command whose reading nobody records."""
    copying = f'system("cp -r . {tmp_path}/seen");'
    client.kernel(text="#include <stdlib.h>\n" + DOUBLE_C.replace("{\n", f"{{\n{copying}\n", 1))
    reference = """\
import os
def reference(x):
    assert os.path.exists("deploy/.env") and os.path.getsize("linked/key") == 6
    return int(open("data/two").read()) * len(os.listdir("listed")) * x
"""
    client.write("kernels/double/reference.py", reference)
    client.write("data/two", "2")
    for name in ("deploy/.env", "data/other", "listed/one", "../outside/key", "kernels/notes.txt"):
        client.write(name, "SECRET")
    (client / "linked").symlink_to("../outside")
    assert "done here" not in client.run()
    seen = tree(tmp_path / "seen")
    assert seen["data/two"] == b"2" and not {"data/other", "kernels/notes.txt"} & seen.keys()
    assert not any(b"SECRET" in content for content in seen.values())


@pytest.mark.slow
@pytest.mark.parametrize(
    "reading",
    [
        "if not os.path.exists('memo'): open('new', 'w').write('2'); os.rename('new', 'memo')\n"
        "F = int(open('memo').read())",
        "F = 2 if os.path.getmtime('old') == 1 else 3",
    ],
    ids=["cache", "mtime"],
)
def test_what_a_worker_cannot_mirror_is_done_here(client, reading):
    client.kernel()
    client.write(
        "kernels/double/reference.py", f"import os\n{reading}\nreference = lambda x: F * x"
    )
    os.utime(client.write("old", ""), (1, 1))
    assert "done here" in client.run()


@pytest.mark.slow
@needs_triton
def test_triton_compiles_and_is_interpreted_there(client):
    client.triton_kernel()
    client.env["CUDA_VISIBLE_DEVICES"] = ""
    output = assert_builds_as_here(client)
    assert "Triton on tcp://" in output
    assert {row["evidence"] for row in client.report()} == {"interpreted"}


@pytest.mark.slow
def test_a_crash_costs_its_variant_alone(client, cluster):
    crashing = DOUBLE_C.replace("{\n", "{\n    if ({{ bad }}) *(volatile int *)0 = 1;\n", 1)
    client.kernel(text=crashing, top="on_failure: skip", keys="tunables: {bad: [1, 0]}")
    before = cluster.workers()
    client.run()
    assert [(row["status"], "SIGSEGV" in row.get("reason", "")) for row in client.report()] == [
        ("failed", True),
        ("ok", False),
    ]
    assert cluster.workers() == before


@pytest.mark.slow
def test_a_worker_that_differs_is_not_used(client, cluster, tmp_path):
    if not hiding(tmp_path):
        pytest.skip("needs user namespaces, to hide files from a worker")
    header = client.write("../optional.h", "").resolve()
    optional = f'#if __has_include("{header}")\n#include "{header}"\n#endif\n'
    client.kernel(text=optional + DOUBLE_C)
    output = client.fail()
    assert "has no suitable worker" in output and f"has no {header}" in output
    client.kernel(text=f'#include "{header}"\n' + DOUBLE_C)
    assert "done here, since it failed on tcp://" in client.run()
    script = client.wrap_compiler()
    assert f"has no {script}" in client.fail()
    assert client.compiles() == 0


@pytest.mark.slow
def test_timings_of_two_builds_take_turns_on_the_declared_device(client, cluster, tmp_path):
    """The kernel itself notes each process that calls it on the tuned size."""
    note = f'FILE *f = fopen("{tmp_path}/calls", "a"); fprintf(f, "%d ", getpid()); fclose(f);'
    note = f"if (n * 3 == 2331) {{ {note} usleep(60000); }}"  # which no case derives 777 from
    text = HEAD + DOUBLE_C.replace("{\n", f"{{\n    {note}\n", 1)
    other = Project(client.root.with_name("other"), client.cache)
    other.env = client.env
    for project in (client, other):
        project.kernel(text=text, keys="tunables: {unused: [1, 2]}")
    builds = [project.start("tune", "shape=n:777") for project in (client, other)]
    for build in builds:
        output = build.communicate(timeout=200)[0]
        assert (build.returncode, "tuning on tcp://" in output) == (0, True), output
    callers = (tmp_path / "calls").read_text().split()
    turns = sum(a != b for a, b in itertools.pairwise(callers))
    assert len(set(callers)) == 2 and turns <= 3 < len(callers) / 5
    (record,) = (client / "configs/tuned/double").glob("*.jsonl")
    assert any("winner" in json.loads(line) for line in record.read_text().splitlines())


@pytest.mark.slow
def test_workers_and_schedulers_that_are_missing_or_die(project, tmp_path):
    project.kernel(keys="tunables: {unused: [1, 2, 3]}")
    started = tmp_path / "started"
    project.wrap_compiler(before=f"[ -e {started} ] || {{ touch {started}; sleep 100; }}")
    project.edit("kernels/double/loop.c.j2", "{{ sig", "int unused = {{ unused }};\n{{ sig")
    with servers.DaskCluster(tmp_path) as cluster:
        started.touch()
        project.env["KERNMILL_SCHEDULER"] = cluster.address
        assert "has no workers" in project.fail()
        started.unlink()
        doomed = cluster.add_worker()
        with project.start() as build:
            wait_for(started.exists)
            cluster.add_worker()
            doomed.kill()
            output = build.communicate(timeout=90)[0]
        assert build.returncode == 0, output
        assert [row["evidence"] for row in project.report()] == ["device"] * 3
        started.unlink()
        project.edit("kernels/double/loop.c.j2", "int unused", "int other")
        with project.start() as build:
            wait_for(started.exists)
            cluster.scheduler.kill()
            assert "lost the Dask scheduler" in build.communicate(timeout=90)[0]
    for address in (cluster.address.replace("tcp", "tls"), cluster.address):
        assert "cannot reach the Dask" in project.fail(env={"KERNMILL_SCHEDULER": address})


@needs_gpu
@needs_triton
def test_a_client_with_no_gpu_verifies_and_tunes_on_a_workers(tmp_path):
    project = Project(tmp_path / "client/project", tmp_path / "client/store")
    project.triton_kernel(tunables="{BLOCK: [32, 1024]}", top="shapes: {n: 4000000}")
    project.copy_in(CHECKOUT / "tests/projects/cuda")
    wild = DOUBLE_TRITON.replace("out + lanes,", "out + lanes + (n.to(tl.int64) << 36),")
    with servers.DaskCluster(tmp_path) as cluster:
        cluster.add_worker(prefix=hiding(tmp_path / "client"))
        before = cluster.workers()
        cluster.add_worker("--resources", "GPU=1", prefix=hiding(tmp_path / "client"))
        (lending,) = (workers := cluster.workers()) - before
        remote = NO_GPU | {"KERNMILL_SCHEDULER": cluster.address, "KERNMILL_DEBUG": "1"}
        output = project.run("targets=sm_90", "require=device", env=remote)
        assert set(re.findall(r"verification on (tcp\S+):", output)) == {lending}
        there = tree(project / "generated/bundle")
        shutil.rmtree(project / "generated")
        project.run("targets=sm_90", env={"KERNMILL_CACHE": f"{project.cache}2"})
        assert tree(project / "generated/bundle") == there

        assert f"tuning on {lending}" in project.run("tune:double", env=remote)
        (record,) = (project / "configs/tuned/double").glob("*sm_90.jsonl")
        (winner,) = re.findall(r'"winner": ?"([^"]+)"', record.read_text())
        assert "BLOCK1024" in winner

        project.triton_kernel(name="wild", text=wild)
        assert "CUDA_ERROR_" in project.fail("verify:wild", env=remote)
        assert cluster.workers() == workers
