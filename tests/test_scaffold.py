"""`init` and `add`, from the checkout and from the built wheel."""

import json
import re
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import yaml

from kernmill import scaffold
from kernmill.errors import BuildError
from support import CHECKOUT, EXAMPLE, Project, needs_triton, tree


def test_an_empty_project_builds_an_empty_bundle(project):
    project.run()
    assert (project.report(), list(project.load())) == ([], [])


def test_init_adds_to_a_folder_and_overwrites_nothing(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "mine"')
    scaffold.init(str(tmp_path), empty=False)
    assert (tmp_path / "pyproject.toml").read_text().startswith('[project]\nname = "mine"\n\n[tool')
    first = tree(tmp_path)
    scaffold.init(str(tmp_path), empty=False)
    assert tree(tmp_path) == first
    (tmp_path / "dodo.py").write_text("mine")
    with pytest.raises(BuildError, match=r"already has a different dodo\.py"):
        scaffold.init(str(tmp_path), empty=True)
    assert (tmp_path / "dodo.py").read_text() == "mine"


def test_the_schema_is_published_and_editors_are_pointed_at_it(project):
    assert (CHECKOUT / scaffold.SCHEMA).read_text() == scaffold.schema()
    (path,) = json.loads((project / ".vscode/settings.json").read_text())["yaml.schemas"]
    assert (project / path).read_text() == scaffold.schema()


def test_the_schema_takes_real_configs_and_refuses_wrong_ones():
    jsonschema = pytest.importorskip("jsonschema")
    validator = jsonschema.Draft7Validator(json.loads(scaffold.schema()))
    validator.check_schema(validator.schema)
    folders = [CHECKOUT / "configs", CHECKOUT / "tests", CHECKOUT / "src", EXAMPLE]
    configs = [
        yaml.safe_load(path.read_text()) for each in folders for path in each.rglob("*.yaml")
    ]
    assert len(configs) > 15
    for config in configs:
        validator.validate(config)
    for mistake in ({"input": {}}, {"on_failure": "ignore"}, {"implementations": {"a": {}}}):
        assert not validator.is_valid(configs[0] | mistake)


def test_add_refuses_clearly(project, tmp_path):
    assert "did you mean matmul?" in project.fail("add", "matmull", program="kernmill")
    assert "kernmill init" in project.fail("add", "matmul", program="kernmill", cwd=tmp_path)
    project.write("kernels/matmul/reference.py", "mine")
    assert "nothing was written" in project.fail("add", "matmul", program="kernmill")
    assert not (project / "configs/matmul.yaml").exists()


@pytest.mark.parametrize("name", scaffold.library_kernels())
def test_a_kernel_that_is_added_alone_finds_all_that_it_includes(project, name):
    scaffold.add(str(project.root), [name])
    project.run("render")
    sources = [*(project / f"generated/{name}").glob("*/*.c*"), *(project / "kernels").rglob("*h")]
    assert list((project / f"generated/{name}").glob("*/*"))
    for source in sources:
        folders = source.parent, project / f"kernels/{name}", project / "kernels/common"
        for included in re.findall(r'#include "(.*)"', source.read_text()):
            assert any((folder / included).is_file() for folder in folders), (source, included)


def test_the_wheel_works_outside_the_checkout(tmp_path):
    pytest.importorskip("hatchling")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=CHECKOUT, check=True, capture_output=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (site,) = tmp_path.glob("venv/lib/python*/site-packages")
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(site)
    # Lends the dependencies. The .pth file that points at the checkout is not read this way.
    lent = (folder for folder in sys.path if folder.endswith("-packages"))
    (site / "dependencies.pth").write_text("\n".join(lent))
    root, python = tmp_path / "new project", tmp_path / "venv/bin/python"
    subprocess.run([python, "-m", "kernmill", "init", root], check=True, cwd=tmp_path)
    project = Project(root, tmp_path / "store")
    where = subprocess.check_output([python, "-c", "import kernmill as k; print(k.__file__)"])
    assert where.startswith(bytes(site))
    for arguments in (["kernmill", "add", "gelu"], ["doit", "targets=host"]):
        subprocess.run([python, "-m", *arguments], check=True, cwd=root, env=project.env)
    lib, ones = project.load(), np.ones((2, 2), np.float32)
    assert (lib.gelu(9 * ones)[0, 0], lib.scale(ones[0])[0]) == (9, 2)


@needs_triton
def test_the_library_builds_for_an_older_gpu_on_request(project):
    """The row kernels' CUDA needs clusters, and matmul's float8 a later GPU."""
    scaffold.add(str(project.root), ["matmul", "softmax", "layernorm", "rmsnorm"])
    project.run("expand", "compile:softmax", "targets=sm_80")
    for path in (project / "generated").glob("*/variants.json"):
        variants = json.loads(path.read_text())["variants"]
        assert {each["implementation"] for each in variants} in ({"tiled"}, {"passes"})
        assert not [each for each in variants if "float8" in each["types"]["T"]]
    assert len(list((project / "generated/softmax").glob("*/kernel.cubin"))) >= 3
