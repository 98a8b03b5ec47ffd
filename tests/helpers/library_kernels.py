"""Adds the library's kernels to a project with fewer variants, so that they build sooner."""

import shutil

import yaml

from kernmill.commands import scaffold


def add_untuned(project, name, dtypes):
    scaffold.add(str(project.root), [name])
    shutil.rmtree(project / "configs/tuned", ignore_errors=True)
    config = yaml.safe_load((project / f"configs/{name}.yaml").read_text())
    for implementation in config["implementations"].values():
        if implementation["backend"] == "c":
            implementation["types"] = {"T": dtypes}
    project.write(f"configs/{name}.yaml", yaml.safe_dump(config, sort_keys=False))


def untuned_matmul(project, types=None, **changed):
    """The library's matmul with no records, and only its Triton kernel, for a @ b."""
    scaffold.add(str(project.root), ["matmul"])
    shutil.rmtree(project / "configs/tuned", ignore_errors=True)
    config = yaml.safe_load((project / "configs/matmul.yaml").read_text())
    tiled = config["implementations"]["tiled"]
    tiled |= {"tunables": tiled["tunables"] | changed, "types": types or tiled["types"]}
    tiled["constraints"] = "not (a_transposed or b_transposed) and T.size == 2"
    config["implementations"] = {"tiled": tiled}
    project.write("configs/matmul.yaml", yaml.safe_dump(config, sort_keys=False))
    return project
