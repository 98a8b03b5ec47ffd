"""A compiled variant."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from kernmill_runtime.errors import KernmillError
from kernmill_runtime.signature import type_names

from ..variants import Variant
from .interface import Calling, Facts


class Artifact(NamedTuple):
    variant: Variant
    binary_path: str  # relative to the project
    binary_digest: str
    facts: Facts
    calling: Calling

    def launch_entry(self) -> dict[str, Any]:
        """The part of a manifest entry that decides which calls it gets, and how."""
        implementation = self.variant.implementation
        guards = [guard.expression.text for guard in implementation.guards]
        return {
            "types": dict(self.variant.types),
            "needs": list(self.calling.needs),
            "constants": self.variant.constants(implementation.call_clauses),
            "guards": [*guards, *self.calling.guards],
            "zeros": sorted({s for shape in implementation.shapes for s in self._zeros(shape)}),
            "launches": list(self.calling.launches),
        }

    def _zeros(self, shape: Mapping[str, float]) -> set[str]:
        signature = self.variant.kernel.signature
        defaults = {a.name: a.default for a in signature.scalars if a.default is not None}
        scope = type_names(self.variant.types) | defaults | dict(shape)
        try:
            signature.complete(scope)
        except KernmillError:  # the shape leaves a scalar open
            return {name for name in signature.free_sizes if shape[name] == 0}
        return signature.zero_sizes(scope)
