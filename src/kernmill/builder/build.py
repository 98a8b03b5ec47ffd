"""One build of a project. It loads only the kernels whose stamps are out of date."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from ..cache.module_locator import search_path
from ..cache.outputs import Outputs
from ..cache.remote_address import remote_address
from ..cache.stamps import Stamps
from ..config.discovery import find_configs
from ..errors import BuildError, suggestion
from ..model import project
from ..model.project import BUNDLE_STAMP, KERNEL_STATES, MANIFEST, REPORT, SCRATCH, STATE, Settings
from ..package.bundle import Bundle
from ..report.json_report import write_reports
from ..util import machine
from ..util.files import digest_json
from .orphans import find_orphans
from .ownership import Ownership
from .state import NO_FRAGMENT, KernelResult, KernelState
from .step import BUNDLE_STEP, ORDER, STAGES, BuildStep, StepResult
from .summary import BuildSummary

if TYPE_CHECKING:
    from ..execute.runner import Services
    from .kernel import KernelBuild, Purpose
    from .scheduler import Scheduler


class BundleStep(BuildStep):
    stage = BUNDLE_STEP

    def __init__(self, build: "Build") -> None:
        super().__init__()
        self._build = build
        self._bundle: Bundle | None = None

    @property
    def products(self) -> Sequence[str]:
        return (MANIFEST, REPORT, project.JUNIT)

    @property
    def removed_packages(self) -> Sequence[str]:
        return self._bundle.removed_packages if self._bundle else ()

    def _open(self) -> Bundle:
        if self._bundle is None:
            results = self._build.results()
            if unfinished := [name for name, result in results.items() if not result.is_complete]:
                raise BuildError(f"{', '.join(unfinished)} must be verified first")
            errors = [result.summary.bundle_error for result in results.values()]
            if self._build.settings.stale == "error":
                errors += [f"stale=error, and {text}" for text in self._build.stale_records()]
            if any(errors):
                raise BuildError("\n".join(filter(None, errors)))
            parts = {name: result.fragments.manifest for name, result in results.items()}
            parts = {name: part for name, part in parts.items() if part.digest != NO_FRAGMENT}
            self._bundle = Bundle(self._build.root, self._build.stamps, parts)
        return self._bundle

    def reasons(self) -> list[str]:
        # An edit to a config counts only where it reaches a later stage.
        pending = self._build.pending_steps(STAGES[1:])
        try:
            return pending or self._open().differences()
        except BuildError as error:
            return [str(error)]

    def is_current(self) -> bool:
        try:
            if not self._build.is_writable:
                return not self.reasons()
            return not self._build.unstamped() and self._open().is_stamped()
        except (BuildError, OSError):
            return False

    def run(self) -> StepResult:
        self._build.finish_kernels()
        bundle = self._open()
        self._build.write_report()  # first, so that a build which fails leaves the bundle alone
        return StepResult(bundle.publish())

    def reuse(self) -> StepResult:
        self._build.write_report()  # a user's task that runs after this one may read it
        return StepResult()

    def forget(self) -> None:
        Outputs(self._build.root).remove(BUNDLE_STAMP)


class Build:
    """Only a writable build changes the project. Its caller must hold the project's lock."""

    def __init__(
        self,
        root: str,
        settings: Settings,
        warn: Callable[[str], None],
        is_writable: bool,
        configs: Mapping[str, Sequence[str]] | None = None,
        search_folders: Sequence[str] = (project.KERNELS,),
    ) -> None:
        """`configs` replace those in configs/. Their paths are looked up in `search_folders`."""
        self.root = root
        self.settings = settings
        self.is_writable = is_writable
        self.search_folders = search_folders
        self.stamps = Stamps(root)
        self.loaded: dict[str, KernelBuild] = {}
        self.bundle = BundleStep(self)
        self._warn = warn
        self._outputs = Outputs(root)
        self._results: dict[str, KernelResult] = {}
        self._has_report = False
        self._cleanups = contextlib.ExitStack()
        python = [sys.version, sys.prefix, search_path(root), __file__]
        # A new remote cache invalidates the stamps, so that it gets this machine's results.
        remote = address.shown if (address := remote_address()) and address.is_writable else None
        host = [python, machine.cpu_identity(), machine.gpu_hint(), remote, machine.scheduler()]
        self.stamp_context = digest_json([*host, settings._replace(compile_timeout=0)])
        self.kernels: dict[str, KernelState] = {}
        self.set_configs(configs or find_configs(root))
        self.owned = Ownership(root, self.kernels)

    def set_configs(self, configs: Mapping[str, Sequence[str]]) -> None:
        """Call it before any kernel is loaded."""
        self.kernels.clear()
        for name, paths in configs.items():
            self.kernels[name] = KernelState(
                self.root, name, paths, self.stamps, self.stamp_context
            )
        self.orphans = find_orphans(self.root, self.kernels)

    @functools.cached_property
    def scheduler(self) -> "Scheduler":
        from .scheduler import Scheduler

        return Scheduler()

    @functools.cached_property
    def services(self) -> "Services":
        """The caches and workers. A no-op build never starts them."""
        import tempfile

        from kernmill_runtime.variant import EVIDENCE

        from ..execute.runner import Services
        from ..model.targets import find_target

        for target in self.settings.targets:
            find_target(target)
        if self.settings.require not in EVIDENCE:
            raise BuildError(
                f"require is one of {', '.join(EVIDENCE)}, not {self.settings.require}"
            )
        if self.is_writable:
            scratch = SCRATCH
            self._outputs.remove(SCRATCH)  # what a killed build left
            for folder in (STATE, SCRATCH):
                self._outputs.make_folder(folder)
            self._outputs.journal.begin()
            self._outputs.make_folder(KERNEL_STATES)
        else:
            scratch = self._cleanups.enter_context(tempfile.TemporaryDirectory())
        services = Services(self.root, project.cache_folder(), scratch, self.settings, self._warn)
        services.snapshot.generated = self.stamps.generated
        # These run last to first. After Ctrl-C the threads wait for workers, which must end first.
        self._cleanups.callback(self.scheduler.join)
        self._cleanups.callback(self._close_services, services)
        self._cleanups.callback(self.scheduler.cancel)
        if address := machine.scheduler():
            services.use_cluster(address)
        return services

    def _close_services(self, services: "Services") -> None:
        services.close()
        if self.is_writable and services.remote and services.remote.pending_uploads:
            self._remove_stamps(self.loaded)  # so that the next build tries the uploads again

    def _remove_stamps(self, kernels: Iterable[str]) -> None:
        for name in kernels:
            self._outputs.remove(project.kernel_stamp(name))

    def open_kernel(self, name: str, purpose: "Purpose", force: bool = False) -> "KernelBuild":
        """Reads the kernel's config and makes its steps, without adding it to `loaded`."""
        from ..execute.runner import Runner
        from .kernel import KernelBuild

        if name not in self.kernels:
            raise BuildError(f"there is no kernel {name}{suggestion(name, self.kernels)}")
        runner = Runner(self.services)
        if force or purpose in ("tune", "pack"):
            self.kernels[name].stamped = None
        if self.is_writable and self.kernels[name].stamped is None:
            # The stamp might match again under other settings, but not what this build writes.
            self._remove_stamps([name])
        return KernelBuild(self, self.kernels[name], runner, purpose, force)

    def load(
        self, names: Iterable[str], purpose: "Purpose" = "bundle", force: bool = False
    ) -> list["KernelBuild"]:
        names = list(names)
        for name in names:
            if name not in self.loaded:
                self.loaded[name] = self.open_kernel(name, purpose, force)
        return [self.loaded[name] for name in names]

    def check_targets(self) -> None:
        """Raises if an item of `targets=` selects nothing. Call it after loading `unstamped`."""
        matched: set[str] = set()
        for name, state in self.kernels.items():
            if state.stamped:
                matched.update(state.stamped.summary.matched_selectors)
            elif self.loaded[name].error:
                return
            else:
                matched.update(self.loaded[name].matched_selectors())
        if unmatched := [item for item in self.settings.targets if item not in matched]:
            raise BuildError(
                f"targets={','.join(unmatched)} selects no variant; a CPU level needs an "
                "implementation that lists it or `host`, and a GPU one that can build it"
            )

    def reload(self, name: str) -> None:
        """Call it after the kernel's records or its folder have changed during this build."""
        self.kernels[name].stamped = None
        self._results.pop(name, None)
        self.loaded.pop(name, None)
        self.orphans = find_orphans(self.root, self.kernels)

    def inspect_stamps(self) -> None:
        """Checks all stamps ahead of their use, on all cores."""
        kinds = (project.kernel_stamp, project.shipped_stamp)
        paths = [kind(name) for kind in kinds for name in self.kernels]
        self.stamps.inspect_ahead(paths, machine.cores())

    def unstamped(self) -> list[str]:
        """The kernels that may be out of date."""
        return [name for name, state in self.kernels.items() if state.stamped is None]

    def pending_steps(self, stages: Sequence[str]) -> list[str]:
        """For each kernel, the first step of these stages that has to run, and why."""
        found = []
        for name in self.unstamped():
            steps = [step for step in self.loaded[name].steps if step.stage in stages]
            pending = [step for step in steps if not step.is_current()]
            for reason in pending[0].reasons() if pending else ():
                more = f" (and {len(pending) - 1} more of {name}'s tasks)" if pending[1:] else ""
                found.append(f"{pending[0].label}{more}: {reason}")
        return found

    def run(self) -> dict[str, str]:
        """Builds the whole project without doit. Returns the errors, by their steps' labels."""
        self.load(self.unstamped())
        self.check_targets()
        steps = [step for kernel in self.loaded.values() for step in kernel.steps]
        if errors := self.scheduler.run([*steps, self.bundle]):
            self.write_report()
        return {step.label: error for step, error in errors.items()}

    def finish_kernels(self) -> None:
        for kernel in self.load(self.unstamped()):
            if kernel.name not in self._results:
                kernel.finish()

    def forget(self, steps: Iterable[BuildStep]) -> None:
        self._remove_stamps(self.loaded)
        # Later stages go first, since a verification's key is found through its compile's result.
        for step in sorted(steps, key=lambda step: -ORDER.index(step.stage)):
            step.forget()

    def results(self) -> dict[str, KernelResult]:
        """Of each kernel that is stamped or loaded. Call it only after their steps have run."""
        for name, state in self.kernels.items():
            if name not in self._results and (state.stamped or name in self.loaded):
                self._results[name] = state.stamped or self.loaded[name].conclude(self.is_writable)
        return self._results

    def stale_records(self) -> list[str]:
        """A sentence for each. They fail the build under stale=error."""
        stale = [text for each in self._results.values() for text in each.summary.stale_records]
        return [*stale, *self.orphans.renamed]

    def write_report(self) -> None:
        self.owned.remove(self.owned.of_removed_kernels())
        results = self.results()
        rows = [result.fragments.report for result in results.values()]
        suites = [result.fragments.junit for result in results.values()]
        errors = [str(kernel.error) for kernel in self.loaded.values() if kernel.error]
        commands = [
            results[name].fragments.commands if name in results else state.saved_commands()
            for name, state in self.kernels.items()
        ]
        write_reports(self.root, self.stamps, rows, suites, commands, errors, self.stale_records())
        self._has_report = True

    def summary(self, kernels: Iterable[str]) -> BuildSummary:
        results = {name: self._results[name] for name in kernels if name in self._results}
        orphans = [*self.orphans.renamed, *self.orphans.unused]
        return BuildSummary(results, orphans, self._has_report)

    def close(self) -> None:
        self._cleanups.close()
        for folder in self.bundle.removed_packages:
            if not self._outputs.has_own(folder):  # otherwise this command has written it again
                from ..package.packages import describe_removal

                self._warn(describe_removal(folder))
        if self.owned.has_cleaned:
            self.owned.finish_cleaning()
        elif self.is_writable:
            self._outputs.journal.close()
