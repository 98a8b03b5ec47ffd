"""Puts a `call` by name in the order of the parameters that a C, C++ or CUDA function declares."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from kernmill_runtime.expressions import parse

from ..errors import BuildError, suggestion
from ..model.combinations import Combination, combinations
from ..model.composites import Composite, by_argument
from ..model.spec import Clause, Implementation, KernelSpec, LaunchSpec
from ..model.targets import find_target
from ..model.variants import Variant
from ..util.text import decode
from .c.declarations import base_name, declarations, parameter_texts
from .parameters import named_parameters, typed_parameter

# An expression has 64 bits unless it is cast, so it gets a cast for a parameter of these types.
_NARROW_TYPES = {"int": "int32", "unsigned": "uint32", "unsigned int": "uint32", "float": "float32"}
_NARROW_TYPES |= {f"{u}int{bits}_t": f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32)}
_ATTRIBUTE = re.compile(r"\b__(?:launch_bounds|cluster_dims|maxnreg)__\s*\((?:[^()]|\([^()]*\))*\)")
_TYPE_WORDS = {"void", "bool", "char", "short", "int", "long", "unsigned", "float", "double"}


class _Declared(NamedTuple):
    name: str
    type: str


def _parameters(declaration: str, function: str) -> list[_Declared] | None:
    """None if a parameter has no name, or if a template's tags are among them."""
    found = []
    for text in parameter_texts(declaration, function):
        text = re.sub(r"=.*|\bconst\b", " ", text)
        named = re.fullmatch(r"\s*(\w[\w\s:*&]*[\s*&])(\w+)\s*(\[.*\])?\s*", text)
        if not named or named[2] in _TYPE_WORDS:
            return None
        found.append(_Declared(named[2], " ".join([*named[1].split(), *(named[3] or "")])))
    return found


def _declared(launch: Variant, texts: Sequence[str]) -> list[_Declared]:
    """The parameters of the one function, among any overloads, that has the names in `call`."""
    function, spec = base_name(launch.symbol), launch.launch_spec
    assert spec.call
    found = [each for text in texts for each in declarations(text, function)]
    definitions = [each for each in found if each.is_definition] or found
    listed = [named for each in definitions if (named := _parameters(each.text, function))]
    if not listed:
        raise BuildError(
            f"{spec.call[0].place}: `call` is by name, but no source declares {function} with "
            "plain names for all its parameters; write `call` as a list"
        )
    fitting = [each for each in listed if {p.name for p in each} >= set(spec.keywords)]
    if not fitting:
        names = [each.name for each in listed[0]]
        name = next(each for each in spec.keywords if each not in names)
        raise BuildError(
            f"{spec.call[0].place}: {function} has no parameter {name}{suggestion(name, names)}"
        )
    if len({tuple(p.name for p in each) for each in fitting}) > 1:
        raise BuildError(
            f"{spec.call[0].place}: several functions named {function} have these parameters; "
            "write `call` as a list"
        )
    is_same = all(each == fitting[0] for each in fitting)
    return [each if is_same else each._replace(type="") for each in fitting[0]]


def _in_order(
    launch: Variant, texts: Sequence[str]
) -> Iterator[tuple[Composite | None, Sequence[Clause]]]:
    """Parameters that `call` leaves out are matched by name, as those of a Triton function are."""
    spec = launch.launch_spec
    assert spec.call
    place = spec.call[0].place
    given = {name: Clause(parse(name), place) for name in launch.choices}
    given |= {n: Clause(p.expression, place) for n, p in named_parameters(launch, "int64").items()}
    arguments = dict(zip(spec.keywords, by_argument(spec.composites, spec.call), strict=True))
    given |= {name: own[0] for name, (composite, own) in arguments.items() if not composite}
    for name, type_name in _declared(launch, texts):
        if name in arguments and arguments[name][0]:
            yield arguments[name]
            continue
        if name not in given:
            raise BuildError(
                f"{place}: the function's parameter {name} is not an argument, size or tunable, "
                f"and `call` does not give it{suggestion(name, given)}"
            )
        expression, cast = given[name].expression, _NARROW_TYPES.get(type_name)
        passed = typed_parameter(expression, launch, "int64", "float64").type
        if cast and (passed == "int64" or (passed, cast) == ("float64", "float32")):
            expression = parse(f"{cast}({expression.text})")
        yield None, [Clause(expression, given[name].place)]


def _with_calls_in_order(
    kernel: KernelSpec, own: Implementation, read: Callable[[str], bytes]
) -> Implementation:
    if own.backend.binds_by_name or not any(each.keywords for each in own.launches):
        return own
    outcomes = combinations(own, [*map(find_target, own.targets)], kernel.signature)
    types, target, tunables, *chosen = next(c for c in outcomes if isinstance(c, Combination))
    example = Variant(kernel, own, types, tunables, target, False, *chosen)
    texts = [_ATTRIBUTE.sub(" ", decode(read(path))) for path in own.sources]

    def ordered(launch: Variant) -> LaunchSpec:
        spec = launch.launch_spec
        return (
            spec._replace(keywords=()).with_arguments([*_in_order(launch, texts)])
            if spec.keywords
            else spec
        )

    return dataclasses.replace(own, launches=tuple(map(ordered, example.by_launch())))


def with_calls_in_order(kernel: KernelSpec, read: Callable[[str], bytes]) -> KernelSpec:
    """`read` returns the content of a source."""
    ordered = (_with_calls_in_order(kernel, each, read) for each in kernel.implementations)
    return dataclasses.replace(kernel, implementations=tuple(ordered))
