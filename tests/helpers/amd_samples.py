"""Copies kernels of tests/projects/amd into a project."""

import shutil

from support import CHECKOUT

SAMPLES = CHECKOUT / "tests/projects/amd"


def take(project, name):
    shutil.copytree(SAMPLES / "kernels", project / "kernels", dirs_exist_ok=True)
    shutil.copy(SAMPLES / f"configs/{name}.yaml", project / "configs")
    if name == "saxpy":
        project.edit("configs/saxpy.yaml", "[gfx908, gfx90a, gfx942]", "gfx942")
        project.edit("configs/saxpy.yaml", "[64, 256]", "256")
    return project
