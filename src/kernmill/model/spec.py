"""What a config says, once it has been checked."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from kernmill_runtime.errors import ExpressionError
from kernmill_runtime.expressions import Expression, Scope
from kernmill_runtime.signature import Argument, Signature

from ..errors import BuildError
from .targets import Target

DEFAULT_TIMEOUT = 60.0

Value = bool | int | float | str
Types = Mapping[str, str]  # type variable -> dtype
Workload = Mapping[str, Any]  # sizes and scalars, which are numbers, and options
DataRule = Mapping[str, Any]  # some of "positive", "range", "generator" and "special"


class Clause(NamedTuple):
    """An expression, and the place in the config that errors about it point to."""

    expression: Expression
    place: str

    def __call__(self, scope: Scope) -> Any:
        try:
            return self.expression(scope)
        except ExpressionError as error:
            raise BuildError(f"{self.place}: {error}") from None


class Peer(NamedTuple):
    framework: str  # whose arrays it takes
    file: str | None
    function: str  # with no file, a dotted name such as numpy.matmul


@dataclass(frozen=True)
class BackendTraits:
    """What reading and expanding a config need to know of a backend."""

    name: str
    target_kinds: tuple[str, ...]
    default_targets: tuple[str, ...]  # empty if the config must list them
    keys: tuple[str, ...]  # the keys that it takes beyond those of every backend
    required_keys: tuple[str, ...] = ()
    has_hints: bool = False  # each variant is built with alignment hints, and without
    has_one_source: bool = False
    only_targets: tuple[str, ...] = ()  # if it builds not all of its kinds
    writes_its_source: bool = False  # an implementation's `source` then only names the result

    def builds(self, target: Target) -> bool:
        return target.kind in self.target_kinds and target.name in (
            self.only_targets or [target.name]
        )


class LaunchSpec(NamedTuple):
    entry: str | None
    call: tuple[Clause, ...] | None
    grid: tuple[Clause, ...]
    block: tuple[Clause, ...] = ()
    shared: Clause | None = None
    cluster: tuple[Clause, ...] = ()

    @property
    def clauses(self) -> tuple[Clause, ...]:
        shared = (self.shared,) if self.shared else ()
        return (*(self.call or ()), *self.grid, *self.block, *shared, *self.cluster)


class DescriptorSpec(NamedTuple):
    name: str
    tensor: str
    shape: tuple[Clause, ...]
    block: tuple[Clause, ...]
    swizzle: Clause | None  # it follows from the variant alone
    place: str
    varying: tuple[Clause, ...] = ()  # those sizes of the block that depend on the call
    windows: tuple[Clause, ...] = ()  # size, stride and padding, each for the height and the width


class Workspace(NamedTuple):
    tensor: Argument
    is_zeroed: bool
    place: str


class Trim(NamedTuple):
    """How far a tuned kernel's winners may be thinned out."""

    loss: float | None = None  # the share of speed that may go, on any tuned shape
    size: float | None = None  # the bytes that its binaries may take


class Generated(NamedTuple):
    """What a formula came to."""

    source: str
    ops: str
    compiler_options: Mapping[str, Value]  # which the variant's tunables may override


@dataclass(frozen=True)
class Implementation:
    name: str
    place: str
    backend: BackendTraits
    sources: tuple[str, ...]  # like every path here, relative to the project
    source: str  # the one at hand, which is the first except under `Variant.by_source`
    targets: tuple[str, ...]
    types: tuple[Types, ...]
    shapes: tuple[Workload, ...]
    tunables: tuple[Mapping[str, tuple[Value, ...]], ...]
    constraints: tuple[Clause, ...]
    guards: tuple[Clause, ...]
    entry: str | None  # these three, and block, shared and cluster, are the first launch's
    call: tuple[Clause, ...] | None
    grid: tuple[Clause, ...]
    flags: tuple[str, ...]
    include: tuple[str, ...]
    openmp: bool | Literal["auto"]
    atomic: bool
    block: tuple[Clause, ...] = ()
    shared: Clause | None = None
    cluster: tuple[Clause, ...] = ()
    descriptors: tuple[DescriptorSpec, ...] = ()
    suits: tuple[Clause, ...] = ()  # like guards, but only about speed
    abbreviations: Mapping[str, Expression] = field(default_factory=dict)  # `let`, written out
    starts_early: bool | None = None  # None leaves it to the kind of source
    compiler: str = "auto"
    is_optional: bool = False  # it is left out where its compiler is missing
    libraries: tuple[str, ...] = ()  # a path has a slash, and a name has none
    plugins: tuple[str, ...] = ()
    spread: tuple[Workload, ...] = ()  # more shapes, for tuning alone
    later_launches: tuple[LaunchSpec, ...] = ()
    workspace: tuple[Workspace, ...] = ()
    options: tuple[Mapping[str, Value], ...] = ({},)  # each combination of those compiled in
    dynamic: tuple[str, ...] = ()  # the other options, which its function gets as parameters
    label: str | None = None  # of one with a single choice of tunables: its id, but for the target
    rejection: str | None = None  # why it cannot be built for any target
    generated: Generated | None = None  # `source` then only names the rendered file

    @property
    def launches(self) -> tuple[LaunchSpec, ...]:
        first = LaunchSpec(self.entry, self.call, self.grid, self.block, self.shared, self.cluster)
        return (first, *self.later_launches)

    @property
    def is_template(self) -> bool:
        return self.source.endswith(".j2") or bool(self.generated)

    @property
    def origin(self) -> str:
        """The file to edit."""
        return self.place.rpartition(":")[0] if self.generated else self.source

    @property
    def call_clauses(self) -> tuple[Clause, ...]:
        """The expressions that the runtime evaluates."""
        launched = (c for each in self.launches for c in each.clauses)
        viewed = (
            size
            for each in self.descriptors
            for size in (*each.shape, *each.varying, *each.windows)
        )
        sizes = (Clause(size, w.place) for w in self.workspace for size in w.tensor.shape or ())
        return (*self.guards, *self.suits, *launched, *sizes, *viewed)


@dataclass(frozen=True)
class KernelSpec:
    name: str
    path: str
    signature: Signature
    types: tuple[Types, ...]
    reference: tuple[str, str]  # file and function
    data: Mapping[str, DataRule]
    flops: Expression | None
    tolerance: Mapping[str, float] | None
    timeout: float
    on_failure: str
    implementations: tuple[Implementation, ...]
    peers: tuple[Peer, ...] = ()
    description: str | None = None
    remark: str | None = None  # what a build says of the file
    build: str = "all"
    trim: Trim = Trim()  # noqa: RUF009
    temporary: Expression | None = None  # the elements of a formula's largest array

    @functools.cached_property
    def listed_targets(self) -> frozenset[str]:
        return frozenset(name for each in self.implementations for name in each.targets)
