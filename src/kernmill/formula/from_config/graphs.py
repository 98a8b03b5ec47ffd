"""Parses and checks a config's formula, and says where in the config a mistake is."""

import re
from collections.abc import Mapping

from kernmill_runtime.signature import Signature

from ...config.document import YamlNode
from ...config.loading import yaml_text
from ...errors import BuildError
from ...model.spec import Types, Value
from ..language.graph import Graph
from ..language.syntax import Formula, FormulaError
from ..language.tracing import trace

MAX_CHARACTERS = 20_000  # as the config has it; the canonical text may be longer
MAX_FLAVORS = 512


def _located(node: YamlNode, error: FormulaError, remark: str = "") -> BuildError:
    """Names the line and column in the config, if the formula's line appears there unchanged."""
    path, _, first = node.place.rpartition(":")
    lines, text = yaml_text(path, node.document.content).split("\n"), error.text.strip()
    if not text:
        return node.error(f"{error}{remark}")
    start = max(error.start - len(error.text) + len(error.text.lstrip()), 0)
    place = f"{node.place}: in line {error.line}, column {error.start + 1} of the formula"
    is_block = re.search(r":\s*[|>]", "".join(lines[int(first) - 1 : int(first)]))
    for number in range(int(first) + error.line - (not is_block), len(lines) + 1):
        line = lines[number - 1].replace("\xa0", " ")
        if text in line and not line.startswith('"formula": '):  # as kernmill.build writes it
            after_the_key = line.find("formula:") + 1 if number == int(first) else 0
            place = f"{path}:{number}:{line.find(text, after_the_key) + start + 1}"
            break
    marks = " " * start + "^" * (error.end - error.start)
    return BuildError(f"{place}: {error}{remark}\n    {text}\n    {marks}")


def _parse(node: YamlNode) -> Formula:
    if node.is_mapping:
        raise node.error("write a formula as `formula: |`, with a line for each `name = value`")
    text = "\n".join(line for line, _ in node.joined_items()) if node.is_list else node.block()
    if len(text) > MAX_CHARACTERS:
        raise node.error(f"a formula may have at most {MAX_CHARACTERS:,} characters")
    try:
        formula = Formula(text)
    except FormulaError as error:
        is_joined = "\n" not in text.strip() and len(re.findall(r"\s=\s", text)) > 1
        advice = "; to keep its lines apart, write `formula: |`" if is_joined else ""
        raise _located(node, error, advice) from None
    if not formula.statements:
        raise node.error("the formula is empty")
    return formula


class Graphs:
    """The formula's graph for each choice of types and options."""

    def __init__(self, signature: Signature, node: YamlNode) -> None:
        self._signature, self._node, self.formula = signature, node, _parse(node)
        self.made: dict[str, Graph] = {}

    def _trace(self, types: Types, options: Mapping[str, Value]) -> Graph:
        node, signature = self._node, self._signature.given(options)
        if len(self.made) == MAX_FLAVORS:
            raise node.error(f"a formula may have {MAX_FLAVORS} combinations of types and options")
        if packed := [each.name for each in signature.tensors if each.dtype(types).is_packed]:
            raise node.error(f"a formula has no int4; declare {packed[0]} as uint8")
        try:
            return trace(self.formula, signature, types)
        except FormulaError as error:
            chosen = ", ".join(f"{name} = {value}" for name, value in {**types, **options}.items())
            raise _located(node, error, f" (with {chosen})" if chosen else "") from None

    def of(self, types: Types, options: Mapping[str, Value]) -> Graph:
        if (key := repr([types, sorted(options.items())])) not in self.made:
            self.made[key] = self._trace(types, options)
        return self.made[key]
