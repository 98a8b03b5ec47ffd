"""Finds the samples on which a variant of a captured kernel can run."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from kernmill_runtime.serving.spelling import DEFAULT_OPTIONS

from ..cache.dependency_tracker import DependencyTracker
from ..util.files import digest
from .sample import Launch, Sample
from .storage import parse_sample, sample_folder

_Key = frozenset[tuple[str, str]]
_SPEED_OPTIONS = ("num_warps", "num_stages", "maxnreg")  # they change neither grid nor results


class SampleUse(NamedTuple):
    """One launch of one sample."""

    path: str
    digest: str  # of the sample's file, which has the digests of its memory
    launch: int  # an index into the sample's launches


def match_key(arguments: Mapping[str, str]) -> _Key:
    """A config may name an option at its default, which a launch's texts leave out."""
    defaults = {(name, repr(value)) for name, value in DEFAULT_OPTIONS.items()}
    return frozenset(arguments.items() - defaults)


def launch_key(launch: Launch) -> _Key:
    return match_key({**launch.config, **launch.specialization})


def _without_speed_options(key: _Key) -> _Key:
    return frozenset(item for item in key if item[0] not in _SPEED_OPTIONS)


class SampleIndex:
    """The samples of one kernel."""

    def __init__(self, tracker: DependencyTracker, kernel: str) -> None:
        """Raises BuildError if one is damaged."""
        self.by_path: dict[str, Sample] = {}
        self._uses: dict[_Key, list[SampleUse]] = {}
        self._alike: dict[_Key, dict[str, SampleUse]] = {}  # one for each sample
        folder = sample_folder(kernel)
        for path in sorted(f"{folder}/{name}" for name in tracker.entries(folder)):
            if path.endswith(".json"):
                content = tracker.read(path)
                sample = self.by_path[path] = parse_sample(path, content)
                sha256 = digest(content)
                for number, launch in enumerate(sample.launches):
                    key, use = launch_key(launch), SampleUse(path, sha256, number)
                    self._uses.setdefault(key, []).append(use)
                    self._alike.setdefault(_without_speed_options(key), {}).setdefault(path, use)

    def _uses_of(self, key: _Key) -> Iterable[SampleUse]:
        """A user may add a value of `num_warps` to a config, which no launch then has."""
        return self._uses.get(key) or self._alike.get(_without_speed_options(key), {}).values()

    def uses(
        self, launched_with: Iterable[Mapping[str, str]], fingerprint: str | None = None
    ) -> list[SampleUse]:
        """The launches that had one of these sets of arguments.

        With a fingerprint, those of any other version of the function are left out.
        """
        found = (use for each in launched_with for use in self._uses_of(match_key(each)))
        return [use for use in found if fingerprint in (None, self.by_path[use.path].fingerprint)]
