"""What earlier builds left of a kernel under generated/.state, read without opening its config."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..errors import BuildError
from ..project import kernel_stamp, kernel_state
from ..ship.bundle import Fragment
from ..store.files import digest, read_or_none, seal, unseal
from ..store.outputs import Outputs
from ..store.stamps import Stamps, Watched

NO_FRAGMENT = digest(b"")


class Settled(NamedTuple):
    """A kernel's share of the build's result."""

    facts: Mapping[str, Any]  # counts of statuses and evidence, and the targets matched
    manifest: Fragment
    report: Fragment
    is_complete: bool  # every variant has been verified, or has failed

    @classmethod
    def of(
        cls, facts: Mapping[str, Any], manifest: bytes, report: bytes, is_complete: bool
    ) -> "Settled":
        shares = (
            Fragment(digest(manifest), lambda: manifest),
            Fragment(digest(report), lambda: report),
        )
        return cls(facts, *shares, is_complete)


class KernelState:
    def __init__(
        self, root: str, name: str, configs: Sequence[str], stamps: Stamps, context: str
    ) -> None:
        self.name = name
        self.configs = configs
        self._folder = kernel_state(name)
        self._outputs = Outputs(root)
        self._stamps = stamps
        self._context = " ".join((context, *configs))

    def _fragment(self, name: str, expected: str) -> Fragment:
        def read() -> bytes:
            content = self._outputs.read(f"{self._folder}/{name}", expected)
            if content is None:
                raise BuildError(f"{self._folder}/{name} changed during the build; build again")
            return content

        return Fragment(expected, read)

    @functools.cached_property
    def stamped(self) -> Settled | None:
        """The last build's result, if nothing that it read or wrote has changed since."""
        found = self._stamps.check(kernel_stamp(self.name), self._context)
        if found is None:
            return None
        facts, manifest, report = found
        shares = self._fragment("manifest", manifest), self._fragment("report", report)
        return Settled(facts, *shares, is_complete=True)

    def stamp(self, watched: Watched, settled: Settled) -> None:
        facts = [settled.facts, settled.manifest.digest, settled.report.digest]
        self._outputs.write(
            kernel_stamp(self.name), self._stamps.make(self._context, watched, facts)
        )

    def forgotten(self) -> set[str]:
        """The steps, and whole stages, that must really run at the next build."""
        return set(unseal(read_or_none(self._outputs.full(f"{self._folder}/forgotten"))) or ())

    def set_forgotten(self, names: set[str]) -> None:
        if names:
            self._outputs.remove(kernel_stamp(self.name))
            self._outputs.write(f"{self._folder}/forgotten", seal(sorted(names)))
        else:
            self._outputs.remove(f"{self._folder}/forgotten")
