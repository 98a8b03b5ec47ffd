import triton
import triton.language as tl


@triton.jit
def activate(x, activation):
    """`activation` is an index into the configs' option: none, relu, gelu, gelu_tanh."""
    if activation == 1:
        x = tl.where(x < 0, 0.0, x)
    elif activation == 2:
        x = 0.5 * x * (1 + tl.erf(0.7071067812 * x))
    elif activation == 3:
        x = x / (1 + tl.exp(-1.5957691216 * x * (1 + 0.044715 * x * x)))
    return x
