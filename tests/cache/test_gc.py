import os
import threading
import time

import pytest

from kernmill.cache.gc import collect, parse_age, parse_size
from kernmill.cache.store import LocalStore
from kernmill.errors import BuildError
from support import tree
from temp_project import DOUBLE_C


def aged_store(folder, days):
    """One blob of 8 KiB for each age."""
    store, names = LocalStore(str(folder), pytest.fail), []
    for age in days:
        names.append(store.put(bytes([age]) * 8192))
        (path,) = folder.rglob(names[-1][2:])
        os.utime(path, (time.time() - age * 86400,) * 2)
    return store, names


def test_by_age(tmp_path):
    store, names = aged_store(tmp_path, [0, 5, 40])
    assert "removed 1 file" in collect(str(tmp_path), None, "30d")
    assert [store.get(name) is not None for name in names] == [True, True, False]


def test_by_size_it_keeps_what_was_used_last(tmp_path):
    store, names = aged_store(tmp_path, [1, 2, 3, 4])
    store.get(names[3])
    collect(str(tmp_path), "20K", None)
    assert [store.get(name) is not None for name in names] == [True, False, False, True]


def test_it_removes_only_the_stores_own_files(tmp_path):
    aged_store(tmp_path, [1])
    for name in ("notes", "v1/notes", "v1/blobs/notes", "v1/tmp/notes"):
        (tmp_path / name).write_text("mine")
        os.utime(tmp_path / name, (0, 0))
    collect(str(tmp_path), "0", None)
    assert list(tree(tmp_path).values()) == [b"mine"] * 4


def test_units():
    assert [parse_size(text) for text in ("0", "2k", "1.5 GB", "1MiB")] == [
        0,
        2048,
        3 << 29,
        1 << 20,
    ]
    assert [parse_age(text) for text in ("0", "90m", "2D")] == [0, 5400, 172800]
    for parse, text in ((parse_size, "big"), (parse_size, "-1G"), (parse_age, "30")):
        with pytest.raises(BuildError, match=text):
            parse(text)


def test_as_a_task_and_outside_any_project(project, tmp_path):
    project.kernel()
    project.run()
    assert "removed 0 files" in project.run("gc")
    assert "removed 0 files" in project.run("gc", "age=1h", program="kernmill", cwd=tmp_path)
    project.run("gc", "size=0")
    assert tree(project.cache) == {}
    assert project.work() == (0, 0)


@pytest.mark.slow
def test_beside_a_running_build(project):
    project.kernel(text="int a = {{ a }};\n" + DOUBLE_C, keys=f"tunables: {{a: {[*range(12)]}}}")
    done = threading.Event()

    def trim():
        while not done.wait(0.005):
            collect(str(project.cache), "0", None)

    trimmer = threading.Thread(target=trim)
    trimmer.start()
    try:
        project.run()
    finally:
        done.set()
        trimmer.join()
    assert len(tree(project / "generated/bundle")) == 13
    assert {row["evidence"] for row in project.report()} == {"device"}
