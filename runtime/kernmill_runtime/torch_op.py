"""Registers a kernel as a torch custom op, with shapes inferred from its signature."""

import contextlib
import hashlib
import itertools
import re
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from . import torch_autograd
from .arguments import Matcher
from .arrays.kind import find_gpu
from .catalog import Catalog, VariantGroup
from .cpu import cpu
from .device import Device
from .errors import ArgumentTypeError, ArgumentValueError
from .signature import Argument, Options, layout_option, presence_option

if TYPE_CHECKING:
    from .kernel import Kernel

torch: Any = sys.modules["torch"]


class KernelOp(torch.library.CustomOpDef):  # type: ignore[misc]
    """A kernel's custom op. Copies of a model share it, and unpickling registers it again."""

    kernel: "Kernel"
    chosen_name: str | None
    scalar_positions: dict[str, int]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for name, position in self.scalar_positions.items():
            value = args[position] if position < len(args) else kwargs.get(name)
            # torch would convert it to a number and lose its history. A direct call records it.
            if isinstance(value, torch.Tensor) and _is_tracked(self.kernel.name, value):
                return self.kernel(*args, **kwargs)
        return self._opoverload(*args, **kwargs)

    def __deepcopy__(self, memo: object) -> "KernelOp":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.kernel, self.chosen_name)


_registered: dict[str, KernelOp] = {}  # by name; torch keeps them for as long as the process lives


def _is_tracked(kernel: str, tensor: Any) -> bool:
    """Whether autograd or torch.jit.trace has to know what is computed from it."""
    torch_autograd.refuse_tangents(kernel, [tensor])
    return torch.jit.is_tracing() or bool(torch_autograd.gradient_sources([tensor]))


def _identity(kernel: "Kernel") -> tuple[Any, ...]:
    """Kernels for which this is equal run the same binaries in the same way."""
    return kernel.name, kernel._entry, kernel._resolver.catalog._accepted, kernel._is_counted


def _unpickle(kernel: "Kernel", chosen_name: str | None) -> Any:
    """A worker that is sent a model with each task would otherwise register an op for each."""
    for op in list(_registered.values()):
        if op.chosen_name == chosen_name and _identity(op.kernel) == _identity(kernel):
            return op
    return kernel.torch_op(chosen_name)


def _scalar_type(values: Sequence[Any]) -> str:
    kinds = {type(value) for value in values}
    if kinds == {int, float}:
        return "Scalar"
    if len(kinds) > 1:
        raise ArgumentTypeError(f"torch has no single type for the values {list(values)}")
    return kinds.pop().__name__


def _fits_schema(default: float | None) -> bool:
    """A schema has no infinity, no NaN, and no integer past int64."""
    return default is None or abs(default) < 2**63


def _declare(argument: Argument, catalog: Catalog, may_have_default: bool) -> str:
    if argument.shape is None:
        dtypes = {argument.dtype(variant.types) for variant in catalog.variants}
        samples = [False if d.kind == "bool" else 0.0 if d.is_float else 0 for d in dtypes]
        kind = _scalar_type(samples) if len(set(map(type, samples))) == 1 else "Scalar"
        default = bool(argument.default) if kind == "bool" else argument.default
        kind = "SymInt" if kind == "int" else kind
        if not may_have_default or argument.default is None:
            return f"{kind} {argument.name}"
        if not _fits_schema(argument.default):
            return f"{kind}? {argument.name}=None"
        return f"{kind} {argument.name}={default}"
    if argument.role == "update":
        return f"Tensor({argument.name}!) {argument.name}"
    if not argument.is_optional:
        return f"Tensor {argument.name}"
    return f"Tensor? {argument.name}{'=None' if may_have_default else ''}"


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
    parameters = ", ".join([*reversed(declared), *(["*", *options] if options else [])])
    return f"({parameters}) -> {returned if len(matcher.outputs) == 1 else f'({returned})'}"


def _any_variant_group(
    catalog: Catalog, device: Device, options: Options, dtypes: Mapping[str, str]
) -> VariantGroup:
    """The variant group for any layout, since the layout does not affect the outputs."""
    names = [layout_option(name) for name in catalog.signature.transposable]
    layouts = itertools.product((False, True), repeat=len(names))
    choices = [{**options, **dict(zip(names, each, strict=True))} for each in layouts]
    for chosen in choices:
        with contextlib.suppress(ArgumentTypeError, ArgumentValueError):
            return catalog.variant_group(device, chosen, dtypes)
    return catalog.variant_group(device, choices[0], dtypes)  # raises the error


def _infer(catalog: Catalog, matcher: Matcher, named: dict[str, Any]) -> Any:
    """Sizes and integer scalars may be symbolic here."""
    signature = catalog.signature
    tensors = {a.name: named[a.name] for a in signature.tensors if named.get(a.name) is not None}
    scalars = {a.name: named.get(a.name, a.default) for a in signature.scalars}
    options = {name: named.get(name, values[0]) for name, values in signature.keywords.items()}
    optional = (tensor.name for tensor in signature.tensors if tensor.is_optional)
    options |= {presence_option(name): name in tensors for name in optional}
    place = next((tensor.device for tensor in tensors.values()), torch.device("cpu"))
    dtypes = {name: str(tensor.dtype).removeprefix("torch.") for name, tensor in tensors.items()}
    is_amd = torch.version.hip is not None
    device = find_gpu(place.index or 0, is_amd) if place.type == "cuda" else cpu()
    group = _any_variant_group(catalog, device, options, dtypes)
    held = {a.name: a.dtype(group.types) for a in signature.tensors}
    shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
    made = group.signature.output_shapes(shapes, group.types, scalars)
    outputs = [
        torch.empty(
            made[name],
            dtype=getattr(torch, held[name].held_in),
            device=place,
        )
        for name in matcher.outputs
    ]
    return tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None


