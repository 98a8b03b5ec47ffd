"""The two steps of one kernel: config and expand."""

import functools
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..model.project import kernel_folder, variants_file
from ..package.fragments import variants_document
from ..util.files import digest
from .build_log import summarize
from .step import BuildStep, StepResult

if TYPE_CHECKING:
    from .kernel import KernelBuild


class ConfigStep(BuildStep):
    """Reports the config's errors. It was read earlier, since it determines which steps exist."""

    stage = "config"

    def __init__(self, owner: "KernelBuild") -> None:
        super().__init__(owner.name)
        self._owner = owner

    def reasons(self) -> list[str]:
        owner = self._owner
        if owner.error:
            return [f"it will fail: {owner.error}"]
        changes = owner.context.build_log.changes(self.name, summarize(owner.config_digests))
        return ["it has not run yet"] if changes is None else list(changes.values())

    def run(self) -> StepResult:
        return StepResult(error=str(self._owner.error) if self._owner.error else None)

    def forget(self) -> None:
        self._owner.context.build_log.discard()


class ExpandStep(BuildStep):
    """Writes variants.json, and removes the folders of variants that no longer exist."""

    stage = "expand"

    def __init__(self, owner: "KernelBuild") -> None:
        super().__init__(owner.name)
        self._owner = owner
        self._outputs = owner.context.outputs
        self._folder, self._file = kernel_folder(owner.name), variants_file(owner.name)

    @property
    def products(self) -> Sequence[str]:
        return (self._file,)

    @functools.cached_property
    def _document(self) -> bytes:
        return variants_document(self._owner.spec, self._owner.expanded)

    def _variant_folders(self) -> list[str]:
        return [each.source.folder for each in self._owner.variants]

    def _obsolete(self) -> list[str]:
        wanted = {self._file, *self._variant_folders()}
        found = (f"{self._folder}/{name}" for name in self._outputs.entries(self._folder))
        return [path for path in found if path not in wanted and self._outputs.has_own(path)]

    def _links(self) -> list[str]:
        folders = (self._folder, *self._variant_folders())
        return [folder for folder in folders if os.path.islink(self._outputs.full(folder))]

    def reasons(self) -> list[str]:
        if self._owner.error:
            return self._owner.config.reasons()
        if not self._outputs.holds(self._file, digest(self._document)):
            return [*self._owner.config.reasons(), f"{self._file} is missing or out of date"]
        return [f"{path} is no variant's folder" for path in (*self._obsolete(), *self._links())]

    def run(self) -> StepResult:
        self._outputs.make_folder(self._folder)
        self._outputs.ensure(self._file, self._document)
        for path in self._obsolete():
            self._outputs.remove(path)
        for path in self._links():
            self._outputs.make_folder(path)
        return StepResult()

    def forget(self) -> None:
        self._outputs.remove(self._file)
