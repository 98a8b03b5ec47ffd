"""The JSON Schema of configs, for editors. It includes the keys of every installed backend."""

from collections.abc import Sequence

from . import keys
from .backend_keys import BackendInfo, declared_keys
from .keys import Key, Schema, by_name, table

_PREFIXES = "|".join(prefix.replace(".", r"\.") for prefix in keys.ANCHOR_PREFIXES)
_ANCHORS: Schema = {"patternProperties": {f"^({_PREFIXES})": {}}}


def _has_backend(backend: BackendInfo) -> Schema:
    return {"properties": {"backend": {"const": backend.traits.name}}, "required": ["backend"]}


def _kernel(names: Sequence[str], implementation: Schema) -> Schema:
    own = {name: keys.KERNEL[name] for name in names}
    own["implementations"] = Key(own["implementations"].description, by_name(implementation))
    return table(own, "implementations") | _ANCHORS


def _implementation(backends: Sequence[BackendInfo]) -> Schema:
    branches = []
    for backend in backends:
        own = {key: keys.GEOMETRY[key] for key in backend.traits.geometry}
        own |= declared_keys(backend.traits.options)
        allowed = {"propertyNames": {"enum": [*keys.IMPLEMENTATION, *own]}}
        then = {"properties": table(own)["properties"], **allowed}
        branches.append({"if": _has_backend(backend), "then": then})
    return table(keys.IMPLEMENTATION, "backend") | {"additionalProperties": True, "allOf": branches}


def json_schema(backends: Sequence[BackendInfo]) -> Schema:
    has_code = {"anyOf": [{"required": ["source"]}, {"required": ["module"]}]}
    with_sources = {"implementations": {"additionalProperties": has_code}}
    ordinary = [backend for backend in backends if not backend.kernel_reader]
    schema = _kernel(list(keys.KERNEL), _implementation(ordinary)) | {
        "if": {"not": {"required": ["formula"]}},
        "then": {"required": ["reference"], "properties": with_sources},
    }
    for backend in backends:
        if reader := backend.kernel_reader:
            all_use_it = {"minProperties": 1, "additionalProperties": _has_backend(backend)}
            schema = {
                "if": {
                    "properties": {"implementations": all_use_it},
                    "required": ["implementations"],
                },
                "then": _kernel(keys.WITH_KERNEL_READER, reader.implementation_schema),
                "else": schema,
            }
    captured = table(keys.CAPTURED, "entry", "targets") | _ANCHORS
    captured["oneOf"] = [{"required": ["module"]}, {"required": ["source"]}]
    schema = {"if": {"required": [keys.SPECIALIZATIONS]}, "then": captured, "else": schema}
    draft = "http://json-schema.org/draft-07/schema#"
    return {"$schema": draft, "title": "A kernmill config", **schema}
