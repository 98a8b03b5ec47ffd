"""The backend `igemm`: it generates a convolution's assembly, and builds that as `amdgcn` does."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ...backends.amdgcn import AmdgcnBackend
from ...backends.amdgcn.assembler import CODE_OBJECT, AmdResult, reject
from ...backends.amdgcn.metadata_checks import AmdLaunch
from ...execute.action import Action
from ...execute.runner import Runner
from ...model.artifact import CallSpec
from ...model.source import Source
from ...model.spec import BackendTraits
from ...model.variants import Variant
from ...util.files import digest
from .. import BACKEND_NAME
from ..config.from_yaml import YAML_READER
from ..config.signature import call_of
from ..config.spec import IgemmOptions
from ..generator.listing import KernelListing
from ..generator.problems import ConvProblem, problems
from ..generator.program import SUMS, ConvProgram, generate
from ..generator.tensors import ROLES
from ..generator.tiling import tile
from ..generator.tunables import TARGETS, UnfitError
from .combining import check_same_kernels
from .source import assembly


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


def _demands(kernel: KernelListing) -> AmdLaunch:
    figures: dict[str, float] = {"vgprs": kernel.vgprs}  # a binary gives it only rounded up
    if kernel.instructions_per_mfma:
        figures["instructions_per_mfma"] = kernel.instructions_per_mfma
    return AmdLaunch(kernel.symbol, True, [kernel.threads], shared=0, figures=figures)


class _CompressedProgram(NamedTuple):
    """A program in a form that is small enough to keep for thousands of variants."""

    program: ConvProgram | str  # without its code
    code: Sequence[bytes] = ()  # of each kernel, compressed


class CombinedKernels(NamedTuple):
    source: bytes
    code_object: bytes
    resources: Sequence[Sequence[Mapping[str, Any]]]  # for each variant, those of its launches


class IgemmBackend(AmdgcnBackend):
    traits = BackendTraits(
        BACKEND_NAME, ("amd",), options=IgemmOptions, only_targets=TARGETS, generates_source=True
    )
    kernel_reader = YAML_READER

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self._programs: dict[Variant, _CompressedProgram] = {}

    def _generate(self, variant: Variant) -> _CompressedProgram:
        if variant not in self._programs:
            if isinstance(program := program_of(variant), str):
                return _CompressedProgram(program)
            code = [zlib.compress(kernel.code.encode(), 1) for kernel in program.kernels]
            bare = [kernel._replace(code="") for kernel in program.kernels]
            self._programs[variant] = _CompressedProgram(program._replace(kernels=bare), code)
        return self._programs[variant]

    def _with_code(self, variant: Variant) -> ConvProgram:
        program, texts = (
            self.fit_program(variant),
            map(zlib.decompress, self._generate(variant).code),
        )
        pairs = zip(program.kernels, texts, strict=True)
        return program._replace(kernels=[each._replace(code=text.decode()) for each, text in pairs])

    def program(self, variant: Variant) -> ConvProgram | str:
        return self._generate(variant).program

    def fit_program(self, variant: Variant) -> ConvProgram:
        program = self.program(variant)
        assert not isinstance(program, str)
        return program

    def wrap_source(self, variant: Variant, text: str) -> Source:
        if isinstance(reason := self.program(variant), str):
            return Source(f"; It {reason}\n")
        return Source(assembly([self._with_code(variant)]))

    def combine(self, variants: Sequence[Variant], verified: Iterable[bytes]) -> CombinedKernels:
        """Assembles variants of one target into one file, and checks it against `verified`."""
        runner, text = self.runner, assembly(map(self._with_code, variants))
        programs = [self.fit_program(variant) for variant in variants]
        launches = [_demands(kernel) for program in programs for kernel in program.kernels]
        action = self.assemble_action(variants[0].target, launches)
        action = action._replace(source_digest=digest(text.encode()), sources=[text])
        result, files = runner.obtain(action)
        used, content = iter(result.value.resources), files[CODE_OBJECT]
        check_same_kernels(content, verified)
        return CombinedKernels(
            text.encode(), content, [[next(used) for _ in p.kernels] for p in programs]
        )

    def compile_action(self, variant: Variant) -> Action[Any, Any, AmdResult]:
        if isinstance(program := self.program(variant), str):
            return Action(reject, program, None)
        return self.assemble_action(variant.target, [*map(_demands, program.kernels)])

    def call_spec(self, variant: Variant, compiled: AmdResult) -> CallSpec:
        program, names = self.fit_program(variant), _tensor_names(variant)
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
        return [call_for(variant, each) for each in problems(self.fit_program(variant), is_full)]

    def build_note(self, variant: Variant) -> str | None:
        return variant.kernel.remark
