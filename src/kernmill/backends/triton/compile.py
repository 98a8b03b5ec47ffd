"""Compiles one Triton function, in a worker."""

import ast
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import triton
from triton.backends import backends
from triton.compiler import ASTSource, CompilationError, make_backend
from triton.runtime.interpreter import InterpreterBuilder

from kernmill_runtime.debug import debug_level, log
from kernmill_runtime.serving.identity import identify

from ...errors import BuildError
from ...execute.action import CALL, Product, failed
from ...execute.tracking.installed import is_installed
from ...execute.tracking.modules import ProjectCode
from ...model.targets import Target, find_target
from ...util.files import digest_json, read_or_none, remove
from ...util.text import encode
from ..cuda_versions import cuda_versions
from ..launch import MAX_THREADS, over_limit
from ..sass import early_start_hazard
from .actions import TritonFunction, TritonKey, TritonResult, file_names
from .arguments import Bindings
from .device import gpu_target
from .function import bind, constant_values, triton_type
from .launches import describe_function
from .loading import TargetCode, explain, find_function, reached_functions, reached_source, unwrap
from .specializations import Compiler, compile_specializations

_MAX_TENSOR_MEMORY = 512
_EXAMPLES = {"nvidia": "sm_90", "amd": "gfx942"}
_BY_THE_TARGET = "`targets` decides it"
# The options that a config cannot set, and why.
_REFUSED = {
    "arch": _BY_THE_TARGET,
    "backend_name": _BY_THE_TARGET,
    "warp_size": _BY_THE_TARGET,
    "cluster_dims": "set num_ctas instead",
    "extern_libs": "the build could not tell when those files change",
    "ir_override": "the build could not tell when that file changes",
    "instrumentation_mode": "an instrumented kernel needs Triton's own launcher",
}

# Patterns in Triton's IR for what its interpreter lacks. Any error that it raises is a failure.
_INTERPRETER_LIMITS = {
    r'tt\.elementwise_inline_asm "(?!griddepcontrol)': "inline assembly",
    r"tt\.map_elementwise": "tl.map_elementwise",
}
if not hasattr(InterpreterBuilder, "create_dot_scaled"):
    _INTERPRETER_LIMITS[r"tt\.dot_scaled"] = "tl.dot_scaled"


def missing_feature(tunables: Mapping[str, Any], target: Target) -> str | None:
    """Why a variant with these tunables is rejected for this target, if it is."""
    if tunables.get("num_ctas", 1) != 1 and not target.has_clusters:
        return f"needs clusters (num_ctas), and {target.name} has none"
    for option, feature, is_available in (
        ("launch_cooperative_grid", "a cooperative launch", target.kind == "nvidia"),
        ("launch_pdl", "programmatic dependent launch", target.has_clusters),  # both since sm_90
    ):
        if tunables.get(option) and not is_available:
            return f"needs {feature} ({option}), which kernmill cannot do on {target.name}"
    return None


def known_options(target: Target) -> set[str]:
    defaults = make_backend(gpu_target(target)).parse_options({"enable_fp_fusion": True})
    return {each.name for each in fields(defaults)}


def _all_options() -> list[str]:
    """A config for several vendors may set an option that only one of them has."""
    targets = (find_target(name) for kind, name in _EXAMPLES.items() if kind in backends)
    return sorted({name for target in targets for name in known_options(target)})


def compiler_options(
    tunables: Mapping[str, Any], parameters: Collection[str], target: Target
) -> dict[str, Any]:
    """The tunables that are options of this Triton. `parameters` are the function's own."""
    known = known_options(target)
    for name in sorted(_REFUSED.keys() & tunables.keys() - {*parameters}):
        raise BuildError(f"{CALL}: Triton's option {name} cannot be set: {_REFUSED[name]}")
    return {name: tunables[name] for name in sorted(known & tunables.keys() - _REFUSED.keys())}


def _ast_source(function: Any, bindings: Bindings) -> ASTSource:
    passed, values = {each.parameter: each for each in bindings.passed}, constant_values(bindings)
    signature, constants, attributes = {}, {}, {}
    for position, parameter in enumerate(function.params):
        argument = passed.get(parameter.name)
        signature[parameter.name] = triton_type(argument) if argument else "constexpr"
        if not argument:
            constants[parameter.name] = values.get(parameter.name, parameter.default)
            continue
        hints = [["tt.divisibility", argument.divisor]] if argument.divisor > 1 else []
        if argument.is_buffer and triton.knobs.amd.use_buffer_ops:
            hints.append(["tt.pointer_range", 32])
        if hints:
            attributes[position,] = hints
    return ASTSource(function, signature, constants, attributes)


def located_error(error: Exception, code: ProjectCode, function: Any) -> BuildError:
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
    return BuildError(explain(f"{place}: {cause.strip()[:2000]}", function), str(error))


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


def _program_digest(source: str, code: ProjectCode, jitted: Sequence[Any]) -> str:
    """A digest of the Python that the interpreter runs. As in a binary, comments do not count."""
    modules = (read_or_none(path) or b"" for path in code.inputs().read if path.endswith(".py"))
    trees = [ast.dump(ast.parse(each)) for each in (encode(source), *modules)]
    # Installed files are not among those that were read, so what is used of them counts.
    has_installed = code.installed_imports() - {"triton"}
    return digest_json([*trees, *(identify(each).fingerprint for each in jitted if has_installed)])


