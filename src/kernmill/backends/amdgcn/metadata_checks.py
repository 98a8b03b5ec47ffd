"""Checks a kernel's metadata against the config, since HIP lays out the arguments by it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from kernmill_runtime.dtypes import DTYPES, find_dtype

from ...emulator.code_object import CodeObject, KernelCode, bits
from ...errors import BuildError, suggestion
from ...execute.action import CALL, SOURCE
from ...model.variants import Variant
from ...util.text import count
from ..launch import check_expressions, constant_sizes, dynamic_shared
from ..parameters import c_parameters
from .metadata import Slot
from .unit import slots_of

_KERNARG_POINTER_BIT = 3  # a bit of the descriptor's properties


class AmdLaunch(NamedTuple):
    """What an assembled kernel is checked against."""

    entry: str
    is_named: bool  # whether the config names the entry
    block: Sequence[int] | None  # None if a call decides it
    shared: int
    parameters: Sequence[Slot] | None = None  # None for a generated source
    written: Sequence[str] = ()  # the names of the parameters that are outputs
    has_call: bool = False
    figures: Mapping[str, float] = {}  # resource figures that only a generator knows


def expected_launch(launch: Variant) -> AmdLaunch:
    spec, slots = launch.launch_spec, slots_of(launch)
    check_expressions(launch)
    outputs = {tensor.name for tensor in launch.signature.written}
    passed = zip(slots, c_parameters(launch), strict=True)
    return AmdLaunch(
        entry=launch.symbol,
        is_named=spec.entry is not None,
        has_call=spec.call is not None,
        parameters=slots,
        written=[slot.name for slot, parameter in passed if parameter.text in outputs],
        block=constant_sizes(spec.block, launch, 1),
        shared=dynamic_shared(launch),
    )


def find_kernel(code: CodeObject, expected: AmdLaunch) -> KernelCode:
    wanted = expected.entry
    if not code.kernels:
        raise BuildError(
            f"{SOURCE}: it describes no kernel; end a template with {{{{ descriptor(vgprs=..., "
            "sgprs=...) }}, or give a plain file .amdhsa_kernel and .amdgpu_metadata"
        )
    if wanted in code.kernels:
        return code.kernels[wanted]
    if not expected.is_named and len(code.kernels) == 1:
        return next(iter(code.kernels.values()))
    if not expected.is_named:
        raise BuildError(f"{CALL}: choose one of {', '.join(code.kernels)} with `entry`")
    raise BuildError(f"{CALL}: the file has no kernel {wanted}{suggestion(wanted, code.kernels)}")


def _mismatch(argument: Mapping[str, Any], given: Slot, expected: AmdLaunch) -> str | None:
    kind, name = argument[".value_kind"], argument.get(".name")
    passed, is_pointer = f"{given.name}, a {given.type}", given.type == "pointer"
    if kind not in ("by_value", "global_buffer"):
        return f"is a {kind}, which kernmill cannot pass"
    if kind == "global_buffer" and not is_pointer:
        return f"is a pointer, and would get {passed}"
    if argument[".size"] != given.size:
        advice = "" if is_pointer else "; cast it in `call`, as in int32(n)"
        return f"has {count(argument['.size'], 'byte')}, and would get {passed}{advice}"
    names = [each.name for each in expected.parameters or ()]
    if name in names and name != given.name and not expected.has_call:
        return f"would get {passed}; set the order with `call`"
    # `.is_const` only repeats a type qualifier, and MISA sets it on outputs too.
    if argument.get(".actual_access") == "read_only" and given.name in expected.written:
        return f"is declared read-only, and would get the output {given.name}"
    declared = find_dtype(str(argument.get(".type_name", argument.get(".value_type", ""))))
    is_float = not is_pointer and DTYPES[given.type].is_float
    if kind == "by_value" and declared and declared.is_float != is_float:
        return f"is a {declared.name}, and would get {passed}"
    return None


def metadata_errors(kernel: KernelCode, expected: AmdLaunch) -> Iterator[str]:
    parameters, arguments, metadata = expected.parameters or (), kernel.arguments, kernel.metadata
    if len(arguments) != len(parameters):
        names = ", ".join(each.name for each in parameters)
        yield (
            f"{CALL}: the metadata of {kernel.name} lists {count(len(arguments), 'argument')}, "
            f"and it would get {len(parameters)}: {names}; choose them with `call`"
        )
    for number, (argument, given) in enumerate(zip(arguments, parameters, strict=False), 1):
        if problem := _mismatch(argument, given, expected):
            label = f" ({argument['.name']})" if ".name" in argument else ""
            yield f"{CALL}: by its metadata, argument {number}{label} of {kernel.name} {problem}"
    end = 0
    for argument in sorted(metadata.get(".args", ()), key=lambda each: each[".offset"]):
        if argument[".offset"] < end:
            yield f"{SOURCE}: arguments of {kernel.name} overlap at offset {argument['.offset']}"
        end = argument[".offset"] + argument[".size"]
    if end > (size := metadata[".kernarg_segment_size"]):
        yield f"{SOURCE}: the arguments of {kernel.name} take {end} bytes, but it reserves {size}"
    descriptor = kernel.descriptor
    if arguments and not (bits(descriptor.properties, _KERNARG_POINTER_BIT) or descriptor.preload):
        yield f"{SOURCE}: {kernel.name} lacks .amdhsa_user_sgpr_kernarg_segment_ptr 1"
    for key, value in (
        (".group_segment_fixed_size", descriptor.lds_bytes),
        (".private_segment_fixed_size", descriptor.scratch_bytes),
        (".wavefront_size", descriptor.lanes),
    ):
        if metadata[key] != value:
            yield f"{SOURCE}: the metadata of {kernel.name} has {key}: {metadata[key]}, not {value}"
    if kernel.address % 256:
        yield f"{SOURCE}: {kernel.name} must start at a multiple of 256; put .p2align 8 before it"
