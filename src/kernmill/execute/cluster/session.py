"""Runs one build's actions on a cluster.

A worker reports the state of each file that an action read or looked for. Its product counts only
if all of them are as they are here. Workers start with none of the project's files, so that is also
how the build learns which files to send.
"""

import collections
import itertools
import threading
import uuid
from collections.abc import Iterable, Mapping

from kernmill_runtime.debug import debug_level, log

from ...cache.dependency_tracker import DependencyTracker
from ...cache.observations import (
    FILE,
    IMPORT,
    LISTING,
    MODIFIED,
    RECORD,
    STATUS,
    VARIABLE,
    describe_observation,
    observe,
    parse_observation,
)
from ...cache.result import failure_of
from ...cache.serialization import to_json
from ...cache.stamps import variables as variables_set
from ...errors import BuildError, ProjectError
from ...util.files import ABSENT, entries
from ...util.machine import cores
from ..action import Action, AnyAction, K, L, Product, T
from ..protocol import ActionRequest
from ..runner import Services
from .connection import DaskConnection
from .file_sync import FileSync, read_file
from .messages import AgentReply, AgentRequest, ClientEnvironment, packed, unpacked
from .paths import PortablePaths, is_installed_path, map_path_list, map_paths
from .requirements import describe_difference, requirements_of
from .worker_registry import ClusterWorker, WorkerRegistry

_MAX_DEATHS = 3  # after this many workers have died under one action, it is blamed
_MAX_SENDS = 4  # a file that one action needs sent more often is assumed to keep changing
_ON_A_WORKER = "it ran on a worker, which gets only the project's files that it is seen to read"


