"""Loading a bundle from an archive or a URL."""

import hashlib
import io
import lzma
import os
import pty
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

import kernmill_runtime
import servers
from kernmill.model import project as layout
from kernmill_runtime import ArgumentValueError, BundleError, sources

ONES = np.ones(3, "float32")


@pytest.fixture
def archive(shared_project, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNMILL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    shared_project.kernel()
    shared_project.run()
    made = shutil.make_archive(
        tmp_path / "kernels", "gztar", shared_project.root, "generated/bundle"
    )
    return Path(made), hashlib.sha256(Path(made).read_bytes()).hexdigest()


def test_a_url_is_fetched_once_and_checked(archive, tmp_path):
    (path, digest), requests = archive, []
    with servers.web(tmp_path, requests.append) as host:
        url = f"http://{host}/{path.name}?token=secret"
        for given, kind, cause in (
            ((url, None), ArgumentValueError, "needs sha256="),
            ((url, "0" * 64), BundleError, f"has the SHA-256 {digest}"),
            ((url.replace("kernels", "lost"), digest), BundleError, "cannot fetch .*not found"),
        ):
            with pytest.raises(kind, match=cause) as caught:
                kernmill_runtime.load(given[0], sha256=given[1])
            assert "secret" not in str(caught.value)
        assert not (tmp_path / "cache").exists()
        watcher, terminal = pty.openpty()
        script = f"import kernmill_runtime; kernmill_runtime.load('{url}#sha256={digest}')"
        subprocess.run([sys.executable, "-c", script], stderr=terminal, check=True)
        assert b"kernels.tar.gz [####" in os.read(watcher, 1000)
    assert kernmill_runtime.load(url, sha256=digest.upper()).double(ONES)[0] == 2
    assert len(requests) == 3 and sources.cache_folder() == layout.cache_folder()


def test_credentials_go_in_a_header_and_a_cleaned_cache_is_refilled(archive, tmp_path):
    (path, digest), requests = archive, []
    path.rename(path.with_name("k@1.tar.gz"))
    with servers.web(tmp_path, requests.append) as host:
        for _ in range(2):
            lib = kernmill_runtime.load(f"http://u:p%40w@{host}/k@1.tar.gz", sha256=digest)
            assert lib.double(ONES)[0] == 2
            next((tmp_path / "cache").rglob("*.so")).unlink()
    assert [each.headers["Authorization"] for each in requests] == ["Basic dTpwQHc="] * 2


def test_archives_that_are_amiss(archive, tmp_path):
    path, _ = archive
    with tarfile.open(path) as sound, tarfile.open(odd := tmp_path / "odd.tar", "w") as tar:
        for member in sound:
            tar.addfile(member, sound.extractfile(member))
        for name in ("generated/bundle/../../../../escaped", f"{tmp_path}/escaped"):
            tar.addfile(tarfile.TarInfo(name), io.BytesIO())
    assert kernmill_runtime.load(odd).double(ONES)[0] == 2
    assert not list(tmp_path.rglob("escaped"))
    zipfile.ZipFile(tmp_path / "empty.zip", "w").close()
    (tmp_path / "cut.tar.gz").write_bytes(path.read_bytes()[:-200])
    packed = bytearray(lzma.compress(odd.read_bytes()))
    packed[len(packed) // 2] ^= 1
    (tmp_path / "flipped.tar.xz").write_bytes(packed)
    causes = dict.fromkeys(["cut.tar.gz", "flipped.tar.xz"], "not a complete zip or tar")
    for name, cause in {"empty.zip": "holds no bundle", **causes}.items():
        with pytest.raises(BundleError, match=cause):
            kernmill_runtime.load(tmp_path / name)
