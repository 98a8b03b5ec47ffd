"""Turns an implementation with no source into a generated one for each flavor and tuning.

The tunings are the scheduler's proposals, overridden by the config's `tunables`.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from kernmill_runtime.expressions import parse
from kernmill_runtime.signature import Argument

from ...backends.c.options import COptions
from ...config.document import YamlNode
from ...config.keys import FORMULA_TUNABLES
from ...errors import suggestion
from ...model.combinations import Combination, check_space, combinations
from ...model.project import KERNELS
from ...model.spec import (
    Clause,
    Generated,
    Implementation,
    KernelSpec,
    LaunchSpec,
    Value,
    Workspace,
)
from ...model.targets import find_target
from ...model.variants import as_symbol
from ..implementation import implementation
from ..lowering.schedules import SWITCHES, LoopScheduler
from ..lowering.tilings import Proposal, Tuning
from ..ops import Loop, Program, Tensor
from .graphs import Graphs

_MAX_LANES = 1 << 16
_TILE_TUNABLES = frozenset(["BM", "BN", "WIDTH", "DEPTH", "ROWS", "COLUMNS", "HOLD", "num_warps"])
_C_STACK_LIMITS = {"BM": 64, "BN": 256, "LANES": 1024, "ROWS": 1024, "WIDTH": 8192}
_TRITON_OPTIONS = ("num_warps", "num_stages", "maxnreg", "waves_per_eu", "enable_fp_fusion")
MAX_TUNINGS = 1024  # of an implementation, over all of its flavors
_RENDERER_OPTIONS = {"WIDE": "is_wide", "SHALLOW": "is_shallow"}
_SUFFIXES = {"c": "c", "triton": "py"}


def _check_values(backend: str, name: str, values: Sequence[Value], node: YamlNode) -> None:
    if backend == "triton" and name in _TRITON_OPTIONS:
        return
    if name not in FORMULA_TUNABLES[backend]:
        hint = suggestion(name, FORMULA_TUNABLES[backend])
        raise node.error(f"a formula has no tunable {name} in {backend}{hint}")
    most = _MAX_LANES if backend == "triton" else _C_STACK_LIMITS.get(name, _MAX_LANES)
    allowed: Sequence[int] = range(1, most + 1)
    wanted = f"a whole number from 1 to {most:,}"
    if name in SWITCHES:
        allowed, wanted = SWITCHES[name], " or ".join(map(str, SWITCHES[name]))
    elif name != "CHUNK" and (backend == "triton" or name == "LANES"):
        allowed = [1 << n for n in range(most.bit_length())]
        wanted = f"a power of two up to {most:,}"
    if wrong := [value for value in values if type(value) is not int or value not in allowed]:
        raise node.error(f"{name} is {wanted}, not {wrong[0]}")


def _check_tunables(spec: KernelSpec, declared: Implementation, node: YamlNode) -> None:
    for name, values in itertools.chain(*(group.items() for group in declared.tunables)):
        _check_values(declared.backend.name, name, values, node.mapping()["tunables"])
    signature = spec.signature
    taken = {*signature.arguments, *signature.sizes, *signature.options, *spec.types[0]}
    for name in filter(taken.__contains__, FORMULA_TUNABLES[declared.backend.name]):
        raise node.error(f"{name} is a tunable of generated code, so give yours another name")


def _default_values(declared: Implementation) -> dict[str, Any]:
    """Defaults for the tunables that the config's expressions read, which each variant needs."""
    clauses = *declared.constraints, *declared.guards, *declared.suits, *declared.launches[0].grid
    read = {name for clause in clauses for name in clause.expression.names}
    defaults = FORMULA_TUNABLES[declared.backend.name]
    return {name: value for name, value in defaults.items() if name in read}


def _tunings(declared: Implementation, scheduler: LoopScheduler) -> Iterator[Proposal]:
    defaults = _default_values(declared)
    for group in declared.tunables:
        sets_tile = declared.backend.name == "triton" and not _TILE_TUNABLES.isdisjoint(group)
        for proposal in scheduler.proposals(group):
            if declared.launches[0].grid and proposal.tuning.get("SPLIT"):
                continue  # SPLIT needs two launches
            if sets_tile and proposal.suits:
                continue  # special cases were meant for the generator's own tiles
            left = {name: values for name, values in group.items() if name not in proposal.settled}
            for values in itertools.product(*left.values()):
                chosen: dict[str, Any] = dict(zip(left, values, strict=True))
                yield proposal._replace(tuning={**defaults, **proposal.tuning, **chosen})


def _clauses(declared: Implementation, texts: Iterable[str | None]) -> tuple[Clause, ...]:
    return tuple(Clause(parse(text), declared.place) for text in texts if text)


def _single(tuning: Mapping[str, Any]) -> dict[str, tuple[Any]]:
    return {name: (value,) for name, value in tuning.items()}


