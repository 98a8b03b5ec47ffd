"""Runs a variant on one case, several times over, and checks all that it did."""

import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kernmill_runtime import KernmillError
from kernmill_runtime.call import workspace_alignment
from kernmill_runtime.device import Device
from kernmill_runtime.dtypes import DType
from kernmill_runtime.signature import Argument

from ..backends.emulation import Emulator, Extent, GpuEmulator
from ..errors import BuildError, KernelEndedError
from .buffers import Buffer, Placement, Setup
from .compare import Judge, same_bits
from .data import Array
from .diagnosis import describe, where
from .reference import Expectation, Reference, TestCase
from .subject import Subject
from .threads import TEAMS

OWN_SECONDS = 600  # for kernmill's part of the work, which `timeout` is not about
_RESULTS_REMEMBERED = 6


class WrongResultError(BuildError):
    """The kernel ran to its end, and what it left is wrong."""


class Memo:
    """What the variants that are verified on one large shape need not find out again."""

    def __init__(self) -> None:
        self._about: object = None
        self.question: TestCase | None = None  # as it had to be put for the answer to be numbers
        self.right: dict[str, list[Array]] = {}  # results that were accepted, by tensor

    def turn_to(self, about: object) -> None:
        if about != self._about:
            self._about, self.question, self.right = about, None, {}


class Bench(NamedTuple):
    """What stays the same from case to case."""

    subject: Subject
    device: Device
    reference: Reference
    tolerance: Mapping[str, float] | None
    tiles: Mapping[str, int]
    is_atomic: bool
    announce: Callable[[str, float], None]
    memo: Memo | None = None
    set_team: Callable[[int], object] | None = None


def _floating_point_mode(device: Device) -> str | None:
    if isinstance(device, Emulator):
        flushes, is_nearest = device.flushes_to_zero(), device.rounds_to_nearest()
    else:  # Python's own arithmetic runs in the thread's mode, so it shows a change
        tiny, step = sys.float_info.min, sys.float_info.epsilon
        flushes, is_nearest = tiny / 2 * 2 != tiny, 1 + step / 4 == 1 != 1 + step * 3 / 4
    if flushes:
        return "subnormal numbers are now flushed to zero, as after linking with -ffast-math"
    if not is_nearest:
        return "rounding is no longer to the nearest"
    return None


