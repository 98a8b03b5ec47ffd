"""Opens a build in a private folder under the store."""

import atexit
import contextlib
import functools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator

from ..builder.build import Build
from ..cache.api_folders import occupied, private_folder
from ..model.project import cache_folder
from .locations import reword
from .mirror import make_mirror
from .request import BuildRequest


@functools.cache
def _temporary_store(process: int) -> str:
    folder = tempfile.mkdtemp(prefix="kernmill-")

    @atexit.register
    def remove() -> None:
        if os.getpid() == process:  # and no fork of it
            shutil.rmtree(folder, ignore_errors=True)

    return folder


def _occupy(request: BuildRequest, stack: contextlib.ExitStack) -> str:
    folder = private_folder(cache_folder(), request.key)
    try:
        stack.enter_context(occupied(folder))
    except OSError:  # as on the command line, the build goes on, and warns of the store
        folder = private_folder(_temporary_store(os.getpid()), request.key)
        stack.enter_context(occupied(folder))
    return folder


@contextlib.contextmanager
def private_build(
    request: BuildRequest, warn: Callable[[str], None]
) -> Iterator[tuple[Build, Callable[[str], str]]]:
    """The build, and what puts its messages in the caller's terms."""
    with contextlib.ExitStack() as stack:
        folder = _occupy(request, stack)
        root = make_mirror(folder, request)
        build = Build(root, request.settings, warn, True, request.configs, request.starts)
        stack.callback(build.close)
        yield build, lambda text: reword(text, request, folder, root)
