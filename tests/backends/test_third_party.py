"""A package from outside kernmill extends it through entry points."""

import json
import re
import shutil
import tomllib

import numpy as np
import pytest

from support import CHECKOUT
from temp_project import DOUBLE_C

ENTRY_POINTS = """\
[kernmill.backends]
scaled = scaled_backend:ScaledBackend
[kernmill.config_readers]
scale = scaled_backend:read_scale_file
[kernmill.commands]
greet = scaled_backend:GREET
"""
PRINT_LOOK_UPS = """\
import importlib.metadata, os
real = importlib.metadata.entry_points
def entry_points(**selection):
    os.write(2, f"looks up {selection.get('group', 'kernmill')}\\n".encode())
    return real(**selection)
importlib.metadata.entry_points = entry_points
"""
CONFIG, REFERENCE = "configs/double.yaml", "kernels/double/reference.py"


@pytest.fixture
def packages(project, tmp_path):
    """An empty folder on the project's Python path. The project has a kernel for the backend."""
    folder = tmp_path / "packages"
    folder.mkdir()
    project.env["PYTHONPATH"] = str(folder)
    project.kernel(text=DOUBLE_C.replace("2 *", "SCALE *"), keys="scale: 3", wanted="3 * x")
    project.edit(CONFIG, "backend: c", "backend: scaled")
    return folder


def install(folder):
    shutil.copy(CHECKOUT / "tests/projects/plugin/scaled_backend.py", folder)
    info = folder / "scaled_backend-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: scaled-backend\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)


def scale_of_the_binary(project):
    return project.load().double(np.ones(1, np.float32))[0]


@pytest.mark.slow
def test_a_backends_own_key_reaches_the_binary_and_a_change_rebuilds(project, packages):
    install(packages)
    assert project.work() == (1, 1)
    assert scale_of_the_binary(project) == 3
    assert project.work() == (0, 0)

    project.edit(CONFIG, "scale: 3", "scale: 5")
    assert "compile:double" in project.fail()  # and it now differs from the reference
    project.edit(REFERENCE, "3 * x", "5 * x")
    assert project.work() == (0, 1)
    assert scale_of_the_binary(project) == 5


def test_the_guides_backend(project, packages):
    guide = (CHECKOUT / "docs/plugins.md").read_text()
    blocks = dict(re.findall(r"(?s)```(\w+)\n(.*?)```", guide))
    ((group, entries),) = tomllib.loads(blocks["toml"])["project"]["entry-points"].items()
    install(packages)
    (packages / "scaled_backend.py").write_text(blocks["python"])
    entry_points = packages / "scaled_backend-1.0.dist-info/entry_points.txt"
    entry_points.write_text(f"[{group}]\nscaled = {entries['scaled']}\n")
    project.run()
    assert scale_of_the_binary(project) == 3


def test_wrong_keys_are_reported_by_line(project, packages):
    install(packages)
    line = (project / CONFIG).read_text().split("\n").index("    scale: 3") + 1
    project.edit(CONFIG, "scale: 3", "scale: -1\n    openmp: maybe\n    grid: [n]")
    output = project.fail("config")
    assert f"{CONFIG}:{line}: scale must be above zero, not -1" in output
    assert f"{CONFIG}:{line + 1}: openmp must be true, false or auto" in output
    assert f"{CONFIG}:{line + 2}: unknown key grid" in output
    project.edit(CONFIG, "backend: scaled", "backend: c")
    assert f"{CONFIG}:{line}: unknown key scale" in project.fail("config")


def test_the_schema_has_the_key_for_that_backend_only(project, packages):
    jsonschema, yaml = pytest.importorskip("jsonschema"), pytest.importorskip("yaml")
    install(packages)
    validator = jsonschema.Draft7Validator(json.loads(project.run("schema", program="kernmill")))
    text = (project / CONFIG).read_text()
    assert validator.is_valid(yaml.safe_load(text))
    assert not validator.is_valid(yaml.safe_load(text.replace("scale: 3", "scale: much")))
    assert not validator.is_valid(yaml.safe_load(text.replace("backend: scaled", "backend: c")))


def test_a_reader_is_found_once_installed_and_a_no_op_build_looks_nothing_up(project, packages):
    (project / CONFIG).unlink()
    project.write("configs/double.scale", "3\n")
    project.write("configs/README.md", "No reader takes this.\n")
    assert "double" not in project.run("list", "--all")
    install(packages)
    assert project.work() == (1, 1)
    assert scale_of_the_binary(project) == 3
    (packages / "sitecustomize.py").write_text(PRINT_LOOK_UPS)
    assert "looks up kernmill.commands" in project.run("bundle", program="kernmill")
    assert "looks up kernmill" not in project.run("bundle", program="kernmill")

    module = packages / "scaled_backend.py"
    module.write_text(module.read_text().replace("scale: {content", "scale: -{content"))
    assert "configs/double.scale:1: scale must be above zero" in project.fail()


def test_a_command_is_listed_and_run(project, packages):
    install(packages)
    assert project.attempt("greet", "you", program="kernmill") == ("hello, you\n", 3)
    assert "print a greeting" in project.run("--help", program="kernmill")
    assert "kernmill greet world" in project.run("help", "greet", program="kernmill")


def test_a_backend_that_cannot_be_imported_is_named(project, packages):
    install(packages)
    (packages / "scaled_backend.py").write_text("import its_missing_dependency\n")
    output = project.fail("config")
    assert "cannot load the backend scaled (scaled_backend:ScaledBackend)" in output
    assert "its_missing_dependency" in output


def test_a_plugins_own_mistakes_get_clear_errors(project, packages):
    install(packages)
    module = packages / "scaled_backend.py"
    module.write_text(module.read_text().replace("node.number()", "int(node.text())"))
    project.edit(CONFIG, "scale: 3", "scale: much")
    assert re.search(rf"{CONFIG}:\d+: scale: invalid literal for int", project.fail("config"))
    module.write_text(module.read_text().replace('name="scaled", ', ""))
    assert "the backend scaled has the name c in its traits" in project.fail("config")
