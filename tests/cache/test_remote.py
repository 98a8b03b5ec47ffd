"""The remote cache. Each machine is a project in another folder, with a store of its own."""

import importlib.util
import itertools
import random
import shutil
import socket
import threading
import time
import types

import pytest

import servers
from kernmill.cache.remote import RemoteCache, _decode, _encode, _path, _RemoteEntry
from kernmill.cache.remote_address import RemoteAddress, remote_address
from kernmill.cache.result import ActionResult
from kernmill.cache.store import LocalStore
from servers import SECRET, USER
from support import tree, wait_for
from temp_project import DOUBLE_C, Project

needs_http = pytest.mark.skipif(
    not importlib.util.find_spec("aiohttp"), reason="needs kernmill[remote]"
)
needs_s3 = pytest.mark.skipif(
    not (importlib.util.find_spec("s3fs") and shutil.which("minio")), reason="needs s3fs and MinIO"
)
ALL, NOTHING = (4, 4), (0, 0)


@pytest.fixture
def machine(tmp_path):
    numbers = itertools.count()

    def machine(url, **variables):
        folder = tmp_path / f"machine{next(numbers)}"
        project = Project(folder / "project", folder / "store")
        text = '#include "two.h"\n' + DOUBLE_C.replace("2 * x[i]", "TWO * x[i] * {{ k }} / {{ k }}")
        project.kernel(text=text, keys="tunables: {k: [3, 5, 7, 9]}")
        project.write("kernels/double/two.h", "#define TWO 2\n")
        project.env |= {"KERNMILL_REMOTE_CACHE": str(url), **variables}
        return project

    return machine


@pytest.fixture
def warm(machine, tmp_path):
    assert machine(tmp_path / "shared").work() == ALL
    return tmp_path / "shared"


def warnings_in(output):
    return [
        line for line in output.splitlines() if not line.startswith(("[", "4 var", "evid", "gen"))
    ]


@pytest.mark.slow
def test_a_second_machine_builds_nothing_and_gets_the_same_bytes(machine, warm):
    second, alone = machine(f"file://{warm}/"), machine("")
    assert (second.work(), alone.work()) == (NOTHING, ALL)
    assert tree(second / "generated") == tree(alone / "generated")
    second.run("forget", "compile:double/main-k3*")
    assert second.work() == (1, 0)


@pytest.mark.slow
def test_a_result_serves_only_the_headers_that_it_was_made_from(machine, warm):
    for header, work in (
        ("#define TWO 2.0f\n", 4),
        ("#define TWO 2.0f\n", 0),
        ("#define TWO 2\n", 0),
    ):
        (other := machine(warm)).write("kernels/double/two.h", header)
        assert other.work()[0] == work
    (wrong := machine(warm)).write("kernels/double/two.h", "#define TWO 3\n")
    assert "are wrong" in wrong.fail()


@pytest.mark.slow
def test_what_was_built_before_is_uploaded_but_not_when_read_only(machine, tmp_path):
    first, url = machine(""), {"KERNMILL_REMOTE_CACHE": str(tmp_path / "shared")}
    first.run()
    first.run("-a", env=url | {"KERNMILL_REMOTE_READ_ONLY": "1"})
    assert not (tmp_path / "shared").exists()
    assert first.work(env=url) == NOTHING
    assert machine(tmp_path / "shared", KERNMILL_REMOTE_READ_ONLY="true").work() == NOTHING


@pytest.mark.slow
def test_uploads_that_failed_are_made_by_the_next_build(machine, tmp_path):
    (shared := tmp_path / "shared").touch()
    (first := machine(shared)).run()
    shared.unlink()
    assert (first.work(), machine(shared).work()) == (NOTHING, NOTHING)
    (fresh := machine(shared)).run("forget", "compile")
    assert fresh.work()[0] == 4


