"""Opens a build in a private folder inside the cache."""

import atexit
import contextlib
import functools
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator

from ..builder.build import Build
from ..builder.step import REPLAY_LINE
from ..cache.api_folders import locked_folder, private_folder
from ..model.project import GENERATED, cache_folder
from .mirror import make_mirror
from .request import BuildRequest


@functools.cache
def _temporary_store(process: int) -> str:
    folder = tempfile.mkdtemp(prefix="kernmill-")

    @atexit.register
    def remove() -> None:
        if os.getpid() == process:  # a forked child must leave the folder to its parent
            shutil.rmtree(folder, ignore_errors=True)

    return folder


def _lock_private_folder(request: BuildRequest, stack: contextlib.ExitStack) -> str:
    folder = private_folder(cache_folder(), request.key)
    try:
        stack.enter_context(locked_folder(folder))
    except OSError:  # the cache is not writable; the build goes on and warns about that
        folder = private_folder(_temporary_store(os.getpid()), request.key)
        stack.enter_context(locked_folder(folder))
    return folder


def _reword(message: str, request: BuildRequest, folder: str, root: str) -> str:
    """Rewrites file locations to ones that the caller knows. `root` is the mirror in `folder`."""
    if not request.is_plain_project:
        message = re.sub(rf"\n *{REPLAY_LINE.lstrip()}.*", "", message)
    kernels = "|".join(map(re.escape, request.configs))
    message = message.replace(f"{root}/", "")
    message = re.sub(
        rf"(?<![\w/.-]){GENERATED}/({kernels})/", lambda found: f"{folder}/{found[0]}", message
    )
    for path, file in request.files.items():
        if file.label:
            # A line and perhaps a column, or else the name of a function.
            location = rf"(?<![\w/.-]){re.escape(path)}(?::(\d+)|:[^\W\d]\w*)?"
            message = re.sub(location, lambda found, file=file: file.location(found[1]), message)  # type: ignore[misc]
    return message


@contextlib.contextmanager
def private_build(
    request: BuildRequest, warn: Callable[[str], None]
) -> Iterator[tuple[Build, Callable[[str], str]]]:
    """Yields the build, and a function that rewrites the paths in its messages for the caller."""
    with contextlib.ExitStack() as stack:
        folder = _lock_private_folder(request, stack)
        root = make_mirror(folder, request)
        build = Build(root, request.settings, warn, True, request.configs, request.search_folders)
        stack.callback(build.close)
        yield build, lambda text: _reword(text, request, folder, root)
