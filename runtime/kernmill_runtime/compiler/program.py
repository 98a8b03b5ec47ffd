"""Compiles the signature, trees and variants of one kernel with one choice of types.

It follows what `Signature.bind`, `Binding` and `Plan` compute for a call. The tuples that it makes
are the structures of engine/program.h, field by field.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..dtypes import DTYPES
from ..expressions import MAX_ALIGNMENT, MAX_LEADING_AXES
from ..signature import Argument, Signature, layout_option, presence_option, type_names
from ..tables import Tree
from ..tensor_maps import MAX_RANK as MAX_DESCRIPTOR_RANK
from ..tensor_maps import SWIZZLES, element_type
from .encoding import Encoder, Register, Stage, StageNumber, registers
from .graph import ERROR, UNKNOWN, Graph, Node, Op, number_format
from .translation import Names, Tensor, Translator, Value

# As in engine/program.h.
_HEADER_WORDS = 18
_MAX_ARGUMENTS, _MAX_RANK, _MAX_LEADING_SIZES, _MAX_OPTIONAL_SIZES = 64, 16, 4, 30
_MAX_WORKSPACES, _MAX_LAUNCHES, _MAX_PARAMETERS, _MAX_DESCRIPTORS = 64, 64, 128, 16
_SCALAR, _WRITTEN, _OUTPUT, _STRIDED, _BROADCAST, _ZEROED, _READ = (1 << n for n in range(7))
# An argument's registers. A tensor's are followed by its array's lengths, and by its strides.
_CELL, _VALUE, _ALIGNMENT, _LEADING_SIZES = range(4)
_LEADING_STRIDES = _LEADING_SIZES + MAX_LEADING_AXES
_LENGTHS = _LEADING_STRIDES + MAX_LEADING_AXES


class Unsupported(Exception):
    """The kernel is past a limit of the engine."""


def _limit(items: Sequence[Any], most: int) -> None:
    if len(items) > most:
        raise Unsupported


class _Scope:
    """The names that a variant's expressions read, as in `VariantScope`."""

    def __init__(self, translator: Translator, known: dict[str, Value], let: Mapping[str, str]):
        self.known, self._translator, self._let = known, translator, let
        self._defined: dict[str, Value] = {}

    def __call__(self, name: str) -> Value:
        if name in self.known or name not in self._let:
            return self.known.get(name, UNKNOWN)
        if name not in self._defined:
            self._defined[name] = self._translator.translate(self._let[name], self)
        return self._defined[name]

    def add(self, name: str, value: Value) -> None:
        self.known[name] = value
        self._defined.clear()


