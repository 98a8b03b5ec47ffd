"""`tune`: the project supplies the tuner with binaries, and compiles only those asked for."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..errors import BuildError, ProjectError
from ..execute.action import Action, Product, T
from ..model.project import BUNDLE
from ..model.spec import Workload
from ..model.workloads import requested_workloads
from ..records.record import DeviceModel
from ..select.candidates import describe
from ..tune.options import TuneOptions
from ..tune.provider import BuiltVariant, TuningDevice, Unusable, VariantProvider
from ..tune.session import TuneSummary, tune_on_all_devices
from ..util.files import read_or_none
from .build import Build
from .kernel import KernelBuild, run_steps
from .step import REPLAY_LINE
from .variant import VariantBuild

Variables = Callable[[str], str | None]
Say = Callable[[str], None]


class ProjectProvider(VariantProvider):
    def __init__(self, kernel: KernelBuild, requested: Mapping[str, Workload]) -> None:
        if kernel.spec is None:
            raise BuildError(str(kernel.error))
        self._shop, self.spec = kernel.shop, kernel.spec
        self._variants = {each.variant.id: each for each in kernel.variants}
        self.kernel, self.signature = kernel.name, kernel.spec.signature
        self.candidates = describe([each.variant for each in kernel.variants], requested)
        self.others = frozenset(kernel.known_variants() - self._variants.keys())
        self.may_fail = kernel.spec.on_failure == "skip"
        kernel.shop.outputs.make_folder(os.path.dirname(kernel.expand.products[0]))
        kernel.expand.run()

    def perform(self, action: Action[Any, Any, T], seconds: float) -> Product[T]:
        return self._shop.runner.carry_out(action, seconds)

    def cluster_devices(self) -> Sequence[TuningDevice]:
        delegate = self._shop.runner.services.delegate
        declared = {d.model: d for d in (delegate.devices() if delegate else ()) if d.is_declared}
        return [
            TuningDevice(
                DeviceModel(d.model, d.architecture),
                d.provides,
                0 if d.driver else None,
                d.identity,
            )
            for d in declared.values()
        ]

    def _unusable(self, variant: VariantBuild) -> Unusable | None:
        if variant.failure and variant.is_the_projects_fault:
            raise ProjectError(variant.failure)
        if variant.failure:
            return Unusable(variant.failure.partition(REPLAY_LINE)[0], True)
        return None

    def build(self, names: Sequence[str]) -> dict[str, BuiltVariant | Unusable]:
        run_steps([self._variants[name].compile for name in names])
        outcomes: dict[str, BuiltVariant | Unusable] = {}
        for name in names:
            if unusable := self._unusable(self._variants[name]):
                outcomes[name] = unusable
            elif (artifact := self._variants[name].compile.artifact()).compiled.rejected:
                outcomes[name] = Unusable(artifact.compiled.rejected, False)
            else:
                outcomes[name] = BuiltVariant(
                    self._shop.planner.verification(artifact), artifact.binary_path
                )
        return outcomes

    def _verdict(self, variant: VariantBuild) -> Sequence[str] | Unusable:
        verdict, result = variant.verify.verdict, variant.verify.result
        if unusable := self._unusable(variant):
            return unusable
        if verdict.evidence != "device" or result is None:
            return Unusable(verdict.rejected or verdict.note or "it did not run", False)
        states = self._shop.runner.services.snapshot.load_states(result.inputs) or {}
        return [path for path, state in states.items() if state not in ("present", "absent")]

    def verify(
        self, names: Sequence[str], device: TuningDevice
    ) -> dict[str, Sequence[str] | Unusable]:
        run_steps([self._variants[name].verify for name in names])
        return {name: self._verdict(self._variants[name]) for name in names}

    def read(self, path: str) -> bytes | None:
        return read_or_none(self._shop.outputs.full(path))


def tune_kernel(
    build: Build, name: str, variable: Variables, is_forced: bool, is_named: bool, say: Say
) -> None:
    options = TuneOptions.read(variable, is_forced)
    kernel = build.open_whole(name)
    if kernel.spec is None or kernel.records is None:
        raise BuildError(str(kernel.error))
    try:
        requested = requested_workloads(variable("shape"), [kernel.spec])
    except BuildError as error:
        if is_named:
            raise
        build.visits[name] = str(error)
        return
    if not kernel.records.by_path:  # before the time is spent on measuring it all again
        for sentence in build.orphans.renamed:
            say(sentence)
    build.visits[name] = TuneSummary(has_searched=True)  # as far as a failure leaves it
    provider, services = ProjectProvider(kernel, requested), kernel.shop.runner.services
    records = list(kernel.records.by_path.items())
    try:
        visit = tune_on_all_devices(
            provider, records, build.root, options, bool(requested), services.ask_once, say
        )
    finally:
        build.reopen(name)
    build.visits[name] = visit._replace(
        has_searched=visit.has_searched and kernel.spec.build == "all"
    )
    if not visit.has_device:
        targets = ", ".join(sorted({each.target for each in provider.candidates}))
        message = f"{name} is built for {targets}, which this machine does not run; see `pack`"
        if not targets:
            message = f"targets={','.join(build.settings.targets)} selects no variant of {name}"
        build.visits[name] = message
        if is_named:
            del build.visits[name]
            raise BuildError(message)
        say(message)


def conclude(build: Build, say: Say) -> None:
    """Brings the bundle up to date, unless that would build what was not asked for."""
    visits = [visit for visit in build.visits.values() if isinstance(visit, TuneSummary)]
    if build.visits and not visits:
        raise BuildError("\n".join(dict.fromkeys(map(str, build.visits.values()))))
    if not visits or build.will_bundle:
        return
    done = [
        name
        for name, v in build.visits.items()
        if isinstance(v, TuneSummary) and not v.has_searched
    ]
    if set(build.stale()) <= set(done):
        build.load(build.stale())
        build.check_targets()
        build.bundle.run()
        say(f"{BUNDLE} {'was written' if build.bundle.did_work else 'is up to date'}")
    else:
        say("run kernmill to build the bundle from these records")
