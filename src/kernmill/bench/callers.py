"""Calls the kernel and its peers, each with arrays of its own."""

import abc
import contextlib
import functools
import inspect
import pkgutil
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np

from kernmill_runtime import ArgumentTypeError, ArgumentValueError, Kernel
from kernmill_runtime.arrays import numpy_dtype
from kernmill_runtime.expressions import MAX_ALIGNMENT
from kernmill_runtime.kernel import Explanation

from ..errors import BuildError, suggestion
from ..execute.tracking.modules import ProjectCode
from ..model.project import KERNELS
from ..model.spec import Peer
from ..timing.cpu import CACHE_LINE
from ..timing.timer import TimedCall
from ..verify.data import Array
from .frameworks import Framework, Unavailable
from .problem import BenchProblem

# How torch, NumPy and CuPy say that a function does not take a dtype.
_LACKS_THE_DTYPE = re.compile(
    r"not implemented for|not supported for the input types|did not contain a loop"
    r"|is unsupported in linalg|[Uu]nsupported dtype"
)


Arguments = dict[str, Any]


class Caller(abc.ABC):
    name: str

    def __init__(self, problem: BenchProblem, framework: Framework) -> None:
        self._problem = problem
        self._framework = framework
        self._originals = {name: self._array(name) for name in problem.tensors("update")}
        self._timed_arguments: Arguments = {}  # those of the latest timed call

    def _array(self, name: str, alignment: int = CACHE_LINE) -> Any:
        return self._copy_in(name, self._problem.given[name], alignment)

    def _copy_in(self, name: str, given: Array, alignment: int = CACHE_LINE) -> Any:
        copy_in = self._framework.copy_in
        if self._problem.scope[name].is_transposed:
            return copy_in(given.swapaxes(-1, -2).copy(), alignment).swapaxes(-1, -2)
        return copy_in(given, alignment)

    def _new_arguments(self, alignment: int = CACHE_LINE) -> Arguments:
        """A fresh copy of the inputs and updates, in the signature's order."""
        problem, arguments = self._problem, Arguments()
        for name, argument in problem.signature.arguments.items():
            if argument.shape is None:
                value = problem.scope[name]
                arguments[name] = bool(value) if problem.dtype(name) == "bool" else value
            elif argument.role != "output":
                arguments[name] = self._array(name, alignment) if problem.is_passed(name) else None
        return arguments

    @abc.abstractmethod
    def _bind(self, arguments: Arguments) -> Callable[[], Any]: ...

    def _restore(self, arguments: Arguments) -> None:
        for name, original in self._originals.items():
            arguments[name][...] = original

    def timed_call(self) -> TimedCall:
        """A call with its own copy of the arguments."""
        arguments = self._timed_arguments = self._new_arguments()
        restore = functools.partial(self._restore, arguments) if self._originals else None
        return TimedCall(self._bind(arguments), restore)

    def running(self) -> contextlib.AbstractContextManager[None]:
        """The context in which calls are made."""
        return contextlib.nullcontext()

    def results(self) -> dict[str, Array]:
        return self._results(self._new_arguments())

    def _results(self, arguments: Arguments) -> dict[str, Array]:
        """A function returns outputs, then updates; but it may leave the updates in place."""
        with self.running():
            returned = self._bind(arguments)()
            values = returned if isinstance(returned, tuple | list) else [returned]
            names = self._problem.tensors("output") + self._problem.tensors("update")
            found = {name: arguments[name] for name in self._originals}
            found |= zip(names, (value for value in values if value is not None), strict=False)
            return {name: self._framework.copy_out(value) for name, value in found.items()}


