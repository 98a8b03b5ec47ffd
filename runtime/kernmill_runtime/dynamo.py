"""What the runtime needs so that Dynamo, the tracer of torch.compile, can follow a call."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any


def is_dynamo_tracing() -> bool:
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def keep_dynamo_out(*functions: Any) -> None:
    """After a graph break, Dynamo then compiles neither these functions nor what they call."""
    frames = sys.modules["torch"]._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        for function in functions:
            frames.set_code_exec_strategy(function.__code__, skip)


class LazyAttributes(ModuleType):
    """Computes each attribute once, from its name.

    Dynamo would trace a property or a `__getattr__`, and cannot trace reading a manifest or
    registering an op. Only on a module does it run the look-up, and then guards on the result.
    """

    def __init__(self, compute: Callable[[str], Any]) -> None:
        super().__init__("lazy_attributes")
        self.__compute = compute

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name.endswith("__"):
            raise AttributeError(name)
        return vars(self).setdefault(name, self.__compute(name))
