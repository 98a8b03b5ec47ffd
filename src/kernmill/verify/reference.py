"""Has the project's reference say what a case's results should be."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from kernmill_runtime.expressions import Layout
from kernmill_runtime.signature import Signature

from ..errors import BuildError, ProjectError, suggestion
from ..execute.tracking.modules import ProjectCode
from ..formula.language.evaluation import evaluate
from ..formula.language.syntax import Formula, FormulaError
from ..model.project import FORMULA
from ..model.spec import DataRule
from ..util.files import digest_json
from .cases import Case
from .data import Array, draw, element_type, sprinkle

_CACHE_BYTES = 256 << 20
_NUDGE = 2.0**-30
_FEW_ELEMENTS = 1 << 16


class TestCase(NamedTuple):
    signature: Signature
    types: Mapping[str, str]
    rules: Mapping[str, DataRule]
    case: Case
    scope: Mapping[str, Any]

    def digest(self) -> str:
        case = self.case._replace(number=self.case.seed)
        return digest_json([self.signature.to_json(), self.signature.constants, *self[1:3], case])


class Expectation(NamedTuple):
    given: Mapping[str, Array]  # the inputs and updates that are tensors
    wanted: Mapping[str, Array]  # the outputs and updates, floats in float64
    # How far each wanted float moves for a small relative change in the inputs, per unit of it.
    sensitivity: Mapping[str, Array]
    is_rough: bool = False  # from one nudge. More of them can only raise it.

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for group in self[:3] for array in group.values())


class _Function:
    """A function of the project's, whose faults are told as its own."""

    def __init__(self, role: str, path: str, name: str) -> None:
        self.code = ProjectCode(path)
        self.label = f"the {role} {path}:{name}"
        with self.code.running():
            try:
                module = self.code.load()
            except BuildError as error:
                raise ProjectError(f"{error}\n{self.label} does not load", error.log) from None
        if not callable(getattr(module, name, None)):
            functions = [key for key, value in vars(module).items() if callable(value)]
            raise ProjectError(f"{self.label} does not exist{suggestion(name, functions)}")
        self._function: Callable[..., Any] = getattr(module, name)
        try:
            self._parameters = dict(inspect.signature(self._function).parameters)
        except ValueError:  # as for NumPy's ufuncs
            self._parameters = {}
        self._takes_any = any(each.kind is each.VAR_KEYWORD for each in self._parameters.values())

    def __call__(self, question: TestCase, arguments: Mapping[str, Any]) -> Any:
        """Also passes the sizes, scalars and options that the function names."""
        offered = (*question.signature.sizes, *(a.name for a in question.signature.scalars))
        named = {name: question.scope[name] for name in offered if name in self._parameters}
        for name, value in question.signature.constants.items():
            if not isinstance(value, Layout) and (self._takes_any or name in self._parameters):
                named[name] = value
        try:
            with self.code.running(), np.errstate(all="ignore"):
                return self._function(**{**named, **arguments})
        except (Exception, SystemExit) as error:
            blamed = self.code.blame(error, getattr(self._function, "__code__", None))
            hint = "; give indices a range under `data`" if isinstance(error, IndexError) else ""
            message = f"{blamed}\n{self.label} failed on {question.case}{hint}"
            raise ProjectError(message, blamed.log) from None


class _Formula:
    """Stands in for a reference function."""

    label = "the formula"

    def __init__(self, text: str) -> None:
        self.code, self._formula = ProjectCode(FORMULA), Formula(text)

    def __call__(
        self, question: TestCase, arguments: Mapping[str, Any], nudge: Callable[[Array], Array]
    ) -> Any:
        given = {**question.scope, **arguments}
        try:
            return evaluate(self._formula, question.signature, question.types, given, nudge)
        except (FormulaError, ArithmeticError, IndexError, ValueError) as error:
            raise ProjectError(
                f"NumPy cannot evaluate the formula on {question.case}: {error}"
            ) from None