class KernelCaller(Caller):
    """Calls the kernel as an application does. Its name is that of the variant that runs."""

    def __init__(
        self, problem: BenchProblem, framework: Framework, kernel: Kernel, variants: Collection[str]
    ) -> None:
        super().__init__(problem, framework)
        self._kernel = kernel
        self._options = {name: problem.options[name] for name in problem.signature.keywords}
        self._outputs: Arguments = {}
        aligned = super()._new_arguments(MAX_ALIGNMENT)
        if self._route(aligned)[0] not in variants:
            # The inputs leave an output's size, dtype or device open, so the caller allocates it.
            for name in problem.tensors("output"):
                blank = np.empty(problem.shape(name), numpy_dtype(problem.dtype(name)))
                self._outputs[name] = framework.copy_in(blank, MAX_ALIGNMENT)
        try:
            explanation = self._explain(aligned)
        except ArgumentValueError as error:
            raise Unavailable(str(error)) from None
        if (variant := explanation.variant) not in variants:
            raise Unavailable(f"such a call runs {variant or 'nothing'}, which has other types")
        self.name, self._aligned_route = str(variant), self._route(aligned)

    def _explain(self, arguments: Arguments) -> Explanation:
        return self._kernel.explain(*arguments.values(), **self._options, **self._outputs)

    def _route(self, arguments: Arguments) -> tuple[str | None, tuple[str, ...]]:
        """The variant that would run, and the arguments that would be copied for it."""
        try:
            explanation = self._explain(arguments)
        except (ArgumentTypeError, ArgumentValueError):
            return None, ()
        return explanation.variant, explanation.copied

    def _new_arguments(self, alignment: int = CACHE_LINE) -> Arguments:
        """More strictly aligned where needed, or addresses would decide which variant is timed."""
        arguments = super()._new_arguments(alignment)
        if self._route(arguments) == self._aligned_route:
            return arguments
        return super()._new_arguments(MAX_ALIGNMENT)

    def _refill(self, arguments: Arguments, given: Mapping[str, Array]) -> Arguments:
        for name, values in given.items():
            arguments[name][...] = self._copy_in(name, values)
        return arguments

    def results_for(self, given: Mapping[str, Array]) -> dict[str, Array]:
        return self._results(self._refill(self._new_arguments(), given))

    def results_after_timing(self, given: Mapping[str, Array]) -> dict[str, Array]:
        """Repeats a timed call, and then makes it with other values at the same addresses."""
        self._results(self._timed_arguments)
        return self._results(self._refill(self._timed_arguments, given))

    def _bind(self, arguments: Arguments) -> Callable[[], Any]:
        call = functools.partial(self._kernel, *arguments.values(), **self._options)
        if not (outputs := self._outputs):
            return call
        empty_like = self._framework.empty_like
        return lambda: call(**{name: empty_like(output) for name, output in outputs.items()})


def peer_name(peer: Peer) -> str:
    file = peer.file and peer.file.removeprefix(f"{KERNELS}/")
    return f"{file}:{peer.function}" if file else peer.function


class PeerCaller(Caller):
    def __init__(self, problem: BenchProblem, framework: Framework, peer: Peer) -> None:
        super().__init__(problem, framework)
        self.name = peer_name(peer)
        self._code = ProjectCode(peer.file, is_tracked=False) if peer.file else None
        if self._code is None:
            self._function = self._import(peer.function)
        else:
            self._function = self._load(self._code, peer.function)

    def _bind(self, arguments: Arguments) -> Callable[[], Any]:
        if self._code is None:
            return functools.partial(self._function, *arguments.values())
        return functools.partial(self._function, **arguments, **self._named_sizes_and_options())

    def _import(self, dotted: str) -> Any:
        try:
            return pkgutil.resolve_name(dotted)
        except ModuleNotFoundError as error:
            raise Unavailable(f"{error.name} is not installed") from None
        except AttributeError as error:
            public = [name for name in dir(error.obj) if not name.startswith("_")]
            raise BuildError(f"it does not exist{suggestion(error.name or '', public)}") from None

    def _load(self, code: ProjectCode, function: str) -> Any:
        try:
            with code.running():
                module = code.load()
        except BuildError as error:
            if isinstance(error.__context__, ModuleNotFoundError):
                raise Unavailable(f"{error.__context__.name} is not installed") from None
            raise
        if not callable(getattr(module, function, None)):
            functions = [name for name, value in vars(module).items() if callable(value)]
            raise BuildError(f"it does not exist{suggestion(function, functions)}")
        return getattr(module, function)

    def _named_sizes_and_options(self) -> dict[str, Any]:
        """Those that the function has parameters for."""
        try:
            parameters = set(inspect.signature(self._function).parameters)
        except ValueError:  # as for a built-in function
            return {}
        problem = self._problem
        offered = {name: problem.scope[name] for name in problem.signature.sizes}
        return {k: v for k, v in (offered | dict(problem.options)).items() if k in parameters}

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        try:
            with self._code.running() if self._code else contextlib.nullcontext():
                yield
        except ModuleNotFoundError as error:
            raise Unavailable(f"{error.name} is not installed") from None
        except (Exception, SystemExit) as error:
            first_line = str(error).strip().partition("\n")[0]
            if isinstance(error, NotImplementedError) or _LACKS_THE_DTYPE.search(first_line):
                raise Unavailable(first_line or "it is not implemented for this call") from None
            if self._code:
                raise self._code.blame(error, getattr(self._function, "__code__", None)) from None
            raise BuildError(f"{type(error).__name__}: {first_line}") from None
