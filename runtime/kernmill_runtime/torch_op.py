"""Registers a kernel as a torch custom op, with shapes inferred from its signature."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from .arguments import Matcher
from .arrays import kind_of
from .catalog import Catalog
from .cpu import cpu
from .errors import ArgumentTypeError, ArgumentValueError
from .signature import Argument, presence_option, type_names


def _scalar_type(values: Sequence[Any]) -> str:
    kinds = {type(value) for value in values}
    if kinds == {int, float}:
        return "Scalar"
    if len(kinds) > 1:
        raise ArgumentTypeError(f"torch has no one type for the values {list(values)}")
    return kinds.pop().__name__


def _declare(argument: Argument, catalog: Catalog, may_have_default: bool) -> str:
    if argument.shape is None:
        dtypes = {argument.dtype(variant.types) for variant in catalog.variants}
        samples = [False if d.kind == "bool" else 0.0 if d.is_float else 0 for d in dtypes]
        kind = _scalar_type(samples) if len(set(map(type, samples))) == 1 else "Scalar"
        default = bool(argument.default) if kind == "bool" else argument.default
        declared = f"{'SymInt' if kind == 'int' else kind} {argument.name}"
        return declared + f"={default}" * (may_have_default and argument.default is not None)
    if argument.role == "update":
        return f"Tensor({argument.name}!) {argument.name}"
    optional = argument.is_optional
    return f"Tensor{'?' * optional} {argument.name}{'=None' * (optional and may_have_default)}"


def _schema(catalog: Catalog, matcher: Matcher) -> str:
    signature = catalog.signature
    taken = [signature.arguments[name] for name in matcher.positional]
    declared, may_have_default = [], True
    for argument in reversed(taken):  # only the last ones can be left out
        may_have_default &= argument.is_optional or argument.default is not None
        declared.append(_declare(argument, catalog, may_have_default))
    options = [
        f"{_scalar_type(values)} {name}={values[0]!r}"
        for name, values in signature.keywords.items()
    ]
    returned = ", ".join("Tensor" for _ in matcher.outputs)
    parameters = ", ".join([*reversed(declared), *["*"] * bool(options), *options])
    return f"({parameters}) -> {returned if len(matcher.outputs) == 1 else f'({returned})'}"


def _infer(torch: Any, catalog: Catalog, matcher: Matcher, named: dict[str, Any]) -> Any:
    """Sizes and integer scalars may be symbolic here."""
    signature = catalog.signature
    tensors = {a.name: named[a.name] for a in signature.tensors if named.get(a.name) is not None}
    scalars = {a.name: named.get(a.name, a.default) for a in signature.scalars}
    options = {name: named.get(name, values[0]) for name, values in signature.keywords.items()}
    optional = (tensor.name for tensor in signature.tensors if tensor.is_optional)
    options |= {presence_option(name): name in tensors for name in optional}
    place = next((tensor.device for tensor in tensors.values()), torch.device("cpu"))
    dtypes = {name: str(tensor.dtype).removeprefix("torch.") for name, tensor in tensors.items()}
    if place.type == "cuda":
        from .cuda import gpu
    device = gpu(place.index or 0) if place.type == "cuda" else cpu()
    shelf = catalog.shelf(device, options, dtypes)
    held = {a.name: a.dtype(shelf.types) for a in signature.tensors}
    shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
    packed = [name for name in shapes if held[name].is_packed]
    scope = shelf.signature.bind(shapes, type_names(shelf.types) | scalars, packed)
    outputs = [
        torch.empty(
            held[name].held_shape(scope[name].shape),
            dtype=getattr(torch, held[name].held_in),
            device=place,
        )
        for name in matcher.outputs
    ]
    return tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None


def register(name: str, kernel: Callable[..., Any], catalog: Catalog, matcher: Matcher) -> Any:
    torch = sys.modules.get("torch")
    if torch is None:
        raise ArgumentTypeError("import torch first; the runtime never imports it")
    namespace, _, operator = name.partition("::")
    if not (namespace.isidentifier() and operator.isidentifier()):
        raise ArgumentValueError(f"an op is named as `namespace::name`, unlike {name!r}")
    if all(tensor.role == "output" for tensor in catalog.signature.tensors):
        raise ArgumentTypeError("it takes no tensor, so nothing tells torch where it runs")
    kind_of(torch.empty(0))  # so that nothing is imported under a tracer

    def run(*args: Any, **kwargs: Any) -> Any:
        return kernel(*args, **kwargs)

    def infer(*args: Any, **kwargs: Any) -> Any:
        named = dict(zip(matcher.positional, args, strict=False)) | kwargs
        return _infer(torch, catalog, matcher, named)

    updates = [a.name for a in catalog.signature.written if a.role == "update"]
    schema = _schema(catalog, matcher)
    op = torch.library.custom_op(name, run, mutates_args=updates, schema=schema)
    op.register_fake(infer)
    return op
