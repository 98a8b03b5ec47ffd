"""An ahead-of-time build system for compute kernels."""

TYPE_CHECKING = False  # every command imports this file, so it imports nothing
if TYPE_CHECKING:
    from .api import BuildFailedError, BuildWarning, build

__version__ = "0.1.0"
__all__ = ["BuildFailedError", "BuildWarning", "build"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'kernmill' has no attribute {name!r}")
    from . import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
