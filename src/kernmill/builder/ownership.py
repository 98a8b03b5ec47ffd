"""Which part of generated/ belongs to which task, for `clean` and for kernels that are gone."""

import contextlib
import os
from collections.abc import Collection, Iterable

from ..cache.outputs import Outputs
from ..model import project
from ..package.bundle import withdraw
from ..util.files import entries

_SHARED = (
    project.BUNDLE, project.RETIRED, project.REPORT, project.JUNIT, project.BUNDLE_STAMP,
    project.REPORT_STAMP, project.REPORT_PAGE, project.BENCH_RESULTS, project.KIT,
    project.COMPILE_COMMANDS, project.DIST, project.CLIB, project.PACKAGE_STATES,
)  # fmt: skip


class Ownership:
    def __init__(self, root: str, kernels: Collection[str]) -> None:
        self._outputs = Outputs(root)
        self._kernels = kernels
        self._shared = list(_SHARED)
        self.has_cleaned = False

    def disown(self, path: str) -> None:
        """Leaves a command's output alone, since a user's task has replaced the command."""
        self._shared.remove(path)

    def of_kernel(self, name: str) -> list[str]:
        """In the order of removal. The state goes last, since it marks the folder as a kernel's."""
        return [project.kernel_folder(name), project.kernel_state(name)]

    def of_removed_kernels(self) -> list[str]:
        full = self._outputs.full
        unknown = set(entries(full(project.GENERATED))).difference(self._kernels)
        removed = {name for name in unknown if os.path.isfile(full(project.variants_file(name)))}
        removed = {name for name in removed if self._outputs.owns(project.variants_file(name))}
        removed |= set(self._outputs.entries(project.KERNEL_STATES)).difference(self._kernels)
        return [path for name in sorted(removed) for path in self.of_kernel(name)]

    def of_the_project(self) -> list[str]:
        """The outputs that belong to no current kernel."""
        return [*self.of_removed_kernels(), *self._shared]

    def present(self, paths: Iterable[str]) -> list[str]:
        """The paths that are, or that contain, a file which kernmill wrote."""
        return [path for path in paths if self._outputs.has_own(path)]

    def _remove_empty_folders(self, path: str) -> None:
        with contextlib.suppress(OSError):  # a folder that is not empty, or a link
            while path := os.path.dirname(path):
                os.rmdir(self._outputs.full(path))

    def remove(self, paths: Collection[str]) -> bool:
        """Also removes the folders that this leaves empty.

        Returns False if binaries had to stay for an application that has the bundle loaded.
        """
        is_needed = project.BUNDLE in paths and not withdraw(self._outputs)
        for path in paths:
            if not (is_needed and path in (project.BUNDLE, project.RETIRED)):
                self._outputs.remove(path)
                self._remove_empty_folders(path)
        if project.BUNDLE in paths and not is_needed:  # an earlier clean may have left it empty
            self._remove_empty_folders(project.MANIFEST)
        return not is_needed

    def clean(self, paths: Collection[str]) -> bool:
        """Like `remove`, but has the build call `finish_cleaning` when it closes."""
        self.has_cleaned = True
        return self.remove(paths)

    def finish_cleaning(self) -> None:
        """The journal and the scratch folder go last, and with them generated/ if it is empty."""
        self._outputs.journal.prune()
        self._outputs.remove(project.SCRATCH)
        self._remove_empty_folders(f"{project.KERNEL_STATES}/")
        self._remove_empty_folders(project.JOURNAL)
        self._remove_empty_folders(project.STATE)
