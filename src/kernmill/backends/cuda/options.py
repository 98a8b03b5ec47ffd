"""The config keys of the backend `cuda`."""

from dataclasses import dataclass

from ...config.backend_keys import config_key
from ...config.keys import BOOLEAN
from ..compiler_options import CompilerOptions
from ..descriptor_options import DescriptorOptions, DescriptorSpec, descriptors_key

COMPILERS = ("nvrtc", "nvcc")


@dataclass(frozen=True)
class CudaOptions(CompilerOptions, DescriptorOptions):
    descriptors: tuple[DescriptorSpec, ...] = descriptors_key(is_cuda=True)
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
