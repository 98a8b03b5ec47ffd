"""A kernel's result, and the copy of it in generated/.state that lets later builds skip it."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..cache.outputs import Outputs
from ..cache.stamps import Stamps
from ..errors import BuildError
from ..model.project import kernel_stamp, kernel_state
from ..package.bundle import Fragment
from ..util.files import digest, read_or_none

if TYPE_CHECKING:
    from ..model.targets import Target

NO_FRAGMENT = digest(b"")


class KernelSummary(NamedTuple):
    """What a build says about a kernel. A stamp holds this as JSON."""

    statuses: Mapping[str, int] = {}  # these three count variants
    evidence: Mapping[str, int] = {}
    notes: Mapping[str, int] = {}  # why variants did not run, or not on every shape
    failures: Mapping[str, str] = {}  # messages, by KERNEL/VARIANT
    remarks: Mapping[str, str] = {}  # by KERNEL/IMPLEMENTATION
    stale_records: Sequence[str] = ()  # a sentence for each
    bundle_error: str | None = None  # why the kernel cannot ship, such as its size budget
    targets: Sequence[str] = ()
    matched_selectors: Sequence[str] = ()  # the items of `targets=` that select a variant
    unreached: Sequence[str] = ()  # the lines that no case reached in one of its variants


class Fragments(NamedTuple):
    """A kernel's part of each file that covers the whole project."""

    manifest: Fragment
    report: Fragment
    junit: Fragment
    commands: Fragment


class KernelResult(NamedTuple):
    summary: KernelSummary
    fragments: Fragments
    is_complete: bool  # every variant has been verified, or has failed
    compiled_now: int = 0  # these count the variants that no cache had
    verified_now: int = 0
    not_compiled: int = 0  # the variants that this command has left for a later one
    targets_lacking_tools: "Collection[Target]" = ()


def fragment_of(content: bytes) -> Fragment:
    return Fragment(digest(content), lambda: content)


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
    def stamped(self) -> KernelResult | None:
        """The last build's result, if nothing that it read or wrote has changed since."""
        found = self._stamps.check(kernel_stamp(self.name), self._context)
        if found is None:
            return None
        summary, digests = found
        fragments = Fragments(*map(self._fragment, Fragments._fields, digests))
        return KernelResult(KernelSummary(*summary), fragments, is_complete=True)

    def save_commands(self, result: KernelResult) -> None:
        self._outputs.ensure(f"{self._folder}/commands", result.fragments.commands.read())

    def saved_commands(self) -> Fragment:
        """The last known compile commands, which editors need even if the kernel is out of date."""
        return fragment_of(read_or_none(self._outputs.full(f"{self._folder}/commands")) or b"")

    def stamp(self, outputs: Outputs, result: KernelResult) -> None:
        """`outputs` must have watched every file that the kernel's build read or wrote."""
        for name, fragment in result.fragments._asdict().items():
            outputs.ensure(f"{self._folder}/{name}", fragment.read())
        contents = [list(result.summary), [fragment.digest for fragment in result.fragments]]
        stamp = self._stamps.make(self._context, outputs.watched, contents)
        self._outputs.write(kernel_stamp(self.name), stamp)
