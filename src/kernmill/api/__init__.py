"""`kernmill.build`: runs a build from Python, in a private folder inside the cache."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

from kernmill_runtime import KernmillError, Library, load

from ..errors import BuildError, describe_os_error
from ..model.project import BUNDLE
from .private import private_build
from .request import BuildRequest, read_request


class BuildFailedError(KernmillError):
    """`kernmill.build` failed. The message is what the command line would print."""

    __module__ = "kernmill"


class BuildWarning(UserWarning):
    """A tuning record is stale, a variant was skipped, or a GPU or the cache is unusable."""

    __module__ = "kernmill"


def _build_and_load(request: BuildRequest, notes: list[str], counters: bool) -> Library:
    with private_build(request, notes.append) as (project, reword):
        errors = project.run()
        summary = project.summary(project.kernels)
        notes += summary.warnings()
        failures = [*map(reword, summary.failures(errors))]
        if errors:
            raise BuildError("\n".join(failures).removeprefix("error: "))
        notes += failures
        return load(f"{project.root}/{BUNDLE}", request.settings.require, counters)


def build(
    config: str | os.PathLike[str] | Mapping[str, Any],
    *,
    name: str | None = None,
    sources: Mapping[str, str | bytes] | None = None,
    folder: str | os.PathLike[str] | None = None,
    counters: bool = False,
    **settings: Any,
) -> Library:
    """Builds and verifies what has changed, and returns the loaded kernels.

    config:   the path of a config or of a project, a mapping, or YAML text.
    name:     the kernel's name. It defaults to the file's stem, the key `name`, or "kernel".
    sources:  files by name, as text: sources, headers, templates and Python modules.
    folder:   where relative paths start, in place of the working folder.
    counters: as for `kernmill_runtime.load`.
    settings: as on the command line, such as targets="host,sm_90" or require="device".

    Raises BuildFailedError.
    """
    notes: list[str] = []
    failure = None
    try:
        library = _build_and_load(
            read_request(config, name, sources, folder, settings), notes, counters
        )
    except BuildError as error:
        failure = str(error)
    except OSError as error:
        failure = describe_os_error(error)
    for note in dict.fromkeys(notes):
        warnings.warn(note, BuildWarning, stacklevel=2)
    if failure is not None:
        raise BuildFailedError(failure)  # outside `except`, to keep the traceback short
    return library
