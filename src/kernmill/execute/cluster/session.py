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
    RECORD,
    STATUS,
    VARIABLE,
    describe_observation,
    observe,
    parse_observation,
)
from ...cache.stamps import variables as variables_set
from ...errors import BuildError, ProjectError
from ...util.files import ABSENT, entries
from ...util.machine import cores
from ..action import Action, Product
from ..delegate import Setting
from ..runner import Services
from .connection import Connection
from .file_sync import FileSync, read_item
from .messages import packed, unpacked
from .paths import Paths, is_installed_path, respelled, respelled_list
from .requirements import demands_of, difference
from .worker_registry import Worker, WorkerRegistry

_DEATHS = 3  # of workers under one action, before it is taken for the cause
_SENDINGS = 4  # of one file for one action, before it is taken to change without end
_SENT_FIELDS = ("function", "parts", "environment", "activity", "runs_kernels")

Reply = tuple[dict[str, Any], dict[str, bytes]]


class Session:
    def __init__(self, address: str, services: Services) -> None:
        self._services, self._root, self._build = services, services.root, uuid.uuid4().hex
        self._parcel, self._paths = FileSync(self._root), Paths(self._root)
        self._connection = Connection(address)
        self.roster = WorkerRegistry(self._connection, self._build, services.warn)
        self._second_opinions = threading.Semaphore(cores())
        self._variables_read: set[str] = set()  # by project code, and with other values on a worker

    def _request(self, action: Action, seconds: float, setting: Setting) -> dict[str, Any]:
        fields = {name: getattr(action, name) for name in _SENT_FIELDS}
        fields |= {"environment": dict(action.environment)}
        fields |= {"places": respelled(action.places, self._paths.portable)}
        variables = sorted(setting.variables.items())
        if action.runs_kernels:  # the worker's own variables lead to its devices
            variables = [each for each in variables if each[0] == ("PYTHONPATH",)]
        variables += [((name,), variables_set([name])) for name in sorted(self._variables_read)]
        variables = [
            (patterns, {n: respelled_list(v, self._paths.portable) for n, v in values.items()})
            for patterns, values in variables
        ]
        tools = [*map(self._paths.portable, action.tools)]
        own = {"seconds": seconds, "variables": variables, "tools": tools}
        return {"build": self._build, "action": fields, **own}

    def _send(self, worker: Worker, action: Action, request: Mapping[str, Any]) -> Reply | None:
        """None if the worker has died."""
        start = worker.position
        built = (
            f"{each}/{name}" for each in action.folders for name in entries(f"{self._root}/{each}")
        )
        groups = {
            "parcel": self._parcel.since(start),
            "own": [read_item(self._root, p) for p in built],
        }
        listed = {group: [item[:2] for item in items] for group, items in groups.items()}
        files = {f"{g} {n}": item.content for g in groups for n, item in enumerate(groups[g])}
        sent = packed({**request, **listed, "start": start}, files)
        received = self._connection.perform(
            worker.address, worker.claim(action), sent, lambda: self.roster.is_there(worker)
        )
        if received is None:
            return None
        if isinstance(received, Exception):
            return {"trouble": f"cannot run kernmill: {received!r}"}, {}
        if debug_level():
            sizes = f"{len(sent)} bytes out, {len(received)} back"
            log(f"{action.activity} on {worker.address}: {sizes}")
        reply, made = unpacked(received)
        is_whole = "probed" in reply
        worker.position = max(worker.position, start + len(groups["parcel"])) if is_whole else 0
        return reply, made

    def _differences(self, reply: Mapping[str, Any]) -> dict[str, str]:
        seen = [
            pair for group in ("tools", "read", "probed") for pair in reply.get(group, {}).items()
        ]
        states = ((path, self._paths.state(path, there), there) for path, there in seen)
        return {
            path: difference(path, here, there) for path, here, there in states if here != there
        }

    def _product(
        self, worker: Worker, reply: Mapping[str, Any], files: Mapping[str, bytes]
    ) -> Product:
        if "error" in reply:
            kind = ProjectError if reply["project"] else BuildError
            is_about_files = "FileNotFoundError" in reply["error"]
            remark = (
                "\nit ran on a worker, which gets only the project's files that it is seen to read"
                * is_about_files
            )
            error = kind(reply["error"] + remark, f"on the worker {worker.address}\n{reply['log']}")
            error.looked_at = [*map(self._paths.as_keyed, reply.get("probed", ()))]
            raise error
        read, probed = ([*map(self._paths.as_keyed, reply[group])] for group in ("read", "probed"))
        tracker = DependencyTracker(self._services.snapshot)
        observed = {name: observe(name, tracker) for name in reply["observed"]}
        return Product(reply["facts"], files, read, probed, observed)

    def _unlike(self, reply: Mapping[str, Any]) -> dict[str, list[str]]:
        """By kind, the observations that a worker made and that do not hold here. A worker that
        failed tells only which variables it looked for."""
        sought = (name for name in reply.get("probed", ()) if parse_observation(name)[0])
        observed = dict.fromkeys(sought, ABSENT) | reply.get("observed", {})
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
        self._parcel.supply(*map(self._of_the_project, groups))

    def _supply_missed(
        self,
        reply: Mapping[str, Any],
        differences: Collection[str],
        unlike: Mapping[str, list[str]],
    ) -> None:
        opened = {*reply.get("read", ()), *reply.get("tools", ())}
        observed = (name for names in unlike.values() for name in names)
        self._supply(opened.intersection(differences), differences, observed)

    def _second_opinion(self, action: Action, seconds: float, known: int) -> Product | None:
        """A compiler that misses a file does not say which, but one that finds them all lists them.

        None if the parcel has grown past `known` meanwhile, which may be what the worker lacked.
        """
        with self._second_opinions:
            if len(self._parcel) > known:
                return None
            product = self._services.pool.perform(action, seconds)
            self._supply(product.read, product.probed, product.observed)
        return product

    def perform(self, action: Action, seconds: float, setting: Setting) -> Product:
        demands = demands_of(action, setting, self._paths)
        self._supply((path for path in action.tools if path not in self._parcel), (), ())
        refused: dict[Worker, str] = {}
        deaths, sendings = 0, collections.Counter[str]()
        while deaths < _DEATHS:
            sent = set(self._variables_read)
            request = self._request(action, seconds, setting)
            with self.roster.engage(action, demands, refused) as worker:
                known = len(self._parcel)
                answer = self._send(worker, action, request)
            if answer is None:
                deaths += 1
                self.roster.doubt()
                continue
            reply, files = answer
            differences = self._differences(reply)
            failure = reply.get("error") or reply.get("facts", {}).get("failure")
            unlike = self._unlike(reply)
            unsent = {parse_observation(name)[1] for name in unlike[VARIABLE]} - sent
            self._supply_missed(reply, differences, unlike)
            sendings.update(self._of_the_project(differences))
            if restless := [path for path, times in sendings.items() if times > _SENDINGS]:
                raise ProjectError(f"{restless[0]} keeps changing while it is sent to a worker")
            lacks_files = self._of_the_project(differences) or (
                len(self._parcel) > known and any(unlike.values())
            )
            if "trouble" in reply:
                worker.trouble = reply["trouble"]
            elif lacks_files or "is overtaken" in reply or "has forgotten" in reply:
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
                if len(self._parcel) == known and "failure" not in product.facts:
                    cause = failure.partition("\n")[0]
                    self._services.warn(f"done here, since it failed on {worker.address}: {cause}")
                return product
            elif "error" not in reply and (others := [*unlike[LISTING], *unlike[FILE]]):
                cause = f"{describe_observation(others[0])} differs on {worker.address}"
                self._services.warn(f"done here, since {cause}")
                return self._services.pool.perform(action, seconds)
            else:
                return self._product(worker, reply, files)
        cause = "perhaps for lack of memory"
        raise ProjectError(f"{_DEATHS} workers died during {action.activity}, {cause}")

    def close(self) -> None:
        self._connection.close([worker.address for worker in self.roster.present()], self._build)
