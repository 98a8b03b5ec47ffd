"""One kernel in a build: its config, its variants, and the result that they add up to."""

import collections
import contextlib
import fnmatch
import os
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from ..backends.interface import Backend, find_backend
from ..backends.render import Renderer
from ..cache.outputs import Outputs
from ..config.backend_keys import ConfigContext
from ..errors import BuildError, suggestion
from ..execute.runner import Runner
from ..model.project import Settings, kernel_folder
from ..model.spec import KernelSpec
from ..model.target_selection import targets_of
from ..model.targets import SUCCESSION, SUCCESSORS
from ..model.variants import Variant, expand
from ..package.fragments import Outcome, manifest_fragment, report_fragment
from ..records.record import flavor_text
from ..report.json_report import commands_fragment
from ..report.junit import junit_fragment
from ..samples.index import SampleIndex
from ..util.files import digest, entries
from ..verify.planning import Planner
from .build_log import BuildLog, LogEntry, summarize
from .captured_shipping import CapturedShipping
from .composite import Composites
from .config_checks import misspelt_tunables, uncovered_shapes
from .context import BuildContext
from .kernel_steps import ConfigStep, ExpandStep
from .optional import Availability, check_compilers
from .origins import origins
from .records import Records
from .shipping import Shipment, Shipping
from .specs import load_spec
from .state import Fragments, KernelResult, KernelState, KernelSummary, fragment_of
from .step import BuildStep
from .variant import VariantBuild, VariantResult
from .variant_source import VariantSource

if TYPE_CHECKING:
    from .build import Build

# Which variants a kernel opens:
#   bundle      those that the bundle needs, with tuning records as evidence
#   list        of those, only the ones that have a folder already, so that the report keeps them
#   tune, pack  all of them, with no evidence from records; `pack` builds for another machine
Purpose = Literal["bundle", "list", "tune", "pack"]


def _by_flavor(variants: Sequence[Variant]) -> list[Variant]:
    """The first variant decides a dtype that a call leaves open. In this order, that choice does
    not depend on which implementation wins."""
    groups: dict[tuple[str, str], list[Variant]] = {}
    for variant in variants:
        key = flavor_text(variant.types, variant.options), variant.target.name
        groups.setdefault(key, []).append(variant)
    return [variant for group in groups.values() for variant in group]


