"""The checked contents of a config: a KernelSpec and its Implementations."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from kernmill_runtime.errors import ExpressionError
from kernmill_runtime.expressions import Expression, Scope
from kernmill_runtime.signature import Argument, Signature

from ..errors import BuildError
from .composites import Composite, Composites
from .targets import Target

if TYPE_CHECKING:
    from .captured import CapturedKernel

DEFAULT_TIMEOUT = 60.0

Value = bool | int | float | str
Types = Mapping[str, str]  # type variable -> dtype
Workload = Mapping[str, Any]  # sizes and scalars, which are numbers, and options
DataRule = Mapping[str, Any]  # some of "positive", "range", "generator" and "special"
ALL_INPUTS = "*"  # in place of an input's name, for the rule of a generator for all inputs
Bounds = Mapping[str, float]  # "rtol" and "atol"
Tolerance = Mapping[str, Any]  # the bounds of all float outputs, or bounds by output


def bounds_for(tolerance: Tolerance | None, output: str, is_float: bool) -> Bounds | None:
    """Integers are exact unless the tolerance names their output."""
    if tolerance and any(isinstance(each, Mapping) for each in tolerance.values()):
        return tolerance.get(output)
    return tolerance if is_float else None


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
class BackendOptions:
    """The values of a backend's own config keys.

    A backend subclasses this, and declares each key as a field with `config_key`. The properties
    below are all that the other stages may ask of these values.
    """

    @classmethod
    def of(cls, implementation: "Implementation") -> Self:
        options = implementation.backend_options
        assert isinstance(options, cls), f"{implementation.name} has no {cls.__name__}"
        return options

    @property
    def defined_names(self) -> tuple[str, ...]:
        """The names that these keys define, which a launch may pass in its `call`."""
        return ()

    @property
    def call_clauses(self) -> tuple[Clause, ...]:
        """The expressions in these keys that the runtime evaluates on a call."""
        return ()

    @property
    def composites(self) -> tuple[Composite, ...]:
        """The structs and enums in these keys."""
        return ()

    @property
    def uses_openmp(self) -> bool:
        """If so, verification also runs the binary with several numbers of threads."""
        return False

    @property
    def waived_checks(self) -> tuple[str, ...]:
        """The names of the checks that verification leaves out. Reports and bundles list them."""
        return ()

    def restrictions(self, implementation: str) -> list[str]:
        """Labels for the settings that limit where a variant runs, beyond its guards and target.

        A variant can serve as the fallback for another only if it has no further restriction.
        """
        return []


@dataclass(frozen=True)
class BackendTraits:
    """What reading and expanding a config need to know of a backend."""

    name: str
    target_kinds: tuple[str, ...]
    default_targets: tuple[str, ...] = ()  # if there are none, the config must list its targets
    options: type[BackendOptions] = BackendOptions  # declares the backend's own config keys
    geometry: tuple[str, ...] = ()  # which of grid, block, shared and cluster a launch takes
    has_hints: bool = False  # each variant is built twice: with alignment hints, and without
    binds_by_name: bool = False  # it takes `call` as a mapping; other backends get a list
    takes_composites: bool = False  # `call` may pass structs and enums
    has_one_source: bool = False
    takes_modules: bool = False  # `module` may replace `source`, and `autotune` the tunables
    only_targets: tuple[str, ...] = ()  # if it builds for only some targets of its kinds
    generates_source: bool = False  # an implementation's `source` then only names the result
    needs_accepted_variant: bool = False  # a kernel whose variants are all rejected is an error

    def builds(self, target: Target) -> bool:
        is_listed = not self.only_targets or target.name in self.only_targets
        return target.kind in self.target_kinds and is_listed


class LaunchSpec(NamedTuple):
    """One function that a call runs, with its arguments and, on a GPU, its geometry."""

    entry: str | None = None
    call: tuple[Clause, ...] | None = None
    grid: tuple[Clause, ...] = ()
    block: tuple[Clause, ...] = ()
    shared: Clause | None = None
    cluster: tuple[Clause, ...] = ()
    keywords: tuple[str, ...] = ()  # if `call` is by name, the parameter of each of its items
    constants: Mapping[str, Any] = MappingProxyType({})  # what its function's decorators give
    composites: Composites = ()  # which of the expressions in `call` are members of one argument
    cooperative: bool | None = None  # by default, only if the function synchronizes its grid

    @property
    def geometry(self) -> tuple[Clause, ...]:
        shared = (self.shared,) if self.shared else ()
        return (*self.grid, *self.block, *shared, *self.cluster)

    def with_arguments(
        self, arguments: Sequence[tuple[Composite | None, Sequence[Clause]]]
    ) -> Self:
        """`arguments` are as `by_argument` gives them."""
        composites = tuple(composite for composite, _ in arguments)
        call = tuple(clause for _, clauses in arguments for clause in clauses)
        return self._replace(call=call, composites=composites if any(composites) else ())

    def manifest_geometry(self) -> dict[str, Any]:
        return {
            "grid": [axis.expression.text for axis in self.grid],
            "block": [axis.expression.text for axis in self.block],
            "shared": self.shared.expression.text if self.shared else "0",
        }


class FunctionSource(NamedTuple):
    """Where the functions of an implementation's launches are."""

    path: str
    module: str | None
    entries: Sequence[tuple[str, bool]]  # each with whether the config names it


