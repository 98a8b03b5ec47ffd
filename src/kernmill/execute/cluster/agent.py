"""Runs on a Dask worker: keeps a copy of each build's files, and performs actions in that copy.

Actions run in processes of their own, as in a local build, so none can take the worker down.
"""

import asyncio
import contextlib
import fnmatch
import os
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from kernmill_runtime.cpu import cpu

from ...cache.observations import LISTING, observation, parse_observation
from ...cache.result import Failure
from ...cache.serialization import from_json, to_json
from ...errors import BuildError, ProjectError
from ...model.project import SCRATCH
from ...util.files import digest_json, remove
from ...util.machine import cpu_identity
from .. import gpus
from ..pool import Pool
from ..protocol import RaisedError
from .file_sync import SyncedFile, write_file
from .messages import AgentReply, AgentRequest, RemoteDevice, Variables, packed, unpacked
from .paths import PortablePaths, map_path_list, map_paths
from .requirements import Requirements, unmet_requirement

CPU, GPU = "CPU", "GPU"  # as `dask worker --resources` declares them
_LEVELS_ABOVE = 8  # how many folders above its root a project's paths may lead
_IDLE_SECONDS = 600  # after this long, a build is assumed to have been killed
_LISTING_SECONDS = 60


def _environment(variables: Variables, paths: PortablePaths) -> dict[str, str]:
    """This worker's environment, with the client's values for the variables that are watched."""
    environment = dict(os.environ)
    for patterns, values in variables:
        for pattern in patterns:
            for name in fnmatch.filter(list(environment), pattern):
                del environment[name]
        environment |= {name: map_path_list(each, paths.local) for name, each in values.items()}
    if own := os.environ.get("PYTHONPATH"):  # it may be how kernmill is found here
        folders = [environment.get("PYTHONPATH"), own]
        environment["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(filter(None, folders)))
    return environment


class _ProjectCopy:
    def __init__(self, parent: str) -> None:
        self._top = os.path.realpath(tempfile.mkdtemp(prefix="kernmill-", dir=parent))
        self.root = os.path.join(self._top, *["_"] * _LEVELS_ABOVE)
        os.makedirs(f"{self.root}/{SCRATCH}")
        self.paths = PortablePaths(self.root)
        self.position = 0  # in the client's FileSync log
        self.arrivals: list[str] = []  # the paths and listings that synced files have changed
        self.users, self.last_used = 0, time.monotonic()
        self._pools: dict[str, Pool] = {}
        self._lock = threading.Lock()

    def _write(self, item: SyncedFile) -> None:
        if not os.path.normpath(os.path.join(self.root, item.path)).startswith(f"{self._top}/"):
            raise ProjectError(f"{item.path} lies over {_LEVELS_ABOVE} folders above the project")
        write_file(self.root, item, f"{self.root}/{SCRATCH}")

    def _note_arrival(self, item: SyncedFile) -> None:
        path = os.path.normpath(item.path)
        self.arrivals.append(path)
        while not os.path.exists(os.path.normpath(f"{self.root}/{path}")):
            folder = os.path.dirname(path) or "."
            self.arrivals += [path, observation(LISTING, folder)]
            path = folder

    def receive(self, start: int, synced: Sequence[SyncedFile], built: Sequence[SyncedFile]) -> int:
        """Returns how many arrivals there have been."""
        with self._lock:
            for item in synced[self.position - start :]:
                self._note_arrival(item)
                self._write(item)
            for item in built:
                self._write(item)
            self.position = max(self.position, start + len(synced))
            return len(self.arrivals)

    def has_outdated_inputs(self, reply: AgentReply, earlier: int) -> bool:
        """Whether a file that an action used was replaced while it ran, by another request.

        The reply then has the state of the new file, but the action may have read the old one.
        """
        with self._lock:
            arrived = set(self.arrivals[earlier:])
        if reply.error or isinstance(reply.outcome, Failure):  # its inputs may be incomplete
            return bool(arrived)
        for kind, subject in map(parse_observation, (*reply.read, *reply.probed, *reply.observed)):
            path = os.path.normpath(subject)
            if (observation(kind, path) if kind == LISTING else path) in arrived:
                return True
        return False

    def pool(self, variables: Variables) -> Pool:
        with self._lock:
            if (key := digest_json(variables)) not in self._pools:
                self._pools[key] = Pool(self.root, SCRATCH, _environment(variables, self.paths))
            return self._pools[key]

    def portable(self, path: str) -> str:
        is_own = path.startswith(f"{self._top}/")
        return os.path.relpath(path, self.root) if is_own else self.paths.portable(path)

    def close(self) -> None:
        for pool in list(self._pools.values()):
            pool.close()
        with contextlib.suppress(OSError):
            remove(self._top)


_copies: dict[str, _ProjectCopy] = {}
_lock = threading.Lock()


def _sweep() -> None:
    while True:
        time.sleep(_IDLE_SECONDS / 10)
        with _lock:
            limit = time.monotonic() - _IDLE_SECONDS
            for build in [b for b, m in _copies.items() if not m.users and m.last_used < limit]:
                _copies.pop(build).close()


_sweeper = threading.Thread(target=_sweep, daemon=True)


@contextlib.contextmanager
def _using(build: str, parent: str) -> Iterator[_ProjectCopy]:
    with _lock:
        if not _sweeper.is_alive():
            _sweeper.start()
        if build not in _copies:
            _copies[build] = _ProjectCopy(parent)
        copy = _copies[build]
        copy.users += 1
    try:
        yield copy
    finally:
        with _lock:
            copy.users, copy.last_used = copy.users - 1, time.monotonic()


def _perform(copy: _ProjectCopy, request: AgentRequest) -> tuple[AgentReply, Mapping[str, bytes]]:
    paths = copy.paths
    action = request.action._replace(local_paths=map_paths(request.action.local_paths, paths.local))

    def states(read: Iterable[str], probed: Iterable[str]) -> AgentReply:
        return AgentReply(
            read={path: paths.content(path) for path in map(copy.portable, read)},
            probed={path: paths.presence(path) for path in map(copy.portable, probed)},
        )

    try:
        product = copy.pool(request.variables).perform_request(action, request.seconds)
    except BuildError as error:
        raised = RaisedError(str(error), error.log, isinstance(error, ProjectError))
        return states(error.opened, error.looked_at)._replace(error=raised), {}
    reply = states(product.read, product.probed)
    tools = {path: paths.content(path) for path in request.tools}
    reply = reply._replace(outcome=product.outcome, observed=product.observed, tools=tools)
    return reply, product.files


def perform(content: bytes) -> bytes:
    from distributed import get_worker

    request, files = unpacked(content, AgentRequest)
    items = [
        SyncedFile(*each, files[str(n)]) for n, each in enumerate([*request.synced, *request.built])
    ]
    synced, built = items[: len(request.synced)], items[len(request.synced) :]
    try:
        with _using(request.build, get_worker().local_directory) as copy:
            if copy.position < request.start:
                return packed(AgentReply(should_retry=True, has_files=False), {})
            earlier = copy.receive(request.start, synced, built)
            reply, made = _perform(copy, request)
            if copy.has_outdated_inputs(reply, earlier):
                return packed(AgentReply(should_retry=True), {})
            return packed(reply, made)
    except ProjectError as error:
        reply = AgentReply(error=RaisedError(str(error), is_project_error=True))
    except OSError as error:
        reply = AgentReply(trouble=f"cannot write its files: {error.strerror}")
    return packed(reply._replace(has_files=False), {})


class WorkerDescription(NamedTuple):
    devices: Sequence[RemoteDevice]  # its CPU, and its first GPU if it declares one
    declared: Mapping[str, float]  # its Dask resources
    gpu_trouble: str | None


def _describe(build: str, worker: Any) -> WorkerDescription:
    declared = {name: worker.state.total_resources.get(name, 0) for name in (CPU, GPU)}
    listing, own = gpus.GpuListing(), cpu()
    if declared[GPU]:
        with _using(build, worker.local_directory) as copy:
            listing = copy.pool([]).perform(gpus.LIST_GPUS, _LISTING_SECONDS).value
    names = cpu_identity(), own.model, own.architecture
    devices = [RemoteDevice(*names, frozenset(own.provides), is_declared=bool(declared[CPU]))]
    for gpu in listing.gpus[:1]:
        names = f"{gpu.model} {gpu.driver}", gpu.model, gpu.architecture
        devices.append(RemoteDevice(*names, gpu.provides, gpu.driver, is_declared=True))
    return WorkerDescription(devices, declared, listing.trouble)


# Dask calls these on the worker's event loop, which they must not block.


async def describe(build: str, dask_worker: Any) -> Any:
    """Returns a WorkerDescription as JSON."""
    return to_json(await asyncio.to_thread(_describe, build, dask_worker))


async def examine(data: Any) -> str | None:
    """Takes Requirements as JSON."""
    requirements = from_json(Requirements, data)
    return await asyncio.to_thread(unmet_requirement, requirements, PortablePaths(os.devnull))


async def release(build: str) -> None:
    with _lock:
        copy = _copies.pop(build, None)
    if copy:
        await asyncio.to_thread(copy.close)
