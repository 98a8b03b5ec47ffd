"""One kernel in a build: its config, its variants' steps, and what they leave behind."""

import collections
import concurrent.futures
import contextlib
import functools
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from ..backends.interface import Backend, find_backend
from ..backends.render import Renderer
from ..cache.outputs import Outputs
from ..config.backend_keys import ConfigContext
from ..errors import BuildError
from ..execute.runner import Runner, Services
from ..model.project import Settings, kernel_folder, variants_file
from ..model.spec import KernelSpec
from ..model.target_selection import targets_of
from ..model.targets import SUCCESSION, SUCCESSORS
from ..model.variants import Variant, expand
from ..package.fragments import Outcome, manifest_fragment, report_fragment, variants_document
from ..records.record import flavor_text
from ..report.compile_commands import commands_fragment
from ..report.junit import junit_fragment
from ..util.files import digest, entries
from ..util.machine import at_once
from ..verify.planning import Planner
from .build_log import BuildLog, summarize
from .composite import Composites
from .optional import Sifted, sift
from .origins import origins
from .records import Records
from .shipping import Shipment, Shipping
from .specs import load_spec
from .stages import BuildContext
from .state import KernelResult, KernelState
from .step import BuildStep
from .variant import VariantBuild


def run_steps(steps: Sequence[BuildStep]) -> None:
    """On all cores, for work that doit's graph could not know of. Failures stay with the steps."""

    def run(step: BuildStep) -> None:
        with contextlib.suppress(BuildError):
            if not step.is_current():
                step.run()

    threads = concurrent.futures.ThreadPoolExecutor(at_once())
    try:
        list(threads.map(run, steps))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def _by_flavor(variants: Sequence[Variant]) -> list[Variant]:
    """Where a call leaves a dtype open, the first variant decides it. In this order, that does
    not depend on which implementation wins."""
    groups: dict[tuple[str, str], list[Variant]] = {}
    for variant in variants:
        key = flavor_text(variant.types, variant.options), variant.target.name
        groups.setdefault(key, []).append(variant)
    return [variant for group in groups.values() for variant in group]


class ConfigStep(BuildStep):
    """The config has been read by the time that steps exist; this reports how that went."""

    def __init__(self, kernel: "KernelBuild") -> None:
        self.name = f"config:{kernel.name}"
        self._kernel = kernel

    def reasons(self) -> list[str]:
        kernel = self._kernel
        if kernel.error:
            return [f"it will fail: {kernel.error}"]
        changes = kernel.shop.build_log.changes(self.name, summarize(kernel.config_digests))
        return ["it has not run yet"] if changes is None else list(changes.values())

    def is_current(self) -> bool:
        return not self.reasons()

    def run(self) -> None:
        if self._kernel.error:
            raise self._kernel.error

    def forget(self) -> None:
        self._kernel.shop.build_log.discard()


class ExpandStep(BuildStep):
    def __init__(self, kernel: "KernelBuild") -> None:
        self.name = f"expand:{kernel.name}"
        self.needs = (f"config:{kernel.name}",)
        self._kernel = kernel
        self._outputs = kernel.shop.outputs
        self._folder = kernel_folder(kernel.name)

    @property
    def products(self) -> Sequence[str]:
        return (variants_file(self._kernel.name),)

    @functools.cached_property
    def _document(self) -> bytes:
        if self._kernel.spec is None:
            raise BuildError(str(self._kernel.error))
        return variants_document(self._kernel.spec, self._kernel.expanded)

    def _strays(self) -> list[str]:
        """The folders of variants that are gone. A user's files in them stay."""
        wanted = {*self.products, *(each.folder for each in self._kernel.variants)}
        found = (f"{self._folder}/{name}" for name in self._outputs.entries(self._folder))
        return [path for path in found if path not in wanted and self._outputs.has_own(path)]

    def _links(self) -> list[str]:
        folders = (self._folder, *(each.folder for each in self._kernel.variants))
        return [folder for folder in folders if os.path.islink(self._outputs.full(folder))]

    def reasons(self) -> list[str]:
        if self._kernel.error:
            return self._kernel.config.reasons()
        if not self._outputs.holds(self.products[0], digest(self._document)):
            return [*self._kernel.config.reasons(), f"{self.products[0]} is missing or out of date"]
        return [f"{path} is no variant's folder" for path in (*self._strays(), *self._links())]

    def is_current(self) -> bool:
        return not self.reasons()

    def run(self) -> None:
        self._outputs.make_folder(self._folder)
        self._outputs.ensure(self.products[0], self._document)
        for path in self._strays():
            self._outputs.remove(path)
        for path in self._links():
            self._outputs.make_folder(path)

    def forget(self) -> None:
        self._outputs.remove(self.products[0])


