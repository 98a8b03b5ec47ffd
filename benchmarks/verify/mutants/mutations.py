"""Lists the small changes that can be made to a C or Triton source."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

KINDS = ("bound", "operator", "constant", "statement")

_STRING = r'"(?:\\.|[^"\\\n])*"'
_C_NOISE = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/|#(?!define)[^\n]*", re.DOTALL)
_PYTHON_NOISE = re.compile(rf'""".*?"""|{_STRING}|#[^\n]*', re.DOTALL)

# A binary operator has a space on each side, which tells it from a pointer's * and a sign.
_BINARY = re.compile(r"(?<=[\w)\]] )[-+*/%<>=!&|^]+(?=\s)")
_BOUNDS = {
    "<": ("<=", "< -1 +"),
    "<=": ("<", "<= 1 +"),
    ">": (">=", "> 1 +"),
    ">=": (">", ">= -1 +"),
}
_OPERATORS = {
    "+": ("-",), "-": ("+",), "*": ("+",), "/": ("*",), "%": ("/",), "//": ("*",),
    "<": (">",), ">": ("<",), "<=": (">=",), ">=": ("<=",), "==": ("!=",), "!=": ("==",),
    "&&": ("||",), "||": ("&&",), "&": ("|",), "|": ("&",), "^": ("|",), "<<": (">>",),
    ">>": ("<<",), "+=": ("-=", "="), "-=": ("+=",), "*=": ("=",), "/=": ("*=",), "&=": ("=",),
}  # fmt: skip
_OPPOSITES = {"min64": "max64", "fminf": "fmaxf", "smaller": "larger", "minimum": "maximum"}
_OPPOSITES |= {"tl.min": "tl.max"}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}
_OTHER = re.compile(rf"\b(?:{'|'.join(map(re.escape, _OPPOSITES))})(?=\()|!(?=[\w(])")
_NUMBER = re.compile(
    r"(?<![\w.])(?:0[xX][\da-fA-F.]+(?:p[-+]?\d+)?|\d+\.?\d*(?:e[-+]?\d+)?)(?=[fuUlL]*\b)"
)
_C_STATEMENT = re.compile(r"(?m)^ +(?!(?:for|if|else|while|do|case)\b)([\w*(][^;{}]*;)")
_C_DECLARATION = re.compile(r"\w+[ *]+[\w(]")  # also matches a `return` with a value


class Mutation(NamedTuple):
    kind: str
    start: int
    end: int
    replacement: str

    def applied(self, text: str) -> str:
        """Keeps the number of lines."""
        line_ends = "\n" * text.count("\n", self.start, self.end)
        return text[: self.start] + self.replacement + line_ends + text[self.end :]


def blank_noise(text: str, is_python: bool) -> str:
    """Replaces comments, strings and directives other than #define with spaces."""
    noise = _PYTHON_NOISE if is_python else _C_NOISE
    return noise.sub(lambda found: re.sub(r"[^\n]", " ", found[0]), text)


def _other_numbers(literal: str) -> list[str]:
    is_hex = literal[:2].lower() == "0x"
    if "." in literal or ("p" if is_hex else "e") in literal:
        value = float.fromhex(literal) if is_hex else float(literal)
        return [f"{each:.9e}" for each in ((value * 1.01, value * 2) if value else (1,))]
    number = int(literal, 16 if is_hex else 10)
    numbers = [number + 1, number - 1, *([number * 2] if number > 1 else [])]
    return ["(-1)" if each < 0 else hex(each) if is_hex else str(each) for each in numbers]


def _c_statements(code: str) -> Iterator[Mutation]:
    for found in _C_STATEMENT.finditer(code):
        before = code[: found.start()].rstrip()
        if before.endswith((";", "{", "}", ")", "else")) and not _C_DECLARATION.match(found[1]):
            yield Mutation("statement", *found.span(1), ";")


def _python_statements(text: str) -> Iterator[Mutation]:
    """Leaves out an assignment that defines a name, since the rest would not compile."""
    starts = [0, *(found.end() for found in re.finditer("\n", text))]
    for node in ast.walk(ast.parse(text)):
        if not isinstance(node, ast.Expr | ast.AugAssign | ast.Assign):
            continue
        if isinstance(node, ast.Assign):
            read = {each.id for each in ast.walk(node.value) if isinstance(each, ast.Name)}
            if ast.unparse(node.targets[0]) not in read:
                continue
        assert node.end_lineno and node.end_col_offset
        end = starts[node.end_lineno - 1] + node.end_col_offset
        yield Mutation("statement", starts[node.lineno - 1] + node.col_offset, end, "pass")


def find_mutations(text: str, is_python: bool) -> Iterator[Mutation]:
    code = blank_noise(text, is_python)
    for found in _BINARY.finditer(code):
        yield from (Mutation("bound", *found.span(), new) for new in _BOUNDS.get(found[0], ()))
        for new in _OPERATORS.get(found[0], ()):
            yield Mutation("operator", *found.span(), new)
    for found in _OTHER.finditer(code):
        yield Mutation("operator", *found.span(), _OPPOSITES.get(found[0], ""))
    for found in _NUMBER.finditer(code):
        yield from (Mutation("constant", *found.span(), new) for new in _other_numbers(found[0]))
    yield from _python_statements(text) if is_python else _c_statements(code)
