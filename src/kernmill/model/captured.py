"""What the config of a captured Triton function adds to a KernelSpec and its Implementations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .spec import BackendOptions

Texts = Mapping[str, str]  # values by name, as `kernmill_runtime.serving.spelling` writes them

SPECIALIZATION = "specialization"  # the one option of a captured variant, which makes its flavor
FUNCTION_FILE = "function.txt"  # in a variant's folder: the source of what was compiled
VARIABLE_MARK = "$"  # starts the name of an environment variable among a variant's arguments


class CapturedFunction(NamedTuple):
    entry: str
    module: str | None = None  # None if the function is in the implementation's source
    folder: str | None = None  # the project's folder from which the module is imported


class Choice(NamedTuple):
    """One config of the autotuner, for one specialization. Variants are named by their labels."""

    label: str
    general: str | None  # the variant that takes the calls which the hints of `label` refuse
    config: Texts


class CapturedSpace(NamedTuple):
    """The variants of a captured kernel, as selection sees them."""

    lines: Sequence[Sequence[Choice]]  # for each specialization; the config that ran comes first
    is_pruned: bool  # whether the program may refuse a config for a call


class CapturedKernel(NamedTuple):
    function: CapturedFunction
    space: CapturedSpace


@dataclass(frozen=True)
class CapturedOptions(BackendOptions):
    """Each implementation of a captured kernel has one variant for each target."""

    function: CapturedFunction
    arguments: Texts  # all parameters, compiler options and variables
    # The launches that it is verified on have these arguments. For a general variant, they
    # include the arguments of the hinted variants whose place it takes.
    stands_for: Sequence[Texts]
    is_listed: bool  # False if it exists only as the general form of others
