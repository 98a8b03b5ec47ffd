"""`kernmill.build`, called as from a script or a notebook."""

import asyncio
import concurrent.futures
import functools
import gc
import importlib.util
import os
import re
import signal
import threading
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import yaml

import kernmill
import kernmill_runtime
from kernmill.api.functions import FUNCTION, module_of_function
from kernmill.cache.gc import collect
from kernmill.errors import BuildError
from kernmill.execute.pool import Pool
from needs import needs_cxx
from support import CHECKOUT, REAL_CC, run_python, tree
from temp_project import DOUBLE_C

ONES = np.ones(3, np.float32)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(autouse=True)
def here(tmp_path, store, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setenv("KERNMILL_CACHE", str(store))
    for variable in ("CC", "CFLAGS"):
        monkeypatch.delenv(variable, raising=False)
    return tmp_path / "here"


@pytest.fixture
def actions(monkeypatch):
    """Grows with each action that a worker performs."""
    performed, perform = [], Pool.perform
    monkeypatch.setattr(
        Pool, "perform", lambda pool, *rest: performed.append(rest[0]) or perform(pool, *rest)
    )
    return performed


def vector(source=DOUBLE_C, reference=lambda x: 2 * x, top=(), **keys):
    return {
        "inputs": {"x": "float32[n]"},
        "outputs": {"out": "float32[n]"},
        "reference": reference,
        "implementations": {"main": {"backend": "c", "source": source, **keys}},
        **dict(top),
    }


def failure(config, **options):
    with pytest.raises(kernmill.BuildFailedError) as caught:
        kernmill.build(config, **options)
    assert isinstance(caught.value, kernmill_runtime.KernmillError)
    return str(caught.value)


def children():
    tasks = Path("/proc/self/task").glob("*/children")
    return {child for task in tasks for child in task.read_text().split()}


@pytest.mark.slow
def test_the_manual(here, tmp_path):
    text = (CHECKOUT / "docs/python.md").read_text()
    blocks = re.findall(r"^```python\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    assert len(blocks) == 3
    done = run_python("".join(blocks) + "else:\n    raise SystemExit('it was to fail')")
    assert (done.stdout, done.stderr, list(here.iterdir())) == ("", "", [])


def test_importing_kernmill_imports_nothing_else():
    script = (
        "import sys; known = set(sys.modules); import kernmill; print(*set(sys.modules) - known)"
    )
    assert run_python(script).stdout.split() == ["kernmill"]


def test_a_repeated_call_opens_no_config_and_an_earlier_library_lives_on(actions):
    config = vector(top={"name": "twice"}, tunables={"k": range(2, 3), "j": (np.int64(1),)})
    config["inputs"] = {"x": "T[n]"}
    config["types"] = {"T": np.dtype("float32")}
    first = kernmill.build(config, targets=["host"])
    actions.clear()
    assert kernmill.build(config, targets="host").twice(ONES)[0] == 2
    assert not actions
    config = vector(DOUBLE_C.replace("2 * ", "-"), np.negative)
    assert kernmill.build(config, name="twice").twice(ONES)[0] == -1
    assert first.twice(ONES)[0] == 2


@needs_cxx
def test_text_is_cxx_if_it_shows():
    doubled = "template <int BY> float by(float v) { return BY * v; }\n"
    assert (
        kernmill.build(
            vector(doubled + DOUBLE_C.replace("2 * ", "by<2>(").replace("];", "]);"))
        ).kernel(ONES)[0]
        == 2
    )
    only_c = '// a template <T>\nint class, new; void f(void) { asm("" ::: "memory"); }\n'
    assert kernmill.build(vector(only_c + DOUBLE_C)).kernel(ONES)[0] == 2


def test_a_lone_file_sees_every_edit(here, monkeypatch):
    (here / "a").mkdir()
    header, data = here / "factor.h", here / "a/factor.txt"
    header.write_text("#define FACTOR 2\n")
    data.write_text("2")
    (here / "a/loop.c.j2").write_text('#include "../factor.h"\n' + DOUBLE_C.replace("2", "FACTOR"))
    (here / "a/reference.py").write_text(
        "from pathlib import Path\n"
        "def f(x): return x * int((Path(__file__).resolve().parent / 'factor.txt').read_text())\n"
    )
    (here / "a/lone.yml").write_text(yaml.safe_dump(vector("loop.c.j2", "reference.py:f")))
    before, first = tree(here), kernmill.build(Path("a/lone.yml"))
    assert tree(here) == before
    data.write_text("3")
    message = failure("a/lone.yml")
    assert message.startswith("verify:lone/") and "kernmill replay" not in message
    header.write_text("#define FACTOR 3\n")
    assert kernmill.build("lone.yml", folder="a").lone(ONES)[0] == 3
    assert first.lone(ONES)[0] == 2  # its binary is first opened now
    monkeypatch.setenv("CFLAGS", "-no-such-flag")
    assert "no-such-flag" in failure("a/lone.yml")


@pytest.mark.slow
def test_a_projects_config_shares_the_store_and_leaves_the_project_alone(project, store, actions):
    project.env["KERNMILL_CACHE"] = str(store)
    project.kernel("one")
    project.kernel("two")
    project.run()
    before = tree(project.root)
    lib = kernmill.build(project / "configs/one.yaml")
    assert (list(lib), lib.one(ONES)[0]) == (["one"], 2)
    assert list(kernmill.build(project.root)) == ["one", "two"]
    loaded = yaml.safe_load((project / "configs/two.yaml").read_text())
    assert kernmill.build(loaded, name="two", folder=project.root).two(ONES)[0] == 2
    assert not actions
    assert tree(project.root) == before
    project.edit("kernels/one/loop.c.j2", "x[i]", "y[i]")
    assert f"error: {failure(project / 'configs/one.yaml')}\n" in project.fail()
    project.edit("pyproject.toml", "[tool.kernmill]", '[tool.kernmill]\ncases = "some"')
    assert failure(project / "configs/two.yaml") == "cases is default or full, not some"


def test_the_mirror_reaches_what_a_build_in_the_folder_would(here, tmp_path):
    for folder in ("crowded", "generated/include"):
        (here / folder).mkdir(parents=True)
    for number in range(1001):
        (here / f"{number}.png").touch()
    (here / "generated/include/factor.h").write_text("#define FACTOR (ONE + UNIT)\n")
    (here / "crowded/one.h").write_text("#define ONE 1\n")
    (here / "unit.h").write_text("#define UNIT 1\n")
    (tmp_path / "above.py").write_text("def f(x): return 2 * x\n")
    includes = "".join(f'#include "{name}.h"\n' for name in ("factor", "one", "unit"))
    source = includes + DOUBLE_C.replace("2", "FACTOR")
    config = vector(source, "../above.py:f", flags="-Icrowded", include=here / "generated/include")
    assert kernmill.build(config).kernel(ONES)[0] == 2
    assert os.listdir("generated") == ["include"]
    (tmp_path / "above.py").write_text("def f(x): return y\n")
    assert "../above.py:1: NameError" in failure(config)


@pytest.mark.slow
def test_a_stale_record_warns_at_every_call(project, store):
    project.env["KERNMILL_CACHE"] = str(store)
    project.kernel(top="shapes: [{n: 8}]")
    project.run("tune")
    project.edit("kernels/double/loop.c.j2", "2 * x[i]", "x[i] + x[i] + 0.0f")
    for _ in range(2):
        with pytest.warns(kernmill.BuildWarning, match="configs/tuned/double/.* is stale") as seen:
            kernmill.build(project / "configs/double.yaml")
        assert seen[0].filename == __file__


def test_a_changed_value_verifies_again_and_a_fault_is_placed_in_the_function():
    factors = {"x": 2}

    def reference(x):
        return factors["x"] * x

    kernmill.build(vector(reference=reference))
    factors.clear()
    line = reference.__code__.co_firstlineno + 1
    assert f"{__file__}:{line}: KeyError: 'x'" in failure(vector(reference=reference))


@pytest.mark.parametrize(
    ("config", "options", "wanted"),
    [
        (3, {}, "a config is a path, a mapping or YAML text, not int"),
        ("none.yaml", {}, "none.yaml does not exist"),
        (".", {}, "is a folder, and no project"),
        ({}, {}, "config: the config lacks `reference`"),
        ("inputs: [\n", {}, "config:2: "),
        (vector(), {"target": "host"}, "no setting target; did you mean targets?"),
        (vector(), {"targets": "sm_90"}, "targets=sm_90 selects no variant"),
        (vector(), {"name": "a/b"}, "name='a/b'"),
        (vector(), {"folder": "none"}, "folder='none' is no folder"),
        (vector(), {"sources": {"../x.h": ""}}, "'../x.h' must be a relative file name"),
        (vector(), {"sources": {"x.h": 1}}, "sources['x.h'] must be text, not int"),
        (vector("lop.c"), {"sources": {"loop.c": ""}}, "lop.c does not exist; did you mean loop.c"),
        (vector(tunable={}), {}, "config['implementations']['main']['tunable']: unknown key"),
        (vector(flags=[object()]), {}, "['flags'][0]: a config cannot hold a"),
        (vector(flags=iter([])), {}, "an iterator can be read only once"),
        (vector(tunables={"k": range(10**9)}), {}, "['tunables']['k'] is too large"),
        (vector(source=len), {}, "a source is a path or text"),
        (vector(reference="def f(x:\n"), {}, "config['reference']:1: SyntaxError"),
        (vector(reference="x = 1\n"), {}, "the text defines no function"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_bad_input(config, options, wanted):
    assert wanted in failure(config, **options)


def written_and_loaded(function):
    namespace = {}
    exec(module_of_function(function, "it", os.getcwd()).content, namespace)
    return namespace[FUNCTION]


def is_even(n):
    return n == 0 or is_odd(n - 1)


def is_odd(n):
    return n != 0 and is_even(n - 1)


def test_a_function_is_written_with_all_that_it_uses():
    def plus(amount):
        def decorate(inner):
            return functools.wraps(inner)(lambda *args, **named: inner(*args, **named) + amount)

        return decorate

    values = [(1, None), {"a": {b"b"}}, -np.inf, 1j, range(3), np.float16(2), "é\n", np.dtype("i2")]
    table, exp = np.arange(6).reshape(2, 3).T.astype(ml_dtypes.bfloat16), np.exp

    @plus(1)
    @plus(10)
    def decorated(x: Path, scale=values[5], *, row=1) -> Path:
        assert row, "pytest rewrites this"
        text = """two
    lines"""
        return sum(exp(each) * scale for each in table[row]) + len(text) + np.linalg.norm(x)

    first, second = (lambda x: x + 1), (lambda x: [x + 2 for _ in "ab"])
    functions = [decorated, functools.partial(decorated, row=2), first, second, np.tanh]
    for function in [*functions, lambda x: (values, is_even(3), is_odd(3), Path("a"))]:
        assert repr(written_and_loaded(function)(ONES)) == repr(function(ONES))


def test_what_cannot_be_written_is_refused(here):
    rng, large, loop = np.random.default_rng(0), np.zeros(1 << 20), []
    loop.append(loop)

    class Local:
        def method(self, x): ...

    (here / "edited.py").write_text("def f(x):\n    return 2 * x\n")
    spec = importlib.util.spec_from_file_location("edited", here / "edited.py")
    spec.loader.exec_module(edited := importlib.util.module_from_spec(spec))
    (here / "edited.py").write_text("def f(x):\n    return 3 * x\n")
    for function, wanted in [
        (lambda x: rng.random(), "uses rng, which is a Generator"),
        (lambda x: large, "uses large, which is an array of over 1 MiB"),
        (lambda x: Local, "uses Local, which is a class"),
        (lambda x: loop, "holds itself"),
        (Local().method, "is a method, and no plain function"),
        (eval("lambda x: x"), "has no text to be found"),
        (edited.f, "its text has changed since it was defined"),
    ]:
        with pytest.raises(BuildError, match=wanted):
            written_and_loaded(function)


def test_a_module_that_a_function_uses_is_tracked(tmp_path, monkeypatch):
    (tmp_path / "factors_of_mine.py").write_text("FACTOR = 2\n")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("factors_of_mine")
    config = vector(reference=lambda x: module.FACTOR * x)
    kernmill.build(config)
    (tmp_path / "factors_of_mine.py").write_text("FACTOR = 3\n")
    assert failure(config).startswith("verify:kernel/")


def test_threads_and_an_event_loop_leave_the_process_as_it_was(here, capfd):
    def state():
        handlers = [signal.getsignal(number) for number in signal.Signals]
        return handlers, dict(os.environ), os.getcwd(), children(), threading.active_count()

    async def build(name):
        return kernmill.build(vector(), name=name)[name](ONES)[0]

    before = state()
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda name: asyncio.run(build(name)), "aaab")) == [2] * 4
    assert state() == before
    assert capfd.readouterr() == ("", "")


def test_an_interrupt_ends_the_workers_and_the_next_call_goes_on(here, monkeypatch):
    hold, held = here / "hold", here / "held"
    (here / "cc").write_text(
        f'#!/bin/sh\ncase "$*" in *-MT*) [ -e {hold} ] && touch {held} && sleep 100;; esac\n'
        f'exec {REAL_CC} "$@"\n'
    )
    (here / "cc").chmod(0o755)
    hold.touch()
    monkeypatch.setenv("CC", "./cc")
    script = f"""
        import os, signal, threading, time, kernmill
        def interrupt():
            while not os.path.exists("held"):
                time.sleep(0.01)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        config = {vector(reference="lambda x: 2 * x")!r}
        (thread := threading.Thread(target=interrupt, daemon=True)).start()
        try:
            kernmill.build(config)
        except KeyboardInterrupt:
            thread.join()
            print(threading.active_count())
        try:
            os.wait()
        except ChildProcessError:
            os.unlink("hold")
            print(*kernmill.build(config))
    """
    assert run_python(script).stdout.split() == ["1", "kernel"]


@pytest.mark.slow
def test_gc_trims_private_folders_but_not_one_whose_library_is_loaded(store):
    lib = kernmill.build(vector())
    kernmill.build(vector(), cases="default", compile_timeout=99)
    gc.collect()
    assert "of kernmill.build" in collect(str(store), "0", None)
    assert lib.kernel(ONES)[0] == 2
    (kept,) = (store / "v1/private").iterdir()
    assert str(kept) in repr(lib)
    del lib
    gc.collect()
    assert "1 folder of kernmill.build" in collect(str(store), None, "0s")
    assert not kept.exists()


def test_a_store_that_cannot_be_written_is_a_warning(here, monkeypatch):
    (here / "file").touch()
    monkeypatch.setenv("KERNMILL_CACHE", "file/store")
    with pytest.warns(kernmill.BuildWarning, match="cannot write to the store"):
        assert kernmill.build(vector()).kernel(ONES)[0] == 2
