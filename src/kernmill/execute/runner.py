"""Turns an action into its result: from the cache on a hit, and else from a worker."""

import contextlib
import functools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any, Generic, NamedTuple

import kernmill_runtime

from ..cache.dependency_tracker import DependencyTracker
from ..cache.remote_address import remote_address
from ..cache.result import ActionResult
from ..cache.serialization import dumps
from ..cache.snapshot import Snapshot
from ..cache.store import LocalStore
from ..errors import BuildError
from ..model.project import Settings
from ..util.files import digest, digest_json
from ..util.machine import cores
from .action import HERE, Action, AnyAction, K, L, Product, Result, T, function_name
from .cluster.messages import ClientEnvironment
from .pool import Pool

if TYPE_CHECKING:
    from ..cache.remote import RemoteCache
    from .cluster.session import ClusterSession

# An action whose inputs change under it runs again, but a file may never stop changing.
_ATTEMPTS = 3


@functools.cache
def package_sources(package: ModuleType) -> list[str]:
    if not hasattr(package, "__path__"):
        return [str(package.__file__)]
    top = package.__path__[0]
    return [
        f"{folder}/{name}"
        for folder, _, names in sorted(os.walk(top))
        if not folder.startswith((f"{top}/library", f"{top}/skeleton"))  # users' files, not code
        for name in sorted(names)
        if name.endswith(".py")
    ]


def _open_remote(store: LocalStore, warn: Callable[[str], None]) -> "RemoteCache | None":
    if (address := remote_address()) is None:
        return None
    from ..cache.remote import RemoteCache

    return RemoteCache(address, store, warn)


def _call_digest(action: AnyAction, *context: object) -> str:
    call = function_name(action.function), action.source_digest, action.key
    return digest(dumps([*context, *call], sort_keys=True))


def _decoded(action: Action[K, L, T], stored: ActionResult[Any] | None) -> ActionResult[T] | None:
    """A result of another structure can only come from a damaged cache, and counts as a miss."""
    try:
        return stored and stored._replace(outcome=action.decode(stored.outcome))
    except (KeyError, TypeError, ValueError):
        return None


class ResultWithFiles(NamedTuple, Generic[Result]):
    result: ActionResult[Result]
    files: Mapping[str, bytes]


class Services:
    """What the kernels of one build share."""

    def __init__(
        self, root: str, cache: str, scratch: str, settings: Settings, warn: Callable[[str], None]
    ) -> None:
        self.root = root
        self.store = LocalStore(cache, warn)
        self.snapshot = Snapshot(root, self.store)
        self.pool = Pool(root, scratch)
        self.remote = _open_remote(self.store, warn)
        self.cluster: ClusterSession | None = None
        self.local_slots: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
        self.seconds = settings.compile_timeout
        self.tools = dict(settings.tools)
        self.warn = warn
        self._answers: dict[str, Any] = {}
        self._in_flight: set[str] = set()
        self._finished = threading.Condition()

    @contextlib.contextmanager
    def exclusive(self, key: str) -> Iterator[None]:
        """Lets one action with this key run at a time, so that the next gets a cache hit."""
        with self._finished:
            self._finished.wait_for(lambda: key not in self._in_flight)
            self._in_flight.add(key)
        try:
            yield
        finally:
            with self._finished:
                self._in_flight.remove(key)
                self._finished.notify_all()

    def use_cluster(self, address: str) -> None:
        """The build then has more threads than cores, so local actions need a limit."""
        from .cluster.session import ClusterSession

        self.cluster = ClusterSession(address, self)
        self.local_slots = threading.Semaphore(cores() + 1)

    def close(self) -> None:
        self.pool.close()
        if self.cluster:
            self.cluster.close()
        if self.remote:
            self.remote.close()

    def ask_once(self, action: Action[K, L, T]) -> T:
        """For a query whose answer holds for this build only, such as which GPUs there are."""
        with self.exclusive(key := _call_digest(action)):
            if key not in self._answers:
                self._answers[key] = self.pool.perform(action, self.seconds).value
            answer: T = self._answers[key]
            return answer


