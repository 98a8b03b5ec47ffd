"""Reads how an implementation is launched, and the workspace that its launches share."""

import re
from collections.abc import Sequence

from kernmill_runtime.dtypes import find_dtype

from ..model.spec import BackendTraits, Clause, LaunchSpec, Workspace
from . import keys
from .document import Fields, YamlNode
from .names import Namespace
from .signature import KernelScope, read_declaration

MAX_LAUNCHES = 64
_QUALIFIED = r"(::)?[A-Za-z_]\w*(::[A-Za-z_]\w*)*"
_CXX_NAME = re.compile(rf"{_QUALIFIED} *(<[\w:<>,.()*/%+\- ]*>(::[A-Za-z_]\w*)*)?", re.ASCII)


def _read_entry(node: YamlNode) -> str:
    """The entry becomes part of generated code, so it must be a name and nothing more."""
    entry = re.sub(r"\{\{ *(\w+) *\}\}", r"\1", node.text().strip())
    if not _CXX_NAME.fullmatch(entry) or re.search(r"/[/*]", entry):
        raise node.error(f"an entry is a name such as f, ns::f or f<T, TILE>, unlike `{entry}`")
    return entry


def _read_keywords(node: YamlNode, known: Sequence[str]) -> dict[str, Clause]:
    """A `call` by name. A word in quotes that names nothing is a string."""
    call = {}
    for parameter, value in node.joined_entries().items():
        with node.collecting_errors():
            if not parameter.isidentifier():
                raise value.error(f"`{parameter}` is not the name of a parameter")
            call[parameter] = clause = value.clause("None" if value.is_null else None)
            word = clause.expression.bare_name
            if value.is_quoted and word and word not in known and not find_dtype(word):
                call[parameter] = value.clause(repr(word))
    return call


def _read_launch(fields: Fields, namespace: Namespace, known: Sequence[str]) -> LaunchSpec:
    def clauses(key: str) -> tuple[Clause, ...]:
        return tuple(namespace.check(c, known, allow_dtypes=True) for c in fields.clauses(key))

    def axes(key: str) -> tuple[Clause, ...]:
        if len(found := clauses(key)) > 3:
            fields[key].report(f"a {key} has at most 3 axes, not {len(found)}")
        return found

    entry = fields.read("entry", _read_entry, None)
    keywords: dict[str, Clause] = {}
    if fields["call"].is_mapping:
        keywords = _read_keywords(fields["call"], [*known, *namespace.abbreviations])
        call = tuple(namespace.check(each, known, True) for each in keywords.values()) or None
    else:
        call = clauses("call") if "call" in fields else None
    shared, *more = clauses("shared") or (None,)
    if more:
        fields["shared"].report("shared is one number of bytes")
    return LaunchSpec(
        entry, call, axes("grid"), axes("block"), shared, axes("cluster"), (*keywords,)
    )


def required_geometry(backend: BackendTraits) -> list[str]:
    return [key for key in ("grid", "block") if backend.name and key in backend.geometry]


def read_launches(
    fields: Fields, backend: BackendTraits, namespace: Namespace, known: Sequence[str]
) -> tuple[LaunchSpec, ...]:
    """Those under `launches`, or else the one whose keys stand in the implementation itself."""
    launch_keys = (*keys.LAUNCH, *backend.geometry)
    listed, launches = fields["launches"], []
    if "launches" in fields:
        for key in filter(fields.__contains__, launch_keys):
            fields[key].report(f"with `launches`, {key} belongs in each launch")
        if not 0 < len(listed.items()) <= MAX_LAUNCHES:
            listed.report(f"launches lists 1 to {MAX_LAUNCHES} launches, not {len(listed.items())}")
    for item in listed.items()[:MAX_LAUNCHES]:
        with item.collecting_errors():
            own = Fields(item, launch_keys)
            own.require(*required_geometry(backend))
            launches.append(_read_launch(own, namespace, known))
    return tuple(launches) or (_read_launch(fields, namespace, known),)


def _read_scratch(
    name: str, node: YamlNode, kernel: KernelScope, known: Sequence[str]
) -> Workspace:
    kernel.namespace.check_unused(name, node, "a workspace")
    fields = node.mapping(keys.WORKSPACE) if node.is_mapping else {"type": node}
    declaration = fields.get("type", node.with_text(""))
    tensor, default = read_declaration(name, "workspace", declaration, kernel.types)
    is_zeroed = "zeroed" in fields and fields["zeroed"].boolean()
    has_marks = tensor.is_optional or tensor.optional_axes or tensor.has_leading_axes
    if has_marks or (default and default.number() != 0):
        raise node.error(f"declare {name} as `float32[n]`, or as `float32[n] = 0` to zero it")
    sizes = (Clause(size, node.place) for size in tensor.shape or ())
    shape = tuple(kernel.namespace.check(size, known, True).expression for size in sizes)
    return Workspace(tensor._replace(shape=shape), is_zeroed or default is not None, node.place)


def read_workspace(node: YamlNode, kernel: KernelScope, known: Sequence[str]) -> list[Workspace]:
    workspace = []
    with kernel.namespace.declaring():
        for name, each in node.mapping().items():
            workspace.append(_read_scratch(name, each, kernel, known))
    return workspace
