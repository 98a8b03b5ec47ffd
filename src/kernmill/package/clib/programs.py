"""Compiles a C function's dispatch. Its caller passes sizes, where Python passes shapes."""

from typing import NamedTuple

from kernmill_runtime.compiler.binding import Binding, Unsupported
from kernmill_runtime.compiler.graph import Node
from kernmill_runtime.compiler.program import ProgramCompiler
from kernmill_runtime.expressions import parse
from kernmill_runtime.signature import Argument

from ...errors import BuildError
from ..contents import Entry
from .interface import Function

Conditions = list[tuple[str, int]]  # each as a message shows it, and the register of its value


class Program(NamedTuple):
    content: bytes
    first_size: int  # the register of the first free size, which the others follow
    tables: list[Entry]
    requirements: Conditions
    guards: list[Conditions]  # for each variant


class _GivenSizes(Binding):
    def _free_size(self, size: str) -> Node:
        self.input_count += 1
        return self.graph.input(self.input_count - 1)

    def _is_passed(self, tensor: Argument) -> Node:
        """No array brings a shape that would have to be checked."""
        return self.graph.zero


def _with_fixed_rank(argument: Argument) -> Argument:
    """In C, a `*` or `?` size is one axis like any other."""
    return argument._replace(has_leading_axes=False, optional_axes=(), is_broadcast=False)


def compile_function(function: Function) -> Program:
    signature, types = function.signature, function.types
    if any("fills" in variant for variant in function.variants):
        raise BuildError(
            f"{function.kernel} fills __constant__ memory, which a C library cannot do; call it "
            "from Python, or build the library in a project without it"
        )
    targets = {variant["target"] for variant in function.variants}
    tables = [
        table
        for table in function.entry["dispatch"]
        if table["types"] == types and not targets.isdisjoint(table["targets"])
    ]
    requires = [each.text for each in (*signature.requires, *signature.implied(types))]
    entry = function.entry | {
        "arguments": [_with_fixed_rank(each).to_json() for each in signature.arguments.values()],
        "requires": requires,
        "variants": function.variants,
        "dispatch": tables,
    }
    try:
        compiler = ProgramCompiler(entry, types, _GivenSizes)
        content = compiler.compile()
    except Unsupported:
        if signature.lists:
            raise BuildError(f"{function.kernel} takes lists, which a C library cannot") from None
        raise BuildError(
            f"{function.kernel} is past a limit of C libraries: 64 arguments of up to 16 axes, 64 "
            "workspaces, and 64 launches of up to 128 parameters and 16 descriptors"
        ) from None
    texts = [requires, *(variant["guards"] for variant in function.variants)]
    requirements, *guards = (
        [(parse(text).shown, register) for text, register in zip(*pair, strict=True)]
        for pair in zip(texts, compiler.condition_registers, strict=True)
    )
    return Program(content, Binding(signature, types).input_count, tables, requirements, guards)
