"""The keys, local paths and results of the actions that compile and link C."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...model.artifact import CompileResult
from .calls import WrapperCall
from .compiler_info import CompilerInfo
from .compilers import CompilerIdentity


class CompilerPaths(NamedTuple):
    compiler: CompilerInfo
    flags: Sequence[str]
    files: Mapping[str, bytes] = {}  # the plugins to load or the objects to link, by name


@dataclass(frozen=True)
class UnitKey:
    """What every compile of one source has in its key."""

    compiler: CompilerIdentity
    file_name: str
    include: Sequence[str]
    own_flags: Sequence[str]  # after the compiler's


@dataclass(frozen=True)
class CheckedUnitKey(UnitKey):
    """For a compile that also checks the generated calls against the source's prototypes."""

    calls: Sequence[WrapperCall]
    macros: Sequence[str]  # the names that the config defines


@dataclass(frozen=True)
class SingleSourceKey(CheckedUnitKey):
    system: str
    needs: Sequence[str]


@dataclass(frozen=True)
class ObjectKey(CheckedUnitKey):
    prelude: str  # the text before the source
    entries: str  # the text after it
    plugins: Sequence[str]  # their digests


class LinkKey(NamedTuple):
    compiler: CompilerIdentity
    objects: Sequence[tuple[str, str]]  # the name and digest of each
    embedded: Sequence[Sequence[str]]  # `CResult.embedded` of each object
    libraries: Sequence[str]
    system: str


@dataclass(frozen=True)
class CResult(CompileResult):
    guards: Sequence[str] = ()  # from the ranges of the function's parameter types
    needs: Sequence[str] = ()  # the instruction sets that a library uses
    embedded: Sequence[str] = ()  # the digests of files that only the link will read
