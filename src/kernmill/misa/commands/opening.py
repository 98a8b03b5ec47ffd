"""Opens the generated convolutions of a config or a project."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator

from ...api.private import private_build
from ...api.request import read_request
from ...builder.kernel import KernelBuild
from ...builder.variant import VariantBuild
from ...config.discovery import config_suffixes
from ...config.loading import yaml_text
from ...errors import BuildError
from ...util.files import read_or_none
from .. import BACKEND_NAME, FILE_SUFFIX
from ..backend import IgemmBackend
from ..generator.program import ConvProgram

Reword = Callable[[str], str]  # puts the user's own paths into a message


def warn(text: str) -> None:
    print(f"kernmill: {text}", file=sys.stderr)


def backend_of(variant: VariantBuild) -> IgemmBackend:
    assert isinstance(variant.backend, IgemmBackend)
    return variant.backend


def program_for(variant: VariantBuild) -> ConvProgram | str:
    """The generated program, or the reason why the variant is rejected."""
    return backend_of(variant).program(variant.variant)


def _may_be_generated(root: str, path: str) -> bool:
    """A quick test, so that a project's other configs need not be read."""
    if path.lower().endswith(FILE_SUFFIX):
        return True
    return BACKEND_NAME in yaml_text(path, read_or_none(f"{root}/{path}") or b"").lower()


def _is_generated(kernel: KernelBuild) -> bool:
    return kernel.spec.implementations[0].backend.name == BACKEND_NAME


@contextlib.contextmanager
def open_convolutions(path: str, targets: str | None) -> Iterator[tuple[list[KernelBuild], Reword]]:
    """`path` names a config file or a project's folder."""
    request = read_request(path, None, None, None, {"targets": targets or ""})
    configs = {
        name: paths
        for name, paths in request.configs.items()
        if _may_be_generated(request.origin, paths[0])
    }
    none_found = f"{path} has no .config file, and no config with backend: {BACKEND_NAME}"
    if os.path.isfile(path) and not path.endswith(config_suffixes()):
        raise BuildError(f"{path}: a config's name ends in {' or '.join(config_suffixes())}")
    if not configs:
        raise BuildError(none_found)
    with private_build(request._replace(configs=configs), warn) as (build, reword):
        if not (kernels := list(filter(_is_generated, build.load(configs)))):
            raise BuildError(none_found)
        build.check_targets()
        for kernel in kernels:
            kernel.prepare()
            for remark in kernel.availability.remarks.values():
                warn(f"{kernel.name} is {remark}")
        yield kernels, reword
