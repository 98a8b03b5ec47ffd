"""Reads `formula`, and writes the implementations that have no source."""

import dataclasses
import itertools
from collections.abc import Sequence

from kernmill_runtime.errors import ExpressionError
from kernmill_runtime.expressions import parse
from kernmill_runtime.signature import Signature

from ...formula.language.graph import Graph, multiplications, temporaries
from ...formula.language.syntax import MisuseError
from ...formula.sizes import ZERO
from ...model.project import FORMULA
from ...model.spec import Implementation, KernelSpec
from ..document import Fields
from .graphs import Graphs
from .writing import written_out


def _requiring(signature: Signature, graphs: Sequence[Graph]) -> Signature:
    """With the conditions that the formula has under all types and options."""
    every = dict.fromkeys(condition for graph in graphs for condition in graph.conditions)
    common = (each for each in every if all(each in graph.conditions for graph in graphs))
    requires = *signature.requires, *map(parse, common)
    return Signature(signature.arguments.values(), signature.derived, requires, signature.keywords)


def _check_as_a_reference(spec: KernelSpec, own: Implementation, graphs: Graphs) -> None:
    dynamic = (spec.signature.options[name] for name in own.dynamic)
    for types, options, *values in itertools.product(own.types, own.options, *dynamic):
        graphs.of(types, {**options, **dict(zip(own.dynamic, values, strict=True))})


def with_formula(spec: KernelSpec, fields: Fields) -> KernelSpec:
    graphs = Graphs(spec.signature, fields["formula"])
    if fields.node.document.errors:  # the implementations may be amiss, but the formula is told too
        graphs.of(spec.types[0], {name: each[-1] for name, each in spec.signature.options.items()})
        return spec
    implementations: list[Implementation] = []
    for own in spec.implementations:
        if own.sources:
            _check_as_a_reference(spec, own, graphs)
            implementations.append(own)
            continue
        try:
            node = fields["implementations"].mapping()[own.name]
            implementations += written_out(spec, own, node, graphs)
        except (ExpressionError, MisuseError) as error:
            raise fields["formula"].error(f"the formula is too large: {error}") from None
    made = list(graphs.made.values())
    sizes = dict.fromkeys(str(size) for graph in made for size in temporaries(graph))
    work = {multiplications(graph) * 2 for graph in made}
    return dataclasses.replace(
        spec,
        signature=_requiring(spec.signature, made),
        temporary=parse(f"max({', '.join(['0', '0', *sizes])})"),
        flops=spec.flops or (parse(str(*work)) if len(work) == 1 and ZERO not in work else None),
        reference=spec.reference if "reference" in fields else (FORMULA, graphs.formula.canonical),
        implementations=tuple(implementations),
    )
