"""Decides whether a mutant changes a result, by running it beside the original on many calls.

It shares the runtime's launcher and Triton's interpreter with verification, and nothing else.
"""

import ctypes
import inspect
import math
import os
import runpy
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernmill.backends.emulation import Extent, GpuEmulator
from kernmill.errors import BuildError
from kernmill.verify.action import VerifyJob
from kernmill.verify.variant_under_test import VariantUnderTest
from kernmill.verify.verifier import open_device
from kernmill_runtime.arrays import numpy_dtype
from kernmill_runtime.call import Call
from kernmill_runtime.device import BareTensor
from kernmill_runtime.errors import KernmillError

from .isolation import Announce
from .oracle_calls import CallGenerator, Layout, OracleCall
from .oracle_data import STYLES, Array, GuardedTensor, draw_values

CHANGED, ROUNDING, UNCHANGED = "changed", "rounding", "unchanged"

# How many calls are made, with at most how many elements and blocks of a grid.
_ON_A_CPU = ((600, 2**9, 0), (600, 2**13, 0), (300, 2**17, 0), (50, 2**20, 0), (3, 2**23, 0))
_INTERPRETED = ((110, 2**10, 3), (50, 2**14, 8), (4, 2**17, 60))
_DRAWS_PER_CALL = 8
_FEWEST_CALLS = 50
_ERRORS_ALLOWED = 8  # a float has changed if it moves by more than this many of its own errors
_PERTURBATIONS = 24
_FLOAT32 = np.finfo(np.float32)


class Finding(NamedTuple):
    verdict: str
    witness: str  # the first call that shows it
    calls: int


class _SideEffectError(Exception):
    """A kernel has changed something other than its outputs."""


class _Kernel:
    def __init__(self, job: VerifyJob) -> None:
        self.subject = VariantUnderTest(job.key, job.local_paths.binary)
        self.device = open_device(job)[1]
        self._types = job.key.verification.launch["types"]
        path = os.path.abspath(job.local_paths.binary)
        library = ctypes.CDLL(path) if job.key.verification.openmp else None
        self._set_threads = getattr(library, "omp_set_num_threads", lambda count: None)

    def bind(self, call: OracleCall, tensors: Mapping[str, GuardedTensor]) -> Call | None:
        """None unless it takes the call, with the tensors as they lie."""
        arguments = {each.name: call.scope[each.name] for each in call.signature.scalars}
        for name, tensor in tensors.items():
            dtype, shape = call.signature.arguments[name].dtype(self._types), tensor.array.shape
            strides = None if tensor.array.flags.c_contiguous else tensor.strides
            arguments[name] = BareTensor(tensor.address, dtype.held_in, shape, self.device, strides)
        try:
            bound = self.subject.check(call.signature, arguments)
        except KernmillError:
            return None
        return bound if bound.choice.plan and not bound.copied else None

    def run(
        self,
        call: OracleCall,
        bound: Call,
        tensors: Mapping[str, GuardedTensor],
        inputs: Mapping[str, Array],
    ) -> dict[str, Array]:
        assert bound.choice.plan is not None
        workspace = {
            name: GuardedTensor(-slot, np.dtype("u1"), Layout((each.nbytes,), (1,)), False)
            for slot, (name, each) in enumerate(bound.choice.plan.workspace.items(), 1)
        }
        everything = {**tensors, **workspace}
        for tensor in everything.values():
            tensor.poison()
        for name, values in inputs.items():
            tensors[name].array[...] = values
        if isinstance(self.device, GpuEmulator):
            self.device.tensors = [
                Extent(name, each.lowest_address, each.span, True)
                for name, each in everything.items()
            ]
        self._set_threads(call.threads)
        bound.run(workspace={name: each.address for name, each in workspace.items()})
        tiny, step = sys.float_info.min, sys.float_info.epsilon
        if tiny / 2 * 2 != tiny or not 1 + step / 4 == 1 != 1 + step * 3 / 4:
            raise _SideEffectError("changed the floating-point mode")
        results = {}
        for name in tensors.keys() - call.in_place.values():
            elements, has_stray_write = tensors[name].take()
            if has_stray_write:
                raise _SideEffectError(f"wrote outside {name}")
            if call.signature.arguments[name].role != "input":
                results[name] = elements
            elif elements.tobytes() != inputs[name].tobytes():
                raise _SideEffectError(f"changed its input {name}")
        return results


