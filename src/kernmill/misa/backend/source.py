"""Puts generated kernels into one assembly file."""

from collections.abc import Iterable, Iterator

from ...backends.amdgcn.metadata import Description, Slot, label, lay_out, metadata
from ..generator.listing import KernelListing
from ..generator.program import ConvProgram

_HEAD = "; Written by kernmill's convolution generator. Edit the config instead."


def slots_of(kernel: KernelListing) -> list[Slot]:
    return lay_out((argument.name, argument.type) for argument in kernel.arguments)


def _preface(program: ConvProgram, kernel: KernelListing) -> Iterator[str]:
    yield from ("", f"; {'-' * 98}", f"; {kernel.symbol}", ";")
    yield from (f"; It needs {guard}" for guard in program.guards)
    yield f"; Workgroups of {kernel.threads} threads, on the grid:"
    yield from (f";   {axis}: {size}" for axis, size in zip("xyz", kernel.grid, strict=False))
    yield "; Its arguments, by their offsets:"
    for slot, (name, _, value) in zip(slots_of(kernel), kernel.arguments, strict=True):
        definition = name if value == name else f"{name} = {value}"
        yield f";   {slot.offset:3}  {slot.type:7}  {definition}"


def assembly(programs: Iterable[ConvProgram]) -> str:
    """The programs must have one target. A kernel that several of them have is written once."""
    lines, descriptions = [_HEAD], dict[str, Description]()
    for program in programs:
        for kernel in (each for each in program.kernels if each.symbol not in descriptions):
            figures = kernel.vgprs, kernel.sgprs, kernel.agprs, kernel.lds
            descriptions[kernel.symbol] = description = Description(
                kernel.symbol,
                program.tiling.target,
                slots_of(kernel),
                [kernel.threads],
                *figures,
                {},
            )
            lines += [*_preface(program, kernel), *label(kernel.symbol), kernel.code, ""]
            lines += description.descriptor()
    return "\n".join([*lines, "", *metadata(list(descriptions.values())), ""])
