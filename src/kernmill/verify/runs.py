"""Runs a variant on one case, several times over, and checks all that it did."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kernmill_runtime import Kernel, KernmillError
from kernmill_runtime.device import Device
from kernmill_runtime.signature import Argument

from ..errors import BuildError
from .buffers import Buffer, Placement, Setup
from .compare import Judge, same_bits
from .data import Array
from .diagnosis import describe, where
from .reference import Expectation, Question, Reference

OWN_SECONDS = 600  # for kernmill's part of the work, which `timeout` is not about


class WrongResultError(BuildError):
    """The kernel ran to its end, and what it left is wrong."""


class Bench(NamedTuple):
    """What stays the same from case to case."""

    kernel: Kernel
    device: Device
    reference: Reference
    tolerance: Mapping[str, float] | None
    tiles: Mapping[str, int]
    is_atomic: bool
    announce: Callable[[str, float], None]


def _floating_point_mode() -> str | None:
    """Python's own arithmetic runs in the thread's mode, so it shows a change."""
    tiny, step = sys.float_info.min, sys.float_info.epsilon
    if tiny / 2 * 2 != tiny:
        return "subnormal numbers are now flushed to zero, as after linking with -ffast-math"
    if 1 + step / 4 != 1 or 1 + step * 3 / 4 == 1:
        return "rounding is no longer to the nearest"
    return None


class CaseRuns:
    def __init__(self, bench: Bench, question: Question, expectation: Expectation) -> None:
        self._bench = bench
        self._question = question
        self._expectation = expectation
        self._accepted: dict[str, Array] = {}  # each written tensor's first right result

    def _launch(
        self, setup: Setup, alignments: Mapping[str, int], seconds: float
    ) -> dict[str, Buffer]:
        bench, (signature, types, _, case, scope) = self._bench, self._question
        buffers = {}
        for slot, tensor in enumerate(signature.tensors):
            name, dtype = tensor.name, tensor.dtype(types)
            buffers[name] = Buffer(
                bench.device, slot, dtype, scope[name].shape, alignments[name], setup
            )
            buffers[name].fill(self._expectation.given.get(name))
        scalars = {scalar.name: scope[scalar.name] for scalar in signature.scalars}
        bench.announce(f"on {case}, {setup.placement.value}the kernel", seconds)
        bench.kernel(**scalars, **{name: buffer.tensor for name, buffer in buffers.items()})
        for buffer in buffers.values():
            buffer.collect()
        bench.announce(f"after the kernel had run on {case}, verification", OWN_SECONDS)
        return buffers

    def _check_result(self, tensor: Argument, buffer: Buffer, is_repeat: bool) -> str | None:
        bench, name, got = self._bench, tensor.name, buffer.array
        earlier = self._accepted.get(name)
        if earlier is not None and same_bits(got, earlier):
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
        elif is_repeat and not bench.is_atomic:
            differs = np.asarray((got != earlier) & ((got == got) | (earlier == earlier)))
            if differs.any():
                return (
                    f"two runs on the same inputs differ in {np.count_nonzero(differs):,} elements "
                    f"of {name}, {where(differs, sizes, bench.tiles)}\n"
                    "if the kernel sums atomically, declare `atomic: true`; else it has a race"
                )
        return None

    def _fault(self, buffers: Mapping[str, Buffer], is_repeat: bool) -> str | None:
        if mode := _floating_point_mode():
            return f"the library changed the process's floating-point mode: {mode}"
        for name, buffer in buffers.items():
            if stray := buffer.stray_write():
                return f"the kernel wrote {stray} {name}"
        for tensor in self._question.signature.tensors:
            buffer = buffers[tensor.name]
            if tensor.role != "input":
                if fault := self._check_result(tensor, buffer, is_repeat):
                    return fault
            elif not same_bits(buffer.array, self._expectation.given[tensor.name]):
                return f"the kernel changed its input {tensor.name}"
        return None

    def run(self, setups: Sequence[Setup], alignments: Mapping[str, int], seconds: float) -> None:
        """Runs with equal placements must agree to the bit. Others may sum in another order."""
        case = self._question.case
        for number, setup in enumerate(setups):
            try:
                buffers = self._launch(setup, alignments, seconds)
            except KernmillError as error:
                raise BuildError(f"on {case}, {error}") from None
            is_repeat = number > 0 and setup.placement is setups[0].placement
            if fault := self._fault(buffers, is_repeat):
                raise WrongResultError(f"on {case}, {fault}")


def setups_for(question: Question, kind: str) -> list[Setup]:
    """`kind` is "cpu", "gpu", "stand-in" or "sanitizer"."""
    case = question.case
    if kind == "sanitizer":
        return [Setup(Placement.BETWEEN_RED_ZONES, 0, 0)]
    zone = 4096 if kind == "cpu" else 65536
    twice = [Setup(Placement.BETWEEN_RED_ZONES, zone, poison) for poison in (0, 1)]
    if kind == "cpu":
        guarded = [
            Setup(Placement.BEFORE_A_GUARD, zone, 0),
            Setup(Placement.AFTER_A_GUARD, zone, 0),
        ]
        return guarded[:1] if case.is_huge else twice + guarded
    # An interpreter is slow, and runs its blocks in order, so it always agrees with itself.
    return twice if kind == "gpu" and not case.is_huge else [twice[case.number % 2]]
