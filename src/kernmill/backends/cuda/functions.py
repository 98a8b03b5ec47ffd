"""Reads a compiled function's properties from PTX and ptxas, and checks them against the config."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from kernmill_runtime.dtypes import DTYPES

from ...errors import BuildError
from ...execute.action import CALL
from ...util.text import count

_WIDTHS = {"pointer": 8, "descriptor": 128}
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
    if any(width not in (1, 2, 4, 8, 128) for width in widths):
        return "a struct cannot be passed by value; add a function that takes its members"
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
    entry, passed, widths = expected.entry, expected.parameters, function.widths
    wanted = [_WIDTHS.get(type_name) or DTYPES[type_name].size for _, type_name in passed]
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
    configured, own = expected.cluster, function.cluster
    if configured and own and [*configured, 1, 1][:3] != [*own, 1, 1][:3]:
        raise BuildError(f"{CALL}: cluster is {configured}, but {entry} has __cluster_dims__ {own}")
    for axis, (size, blocks) in enumerate(zip(expected.grid, configured or own, strict=False)):
        if size is not None and size % blocks:
            trouble = f"axis {axis} of the grid is {size}, not a multiple of the cluster's {blocks}"
            raise BuildError(f"{CALL}: {trouble}")


def _is_copied(parameter: str, body: str) -> bool:
    """Whether a descriptor is copied to the stack, where TMA cannot read it."""
    return f"[{parameter}+" in body and bool(re.search(r"\.local \.align (64|128)\b", body))


def check_host_dependencies(symbol: str, source: str, ptx: str, expected: CudaLaunch) -> None:
    """Reports what the function needs from host code, which a launch from the config lacks."""
    body = _body(symbol, ptx)
    used, prefix = set(re.findall(r"[\w$%]+", body)), f"{CALL}: {expected.entry}"
    if not expected.has_shared and used.intersection(_DYNAMIC_SHARED.findall(ptx)):
        raise BuildError(f"{prefix} uses extern __shared__ memory; give its bytes with `shared`")
    for name in sorted(used.intersection(_UNSET_CONSTANT.findall(ptx))):
        if any(own == name or f"{len(own)}{own}E" in name for own in _SET_CONSTANT.findall(source)):
            continue  # it is zero on purpose
        raise BuildError(
            f"{prefix} reads the __constant__ {name}, which no host code will fill; "
            "give it values in the source, or pass them as an argument"
        )
    for position, (text, type_name) in enumerate(expected.parameters):
        if type_name == "descriptor" and _is_copied(f"{symbol}_param_{position}", body):
            raise BuildError(f"{prefix} copies the descriptor {text}; {_DESCRIPTOR_ADVICE}")
    if "%envreg1" in used and "trap" in used:
        raise BuildError(
            f"{prefix} synchronizes the whole grid, which takes a cooperative launch; "
            "split it into several `launches`"
        )
