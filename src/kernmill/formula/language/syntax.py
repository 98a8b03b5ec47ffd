"""Parses a formula with Python's parser. The tree is never executed as Python."""

import ast
import textwrap
import warnings

MAX_DEPTH = 200  # of the syntax tree of one statement


class MisuseError(Exception):
    """A mistake in a formula. The interpreter adds its position, and raises FormulaError."""


class FormulaError(Exception):
    """`line` counts from 1, and `text` is that line. `start` and `end` are columns from 0."""

    def __init__(self, message: str, line: int, text: str, start: int, end: int) -> None:
        super().__init__(message)
        self.line, self.text, self.start, self.end = line, text, start, max(end, start + 1)


class Formula:
    def __init__(self, text: str) -> None:
        self._lines = textwrap.dedent(text).split("\n")
        try:
            with warnings.catch_warnings(action="ignore"):
                self.statements = ast.parse("\n".join(self._lines)).body
        except SyntaxError as error:
            line = min(error.lineno or 1, len(self._lines))
            start = (error.offset or 1) - 1
            raise FormulaError(error.msg, line, self._lines[line - 1], start, start) from None
        except (RecursionError, MemoryError, ValueError):
            raise FormulaError("the formula is nested too deeply", 1, "", 0, 0) from None
        level: list[ast.AST] = list(self.statements)
        for _ in range(MAX_DEPTH):
            level = [child for node in level for child in ast.iter_child_nodes(node)]
        if level:
            raise FormulaError(f"a formula may be nested at most {MAX_DEPTH} deep", 1, "", 0, 0)

    @property
    def canonical(self) -> str:
        """The text without comments and formatting."""
        return "\n".join(map(ast.unparse, self.statements))

    def error(self, node: ast.stmt | ast.expr | ast.keyword, message: str) -> FormulaError:
        text = self._lines[node.lineno - 1]
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        # The syntax tree's columns count UTF-8 bytes.
        columns = (len(text.encode()[:offset].decode()) for offset in (node.col_offset, end))
        return FormulaError(message, node.lineno, text, *columns)
