"""Turns an implementation with no source into a generated one for each flavor and tuning."""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from kernmill_runtime.expressions import parse
from kernmill_runtime.signature import Argument

from ...backends.c.options import COptions
from ...config.document import YamlNode
from ...model.combinations import Combination, check_space, combinations
from ...model.project import KERNELS
from ...model.spec import Clause, Generated, Implementation, KernelSpec, LaunchSpec, Workspace
from ...model.targets import find_target
from ...model.variants import as_symbol
from ..implementation import implementation
from ..lowering.schedules import Scheduled, Scheduler
from ..ops import Loop, Tensor
from .graphs import Graphs
from .tunables import check_tunables, default_values, tunings

MAX_TUNINGS = 1024  # of an implementation, over all of its flavors
_SUFFIXES = {"c": "c", "triton": "py"}


def _clauses(declared: Implementation, texts: Iterable[str | None]) -> tuple[Clause, ...]:
    return tuple(Clause(parse(text), declared.place) for text in texts if text)


def _single(tuning: Mapping[str, Any]) -> dict[str, tuple[Any]]:
    return {name: (value,) for name, value in tuning.items()}


def _may_exist(flavor: Implementation) -> bool:
    """A flavor that the constraints rule out need not have a valid formula."""
    varying = {*default_values(flavor), *itertools.chain(*flavor.tunables), "target"}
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
    scheduled: Scheduled,
    tuning: Mapping[str, Any],
) -> Implementation:
    (program, suits), backend = scheduled, declared.backend.name
    given_grid = declared.launches[0].grid
    options = {
        "is_wide": tuning.get("WIDE"),
        "strides": given_grid,
        "is_shallow": tuning.get("SHALLOW"),
    }
    name = as_symbol(f"{kernel}_{declared.name}")
    with node.locating_errors():
        keys = implementation(program, backend, name, **{k: True for k, v in options.items() if v})
    if given_grid and (keys["launches"][1:] or given_grid[1:]):
        raise node.mapping()["grid"].error("a formula takes a grid of one axis, and for one launch")
    is_parallel = any(isinstance(op, Loop) and op.parallel for op in program.ops)
    grid = given_grid if is_parallel else ()
    launches = tuple(
        LaunchSpec(
            e["entry"], _clauses(declared, e["call"]), grid or _clauses(declared, e.get("grid", ()))
        )
        for e in keys["launches"]
    )
    workspace = [
        Workspace(
            Argument(t.name, "workspace", t.dtype, (parse(t.elements),)), False, declared.place
        )
        for t in program.parameters
        if isinstance(t, Tensor) and t.elements
    ]
    source = f"{KERNELS}/formula.{_SUFFIXES[backend]}"
    compiler_options = {k: v for k, v in keys["tunables"].items() if k not in program.tunables}
    backend_options = declared.backend_options
    if isinstance(backend_options, COptions):
        backend_options = dataclasses.replace(
            backend_options,
            flags=(*keys.get("flags", ()), *backend_options.flags),
            openmp=backend_options.openmp
            if "openmp" in node.mapping()
            else keys.get("openmp", False),
        )
    return dataclasses.replace(
        declared,
        sources=(source,),
        source=source,
        generated=Generated(keys["source"], str(program), compiler_options),
        tunables=(_single(tuning),),
        guards=(*declared.guards, *_clauses(declared, keys.get("guard", ()))),
        suits=(*declared.suits, *_clauses(declared, [suits])),
        launches=launches,
        workspace=tuple(workspace),
        backend_options=backend_options,
    )


def generate_implementations(
    spec: KernelSpec, declared: Implementation, node: YamlNode, graphs: Graphs
) -> list[Implementation]:
    """Raises MisuseError where the formula is past a limit."""
    check_tunables(spec, declared, node)
    found: dict[str, Implementation] = {}
    for types, options in itertools.product(declared.types, declared.options):
        if not _may_exist(
            flavor := dataclasses.replace(declared, types=(types,), options=(options,))
        ):
            continue
        graph, signature = graphs.of(types, options), spec.signature.given(options)
        scheduler = Scheduler(graph, signature, types, declared.backend.name == "triton")
        listed = list(itertools.islice(tunings(declared, scheduler), MAX_TUNINGS + 1))
        if len(found) + len(listed) > MAX_TUNINGS:
            raise node.error(f"a formula may have {MAX_TUNINGS:,} variants for each target")
        for tuning, constraint, suits, _ in listed:
            scheduled = scheduler.schedule(tuning)
            tuning = {**scheduled.program.tunables, **tuning}
            if (key := repr([types, options, sorted(tuning.items()), constraint])) not in found:
                constraints = (*declared.constraints, *_clauses(declared, [constraint]))
                guards = (*declared.guards, *_clauses(declared, graph.conditions))
                bare = dataclasses.replace(
                    flavor,
                    constraints=constraints,
                    guards=guards,
                    suits=(*declared.suits, *_clauses(declared, [suits])),
                )
                found[key] = _rendered(spec.name, bare, node, scheduled, tuning)
    groups = [each.tunables[0] for each in found.values()]
    groups = groups or [
        {**_single(default_values(declared)), **group} for group in declared.tunables
    ]
    check_space(dataclasses.replace(declared, tunables=tuple(groups)))
    return list(found.values())
