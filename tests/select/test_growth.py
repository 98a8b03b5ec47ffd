"""What keeps builds quick with many shapes and many variants gives the plain results."""

import json
import random

import pytest

from kernmill.records.record import shape_text
from kernmill.select.nearest import NearestShapes, distance


def test_the_nearest_shape_is_the_first_that_a_full_search_finds():
    rng = random.Random(0)

    def draw():
        sizes = {name: 2 ** rng.randrange(8) - 1 for name in "kmn" if rng.random() < 0.95}
        return sizes | {"act": rng.choice(["none", "relu"])}

    shapes = {shape_text(each): each for each in (draw() for _ in range(200))}
    tree = NearestShapes(shapes, ["act", "k", "m", "n"])
    for shape in (draw() for _ in range(100)):
        assert tree.nearest(shape) == min(shapes, key=lambda text: distance(shape, shapes[text]))


@pytest.mark.slow
def test_expand_opens_no_new_variant_and_keeps_the_built_ones(project):
    project.kernel(keys="tunables: {unused: [1, 2]}")
    project.run()
    project.edit("configs/double.yaml", "[1, 2]", str(list(range(2, 2002))))
    project.run("expand")
    listed = json.loads((project / "generated/double/variants.json").read_text())["variants"]
    assert len(listed) == 2000
    assert [row["tunables"]["unused"] for row in project.report()] == [2]
    assert len(list((project / "generated/double").iterdir())) == 2
    project.edit("configs/double.yaml", str(list(range(2, 2002))), "[2, 3]")
    project.run("expand")
    project.run()
    assert [row["status"] for row in project.report()] == ["ok", "ok"]
