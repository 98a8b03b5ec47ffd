"""Builds the C library of a bundle."""

from temp_project import Project


def library_of(bundle, folder, name="mine", **variables):
    project = Project(folder / "wrapping", folder / "its store")
    project.run(
        "clib", f"name={name}", f"bundle={bundle}", env={"CFLAGS": "-Wall -Werror"} | variables
    )
    return project / f"generated/clib/lib/lib{name}.so"
