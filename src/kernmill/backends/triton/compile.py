"""Compiles one Triton function, in a worker."""

import ast
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import triton
from triton.compiler import ASTSource, CompilationError

from kernmill_runtime.debug import debug_level, log

from ...errors import BuildError
from ...execute.action import CALL, Product, failed
from ...execute.tracking.modules import ProjectCode
from ...model.targets import Target, find_target
from ...util.files import digest_json, read_or_none, remove
from ...util.text import encode
from ..cuda_versions import cuda_versions
from ..limits import MAX_THREADS, over_limit
from ..parameters import in_parens
from ..sass import early_start_hazard
from .actions import TritonFunction, TritonKey, TritonResult, file_names
from .arguments import Bindings, LaunchArguments, TritonArgument, has_wide_sizes
from .descriptors import expand_descriptors
from .function import bind, constant_values, find_function, load_source, triton_type, unwrap
from .options import compiler_options, gpu_target, missing_feature
from .overflow import exactness_conditions

_MAX_TENSOR_MEMORY = 512

# Patterns in Triton's IR for what its interpreter lacks, or silently computes wrongly.
_INTERPRETER_LIMITS = {
    r"\b(\d+x)*bf16\b": "Triton's interpreter computes bfloat16 wrongly",
    r"\b(\d+x)*f8E": "Triton's interpreter converts float8 wrongly",
    r"tt\.extern_elementwise": "Triton's interpreter lacks libdevice",
    r"tt\.elementwise_inline_asm": "Triton's interpreter lacks inline assembly",
}


class _CompiledFunction(NamedTuple):
    name: str
    bindings: Bindings
    arguments: LaunchArguments
    compiled: Any


def _ast_source(function: Any, bindings: Bindings) -> ASTSource:
    passed, values = {each.parameter: each for each in bindings.passed}, constant_values(bindings)
    signature, constants, attributes = {}, {}, {}
    for position, parameter in enumerate(function.params):
        argument = passed.get(parameter.name)
        signature[parameter.name] = triton_type(argument) if argument else "constexpr"
        if not argument:
            constants[parameter.name] = values.get(parameter.name, parameter.default)
        elif argument.divisor > 1:
            attributes[position,] = [["tt.divisibility", argument.divisor]]
    return ASTSource(function, signature, constants, attributes)


def _located_error(error: Exception, code: ProjectCode) -> BuildError:
    """Triton counts lines from a function's `def`, and wraps the errors of the ones it calls."""
    place, cause = CALL, str(error)
    link: BaseException | None = error
    while link is not None:
        cause = f"{type(link).__name__}: {link}"
        if isinstance(link, CompilationError):
            cause = str(link.error_message or "")
            line = getattr(link.node, "lineno", 1)
            place = code.locate((link.src or "").partition("\n")[0], line - 1) or place
        link = link.__cause__
    return BuildError(f"{place}: {cause.strip()[:2000]}", str(error))


def _hint_guards(passed: Sequence[TritonArgument]) -> list[str]:
    return [
        f"aligned({each.text}, {each.divisor})"
        if each.pointee
        else f"{in_parens(each.text)} % {each.divisor} == 0"
        for each in passed
        if each.divisor > 1 and each.needs_guard
    ]


def _large_tensor_conditions(
    passed: Sequence[TritonArgument], arguments: LaunchArguments, ttir: str
) -> list[str] | None:
    """What a call with 2**31 elements or more must meet, or None if the function takes none."""
    if not has_wide_sizes(passed, arguments.scalars):
        return None
    return exactness_conditions(ttir, {each.parameter: each.text for each in passed})


def _count_parameters(assembly: str, target: Target) -> int:
    if target.kind == "nvidia":
        return re.split(r"\.entry\b", assembly)[1].partition(")")[0].count(".param")
    return len(re.findall(r"\.value_kind:\s+(?!hidden)\w", assembly))


def _rejections(compiled: Any, target: Target) -> Iterator[str]:
    metadata, name = compiled.metadata, target.name
    threads, columns = metadata.num_warps * target.warp_size, getattr(metadata, "tmem_size", 0) or 0
    yield from over_limit(metadata.shared, target.shared_bytes, "bytes of shared memory", name)
    yield from over_limit(threads, MAX_THREADS, "threads in a block", name)
    yield from over_limit(columns, _MAX_TENSOR_MEMORY, "columns of tensor memory", name)
    if getattr(metadata, "launch_pdl", False) and (
        hazard := early_start_hazard(compiled.asm["cubin"], metadata.name, name)
    ):
        yield f"has launch_pdl, but cannot start early: {hazard}"


def _program_digest(source: str, code: ProjectCode) -> str:
    """A digest of the Python that the interpreter runs. As in a binary, comments do not count."""
    modules = (read_or_none(path) or b"" for path in code.inputs().read if path.endswith(".py"))
    return digest_json([ast.dump(ast.parse(each)) for each in (encode(source), *modules)])


