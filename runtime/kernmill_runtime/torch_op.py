"""Registers a kernel as a torch custom op."""

import hashlib
import itertools
import re
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from . import torch_autograd
from .arguments import Matcher
from .arrays.kind import find_gpu
from .catalog import Catalog
from .cpu import cpu
from .errors import ArgumentTypeError, ArgumentValueError, KernmillError
from .inference import infer_outputs
from .signature import Argument

if TYPE_CHECKING:
    from .kernel import Kernel

torch: Any = sys.modules["torch"]

_PLAIN_TYPES = frozenset({torch.Tensor, torch.nn.Parameter, int, float, bool, str, type(None)})
_is_dynamo_compiling = torch.compiler.is_dynamo_compiling
_has_function_mode = torch._C._is_torch_function_mode_enabled
_is_profiling = torch._C._autograd._profiler_enabled


class KernelOp(torch.library.CustomOpDef):  # type: ignore[misc]
    """A kernel's custom op. Copies of a model share it, and unpickling registers it again."""

    kernel: "Kernel"
    chosen_name: str | None
    scalar_positions: tuple[tuple[str, int], ...]
    outputs: frozenset[str]
    is_customized = False  # whether the user has registered something that changes an eager call

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not _is_dynamo_compiling() and self._needs_no_dispatcher(args, kwargs):
            try:
                return self.kernel(*args, **kwargs)
            except (ArgumentTypeError, ArgumentValueError):
                pass  # nothing was written, and torch may handle it, as for meta tensors and vmap
        for name, position in self.scalar_positions:
            value = args[position] if position < len(args) else kwargs.get(name)
            # torch would convert it to a number and lose its history. A direct call records it.
            if isinstance(value, torch.Tensor) and _is_tracked(self.kernel.name, value):
                return self.kernel(*args, **kwargs)
        return self._opoverload(*args, **kwargs)

    def _needs_no_dispatcher(self, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        """Whether a direct call would do the same. torch's dispatcher takes far longer."""
        if self.is_customized or _has_function_mode() or _is_profiling():
            return False
        if self.chosen_name and torch_autograd.is_traced():  # it would record the default op
            return False
        if kwargs:
            args = (*args, *kwargs.values())
        return _PLAIN_TYPES.issuperset(map(type, args)) and self.outputs.isdisjoint(kwargs)

    def register_autograd(self, *args: Any, **kwargs: Any) -> Any:
        self.is_customized = True
        return super().register_autograd(*args, **kwargs)

    def register_autocast(self, *args: Any, **kwargs: Any) -> Any:
        self.is_customized = True
        return super().register_autocast(*args, **kwargs)

    def register_kernel(self, *args: Any, **kwargs: Any) -> Any:
        self.is_customized = True
        return super().register_kernel(*args, **kwargs)

    def __deepcopy__(self, memo: object) -> "KernelOp":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.kernel, self.chosen_name)


_registered: dict[str, KernelOp] = {}  # by name; torch keeps them for as long as the process lives
_whole_call_ops: dict["Kernel", list[list[Any]]] = {}


def _is_tracked(kernel: str, tensor: Any) -> bool:
    """Whether autograd or a tracer has to know what is computed from it."""
    if _is_dynamo_compiling():
        return True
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


def number_type(scalar: Argument, catalog: Catalog) -> str:
    dtypes = {scalar.dtype(variant.types) for variant in catalog.variants}
    kinds = {"bool" if d.kind == "bool" else "float" if d.is_float else "SymInt" for d in dtypes}
    return kinds.pop() if len(kinds) == 1 else "Scalar"


def _declare(argument: Argument, catalog: Catalog, may_have_default: bool) -> str:
    if argument.shape is None:
        kind = number_type(argument, catalog)
        default = bool(argument.default) if kind == "bool" else argument.default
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
    return _with_results([*reversed(declared), *(["*", *options] if options else [])], matcher)


def _with_results(parameters: Sequence[str], matcher: Matcher) -> str:
    results = ", ".join("Tensor" for _ in matcher.outputs)
    return (
        f"({', '.join(parameters)}) -> {results if len(matcher.outputs) == 1 else f'({results})'}"
    )


def _as_result(outputs: Sequence[Any]) -> Any:
    return tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None