def _unused_name(kernel: str) -> str:
    """If a name were reused, torch would send the earlier op's calls to the new kernel."""
    stem, taken = re.sub(r"\W|^(?=\d)", "_", kernel), torch.ops.kernmill
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    return "kernmill::" + next(name for name in names if not hasattr(taken, name))


def _signature_digest(catalog: Catalog) -> str:
    """Covers all that decides an op's schema, and the dtypes and shapes of its outputs."""
    variants = sorted(catalog.variants, key=lambda each: each.entry["order"])
    combinations = dict.fromkeys(repr((each.types, each.options, each.needs)) for each in variants)
    return hashlib.sha256(repr((catalog.signature.to_json(), combinations)).encode()).hexdigest()[
        :16
    ]


def _add_to_cache_key(name: str, digest: str) -> None:
    """torch.compile's caches on disk know an op by its name alone, so the digest joins their key.

    This runs whenever the op is traced, because the setting is per thread and may be overwritten.
    """
    settings = getattr(torch.compiler, "config", None)
    if settings is None or not hasattr(settings, "cache_key_tag"):  # before torch 2.7
        torch._inductor.config.fx_graph_cache = False
        return
    others = [each for each in settings.cache_key_tag.split() if not each.startswith(f"{name}=")]
    settings.cache_key_tag = " ".join(sorted([*others, f"{name}={digest}"]))


def _register_autograd(op: Any, kernel: str, updates: Sequence[int]) -> None:
    """torch's own autograd kernel for a custom op ignores tangents, and tensors that it updates.

    This one takes precedence, and hands over to torch's once the user has registered a gradient.
    `updates` are positions among the arguments.
    """
    overload = op._opoverload
    with_gradient = torch._library.autograd.make_autograd_impl(overload, op)

    def autograd(keys: Any, *args: Any, **kwargs: Any) -> Any:
        tensors = [each for each in args if isinstance(each, torch.Tensor)]
        torch_autograd.refuse_tangents(kernel, tensors)
        if op._backward_fn:
            return with_gradient(keys, *args, **kwargs)
        below = keys & torch._C._after_autograd_keyset
        if not (sources := torch_autograd.gradient_sources(tensors)):
            with torch._C._AutoDispatchBelowAutograd():
                return overload.redispatch(below, *args, **kwargs)
        written = [args[position] for position in updates]
        torch_autograd.check_recordable(kernel, sources, written)
        with torch.no_grad(), torch._C._AutoDispatchBelowAutograd():
            result = overload.redispatch(below, *args, **kwargs)
        torch_autograd.record(kernel, sources, written, result)
        return result

    for device in ("CPU", "CUDA", "Meta"):
        op._lib.impl(op._name, autograd, f"Autograd{device}", with_keyset=True)


def register(kernel: "Kernel", chosen_name: str | None) -> Any:
    name = chosen_name or _unused_name(kernel.name)
    catalog, matcher = kernel._resolver.catalog, kernel._resolver.matcher
    namespace, _, own = str(name).partition("::")
    if not (namespace.isidentifier() and own.isidentifier()):
        raise ArgumentValueError(f"an op is named as `namespace::name`, unlike {name!r}")
    if all(tensor.role == "output" for tensor in catalog.signature.tensors):
        raise ArgumentTypeError("it takes no tensor, so nothing tells torch where it runs")

    def by_name(args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """In a schema, None stands for a default that the schema cannot express."""
        named = dict(zip(matcher.positional, args, strict=False)) | kwargs
        return {key: value for key, value in named.items() if value is not None}

    defaults_fit_schema = all(_fits_schema(scalar.default) for scalar in catalog.signature.scalars)

    def run(*args: Any, **kwargs: Any) -> Any:
        return kernel(*args, **kwargs) if defaults_fit_schema else kernel(**by_name(args, kwargs))

    digest = _signature_digest(catalog)

    def infer(*args: Any, **kwargs: Any) -> Any:
        _add_to_cache_key(name, f"{digest}{'+gradient' if op._backward_fn else ''}")
        return _infer(catalog, matcher, by_name(args, kwargs))

    updates = [a.name for a in catalog.signature.written if a.role == "update"]
    schema = _schema(catalog, matcher)
    op = torch.library.custom_op(name, run, mutates_args=updates, schema=schema)
    op.register_fake(infer)
    _register_autograd(op, kernel.name, [*map(matcher.positional.index, updates)])
    op.__class__, op.kernel, op.chosen_name = KernelOp, kernel, chosen_name
    scalars = (scalar.name for scalar in catalog.signature.scalars)
    op.scalar_positions = {each: matcher.positional.index(each) for each in scalars}
    _registered[name] = op
    return op
