"""What the cache keeps of an action that has run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from ..errors import BuildError
from .serialization import from_json

T = TypeVar("T")
Result = TypeVar("Result", covariant=True)


@dataclass(frozen=True)
class Failure:
    """An error that is sure to recur with the same inputs, and so may be cached."""

    message: str
    log: str = ""
    code: int | None = None  # tells the caller which part failed, in terms that the action defines


def failure_of(outcome: object) -> Failure | None:
    return outcome if isinstance(outcome, Failure) else None


def value_of(outcome: T | Failure) -> T:
    if isinstance(outcome, Failure):
        raise BuildError(outcome.message, outcome.log)
    return outcome


class ActionResult(NamedTuple, Generic[Result]):
    """The result of an action, for one state of the inputs that it turned out to use."""

    inputs: str  # the digest of a blob with those states; empty if one changed while it ran
    outputs: Mapping[str, str]  # the digest of each file, by name
    outcome: Result | Failure  # the store returns a result as JSON, which the runner decodes
    subactions: Sequence[str] = ()  # their cache keys, if the action is a composite

    @staticmethod
    def from_json(data: Any) -> "ActionResult[Any]":
        inputs, outputs, outcome, subactions = data
        failure_or_json: Any = Failure | Any
        outcome = from_json(failure_or_json, outcome)
        return ActionResult(inputs, dict(outputs), outcome, tuple(subactions))

    @property
    def failure(self) -> Failure | None:
        return failure_of(self.outcome)

    @property
    def value(self) -> Result:
        """Raises BuildError if the action has failed."""
        return value_of(self.outcome)
