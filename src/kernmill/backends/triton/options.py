"""The tunables that are Triton's own compile and launch options. Runs in a worker."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from triton.backends.compiler import GPUTarget
from triton.compiler import make_backend

from ...errors import BuildError
from ...execute.action import CALL
from ...model.targets import Target

_BY_THE_TARGET = "`targets` decides it"
# The options that a config cannot set, and why.
_REFUSED = {
    "arch": _BY_THE_TARGET,
    "backend_name": _BY_THE_TARGET,
    "warp_size": _BY_THE_TARGET,
    "cluster_dims": "set num_ctas instead",
    "extern_libs": "the build could not tell when those files change",
    "ir_override": "the build could not tell when that file changes",
    "instrumentation_mode": "an instrumented kernel needs Triton's own launcher",
}
_LAUNCH_FEATURES = {
    "launch_cooperative_grid": "a cooperative launch",
    "launch_pdl": "programmatic dependent launch",
}


def gpu_target(target: Target) -> GPUTarget:
    if target.kind == "nvidia":
        return GPUTarget("cuda", int(target.name[3:].removesuffix("a")), target.warp_size)
    return GPUTarget("hip", target.name, target.warp_size)


def missing_feature(tunables: Mapping[str, Any], target: Target) -> str | None:
    """Why a variant with these tunables is rejected for this target, if it is."""
    if tunables.get("num_ctas", 1) != 1 and not target.has_clusters:
        return f"needs clusters (num_ctas), and {target.name} has none"
    available = {
        "launch_cooperative_grid": target.kind == "nvidia",
        "launch_pdl": target.has_clusters,  # both came with sm_90
    }
    for option, feature in _LAUNCH_FEATURES.items():
        if tunables.get(option) and not available[option]:
            return f"needs {feature} ({option}), which kernmill cannot do on {target.name}"
    return None


def compiler_options(
    tunables: Mapping[str, Any], parameters: Collection[str], target: Target
) -> dict[str, Any]:
    """The tunables that are options of this Triton. `parameters` are the function's own."""
    defaults = make_backend(gpu_target(target)).parse_options({"enable_fp_fusion": True})
    known = {each.name for each in dataclasses.fields(defaults)}
    for name in sorted(_REFUSED.keys() & tunables.keys() - {*parameters}):
        raise BuildError(f"{CALL}: Triton's option {name} cannot be set: {_REFUSED[name]}")
    chosen = {name: tunables[name] for name in sorted(known & tunables.keys() - _REFUSED.keys())}
    return {"enable_fp_fusion": True} | chosen
