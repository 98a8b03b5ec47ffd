"""Keys that make a failed variant pass, where only its author knows whether they are justified."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from kernmill_runtime.signature import Signature

from ..model.spec import bounds_for
from .action import Verification

_MARGIN = 1.5


def _round_up(number: float) -> float:
    """To one significant digit."""
    exponent = math.floor(math.log10(number))
    return float(f"{math.ceil(number / 10**exponent)}e{exponent}")


def _flow(value: Any) -> str:
    """YAML on one line."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_flow(each)}" for key, each in value.items()) + "}"
    return f"{value:g}"


class Remedy(NamedTuple):
    without_special: tuple[str, ...] = ()  # inputs that get `special: false`
    tolerance: Mapping[str, float] = {}  # by output: the error relative to 1 + |wanted|

    def applied(self, settings: Verification) -> Verification:
        data = {**settings.data, **{name: {} for name in self.without_special}}
        if not self.tolerance:
            return replace(settings, data=data)
        tolerance: dict[str, Any] = {}
        for output in Signature.from_json(settings.signature).written:
            name, is_float = output.name, output.dtype(settings.launch["types"]).is_float
            if bounds := bounds_for(settings.tolerance, name, is_float):
                tolerance[name] = bounds
            if (error := self.tolerance.get(name)) and is_float:
                bound = _round_up(_MARGIN * max(error, *(bounds or {"atol": 0}).values()))
                tolerance[name] = {"rtol": bound, "atol": bound}
            elif error:
                tolerance[name] = {"rtol": 0, "atol": error}
        return replace(settings, data=data, tolerance=tolerance)


def describe_keys(before: Verification, after: Verification) -> str:
    """The lines that turn one config into the other."""
    lines = []
    if names := [name for name in after.data if name not in before.data]:
        rules = ", ".join(f"{name}: {{special: false}}" for name in names)
        place = "add under `data`: " + rules if before.data else f"add `data: {{{rules}}}`"
        lines.append(f"if the kernel never gets NaN or infinities, {place}")
    if after.tolerance != before.tolerance:
        verb = "change the key to" if before.tolerance else "add"
        key = f"`tolerance: {_flow(after.tolerance)}`"
        lines.append(f"if the kernel is meant to be this inexact, {verb} {key}")
    return "\n".join(lines)
