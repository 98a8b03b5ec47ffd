"""The actions that ask about a function's `autotune` and `heuristics`, with their types."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...execute.action import Job, Product
from ...model.spec import Decorated, FunctionSource, Value
from .arguments import Constexpr


class KnownArgument(NamedTuple):
    """A constant, a tensor, or else a number that the expression `text` gives on each call."""

    text: str
    constant: Constexpr | None = None
    dtype: str | None = None  # only tensors have this and the rest
    shape: Sequence[int | float | str] = ()  # numbers and expressions
    strides: Sequence[int | float | str] = ()
    block: Sequence[int] | None = None  # if it is passed as a descriptor
    is_zeroed: bool = False
    has_values: bool = False  # whether the caller gives them
    is_boolean: bool = False  # for a number


class Question(NamedTuple):
    """One launch of one variant."""

    launch: int
    arguments: Mapping[str, KnownArgument]
    tunables: Mapping[str, Value]
    config: Mapping[str, Value] | None  # the tunables, if they are one of its autotuner's configs
    heuristics: Sequence[str]  # those to run


class Decision(NamedTuple):
    constants: Mapping[str, Constexpr]
    conditions: Mapping[str, str]  # the booleans that depend on the call, as expressions
    numbers: Mapping[str, str]  # likewise
    is_kept: str  # "True", "False", or the condition on which pruning keeps its config


class DecoratorsKey(NamedTuple):
    Triton: str
    variables: Mapping[str, str]
    source: FunctionSource
    target: str
    questions: Sequence[Question]


def describe(job: Job[DecoratorsKey, None]) -> Product[Sequence[Decorated]]:
    from . import decorators

    return decorators.describe(job.key, job.sources[0])


def decide(job: Job[DecoratorsKey, None]) -> Product[Sequence[Decision]]:
    from . import decorators

    return decorators.decide(job.key, job.sources[0])
