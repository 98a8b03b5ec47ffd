"""Reads a value that may be a struct, an array or an enum, as a flat list of expressions."""

import ast
import re
from collections.abc import Iterator, Sequence

from kernmill_runtime.expressions import parse

from ..model.composites import Composite, Member
from ..model.spec import Clause
from .document import YamlNode
from .names import Namespace

_QUALIFIED = r"(::)?[A-Za-z_]\w*(::[A-Za-z_]\w*)*"
_CXX_NAME = rf"{_QUALIFIED} *(<[\w:<>,.()*/%+\- ]*>(::[A-Za-z_]\w*)*)?"
_ENUM = re.compile(r"enum\s*\((.*)\)", re.DOTALL)
_TYPE_KEY = "struct"  # a keyword of C, so no field has this name
MAX_MEMBERS = 1024


def is_cxx_name(text: str) -> bool:
    """Names become part of generated code, so they must be names and nothing more."""
    return bool(re.fullmatch(_CXX_NAME, text, re.ASCII)) and not re.search(r"/[/*]", text)


def is_composite(node: YamlNode, text: str | None = None) -> bool:
    """`text` replaces the node's own, if YAML has cut that at a comma."""
    if node.is_mapping or node.is_list:
        return True
    return not node.is_null and bool(_ENUM.fullmatch(text or node.text()))


class CompositeReader:
    """Reads one value."""

    def __init__(self, namespace: Namespace, known: Sequence[str]) -> None:
        self._namespace, self._known = namespace, known
        self._members: list[Member] = []
        self._clauses: list[Clause] = []
        self._choices: list[str] = []

    def _index(self, result: ast.expr, names: dict[str, int], node: YamlNode) -> str:
        """An expression for the enumerator's index among `names`, to which it adds."""

        def index_of(name: object) -> int:
            if not isinstance(name, str) or not re.fullmatch(_QUALIFIED, name, re.ASCII):
                raise node.error(f"an enumerator is a name such as RELU or Mode::Relu, not {name}")
            return names.setdefault(name, len(names))

        match result:
            case ast.IfExp(test=test, body=body, orelse=orelse):
                first, second = (self._index(each, names, node) for each in (body, orelse))
                return f"({first}) if ({ast.unparse(test)}) else ({second})"
            case ast.Name(id=name) if name in self._namespace.choices and name in self._known:
                for value in self._namespace.choices[name]:
                    index_of(value)
                self._choices.append(name)
                return f"index({name}, {list(names)})"
            case ast.Name(id=name) if name not in self._known:
                return str(index_of(name))
            case ast.Constant(value=name):
                return str(index_of(name))
        raise node.error(
            "enum() takes an enumerator, an option or tunable whose values are enumerators, or "
            f"`A if condition else B`, and not `{ast.unparse(result)}`"
        )

    def _read_expression(self, node: YamlNode, text: str, path: str) -> None:
        names: dict[str, int] = {}
        if found := _ENUM.fullmatch(text):
            quoted = re.sub(r"""(?<![\w:'"])\w*(::\w+)+""", r"'\g<0>'", found[1].strip())
            chosen = self._namespace.expanded(node.clause(quoted))
            clause = Clause(parse(self._index(chosen.expression.tree, names, node)), node.place)
        else:
            clause = node.clause(text)
        if len(self._members) == MAX_MEMBERS:
            raise node.error(f"a value may have at most {MAX_MEMBERS:,} members; pass a tensor")
        self._members.append(Member(path, tuple(names)))
        self._clauses.append(self._namespace.check(clause, self._known, allow_dtypes=True))

    def _parts(self, node: YamlNode, path: str) -> Iterator[tuple[YamlNode, str | None, str]]:
        if node.is_list:
            for index, (text, item) in enumerate(node.joined_items(allows_nested=True)):
                yield item, text, f"{path}[{index}]"
            return
        for name, value in node.joined_entries().items():
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                raise value.error(f"`{name}` is not the name of a field")
            if name != _TYPE_KEY:
                yield value, None, f"{path}.{name}"
            elif path:
                raise value.error("only the outermost struct's type can be named")

    def _read(self, node: YamlNode, text: str | None, path: str) -> None:
        if node.is_list or node.is_mapping:
            for part in self._parts(node, path):
                self._read(*part)
        else:
            self._read_expression(node, text or node.text(), path)

    def read(self, node: YamlNode, text: str | None = None) -> tuple[Composite, list[Clause]]:
        """Returns an expression for each member too."""
        type_name = None
        if node.is_mapping and (named := node.joined_entries().get(_TYPE_KEY)):
            type_name = named.text()
            if not is_cxx_name(re.sub(r"^(struct|union) +| *\*$", "", type_name)):
                example = "Params, struct params, ns::Params<T> or Params *"
                raise named.error(f"a struct's type is a name such as {example}, not {type_name}")
        self._read(node, text, "")
        return Composite(tuple(self._members), type_name, tuple(self._choices)), self._clauses
