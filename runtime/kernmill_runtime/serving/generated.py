"""Builds the small functions that run at every launch, which are generated to avoid loops."""

import functools
from collections.abc import Iterable
from types import CodeType
from typing import Any


@functools.cache
def _compile(text: str) -> CodeType:
    return compile(text, "<kernmill serve>", "exec")


def tuple_of(expressions: Iterable[str]) -> str:
    return f"({''.join(f'{each}, ' for each in expressions)})"


class GeneratedFunction:
    """Values reach its text only as names, so functions that differ in values share their code."""

    def __init__(self, parameters: str, **names: Any) -> None:
        self._lines = [f"def generated({parameters}):"]
        self._names = names

    def name_of(self, value: Any) -> str:
        name = f"value_{len(self._names)}"
        self._names[name] = value
        return name

    def add(self, *lines: str) -> None:
        self._lines += (f"    {line}" for line in lines)

    def finish(self) -> Any:
        exec(_compile("\n".join(self._lines)), self._names)
        return self._names["generated"]
