"""Launches a captured binary on a GPU with a sample's arguments, through the runtime's own plan."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernmill_runtime.device import Device
from kernmill_runtime.expressions import Layout
from kernmill_runtime.variant import Plan, VariantScope

from ...samples.sample import Argument, Descriptor, Pointer, Scalar
from ..variant_under_test import load_variant
from .action import CapturedBinary


def _values_by_path(arguments: Mapping[str, Argument], addresses: Sequence[int]) -> dict[str, Any]:
    """Everything that a launch's parameters can name, such as `x`, `d.base` or `d.shape.0`."""
    values: dict[str, Any] = {}
    for name, argument in arguments.items():
        match argument:
            case Scalar(value):
                values[name] = value
            case Pointer(buffer, offset):
                values[name] = addresses[buffer] + offset
            case Descriptor(base, shape, strides, _, padding):
                values[f"{name}.base"] = addresses[base.buffer] + base.offset
                values[f"{name}.padding"] = padding == "nan"
                values |= {f"{name}.shape.{axis}": size for axis, size in enumerate(shape)}
                values |= {f"{name}.strides.{axis}": step for axis, step in enumerate(strides)}
    return values


class PreparedLaunch(NamedTuple):
    plan: Plan  # its `workspace` is the scratch memory that `run` needs
    values: Mapping[str, Any]

    def run(self, device: Device, workspace: Mapping[str, int]) -> None:
        """Call it inside `device.current()`."""
        self.plan.run(device, {**self.values, **workspace}, 0)


class LoadedBinary:
    def __init__(self, binary: CapturedBinary, path: str) -> None:
        self.binary = binary
        entry = {"types": {}, "options": {}, "needs": binary.needs, "constants": {}}
        self._variant = load_variant({**entry, "workspace": []}, path, binary.digest)

    def prepare(
        self,
        device: Device,
        arguments: Mapping[str, Argument],
        grid: Sequence[int],
        addresses: Sequence[int],
    ) -> PreparedLaunch:
        """`addresses` are those of the sample's buffers."""
        launch, values = self.binary.launch, _values_by_path(arguments, addresses)
        descriptors = {
            name: each | {key: [values[text] for text in each[key]] for key in ("shape", "strides")}
            for name, each in launch.get("descriptors", {}).items()
        }
        blocks = grid[0] * int(launch.get("cluster", [1])[0])
        own = {**launch, "grid": [blocks, *grid[1:]], "descriptors": descriptors}
        self._variant.entry = entry = {**self._variant.entry, "launches": [own]}
        tensors = [each["tensor"] for each in descriptors.values()]
        for text, kind in launch["parameters"]:
            if kind == "pointer":
                tensors.append(text)
            elif kind == "float32":  # one that is too large becomes infinite, as under the JIT
                with np.errstate(over="ignore"):
                    values[text] = float(np.float32(values[text]))
        scope = VariantScope(entry, dict.fromkeys(tensors, Layout(())), {})
        plan = Plan(self._variant, scope, values)
        plan.load(device, as_ptx=False)
        return PreparedLaunch(plan, values)
