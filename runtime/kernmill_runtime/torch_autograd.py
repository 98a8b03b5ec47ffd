"""Makes differentiating through a kernel an error. torch would take its result for a constant."""

import functools
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from .arrays.torch_layout import TRACING_KEYS
from .errors import NoGradientError

torch: Any = sys.modules["torch"]

_is_included = torch._C._dispatch_tls_is_dispatch_key_included
_is_excluded = torch._C._dispatch_tls_is_dispatch_key_excluded
_AUTOGRAD = torch._C.DispatchKey.AutogradFunctionality


def is_traced() -> bool:
    """Whether a tracer or a dispatch mode is watching this thread's operations."""
    return any(map(_is_included, TRACING_KEYS)) and any(
        _is_included(key) and not _is_excluded(key) for key in TRACING_KEYS
    )


def _no_gradient(kernel: str, how: str) -> NoGradientError:
    return NoGradientError(
        f"{kernel}: this kernel has no gradient, so {how}. Detach its inputs, call it under "
        "torch.no_grad(), or wrap it in a torch.autograd.Function"
    )


def _refuse_backward(gradient: Any, kernel: str) -> Any:
    raise _no_gradient(kernel, "backward cannot pass through it")


@functools.cache
def _refusing_op() -> Any:
    """torch.compile traces the backward pass at the forward call, which has to succeed. So the
    traced graph gets an op that raises only if it runs."""
    name = f"{str(__package__).replace('.', '_')}::no_gradient"  # each wheel has its own runtime
    schema = "(Tensor gradient, str kernel) -> Tensor"
    op = torch.library.custom_op(name, _refuse_backward, mutates_args=(), schema=schema)
    op.register_fake(lambda gradient, kernel: gradient.new_empty(()))
    return op


class KernelWithoutGradient(torch.autograd.Function):  # type: ignore[misc]
    """Records that a kernel has written a tensor, from sources that require gradients."""

    @staticmethod
    def forward(ctx: Any, written: Any, kernel: str, *sources: Any) -> Any:
        ctx.mark_dirty(written)
        ctx.kernel = kernel
        ctx.inputs = [(each.shape, each.dtype, each.device) for each in (written, *sources)]
        return written

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        refused = (_refusing_op() if is_traced() else _refuse_backward)(gradient, ctx.kernel)
        own, *others = (
            refused.to(place, dtype).expand(shape) for shape, dtype, place in ctx.inputs
        )
        return own, None, *others


class CallWithoutGradient(torch.autograd.Function):  # type: ignore[misc]
    """Runs a kernel that allocates all that it writes, on sources that require gradients."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Any, Sequence[Any], dict[str, Any]], *sources: Any) -> Any:
        kernel, args, kwargs = call
        ctx.kernel = kernel.name
        return kernel(*args, **kwargs)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        _refuse_backward(gradients, ctx.kernel)


_KERNEL_NODES = (KernelWithoutGradient._backward_cls, CallWithoutGradient._backward_cls)
# `Function.apply` only adds the handling of torch.func, which takes as long as all the rest.
call_and_record = super(torch.autograd.Function, CallWithoutGradient).apply


def refuse_tangents(kernel: str, tensors: Iterable[Any]) -> None:
    forward_ad = torch.autograd.forward_ad
    if forward_ad._current_level < 0 or _is_excluded(_AUTOGRAD):
        return
    if any(forward_ad.unpack_dual(each).tangent is not None for each in tensors):
        raise _no_gradient(kernel, "forward-mode differentiation cannot pass through it")


def gradient_sources(tensors: Iterable[Any]) -> list[Any]:
    """The tensors that require a gradient, if autograd is recording."""
    if not torch.is_grad_enabled() or _is_excluded(_AUTOGRAD):
        return []
    return [each for each in tensors if each.requires_grad]


def _is_parameter(tensor: Any) -> bool:
    """A leaf that requires a gradient, or a view of one. Neither can be given a history."""
    base = tensor if tensor._base is None else tensor._base
    return bool((tensor.is_leaf and tensor.requires_grad) or (base.is_leaf and base.requires_grad))


def _why_unrecordable(tensor: Any) -> str | None:
    """Describes a tensor to which torch cannot record a write, even by its own operations."""
    if tensor.is_inference():
        return "an inference tensor"
    views = torch._C._autograd
    if tensor._is_view() and views._get_creation_meta(tensor) != views.CreationMeta.DEFAULT:
        return "a view from chunk, split, unbind or a custom Function, or one made under no_grad"
    return None


def _gets_a_history(value: Any) -> bool:
    is_differentiable = isinstance(value, torch.Tensor) and value.is_floating_point()
    return is_differentiable and not _is_parameter(value)


def check_recordable(kernel: str, sources: Sequence[Any], written: Sequence[Any]) -> None:
    """Raises now in the cases where the error cannot be deferred to the backward pass.

    A kernel may update parameters, as an optimizer does, if no other argument requires a gradient.
    """
    if any(map(torch._C._functorch.is_functorch_wrapped_tensor, sources)):
        raise _no_gradient(kernel, "torch.func cannot differentiate it")
    parameters = {id(each) for each in written if _is_parameter(each)}
    if parameters and any(id(each) not in parameters for each in sources):
        raise _no_gradient(kernel, "it cannot write to a leaf from tensors that require gradients")
    for tensor in filter(_gets_a_history, written):
        if reason := _why_unrecordable(tensor):
            raise _no_gradient(kernel, f"while autograd records, it cannot write to {reason}")


def drop_history(output: Any, sources: Sequence[Any]) -> None:
    """Detaches an output that a kernel has overwritten without reading it. Otherwise a buffer that
    is reused in many calls would keep all of their graphs alive."""
    is_from_a_kernel = isinstance(output.grad_fn, _KERNEL_NODES)
    if is_from_a_kernel and not output._is_view() and all(s._base is not output for s in sources):
        output.detach_()


def record(kernel: str, sources: Sequence[Any], written: Sequence[Any], result: Any) -> None:
    """After the launch, gives each written tensor a history whose backward pass raises."""
    if torch._C._are_functorch_transforms_active():  # the sources are from outside the transform
        with torch._functorch.pyfunctorch.temporarily_clear_interpreter_stack():
            return record(kernel, sources, written, result)
    outputs = result if isinstance(result, tuple) else (result,)
    for tensor in {id(each): each for each in (*outputs, *written)}.values():
        if _gets_a_history(tensor):
            others = (each for each in sources if each is not tensor)
            KernelWithoutGradient.apply(tensor, kernel, *others)
    return None
