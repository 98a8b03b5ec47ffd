"""Compiles a variant's workspaces and launches, as `Plan` computes them.

The tuples that it makes are the structures of engine/program.h, field by field.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from ..device import Packing
from ..dtypes import DTYPES
from ..expressions import MAX_ALIGNMENT
from ..tensor_maps import MAX_RANK as MAX_DESCRIPTOR_RANK
from ..tensor_maps import SWIZZLES, element_type
from .binding import CELL, Binding, Scope, Unsupported, limit
from .encoding import Register, Stage, registers
from .graph import Node, Op
from .translation import Tensor

_MAX_PARAMETERS, _MAX_DESCRIPTORS, _MAX_PACKED_BYTES = 128, 16, 4096  # as in engine/program.h


def _packing(entry: Mapping[str, Any]) -> tuple[Any, ...]:
    if (packing := Packing.of(entry)) is None:
        return 0, [], []
    limit(packing.starts, _MAX_PARAMETERS)
    if packing.size > _MAX_PACKED_BYTES:
        raise Unsupported
    return packing.size, [*packing.fields], [*packing.starts]


class PlanCompiler:
    def __init__(self, binding: Binding, scope: Scope) -> None:
        self._binding, self._scope, self._graph = binding, scope, binding.graph
        self.workspaces: list[tuple[Any, ...]] = []
        self._counts: list[Node] = []
        self._values: list[Node] = []
        self._cells = {name: binding.input(name, CELL) for name in binding.signature.arguments}

    def stage(self) -> Stage:
        return Stage(self._graph.one, self._counts, self._values, follows_previous=True)

    def _count(self, texts: Iterable[str | int]) -> list[Node]:
        nodes = self._binding.integers(texts, self._scope)
        self._counts += nodes
        return nodes

    def _reserve(self, size: Node, is_zeroed: bool) -> Node:
        register = self._binding.input_count + len(self.workspaces)
        self._counts.append(size)
        self.workspaces.append((register, Register(size), is_zeroed))
        return self._graph.input(register)

    def add_workspace(self, entry: Mapping[str, Any]) -> None:
        graph, dtype, shape = self._graph, DTYPES[entry["type"]], self._count(entry["shape"])
        held = self._binding.held(shape, dtype.is_packed)
        size = graph.product([*held, graph.constant(dtype.size)])
        self._cells[entry["name"]] = self._reserve(size, entry["zeroed"])
        tensor = Tensor(shape, graph.constant(MAX_ALIGNMENT))
        tensor.strides = [graph.product(shape[axis + 1 :]) for axis in range(len(shape))]
        self._scope.add(entry["name"], tensor)

    def _parameter(self, text: str, type_name: str) -> Node:
        binding = self._binding
        if isinstance(self._scope.known.get(text), Tensor) != (type_name == "pointer"):
            raise Unsupported
        if type_name == "pointer":
            return self._cells[text]
        argument = binding.signature.arguments.get(text)
        if argument and argument.dtype(binding.types).name == type_name:
            return self._cells[text]
        value = binding.number(text, self._scope)
        self._values.append(bits := binding.translator.cast(DTYPES[type_name], value, Op.ENCODE))
        return bits

    def _descriptor(self, position: int, entry: Mapping[str, Any]) -> tuple[Any, ...]:
        keys = ("shape", "strides", "block", "windows")
        lists = [registers(self._count(entry.get(key, ()))) for key in keys]
        for each in lists[:3]:
            limit(each, MAX_DESCRIPTOR_RANK)
        dtype = entry["type"]
        return position, element_type(dtype), DTYPES[dtype].size, SWIZZLES[entry["swizzle"]], *lists

    def launch(self, entry: Mapping[str, Any]) -> tuple[Any, ...]:
        graph, parameters, descriptors = self._graph, [], []
        grid, block, cluster = (
            self._count([*entry.get(key, ()), 1, 1, 1][:3]) for key in ("grid", "block", "cluster")
        )
        shared = self._binding.integers([entry.get("shared", "0")], self._scope)
        for position, (text, type_name) in enumerate(entry["parameters"]):
            if type_name == "descriptor":
                descriptors.append(self._descriptor(position, entry["descriptors"][text]))
                text, type_name = entry["descriptors"][text]["tensor"], "pointer"
            parameters.append(self._parameter(text, type_name))
        for size in entry.get("scratch", ()):
            total = graph.product([*grid, graph.constant(size)])
            parameters.append(self._reserve(total, False) if size else graph.zero)
        limit(parameters, _MAX_PARAMETERS)
        limit(descriptors, _MAX_DESCRIPTORS)
        self._values += shared
        geometry = tuple(registers([*grid, *block, *shared, *cluster]))
        flags = entry.get("starts_early", False), entry.get("cooperative", False)
        return geometry, *flags, registers(parameters), descriptors, *_packing(entry)
