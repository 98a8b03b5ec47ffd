"""Reads a compiled function's properties from PTX and ptxas, and checks them against the config."""

import itertools
import math
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from kernmill_runtime.device import PARAMETER_BYTES
from kernmill_runtime.dtypes import DTYPES

from ...errors import BuildError
from ...execute.action import CALL
from ...model.composites import Composite, by_argument
from ...util.text import count
from .ptx import names_reached

_DESCRIPTOR_ADVICE = "declare a descriptor as `const __grid_constant__ CUtensorMap`"
_CASTS = {("int64", 4): "int32", ("float64", 4): "float32"}
_DYNAMIC_SHARED = re.compile(r"(?m)^\.extern \.shared .* ([\w$]+)\[\];")
# Objects of one byte are mostly empty ones, which libraries use as tags.
_UNSET_CONSTANT = re.compile(r"(?m)^(?:\.\w+ )?\.const [^=\n]* ([\w$]+)(?:\[(?!1\])\d+\])?;")
_SET_CONSTANT = re.compile(r"__constant__[^;=]*?(\w+)\s*(?:\[[^;=]*\])?\s*=")


class CudaLaunch(NamedTuple):
    """What a compiled function is checked against. None stands for a size that a call decides."""

    entry: str
    parameters: Sequence[Sequence[str]]  # the expression and the type of each
    block: Sequence[int] | None
    grid: Sequence[int | None]
    shared: int
    has_shared: bool
    cluster: Sequence[int] | None
    has_descriptors: bool
    may_start_early: bool
    composites: Sequence[Composite | None] = ()
    cooperative: bool | None = None


class CudaFunction(NamedTuple):
    """What the PTX and ptxas say of a compiled function."""

    symbol: str
    widths: Sequence[int]  # the bytes of each parameter
    bound: int | None  # the threads that its launch bounds allow
    cluster: Sequence[int]
    registers: int
    spilled: int
    stack: int
    shared: int
    starts_early: bool = False
    is_cooperative: bool = False


def _width(declaration: str) -> int:
    bits = re.findall(r"\.[a-z]+(\d+)\s", declaration)[0]
    return int(bits) // 8 * math.prod(map(int, re.findall(r"\[(\d+)\]", declaration)))


def _numbers(directive: str, head: str) -> list[int]:
    listed = re.findall(rf"\.{directive}\s+([\d, ]+)", head)
    return [int(number) for number in "".join(listed[:1]).split(",") if number.strip()]


def _body(symbol: str, ptx: str) -> str:
    rest = re.split(rf"\.entry {re.escape(symbol)}\s*\(", ptx)[-1]
    return re.split(r"\.(?:entry|func)\b", rest)[0]


def waits_for_earlier_launches(symbol: str, ptx: str) -> bool:
    return "griddepcontrol.wait" in re.sub(r"//.*", "", _body(symbol, ptx))


def synchronizes_grid(symbol: str, ptx: str) -> bool:
    """`grid.sync()` finds its barrier through these registers, and traps if a launch gave none."""
    return "%envreg1" in ptx and {"%envreg1", "trap"} <= names_reached([symbol], ptx)


def describe_function(entry: str, symbol: str, ptx: str, log: str) -> CudaFunction:
    found = re.search(rf"\.entry {re.escape(symbol)}\s*\(([^)]*)\)([^;{{]*){{", ptx)
    if not symbol or found is None:
        raise BuildError(f"{CALL}: {entry} is not a __global__ function that this source defines")
    usage = re.search(rf"properties for {re.escape(symbol)}\n(.*\n.*Used.*)", log)
    if usage is None:
        raise BuildError(
            f"ptxas did not report on {entry}; is a flag keeping it from running?", log
        )

    def total(what: str) -> int:
        return sum(map(int, re.findall(rf"(\d+) {what}", usage[1])))

    bounds = _numbers("(?:maxntid|reqntid)", found[2])
    return CudaFunction(
        symbol=symbol,
        widths=[_width(each) for each in found[1].split(".param")[1:]],
        bound=math.prod(bounds) if bounds else None,
        cluster=_numbers("reqnctapercluster", found[2]),
        registers=total("registers"),
        spilled=total("bytes spill stores"),
        stack=total("bytes stack frame"),
        shared=total("bytes smem"),
    )


