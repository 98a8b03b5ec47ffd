"""Runs the project's reference function or formula, to get a case's expected results."""

import contextlib
import functools
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from kernmill_runtime.dtypes import DType
from kernmill_runtime.expressions import Layout
from kernmill_runtime.signature import Signature

from ..errors import BuildError, ProjectError, suggestion
from ..formula.language.evaluation import evaluate
from ..formula.language.syntax import Formula, FormulaError
from ..model.project import FORMULA, TORCH
from ..model.spec import ALL_INPUTS, DataRule
from ..util.files import digest_json
from . import patterns
from .cases import Case
from .data import Array, Domain, draw, element_type
from .data_kinds import SPECIAL, has_special_values, takes_special_values
from .lists import Items, padded_result
from .project_functions import NumpyReference, ProjectFunction, TorchReference
from .refills import Refill, apply_refills
from .tracing import Trace
from .view_cases import CaseViews
from .work import LineSteps

_CACHE_BYTES = 256 << 20
_PERTURBATION = 2.0**-30
_MAYBE_A_JUMP = 2.0**18
_FEW_ELEMENTS = 1 << 16
_FACTORS = 65_521  # prime, so that no axis lines up with their period
_REFILL_DRAW = 64  # past the draws that measure the sensitivity

Arrays = Mapping[str, Array]  # by tensor
Change = Callable[[Array], Array]  # applied to inputs, and to a formula's intermediate results


@functools.lru_cache(maxsize=256)
def _signature_digest(signature: Signature) -> str:
    return digest_json([signature.to_json(), signature.constants])


class TestCase(NamedTuple):
    """A case together with all that it takes to draw its inputs."""

    signature: Signature
    types: Mapping[str, str]
    rules: Mapping[str, DataRule]
    case: Case
    scope: Mapping[str, Any]
    refills: tuple[Refill, ...] = ()  # the changes to the case's inputs, in order
    views: CaseViews | None = None  # for a kernel that takes views or any rank
    items: Items = ()  # for a kernel that takes lists, unless all items have the case's sizes

    def dtype(self, name: str) -> DType:
        return self.signature.arguments[name].dtype(self.types)

    def key(self) -> str:
        """Equal for two cases that have the same inputs and results."""
        values = dict(sorted(self.case.values.items()))
        case = self.case._replace(number=self.case.seed, values=values)
        repeats = self.views.repeats if self.views else {}
        return repr(
            (_signature_digest(self.signature), *self[1:3], case, self.refills, repeats, self.items)
        )


class Expectation(NamedTuple):
    given: Arrays  # the inputs and updates that are tensors
    wanted: Arrays  # the outputs and updates, floats in float64
    # For each float result, its change divided by a small relative change of the inputs.
    sensitivity: Arrays
    is_estimate: bool = False  # from one perturbation; more of them can only raise it

    @property
    def nbytes(self) -> int:
        """With the sensitivity, whether or not that has been measured yet."""
        arrays = *self.given.values(), *self.wanted.values(), *self.wanted.values()
        return sum(array.nbytes for array in arrays)


class _OnDemand(Mapping[str, Array]):
    """Sensitivities that are measured when one is first read, and then kept in `known`."""

    def __init__(self, known: dict[str, Any], measure: Callable[[], Arrays]) -> None:
        self._known, self._measure = known, measure

    def __getitem__(self, name: str) -> Array:
        if self._known[name] is None:
            self._known.update(self._measure())
        return np.asarray(self._known[name])

    def __contains__(self, name: object) -> bool:
        return name in self._known

    def __iter__(self) -> Iterator[str]:
        return iter(self._known)

    def __len__(self) -> int:
        return len(self._known)


@functools.lru_cache(maxsize=4)
def _random_factors(size: float) -> Array:
    """Each is from 0.5 to 1.5 times `size` away from 1. The second half repeats the first."""
    steps = np.random.default_rng(1).uniform(-1, 1, _FACTORS)
    return np.tile(1 + size * (steps + np.copysign(0.5, steps)), 2)


