"""Gives variants what their functions' heuristics and autotune pruning decide.

A heuristic that is the same for all calls of a variant becomes a constant. One that depends on the
call splits the variant into one for each value, with a guard. Pruning becomes a guard too.
"""

import ast
import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

from kernmill_runtime.errors import ExpressionError
from kernmill_runtime.expressions import Expression, Layout, parse

from ...errors import BuildError
from ...model.combinations import calls_to_specialize
from ...model.spec import Clause, Decorated, Value
from ...model.variants import Variant
from .arguments import Constexpr, TritonArgument, launch_arguments
from .divisors import with_sizes_for_strides
from .questions import Decision, KnownArgument, Question


def _number(expression: Expression, launch: Variant) -> int | float | str:
    """Its value, or its text if that depends on the call."""
    try:
        value: int | float = expression(launch.known_values([Clause(expression, "")]))
    except ExpressionError:  # it depends on the call
        return expression.text
    return value


def _known(argument: TritonArgument, launch: Variant) -> KnownArgument:
    if argument.constant and not argument.constant.guard:
        return KnownArgument(argument.text, argument.constant)
    described = argument.descriptor or {}
    if (tensor := launch.tensors.get(described.get("tensor", argument.text))) is None:
        return KnownArgument(argument.text, is_boolean=argument.type == "bool")
    shape = tensor.shape or ()
    reads = (parse(f"stride({tensor.name}, {axis})") for axis in range(len(shape)))
    strides = [with_sizes_for_strides(each, launch) for each in reads]
    zeroed = [each.tensor.name for each in launch.implementation.workspace if each.is_zeroed]
    return KnownArgument(
        tensor.name,
        dtype=tensor.dtype(launch.types).name,
        shape=[_number(each, launch) for each in shape],
        strides=[_number(each, launch) for each in strides],
        block=described.get("block"),
        is_zeroed=tensor.is_zeroed or tensor.name in zeroed,
        has_values=tensor.role not in ("output", "workspace"),
    )


def _question(number: int, launch: Variant, function: Decorated) -> Question:
    own, arguments = launch.implementation, launch_arguments(launch)
    offered = {
        **arguments.by_name,
        **dict(zip(function.parameters, arguments.in_order, strict=False)),
    }
    known = {name: KnownArgument(name, Constexpr(value)) for name, value in launch.options.items()}
    known |= {name: KnownArgument(name, Constexpr(dtype=t)) for name, t in launch.types.items()}
    known |= {n: _known(each, launch) for n, each in offered.items() if n in function.parameters}
    wanted = [name for name in function.heuristics if name not in {*known, *launch.tunables}]
    if not (own.module or own.is_autotuned):  # such a config has always left these to defaults
        wanted = [n for n in wanted if n in {*function.parameters} - {*function.with_defaults}]
    config = launch.tunables if own.is_autotuned and function.configs else None
    return Question(number, known, launch.tunables, config, wanted)


def _clause(text: str, place: str) -> Clause:
    """Without the brackets that it does not need."""
    return Clause(parse(ast.unparse(parse(text).tree)), place)


def _values_in_shapes(name: str, clause: Clause, variant: Variant) -> list[Value]:
    own, signature = variant.implementation, variant.kernel.signature
    values = []
    for call in calls_to_specialize(own, signature, variant.types, variant.options):
        scope = {**variant.known_values([clause, *variant.guards]), **call, **variant.options}
        with contextlib.suppress(ExpressionError, BuildError):
            scope |= {t.name: Layout(t.shape_in(scope)) for t in variant.tensors.values()}
            if all(guard(scope) for guard in variant.guards[: len(own.specialize)]):
                values.append(clause(scope))
    if not values:
        raise BuildError(
            f"the function's heuristic for {name} is `{clause.expression.text}`, and "
            "there is a variant for each of its values in `shapes`; list a shape"
        )
    return [*dict.fromkeys(values)]


def _merged(decisions: Sequence[Decision]) -> dict[str, str]:
    """All launches share the variant's tunables, so their heuristics must agree on a name."""
    merged: dict[str, str] = {}
    for decision in decisions:
        for name, text in (*decision.conditions.items(), *decision.numbers.items()):
            if merged.setdefault(name, text) != text:
                raise BuildError(f"two launches' heuristics set {name}; give it in `call`")
    return merged


def _split(
    variant: Variant, functions: Sequence[Decorated], decisions: Sequence[Decision]
) -> Iterator[Variant]:
    own, tunables, launches = variant.implementation, dict(variant.tunables), []
    if any(each.is_kept == "False" for each in decisions):
        return
    for launch, function, decision in zip(own.launches, functions, decisions, strict=True):
        constants = {n: c for n, c in decision.constants.items() if n in function.parameters}
        launches.append(launch._replace(constants=constants))
        tunables |= {n: c.value for n, c in decision.constants.items() if n not in constants}
    texts = _merged(decisions)
    choices: list[Sequence[Value]] = [
        (True, False)
        if any(name in each.conditions for each in decisions)
        else _values_in_shapes(name, _clause(text, own.place), variant)
        for name, text in texts.items()
    ]
    for values in itertools.product(*choices):
        conditions = [each.is_kept for each in decisions if each.is_kept != "True"]
        for text, value in zip(texts.values(), values, strict=True):
            is_boolean = isinstance(value, bool)
            conditions.append(
                f"{'' if value else 'not '}{text}" if is_boolean else f"{text} == {value}"
            )
        guards = (*own.guards, *(_clause(text, own.place) for text in conditions))
        yield dataclasses.replace(
            variant,
            implementation=dataclasses.replace(
                own, launches=tuple(launches), guards=guards, has_derived_guards=bool(conditions)
            ),
            tunables=tunables | dict(zip(texts, values, strict=True)),
        )


def apply_decorators(
    variants: Sequence[Variant],
    functions: Sequence[Decorated],
    ask: Callable[[Sequence[Question]], Sequence[Decision]],
) -> Mapping[Variant, Sequence[Variant]]:
    """What takes the place of each of these variants, which share implementation and target."""
    questions = [
        _question(number, launch, functions[number])
        for variant in variants
        for number, launch in enumerate(dataclasses.replace(variant, hinted=False).by_launch())
    ]
    if not any(each.heuristics or each.config is not None for each in questions):
        return {}
    decisions = iter(ask(questions))
    split = {v: [*_split(v, functions, [next(decisions) for _ in functions])] for v in variants}
    if not any(split.values()):
        target = variants[0].target.name
        raise BuildError(f"no autotune config is left for {target}; list `tunables`")
    return split
