"""Reads `configs/NAME.config`, a file of MISA's."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from ...config.backend_keys import ConfigContext
from ...config.document import Document
from ...errors import BuildError, suggestion
from ...model.spec import KernelSpec
from ...model.targets import AMD_NAMES, OLD_CODE_OBJECT, find_target
from .. import BACKEND_NAME
from .sections import SectionReader, known_keys
from .spec import base_implementation, convolution_spec
from .syntax import ConfigSection, parse_sections

_ROOT = "codegen"
_NARROW = "narrow_output"  # here it is the default for all sections
_SEQUENCES = ("seq", "sequencer")
# The first of each is its default. The last two are kernmill's own.
_SETTINGS: dict[str, Sequence[Any]] = {
    "arch": AMD_NAMES,
    "code_object": ("cov5", "cov2", "cov3", "cov4"),
    "mode": ("flat", "flatten", *_SEQUENCES),
    "optional": (0, 1),
    _NARROW: (0, 1),
}


def _settings(root: ConfigSection, reader: SectionReader) -> dict[str, Any]:
    if "arch" not in (*root.entries, *reader.check_keys(root.entries, _SETTINGS)):
        reader.report(root.place, f"[{_ROOT}] lacks arch")
    settings = {key: values[0] for key, values in _SETTINGS.items()}
    for key in _SETTINGS.keys() & root.entries.keys():
        value, place, fault = root.entries[key]
        settings[key] = value = value.lower() if isinstance(value, str) else value
        if fault or value not in _SETTINGS[key]:
            hint = suggestion(str(value), map(str, _SETTINGS[key]))
            reader.report(place, f"{key} {fault}" if fault else f"unknown {key} {value}{hint}")
    return settings


def _note_for_build(code_object: str, reader: SectionReader) -> str | None:
    remarks = []
    if code_object in ("cov2", "cov3"):
        remarks.append(OLD_CODE_OBJECT.format(code_object[-1]))
    elif code_object == "cov4":
        remarks.append("it is built as code object version 5, and not 4")
    unknown = (f"{key} ({place})" for key, place in sorted(reader.ignored.items()))
    if listed := ", ".join(unknown):
        remarks.append(f"these keys are unknown, and have no effect: {listed}")
    return "; ".join(remarks) or None


def read_config_file(name: str, path: str, content: bytes, context: ConfigContext) -> KernelSpec:
    """Raises one BuildError, with a line for each of the file's errors."""
    document = Document(path, set())
    reader, sections = SectionReader(document), parse_sections(document, content)
    roots = [section for section in sections if section.name == _ROOT]
    if not roots:
        reader.report(f"{path}:1", f"it has no [{_ROOT}] section, with arch = 'gfx90a' or the like")
    elif len(roots) == len(sections):
        reader.report(roots[0].place, f"it has no section besides [{_ROOT}]")
    settings, *repeats = [_settings(root, reader) for root in roots] or [{}]
    for root, repeat in zip(roots[1:], repeats, strict=True):
        if repeat != settings:
            reader.report(root.place, f"this [{_ROOT}] differs from that at {roots[0].place}")
    if settings.get("arch") not in AMD_NAMES or settings["mode"] not in _SETTINGS["mode"]:
        document.raise_errors()
    target, is_sequence = find_target(settings["arch"]).name, settings["mode"] in _SEQUENCES
    common = base_implementation(
        BACKEND_NAME, roots[0].place, context.backend(BACKEND_NAME).traits, [settings["arch"]]
    )
    common = dataclasses.replace(common, is_optional=bool(settings["optional"]))

    others = [section for section in sections if section.name != _ROOT]
    for section in others:
        if settings[_NARROW] and _NARROW in known_keys(section.name):
            section.entries.setdefault(_NARROW, roots[0].entries[_NARROW])
    requests = (each for section in others for each in reader.read(section, target, is_sequence))
    try:
        spec = convolution_spec(name, path, ((common, request) for request in requests))
    except BuildError as error:
        document.report(error)
    document.raise_errors()
    return dataclasses.replace(spec, remark=_note_for_build(settings["code_object"], reader))
