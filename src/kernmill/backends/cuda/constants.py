"""The config key `constants`: what a call first writes to `__constant__` variables."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...config.backend_keys import KeyScope
from ...config.composites import CompositeReader, is_cxx_name
from ...config.document import YamlNode
from ...model.composites import Composite
from ...model.spec import Clause


class ConstantSpec(NamedTuple):
    name: str
    composite: Composite
    clauses: Sequence[Clause]  # one for each member


def _read_each(node: YamlNode, scope: KeyScope) -> Iterator[ConstantSpec]:
    for name, value in node.joined_entries().items():
        with node.collecting_errors():
            if not is_cxx_name(name):
                raise value.error(f"`{name}` is not the name of a variable")
            known = [*scope.call_names, *scope.tensors]
            composite, clauses = CompositeReader(scope.namespace, known).read(value)
            if composite.type_name:
                raise value.error(f"{name} has its type in the source; leave out `struct`")
            yield ConstantSpec(name, composite, tuple(clauses))


def read_constants(node: YamlNode, scope: KeyScope) -> tuple[ConstantSpec, ...]:
    node.mapping()  # reports any other kind of value
    return tuple(_read_each(node, scope))
