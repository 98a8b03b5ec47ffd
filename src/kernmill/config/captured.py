"""Reads the config of a captured Triton function, as `kernmill capture` writes it."""

import itertools
import keyword
import math
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..model.captured import VARIABLE_MARK, Texts
from ..model.variants import MAX_VARIANTS
from . import keys
from .document import Document, Fields, YamlNode
from .loading import load_tree

Product = dict[str, Sequence[str]]


class Specialization(NamedTuple):
    """One line of `specializations`."""

    place: str
    values: Texts  # with the shared ones
    configs: Sequence[tuple[Texts, Texts]]  # each of its configs, and what that adds to `values`


class CapturedConfig(NamedTuple):
    entry: str
    module: str | None
    source: str | None  # as it is written
    folder: str | None
    targets: Sequence[str]  # as they are written
    shared: Texts
    tunables: Sequence[Texts]  # each config of the autotuner; one empty one if there is none
    specializations: Sequence[Specialization]


def _read_value(name: str, node: YamlNode) -> str:
    if not name.removeprefix(VARIABLE_MARK).isidentifier():
        if node.is_null:  # YAML has cut the value before this one at a comma
            raise node.error("put quotes around a value that has commas")
        raise node.error(f"{name} is not the name of a parameter, an option or a $VARIABLE")
    return node.text()


def _read_values(nodes: dict[str, YamlNode]) -> dict[str, str]:
    values = {}
    for name, node in nodes.items():
        with node.collecting_errors():
            values[name] = _read_value(name, node)
    return values


def _read_product(node: YamlNode) -> Product:
    product: Product = {}
    for name, listed in node.mapping().items():
        if not listed.items():
            raise listed.error(f"{name} has no value")
        product[name] = [*dict.fromkeys(_read_value(name, item) for item in listed.items())]
    if (count := math.prod(map(len, product.values()))) > MAX_VARIANTS:
        raise node.error(f"these are {count:,} configs, and the limit is {MAX_VARIANTS:,}")
    return product


def _choices(product: Product) -> Iterable[dict[str, str]]:
    return (dict(zip(product, each, strict=True)) for each in itertools.product(*product.values()))


def _read_tunables(node: YamlNode) -> list[Texts]:
    configs = (each for product in node.read_items(_read_product) for each in _choices(product))
    return list({frozenset(each.items()): each for each in configs}.values()) or [{}]


def select(products: Sequence[Product], tunables: Sequence[Texts]) -> list[tuple[Texts, Texts]]:
    """The configs that agree with a product, each with the product's values of other names."""
    tuned = {name for config in tunables for name in config}
    selected = {}
    for product in products:
        further = {name: values for name, values in product.items() if name not in tuned}
        for position, config in enumerate(tunables):
            if all(config.get(name) in product[name] for name in product.keys() & tuned):
                for added in _choices(further):
                    selected[position, frozenset(added.items())] = config, added
    return list(selected.values())


def _read_specialization(
    node: YamlNode, shared: Texts, tunables: Sequence[Texts]
) -> Specialization:
    if not node.is_mapping:
        raise node.error("write each specialization as `- {NAME: VALUE, ...}`")
    nodes = node.mapping()
    own = nodes.pop("tunables", None)
    configs = select(own.read_items(_read_product) if own else [{}], tunables)
    if own and not configs:
        raise own.error(
            "none of the top-level tunables agrees with these; add one, or delete this line"
        )
    return Specialization(node.place, {**shared, **_read_values(nodes)}, configs)


def _read_name(node: YamlNode, separator: str | None = None) -> str:
    parts = node.text().split(separator) if separator else [node.text()]
    if not all(part.isidentifier() and not keyword.iskeyword(part) for part in parts):
        raise node.error(f"{node.label} must be a name in Python, not {node.text()}")
    return node.text()


def _read_folder(node: YamlNode) -> str:
    folder = os.path.normpath(node.text().replace("\\", "/"))
    if os.path.isabs(folder) or "\0" in folder:
        raise node.error("path must be a folder, relative to the project")
    return folder


def read_fields(fields: Fields) -> CapturedConfig:
    """Errors are collected in the document."""
    fields.require("entry", "targets", keys.SPECIALIZATIONS)
    if ("module" in fields) == ("source" in fields):
        fields.node.report("the config needs either `module` or `source`")
    if "path" in fields and "module" not in fields:
        fields["path"].report("path says where `module` is imported from, so it needs that key")
    shared: Texts = fields.read("shared", lambda node: _read_values(node.mapping()), {})
    errors_before = len(fields.node.document.errors)
    tunables = _read_tunables(fields["tunables"])
    lines: Sequence[Specialization] = ()
    if len(fields.node.document.errors) == errors_before:
        listed = fields[keys.SPECIALIZATIONS]
        lines = listed.read_items(lambda node: _read_specialization(node, shared, tunables))
    return CapturedConfig(
        fields.read("entry", _read_name, ""),
        fields.read("module", lambda node: _read_name(node, "."), None),
        fields.read("source", YamlNode.text, None),
        fields.read("path", _read_folder, None),
        fields["targets"].read_items(YamlNode.text),
        shared,
        tunables,
        lines,
    )


def read_captured(path: str, content: bytes) -> CapturedConfig:
    """Needs no project. Raises one BuildError, with a line for each of the file's errors."""
    root, anchor_lines = load_tree(path, content)
    document = Document(path, anchor_lines, content)
    config = read_fields(Fields(YamlNode(document, root, "the config"), keys.CAPTURED))
    document.raise_errors()
    return config
