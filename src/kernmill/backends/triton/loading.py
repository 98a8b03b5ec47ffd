"""Loads a Triton source for a target, and finds its functions. Runs in a worker.

    code = TargetCode(file_name, target)
    with code.running():
        function = unwrap(getattr(code.load(text), name))

The action must name the target in its `gpu`, or have `for_target(target)` in its environment.
"""

import contextlib
import functools
import importlib.abc
import re
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any
from unittest import mock

import triton

from kernmill_runtime.serving.identity import identify, is_triton_function, source_of

from ...errors import BuildError, suggestion
from ...execute.action import SOURCE
from ...execute.tracking import modules
from ...execute.tracking.installed import is_installed
from ...model.targets import Target, find_target
from .device import TORCH_FUNCTIONS, TORCH_VERSIONS, WITHOUT_A_GPU, Driver
from .top_level import guard_statements, loading_module, needs_gpu, skip_statement, skipped_names
from .torch_stand_in import STAND_IN, StandIn, is_caused_by_stand_in, stand_in_module

# These keep no answer that depends on the target, so one import of them serves every target.
_FOR_ANY_TARGET = {"triton", "torch", "numpy", "ml_dtypes"}
_STAND_IN_NOTE = (
    "torch is not installed, and kernmill's stand-in for it is not enough here: pip install torch "
    "(its build for CPUs will do)"
)
_running: "list[TargetCode]" = []


def _ask_for_target() -> Target:
    if not _running:
        return find_target(modules.gpu)
    _running[-1].has_asked = True
    return _running[-1].target


def _is_answered_from_target() -> bool:
    """Whether the caller's caller is told of the target. Torch itself and references never are."""
    variables = sys._getframe(2).f_globals
    if str(variables.get("__name__")).partition(".")[0] == "torch":
        return False
    return bool(_running or (modules.gpu and is_installed(str(variables.get("__file__")))))


def _answering(real: Callable[..., Any], path: str) -> Callable[..., Any]:
    @functools.wraps(real, updated=())
    def function(*arguments: Any, **options: Any) -> Any:
        if _is_answered_from_target():
            return TORCH_FUNCTIONS[path](_ask_for_target())
        if _running and path in WITHOUT_A_GPU:  # torch's own code acts alike on every machine
            return WITHOUT_A_GPU[path]
        return real(*arguments, **options)

    return function


def _version_property(name: str, real: Any) -> property:
    def read(module: object) -> Any:
        return TORCH_VERSIONS[name](_ask_for_target()) if _is_answered_from_target() else real

    return property(read)


@functools.cache
def _patch_torch(torch: Any) -> None:
    for path in TORCH_FUNCTIONS:
        *owners, name = path.split(".")
        with contextlib.suppress(AttributeError):  # this version of torch lacks it
            owner = functools.reduce(getattr, owners, torch)
            setattr(owner, name, _answering(getattr(owner, name), path))
    versions = {n: _version_property(n, getattr(torch.version, n, None)) for n in TORCH_VERSIONS}
    torch.version.__class__ = type("module", (type(torch.version),), versions)
    initialize = torch.cuda._lazy_init  # torch calls it before any use of the GPU

    def initialize_or_skip() -> None:
        skip_statement()
        initialize()

    torch.cuda._lazy_init = initialize_or_skip
    construct = torch.library.Library.__init__

    def construct_and_note(library: Any, *arguments: Any, **options: Any) -> None:
        construct(library, *arguments, **options)
        if _running and not is_installed(str(loading_module().get("__file__"))):
            _running[-1].op_libraries.append(library)

    if not isinstance(torch, StandIn):
        torch.library.Library.__init__ = construct_and_note


