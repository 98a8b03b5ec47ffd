"""Compiles a config's `formula` into the implementations that have no `source`."""

import dataclasses
import itertools
from collections.abc import Sequence

from kernmill_runtime.errors import ExpressionError
from kernmill_runtime.expressions import parse
from kernmill_runtime.signature import Signature

from ...config.document import Fields
from ...model.project import FORMULA
from ...model.spec import Implementation, KernelSpec
from ..language.graph import Graph, multiplications, temporaries
from ..language.syntax import MisuseError
from ..sizes import ZERO
from .graphs import Graphs
from .implementations import generate_implementations


def _with_conditions(signature: Signature, graphs: Sequence[Graph]) -> Signature:
    """Adds to `requires` the conditions that the formula has for all types and options."""
    every = dict.fromkeys(condition for graph in graphs for condition in graph.conditions)
    common = (each for each in every if all(each in graph.conditions for graph in graphs))
    requires = *signature.requires, *map(parse, common)
    return Signature(signature.arguments.values(), signature.derived, requires, signature.keywords)


def _check_as_reference(spec: KernelSpec, declared: Implementation, graphs: Graphs) -> None:
    dynamic = (spec.signature.options[name] for name in declared.dynamic)
    for types, options, *values in itertools.product(declared.types, declared.options, *dynamic):
        graphs.of(types, {**options, **dict(zip(declared.dynamic, values, strict=True))})


def compile_formula(spec: KernelSpec, fields: Fields) -> KernelSpec:
    graphs = Graphs(spec.signature, fields["formula"])
    if fields.node.document.errors:  # generate nothing, but report the formula's own errors too
        graphs.of(spec.types[0], {name: each[-1] for name, each in spec.signature.options.items()})
        return spec
    implementations: list[Implementation] = []
    for declared in spec.implementations:
        if declared.sources:
            _check_as_reference(spec, declared, graphs)
            implementations.append(declared)
            continue
        try:
            node = fields["implementations"].mapping()[declared.name]
            implementations += generate_implementations(spec, declared, node, graphs)
        except (ExpressionError, MisuseError) as error:
            raise fields["formula"].error(f"the formula is too large: {error}") from None
    made = list(graphs.made.values())
    sizes = dict.fromkeys(str(size) for graph in made for size in temporaries(graph))
    work = {multiplications(graph) * 2 for graph in made}
    return dataclasses.replace(
        spec,
        signature=_with_conditions(spec.signature, made),
        temporary=parse(f"max({', '.join(['0', '0', *sizes])})"),
        flops=spec.flops or (parse(str(*work)) if len(work) == 1 and ZERO not in work else None),
        reference=spec.reference if "reference" in fields else (FORMULA, graphs.formula.canonical),
        implementations=tuple(implementations),
    )
