"""The `Kernel` object that applications call."""

import functools
import operator
import sys
import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from .call import Call, Resolver
from .catalog import Catalog
from .debug import debug_level
from .dispatch import list_rejections
from .dynamo import LazyAttributes, is_dynamo_tracing
from .errors import (
    ArgumentTypeError,
    ArgumentValueError,
    BundleError,
    DeviceError,
    ExpressionError,
    KernmillError,
    NotBuiltError,
)
from .forks import cached_property, import_module
from .native import extension
from .routes import Routes
from .signature import Signature
from .variant import EVIDENCE, LoadedVariant

if TYPE_CHECKING:
    import inspect

    from .monitoring import CallMonitor, Counters


class Explanation(NamedTuple):
    variant: str | None  # None where the outputs are empty and nothing would run
    evidence: str | None
    refused: Mapping[str, str]  # the variants that come first, and why each was skipped
    copied: tuple[str, ...]  # arguments that would go through a contiguous, aligned copy
    tuned_on: str | None = None  # the device whose timings decide the order
    path: tuple[str, ...] = ()  # the branches that the call takes in that device's tree
    is_ptx: bool = False
    transposed: tuple[str, ...] = ()  # inputs that it would get with their last two axes swapped
    why_copied: str | None = None  # why no variant takes the strided arguments as they lie

    def __str__(self) -> str:
        if self.variant is None:
            return "nothing would run: the outputs are empty"
        form = " from its PTX" if self.is_ptx else ""
        lines = [f"{self.variant} would run{form} (evidence: {self.evidence})"]
        if self.tuned_on:
            branches = ", then ".join(self.path) or "one order serves every size"
            lines.append(f"as tuned on {self.tuned_on}: {branches}")
        if self.refused:
            lines += ["passed over:", list_rejections(self.refused)]
        if self.transposed:
            lines.append(f"passed in transposed form: {', '.join(self.transposed)}")
        if self.copied:
            lines.append(f"copied, since not contiguous or not aligned: {', '.join(self.copied)}")
        if self.why_copied:
            lines.append(f"without a copy, {self.why_copied}")
        return "\n".join(lines)


class _PythonDispatcher:
    """The base class without the C extension. The extension's calls `_call` if it declines."""

    def _call(self, /, *args: Any, **kwargs: Any) -> Any: ...

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)


if TYPE_CHECKING:
    _Base = _PythonDispatcher
else:
    _Base = extension.Dispatcher if extension else _PythonDispatcher


class _LazyDocstring:
    """A descriptor that writes a kernel's docstring on demand, since few programs read it."""

    def __init__(self, class_docstring: str) -> None:
        self._class_docstring = class_docstring

    def __get__(self, kernel: "Kernel | None", owner: type) -> str:
        from .docstrings import docstring

        if kernel is None:
            return self._class_docstring
        catalog = kernel._resolver.catalog
        description = kernel._entry.get("description")
        return docstring(kernel.name, description, catalog.signature, catalog.variants)


