"""Checks that a variant's guards keep the rules of the descriptors that its function makes.

TMA needs a base and strides that are multiples of 16 bytes, and a GPU may not notice otherwise. So
where the IR shows how they follow from the arguments, the build checks them on every machine.
"""

import contextlib
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kernmill_runtime.errors import ExpressionError
from kernmill_runtime.expressions import contiguous_strides, parse, quote

from ...errors import BuildError
from ...model.variants import Variant
from ...model.workloads import workload_scope
from ..parameters import in_parens

_NAME = r"%[\w.$#-]+"
_ARITHMETIC = {"arith.muli": "*", "arith.addi": "+", "arith.subi": "-"}
_MAX_LENGTH = 500
_USUAL_SIZES = (16, 256)


def alignment_rules(ttir: str, parameters: Mapping[str, str]) -> list[str]:
    """Conditions on a call, for the descriptors that are made outside any branch.

    `parameters` has the expression that each parameter of the function gets.
    """
    values = {f"%{name}": in_parens(text) for name, text in parameters.items()}
    rules, branches = [], list[bool]()
    for line in ttir.partition("tt.func public")[2].partition("tt.func")[0].splitlines()[1:]:
        line = re.sub(r" loc\(.*", "", line).strip()
        if line.startswith("}"):
            del branches[-1:]
        if line.endswith("{"):
            branches.append("scf.for" not in line)
        if line.startswith("^") and not branches:  # the rest follows an early return
            break
        if not (found := re.match(rf"({_NAME}) = ([\w.]+) (.*)", line)):
            continue
        result, operation, text = found.groups()
        first, *rest = [values.get(name) for name in re.findall(_NAME, text)] or [None]
        values.pop(result, None)
        if operation == "arith.constant" and (number := re.match(r"(\d+) : i\d+$", text)):
            values[result] = number[1]
        elif first and operation in ("arith.extsi", "tt.addptr"):
            values[result] = first
        elif first and all(rest) and operation in _ARITHMETIC and len(first) < _MAX_LENGTH:
            values[result] = f"({first} {_ARITHMETIC[operation]} {rest[0]})"
        elif operation == "tt.make_tensor_descriptor" and not any(branches):
            rules += [f"aligned({first}, 16)"] if first else []
            if element := re.search(r": (?:!tt\.ptr)?<[a-z]+(\d+)", text):
                strides = filter(None, rest[len(rest) // 2 : -1])
                rules += (f"{each} % {128 // int(element[1])} == 0" for each in strides)
    return list(dict.fromkeys(rules))


def _unaligned_calls(variant: Variant) -> Iterator[dict[str, Any]]:
    """The config's shapes and a few others, each with one size, stride or address a little off."""
    signature = variant.signature
    integers = [each.name for each in signature.scalars if each.dtype(variant.types).is_integer]
    shapes = [*variant.applicable_shapes(variant.implementation.shapes)][:8]
    shapes += (dict.fromkeys(signature.free_sizes, size) for size in _USUAL_SIZES)
    for shape in shapes:
        for name, step in itertools.product([*signature.free_sizes, *integers], (1, 2, 4, 8)):
            with contextlib.suppress(BuildError):
                changed = {**shape, name: shape.get(name, 0) + step}
                yield workload_scope(signature, variant.types, changed)
        with contextlib.suppress(BuildError):
            call = workload_scope(signature, variant.types, shape)
            for tensor in signature.tensors:
                layout = call[tensor.name]
                yield call | {tensor.name: layout._replace(alignment=8)}
                strides = contiguous_strides(layout.shape, 1, layout.is_transposed)
                padded = tuple(each + (each > 1) for each in strides)
                if tensor.is_strided:
                    yield call | {tensor.name: layout._replace(strides=padded)}


def check_alignment_rules(variant: Variant, rules: Sequence[str], guards: Sequence[str]) -> None:
    """Raises BuildError if it finds a call that meets the guards and breaks a rule."""
    constants = variant.constants(variant.implementation.call_clauses)
    conditions = [*(each.expression for each in variant.guards), *map(parse, guards)]
    conditions += variant.signature.requires
    broken: dict[str, str] = {}
    for call in _unaligned_calls(variant) if rules else ():
        scope = constants | call
        for rule in map(parse, rules):
            with contextlib.suppress(ExpressionError):  # it reads a workspace, or refuses the call
                if not rule(scope) and all(each(scope) for each in conditions):
                    broken.setdefault(rule.text, quote(rule, scope))
    if broken:
        raise BuildError(
            f"{variant.implementation.place}: the kernel breaks a rule of tensor descriptors: "
            "their bases and strides must be multiples of 16 bytes, but its guards allow a call "
            f"that fails {next(iter(broken.values()))}\n"
            f"allow only calls that meet it, with `guard: [{', '.join(broken)}]`"
        )