def _with_amd_details(result: TritonResult, kernels: Sequence[Any]) -> TritonResult:
    from ...emulator.code_object import CodeObject
    from ...emulator.program import Program
    from ..amdgcn.emulation import unsupported_instructions
    from ..amdgcn.limits import resources_of

    resources, limits = [], []
    for compiled in kernels:
        binary, metadata = compiled.asm["hsaco"], compiled.metadata
        code, block = CodeObject(binary), [metadata.num_warps * metadata.warp_size]
        resources.append(resources_of(code, code.kernel(metadata.name), block, metadata.shared))
        if code.architecture:
            limits.append(unsupported_instructions(Program(binary), metadata.name))
    return replace(result, resources=resources, emulator_limit=next(filter(None, limits), None))


def collect_results(
    functions: Sequence[TritonFunction], kernels: Sequence[Any], target: Target, program: str
) -> tuple[TritonResult, dict[str, bytes]]:
    """`kernels` are what `triton.compile` has returned for each of the functions."""
    files: dict[str, bytes] = {}
    stages = ("cubin", "ptx") if target.kind == "nvidia" else ("hsaco", "amdgcn")
    for number, compiled in enumerate(kernels):
        binary, assembly = (compiled.asm[stage] for stage in stages)
        files |= dict(zip(file_names(target, number), (binary, assembly.encode()), strict=True))
    # Quoted text is cut short, since a kernel's messages could look like operations.
    ttir = "".join(each.asm["ttir"] for each in kernels)
    operations = re.sub(r'"(?:(griddepcontrol|tt\.\w+)[^"\n]*|[^"\n]*)"', r'"\1"', ttir)
    lacking = (what for text, what in _INTERPRETER_LIMITS.items() if re.search(text, operations))
    result = TritonResult(
        functions=functions,
        needs=re.findall(r"^\.target (sm_\w+)", assembly, re.MULTILINE)[:1] or [target.name],
        rejected=next((why for each in kernels for why in _rejections(each, target)), None),
        program=program,
        uses_tf32="inputPrecision = tf32" in operations,
        interpreter_limit=next((f"Triton's interpreter lacks {what}" for what in lacking), None),
        cuda=cuda_versions(binary, assembly) if target.kind == "nvidia" else None,
    )
    return _with_amd_details(result, kernels) if target.kind == "amd" else result, files


def use_empty_cache(scratch: str) -> None:
    cache = os.environ["TRITON_CACHE_DIR"] = os.path.abspath(f"{scratch}/triton")
    remove(cache)
    # That cache starts empty each time, so its key need not cover 700 MB of Triton itself.
    triton.runtime.cache.triton_key = str


def _compiler(function: Any, key: TritonKey, target: Target, code: ProjectCode) -> Compiler:
    chosen = compiler_options(key.tunables, function.arg_names, target)
    options = {"enable_fp_fusion": True} | chosen

    def compile_with(bindings: Bindings, is_required: bool) -> Any:
        try:
            source = _ast_source(function, bindings)
            if debug_level():
                what = f"{function.__name__} {source.signature}"
                log(f"triton.compile {what} for {target.name}, {options}")
            compiled = triton.compile(source, gpu_target(target), options)
        except Exception as error:
            is_in_source = isinstance(error, CompilationError)
            if is_in_source and not is_required:  # as where a constant lacks a tensor's method
                return None
            raise located_error(error, code, function) from (error if is_in_source else None)
        return compiled if is_required or not any(_rejections(compiled, target)) else None

    return compile_with


def compile_functions(key: TritonKey, text: str, scratch: str) -> Product[TritonResult]:
    target = find_target(key.target)
    if reason := missing_feature(key.tunables, target):
        return Product(TritonResult(rejected=reason))
    use_empty_cache(scratch)
    code, functions, kernels = TargetCode(key.file_name, target), [], []
    with code.running():
        module = code.load_module(text, key.module)
        names = [find_function(module, each.entry, each.is_named) for each in key.arguments]
        jitted, launches = [unwrap(getattr(module, name)) for name in names], []
        for each in (each for function in jitted for each in reached_functions(function)):
            if is_installed(each.fn.__code__.co_filename):
                code.watch_package(each.__module__.partition(".")[0])
        for function, arguments in zip(jitted, key.arguments, strict=True):
            launches.append(
                (bind(function, arguments, key), _compiler(function, key, target, code))
            )
        try:
            binaries = compile_specializations(launches)
        except BuildError as error:
            if isinstance(error.__cause__, CompilationError):
                return failed(error, *code.inputs())
            raise
        for number, own in enumerate(binaries):
            for bindings, compiled in own:
                named = names[number], bindings, key.arguments[number]
                functions.append(
                    describe_function(*named, compiled, target)._replace(launch_number=number)
                )
                kernels.append(compiled)
    program = _program_digest(text, code, jitted)
    result, files = collect_results(functions, kernels, target, program)
    has_launchers = key.module or "torch" in vars(module)  # whose numbers say nothing of a kernel
    reached = [each for f in jitted for each in reached_source(f)] if has_launchers else []
    result = replace(result, depends_on_target=code.depends_on_target, reached_code=reached)
    parameters = [name for function in jitted for name in function.arg_names]
    result = replace(result, parameters=parameters, options=_all_options())
    return Product(result, files, *code.inputs())
