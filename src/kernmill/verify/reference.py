"""Draws a case's inputs, and has the project's reference say what the results should be."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernmill_runtime.arrays import numpy_dtype
from kernmill_runtime.dtypes import DType
from kernmill_runtime.signature import Signature

from ..errors import BuildError, suggestion
from ..store.files import digest_json
from ..workers.modules import ProjectCode
from .cases import Case

Array = NDArray[Any]

_CACHE_BYTES = 256 << 20
_NUDGE = 2.0**-30
_NUDGES = 2
_INTEGER_RANGE = 100


class Expectation(NamedTuple):
    given: Mapping[str, Array]  # the inputs and updates that are tensors
    wanted: Mapping[str, Array]  # the outputs and updates, floats in float64
    # How far each wanted float moves for a small relative change in the inputs, per unit of it.
    sensitivity: Mapping[str, Array]

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for group in self for array in group.values())


def _draw(random: np.random.Generator, shape: tuple[int, ...], dtype: DType) -> Array:
    if dtype.is_float:
        return np.asarray(random.standard_normal(shape)).astype(numpy_dtype(dtype.name))
    least, greatest = dtype.bounds
    drawn = random.integers(max(least, -_INTEGER_RANGE), min(greatest, _INTEGER_RANGE) + 1, shape)
    return np.asarray(drawn).astype(numpy_dtype(dtype.name))


class Reference:
    """Lives on between actions, since the variants of a kernel mostly share their cases."""

    def __init__(self, path: str, name: str) -> None:
        self.code = ProjectCode(path)
        self._label = f"the reference {path}:{name}"
        self._expectations: dict[str, Expectation] = {}
        with self.code.running():
            try:
                module = self.code.load()
            except BuildError as error:
                raise BuildError(f"{error}\n{self._label} does not load", error.log) from None
        if not callable(getattr(module, name, None)):
            functions = [key for key, value in vars(module).items() if callable(value)]
            raise BuildError(f"{self._label} does not exist{suggestion(name, functions)}")
        self._function = getattr(module, name)

    def _call(self, arguments: Mapping[str, Any], count: int) -> list[Array]:
        with np.errstate(all="ignore"):
            returned = self._function(**arguments)
        if count == 1 and not (isinstance(returned, tuple) and len(returned) == 1):
            returned = (returned,)
        if not isinstance(returned, tuple | list) or len(returned) != count:
            raise BuildError(f"{self._label} must return a tuple of {count}: outputs, then updates")
        if any(result is None for result in returned):
            raise BuildError(f"{self._label} returned None; it must return outputs and updates")
        return [np.array(result) for result in returned]

    def _sensitivities(
        self, arguments: Mapping[str, Any], wanted: list[Array], random: np.random.Generator
    ) -> list[Array]:
        def nudged(value: Any) -> Any:
            if not isinstance(value, np.ndarray):
                return value
            if value.dtype != np.float64:
                return value.copy()
            return np.asarray(value * (1 + _NUDGE * random.uniform(-1.7, 1.7, value.shape)))

        moves = [np.zeros(result.shape) for result in wanted]
        for _ in range(_NUDGES):
            try:
                results = self._call({k: nudged(v) for k, v in arguments.items()}, len(wanted))
                with np.errstate(all="ignore"):
                    for move, result, exact in zip(moves, results, wanted, strict=True):
                        distance = np.abs(result.astype(np.float64) - exact) / _NUDGE
                        np.fmax(move, np.where(np.isfinite(distance), distance, 0), out=move)
            except Exception:  # a reference may insist on exact inputs; then none is claimed
                break
        return moves

    def _compute(
        self, signature: Signature, types: Mapping[str, str], scope: Mapping[str, Any], case: Case
    ) -> Expectation:
        random = np.random.default_rng(case.seed)
        given, arguments = {}, {a.name: scope[a.name] for a in signature.scalars}
        for tensor in signature.tensors:
            if tensor.role != "output":
                dtype = tensor.dtype(types)
                array = given[tensor.name] = _draw(random, scope[tensor.name].shape, dtype)
                arguments[tensor.name] = array.astype(np.float64) if dtype.is_float else array
        copies = {k: v.copy() if isinstance(v, np.ndarray) else v for k, v in arguments.items()}
        try:
            results = self._call(copies, len(signature.written))
        except BuildError:
            raise
        except (Exception, SystemExit) as error:
            blamed = self.code.blame(error)
            raise BuildError(f"{blamed}\n{self._label} failed on {case}", blamed.log) from None
        wanted = {}
        for tensor, result in zip(signature.written, results, strict=True):
            if result.shape != scope[tensor.name].shape or result.dtype.kind in "OSUc":
                raise BuildError(
                    f"{self._label} returned {result.dtype} of shape {result.shape} for "
                    f"{tensor.name} on {case}, but the config says {scope[tensor.name].shape}"
                )
            wanted[tensor.name] = (
                result.astype(np.float64) if tensor.dtype(types).is_float else result
            )
        has_floats = any(tensor.dtype(types).is_float for tensor in signature.written)
        moves = self._sensitivities(arguments, list(wanted.values()), random) if has_floats else []
        return Expectation(given, wanted, dict(zip(wanted, moves, strict=False)))

    def expect(
        self, signature: Signature, types: Mapping[str, str], scope: Mapping[str, Any], case: Case
    ) -> Expectation:
        key = digest_json([signature.to_json(), types, case.values, case.seed])
        if key not in self._expectations:
            if sum(known.nbytes for known in self._expectations.values()) > _CACHE_BYTES:
                self._expectations.clear()
            with self.code.running():
                self._expectations[key] = self._compute(signature, types, scope, case)
        return self._expectations[key]


_latest: dict[tuple[str, str], Reference] = {}


def open_reference(path: str, name: str) -> Reference:
    reference = _latest.get((path, name))
    if reference is None or not reference.code.is_current():
        _latest.clear()
        reference = _latest[path, name] = Reference(path, name)
    return reference
