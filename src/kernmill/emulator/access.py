"""Reads and writes an operand for all waves and lanes, applying its type and modifiers."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .instruction import no_op
from .memory import Array
from .operands import (
    APERTURES,
    EXEC,
    EXECZ,
    FIELDS,
    FLOATS,
    INTEGERS,
    LITERAL,
    NULL,
    SCC,
    V0,
    VCC,
    VCCZ,
    Operand,
    width_of,
)
from .waves import Waves, pack_mask, unpack_mask

Reader = Callable[[Waves], Array]
# Takes the lanes to write, or None for all.
Writer = Callable[[Waves, Any, Array | None], None]

# gfx942's 8-bit floats have one NaN, and neither infinities nor a negative zero.
_OF_ML_DTYPES = {"bf16": "bfloat16", "fp8": "float8_e4m3fnuz", "bf8": "float8_e5m2fnuz"}
_CONSTANTS = INTEGERS | APERTURES | {NULL: 0}
_32 = np.uint64(32)
_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


@functools.cache
def dtype_of(type_name: str) -> np.dtype[Any]:
    if type_name in _OF_ML_DTYPES:
        import ml_dtypes  # slow to import, and most kernels need none of it

        found: np.dtype[Any] = np.dtype(getattr(ml_dtypes, _OF_ML_DTYPES[type_name]))
        return found
    kind = {"b": "u", "v": "u", "x": "f"}.get(type_name[0], type_name[0])
    return np.dtype(f"{kind}{width_of(type_name) // 8}")


def bits_of(values: Array) -> Array:
    return values.view(_UNSIGNED[values.itemsize])


def _constant(operand: Operand) -> int:
    """The bit pattern of an inline constant or a literal, in 32 or 64 bits."""
    code, is_wide = operand.code, operand.words == 2
    if code == LITERAL and is_wide:
        sign = operand.literal >> 31 if operand.type == "i64" else 0
        return operand.literal << 32 if operand.type == "f64" else operand.literal - (sign << 32)
    if code in FLOATS:
        spelled = "f8" if is_wide else "f2" if operand.type.endswith("f16") else "f4"
        return int(bits_of(np.array(FLOATS[code], spelled)))
    return operand.literal if code == LITERAL else _CONSTANTS[code]


def _raw_reader(operand: Operand) -> Reader:
    code, unsigned = operand.code, np.uint64 if operand.words == 2 else np.uint32
    if operand.is_register and operand.words == 1:
        return lambda waves: waves.rows(code, 1)[0]
    if operand.is_register:

        def read_pair(waves: Waves) -> Array:
            rows = waves.rows(code, 2)
            pair: Array = rows[1].astype(np.uint64)
            pair <<= _32
            pair |= rows[0]
            return pair

        return read_pair
    if code == SCC:
        return lambda waves: waves.scc.astype(unsigned)
    if code in (VCCZ, EXECZ):
        pair = VCC if code == VCCZ else EXEC
        return lambda waves: np.array(~waves.rows(pair, waves.lanes // 32).any(axis=0), unsigned)
    value = np.full((1, 1), _constant(operand) % (1 << 32 * operand.words), unsigned)
    return lambda waves: value


def _then(read: Reader, change: Callable[[Array], Array]) -> Reader:
    return lambda waves: change(read(waves))


def reader(operand: Operand) -> Reader:
    """The reader's result broadcasts to [wave, lane], and may be a view of a register."""
    if operand.is_mask and operand.is_register:
        words = operand.words
        return lambda waves: unpack_mask(waves.rows(operand.code, words)[:, :, 0].T)
    if operand.is_mask:
        return _then(_raw_reader(operand), lambda both: unpack_mask(both.view(np.uint32)))
    read, dtype = _raw_reader(operand), dtype_of(operand.type)
    if operand.field != "DWORD":
        low, width = FIELDS[operand.field]
        narrow = f"{'i' if operand.is_extended else 'u'}{width // 8}"
        read = _then(read, lambda x: (x >> low).astype(narrow).astype(np.uint32))
    if dtype.itemsize == 2:
        read = _then(read, lambda x: x.astype(np.uint16))
    sign = np.array(1 << 8 * dtype.itemsize - 1, f"u{dtype.itemsize}")
    if operand.is_absolute:
        read = _then(read, lambda x: x & ~sign)
    if operand.is_negated:
        read = _then(read, lambda x: x ^ sign)
    return read if dtype.kind == "u" else _then(read, lambda x: x.view(dtype))


def put(row: Array, values: Any, lanes: Array | None) -> None:
    if lanes is None:
        row[...] = values
    else:
        np.copyto(row, values, "unsafe", lanes)


def _write_scc(waves: Waves, values: Any, lanes: Array | None) -> None:
    waves.scc[...] = values != 0


def writer(operand: Operand) -> Writer:
    """The writer converts values to the operand's type as NumPy's `astype` does."""
    code, words = operand.code, operand.words
    if code == SCC:
        return _write_scc
    if code == NULL:
        return no_op
    if operand.is_mask:
        write_bits = writer(Operand(code, f"u{32 * words}"))

        def write_mask(waves: Waves, values: Any, lanes: Array | None) -> None:
            write_bits(waves, pack_mask(values & (waves.active if lanes is None else lanes)), None)

        return write_mask
    dtype, (low, width) = dtype_of(operand.type), FIELDS[operand.field]
    narrow = f"{'i' if operand.is_extended else 'u'}{width // 8}"
    outside = np.uint32(~((1 << width) - 1 << low) % (1 << 32))

    def write(waves: Waves, values: Any, lanes: Array | None) -> None:
        rows, lanes = waves.rows(code, words), lanes if code >= V0 else None
        values = bits_of(values.astype(dtype, copy=False))
        if dtype.itemsize == 8:
            put(rows[1], values >> _32, lanes)
        elif width < 32:
            values = values.astype(narrow).astype(np.uint32) << low
            values = values | rows[0] & outside if operand.preserves else values
        put(rows[0], values, lanes)

    return write
