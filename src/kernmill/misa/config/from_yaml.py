"""Reads a YAML config whose implementations have `backend: igemm`."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

from ...config import keys
from ...config.document import Fields, YamlNode
from ...config.implementation import check_name, read_targets
from ...config.paths import ConfigContext
from ...errors import suggestion
from ...model.combinations import Combination, combinations
from ...model.spec import Implementation, KernelSpec
from ...model.targets import find_target
from ..generator.sequencer import CHOSEN, OPTIONS
from ..generator.tunables import DEFAULTS, KNOWN
from .sections import Reader, Wanted
from .spec import blank, convolution_spec, types_of
from .syntax import ConfigEntry, ConfigSection


def _plain(node: YamlNode) -> Any:
    if node.is_list:
        return tuple(map(_plain, node.items()))
    return int(node.boolean()) if node.is_switch else node.value()


def _section(name: str, group: YamlNode, sequence: YamlNode | None) -> ConfigSection:
    entries = {
        key: ConfigEntry(_plain(each), each.place)
        for key, each in group.mapping((*KNOWN, "layout")).items()
    }
    if sequence:
        given = sequence.mapping(OPTIONS) if sequence.is_mapping else {}
        entries["options"] = ConfigEntry(
            {key: _plain(each) for key, each in given.items()}, sequence.place
        )
    return ConfigSection(name, group.place, entries)


def _is_admitted(common: Implementation, wanted: Wanted) -> bool:
    """On some target. Expanding it decides on which."""
    tunables = ({key: (value,) for key, value in wanted.tunables.items()},)
    own = dataclasses.replace(common, types=(types_of(wanted),), tunables=tunables)
    outcomes = combinations(own, [find_target(name) for name in own.targets])
    return any(isinstance(outcome, Combination) for outcome in outcomes)


def _requests(
    name: str, node: YamlNode, reader: Reader, surroundings: ConfigContext
) -> Iterator[tuple[Implementation, Wanted]]:
    check_name(name, node)
    fields, backend = Fields(node, keys.OF_A_GENERATOR), surroundings.backend(keys.GENERATOR)
    if "backend" not in fields or fields["backend"].text().lower() != keys.GENERATOR:
        raise node.error(
            f"the generator gives the signature, so {name} needs backend: {keys.GENERATOR} too"
        )
    if "targets" not in fields or "tunables" not in fields:
        return fields.require("targets", "tunables")
    common = dataclasses.replace(
        blank(name, node.place, backend, read_targets(fields["targets"], backend)),
        is_optional=fields.read("optional", YamlNode.boolean, False),
        constraints=fields.read("constraints", YamlNode.clauses, ()),
    )
    known = [*KNOWN, "T", "Out", "target"]
    for expression, place in common.constraints:
        for unknown in {each.partition(".")[0] for each in expression.names}.difference(known):
            reader.note(place, f"unknown name {unknown}{suggestion(unknown, known)}")
    is_sequence = fields.read("sequence", lambda each: each.is_mapping or each.boolean(), False)
    sequence = fields["sequence"] if is_sequence else None
    sections = [_section(name, group, sequence) for group in fields["tunables"].items()]
    if node.document.errors:
        return
    named = {name for expression, _ in common.constraints for name in expression.names}
    for section, key in itertools.product(sections, named & DEFAULTS.keys()):
        is_sequenced = is_sequence and key in CHOSEN
        if DEFAULTS[key] is not None and not is_sequenced:
            section.entries.setdefault(key, ConfigEntry(DEFAULTS[key], section.place))
    target, is_empty = find_target(common.targets[0]).name, True
    for section in sections:
        for wanted in reader.read(section, target, is_sequence, takes_lists=True):
            if wanted.rejection:
                yield dataclasses.replace(common, constraints=()), wanted
            elif _is_admitted(common, wanted):
                yield common, wanted
            else:
                continue
            is_empty = False
    if is_empty and not node.document.errors:
        raise node.error(f"{name} has no variant that meets its constraints")


def read_generated(name: str, path: str, fields: Fields, surroundings: ConfigContext) -> KernelSpec:
    """With only what follows from its implementations."""
    reader = Reader(fields.node.document)
    for key in filter(fields.__contains__, keys.KERNEL.keys() - set(keys.BESIDE_A_GENERATOR)):
        fields[key].note(f"with backend: {keys.GENERATOR}, a config has no {key}")

    def requests() -> Iterator[tuple[Implementation, Wanted]]:
        for own, node in fields["implementations"].mapping().items():
            with node.noting_errors():
                yield from _requests(own, node, reader, surroundings)

    return convolution_spec(name, path, requests())