class _TorchFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Patches the real torch as soon as it has loaded, and gives the stand-in if there is none."""

    def find_spec(self, fullname: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if fullname.startswith("torch.") and isinstance(sys.modules.get("torch"), StandIn):
            return ModuleSpec(fullname, self, is_package=True)
        if fullname != "torch":
            return None
        others = (each for each in sys.meta_path if each is not self)
        spec = next(filter(None, (each.find_spec(fullname, path) for each in others)), None)
        if spec is None or spec.loader is None:
            return ModuleSpec(fullname, self, is_package=True)
        execute = spec.loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            execute(module)
            _patch_torch(module)

        spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec

    def create_module(self, spec: ModuleSpec) -> Any:
        return stand_in_module(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == "torch":
            _patch_torch(module)


@contextlib.contextmanager
def _patched_torch() -> Iterator[None]:
    if torch := sys.modules.get("torch"):
        _patch_torch(torch)
    sys.meta_path.insert(0, finder := _TorchFinder())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        if isinstance(sys.modules.get("torch"), StandIn):  # a reference must not get it
            for name in [name for name in sys.modules if name.partition(".")[0] == "torch"]:
                del sys.modules[name]


class TargetCode(modules.ProjectCode):
    """Code that, while it is running, sees one GPU of the target and no other."""

    def __init__(self, path: str, target: Target) -> None:
        super().__init__(path)
        self.target = target
        self.has_asked = False
        self.op_libraries: list[Any] = []  # those of torch that the project's modules have made

    @property
    def _imports_packages(self) -> bool:
        return bool(self.installed_imports() - _FOR_ANY_TARGET)

    @property
    def depends_on_target(self) -> bool:
        """Whether it may have asked about the GPU. A package does so only when first imported."""
        return self.has_asked or self._imports_packages

    @contextlib.contextmanager
    def on_target(self) -> Iterator[None]:
        """Answers questions about the GPU. It is enough for code that is loaded already."""
        driver = triton.runtime.driver
        before = driver._active
        driver.set_active(Driver(_ask_for_target))
        _running.append(self)
        try:
            yield
        finally:
            _running.pop()
            if not modules.gpu:
                driver.set_active(before)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        if modules.gpu not in ("", self.target.name):
            raise BuildError(f"a worker that has imported for {modules.gpu} got {self.target.name}")
        with self.on_target(), _patched_torch():
            try:
                with super().running():
                    yield
            finally:
                while self.op_libraries:  # the next variant defines the same ops again
                    self.op_libraries.pop()._destroy()
                if self._imports_packages:
                    modules.gpu = self.target.name

    def load(self, text: str | None = None, edit: modules.Edit | None = None) -> ModuleType:
        with contextlib.ExitStack() as patches:
            for owner, name, replacement in (
                (triton.KernelInterface, "__getitem__", lambda kernel, grid: needs_gpu),
                (triton.KernelInterface, "warmup", needs_gpu),
                (triton.testing.Mark, "run", needs_gpu),
            ):
                patches.enter_context(mock.patch.object(owner, name, replacement))
            return super().load(text, edit or guard_statements)

    def load_module(self, text: str, installed: str | None) -> ModuleType:
        """The source itself, or the `installed` module that it imports."""
        if installed is None:
            return self.load(text)
        self.watch_package(installed.partition(".")[0])
        self.load(text)
        return sys.modules[installed]

    def blame(self, error: BaseException, called: CodeType | None = None) -> BuildError:
        blamed = super().blame(error, called)
        if isinstance(sys.modules.get("torch"), StandIn) and is_caused_by_stand_in(error):
            return BuildError(f"{blamed}\n{_STAND_IN_NOTE}", blamed.log)
        return blamed


def explain(message: str, function: Any) -> str:
    """Adds to an error in compiling the function what loading has to do with it."""
    variables = function.fn.__globals__
    constants = (each for each in variables.values() if isinstance(each, triton.language.constexpr))
    if STAND_IN in message or any(isinstance(each.value, StandIn) for each in constants):
        return f"{message}\n{_STAND_IN_NOTE}"
    for name in sorted(skipped_names(variables) & {*re.findall(r"\w+", message)}):
        message += f"\nthe statement that sets {name} needs a GPU, so the build skips it"
    return message


def _numbers(value: Any) -> Iterator[float]:
    if isinstance(value, triton.language.constexpr):
        yield from _numbers(value.value)
    elif isinstance(value, tuple | list | triton.language.tuple):
        yield from (number for each in value for number in _numbers(each))
    elif type(value) in (int, float):
        yield value


def reached_functions(function: Any) -> list[Any]:
    """A jitted function, and those that it calls outside Triton's own library."""
    dependencies = identify(function).dependencies
    reached = (value for each in dependencies for value in (each.reader, each.value))
    jitted = filter(is_triton_function, [function, *reached])
    return [each for each in jitted if not each.__module__.startswith("triton.")]


def reached_source(function: Any) -> list[str]:
    """The text of `reached_functions`, and an assignment for each global number that they read."""
    texts = [*map(source_of, reached_functions(function))]
    for _, path, value in identify(function).dependencies:
        texts += (f"{path[-1]} = {number}" for number in _numbers(value))
    return [*dict.fromkeys(texts)]


def _layers(value: Any) -> Iterator[Any]:
    """A kernel, and each one that it wraps. A package may have wrappers of its own."""
    while isinstance(value, triton.KernelInterface):
        yield value
        value = getattr(value, "fn", None)


def decorators(value: Any) -> list[Any]:
    """The `autotune` and `heuristics` around a jitted function, outermost first."""
    kinds = triton.runtime.Autotuner, triton.runtime.Heuristics
    return [each for each in _layers(value) if isinstance(each, kinds)]


def unwrap(value: Any) -> Any:
    """The jitted function under any wrappers, or None if there is none."""
    return next(filter(is_triton_function, _layers(value)), None)


def find_function(module: ModuleType, entry: str, is_named: bool) -> str:
    """An `entry` that the config does not name is only the first choice."""
    names = [name for name, value in vars(module).items() if unwrap(value) is not None]
    if entry in names:
        return entry
    if not is_named and len(names) == 1:
        return names[0]
    if not is_named and names:
        raise BuildError(f"{SOURCE}: choose one of {', '.join(names)} with `entry`")
    wanted = f" named {entry}{suggestion(entry, names)}" if is_named else ""
    raise BuildError(f"{SOURCE}: there is no @triton.jit function{wanted}")