class Decorated(NamedTuple):
    """What a function and its decorators say about its parameters."""

    parameters: Sequence[str]
    with_defaults: Sequence[str]
    configs: Sequence[Mapping[str, Value]]  # those of its autotuner
    heuristics: Sequence[str]  # the names that they set


class Workspace(NamedTuple):
    tensor: Argument
    is_zeroed: bool
    place: str
    each: tuple[Clause, ...] = ()  # its row for each item of the kernel's lists


class Trim(NamedTuple):
    """Limits for shipping fewer of a tuned kernel's winners."""

    loss: float | None = None  # the fraction of speed that any tuned shape may lose
    size: float | None = None  # the bytes that its binaries may take


class Generated(NamedTuple):
    """The code that was generated from a formula."""

    source: str
    ops: str
    compiler_options: Mapping[str, Value]  # which the variant's tunables may override
    formula: str  # its canonical text


@dataclass(frozen=True)
class Implementation:
    name: str
    place: str
    backend: BackendTraits
    backend_options: BackendOptions
    sources: tuple[str, ...]  # like every path here, relative to the project
    source: str  # the first of them, except in the copies that `Variant.by_source` makes
    targets: tuple[str, ...]
    types: tuple[Types, ...] = ({},)
    options: tuple[Mapping[str, Value], ...] = ({},)  # each combination of those compiled in
    dynamic: tuple[str, ...] = ()  # the other options, which its function gets as parameters
    tunables: tuple[Mapping[str, tuple[Value, ...]], ...] = ({},)  # a union of products
    shapes: tuple[Workload, ...] = ()
    spread: tuple[Workload, ...] = ()  # more shapes, for tuning only
    constraints: tuple[Clause, ...] = ()
    guards: tuple[Clause, ...] = ()
    suits: tuple[Clause, ...] = ()  # like guards, but only about speed
    abbreviations: Mapping[str, Expression] = field(default_factory=dict)  # the names in `let`
    # The names whose values in `shapes` are compiled in, with the expression for each.
    specialize: Mapping[str, Clause] = field(default_factory=dict)
    launches: tuple[LaunchSpec, ...] = (LaunchSpec(),)
    workspace: tuple[Workspace, ...] = ()
    atomic: bool = False
    is_optional: bool = False  # it is left out where its compiler is missing
    hints: tuple[bool, ...] = (True, False)  # which forms it has, if its backend has hints
    label: str | None = None  # replaces all but the target in the id; for one choice of tunables
    module: str | None = None  # `source` then only names a file that imports it
    is_decorated: bool = False  # whether its functions may have `autotune` or `heuristics`
    has_derived_guards: bool = False  # from heuristics or pruning; they may leave it no call
    is_autotuned: bool = False  # its tunables are its function's autotune configs
    generated: Generated | None = None  # `source` then only names the rendered file

    @property
    def is_template(self) -> bool:
        return self.source.endswith(".j2") or bool(self.generated)

    @property
    def origin(self) -> str:
        """The file to edit."""
        return self.place.rpartition(":")[0] if self.generated or self.module else self.source

    @property
    def call_clauses(self) -> tuple[Clause, ...]:
        """The expressions that the runtime evaluates."""
        launched = (c for each in self.launches for c in (*(each.call or ()), *each.geometry))
        sizes = (Clause(size, w.place) for w in self.workspace for size in w.tensor.shape or ())
        rows = (clause for scratch in self.workspace for clause in scratch.each)
        conditions = *self.specialize.values(), *self.guards, *self.suits
        return (*conditions, *launched, *sizes, *rows, *self.backend_options.call_clauses)


@dataclass(frozen=True)
class KernelSpec:
    name: str
    path: str
    signature: Signature
    types: tuple[Types, ...]
    reference: tuple[str, ...]  # file and function, and then TORCH if it takes tensors
    implementations: tuple[Implementation, ...]
    data: Mapping[str, DataRule] = field(default_factory=dict)
    flops: Expression | None = None
    tolerance: Tolerance | None = None
    timeout: float = DEFAULT_TIMEOUT  # seconds for one verification run
    on_failure: str = "stop"
    peers: tuple[Peer, ...] = ()
    description: str | None = None
    remark: str | None = None  # a note about the config file, which a build prints
    build: str = "all"
    trim: Trim = Trim()  # noqa: RUF009
    temporary: Expression | None = None  # the elements of a formula's largest array
    captured: "CapturedKernel | None" = None  # set if `kernmill capture` wrote its config

    @functools.cached_property
    def listed_targets(self) -> frozenset[str]:
        return frozenset(name for each in self.implementations for name in each.targets)
