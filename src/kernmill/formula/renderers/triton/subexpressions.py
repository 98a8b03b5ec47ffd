"""A loop of one iteration is straight-line code in Triton, so later loops can reuse its values."""

import dataclasses
from collections.abc import Mapping, Sequence

from ...ops import NAME, Accumulate, Arithmetic, End, Index, Load, Loop, Op, Store


def _with_renamed_operands(op: Op, names: Mapping[str, str]) -> Op:
    def text(index: str) -> str:
        return NAME.sub(lambda found: names.get(found[0], found[0]), index)

    match op:
        case Loop():
            return dataclasses.replace(op, start=text(op.start), stop=text(op.stop))
        case Index():
            return dataclasses.replace(op, expression=text(op.expression))
        case Load():
            return dataclasses.replace(op, offset=text(op.offset))
        case Arithmetic():
            return dataclasses.replace(op, operands=tuple(map(text, op.operands)))
        case Accumulate():
            return dataclasses.replace(op, value=text(op.value))
        case Store():
            return dataclasses.replace(op, offset=text(op.offset), value=text(op.value))
    return op


def eliminate_common_subexpressions(ops: Sequence[Op]) -> list[Op]:
    kept: list[Op] = []
    around: list[Loop] = []
    made: dict[tuple[Op, ...], str] = {}  # by the nameless operation, and the loops around it
    earlier: dict[str, str] = {}
    for op in (_with_renamed_operands(each, earlier) for each in ops):
        if isinstance(op, Loop):
            around.append(op)
        elif isinstance(op, End):
            around.pop()
        elif isinstance(op, Store):
            made = {key: name for key, name in made.items() if not isinstance(key[0], Load)}
        elif isinstance(op, Index | Load | Arithmetic):
            key = dataclasses.replace(op, name=""), *around
            is_straight = all(loop.once or loop.parallel for loop in around)
            if is_straight and made.setdefault(key, op.name) != op.name:
                earlier[op.name] = made[key]
                continue
        kept.append(op)
    return kept
