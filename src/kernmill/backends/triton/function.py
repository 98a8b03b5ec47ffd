"""Binds the parameters of a Triton function. Runs in a worker."""

from typing import Any

import triton.language as tl

from kernmill_runtime.dtypes import DTYPES, find_dtype

from ...errors import BuildError, suggestion
from ...execute.action import CALL
from .actions import TritonKey
from .arguments import IS_ONE, Bindings, Constexpr, LaunchArguments, TritonArgument


def triton_type(argument: TritonArgument) -> str:
    if descriptor := argument.descriptor:
        return f"tensordesc<{DTYPES[descriptor['type']].triton}{descriptor['block']}>"
    element = DTYPES[argument.pointee or argument.type].triton
    return f"*{element}" if argument.pointee else element


def constant_value(constant: Constexpr) -> Any:
    return tl.str_to_ty(DTYPES[constant.dtype].triton, None) if constant.dtype else constant.value


def constant_values(bindings: Bindings) -> dict[str, Any]:
    return {name: constant_value(each) for name, each in bindings.constants.items()}


def _bind(parameter: Any, argument: TritonArgument | Constexpr) -> TritonArgument | Constexpr:
    if isinstance(argument, Constexpr):
        return argument
    constant = argument.constant
    is_one = constant is not None and type(constant.value) is int and constant.value == 1
    is_constant = argument.always_constant and not (is_one and parameter.do_not_specialize)
    if constant and (parameter.is_constexpr or is_constant):
        return constant
    if parameter.is_constexpr:
        raise BuildError(
            f"{CALL}: the parameter {parameter.name} is a tl.constexpr, but {argument.text} is "
            "known only at the call; list the sizes that it reads under `specialize`"
        )
    annotated = find_dtype(parameter.annotation_type or "")
    if annotated and annotated.name != argument.type and argument.type in DTYPES:
        argument = argument._replace(text=f"{annotated.name}({argument.text})", type=annotated.name)
    # These are the JIT's rules. It never makes a constant of a parameter with an annotation.
    may_be_one = not annotated and not parameter.do_not_specialize
    may_be_multiple = not (parameter.do_not_specialize or parameter.do_not_specialize_on_alignment)
    may_be_multiple &= not (annotated and not annotated.is_integer)
    return argument._replace(
        parameter=parameter.name,
        constant=constant if is_one and may_be_one and not argument.needs_guard else None,
        divisor=argument.divisor if may_be_multiple else 1,
        seen=[n if (may_be_one if n == IS_ONE else may_be_multiple) else 1 for n in argument.seen],
        buffer_condition=None if parameter.do_not_specialize else argument.buffer_condition,
    )


def bind(function: Any, arguments: LaunchArguments, key: TritonKey) -> Bindings:
    """Binds by position as far as `call` goes, and from there by name."""
    in_order = arguments.in_order
    by_name: dict[str, TritonArgument | Constexpr] = {
        **arguments.by_name,
        **{name: Constexpr(value) for name, value in {**key.options, **key.tunables}.items()},
        **{name: Constexpr(dtype=dtype) for name, dtype in key.types.items()},
        **{name: arguments.by_name[name] for name in arguments.keywords},
    }
    for name in (name for name in arguments.keywords if name not in function.arg_names):
        hint = suggestion(name, function.arg_names)
        raise BuildError(f"{CALL}: {function.__name__} has no parameter {name}{hint}")
    if len(in_order) > len(function.params):
        raise BuildError(
            f"{CALL}: `call` has {len(in_order)} arguments, but the function takes "
            f"{len(function.params)}: {', '.join(function.arg_names)}"
        )
    bound = {}
    for position, parameter in enumerate(function.params):
        if position < len(in_order):
            bound[parameter.name] = _bind(parameter, in_order[position])
        elif parameter.name in by_name:
            bound[parameter.name] = _bind(parameter, by_name[parameter.name])
        elif not parameter.has_default:
            raise BuildError(
                f"{CALL}: the function's parameter {parameter.name} is not an argument, size or "
                f"tunable, and `call` does not give it{suggestion(parameter.name, by_name)}"
            )
    passed = [each for each in bound.values() if isinstance(each, TritonArgument)]
    return Bindings(passed, {n: each for n, each in bound.items() if isinstance(each, Constexpr)})
