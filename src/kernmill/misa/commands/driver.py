"""`kernmill conv` and `convfp16` etc.: run and check each variant that fits one convolution."""

import collections
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from kernmill_runtime.expressions import parse, quote

from ...builder.kernel import KernelBuild
from ...builder.variant import VariantBuild
from ...commands.cli import require_project
from ...errors import BuildError
from ...execute.action import Action
from ...model.artifact import Artifact
from ...util.text import count
from ...verify.action import VerifyPaths
from ..backend import call_for
from ..generator.problems import ConvProblem
from ..generator.tensors import SIZES
from . import results as misa_format
from .code_objects import CodeObjects
from .driver_worker import LIST_AMD_GPUS, DriveKey, GpuTime, drive
from .environment import DriverEnvironment, read_environment
from .flags import DriverOptions, parse_driver_options
from .opening import Reword, load_convolutions, open_build, warn
from .programs import backend_of, program_for
from .results import DriverResult
from .selection import available_flags, matches, select_variants

# At these limits, the emulator takes minutes for one variant.
MAX_EMULATED_FLOPS, MAX_EMULATED_ELEMENTS = 1 << 32, 1 << 24
_SECONDS = 600.0
_SHOWN_REASONS = 3
_REJECTED = "are rejected"


def _symbol(variant: VariantBuild) -> str:
    return backend_of(variant).accepted_program(variant.variant).tiling.symbol


def _check_emulator_limit(problem: ConvProblem, target: str) -> None:
    flops, sizes = misa_format.flops_of(problem), problem.sizes
    elements = sum(math.prod(sizes[name] for name in shape) for shape in SIZES.values())
    if flops > MAX_EMULATED_FLOPS or elements > MAX_EMULATED_ELEMENTS:
        raise BuildError(
            f"there is no {target} here, and the emulator takes at most {MAX_EMULATED_FLOPS:,} "
            f"operations on {MAX_EMULATED_ELEMENTS:,} elements. This has {flops:,} on "
            f"{elements:,}; try a smaller -n"
        )


