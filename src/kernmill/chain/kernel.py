"""One kernel in a build: its config, its variants' steps, and what they leave behind."""

import collections
import os
import sys
from collections.abc import Sequence
from typing import Any

from ..backends.interface import Backend, find_backend
from ..config.paths import Surroundings
from ..config.reader import read_config
from ..config.spec import BackendTraits, KernelSpec
from ..errors import BuildError
from ..project import Settings, kernel_folder, variants_file
from ..render import Renderer
from ..ship.fragments import Outcome, manifest_fragment, report_fragment, variants_document
from ..ship.junit import junit_fragment
from ..store.files import digest
from ..store.outputs import Outputs
from ..variants import expand, selects
from ..verify.planning import Planner
from ..workers.runner import Runner, Services
from .ledger import Ledger, summarize
from .stages import Workshop
from .state import KernelState, Settled
from .step import Step
from .variant import VariantBuild


class ConfigStep(Step):
    """The config has been read by the time that steps exist; this reports how that went."""

    def __init__(self, kernel: "KernelBuild") -> None:
        self.name = f"config:{kernel.name}"
        self._kernel = kernel

    def reasons(self) -> list[str]:
        kernel = self._kernel
        if kernel.error:
            return [f"it will fail: {kernel.error}"]
        changes = kernel.shop.ledger.changes(self.name, summarize(kernel.config_digests))
        return ["it has not run yet"] if changes is None else list(changes.values())

    def is_current(self) -> bool:
        return not self.reasons()

    def run(self) -> None:
        if self._kernel.error:
            raise self._kernel.error

    def forget(self) -> None:
        self._kernel.shop.ledger.discard()


class ExpandStep(Step):
    def __init__(self, kernel: "KernelBuild") -> None:
        self.name = f"expand:{kernel.name}"
        self.needs = (f"config:{kernel.name}",)
        self._kernel = kernel
        self._outputs = kernel.shop.outputs
        self._folder = kernel_folder(kernel.name)

    @property
    def products(self) -> Sequence[str]:
        return (variants_file(self._kernel.name),)

    def _document(self) -> bytes:
        if self._kernel.spec is None:
            raise BuildError(str(self._kernel.error))
        return variants_document(
            self._kernel.spec, [each.variant for each in self._kernel.variants]
        )

    def _strays(self) -> list[str]:
        """Every folder here is a variant's. A loose file may be a user's, and stays."""
        wanted = {each.folder for each in self._kernel.variants}
        found = (f"{self._folder}/{name}" for name in self._outputs.entries(self._folder))
        return [p for p in found if p not in wanted and os.path.isdir(self._outputs.full(p))]

    def _links(self) -> list[str]:
        folders = (self._folder, *(each.folder for each in self._kernel.variants))
        return [folder for folder in folders if os.path.islink(self._outputs.full(folder))]

    def reasons(self) -> list[str]:
        if self._kernel.error:
            return self._kernel.config.reasons()
        if not self._outputs.holds(self.products[0], digest(self._document())):
            return [*self._kernel.config.reasons(), f"{self.products[0]} is missing or out of date"]
        return [f"{path} is no variant's folder" for path in (*self._strays(), *self._links())]

    def is_current(self) -> bool:
        return not self.reasons()

    def run(self) -> None:
        self._outputs.make_folder(self._folder)
        self._outputs.ensure(self.products[0], self._document())
        for path in (*self._strays(), *self._links()):
            self._outputs.remove(path)

    def forget(self) -> None:
        self._outputs.remove(self.products[0])