class ProgramCompiler:
    def __init__(self, entry: Mapping[str, Any], types: Mapping[str, str]) -> None:
        self._entry, self._types = entry, types
        self._signature = signature = Signature.from_json(entry)
        self._graph = Graph()
        self._translator = Translator(self._graph)
        self._stages: list[Stage] = []
        self._scope = _Scope(self._translator, {}, {})
        self._options = {name: register for register, name in enumerate(signature.options)}
        self._input_count = len(self._options)
        self._first_registers: dict[str, int] = {}
        for name, argument in signature.arguments.items():
            self._first_registers[name] = self._input_count
            self._input_count += _LENGTHS + 2 * len(argument.shape or ())
        self._first_workspace = self._input_count
        self._shapes: dict[str, Sequence[Node]] = {}
        self._variants = [each for each in entry["variants"] if each["types"] == types]

    def _stage(self, stage: Stage) -> StageNumber:
        self._stages.append(stage)
        return StageNumber(len(self._stages) - 1)

    def _input(self, name: str, offset: int, is_integer: bool = True) -> Node:
        return self._graph.input(self._first_registers[name] + offset, is_integer)

    def _number(self, text: str | int, names: Names) -> Node:
        return self._translator.number(self._translator.translate(str(text), names))

    def _integers(self, texts: Iterable[str | int], names: Names) -> list[Node]:
        return [self._graph.as_integer(self._number(text, names)) for text in texts]

    def _conditions(self, texts: Iterable[str], names: Names) -> list[Node]:
        return [self._translator.truth(self._translator.translate(text, names)) for text in texts]

    def _is_present(self, tensor: Argument) -> Node:
        if not tensor.is_optional:
            return self._graph.one
        return self._graph.input(self._options[presence_option(tensor.name)])

    def _is_passed(self, tensor: Argument) -> Node:
        is_output = tensor.role == "output"
        return self._input(tensor.name, _VALUE) if is_output else self._is_present(tensor)

    def _held(self, shape: Sequence[Node], is_packed: bool) -> list[Node]:
        if not is_packed:
            return list(shape)
        return [*shape[:-1], self._graph.apply(Op.CEIL_DIVIDE, shape[-1], self._graph.constant(2))]

    def _define_options_and_scalars(self) -> None:
        translator, known = self._translator, self._scope.known
        known |= {name: translator.value_of(v) for name, v in type_names(self._types).items()}
        for name, choices in self._signature.options.items():
            known[name] = index = self._graph.input(self._options[name])
            *others, last = values = [*map(translator.value_of, choices)]
            if values != [self._graph.constant(n) for n in range(len(values))]:
                known[name] = translator.pick(index, dict(enumerate(others)), last)
        for scalar in self._signature.scalars:
            is_integer = not scalar.dtype(self._types).is_float
            known[scalar.name] = self._input(scalar.name, _VALUE, is_integer)

    def _free_size(self, size: str) -> Node:
        """The first passed array that has this axis gives it. Packed axes come last."""
        graph, sources, pairs = self._graph, [], []
        for tensor in self._signature.tensors:
            for axis, text in enumerate(texts := [each.text for each in tensor.shape or ()]):
                length = self._input(tensor.name, _LENGTHS + axis)
                if text == size and axis == len(texts) - 1 and tensor.dtype(self._types).is_packed:
                    pairs.append((tensor, graph.apply(Op.MULTIPLY, length, graph.constant(2))))
                elif text == size:
                    sources.append((tensor, length))
        sources += pairs
        result = graph.zero if all(tensor.is_optional for tensor, _ in sources) else ERROR
        for tensor, length in reversed(sources):
            result = graph.select(self._is_passed(tensor), length, result)
        return result

    def _sizes_stage(self) -> StageNumber:
        """Binds the sizes, and checks each array's shape against them."""
        graph, signature, scope = self._graph, self._signature, self._scope
        for name in signature.free_sizes:
            scope.known[name] = self._free_size(name)
        for name, size in signature.derived.items():
            (scope.known[name],) = self._integers([size.text], scope)
        checks, counts = [], []
        for tensor in signature.tensors:
            is_packed, present = tensor.dtype(self._types).is_packed, self._is_present(tensor)
            _limit(tensor.shape or (), _MAX_RANK)
            if is_packed and not tensor.fixed_rank:
                raise Unsupported
            declared = self._integers([size.text for size in tensor.shape or ()], scope)
            shape = [graph.select(present, length, graph.zero) for length in declared]
            for axis, length in enumerate(self._held(declared, is_packed)):
                fits = graph.apply(Op.EQUAL, self._input(tensor.name, _LENGTHS + axis), length)
                checks.append(graph.select(self._is_passed(tensor), fits, graph.one))
            unknown = [UNKNOWN] * _MAX_RANK  # the engine finds strides after this stage
            scope.known[tensor.name] = Tensor(shape, unknown, unknown, unknown, UNKNOWN)
            self._shapes[tensor.name] = shape
            counts += shape
        sizes = [scope.known[name] for name in signature.sizes]
        return self._stage(Stage(graph.conjunction(checks), counts, sizes))

    def _define_layouts(self) -> None:
        for name, shape in self._shapes.items():
            strides, sizes, steps = (
                [self._input(name, first + n) for n in range(count)]
                for first, count in (
                    (_LENGTHS + len(shape), len(shape)),
                    (_LEADING_SIZES, MAX_LEADING_AXES),
                    (_LEADING_STRIDES, MAX_LEADING_AXES),
                )
            )
            alignment = self._input(name, _ALIGNMENT)
            self._scope.known[name] = Tensor(shape, strides, sizes, steps, alignment)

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
                size = self._number(branch["size"], self._scope)
                pair = size, self._translator.number(self._translator.value_of(branch["below"]))
                read.extend(pair)
                children = add(branch["then"]), add(branch["else"])
                records[position] = *registers(pair), *children, []
            return position

        add(tree)
        return self._stage(Stage(self._graph.one, (), read)), records

    def _without_unverified_zeros(self, variant: Mapping[str, Any]) -> list[Node]:
        return [
            self._graph.select(self._is_present(tensor), length, self._graph.one)
            for tensor in self._signature.tensors
            for size, length in zip(tensor.shape or (), self._shapes[tensor.name], strict=True)
            if size.text not in variant["zeros"]
        ]

    def _variant(self, variant: Mapping[str, Any]) -> tuple[Any, ...]:
        graph, translator = self._graph, self._translator
        fixed = variant["options"] | variant["constants"]
        known = self._scope.known | {name: translator.value_of(v) for name, v in fixed.items()}
        scope = _Scope(translator, known, variant.get("let", {}))
        suits = graph.conjunction(self._conditions(variant.get("suits", ()), scope))
        guards = self._without_unverified_zeros(variant)
        guards += self._conditions(variant["guards"], scope)
        plan = _PlanCompiler(self, scope)
        for each in variant["workspace"]:
            plan.add_workspace(each)
        launches = [*map(plan.launch, variant["launches"])]
        _limit(launches, _MAX_LAUNCHES)
        _limit(plan.workspaces, _MAX_WORKSPACES)
        self._input_count = max(self._input_count, self._first_workspace + len(plan.workspaces))
        stages = Stage(suits), Stage(graph.conjunction(guards)), plan.stage()
        return *map(self._stage, stages), plan.workspaces, launches

    def _argument(self, argument: Argument, users: Sequence[int], alignment: int) -> Any:
        signature, name = self._signature, argument.name
        dtype, first = argument.dtype(self._types), self._first_registers[name]
        rank, names = len(argument.shape or ()), list(signature.arguments)
        if argument.shape is None:
            watched = [first + _VALUE]
        else:
            watched = [*range(first + _LEADING_SIZES, first + _LENGTHS)]
            watched += range(first + _LENGTHS + rank, first + _LENGTHS + 2 * rank)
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
        _limit(leading, _MAX_LEADING_SIZES)
        _limit(optional, _MAX_OPTIONAL_SIZES)
        bits = {n: 1 << optional.index(argument.size_at(n)) for n in argument.optional_axes}
        shape = self._shapes.get(name, ())
        return (
            sum(flag for flag, is_set in flags.items() if is_set),
            first,
            number_format(dtype),
            dtype.size,
            alignment,
            leading.index(argument.size_at(0)) if argument.has_leading_axes else -1,
            sum(bits.values()) if argument.shows_optional_axis else 0,
            self._options[layout_option(name)] if argument.is_transposable else -1,
            [(Register(length), bits.get(axis, 0)) for axis, length in enumerate(shape)],
            [names.index(other) for other in argument.in_place if other in names],
        )

    def _alignments(self, users: Sequence[int], stages: int) -> list[int]:
        """For each argument, the largest alignment that the stages in this mask test."""
        tested: dict[int | None, int] = {}
        for node, (alignment, boundary) in self._translator.alignment_tests.items():
            if users[node] & stages:
                register = self._graph.inputs.get(alignment)
                tested[register] = max(tested.get(register, 1), boundary)
        return [tested.get(first + _ALIGNMENT, 1) for first in self._first_registers.values()]

    def compile(self) -> bytes:
        signature, graph = self._signature, self._graph
        _limit([*signature.arguments], _MAX_ARGUMENTS)
        self._define_options_and_scalars()
        sizes = self._sizes_stage()
        self._define_layouts()
        conditions = self._conditions([each.text for each in signature.requires], self._scope)
        requires = self._stage(Stage(graph.conjunction(conditions)))
        tables = [t for t in self._entry.get("dispatch", ()) if t["types"] == self._types]
        trees = [self._tree(table["tree"]) for table in tables]
        variants = [*map(self._variant, self._variants)]
        encoder = Encoder(graph, self._stages, 2, self._input_count)
        # An output is allocated with the alignment that `requires` and the variant's stages test.
        variants = [
            (*each, self._alignments(encoder.users, 1 << requires.number | 7 << each[0].number))
            for each in variants
        ]
        pairs = zip(signature.arguments.values(), self._alignments(encoder.users, -1), strict=True)
        arguments = [self._argument(each, encoder.users, most) for each, most in pairs]
        header = len(self._options), arguments, sizes, requires, trees, variants
        return encoder.encode(header, _HEADER_WORDS)


