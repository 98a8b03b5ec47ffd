"""The cluster's workers: what each has, which of them suit an action, and which is free."""

import contextlib
import dataclasses
import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ...cache.serialization import from_json, to_json
from ...errors import ProjectError
from ...util.files import digest_json
from ..action import AnyAction
from . import agent
from .connection import DaskConnection
from .messages import RemoteDevice
from .requirements import Requirements

_FRESH_SECONDS = 1
_RESTART_SECONDS = 10  # for a worker that has died to come back
_SHOWN_CAUSES = 4


@dataclasses.dataclass(eq=False)
class ClusterWorker:
    address: str
    threads: int
    devices: Sequence[RemoteDevice] = ()
    declared: Mapping[str, float] = dataclasses.field(default_factory=dict)
    trouble: str | None = None  # completes "the worker ...", and bars it from all actions
    unmet: dict[str, str | None] = dataclasses.field(default_factory=dict)  # by requirements
    position: int = 0  # how much of the FileSync log it is known to have
    load: int = 0
    left_at: float | None = None  # when it left the cluster

    @property
    def capacity(self) -> int:
        """One spare action hides the transfers. The very first runs alone, to send the files."""
        return self.threads + 1 if self.position else 1

    def device_for(self, action: AnyAction) -> RemoteDevice | None:
        usable = (each for each in self.devices if each.is_declared or not action.is_timed)
        return next((each for each in usable if each.identity in action.devices), None)

    def resources_for(self, action: AnyAction) -> dict[str, float]:
        """Takes all of a declared device, so that no other build can use it meanwhile."""
        device = self.device_for(action)
        if device is None or not (device.driver or action.is_timed):
            return {}
        name = agent.GPU if device.driver else agent.CPU
        return {name: self.declared[name]}


def _describe_error(error: Exception) -> str:
    return "does not answer" if isinstance(error, OSError) else f"cannot run kernmill: {error!r}"


class WorkerRegistry:
    def __init__(self, connection: DaskConnection, build: str, warn: Callable[[str], None]) -> None:
        self._connection, self._build, self._warn = connection, build, warn
        self._workers: dict[str, ClusterWorker] = {}
        self._refreshed_at = -float("inf")
        self._asking = threading.Lock()
        self._freed = threading.Condition()

    def _register(self, address: str, threads: int, answer: Any) -> ClusterWorker:
        if isinstance(answer, Exception):
            self._warn(f"the worker {address} {_describe_error(answer)}")
            return ClusterWorker(address, threads, trouble=_describe_error(answer))
        found = from_json(agent.WorkerDescription, answer)
        if found.declared[agent.GPU] and not found.devices[1:]:
            cause = found.gpu_trouble or "it has none that CUDA sees"
            self._warn(f"the worker {address} declares a GPU, but {cause}")
        return ClusterWorker(address, threads, found.devices, found.declared)

    def _refresh(self) -> None:
        with self._asking:
            if time.monotonic() - self._refreshed_at < _FRESH_SECONDS:
                return
            present = self._connection.workers()
            for worker in self.present():
                if worker.address not in present:
                    worker.left_at = time.monotonic()
            new = present.keys() - {worker.address for worker in self.present()}
            for address, found in self._connection.ask(new, agent.describe, self._build).items():
                worker = self._register(address, present[address], found)
                self._workers = self._workers | {address: worker}
            self._refreshed_at = time.monotonic()

    def present(self) -> list[ClusterWorker]:
        return [worker for worker in self._workers.values() if worker.left_at is None]

    def invalidate(self) -> None:
        """Makes the next choice ask the scheduler who is there."""
        self._refreshed_at = -float("inf")

    def is_alive(self, worker: ClusterWorker) -> bool:
        self._refresh()
        return worker.left_at is None

    def devices(self) -> list[RemoteDevice]:
        """Includes workers that have left, so that cache keys stay the same during a restart."""
        self._refresh()
        return sorted(
            {d for w in self._workers.values() for d in w.devices},
            key=lambda d: (d.identity, d.is_declared),
        )

    def _examine(self, requirements: Requirements, key: str) -> None:
        with self._asking:
            new = {w.address: w for w in self.present() if not w.trouble and key not in w.unmet}
            for address, found in self._connection.ask(
                new, agent.examine, to_json(requirements)
            ).items():
                is_fault = isinstance(found, Exception)
                new[address].unmet[key] = _describe_error(found) if is_fault else found

    def _no_worker(self, causes: Mapping[ClusterWorker, str | None]) -> ProjectError:
        groups: dict[str, list[str]] = {}
        for worker, cause in causes.items():
            groups.setdefault(cause or "has left", []).append(worker.address)
        lines = []
        for cause, found in sorted(groups.items()):
            others = f", as do {len(found) - 1} more" if found[1:] else ""
            lines.append(f"{min(found)} {cause}{others}")
        head = f"the Dask scheduler at {self._connection.address} has no"
        if not lines:
            return ProjectError(f"{head} workers")
        return ProjectError("\n".join([f"{head} suitable worker", *lines[:_SHOWN_CAUSES]]))

    def _suitable(
        self, action: AnyAction, requirements: Requirements, refused: Mapping[ClusterWorker, str]
    ) -> list[ClusterWorker]:
        """Raises ProjectError if none suits. The list is empty while one may be restarting."""
        self._refresh()
        self._examine(requirements, key := digest_json(requirements))

        def cause(worker: ClusterWorker) -> str | None:
            lacks = action.devices and not worker.device_for(action)
            known = worker.trouble or refused.get(worker) or worker.unmet.get(key)
            return known or ("has no device for it" if lacks else None)

        causes = {worker: cause(worker) for worker in self._workers.values()}
        fit = [worker for worker, why in causes.items() if why is None]
        recently = time.monotonic() - _RESTART_SECONDS
        if not any(worker.left_at is None or worker.left_at > recently for worker in fit):
            raise self._no_worker(causes)
        return [worker for worker in fit if worker.left_at is None and key in worker.unmet]

    @contextlib.contextmanager
    def reserve(
        self, action: AnyAction, requirements: Requirements, refused: Mapping[ClusterWorker, str]
    ) -> Iterator[ClusterWorker]:
        """Waits for a suitable worker with spare capacity, and yields the least busy one."""
        while True:
            suitable = self._suitable(action, requirements, refused)
            with self._freed:
                if free := [worker for worker in suitable if worker.load < worker.capacity]:
                    worker = min(free, key=lambda each: (each.load / each.threads, random.random()))
                    worker.load += 1
                    break
                self._freed.wait(_FRESH_SECONDS)
        try:
            yield worker
        finally:
            with self._freed:
                worker.load -= 1
                self._freed.notify(worker.capacity - worker.load)