@pytest.mark.parametrize(
    ("url", "credentials", "place"),
    [
        ("https://host:80/team@v2", "", "host:80/team@v2"),
        ("https://u:p@w@host/cache@v2", "u:p@w", "host/cache@v2"),
        ("https://u:p/w@host/cache@v2", "u:p/w", "host/cache@v2"),
        ("http://[::1]:80/a@b", "", "[::1]:80/a@b"),
        ("s3://bucket/job@2", "", "bucket/job@2"),
        ("s3://key:12/34@bucket/job@2", "key:12/34", "bucket/job@2"),
    ],
)
def test_an_at_sign_ends_credentials_only_before_the_path(monkeypatch, url, credentials, place):
    monkeypatch.setenv("KERNMILL_REMOTE_CACHE", url)
    assert (remote_address().credentials, remote_address().location) == (credentials, place)


@pytest.mark.parametrize("url", ["s3:/bucket/x", "user:secret@127.0.0.1:9/cache"])
def test_a_mistyped_url_is_no_folder(machine, url):
    output = machine(url).fail()
    assert "starts like s3://" in output and "secret" not in output


@pytest.mark.slow
def test_the_objects_of_several_sources_are_shared(machine, tmp_path):
    counts, first = [], machine("")
    first.wrap_compiler()
    for helper in ("2", "2", "1 + 1"):
        project = machine(tmp_path / "shared", CC=first.env["CC"])
        project.write("kernels/double/two.h", "float two(void);\n#define TWO two()\n")
        project.write("kernels/two.c", f"float two(void) {{ return {helper}; }}\n")
        project.edit("configs/double.yaml", "double/loop.c.j2", "[double/loop.c.j2, two.c]")
        project.run()
        counts.append(first.compiles())
    assert counts[1] + 1 == counts[2] < counts[0]


@pytest.mark.slow
@pytest.mark.parametrize("shelf", ["actions", "blobs"])
def test_damage_costs_one_warning_and_is_repaired(machine, warm, shelf):
    for path in (warm / "v1" / shelf).glob("*/*"):
        path.write_bytes(path.read_bytes()[:-1] + b"?")
    output = machine(warm).run()
    (warning,) = warnings_in(output)
    assert "damaged" in warning and "4 built" in output
    output = machine(warm).run()
    assert not warnings_in(output) and "0 built" in output


@pytest.mark.slow
def test_files_that_have_expired_are_no_fault(machine, warm):
    shutil.rmtree(warm / "v1/blobs")
    output = machine(warm).run()
    assert not warnings_in(output) and "4 built" in output


def test_an_entry_names_only_digests_and_plain_files():
    sha, rng = "0" * 64, random.Random(0)
    good = _encode(
        "k", entries := [_RemoteEntry(ActionResult(sha, {"kernel.so": sha}, {"a": 1}), 0.5)]
    )
    assert _decode("k", good) == entries and _decode("other", good) is None
    for result in (
        ActionResult(sha, {"../x": sha}, {}),
        ActionResult("../x", {}, {}),
        ActionResult(sha, {"x": 1}, {}),
    ):
        assert _decode("k", _encode("k", [_RemoteEntry(result, 1)])) is None
    for _ in range(300):
        place = rng.randrange(len(good))
        assert (
            _decode(
                "k", good[:place] + bytes([good[place] ^ 1 << rng.randrange(8)]) + good[place + 1 :]
            )
            is None
        )


def is_kept_secret(project, output):
    files = [
        path for top in (project.root, project.cache) for path in top.rglob("*") if path.is_file()
    ]
    texts = [output.encode(), *(path.read_bytes() for path in files)]
    return not any(word in text for text in texts for word in (b"secret", USER.encode()))


