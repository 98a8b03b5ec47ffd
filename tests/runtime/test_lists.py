"""Lists of tensors, which a function gets as arrays of pointers."""

import random

import numpy as np
import pytest

from needs import needs_cxx, needs_triton
from support import CHECKOUT, NO_GPU
from temp_project import Project

pytestmark = pytest.mark.slow


def with_only(project, kernel):
    project.env |= NO_GPU
    project.copy_in(CHECKOUT / "tests/projects/lists")
    for path in (project / "configs").glob("*.yaml"):
        if path.stem != kernel:
            path.unlink()
    return project


@pytest.fixture(scope="module")
def step(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lists")
    project = with_only(Project(folder / "project", folder / "cache"), "step")
    project.run("targets=host")
    return project.load().step


def ones(*lengths):
    return [np.ones(length, np.float32) for length in lengths]


def test_each_item_has_its_own_length(step):
    rng = random.Random(0)
    for _ in range(50):
        lengths = [rng.choice((0, 1, 7, 300)) for _ in range(rng.randint(1, 40))]
        gradients = [np.arange(n, dtype=np.float32) + at for at, n in enumerate(lengths)]
        step(gradients, 2, weights := ones(*lengths))
        for weight, gradient in zip(weights, gradients, strict=True):
            np.testing.assert_array_equal(weight, 1 - 2 * gradient)
    step(np.ones((3, 5), np.float32), 2, stacked := np.ones((3, 5), np.float32))
    assert (stacked == -1).all()


def test_wrong_lists_are_refused(step):
    (whole,) = ones(8)
    for gradients, weights, message in (
        (ones(2, 3), ones(2), "weights has 1 items, but gradients 2"),
        (ones(2, 3), ones(3, 2), r"n is 3 in weights\[0\], but 2 in gradients\[0\]"),
        ([], [], "gradients is empty"),
        (whole, ones(8), "gradients must be a list of arrays, not ndarray"),
        ([whole, np.ones(8)], ones(8, 8), r"gradients\[1\] is float64"),
        ([whole[::2]], ones(4), r"gradients\[0\] is not contiguous"),
        ([whole.reshape(2, 4)], ones(8), r"gradients\[0\] has the shape \(2, 4\)"),
        (ones(4, 4), [whole[:4], whole[3:7]], r"weights\[1\] and weights\[0\] overlap"),
        ([whole, whole[1:3]], [*ones(8), whole[5:7]], r"weights\[1\] and gradients\[0\] overlap"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            step(gradients, 1, weights)
    assert (whole == 1).all()
    step([whole, whole], 1, ones(8, 8))  # inputs may overlap


def test_torch_tensors_need_no_grad(step):
    torch = pytest.importorskip("torch")
    weights = [torch.nn.Parameter(torch.ones(n)) for n in (2, 5)]
    gradients = [torch.ones(2), torch.ones(5)]
    with pytest.raises(RuntimeError, match="has no gradient"):
        step(gradients, 1, weights)
    with torch.no_grad():
        step(gradients, 1, weights)
        torch.compile(lambda: step(gradients, 1, weights), backend="eager")()
    assert all((each == -1).all() and each._version == 2 for each in weights)


def test_verification_finds_faults_in_single_items(project):
    with_only(project, "step").edit("kernels/step.c", "lengths[item]", "lengths[0]")
    assert "verify:step/loop" in project.fail("targets=host")
    project.edit("kernels/step.c", "i < lengths[0]", "i <= lengths[item]")
    assert "verify:step/loop" in project.fail("targets=host")
    project.edit("configs/step.yaml", "list: n}\n  rate", "list: true}\n  rate")
    assert "n differs among the items of a list, so name it under `list`" in project.fail()


@needs_cxx
def test_items_must_be_alike_unless_a_size_is_listed(project):
    with_only(project, "total").write(
        "configs/total.yaml",
        (project / "configs/total.yaml").read_text() + "shapes: [{g: 3, n: 64}]\n",
    )
    project.run()
    project.run("tune")
    total = project.load().total
    np.testing.assert_array_equal(total(ones(4, 4, 4)), [3] * 4)
    with pytest.raises(ValueError, match=r"n is 5 in rows\[1\], but 4 in rows\[0\]"):
        total(ones(4, 5))
    with pytest.raises(ValueError, match="no variant takes the alignment of the items of rows"):
        total([*ones(4), ones(5)[0][1:]])


@needs_triton
def test_the_interpreter_checks_the_bounds_of_each_item(project):
    with_only(project, "grouped").edit(
        "kernels/grouped.py", "(rows < m) & (columns < n))", "columns < n)"
    )
    assert "past the end of c[" in project.fail()
