"""Reads a function's `autotune` and `heuristics`, and runs their callbacks. Runs in a worker."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, TypeVar
from unittest import mock

import triton
import triton.language as tl

from kernmill_runtime.dtypes import DTYPES

from ...errors import BuildError
from ...execute.action import CALL, Product, failed
from ...model.spec import Decorated, Value
from ...model.targets import find_target
from .arguments import Constexpr
from .function import constant_value
from .loading import TargetCode, decorators, find_function, unwrap
from .questions import Decision, DecoratorsKey, KnownArgument, Question
from .symbols import NeedsCallError, Symbol, Tensor, evaluate

T = TypeVar("T")
_ZEROING_ADVICE = "declare it as an output or a workspace with `zeroed: true`"
_DTYPE_NAMES = {tl.str_to_ty(each.triton, None): name for name, each in reversed(DTYPES.items())}


def _autotuner(kernel: Any) -> Any:
    return next((each for each in decorators(kernel) if hasattr(each, "configs")), None)


def _heuristics(kernel: Any) -> list[tuple[str, Callable[[Any], Any]]]:
    found = (each for each in decorators(kernel) if isinstance(each, triton.runtime.Heuristics))
    return [item for each in found for item in each.values.items()]


def _as_tunables(config: Any) -> dict[str, Value]:
    """A value that a tunable cannot have, such as None or a dtype, is named by its text."""
    values = {name: getattr(value, "value", value) for name, value in config.all_kwargs().items()}
    if values.get("num_ctas") == 1:
        del values["num_ctas"]
    return {
        n: value if type(value) in Value.__args__ else str(value) for n, value in values.items()
    }


def _as_constexpr(name: str, value: Any) -> Constexpr:
    value = getattr(value, "value", value)
    if isinstance(value, tl.dtype) and value in _DTYPE_NAMES:
        return Constexpr(dtype=_DTYPE_NAMES[value])
    if value is not None and not isinstance(value, Value):
        raise BuildError(f"{CALL}: a decorator sets {name} to {value!r}; give it in `call` instead")
    return Constexpr(value)


def _as_number(known: int | float | str, is_boolean: bool = False) -> Any:
    if not isinstance(known, str):
        return known
    return Symbol(known if known.isidentifier() else f"({known})", is_boolean)


def _as_argument(known: KnownArgument) -> Any:
    if known.constant:
        return constant_value(known.constant)
    if known.dtype is None:
        return _as_number(known.text, known.is_boolean)
    shape, strides = ([*map(_as_number, each)] for each in (known.shape, known.strides))
    tensor = Tensor(known.text, known.dtype, shape, strides)
    if known.block is None:
        return tensor
    return SimpleNamespace(base=tensor, shape=tensor.shape, block_shape=list(known.block))


def _next_power_of_2(real: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda n: Symbol(f"next_pow2({n.text})") if isinstance(n, Symbol) else real(n)


def _pruning(tuner: Any, config: Any, arguments: Mapping[str, Any]) -> Any:
    """Whether `early_config_prune` keeps the config: a bool, or a Symbol."""
    takes_keywords = any(
        each.kind == each.VAR_KEYWORD
        for each in inspect.signature(tuner.early_config_prune).parameters.values()
    )
    listed = [_as_tunables(each) for each in tuner.configs]

    def keeps() -> bool:
        configs = [copy.copy(each) for each in tuner.configs]
        for each in configs:
            each.kwargs = dict(each.kwargs)
        named = arguments if takes_keywords else {}
        kept = [_as_tunables(c) for c in tuner.early_config_prune(configs, {**arguments}, **named)]
        if any(each not in listed for each in kept):
            raise NeedsCallError("it makes configs of its own")
        return _as_tunables(config) in kept

    try:
        return evaluate(keeps)
    except Exception:  # the variant then takes all calls, and is verified on them
        return True


def _check_hook(config: Any, arguments: Mapping[str, Any], question: Question) -> None:
    """A launch runs no Python, so the config has to ask for what a `pre_hook` does."""
    opening = f"{CALL}: the pre_hook of the function's autotune config"
    try:
        evaluate(lambda: config.pre_hook(dict(arguments)))
    except Exception as error:
        advice = "list `tunables`, and do what it does before each call"
        raise BuildError(f"{opening} cannot run without a call: {error}; {advice}") from None
    for name, known in question.arguments.items():
        if isinstance(value := arguments[name], Tensor) and value.is_zeroed > known.is_zeroed:
            raise BuildError(f"{opening} clears {known.text}; {_ZEROING_ADVICE}")
        if known.block is not None and list(value.block_shape) != list(known.block):
            raise BuildError(
                f"{opening} sets the block of {known.text} to {value.block_shape}, but "
                f"`descriptors` has {list(known.block)}"
            )


def _check_resets(tuner: Any, question: Question) -> None:
    """The function adds to these tensors, so they must start with values."""
    for known in filter(None, map(question.arguments.get, tuner.reset_to_zero)):
        if known.dtype and not (known.is_zeroed or known.has_values):
            raise BuildError(f"{CALL}: {known.text} is in `reset_to_zero`; {_ZEROING_ADVICE}")


def _heuristic(name: str, function: Callable[[Any], Any], arguments: Mapping[str, Any]) -> Any:
    try:
        return evaluate(lambda: function(dict(arguments)))
    except KeyError as error:
        problem = f"reads {error}, which the config does not give"
    except NeedsCallError as error:
        problem = (
            f"depends on the call in a way that no guard can say: {error}\n"
            f"list the sizes that it reads in `specialize`, or give {name} in `call`"
        )
    except Exception as error:
        problem = f"raised {type(error).__name__}: {error}\ngive {name} in `call` instead"
    raise BuildError(f"{CALL}: the function's heuristic for {name} {problem}")


def _decide(kernel: Any, question: Question) -> Decision:
    given = {name: _as_argument(each) for name, each in question.arguments.items()}
    defaults = {p.name: p.default for p in unwrap(kernel).params if p.has_default}
    arguments, values = {**defaults, **question.tunables, **given}, dict[str, Any]()
    config, tuner, is_kept = None, _autotuner(kernel), True
    if tuner and question.config is not None:
        listed = ((c, _as_tunables(c)) for c in tuner.configs)
        free = ((c, {n: v for n, v in t.items() if n not in given}) for c, t in listed)
        config = next((c for c, tunables in free if tunables == question.config), None)
        if config is None:  # it is one of another target's
            return Decision({}, {}, {}, "False")
        _check_resets(tuner, question)
        spelled = (n for n, value in question.config.items() if isinstance(value, str))
        arguments |= (values := {name: config.all_kwargs()[name] for name in spelled})
    for name, function in _heuristics(kernel):
        if name in question.heuristics:
            arguments[name] = values[name] = _heuristic(name, function, arguments)
    if config and tuner.early_config_prune and given.keys().isdisjoint(config.kwargs):
        untuned = {n: value for n, value in arguments.items() if n not in question.tunables}
        is_kept = _pruning(tuner, config, untuned)
    if config and config.pre_hook and is_kept is not False:
        _check_hook(config, arguments, question)
    symbols = {name: value for name, value in values.items() if isinstance(value, Symbol)}
    return Decision(
        {n: _as_constexpr(n, value) for n, value in values.items() if n not in symbols},
        {name: each.text for name, each in symbols.items() if each.is_boolean},
        {name: each.text for name, each in symbols.items() if not each.is_boolean},
        is_kept.text if isinstance(is_kept, Symbol) else str(is_kept),
    )


def _describe(kernel: Any) -> Decorated:
    function, tuner = unwrap(kernel), _autotuner(kernel)
    configs = tuner.configs if tuner else []
    return Decorated(
        parameters=function.arg_names,
        with_defaults=[each.name for each in function.params if each.has_default],
        configs=[*map(_as_tunables, configs)],
        heuristics=[name for name, _ in _heuristics(kernel)],
    )


def _answer(key: DecoratorsKey, text: str, answer: Callable[[list[Any]], T]) -> Product[T]:
    source = key.source
    code = TargetCode(source.path, find_target(key.target))
    try:
        with code.running():
            module = code.load_module(text, source.module)
            kernels = [getattr(module, find_function(module, *each)) for each in source.entries]
            symbolic = _next_power_of_2(triton.next_power_of_2)
            with mock.patch.object(triton, "next_power_of_2", symbolic):
                result = answer(kernels)
    except BuildError as error:
        return failed(error, *code.inputs())
    return Product(result, {}, *code.inputs())


def describe(key: DecoratorsKey, text: str) -> Product[Sequence[Decorated]]:
    return _answer(key, text, lambda kernels: [*map(_describe, kernels)])


def decide(key: DecoratorsKey, text: str) -> Product[Sequence[Decision]]:
    return _answer(
        key, text, lambda kernels: [_decide(kernels[q.launch], q) for q in key.questions]
    )