def _advice(passed: Sequence[Sequence[str]], widths: Sequence[int], wanted: Sequence[int]) -> str:
    pairs = itertools.zip_longest(widths, wanted)
    if any(width not in (None, 1, 2, 4, 8, 128, own) for width, own in pairs):
        return "in `call`, write a struct as a mapping of its fields, such as {x: 1, y: n}"
    if len(passed) != len(widths):
        return "give its arguments in order with `call`"
    call = []
    for (text, type_name), width, own in zip(passed, widths, wanted, strict=True):
        if width != own and type_name == "descriptor":
            return _DESCRIPTOR_ADVICE
        if width != own and (type_name, width) not in _CASTS:
            return "give its arguments in order with `call`, and cast them as in int32(n)"
        call.append(text if width == own else f"{_CASTS[type_name, width]}({text})")
    return f"if their order is right, write call: [{', '.join(call)}]"


def check_function(function: CudaFunction, expected: CudaLaunch) -> None:
    entry, widths, passed, wanted = expected.entry, function.widths, [], []
    for position, (composite, own) in enumerate(
        by_argument(expected.composites, expected.parameters)
    ):
        if composite:  # the compiler has checked it
            passed.append(("{...}", "struct") if composite.is_struct else ("enum(...)", "enum"))
            wanted.append(widths[position])
        else:
            passed.append((own[0][0], own[0][1]))
            wanted.append(PARAMETER_BYTES.get(own[0][1]) or DTYPES[own[0][1]].size)
    if widths != wanted:
        listed = [
            f"{count(n, 'byte')}: {t} {text}" for n, (text, t) in zip(wanted, passed, strict=True)
        ]
        rows = itertools.zip_longest([count(n, "byte") for n in widths], listed, fillvalue="-")
        lines = [f"{CALL}: {entry} does not take the parameters that the config passes"]
        lines.append(f"      {'the binary takes':<18}the config passes")
        for number, (taken, given) in enumerate(rows, 1):
            mark = "" if taken == given.partition(":")[0] else "  <-- differs"
            lines.append(f"  {number:>2}  {taken:<18}{given}{mark}")
        raise BuildError("\n".join([*lines, _advice(passed, widths, wanted)]))
    configured, fixed = expected.cluster, function.cluster
    if configured and fixed and [*configured, 1, 1][:3] != [*fixed, 1, 1][:3]:
        raise BuildError(
            f"{CALL}: cluster is {configured}, but {entry} has __cluster_dims__ {fixed}"
        )
    for axis, (size, blocks) in enumerate(zip(expected.grid, configured or fixed, strict=False)):
        if size is not None and size % blocks:
            trouble = f"axis {axis} of the grid is {size}, not a multiple of the cluster's {blocks}"
            raise BuildError(f"{CALL}: {trouble}")


def _is_copied(parameter: str, body: str) -> bool:
    """Whether a descriptor is copied to the stack, where TMA cannot read it."""
    return f"[{parameter}+" in body and bool(re.search(r"\.local \.align (64|128)\b", body))


def check_host_dependencies(
    symbol: str, source: str, ptx: str, expected: CudaLaunch, filled: Collection[str]
) -> None:
    """Reports what the function needs from host code, which a launch from the config lacks.
    `filled` has the symbols of the config's `constants`."""
    body = _body(symbol, ptx)
    used, prefix = set(re.findall(r"[\w$%]+", body)), f"{CALL}: {expected.entry}"
    if not expected.has_shared and used.intersection(_DYNAMIC_SHARED.findall(ptx)):
        raise BuildError(f"{prefix} uses extern __shared__ memory; give its bytes with `shared`")
    for name in sorted(used.intersection(_UNSET_CONSTANT.findall(ptx)).difference(filled)):
        if any(own == name or f"{len(own)}{own}E" in name for own in _SET_CONSTANT.findall(source)):
            continue  # it is zero on purpose
        raise BuildError(
            f"{prefix} reads the __constant__ {name}, which no host code will fill; "
            "give it a value in the config, as in `constants: {NAME: x}`"
        )
    for position, (_, own) in enumerate(by_argument(expected.composites, expected.parameters)):
        for text, type_name in own:
            if type_name == "descriptor" and _is_copied(f"{symbol}_param_{position}", body):
                raise BuildError(f"{prefix} copies the descriptor {text}; {_DESCRIPTOR_ADVICE}")
