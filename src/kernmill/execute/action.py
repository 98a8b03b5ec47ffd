"""An action as the scheduler describes it, and as the function that performs it sees it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol, TypeVar

from ..errors import BuildError

# Stands for the rendered source in messages, since variants with equal sources share results.
SOURCE = "<source>"
CALL = "<call>"  # likewise for generated code that follows from the config
COMPILE_LOG = "compile.log"
HERE = "here"  # a device of the machine that runs the build
CHANGED = "changed while in use"  # no observation has this state, so such a result is not kept

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
_NOTHING: Mapping[str, Any] = MappingProxyType({})


def source_mark(number: int) -> str:
    """What stands in messages for the source at this place in the config's list."""
    return f"<source {number}>" if number else SOURCE


class Action(NamedTuple):
    function: str  # "module:name" of a function from Job to Product
    parts: Mapping[str, Any]  # all that the result depends on, bar the files that it reports
    places: Mapping[str, Any] = _NOTHING  # where things are on this machine; not in the key
    tools: Sequence[str] = ()  # files whose digests are in `parts`, and which the action opens
    environment: Mapping[str, str] = _NOTHING  # what the worker must be started with
    activity: str = "the compiler"  # completes "... crashed" and "... timed out"
    runs_kernels: bool = False
    # For an action that is made of others: runs in the build's process, in place of `function`.
    conduct: "Callable[[Action, Subactions], Product] | None" = None
    # For a cluster:
    folders: Sequence[str] = ()  # under generated/, whose files it opens
    devices: Sequence[
        str
    ] = ()  # the identities of those that may run it, or HERE; else any will do
    is_timed: bool = False


class Job(NamedTuple):
    """The working folder is the project's root."""

    parts: Mapping[str, Any]
    places: Mapping[str, Any]
    scratch: str
    announce: Callable[[str, float], None]  # names what runs next, and gives it so many seconds


class ActionInputs(NamedTuple):
    """The last three fields of a Product."""

    read: Sequence[str]
    probed: Sequence[str]
    observed: Mapping[str, str]

    @classmethod
    def joined(cls, several: Iterable["ActionInputs"]) -> "ActionInputs":
        read, probed, observed = list[str](), list[str](), dict[str, str]()
        for each in several:
            read += each.read
            probed += each.probed
            for name, state in each.observed.items():
                observed[name] = state if observed.get(name, state) == state else CHANGED
        return cls(read, probed, observed)


class Product(NamedTuple):
    facts: Mapping[str, Any]
    files: Mapping[str, bytes] = _NOTHING
    read: Sequence[str] = ()  # the result depends on their contents
    probed: Sequence[str] = ()  # the result depends on whether they exist
    observed: Mapping[str, str] = _NOTHING  # and on these observations, with the states that it met

    @classmethod
    def failure(
        cls,
        error: BuildError,
        read: Sequence[str],
        probed: Sequence[str],
        observed: Mapping[str, str] = _NOTHING,
    ) -> "Product":
        """For a failure that is sure to recur with these inputs. Any other is raised."""
        return cls({"failure": str(error), "log": error.log}, _NOTHING, read, probed, observed)


class Subactions(Protocol):
    """Runs the pieces of one action. Each is stored, and all that it read counts for the whole."""

    def run(self, action: Action) -> Product:
        """A lasting failure is a product with the fact `failure`. Any other is raised."""

    def map(self, function: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
        """On all cores."""
