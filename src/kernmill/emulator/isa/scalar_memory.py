"""Loads into scalar registers."""

import numpy as np

from ..access import reader, writer
from ..errors import KernelFaultError
from ..instruction import Instruction, define, no_op, on_waves
from ..memory import Array, BadAccessError
from ..waves import Waves


def _load_words(waves: Waves, addresses: Array, count: int, chosen: Array) -> Array:
    """Loads `count` words for each chosen wave. The other waves get zeros."""
    words = np.zeros((len(waves), count), np.uint32)
    for address in np.unique(addresses[chosen]):
        asking = chosen & (addresses == address)
        try:
            loaded = waves.batch.memory.load_padded(int(address) % (1 << 64) & ~3, 4 * count)
        except BadAccessError as error:
            raise KernelFaultError(str(error), int(asking.argmax())) from None
        words[asking] = loaded.view(np.uint32)
    return words


def _load(waves: Waves, instruction: Instruction) -> None:
    (result,), (base, index) = instruction.results, instruction.address
    assert base
    offsets = np.full(len(waves), instruction.modifiers["offset"])
    if index:
        offsets += reader(index)(waves)[:, 0]
    low, high, *resource = waves.rows(base.code, base.words)[:, :, 0].astype(np.int64)
    if not resource:
        everywhere = np.ones(len(waves), bool)
        words = _load_words(waves, (low | high << 32) + offsets, result.words, everywhere)
    else:
        size = np.maximum(high >> 16 & 0x3FFF, 1) * resource[0]
        start, places = (low | (high & 0xFFFF) << 32) + offsets, range(0, 4 * result.words, 4)
        words = np.hstack([_load_words(waves, start + n, 1, offsets + n < size) for n in places])
    waves.rows(result.code, result.words)[:, :, 0] = words.T


def _read_clock(waves: Waves, instruction: Instruction) -> None:
    writer(instruction.results[0])(waves, np.full((1, 1), waves.steps), None)


for count in (1, 2, 4, 8, 16):
    suffix = f"x{count}" if count > 1 else ""
    define(f"s_load_dword{suffix} s_buffer_load_dword{suffix}", f"b{32 * count} =", _load, on_waves)
define("s_memtime s_memrealtime", "u64 =", _read_clock, on_waves)
define("s_dcache_inv s_dcache_wb s_dcache_inv_vol s_dcache_wb_vol s_gl1_inv", "", no_op, on_waves)
