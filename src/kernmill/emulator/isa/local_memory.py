"""The DS instructions that touch the LDS."""

from collections.abc import Iterator
from typing import Any

from ..access import reader
from ..instruction import Instruction, Step, define, no_op, on_waves
from ..operands import M0, Operand
from ..waves import Waves
from . import atomics
from .transfers import Atomic, Lanes, LocalMemory, Transfer, move


def _parts(instruction: Instruction) -> list[tuple[int, Operand | None, Any]]:
    """For each access: its offset, its result and its data."""
    offset, result = instruction.modifiers["offset"], next(iter(instruction.results), None)
    if not instruction.has("is double"):
        return [(offset, result, instruction.sources)]
    transfer: Transfer = instruction.function
    step = transfer.size * (64 if "st64" in instruction.name else 1)
    return [
        (
            (offset >> 8 * n & 255) * step,
            result and Operand(result.code + n * transfer.size // 4, transfer.type),
            instruction.sources[n : n + 1],
        )
        for n in (0, 1)
    ]


def _build(instruction: Instruction) -> Step:
    parts = _parts(instruction)
    read = reader(next(iter(instruction.address), None) or Operand(M0))

    def step(waves: Waves) -> None:
        lanes = Lanes(waves)
        base = read(waves) if instruction.address else (read(waves) & 0xFFFF) + 4 * waves.lane
        deliveries = [
            move(LocalMemory(lanes, base + offset), instruction.function, result, *data)
            for offset, result, data in parts
        ]
        for deliver in deliveries:
            deliver()

    return step


def _atomics(n: int) -> Iterator[tuple[str, str, Atomic]]:
    unsigned = atomics.OF_UNSIGNED | atomics.EXTREMES | {"rsub": lambda old, other: other - old}
    kinds = {"u": unsigned, "i": atomics.EXTREMES, "b": atomics.OF_BITS, "f": atomics.OF_FLOATS}
    for kind, functions in kinds.items():
        yield from ((name, f"{kind}{n}", Atomic(f"{kind}{n}", f)) for name, f in functions.items())
    yield "mskor", f"b{n}", Atomic(f"b{n}", lambda old, mask, new: old & ~mask | new, 2)
    for t in (f"b{n}", f"f{n}"):
        yield "cmpst", t, Atomic(t, atomics.swap_if_equal, 2)
    for t, function in atomics.OF_PAIRS.items() if n == 32 else ():
        yield "pk_add", t, Atomic("b32", function)


def _define(name: str, transfer: Transfer, *traits: str) -> None:
    signature = f"{transfer.type} =" if "read" in name else f"= {transfer.type}"
    define(name, signature, transfer, _build, *traits)


for n in (32, 64, 96, 128):
    _define(f"ds_read_b{n}", Transfer(n // 8))
    _define(f"ds_write_b{n}", Transfer(n // 8))
for n in (8, 16):
    _define(f"ds_write_b{n}", Transfer(n // 8))
    _define(f"ds_write_b{n}_d16_hi", Transfer(n // 8, half=1))
    for sign in "ui":
        _define(f"ds_read_{sign}{n}", Transfer(n // 8, sign == "i"))
for t in ("u8", "i8", "u16"):
    _define(f"ds_read_{t}_d16", Transfer(int(t[1:]) // 8, t == "i8", 0))
    _define(f"ds_read_{t}_d16_hi", Transfer(int(t[1:]) // 8, t == "i8", 1))
_define("ds_read_addtid_b32", Transfer(4), "has no address")
_define("ds_write_addtid_b32", Transfer(4), "has no address")

for n in (32, 64):
    t, transfer = f"b{n}", Transfer(n // 8)
    define(f"ds_read2_{t} ds_read2st64_{t}", f"b{2 * n} =", transfer, _build, "is double")
    define(f"ds_write2_{t} ds_write2st64_{t}", f"= {t} {t}", transfer, _build, "is double")
    define(f"ds_wrxchg_rtn_{t}", f"{t} = {t}", Atomic(t, atomics.swap), _build)
    for name, suffix, atomic in _atomics(n):
        data = f"{t} " * atomic.operands
        define(f"ds_{name}_{suffix}", f"= {data}", atomic, _build)
        define(f"ds_{name}_rtn_{suffix}", f"{t} = {data}", atomic, _build)
define("ds_nop", "", no_op, on_waves, "has no address")
