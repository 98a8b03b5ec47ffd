"""Wraps Triton's interpreter as a device of the runtime, which checks each access of a kernel."""

import itertools
import math
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from kernmill_runtime.device import Binary, Launch, Launcher
from kernmill_runtime.dtypes import DTYPES

from ....errors import BuildError, KernelEndedError, StandInLimitError
from ....model.targets import find_target
from ...emulation import Extent, GpuEmulator, StepLimits
from ..actions import InterpreterSettings
from ..arguments import TritonArgument
from ..function import constant_values
from ..loading import TargetCode, unwrap
from . import coverage
from .builder import install_builder, numpy_dtype
from .faults import KernelFaultError, place_of
from .memory import Memory, TensorRaceError
from .races import Access
from .reductions import install_reductions
from .scheduler import Scheduler
from .syntax import install_syntax

_builder = install_builder()
install_reductions()
install_syntax()

_UNKNOWN_ERROR_ADVICE = (
    "the source compiles, so this may be a gap in the interpreter: write that line in another way, "
    "or run `kernmill tune` on a GPU, whose record then replaces the interpreter"
)


def as_tensor(triton_type: str, value: float) -> Any:
    """A scalar with the type of the binary's parameter, which the interpreter would else guess."""
    kind = tl.str_to_ty(triton_type, None)
    with np.errstate(over="ignore"):
        data = np.array([value], numpy_dtype(kind))
    return tl.tensor(interpreter.TensorHandle(data, kind), kind)


def _as_tensor(dtype: str, value: float, is_pointer: bool = False) -> Any:
    return as_tensor(f"*{DTYPES[dtype].triton}" if is_pointer else DTYPES[dtype].triton, value)


def as_descriptor(
    descriptor: Mapping[str, Any], values: Sequence[int], padding: str = "zero"
) -> Any:
    rank = len(descriptor["block"])
    base = _as_tensor(descriptor["type"], values[0], is_pointer=True)
    shape = [_as_tensor("int32", size) for size in values[1 : 1 + rank]]
    strides = [_as_tensor("int64", stride) for stride in values[1 + rank : 2 * rank]]
    block = [*map(tl.constexpr, descriptor["block"])]
    semantic = interpreter.interpreter_semantic
    return semantic.make_tensor_descriptor(base, shape, [*strides, tl.constexpr(1)], block, padding)


def _as_argument(argument: TritonArgument, values: Iterator[Any]) -> Any:
    if argument.descriptor:
        return as_descriptor(argument.descriptor, [*itertools.islice(values, argument.width)])
    return _as_tensor(argument.pointee or argument.type, next(values), bool(argument.pointee))


def _program_id(program: int, grid: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(program, grid, "F")))


def _edges_first(grid: Sequence[int]) -> list[int]:
    """All programs: those near the grid's corners, and then the others, scattered."""
    count = math.prod(grid)
    ends = [[0, size - 1, min(1, size - 1), max(size - 2, 0)] for size in grid]
    picks = sorted(itertools.product(range(4), repeat=3), key=max)
    corners = ([ends[axis][at] for axis, at in enumerate(pick)] for pick in picks)
    first = [0, count - 1, *(x + grid[0] * (y + grid[1] * z) for x, y, z in corners)]
    scattered = np.random.default_rng(0).permutation(count).tolist()
    return list(dict.fromkeys([*first, *scattered])) if count else []


def run_programs(
    call: Callable[[], object],
    grid: Sequence[int],
    tensors: Sequence[Extent],
    steps: StepLimits | None = None,
) -> bool:
    """Runs `call` as each program of a grid of three axes, and returns whether all of them ran."""
    skipped = 0
    count = math.prod(grid)
    memory = _builder.memory = Memory(tensors, count, steps.to_finish if steps else math.inf)
    _builder.set_grid_dim(*grid)

    def enter(program: int) -> None:
        memory.program, memory.has_polled = program, False
        _builder.set_grid_idx(*_program_id(program, grid))

    def run_program(program: int) -> None:
        nonlocal skipped
        if steps and memory.steps > steps.to_start and 0 < program < count - 1:
            skipped += 1
            return
        enter(program)
        with np.errstate(all="ignore"):
            call()

    def wait_if_polling() -> None:
        if memory.has_polled:
            program = memory.program
            scheduler.switch()
            enter(program)

    # A GPU promises no order, so a launch with an odd number of programs runs backwards.
    order = range(count)[:: -1 if count % 2 else 1] if steps is None else _edges_first(grid)
    scheduler = Scheduler(order, run_program)
    _builder.wait_if_polling = wait_if_polling
    scheduler.run()
    return not skipped


class TritonInterpreter(GpuEmulator):
    name = "Triton's interpreter"
    steps: int = 0

    def __init__(self, settings: InterpreterSettings, source: str, needs: frozenset[str]) -> None:
        self.provides = needs
        coverage.possible.clear()
        coverage.reached.clear()
        _builder.uses_tf32 = settings.uses_tf32
        self._code = TargetCode(settings.file_name, find_target(settings.target))
        with self._code.running():
            module = self._code.load_module(source, settings.module)
        self._functions = [
            (unwrap(getattr(module, name)), bindings) for name, bindings in settings.functions
        ]

    def unreached_lines(self) -> list[str]:
        return [self._code.place(*each) for each in coverage.possible - coverage.reached]

    def _describe_race(self, race: TensorRaceError, grid: Sequence[int]) -> str:
        axes = max(axis for axis, size in enumerate(grid) if size > 1) + 1

        def describe(access: Access) -> str:
            program = _program_id(access.program, grid)[:axes]
            place = self._code.place(*access.place)
            return f"program {program if axes > 1 else program[0]} {access.kind} it at {place}"

        return (
            f"has a data race on {race.element}\n"
            f"{describe(race.earlier)}, and {describe(race.later)}\n"
            "programs run in any order: give each its own elements, or use atomics"
        )

    def _explain(
        self, error: Exception, grid: Sequence[int], is_private: bool = False
    ) -> Exception:
        """With `is_private`, it leaves out the text of an unknown error, which may quote data."""
        if isinstance(error, StandInLimitError):
            return error
        if isinstance(error, MemoryError | OSError):
            return BuildError(f"Triton's interpreter failed: {error!r}")
        if isinstance(error, TensorRaceError):
            return KernelEndedError(self._describe_race(error, grid))
        at = f" at {self._code.place(*place)}" if (place := place_of(error)) else ""
        if isinstance(error, KernelFaultError):
            return KernelEndedError("\n".join(filter(None, (f"{error}{at}", error.advice))))
        raised = f"Triton's interpreter raised {type(error).__name__}{at}"
        if is_private:
            frames = "".join(traceback.format_tb(error.__traceback__))
            return BuildError(f"{raised}\n{_UNKNOWN_ERROR_ADVICE}", frames)
        log = "".join(traceback.format_exception(error))
        return BuildError(f"{raised}: {error}\n{_UNKNOWN_ERROR_ADVICE}", log)

    def launcher(self, binary: Binary, launch: Launch) -> Launcher:
        function, bindings = self._functions[launch.number]
        fixed = constant_values(bindings)
        grid = (launch.grid[0] // launch.cluster[0], *launch.grid[1:])

        def run(values: list[Any], stream: int) -> None:
            remaining = iter(values)  # the trailing scratch pointers are only for the binary
            try:
                given = {each.parameter: _as_argument(each, remaining) for each in bindings.passed}
                with self._code.on_target():
                    run_programs(lambda: function(**given, **fixed), grid, self.tensors)
            except Exception as error:
                raise self._explain(error, grid) from None
            self.steps += _builder.memory.steps

        return run
