"""Makes direct calls with torch tensors visible to autograd and tracers. Calls that neither needs
to see are served by the C extension, after the checks in native/torch.h."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from . import torch_autograd
from .errors import KernmillError

if TYPE_CHECKING:
    from .kernel import Kernel

torch: Any = sys.modules["torch"]


def _writes_only_new_tensors(kernel: "Kernel", kwargs: dict[str, Any]) -> bool:
    for each in kernel._resolver.catalog.signature.written:
        if each.role != "output" or each.name in kwargs:
            return False
    return True


def call(kernel: "Kernel", args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    tensors = [each for each in (*args, *kwargs.values()) if isinstance(each, torch.Tensor)]
    if torch_autograd.is_traced():
        try:
            return kernel._torch.recorder.record(kernel._by_name(args, kwargs))
        except KernmillError as error:
            raise kernel._with_kernel_name(error) from None
    torch_autograd.refuse_tangents(kernel.name, tensors)
    if not (sources := torch_autograd.gradient_sources(tensors)):
        return kernel._run(args, kwargs)
    if _writes_only_new_tensors(kernel, kwargs) and not torch._C._are_functorch_transforms_active():
        return torch_autograd.call_and_record((kernel, args, kwargs), *sources)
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
