"""Opens the generated convolutions of a config or a project, and works on them in parallel."""

import concurrent.futures
import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from ...api.private import private_build
from ...api.request import read_request
from ...builder.kernel import KernelBuild
from ...builder.step import BuildStep
from ...builder.variant import VariantBuild
from ...config.discovery import config_suffixes
from ...config.loading import yaml_text
from ...errors import BuildError
from ...util.files import read_or_none
from ...util.machine import cores
from .. import BACKEND_NAME, FILE_SUFFIX
from ..backend import IgemmBackend

Item = TypeVar("Item")
Result = TypeVar("Result")


class Opened(NamedTuple):
    kernels: list[KernelBuild]
    reword: Callable[[str], str]


def warn(text: str) -> None:
    print(f"kernmill: {text}", file=sys.stderr)


def backend_of(variant: VariantBuild) -> IgemmBackend:
    assert isinstance(variant.backend, IgemmBackend)
    return variant.backend


def _is_generated(kernel: KernelBuild) -> bool:
    assert kernel.spec is not None
    return kernel.spec.implementations[0].backend.name == BACKEND_NAME


@contextlib.contextmanager
def opened(path: str, targets: str | None) -> Iterator[Opened]:
    """`path` is a config's or a project's."""
    request = read_request(path, None, None, None, {"targets": targets or ""})
    configs = {
        name: paths
        for name, paths in request.configs.items()
        if paths[0].lower().endswith(FILE_SUFFIX)
        or BACKEND_NAME
        in yaml_text(paths[0], read_or_none(f"{request.origin}/{paths[0]}") or b"").lower()
    }
    nothing = BuildError(f"{path} has no .config file, and no config with backend: {BACKEND_NAME}")
    if os.path.isfile(path) and not path.endswith(config_suffixes()):
        raise BuildError(f"{path}: a config's name ends in {' or '.join(config_suffixes())}")
    if not configs:
        raise nothing
    with private_build(request._replace(configs=configs), warn) as (build, reword):
        build.load(configs)
        for kernel in build.loaded.values():
            kernel.config.run()
        if not (kernels := list(filter(_is_generated, build.loaded.values()))):
            raise nothing
        build.check_targets()
        for kernel in kernels:
            kernel.expand.run()
            for remark in kernel.left_out.values():
                warn(f"{kernel.name} is {remark}")
        yield Opened(kernels, reword)


def bring_about(variant: VariantBuild, step: BuildStep) -> None:
    """A failure stays with the variant, unless it is no fault of that variant's."""
    try:
        if not step.is_current():
            step.run()
    except BuildError:
        if variant.is_the_projects_fault:
            raise


def in_parallel(
    work: Callable[[Item], Result], items: Iterable[Item], at_once: int | None = None
) -> Iterator[Result]:
    """In order, each as soon as it is there."""
    threads = concurrent.futures.ThreadPoolExecutor(at_once or cores() + 1)
    try:
        yield from threads.map(work, items)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
