"""Checks a launch against the limits of an AMD GPU, and derives guards for dynamic sizes."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kernmill_runtime.dtypes import DTYPES

from ...emulator.code_object import LANES, LDS_BYTES, SCRATCH_BYTES, CodeObject, KernelCode
from ...model.variants import Variant
from ..launch import check_expressions, constant_sizes, depends_on_call, dynamic_shared, texts
from ..limits import MAX_THREADS, over_limit, over_registers, shared_memory_guard, thread_guard
from ..parameters import c_parameters, in_parens, parameter_names
from .metadata import size_of
from .metadata_checks import AmdLaunch, AmdParameter
from .resources import waves_by_registers

_MAX_SGPRS, _MAX_VGPRS = 102, 256
_DESCRIPTOR = re.compile(r"(?s)\.amdhsa_kernel\b(.*?)\.end_amdhsa_kernel")
_OUT_OF_RANGE = re.compile(
    r"error: .*(?:out of range|should be in range).*\n\s*\.amdhsa_(next_free_[sv]gpr|accum_offset)"
)


class AmdKernel(NamedTuple):
    """What an assembled kernel uses, and the blocks that it allows."""

    sgprs: int
    symbol: str
    lds: int
    scratch: int
    registers: int
    register_bound: int  # the most threads that a compute unit has registers for
    bound: int  # the most threads that its metadata allows
    block: Sequence[int] | None  # the block size that its metadata requires, if any


def expected_launch(launch: Variant) -> AmdLaunch:
    """What the config says of a launch, to check its kernel against."""
    spec = launch.launch_spec
    check_expressions(launch)
    written = {tensor.name for tensor in launch.signature.written}
    parameters = [
        AmdParameter(
            name=name,
            type=each.type,
            size=size_of(each.type),
            is_pointer=bool(each.pointee),
            is_float=not each.pointee and DTYPES[each.type].is_float,
            is_written=each.text in written,
        )
        for name, each in zip(parameter_names(launch), c_parameters(launch), strict=True)
    ]
    return AmdLaunch(
        entry=launch.symbol,
        is_named=spec.entry is not None,
        has_call=spec.call is not None,
        parameters=parameters,
        block=constant_sizes(spec.block, launch, 1),
        shared=dynamic_shared(launch),
    )


def declared_excess(code: str, target: str) -> str | None:
    """Rejects a descriptor with too many registers, before the assembler reports every use."""
    if ".if" in code:  # the descriptor may be in a branch that is skipped
        return None
    for descriptor in _DESCRIPTOR.findall(code):
        numbers = {k: int(n) for k, n in re.findall(r"(?m)\.amdhsa_(\w+)\s+(\d+)\s*$", descriptor)}
        total = numbers.get("next_free_vgpr", 0)
        vector = numbers.get("accum_offset", total if target == "gfx908" else min(total, 256))
        for wanted, most, kind in (
            (vector, _MAX_VGPRS, "VGPRs or AGPRs" if target == "gfx908" else "VGPRs"),
            (total - vector, _MAX_VGPRS, "AGPRs"),
            (numbers.get("next_free_sgpr", 0), _MAX_SGPRS, "SGPRs"),
        ):
            if wanted > most:
                return f"needs {wanted} {kind}, and {target} has {most}"
    return None


def reported_excess(output: str, target: str) -> str | None:
    """Rejects too many registers whose count is an expression that only the assembler knows."""
    if found := _OUT_OF_RANGE.search(output):
        return f"needs more {'SGPRs' if 'sgpr' in found[1] else 'VGPRs'} than {target} has"
    return None


def descriptors_in(text: str) -> dict[str, str]:
    """Each kernel's descriptor text. A kernel has several if an .if chooses among them."""
    found: dict[str, str] = {}
    for each in _DESCRIPTOR.findall(text):
        name = "".join(each.split(maxsplit=1)[:1])
        found[name] = found.get(name, "") + each
    return found


def describe(code: CodeObject, kernel: KernelCode, declared: str) -> AmdKernel:
    """`declared` is the descriptor's source, which has the exact SGPR count; the binary rounds."""
    sgprs = re.findall(r"(?m)\.amdhsa_next_free_sgpr\s+(\d+)\s*$", declared)
    return AmdKernel(
        sgprs=max(map(int, sgprs), default=kernel.registers.scalar),
        symbol=kernel.name,
        lds=kernel.descriptor.lds_bytes,
        scratch=kernel.descriptor.scratch_bytes,
        registers=kernel.registers.rows // (2 if code.architecture == "gfx908" else 1),
        register_bound=LANES * waves_by_registers(code, kernel),
        bound=kernel.metadata[".max_flat_workgroup_size"],
        block=kernel.metadata.get(".reqd_workgroup_size"),
    )


def rejections(expected: AmdLaunch, kernel: AmdKernel, target: str) -> Iterator[str]:
    block = expected.block
    threads, lds = math.prod(block or [1]), expected.shared + kernel.lds
    yield from over_limit(lds, LDS_BYTES, "bytes of LDS", target)
    yield from over_limit(kernel.scratch, SCRATCH_BYTES, "bytes of scratch", target)
    yield from over_limit(threads, MAX_THREADS, "threads in a block", target)
    if threads > kernel.bound:
        yield f"needs {threads} threads in a block, and its metadata allows {kernel.bound}"
    yield from over_registers(threads, kernel.registers, kernel.register_bound, target)
    if block and kernel.block and [*block, 1, 1][:3] != kernel.block:
        yield f"needs a block of {block}, and its metadata requires {kernel.block}"


def guards(launch: Variant, kernel: AmdKernel) -> Iterator[str]:
    yield from thread_guard(launch, min(MAX_THREADS, kernel.bound, kernel.register_bound))
    if depends_on_call(block := launch.launch_spec.block, launch):
        required = zip([*texts(block), "1", "1"], kernel.block or (), strict=False)
        yield from (f"{in_parens(axis)} == {size}" for axis, size in required)
    yield from shared_memory_guard(launch, LDS_BYTES - kernel.lds)
