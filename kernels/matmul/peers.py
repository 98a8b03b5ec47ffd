import torch

from common.torch_epilogue import activate


def with_torch(a, b, bias, activation):
    if a.dtype == torch.int8:
        product = torch._int_mm(a, b)
    elif a.dtype == torch.float8_e4m3fn:
        one = torch.ones((), device=a.device)
        product = torch._scaled_mm(a, b, one, one, out_dtype=torch.bfloat16)
    elif bias is not None and a.ndim == b.ndim == 2:
        return activate(torch.addmm(bias, a, b), activation)
    else:
        product = a @ b
    return activate(product if bias is None else product + bias, activation)
