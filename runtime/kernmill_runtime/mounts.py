"""Explains why code does not load from a `noexec` mount, where the loader only says "failed to
map segment from shared object"."""

import os


def _is_noexec(path: str) -> bool:
    try:
        return bool(os.statvfs(path).f_flag & getattr(os, "ST_NOEXEC", 0))
    except OSError:
        return False


def _remedy(path: str) -> str:
    from .sources import cache_folder  # its imports would double the time to a first call

    if path.startswith(os.path.join(os.path.realpath(cache_folder()), "")):
        return "set KERNMILL_CACHE to a folder on another mount"
    return "move the project, bundle or package that holds it to another mount"


def explain_noexec(path: str, remedy: str | None = None) -> str | None:
    """The cause and the remedy if `path` is on a `noexec` mount, and otherwise None."""
    if not _is_noexec(path):
        return None
    path = os.path.realpath(path)
    return (
        f"{path} is on a file system that is mounted noexec, so no code can be loaded from it; "
        f"{remedy or _remedy(path)}, or mount this one with exec"
    )
