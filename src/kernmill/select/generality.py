"""Finds the fallbacks: the variants that must ship so that tuning never loses a kernel a call."""

import ast
import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .candidates import Candidate

_MIRRORED = {ast.Lt: ast.Gt, ast.LtE: ast.GtE, ast.Gt: ast.Lt, ast.GtE: ast.LtE}


@functools.lru_cache(maxsize=65536)
def _normal_form(limit: str) -> tuple[str, str, Any] | None:
    """For a limit of a common kind: "multiple" or "bound", what is limited, and the constant."""
    match ast.parse(limit, mode="eval").body:
        case ast.Call(func=ast.Name(id="aligned"), args=[tensor, ast.Constant(value=int() as n)]):
            return "multiple", f"the address of {ast.unparse(tensor)}", n
        case ast.Compare(
            left=ast.BinOp(left=subject, op=ast.Mod(), right=ast.Constant(value=int() as n)),
            ops=[ast.Eq()],
            comparators=[ast.Constant(value=0)],
        ):
            return "multiple", ast.unparse(subject), n
        case ast.Compare(
            left=ast.Call(func=ast.Name(id="cdiv"), args=[size, ast.Constant(value=int() as tile)]),
            ops=[ast.LtE()],
            comparators=[ast.Constant(value=int() as n)],
        ) if tile > 0:
            return _normal_form(f"({ast.unparse(size)}) <= {tile * n}")
        case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in _MIRRORED:
            kind: Any = type(op)
            if isinstance(left, ast.Constant):
                left, kind, right = right, _MIRRORED[kind], left
            if isinstance(right, ast.Constant) and isinstance(right.value, int | float):
                sign = 1 if kind in (ast.Lt, ast.LtE) else -1
                bound = sign * right.value, kind in (ast.LtE, ast.GtE)
                return "bound", f"{sign} * ({ast.unparse(left)})", bound
    return None


def _implies(strong: str, weak: str) -> bool:
    first, second = _normal_form(strong), _normal_form(weak)
    if not first or not second or first[:2] != second[:2]:
        return strong == weak
    if first[0] == "multiple":
        return bool(second[2] and first[2] % second[2] == 0)
    return bool(first[2] <= second[2])


def _is_always_true(limit: str) -> bool:
    found = _normal_form(limit)
    return bool(found and found[0] == "multiple" and found[2] == 1)


def covers(general: Candidate, special: Candidate) -> bool:
    """Whether the first is sure to take every call that the second takes, on the same devices."""
    return (
        general.target == special.target
        and set(general.implicit_limits) <= set(special.implicit_limits)
        and set(general.zeros) >= set(special.zeros)
        and all(
            _is_always_true(weak) or any(_implies(strong, weak) for strong in special.limits)
            for weak in general.limits
        )
    )


def _most_general(candidates: Iterable[Candidate]) -> list[Candidate]:
    by_limits: dict[tuple[Any, ...], Candidate] = {}
    for candidate in candidates:
        traits = map(tuple, (candidate.limits, candidate.implicit_limits, candidate.zeros))
        by_limits.setdefault((candidate.target, *traits), candidate)
    chosen: list[Candidate] = []
    for candidate in by_limits.values():
        if not any(covers(other, candidate) for other in chosen):
            chosen = [other for other in chosen if not covers(candidate, other)] + [candidate]
    return chosen


def _without_suits(candidate: Candidate) -> Candidate:
    limits = [limit for limit in candidate.limits if limit not in candidate.suits]
    return dataclasses.replace(candidate, limits=limits, suits=())


def fallbacks(candidates: Sequence[Candidate], rank: Callable[[Candidate], Any]) -> list[Candidate]:
    """A few of one flavor's candidates that together take every call which any candidate takes.
    Likewise, they suit every call which any candidate suits.

    Of candidates that take the same calls, the first one of the lowest `rank` is chosen.
    """
    ranked = sorted(candidates, key=rank)
    chosen = _most_general(ranked)
    if not any(each.suits for each in ranked):
        return chosen
    others = [each for each in ranked if each not in chosen]
    taking = {each.id for each in _most_general(map(_without_suits, [*chosen, *others]))}
    return chosen + [each for each in others if each.id in taking]
