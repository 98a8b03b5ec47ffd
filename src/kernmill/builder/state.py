"""What earlier builds left of a kernel under generated/.state, read without opening its config."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..cache.outputs import Outputs
from ..cache.stamps import Stamps
from ..errors import BuildError
from ..model.project import kernel_stamp, kernel_state
from ..package.bundle import Fragment
from ..util.files import digest, read_or_none

NO_FRAGMENT = digest(b"")


class KernelResult(NamedTuple):
    """A kernel's share of the build's result."""

    facts: Mapping[str, Any]  # counts of statuses and evidence, and the targets matched
    fragments: Mapping[str, Fragment]  # of "manifest", "report", "junit" and "commands"
    is_complete: bool  # every variant has been verified, or has failed

    @classmethod
    def of(cls, facts: Mapping[str, Any], is_complete: bool, **texts: bytes) -> "KernelResult":
        fragments = {n: Fragment(digest(t), functools.partial(bytes, t)) for n, t in texts.items()}
        return cls(facts, fragments, is_complete)


class KernelState:
    def __init__(
        self,
        root: str,
        name: str,
        configs: Sequence[str],
        starts: Sequence[str],
        stamps: Stamps,
        context: str,
    ) -> None:
        self.name = name
        self.configs = configs
        self.starts = starts  # the folders where the config's paths may start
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
        facts, digests = found
        fragments = {name: self._fragment(name, expected) for name, expected in digests.items()}
        return KernelResult(facts, fragments, is_complete=True)

    def keep_commands(self, settled: KernelResult) -> None:
        self._outputs.ensure(f"{self._folder}/commands", settled.fragments["commands"].read())

    def kept_commands(self) -> Fragment:
        """Editors go on with these while the kernel is out of date, and builds pass it by."""
        content = read_or_none(self._outputs.full(f"{self._folder}/commands")) or b""
        return Fragment(digest(content), lambda: content)

    def stamp(self, outputs: Outputs, settled: KernelResult) -> None:
        """`outputs` has watched all that the kernel's build read and wrote."""
        for name, fragment in settled.fragments.items():
            outputs.ensure(f"{self._folder}/{name}", fragment.read())
        facts = [settled.facts, {name: each.digest for name, each in settled.fragments.items()}]
        stamp = self._stamps.make(self._context, outputs.watched, facts)
        self._outputs.write(kernel_stamp(self.name), stamp)
