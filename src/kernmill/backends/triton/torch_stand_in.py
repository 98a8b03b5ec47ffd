"""Stands in for torch where it is not installed, since most files need it only to launch."""

import abc
import functools
import inspect
import re
import traceback
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np
import triton

from .top_level import skip_statement

STAND_IN = "the stand-in for torch"
_VERSION = "2.11.0"
_OTHER_ACCELERATORS = ("npu", "mlu", "musa", "hpu")  # plugins add them, so files test for them
_OPERATORS = (
    "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor",
    "lshift", "rshift",
)  # fmt: skip
_DTYPE_ALIASES = {
    "half": "float16", "float": "float32", "double": "float64",
    "short": "int16", "int": "int32", "long": "int64",
}  # fmt: skip


class _Version(str):
    """Like torch's, it is ordered as a version, against text and against tuples."""

    def _compare(self, other: Any) -> int:
        ours, theirs = ([*map(int, re.findall(r"\d+", str(each)))] for each in (self, other))
        ours, theirs = ours[:3], [*theirs, 0, 0][:3]
        return (ours > theirs) - (ours < theirs)

    def __lt__(self, other: Any) -> bool:
        return self._compare(other) < 0

    def __le__(self, other: Any) -> bool:
        return self._compare(other) <= 0

    def __gt__(self, other: Any) -> bool:
        return self._compare(other) > 0

    def __ge__(self, other: Any) -> bool:
        return self._compare(other) >= 0


class _Class(abc.ABCMeta):
    """The type of the classes that derive from one of torch's, as from `autograd.Function`."""

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return StandIn(f"torch's {name}")


class _Base(metaclass=_Class):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        pass

    def __init_subclass__(cls, **options: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(type(self), name)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return StandIn("torch's result")


class StandIn:
    """Any module, class, function or tensor of torch. It never turns into a number."""

    def __init__(self, path: str) -> None:
        self.__name__ = path

    def __repr__(self) -> str:
        return f"<{self.__name__}, from {STAND_IN}>"

    def __getattr__(self, name: str) -> Any:
        is_plugin = self.__name__ == "torch" and name in _OTHER_ACCELERATORS
        if is_plugin or (name.startswith("__") and name.endswith("__")):
            raise AttributeError(f"{self!r} has no attribute {name}")
        return vars(self).setdefault(name, StandIn(f"{self.__name__}.{name}"))

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if self.__name__ == "torch.device":
            made = StandIn("torch.device()")
            vars(made).update(type=str(*arguments[:1]).partition(":")[0], index=0)
            return made
        device = options.get("device")
        if self.__name__.endswith(".cuda") or str(getattr(device, "type", device))[:4] == "cuda":
            skip_statement()
        first = next(iter(arguments), None)
        is_decorator = inspect.isfunction(first) or isinstance(first, triton.KernelInterface | type)
        if is_decorator and not self.__name__.startswith("torch.library."):  # those give an op
            return first
        return StandIn(f"{self.__name__}()")

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type, ...]:
        first = next(base for base in bases if isinstance(base, StandIn))
        return (_Base,) if self is first else ()

    def __instancecheck__(self, instance: object) -> bool:
        return False

    __subclasscheck__ = __instancecheck__

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        pass

    def __iter__(self) -> Any:
        return iter(())

    def _derive(self, *others: Any) -> Any:
        return StandIn(f"a value made from {self.__name__}")


for _operator in (
    *(f"{side}{name}" for name in _OPERATORS for side in ("", "r")),
    *("neg", "abs", "invert", "getitem", "setitem"),
):
    setattr(StandIn, f"__{_operator}__", StandIn._derive)
StandIn.__name__ = STAND_IN  # Python's own messages name the type


def _numpy_dtype(dtype: StandIn) -> np.dtype[Any]:
    return np.dtype(dtype.__name__.removeprefix("torch."))


def _finfo(dtype: StandIn | None = None) -> SimpleNamespace:
    facts = ml_dtypes.finfo(_numpy_dtype(dtype) if dtype else np.float32)  # type: ignore[no-untyped-call]
    names = "min", "max", "eps", "tiny", "smallest_normal"
    return SimpleNamespace(bits=facts.bits, **{name: float(getattr(facts, name)) for name in names})


def _iinfo(dtype: StandIn) -> SimpleNamespace:
    facts = np.iinfo(_numpy_dtype(dtype))
    return SimpleNamespace(bits=facts.bits, min=facts.min, max=facts.max)


@functools.cache
def _torch() -> StandIn:
    torch = StandIn("torch")
    vars(torch)["__version__"] = vars(torch.version)["__version__"] = _Version(_VERSION)
    aliases = {alias: getattr(torch, name) for alias, name in _DTYPE_ALIASES.items()}
    vars(torch).update(aliases, finfo=_finfo, iinfo=_iinfo)
    return torch


def stand_in_module(name: str) -> Any:
    return functools.reduce(getattr, name.split(".")[1:], _torch())


def is_caused_by_stand_in(error: BaseException) -> bool:
    """Whether the error, or the expression that raised it, has to do with torch."""
    if isinstance(error, ModuleNotFoundError):
        return "torch" in (error.name or "").partition(".")[0] or "for torch" in str(error)
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    lines = [each.line or "" for each in traceback.extract_tb(error.__traceback__)]
    if "torch" in f"{error} {lines[-1:]}":
        return True
    return any(
        isinstance(frame.f_locals.get(name, frame.f_globals.get(name)), StandIn)
        for frame, line in zip(frames, lines, strict=True)
        for name in re.findall(r"\w+", line)
    )
