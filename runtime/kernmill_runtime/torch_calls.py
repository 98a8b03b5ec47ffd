"""Makes direct calls with torch tensors visible to autograd and tracers. Calls that neither needs
to see are replayed by the C extension, after the checks in native/torch.h."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from . import torch_autograd
from .errors import ArgumentTypeError, ArgumentValueError, KernmillError

if TYPE_CHECKING:
    from .kernel import Kernel

torch: Any = sys.modules["torch"]


def _call_through_the_op(kernel: "Kernel", named: dict[str, Any]) -> Any:
    """A tracer records the kernel's custom op, and then a copy into each output that was passed."""
    signature, names = kernel._resolver.catalog.signature, kernel._resolver.matcher.outputs
    named = {name: value for name, value in named.items() if value is not None}
    for name, value in named.items():
        is_tensor = name in signature.arguments and signature.arguments[name].shape is not None
        if is_tensor != isinstance(value, torch.Tensor):
            wanted = "a torch tensor" if is_tensor else "a Python value, or the trace would fix it"
            raise ArgumentTypeError(f"{kernel.name}: under a tracer, {name} must be {wanted}")
    passed = [named.pop(name, None) for name in names]
    try:
        result = kernel.torch_op()(**named)
    except KernmillError as error:
        raise kernel._with_kernel_name(error) from None
    outputs = list(result) if len(names) > 1 else [result] if names else []
    for position, (name, target) in enumerate(zip(names, passed, strict=True)):
        if target is not None:
            made = outputs[position]
            is_alike = (target.dtype, target.device) == (made.dtype, made.device)
            if not is_alike or not target.is_same_size(made):
                raise ArgumentValueError(
                    f"{kernel.name}: {name} must be {made.dtype} of shape {tuple(made.shape)} "
                    f"on {made.device}"
                )
            outputs[position] = target.copy_(made)
    return tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None


def call(kernel: "Kernel", args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    tensors = [each for each in (*args, *kwargs.values()) if isinstance(each, torch.Tensor)]
    if torch_autograd.is_traced():
        return _call_through_the_op(kernel, kernel._by_name(args, kwargs))
    torch_autograd.refuse_tangents(kernel.name, tensors)
    if not (sources := torch_autograd.gradient_sources(tensors)):
        return kernel._run(args, kwargs)
    named = kernel._by_name(args, kwargs)
    passed = (named.get(each.name) for each in kernel._resolver.catalog.signature.written)
    written = [each for each in passed if isinstance(each, torch.Tensor)]
    torch_autograd.check_recordable(kernel.name, sources, written)
    torch._C._set_grad_enabled(False)  # as torch.no_grad does, in a tenth of its time
    try:
        result = kernel(*args, **kwargs)
    finally:
        torch._C._set_grad_enabled(True)
    for name in kernel._resolver.matcher.outputs:
        output = named.get(name)
        if sum(each is output for each in sources) == 1:  # and so it is not also an input
            torch_autograd.drop_history(output, sources)
    torch_autograd.record(kernel.name, sources, written, result)
    return result
