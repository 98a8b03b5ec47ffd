"""Runs a variant on one case, in several memory layouts, and checks each run.

A new check of a kernel's behaviour goes in `CaseChecker._find_error`, and a new way to run a case
in `setups_for`.
"""

import itertools
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kernmill_runtime import KernmillError
from kernmill_runtime.call import workspace_alignment
from kernmill_runtime.cpu import THREW
from kernmill_runtime.device import Device
from kernmill_runtime.dtypes import DType
from kernmill_runtime.errors import UnfitBinaryError
from kernmill_runtime.signature import Argument
from kernmill_runtime.variant import VariantScope

from ..backends.emulation import Emulator, Extent, GpuEmulator
from ..errors import BuildError, KernelEndedError
from .buffers import Buffer, NoAddressSpaceError, Placement, RunSetup
from .compare import ResultComparer, locate, same_bits
from .data import Array
from .gpu_memory import reporting_a_busy_gpu
from .lists import ListBuffer
from .openmp import MIXED_THREAD_COUNTS, THREAD_COUNTS
from .reference import Expectation, TestCase

if TYPE_CHECKING:
    from .verifier import Verifier

HOUSEKEEPING_SECONDS = 600  # the time limit for kernmill's own steps, which `timeout` omits
_MAX_CACHED_RESULTS = 6
_SAMPLED_ELEMENTS = 1 << 16
_STATE_ADVICE = "earlier calls were right, so the kernel may keep state between calls"

Buffers = Mapping[str, Buffer | ListBuffer]


class WrongResultError(BuildError):
    """The kernel finished, but its results or its side effects are wrong."""


class KernelThrewError(BuildError):
    """A C++ kernel threw an exception, which its caller would get as an error."""


class DeviceLimitError(BuildError):
    """The runtime refuses a call whose launch is too large for this GPU."""


class LastRun(NamedTuple):
    setup: RunSetup
    results: Mapping[str, Array]


@dataclass
class ShapeCache:
    """What the variants that are verified on one large shape share."""

    key: object = None
    test: TestCase | None = None  # with positive inputs, if others gave NaN
    accepted: dict[str, list[Array]] = field(default_factory=dict)  # results that passed
    samples: set[tuple[str, int]] = field(default_factory=set)  # `_sample` of all that passed

    def reset_unless_for(self, key: object) -> None:
        if key != self.key:
            self.key, self.test, self.accepted, self.samples = key, None, {}, set()


