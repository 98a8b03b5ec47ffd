"""Runs a command among stand-in mounts, in a private namespace that leaves the machine's alone."""

import functools
import shutil
import subprocess

import pytest


@functools.cache
def _unshare():
    for options in ("-m", "-Urm"):
        command = ["unshare", options, "mount", "-t", "tmpfs", "none", "/sys/fs/cgroup"]
        if shutil.which("unshare") and not subprocess.run(command, capture_output=True).returncode:
            return command[:2]
    return None


def _after(mounting, *paths):
    """Words that go before a command. The shell code `mounting` gets the paths as $1 and so on."""
    if not _unshare():
        pytest.skip("needs a mount namespace, from `unshare -m`")
    script = f'{mounting} && shift {len(paths)} && exec "$@"'
    return [*_unshare(), "sh", "-c", script, "sh", *map(str, paths)]


def with_cgroups(folder, membership, files):
    """`membership` stands in for /proc/self/cgroup, and `files` for those in /sys/fs/cgroup."""
    (folder / "cgroups").mkdir(parents=True)
    (folder / "membership").write_text(f"{membership}\n")
    for name, text in files.items():
        (path := folder / "cgroups" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    mounting = 'mount --bind "$1" /sys/fs/cgroup && mount --bind "$2" /proc/$$/cgroup'
    return _after(mounting, folder / "cgroups", folder / "membership")


def with_noexec(folder):
    """The working folder is entered again, since the old one is not under the new mount."""
    mounting = 'mount --bind "$1" "$1" && mount -o remount,bind,noexec "$1" && cd "$PWD"'
    return _after(mounting, folder)