def _infer(kernel: "Kernel", named: dict[str, Any]) -> list[Any]:
    """The outputs, for fake arguments. Sizes and integer scalars may be symbolic here."""
    catalog = kernel._resolver.catalog
    signature = catalog.signature
    tensors = {a.name: named[a.name] for a in signature.tensors if a.name in named}
    scalars = {a.name: named.get(a.name, a.default) for a in signature.scalars}
    numbers = {name: each for name, each in scalars.items() if not isinstance(each, torch.Tensor)}
    options = {name: named.get(name, values[0]) for name, values in signature.keywords.items()}
    place = next((tensor.device for tensor in tensors.values()), torch.device("cpu"))
    is_amd = torch.version.hip is not None
    device = find_gpu(place.index or 0, is_amd) if place.type == "cuda" else cpu()
    arrays = {
        name: (str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape))
        for name, tensor in tensors.items()
    }
    try:
        outputs = infer_outputs(catalog, device, arrays, numbers, options)
    except KernmillError as error:
        raise kernel._with_kernel_name(error) from None
    return [
        torch.empty(shape, dtype=getattr(torch, dtype), device=place)
        for dtype, shape in outputs.values()
    ]


def _unused_name(namespace: str, kernel: str) -> str:
    """If a name were reused, torch would send the earlier op's calls to the new kernel."""
    stem, taken = re.sub(r"\W|^(?=\d)", "_", kernel), getattr(torch.ops, namespace)
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    return f"{namespace}::" + next(name for name in names if not hasattr(taken, name))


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


class _PlainKeys(dict[int, bool]):
    """For each dispatch key set, whether nothing but the device's kernel follows autograd."""

    def __missing__(self, bits: int) -> bool:
        key = torch._C.DispatchKey
        below = torch._C.DispatchKeySet.from_raw_repr(bits) & torch._C._after_autograd_keyset
        following = below.remove(key.ADInplaceOrView).remove(key.BackendSelect)
        return self.setdefault(bits, following.highestPriorityTypeId() in (key.CPU, key.CUDA))


_is_plain = _PlainKeys()


def _register_autograd(
    op: Any, kernel: str, run: Callable[..., Any], mutated: Sequence[int]
) -> None:
    """torch's own autograd kernel for a custom op ignores tangents, and tensors that it updates.

    This one takes precedence, and hands over to torch's once the user has registered a gradient.
    `mutated` are positions among the arguments.
    """
    overload = op._opoverload
    with_gradient = torch._library.autograd.make_autograd_impl(overload, op)

    def autograd(keys: Any, *args: Any, **kwargs: Any) -> Any:
        is_replaced = op._backend_fns or (op._backward_fn and torch._C._any_requires_grad(*args))
        if _is_plain[keys.raw_repr()] and not is_replaced:
            return run(*args, **kwargs)  # which does all that follows, without another dispatch
        tensors = [each for each in args if isinstance(each, torch.Tensor)]
        torch_autograd.refuse_tangents(kernel, tensors)
        if op._backward_fn:
            return with_gradient(keys, *args, **kwargs)
        below = keys & torch._C._after_autograd_keyset
        if not (sources := torch_autograd.gradient_sources(tensors)):
            with torch._C._AutoDispatchBelowAutograd():
                return overload.redispatch(below, *args, **kwargs)
        written = [args[position] for position in mutated if args[position] is not None]
        torch_autograd.check_recordable(kernel, sources, written)
        with torch.no_grad(), torch._C._AutoDispatchBelowAutograd():
            result = overload.redispatch(below, *args, **kwargs)
        torch_autograd.record(kernel, sources, written, result)
        return result

    for device in ("CPU", "CUDA", "Meta"):
        op._lib.impl(op._name, autograd, f"Autograd{device}", with_keyset=True)


def _define(
    kernel: "Kernel",
    name: str,
    schema: str,
    run: Callable[..., Any],
    infer: Callable[..., Any],
    tags: Sequence[Any] = (),
) -> KernelOp:
    op = KernelOp(*name.split("::"), schema, run, *([tags] if tags else []))
    op._lib.impl(op._name, run, "CompositeExplicitAutograd")
    digest = _signature_digest(kernel._resolver.catalog)

    def fake(*args: Any, **kwargs: Any) -> Any:
        _add_to_cache_key(name, f"{digest}{'+gradient' if op._backward_fn else ''}")
        return _as_result(infer(*args, **kwargs))

    op.register_fake(fake)
    arguments = op._opoverload._schema.arguments
    mutated = [position for position, each in enumerate(arguments) if each.is_write]
    _register_autograd(op, kernel.name, run, mutated)
    return op


def _without_none(named: dict[str, Any]) -> dict[str, Any]:
    """In a schema, None stands for an argument that is left out."""
    return {name: value for name, value in named.items() if value is not None}


