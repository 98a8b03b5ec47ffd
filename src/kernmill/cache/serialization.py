"""Converts typed values to JSON and back, where they cross into another process or the store.

A dataclass becomes an object, a named tuple an array, and bytes base64 text. Decoding follows the
type annotations, so a new key or result needs no code of its own here.
"""

import base64
import dataclasses
import functools
import json
import typing
from collections.abc import Callable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, TypeVar

T = TypeVar("T")
_Decoder = Callable[[Any], Any]


@functools.cache
def field_names(kind: type) -> tuple[str, ...]:
    """Those of a dataclass or a named tuple. Any other type has none."""
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return getattr(kind, "_fields", ())


def _encode(value: object) -> object:
    """Converts one value of a type that the json module does not know."""
    kind: type = type(value)
    if dataclasses.is_dataclass(kind):
        return {name: getattr(value, name) for name in field_names(kind)}
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, frozenset):
        return sorted(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a {kind.__name__} cannot be converted to JSON")


@functools.cache
def _encoder(sort_keys: bool) -> json.JSONEncoder:
    return json.JSONEncoder(default=_encode, sort_keys=sort_keys, separators=(",", ":"))


def dumps(value: object, sort_keys: bool = False) -> bytes:
    """With `sort_keys`, equal values give equal bytes, as a digest needs."""
    return _encoder(sort_keys).encode(value).encode()


def to_json(value: object) -> Any:
    """Returns the value as plain lists, dictionaries, strings and numbers."""
    return json.loads(dumps(value))


def _unchanged(data: Any) -> Any:
    return data


def _union_decoder(members: Sequence[Any]) -> _Decoder:
    """Dataclasses are told apart by their field names. One other member may need decoding."""
    dataclass_members: list[Any] = [m for m in members if dataclasses.is_dataclass(m)]
    classes = {frozenset(field_names(m)): m for m in dataclass_members}
    others = [_decoder(m) for m in members if m is not NoneType and m not in classes.values()]
    if len(set(others)) > 1:
        raise TypeError(f"JSON cannot tell these types apart: {members}")

    def decode(data: Any) -> Any:
        if data is None and NoneType in members:
            return None
        if isinstance(data, dict) and (kind := classes.get(frozenset(data))):
            return _decoder(kind)(data)
        if not others:
            raise TypeError(f"the value is none of {members}")
        return others[0](data)

    return decode


def _class_decoder(kind: type) -> _Decoder:
    fields = {name: _decoder(hint) for name, hint in typing.get_type_hints(kind).items()}
    if dataclasses.is_dataclass(kind):
        return lambda data: kind(**{name: fields[name](each) for name, each in dict(data).items()})
    return lambda data: kind(*(f(each) for f, each in zip(fields.values(), data, strict=True)))


@functools.cache
def _decoder(annotation: Any) -> _Decoder:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, UnionType):
        return _union_decoder(arguments)
    if dataclasses.is_dataclass(annotation) or hasattr(annotation, "_fields"):
        return _class_decoder(annotation)
    if annotation is bytes:
        return base64.b64decode
    if origin is tuple and ... not in arguments:
        items = [_decoder(each) for each in arguments]
        return lambda data: tuple(f(each) for f, each in zip(items, data, strict=True))
    if origin in (tuple, frozenset):
        return lambda data: origin(map(_decoder(arguments[0]), data))
    if origin in (Sequence, list) and (item := _decoder(arguments[0])) is not _unchanged:
        return lambda data: [item(each) for each in data]
    if origin in (Mapping, dict) and (item := _decoder(arguments[1])) is not _unchanged:
        return lambda data: {name: item(each) for name, each in dict(data).items()}
    return _unchanged


def from_json(kind: type[T], data: Any) -> T:
    """The inverse of `to_json`. Raises KeyError, TypeError or ValueError for another structure."""
    value: T = _decoder(typing.cast(Any, kind))(data)
    return value
