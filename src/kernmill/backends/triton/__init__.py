"""The backend `triton`: compiles a Triton function for NVIDIA or AMD, and needs no GPU for that."""

import functools
import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence

from kernmill_runtime.expressions import parse

from ...errors import BuildError, MissingToolError
from ...execute.action import Action
from ...model.artifact import INDEX_LIMIT, CallSpec
from ...model.source import Language, Source, TunableNames
from ...model.spec import BackendTraits, Decorated, FunctionSource
from ...model.strides import offset_range
from ...model.targets import NAMES, Target
from ...model.variants import Variant
from ...util.files import digest_json
from ...util.text import decode
from ..amdgcn import EMULATED
from ..descriptor_options import DescriptorOptions
from ..descriptors import descriptor_guards
from ..interface import Backend, StandIn, ToolStatus
from ..launch import texts
from ..parameters import elements_of, in_parens
from .actions import (
    InterpreterSettings,
    TritonFunction,
    TritonKey,
    TritonResult,
    compile_variant,
    file_names,
    find_troubles,
    for_target,
    open_emulator,
    open_interpreter,
)
from .arguments import launch_arguments
from .descriptor_rules import check_alignment_rules
from .queries import DecoratorQueries

# Triton, LLVM and ptxas read many switches from the environment, under these prefixes.
_VARIABLES = (
    "TRITON_*", "PTXAS_*", "DISABLE_PTXAS_OPT", "DISABLE_LLVM_OPT", "DISABLE_MMA_*", "AMDGCN_*",
    "LLVM_*", "NVPTX_*", "MLIR_*", "USE_IR_LOC", "ALLOW_LHS_TMEM_*", "STORE_TMEM_*",
    "PYTHONPATH",
)  # fmt: skip
# These change no binary. PYTHONPATH is left out since the modules themselves are tracked.
_NOT_IN_KEY = (
    "TRITON_CACHE_DIR", "TRITON_HOME", "TRITON_INTERPRET", "TRITON_PRINT_AUTOTUNING", "PYTHONPATH",
)  # fmt: skip

# Line information would put the source's path into the binary.
COMPILE_MODE = {"TRITON_DISABLE_LINE_INFO": "1", "TRITON_INTERPRET": "0"}
_INTERPRET_MODE = {"TRITON_INTERPRET": "1"}
_REMEDY = "pip install triton"
_FEW_ELEMENTS = 4096


def _hint_guards(function: TritonFunction) -> Iterator[str]:
    yield from function.constant_guards
    for each in function.bindings.passed:
        if each.divisor > 1 and each.needs_guard and each.pointee:
            yield f"aligned({each.text}, {each.divisor})"
        elif each.divisor > 1 and each.needs_guard:
            yield f"{in_parens(each.text)} % {each.divisor} == 0"


def _overflow_guards(launch: Variant, conditions: Sequence[str] | None) -> list[str]:
    """Guards against tensors that have or span about 2**31 elements, if indices could overflow."""
    if conditions == []:
        return []
    own = launch.implementation
    limit = "2 ** 31" if own.generated else INDEX_LIMIT  # a formula guards its own loops' ends
    tensors = launch.tensors.values()
    reached = [*map(elements_of, tensors), *(offset_range(t) for t in tensors if t.is_strided)]
    small = [f"{each} < {limit}" for each in reached]
    grid = [in_parens(axis.expression.text) for axis in launch.launch_spec.grid]
    exact = " and ".join(conditions or ()).format(*grid, 1, 1)
    # Guards are evaluated before workspaces exist, so they cannot name one.
    if not exact or {each.tensor.name for each in own.workspace}.intersection(parse(exact).names):
        return small
    return [f"{' and '.join(small)} or {exact}"]


def _condition(special: TritonFunction, general: TritonFunction, launch: Variant) -> str:
    """What a call that the general binary takes must also meet for the special one."""
    met = {*_hint_guards(general)}
    parts = [each for each in _hint_guards(special) if each not in met]
    passed = special.bindings.passed
    if not parts:  # leaves the general binary some calls that are small enough to verify it on
        counts = ", ".join(elements_of(launch.tensors[e.text]) for e in passed if e.is_buffer)
        parts.append(f"max({counts}, 0) > {_FEW_ELEMENTS}")
    parts += (each.buffer_condition for each in passed if each.is_buffer and each.buffer_condition)
    overflow = _overflow_guards(launch, general.large_tensor_conditions)
    if general.large_tensor_conditions is not None:  # else only small tensors get this far
        own = _overflow_guards(launch, special.large_tensor_conditions)
        parts += (f"({each})" for each in own if each not in overflow)
    return " and ".join(dict.fromkeys(parts))