class ClusterSession:
    def __init__(self, address: str, services: Services) -> None:
        self._services, self._root, self._build = services, services.root, uuid.uuid4().hex
        self._file_sync, self._paths = FileSync(self._root), PortablePaths(self._root)
        self._connection = DaskConnection(address)
        self._registry = WorkerRegistry(self._connection, self._build, services.warn)
        self.devices = self._registry.devices
        self._local_reruns = threading.Semaphore(cores())
        self._variables_read: set[str] = set()  # by project code; sent as they differ on workers

    def _request(
        self, action: AnyAction, seconds: float, client: ClientEnvironment
    ) -> AgentRequest:
        local_paths = map_paths(to_json(action.local_paths), self._paths.portable)
        portable = ActionRequest.of(action)._replace(local_paths=local_paths)
        variables = sorted(client.variables.items())
        if action.runs_kernels:  # the worker's own variables lead to its devices
            variables = [each for each in variables if each[0] == ("PYTHONPATH",)]
        variables += [((name,), variables_set([name])) for name in sorted(self._variables_read)]
        variables = [
            (patterns, {n: map_path_list(v, self._paths.portable) for n, v in values.items()})
            for patterns, values in variables
        ]
        tools = [*map(self._paths.portable, action.tools)]
        return AgentRequest(self._build, portable, seconds, variables, tools)

    def _send(
        self, worker: ClusterWorker, action: AnyAction, request: AgentRequest
    ) -> tuple[AgentReply, dict[str, bytes]] | None:
        """Returns None if the worker has died."""
        start = worker.position
        synced = self._file_sync.since(start)
        built = [
            read_file(self._root, f"{folder}/{name}")
            for folder in action.folders
            for name in entries(f"{self._root}/{folder}")
        ]
        request = request._replace(
            start=start, synced=[each[:2] for each in synced], built=[each[:2] for each in built]
        )
        sent = packed(request, {str(n): item.content for n, item in enumerate([*synced, *built])})
        received = self._connection.perform(
            worker.address,
            worker.resources_for(action),
            sent,
            lambda: self._registry.is_alive(worker),
        )
        if received is None:
            return None
        if isinstance(received, Exception):
            return AgentReply(trouble=f"cannot run kernmill: {received!r}"), {}
        if debug_level():
            sizes = f"{len(sent)} bytes out, {len(received)} back"
            log(f"{action.activity} on {worker.address}: {sizes}")
        reply, made = unpacked(received, AgentReply)
        worker.position = max(worker.position, start + len(synced)) if reply.has_files else 0
        return reply, made

    def _differences(self, reply: AgentReply) -> dict[str, str]:
        seen = [*reply.tools.items(), *reply.read.items(), *reply.probed.items()]
        states = ((path, self._paths.state(path, there), there) for path, there in seen)
        return {
            path: describe_difference(path, here, there)
            for path, here, there in states
            if here != there
        }

    def _product(
        self,
        worker: ClusterWorker,
        action: Action[K, L, T],
        reply: AgentReply,
        files: Mapping[str, bytes],
    ) -> Product[T]:
        read, probed = ([*map(self._paths.as_keyed, each)] for each in (reply.read, reply.probed))
        if raised := reply.error:
            message = raised.message
            if "FileNotFoundError" in message:
                message += f"\n{_ON_A_WORKER}"
            kind = ProjectError if raised.is_project_error else BuildError
            error = kind(message, f"on the worker {worker.address}\n{raised.log}")
            error.looked_at = probed
            raise error
        tracker = DependencyTracker(self._services.snapshot)
        observed = {name: observe(name, tracker) for name in reply.observed}
        return Product(action.decode(reply.outcome), files, read, probed, observed)

    def _changed_observations(self, reply: AgentReply) -> dict[str, list[str]]:
        """Groups by kind the worker's observations whose states differ here.

        An action that raised an error reports only which variables it looked for.
        """
        sought = (name for name in reply.probed if parse_observation(name)[0])
        observed = dict.fromkeys(sought, ABSENT) | dict(reply.observed)
        changed = collections.defaultdict(list)
        for name in DependencyTracker(self._services.snapshot).changes(observed):
            changed[parse_observation(name)[0]].append(name)
        return changed

    def _project_paths(self, paths: Iterable[str]) -> list[str]:
        portable = map(self._paths.portable, paths)
        return [self._paths.as_keyed(path) for path in portable if not is_installed_path(path)]

    def _supply(self, read: Iterable[str], probed: Iterable[str], observed: Iterable[str]) -> None:
        subjects = collections.defaultdict(list)
        for kind, subject in map(parse_observation, observed):
            subjects[kind].append(subject)
        groups = [*read, *subjects[FILE]], [*probed, *subjects[STATUS]], subjects[LISTING]
        self._file_sync.supply(*map(self._project_paths, groups))

    def _rerun_locally(
        self, action: Action[K, L, T], seconds: float, known: int
    ) -> Product[T] | None:
        """Runs a failed compile here, since only one that finds all its files lists them.

        Returns None if the FileSync log has grown past `known`, so that a worker can try again.
        """
        with self._local_reruns:
            if len(self._file_sync) > known:
                return None
            product = self._services.pool.perform(action, seconds)
            self._supply(product.read, product.probed, product.observed)
        return product

    def _perform_here(self, action: Action[K, L, T], seconds: float, cause: str) -> Product[T]:
        self._services.warn(f"done here, since {cause}")
        return self._services.pool.perform(action, seconds)

    def perform(
        self, action: Action[K, L, T], seconds: float, client: ClientEnvironment
    ) -> Product[T]:
        """Sends the action until a worker has run it on the same inputs as this machine has.

        Each reply shows what that worker lacked. Project files and variables are then sent to it.
        If its installed packages differ, another worker is chosen.
        """
        requirements = requirements_of(action, client, self._paths)
        self._supply((path for path in action.tools if path not in self._file_sync), (), ())
        refused: dict[ClusterWorker, str] = {}
        deaths, sends = 0, collections.Counter[str]()
        while deaths < _MAX_DEATHS:
            sent = set(self._variables_read)
            request = self._request(action, seconds, client)
            with self._registry.reserve(action, requirements, refused) as worker:
                known = len(self._file_sync)
                answer = self._send(worker, action, request)
            if answer is None:
                deaths += 1
                self._registry.invalidate()
                continue
            reply, files = answer
            differences = self._differences(reply)
            failure = reply.error or failure_of(reply.outcome)
            changed = self._changed_observations(reply)
            unsent = {parse_observation(name)[1] for name in changed[VARIABLE]} - sent
            opened = differences.keys() & {*reply.read, *reply.tools}
            self._supply(opened, differences, itertools.chain(*changed.values()))
            sends.update(self._project_paths(differences))
            if unstable := [path for path, times in sends.items() if times > _MAX_SENDS]:
                cause = f"{unstable[0]} keeps changing, as a file does that the action writes"
                return self._perform_here(action, seconds, cause)
            lacks_files = self._project_paths(differences) or (
                len(self._file_sync) > known and any(changed.values())
            )
            if reply.trouble:
                worker.trouble = reply.trouble
            elif lacks_files or reply.should_retry:
                continue
            elif packages := [*changed[RECORD], *changed[IMPORT]]:
                refused[worker] = f"differs in {describe_observation(packages[0])}"
            elif unsent := {name for name in unsent if not name.endswith("_VISIBLE_DEVICES")}:
                self._variables_read |= unsent
            elif lacks := [text for path, text in differences.items() if is_installed_path(path)]:
                refused[worker] = lacks[0]
            elif failure and not action.runs_kernels:
                if (product := self._rerun_locally(action, seconds, known)) is None:
                    continue
                if len(self._file_sync) == known and not product.failure:
                    cause = failure.message.partition("\n")[0]
                    self._services.warn(f"done here, since it failed on {worker.address}: {cause}")
                return product
            elif not reply.error and (
                others := [*changed[LISTING], *changed[FILE], *changed[MODIFIED]]
            ):
                cause = f"{describe_observation(others[0])} differs on {worker.address}"
                return self._perform_here(action, seconds, cause)
            else:
                return self._product(worker, action, reply, files)
        cause = "perhaps for lack of memory"
        raise ProjectError(f"{_MAX_DEATHS} workers died during {action.activity}, {cause}")

    def close(self) -> None:
        self._connection.close([each.address for each in self._registry.present()], self._build)
