"""How a backend takes part in reading a config: with keys of its own, or with a whole reader."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

from kernmill_runtime.signature import Argument

from ..errors import BuildError
from ..model.project import KERNELS
from ..model.spec import BackendOptions, BackendTraits, Decorated, FunctionSource, KernelSpec
from .document import Fields, YamlNode
from .keys import Key, Schema
from .names import Namespace

T = TypeVar("T")


class KernelReader(NamedTuple):
    """Reads the YAML configs of a backend that supplies the signature, reference and source."""

    implementation_schema: Schema
    read: Callable[[str, str, Fields, "ConfigContext"], KernelSpec]  # gets the name and path first


class BackendInfo(Protocol):
    """The part of a Backend that reading a config uses."""

    @property
    def traits(self) -> BackendTraits: ...

    @property
    def kernel_reader(self) -> KernelReader | None: ...


class ConfigContext(NamedTuple):
    """What reading a config needs from outside it."""

    exists: Callable[[str], bool]
    backend: Callable[[str], BackendInfo]  # raises BuildError for an unknown name
    entries: Callable[[str], list[str]] = lambda folder: []  # only to suggest a file's name
    search_folders: Sequence[str] = (KERNELS,)  # where relative paths may start, in order
    read: Callable[[str], bytes] = lambda path: b""  # a source, for its parameters' names
    # Gets a backend's name, the source and a target's name.
    describe_functions: Callable[[str, FunctionSource, str], Sequence[Decorated]] = lambda *_: ()


# An entry point in `kernmill.config_readers`. It gets the kernel's name, and the file's path and
# content. It raises BuildError with a line that starts with `path:line:` for each error.
FileReader = Callable[[str, str, bytes, ConfigContext], KernelSpec]


class KeyScope(NamedTuple):
    """What the value of a backend's key may refer to."""

    context: ConfigContext
    namespace: Namespace
    tensors: Mapping[str, Argument]  # the kernel's, and the implementation's workspace
    call_names: Sequence[str]  # the names that have a value once the call is known
    constant_names: Sequence[str]  # those of them that have a value at compile time


def config_key(
    description: str, schema: Schema, read: Callable[[YamlNode, KeyScope], T], *, default: T
) -> T:
    """Declares a field of a BackendOptions dataclass as the config key of the same name.

    `read` returns the key's value, or raises `node.error(...)`, which names the file and line.
    A ValueError is reported at the key's line too.
    """
    metadata = {"key": Key(description, schema), "read": read}
    return dataclasses.field(default=default, metadata=metadata)


def declared_keys(options: type[BackendOptions]) -> dict[str, Key]:
    declared = (field for field in dataclasses.fields(options) if "key" in field.metadata)
    return {field.name: field.metadata["key"] for field in declared}


def read_options(options: type[BackendOptions], fields: Fields, scope: KeyScope) -> BackendOptions:
    values = {}
    for field in dataclasses.fields(options):
        if "key" in field.metadata and field.name in fields:
            node = fields[field.name]
            try:
                values[field.name] = field.metadata["read"](node, scope)
            except (BuildError, ValueError) as error:
                has_place = str(error).startswith(f"{node.document.path}:")
                located = str(error) if has_place else f"{node.place}: {field.name}: {error}"
                node.document.report(BuildError(located))
    return options(**values)
