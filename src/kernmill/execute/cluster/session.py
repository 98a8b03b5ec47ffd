"""One build's dealings with a cluster.

A worker reports the state of each file that an action read or looked for. Its product counts only
if all of them are as they are here. Workers start with none of the project's files, so that is also
how they come by those that they need.
"""

import collections
import threading
import uuid
from collections.abc import Collection, Iterable, Mapping
from typing import Any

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
from ..action import Action, AnyAction, Product, T
from ..delegate import Setting
from ..protocol import ActionRequest
from ..runner import Services
from .connection import Connection
from .file_sync import FileSync, read_item
from .messages import AgentReply, AgentRequest, packed, unpacked
from .paths import Paths, is_installed_path, respelled, respelled_list
from .requirements import difference, requirements_of
from .worker_registry import Worker, WorkerRegistry

_DEATHS = 3  # of workers under one action, before it is taken for the cause
_SENDINGS = 4  # of one file for one action, before it is taken to change without end
_ON_A_WORKER = "it ran on a worker, which gets only the project's files that it is seen to read"


class Session:
    def __init__(self, address: str, services: Services) -> None:
        self._services, self._root, self._build = services, services.root, uuid.uuid4().hex
        self._file_sync, self._paths = FileSync(self._root), Paths(self._root)
        self._connection = Connection(address)
        self.registry = WorkerRegistry(self._connection, self._build, services.warn)
        self._second_opinions = threading.Semaphore(cores())
        self._variables_read: set[str] = set()  # by project code, and with other values on a worker

    def _request(self, action: AnyAction, seconds: float, setting: Setting) -> AgentRequest:
        local_paths = respelled(to_json(action.local_paths), self._paths.portable)
        portable = ActionRequest.of(action)._replace(local_paths=local_paths)
        variables = sorted(setting.variables.items())
        if action.runs_kernels:  # the worker's own variables lead to its devices
            variables = [each for each in variables if each[0] == ("PYTHONPATH",)]
        variables += [((name,), variables_set([name])) for name in sorted(self._variables_read)]
        variables = [
            (patterns, {n: respelled_list(v, self._paths.portable) for n, v in values.items()})
            for patterns, values in variables
        ]
        tools = [*map(self._paths.portable, action.tools)]
        return AgentRequest(self._build, portable, seconds, variables, tools)

    def _send(
        self, worker: Worker, action: AnyAction, request: AgentRequest
    ) -> tuple[AgentReply, dict[str, bytes]] | None:
        """Returns None if the worker has died."""
        start = worker.position
        synced = self._file_sync.since(start)
        built = [
            read_item(self._root, f"{folder}/{name}")
            for folder in action.folders
            for name in entries(f"{self._root}/{folder}")
        ]
        request = request._replace(
            start=start, synced=[each[:2] for each in synced], built=[each[:2] for each in built]
        )
        sent = packed(request, {str(n): item.content for n, item in enumerate([*synced, *built])})
        received = self._connection.perform(
            worker.address, worker.claim(action), sent, lambda: self.registry.is_there(worker)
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
            path: difference(path, here, there) for path, here, there in states if here != there
        }

    def _product(
        self,
        worker: Worker,
        action: Action[Any, Any, T],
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

    def _unlike(self, reply: AgentReply) -> dict[str, list[str]]:
        """By kind, the observations that a worker made and that do not hold here. A worker that
        failed tells only which variables it looked for."""
        sought = (name for name in reply.probed if parse_observation(name)[0])
        observed = dict.fromkeys(sought, ABSENT) | dict(reply.observed)
        unlike = collections.defaultdict(list)
        for name in DependencyTracker(self._services.snapshot).changes(observed):
            unlike[parse_observation(name)[0]].append(name)
        return unlike

    def _of_the_project(self, paths: Iterable[str]) -> list[str]:
        portable = map(self._paths.portable, paths)
        return [self._paths.as_keyed(path) for path in portable if not is_installed_path(path)]

    def _supply(self, read: Iterable[str], probed: Iterable[str], observed: Iterable[str]) -> None:
        subjects = collections.defaultdict(list)
        for kind, subject in map(parse_observation, observed):
            subjects[kind].append(subject)
        groups = [*read, *subjects[FILE]], [*probed, *subjects[STATUS]], subjects[LISTING]
        self._file_sync.supply(*map(self._of_the_project, groups))

    def _supply_missed(
        self,
        reply: AgentReply,
        differences: Collection[str],
        unlike: Mapping[str, list[str]],
    ) -> None:
        opened = {*reply.read, *reply.tools}
        observed = (name for names in unlike.values() for name in names)
        self._supply(opened.intersection(differences), differences, observed)

    def _second_opinion(
        self, action: Action[Any, Any, T], seconds: float, known: int
    ) -> Product[T] | None:
        """A compiler that misses a file does not say which, but one that finds them all lists them.

        None if the parcel has grown past `known` meanwhile, which may be what the worker lacked.
        """
        with self._second_opinions:
            if len(self._file_sync) > known:
                return None
            product = self._services.pool.perform(action, seconds)
            self._supply(product.read, product.probed, product.observed)
        return product

    def _perform_here(self, action: Action[Any, Any, T], seconds: float, cause: str) -> Product[T]:
        self._services.warn(f"done here, since {cause}")
        return self._services.pool.perform(action, seconds)

    def perform(self, action: Action[Any, Any, T], seconds: float, setting: Setting) -> Product[T]:
        requirements = requirements_of(action, setting, self._paths)
        self._supply((path for path in action.tools if path not in self._file_sync), (), ())
        refused: dict[Worker, str] = {}
        deaths, sendings = 0, collections.Counter[str]()
        while deaths < _DEATHS:
            sent = set(self._variables_read)
            request = self._request(action, seconds, setting)
            with self.registry.engage(action, requirements, refused) as worker:
                known = len(self._file_sync)
                answer = self._send(worker, action, request)
            if answer is None:
                deaths += 1
                self.registry.doubt()
                continue
            reply, files = answer
            differences = self._differences(reply)
            failure = reply.error or failure_of(reply.outcome)
            unlike = self._unlike(reply)
            unsent = {parse_observation(name)[1] for name in unlike[VARIABLE]} - sent
            self._supply_missed(reply, differences, unlike)
            sendings.update(self._of_the_project(differences))
            if restless := [path for path, times in sendings.items() if times > _SENDINGS]:
                cause = f"{restless[0]} keeps changing, as a file does that the action writes"
                return self._perform_here(action, seconds, cause)
            lacks_files = self._of_the_project(differences) or (
                len(self._file_sync) > known and any(unlike.values())
            )
            if reply.trouble:
                worker.trouble = reply.trouble
            elif lacks_files or reply.should_retry:
                continue
            elif packages := [*unlike[RECORD], *unlike[IMPORT]]:
                refused[worker] = f"differs in {describe_observation(packages[0])}"
            elif unsent := {name for name in unsent if not name.endswith("_VISIBLE_DEVICES")}:
                self._variables_read |= unsent
            elif lacks := [text for path, text in differences.items() if is_installed_path(path)]:
                refused[worker] = lacks[0]
            elif failure and not action.runs_kernels:
                if (product := self._second_opinion(action, seconds, known)) is None:
                    continue
                if len(self._file_sync) == known and not product.failure:
                    cause = failure.message.partition("\n")[0]
                    self._services.warn(f"done here, since it failed on {worker.address}: {cause}")
                return product
            elif not reply.error and (
                others := [*unlike[LISTING], *unlike[FILE], *unlike[MODIFIED]]
            ):
                cause = f"{describe_observation(others[0])} differs on {worker.address}"
                return self._perform_here(action, seconds, cause)
            else:
                return self._product(worker, action, reply, files)
        cause = "perhaps for lack of memory"
        raise ProjectError(f"{_DEATHS} workers died during {action.activity}, {cause}")

    def close(self) -> None:
        self._connection.close([worker.address for worker in self.registry.present()], self._build)
