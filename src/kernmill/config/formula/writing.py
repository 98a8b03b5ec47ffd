"""Writes one of a config's implementations out, as one for each flavor and tuning."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Mapping
from typing import Any

from kernmill_runtime.expressions import parse
from kernmill_runtime.signature import Argument

from ...formula.implementation import implementation
from ...formula.lowering.schedules import Scheduled, Scheduler
from ...formula.ops import Loop, Tensor
from ...model.combinations import Combination, check_space, combinations
from ...model.project import KERNELS
from ...model.spec import Clause, Generated, Implementation, KernelSpec, LaunchSpec, Workspace
from ...model.targets import find_target
from ..document import YamlNode
from .graphs import Graphs
from .tunables import check_tunables, tunings, usual_values

MAX_TUNINGS = 1024  # of an implementation, over all of its flavors
_SUFFIXES = {"c": "c", "triton": "py"}


def _clauses(own: Implementation, texts: Iterable[str | None]) -> tuple[Clause, ...]:
    return tuple(Clause(parse(text), own.place) for text in texts if text)


def _single(tuning: Mapping[str, Any]) -> dict[str, tuple[Any]]:
    return {name: (value,) for name, value in tuning.items()}


def _may_exist(flavor: Implementation) -> bool:
    """A flavor that the constraints rule out need not have a valid formula."""
    varying = {*usual_values(flavor), *itertools.chain(*flavor.tunables), "target"}
    fixed = [
        each
        for each in flavor.constraints
        if varying.isdisjoint(name.partition(".")[0] for name in each.expression.names)
    ]
    plain = dataclasses.replace(flavor, constraints=tuple(fixed), tunables=({},))
    return isinstance(next(combinations(plain, [find_target(flavor.targets[0])])), Combination)


def _rendered(
    kernel: str,
    own: Implementation,
    node: YamlNode,
    scheduled: Scheduled,
    tuning: Mapping[str, Any],
) -> Implementation:
    (program, suits), backend = scheduled, own.backend.name
    options = {
        "is_wide": tuning.get("WIDE"),
        "strides": own.grid,
        "is_shallow": tuning.get("SHALLOW"),
    }
    name = re.sub(r"\W|^(?=\d)", "_", f"{kernel}_{own.name}")
    with node.blamed():
        keys = implementation(program, backend, name, **{k: True for k, v in options.items() if v})
    if own.grid and (keys["launches"][1:] or own.grid[1:]):
        raise node.mapping()["grid"].error("a formula takes a grid of one axis, and for one launch")
    is_parallel = any(isinstance(op, Loop) and op.parallel for op in program.ops)
    grid = own.grid if is_parallel else ()
    first, *later = (
        LaunchSpec(e["entry"], _clauses(own, e["call"]), grid or _clauses(own, e.get("grid", ())))
        for e in keys["launches"]
    )
    workspace = [
        Workspace(Argument(t.name, "workspace", t.dtype, (parse(t.elements),)), False, own.place)
        for t in program.parameters
        if isinstance(t, Tensor) and t.elements
    ]
    source = f"{KERNELS}/formula.{_SUFFIXES[backend]}"
    compiler_options = {k: v for k, v in keys["tunables"].items() if k not in program.tunables}
    return dataclasses.replace(
        own,
        sources=(source,),
        source=source,
        generated=Generated(keys["source"], str(program), compiler_options),
        tunables=(_single(tuning),),
        guards=(*own.guards, *_clauses(own, keys.get("guard", ()))),
        suits=(*own.suits, *_clauses(own, [suits])),
        **first._asdict(),
        later_launches=tuple(later),
        workspace=tuple(workspace),
        flags=(*keys.get("flags", ()), *own.flags),
        openmp=own.openmp if "openmp" in node.mapping() else keys.get("openmp", False),
    )


def written_out(
    spec: KernelSpec, own: Implementation, node: YamlNode, graphs: Graphs
) -> list[Implementation]:
    """Raises MisuseError where the formula is past a limit."""
    check_tunables(spec, own, node)
    found: dict[str, Implementation] = {}
    for types, options in itertools.product(own.types, own.options):
        if not _may_exist(flavor := dataclasses.replace(own, types=(types,), options=(options,))):
            continue
        graph, signature = graphs.of(types, options), spec.signature.given(options)
        scheduler = Scheduler(graph, signature, types, own.backend.name == "triton")
        listed = list(itertools.islice(tunings(own, scheduler), MAX_TUNINGS + 1))
        if len(found) + len(listed) > MAX_TUNINGS:
            raise node.error(f"a formula may have {MAX_TUNINGS:,} variants for each target")
        for tuning, constraint, suits, _ in listed:
            scheduled = scheduler.schedule(tuning)
            tuning = {**scheduled.program.tunables, **tuning}
            if (key := repr([types, options, sorted(tuning.items()), constraint])) not in found:
                constraints = (*own.constraints, *_clauses(own, [constraint]))
                guards = (*own.guards, *_clauses(own, graph.conditions))
                bare = dataclasses.replace(
                    flavor,
                    constraints=constraints,
                    guards=guards,
                    suits=(*own.suits, *_clauses(own, [suits])),
                )
                found[key] = _rendered(spec.name, bare, node, scheduled, tuning)
    groups = [each.tunables[0] for each in found.values()]
    groups = groups or [{**_single(usual_values(own)), **group} for group in own.tunables]
    check_space(dataclasses.replace(own, tunables=tuple(groups)))
    return list(found.values())
