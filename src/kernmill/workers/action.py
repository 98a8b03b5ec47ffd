"""An action as the scheduler describes it, and as the function that performs it sees it."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from ..errors import BuildError

# Stands for the rendered source in messages, since variants with equal sources share results.
SOURCE = "<source>"
CALL = "<call>"  # likewise for generated code that follows from the config
COMPILE_LOG = "compile.log"

_NOTHING: Mapping[str, Any] = MappingProxyType({})


class Action(NamedTuple):
    function: str  # "module:name" of a function from Job to Product
    parts: Mapping[str, Any]  # all that the result depends on, bar the files that it reports
    places: Mapping[str, Any] = _NOTHING  # where things are on this machine; not in the key
    tools: Sequence[str] = ()  # files whose digests are in `parts`, and which the action opens
    environment: Mapping[str, str] = _NOTHING  # what the worker must be started with
    activity: str = "the compiler"  # completes "... crashed" and "... timed out"
    runs_kernels: bool = False


class Job(NamedTuple):
    """The working folder is the project's root."""

    parts: Mapping[str, Any]
    places: Mapping[str, Any]
    scratch: str
    announce: Callable[[str, float], None]  # names what runs next, and gives it so many seconds


class Product(NamedTuple):
    facts: Mapping[str, Any]
    files: Mapping[str, bytes] = _NOTHING
    read: Sequence[str] = ()  # the result depends on their contents
    probed: Sequence[str] = ()  # the result depends on whether they exist

    @classmethod
    def failure(cls, error: BuildError, read: Sequence[str], probed: Sequence[str]) -> "Product":
        """For a failure that is sure to recur with these inputs. Any other is raised."""
        return cls({"failure": str(error), "log": error.log}, _NOTHING, read, probed)
