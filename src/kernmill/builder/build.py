"""One build of a project. A kernel whose stamp holds is never opened."""

import collections
import contextlib
import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..cache.importable import search_path
from ..cache.outputs import Outputs
from ..cache.remote_address import remote_address
from ..cache.stamps import Stamps
from ..config.discovery import find_configs
from ..errors import BuildError
from ..model import project
from ..model.project import BUNDLE_STAMP, KERNEL_STATES, MANIFEST, REPORT, SCRATCH, STATE, Settings
from ..package.bundle import Bundle
from ..report.json_report import write_reports
from ..util.files import digest_json
from ..util.machine import cores, cpu_identity, gpu_hint, scheduler
from .ownership import Ownership
from .stale_records import find_orphans, summarize_stale
from .state import NO_FRAGMENT, KernelResult, KernelState
from .step import BUNDLE_STEP, STAGES, BuildStep

if TYPE_CHECKING:
    from ..execute.runner import Runner, Services
    from .kernel import KernelBuild


class Tally(NamedTuple):
    statuses: collections.Counter[str]
    evidence: collections.Counter[str]
    notes: collections.Counter[str]  # why variants were not run, or not on every shape
    compiled: int
    verified: int
    failures: dict[str, str]  # "KERNEL/VARIANT" -> reason
    stale: Sequence[str] = ()  # a line on the stale records, and one for each orphaned folder
    buildable: Sequence[str] = ()  # if tools are missing, the targets that need none of them
    remarks: Sequence[str] = ()  # on implementations that are left out, or lack something


def describe_remarks(remarks: Mapping[str, str]) -> list[str]:
    """A line for each, with all the implementations that it is about."""
    subjects: dict[str, list[str]] = {}
    for subject, text in remarks.items():
        subjects.setdefault(text, []).append(subject)
    return [f"note on {', '.join(names)}: {text}" for text, names in subjects.items()]


class BundleStep(BuildStep):
    name = BUNDLE_STEP
    needs = ("verify",)

    def __init__(self, build: "Build") -> None:
        self._build = build
        self._bundle: Bundle | None = None

    @property
    def products(self) -> Sequence[str]:
        return (MANIFEST, REPORT, project.JUNIT)

    def _open(self) -> Bundle:
        if self._bundle is None:
            settled = self._build.settle()
            if unfinished := [name for name, kernel in settled.items() if not kernel.is_complete]:
                raise BuildError(f"{', '.join(unfinished)} must be verified first")
            objections = [each.facts.get("excess") for each in settled.values()]
            if self._build.settings.stale == "error":
                objections += [f"stale=error, and {text}" for text in self._build.stale_records()]
            if any(objections):
                raise BuildError("\n".join(filter(None, objections)))
            shares = {name: kernel.fragments["manifest"] for name, kernel in settled.items()}
            shares = {name: share for name, share in shares.items() if share.digest != NO_FRAGMENT}
            self._bundle = Bundle(self._build.root, self._build.stamps, shares)
        return self._bundle

    def reasons(self) -> list[str]:
        # An edit to a config counts only where it reaches a later stage.
        waiting = self._build.waiting(stage for stage in STAGES if stage != "config")
        try:
            return waiting or self._open().differences()
        except BuildError as error:
            return [str(error)]

    def is_current(self) -> bool:
        build = self._build
        try:
            if not build.is_writable:
                return not self.reasons()
            if build.stale() or not self._open().is_stamped():
                return False
            build.write_report()  # a user's task may read it
        except (BuildError, OSError):
            return False
        return True

    @property
    def removed_packages(self) -> Sequence[str]:
        return self._bundle.removed_packages if self._bundle else ()

    def forget(self) -> None:
        Outputs(self._build.root).remove(BUNDLE_STAMP)

    def run(self) -> None:
        self._build.finish()
        self.did_work = self._open().publish()
        self._build.write_report()


