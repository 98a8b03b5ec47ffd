import compileall
import os
import tempfile

import pytest

pytest.register_assert_rewrite("support", "temp_project")

import warm  # noqa: E402
from kernmill_runtime.native import extension  # noqa: E402
from support import CHECKOUT  # noqa: E402, noqa, E402
from temp_project import Project  # noqa: E402

# Tests run in parallel, so tuning must not wait for an idle machine. Their fastest variants win
# by more than the load can change.
os.environ["KERNMILL_IGNORE_LOAD"] = "1"


def pytest_sessionstart(session):
    """Under PYTHONDONTWRITEBYTECODE, every build would compile each edited module again."""
    if not hasattr(session.config, "workerinput"):
        for folder in ("src/kernmill", "runtime/kernmill_runtime"):
            compileall.compile_dir(CHECKOUT / folder, quiet=2)


@pytest.fixture(scope="session", autouse=True)
def warm_starts():
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        warm.use(folder)
        yield


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project", tmp_path / "store")


@pytest.fixture(params=["extension", "ctypes"])
def call_path(request, monkeypatch):
    """Makes kernels that are first called after this use the C extension, or ctypes."""
    if request.param == "ctypes":
        monkeypatch.setattr("kernmill_runtime.kernel.extension", None)
    elif not extension:
        pytest.skip("the C extension is not built")
    return request.param


@pytest.fixture(scope="session")
def calls_bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calls")
    project = Project(folder / "project", folder / "store")
    project.copy_in(CHECKOUT / "tests/projects/calls")
    project.run()
    return project / "generated/bundle"


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    """For tests that only read what one build made."""
    folder = tmp_path_factory.mktemp("shared")
    return Project(folder / "project", folder / "store")


@pytest.fixture(scope="session")
def library_store(tmp_path_factory, worker_id):
    """The library's kernels take long to compile, so all the tests' processes share them."""
    own = tmp_path_factory.getbasetemp()
    return (own if worker_id == "master" else own.parent) / "library store"


@pytest.fixture
def library_project(tmp_path, library_store):
    return Project(tmp_path / "project", library_store)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")
