"""Compiles the signature, trees and variants of one kernel with one choice of types.

The tuples that it makes are the structures of engine/program.h, field by field.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from ..signature import Argument, Signature, layout_option
from ..tables import Tree
from .binding import ALIGNMENT, LEADING_SIZES, LENGTHS, VALUE, Binding, Scope, Unsupported, limit
from .encoding import Encoder, Register, Stage, StageNumber, registers
from .graph import Node, number_format
from .plans import PlanCompiler

# As in engine/program.h.
_HEADER_WORDS = 18
_MAX_ARGUMENTS, _MAX_WORKSPACES, _MAX_LAUNCHES = 64, 64, 64
_MAX_LEADING_SIZES, _MAX_OPTIONAL_SIZES = 4, 30
_SCALAR, _WRITTEN, _OUTPUT, _STRIDED, _BROADCAST, _ZEROED, _READ = (1 << n for n in range(7))


class ProgramCompiler:
    def __init__(
        self, entry: Mapping[str, Any], types: Mapping[str, str], binding: type[Binding] = Binding
    ) -> None:
        self._binding = binding(Signature.from_json(entry), types)
        self._conditions: list[list[Node]] = []
        # After `compile`: the register of each `requires`, and then of each variant's guards.
        self.condition_registers: list[list[int]] = []
        self._graph, self._input_count = self._binding.graph, self._binding.input_count
        self._stages: list[Stage] = []
        self._variants = [each for each in entry["variants"] if each["types"] == types]
        self._tables = [each for each in entry.get("dispatch", ()) if each["types"] == types]

    def _stage(self, stage: Stage) -> StageNumber:
        self._stages.append(stage)
        return StageNumber(len(self._stages) - 1)

    def _tree(self, tree: Tree) -> tuple[Any, ...]:
        """A split is (size, bound, then, else, []), and a leaf (0, 0, -1, -1, its variants)."""
        numbers = {variant["id"]: number for number, variant in enumerate(self._variants)}
        records: list[Any] = []
        read: list[Node] = []

        def add(branch: Tree) -> int:
            records.append(None)
            position = len(records) - 1
            if isinstance(branch, list):
                leaf = [numbers[name] for name in dict.fromkeys(branch) if name in numbers]
                records[position] = 0, 0, -1, -1, leaf
            else:
                size = self._binding.number(branch["size"], self._binding.scope)
                pair = (
                    size,
                    self._binding.translator.number(
                        self._binding.translator.value_of(branch["below"])
                    ),
                )
                read.extend(pair)
                children = add(branch["then"]), add(branch["else"])
                records[position] = *registers(pair), *children, []
            return position

        add(tree)
        return self._stage(Stage(self._graph.one, (), read)), records

    def _without_unverified_zeros(self, variant: Mapping[str, Any]) -> list[Node]:
        return [
            self._graph.select(self._binding.is_present(tensor), length, self._graph.one)
            for tensor in self._binding.signature.tensors
            for size, length in zip(
                tensor.shape or (), self._binding.shapes[tensor.name], strict=True
            )
            if size.text not in variant["zeros"]
        ]

    def _variant(self, variant: Mapping[str, Any]) -> tuple[Any, ...]:
        if "fills" in variant:  # only Python fills `__constant__` memory
            raise Unsupported
        graph, translator = self._graph, self._binding.translator
        fixed = variant["options"] | variant["constants"]
        known = self._binding.scope.known | {
            name: translator.value_of(v) for name, v in fixed.items()
        }
        scope = Scope(translator, known, variant.get("let", {}))
        suits = graph.conjunction(self._binding.conditions(variant.get("suits", ()), scope))
        self._conditions.append(self._binding.conditions(variant["guards"], scope))
        guards = self._without_unverified_zeros(variant) + self._conditions[-1]
        plan = PlanCompiler(self._binding, scope)
        for each in variant["workspace"]:
            plan.add_workspace(each)
        launches = [*map(plan.launch, variant["launches"])]
        limit(launches, _MAX_LAUNCHES)
        limit(plan.workspaces, _MAX_WORKSPACES)
        self._input_count = max(self._input_count, self._binding.input_count + len(plan.workspaces))
        has_ptx = all("ptx" in each for each in variant["launches"])
        stages = Stage(suits), Stage(graph.conjunction(guards), follows_previous=True), plan.stage()
        return *map(self._stage, stages), plan.workspaces, launches, has_ptx

    def _argument(self, argument: Argument, users: Sequence[int], alignment: int) -> Any:
        signature, name = self._binding.signature, argument.name
        dtype, first = argument.dtype(self._binding.types), self._binding.first_registers[name]
        rank, names = len(argument.shape or ()), list(signature.arguments)
        if argument.shape is None:
            watched = [first + VALUE]
        else:
            watched = [*range(first + LEADING_SIZES, first + LENGTHS)]
            watched += range(first + LENGTHS + rank, first + LENGTHS + 2 * rank)
        flags = {
            _SCALAR: argument.shape is None,
            _WRITTEN: argument.role != "input",
            _OUTPUT: argument.role == "output",
            _STRIDED: argument.is_strided,
            _BROADCAST: argument.is_broadcast,
            _ZEROED: argument.is_zeroed,
            _READ: any(users[n] for n, at in self._graph.inputs.items() if at in watched),
        }
        leading = [*{a.size_at(0): 0 for a in signature.tensors if a.has_leading_axes}]
        optional = [*{a.size_at(n): 0 for a in signature.tensors for n in a.optional_axes}]
        limit(leading, _MAX_LEADING_SIZES)
        limit(optional, _MAX_OPTIONAL_SIZES)
        bits = {n: 1 << optional.index(argument.size_at(n)) for n in argument.optional_axes}
        shape = self._binding.shapes.get(name, ())
        return (
            sum(flag for flag, is_set in flags.items() if is_set),
            first,
            number_format(dtype),
            dtype.size,
            alignment,
            leading.index(argument.size_at(0)) if argument.has_leading_axes else -1,
            sum(bits.values()) if argument.shows_optional_axis else 0,
            self._binding.options[layout_option(name)] if argument.is_transposable else -1,
            [(Register(length), bits.get(axis, 0)) for axis, length in enumerate(shape)],
            [names.index(other) for other in argument.in_place if other in names],
        )

    def _alignments(self, users: Sequence[int], stages: int) -> list[int]:
        """For each argument, the largest alignment that the stages in this mask test."""
        tested: dict[int | None, int] = {}
        for node, (alignment, boundary) in self._binding.translator.alignment_tests.items():
            if users[node] & stages:
                register = self._graph.inputs.get(alignment)
                tested[register] = max(tested.get(register, 1), boundary)
        return [
            tested.get(first + ALIGNMENT, 1) for first in self._binding.first_registers.values()
        ]

    def compile(self) -> bytes:
        signature, graph = self._binding.signature, self._graph
        limit([*signature.arguments], _MAX_ARGUMENTS)
        sizes = self._stage(self._binding.sizes)
        conditions = self._binding.conditions(
            [each.text for each in signature.requires], self._binding.scope
        )
        self._conditions.append(conditions)
        requires = self._stage(Stage(graph.conjunction(conditions)))
        trees = [self._tree(table["tree"]) for table in self._tables]
        variants = [*map(self._variant, self._variants)]
        encoder = Encoder(graph, self._stages, 2, self._input_count)
        self.condition_registers = [[*map(encoder.register, each)] for each in self._conditions]
        # An output is allocated with the alignment that `requires` and the variant's stages test.
        variants = [
            (*each, self._alignments(encoder.users, 1 << requires.number | 7 << each[0].number))
            for each in variants
        ]
        pairs = zip(signature.arguments.values(), self._alignments(encoder.users, -1), strict=True)
        arguments = [self._argument(each, encoder.users, most) for each, most in pairs]
        header = len(self._binding.options), arguments, sizes, requires, trees, variants
        return encoder.encode(header, _HEADER_WORDS)
