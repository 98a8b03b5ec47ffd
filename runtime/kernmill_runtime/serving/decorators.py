"""Does what `triton.heuristics` and `triton.autotune` do before a launch, without any timing."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from triton.runtime.autotuner import Autotuner, Heuristics

from .identity import Binding, is_triton_function, parameters_of, unread_constants
from .lookup import Texts
from .spelling import DEFAULT_OPTIONS, SpellingError, parse_constant, spell_argument, spell_constant

Heuristic = tuple[str, Callable[[dict[str, Any]], Any]]


class Decorators(NamedTuple):
    """The layers around a function, from the outside in."""

    heuristics: list[Heuristic]
    rest: Any  # what they decorate: an autotuner, the function, or a layer with its own `run`
    autotuner: Any  # `rest`, if it is an autotuner that serve replaces
    below: list[Any]  # the layers between the autotuner and the function
    bindings: list[Binding]

    @property
    def inner_heuristics(self) -> list[Heuristic]:
        layers = (layer for layer in self.below if isinstance(layer, Heuristics))
        return [heuristic for layer in layers for heuristic in layer.values.items()]


def decorators_of(kernel: Any, has_own_run: Callable[[Any], bool]) -> Decorators:
    """`has_own_run` tells whether a layer has a `run` that is not Triton's, and is yet to run."""
    layers = [kernel]
    while not is_triton_function(layers[-1]):
        layers.append(layers[-1].fn)
    bindings = [Binding(layer, "fn", layer.fn) for layer in layers[:-1]]
    heuristics: list[Heuristic] = []
    while isinstance(layers[0], Heuristics) and not has_own_run(layers[0]):
        values = layers.pop(0).values
        heuristics += values.items()
        bindings += (Binding(values, *item) for item in values.items())
    rest = layers[0]
    if isinstance(rest, Autotuner):
        bindings.append(Binding(rest, "configs", rest.configs))
    if not isinstance(rest, Autotuner) or has_own_run(rest):
        return Decorators(heuristics, rest, None, [], bindings)
    return Decorators(heuristics, rest, rest, layers[1:-1], bindings)


def configure(
    named: Mapping[str, Any], config: Any, heuristics: Sequence[Heuristic]
) -> dict[str, Any]:
    """The arguments that reach the function if the autotuner picks `config`. Runs its hook.

    Here, as in Triton, `named` also holds `grid` and `warmup`.
    """
    configured = {**named, **config.all_kwargs()}
    if config.pre_hook is not None:
        config.pre_hook(dict(configured))
    for name, heuristic in heuristics:
        configured[name] = heuristic(configured)
    del configured["grid"], configured["warmup"]
    return configured


def kept_by_pruning(autotuner: Any, named: Mapping[str, Any], positional: int) -> list[Any]:
    if len(autotuner.configs) == 1:
        return list(autotuner.configs)
    items = list(named.items())
    own = copy.copy(autotuner)  # pruning reads the arguments from it, and threads share it
    own.nargs = dict(items[:positional])
    return list(own.prune_configs(dict(items[positional:])))


def spell_config(config: Any, parameters: Mapping[str, Any]) -> dict[str, str]:
    """A config may also set a parameter that is no `tl.constexpr`. Only its type counts then."""
    texts = {
        name: spell_argument(parameters[name], value, True)
        if name in parameters
        else spell_constant(value, True)
        for name, value in config.all_kwargs().items()
    }
    return {
        name: text
        for name, text in texts.items()
        if name in parameters or text not in ("None", repr(DEFAULT_OPTIONS.get(name)))
    }


def spell_key(autotuner: Any, named: Mapping[str, Any]) -> dict[str, str]:
    texts = {}
    for name in autotuner.keys:
        try:
            if name in named and not hasattr(named[name], "data_ptr"):
                texts[name] = spell_constant(named[name])
        except SpellingError:
            continue  # it then has no say in which tuned launch is the nearest
    return texts


class Candidate(NamedTuple):
    config: Any
    texts: Texts
    is_last_resort: bool = False  # pruning kept its constants only with other compiler options


def _with_options(config: Any, options: Mapping[str, str | None]) -> Any:
    adapted = copy.copy(config)
    adapted.kwargs = {name: value for name, value in config.kwargs.items() if name not in options}
    for name, text in options.items():
        value = DEFAULT_OPTIONS.get(name) if text is None else parse_constant(text)
        if hasattr(config, name):
            setattr(adapted, name, value)
        elif text is not None:
            adapted.kwargs[name] = value
    return adapted


def candidates(
    function: Any, decorators: Decorators, kept: Sequence[Any], shipped: Sequence[Texts]
) -> Iterator[Candidate]:
    """The configs that are worth a look-up, given the arguments of the `shipped` variants.

    A variant may have other compiler options than a config, which change only the speed.
    """
    parameters = {each.name: each for each in parameters_of(function)}
    ignored = {*unread_constants(function), *(name for name, _ in decorators.inner_heuristics)}
    names = {name for config in kept for name in config.all_kwargs()} - ignored
    constants, options = sorted(names & {*parameters}), sorted(names - {*parameters})

    def project(texts: Texts) -> tuple[tuple[str | None, ...], tuple[str | None, ...]]:
        return (*map(texts.get, constants),), (*map(texts.get, options),)

    built = dict.fromkeys(map(project, shipped))
    spelled = [Candidate(config, spell_config(config, parameters)) for config in kept]
    own = [project(each.texts) for each in spelled]
    for values, settings in built:
        # A constant that a config lacks has its default, or comes from the launch.
        fitting = [
            (each, its_settings)
            for each, (its_values, its_settings) in zip(spelled, own, strict=True)
            if all(ours in (None, theirs) for ours, theirs in zip(its_values, values, strict=True))
        ]
        if equal := [each for each, its_settings in fitting if its_settings == settings]:
            yield from equal
        elif fitting:
            config = _with_options(fitting[0][0].config, dict(zip(options, settings, strict=True)))
            is_listed = config in decorators.autotuner.configs
            yield Candidate(config, spell_config(config, parameters), is_listed)
