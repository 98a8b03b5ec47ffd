"""The connection to a Dask scheduler. No other module of the client calls Dask."""

import asyncio
import concurrent.futures
import contextlib
import logging
import threading
import uuid
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from ...errors import ProjectError
from ...util.machine import SCHEDULER
from . import agent

_CONNECT_SECONDS = 5
_ANSWER_SECONDS = 20
_ASKED_AT_ONCE = 64
_RELEASE_SECONDS = 3
_POLL_SECONDS = 1


class DaskConnection:
    """Connects when it is first asked for the workers."""

    def __init__(self, address: str) -> None:
        self.address = address
        self._client: Any = None
        self._error: ProjectError | None = None
        self._connecting = threading.Lock()

    def _connect(self) -> None:
        try:
            import distributed
        except ImportError:
            remedy = "install it with: pip install 'kernmill[cluster]'"
            raise ProjectError(f"{SCHEDULER} needs Dask\n{remedy}") from None
        logging.getLogger("distributed").setLevel(logging.CRITICAL + 1)  # hides its tracebacks
        with self._reporting_errors("cannot reach"), warnings.catch_warnings():
            # Dask warns of any version mismatch, but kernmill compares those that matter.
            warnings.simplefilter("ignore")
            client = distributed.Client.__new__(distributed.Client)
            try:
                client.__init__(self.address, timeout=_CONNECT_SECONDS, set_as_default=False)
            except Exception:
                client.status = "closed"  # or its finalizer waits for a connection, and complains
                raise
        self._client = client

    @contextlib.contextmanager
    def _reporting_errors(self, verb: str = "lost") -> Iterator[None]:
        """Raises the first error again from then on, so that a timeout is waited for once."""
        if self._error:
            raise ProjectError(str(self._error), self._error.log)
        try:
            yield
        except Exception as error:
            self._error = self._error or ProjectError(
                f"{verb} the Dask scheduler at {self.address}; unset {SCHEDULER} to build here",
                repr(error),
            )
            raise ProjectError(str(self._error), self._error.log) from None

    def workers(self) -> Mapping[str, int]:
        """Returns each worker's number of threads, by its address."""
        with self._connecting:
            if self._client is None:
                self._connect()
        with self._reporting_errors():
            return dict(self._client.nthreads(callback_timeout=_CONNECT_SECONDS))

    def ask(self, workers: Collection[str], function: Any, *arguments: Any) -> Mapping[str, Any]:
        """Calls the function on each worker, and returns its answer or its exception."""
        options = {"on_error": "return", "callback_timeout": _ANSWER_SECONDS}

        def answer(worker: str) -> Any:
            try:
                return self._client.run(function, *arguments, workers=[worker], **options)[worker]
            except Exception as error:
                return error

        # Each gets a call of its own, so that a silent worker does not fail the others.
        with concurrent.futures.ThreadPoolExecutor(_ASKED_AT_ONCE) as threads:
            return dict(zip(workers, threads.map(answer, workers), strict=True))

    def perform(
        self,
        worker: str,
        resources: Mapping[str, float],
        request: bytes,
        is_alive: Callable[[], bool],
    ) -> bytes | Exception | None:
        """Returns None if the worker has gone."""
        import distributed

        async def download() -> bytes:
            return bytes(await future)

        with self._reporting_errors():
            options = {"workers": [worker], "resources": resources or None}
            future = self._client.submit(
                agent.perform, request, key=f"kernmill-{uuid.uuid4().hex}", **options
            )
            # A timeout of Dask's own would cancel the download, which other replies may share.
            reply = asyncio.run_coroutine_threadsafe(download(), self._client.loop.asyncio_loop)
        try:
            while not concurrent.futures.wait([reply], _POLL_SECONDS).done:
                if not is_alive():
                    return None
            return reply.result()
        except ProjectError:
            raise
        except (
            distributed.KilledWorker,
            distributed.CancelledError,
            asyncio.CancelledError,
            OSError,
        ):
            return None
        except Exception as error:
            return error
        finally:
            future.release()

    def close(self, workers: Collection[str], build: str) -> None:
        with contextlib.suppress(Exception):
            if workers and not self._error:
                options = {"on_error": "ignore", "callback_timeout": _RELEASE_SECONDS}
                self._client.run(agent.release, build, workers=list(workers), **options)
        with self._connecting, contextlib.suppress(Exception):
            self._error = ProjectError("the build was interrupted")
            if self._client:
                self._client.close(_RELEASE_SECONDS)
