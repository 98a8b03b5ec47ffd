"""Performs actions on the workers of a Dask cluster, which share no files with this machine."""

import threading
from collections.abc import Sequence
from typing import Any

from ...errors import ProjectError
from ..action import Action, Product, T
from ..delegate import RemoteDevice, Setting
from ..runner import Services
from .session import Session


class Cluster:
    """Connects when it is first needed."""

    def __init__(self, address: str, services: Services) -> None:
        self._opening = address, services
        self._session: Session | ProjectError | None = None
        self._lock = threading.Lock()

    def _open(self) -> Session:
        with self._lock:
            if self._session is None:
                try:
                    self._session = Session(*self._opening)
                except ProjectError as error:
                    self._session = error
            if isinstance(self._session, ProjectError):
                raise ProjectError(str(self._session), self._session.log)
            return self._session

    def devices(self) -> Sequence[RemoteDevice]:
        return self._open().registry.devices()

    def perform(self, action: Action[Any, Any, T], seconds: float, setting: Setting) -> Product[T]:
        return self._open().perform(action, seconds, setting)

    def close(self) -> None:
        with self._lock:
            session, self._session = self._session, ProjectError("the build was interrupted")
        if isinstance(session, Session):
            session.close()
