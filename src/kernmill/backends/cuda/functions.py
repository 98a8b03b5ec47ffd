"""What the PTX and ptxas say of a function, and whether it takes what the config passes."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from kernmill_runtime.dtypes import DTYPES

from ...errors import BuildError
from ...text import count
from ...workers.action import CALL

_WIDTHS = {"pointer": 8, "descriptor": 128}
_CASTS = {("int64", 4): "int32", ("float64", 4): "float32"}


def _width(declaration: str) -> int:
    bits = re.findall(r"\.[a-z]+(\d+)\s", declaration)[0]
    return int(bits) // 8 * math.prod(map(int, re.findall(r"\[(\d+)\]", declaration)))


def _numbers(directive: str, head: str) -> list[int]:
    listed = re.findall(rf"\.{directive}\s+([\d, ]+)", head)
    return [int(number) for number in "".join(listed[:1]).split(",") if number.strip()]


def describe_function(entry: str, symbol: str, ptx: str, log: str) -> dict[str, Any]:
    found = re.search(rf"\.entry {re.escape(symbol)}\s*\(([^)]*)\)([^;{{]*){{", ptx)
    if not symbol or found is None:
        raise BuildError(f"{CALL}: {entry} is not a __global__ function that this source defines")
    usage = re.search(rf"properties for {re.escape(symbol)}\n(.*\n.*Used.*)", log)
    if usage is None:
        raise BuildError(
            f"ptxas did not report on {entry}; is a flag keeping it from running?", log
        )

    def figure(what: str) -> int:
        return sum(map(int, re.findall(rf"(\d+) {what}", usage[1])))

    bounds = _numbers("(?:maxntid|reqntid)", found[2])
    return {
        "symbol": symbol,
        "widths": [_width(each) for each in found[1].split(".param")[1:]],
        "bound": math.prod(bounds) if bounds else None,
        "cluster": _numbers("reqnctapercluster", found[2]),
        "registers": figure("registers"),
        "spilled": figure("bytes spill stores"),
        "stack": figure("bytes stack frame"),
        "shared": figure("bytes smem"),
    }


def _advice(passed: Sequence[Sequence[str]], widths: Sequence[int], wanted: Sequence[int]) -> str:
    if len(passed) != len(widths):
        return "give its arguments in order with `call`"
    call = []
    for (text, type_name), width, own in zip(passed, widths, wanted, strict=True):
        if width != own and (type_name, width) not in _CASTS:
            return "give its arguments in order with `call`, and cast them as in int32(n)"
        call.append(text if width == own else f"{_CASTS[type_name, width]}({text})")
    return f"if their order is right, write call: [{', '.join(call)}]"


def check_function(function: Mapping[str, Any], demanded: Mapping[str, Any]) -> None:
    entry, passed, widths = demanded["entry"], demanded["parameters"], function["widths"]
    wanted = [_WIDTHS.get(type_name) or DTYPES[type_name].size for _, type_name in passed]
    if widths != wanted:
        ours = [
            f"{count(n, 'byte')}: {t} {text}" for n, (text, t) in zip(wanted, passed, strict=True)
        ]
        rows = itertools.zip_longest([count(n, "byte") for n in widths], ours, fillvalue="-")
        lines = [f"{CALL}: {entry} does not take the parameters that the config passes"]
        lines.append(f"      {'the binary takes':<18}the config passes")
        for number, (taken, given) in enumerate(rows, 1):
            mark = "  <-- differs" * (taken != given.partition(":")[0])
            lines.append(f"  {number:>2}  {taken:<18}{given}{mark}")
        raise BuildError("\n".join([*lines, _advice(passed, widths, wanted)]))
    ours, own = demanded["cluster"], function["cluster"]
    if ours and own and [*ours, 1, 1][:3] != [*own, 1, 1][:3]:
        raise BuildError(f"{CALL}: cluster is {ours}, but {entry} has __cluster_dims__ {own}")
