"""Opens a bundle."""

import functools
import operator
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

from .binaries import Folder
from .dynamo import LazyAttributes, is_dynamo_tracing
from .errors import ArgumentTypeError, ArgumentValueError, BundleError, UnknownKernelError
from .forks import import_module
from .kernel import Kernel
from .manifest import FORMAT, MANIFEST, KernelEntry, read_manifest
from .pickling import BundleReference
from .signature import Signature
from .variant import EVIDENCE, LoadedVariant

if TYPE_CHECKING:
    from .serving.server import Served

__all__ = ["FORMAT", "MANIFEST", "Library", "hold_bundle", "load", "serve"]

_PREFIX = "kernel_"  # keeps the names of kernels apart from the attributes that every module has


class Library:
    """The kernels of one bundle, as attributes and as items."""

    def __init__(
        self,
        folder: Folder,
        entries: Mapping[str, KernelEntry],
        require: str,
        counters: bool,
        reference: BundleReference,
    ) -> None:
        self.__reference = reference
        self.__folder = folder
        self.__entries = entries
        opener = functools.partial(_open_kernel, folder, entries, require, counters, reference)
        self.__kernels = LazyAttributes(opener)

    def __getitem__(self, name: str) -> Kernel:
        if name not in self.__entries:
            raise UnknownKernelError(
                f"the bundle has no kernel {name}; it has {', '.join(self) or 'none'}"
            )
        kernel: Kernel = getattr(self.__kernels, _PREFIX + name)
        return kernel

    def __getattr__(self, name: str) -> Kernel:
        if name.startswith(("__", "_Library")):
            raise AttributeError(name)
        kernel = self[name]
        if not is_dynamo_tracing():  # which would count it as a side effect of the traced function
            self.__dict__[name] = kernel
        return kernel

    def __contains__(self, name: object) -> bool:
        return name in self.__entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.__entries)

    def __dir__(self) -> list[str]:
        return list(self.__entries)

    def __repr__(self) -> str:
        return f"<bundle {self.__folder.path}: {', '.join(self) or 'no kernels'}>"

    def __deepcopy__(self, memo: object) -> Self:
        """Like a module, it is shared by the copies of a model that holds it."""
        return self

    def __copy__(self) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ([self.__reference], 0)  # unpickles as the reference does


def _open_kernel(
    folder: Folder,
    entries: Mapping[str, KernelEntry],
    require: str,
    counters: bool,
    reference: BundleReference,
    attribute: str,
) -> Kernel:
    if (name := attribute.removeprefix(_PREFIX)) == attribute:
        raise AttributeError(attribute)
    try:
        entry = entries[name].parse(lazily=True)
        if "captured" in entry:
            raise UnknownKernelError(
                f"{name} is a captured Triton function, which its own program launches: "
                "run that under `python -m kernmill_runtime BUNDLE --`, or call `serve(BUNDLE)`"
            )
        variants = [LoadedVariant(variant, folder) for variant in entry["variants"]]
        accepted = EVIDENCE[EVIDENCE.index(require) :]
        usable = [variant for variant in variants if variant.evidence in accepted]
        if not usable:
            raise BundleError(f"{name} has no variant with the evidence `{require}`")
        signature = Signature.from_json(entry)
        return Kernel(name, signature, usable, entry, require, counters, reference)
    except UnknownKernelError:
        raise
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise BundleError(f"the manifest's entry for {name} is damaged: {error!r}") from None


def load(
    path: str | os.PathLike[str],
    require: str | None = None,
    counters: bool = False,
    sha256: str | None = None,
) -> Library:
    """Opens the bundle at `path`: a folder, an archive, or the URL of an archive with its `sha256`.

    No variant with less evidence than `require` runs.
    With `counters`, each kernel keeps totals of its calls, flops, bytes and time.
    """
    if require is not None and require not in EVIDENCE:
        raise ArgumentValueError(f"require must be one of {', '.join(EVIDENCE)}, not {require!r}")
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"a bundle's path is a string or a Path, not {type(path).__name__}")
    return open_library(os.fspath(path), sha256, require or EVIDENCE[0], counters)


def serve(
    bundle: str | os.PathLike[str], on_miss: str = "jit", sha256: str | None = None
) -> "Served":
    """Launches this process's Triton kernels from a bundle of captured functions, until `stop()`.

    A launch that the bundle lacks goes to Triton's JIT. With `on_miss="error"` it raises MissError.
    """
    server = import_module(".serving.server", __package__)
    served: Served = server.start(bundle, on_miss, sha256)
    return served


def hold_bundle(source: str, sha256: str | None) -> Folder:
    path = source
    if not os.path.isdir(source) or sha256:
        # This module is imported late, since its imports would double the time to a first call.
        path = import_module(".sources", __package__).bundle_folder(source, sha256)
    folder = Folder(path)
    folder.hold()
    return folder


def open_library(
    source: str,
    sha256: str | None,
    require: str,
    counters: bool,
    entries: Mapping[str, KernelEntry] | None = None,
) -> Library:
    """If `entries` are given, they are used in place of the bundle's current manifest."""
    folder = hold_bundle(source, sha256)
    if entries is None:
        entries = read_manifest(os.path.join(folder.path, MANIFEST))
    reference = BundleReference(source, sha256, folder.path, entries, (require, counters))
    return Library(folder, entries, require, counters, reference)
