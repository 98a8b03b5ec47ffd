"""Reads a binary's registers, spills and shared memory, for `show`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import BuildError
from ..util.text import count

Figures = dict[str, str]

# From sm_90 on, a cubin counts the shared memory that the driver keeps for itself in each block.
_RESERVED_SHARED = 1024
_FIRST_TO_RESERVE = 90
_ACCESS_BYTES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16, "256": 32}


def _shared(static: int, dynamic: int | str) -> str:
    """`dynamic` is an expression if the amount depends on the call."""
    if isinstance(dynamic, str):
        return f"{static:,} bytes static, and {dynamic} dynamic"
    return f"{static + dynamic:,} bytes ({static:,} static, {dynamic:,} dynamic)"


def _local_traffic(sass: str, opcode: str) -> int:
    """The bytes that these instructions move, each counted once, as `ptxas -v` counts spills."""
    suffixes = re.findall(rf"(?m)^\s*/\*\w+\*/\s+(?:@\S+\s+)?{opcode}((?:\.\w+)*)\s", sass)
    widths = ([_ACCESS_BYTES.get(word, 0) for word in each.split(".")] for each in suffixes)
    return sum(max(found) or 4 for found in widths)


def nvidia_figures(usage: str, sass: str, symbol: str, target: str, dynamic: int | str) -> Figures:
    line = re.search(rf"Function {re.escape(symbol)}:\s+(REG:.*)", usage)
    if line is None:
        raise BuildError(f"cuobjdump lists no function {symbol}")
    used = {name: int(number) for name, number in re.findall(r"(\w+):(\d+)", line[1])}
    static = used["SHARED"]
    if int(target.removeprefix("sm_").rstrip("af")) >= _FIRST_TO_RESERVE:
        static = max(static - _RESERVED_SHARED, 0)
    stores, loads = (_local_traffic(sass, opcode) for opcode in ("STL", "LDL"))
    spills = f"{stores:,} bytes stored, {loads:,} loaded, in a stack frame of {used['STACK']:,}"
    return {
        "registers": f"{used['REG']} for each thread",
        "spills": spills if stores or loads or used["STACK"] else "none",
        "shared memory": _shared(static, dynamic),
    }


def amd_figures(used: Mapping[str, Any], dynamic: int | str) -> Figures:
    accumulators = f", {used['agprs']} AGPRs" if used["agprs"] else ""
    spills = f"{count(used['spilled'], 'register')}, with {used['stack']:,} bytes of scratch"
    figures = {
        "registers": f"{used['vgprs']} VGPRs{accumulators}, {used['sgprs']} SGPRs",
        "spills": spills if used["spilled"] or used["stack"] else "none",
        "shared memory": _shared(used["shared"], dynamic),
    }
    if "occupancy" in used:
        figures["occupancy"] = f"{count(used['occupancy'], 'wave')} on a SIMD"
    if "instructions_per_mfma" in used:
        product = "MFMA" if used["agprs"] else "FMA or dot instruction"
        figures["main loop"] = f"{used['instructions_per_mfma']} instructions for each {product}"
    return figures


def lds_figures(cycles: Mapping[str, Mapping[str, int]]) -> Figures:
    """The LDS cycles that the emulator counted, over all launches of a verification."""
    figures = {}
    for kind, each in cycles.items():
        conflicts = "no bank conflicts"
        if each["worst"] > 1:
            conflicts = (
                f"{each['conflict_free']:,} without bank conflicts of up to {each['worst']} ways"
            )
        figures[f"LDS {kind}"] = f"{count(each['cycles'], 'cycle')}, {conflicts}"
    return figures


def _x86_use(function: str) -> tuple[set[str], int]:
    has_frame = re.search(r"\bmovq?\s+%rsp,\s*%rbp", function)
    stack = "%r[sb]p" if has_frame else "%rsp"  # without a frame, %rbp is a general register
    stores = re.findall(rf"%[xyz]mm\d+,\s*(?:-?0x[0-9a-f]+)?\({stack}[,)]", function)
    return set(re.findall(r"%[xyz]mm(\d+)", function)), len(stores)


def _arm_use(function: str) -> tuple[set[str], int]:
    operands = "\n".join(re.findall(r"(?m)^\s*[0-9a-f]+:\s+\S+\s+(.*)", function))
    operands = re.sub(r"\b[0-9a-f]+ <.*", "", operands)  # the address d10 is no register
    stack = "(?:sp|x29)" if re.search(r"\bx29, sp\b", function) else "sp"
    stores = re.findall(rf"\b(?:str|stur|stp)\s+[qdsh]\d+,.*\[{stack}\b", function)
    return set(re.findall(r"\b[vqdshb](\d{1,2})\b", operands)), len(stores)


def cpu_figures(functions: Sequence[str], target: str) -> Figures:
    """Counts them in the disassembly, since a CPU binary does not record them."""
    uses = [(_arm_use if target == "aarch64" else _x86_use)(each) for each in functions]
    registers = max((len(named) for named, _ in uses), default=0)
    stores = sum(number for _, number in uses)
    spills = f"{count(stores, 'store')} of a vector register to the stack, to spill it or otherwise"
    return {
        "registers": f"{count(registers, 'vector register')}, in the function that uses most",
        "spills": spills if stores else "none seen: no vector register is stored to the stack",
        "shared memory": "a CPU has none",
    }