class Build:
    """Only a writable build changes the project, and its owner holds the project's lock."""

    def __init__(
        self,
        root: str,
        settings: Settings,
        warn: Callable[[str], None],
        is_writable: bool,
        configs: Mapping[str, Sequence[str]] | None = None,
        starts: Sequence[str] = (project.KERNELS,),
    ) -> None:
        """`configs` stand in for those in configs/, and their paths start in one of `starts`."""
        self.root = root
        self.settings = settings
        self.is_writable = is_writable
        self.stamps = Stamps(root)
        self.loaded: dict[str, KernelBuild] = {}
        self.only_lists_variants = False  # whether the command ends with `expand`
        self.bundle = BundleStep(self)
        self.will_bundle = False  # whether the command asks for it
        self.has_cleaned = False
        self.visits: dict[str, object] = {}  # what `tune` came to, for each kernel
        self._warn = warn
        self._outputs = Outputs(root)
        self._services: Services | None = None
        self._settled: dict[str, KernelResult] = {}
        self._cleanups = contextlib.ExitStack()
        python = [sys.version, sys.prefix, search_path(root), __file__]
        # A remote cache that is new gets the results that this machine has already.
        remote = address.shown if (address := remote_address()) and address.is_writable else None
        machine = [python, cpu_identity(), gpu_hint(), remote, scheduler()]
        context = digest_json([*machine, settings._replace(compile_timeout=0)])
        self._state_of = functools.partial(
            KernelState, root, starts=starts, stamps=self.stamps, context=context
        )
        self.kernels: dict[str, KernelState] = {}
        self.set_configs(configs or find_configs(root))
        self.owned = Ownership(root, self.kernels)

    def set_configs(self, configs: Mapping[str, Sequence[str]]) -> None:
        """Call it before any kernel is loaded."""
        self.kernels.clear()
        self.kernels.update((name, self._state_of(name, paths)) for name, paths in configs.items())
        self.orphans = find_orphans(self.root, self.kernels)

    def _start_services(self) -> "Services":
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
        self._cleanups.callback(services.close)
        if address := scheduler():
            from ..execute.cluster import Cluster

            services.delegate_to(Cluster(address, services), cores() + 1)
        return services

    def runner(self) -> "Runner":
        """For work that belongs to no kernel."""
        from ..execute.runner import Runner

        self._services = self._services or self._start_services()
        return Runner(self._services)

    def load(self, names: Iterable[str], force: bool = False) -> None:
        """Reads these kernels' configs, and makes their steps."""
        for name in names:
            if name not in self.loaded:
                from .kernel import KernelBuild

                self._services = self._services or self._start_services()
                if force:
                    self.kernels[name].stamped = None
                if self.is_writable and self.kernels[name].stamped is None:
                    # It may hold again under other variables, but not for what this build writes.
                    self._outputs.remove(project.kernel_stamp(name))
                self.loaded[name] = KernelBuild(
                    self.kernels[name],
                    self._services,
                    self.settings,
                    force,
                    only_lists_variants=self.only_lists_variants,
                )

    def open_whole(self, name: str, for_elsewhere: bool = False) -> "KernelBuild":
        """Apart from the build's own view of the kernel, and with all of its variants."""
        from .kernel import KernelBuild

        self._services = self._services or self._start_services()
        self._outputs.remove(project.kernel_stamp(name))
        settings = self.settings._replace(require=Settings().require)
        state = self.kernels[name]
        return KernelBuild(
            state, self._services, settings, False, "pack" if for_elsewhere else "tune"
        )

    def reopen(self, name: str) -> None:
        """After its records or its folder have changed under this build."""
        self.kernels[name].stamped = None
        self._settled.pop(name, None)
        self.orphans = find_orphans(self.root, self.kernels)
        self.loaded.pop(name, None)
        if self.will_bundle:
            self.load([name])

    def finish(self) -> None:
        for name in self.stale():
            if name in self.loaded and name not in self._settled:
                self.loaded[name].finish()

    def _stale_by_kernel(self, kernels: Iterable[str]) -> dict[str, Sequence[str]]:
        return {k: self._settled[k].facts.get("stale", ()) for k in kernels if k in self._settled}

    def stale_records(self) -> list[str]:
        """A sentence for each. These fail the build under stale=error."""
        by_kernel = self._stale_by_kernel(self._settled)
        return [*(text for own in by_kernel.values() for text in own), *self.orphans.renamed]

    def forget(self, steps: Sequence[BuildStep]) -> None:
        for name in self.loaded:
            self._outputs.remove(project.kernel_stamp(name))
        # Later stages first: a verification's key is found through its compile's result.
        order = [*STAGES, BUNDLE_STEP]
        for step in sorted(steps, key=lambda step: -order.index(step.name.partition(":")[0])):
            step.forget()

    def inspect_stamps(self) -> None:
        """Does on all cores what `stale` and the bundle would do on one."""
        kinds = (project.kernel_stamp, project.shipped_stamp)
        self.stamps.inspect_ahead([kind(name) for kind in kinds for name in self.kernels], cores())

    def stale(self) -> list[str]:
        return [name for name, state in self.kernels.items() if state.stamped is None]

    def is_stamped(self, step: BuildStep) -> bool:
        kernel = step.name.partition(":")[2].partition("/")[0]
        return bool(kernel) and self.kernels[kernel].stamped is not None

    def waiting(self, stages: Iterable[str]) -> list[str]:
        """For each kernel, the first step of these stages that has to run, and why."""
        prefixes = tuple(f"{stage}:" for stage in stages)
        found = []
        for name in self.stale():
            steps = [s for s in self.loaded[name].steps if s.name.startswith(prefixes)]
            pending = [step for step in steps if not step.is_current()]
            for reason in pending[0].reasons() if pending else ():
                more = f" (and {len(pending) - 1} more of {name}'s tasks)" if pending[1:] else ""
                found.append(f"{pending[0].name}{more}: {reason}")
        return found

    def check_targets(self) -> None:
        """An item of `targets=` that selects nothing anywhere is a mistake."""
        matched: set[str] = set()
        for name, state in self.kernels.items():
            if state.stamped:
                matched.update(state.stamped.facts["targets"])
            elif self.loaded[name].error:
                return
            else:
                matched.update(self.loaded[name].matched_targets())
        if unmatched := [item for item in self.settings.targets if item not in matched]:
            raise BuildError(
                f"targets={','.join(unmatched)} selects no variant; a CPU level needs an "
                "implementation that lists it or `host`, and a GPU one that can build it"
            )

    def settle(self) -> dict[str, KernelResult]:
        """Every kernel that is stamped or loaded. Call it when its steps have run."""
        for name, state in self.kernels.items():
            if name not in self._settled and (state.stamped or name in self.loaded):
                self._settled[name] = state.stamped or self.loaded[name].settle(self.is_writable)
        return self._settled

    def write_report(self) -> None:
        self.owned.remove(self.owned.of_removed_kernels())
        settled = self.settle().values()
        rows, suites = ([each.fragments[kind] for each in settled] for kind in ("report", "junit"))
        errors = [str(kernel.error) for kernel in self.loaded.values() if kernel.error]
        commands = [
            self._settled[name].fragments["commands"]
            if name in self._settled
            else state.kept_commands()
            for name, state in self.kernels.items()
        ]
        write_reports(self.root, self.stamps, rows, suites, commands, errors, self.stale_records())

    def tally(self, kernels: Sequence[str]) -> Tally:
        facts = [self._settled[name].facts for name in kernels if name in self._settled]

        def total(topic: str) -> collections.Counter[str]:
            counts = (collections.Counter(each.get(topic, {})) for each in facts)
            return sum(counts, collections.Counter())

        variants = [each for kernel in self.loaded.values() for each in kernel.variants]
        sound = [each for each in variants if not each.failure]
        return Tally(
            total("statuses"),
            total("evidence"),
            total("notes"),
            sum(each.compile.did_work and not each.verify.verdict.rejected for each in sound),
            sum(each.verify.did_work for each in sound),
            {name: why for each in facts for name, why in each.get("failures", {}).items()},
            [*summarize_stale(self._stale_by_kernel(kernels)), *itertools.chain(*self.orphans)],
            self._buildable(name for each in facts for name in each.get("all targets", ())),
            describe_remarks({k: v for each in facts for k, v in each.get("remarks", {}).items()}),
        )

    def _buildable(self, names: Iterable[str]) -> list[str]:
        variants = (each for kernel in self.loaded.values() for each in kernel.variants)
        lacking = {each.variant.target for each in variants if each.compile.lacks_a_tool}
        if not lacking:
            return []
        from ..model.targets import find_target

        # `targets=` has a GPU built by each implementation that could, listed or not.
        kinds = {target.kind for target in lacking} - {"cpu"}
        rest = set(map(find_target, names)) - lacking
        return sorted(target.name for target in rest if target.kind not in kinds)

    def close(self) -> None:
        self._cleanups.close()
        for folder in self.bundle.removed_packages:
            if not self._outputs.has_own(folder):  # else this command has written it again
                from ..package.packages import describe_removal

                self._warn(describe_removal(folder))
        if self.has_cleaned:
            self.owned.finish_cleaning()
        elif self.is_writable:
            self._outputs.journal.close()
        if (
            self.is_writable
            and self._services
            and (remote := self._services.remote)
            and remote.owed
        ):
            for name in self.loaded:  # so that the next build looks at their results again
                self._outputs.remove(project.kernel_stamp(name))
