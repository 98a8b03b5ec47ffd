"""Records which statements of the jitted functions could run, and which did.

A branch on a constant does not count, since the compiler removes its other side.
"""

import ast
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import triton.language as tl

possible: set[tuple[str, int]] = set()  # files and lines
reached: set[tuple[str, int]] = set()


def _record(distances: Iterable[int]) -> tuple[str, int]:
    """Lines are given by their distance from the caller's, since Triton shifts them afterwards."""
    frame = sys._getframe(2)
    file, line = frame.f_code.co_filename, frame.f_lineno
    possible.update((file, line + distance) for distance in distances)
    return file, line


def statement(*following: int) -> None:
    reached.add(_record(following))


def branch(condition: Any, *inside: int) -> Any:
    _record(inside if isinstance(condition, tl.tensor) else ())
    return condition


def distances(origin: ast.stmt, statements: Sequence[ast.stmt]) -> list[ast.expr]:
    """They lie on the first line of `origin`, and so does a call that ends with them."""
    line = origin.lineno
    place = {"lineno": line, "end_lineno": line, "col_offset": 0, "end_col_offset": 0}
    return [ast.Constant(each.lineno - line, None, **place) for each in statements]


def with_records(body: Sequence[ast.stmt], call: Callable[..., ast.expr]) -> list[ast.stmt]:
    """Puts a call of `statement` before each statement. `call` builds it from its arguments."""
    recorded: list[ast.stmt] = []
    for number, each in enumerate(body):
        inner = each.body if isinstance(each, ast.For | ast.While) else []
        record = call(*distances(each, [*inner, *body[number + 1 :], each]))
        recorded += [ast.copy_location(ast.Expr(record), record), each]
    return recorded
