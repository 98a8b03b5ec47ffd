"""Typed values come back from JSON as they went in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pytest

from kernmill.cache.result import ActionResult, Failure
from kernmill.cache.serialization import dumps, from_json, to_json
from kernmill.cache.store import LocalStore
from kernmill.errors import BuildError


class Point(NamedTuple):
    name: str
    at: tuple[int, int]


@dataclass(frozen=True)
class Found:
    points: Sequence[Point]
    by_name: Mapping[str, Point | None]
    content: bytes
    tags: frozenset[str]
    sizes: tuple[int, ...]
    anything: Any = None


@dataclass(frozen=True)
class Missing:
    trouble: str


POINT = Point("a", (1, 2))
FOUND = Found([POINT], {"z": POINT, "b": None}, b"\0\xff", frozenset("xy"), (3, 4), {"k": [1]})


@pytest.mark.parametrize("value", [FOUND, Missing("why"), "text", None])
def test_each_member_of_a_union_comes_back_with_its_type(value):
    assert from_json(Found | Missing | str | None, to_json(value)) == value


def test_mappings_keep_their_order_except_in_a_digest():
    by_name = from_json(Found, to_json(FOUND)).by_name
    assert list(by_name) == ["z", "b"] and by_name["z"].at == (1, 2)
    assert dumps({"z": 1, "b": 2}, sort_keys=True) == dumps({"b": 2, "z": 1}, sort_keys=True)


@pytest.mark.parametrize("data", [None, 3, {}, {"trouble": "x", "more": 1}, ["a"], ["a", [1]]])
@pytest.mark.parametrize("kind", [Point, Missing, Found | Missing])
def test_another_structure_is_an_error(kind, data):
    with pytest.raises((KeyError, TypeError, ValueError)):
        from_json(kind, data)


def test_types_that_json_cannot_carry_are_refused():
    with pytest.raises(TypeError, match="cannot tell these types apart"):
        from_json(Point | bytes, "")
    with pytest.raises(TypeError, match="a set cannot be converted"):
        dumps({1})


def test_a_failure_comes_back_from_the_store_and_has_no_value(tmp_path):
    store = LocalStore(str(tmp_path), pytest.fail)
    store.add_result("key", ActionResult("old", {}, Missing("why")))
    store.add_result("key", ActionResult("new", {}, Failure("wrong", "the log", 1)))
    failed, passed = store.results("key")
    assert failed.failure == Failure("wrong", "the log", 1)
    with pytest.raises(BuildError, match="wrong"):
        assert failed.value
    assert passed.failure is None and from_json(Missing, passed.value) == Missing("why")
