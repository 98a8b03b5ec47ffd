"""Performs actions on the workers of a Dask cluster, which share no files with this machine."""

import threading
from collections.abc import Sequence

from ...errors import ProjectError
from ..action import Action, K, L, Product, T
from ..remote_executor import ClientEnvironment, RemoteDevice
from ..runner import Services
from .session import ClusterSession


class Cluster:
    """Connects when it is first needed."""

    def __init__(self, address: str, services: Services) -> None:
        self._session_arguments = address, services
        self._session: ClusterSession | ProjectError | None = None
        self._lock = threading.Lock()

    def _open(self) -> ClusterSession:
        with self._lock:
            if self._session is None:
                try:
                    self._session = ClusterSession(*self._session_arguments)
                except ProjectError as error:
                    self._session = error
            if isinstance(self._session, ProjectError):
                raise ProjectError(str(self._session), self._session.log)
            return self._session

    def devices(self) -> Sequence[RemoteDevice]:
        return self._open().registry.devices()

    def perform(
        self, action: Action[K, L, T], seconds: float, client: ClientEnvironment
    ) -> Product[T]:
        return self._open().perform(action, seconds, client)

    def close(self) -> None:
        with self._lock:
            session, self._session = self._session, ProjectError("the build was interrupted")
        if isinstance(session, ClusterSession):
            session.close()
