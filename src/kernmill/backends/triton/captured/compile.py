"""Compiles one specialization of a captured function as Triton's JIT would, in a worker."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

import triton
from triton.compiler import ASTSource, CompilationError
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.errors import OutOfResources, PTXASError

from kernmill_runtime.dtypes import find_dtype
from kernmill_runtime.serving import spelling
from kernmill_runtime.serving.identity import (
    identify,
    innermost,
    is_triton_function,
    source_of,
    unread_constants,
)

from ....errors import BuildError, suggestion
from ....execute.action import CALL, SOURCE, Product, failed
from ....model.captured import FUNCTION_FILE, VARIABLE_MARK, Texts
from ....model.targets import Target, find_target
from ....util.text import encode
from ..actions import TritonFunction
from ..arguments import Bindings, TritonArgument
from ..compile import (
    collect_results,
    compiler_options,
    known_options,
    located_error,
    missing_feature,
    use_empty_cache,
)
from ..device import gpu_target
from ..launches import describe_launch
from ..loading import TargetCode
from ..pointers import find_memory_use
from .actions import CapturedKey, CapturedResult

_REFUSED_VARIABLES = {
    "TRITON_OVERRIDE_ARCH": "`targets` decides it",
    "TRITON_KERNEL_OVERRIDE": "the build could not tell when those files change",
    "TRITON_LIBDEVICE_PATH": "the build could not tell when that file changes",
    "TRITON_INSTRUMENTATION_MODE": "an instrumented kernel needs Triton's own launcher",
}


def _variables(arguments: Texts) -> dict[str, str]:
    variables = {name[1:]: text for name, text in arguments.items() if name[0] == VARIABLE_MARK}
    for name in variables:
        if name in _REFUSED_VARIABLES:
            raise BuildError(f"{CALL}: ${name} cannot be set: {_REFUSED_VARIABLES[name]}")
        if name not in spelling.SWITCHES:
            hint = suggestion(name, spelling.SWITCHES)
            raise BuildError(f"{CALL}: {name} is no variable that changes Triton's code{hint}")
    return variables


def _set_switches(values: Mapping[str, str]) -> None:
    for name in spelling.SWITCHES:
        os.environ.pop(name, None)
    os.environ.update(values)


@contextlib.contextmanager
def _only_these_switches(variables: Mapping[str, str]) -> Iterator[None]:
    """The binary is for the variables that the program had, and not for those of the build."""
    before = {name: os.environ[name] for name in spelling.SWITCHES if name in os.environ}
    _set_switches(variables)
    try:
        yield
    finally:
        _set_switches(before)


def _read_options(function: Any, arguments: Texts, target: Target) -> dict[str, Any]:
    """Also checks that `arguments` has every parameter, and no unknown name."""
    known, unread = known_options(target), unread_constants(function)
    for name in arguments:
        if name[0] != VARIABLE_MARK and name not in (*function.arg_names, *known):
            raise BuildError(
                f"{CALL}: {name} is neither a parameter of {function.__name__} nor an option of "
                f"Triton{suggestion(name, [*function.arg_names, *known])}"
            )
    if missing := [n for n in function.arg_names if n not in arguments and n not in unread]:
        raise BuildError(
            f"{CALL}: this specialization lacks {', '.join(missing)}. If {function.__name__} has "
            "changed, delete the line and run `kernmill capture` again"
        )
    passed = {each.name for each in function.params if not each.is_constexpr}
    values = {n: spelling.parse_constant(arguments[n]) for n in known & arguments.keys() - passed}
    options = compiler_options(values, function.arg_names, target)
    if "ptx_options" in known:  # Triton reads that variable only when it is imported
        options.setdefault("ptx_options", arguments.get(f"{VARIABLE_MARK}PTXAS_OPTIONS"))
    return {
        name: value for name, value in options.items() if value is not None or name == "ptx_options"
    }


def _exact_arguments(function: Any, arguments: Texts) -> dict[str, str]:
    """The texts that serving gives such a launch, however the config spells them."""
    passed = {each.name for each in function.params if not each.is_constexpr}
    unread, exact = unread_constants(function), {}
    for name, text in arguments.items():
        if name[0] == VARIABLE_MARK or name in passed:
            exact[name] = spelling.exact(text) if name in passed else text
        elif name not in unread:
            value = spelling.parse_constant(text)
            is_default = value is None or value == spelling.DEFAULT_OPTIONS.get(name)
            if name in function.arg_names or not is_default:
                exact[name] = spelling.spell_constant(value, is_exact=True)
    return exact


def _dtype_name(text: str) -> str:
    if (dtype := find_dtype({"u1": "bool"}.get(text, text))) is None:
        raise BuildError(f"{CALL}: kernmill cannot pass a value of the type {text}")
    return dtype.name


def _passed_argument(path: str, type_text: str) -> TritonArgument:
    if type_text.startswith("*"):
        try:
            triton.language.str_to_ty(type_text, None)
        except KeyError as error:
            raise BuildError(f"{CALL}: {path} points to {error}, which is no type") from None
        return TritonArgument(path, "pointer", parameter=path)
    if not type_text.startswith("tensordesc<"):
        return TritonArgument(path, _dtype_name(type_text), parameter=path)
    element, _, rest = type_text.removeprefix("tensordesc<").partition("[")
    block = [int(size) for size in rest.partition("]")[0].split(",")]
    descriptor = {
        "tensor": f"{path}.base",
        "type": _dtype_name(element),
        "shape": [f"{path}.shape.{axis}" for axis in range(len(block))],
        "strides": [f"{path}.strides.{axis}" for axis in range(len(block) - 1)],
        "block": block,
    }
    return TritonArgument(path, "descriptor", descriptor=descriptor, parameter=path)


def _passed(function: Any, arguments: Texts) -> list[TritonArgument]:
    """What the binary takes. Each text is a parameter's name, with `.N` for a tuple's item."""
    return [
        _passed_argument(".".join([parameter.name, *map(str, path)]), leaf.type)
        for parameter in function.params
        if not parameter.is_constexpr
        for path, leaf in spelling.leaves(spelling.parse_argument(arguments[parameter.name]))
        if isinstance(leaf, spelling.Typed)
    ]


def _is_skipped_by_autotuners(error: BaseException | None) -> bool:
    while error is not None:
        if isinstance(error, CompileTimeAssertionFailure | OutOfResources | PTXASError):
            return True
        error = error.__cause__
    return False


def _source_class(function: Any) -> Any:
    if function.is_gluon():
        from triton.experimental.gluon._runtime import GluonASTSource

        return GluonASTSource
    return ASTSource


def _compile(function: Any, key: CapturedKey, code: TargetCode) -> Product[CapturedResult]:
    target, identity = code.target, identify(function)
    options = _read_options(function, key.arguments, target)
    about: dict[str, Any] = {"fingerprint": identity.fingerprint, "parts": identity.parts}
    if reason := missing_feature(options, target):
        return Product(CapturedResult(rejected=reason, **about))
    inputs = spelling.compiler_inputs(function, key.arguments)
    passed = _passed(function, key.arguments)
    try:
        with _only_these_switches(_variables(key.arguments)):
            source = _source_class(function)(function, *inputs)
            compiled = triton.compile(source, gpu_target(target), options)
    except BuildError:
        raise
    except Exception as error:
        located = located_error(error, code, function)
        is_recurring = isinstance(error, CompilationError)
        if _is_skipped_by_autotuners(error) or (key.may_be_rejected and is_recurring):
            cause = str(located).removeprefix(f"{CALL}: ").replace(SOURCE, key.file_name)
            return Product(CapturedResult(rejected=f"does not compile: {cause}", **about))
        if is_recurring:
            return failed(located, (), ())
        raise located from None
    launch, passed = describe_launch(passed, compiled, target)
    described = TritonFunction(key.entry, Bindings(passed, {}), launch, False, None)
    result, files = collect_results([described], [compiled], target, identity.fingerprint)
    reached = (each.value for each in identity.dependencies if is_triton_function(each.value))
    sources = dict.fromkeys(map(source_of, (function, *reached)))
    files[FUNCTION_FILE] = encode("\n\n".join(sources))
    about["name"] = function.__name__
    about["arguments"] = _exact_arguments(function, key.arguments)
    about["memory_use"] = find_memory_use(compiled.asm["ttir"], launch["parameters"])
    about["depends_on_target"] = code.depends_on_target
    return Product(CapturedResult(**vars(result) | about), files)


def compile_function(key: CapturedKey, text: str, scratch: str) -> Product[CapturedResult]:
    use_empty_cache(scratch)
    code = TargetCode(key.file_name, find_target(key.target))
    with code.running():
        function = innermost(getattr(module := code.load(text), key.entry, None))
        if not isinstance(function, triton.JITFunction):
            hint = suggestion(key.entry, [name for name in vars(module) if name != key.entry])
            raise BuildError(f"{SOURCE}: there is no @triton.jit function named {key.entry}{hint}")
        try:
            product = _compile(function, key, code)
        except spelling.SpellingError as error:
            raise BuildError(f"{CALL}: {error}") from None
    return Product(product.outcome, product.files, *code.inputs())
