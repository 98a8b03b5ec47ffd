"""Decides whether a build can import a function of the program, and under which name."""

import ast
import glob
import importlib.machinery
import os
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from ..observations import RunSettings

_MAIN = ("__main__", "__mp_main__")  # the latter in a process that multiprocessing has spawned
# Calls that a script may make outside its `if __name__ == "__main__"`, and still be imported.
_HARMLESS_CALLS = (
    "tl.",
    "triton.Config",
    "triton.language.",
    "triton.autotune",
    "triton.heuristics",
    "torch.device",
    "logging.getLogger",
    "range",
    "namedtuple",
)


def module_name(name: str) -> str:
    """For a main script, the name under which it would be imported."""
    module = sys.modules.get(name)
    if name not in _MAIN or module is None:
        return name
    if module.__spec__:
        return module.__spec__.name
    return os.path.splitext(os.path.basename(getattr(module, "__file__", None) or name))[0]


def _is_guard(statement: ast.stmt) -> bool:
    tests = ("__name__ == '__main__'", "'__main__' == __name__")
    is_test = isinstance(statement, ast.If) and ast.unparse(statement.test) in tests
    return is_test and not getattr(statement, "orelse", None)


def _only_defines(statement: ast.stmt) -> bool:
    match statement:
        case ast.Import() | ast.ImportFrom() | ast.FunctionDef() | ast.AsyncFunctionDef():
            return True
        case ast.ClassDef(body=body):
            return all(map(_only_defines, body))
        case ast.Assign() | ast.AnnAssign() | ast.Pass() | ast.Expr(ast.Constant()):
            text = ast.unparse(statement)
            calls = (ast.unparse(n.func) for n in ast.walk(statement) if isinstance(n, ast.Call))
            is_input = "argv" in text or "environ" in text
            return not is_input and all(each.startswith(_HARMLESS_CALLS) for each in calls)
    return False


def _is_safe_to_import(file: str, names: Iterable[str]) -> bool:
    """Whether importing a script runs nothing, and gives `names` the values that they have now."""
    try:
        with open(file, "rb") as script:
            tree = ast.parse(script.read())
    except (OSError, SyntaxError, ValueError):
        return False
    changed = {name for n in ast.walk(tree) if isinstance(n, ast.Global) for name in n.names}
    for node in (node for guard in filter(_is_guard, tree.body) for node in ast.walk(guard)):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            changed.add(node.id)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef | ast.alias):
            changed.add(getattr(node, "asname", None) or node.name)
    return changed.isdisjoint(names) and all(_is_guard(s) or _only_defines(s) for s in tree.body)


def _base_folder(name: str, file: str) -> str | None:
    """The folder on the import path in which `import name` finds the file."""
    stem = os.path.splitext(os.path.abspath(file))[0].removesuffix("/__init__")
    tail = "/" + name.replace(".", "/")
    is_name = all(part.isidentifier() for part in name.split("."))
    return os.path.realpath(stem.removesuffix(tail)) if is_name and stem.endswith(tail) else None


def _is_editable_install(settings: RunSettings, package: str) -> bool:
    finders: list[Any] = [f for f in sys.meta_path if f is not importlib.machinery.PathFinder]
    editable = (f for f in finders if "editable" in str(getattr(f, "__module__", "")))
    return sys.prefix == settings.prefix and any(f.find_spec(package, None) for f in editable)


def import_path(settings: RunSettings, module: ModuleType, names: Iterable[str]) -> str | None:
    """The project's folder from which a build can import the module, or None if it cannot.

    It is "" for the root and for an installed package. `names` are the globals that matter.
    """
    name, file = module_name(module.__name__), getattr(module, "__file__", None)
    package = name.partition(".")[0]
    if not file or not file.endswith(".py") or package in sys.stdlib_module_names:
        return None
    if module.__name__ in _MAIN:
        if not _is_safe_to_import(file, names):
            return None
    elif getattr(module.__spec__, "_initializing", False):  # importing it launches kernels
        return None
    base = _base_folder(name, file)
    has_packages = base and glob.glob("*.dist-info", root_dir=base)
    if base and not has_packages and os.path.commonpath([base, settings.root]) == settings.root:
        return "" if base == settings.root else os.path.relpath(base, settings.root)
    return "" if base in settings.installed or _is_editable_install(settings, package) else None
