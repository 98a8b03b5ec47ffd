"""The generated program of a variant in a build."""

from ...builder.variant import VariantBuild
from ..backend import IgemmBackend
from ..generator.program import ConvProgram


def backend_of(variant: VariantBuild) -> IgemmBackend:
    assert isinstance(variant.backend, IgemmBackend)
    return variant.backend


def program_for(variant: VariantBuild) -> ConvProgram | str:
    """The generated program, or the reason why the variant is rejected."""
    return backend_of(variant).program(variant.variant)
