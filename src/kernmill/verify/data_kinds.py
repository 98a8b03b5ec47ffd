"""The kinds of input values, and the calls that each kind is tried on.

To add a kind, name it here, list it in `data_requests`, and make its values in data.py (a
distribution) or in patterns.py (a structure).
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from kernmill_runtime.dtypes import DType
from kernmill_runtime.signature import Argument, Signature

from ..model.spec import ALL_INPUTS, DataRule

NORMAL = "normal"
SCALAR_EDGE = "probing"  # normal data, with an unusual scalar
WIDE, LARGE, SMALL, NEGATIVE = "wide", "large", "small", "negative"
POSITIVE, TIED = "positive", "tied"
SPECIAL = "special"  # the NaN and infinities that a config asks for, which are judged strictly

OFFSET, TINY, HALFWAY, SIGNS, SPARSE = "offset", "tiny", "halfway", "sign", "sparse"
ZERO, CONSTANT, PARTLY_ZERO, PARTLY_CONSTANT = "zero", "constant", "partly zero", "partly constant"
ASCENDING, DESCENDING, EQUAL = "ascending", "descending", "equal"
PADDING = "padding"  # each integer is the lowest of its range, as a label of -1 that is ignored
NAN, INFINITE = "NaN", "infinite"
MASKED = "masked "  # followed by the name of the input that has rows of -inf
SEARCHED = "searched"  # stands for the inputs that predicates.py finds

# A reference must accept these. It may reject the others, as a solver rejects a matrix of zeros.
RANDOM_KINDS = (NORMAL, WIDE, LARGE, SMALL, NEGATIVE, POSITIVE, TIED, SPECIAL)

LONG_AXIS = 4099
LONG_RUN = 70_001  # overflows a counter of 16 bits
_VISIBLE_TERMS = 256


class DataRequest(NamedTuple):
    kind: str
    long_size: str | None = None  # this size is long, and the others are then short
    length: int = LONG_AXIS
    sizes: Sequence[int] = (263, 37, 19, 5)  # repeated over the sizes, if none is long
    covers_keywords: bool = False  # whether it runs with each value of each keyword option
    has_unit_scalars: bool = False  # float scalars are 1 where allowed, so products stay exact


def has_special_values(kind: str) -> bool:
    """Whether the kind has the NaN or infinities that are tried by default."""
    return kind in (NAN, INFINITE) or kind.startswith(MASKED)


def takes_special_values(name: str, dtype: DType, rules: Mapping[str, DataRule]) -> bool:
    """Whether the input gets NaN and infinities by default, which it does unless `data` has a rule
    for it. `special: false` is stored as an empty rule."""
    return dtype.is_float and name not in rules and ALL_INPUTS not in rules


def _axes(tensor: Argument) -> list[str]:
    return [size.text for size in tensor.shape or ()]


def _is_narrow(signature: Signature, dtypes: Mapping[str, DType]) -> bool:
    return any(dtypes[t.name].is_float and dtypes[t.name].size < 4 for t in signature.tensors)


def _may_be_summed(signature: Signature, size: str) -> bool:
    return any(size not in _axes(tensor) for tensor in signature.written)


def has_long_narrow_sum(
    signature: Signature, dtypes: Mapping[str, DType], call: Mapping[str, Any]
) -> bool:
    """Whether the call sums so many narrow floats that a missing term is within the tolerance."""
    summed = (size for size in signature.free_sizes if _may_be_summed(signature, size))
    return _is_narrow(signature, dtypes) and any(call[size] > _VISIBLE_TERMS for size in summed)


def has_indices(dtypes: Mapping[str, DType], rules: Mapping[str, DataRule]) -> bool:
    """Whether an input holds integers from a range that the config gives."""
    return any("range" in rules.get(name, {}) and each.is_integer for name, each in dtypes.items())


def data_requests(
    signature: Signature,
    dtypes: Mapping[str, DType],
    rules: Mapping[str, DataRule],
    sizes: Sequence[str],
) -> Iterator[DataRequest]:
    given = [tensor for tensor in signature.tensors if tensor.role != "output"]
    floats = [tensor for tensor in given if dtypes[tensor.name].is_float]
    asked = [SPECIAL] if any("special" in rule for rule in rules.values()) else []
    for kind in (WIDE, LARGE, SMALL, NEGATIVE, TIED, *asked):
        yield DataRequest(kind, covers_keywords=True)
    yield from (DataRequest(POSITIVE, size) for size in sizes)
    if not given:
        return
    summed = [s for s in sizes if _may_be_summed(signature, s)]
    rows = [s for s in sizes if s in summed or any([s] == _axes(t)[-1:] for t in given)]
    counts = any(dtypes[tensor.name].is_integer for tensor in signature.written)
    for kind in (PARTLY_ZERO, PARTLY_CONSTANT, ZERO, CONSTANT, ASCENDING, DESCENDING):
        yield DataRequest(kind)
    if has_indices(dtypes, rules):
        yield DataRequest(PADDING)
    if len(given) > 1:
        yield DataRequest(EQUAL)
    yield DataRequest(SEARCHED, sizes=(67, 37, 19, 5))
    if not all(dtypes[tensor.name].is_float for tensor in signature.tensors):
        yield from (DataRequest(CONSTANT, size, LONG_RUN) for size in rows)
        yield from (DataRequest(ZERO, size, LONG_RUN) for size in summed if counts)
        yield from (DataRequest(SEARCHED, size) for size in rows)
    if floats:
        yield DataRequest(OFFSET)
        yield DataRequest(TINY, covers_keywords=True)
        yield DataRequest(HALFWAY, covers_keywords=True, has_unit_scalars=True)
    if _is_narrow(signature, dtypes):
        yield from (DataRequest(SIGNS, size, has_unit_scalars=True) for size in summed)
        yield from (DataRequest(SPARSE, size) for size in rows)
    free = [t for t in floats if takes_special_values(t.name, dtypes[t.name], rules)]
    if free:
        yield DataRequest(NAN, covers_keywords=True)
    if with_infinity := [tensor for tensor in free if dtypes[tensor.name].has_infinity]:
        yield DataRequest(INFINITE, covers_keywords=True)
    for tensor in (tensor for tensor in with_infinity if tensor.shape):
        last = _axes(tensor)[-1]
        yield DataRequest(MASKED + tensor.name, last if last in sizes else None)
    if floats:  # a long row has blocks whose maxima are equal
        yield from (DataRequest(TIED, size) for size in rows[-1:])
