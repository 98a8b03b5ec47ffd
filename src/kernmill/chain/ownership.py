"""Which files under generated/ are kernmill's to remove. Whatever else lies there is a user's."""

import contextlib
import os
from collections.abc import Collection, Iterable

from .. import project
from ..ship.bundle import RETIRED
from ..store.files import entries
from ..store.outputs import Outputs

_SHARED = (
    project.BUNDLE, RETIRED, project.REPORT, project.JUNIT, project.SCRATCH, project.BUNDLE_STAMP,
    project.REPORT_STAMP, project.REPORT_PAGE, project.BENCH_RESULTS, project.KIT,
    project.COMPILE_COMMANDS, project.DIST, project.CLIB,
)  # fmt: skip


class Ownership:
    def __init__(self, root: str, kernels: Collection[str]) -> None:
        self._outputs = Outputs(root)
        self._kernels = kernels
        self._shared = list(_SHARED)

    def disown(self, path: str) -> None:
        """For the file of a task that a user's own has replaced."""
        self._shared.remove(path)

    def of_kernel(self, name: str) -> list[str]:
        """In the order of removal, which leaves the marks of ownership for last."""
        folder, full = project.kernel_folder(name), self._outputs.full
        if os.path.islink(full(folder)):
            return [folder, project.kernel_state(name)]
        inside = [f"{folder}/{entry}" for entry in self._outputs.entries(folder)]
        variants = [path for path in inside if os.path.isdir(full(path))]
        return [*variants, project.variants_file(name), project.kernel_state(name)]

    def of_removed_kernels(self) -> list[str]:
        full = self._outputs.full
        unknown = set(entries(full(project.GENERATED))).difference(self._kernels)
        removed = {name for name in unknown if os.path.isfile(full(project.variants_file(name)))}
        removed |= set(self._outputs.entries(project.KERNEL_STATES)).difference(self._kernels)
        return [path for name in sorted(removed) for path in self.of_kernel(name)]

    def of_the_project(self) -> list[str]:
        """All that belongs to no current kernel."""
        return [*self.of_removed_kernels(), *self._shared]

    def remove(self, paths: Iterable[str]) -> None:
        """Also removes the folders that this leaves empty."""
        for path in paths:
            self._outputs.remove(path)
            with contextlib.suppress(OSError):  # a folder that is not empty, or a link
                while path := os.path.dirname(path):
                    os.rmdir(self._outputs.full(path))
