"""Opens the generated convolutions of a config or a project. A no-op export imports this."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from ...api.private import private_build
from ...api.request import read_request
from ...builder.build import Build
from ...config.discovery import config_suffixes
from ...errors import BuildError
from ...util.files import read_or_none
from .. import BACKEND_NAME, FILE_SUFFIX

if TYPE_CHECKING:
    from ...builder.kernel import KernelBuild

Reword = Callable[[str], str]  # puts the user's own paths into a message


def warn(text: str) -> None:
    print(f"kernmill: {text}", file=sys.stderr)


def _may_be_generated(root: str, path: str) -> bool:
    """A quick test, so that a project's other configs need not be read."""
    if path.lower().endswith(FILE_SUFFIX):
        return True
    from ...config.loading import yaml_text

    return BACKEND_NAME in yaml_text(path, read_or_none(f"{root}/{path}") or b"").lower()


def _is_generated(kernel: "KernelBuild") -> bool:
    return kernel.spec.implementations[0].backend.name == BACKEND_NAME


@contextlib.contextmanager
def open_build(path: str, targets: str | None) -> Iterator[tuple[Build, Reword]]:
    """`path` names a config file or a project's folder."""
    request = read_request(path, None, None, None, {"targets": targets or ""})
    if os.path.isfile(path) and not path.endswith(config_suffixes()):
        raise BuildError(f"{path}: a config's name ends in {' or '.join(config_suffixes())}")
    with private_build(request, warn) as opened:
        yield opened


def load_convolutions(build: Build, path: str) -> list["KernelBuild"]:
    """Reads the configs of a build that `open_build` opened for `path`."""
    configs = {
        name: state.configs
        for name, state in build.kernels.items()
        if _may_be_generated(build.root, state.configs[0])
    }
    build.set_configs(configs)
    if not (kernels := list(filter(_is_generated, build.load(configs)))):
        raise BuildError(f"{path} has no .config file, and no config with backend: {BACKEND_NAME}")
    build.check_targets()
    for kernel in kernels:
        kernel.prepare()
        for remark in kernel.availability.remarks.values():
            warn(f"{kernel.name} is {remark}")
    return kernels
