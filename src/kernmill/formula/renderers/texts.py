"""Expressions as text, with only the brackets that they need."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from kernmill_runtime.dtypes import DTYPES

WIDTH = 100
_MAX_FLOAT32 = 3.4028235e38
# Operator precedence. C and Python differ on bit operations, so those always get brackets.
LOOSE, COMPARED, ADDED, MULTIPLIED, PREFIXED, ATOM = range(6)
_BINDINGS = dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), COMPARED)
_BINDINGS |= {"+": ADDED, "-": ADDED, "*": MULTIPLIED, "/": MULTIPLIED}
_SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "bitwise_and": "&"}
_SIGNS |= {"bitwise_or": "|", "bitwise_xor": "^", "less": "<", "less_equal": "<=", "greater": ">"}
_SIGNS |= {"greater_equal": ">=", "equal": "==", "not_equal": "!="}
SHORT_INTEGERS = [each.name for each in DTYPES.values() if each.is_integer and 8 <= each.bits < 32]
# The spellings that most languages share.
OPERATORS = {name: f"{{0}} {sign} {{1}}" for name, sign in _SIGNS.items()}
OPERATORS |= {"negative": "-{0}", "invert": "~{0}"}


class Text(NamedTuple):
    text: str
    binding: int = ATOM

    @staticmethod
    def number(text: str) -> "Text":
        return Text(text, PREFIXED if text[0] == "-" else ATOM)

    def at_least(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def filled(spelling: str, operands: Sequence[Text]) -> Text:
    """`spelling` has {0}, {1} and {2} for the operands."""
    if infix := re.fullmatch(r"\{0\} (\S+) \{1\}", spelling):
        binding = _BINDINGS.get(infix[1], LOOSE)
        needed = {LOOSE: [PREFIXED] * 2, COMPARED: [ADDED] * 2}.get(binding, [binding, binding + 1])
        return Text(spelling.format(*map(Text.at_least, operands, needed)), binding)

    def operand(found: re.Match[str]) -> str:
        before, after = spelling[: found.start()], spelling[found.end() :]
        is_argument = before.endswith(("(", ", ")) and after.startswith((")", ", "))
        return operands[int(found[1])].at_least(LOOSE if is_argument else ATOM)

    outline = re.sub(r"\(.*\)", "()", spelling)
    binding = LOOSE if " " in outline else PREFIXED if outline[0] in "(-~!" else ATOM
    return Text(re.sub(r"\{(\d)\}", operand, spelling), binding)


def wrapped(opening: str, items: Sequence[str], closing: str) -> list[str]:
    """A declaration, on as many lines as it needs."""
    if len(whole := f"{opening}{', '.join(items)}{closing}") <= WIDTH:
        return [whole]
    lines = [opening, "   "]
    for item in items:
        if len(lines[-1]) + len(item) > WIDTH - 3:
            lines.append("   ")
        lines[-1] += f" {item},"
    return [*lines[:-1], lines[-1].removesuffix(","), closing]


def literal(number: float, dtype: str) -> str:
    """The fewest digits that read back as this float."""
    for digits in () if dtype == "float64" else range(1, 10):
        short = float(f"{number:.{digits}g}")
        if abs(short) <= _MAX_FLOAT32 and DTYPES["float32"].convert(short) == number:
            return repr(short)
    return repr(float(number))