class KernelBuild:
    records: Records
    _shipping: Shipping | CapturedShipping

    def __init__(
        self, build: "Build", state: KernelState, runner: Runner, purpose: Purpose, force: bool
    ) -> None:
        """Reads the config. If that fails, `error` is set and there are no variants."""
        self.name = state.name
        self._build, self._state, self._tracker = build, state, runner.tracker
        self.scheduler, settings = build.scheduler, build.settings
        if purpose in ("tune", "pack"):
            settings = settings._replace(require=Settings().require)
        self.context = BuildContext(
            runner,
            Composites(runner, force),
            Planner(runner, settings),
            Outputs(build.root, runner.tracker.watched),
            BuildLog(self.name, runner.tracker, Outputs(build.root)),
            settings,
            force,
            self._prefetch,
        )
        self.error: BuildError | None = None
        self.config_digests: dict[str, str] = {}
        self.availability = Availability([], [], {})
        self.variants: list[VariantBuild] = []
        self._unopened = 0  # the variants that are to be built, but not by this command
        self._has_prefetched = False
        self._backends: dict[str, Backend[Any]] = {}
        try:
            self._read(purpose)
        except BuildError as error:
            self.error = error
        self.config, self.expand = ConfigStep(self), ExpandStep(self)
        self.steps: list[BuildStep] = [self.config, self.expand]
        if purpose != "list":
            self.steps += [step for each in self.variants for step in each.steps]

    @property
    def spec(self) -> KernelSpec:
        """Raises the config's error, if it has one."""
        if self.error:
            raise self.error
        return self._spec

    @property
    def expanded(self) -> list[Variant]:
        """All variants for the selected targets. `variants` has those that are to be built."""
        return self.availability.kept

    def _backend(self, name: str) -> Backend[Any]:
        if name not in self._backends:
            backend = find_backend(name)
            self._backends[name] = backend(self.context.runner)
            self.context.runner.include_code(sys.modules[backend.__module__])
        return self._backends[name]

    def _entries(self, folder: str) -> list[str]:
        return entries(os.path.join(self._build.root, folder))

    def _expand(self, targets: Sequence[str] = (), is_for_elsewhere: bool = False) -> list[Variant]:
        variants = expand(self._spec, targets, is_for_elsewhere)
        groups: dict[tuple[str, str, str], list[Variant]] = {}
        for each in (each for each in variants if each.implementation.is_decorated):
            own = each.implementation
            groups.setdefault((own.backend.name, own.name, each.target.name), []).append(each)
        replaced: dict[Variant, Sequence[Variant]] = {}
        for (backend, *_), group in groups.items():
            replaced |= self._backends[backend].apply_decorators(group)
        return [each for variant in variants for each in replaced.get(variant, [variant])]

    def _read(self, purpose: Purpose) -> None:
        path, *others = self._state.configs
        if others:
            raise BuildError(f"{others[0]}:1: {path} already defines the kernel {self.name}")
        for package in ("yaml", "jinja2"):
            self._tracker.package(package)
        content = self._tracker.read(path)
        self.config_digests = {path: digest(content)}
        config_context = ConfigContext(
            self._tracker.exists,
            self._backend,
            self._entries,
            self._build.search_folders,
            self._tracker.read,
            lambda name, source, target: self._backend(name).describe_functions(source, target),
        )
        track_code = self.context.runner.include_code
        spec = self._spec = load_spec(self.name, path, content, config_context, track_code)
        self._renderers = {each.name: Renderer(self._tracker) for each in spec.implementations}
        self.records = Records(self._tracker, self.name)
        self.config_digests |= {path: digest(text) for path, text in self.records.contents.items()}
        targets = self.context.settings.targets
        expanded = self._expand(targets, purpose == "pack")
        self.availability = check_compilers(expanded, self._backends, targets)
        records = list(self.records.by_path.values())
        if spec.captured:
            samples = SampleIndex(self._tracker, self.name)
            self.context = self.context._replace(samples=samples)
            self._shipping = CapturedShipping(spec, self.expanded, records, samples)
        else:
            self._shipping = Shipping(self._build.root, spec, self.expanded, records)
        wanted = self.expanded
        if purpose in ("bundle", "list"):
            self.context = self.context._replace(records=self.records)
            wanted = self._shipping.to_build()
        if purpose == "list":
            present = set(self.context.outputs.entries(kernel_folder(self.name)))
            self._unopened = sum(variant.id not in present for variant in wanted)
            wanted = [variant for variant in wanted if variant.id in present]
        self.variants = [self.open_variant(variant) for variant in wanted]

    def _prefetch(self) -> None:
        if self.context.runner.services.remote and not self._has_prefetched:
            self._has_prefetched = True
            for each in self.variants:
                (each.verify if each.compile.is_done else each.compile).prefetch()

    def open_variant(self, variant: Variant) -> VariantBuild:
        backend = self._backends[variant.implementation.backend.name].for_variant(variant)
        renderer = self._renderers[variant.implementation.name]
        failing = self._shipping.may_fail(variant), self._shipping.remedy(variant)
        return VariantBuild(self.context, VariantSource(variant, backend, renderer, *failing))

    def look_up(self, selector: str) -> list[VariantBuild]:
        """Takes KERNEL, or KERNEL/ and a variant's name or id, the start of one, or a pattern.

        Returns at least one variant, or raises BuildError.
        """
        if self.error:
            raise self.error
        by_name = {f"{self.name}/{variant.name}": variant for variant in self.expanded}
        known = by_name | {f"{self.name}/{variant.id}": variant for variant in self.expanded}
        matches = fnmatch.filter(known, selector) or fnmatch.filter(known, f"{selector}*")
        if not matches:
            raise BuildError(f"there is no variant {selector}{suggestion(selector, by_name)}")
        self.prepare()
        opened = {each.variant: each for each in self.variants}
        found = dict.fromkeys(known[match] for match in matches)
        return [opened.get(variant) or self.open_variant(variant) for variant in found]

    def _all_variants(self) -> list[Variant]:
        """Even those that `targets=` or a missing compiler leaves out. Some may appear twice."""
        unselected = self._expand() if self.context.settings.targets else ()
        return [*self.expanded, *self.availability.left_out, *unselected]

    def known_variants(self) -> set[str]:
        return {each.id for each in self._all_variants()}

    def matched_selectors(self) -> list[str]:
        """The items of `targets=` that select a variant of this kernel."""
        variants = (*self.expanded, *self.availability.left_out)
        built = {(each.implementation.name, each.target): each for each in variants}.values()
        return [
            item
            for item in self.context.settings.targets
            if any(v.target in targets_of(v.kernel, v.implementation, [item], True) for v in built)
        ]

    def remarks(self, built: Iterable[Variant]) -> dict[str, str]:
        """On implementations that are left out, or that the toolchain builds with a limitation."""
        remarks = dict(self.availability.remarks)
        for variant in {(each.implementation.name, each.target): each for each in built}.values():
            own, target, caveat = variant.implementation, variant.target.name, ""
            with contextlib.suppress(BuildError):
                caveat = self._backends[own.backend.name].build_note(variant) or ""
            named = (*own.targets, *self.context.settings.targets)
            if SUCCESSION not in caveat and any(SUCCESSORS.get(n.lower()) == target for n in named):
                caveat = "; ".join(filter(None, (SUCCESSION, caveat)))
            if caveat:
                remarks[own.name] = caveat
        return {f"{self.name}/{subject}": text for subject, text in remarks.items()}

    def prepare(self) -> None:
        """Runs the steps that come before those of any variant. Raises BuildError."""
        for error in self.scheduler.run([self.config, self.expand]).values():
            raise BuildError(error)

    def _replacements(self) -> list[Variant]:
        """Under `build: tuned`, the variants needed in place of failed or rejected ones."""
        if self._shipping.builds_all:
            return []
        outcomes = filter(None, (each.result().outcome() for each in self.variants))
        present = {each.variant for each in self.variants}
        return [each for each in self._shipping.to_build(list(outcomes)) if each not in present]

    def finish(self) -> None:
        """Runs the steps that doit has left, and those of replacements. Raises BuildError."""
        self.prepare()
        while True:
            steps = (step for each in self.variants for step in each.steps if not step.is_done)
            self.scheduler.run(steps)
            for each in self.variants:
                if error := each.verify.error:
                    raise BuildError(f"{each.name}: {error}")
            if not (replacements := self._replacements()):
                return
            position = {variant: number for number, variant in enumerate(self.expanded)}
            self.variants += map(self.open_variant, replacements)
            self.variants.sort(key=lambda each: position[each.variant])

    def _stale_records(self, outcomes: Sequence[Outcome]) -> list[str]:
        if not self.records.by_path:
            return []
        describe = self.context.planner.verification
        built = {each.variant: describe(each.artifact) for each in outcomes if each.artifact}
        untimed = self._shipping.untimed(self.records.by_path)
        return self.records.staleness(built, self.expanded, self.known_variants(), untimed)

    def _rejection_error(self, outcomes: Sequence[Outcome]) -> str | None:
        """Set if all variants are rejected, and their backend does not allow that."""
        if not outcomes or any(each.status != "rejected" for each in outcomes):
            return None
        first = outcomes[0]
        if not first.variant.implementation.backend.needs_accepted_variant:
            return None
        if self.known_variants() - {each.variant.id for each in outcomes}:
            return None  # one that `targets=` or a missing compiler leaves out may be accepted
        return f"every variant is rejected; the first {first.reason}"

    def _result(self, results: Sequence[VariantResult]) -> KernelResult:
        outcomes = [outcome for each in results if (outcome := each.outcome())]
        passed = [outcome for outcome in outcomes if outcome.status == "ok"]
        is_complete = all(each.is_complete for each in results)
        is_complete = is_complete and not self._unopened and not self._replacements()
        shipment = self._shipping.shipment(outcomes) if is_complete else Shipment(None)
        errors = [shipment.error or self._rejection_error(outcomes)]
        if is_complete and not self.spec.captured:
            errors += uncovered_shapes(self.spec, outcomes, self._all_variants)
            errors += misspelt_tunables(results, self._tracker.read)
        summary = KernelSummary(
            statuses=collections.Counter(outcome.status for outcome in outcomes),
            evidence=collections.Counter(outcome.evidence for outcome in passed),
            notes=collections.Counter(outcome.note for outcome in passed if outcome.note),
            failures={each.source.name: each.failure.message for each in results if each.failure},
            remarks=self.remarks(each.source.variant for each in results if each.compiled),
            stale_records=self._stale_records(outcomes),
            bundle_error="\n".join(f"{self.spec.path}: {e}" for e in errors if e) or None,
            unreached=list(dict.fromkeys(p for outcome in passed for p in outcome.unreached)),
            targets=sorted({variant.target.name for variant in self.expanded}),
            matched_selectors=self.matched_selectors(),
        )
        shipped = [
            each for each in results if each.is_ok and shipment.includes(each.source.variant)
        ]
        made_by = origins(shipped if is_complete else ())
        shortfalls = {each.source.variant.id: each.shortfall for each in results if each.shortfall}
        contents = (
            manifest_fragment(
                self.spec, outcomes, _by_flavor(self.expanded), *shipment[:2], made_by
            ),
            report_fragment(outcomes),
            junit_fragment(self.name, outcomes, shortfalls),
            commands_fragment(command for each in results for command in each.compile_commands()),
        )
        compiles = [each.compiled.run for each in results if each.compiled and each.is_ok]
        verifications = [each.verified for each in results if each.verified and each.is_ok]
        return KernelResult(
            summary,
            Fragments(*map(fragment_of, contents)),
            is_complete,
            compiled_now=sum(run.did_work for run in compiles),
            verified_now=sum(
                each.run.did_work
                for each in verifications
                if each.run and each.verdict.evidence != "compiled"
            ),
            not_compiled=self._unopened + len(results) - len(outcomes),
            targets_lacking_tools={
                r.source.variant.target for r in results if r.failure and r.failure.lacks_tool
            },
        )

    def _remove_obsolete_files(self, result: VariantResult) -> None:
        outputs, folder, wanted = self.context.outputs, result.source.folder, result.files
        for name in outputs.entries(folder):
            if (path := f"{folder}/{name}") in wanted:
                outputs.claim(path)
            else:
                outputs.remove(path)

    def _save_build_log(self, results: Sequence[VariantResult]) -> None:
        log: dict[str, LogEntry | None] = {
            self.config.name: LogEntry(summarize(self.config_digests))
        }
        unbuilt = {each.source.variant.implementation.name for each in results if not each.compiled}
        for name, renderer in self._renderers.items():
            is_built = name not in unbuilt and not self._unopened
            log[f"sources:{name}"] = LogEntry(summarize(renderer.digests)) if is_built else None
        for each in self.variants:
            log |= each.log_entries()
        self.context.build_log.save(log)

    def conclude(self, write: bool) -> KernelResult:
        """Returns the result. With `write`, also saves what later builds need to know of it."""
        if self.error:
            contents = b"", b"", junit_fragment(self.name, (), {}, str(self.error)), b""
            return KernelResult(KernelSummary(), Fragments(*map(fragment_of, contents)), False)
        results = [each.result() for each in self.variants]
        result = self._result(results)
        if not write:
            return result
        for variant, own in zip(self.variants, results, strict=True):
            if own.compiled or own.failure:
                self._remove_obsolete_files(own)
            for step in variant.steps:  # a stamp would keep later builds from uploading these
                step.reuse()
        self._save_build_log(results)
        self._state.save_commands(result)
        is_final = result.is_complete and all(each.is_final for each in results)
        if is_final and self._tracker.inputs_unchanged:
            outputs, folder = self.context.outputs, kernel_folder(self.name)
            if os.path.isdir(outputs.full(folder)):
                outputs.watch(folder)
            if self.expand.is_current():
                self._state.stamp(outputs, result)
        return result
