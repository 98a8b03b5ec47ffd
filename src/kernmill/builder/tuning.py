"""`tune`: runs the tuner in a project, which compiles only the variants that the tuner asks for."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..errors import BuildError
from ..execute.action import Action, Product, T
from ..execute.gpus import LIST_GPUS, GpuListing
from ..model.project import BUNDLE
from ..model.spec import Workload
from ..model.workloads import requested_workloads
from ..records.record import DeviceModel
from ..samples.storage import sample_folder
from ..select.candidates import describe
from ..select.sampled_candidates import TimedSamples, describe_sampled, timed_samples
from ..tune.devices import TuningDevice
from ..tune.provider import BuiltVariant, Unusable, VariantProvider
from ..tune.tuner import KernelTuning, TuneOptions
from ..util.files import read_or_none
from ..util.text import say
from ..verify.samples.planning import find_samples
from .build import Build
from .kernel import KernelBuild
from .step import REPLAY_LINE, BuildStep
from .variant import VariantBuild


class ProjectProvider(VariantProvider):
    def __init__(self, kernel: KernelBuild, requested: Mapping[str, Workload]) -> None:
        self._context, self._scheduler, self.spec = kernel.context, kernel.scheduler, kernel.spec
        self._variants = {each.variant.id: each for each in kernel.variants}
        self.kernel, self.signature = kernel.name, kernel.spec.signature
        variants, captured = [each.variant for each in kernel.variants], kernel.spec.captured
        self._timed_on: Mapping[str, TimedSamples] = {}
        if captured and kernel.context.samples:
            self.captured = captured.space
            self._timed_on = timed_samples(variants, kernel.context.samples)
            self.candidates = [describe_sampled(v, self._timed_on[v.id]) for v in variants]
        else:
            self.candidates = describe(variants, requested)
        self.others = frozenset(kernel.known_variants() - self._variants.keys())
        # Writing the bundle stops if a captured variant that would ship has failed.
        self.may_fail = kernel.spec.on_failure == "skip" or bool(captured)
        self.has_shape = kernel.name in requested or bool(captured)
        self.records = kernel.records.by_path
        kernel.prepare()

    def perform(self, action: Action[Any, Any, T], seconds: float) -> Product[T]:
        return self._context.runner.execute(action, seconds)

    def list_gpus(self) -> GpuListing:
        return self._context.runner.services.ask_once(LIST_GPUS)

    def cluster_devices(self) -> Sequence[TuningDevice]:
        cluster = None if self.captured else self._context.runner.services.cluster  # samples stay
        declared = {d.model: d for d in (cluster.devices() if cluster else ()) if d.is_declared}
        return [
            TuningDevice(
                DeviceModel(d.model, d.architecture),
                d.provides,
                0 if d.driver else None,
                d.identity,
            )
            for d in declared.values()
        ]

    def _failure(self, variant: VariantBuild) -> Unusable:
        variant.raise_project_fault()
        assert variant.failure is not None
        return Unusable(variant.failure.message.partition(REPLAY_LINE)[0], True)

    def _built(self, variant: VariantBuild) -> BuiltVariant | Unusable:
        if variant.failure or not (artifact := variant.artifact):
            return self._failure(variant)
        if artifact.compiled.rejected:
            return Unusable(artifact.compiled.rejected, False)
        built = BuiltVariant(self._context.planner.verification(artifact), artifact.binary_path)
        if not self.captured:
            return built
        if isinstance(samples := find_samples(artifact, self._context.samples), str):
            return Unusable(samples, False, lacks_samples=True)
        return built._replace(samples=samples, timed_on=self._timed_on[artifact.variant.id])

    def build(self, names: Sequence[str]) -> dict[str, BuiltVariant | Unusable]:
        self._scheduler.run(self._variants[name].compile for name in names)
        return {name: self._built(self._variants[name]) for name in names}

    def _verdict(self, variant: VariantBuild) -> Sequence[str] | Unusable:
        if not (verified := variant.verify.output()):
            return self._failure(variant)
        verdict, run = verified.verdict, verified.run
        if verdict.evidence != "device" or run is None:
            return Unusable(verdict.rejected or verdict.note or "it did not run", False)
        return self._context.runner.services.snapshot.inputs_read(run.result.inputs)

    def verify_steps(self, names: Sequence[str]) -> list[BuildStep]:
        return [self._variants[name].verify for name in names]

    def verify(
        self, names: Sequence[str], device: TuningDevice
    ) -> dict[str, Sequence[str] | Unusable]:
        self._scheduler.run(self.verify_steps(names))
        return {name: self._verdict(self._variants[name]) for name in names}

    def read(self, path: str) -> bytes | None:
        return read_or_none(self._context.outputs.full(path))


def require_samples(kernel: KernelBuild) -> None:
    """Raises BuildError for a captured kernel that has nothing to run on."""
    if kernel.context.samples and not kernel.context.samples.by_path:
        raise BuildError(
            f"{kernel.name} has no samples in {sample_folder(kernel.name)} to be tuned on; "
            "run its program under `kernmill capture`"
        )


class ProjectTuning:
    """One `tune` command, which may cover several kernels."""

    def __init__(
        self, build: Build, variable: Callable[[str], str | None], is_forced: bool
    ) -> None:
        self._build, self._variable = build, variable
        self._options = TuneOptions.read(variable, is_forced)
        self._skipped: list[str] = []  # why, for each kernel that cannot be tuned here
        self._tuned: dict[str, bool] = {}  # whether all that the bundle needs of it is compiled
        self._unfinished: list[tuple[KernelTuning, list[BuildStep]]] = []

    def tune(self, name: str, is_named: bool) -> None:
        """A kernel that cannot be tuned here is an error only if the command line names it."""
        build = self._build
        kernel = build.open_kernel(name, "tune")
        spec = kernel.spec
        try:
            requested = requested_workloads(self._variable("shape"), [spec])
            require_samples(kernel)
        except BuildError as error:
            if is_named:
                raise
            self._skipped.append(str(error))
            if spec.captured and self._variable("shape") is None:
                say(str(error))
            return
        if not kernel.records.by_path:  # warn before time is spent on measuring it all again
            for sentence in build.orphans.renamed:
                say(sentence)
        self._tuned[name] = False
        provider = ProjectProvider(kernel, requested)
        tuning = KernelTuning(provider, build.root, self._options)
        try:
            summary = tuning.compare()
            if spec.captured:
                self._unfinished.append((tuning, provider.verify_steps(tuning.to_verify())))
            else:
                tuning.finish()
        finally:
            build.reload(name)
        if summary.has_device:
            self._tuned[name] = not summary.has_searched or spec.build != "all"
            return
        del self._tuned[name]
        targets = ", ".join(sorted({each.target for each in provider.candidates}))
        message = f"{name} is built for {targets}, which this machine does not run; see `pack`"
        if not targets:
            message = f"targets={','.join(build.settings.targets)} selects no variant of {name}"
        if is_named:
            raise BuildError(message)
        self._skipped.append(message)
        say(message)

    def _finish_captured(self) -> None:
        """Each kernel has only a few general variants, so those of all kernels compile together."""
        self._build.scheduler.run(step for _, steps in self._unfinished for step in steps)
        errors = []
        for tuning, _ in self._unfinished:
            try:
                tuning.finish()
            except BuildError as error:
                errors.append(str(error))
            self._build.reload(tuning.provider.kernel)
        if errors:
            raise BuildError("\n".join(errors))

    def conclude(self, will_bundle: bool) -> None:
        """Brings the bundle up to date, unless that would build what was not asked for."""
        build = self._build
        self._finish_captured()
        if self._skipped and not self._tuned:
            raise BuildError("\n".join(dict.fromkeys(self._skipped)))
        if not self._tuned or will_bundle:
            return
        if all(self._tuned.get(name) for name in build.unstamped()):
            build.load(build.unstamped())
            build.check_targets()
            has_changed = build.bundle.run().did_work
            say(f"{BUNDLE} {'was written' if has_changed else 'is up to date'}")
        else:
            say("run kernmill to build the bundle from these records")