class _PlanCompiler:
    """The workspaces and launches of one variant."""

    def __init__(self, program: ProgramCompiler, scope: _Scope) -> None:
        self._program, self._scope, self._graph = program, scope, program._graph
        self.workspaces: list[tuple[Any, ...]] = []
        self._counts: list[Node] = []
        self._values: list[Node] = []
        self._cells = {name: program._input(name, _CELL) for name in program._signature.arguments}

    def stage(self) -> Stage:
        return Stage(self._graph.one, self._counts, self._values)

    def _count(self, texts: Iterable[str | int]) -> list[Node]:
        nodes = self._program._integers(texts, self._scope)
        self._counts += nodes
        return nodes

    def _reserve(self, size: Node, is_zeroed: bool) -> Node:
        register = self._program._first_workspace + len(self.workspaces)
        self._counts.append(size)
        self.workspaces.append((register, Register(size), is_zeroed))
        return self._graph.input(register)

    def add_workspace(self, entry: Mapping[str, Any]) -> None:
        graph, dtype, shape = self._graph, DTYPES[entry["type"]], self._count(entry["shape"])
        held = self._program._held(shape, dtype.is_packed)
        size = graph.product([*held, graph.constant(dtype.size)])
        self._cells[entry["name"]] = self._reserve(size, entry["zeroed"])
        strides = [graph.product(shape[axis + 1 :]) for axis in range(len(shape))]
        unknown, alignment = [UNKNOWN] * MAX_LEADING_AXES, graph.constant(MAX_ALIGNMENT)
        self._scope.add(entry["name"], Tensor(shape, strides, unknown, unknown, alignment))

    def _parameter(self, text: str, type_name: str) -> Node:
        program = self._program
        if isinstance(self._scope.known.get(text), Tensor) != (type_name == "pointer"):
            raise Unsupported
        if type_name == "pointer":
            return self._cells[text]
        argument = program._signature.arguments.get(text)
        if argument and argument.dtype(program._types).name == type_name:
            return self._cells[text]
        value = program._number(text, self._scope)
        self._values.append(bits := program._translator.cast(DTYPES[type_name], value, Op.ENCODE))
        return bits

    def _descriptor(self, position: int, entry: Mapping[str, Any]) -> tuple[Any, ...]:
        keys = ("shape", "strides", "block", "windows")
        lists = [registers(self._count(entry.get(key, ()))) for key in keys]
        for each in lists[:3]:
            _limit(each, MAX_DESCRIPTOR_RANK)
        dtype = entry["type"]
        return position, element_type(dtype), DTYPES[dtype].size, SWIZZLES[entry["swizzle"]], *lists

    def launch(self, entry: Mapping[str, Any]) -> tuple[Any, ...]:
        graph, parameters, descriptors = self._graph, [], []
        grid, block, cluster = (
            self._count([*entry.get(key, ()), 1, 1, 1][:3]) for key in ("grid", "block", "cluster")
        )
        shared = self._program._integers([entry.get("shared", "0")], self._scope)
        for position, (text, type_name) in enumerate(entry["parameters"]):
            if type_name == "descriptor":
                descriptors.append(self._descriptor(position, entry["descriptors"][text]))
                text, type_name = entry["descriptors"][text]["tensor"], "pointer"
            parameters.append(self._parameter(text, type_name))
        for size in entry.get("scratch", ()):
            total = graph.product([*grid, graph.constant(size)])
            parameters.append(self._reserve(total, False) if size else graph.zero)
        _limit(parameters, _MAX_PARAMETERS)
        _limit(descriptors, _MAX_DESCRIPTORS)
        self._values += shared
        geometry = tuple(registers([*grid, *block, *shared, *cluster]))
        flags = entry.get("starts_early", False), entry.get("cooperative", False)
        return geometry, *flags, registers(parameters), descriptors