class _Driver:
    def __init__(
        self,
        options: DriverOptions,
        environment: DriverEnvironment,
        binaries: CodeObjects | None,
        kernels: Sequence[KernelBuild],
        reword: Reword,
    ) -> None:
        """Without `binaries`, it compiles the variants that it runs."""
        self._options, self._environment, self._binaries = options, environment, binaries
        self._reword, self._scheduler = reword, kernels[0].scheduler
        variants = [variant for kernel in kernels for variant in kernel.variants]
        self.variants = select_variants(variants, environment, binaries)
        self._services = kernels[0].context.runner.services
        found = self._services.ask_once(LIST_AMD_GPUS)
        if found.trouble:
            warn(f"no GPU is used, since {found.trouble}")
        self._gpus = {gpu.architecture: gpu for gpu in reversed(found.gpus)}
        self.has_emulated = False

    def _problem(self, variant: VariantBuild) -> ConvProblem:
        vector_c = backend_of(variant).accepted_program(variant.variant).tiling.vector_c
        return self._options.problem._replace(vector_c=vector_c)

    def _why_unusable(self, variant: VariantBuild) -> str | None:
        program = program_for(variant)
        if isinstance(program, str):
            return _REJECTED
        sizes = self._problem(variant).sizes
        missed = (guard for guard in map(parse, program.guards) if not guard(sizes))
        return next((f"need {quote(guard, sizes)}" for guard in missed), None)

    def _artifacts(self, variants: Sequence[VariantBuild]) -> dict[VariantBuild, Artifact | None]:
        """An artifact is None if its variant has failed to compile."""
        if not self._binaries:
            self._scheduler.run(variant.compile for variant in variants)
            for variant in variants:
                variant.raise_project_fault()
            return {variant: variant.artifact for variant in variants}
        try:
            return {variant: self._binaries.artifact(variant) for variant in variants}
        except BuildError as error:
            advice = "run `kernmill misa` again, or choose a kernel with IGEMM_RUN_ONLY_KERNEL"
            raise BuildError(f"{error}\n{advice}") from None

    def _action(
        self, variant: VariantBuild, artifact: Artifact
    ) -> Action[DriveKey, VerifyPaths, GpuTime | None]:
        options, own = self._options, variant.variant
        action = variant.context.planner.plan(artifact, variant.backend)
        assert isinstance(action, Action)
        verify = replace(
            action.key,
            verification=replace(action.key.verification, timeout=_SECONDS),
            calls=[call_for(own, self._problem(variant))],
        )
        gpu = self._gpus.get(own.target.name)
        paths = action.local_paths._replace(hip=gpu.ordinal if gpu else None)
        key = DriveKey(verify, options.is_checked, options.iterations)
        driving = Action(drive, key, paths, (), action.environment, action.activity, True)
        return driving._replace(sources=variant.source.texts())

    def _run(self, number: int, variant: VariantBuild, artifact: Artifact | None) -> DriverResult:
        result = DriverResult(number, _symbol(variant))
        if artifact is None:
            assert variant.failure
            return result._replace(failure=variant.failure.message)
        try:
            with self._services.local_slots:
                time = self._services.pool.perform(self._action(variant, artifact), _SECONDS).value
        except BuildError as error:
            return result._replace(failure=variant.source.point_at_origins(str(error)))
        target, clock = variant.variant.target.name, self._environment.clock_mhz
        speed = misa_format.speed_of(time, self._options, target, clock) if time else None
        return result._replace(speed=speed)

    def _line(self, direction: str, variant: VariantBuild, result: DriverResult) -> str:
        target = variant.variant.target.name
        fields = [str(result.speed)] if result.speed else []
        if target not in self._gpus:
            fields.append(f"emulated:{target}")
        if result.failure or self._options.is_checked:
            fields.append("valid:n" if result.failure else "valid:y")
        line = misa_format.kernel_line(direction, result.number, result.symbol, fields)
        details = self._reword(result.failure).splitlines() if result.failure else []
        return "\n      ".join([line, *details])

    def _print_heading(self, direction: str, unusable: Mapping[VariantBuild, str | None]) -> None:
        targets = {v.variant.target.name for v, reason in unusable.items() if not reason}
        models = [self._gpus[target].model for target in sorted(targets & self._gpus.keys())]
        reasons = collections.Counter(filter(None, unusable.values()))
        usable, known = len(unusable) - reasons.total(), count(len(unusable), "variant")
        place = f", on {' and '.join(models)}" if models else ""
        print(f"{direction}: {usable} of {known} can run it{place}", flush=True)
        for reason, number in reasons.most_common(_SHOWN_REASONS):
            print(f"  {number} {reason}")

    def run(self, direction: str) -> list[DriverResult]:
        matching = (each for each in self.variants if matches(each, self._options, direction))
        if not (unusable := {variant: self._why_unusable(variant) for variant in matching}):
            return []
        listed = [variant for variant, reason in unusable.items() if reason != _REJECTED]
        numbers = {variant: n for n, variant in enumerate(listed) if not unusable[variant]}
        for target in sorted({each.variant.target.name for each in numbers} - self._gpus.keys()):
            _check_emulator_limit(self._options.problem, target)
            self.has_emulated = True
        self._print_heading(direction, unusable)
        artifacts = self._artifacts(list(numbers))
        run_all = map if self._gpus else self._scheduler.map  # a GPU times one at a time
        pending = iter(run_all(lambda v: self._run(numbers[v], v, artifacts[v]), list(numbers)))
        results = []
        for number, variant in enumerate(listed):
            if variant in numbers:
                results.append(next(pending))
                line = self._line(direction, variant, results[-1])
            else:
                line = misa_format.kernel_line(
                    direction, number, _symbol(variant), ["not applicable"]
                )
            print(line, flush=True)
        if self._environment.logs_fastest:
            print(misa_format.sizes_line(self._options.problem))
        if self._environment.logs_fastest or misa_format.fastest_of(results):
            print(misa_format.fastest_line(results))
        return results


def run_driver(command: str, arguments: Sequence[str]) -> int:
    options = parse_driver_options(command, arguments)
    environment = read_environment(os.environ)
    binaries = CodeObjects(environment.hsaco) if environment.hsaco else None
    path = options.config or environment.config or require_project()
    with open_build(path, options.targets) as (build, reword):
        driver = _Driver(options, environment, binaries, load_convolutions(build, path), reword)
        results = {direction: driver.run(direction) for direction in options.directions}
    if environment.writes_csv:
        rows = (misa_format.csv_row(command, options, *each) for each in results.items())
        with open(misa_format.CSV_FILE, "a", encoding="utf-8") as file:
            file.write("".join(rows))
    ran = [result for own in results.values() for result in own]
    failed = sum(bool(result.failure) for result in ran)
    unserved = [direction for direction, own in results.items() if not own]
    if ran:
        checked = "none was checked" if not options.is_checked else f"{len(ran) - failed} passed"
        print(f"{count(len(ran), 'variant')} ran: {checked}, {failed} failed")
    if options.iterations and driver.has_emulated:
        print("the emulator models no time, so times come only from a GPU")
    if is_lacking := not ran or (unserved and options.needs_all):
        available = available_flags(driver.variants)
        warn(f"no variant serves {', '.join(unserved)} of this; there is {available}")
    return int(bool(failed or is_lacking))
