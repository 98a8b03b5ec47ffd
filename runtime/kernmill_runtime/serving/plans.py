"""Decides how a launch runs: from which variant and with which config, or through Triton."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from triton import knobs
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from ..cuda import gpu
from ..errors import ArgumentTypeError, UnfitBinaryError
from .decorators import (
    Candidate,
    candidates,
    configure,
    decorators_of,
    kept_by_pruning,
    spell_key,
)
from .gpus import NO_GPU, Platform, current_platform
from .identity import identify, innermost
from .keys import Finder, Values, generate_finder, names_of_values
from .launching import Launching, ServedKernel
from .lookup import BuiltFunction, Match, Texts
from .spelling import SpellingError, spell_launch
from .wrapped_autotuners import skipping_if_idle

if TYPE_CHECKING:
    from .hooks import Hooks


class Plan(NamedTuple):
    launch: Launching
    warm_up: Launching
    is_hit: bool = False


class Form(NamedTuple):
    """How a launch names its values."""

    names: tuple[str, ...]
    positional: int
    platform: Platform

    def split(self, values: Values) -> tuple[Values, dict[str, Any]]:
        count = self.positional
        return values[:count], dict(zip(self.names[count:], values[count:], strict=True))

    def named(self, values: Values, grid: Any, warmup: bool) -> dict[str, Any]:
        """What Triton gives to hooks and heuristics."""
        return dict(zip(self.names, values, strict=True), grid=grid, warmup=warmup)


def _plan_of(run: Callable[[Any, Values, bool], Any], is_hit: bool = False) -> Plan:
    return Plan(
        lambda grid, values: run(grid, values, False),
        lambda grid, values: run(grid, values, True),
        is_hit,
    )


class Planner:
    """Serves one object that a program launches: a function, or a decorator around one."""

    def __init__(self, kernel: Any, hooks: "Hooks", is_in_run: bool) -> None:
        """With `is_in_run`, launches come from Triton's `run`, so any other has been called."""
        self.kernel, self._hooks, self._is_in_run = kernel, hooks, is_in_run
        self.reset()

    def reset(self) -> None:
        """Forgets all plans, since the function or the bundles have changed."""
        self.function = innermost(self.kernel)
        self._decorators = decorators_of(self.kernel, self._has_own_run)
        self._identity = identify(self.function)
        self._built: dict[object, BuiltFunction | str] = {}
        self._launchers: dict[object, Plan] = {}
        self._finders: dict[object, Finder] = {}

    def launch(self, grid: Any, /, *args: Any, **kwargs: Any) -> Any:
        finder = self._finders.get((len(args), *kwargs)) or self._add_finder(args, kwargs)
        plan, values = finder(args, kwargs, grid, False)
        return plan.launch(grid, values)

    def find(
        self, args: Values, kwargs: dict[str, Any], grid: Any, warmup: bool
    ) -> tuple[Plan, Values]:
        finder = self._finders.get((len(args), *kwargs)) or self._add_finder(args, kwargs)
        return finder(args, kwargs, grid, warmup)

    def _start_again(self, *launch: Any) -> tuple[Plan, Values]:
        self.reset()
        return self.find(*launch)

    def _add_finder(self, args: Values, kwargs: dict[str, Any]) -> Finder:
        function, decorators, count = self.function, self._decorators, len(args)
        names = function.arg_names[:count]
        names += [f"*{number}" for number in range(len(names), count)]
        if twice := {*kwargs, *dict(decorators.heuristics)}.intersection(names):
            raise ArgumentTypeError(f"{function.__name__}() got multiple values for {min(twice)}")
        first = dict(zip(names, args, strict=True), **kwargs)
        is_served = bool(decorators.autotuner or self._is_function(decorators.rest))
        has_key = bool(self._hooks.servers) and (
            is_served or isinstance(decorators.rest, Autotuner)
        )
        platform = current_platform() if has_key and isinstance(function, JITFunction) else NO_GPU
        form = Form(names_of_values(first, decorators), count, platform)
        make_plan = self._make_plan if is_served and has_key else self._hand_on
        bindings = decorators.bindings + self._identity.bindings
        finder = self._finders[count, *kwargs] = generate_finder(
            *(function, decorators, first, count, bindings, platform if has_key else None),
            functools.partial(make_plan, form),
            self._start_again,
        )
        return finder

    def _has_own_run(self, layer: Any) -> bool:
        return self._hooks.has_own_run(layer) and not (self._is_in_run and layer is self.kernel)

    def _is_function(self, layer: Any) -> bool:
        return layer is self.function and not self._has_own_run(layer)

    def _hand_on(self, form: Form, first: Values, *unused: object) -> Plan:
        """Calls the next layer, which has a `run` of its own. That comes back here for the rest."""
        rest, count = self._decorators.rest, form.positional
        keywords = form.names[count:]

        def run(grid: Any, values: Values, warmup: bool = False) -> Any:
            kwargs = dict(zip(keywords, values[count:], strict=False))
            return rest.run(*values[:count], grid=grid, warmup=warmup, **kwargs)

        is_autotuner = isinstance(rest, Autotuner) and self._hooks.servers
        launch = skipping_if_idle(rest, keywords, run, first) if is_autotuner else run
        return Plan(launch, functools.partial(run, warmup=True))

    def _refusal(self, form: Form, named: dict[str, Any], device: int | None) -> str | None:
        """Why no bundle could serve the launch."""
        kinds = (each.kind for each in inspect.signature(self.function.fn).parameters.values())
        if inspect.Parameter.VAR_POSITIONAL in kinds:
            return "a function with *args cannot be served"
        if form.positional > (most := len(self.function.arg_names)):
            name = self.function.__name__
            raise ArgumentTypeError(f"{name}() takes {most} arguments, not {form.positional}")
        if any(isinstance(layer, Autotuner) for layer in self._decorators.below):
            return "a function with two autotuners cannot be served"
        if device is None and isinstance(self.function, JITFunction):
            return "only NVIDIA GPUs are served"
        if getattr(knobs.runtime, "add_stages_inspection_hook", None):
            return "the program changes Triton's compiler with add_stages_inspection_hook"
        return None

    def _make_plan(
        self, form: Form, values: Values, grid: Any, warmup: bool, device: int | None
    ) -> Plan:
        named, name = form.named(values, grid, warmup), self.function.__name__
        servers, causes = self._hooks.servers, []
        if refusal := self._refusal(form, named, device):
            return self._miss(form, servers[0], refusal)
        for server in servers:
            if (server, device) not in self._built:
                where = None if device is None else gpu(device)
                self._built[server, device] = server.bundle.find(name, self._identity, where)
            built = self._built[server, device]
            try:
                if isinstance(built, str):
                    plan: Plan | str = built
                elif self._decorators.autotuner:
                    plan = self._autotuned(form, named, server, built, device)
                else:
                    plan = self._plain(form, named, server, built, device)
            except SpellingError as error:
                plan = str(error)
            if not isinstance(plan, str):
                return plan
            causes.append((server, plan))
        # Of several bundles, the one that has a function of this name knows best.
        return self._miss(form, *max(causes, key=lambda c: bool(c[0].bundle.entries_of(name))))

    def _miss(self, form: Form, server: Any, cause: str) -> Plan:
        function, decorators, hooks = self.function, self._decorators, self._hooks

        def run(grid: Any, values: Values, warmup: bool) -> Any:
            server.report(function.__name__, cause)
            (args, kwargs), layer = form.split(values), decorators.rest
            if decorators.autotuner and not isinstance(function, JITFunction):
                # The interpreter has no times to compare, so any valid config will do.
                config = layer.best_config = kept_by_pruning(
                    layer, form.named(values, grid, warmup), len(args)
                )[0]
                configure(form.named(values, grid, warmup), config, ())
                layer, kwargs = layer.fn, kwargs | config.all_kwargs()
                with hooks.left_to_triton(function):
                    return layer.run(*args, grid=grid, warmup=warmup, **kwargs)
            with hooks.left_to_triton(function):
                return hooks.triton_run(layer)(layer, *args, grid=grid, warmup=warmup, **kwargs)

        return _plan_of(run)

    def _plain(
        self, form: Form, named: dict[str, Any], server: Any, built: Any, device: int | None
    ) -> Plan | str:
        given = {name: named[name] for name in form.names}
        texts = spell_launch(self.function, given, True)
        valid = sorted(built.valid_for(texts), key=lambda match: (match.is_ptx, match.lost_hints))
        choices = [(match, None) for match in valid]
        return self._first_that_loads(form, choices, server, device) or built.cause_of_miss([texts])

    def _first_that_loads(
        self, form: Form, choices: Sequence[tuple[Match, Any]], server: Any, device: int | None
    ) -> Plan | str:
        """Each choice is a variant and its config. The result is empty if there is none."""
        cause = ""
        for match, config in choices:
            key = (form, match.variant, device, id(config))  # the plan keeps the config alive
            try:
                if key not in self._launchers:
                    self._launchers[key] = self._hit(form, match, config, server, device)
                return self._launchers[key]
            except UnfitBinaryError as error:
                cause = cause or f"its variant {match.variant.id} does not run here: {error}"
        return cause

    def _hit(self, form: Form, match: Match, config: Any, server: Any, device: int | None) -> Plan:
        function, autotuner = self.function, self._decorators.autotuner
        fixed = config.all_kwargs() if config else {}

        def call_hooks(values: Values) -> None:
            args, kwargs = form.split(values)
            for hook in function.pre_run_hooks:
                hook(*args, **kwargs, **fixed)

        def interpret(grid: Any, values: Values, warmup: bool) -> Any:
            if config:
                autotuner.best_config = config
            server.hits += not warmup
            args, kwargs = form.split(values)
            run = self._hooks.triton_run(function)
            return run(function, *args, grid=grid, warmup=warmup, **kwargs, **fixed)

        if device is None:
            return _plan_of(interpret, is_hit=True)
        kernel = ServedKernel(function, match, gpu(device), form.platform)
        autotuned = (autotuner, config) if config else None
        launch = kernel.generate(form.names, fixed, server, call_hooks, autotuned)
        return Plan(launch, lambda grid, values: kernel, is_hit=True)

    def _autotuned(
        self, form: Form, named: dict[str, Any], server: Any, built: Any, device: int | None
    ) -> Plan | str:
        function, decorators = self.function, self._decorators
        kept = kept_by_pruning(decorators.autotuner, named, form.positional)
        if twice := named.keys() & {name for config in kept for name in config.all_kwargs()}:
            raise ArgumentTypeError(
                f"{function.__name__}() got {min(twice)} from both the call and its autotuner"
            )
        shipped = [match.arguments for match in built.matches]
        offered = list(candidates(function, decorators, kept, shipped))
        if len(kept) == len(offered) == 1 and kept[0].pre_hook:  # Triton runs this hook only once
            return self._configured_at_each_launch(form, server, [offered[0].config])
        attempts: list[Texts] = []
        choices: list[tuple[Match, Candidate]] = []
        for each in offered:
            configured = configure(named, each.config, decorators.inner_heuristics)
            attempts.append(spell_launch(function, configured, True))
            choices += ((match, each) for match in built.valid_for(attempts[-1]))
        if not choices:
            if all(each.config is not kept[0] for each in offered):  # a capture would add this one
                configured = configure(named, kept[0], decorators.inner_heuristics)
                attempts.insert(0, spell_launch(function, configured, True))
            return str(built.cause_of_miss(attempts))
        key = spell_key(decorators.autotuner, named)
        order = built.tuned_order([match for match, _ in choices], key)
        untuned = {match.variant: number for number, match in enumerate(built.matches)}

        def rank(choice: tuple[Match, Candidate]) -> tuple[int, ...]:
            match, each = choice
            tunables = match.variant.entry["tunables"]
            tuned = order.index(tunables) if tunables in order else len(order)
            # Configs that differ only in a constant that the grid reads may share a binary.
            unlike = sum(tunables.get(name) != text for name, text in each.texts.items())
            quality = each.is_last_resort, match.is_ptx, match.lost_hints
            return *quality, tuned, untuned[match.variant], unlike

        ranked = [(match, each.config) for match, each in sorted(choices, key=rank)]
        if (
            decorators.below
            or not self._is_function(decorators.autotuner.fn)
            or any(config.pre_hook for _, config in ranked)
        ):
            others = (each.config for each in offered if not each.is_last_resort)
            configs = {id(each): each for each in (*(config for _, config in ranked), *others)}
            plan: Plan | str = self._configured_at_each_launch(form, server, [*configs.values()])
        else:
            plan = self._first_that_loads(form, ranked, server, device)
        if not isinstance(plan, str) and len(kept) > 1:
            self._reset_as_after_tuning(named, key, ranked[0][1])
        return plan

    def _reset_as_after_tuning(self, named: dict[str, Any], key: Texts, config: Any) -> None:
        """Triton applies `reset_to_zero` to the first launch of each key, and to no other."""
        dtypes = (str(value.dtype) for value in named.values() if hasattr(value, "dtype"))
        if (
            whole := (id(self._decorators.autotuner), *key.values(), *dtypes)
        ) not in self._hooks.tuning_keys:
            self._hooks.tuning_keys.add(whole)
            if not named["warmup"]:
                self._decorators.autotuner.pre_hook(named | config.all_kwargs(), reset_only=True)

    def _configured_at_each_launch(self, form: Form, server: Any, configs: list[Any]) -> Plan:
        """For configs whose hooks or heuristics have a say in the binary that a launch needs."""
        autotuner, heuristics = self._decorators.autotuner, self._decorators.inner_heuristics
        inner, count = self._hooks.planner_of(self.function), form.positional
        has_own_run = any(map(self._hooks.has_own_run, [*self._decorators.below, self.function]))

        def run(grid: Any, values: Values, warmup: bool) -> Any:
            named = form.named(values, grid, warmup)
            for config in configs:
                configured = configure(named, config, heuristics)
                for name in form.names[:count]:
                    del configured[name]
                plan, own = inner.find(values[:count], configured, grid, warmup)
                if plan.is_hit:
                    break
            else:
                if config is not configs[0]:
                    configure(named, config := configs[0], ())
            autotuner.best_config = config
            if plan.is_hit and not has_own_run:
                return (plan.warm_up if warmup else plan.launch)(grid, own)
            args, kwargs = form.split(values)
            return autotuner.fn.run(
                *args, grid=grid, warmup=warmup, **kwargs, **config.all_kwargs()
            )

        return _plan_of(run, is_hit=True)
