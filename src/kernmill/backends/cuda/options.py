"""The config keys of the backend `cuda`."""

from dataclasses import dataclass

from ...config.backend_keys import config_key
from ...config.keys import BOOLEAN, VALUE, by_name
from ...model.composites import Composite
from ...model.spec import Clause
from ..compiler_options import CompilerOptions
from ..descriptor_options import DescriptorOptions, DescriptorSpec, descriptors_key
from .constants import ConstantSpec, read_constants

COMPILERS = ("nvrtc", "nvcc")


@dataclass(frozen=True)
class CudaOptions(CompilerOptions, DescriptorOptions):
    descriptors: tuple[DescriptorSpec, ...] = descriptors_key(is_cuda=True)
    constants: tuple[ConstantSpec, ...] = config_key(
        "For each `__constant__` variable that a call fills: an input tensor, an expression, or "
        "its members as a list or a mapping.",
        by_name({"type": [*VALUE["type"], "array", "object"]}),
        read_constants,
        default=(),
    )
    compiler: str = config_key(
        "What compiles CUDA.",
        {"enum": ["auto", *COMPILERS]},
        lambda node, scope: node.choice("auto", *COMPILERS),
        default="auto",
    )
    starts_early: bool | None = config_key(
        "Programmatic dependent launch: a function that waits for earlier launches may start "
        "before they end.",
        BOOLEAN,
        lambda node, scope: node.boolean(),
        default=None,  # true for templates, and false for plain sources
    )

    @property
    def call_clauses(self) -> tuple[Clause, ...]:
        return (*super().call_clauses, *(c for each in self.constants for c in each.clauses))

    @property
    def composites(self) -> tuple[Composite, ...]:
        return tuple(each.composite for each in self.constants)

    def restrictions(self, implementation: str) -> list[str]:
        """A variable holds only so many elements."""
        own = [f"the constants of {implementation}"] if self.constants else []
        return super().restrictions(implementation) + own
