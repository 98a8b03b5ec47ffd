"""What the build and its agents send each other. It travels as bytes, so Dask inspects nothing."""

import io
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from ...cache.result import Failure
from ...cache.snapshot import States
from ..protocol import ActionRequest, RaisedError, receive, send

T = TypeVar("T")

# Patterns of variable names, each with the matching variables that are set on the client.
Variables = Sequence[tuple[Sequence[str], Mapping[str, str]]]


class RemoteDevice(NamedTuple):
    """A model of CPU or GPU that at least one of the workers has."""

    identity: str
    model: str
    architecture: str
    provides: frozenset[str]
    driver: int | None = None  # only a GPU has one
    is_declared: bool = False  # as a Dask resource; only such a CPU is used for timing


class ClientEnvironment(NamedTuple):
    """What a local action would get from this machine, and so what a worker has to match."""

    code: Mapping[str, str]  # a digest for each of kernmill's packages and its backends'
    variables: Mapping[tuple[str, ...], Mapping[str, str]]  # those set, by the patterns watched
    toolchain: States  # the inputs of the queries about the action's tools


class AgentRequest(NamedTuple):
    """All paths are portable. The contents of the two lists of files follow the message."""

    build: str
    action: ActionRequest
    seconds: float
    variables: Variables
    tools: Sequence[str]
    start: int = 0  # the position in the FileSync log at which `synced` starts
    synced: Sequence[tuple[str, str]] = ()  # the path and kind of each project file
    built: Sequence[tuple[str, str]] = ()  # likewise for the files in the action's `folders`


class AgentReply(NamedTuple):
    """`read`, `probed` and `tools` give the state of each path on the worker."""

    outcome: Failure | Any = None  # a result is still JSON here
    read: Mapping[str, str] = {}
    probed: Mapping[str, str] = {}
    observed: Mapping[str, str] = {}
    tools: Mapping[str, str] = {}
    error: RaisedError | None = None
    trouble: str | None = None  # completes "the worker ...", if it can run no action
    should_retry: bool = False
    has_files: bool = True  # False if the project's files have to be sent from the start


def packed(message: AgentRequest | AgentReply, files: Mapping[str, bytes]) -> bytes:
    send(stream := io.BytesIO(), message, files)
    return zlib.compress(stream.getvalue(), 1)


def unpacked(content: bytes, kind: type[T]) -> tuple[T, dict[str, bytes]]:
    return receive(io.BytesIO(zlib.decompress(content)), kind)
