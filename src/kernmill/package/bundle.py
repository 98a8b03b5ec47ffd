"""Publishes the bundle. It changes atomically, when the manifest is renamed into place."""

import contextlib
import fcntl
import json
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from .. import __version__
from ..cache.outputs import Outputs
from ..cache.stamps import Stamps
from ..errors import BuildError
from ..model.project import BUNDLE, BUNDLE_STAMP, MANIFEST, RETIRED, kernel_folder, shipped_stamp
from ..util.files import digest, digest_json, read_or_none

FILE_KINDS = ("binary", "ptx")  # the keys under which a launch can name a file
DIGEST_IN_NAME = 12


class Fragment(NamedTuple):
    digest: str
    read: Callable[[], bytes]


def files_of(variants: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """The files that these manifest entries name. Each has a `path` and a `sha256`."""
    holders = (holder for variant in variants for holder in (variant, *variant["launches"]))
    return [holder[kind] for holder in holders for kind in FILE_KINDS if kind in holder]


def _binaries(kernel: str, fragment: Fragment) -> dict[str, tuple[str, str]]:
    """For each path in the bundle: the file that it is a copy of, and their digest."""
    binaries = {}
    for variant in json.loads(b"{%s}" % fragment.read())[kernel]["variants"]:
        for file in files_of([variant]):
            ending = file["path"].removeprefix(f"{kernel}/{variant['id']}.")[DIGEST_IN_NAME:]
            origin = f"{kernel_folder(kernel)}/{variant['id']}/kernel{ending}"
            binaries[f"{BUNDLE}/{file['path']}"] = origin, file["sha256"]
    return binaries


def is_in_use(folder: str) -> bool:
    """Whether an application may still hold an earlier manifest."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    finally:
        os.close(descriptor)
    return False


def _retire(outputs: Outputs, path: str) -> None:
    """Moves the binaries at or under the path to where a running application still finds them."""
    full = outputs.full(path)
    if os.path.isdir(full):
        for name in outputs.entries(path):
            _retire(outputs, f"{path}/{name}")
    elif os.path.isfile(full) and outputs.owns(path) and (content := read_or_none(full)):
        outputs.make_folder(RETIRED)
        with contextlib.suppress(FileNotFoundError):
            os.replace(full, outputs.full(f"{RETIRED}/{digest(content)}"))
        outputs.journal.discard(path)


def withdraw(outputs: Outputs) -> bool:
    """Removes the manifest, and returns whether no running application still uses the bundle.

    If one does, the binaries are moved to RETIRED. The folder must stay, since it holds the lock.
    """
    outputs.remove(MANIFEST)
    if not os.path.isdir(outputs.full(BUNDLE)) or not is_in_use(outputs.full(BUNDLE)):
        return True
    for path in (f"{BUNDLE}/{name}" for name in outputs.entries(BUNDLE)):
        _retire(outputs, path)
        outputs.remove(path)
    return False


class Bundle:
    def __init__(self, root: str, stamps: Stamps, fragments: Mapping[str, Fragment]) -> None:
        self._root = root
        self._stamps = stamps
        self._fragments = fragments
        self._outputs = Outputs(root)
        self.removed_packages: list[str] = []  # the folders that `publish` has emptied
        digests = {kernel: fragment.digest for kernel, fragment in fragments.items()}
        self._context = digest_json([__version__, digests])
        self._unstamped = {
            kernel: fragment
            for kernel, fragment in fragments.items()
            if not stamps.check(shipped_stamp(kernel), fragment.digest)
        }

    def is_stamped(self) -> bool:
        return not self._unstamped and bool(self._stamps.check(BUNDLE_STAMP, self._context))

    def _manifest(self) -> bytes:
        from kernmill_runtime.manifest import format_manifest  # a no-op build must not import it

        return format_manifest({name: each.read() for name, each in self._fragments.items()})

    def _stray_files(self, binaries: Mapping[str, Mapping[str, object]]) -> list[str]:
        kept = {os.path.basename(MANIFEST), *self._fragments}
        strays = [f"{BUNDLE}/{name}" for name in self._outputs.entries(BUNDLE) if name not in kept]
        for kernel, paths in binaries.items():
            folder = f"{BUNDLE}/{kernel}"
            found = (f"{folder}/{name}" for name in self._outputs.entries(folder))
            strays += [path for path in found if path not in paths]
        return [path for path in strays if self._outputs.has_own(path)]

    def differences(self) -> list[str]:
        """What `publish` would change."""
        binaries = {name: _binaries(name, each) for name, each in self._unstamped.items()}
        wanted = {path: sha for paths in binaries.values() for path, (_, sha) in paths.items()}
        wanted[MANIFEST] = digest(self._manifest())
        wrong = [path for path, sha in wanted.items() if not self._outputs.holds(path, sha)]
        return [f"{path} is missing or out of date" for path in wrong] + [
            f"{path} does not belong in the bundle" for path in self._stray_files(binaries)
        ]

    def _copy(self, kernel: str, binaries: Mapping[str, tuple[str, str]], outputs: Outputs) -> bool:
        outputs.make_folder(f"{BUNDLE}/{kernel}")
        missing = [path for path, (_, sha) in binaries.items() if not outputs.holds(path, sha)]
        for path in missing:
            content = Outputs(self._root).read(*binaries[path])
            if content is None:
                raise BuildError(f"{binaries[path][0]} changed during the build; build again")
            outputs.write(path, content)
        return bool(missing)

    def publish(self) -> bool:
        """Returns whether anything changed."""
        from .packages import remove_outdated

        outputs = self._outputs
        outputs.make_folder(BUNDLE)
        outputs.require_free(MANIFEST)
        binaries = {name: _binaries(name, each) for name, each in self._unstamped.items()}
        by_kernel = {kernel: Outputs(self._root) for kernel in binaries}
        copied = [self._copy(kernel, binaries[kernel], by_kernel[kernel]) for kernel in binaries]
        manifest = self._manifest()
        self.removed_packages += remove_outdated(outputs, manifest)
        replaced = outputs.ensure(MANIFEST, manifest)
        strays, in_use = self._stray_files(binaries), is_in_use(outputs.full(BUNDLE))
        for path in strays:
            if in_use:
                _retire(outputs, path)
            outputs.remove(path)
        if not in_use:
            outputs.remove(RETIRED)
        for kernel, own in by_kernel.items():
            own.watch(f"{BUNDLE}/{kernel}")
            stamp = self._stamps.make(self._fragments[kernel].digest, own.watched)
            own.write(shipped_stamp(kernel), stamp)
        outputs.watch(BUNDLE)
        if in_use or not os.path.lexists(outputs.full(RETIRED)):
            outputs.watched.presences[RETIRED] = False  # while it is there, each build tries again
        outputs.write(BUNDLE_STAMP, self._stamps.make(self._context, outputs.watched))
        return replaced or any(copied) or bool(strays)
