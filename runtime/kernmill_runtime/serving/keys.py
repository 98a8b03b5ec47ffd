"""The key under which a launch's plan is cached: launches with one key need the same binary."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import triton.language as tl
from triton import knobs

from .decorators import Decorators
from .generated import GeneratedFunction, tuple_of
from .gpus import Platform, check_reachable
from .identity import Binding, parameters_of, unread_constants
from .spelling import SpellingError, spell_argument, spell_constant

Values = tuple[Any, ...]  # a launch's positional arguments, its keywords, and the heuristics'
Finder = Callable[[Values, dict[str, Any], Any, bool], tuple[Any, Values]]

_EXACT = (int, bool, str, type(None))  # equal values of one of these are the same constant
_IS_INT32 = "type({0}) is int and -0x80000000 <= {0} <= 0x7FFFFFFF"


def _constant_key(value: Any) -> object:
    kind = type(value)
    if kind in _EXACT:
        return kind, value
    if kind is float or kind is tl.dtype:
        return kind, str(value)
    try:
        return (spell_constant(value, True),)
    except SpellingError:
        return (kind,)


def _tuning_key(value: Any) -> object:
    return None if hasattr(value, "data_ptr") else _constant_key(value)


def _argument_key(parameter: Any, value: Any, device: int | None) -> object:
    if value is None or type(value) in (float, bool):
        return type(value)
    if device is not None:
        check_reachable(parameter.name, value, device)
    try:
        return spell_argument(parameter, value, True)
    except SpellingError:
        return (type(value),)


def tensor_types() -> frozenset[type]:
    torch = sys.modules.get("torch")
    return frozenset((torch.Tensor, torch.nn.Parameter) if torch else ())


def _argument_expression(code: GeneratedFunction, parameter: Any, name: str, first: Any) -> str:
    """It is quick for values like the `first`, and right for all."""
    other = f"argument_key({code.name_of(parameter)}, {name}, device)"
    if type(first) is int:
        hints = "0" if parameter.do_not_specialize else f"(2 if {name} == 1 else not {name} & 15)"
        return f"{hints} if {_IS_INT32.format(name)} else {other}"
    if type(first) in (float, bool):
        return f"0 if type({name}) is {type(first).__name__} else {other}"
    is_tensor = f"type({name}) in tensor_types and {name}.get_device() == device"
    tensor = f"({name}.dtype, not {name}.data_ptr() & 15) if {is_tensor} else {other}"
    return f"None if {name} is None else {tensor}" if first is None else tensor


def _add_check(code: GeneratedFunction, bindings: Sequence[Binding]) -> None:
    conditions = []
    for holder, name, value in bindings:
        is_item = isinstance(holder, dict | list) or not name.isidentifier()
        found = f"[{code.name_of(name)}]" if is_item else f".{name}"
        conditions.append(f"{code.name_of(holder)}{found} is {code.name_of(value)}")
    code.add(
        "try:",
        f"    is_intact = {' and '.join(conditions) or True}",
        "except (AttributeError, LookupError, ValueError):",
        "    is_intact = False",
        "if not is_intact:",
        "    return start_again(args, kwargs, grid, warmup)",
    )


def names_of_values(first: Mapping[str, Any], decorators: Decorators) -> tuple[str, ...]:
    return tuple({**first, **dict(decorators.heuristics)})


def generate_finder(
    function: Any,
    decorators: Decorators,
    first: Mapping[str, Any],
    positional: int,
    bindings: Sequence[Binding],
    platform: Platform | None,
    make_plan: Callable[[Values, Any, bool, int | None], Any],
    start_again: Finder,
) -> Finder:
    """A function that finds the plan and the values of launches that name their arguments alike.

    `first` is the first of those launches. Without a `platform`, one plan serves them all.
    """
    plans: dict[object, Any] = {}
    code = GeneratedFunction(
        "args, kwargs, grid, warmup",
        plans=plans,
        make_plan=make_plan,
        start_again=start_again,
        argument_key=_argument_key,
        constant_key=_constant_key,
        tuning_key=_tuning_key,
        tensor_types=tensor_types(),
        knobs=knobs.runtime,
    )
    variables = {name: f"a{n}" for n, name in enumerate(names_of_values(first, decorators))}
    given = [variables[name] for name in first]
    _add_check(code, bindings)
    code.add(f"{tuple_of(given[:positional])} = args")
    if given[positional:]:
        code.add(f"{tuple_of(given[positional:])} = kwargs.values()")
    if decorators.heuristics:
        items = "".join(f"{name!r}: {variables[name]}, " for name in first)
        code.add(f"named = {{{items}'grid': grid, 'warmup': warmup}}")
    for name, heuristic in decorators.heuristics:
        code.add(f"{variables[name]} = named[{name!r}] = {code.name_of(heuristic)}(named)")
    parts = []
    if platform:
        code.add(f"device = {code.name_of(platform.current_device)}()")
        parts = ["device", "knobs.debug"]
        parameters = {each.name: each for each in parameters_of(function)}
        unread, autotuner = unread_constants(function), decorators.autotuner
        for name, variable in variables.items():
            if name in parameters and not parameters[name].is_constexpr:
                parts += [_argument_expression(code, parameters[name], variable, first.get(name))]
            elif name not in unread:
                kind = type(first.get(name, True))
                is_like = f"type({variable}) is {code.name_of(kind if kind in _EXACT else int)}"
                parts.append(f"{variable} if {is_like} else constant_key({variable})")
                continue
            if autotuner and name in autotuner.keys:
                parts.append(f"{variable} if type({variable}) is int else tuning_key({variable})")
    device = "device" if platform else None
    code.add(
        f"key, values = {tuple_of(parts)}, {tuple_of(variables.values())}",
        "plan = plans.get(key)",
        "if plan is None:",
        f"    plan = plans[key] = make_plan(values, grid, warmup, {device})",
        "return plan, values",
    )
    finder: Finder = code.finish()
    return finder