def _is_float(array: Array) -> bool:
    return array.dtype.kind not in "iub"


class Oracle:
    def __init__(
        self, original: VerifyJob, mutant: VerifyJob, constants: Sequence[int], announce: Announce
    ) -> None:
        self._original, self._mutant, self._announce = _Kernel(original), _Kernel(mutant), announce
        self._settings = settings = original.key.verification
        self._types = settings.launch["types"]
        signature = self._original.subject.signature.given(settings.launch["options"])
        self._generator = CallGenerator(signature, self._types, settings.shapes, constants)
        sys.path.insert(0, "kernels")
        self._reference = runpy.run_path(settings.reference[0])[settings.reference[1]]

    def _calls(self) -> Iterator[tuple[OracleCall, dict[str, GuardedTensor], Call]]:
        is_interpreted = isinstance(self._original.device, GpuEmulator)
        for count, elements, blocks in _INTERPRETED if is_interpreted else _ON_A_CPU:
            for draw in range(count * _DRAWS_PER_CALL):
                if not count:
                    break
                if not (call := self._generator.draw(elements)):
                    continue
                tensors = {}
                for slot, each in enumerate(call.signature.tensors):
                    dtype = numpy_dtype(each.dtype(self._types).held_in)
                    layout = call.layouts[each.name]
                    tensors[each.name] = GuardedTensor(slot, dtype, layout, draw % 2 == 0)
                tensors |= {output: tensors[source] for output, source in call.in_place.items()}
                bound = self._original.bind(call, tensors)
                if not bound or not (plan := bound.choice.plan):
                    continue
                if is_interpreted and math.prod(plan.launches[0][0].grid) > blocks:
                    continue
                count -= 1
                self._generator.accept()
                yield call, tensors, bound

    def _inputs(
        self, call: OracleCall, tensors: Mapping[str, GuardedTensor], style: str, seed: int
    ) -> dict[str, Array]:
        rng, inputs = np.random.default_rng(seed), dict[str, Array]()
        for name in (each.name for each in call.signature.tensors if each.role != "output"):
            array, rule = tensors[name].array, self._settings.data.get(name, {})
            own = style if not inputs or rng.random() < 0.5 else "normal"
            array[...] = draw_values(rng, array.dtype, array.shape, own, rule, call.scope)
            inputs[name] = array.copy()  # with the repeats that a stride of 0 makes
        return inputs

    def _exact(self, call: OracleCall, inputs: Mapping[str, Array]) -> dict[str, Array]:
        given: dict[str, Any] = {**call.scope, **call.signature.constants}
        given |= {each.name: None for each in self._original.subject.signature.tensors}
        for name, array in inputs.items():
            wide = array.astype(float) if _is_float(array) else array
            given[name] = wide.reshape(call.scope[name].shape)
        names = inspect.signature(self._reference).parameters
        results = self._reference(**{name: given[name] for name in names if name in given})
        results = results if isinstance(results, tuple) else (results,)
        return {each.name: results[n] for n, each in enumerate(call.signature.written)}

    def _perturbed(
        self, inputs: Mapping[str, Array], tensors: Mapping[str, GuardedTensor], seed: int
    ) -> dict[str, Array]:
        """Moves each float by at most one step of its dtype."""
        rng, moved = np.random.default_rng(seed), dict(inputs)
        for name, array in inputs.items():
            if _is_float(array):
                bits = array.view(f"i{array.itemsize}")
                steps = rng.integers(-1, 2, array.shape, bits.dtype)
                steps *= np.isfinite(array) & (array != 0)
                tensors[name].array[...] = np.asarray(bits + steps).view(array.dtype)
                moved[name] = tensors[name].array.copy()
        return moved

    def _float_change(
        self, name: str, right: Array, got: Array, exact: Array, reruns: Iterator[Array]
    ) -> str | None:
        eps = np.finfo(float).eps if right.dtype == float else _FLOAT32.eps
        right, got, exact = (np.asarray(each, float).ravel() for each in (right, got, exact))
        is_finite = np.isfinite(right) & np.isfinite(exact)
        typical = np.median(np.abs(right[is_finite])) if is_finite.any() else 0
        error = np.maximum(np.abs(right - exact), eps * np.maximum(np.abs(right), typical))
        error = np.maximum(error, _FLOAT32.tiny)
        move = np.abs(got - right)
        changed = is_finite & ~(move <= _ERRORS_ALLOWED * error)
        changed |= np.isnan(right) & np.isnan(exact) & ~np.isnan(got)
        changed |= np.isinf(right) & (right == exact) & (got != right)
        while (changed & is_finite).any() and (rerun := next(reruns, None)) is not None:
            error = np.fmax(error, np.abs(np.asarray(rerun, float).ravel() - right))
            changed &= ~(is_finite & (move <= _ERRORS_ALLOWED * error))
        if not changed.any():
            return None
        at = np.argmax(np.where(changed, np.nan_to_num(move / error, nan=np.inf), 0))
        return (
            f"{np.count_nonzero(changed):,} elements of {name} changed; element {at} is "
            f"{got[at]:.9g} and was {right[at]:.9g}, with an error of {error[at]:.2g}"
        )

    def compare(self, hang_seconds: float) -> Finding:
        rounding, number = "", 0
        for number, (call, tensors, bound) in enumerate(self._calls(), 1):
            if not (bound_mutant := self._mutant.bind(call, tensors)):
                continue
            style = STYLES[number // 2 % len(STYLES)]
            text = _describe(call, tensors, style, self._settings.openmp)
            self._announce(f"{text}, the original", 0)
            inputs = self._inputs(call, tensors, style, number)
            results = self._original.run(call, bound, tensors, inputs)
            self._announce(f"{text}, the mutant", hang_seconds)
            try:
                mutated = self._mutant.run(call, bound_mutant, tensors, inputs)
            except (_SideEffectError, BuildError, KernmillError) as error:
                return Finding(CHANGED, f"{text}, the mutant {error}", number)
            self._announce(f"{text}, the original", 0)
            for name, right in results.items():
                got = mutated[name]
                if right.tobytes() == got.tobytes():
                    continue
                if not _is_float(right):
                    return Finding(CHANGED, f"{text}, integers in {name} changed", number)
                if np.array_equal(right, got, equal_nan=True):
                    continue
                reruns = (
                    self._original.run(
                        call, bound, tensors, self._perturbed(inputs, tensors, seed)
                    )[name]
                    for seed in range(_PERTURBATIONS)
                )
                exact = self._exact(call, inputs)[name]
                if change := self._float_change(name, right, got, exact, reruns):
                    return Finding(CHANGED, f"{text}, {change}", number)
                rounding = rounding or text
        if number < _FEWEST_CALLS:
            raise RuntimeError(f"the oracle found only {number} calls that the variant takes")
        return Finding(ROUNDING if rounding else UNCHANGED, rounding, number)


def _describe(
    call: OracleCall, tensors: Mapping[str, GuardedTensor], style: str, has_threads: bool
) -> str:
    parts = [f"{name}={value}" for name, value in call.values.items()]
    parts += (
        f"{name} of shape {layout.shape} with strides {layout.strides}"
        for name, layout in call.layouts.items()
        if not tensors[name].array.flags.c_contiguous
    )
    parts += (f"{output} in place of {source}" for output, source in call.in_place.items())
    parts += [f"{call.threads} threads"] if has_threads else []
    return f"with {', '.join(parts)} and {style} values"