@pytest.mark.slow
@needs_http
def test_http_is_read_in_parallel_with_its_credentials(machine, warm):
    together = threading.Barrier(4)
    seen = []

    def before(handler):
        seen.append(handler.path)
        if len(seen) <= together.parties:  # more than a build has threads on two cores
            together.wait(20)
        is_known = handler.headers["Authorization"] and handler.path.endswith("?token=secret")
        return None if is_known else 403

    with servers.web(warm, before) as host:
        project = machine(f"http://{USER}:{SECRET}@{host}/?token=secret", KERNMILL_DEBUG="2")
        output = project.run()
        assert (
            "0 built" in output and "remote cache" not in output and is_kept_secret(project, output)
        )
        (warning,) = warnings_in(output := machine(f"http://{host}?token=secret2").run())
    assert f"http://{host} " in warning and "403" in warning and "secret" not in output


@pytest.mark.slow
@needs_http
@pytest.mark.parametrize("fault", ["down", "silent", "slow", "wrong"])
def test_a_cache_that_fails_costs_one_warning(machine, warm, fault):
    """A server that never answers would hold the build for ever, if nothing gave up."""
    delay = (lambda handler: time.sleep(3)) if fault == "slow" else (lambda handler: 500)
    with socket.create_server(("127.0.0.1", 0)) as mute, servers.web(warm, delay) as host:
        ports = {"down": servers.free_port(), "silent": mute.getsockname()[1]}
        output = machine(
            f"http://127.0.0.1:{ports[fault]}" if fault in ports else f"http://{host}"
        ).run()
    (warning,) = warnings_in(output)
    causes = {"down": "refused", "silent": "does not answer", "slow": "too slow", "wrong": "500"}
    assert causes[fault] in warning and "4 variants" in output


def test_unlikely_results_are_waited_for_only_while_some_are_there(tmp_path):
    store, answering = LocalStore(str(tmp_path / "store"), pytest.fail), threading.Event()
    result = ActionResult(store.put(b"inputs"), {}, {})
    files = {_path("actions", "there"): _encode("there", [_RemoteEntry(result, 1)])}
    remote = RemoteCache(
        RemoteAddress("file", str(tmp_path), is_writable=False), store, pytest.fail
    )
    remote._opened = types.SimpleNamespace(read=lambda path: answering.wait() and files.get(path))

    def fetch(key):
        return remote.fetch(key, bool, is_likely=False)

    answering.set()
    assert [fetch(f"absent{n}") for n in range(8)] == [None] * 8
    answering.clear()
    assert fetch("there") is None
    answering.set()
    wait_for(lambda: fetch("there") == result and not remote._misses)
    remote.close()


@pytest.mark.slow
def test_a_folder_that_cannot_be_one(machine, tmp_path):
    (tmp_path / "file").touch()
    (warning,) = warnings_in(machine(tmp_path / "file").run())
    assert "Not a directory" in warning
    output = machine("s3://key:se?cret@bucket").fail()
    assert "%3F" in output and "cret" not in output


@pytest.mark.slow
@needs_s3
def test_s3(machine, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    keys = {"AWS_ACCESS_KEY_ID": USER, "AWS_SECRET_ACCESS_KEY": SECRET}
    with servers.minio(tmp_path) as server:
        first = machine("s3://cache/team", **server, **keys)
        output = first.run(cold=True)
        assert not warnings_in(output) and "4 built" in output
        second = machine(f"s3://{USER}:{SECRET}@cache/team/", **server)
        output = second.run(cold=True)
        assert not warnings_in(output) and "0 built" in output
        assert tree(first / "generated") == tree(second / "generated")
        assert is_kept_secret(second, output)
        for url, cause in (
            (f"s3://{USER}:secret@cache", "refuses access"),
            ("s3://none", "does not exist"),
        ):
            project = machine(url, **server, **keys, KERNMILL_REMOTE_READ_ONLY="1")
            (warning,) = warnings_in(output := project.run(cold=True))
            assert cause in warning and is_kept_secret(project, output)
    (warning,) = warnings_in(machine("s3://cache/team", **server, **keys).run(cold=True))
    assert "s3://cache/team" in warning