class Kernel(_Base):
    __doc__ = _LazyDocstring(
        "Call it with inputs, then updates, by position or name; outputs and options go by name."
    )

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        return super().__new__(_FAST_KERNEL if cls is Kernel else cls)

    def __init__(
        self,
        name: str,
        signature: Signature,
        variants: Sequence[LoadedVariant],
        entry: Mapping[str, Any] | None = None,
        require: str = EVIDENCE[0],
        counters: bool = False,
        bundle: object = None,
    ) -> None:
        """`bundle` is an object that unpickles as the kernel's library."""
        self._bundle = bundle
        self.name = self.__name__ = self.__qualname__ = name
        self._entry = entry or {}
        tables = self._entry.get("dispatch", ())
        self._resolver = Resolver(Catalog(signature, variants, tables, require))
        self._takes_lists = bool(signature.lists)
        self._is_counted, level = counters, debug_level()
        self._monitor: CallMonitor | None = None
        if counters or level:
            monitoring = import_module(".monitoring", __package__)
            self._monitor = monitoring.CallMonitor(name, self._entry.get("flops"), level)
        self._torch_ops: dict[str | None, Any] = {}
        self._torch = LazyAttributes(functools.partial(_for_torch, weakref.ref(self)))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Dynamo traces this function. Other calls skip it if the extension is in use."""
        if not is_dynamo_tracing():
            return _Base.__call__(self, *args, **kwargs)
        if self._takes_lists:
            return self._call(*args, **kwargs)
        return self._torch.recorder.call_from_dynamo(self, args, kwargs)

    def __repr__(self) -> str:
        arguments, matcher = self._resolver.catalog.signature.arguments, self._resolver.matcher
        taken = ", ".join(f"{name}: {arguments[name].declaration}" for name in matcher.positional)
        made = ", ".join(f"{name}: {arguments[name].declaration}" for name in matcher.outputs)
        return f"<kernel {self.name}({taken}) -> ({made})>"

    @property
    def origins(self) -> list[dict[str, Any]]:
        """For each implementation and target: the tools that built it, and its evidence."""
        evidence: dict[tuple[str, str], dict[str, int]] = {}
        for each in self._entry.get("variants", ()):
            counts = evidence.setdefault((each["implementation"], each["target"]), {})
            name = each["binary"]["evidence"]
            counts[name] = counts.get(name, 0) + 1
        return [
            {**each, "evidence": evidence[key]}
            for each in self._entry.get("origins", ())
            if (key := (each["implementation"], each["target"])) in evidence
        ]

    # Makes `help()` treat the kernel as a function. It is never bound to an instance. If this were
    # a Python function, Dynamo in torch 2.11 would look for an object's kernel in its class.
    if not TYPE_CHECKING:
        __get__ = (lambda kernel, instance, owner=None: kernel).__call__

    def __deepcopy__(self, memo: object) -> Self:
        """Like a function, it is shared by the copies of a model that holds it."""
        return self

    def __copy__(self) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (self._bundle, self.name)

    @cached_property
    def __signature__(self) -> "inspect.Signature":
        from .docstrings import python_signature

        return python_signature(self._resolver.catalog.signature)

    @cached_property
    def _routes(self) -> Routes | None:
        """Configures the extension. None if it cannot be used."""
        if not extension or self._monitor or self._takes_lists:
            return None
        routes = Routes(self.name, self._entry, self._resolver)
        routes.configure(self)
        return routes

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_tracing():
            # Causes a graph break around the call. Otherwise Dynamo would trace the runtime's own
            # code.
            return sys.modules["torch"].compiler.disable(self._route)(args, kwargs)
        return self._route(args, kwargs)

    def _route(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if self._takes_lists:  # such a call is no op of any framework
            return self._run(args, kwargs)
        if tensor := getattr(sys.modules.get("torch"), "Tensor", None):
            for value in (*args, *kwargs.values()):
                if isinstance(value, tensor):
                    return _torch_calls().call(self, args, kwargs)
        if "jax" in sys.modules and any(map(_runs_in_xla, map(type, (*args, *kwargs.values())))):
            return self._jax_caller(args, kwargs)
        return self._run(args, kwargs)

    @cached_property
    def _jax_caller(self) -> Any:
        return import_module(".jax_calls", __package__).JaxCaller(self)

    def _by_name(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        try:
            return self._resolver.matcher.by_name(args, kwargs)
        except KernmillError as error:
            raise self._with_kernel_name(error) from None

    def _run(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if (
            self._routes
            and (result := self._routes.try_call(self, args, kwargs)) is not NotImplemented
        ):
            return result
        call = self._check(args, kwargs)
        try:
            return self._monitor.run(call) if self._monitor else call.run()
        except (KernmillError, MemoryError) as error:
            raise self._with_kernel_name(error) from None

    def _check(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Call:
        try:
            return self._resolver.call_type(self._resolver, args, kwargs)
        except KernmillError as error:
            raise self._with_kernel_name(error) from None
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            if not _is_from_manifest(error):
                raise
            raise BundleError(
                f"the manifest's entry for {self.name} is damaged: {error!r}"
            ) from None

    def _with_kernel_name(self, error: Exception) -> KernmillError:
        is_public = isinstance(error, KernmillError)
        is_public &= not isinstance(error, ExpressionError | NotBuiltError)
        kind: Any = type(error) if is_public else ArgumentValueError
        kind = DeviceError if issubclass(kind, DeviceError) else kind
        named: KernmillError = kind(f"{self.name}: {str(error).removeprefix(f'{self.name}: ')}")
        return named

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """Says which variant this call would run, and why. Nothing is launched."""
        call = self._check(args, kwargs)
        plan, path, *_ = call.choice
        if plan is None:
            return Explanation(None, None, {}, ())
        table = call.binding.group.table
        kept = {name: view.address for name, view in call.views.items() if name not in call.copied}
        why = (
            call.binding.rejections(kept),
            tuple(call.copied),
            table["device"] if table else None,
            tuple(path),
        )
        layouts = call.transposed, call.why_copied if call.copied else None
        return Explanation(plan.variant.id, plan.evidence, *why, plan.is_ptx, *layouts)

    def counters(self, reset: bool = False) -> "Counters":
        """The totals since loading, or since the last reset. Waits for launches on a GPU."""
        if not (self._is_counted and self._monitor):
            raise ArgumentValueError(f"{self.name}: load the bundle with counters=True")
        return self._monitor.read(reset)

    def torch_op(self, name: str | None = None) -> Any:
        """This kernel as a custom op, to which a gradient can be added. It has none at first."""
        if name not in self._torch_ops:
            try:
                if "torch" not in sys.modules:
                    raise ArgumentTypeError("import torch first; the runtime never imports it")
                if self._takes_lists:
                    raise ArgumentTypeError("a kernel that takes lists cannot be a custom op")
                from .torch_op import register

                self._torch_ops[name] = register(self, name)
            except KernmillError as error:
                raise self._with_kernel_name(error) from None
        return self._torch_ops[name]


@functools.cache
def _torch_calls() -> Any:
    return import_module(".torch_calls", __package__)


@functools.lru_cache(maxsize=256)
def _runs_in_xla(argument_type: type) -> bool:
    """Whether it is an array, a tracer or an output's description, of a JAX that is new enough."""
    jax = sys.modules["jax"]
    is_from_jax = issubclass(argument_type, (jax.Array, jax.core.Tracer, jax.ShapeDtypeStruct))
    return is_from_jax and bool(jax.__version_info__ >= (0, 10))


def _for_torch(kernel: "weakref.ref[Kernel]", attribute: str) -> Any:
    if attribute != "recorder":
        raise AttributeError(attribute)
    return import_module(".torch_tracing", __package__).Recorder(kernel())


def _is_from_manifest(error: Exception) -> bool:
    """Manifest entries are read lazily, so a damaged one may first raise during dispatch."""
    import traceback

    modules = {frame.f_globals["__name__"] for frame, _ in traceback.walk_tb(error.__traceback__)}
    return f"{__package__}.dispatch" in modules or f"{__package__}.catalog" in modules


# A class that defines `__call__` in Python loses the fast calling convention of its base. This
# subclass has it again.
_FAST_KERNEL: Any = Kernel
if extension:
    _FAST_KERNEL = extension.with_vectorcall(Kernel)
    _FAST_KERNEL.__doc__ = vars(Kernel)["__doc__"]
