"""An action is one call of a function in a worker process, whose result can be cached.

The function's annotations are its whole contract. Given

    def assemble(job: Job[AssembleKey, Tools]) -> Product[Assembled]: ...

mypy checks that `Action(assemble, key, local_paths)` gets an AssembleKey and a Tools, and knows
that the result is an Assembled. The same annotations decode each of them from JSON.

The function must stand at the top level of its module, since a worker imports it by name. If it
needs a library that the build's process should not load, it imports that inside its body.
"""

import functools
import importlib
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from ..cache.result import Failure, failure_of, value_of
from ..cache.serialization import from_json
from ..errors import BuildError

# Stands for the rendered source in messages, since variants with equal sources share results.
SOURCE = "<source>"
CALL = "<call>"  # stands likewise for the code that is generated from the config
COMPILE_LOG = "compile.log"
HERE = "here"  # in `Action.devices`: the machine that runs the build
GPU_VARIABLE = "KERNMILL_WORKER_GPU"  # as `Action.gpu`, for all that a worker ever imports
CHANGED = "changed while in use"  # no input ever has this state, so such a result is not cached

Key = TypeVar("Key", covariant=True)
LocalPaths = TypeVar("LocalPaths", covariant=True)
Result = TypeVar("Result", covariant=True)
# For functions that take any action. With Any, mypy would not check one that is made in the call.
K = TypeVar("K")
L = TypeVar("L")
T = TypeVar("T")
Item = TypeVar("Item")
_EMPTY: Mapping[str, Any] = MappingProxyType({})


def source_mark(number: int) -> str:
    """What stands in messages for the source at this position in the config's list."""
    return f"<source {number}>" if number else SOURCE


def function_name(function: Callable[..., object]) -> str:
    return f"{function.__module__}:{function.__qualname__}"


def import_function(name: str) -> Any:
    """The inverse of `function_name`."""
    module, _, attribute = name.partition(":")
    return getattr(importlib.import_module(module), attribute)


@functools.cache
def annotated_types(function: Callable[..., object]) -> tuple[Any, ...]:
    """The type arguments of a function's parameter and result: key, local paths and result."""
    hints = typing.get_type_hints(function).values()
    return tuple(argument for hint in hints for argument in typing.get_args(hint))


class Job(NamedTuple, Generic[Key, LocalPaths]):
    """What an action's function is given. Its working folder is the project's root."""

    key: Key
    local_paths: LocalPaths
    sources: Sequence[str]
    scratch: str  # an empty folder
    announce: Callable[[str, float], None]  # names what runs next, and sets its timeout in seconds
    subactions: "Subactions | None" = None  # only a composite action has them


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


class Product(NamedTuple, Generic[Result]):
    """What an action's function returns: its result, its files, and the inputs that it used."""

    outcome: Result | Failure
    files: Mapping[str, bytes] = _EMPTY
    read: Sequence[str] = ()  # the result depends on the contents of these files
    probed: Sequence[str] = ()  # the result depends on whether these paths exist
    observed: Mapping[str, str] = _EMPTY  # other inputs, such as variables, with their states

    @property
    def failure(self) -> Failure | None:
        return failure_of(self.outcome)

    @property
    def value(self) -> Result:
        """Raises BuildError if the action has failed."""
        return value_of(self.outcome)


def failed(
    error: BuildError,
    read: Sequence[str],
    probed: Sequence[str],
    observed: Mapping[str, str] = _EMPTY,
) -> Product[Any]:
    """For an error that is sure to recur with these inputs. A function raises any other."""
    return Product(Failure(str(error), error.log), _EMPTY, read, probed, observed)


class Action(NamedTuple, Generic[Key, LocalPaths, Result]):
    function: Callable[[Job[Key, LocalPaths]], Product[Result]]
    key: Key  # all that the result depends on, besides the source and the inputs that it reports
    local_paths: LocalPaths  # where things are on this machine; not in the cache key
    tools: Sequence[str] = ()  # files whose digests are in `key`, and which the action opens
    environment: Mapping[str, str] = _EMPTY  # the variables that the worker is started with
    activity: str = "the compiler"  # completes "... crashed" and "... timed out"
    runs_kernels: bool = False
    source_digest: str = ""  # stands for `sources` in the cache key
    sources: Sequence[str] = ()  # the texts, which a build renders only on a cache miss
    is_composite: bool = False  # its function runs in the build's process, and starts subactions
    is_final: Callable[[Result], bool] | None = None  # a result that it refuses is not cached
    affinity: str = ""  # actions with the same one save work if one worker runs them
    gpu: str = ""  # the target that its Python is told of; it gets no worker that knows another
    # The rest matters only on a cluster.
    folders: Sequence[str] = ()  # the folders under generated/ whose files it opens
    devices: Sequence[str] = ()  # the identities of those that may run it; empty for any
    is_timed: bool = False

    def compose(self, subactions: "Subactions") -> Product[Result]:
        """Runs a composite action. It has no scratch folder and no timeout of its own."""
        job = Job(self.key, self.local_paths, self.sources, "", lambda *_: None, subactions)
        return self.function(job)

    def may_cache(self, outcome: Result | Failure) -> bool:
        return isinstance(outcome, Failure) or self.is_final is None or self.is_final(outcome)

    def decode(self, outcome: Any) -> Result | Failure:
        """Turns the JSON from a worker or from the store into the function's result type."""
        if isinstance(outcome, Failure):
            return outcome
        decoded: Result = from_json(annotated_types(self.function)[2], outcome)
        return decoded


AnyAction = Action[Any, Any, Any]


class Subactions(Protocol):
    """Runs the subactions of a composite action. Their inputs count as the composite's too."""

    def run(self, action: Action[K, L, T]) -> Product[T]:
        """Returns a failure that is sure to recur, and raises any other."""

    def map(self, function: Callable[[Item], T], items: Sequence[Item]) -> list[T]:
        """Calls the function for each item, on all cores."""
