"""Reads a YAML config whose implementations have `backend: igemm`."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

from ...config import keys
from ...config.backend_keys import ConfigContext, KernelReader
from ...config.document import Fields, YamlNode
from ...config.implementation import check_name, read_targets
from ...config.keys import Key
from ...errors import suggestion
from ...model.combinations import Combination, combinations
from ...model.spec import Implementation, KernelSpec
from ...model.targets import find_target
from .. import BACKEND_NAME
from ..generator.sequencer import CHOSEN, OPTIONS
from ..generator.tunables import DEFAULTS, KNOWN
from .sections import SectionReader, TilingRequest, known_keys
from .spec import base_implementation, convolution_spec, types_of
from .syntax import ConfigEntry, ConfigSection

_SEQUENCE = {
    "lmk": Key("gemm_k_per_block is at least so many times an MFMA's depth.", keys.NUMBER),
    "cgt": Key("No thread length is above its cluster length.", keys.VALUE),
    "exv": Key("With nxe, no vector loads along the pixels.", keys.VALUE),
    "bev": Key("Without nxe, no vector load along the pixels is wider than nxb.", keys.VALUE),
}
_KEYS = {
    "backend": Key("The convolution generator.", {"enum": [BACKEND_NAME]}),
    **{key: keys.IMPLEMENTATION[key] for key in ("targets", "optional", "constraints")},
    "tunables": Key(
        "MISA's keys. The variants are the product; a list is a union of products.",
        keys.one_or_more(keys.by_name(keys.one_or_more(keys.EXPRESSIONS))),
    ),
    "sequence": Key(
        "Enumerates the tilings of each block: true, or the sequencer's options.",
        {"anyOf": [keys.BOOLEAN, keys.table(_SEQUENCE)]},
    ),
}


def _plain(node: YamlNode) -> Any:
    if node.is_list:
        return tuple(map(_plain, node.items()))
    return int(node.boolean()) if node.is_boolean else node.value()


def _section(name: str, group: YamlNode, sequence: YamlNode | None) -> ConfigSection:
    entries = {
        key: ConfigEntry(_plain(each), each.place)
        for key, each in group.mapping(known_keys(name)).items()
    }
    if sequence:
        given = sequence.mapping(OPTIONS) if sequence.is_mapping else {}
        options = {key: _plain(each) for key, each in given.items()}
        entries["options"] = ConfigEntry(options, sequence.place)
    return ConfigSection(name, group.place, entries)


def _is_admitted(common: Implementation, request: TilingRequest) -> bool:
    """Whether it meets the constraints on some target. `expand` decides on which."""
    tunables = ({key: (value,) for key, value in request.tunables.items()},)
    own = dataclasses.replace(common, types=(types_of(request),), tunables=tunables)
    outcomes = combinations(own, [find_target(name) for name in own.targets])
    return any(isinstance(outcome, Combination) for outcome in outcomes)


def _requests(
    name: str, node: YamlNode, reader: SectionReader, context: ConfigContext
) -> Iterator[tuple[Implementation, TilingRequest]]:
    check_name(name, node)
    fields, backend = Fields(node, _KEYS), context.backend(BACKEND_NAME).traits
    if "backend" not in fields or fields["backend"].text().lower() != BACKEND_NAME:
        raise node.error(
            f"the generator gives the signature, so {name} needs backend: {BACKEND_NAME} too"
        )
    if "targets" not in fields or "tunables" not in fields:
        return fields.require("targets", "tunables")
    common = dataclasses.replace(
        base_implementation(name, node.place, backend, read_targets(fields["targets"], backend)),
        is_optional=fields.read("optional", YamlNode.boolean, False),
        constraints=fields.read("constraints", YamlNode.clauses, ()),
    )
    known = [*KNOWN, "T", "Out", "target"]
    for expression, place in common.constraints:
        for unknown in {each.partition(".")[0] for each in expression.names}.difference(known):
            reader.report(place, f"unknown name {unknown}{suggestion(unknown, known)}")
    is_sequence = fields.read("sequence", lambda each: each.is_mapping or each.boolean(), False)
    sequence = fields["sequence"] if is_sequence else None
    sections = [_section(name, group, sequence) for group in fields["tunables"].items()]
    if node.document.errors:
        return
    named = {name for expression, _ in common.constraints for name in expression.names}
    for section, key in itertools.product(sections, named & DEFAULTS.keys()):
        is_sequenced = is_sequence and key in CHOSEN
        if DEFAULTS[key] is not None and not is_sequenced and key in known_keys(name):
            section.entries.setdefault(key, ConfigEntry(DEFAULTS[key], section.place))
    unconstrained = dataclasses.replace(common, constraints=())
    target, is_empty = find_target(common.targets[0]).name, True
    for section in sections:
        for request in reader.read(section, target, is_sequence, takes_lists=True):
            if request.rejection or _is_admitted(common, request):
                is_empty = False
                yield unconstrained if request.rejection else common, request
    if is_empty and not node.document.errors:
        raise node.error(f"{name} has no variant that meets its constraints")


def _read_kernel(name: str, path: str, fields: Fields, context: ConfigContext) -> KernelSpec:
    reader = SectionReader(fields.node.document)

    def requests() -> Iterator[tuple[Implementation, TilingRequest]]:
        for own, node in fields["implementations"].mapping().items():
            with node.collecting_errors():
                yield from _requests(own, node, reader, context)

    return convolution_spec(name, path, requests())


YAML_READER = KernelReader(keys.table(_KEYS, "backend", "targets", "tunables"), _read_kernel)
