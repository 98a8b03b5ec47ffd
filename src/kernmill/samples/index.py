"""Finds the samples on which a variant of a captured kernel can run."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from kernmill_runtime.serving.spelling import DEFAULT_OPTIONS

from ..cache.dependency_tracker import DependencyTracker
from ..util.files import digest
from .sample import Sample
from .storage import parse_sample, sample_folder


class SampleUse(NamedTuple):
    """One launch of one sample."""

    path: str
    digest: str  # of the sample's file, which has the digests of its memory
    launch: int  # an index into the sample's launches


def match_key(arguments: Mapping[str, str]) -> frozenset[tuple[str, str]]:
    """A config may name an option at its default, which a launch's texts leave out."""
    defaults = {(name, repr(value)) for name, value in DEFAULT_OPTIONS.items()}
    return frozenset(arguments.items() - defaults)


class SampleIndex:
    """The samples of one kernel."""

    def __init__(self, tracker: DependencyTracker, kernel: str) -> None:
        """Raises BuildError if one is damaged."""
        self.by_path: dict[str, Sample] = {}
        self._uses: dict[frozenset[tuple[str, str]], list[SampleUse]] = {}
        folder = sample_folder(kernel)
        for path in sorted(f"{folder}/{name}" for name in tracker.entries(folder)):
            if path.endswith(".json"):
                content = tracker.read(path)
                sample = self.by_path[path] = parse_sample(path, content)
                sha256 = digest(content)
                for number, launch in enumerate(sample.launches):
                    key = match_key({**launch.config, **launch.specialization})
                    self._uses.setdefault(key, []).append(SampleUse(path, sha256, number))

    def uses(
        self, launched_with: Iterable[Mapping[str, str]], fingerprint: str | None = None
    ) -> list[SampleUse]:
        """The launches that had one of these sets of arguments.

        With a fingerprint, those of any other version of the function are left out.
        """
        found = (use for each in launched_with for use in self._uses.get(match_key(each), ()))
        return [use for use in found if fingerprint in (None, self.by_path[use.path].fingerprint)]
