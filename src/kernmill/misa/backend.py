"""The backend `igemm`: it generates a convolution's assembly, and builds that as `amdgcn` does."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..backends.amdgcn import AmdgcnBackend
from ..backends.amdgcn.assembler import CODE_OBJECT, AmdResult, reject
from ..backends.amdgcn.metadata import Description, Slot, label, lay_out, metadata
from ..backends.amdgcn.metadata_checks import AmdLaunch
from ..emulator.code_object import CodeObject, KernelCode
from ..errors import BuildError
from ..execute.action import Action
from ..execute.runner import Runner
from ..model.artifact import CallSpec
from ..model.source import Source
from ..model.spec import BackendTraits
from ..model.variants import Variant
from ..util.files import digest
from . import BACKEND_NAME
from .config.from_yaml import YAML_READER
from .config.signature import call_of
from .config.spec import IgemmOptions
from .generator.listing import KernelListing
from .generator.problems import ConvProblem, problems
from .generator.program import SUMS, ConvProgram, generate
from .generator.tensors import ROLES
from .generator.tiling import tile
from .generator.tunables import TARGETS, UnfitError

_HEAD = "; Written by kernmill's convolution generator. Edit the config instead."
_END = bytes.fromhex("000081bf")  # s_endpgm, of which a generated kernel has one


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
            target, slots = program.tiling.target, slots_of(kernel)
            figures = kernel.vgprs, kernel.sgprs, kernel.agprs, kernel.lds
            description = Description(kernel.symbol, target, slots, [kernel.threads], *figures, {})
            descriptions[kernel.symbol] = description
            lines += [*_preface(program, kernel), *label(kernel.symbol), kernel.code, ""]
            lines += description.descriptor()
    return "\n".join([*lines, "", *metadata(list(descriptions.values())), ""])


def _instructions(code: CodeObject, kernel: KernelCode) -> bytes:
    (segment,) = (s for s in code.segments if 0 <= kernel.address - s.address < s.size)
    start = kernel.address - segment.address
    return segment.content[start : segment.content.index(_END, start)]


def _check_same_kernels(combined: bytes, parts: Iterable[bytes]) -> None:
    """Checks that a combined code object holds the kernels that were verified one by one."""
    whole = CodeObject(combined)
    for part in map(CodeObject, parts):
        for name, kernel in part.kernels.items():
            merged = whole.kernel(name)
            is_same = (kernel.registers, kernel.metadata) == (merged.registers, merged.metadata)
            if not is_same or _instructions(part, kernel) != _instructions(whole, merged):
                raise BuildError(f"{name} differs between the combined code object and its own")


def program_of(variant: Variant) -> ConvProgram | str:
    """The generated program, or the reason why the variant is rejected."""
    reason = IgemmOptions.of(variant.implementation).rejection
    try:
        if reason is None:
            return generate(tile(variant.tunables, variant.target.name))
    except UnfitError as error:
        reason = str(error)
    return f"{reason} ({variant.implementation.place})"


def call_for(variant: Variant, problem: ConvProblem) -> dict[str, int]:
    flavor = str(variant.options["direction"]), str(variant.options["layout"])
    return call_of(variant.kernel.signature, flavor, problem)


def _tensor_names(variant: Variant) -> dict[str, str]:
    """Maps the generator's names of tensors to those in the kernel's signature."""
    names = (tensor.name for tensor in variant.kernel.signature.tensors)
    return dict(zip(ROLES[str(variant.options["direction"])], names, strict=True)) | {SUMS: SUMS}


def _launch_of(kernel: KernelListing) -> AmdLaunch:
    figures: dict[str, float] = {"vgprs": kernel.vgprs}  # a binary gives it only rounded up
    if kernel.instructions_per_mfma:
        figures["instructions_per_mfma"] = kernel.instructions_per_mfma
    return AmdLaunch(kernel.symbol, True, [kernel.threads], shared=0, figures=figures)


class CombinedKernels(NamedTuple):
    source: bytes
    code_object: bytes
    resources: Sequence[Sequence[Mapping[str, Any]]]  # for each variant, those of its launches


class IgemmBackend(AmdgcnBackend):
    traits = BackendTraits(
        BACKEND_NAME,
        ("amd",),
        options=IgemmOptions,
        only_targets=TARGETS,
        generates_source=True,
        needs_accepted_variant=True,
    )
    kernel_reader = YAML_READER

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self._programs: dict[Variant, ConvProgram | str] = {}

    def program(self, variant: Variant) -> ConvProgram | str:
        if variant not in self._programs:
            self._programs[variant] = program_of(variant)
        return self._programs[variant]

    def accepted_program(self, variant: Variant) -> ConvProgram:
        program = self.program(variant)
        assert not isinstance(program, str)
        return program

    def wrap_source(self, variant: Variant, text: str) -> Source:
        program = self.program(variant)
        return Source(f"; It {program}\n" if isinstance(program, str) else assembly([program]))

    def combine(self, variants: Sequence[Variant], verified: Iterable[bytes]) -> CombinedKernels:
        """Assembles variants of one target into one file, and checks it against `verified`."""
        programs = [self.accepted_program(variant) for variant in variants]
        text = assembly(programs)
        launches = [_launch_of(kernel) for program in programs for kernel in program.kernels]
        action = self.assemble_action(variants[0].target, launches)
        action = action._replace(source_digest=digest(text.encode()), sources=[text])
        result, files = self.runner.obtain(action)
        used, content = iter(result.value.resources), files[CODE_OBJECT]
        _check_same_kernels(content, verified)
        resources = [[next(used) for _ in program.kernels] for program in programs]
        return CombinedKernels(text.encode(), content, resources)

    def compile_action(self, variant: Variant) -> Action[Any, Any, AmdResult]:
        if isinstance(program := self.program(variant), str):
            return Action(reject, program, None)
        return self.assemble_action(variant.target, [*map(_launch_of, program.kernels)])

    def call_spec(self, variant: Variant, compiled: AmdResult) -> CallSpec:
        program, names = self.accepted_program(variant), _tensor_names(variant)
        aligned = (f"aligned({names[role]}, {size})" for role, size in program.alignments.items())
        launches = [
            {
                "symbol": kernel.symbol,
                "parameters": [
                    [names[value] if kind == "pointer" else value, kind]
                    for _, kind, value in kernel.arguments
                ],
                "grid": list(kernel.grid),
                "block": [str(kernel.threads)],
                "shared": "0",
            }
            for kernel in program.kernels
        ]
        return CallSpec([variant.target.name], [*program.guards, *aligned], launches)

    def verification_calls(self, variant: Variant, is_full: bool) -> Sequence[Mapping[str, Any]]:
        program = self.accepted_program(variant)
        return [call_for(variant, problem) for problem in problems(program, is_full)]

    def build_note(self, variant: Variant) -> str | None:
        return variant.kernel.remark
