"""`kernmill conv` and `convfp16` etc.: run and check each variant that fits one convolution."""

import collections
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from kernmill_runtime.expressions import parse, quote

from ...builder.kernel import KernelBuild
from ...builder.variant import VariantBuild
from ...commands.cli import require_project
from ...errors import BuildError
from ...execute.action import Action
from ...util.text import count
from ...verify.action import VerifyPaths
from ..backend import call_for
from ..config.signature import FLOPS
from ..config.spec import IgemmOptions
from ..generator.tensors import SIZES
from .driver_worker import LIST_AMD_GPUS, DriveKey, drive
from .flags import COMMANDS, DriverOptions, parse_driver_options
from .opening import Reword, open_convolutions, program_for, warn

# At these limits, the emulator takes minutes for one variant.
MAX_EMULATED_FLOPS, MAX_EMULATED_ELEMENTS = 1 << 32, 1 << 24
_SECONDS = 600.0
_SHOWN_REASONS = 3


class _DriverResult(NamedTuple):
    variant: VariantBuild
    failure: str | None
    seconds: float | None = None


def _why_unusable(variant: VariantBuild, sizes: Mapping[str, int]) -> str | None:
    program = program_for(variant)
    if isinstance(program, str):
        return "are rejected"
    missed = (guard for guard in map(parse, program.guards) if not guard(sizes))
    return next((f"need {quote(guard, sizes)}" for guard in missed), None)


def _flavor(variant: VariantBuild) -> tuple[Any, ...]:
    return tuple(map(variant.variant.tunables.get, ("precision", "tensor_layout", "direction")))


def _available_flags(variants: Sequence[VariantBuild]) -> str:
    """The commands and flags for which there are variants."""
    commands = {precision: command for command, precision in COMMANDS.items()}
    accepted = (v for v in variants if not IgemmOptions.of(v.variant.implementation).rejection)
    found = set(map(_flavor, accepted))
    flags = (
        f"{d} for `{commands[p]} --in_layout {layout.upper()}`" for p, layout, d in sorted(found)
    )
    return ", ".join(flags) or "only rejected variants"


class _Driver:
    def __init__(
        self, options: DriverOptions, kernels: Sequence[KernelBuild], reword: Reword
    ) -> None:
        self._options, self._reword, self._scheduler = options, reword, kernels[0].scheduler
        self.variants = [variant for kernel in kernels for variant in kernel.variants]
        if not self.variants:
            raise BuildError("no variant is left to run")
        self._sizes = options.problem.sizes
        self._flops = parse(FLOPS).integer(self._sizes)
        self._services = kernels[0].context.runner.services
        found = self._services.ask_once(LIST_AMD_GPUS)
        if found.trouble:
            warn(f"no GPU is used, since {found.trouble}")
        self._gpus = {gpu.architecture: gpu for gpu in reversed(found.gpus)}
        self.has_emulated = False

    def _action(self, variant: VariantBuild) -> Action[DriveKey, VerifyPaths, float | None]:
        options, own = self._options, variant.variant
        assert variant.artifact is not None
        action = variant.context.planner.plan(variant.artifact, variant.backend)
        assert isinstance(action, Action)
        verify = replace(
            action.key,
            verification=replace(action.key.verification, timeout=_SECONDS),
            calls=[call_for(own, options.problem)],
        )
        gpu = self._gpus.get(own.target.name)
        paths = action.local_paths._replace(hip=gpu.ordinal if gpu else None)
        key = DriveKey(verify, options.is_checked, options.iterations)
        driving = Action(drive, key, paths, (), action.environment, action.activity, True)
        return driving._replace(sources=variant.source.texts())

    def _run(self, variant: VariantBuild) -> _DriverResult:
        if variant.failure:
            return _DriverResult(variant, variant.failure.message)
        try:
            with self._services.local_slots:
                product = self._services.pool.perform(self._action(variant), _SECONDS)
        except BuildError as error:
            return _DriverResult(variant, variant.source.point_at_origins(str(error)))
        return _DriverResult(variant, None, product.value)

    def _check_emulator_limit(self, target: str) -> None:
        elements = sum(math.prod(self._sizes[name] for name in shape) for shape in SIZES.values())
        if self._flops > MAX_EMULATED_FLOPS or elements > MAX_EMULATED_ELEMENTS:
            raise BuildError(
                f"there is no {target} here, and the emulator takes at most {MAX_EMULATED_FLOPS:,} "
                f"operations on {MAX_EMULATED_ELEMENTS:,} elements. This has {self._flops:,} on "
                f"{elements:,}; try a smaller -n"
            )

    def _line(self, result: _DriverResult) -> str:
        target = result.variant.variant.target.name
        verdict = "ok" if self._options.is_checked else "ran"
        place = self._gpus[target].model if target in self._gpus else "the emulator"
        line = f"  {'FAILED' if result.failure else verdict:6}  {result.variant.name}  on {place}"
        if result.seconds:
            rate = self._flops / result.seconds / 1e12
            line += f"  {1e3 * result.seconds:.4f} ms  {rate:.2f} TFLOP/s"
        details = self._reword(result.failure).splitlines() if result.failure else []
        return "\n      ".join([line, *details])

    def run(self, direction: str) -> list[_DriverResult]:
        flavor = self._options.precision, self._options.layout, direction
        unusable = {v: _why_unusable(v, self._sizes) for v in self.variants if _flavor(v) == flavor}
        if not unusable:
            return []
        chosen = [variant for variant, reason in unusable.items() if not reason]
        emulated = sorted({each.variant.target.name for each in chosen} - self._gpus.keys())
        for target in emulated:
            self._check_emulator_limit(target)
            self.has_emulated = True
        known = count(len(unusable), "variant")
        print(f"{direction}: {len(chosen)} of {known} can run it", flush=True)
        reasons = collections.Counter(filter(None, unusable.values()))
        for reason, number in reasons.most_common(_SHOWN_REASONS):
            print(f"  {number} {reason}")
        self._scheduler.run(variant.compile for variant in chosen)
        for variant in chosen:
            variant.raise_project_fault()
        results = []
        run_all = map if self._gpus else self._scheduler.map  # a GPU times one at a time
        for result in run_all(self._run, chosen):
            print(self._line(result), flush=True)
            results.append(result)
        if timed := [result for result in results if result.seconds]:
            print(f"  fastest: {min(timed, key=lambda result: result.seconds or 0).variant.name}")
        return results


def run_driver(command: str, arguments: Sequence[str]) -> int:
    options = parse_driver_options(command, arguments)
    path = options.config or require_project()
    with open_convolutions(path, options.targets) as (kernels, reword):
        driver = _Driver(options, kernels, reword)
        results = {direction: driver.run(direction) for direction in options.directions}
    ran = [result for own in results.values() for result in own]
    failed = sum(bool(result.failure) for result in ran)
    unserved = [direction for direction, own in results.items() if not own]
    if ran:
        checked = "none was checked" if not options.is_checked else f"{len(ran) - failed} passed"
        print(f"{count(len(ran), 'variant')} ran: {checked}, {failed} failed")
    if options.iterations and driver.has_emulated:
        print("the emulator models no time, so times come only from a GPU")
    if is_lacking := not ran or (unserved and options.needs_all):
        available = _available_flags(driver.variants)
        warn(f"no variant serves {', '.join(unserved)} of this; there is {available}")
    return int(bool(failed or is_lacking))
