"""Checks a section's vectors of channels, which NCHWc treats as the elements of its operands."""

import math

from .gpus import MAX_ACCESS_BYTES
from .tunables import VECTOR_LAYOUTS, WAVE, Tunables, UnfitError, division_keys, precision_of

_VECTORS = (4, 8, 16, 32)


def vector_c_of(tunables: Tunables) -> int:
    """The channels in an element, which is 1 outside NCHWc. Raises UnfitError."""
    precision, vector_c = tunables["precision"], int(tunables["vector_c"])
    if tunables["tensor_layout"] not in VECTOR_LAYOUTS:
        if precision == "int4":
            raise UnfitError("has int4, which needs an NCHWc layout")
        return 1
    if tunables["direction"] != "fwd":
        raise UnfitError(f"has the direction {tunables['direction']}, and NCHWc has only fwd")
    if division_keys(tunables) == WAVE:
        raise UnfitError("has wave tiles, and NCHWc needs a tiling without MFMA")
    bits = precision_of(tunables).bits
    allowed = [each for each in _VECTORS if each * bits <= 8 * MAX_ACCESS_BYTES]
    if vector_c not in allowed:
        listed = " or ".join(map(str, allowed))
        raise UnfitError(f"has a vector_c of {vector_c}, and {precision} in NCHWc takes {listed}")
    if (depth := tunables["gemm_k_per_block"]) % vector_c:
        raise UnfitError(f"has a gemm_k_per_block of {depth}, which is no multiple of vector_c")
    return vector_c


def thread_lengths_in_vectors(tunables: Tunables, name: str, vector_c: int) -> tuple[int, ...]:
    """The thread lengths of NCHWc in elements. As written, the last also counts the channels."""
    *others, last = tunables[key := f"tensor_{name}_thread_lengths"]
    if last % vector_c:
        raise UnfitError(f"has {last} as the last of {key}, which is no multiple of vector_c")
    rows, inner = others[2] * last // vector_c, last // vector_c
    if name == "a":  # filters are adjacent in memory only in cyxkc, and one load takes few
        vector_bits = precision_of(tunables).bits * vector_c
        is_adjacent = tunables["tensor_layout"] == "nchwc_cyxkc"
        inner = math.gcd(inner, 8 * MAX_ACCESS_BYTES // vector_bits) if is_adjacent else 1
    return *others[:2], rows // inner, inner
