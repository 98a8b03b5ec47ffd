"""What the steps of one kernel share."""

from collections.abc import Callable
from typing import NamedTuple

from ..cache.outputs import Outputs
from ..execute.runner import Runner
from ..model.project import Settings
from ..samples.index import SampleIndex
from ..verify.planning import Planner
from .build_log import BuildLog
from .composite import Composites
from .records import Records


class BuildContext(NamedTuple):
    runner: Runner
    composites: Composites
    planner: Planner
    outputs: Outputs
    build_log: BuildLog
    settings: Settings
    force: bool  # every step must really run, whatever the cache holds
    prefetch: Callable[[], None]  # starts the kernel's downloads from the remote cache
    records: Records | None = None  # their results count as evidence from other machines
    samples: SampleIndex | None = None  # those of a captured kernel
