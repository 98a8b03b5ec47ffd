"""Tunes one kernel on each device of this machine that runs any of its variants."""

import itertools
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from ..errors import BuildError
from ..records.record import SUFFIX, Record
from .devices import ListGpus, assign_devices
from .options import TuneOptions
from .provider import VariantProvider
from .recorder import Recorder
from .tuner import Tuner

_SHOWN_FAILURES = 8


class TuneSummary(NamedTuple):
    has_device: bool = False  # whether any device runs a variant of the kernel
    has_shapes: bool = False
    has_searched: bool = False  # whether a search may have left variants uncompiled


def _describe_failures(provider: VariantProvider, failures: Mapping[str, str]) -> str:
    by_reason: dict[str, list[str]] = {}
    for variant_id, reason in failures.items():
        by_reason.setdefault(reason, []).append(f"{provider.kernel}/{provider.name_of(variant_id)}")
    lines = [
        f"{names[0]}{f' and {len(names) - 1} more' if names[1:] else ''}: {reason}"
        for reason, names in by_reason.items()
    ]
    if len(lines) > _SHOWN_FAILURES:
        lines[_SHOWN_FAILURES:] = [f"and {len(lines) - _SHOWN_FAILURES} more causes"]
    return "\n".join(lines)


def _free_path(record: Record, taken: Collection[str]) -> str:
    """A record's device is named inside the file, so another device's may have the usual name."""
    stem = record.path.removesuffix(SUFFIX)
    numbered = (f"{stem}-{number}{SUFFIX}" for number in itertools.count(2))
    return next(path for path in itertools.chain([record.path], numbered) if path not in taken)


def tune_on_all_devices(
    provider: VariantProvider,
    records: Sequence[tuple[str, Record]],
    root: str,
    options: TuneOptions,
    has_own_shape: bool,
    ask: ListGpus,
    say: Callable[[str], None],
) -> TuneSummary:
    """`records` are those that exist, with their paths under `root`."""
    tuners, failures = [], dict[str, str]()
    has_working_variant = False
    for device, candidates in assign_devices(provider.candidates, ask, provider.cluster_devices()):
        fresh = Record(provider.kernel, device.model)
        own = ((path, each) for path, each in records if each.device[:2] == device.model[:2])
        path, record = next(own, (_free_path(fresh, dict(records)), fresh))
        record.kernel = provider.kernel
        recorder = Recorder(provider, device, record, os.path.join(root, path), candidates)
        tuners.append(Tuner(provider, recorder, options, say))
        tuners[-1].run(has_own_shape)
        if recorder.failed_flavors() and record.results:
            say(f"{provider.kernel}: where variants failed, {path} keeps its winners and timings")
        elif recorder.record.results:
            say(tuners[-1].summary(path))
        has_working_variant |= bool(recorder.built.keys() - recorder.unusable.keys())
        failures |= recorder.failures()
    if failures:
        causes = _describe_failures(provider, failures)
        if not provider.may_fail:
            raise BuildError(causes)
        if not has_working_variant:
            raise BuildError(
                f"nothing was tuned, since no variant of {provider.kernel} works here; "
                f"`on_failure: skip` needs one that does\n{causes}"
            )
        say(f"skipped: {causes}")
    has_shapes = any(tuner.has_shapes for tuner in tuners)
    return TuneSummary(bool(tuners), has_shapes, any(tuner.has_searched for tuner in tuners))