def _grids(launch: Variant, functions: Sequence[TritonFunction]) -> Iterator[list[str]]:
    """The grid of each of a launch's binaries. It is empty for all but the first whose condition
    holds, and the runtime skips a launch with an empty grid."""
    earlier: list[str] = []
    for function in functions:
        grid = texts(launch.launch_spec.grid)
        for blocks in function.launch.get("cluster", ()):  # each program is a whole cluster
            grid[0] = f"{in_parens(grid[0])} * {blocks}"
        own = [] if function is functions[-1] else [_condition(function, functions[-1], launch)]
        if conditions := [*own, *(f"not ({each})" for each in earlier)]:
            grid[0] = f"{in_parens(grid[0])} if {' and '.join(conditions)} else 0"
        earlier += own
        yield grid


class TritonBackend(Backend[TritonResult]):
    traits = BackendTraits(
        "triton",
        ("nvidia", "amd"),
        options=DescriptorOptions,
        geometry=("grid",),
        has_hints=True,
        binds_by_name=True,
        has_one_source=True,
        takes_modules=True,
        only_targets=tuple(name for name in NAMES if name != "gfx1030"),  # Triton refuses RDNA 2
    )

    @functools.cached_property
    def _for_captured(self) -> "TritonBackend":
        from .captured import CapturedBackend  # it derives from this class

        return CapturedBackend(self.runner)

    def for_variant(self, variant: Variant) -> "TritonBackend":
        return self._for_captured if variant.kernel.captured else self

    def language(self, variant: Variant) -> Language:
        return Language(lambda dtype: dtype.triton_type, lambda value: value, {})

    def wrap_source(self, variant: Variant, text: str) -> Source:
        origin = variant.implementation.origin
        return Source(f"# Written by kernmill from {origin!r}. Edit that file instead.\n{text}", 1)

    def artifact_names(self, variant: Variant) -> Sequence[str]:
        launches = range(len(variant.implementation.launches))
        return [name for number in launches for name in file_names(variant.target, number)]

    @functools.cached_property
    def _folder(self) -> str:
        if (folder := self.runner.tracker.package("triton")) is None:
            raise MissingToolError("the backend triton needs Triton, on Linux", _REMEDY)
        return folder

    @functools.cached_property
    def _installation(self) -> tuple[str, list[str]]:
        """Triton's identity, and the files that it was taken from."""
        tracker, folder = self.runner.tracker, self._folder
        files = [f"{folder}/__init__.py"]
        if records := sorted(glob.glob(f"{glob.escape(folder)}-*.dist-info/RECORD")):
            # A wheel's record has the digest of each of its files, which saves hashing 700 MB.
            lines = tracker.read(records[-1]).decode().splitlines()
            recorded = sorted(line for line in lines if line[:7] == "triton/" and ",sha" in line)
            return digest_json([tracker.digest(files[0]), recorded]), [*files, records[-1]]
        for pattern in ("**/*.py", "**/*.so", "**/*.bc", "**/bin/ptxas*"):
            files += sorted(glob.glob(f"{glob.escape(folder)}/{pattern}", recursive=True))
        return digest_json([tracker.digest(file) for file in files]), files[:1]

    @functools.cached_property
    def _key_variables(self) -> dict[str, str]:
        """A variable that names a tool, such as TRITON_PTXAS_PATH, counts as the tool's digest."""
        tracker = self.runner.tracker
        return {
            name: tracker.digest(text) if name.endswith("_PATH") and os.path.isfile(text) else text
            for name, text in tracker.variables(*_VARIABLES).items()
            if name not in _NOT_IN_KEY and name not in COMPILE_MODE
        }

    @functools.cached_property
    def _decorators(self) -> DecoratorQueries:
        identity = self._installation[0]
        return DecoratorQueries(self.runner, identity, self._key_variables, COMPILE_MODE)

    def describe_functions(self, source: FunctionSource, target: str) -> Sequence[Decorated]:
        has_triton = self.runner.tracker.package("triton")  # if not, the compile says so
        return self._decorators.describe(source, target) if has_triton else ()

    def apply_decorators(self, variants: Sequence[Variant]) -> Mapping[Variant, Sequence[Variant]]:
        return self._decorators.apply(variants) if self.runner.tracker.package("triton") else {}

    def compile_action(self, variant: Variant) -> Action[TritonKey, None, TritonResult]:
        implementation = variant.implementation
        generated = implementation.generated
        identity, files = self._installation
        key = TritonKey(
            Triton=identity,
            file_name=implementation.source.removesuffix(".j2"),
            target=variant.target.name,
            types=dict(variant.types),
            tunables={**(generated.compiler_options if generated else {}), **variant.tunables},
            options=dict(variant.options),
            arguments=[launch_arguments(each) for each in variant.by_launch()],
            variables=self._key_variables,
            module=implementation.module,
        )
        return Action(compile_variant, key, None, files, COMPILE_MODE, "Triton", gpu=key.target)

    def _label(self) -> str:
        text = decode(self.runner.tracker.read(f"{self._folder}/__init__.py"))
        return " ".join(["Triton", *re.findall(r"(?m)^__version__ = .([\w.+]+)", text)[:1]])

    def toolchains(self, variant: Variant, compiler: str | None) -> Sequence[str]:
        return [self._label()]

    def tunable_names(self, code: str, compiled: Sequence[TritonResult]) -> TunableNames:
        parameters = {name for each in compiled for name in each.parameters}
        return TunableNames(parameters, parameters, compiled[0].options)

    def call_spec(self, variant: Variant, compiled: TritonResult) -> CallSpec:
        launches, guards, compiled_guards = [], [], set[str]()
        files: list[dict[str, str]] = []
        for number, launch in enumerate(variant.by_launch()):
            own = [each for each in compiled.functions if each.launch_number == number]
            for each, grid in zip(own, _grids(launch, own), strict=True):
                launches.append({**each.launch, "grid": grid})
                binary, assembly = file_names(variant.target, len(files))
                files.append({"binary": binary} if files else {})
                if variant.target.kind == "nvidia":
                    files[-1]["ptx"] = assembly
            function = own[-1]
            overflow = _overflow_guards(launch, function.large_tensor_conditions)
            guards += [*_hint_guards(function), *overflow]
            if overflow and not self._always_has_narrow_sizes(launch, function):
                compiled_guards.update(overflow)
        guards = [*dict.fromkeys(guards), *descriptor_guards(variant)]
        rules = [rule for each in compiled.functions for rule in each.alignment_rules]
        check_alignment_rules(variant, rules, guards)
        static_guards = set(guards) - compiled_guards
        return CallSpec(compiled.needs, guards, launches, files, compiled.cuda, static_guards)

    def _always_has_narrow_sizes(self, launch: Variant, function: TritonFunction) -> bool:
        """Whether every variant of this implementation gets the guard against large tensors."""
        own = launch.implementation
        if function.has_wide_sizes:
            return False
        if own.generated or not own.source.endswith(".j2"):
            return True  # a formula's own guards separate its 32-bit and 64-bit variants
        template = decode(self.runner.tracker.read(own.source))
        headings = re.findall(rf"(?s)\bdef {re.escape(function.name)}\(.*?\):", template)
        return len(headings) == 1 and "{" not in headings[0]

    def check_tools(self, target: Target) -> ToolStatus:
        tool = f"{self._label()} ({self._folder})"
        query = Action(find_troubles, None, None, (), COMPILE_MODE, "Triton")
        try:
            trouble = self.runner.services.ask_once(query).get(target.kind)
        except BuildError as error:
            trouble = str(error)
        if trouble:
            return ToolStatus(None, trouble, f"{_REMEDY} --force-reinstall")
        stand_in = "emulated" if target.name in EMULATED else "interpreted"
        return ToolStatus(tool, stand_in=stand_in)

    def stand_in(
        self, variant: Variant, compiled: TritonResult
    ) -> StandIn[None, TritonKey] | StandIn[InterpreterSettings, None] | str:
        file, limit = variant.implementation.source.removesuffix(".j2"), compiled.emulator_limit
        environment = for_target(variant.target) if compiled.depends_on_target else {}
        if variant.target.name in EMULATED and not limit:
            key = self.compile_action(variant).key
            return StandIn("emulated", open_emulator, None, key, environment)
        if compiled.interpreter_limit:
            reasons = ", ".join(filter(None, (f"no {variant.target.name} here", limit)))
            return f"{reasons}, and {compiled.interpreter_limit}"
        identity, files = self._installation
        functions = [(each.name, each.bindings) for each in compiled.functions]
        settings = InterpreterSettings(
            identity,
            file,
            functions,
            compiled.program,
            compiled.uses_tf32,
            variant.implementation.module,
        )
        if compiled.depends_on_target:
            settings = settings._replace(target=variant.target.name)
        environment |= _INTERPRET_MODE
        return StandIn("interpreted", open_interpreter, settings, None, environment, limit, files)