def _may_exist(flavor: Implementation) -> bool:
    """A flavor that the constraints rule out need not have a valid formula."""
    varying = {*_default_values(flavor), *itertools.chain(*flavor.tunables), "target"}
    fixed = [
        each
        for each in flavor.constraints
        if varying.isdisjoint(name.partition(".")[0] for name in each.expression.names)
    ]
    plain = dataclasses.replace(flavor, constraints=tuple(fixed), tunables=({},))
    return isinstance(next(combinations(plain, [find_target(flavor.targets[0])])), Combination)


def _rendered(
    kernel: str,
    declared: Implementation,
    node: YamlNode,
    program: Program,
    tuning: Tuning,
    formula: str,
) -> Implementation:
    """The implementation with the program's source, and all else that the renderer asks for."""
    backend, given_grid = declared.backend.name, declared.launches[0].grid
    options = {option: True for name, option in _RENDERER_OPTIONS.items() if tuning.get(name)}
    if given_grid:
        options["strides"] = True
    with node.locating_errors():
        keys = implementation(program, backend, as_symbol(f"{kernel}_{declared.name}"), **options)
    if given_grid and (keys["launches"][1:] or given_grid[1:]):
        raise node.mapping()["grid"].error("a formula takes a grid of one axis, and for one launch")
    uses_grid = given_grid and any(isinstance(op, Loop) and op.parallel for op in program.ops)
    launches = []
    for launch in keys["launches"]:
        call, grid = _clauses(declared, launch["call"]), _clauses(declared, launch.get("grid", ()))
        launches.append(LaunchSpec(launch["entry"], call, given_grid if uses_grid else grid))
    workspace = []
    for each in program.parameters:
        if isinstance(each, Tensor) and each.elements:
            tensor = Argument(each.name, "workspace", each.dtype, (parse(each.elements),))
            workspace.append(Workspace(tensor, False, declared.place))
    source = f"{KERNELS}/formula.{_SUFFIXES[backend]}"
    compiler_options = {k: v for k, v in keys["tunables"].items() if k not in program.tunables}
    backend_options = declared.backend_options
    if isinstance(backend_options, COptions):
        flags = (*keys["flags"], *backend_options.flags)
        openmp = backend_options.openmp if "openmp" in node.mapping() else keys["openmp"]
        backend_options = dataclasses.replace(backend_options, flags=flags, openmp=openmp)
    return dataclasses.replace(
        declared,
        sources=(source,),
        source=source,
        generated=Generated(keys["source"], str(program), compiler_options, formula),
        tunables=(_single(tuning),),
        guards=(*declared.guards, *_clauses(declared, keys.get("guard", ()))),
        launches=tuple(launches),
        workspace=tuple(workspace),
        backend_options=backend_options,
    )


def generate_implementations(
    spec: KernelSpec, declared: Implementation, node: YamlNode, graphs: Graphs
) -> list[Implementation]:
    """Raises MisuseError where the formula is past a limit."""
    _check_tunables(spec, declared, node)
    for tensor in spec.signature.lists:
        raise node.error(
            f"a formula cannot be compiled for the list {tensor.name}; give a `source`"
        )
    for tensor in (each for each in spec.signature.tensors if each.is_strided):
        raise node.error(
            f"a formula cannot be compiled for the strided tensor {tensor.name}; remove `strided`, "
            "so that views are copied, or give this implementation a `source`"
        )
    found: dict[str, Implementation] = {}
    for types, options in itertools.product(declared.types, declared.options):
        flavor = dataclasses.replace(declared, types=(types,), options=(options,))
        if not _may_exist(flavor):
            continue
        graph, signature = graphs.of(types, options), spec.signature.given(options)
        scheduler = LoopScheduler(graph, signature, types, declared.backend.name == "triton")
        listed = list(itertools.islice(_tunings(declared, scheduler), MAX_TUNINGS + 1))
        if len(found) + len(listed) > MAX_TUNINGS:
            raise node.error(f"a formula may have {MAX_TUNINGS:,} variants for each target")
        for tuning, constraint, suits, _ in listed:
            program, schedule_suits = scheduler.schedule(tuning)
            tuning = {**program.tunables, **tuning}
            if (key := repr([types, options, sorted(tuning.items()), constraint])) not in found:
                restricted = dataclasses.replace(
                    flavor,
                    constraints=(*declared.constraints, *_clauses(declared, [constraint])),
                    guards=(*declared.guards, *_clauses(declared, graph.conditions)),
                    suits=(*declared.suits, *_clauses(declared, [suits, schedule_suits])),
                )
                found[key] = _rendered(
                    spec.name, restricted, node, program, tuning, graphs.formula.canonical
                )
    groups = [each.tunables[0] for each in found.values()]
    if not groups:  # the constraints exclude every flavor, which check_space reports
        groups = [{**_single(_default_values(declared)), **group} for group in declared.tunables]
    check_space(dataclasses.replace(declared, tunables=tuple(groups)))
    return list(found.values())
