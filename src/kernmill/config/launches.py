"""Reads how an implementation is launched, and the workspace that its launches share."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from kernmill_runtime.dtypes import find_dtype

from ..model.composites import Composite
from ..model.spec import BackendTraits, Clause, LaunchSpec, Workspace
from . import keys
from .composites import CompositeReader, is_composite, is_cxx_name
from .document import Fields, YamlNode
from .names import Namespace
from .signature import KernelScope, read_declaration

MAX_LAUNCHES = 64
_Argument = tuple[Composite | None, list[Clause]]


def _read_entry(node: YamlNode) -> str:
    entry = re.sub(r"\{\{ *(\w+) *\}\}", r"\1", node.text().strip())
    if not is_cxx_name(entry):
        raise node.error(f"an entry is a name such as f, ns::f or f<T, TILE>, unlike `{entry}`")
    return entry


def _advice_on_word(text: str) -> str:
    """For an argument of a Triton function that turns out to name nothing."""
    if dtype := find_dtype(text.removeprefix("tl.")):
        return f"write the dtype as {dtype.name}"
    return f"write a string as \"'{text}'\"" if text.isidentifier() else ""


class _CallReader(NamedTuple):
    backend: BackendTraits
    namespace: Namespace
    known: Sequence[str]

    def _argument(self, node: YamlNode, text: str | None) -> _Argument:
        if not is_composite(node, text):
            clause = node.clause(text)
            advice = _advice_on_word(clause.expression.text) if self.backend.binds_by_name else ""
            return None, [self.namespace.check(clause, self.known, True, advice)]
        if not self.backend.takes_composites:
            raise node.error(f"the backend {self.backend.name} takes no structs or enums")
        if node.is_list:
            raise node.error("write a struct with the names of its fields, as in {x: 1, y: n}")
        return CompositeReader(self.namespace, self.known).read(node, text)

    def in_order(self, node: YamlNode) -> list[_Argument]:
        arguments = []
        for text, item in node.joined_items(allows_nested=True):
            with node.collecting_errors():
                arguments.append(self._argument(item, text))
        return arguments

    def by_name(self, node: YamlNode) -> dict[str, _Argument]:
        """A word in quotes that names nothing is a string."""
        call, names = {}, [*self.known, *self.namespace.abbreviations]
        for parameter, value in node.joined_entries().items():
            with node.collecting_errors():
                if not parameter.isidentifier():
                    raise value.error(f"`{parameter}` is not the name of a parameter")
                text = "None" if value.is_null else None
                word = (
                    value.is_quoted
                    and not is_composite(value)
                    and value.clause().expression.bare_name
                )
                if word and word not in names and not find_dtype(word):
                    text = repr(word)
                call[parameter] = self._argument(value, text)
        return call


def _read_launch(fields: Fields, reader: _CallReader) -> LaunchSpec:
    def clauses(key: str) -> tuple[Clause, ...]:
        return tuple(reader.namespace.check(c, reader.known, True) for c in fields.clauses(key))

    def axes(key: str) -> tuple[Clause, ...]:
        if len(found := clauses(key)) > 3:
            fields[key].report(f"a {key} has at most 3 axes, not {len(found)}")
        return found

    entry = fields.read("entry", _read_entry, None)
    keywords: dict[str, _Argument] = {}
    if fields["call"].is_mapping:
        keywords = reader.by_name(fields["call"])
        arguments = [*keywords.values()] or None
    else:
        arguments = fields.read("call", reader.in_order, None)
    shared, *more = clauses("shared") or (None,)
    if more:
        fields["shared"].report("shared is one number of bytes")
    geometry = axes("grid"), axes("block"), shared, axes("cluster")
    cooperative = fields.read("cooperative", YamlNode.boolean, None)
    launch = LaunchSpec(entry, None, *geometry, keywords=(*keywords,), cooperative=cooperative)
    return launch if arguments is None else launch.with_arguments(arguments)


def required_geometry(backend: BackendTraits) -> list[str]:
    return [key for key in ("grid", "block") if backend.name and key in backend.geometry]


def read_launches(
    fields: Fields, backend: BackendTraits, namespace: Namespace, known: Sequence[str]
) -> tuple[LaunchSpec, ...]:
    """Those under `launches`, or else the one whose keys stand in the implementation itself."""
    launch_keys = (*keys.LAUNCH, *backend.geometry)
    reader = _CallReader(backend, namespace, known)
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
            launches.append(_read_launch(own, reader))
    return tuple(launches) or (_read_launch(fields, reader),)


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
    is_zeroed |= default is not None
    each = fields["each"].clauses() if "each" in fields else ()
    each = tuple(kernel.namespace.check(clause, known, True) for clause in each)
    if each and kernel.namespace.is_complete:
        if not kernel.signature.lists:
            raise node.error("`each` describes the items of lists, and the kernel takes none")
        count, written = kernel.signature.lists[0].size_at(0), [size.text for size in shape]
        is_table = [*written, "1"][:2] == [count, str(len(each))] and not written[2:]
        if not is_table or is_zeroed or any(tensor.dtype(t).is_packed for t in kernel.types):
            wanted = f"{'int32' if tensor.type == 'int4' else tensor.type}[{count}, {len(each)}]"
            raise node.error(f"{name} has a row for each item, so declare it as {wanted}")
    return Workspace(tensor._replace(shape=shape), is_zeroed, node.place, each)


def read_workspace(node: YamlNode, kernel: KernelScope, known: Sequence[str]) -> list[Workspace]:
    workspace = []
    with kernel.namespace.declaring():
        for name, each in node.mapping().items():
            workspace.append(_read_scratch(name, each, kernel, known))
    return workspace