def register(kernel: "Kernel", chosen_name: str | None) -> Any:
    name = chosen_name or _unused_name("kernmill", kernel.name)
    catalog, matcher = kernel._resolver.catalog, kernel._resolver.matcher
    namespace, _, own = str(name).partition("::")
    if not (namespace.isidentifier() and own.isidentifier()):
        raise ArgumentValueError(f"an op is named as `namespace::name`, unlike {name!r}")
    if chosen_name is None:
        whole_call_ops(kernel)  # a saved graph may use any of the ops
    if all(tensor.role == "output" for tensor in catalog.signature.tensors):
        raise ArgumentTypeError("it takes no tensor, so nothing tells torch where it runs")

    def by_name(args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        return _without_none(dict(zip(matcher.positional, args, strict=False)) | kwargs)

    def run(*args: Any, **kwargs: Any) -> Any:
        return kernel(**by_name(args, kwargs))

    def infer(*args: Any, **kwargs: Any) -> Any:
        return _infer(kernel, by_name(args, kwargs))

    scalars = catalog.signature.scalars
    defaults_fit_schema = all(_fits_schema(each.default) for each in scalars)
    schema = _schema(catalog, matcher)
    op = _define(kernel, name, schema, kernel if defaults_fit_schema else run, infer)
    op.kernel, op.chosen_name, op.outputs = kernel, chosen_name, frozenset(matcher.outputs)
    op.scalar_positions = tuple((a.name, matcher.positional.index(a.name)) for a in scalars)
    _registered[name] = op
    return op


def whole_call_ops(kernel: "Kernel") -> list[list[Any]]:
    """The ops that record the direct calls which `torch_op` cannot, by whether a call passes an
    output, and then by whether it passes a scalar as a tensor.

    One op cannot serve all: Inductor fails on an op that may write but gets nothing to write, and
    only calls with scalar tensors must stay out of CUDA graphs.
    """
    if kernel not in _whole_call_ops:
        outputs, scalars = (
            kernel._resolver.matcher.outputs,
            kernel._resolver.catalog.signature.scalars,
        )
        _whole_call_ops[kernel] = [
            [
                _register_whole_call(kernel, a, b)._opoverload
                for b in (False, True)[: 1 + bool(scalars)]
            ]
            for a in (False, True)[: 1 + bool(outputs)]
        ]
    return _whole_call_ops[kernel]


def _copy_aliased_inputs(named: dict[str, Any], written: Sequence[str]) -> dict[str, Any]:
    """Inductor drops a `clone` that only a kernel writes, even if the kernel reads its source."""
    tensors = {name: each for name, each in named.items() if isinstance(each, torch.Tensor)}
    targets = [tensors.pop(name) for name in written if name in tensors]
    return {
        name: tensor.clone()
        for name, tensor in tensors.items()
        if any(torch._C._is_alias_of(tensor, each) for each in targets)
    }


def _register_whole_call(kernel: "Kernel", has_outputs: bool, has_scalar_tensors: bool) -> KernelOp:
    """The op takes the inputs and updates, the outputs, each scalar as a tensor, and the index of
    each option's value. It returns an empty tensor in the place of an output that was passed."""
    catalog, matcher = kernel._resolver.catalog, kernel._resolver.matcher
    signature = catalog.signature
    scalars = [each.name for each in signature.scalars if has_scalar_tensors]
    outputs = matcher.outputs if has_outputs else []
    names = [*matcher.positional, *outputs, *scalars]
    parameters = [
        f"{number_type(each, catalog)}? {each.name}"
        if each.shape is None
        else _declare(each, catalog, may_have_default=False)
        for each in map(signature.arguments.__getitem__, matcher.positional)
    ]
    parameters += [f"Tensor({name}!)? {name}" for name in outputs]
    parameters += [f"Tensor? {name}__tensor" for name in scalars]
    parameters += [f"int {name}" for name in signature.keywords]

    written = [each.name for each in signature.written]

    def by_name(args: Sequence[Any]) -> dict[str, Any]:
        named = {name: each for name, each in zip(names, args, strict=False) if each is not None}
        indices = zip(signature.keywords.items(), args[len(names) :], strict=True)
        return named | {name: values[index] for (name, values), index in indices}

    def without_passed(named: dict[str, Any], outputs: Sequence[Any]) -> list[Any]:
        pairs = zip(matcher.outputs, outputs, strict=False)
        return [each.new_empty(0) if name in named else each for name, each in pairs]

    def run(*args: Any) -> Any:
        named = by_name(args)
        try:
            result = kernel(**named)
        except ArgumentValueError:
            if not (copies := _copy_aliased_inputs(named, written)):
                raise
            result = kernel(**named | copies)
        return _as_result(without_passed(named, result if type(result) is tuple else [result]))

    def infer(*args: Any) -> Any:
        return without_passed(named := by_name(args), _infer(kernel, named))

    # A CUDA graph would keep the values that the scalars had when it was captured.
    tags = (
        [torch.Tag.cudagraph_unsafe] if scalars and hasattr(torch.Tag, "cudagraph_unsafe") else []
    )
    namespace = f"kernmill_call{'_out' if outputs else ''}{'_scalars' if scalars else ''}"
    name = _unused_name(namespace, kernel.name)
    return _define(kernel, name, _with_results(parameters, matcher), run, infer, tags)
