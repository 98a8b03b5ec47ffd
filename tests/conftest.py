import pytest

pytest.register_assert_rewrite("support")

from support import Project  # noqa: E402


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project", tmp_path / "store")


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    """For tests that only read what one build made."""
    folder = tmp_path_factory.mktemp("shared")
    return Project(folder / "project", folder / "store")