class CaseRuns:
    def __init__(self, bench: Bench, question: TestCase, expectation: Expectation) -> None:
        self._bench = bench
        self._question = question
        self._expectation = expectation
        self._accepted: dict[str, Array] = {}  # each written tensor's first right result

    def _launch(
        self, setup: Setup, alignments: Mapping[str, int], seconds: float
    ) -> dict[str, Buffer]:
        bench, (signature, types, _, case, scope) = self._bench, self._question
        buffers: dict[str, Buffer] = {}

        def add(name: str, dtype: DType, shape: tuple[int, ...], alignment: int) -> None:
            is_transposed = name in signature.arguments and signature.arguments[name].is_transposed
            layout = dtype, shape, alignment, setup, is_transposed
            buffers[name] = Buffer(bench.device, len(buffers), *layout)
            buffers[name].fill(self._expectation.given.get(name))

        shared = dict(setup.in_place)
        for tensor in signature.tensors:
            name = tensor.name
            if name in shared:
                buffers[name] = buffers[shared[name]]
            else:
                holders = [name, *(output for output in shared if shared[output] == name)]
                add(
                    name,
                    tensor.dtype(types),
                    scope[name].shape,
                    max(map(alignments.__getitem__, holders)),
                )
        scalars = {scalar.name: scope[scalar.name] for scalar in signature.scalars}
        bench.announce(f"on {case}, {setup}the kernel", seconds)
        tensors = {name: each.tensor for name, each in buffers.items()}
        call = bench.subject.check(signature, scalars | tensors)
        workspace = call.choice.plan.workspace if call.choice.plan else {}
        for name, scratch in workspace.items():
            add(name, scratch.dtype, scratch.shape, workspace_alignment(bench.device))
        if bench.set_team:
            bench.set_team(setup.threads)
        if isinstance(bench.device, GpuEmulator):
            inputs = {tensor.name for tensor in signature.tensors if tensor.role == "input"}
            bench.device.tensors = [
                Extent(name, each.tensor.address, each.held.nbytes, name not in inputs)
                for name, each in buffers.items()
            ]
        bench.subject.run(call, {name: buffers[name].tensor.address for name in workspace})
        for buffer in set(buffers.values()):
            buffer.collect()
        bench.announce(f"after the kernel had run on {case}, verification", OWN_SECONDS)
        return buffers

    def launch(
        self, setup: Setup, alignments: Mapping[str, int], seconds: float
    ) -> dict[str, Buffer]:
        try:
            return self._launch(setup, alignments, seconds)
        except KernmillError as error:
            raise BuildError(f"on {self._question.case}, {error}") from None
        except KernelEndedError as error:
            raise BuildError(f"on {self._question.case}, {setup}the kernel {error}") from None

    def _check_result(self, tensor: Argument, buffer: Buffer, is_repeat: bool) -> str | None:
        bench, name, got = self._bench, tensor.name, buffer.array
        earlier = self._accepted.get(name)
        if earlier is not None and same_bits(got, earlier):
            return None
        right = bench.memo.right.setdefault(name, []) if bench.memo else []
        if earlier is None and (same := [each for each in right if same_bits(got, each)]):
            self._accepted[name] = same[0]
            return None
        judge = Judge(bench.reference, self._question, self._expectation, name, bench.tolerance)
        sizes = [size.text for size in tensor.shape or ()]
        if (wrong := judge.wrong(got)).any():
            return describe(
                name, got, wrong, judge, buffer.poison, where(wrong, sizes, bench.tiles)
            )
        if earlier is None:
            if not self._question.case.is_huge:
                self._accepted[name] = got.copy()
                right[:] = [self._accepted[name], *right][:_RESULTS_REMEMBERED]
        elif is_repeat and not bench.is_atomic:
            differs = np.asarray((got != earlier) & ((got == got) | (earlier == earlier)))
            if differs.any():
                return (
                    f"two runs on the same inputs differ in {np.count_nonzero(differs):,} elements "
                    f"of {name}, {where(differs, sizes, bench.tiles)}\n"
                    "if the kernel sums atomically, declare `atomic: true`; else it has a race"
                )
        return None

    def _fault(self, buffers: Mapping[str, Buffer], setup: Setup, is_repeat: bool) -> str | None:
        if mode := _floating_point_mode(self._bench.device):
            return f"the library changed the process's floating-point mode: {mode}"
        for name, buffer in buffers.items():
            if stray := buffer.stray_write():
                return f"the kernel wrote {stray} {name}"
        for tensor in self._question.signature.tensors:
            buffer = buffers[tensor.name]
            if tensor.role != "input":
                if fault := self._check_result(tensor, buffer, is_repeat):
                    return fault
            elif any(tensor.name == overwritten for _, overwritten in setup.in_place):
                continue
            elif not same_bits(buffer.array, self._expectation.given[tensor.name]):
                return f"the kernel changed its input {tensor.name}"
        return None

    def run(self, setups: Sequence[Setup], alignments: Mapping[str, int], seconds: float) -> None:
        """Runs with equal placements must agree to the bit. Others may sum in another order."""
        case = self._question.case
        if self._bench.set_team:
            teams = itertools.cycle(TEAMS)
            setups = [setup._replace(threads=next(teams)) for setup in setups]
        for number, setup in enumerate(setups):
            buffers = self.launch(setup, alignments, seconds)
            is_repeat = number > 0 and str(setup) == str(setups[0])
            if fault := self._fault(buffers, setup, is_repeat):
                manner = setup if setup.in_place else setup.team
                raise WrongResultError(f"on {case}, {manner}{fault}")


def _sharings(question: TestCase) -> list[tuple[tuple[str, str], ...]]:
    """Each output in place of each input that it may be, and then as many as can be at once."""
    arguments, scope = question.signature.arguments, question.scope

    def layout(name: str) -> tuple[object, ...]:
        dtype = arguments[name].dtype(question.types)
        return dtype.held_in, dtype.held_shape(scope[name].shape)

    pairs = [
        (output.name, name)
        for output in question.signature.written
        for name in output.in_place
        if name in arguments and layout(name) == layout(output.name)
    ]
    together: dict[str, str] = {}
    for output, name in pairs:
        if name not in together.values():
            together.setdefault(output, name)
    return [(pair,) for pair in pairs] + [tuple(together.items())] * (len(together) > 1)


def setups_for(question: TestCase, kind: str) -> list[Setup]:
    """`kind` is "cpu", "gpu", "stand-in" or "sanitizer"."""
    apart = _setups_apart(question, kind)
    return apart + [apart[0]._replace(in_place=sharing) for sharing in _sharings(question)]


def _setups_apart(question: TestCase, kind: str) -> list[Setup]:
    case = question.case
    if kind == "sanitizer":
        return [Setup(Placement.BETWEEN_RED_ZONES, 0, 0)]
    is_once = case.is_huge or case.is_tuned
    zone = 4096 if kind == "cpu" else 65536
    twice = [Setup(Placement.BETWEEN_RED_ZONES, zone, poison) for poison in (0, 1)]
    if kind == "cpu":
        guarded = [
            Setup(Placement.BEFORE_A_GUARD, zone, 0),
            Setup(Placement.AFTER_A_GUARD, zone, 0),
        ]
        return guarded[:1] if is_once else twice + guarded
    # An interpreter is slow, and runs its blocks in order, so it always agrees with itself.
    return twice if kind == "gpu" and not is_once else [twice[case.number % 2]]
