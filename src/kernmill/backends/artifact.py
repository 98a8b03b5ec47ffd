"""A compiled variant."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from kernmill_runtime.errors import KernmillError
from kernmill_runtime.signature import type_names

from ..model.flavors import for_shape
from ..model.spec import Workload
from ..model.variants import Variant
from .compiled import CompileResult, LaunchEntry
from .interface import Calling


class Artifact(NamedTuple):
    variant: Variant
    binary_path: str  # relative to the project
    binary_digest: str
    compiled: CompileResult
    calling: Calling
    digests: Mapping[str, str] = MappingProxyType({})  # of all its files, by name

    def launches(self, *kinds: str) -> list[dict[str, Any]]:
        """With those files that are of these kinds, as paths in the variant's folder."""
        launches = [dict(launch) for launch in self.calling.launches]
        for launch, files in zip(launches, self.calling.files, strict=False):
            for kind in files.keys() & kinds:
                launch[kind] = {"path": files[kind], "sha256": self.digests[files[kind]]}
        return launches

    def _workspace(self) -> list[dict[str, Any]]:
        return [
            {
                "name": tensor.name,
                "type": tensor.dtype(self.variant.types).name,
                "shape": [size.text for size in tensor.shape or ()],
                "zeroed": is_zeroed,
            }
            for tensor, is_zeroed, _ in self.variant.implementation.workspace
        ]

    def launch_entry(self) -> LaunchEntry:
        implementation = self.variant.implementation
        guards = [guard.expression.text for guard in implementation.guards]
        suits = [condition.expression.text for condition in implementation.suits]
        shapes = self.variant.own(implementation.shapes)
        entry: LaunchEntry = {
            "types": dict(self.variant.types),
            "options": dict(self.variant.options),
            "needs": list(self.calling.needs),
            "constants": self.variant.constants(implementation.call_clauses),
            "guards": [*guards, *self.calling.guards],
            "zeros": sorted({size for shape in shapes for size in self._zeros(shape)}),
            "launches": self.launches("binary"),
            "workspace": self._workspace(),
        }
        if suits:
            entry["suits"] = suits
        return entry

    def _zeros(self, shape: Workload) -> set[str]:
        signature = for_shape(self.variant.signature, shape)
        defaults = {a.name: a.default for a in signature.scalars if a.default is not None}
        scope = type_names(self.variant.types) | defaults | dict(shape)
        try:
            signature.complete(scope)
        except KernmillError:  # the shape leaves a scalar open
            return {name for name in signature.free_sizes if shape[name] == 0}
        return signature.zero_sizes(scope)