def _describe_launch(
    compiled: Any, assembly: str, expanded: Mapping[str, Any], target: Target
) -> Any:
    metadata = compiled.metadata
    hidden = _count_parameters(assembly, target) - len(expanded["parameters"])
    scratch = [getattr(metadata, f"{use}_scratch_size", 0) or 0 for use in ("global", "profile")]
    return {
        "symbol": metadata.name,
        **expanded,
        **({"cluster": [str(metadata.num_ctas)]} if metadata.num_ctas > 1 else {}),
        **({"starts_early": True} if getattr(metadata, "launch_pdl", False) else {}),
        **({"cooperative": True} if metadata.launch_cooperative_grid else {}),
        "block": [str(metadata.num_warps * target.warp_size)],
        "shared": str(metadata.shared),
        "scratch": (scratch + [0] * hidden)[:hidden],
    }


def _with_amd_details(result: TritonResult, built: Sequence[_CompiledFunction]) -> TritonResult:
    from ...emulator.code_object import CodeObject
    from ...emulator.program import Program
    from ..amdgcn.emulation import unsupported_instructions
    from ..amdgcn.resources import resources_of

    resources, limits = [], []
    for each in built:
        binary, metadata = each.compiled.asm["hsaco"], each.compiled.metadata
        code, block = CodeObject(binary), [metadata.num_warps * metadata.warp_size]
        resources.append(resources_of(code, code.kernel(metadata.name), block, metadata.shared))
        if code.architecture:
            limits.append(unsupported_instructions(Program(binary), metadata.name))
    return replace(result, resources=resources, emulator_limit=next(filter(None, limits), None))


def _collect_results(
    built: Sequence[_CompiledFunction], target: Target
) -> tuple[TritonResult, dict[str, bytes]]:
    files: dict[str, bytes] = {}
    functions = []
    stages = ("cubin", "ptx") if target.kind == "nvidia" else ("hsaco", "amdgcn")
    for number, (name, bindings, arguments, compiled) in enumerate(built):
        binary, assembly = (compiled.asm[stage] for stage in stages)
        files |= dict(zip(file_names(target, number), (binary, assembly.encode()), strict=True))
        expanded, passed = expand_descriptors(bindings.passed, compiled.metadata)
        bindings = bindings._replace(passed=passed)
        launch = _describe_launch(compiled, assembly, expanded, target)
        conditions = _large_tensor_conditions(passed, arguments, compiled.asm["ttir"])
        functions.append(TritonFunction(name, bindings, launch, _hint_guards(passed), conditions))
    operations = re.sub(r'"[^"\n]*"', "", "".join(each.compiled.asm["ttir"] for each in built))
    limits = [why for pattern, why in _INTERPRETER_LIMITS.items() if re.search(pattern, operations)]
    if "scf.while" in operations and any("cooperative" in each.launch for each in functions):
        limits.append(
            "Triton's interpreter runs one program at a time, and these may wait for others"
        )
    rejections = (reason for each in built for reason in _rejections(each.compiled, target))
    result = TritonResult(
        functions=functions,
        needs=re.findall(r"^\.target (sm_\w+)", assembly, re.MULTILINE)[:1] or [target.name],
        rejected=next(rejections, None),
        uses_tf32="inputPrecision = tf32" in operations,
        interpreter_limit=next(iter(limits), None),
    )
    if target.kind == "amd":
        return _with_amd_details(result, built), files
    return replace(result, cuda=cuda_versions(binary, assembly)), files


def compile_functions(key: TritonKey, text: str, scratch: str) -> Product[TritonResult]:
    target = find_target(key.target)
    if reason := missing_feature(key.tunables, target):
        return Product(TritonResult(rejected=reason))
    cache = os.environ["TRITON_CACHE_DIR"] = os.path.abspath(f"{scratch}/triton")
    remove(cache)
    # That cache starts empty each time, so its key need not cover 700 MB of Triton itself.
    triton.runtime.cache.triton_key = str
    code, built = ProjectCode(key.file_name), []
    with code.running():
        module = load_source(code, text)
        for arguments in key.arguments:
            name = find_function(module, arguments.entry, arguments.default_entry)
            function = unwrap(getattr(module, name))
            bindings = bind(function, arguments, key)
            options = compiler_options(key.tunables, function.arg_names, target)
            try:
                source = _ast_source(function, bindings)
                if debug_level():
                    log(f"triton.compile {name} {source.signature} for {target.name}, {options}")
                compiled = triton.compile(source, gpu_target(target), options)
            except Exception as error:
                if isinstance(error, CompilationError):
                    return failed(_located_error(error, code), *code.inputs())
                raise _located_error(error, code) from None
            built.append(_CompiledFunction(name, bindings, arguments, compiled))
    result, files = _collect_results(built, target)
    return Product(replace(result, program=_program_digest(text, code)), files, *code.inputs())
