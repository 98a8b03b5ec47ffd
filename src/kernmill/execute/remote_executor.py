"""What a build knows of the other machines that run its actions, and they of this one."""

from collections.abc import Mapping
from typing import NamedTuple

from ..cache.snapshot import States


class RemoteDevice(NamedTuple):
    """A model of CPU or GPU that at least one of those machines has."""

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
