"""Chooses the launches that get a sample, and takes each within the size limits."""

import contextlib
import dataclasses
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ...samples.sample import ALIGNMENT, ZEROS, Argument, Buffer, Launch, Sample
from ...samples.storage import format_sample, write_memory, write_sample
from ..observations import RunSettings, Values, all_samples, stored_bytes
from .calls import Call, Tuning, call_below, with_tensors
from .memory import NoSampleError, Region, Snapshot, is_graph_capturing, wait_for_stream

SAMPLES_PER_KEY = 3
SAMPLES_PER_SPECIALIZATION = 16
_SMALL_BYTES = 1 << 20
_FILE_OVERHEAD = 1.01  # of zlib, on contents that it cannot compress

Contents = bytearray | str | None  # the string is ZEROS, and None is over the limit
Changed = Iterable[tuple[int, Region]]


class SampleSlots:
    """A sample's name is FUNCTION-SPECIALIZATION-KEY-SHAPES.json, and its prefix lacks the shapes.

    So the names alone tell each process what earlier captures and other processes have sampled.
    """

    def __init__(self, settings: RunSettings) -> None:
        self._settings = settings
        self._tried: set[str] = set()
        self._full: set[str] = set()

    def _names(self) -> set[str]:
        return set(map(os.path.basename, all_samples(self._settings.root)))

    def has_any(self, prefix: str) -> bool:
        return any(name.startswith(prefix) for name in self._names())

    def is_full(self, prefix: str) -> bool:
        return prefix in self._full

    def is_free(self, name: str) -> bool:
        names = self._names()
        specialization, key, _ = name.rsplit("-", 2)
        prefix = f"{specialization}-{key}-"
        if (
            sum(each.startswith(prefix) for each in names) >= SAMPLES_PER_KEY
            or sum(each.startswith(specialization) for each in names) >= SAMPLES_PER_SPECIALIZATION
        ):
            self._full.add(prefix)
        return name not in names and prefix not in self._full

    def reserve(self, name: str, prefix: str) -> int | None:
        """How many bytes of memory the sample may keep, or None if it is not wanted."""
        if name in self._tried:
            return None
        self._tried.add(name)
        if not self.is_free(name):
            return None
        settings = self._settings
        room = settings.total_bytes - stored_bytes(settings.root)
        if room < settings.total_bytes / 2 and self.has_any(prefix):
            return None  # the second half of the folder is for launches that have no sample yet
        return min(settings.sample_bytes, room // 2)


def other_calls(
    tuning: Tuning, configs: Sequence[Any], snapshot: Snapshot | None
) -> Iterator[tuple[Any, Call, Changed]]:
    """The launch as each config would make it, and the memory that its pre_hook changes.

    Hooks run on copies. A config with a hook is left out where those cannot be made.
    """
    given, copies = (tuning.args, tuning.kwargs), None
    if any(each.pre_hook for each in configs) and not is_graph_capturing():
        with contextlib.suppress(NoSampleError):
            copies = (snapshot or Snapshot(tuning.named())).copy()
    for config in configs:
        if not config.pre_hook:
            yield config, call_below(tuning.autotuner, *given, config), ()
        elif copies:
            on_copies: tuple[Any, Any] = with_tensors(given, copies.view_of)
            call = call_below(tuning.autotuner, *on_copies, config)
            args, kwargs = with_tensors((call.args, call.kwargs), copies.original_of)
            yield config, call._replace(args=args, kwargs=kwargs), copies.changed()


def _chosen(regions: Sequence[Region], limit: int) -> set[int]:
    """All, if they fit. Else the small ones, and integers: made-up indices would be wrong."""
    if sum(each.size for each in regions) <= limit:
        return set(range(len(regions)))
    chosen = set()
    ordered = sorted(enumerate(regions), key=lambda each: (not each[1].has_integers, each[1].size))
    for index, region in ordered:
        if region.size <= limit and (region.has_integers or region.size <= _SMALL_BYTES):
            chosen.add(index)
            limit -= region.size
    return chosen


class SampleTaker:
    """Create it just before the launch. After that, call `read_after` and then `write`."""

    def __init__(
        self, name: str, snapshot: Snapshot, arguments: dict[str, Argument], limit: int
    ) -> None:
        self.name, self.snapshot, self._arguments = name, snapshot, arguments
        self._regions = snapshot.regions
        self._kept = _chosen(self._regions, limit)
        self._distinct: dict[str, bytearray] = {}
        wait_for_stream()
        self._before = [self._read(*each) for each in enumerate(self._regions)]
        self._checksums = {
            index: region.checksum()
            for index, region in enumerate(self._regions)
            if index not in self._kept and region.size
        }
        self._after: list[tuple[Contents, bool]] = []
        self._launches: list[tuple[Launch, dict[int, Contents]]] = []

    def _read(self, index: int, region: Region) -> Contents:
        if region.is_zero():
            return ZEROS
        if index not in self._kept:
            return None
        content = region.read()
        return self._distinct.setdefault(hashlib.sha256(content).hexdigest(), content)

    def add_launch(self, call: Call, config: Values, values: Values, changed: Changed) -> None:
        described = self.snapshot.describe(call.passed())
        own = {n: a for n, a in described.items() if repr(a) != repr(self._arguments.get(n))}
        launch = Launch(config, call.grid_size(), values, own)
        self._launches.append((launch, {at: self._read(at, region) for at, region in changed}))

    def read_after(self) -> None:
        wait_for_stream()
        for index, (region, before) in enumerate(zip(self._regions, self._before, strict=True)):
            after = self._read(index, region)
            if index in self._checksums:
                self._after.append((after, region.checksum() != self._checksums[index]))
            else:
                self._after.append((after, after is not before))

    def write(self, settings: RunSettings, header: Sample) -> bool:
        """Returns False if the folder has no room even for the layout. The caller has the lock."""
        digests = {id(content): name for name, content in self._distinct.items()}

        def name(content: Contents) -> str | None:
            return digests.get(id(content)) if isinstance(content, bytearray) else content

        def sample() -> Sample:
            states = zip(self._regions, self._before, self._after, strict=True)
            buffers = tuple(
                Buffer(region.size, region.start % ALIGNMENT, name(before), name(after), is_written)
                for region, before, (after, is_written) in states
            )
            launches = tuple(
                dataclasses.replace(launch, before=tuple((i, name(new)) for i, new in own.items()))
                for launch, own in self._launches
            )
            return dataclasses.replace(
                header, buffers=buffers, arguments=self._arguments, launches=launches
            )

        room = settings.total_bytes - stored_bytes(settings.root) - len(format_sample(sample()))
        if room < 0:
            return False
        for content in sorted(self._distinct.values(), key=len):
            room -= int(len(content) * _FILE_OVERHEAD) + 16
            if room >= 0:
                write_memory(settings.root, content)
            else:  # other processes have filled the folder meanwhile
                del digests[id(content)]
        write_sample(settings.root, f"{settings.folder}/{self.name}", sample())
        return True
