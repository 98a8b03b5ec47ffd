"""Tunes one kernel on each device of this machine that runs any of its variants."""

import itertools
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from ..errors import BuildError
from ..execute.action import Action
from ..execute.gpus import GpuListing
from ..records.record import SUFFIX, Record
from .devices import divide
from .recorder import Recorder
from .supply import Supply
from .tuner import Manner, Tuner

_SHOWN_FAILURES = 8


class Visit(NamedTuple):
    """What tuning a kernel came to."""

    has_device: bool = False
    has_shapes: bool = False
    has_searched: bool = False


def _describe_failures(kernel: str, failures: Mapping[str, str]) -> str:
    by_reason: dict[str, list[str]] = {}
    for name, reason in failures.items():
        by_reason.setdefault(reason, []).append(name)
    lines = [
        f"{kernel}/{names[0]}{f' and {len(names) - 1} more' if names[1:] else ''}: {reason}"
        for reason, names in by_reason.items()
    ]
    more = [f"and {len(lines) - _SHOWN_FAILURES} more causes"] * (len(lines) > _SHOWN_FAILURES)
    return "\n".join(lines[:_SHOWN_FAILURES] + more)


def _free_path(record: Record, taken: Collection[str]) -> str:
    """A file says inside which device it is of, so its name may be that of another."""
    stem = record.path.removesuffix(SUFFIX)
    paths = (f"{stem}{f'-{number}' * (number > 1)}{SUFFIX}" for number in itertools.count(1))
    return next(path for path in paths if path not in taken)


def tune_everywhere(
    supply: Supply,
    records: Sequence[tuple[str, Record]],
    root: str,
    manner: Manner,
    has_own_shape: bool,
    ask: Callable[[Action[None, None, GpuListing]], GpuListing],
    say: Callable[[str], None],
) -> Visit:
    """`records` are those that exist, with their paths under `root`."""
    tuners, failures = [], dict[str, str]()
    for place, candidates in divide(supply.candidates, ask, supply.offered()):
        fresh = Record(supply.kernel, place.model)
        own = ((path, each) for path, each in records if each.device[:2] == place.model[:2])
        path, record = next(own, (_free_path(fresh, dict(records)), fresh))
        record.kernel = supply.kernel
        logbook = Recorder(supply, place, record, os.path.join(root, path), candidates)
        tuners.append(Tuner(supply, logbook, manner, say))
        tuners[-1].run(has_own_shape)
        if logbook.failed_flavors() and record.results:
            say(f"{supply.kernel}: where variants failed, {path} keeps its winners and timings")
        elif logbook.record.results:
            say(tuners[-1].summary(path))
        failures |= {name: each.reason for name, each in logbook.unfit.items() if each.is_failure}
    if failures and not supply.may_fail:
        raise BuildError(_describe_failures(supply.kernel, failures))
    if failures:
        say(f"skipped: {_describe_failures(supply.kernel, failures)}")
    has_shapes = any(tuner.has_shapes for tuner in tuners)
    return Visit(bool(tuners), has_shapes, any(tuner.has_searched for tuner in tuners))
