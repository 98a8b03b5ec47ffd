"""`serve`: launches a Triton program's kernels from a bundle, and reports those that it cannot."""

import os
import shlex
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

from ..errors import ArgumentTypeError, ArgumentValueError, MissError
from ..forks import import_module
from .lookup import Bundle
from .startup import is_being_captured, when_imported

_ON_MISS = ("jit", "error")


class Miss(NamedTuple):
    function: str
    cause: str


class Served:
    """`hits` counts the launches from the bundle. `misses` lists each function and cause once."""

    def __init__(
        self, source: str, sha256: str | None, on_miss: str, command: Sequence[str]
    ) -> None:
        self.hits = 0
        self._source = source
        self._misses: dict[Miss, Miss] = {}
        self._on_miss = on_miss
        self._command = command
        self._hooks: Any = None
        self._cancel: Callable[[], object] = lambda: None
        if not is_being_captured():  # a capture must see every launch, and may precede any bundle
            self.bundle = Bundle(source, sha256)
            self._cancel = when_imported("triton", self._start)

    def _start(self) -> None:
        self._hooks = import_module(".hooks", __package__).add_server(self)

    @property
    def misses(self) -> list[Miss]:
        return list(self._misses)

    def report(self, function: str, cause: str) -> None:
        """Called before each launch that the bundle cannot serve."""
        miss = Miss(function, cause)
        is_new = self._misses.setdefault(miss, miss) is miss
        if not is_new and self._on_miss == "jit":
            return
        message = (
            f"{function} is not served from {self._source}: {cause}. To add it, run "
            f"`kernmill capture -- {shlex.join(self._command)}`, and build again"
        )
        if self._on_miss == "error":
            raise MissError(message)
        logger = import_module("logging").getLogger("kernmill")
        logger.warning("kernmill: %s. Until then Triton compiles it", message)

    def stop(self) -> None:
        """Later launches go to Triton. CUDA graphs that hold served launches stay valid."""
        self._cancel()
        if hooks := self._hooks:
            self._hooks = None
            hooks.remove_server(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<served {self._source}: {self.hits} hits, {len(self._misses)} misses>"


def start(
    bundle: str | os.PathLike[str], on_miss: str, sha256: str | None, command: Sequence[str] = ()
) -> Served:
    """`command` starts the program. It is this process's own command line if it is not given."""
    if on_miss not in _ON_MISS:
        raise ArgumentValueError(f'on_miss must be "jit" or "error", not {on_miss!r}')
    if not isinstance(bundle, str | os.PathLike):
        kind = type(bundle).__name__
        raise ArgumentTypeError(f"a bundle's path is a string or a Path, not {kind}")
    return Served(os.fspath(bundle), sha256, on_miss, command or sys.orig_argv)