class Runner:
    """Runs one kernel's actions. Its tracker records all that they depend on."""

    def __init__(self, services: Services) -> None:
        self.services = services
        self.tracker = DependencyTracker(services.snapshot)
        self.queries: dict[str, str] = {}  # the inputs of each result of `ask`, by its key
        self._code_digests: dict[str, str] = {}
        self.include_code(kernmill_runtime)
        self.include_code(sys.modules["kernmill"])

    def include_code(self, module: ModuleType) -> None:
        """Makes the code of the module's whole package a part of every key."""
        package = sys.modules[module.__name__.partition(".")[0]]
        if package.__name__ not in self._code_digests:
            digests = [self.tracker.digest(path) for path in package_sources(package)]
            self._code_digests[package.__name__] = digest_json(digests)

    def key(self, action: AnyAction) -> str:
        """The cache key: a digest of the action's own key, its function and kernmill's code."""
        return _call_digest(action, self._code_digests)

    def look_up(self, action: Action[K, L, T], key: str) -> ActionResult[T] | None:
        """Returns the local store's result whose inputs are as they are now, if there is one."""
        results = self.services.store.results(key)
        return _decoded(action, next((r for r in results if self.tracker.matches(r.inputs)), None))

    def fetch(
        self, action: Action[K, L, T], key: str, is_likely: bool = True
    ) -> ActionResult[T] | None:
        """Like `look_up`, but downloads the result from the remote cache into the store."""
        remote = self.services.remote
        if remote is None or self.services.store.is_forgotten(key):
            return None
        return _decoded(action, remote.fetch(key, self.tracker.matches, is_likely))

    def with_files(self, result: ActionResult[T] | None) -> ResultWithFiles[T] | None:
        """Loads the files of a result. Returns None if the store has lost any of them."""
        if result is None:
            return None
        stored = {name: self.services.store.get(sha) for name, sha in result.outputs.items()}
        files = {name: content for name, content in stored.items() if content is not None}
        return ResultWithFiles(result, files) if len(files) == len(stored) else None

    def obtain(self, action: Action[K, L, T]) -> ResultWithFiles[T]:
        """Returns the result and its files from the local store, or else performs the action."""
        key = self.key(action)
        return self.with_files(self.look_up(action, key)) or self.perform(action, key)

    def publish(self, key: str, result: ActionResult[Any], seconds: float | None = None) -> None:
        """Uploads to the remote cache, if any. `seconds` is given for a result that is new."""
        if self.services.remote:
            self.services.remote.publish(key, result, seconds)

    def _client_environment(self, action: AnyAction) -> ClientEnvironment:
        inputs = map(self.services.snapshot.load_states, list(self.queries.values()))
        answers = (each for each in inputs if each and each.keys() & action.tools)
        toolchain = {path: state for each in answers for path, state in each.items()}
        return ClientEnvironment(
            dict(self._code_digests), dict(self.tracker.watched.variables), toolchain
        )

    def execute(self, action: Action[K, L, T], seconds: float) -> Product[T]:
        """Runs the action here or on a cluster, and leaves the cache out."""
        services = self.services
        if services.cluster and HERE not in action.devices:
            return services.cluster.perform(action, seconds, self._client_environment(action))
        with services.local_slots:
            return services.pool.perform(action, seconds)

    def _execute_with_generated_inputs(self, action: Action[K, L, T]) -> tuple[int, Product[T]]:
        """Returns the time at which the action's last run started, and its product.

        Only a run shows that an action needs a file which a user's task generates. The task is
        then run, and the action again.
        """
        snapshot = self.services.snapshot
        while True:
            started = time.time_ns()
            try:
                product = self.execute(action, self.services.seconds)
            except BuildError as error:
                named = snapshot.generated.named_in(str(error)) if snapshot.generated else ()
                if snapshot.update(*error.looked_at, *named) < started:
                    raise
            else:
                if snapshot.update(*product.read, *product.probed, *product.observed) < started:
                    return started, product

    def perform(
        self, action: Action[K, L, T], key: str, keeps_failures: bool = False
    ) -> ResultWithFiles[T]:
        """Runs the action, and caches its result unless an input changed meanwhile.

        A Failure is cached only with `keeps_failures`. A raised BuildError is never cached.
        """
        services, tracker = self.services, self.tracker
        for _ in range(_ATTEMPTS):
            started, product = self._execute_with_generated_inputs(action)
            if not all(map(tracker.is_unchanged, action.tools)):
                break
            states = services.snapshot.states_since(started, product.read, product.probed)
            if states is not None and not tracker.changes(dict(product.observed)):
                states |= product.observed
                outputs = {name: services.store.put(data) for name, data in product.files.items()}
                result = ActionResult(
                    services.snapshot.save_states(states), outputs, product.outcome
                )
                if not action.may_cache(product.outcome):
                    tracker.inputs_unchanged = False
                elif keeps_failures or not result.failure:
                    services.store.add_result(key, result)
                tracker.adopt(result.inputs, states)
                return ResultWithFiles(result, product.files)
        tracker.inputs_unchanged = False
        outputs = {name: digest(data) for name, data in product.files.items()}
        return ResultWithFiles(ActionResult("", outputs, product.outcome), product.files)

    def ask(self, action: Action[K, L, T]) -> ActionResult[T]:
        """Runs a cached query on this machine, such as what a compiler is. It makes no files."""
        key = self.key(action)
        with self.services.exclusive(key):
            here = action._replace(devices=[HERE])
            result = self.look_up(here, key) or self.perform(here, key).result
        self.queries[key] = result.inputs
        return result