def _checked_array(result: Any, label: str, name: str, test: TestCase) -> Array:
    array, shape = np.asarray(result), test.scope[name].shape
    if array.shape != shape or array.dtype.kind in "OSUc":
        raise ProjectError(
            f"{label} returned {array.dtype} of shape {array.shape} for {name} "
            f"on {test.case}, but the config says {shape}"
        )
    return array


class Reference:
    """A worker keeps this between actions, since a kernel's variants share most of their cases."""

    def __init__(self, location: tuple[str, ...], rules: Mapping[str, DataRule]) -> None:
        self.is_formula = location[0] == FORMULA
        source, name, *arrays = location  # for a formula, `name` is its text
        kind = TorchReference if TORCH in arrays else NumpyReference
        self._function = Formula(name) if self.is_formula else kind(source, name)
        self.label = "the formula" if self.is_formula else f"the reference {source}:{name}"
        self._generators = {
            name: ProjectFunction("generator", *rule["generator"])
            for name, rule in rules.items()
            if "generator" in rule
        }
        functions = self._function, *self._generators.values()
        self.codes = [each.code for each in functions if isinstance(each, ProjectFunction)]
        self._expectations: dict[str, Expectation] = {}
        self._traces: dict[str, Trace] = {}
        self._steps: dict[str, int] = {}
        self._cached_bytes = 0
        self._cached_types: object = None  # the types for which the cache was last cleared

    def _generated(self, test: TestCase, rng: np.random.Generator) -> dict[str, Array]:
        """What the generator for all inputs returns. An input that the call omits is ignored."""
        if not (generator := self._generators.get(ALL_INPUTS)):
            return {}
        made = generator(test, {"rng": rng})
        if not isinstance(made, Mapping):
            raise ProjectError(
                f"{generator.label} must return a mapping from inputs' names to arrays, "
                f"and not a {type(made).__name__}"
            )
        names = [tensor.name for tensor in test.signature.tensors if tensor.role != "output"]
        omitted = [n for n, value in test.signature.constants.items() if isinstance(value, Layout)]
        for name in made:
            if name not in (*names, *omitted):
                raise ProjectError(
                    f"{generator.label} returned {name}, which is no tensor among the inputs and "
                    f"updates{suggestion(str(name), names)}"
                )
        return {n: _checked_array(made[n], generator.label, n, test) for n in names if n in made}

    def inputs(self, test: TestCase, redraw: int = 0) -> dict[str, Array]:
        case = test.case
        rng = np.random.default_rng(case.seed + (redraw << 20))
        generated, given, domains = self._generated(test, rng), {}, {}
        for name in (tensor.name for tensor in test.signature.tensors if tensor.role != "output"):
            dtype, shape = test.dtype(name), test.scope[name].shape
            if generator := self._generators.get(name):
                made = generator(test, {"rng": rng, "shape": shape})
                generated[name] = _checked_array(made, generator.label, name, test)
            if name in generated:
                given[name] = generated[name].astype(element_type(dtype), "C")
                continue
            domain = Domain.of(dtype, test.rules.get(name, {}), test.scope)
            given[name] = draw(rng, name, domain, case, shape)
            # Integers are drawn again to measure the sensitivity, so then they must differ.
            if given[name].size and (dtype.is_float or not redraw):
                domains[name] = domain
        outputs = [test.dtype(tensor.name) for tensor in test.signature.written]
        patterns.arrange(rng, case.data, given, domains, outputs)
        free = [n for n in domains if takes_special_values(n, test.dtype(n), test.rules)]
        for number, name in enumerate(free if has_special_values(case.data) else ()):
            dtype = test.dtype(name)
            patterns.insert_special_values(rng, case.data, name, given[name], dtype, number)
        for name in given if case.data == SPECIAL else ():
            if test.dtype(name).is_float:
                patterns.scatter(rng, given[name], test.rules.get(name, {}).get("special", ()))
        if case.outlier:
            name, index, change = case.outlier
            if name in (free if change in patterns.SPECIAL_OUTLIERS else domains):
                patterns.insert_outlier(given[name], domains[name], index, change)
        if test.refills:
            other = self.inputs(test._replace(refills=()), redraw + _REFILL_DRAW)
            apply_refills(test.refills, given, other)
        if test.views:
            test.views.repeat(given)
        return given

    def _call(
        self, test: TestCase, arguments: Mapping[str, Any], change: Change, trace: Trace | None
    ) -> Any:
        if isinstance(self._function, ProjectFunction):
            return self._function(test, arguments, trace)
        given = {**test.scope, **arguments}
        try:
            return evaluate(self._function, test.signature, test.types, given, change)
        except (FormulaError, ArithmeticError, IndexError, ValueError) as error:
            message = f"NumPy cannot evaluate the formula on {test.case}: {error}"
            raise ProjectError(message) from None

    def results(
        self,
        test: TestCase,
        given: Arrays,
        change: Change = np.asarray,
        changes_inputs: bool = True,
        trace: Trace | None = None,
    ) -> dict[str, Array]:
        signature, label = test.signature, self.label
        arguments = {a.name: test.scope[a.name] for a in signature.scalars}
        arguments |= {n: None for n, v in signature.constants.items() if isinstance(v, Layout)}
        for name, array in given.items():
            is_float = test.dtype(name).is_float
            arguments[name] = array.astype(np.float64) if is_float else array.copy()
            if is_float and changes_inputs:
                arguments[name] = change(arguments[name])
        returned = self._call(test, arguments, change, trace)
        del arguments
        count = len(signature.written)
        if count == 1 and not (isinstance(returned, tuple) and len(returned) == 1):
            returned = (returned,)
        if not isinstance(returned, tuple | list) or len(returned) != count:
            raise ProjectError(f"{label} must return a tuple of {count}: outputs, then updates")
        if any(result is None for result in returned):
            raise ProjectError(f"{label} returned None; it must return outputs and updates")
        results = {}
        for (name, *_), each in zip(signature.written, returned, strict=True):
            if signature.arguments[name].is_list:
                each = padded_result(each, label, name, test)
            result, dtype = _checked_array(each, label, name, test), test.dtype(name)
            kind = np.float64 if dtype.is_float else result.dtype
            if dtype.is_packed and result.dtype.kind in "iu":
                result = result.astype(np.int8) << 4 >> 4  # int4 wraps, as wider integers do
            # Copied, since a reference may return the same buffer every time.
            results[name] = result.astype(kind, "C", copy=not test.case.is_huge)
        return results

    def traced(self, test: TestCase, given: Arrays, trace: Trace | None) -> dict[str, Array] | None:
        """The results under a trace, or None if the reference fails there. A formula ignores it."""
        try:
            return self.results(test, given, trace=trace)
        except ProjectError:
            return None

    def trace(self, test: TestCase) -> Trace:
        """What the reference calls on this case."""
        if (key := test.key()) not in self._traces:
            self._traces[key] = trace = Trace()
            self.traced(test, self.inputs(test), trace)
        return self._traces[key]

    def steps(self, test: TestCase) -> int:
        """Its work on this case, as far as that is in NumPy's operations or in its own file."""
        if (key := test.key()) not in self._steps and not isinstance(self._function, Formula):
            lines, trace = LineSteps(self._function.file), Trace()
            with contextlib.suppress(ProjectError):
                given = self.inputs(test)
                with lines.counting():
                    self.traced(test, given, trace)
            self._steps[key] = lines.steps + trace.steps
        return self._steps.get(key, 0)

    def perturbed(
        self, test: TestCase, given: Arrays, size: float, times: int, changes_inputs: bool = True
    ) -> Iterator[dict[str, Array]]:
        """Yields the results for inputs with random relative errors of about `size`. A formula's
        intermediate results get such errors too."""
        rng = random.Random(test.case.seed)

        def perturb(array: Array) -> Array:
            factors = _random_factors(size)[rng.randrange(_FACTORS) :][:_FACTORS]
            own = (
                factors[: array.size] if array.size <= _FACTORS else np.resize(factors, array.size)
            )
            return np.asarray(array * own.reshape(array.shape))

        try:
            for _ in range(times):
                yield self.results(test, given, perturb, changes_inputs)
        except BuildError:  # a reference that needs exact inputs gets no extra tolerance
            return

    def _sensitivity(self, test: TestCase, expectation: Expectation, times: int) -> Arrays:
        given, wanted, floats, _ = expectation

        def movement(runs: Iterable[Arrays], step: float) -> dict[str, Array]:
            largest = {name: np.zeros(wanted[name].shape) for name in floats}
            for results, name in ((results, name) for results in runs for name in floats):
                with np.errstate(all="ignore"):
                    distance = np.abs(results[name] - wanted[name]) / step
                np.fmax(
                    largest[name], np.where(np.isfinite(distance), distance, 0), out=largest[name]
                )
            return largest

        sensitivity = movement(self.perturbed(test, given, _PERTURBATION, times), _PERTURBATION)
        if any(each.max(initial=0) > _MAYBE_A_JUMP for each in sensitivity.values()):
            # A jump, as at a tie in rounding, is as large for a smaller step. It is no slope.
            step = _PERTURBATION / 16
            for name, closer in movement(self.perturbed(test, given, step, times), step).items():
                is_jump = (sensitivity[name] > _MAYBE_A_JUMP) & (closer > 8 * sensitivity[name])
                sensitivity[name][is_jump] = 0
        if any(array.dtype.kind in "iub" for array in given.values()):
            # Integers cannot be perturbed, so other draws show how large the terms are.
            redrawn = (self.inputs(test, redraw) for redraw in range(1, times + 1))
            runs = filter(None, (self.traced(test, each, None) for each in redrawn))
            for name, distance in movement(runs, 1).items():
                np.fmax(sensitivity[name], distance, out=sensitivity[name])
        return sensitivity

    def _cache(self, test: TestCase, expectation: Expectation) -> None:
        """The variants of a flavor run nearly the same cases in order. When the cache is full it
        keeps its first entries, since LRU would evict each one just before its next use."""
        key, size = test.key(), expectation.nbytes
        if key not in self._expectations:
            if self._cached_bytes + size > _CACHE_BYTES:
                if test.case.is_tuned or self._cached_types != test.types:
                    self._expectations.clear()
                    self._cached_bytes, self._cached_types = 0, test.types
                if self._cached_bytes + size > _CACHE_BYTES and not test.case.is_tuned:
                    return
            self._cached_bytes += size
        self._expectations[key] = expectation

    def expect(self, test: TestCase) -> Expectation:
        if (expectation := self._expectations.get(test.key())) is None:
            given = self.inputs(test)
            wanted = self.results(test, given)
            floats = () if test.case.is_huge else (n for n in wanted if test.dtype(n).is_float)
            unknown: Any = dict.fromkeys(floats)
            self._cache(test, expectation := Expectation(given, wanted, unknown, bool(unknown)))
        measure = functools.partial(self._sensitivity, test, expectation, 1)
        known = cast(dict[str, Any], expectation.sensitivity)
        return expectation._replace(sensitivity=_OnDemand(known, measure))

    def refine(self, test: TestCase, estimate: Expectation) -> Expectation:
        """Measures the sensitivity more exactly, for a result that failed under the estimate."""
        times = 4 if sum(array.size for array in estimate.given.values()) <= _FEW_ELEMENTS else 2
        refined = Expectation(*estimate[:2], self._sensitivity(test, estimate, times))
        self._cache(test, refined)
        return refined


_latest: dict[str, Reference] = {}


def open_reference(location: tuple[str, ...], rules: Mapping[str, DataRule]) -> Reference:
    key = digest_json([location, rules])
    if key not in _latest or not all(code.is_current() for code in _latest[key].codes):
        _latest.clear()
        _latest[key] = Reference(location, rules)
    return _latest[key]
