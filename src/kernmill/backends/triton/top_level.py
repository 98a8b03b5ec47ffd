"""Skips the statements at the top level of a source that need a GPU, as a script's test does.

The names that such a statement would bind stay undefined, and statements that read them are skipped
in turn. So a kernel never gets a made-up value.
"""

import ast
import contextlib
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any
from unittest import mock

_GUARD, _SKIPPED = "__kernmill_skip_if_it_needs_a_gpu__", "__kernmill_skipped__"
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class _NeedsGpu(BaseException):
    """It is no Exception, so that the source's own handlers let it pass."""


def loading_module() -> dict[str, Any]:
    """The global variables of the innermost module whose top level is running."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame.f_globals if frame else {}


def skip_statement() -> None:
    """Ends the statement at the top level that is running, if it is one of the source's."""
    if _GUARD in loading_module():
        raise _NeedsGpu


def needs_gpu(*arguments: Any, **options: Any) -> Any:
    """Replaces a function that needs a GPU. In a module that the source imports it does nothing."""
    skip_statement()
    return mock.MagicMock()


@contextlib.contextmanager
def _guard(variables: dict[str, Any], names: tuple[str, ...]) -> Iterator[None]:
    skipped = variables.setdefault(_SKIPPED, set())
    try:
        yield
    except (_NeedsGpu, NameError) as error:
        if isinstance(error, NameError) and error.name not in skipped:
            raise
        skipped.update(names)
        for name in names:
            variables.pop(name, None)


def skipped_names(variables: dict[str, Any]) -> set[str]:
    """Those that are undefined because their statements were skipped."""
    return set(variables.get(_SKIPPED, ())) - variables.keys()


def _bound_names(node: ast.AST) -> Iterator[str]:
    if isinstance(node, _SCOPES):
        yield node.name
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(node, ast.Lambda | ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from _bound_names(child)


def _guarded(statement: ast.stmt) -> ast.stmt:
    is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    if is_text or isinstance(statement, ast.Import | ast.ImportFrom):
        return statement  # a docstring and `from __future__` must stay first
    names = tuple(_bound_names(statement))
    if not isinstance(statement, _SCOPES):
        for owner in (statement, *getattr(statement, "handlers", ())):
            for block in (getattr(owner, name, []) for name in ("body", "orelse", "finalbody")):
                block[:] = map(_guarded, block)
    call = ast.parse(f"{_GUARD}(globals(), {names!r})", mode="eval").body
    for node in ast.walk(call):
        ast.copy_location(node, statement)
    return ast.copy_location(ast.With([ast.withitem(call)], [statement]), statement)


def guard_statements(tree: ast.Module, variables: dict[str, Any]) -> None:
    """Changes a source before it runs with these global variables."""
    variables[_GUARD] = _guard
    tree.body[:] = map(_guarded, tree.body)
