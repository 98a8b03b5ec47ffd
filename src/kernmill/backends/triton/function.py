"""Finds a Triton function in a source, and binds its parameters. Runs in a worker."""

import contextlib
import importlib.abc
import sys
from collections.abc import Iterator, Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any
from unittest import mock

import triton
import triton.language as tl

from kernmill_runtime.dtypes import DTYPES, find_dtype

from ...errors import BuildError, suggestion
from ...execute.action import SOURCE
from ...execute.tracking.modules import ProjectCode

Binding = dict[str, Any]  # a parameter's name, and an offer or a constant for it


class _AbsentTorch(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Existing files import torch for their launch code, which a build never needs."""

    def find_spec(self, fullname: str, path: Any, target: Any = None) -> ModuleSpec | None:
        is_torch = fullname.partition(".")[0] == "torch"
        return ModuleSpec(fullname, self, is_package=True) if is_torch else None

    def create_module(self, spec: ModuleSpec) -> Any:
        return mock.MagicMock(name=spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


@contextlib.contextmanager
def _as_if_torch_were_there() -> Iterator[None]:
    finder = _AbsentTorch()
    sys.meta_path.append(finder)  # last, so that a real torch comes first
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        for name in [name for name in sys.modules if name.partition(".")[0] == "torch"]:
            if isinstance(sys.modules[name], mock.MagicMock):
                del sys.modules[name]


def load_source(code: ProjectCode, text: str) -> ModuleType:
    """Many files also ask for the current GPU, or launch something, as they load."""
    with (
        _as_if_torch_were_there(),
        mock.patch.object(triton.runtime, "driver", mock.MagicMock()),
        mock.patch.object(triton.KernelInterface, "__getitem__", mock.MagicMock()),
    ):
        return code.load(text)


def unwrap(value: Any) -> Any:
    """The jitted function under any `autotune` and `heuristics`, or None if there is none."""
    while isinstance(value, triton.runtime.Autotuner | triton.runtime.Heuristics):
        value = value.fn
    return value if isinstance(value, triton.KernelInterface) else None


def find_function(module: ModuleType, entry: str | None, default: str) -> str:
    names = [name for name, value in vars(module).items() if unwrap(value) is not None]
    if (entry or default) in names:
        return entry or default
    if entry is None and len(names) == 1:
        return names[0]
    if entry is None and names:
        raise BuildError(f"{SOURCE}: choose one of {', '.join(names)} with `entry`")
    wanted = f" named {entry}{suggestion(entry, names)}" if entry else ""
    raise BuildError(f"{SOURCE}: there is no @triton.jit function{wanted}")


def triton_dtype(name: str) -> Any:
    return tl.str_to_ty(DTYPES[name].triton, None)


def triton_type(binding: Binding) -> str:
    if descriptor := binding.get("descriptor"):
        return f"tensordesc<{DTYPES[descriptor['type']].triton}{descriptor['block']}>"
    if "pointee" in binding:
        return f"*{DTYPES[binding['pointee']].triton}"
    return DTYPES[binding["type"]].triton


def constant(binding: Binding) -> Any:
    return triton_dtype(binding["dtype"]) if "dtype" in binding else binding["value"]


def _bind(parameter: Any, offer: Mapping[str, Any], place: str) -> Binding:
    name = parameter.name
    is_known = "value" in offer or "dtype" in offer
    if parameter.is_constexpr and not is_known:
        raise BuildError(
            f"{place}: the parameter {name} is a tl.constexpr, but {offer['text']} is known only "
            "at the call; make it a tunable, or drop the annotation"
        )
    if is_known and (parameter.is_constexpr or offer.get("always_constant")):
        return {"name": name} | {key: offer[key] for key in ("value", "dtype") if key in offer}
    binding = {"name": name} | {key: offer[key] for key in offer if key != "value"}
    annotated = find_dtype(parameter.annotation_type or "")
    if annotated and annotated.name != offer["type"] and offer["type"] in DTYPES:
        binding |= {"text": f"{annotated.name}({offer['text']})", "type": annotated.name}
    return binding


def bind(
    function: Any, offers: Mapping[str, Any], parts: Mapping[str, Any], place: str
) -> list[Binding]:
    """By position as far as `call` goes, and from there by name."""
    in_order = offers["in order"] or []
    by_name = dict(offers["by name"])
    choices = parts["options"] | parts["tunables"]
    by_name |= {k: {"value": v, "always_constant": True} for k, v in choices.items()}
    by_name |= {k: {"dtype": v, "always_constant": True} for k, v in parts["types"].items()}
    if len(in_order) > len(function.params):
        raise BuildError(
            f"{place}: `call` has {len(in_order)} arguments, but the function takes "
            f"{len(function.params)}: {', '.join(function.arg_names)}"
        )
    bindings = []
    for position, parameter in enumerate(function.params):
        if position < len(in_order):
            bindings.append(_bind(parameter, in_order[position], place))
        elif parameter.name in by_name:
            bindings.append(_bind(parameter, by_name[parameter.name], place))
        elif parameter.has_default:
            bindings.append({"name": parameter.name, "default": True})
        else:
            raise BuildError(
                f"{place}: the function's parameter {parameter.name} is no argument, size or "
                f"tunable, and `call` does not give it{suggestion(parameter.name, by_name)}"
            )
    return bindings
