"""The kernel and its peers, each with arrays of its own and ready to be called."""

import contextlib
import functools
import inspect
import pkgutil
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from kernmill_runtime import ArgumentTypeError, ArgumentValueError, Kernel
from kernmill_runtime.arrays import numpy_dtype
from kernmill_runtime.signature import Signature, presence_option

from ..errors import BuildError, suggestion
from ..execute.tracking.modules import ProjectCode
from ..model.project import KERNELS
from ..model.spec import Peer, Types
from ..verify.data import Array
from .frameworks import Framework, Unavailable

# How torch, NumPy and CuPy say that a function does not take a dtype.
_LACKS_THE_DTYPE = re.compile(
    r"not implemented for|not supported for the input types|did not contain a loop"
    r"|is unsupported in linalg|[Uu]nsupported dtype"
)


class BenchProblem(NamedTuple):
    """One call, with its data."""

    signature: Signature
    types: Types
    options: Mapping[str, Any]
    scope: Mapping[str, Any]
    given: Mapping[str, Array]  # the inputs and updates that are tensors

    def is_passed(self, name: str) -> bool:
        return bool(self.options.get(presence_option(name), True))

    def tensors(self, *roles: str) -> list[str]:
        return [
            t.name for t in self.signature.tensors if t.role in roles and self.is_passed(t.name)
        ]

    def dtype(self, name: str) -> str:
        return self.signature.arguments[name].dtype(self.types).held_in

    def shape(self, name: str) -> tuple[int, ...]:
        """An optional axis of length 1 is left out, as a caller would."""
        signature = self.signature
        is_packed = signature.arguments[name].dtype(self.types).is_packed
        lacks_axis = self.scope.get(signature.optional_axis or "") == 1
        return signature.array_shape(name, self.scope, is_packed, lacks_axis)

    def array(self, name: str, framework: Framework) -> Any:
        if not self.scope[name].is_transposed:
            return framework.copy_in(self.given[name])
        return framework.copy_in(self.given[name].swapaxes(-1, -2).copy()).swapaxes(-1, -2)

    @property
    def dtypes(self) -> list[str]:
        return [self.dtype(name) for name in self.tensors("input", "output", "update")]


class Contender:
    name: str
    call: Callable[[], Any]

    def __init__(self, problem: BenchProblem, framework: Framework) -> None:
        self._problem = problem
        self._framework = framework
        self._arguments: dict[str, Any] = {}
        for name, argument in problem.signature.arguments.items():
            if argument.shape is None:
                is_bool = problem.dtype(name) == "bool"
                self._arguments[name] = (
                    bool(problem.scope[name]) if is_bool else problem.scope[name]
                )
            elif argument.role != "output":
                is_passed = problem.is_passed(name)
                self._arguments[name] = problem.array(name, framework) if is_passed else None
        self._originals = {
            name: framework.copy_in(problem.given[name]) for name in problem.tensors("update")
        }

    def restore(self) -> None:
        for name, original in self._originals.items():
            self._framework.assign(self._arguments[name], original)

    def running(self) -> contextlib.AbstractContextManager[None]:
        """Calls are made in here."""
        return contextlib.nullcontext()

    def results(self) -> dict[str, Array]:
        """A function returns outputs, then updates; but it may leave the updates in place."""
        with self.running():
            self.restore()
            returned = self.call()
            values = returned if isinstance(returned, tuple | list) else [returned]
            names = self._problem.tensors("output") + self._problem.tensors("update")
            found = {name: self._arguments[name] for name in self._originals}
            found |= zip(names, (value for value in values if value is not None), strict=False)
            return {name: self._framework.copy_out(value) for name, value in found.items()}


class KernelContender(Contender):
    """The kernel, as an application calls it. Its name is that of the variant that runs."""

    def __init__(
        self, problem: BenchProblem, framework: Framework, kernel: Kernel, variants: Collection[str]
    ) -> None:
        super().__init__(problem, framework)
        options = {name: problem.options[name] for name in problem.signature.keywords}
        values = list(self._arguments.values())
        self.call = call = functools.partial(kernel, *values, **options)
        explain = functools.partial(kernel.explain, *values, **options)
        with contextlib.suppress(ArgumentTypeError, ArgumentValueError):
            if (variant := explain().variant) in variants:
                self.name = str(variant)
                return
        # The inputs leave an output's size, dtype or device open, so the caller allocates it.
        outputs = {
            name: framework.copy_in(np.empty(problem.shape(name), numpy_dtype(problem.dtype(name))))
            for name in problem.tensors("output")
        }
        try:
            variant = explain(**outputs).variant
        except ArgumentValueError as error:
            raise Unavailable(str(error)) from None
        if variant not in variants:
            raise Unavailable(f"such a call runs {variant or 'nothing'}, which has other types")
        self.name = str(variant)
        self.call = lambda: call(**{k: framework.empty_like(v) for k, v in outputs.items()})


def peer_name(peer: Peer) -> str:
    return (
        f"{peer.file.removeprefix(f'{KERNELS}/')}:{peer.function}" if peer.file else peer.function
    )


class Rival(Contender):
    def __init__(self, problem: BenchProblem, framework: Framework, peer: Peer) -> None:
        super().__init__(problem, framework)
        self.name = peer_name(peer)
        self._code = ProjectCode(peer.file, is_tracked=False) if peer.file else None
        if self._code is None:
            self._function = self._import(peer.function)
            self.call = functools.partial(self._function, *self._arguments.values())
        else:
            self._function = self._load(self._code, peer.function)
            self.call = functools.partial(self._function, **self._arguments, **self._asked_for())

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

    def _asked_for(self) -> dict[str, Any]:
        """The sizes and options that the function names."""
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
