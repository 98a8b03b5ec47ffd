"""What a verification on samples is given. The build's process imports this, so it has no NumPy."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...model.captured import Texts
from ...model.memory_use import MemoryUse
from ...samples.index import SampleUse


class CapturedBinary(NamedTuple):
    """One compiled specialization of a captured function."""

    digest: str
    arguments: Texts
    launch: Mapping[str, Any]  # as in the manifest
    needs: Sequence[str]
    memory: MemoryUse


class SampleSet(NamedTuple):
    binary: CapturedBinary
    cases: Sequence[SampleUse]
    is_general: bool  # if so, it also runs with misaligned pointers


class Baseline(NamedTuple):
    """The config that the program ran on a sample."""

    binary: CapturedBinary
    content: bytes
