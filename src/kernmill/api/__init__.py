"""`kernmill.build`: the chain, run from Python in a private folder under the store."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

from kernmill_runtime import KernmillError, Library, load

from ..builder.failures import describe_failures
from ..builder.scheduler import run_build
from ..errors import BuildError, describe_os_error
from ..model.project import BUNDLE
from .private import private_build
from .request import BuildRequest, read_request


class BuildFailedError(KernmillError):
    """`kernmill.build` has no kernels to return."""

    __module__ = "kernmill"


class BuildWarning(UserWarning):
    """A record is stale, a variant was skipped, or the machine is not as it should be."""

    __module__ = "kernmill"


def _fulfil(request: BuildRequest, remarks: list[str], counters: bool) -> Library:
    with private_build(request, remarks.append) as (chain, reword):
        errors = run_build(chain)
        tally = chain.tally(list(chain.kernels))
        remarks += [*tally.remarks, *tally.stale]
        told = [*map(reword, describe_failures(errors, tally.failures))]
        if errors:
            raise BuildError("\n".join(told).removeprefix("error: "))
        remarks += told
        return load(f"{chain.root}/{BUNDLE}", request.settings.require, counters)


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
    remarks: list[str] = []
    failure = None
    try:
        library = _fulfil(read_request(config, name, sources, folder, settings), remarks, counters)
    except BuildError as error:
        failure = str(error)
    except OSError as error:
        failure = describe_os_error(error)
    for remark in dict.fromkeys(remarks):
        warnings.warn(remark, BuildWarning, stacklevel=2)
    if failure is not None:
        raise BuildFailedError(failure)  # from here, so that a notebook shows one frame of ours
    return library