class KernelBuild:
    def __init__(
        self,
        state: KernelState,
        services: Services,
        settings: Settings,
        force: bool,
        purpose: Literal["bundle", "tune", "pack"] = "bundle",
        only_lists_variants: bool = False,
    ) -> None:
        """For any purpose but the bundle, it has every variant and takes no record's word.

        With `only_lists_variants`, it opens just those that an earlier build has left a folder
        for, so that the report keeps them.
        """
        self._only_lists_variants = only_lists_variants
        self._purpose = purpose
        self.name = state.name
        self._state = state
        self._settings = settings
        runner = Runner(services)
        self._tracker = runner.tracker
        outputs = Outputs(services.root, self._tracker.watched)
        build_log = BuildLog(self.name, self._tracker, Outputs(services.root))
        composites, planner = Composites(runner, force), Planner(runner, settings)
        self._has_looked_ahead = False
        shared = runner, composites, planner, outputs, build_log, settings, force
        self.shop = BuildContext(*shared, self._look_ahead)
        self.spec: KernelSpec | None = None
        self.error: BuildError | None = None
        self.config_digests: dict[str, str] = {}
        self.records: Records | None = None
        self.expanded: list[Variant] = []
        self.variants: list[VariantBuild] = []  # those that are to be built
        self._unopened: list[Variant] = []  # those that are to be built by another command
        self._sifted = Sifted([], [], {})
        self._shipping: Shipping | None = None
        self._backends: dict[str, Backend[Any]] = {}
        self._renderers: dict[str, Renderer] = {}
        try:
            self._read()
        except BuildError as error:
            self.error = error
        self.config, self.expand = ConfigStep(self), ExpandStep(self)
        running = () if only_lists_variants else self.variants
        self.steps = [self.config, self.expand, *(step for each in running for step in each.steps)]

    def _backend(self, name: str) -> Backend[Any]:
        if name not in self._backends:
            backend = find_backend(name)
            self._backends[name] = backend(self.shop.runner)
            self.shop.runner.include_code(sys.modules[backend.__module__])
        return self._backends[name]

    def _entries(self, folder: str) -> list[str]:
        return entries(os.path.join(self.shop.runner.services.root, folder))

    def _read(self) -> None:
        path, *others = self._state.configs
        if others:
            raise BuildError(f"{others[0]}:1: {path} already defines the kernel {self.name}")
        for package in ("yaml", "jinja2"):
            self._tracker.package(package)
        content = self._tracker.read(path)
        self.config_digests = {path: digest(content)}
        surroundings = ConfigContext(
            self._tracker.exists, self._backend, self._entries, self._state.starts
        )
        spec = load_spec(self.name, path, content, surroundings, self.shop.runner.include_code)
        self._renderers = {each.name: Renderer(self._tracker) for each in spec.implementations}
        self.records = Records(self._tracker, self.name)
        self.config_digests |= {path: digest(text) for path, text in self.records.contents.items()}
        expanded = expand(spec, self._settings.targets, self._purpose == "pack")
        self._sifted = sift(expanded, self._backends, self._settings.targets)
        self.expanded = self._sifted.kept
        if self._purpose == "bundle":
            self.shop = self.shop._replace(records=self.records)
            records = list(self.records.by_path.values())
            self._shipping = Shipping(self.shop.runner.services.root, spec, self.expanded, records)
        wanted = self._shipping.to_build() if self._shipping else self.expanded
        if self._only_lists_variants:
            present = set(self.shop.outputs.entries(kernel_folder(self.name)))
            self._unopened = [variant for variant in wanted if variant.id not in present]
            wanted = [variant for variant in wanted if variant.id in present]
        self.variants = [self.open_variant(variant) for variant in wanted]
        self.spec = spec

    def _look_ahead(self) -> None:
        if self.shop.runner.services.remote and not self._has_looked_ahead:
            self._has_looked_ahead = True
            for each in self.variants:
                (each.verify if each.compile.is_done else each.compile).look_ahead()

    def open_variant(self, variant: Variant) -> VariantBuild:
        backend = self._backends[variant.implementation.backend.name]
        renderer = self._renderers[variant.implementation.name]
        return VariantBuild(self.shop, variant, backend, renderer)

    def known_variants(self) -> set[str]:
        """Also those that `targets=` leaves out, or a missing compiler."""
        unselected = expand(self.spec) if self.spec and self._settings.targets else ()
        return {variant.id for variant in (*self.expanded, *self._sifted.left_out, *unselected)}

    @property
    def left_out(self) -> dict[str, str]:
        """Why, for each optional implementation and target whose compiler is missing."""
        return self._sifted.remarks

    def remarks(self, built: Iterable[VariantBuild] | None = None) -> dict[str, str]:
        """On implementations that are left out, or are built with less than they could have."""
        remarks = dict(self.left_out)
        built = built or (each for each in self.variants if each.compile.is_done)
        for each in {(v.variant.implementation.name, v.variant.target): v for v in built}.values():
            own, target, caveat = each.variant.implementation, each.variant.target.name, ""
            with contextlib.suppress(BuildError):
                caveat = each.backend.caveat(each.variant) or ""
            named = (*own.targets, *self._settings.targets)
            if SUCCESSION not in caveat and any(SUCCESSORS.get(n.lower()) == target for n in named):
                caveat = "; ".join(filter(None, (SUCCESSION, caveat)))
            remarks |= {own.name: caveat} if caveat else {}
        return {f"{self.name}/{subject}": text for subject, text in remarks.items()}

    def _missing(self) -> list[Variant]:
        """Under `build: tuned`, those that have to step in for others that fell short."""
        if not self._shipping or not self.spec or self.spec.build == "all":
            return []
        outcomes = filter(None, (each.outcome() for each in self.variants))
        wanted = self._shipping.to_build(list(outcomes))
        present = {each.variant for each in self.variants}
        return [variant for variant in wanted if variant not in present]

    def finish(self) -> None:
        """Does what is left when doit's tasks are done, or what has none. Raises BuildError."""
        self.config.run()
        if not self.expand.is_current():
            self.expand.run()
        while True:
            waiting = [each for each in self.variants if not each.failure]
            for stage in (0, -1):  # a verification renders only if it has to compile
                run_steps([each.steps[stage] for each in waiting if not each.steps[stage].is_done])
            for each in self.variants:
                is_fatal = each.failure and (each.is_the_projects_fault or not each.may_fail)
                if (
                    fault := each.failure
                    if is_fatal
                    else each.verify.is_done and each.verify.shortfall()
                ):
                    raise BuildError(f"{each.name}: {fault}")
            if not (missing := self._missing()):
                return
            place = {variant: number for number, variant in enumerate(self.expanded)}
            self.variants += map(self.open_variant, missing)
            self.variants.sort(key=lambda each: place[each.variant])

    def _staleness(self, outcomes: Sequence[Outcome]) -> list[str]:
        if not self.records or not self.records.by_path or not self._shipping:
            return []
        describe = self.shop.planner.verification
        built = {each.variant.id: describe(each.artifact) for each in outcomes if each.artifact}
        targets = {variant.target.name for variant in self.expanded}
        newcomers = self._shipping.newcomers(self.records.by_path)
        return self.records.staleness(built, self.known_variants(), targets, newcomers)

    def matched_targets(self) -> list[str]:
        """The items of `targets=` that select a variant of this kernel."""
        variants = (*self.expanded, *self._sifted.left_out)
        built = {(each.implementation.name, each.target): each for each in variants}.values()
        return [
            item
            for item in self._settings.targets
            if any(v.target in targets_of(v.kernel, v.implementation, [item], True) for v in built)
        ]

    def _sweep(self, folder: str, outcome: Outcome) -> None:
        for name in self.shop.outputs.entries(folder):
            if f"{folder}/{name}" in outcome.files:
                self.shop.outputs.claim(f"{folder}/{name}")
            else:
                self.shop.outputs.remove(f"{folder}/{name}")

    def _record(self) -> None:
        build_log = self.shop.build_log
        build_log.record(self.config.name, summarize(self.config_digests))
        for name, renderer in self._renderers.items():
            mine = [each for each in self.variants if each.variant.implementation.name == name]
            if not self._unopened and all(each.compile.is_done for each in mine):
                build_log.record(f"sources:{name}", summarize(renderer.digests))
        steps = (step.name for each in self.variants for step in (each.compile, each.verify))
        build_log.save({*steps, *(f"sources:{name}" for name in self._renderers)})

    def settle(self, write: bool) -> KernelResult:
        """Gathers the outcomes. With `write`, also tidies up, and stamps what is final."""
        if self.spec is None:
            suite = junit_fragment(self.name, (), {}, str(self.error))
            return KernelResult.of({}, False, manifest=b"", report=b"", junit=suite, commands=b"")
        settled = [(each, outcome) for each in self.variants if (outcome := each.outcome())]
        outcomes = [outcome for _, outcome in settled]
        is_complete = all(each.failure or each.verify.is_current() for each in self.variants)
        is_complete = is_complete and not self._unopened and not self._missing()
        shipment = Shipment(None)
        if is_complete and self._shipping:
            shipment = self._shipping.shipment(outcomes)
        facts: dict[str, Any] = {
            "stale": self._staleness(outcomes),
            "excess": shipment.excess and f"{self.spec.path}: {shipment.excess}",
            "remarks": self.remarks(),
            "statuses": collections.Counter(outcome.status for outcome in outcomes),
            "evidence": collections.Counter(o.evidence for o in outcomes if o.status == "ok"),
            "targets": self.matched_targets(),
            "all targets": sorted({variant.target.name for variant in self.expanded}),
            "failures": {each.name: each.failure for each in self.variants if each.failure},
            "notes": collections.Counter(o.note for o in outcomes if o.status == "ok" and o.note),
        }
        verified = (each for each in self.variants if each.verify.is_done)
        shortfalls = {e.variant.id: text for e in verified if (text := e.verify.shortfall())}
        sound = (each for each, outcome in settled if outcome.status == "ok" and is_complete)
        shipped = [
            v for v in sound if shipment.variants is None or v.variant.id in shipment.variants
        ]
        made_by = origins(self._tracker.snapshot, shipped)
        result = KernelResult.of(
            facts,
            is_complete,
            manifest=manifest_fragment(
                self.spec, outcomes, _by_flavor(self.expanded), *shipment[:2], made_by
            ),
            report=report_fragment(outcomes),
            junit=junit_fragment(self.name, outcomes, shortfalls),
            commands=commands_fragment(c for v in self.variants for c in v.compile_commands()),
        )
        if not write:
            return result
        for each, outcome in settled:
            self._sweep(each.folder, outcome)
        self._record()
        self._state.keep_commands(result)
        if (
            is_complete
            and self._tracker.inputs_unchanged
            and all(each.is_final() for each in self.variants)
        ):
            self._stamp(result)
        return result

    def _stamp(self, settled: KernelResult) -> None:
        outputs = self.shop.outputs
        if os.path.isdir(outputs.full(kernel_folder(self.name))):
            outputs.watch(kernel_folder(self.name))
        if self.expand.is_current():
            self._state.stamp(outputs, settled)