def _sample(name: str, result: Array) -> tuple[str, int]:
    """A hash of evenly spaced elements, which are all of them in a small result."""
    return name, hash(result.flat[:: result.size // _SAMPLED_ELEMENTS | 1].tobytes())


def _floating_point_mode(device: Device) -> str | None:
    if isinstance(device, Emulator):
        flushes, is_nearest = device.flushes_to_zero(), device.rounds_to_nearest()
    else:  # Python's own arithmetic runs in the thread's mode, so it shows a change
        tiny, step = sys.float_info.min, sys.float_info.epsilon
        flushes, is_nearest = tiny / 2 * 2 != tiny, 1 + step / 4 == 1 != 1 + step * 3 / 4
    if flushes:
        return "subnormal numbers are now flushed to zero, as after linking with -ffast-math"
    return None if is_nearest else "rounding is no longer to the nearest"


class CaseChecker:
    def __init__(
        self, verifier: "Verifier", test: TestCase, expectation: Expectation, seconds: float
    ) -> None:
        self._verifier = verifier
        self._test = test
        self._expectation = expectation
        self._seconds = seconds
        self._case = str(test.case)
        self._alignments = verifier.solver.weakest_alignments(test.case.values)
        self._accepted: dict[str, Array] = {}  # each output's first result that passed
        self._leftovers: Mapping[str, Array] = {}  # what outputs hold in place of poison

    def _launch(self, setup: RunSetup) -> Buffers:
        verifier, (signature, types, _, case, scope, *_) = self._verifier, self._test
        buffers: dict[str, Buffer | ListBuffer] = {}
        parts: list[tuple[str, str, Buffer]] = []  # each with its tensor's name, and its own
        if gpu_memory := verifier.gpu_memory:
            gpu_memory.start_run()

        def add(name: str, dtype: DType, shape: tuple[int, ...], alignment: int) -> None:
            is_transposed = name in signature.arguments and signature.arguments[name].is_transposed
            view = next((array for array in setup.arrays if array.name == name), None)

            def allocate(own_shape: tuple[int, ...], label: str = name) -> Buffer:
                layout = dtype, own_shape, alignment, setup, is_transposed, view
                parts.append((name, label, Buffer(verifier.device, len(parts), *layout)))
                return parts[-1][2]

            is_list = name in signature.arguments and signature.arguments[name].is_list
            buffers[name] = ListBuffer(self._test, name, allocate) if is_list else allocate(shape)
            buffers[name].fill(self._expectation.given.get(name, self._leftovers.get(name)))

        shared = dict(setup.in_place)
        for tensor in signature.tensors:
            name = tensor.name
            if name in shared:
                buffers[name] = buffers[shared[name]]
                parts += [(name, name, each) for own, _, each in parts if own == shared[name]]
            else:
                aliases = [name, *(output for output in shared if shared[output] == name)]
                alignment = max(self._alignments[each] for each in aliases)
                add(name, tensor.dtype(types), scope[name].shape, alignment)
        scalars = {scalar.name: scope[scalar.name] for scalar in signature.scalars}
        verifier.job.announce(f"on {self._case}, {setup}the kernel", self._seconds)
        tensors = {name: each.tensor for name, each in buffers.items()}
        try:
            call = verifier.subject.check(signature, scalars | tensors)
        except KernmillError as error:
            if gpu_memory and self._exceeds_device_limits():
                raise DeviceLimitError(f"on {case}, {error}") from None
            raise
        if call.copied:
            raise BuildError(f"on {case}, {setup}{call.copied[0]} would reach the kernel as a copy")
        workspace = call.choice.plan.workspace if call.choice.plan else {}
        for name, scratch in workspace.items():
            add(name, scratch.dtype, scratch.shape, workspace_alignment(verifier.device))
        if verifier.set_threads:
            verifier.set_threads(setup.threads)
        if isinstance(verifier.device, GpuEmulator):
            inputs = {tensor.name for tensor in signature.tensors if tensor.role == "input"}
            verifier.device.tensors = [
                Extent(label, each.lowest_address, each.span, name not in inputs)
                for name, label, each in parts
            ]
        if gpu_memory:
            gpu_memory.upload()
        addresses = {name: each.tensor.address for name, _, each in parts if name in workspace}
        verifier.subject.run(call, addresses)
        if gpu_memory:
            gpu_memory.download()
        verifier.job.announce(
            f"after the kernel had run on {self._case}, verification", HOUSEKEEPING_SECONDS
        )
        return buffers

    def _exceeds_device_limits(self) -> bool:
        """Only the GPU can tell how much shared memory it has, and how many blocks fit at once."""
        subject, scope = self._verifier.subject, self._test.scope
        own = VariantScope(subject.variant.entry, scope, {})
        plan = subject.variant.plan(own, set(), self._test.signature.arguments)
        try:
            if not isinstance(plan, str):
                plan.load(self._verifier.device, as_ptx=False)
        except (OverflowError, UnfitBinaryError):
            return True
        return False

    def launch(self, setup: RunSetup) -> Buffers:
        try:
            with reporting_a_busy_gpu():
                return self._launch(setup)
        except KernmillError as error:
            kind = KernelThrewError if THREW in str(error) else BuildError
            raise kind(f"on {self._test.case}, {error}") from None
        except KernelEndedError as error:
            raise BuildError(f"on {self._test.case}, {setup}the kernel {error}") from None

    def _comparer(self, name: str, results: Mapping[str, Array]) -> ResultComparer:
        reference, tolerance = self._verifier.reference, self._verifier.settings.tolerance
        return ResultComparer(reference, self._test, self._expectation, name, tolerance, results)

    def _check_result(self, tensor: Argument, buffers: Buffers, is_repeat: bool) -> str | None:
        buffer = buffers[tensor.name]
        verifier, name, got = self._verifier, tensor.name, buffer.array
        earlier = self._accepted.get(name)
        if earlier is not None and same_bits(got, earlier):
            return None
        cache = verifier.shape_cache
        accepted = cache.accepted.setdefault(name, []) if cache else []
        if earlier is None and (same := [each for each in accepted if same_bits(got, each)]):
            self._accepted[name] = same[0]
            return None
        results = {each.name: buffers[each.name].array for each in self._test.signature.written}
        comparer, tiles = self._comparer(name, results), verifier.settings.tiles
        sizes = [size.text for size in tensor.shape or ()]
        if (wrong := comparer.wrong(got)).any():
            message = comparer.describe(got, wrong, buffer.poison, locate(wrong, sizes, tiles))
            verifier.remedy = comparer.remedy
            return message
        if earlier is None:
            if cache:
                cache.samples.add(_sample(name, got))
            if not self._test.case.is_huge:
                self._accepted[name] = got.copy()
                accepted[:] = [self._accepted[name], *accepted][:_MAX_CACHED_RESULTS]
        elif is_repeat and not verifier.settings.atomic:
            differs = np.asarray((got != earlier) & ((got == got) | (earlier == earlier)))
            if differs.any():
                return (
                    f"two runs on the same inputs differ in {np.count_nonzero(differs):,} elements "
                    f"of {name}, {locate(differs, sizes, tiles)}\n"
                    "if the kernel sums atomically, declare `atomic: true`; else it has a data race"
                )
        return None

    def _find_error(self, buffers: Buffers, setup: RunSetup, is_repeat: bool) -> str | None:
        if mode := _floating_point_mode(self._verifier.device):
            return f"the library changed the process's floating-point mode: {mode}"
        for name, buffer in buffers.items():
            if overrun := buffer.out_of_bounds_write():
                return f"the kernel wrote {overrun} {name}"
        for tensor in self._test.signature.tensors:
            buffer = buffers[tensor.name]
            if tensor.role != "input":
                if message := self._check_result(tensor, buffers, is_repeat):
                    return message
            elif any(tensor.name == overwritten for _, overwritten in setup.in_place):
                continue
            elif not same_bits(buffer.array, self._expectation.given[tensor.name]):
                return f"the kernel changed its input {tensor.name}"
        return None

    def check_after_timing(self, results: Mapping[str, Array]) -> None:
        """A result that agrees with a verified one on a sample of its elements is not compared."""
        verifier, cache = self._verifier, self._verifier.shape_cache
        for name, got in results.items():
            if cache and _sample(name, got) in cache.samples:
                continue
            comparer = self._comparer(name, results)
            if (wrong := comparer.wrong(got)).any():
                sizes = [size.text for size in self._test.signature.arguments[name].shape or ()]
                where = locate(wrong, sizes, verifier.settings.tiles)
                message = comparer.describe(got, wrong, np.empty(0), where)
                raise WrongResultError(
                    f"on {self._test.case}, after it was timed, {message}\n{_STATE_ADVICE}"
                )

    def run_after(self, previous: LastRun, change: str) -> LastRun:
        """Runs at the previous run's addresses, where its results still are."""
        self._leftovers = previous.results
        buffers = self.launch(previous.setup)
        if message := self._find_error(buffers, previous.setup, is_repeat=False):
            raise WrongResultError(
                f"on {self._test.case}, called again at the same addresses after a change to "
                f"{change}, {message}\n{_STATE_ADVICE}"
            )
        return LastRun(previous.setup, self._accepted)

    def run(self) -> LastRun:
        """Runs with equal setups must agree bit for bit. Others may sum in another order."""
        case, setups = self._test.case, setups_for(self._test, self._verifier.kind)
        if self._verifier.set_threads:
            counts = itertools.cycle(THREAD_COUNTS)
            if case.is_mixed:
                counts = itertools.cycle(
                    [MIXED_THREAD_COUNTS[case.seed % len(MIXED_THREAD_COUNTS)]]
                )
            setups = [setup._replace(threads=next(counts)) for setup in setups]
        for number, setup in enumerate(setups):
            try:
                buffers = self.launch(setup)
            except NoAddressSpaceError:
                continue
            is_repeat = number > 0 and setup._replace(poison=setups[0].poison) == setups[0]
            if message := self._find_error(buffers, setup, is_repeat):
                layout = setup if setup.in_place else setup.layout_note
                raise WrongResultError(f"on {case}, {layout}{message}")
        return LastRun(setups[-1], self._accepted)


def _in_place_choices(test: TestCase) -> list[tuple[tuple[str, str], ...]]:
    """Each allowed pair of an output and an input, and then as many pairs as fit together."""
    arguments, scope = test.signature.arguments, test.scope

    def layout(name: str) -> tuple[object, ...]:
        return test.dtype(name).held_in, test.dtype(name).held_shape(scope[name].shape)

    pairs = [
        (output.name, name)
        for output in test.signature.written
        for name in output.in_place
        if name in arguments and layout(name) == layout(output.name)
    ]
    together: dict[str, str] = {}
    for output, name in pairs:
        if name not in together.values():
            together.setdefault(output, name)
    singles: list[tuple[tuple[str, str], ...]] = [(pair,) for pair in pairs]
    return [*singles, tuple(together.items())] if len(together) > 1 else singles


def setups_for(test: TestCase, kind: str) -> list[RunSetup]:
    """`kind` is "cpu", "gpu", "stand-in" or "sanitizer"."""
    separate = _separate_setups(test, kind)
    setups = separate + [separate[0]._replace(in_place=pairs) for pairs in _in_place_choices(test)]
    return test.views.lay_out(setups) if test.views else setups


def _separate_setups(test: TestCase, kind: str) -> list[RunSetup]:
    case = test.case
    if kind == "sanitizer":
        return [RunSetup(Placement.BETWEEN_RED_ZONES, 0, 0)]
    is_once = case.is_huge or case.is_tuned or case.runs_once
    zone = 4096 if kind == "cpu" else 65536
    twice = [RunSetup(Placement.BETWEEN_RED_ZONES, zone, poison) for poison in (0, 1)]
    if kind == "cpu":
        sides = Placement.BEFORE_GUARD_PAGE, Placement.AFTER_GUARD_PAGE
        guarded = [RunSetup(side, zone, 0) for side in sides]
        if case.is_mixed and case.seed % 3 == 0:
            return guarded[1:]
        return guarded[:1] if is_once else twice + guarded
    # A stand-in is slow and deterministic, so it runs each case once.
    return twice if kind == "gpu" and not is_once else [twice[case.number % 2]]
