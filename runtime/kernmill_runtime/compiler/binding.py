"""Compiles how a call's arrays bind a signature's sizes, as `Signature.bind` does it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..expressions import MAX_LEADING_AXES
from ..signature import Argument, Signature, presence_option, type_names
from .encoding import Stage
from .graph import ERROR, UNKNOWN, Graph, Node, Op
from .translation import Names, Tensor, Translator, Value

# As in engine/program.h.
_MAX_RANK = 16
# An argument's registers. A tensor's are followed by its array's lengths, and by its strides.
CELL, VALUE, ALIGNMENT, LEADING_SIZES = range(4)
LEADING_STRIDES = LEADING_SIZES + MAX_LEADING_AXES
LENGTHS = LEADING_STRIDES + MAX_LEADING_AXES


class Unsupported(Exception):
    """The kernel is past a limit of the engine."""


def limit(items: Sequence[Any], most: int) -> None:
    if len(items) > most:
        raise Unsupported


class Scope:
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


class Binding:
    """The nodes and input registers that all variants share."""

    def __init__(self, signature: Signature, types: Mapping[str, str]) -> None:
        if signature.lists:
            raise Unsupported
        self.signature, self.types = signature, types
        self.graph = Graph()
        self.translator = Translator(self.graph)
        self.scope = Scope(self.translator, {}, {})
        self.options = {name: register for register, name in enumerate(signature.options)}
        self.input_count = len(self.options)  # workspaces take the registers from here on
        self.first_registers: dict[str, int] = {}
        for name, argument in signature.arguments.items():
            self.first_registers[name] = self.input_count
            self.input_count += LENGTHS + 2 * len(argument.shape or ())
        self.shapes: dict[str, Sequence[Node]] = {}
        self._define_options_and_scalars()
        self.sizes = self._sizes_stage()
        self._define_layouts()

    def input(self, name: str, offset: int, is_integer: bool = True) -> Node:
        return self.graph.input(self.first_registers[name] + offset, is_integer)

    def number(self, text: str | int, names: Names) -> Node:
        return self.translator.number(self.translator.translate(str(text), names))

    def integers(self, texts: Iterable[str | int], names: Names) -> list[Node]:
        return [self.graph.as_integer(self.number(text, names)) for text in texts]

    def conditions(self, texts: Iterable[str], names: Names) -> list[Node]:
        return [self.translator.truth(self.translator.translate(text, names)) for text in texts]

    def is_present(self, tensor: Argument) -> Node:
        if not tensor.is_optional:
            return self.graph.one
        return self.graph.input(self.options[presence_option(tensor.name)])

    def _is_passed(self, tensor: Argument) -> Node:
        is_output = tensor.role == "output"
        return self.input(tensor.name, VALUE) if is_output else self.is_present(tensor)

    def held(self, shape: Sequence[Node], is_packed: bool) -> list[Node]:
        if not is_packed:
            return list(shape)
        return [*shape[:-1], self.graph.apply(Op.CEIL_DIVIDE, shape[-1], self.graph.constant(2))]

    def _define_options_and_scalars(self) -> None:
        translator, known = self.translator, self.scope.known
        known |= {name: translator.value_of(v) for name, v in type_names(self.types).items()}
        for name, choices in self.signature.options.items():
            known[name] = index = self.graph.input(self.options[name])
            *others, last = values = [*map(translator.value_of, choices)]
            if values != [self.graph.constant(n) for n in range(len(values))]:
                known[name] = translator.pick(index, dict(enumerate(others)), last)
        for scalar in self.signature.scalars:
            is_integer = not scalar.dtype(self.types).is_float
            known[scalar.name] = self.input(scalar.name, VALUE, is_integer)

    def _free_size(self, size: str) -> Node:
        """The first passed array that has this axis gives it. Packed axes come last."""
        graph, sources, pairs = self.graph, [], []
        for tensor in self.signature.tensors:
            for axis, text in enumerate(texts := [each.text for each in tensor.shape or ()]):
                length = self.input(tensor.name, LENGTHS + axis)
                if text == size and axis == len(texts) - 1 and tensor.dtype(self.types).is_packed:
                    pairs.append((tensor, graph.apply(Op.MULTIPLY, length, graph.constant(2))))
                elif text == size:
                    sources.append((tensor, length))
        sources += pairs
        result = graph.zero if all(tensor.is_optional for tensor, _ in sources) else ERROR
        for tensor, length in reversed(sources):
            result = graph.select(self._is_passed(tensor), length, result)
        return result

    def _sizes_stage(self) -> Stage:
        """Binds the sizes, and checks each array's shape against them."""
        graph, signature, scope = self.graph, self.signature, self.scope
        for name in signature.free_sizes:
            scope.known[name] = self._free_size(name)
        for name, size in signature.derived.items():
            (scope.known[name],) = self.integers([size.text], scope)
        checks, counts = [], []
        for tensor in signature.tensors:
            is_packed, present = tensor.dtype(self.types).is_packed, self.is_present(tensor)
            limit(tensor.shape or (), _MAX_RANK)
            if is_packed and not tensor.fixed_rank:
                raise Unsupported
            declared = self.integers([size.text for size in tensor.shape or ()], scope)
            shape = [graph.select(present, length, graph.zero) for length in declared]
            for axis, length in enumerate(self.held(declared, is_packed)):
                fits = graph.apply(Op.EQUAL, self.input(tensor.name, LENGTHS + axis), length)
                checks.append(graph.select(self._is_passed(tensor), fits, graph.one))
            scope.known[tensor.name] = Tensor(shape)  # the engine finds strides after this stage
            self.shapes[tensor.name] = shape
            counts += shape
        sizes = [scope.known[name] for name in signature.sizes]
        return Stage(graph.conjunction(checks), counts, sizes)

    def _define_layouts(self) -> None:
        def inputs(name: str, first: int, count: int) -> list[Node]:
            return [self.input(name, first + n) for n in range(count)]

        for name, shape in self.shapes.items():
            self.scope.known[name] = tensor = Tensor(shape, self.input(name, ALIGNMENT))
            tensor.strides = inputs(name, LENGTHS + len(shape), len(shape))
            tensor.leading_sizes = inputs(name, LEADING_SIZES, MAX_LEADING_AXES)
            tensor.leading_strides = inputs(name, LEADING_STRIDES, MAX_LEADING_AXES)