class KernelBuild:
    def __init__(
        self, state: KernelState, services: Services, settings: Settings, force: bool
    ) -> None:
        self.name = state.name
        self._state = state
        self._settings = settings
        runner = Runner(services)
        self._observer = runner.observer
        outputs = Outputs(services.root, self._observer.watched)
        ledger = Ledger(self.name, self._observer, Outputs(services.root))
        self.shop = Workshop(runner, Planner(runner, settings), outputs, ledger, settings, force)
        self.spec: KernelSpec | None = None
        self.error: BuildError | None = None
        self.config_digests: dict[str, str] = {}
        self.variants: list[VariantBuild] = []
        self._backends: dict[str, Backend] = {}
        self._renderers: dict[str, Renderer] = {}
        try:
            self._read()
        except BuildError as error:
            self.error = error
        self.config, self.expand = ConfigStep(self), ExpandStep(self)
        self.steps = [self.config, self.expand, *(s for each in self.variants for s in each.steps)]

    def _traits(self, name: str) -> BackendTraits:
        if name not in self._backends:
            backend = find_backend(name)
            self._backends[name] = backend(self.shop.runner)
            self.shop.runner.include_code(sys.modules[backend.__module__])
        return self._backends[name].traits

    def _read(self) -> None:
        path, *others = self._state.configs
        if others:
            raise BuildError(f"{others[0]}:1: {path} already defines the kernel {self.name}")
        for package in ("yaml", "jinja2"):
            self._observer.package(package)
        content = self._observer.read(path)
        self.config_digests = {path: digest(content)}
        spec = read_config(
            self.name,
            path,
            content,
            Surroundings(self._observer.exists, self._traits, self.shop.outputs.entries),
        )
        self._renderers = {each.name: Renderer(self._observer) for each in spec.implementations}
        for variant in expand(spec, self._settings.targets):
            backend = self._backends[variant.implementation.backend.name]
            renderer = self._renderers[variant.implementation.name]
            self.variants.append(VariantBuild(self.shop, variant, backend, renderer))
        self.spec = spec

    def matched_targets(self) -> list[str]:
        """The items of `targets=` that select a variant of this kernel."""
        built = {each.variant.target for each in self.variants}
        return [item for item in self._settings.targets if any(selects(item, t) for t in built)]

    def _sweep(self, folder: str, outcome: Outcome) -> None:
        for name in self.shop.outputs.entries(folder):
            if f"{folder}/{name}" not in outcome.files:
                self.shop.outputs.remove(f"{folder}/{name}")

    def _record(self) -> None:
        ledger = self.shop.ledger
        ledger.record(self.config.name, summarize(self.config_digests))
        for name, renderer in self._renderers.items():
            mine = [each for each in self.variants if each.variant.implementation.name == name]
            if all(each.compile.is_done for each in mine):
                ledger.record(f"sources:{name}", summarize(renderer.digests))
        steps = (step.name for each in self.variants for step in (each.compile, each.verify))
        ledger.save({*steps, *(f"sources:{name}" for name in self._renderers)})

    def settle(self, write: bool) -> Settled:
        """Gathers the outcomes. With `write`, also tidies up, and stamps what is final."""
        if self.spec is None:
            suite = junit_fragment(self.name, (), {}, str(self.error))
            return Settled.of({}, False, manifest=b"", report=b"", junit=suite)
        settled = [(each, outcome) for each in self.variants if (outcome := each.outcome())]
        outcomes = [outcome for _, outcome in settled]
        is_complete = all(each.failure or each.verify.is_current() for each in self.variants)
        facts: dict[str, Any] = {
            "statuses": collections.Counter(outcome.status for outcome in outcomes),
            "evidence": collections.Counter(o.evidence for o in outcomes if o.status == "ok"),
            "targets": self.matched_targets(),
            "failures": {each.name: each.failure for each in self.variants if each.failure},
            "notes": collections.Counter(o.note for o in outcomes if o.status == "ok" and o.note),
        }
        verified = (each for each in self.variants if each.verify.is_done)
        shortfalls = {e.variant.id: text for e in verified if (text := e.verify.shortfall())}
        result = Settled.of(
            facts,
            is_complete,
            manifest=manifest_fragment(self.spec, outcomes),
            report=report_fragment(outcomes),
            junit=junit_fragment(self.name, outcomes, shortfalls),
        )
        if not write:
            return result
        for each, outcome in settled:
            self._sweep(each.folder, outcome)
        self._record()
        if self._observer.is_steady and all(each.is_final() for each in self.variants):
            self._stamp(result)
        return result

    def _stamp(self, settled: Settled) -> None:
        outputs = self.shop.outputs
        if os.path.isdir(outputs.full(kernel_folder(self.name))):
            outputs.watch(kernel_folder(self.name))
        if self.expand.is_current():
            self._state.stamp(outputs, settled)
