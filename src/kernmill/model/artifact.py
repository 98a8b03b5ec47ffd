"""A compiled variant: its binary, what the compile found out, and how the runtime calls it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple, NotRequired, TypedDict

from kernmill_runtime.errors import KernmillError
from kernmill_runtime.signature import type_names

from .empty_calls import empty_calls
from .flavors import for_shape
from .memory_use import MemoryUse
from .source import SourceCode
from .spec import Workload
from .strides import has_strided, implied_guards
from .variants import Variant

Resources = Mapping[str, float]  # what a launch uses, by the names that report.json shows
# In guards, the limit on the elements that 32-bit indices may cover. It is 2 ** 24 less than
# 2 ** 31, since the last block's indices, `cdiv` and a loop's counter all go past the end.
INDEX_LIMIT = "127 * 2 ** 24"


@dataclass(frozen=True, kw_only=True)
class CompileResult:
    """What every compile action returns. A backend adds its own fields in a subclass."""

    rejected: str | None = None  # why the variant does not fit its target; completes "it ..."
    resources: Sequence[Resources] = ()  # for each launch
    compiler: str | None = None  # which one was used, if the backend has several
    memory_use: MemoryUse | None = None  # for a captured function, whose config does not say it
    reached_code: Sequence[str] = ()  # the Python that was compiled, if its files have much else


class LaunchEntry(TypedDict):
    """The fields of a manifest's variant that decide which calls it gets, and how it runs them.

    It stays a dictionary, because tuning records hold a digest of this very JSON.
    """

    types: Mapping[str, str]
    options: Mapping[str, Any]
    needs: Sequence[str]
    constants: Mapping[str, Any]
    guards: Sequence[str]
    zeros: Sequence[str]
    launches: Sequence[Mapping[str, Any]]
    workspace: Sequence[Mapping[str, Any]]
    suits: NotRequired[Sequence[str]]
    fills: NotRequired[Sequence[Mapping[str, Any]]]


class CallSpec(NamedTuple):
    """How the runtime calls a binary, in the manifest's terms."""

    needs: Sequence[str]  # what the device must provide, such as sm_90 or avx512f
    guards: Sequence[str]  # conditions on a call, in addition to the config's own
    launches: Sequence[Mapping[str, Any]]
    # For each launch, the file names of its `ptx`, and of its `binary` if that is not the first.
    files: Sequence[Mapping[str, str]] = ()
    # The oldest CUDA version whose driver loads its `binary`, and the same for its `ptx`.
    cuda: Mapping[str, str] | None = None
    # Those of `guards` that are known before compiling, and so when fallbacks are chosen.
    static_guards: Collection[str] = ()
    fills: Sequence[Mapping[str, Any]] = ()  # the `__constant__` variables that a call writes
    # For a captured function: its `fingerprint` and that one's `parts`, and its `arguments`.
    captured: Mapping[str, Any] | None = None


class Artifact(NamedTuple):
    variant: Variant
    binary_path: str  # relative to the project
    binary_digest: str
    compiled: CompileResult
    call_spec: CallSpec
    digests: Mapping[str, str] = MappingProxyType({})  # of all its files, by name
    code: SourceCode = SourceCode()

    def launches(self, *kinds: str) -> list[dict[str, Any]]:
        """The manifest's launches, with their files of these kinds (`binary`, `ptx`) added."""
        launches = [dict(launch) for launch in self.call_spec.launches]
        for launch, files in zip(launches, self.call_spec.files, strict=False):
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
                **({"each": [clause.expression.text for clause in each]} if each else {}),
            }
            for tensor, is_zeroed, _, each in self.variant.implementation.workspace
        ]

    def _launched_texts(self) -> Iterator[str]:
        for fill in self.call_spec.fills:
            yield from (text for text, _ in fill.get("parameters", ()))
        for launch in self.call_spec.launches:
            yield from (text for text, kind in launch["parameters"] if kind != "descriptor")
            for descriptor in launch.get("descriptors", {}).values():
                yield from (*descriptor["shape"], *descriptor.get("strides", ()))
            for axes in ("grid", "block", "cluster"):
                yield from launch.get(axes, ())

    def launch_entry(self) -> LaunchEntry:
        implementation = self.variant.implementation
        guards = [guard.expression.text for guard in self.variant.guards]
        guards += self.call_spec.guards
        if has_strided(signature := self.variant.kernel.signature):
            guards[:0] = implied_guards(signature, [*self._launched_texts()], guards)
        suits = [condition.expression.text for condition in implementation.suits]
        zeros = self.listed_zeros().union(empty_calls(self.variant, guards))
        entry: LaunchEntry = {
            "types": dict(self.variant.types),
            "options": dict(self.variant.options),
            "needs": list(self.call_spec.needs),
            "constants": self.variant.constants(implementation.call_clauses),
            "guards": guards,
            "zeros": sorted(zeros),
            "launches": self.launches("binary"),
            "workspace": self._workspace(),
        }
        if suits:
            entry["suits"] = suits
        if self.call_spec.fills:
            entry["fills"] = self.call_spec.fills
        return entry

    def listed_zeros(self) -> set[str]:
        """The axes that are empty in one of the config's shapes."""
        shapes = self.variant.applicable_shapes(self.variant.implementation.shapes)
        return {size for shape in shapes for size in self._zeros(shape)}

    def _zeros(self, shape: Workload) -> set[str]:
        signature = for_shape(self.variant.signature, shape)
        defaults = {a.name: a.default for a in signature.scalars if a.default is not None}
        scope = type_names(self.variant.types) | defaults | dict(shape)
        try:
            signature.complete(scope)
        except KernmillError:  # the shape leaves a scalar open
            return {name for name in signature.free_sizes if shape[name] == 0}
        return signature.zero_sizes(scope)