class Reference:
    """Lives on between actions, since the variants of a kernel mostly share their cases."""

    def __init__(self, location: tuple[str, str], rules: Mapping[str, DataRule]) -> None:
        is_formula = self.is_formula = location[0] == FORMULA
        self._function = _Formula(location[1]) if is_formula else _Function("reference", *location)
        self.label = self._function.label
        self._generators = {
            name: _Function("generator", *rule["generator"])
            for name, rule in rules.items()
            if "generator" in rule
        }
        self.codes = [each.code for each in (self._function, *self._generators.values())]
        self._expectations: dict[str, Expectation] = {}
        self._kept_bytes = 0
        self._kept_for: object = None  # the types of the case that they last made room for

    def _generate(self, name: str, question: TestCase, rng: np.random.Generator) -> Array:
        generator, shape = self._generators[name], question.scope[name].shape
        dtype = question.signature.arguments[name].dtype(question.types)
        made = np.asarray(generator(question, {"rng": rng, "shape": shape}))
        if made.shape != shape or made.dtype.kind in "OSUc":
            raise ProjectError(
                f"{generator.label} returned {made.dtype} of shape {made.shape} on "
                f"{question.case}, but {name} has the shape {shape}"
            )
        return made.astype(element_type(dtype))

    def inputs(self, question: TestCase, redraw: int = 0) -> dict[str, Array]:
        rng, given = np.random.default_rng(question.case.seed + (redraw << 20)), {}
        for tensor in question.signature.tensors:
            name, dtype = tensor.name, tensor.dtype(question.types)
            if tensor.role != "output":
                rule = question.rules.get(name, {})
                if name in self._generators:
                    given[name] = self._generate(name, question, rng)
                else:
                    given[name] = draw(rng, name, dtype, rule, question.case, question.scope)
                sprinkle(rng, given[name], dtype, rule, question.case)
        return given

    def _results(
        self,
        question: TestCase,
        given: Mapping[str, Array],
        change: Callable[[Array], Array],
        changes_inputs: bool = True,
    ) -> dict[str, Array]:
        signature, label = question.signature, self._function.label
        arguments = {a.name: question.scope[a.name] for a in signature.scalars}
        arguments |= {n: None for n, v in signature.constants.items() if isinstance(v, Layout)}
        for name, array in given.items():
            is_float = signature.arguments[name].dtype(question.types).is_float
            arguments[name] = array.astype(np.float64) if is_float else array.copy()
            arguments[name] = (
                change(arguments[name]) if is_float and changes_inputs else arguments[name]
            )
        if isinstance(self._function, _Formula):
            returned = self._function(question, arguments, change)
        else:
            returned = self._function(question, arguments)
        del arguments
        count = len(signature.written)
        if count == 1 and not (isinstance(returned, tuple) and len(returned) == 1):
            returned = (returned,)
        if not isinstance(returned, tuple | list) or len(returned) != count:
            raise ProjectError(f"{label} must return a tuple of {count}: outputs, then updates")
        if any(result is None for result in returned):
            raise ProjectError(f"{label} returned None; it must return outputs and updates")
        results = {}
        for tensor, result in zip(signature.written, map(np.asarray, returned), strict=True):
            shape = question.scope[tensor.name].shape
            if result.shape != shape or result.dtype.kind in "OSUc":
                raise ProjectError(
                    f"{label} returned {result.dtype} of shape {result.shape} for {tensor.name} "
                    f"on {question.case}, but the config says {shape}"
                )
            kind = np.float64 if tensor.dtype(question.types).is_float else result.dtype
            if tensor.dtype(question.types).is_packed and result.dtype.kind in "iu":
                result = result.astype(np.int8) << 4 >> 4  # it wraps, as wider integers do
            # A copy, since a reference may hand out the same buffer every time.
            results[tensor.name] = result.astype(kind, "C", copy=not question.case.is_huge)
        return results

    def nudged(
        self,
        question: TestCase,
        given: Mapping[str, Array],
        size: float,
        times: int,
        changes_inputs: bool = True,
    ) -> Iterator[dict[str, Array]]:
        """The results for inputs that are each off by about `size`, relatively. A formula's
        intermediate results are too."""
        rng = np.random.default_rng([question.case.seed, 1])

        def nudge(array: Array) -> Array:
            steps = rng.uniform(-1, 1, array.shape)
            return np.asarray(array * (1 + size * (steps + np.copysign(0.5, steps))))

        try:
            for _ in range(times):
                yield self._results(question, given, nudge, changes_inputs)
        except BuildError:  # a reference may insist on exact inputs; then no slack is claimed
            return

    def _with_sensitivity(
        self,
        question: TestCase,
        given: Mapping[str, Array],
        wanted: Mapping[str, Array],
        times: int,
    ) -> Expectation:
        floats = [t.name for t in question.signature.written if t.dtype(question.types).is_float]
        if question.case.is_huge or not floats:
            return Expectation(given, wanted, {})
        moves = {name: np.zeros(wanted[name].shape) for name in floats}
        probes = [(self.nudged(question, given, _NUDGE, times), _NUDGE)]
        if any(array.dtype.kind in "iub" for array in given.values()):
            # Integers cannot be nudged, so other draws show how large the terms are.
            redrawn = (self.inputs(question, redraw) for redraw in range(1, times + 1))
            probes.append(((self._results(question, each, np.asarray) for each in redrawn), 1))
        for probe, step in probes:
            for results, name in ((results, name) for results in probe for name in floats):
                with np.errstate(all="ignore"):
                    distance = np.abs(results[name] - wanted[name]) / step
                np.fmax(moves[name], np.where(np.isfinite(distance), distance, 0), out=moves[name])
        return Expectation(given, wanted, moves, is_rough=times == 1)

    def _keep(self, question: TestCase, expectation: Expectation) -> None:
        """Each variant of a flavor goes through much the same cases. So where not all of them
        fit, the first ones stay: to replace them would lose each before it is asked for again."""
        key, size = question.digest(), expectation.nbytes
        if key not in self._expectations:
            if self._kept_bytes + size > _CACHE_BYTES:
                if question.case.is_tuned or self._kept_for != question.types:
                    self._expectations.clear()
                    self._kept_bytes, self._kept_for = 0, question.types
                if self._kept_bytes + size > _CACHE_BYTES and not question.case.is_tuned:
                    return
            self._kept_bytes += size
        self._expectations[key] = expectation

    def expect(self, question: TestCase) -> Expectation:
        if (expectation := self._expectations.get(question.digest())) is None:
            given = self.inputs(question)
            wanted = self._results(question, given, np.asarray)
            self._keep(question, expectation := self._with_sensitivity(question, given, wanted, 1))
        return expectation

    def refine(self, question: TestCase, rough: Expectation) -> Expectation:
        """For a result that the rough sensitivity does not excuse."""
        is_small = sum(array.size for array in rough.given.values()) <= _FEW_ELEMENTS
        refined = self._with_sensitivity(question, rough.given, rough.wanted, 4 if is_small else 2)
        self._keep(question, refined)
        return refined


_latest: dict[str, Reference] = {}


def open_reference(location: tuple[str, str], rules: Mapping[str, DataRule]) -> Reference:
    key = digest_json([location, rules])
    if key not in _latest or not all(code.is_current() for code in _latest[key].codes):
        _latest.clear()
        _latest[key] = Reference(location, rules)
    return _latest[key]
