"""Presents a build's steps and kernmill's commands as doit tasks. No other package imports doit."""

from doit.doit_cmd import DoitMain
from doit.exceptions import InvalidDodoFile

from ..errors import BuildError
from .loader import Loader

__all__ = ["Loader", "run_doit", "task_kernmill"]


def run_doit(arguments: list[str]) -> int:
    try:
        main = DoitMain(Loader())
    except ValueError as error:
        raise BuildError(f"pyproject.toml: {error}") from None
    return int(main.run(arguments) or 0)


def task_kernmill() -> None:
    """Importing this into dodo.py asks `Loader` for kernmill's tasks.

    `Loader` never calls it. Only doit's default loader does, and kernmill cannot work with that.
    """
    raise InvalidDodoFile(
        "kernmill's tasks need its loader, which pyproject.toml selects. Run doit in the "
        "project's own folder, or run kernmill, which works from anywhere inside it."
    )
