"""Finds a Triton function in a source, and binds its parameters. Runs in a worker."""

import contextlib
import importlib.abc
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any
from unittest import mock

import triton
import triton.language as tl

from kernmill_runtime.dtypes import DTYPES, find_dtype

from ...errors import BuildError, suggestion
from ...execute.action import CALL, SOURCE
from ...execute.tracking.modules import ProjectCode
from .actions import TritonKey
from .arguments import Bindings, Constexpr, LaunchArguments, TritonArgument


class _TorchMockFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Existing files import torch for their launch code, which a build never needs."""

    def find_spec(self, fullname: str, path: Any, target: Any = None) -> ModuleSpec | None:
        is_torch = fullname.partition(".")[0] == "torch"
        return ModuleSpec(fullname, self, is_package=True) if is_torch else None

    def create_module(self, spec: ModuleSpec) -> Any:
        return mock.MagicMock(name=spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


@contextlib.contextmanager
def _mock_missing_torch() -> Iterator[None]:
    finder = _TorchMockFinder()
    sys.meta_path.append(finder)  # last, so that a real torch comes first
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        for name in [name for name in sys.modules if name.partition(".")[0] == "torch"]:
            if isinstance(sys.modules[name], mock.MagicMock):
                del sys.modules[name]


def load_source(code: ProjectCode, text: str) -> ModuleType:
    """Loads with a mock driver, since many files query the GPU or launch a kernel at import."""
    with (
        _mock_missing_torch(),
        mock.patch.object(triton.runtime, "driver", mock.MagicMock()),
        mock.patch.object(triton.KernelInterface, "__getitem__", mock.MagicMock()),
    ):
        return code.load(text)


def unwrap(value: Any) -> Any:
    """The jitted function under any `autotune` and `heuristics`, or None if there is none."""
    while isinstance(value, triton.runtime.Autotuner | triton.runtime.Heuristics):
        value = value.fn
    return value if isinstance(value, triton.KernelInterface) else None


def find_function(module: ModuleType, arguments: LaunchArguments) -> str:
    names = [name for name, value in vars(module).items() if unwrap(value) is not None]
    if (entry := arguments.entry) in names:
        return entry
    if not arguments.is_named and len(names) == 1:
        return names[0]
    if not arguments.is_named and names:
        raise BuildError(f"{SOURCE}: choose one of {', '.join(names)} with `entry`")
    wanted = f" named {entry}{suggestion(entry, names)}" if arguments.is_named else ""
    raise BuildError(f"{SOURCE}: there is no @triton.jit function{wanted}")


def triton_type(argument: TritonArgument) -> str:
    if descriptor := argument.descriptor:
        return f"tensordesc<{DTYPES[descriptor['type']].triton}{descriptor['block']}>"
    element = DTYPES[argument.pointee or argument.type].triton
    return f"*{element}" if argument.pointee else element


def constant_values(bindings: Bindings) -> dict[str, Any]:
    return {
        name: tl.str_to_ty(DTYPES[each.dtype].triton, None) if each.dtype else each.value
        for name, each in bindings.constants.items()
    }


def _bind(parameter: Any, argument: TritonArgument | Constexpr) -> TritonArgument | Constexpr:
    if isinstance(argument, Constexpr):
        return argument
    if argument.constant and (parameter.is_constexpr or argument.always_constant):
        return argument.constant
    if parameter.is_constexpr:
        raise BuildError(
            f"{CALL}: the parameter {parameter.name} is a tl.constexpr, but {argument.text} is "
            "known only at the call; make it a tunable, or drop the annotation"
        )
    annotated = find_dtype(parameter.annotation_type or "")
    if annotated and annotated.name != argument.type and argument.type in DTYPES:
        argument = argument._replace(text=f"{annotated.name}({argument.text})", type=annotated.name)
    return argument._replace(parameter=parameter.name, constant=None)


def bind(function: Any, arguments: LaunchArguments, key: TritonKey) -> Bindings:
    """Binds by position as far as `call` goes, and from there by name."""
    in_order = arguments.in_order
    by_name: dict[str, TritonArgument | Constexpr] = {
        **arguments.by_name,
        **{name: Constexpr(value) for name, value in {**key.options, **key.tunables}.items()},
        **{name: Constexpr(dtype=dtype) for name, dtype in key.types.items()},
    }
    if len(in_order) > len(function.params):
        raise BuildError(
            f"{CALL}: `call` has {len(in_order)} arguments, but the function takes "
            f"{len(function.params)}: {', '.join(function.arg_names)}"
        )
    bound = {}
    for position, parameter in enumerate(function.params):
        if position < len(in_order):
            bound[parameter.name] = _bind(parameter, in_order[position])
        elif parameter.name in by_name:
            bound[parameter.name] = _bind(parameter, by_name[parameter.name])
        elif not parameter.has_default:
            raise BuildError(
                f"{CALL}: the function's parameter {parameter.name} is not an argument, size or "
                f"tunable, and `call` does not give it{suggestion(parameter.name, by_name)}"
            )
    passed = [each for each in bound.values() if isinstance(each, TritonArgument)]
    return Bindings(passed, {n: each for n, each in bound.items() if isinstance(each, Constexpr)})
