"""Generates the C that chooses a variant: by options, decision trees, `suits` and guards."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from kernmill_runtime.tables import Tree

from ..contents import Entry
from .arguments import Arguments
from .binaries import Binaries
from .expressions import CExpression, Known, LetScope, Scope, Translator, Value, bare
from .interface import Function
from .plans import PlanWriter
from .spelling import block, comment, initializer, string, strings


class DispatchWriter:
    def __init__(self, function: Function, binaries: Binaries) -> None:
        self._function, self._binaries, self._translator = function, binaries, Translator()
        self._arguments = Arguments(function, self._translator)
        self._lets: dict[CExpression, tuple[str, str]] = {}  # a field, and the name in the config
        self._choices = [*dict.fromkeys(map(self._choice, function.variants))]
        self._numbers = {variant["id"]: n for n, variant in enumerate(function.variants)}
        targets = {variant["target"] for variant in function.variants}
        self._tables = [
            table
            for table in function.entry["dispatch"]
            if table["types"] == function.types
            and self._choice(table) in self._choices
            and not targets.isdisjoint(table["targets"])
        ]

    @staticmethod
    def _choice(owner: Mapping[str, Any]) -> str:
        return json.dumps(owner["options"], sort_keys=True)

    def _scope(self, variant: Entry) -> LetScope:
        let = variant.get("let", {})

        def define(name: str, scope: Scope) -> Value:
            """Variants share the function of a `let` that comes to the same C."""
            value = self._translator.translate(let[name], scope)
            if not isinstance(value, CExpression):
                return value
            value = value._replace(kind="km_int") if value.kind == "int" else value
            field, _ = self._lets.setdefault(value, (f"km_let_{len(self._lets)}", name))
            return value._replace(text=f"{self._function.prefix}_{field}(c)")

        constants = {name: Known(value) for name, value in variant["constants"].items()}
        return LetScope(self._arguments.scope | constants, let, define)

    def _switch(self, head: str, cases: Iterable[tuple[str, Sequence[str]]], last: str) -> str:
        """A C function that switches on a number. Cases with equal bodies are merged."""
        bodies: dict[tuple[str, ...], list[str]] = {}
        for number, (note, body) in enumerate(cases):
            bodies.setdefault(tuple(body), []).append(f"case {number}: {comment(note[:90])}")
        bodies.pop((last,), None)
        lines = [
            line
            for body, labels in bodies.items()
            for line in (*labels, *(f"    {each}".replace("\n", "\n    ") for each in body))
        ]
        opening = [f"{self._function.prefix}_call *c = call;", "(void)c;"]
        if "km_plan" in head:
            opening.insert(1, "km_launch *launch;")
        switch = "\n".join(["switch (number) {", *lines, "}"]) if lines else "(void)number;"
        return block(f"static {head}", [*opening, switch, last])

    def _holds(self, conditions: Iterable[Value]) -> list[str]:
        truths = [each for each in map(self._translator.truth, conditions) if each.text != "true"]
        test = " && ".join(each.text for each in truths)
        return [f"return KM_HOLDS({test});" if test else "return true;"]

    def _suits(self, variant: Entry, scope: Scope) -> list[str]:
        conditions = variant.get("suits", ())
        return self._holds(self._translator.translate(each, scope) for each in conditions)

    def _has_choice(self, choice: str) -> list[str]:
        pairs = ((self._arguments.scope[n], Known(v)) for n, v in json.loads(choice).items())
        return self._holds(self._translator.combine("a == b", a=a, b=b) for a, b in pairs)

    def _tree(self, tree: Tree) -> Iterator[str]:
        if isinstance(tree, list):
            numbers = [self._numbers[each] for each in tree if each in self._numbers]
            leaf = f"static const int leaf[] = {{{', '.join(map(str, [*numbers, -1]))}}};"
            yield block("", [leaf, "return leaf;"]).strip()
            return
        size = self._translator.translate(tree["size"], self._arguments.scope)
        test = self._translator.combine("size < bound", size=size, bound=Known(tree["below"]))
        then = [*self._tree(tree["then"])]
        head = f"if ({bare(self._translator.truth(test))})"
        yield f"{head} {then[0]}" if isinstance(tree["then"], list) else block(head, then)
        yield from self._tree(tree["else"])

    def _variant_row(self, variant: Entry) -> str:
        axes = enumerate(self._arguments.axes)
        zeros = sum(1 << bit for bit, axis in axes if axis in variant["zeros"])
        has_ptx = all("ptx" in launch for launch in variant["launches"])
        facts = f"{self._choices.index(self._choice(variant))}, {zeros}u, {str(has_ptx).lower()}"
        names = f"{string(variant['id'])}, {string(variant['target'])}"
        return f"{{{names}, {facts},\n {strings(variant['needs'])}}}"

    def _table_row(self, table: Entry) -> str:
        device = f"{string(table['device'])}, {string(table['architecture'])}"
        choice = self._choices.index(self._choice(table))
        return f"{{{device}, {choice},\n {strings(table['targets'])}}}"

    def _decisions(self) -> Iterator[str]:
        name, translator = self._function.prefix, self._translator
        variants = [(each, self._scope(each)) for each in self._function.variants]
        yield self._switch(
            f"bool {name}_has_choice(void *call, int number)",
            ((choice, self._has_choice(choice)) for choice in self._choices),
            "return true;",
        )
        yield self._switch(
            f"const int *{name}_leaf(void *call, int number)",
            ((table["device"], [*self._tree(table["tree"])]) for table in self._tables),
            "return NULL;",
        )
        yield self._switch(
            f"bool {name}_suits(void *call, int number)",
            ((v["id"], self._suits(v, scope)) for v, scope in variants),
            "return true;",
        )
        yield self._switch(
            f"const char *{name}_plan(void *call, int number, km_plan *plan)",
            (
                (v["id"], [*PlanWriter(v, scope, translator, self._binaries).lines()])
                for v, scope in variants
            ),
            "return NULL;",
        )

    def source(self) -> Iterator[str]:
        function, name, decisions = self._function, self._function.prefix, [*self._decisions()]
        yield self._arguments.struct(
            [f"{code.kind} {field}; bool has_{field};" for code, (field, _) in self._lets.items()]
        )
        for code, (field, original) in self._lets.items():
            head = f"KM_HELPER {code.kind} {name}_{field}({name}_call *c)"
            body = f"KM_LET({code.kind}, {field}, {code.text});"
            yield f"{comment(original)}\n{block(head, [body])}"
        yield from decisions
        variants = map(self._variant_row, function.variants)
        yield initializer(f"static const km_variant {name}_variants[]", variants)
        members = ["variants", "has_choice", "leaf", "suits", "plan"]
        if self._tables:
            tables = map(self._table_row, self._tables)
            yield initializer(f"static const km_table {name}_tables[]", tables)
            members.insert(1, "tables")
        fields = [
            f".name = {string(function.kernel)}",
            f".variant_count = {len(function.variants)}",
            f".table_count = {len(self._tables)}",
            *(f".{member} = {name}_{member}" for member in members),
        ]
        yield initializer(f"static km_kernel {name}_kernel", fields)
        yield self._arguments.definition()
