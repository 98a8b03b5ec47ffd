"""An ahead-of-time build system for compute kernels."""

__version__ = "0.1.0"
