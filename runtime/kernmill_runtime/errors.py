"""The errors that the runtime raises."""


class KernmillError(Exception):
    """The base of every error that the runtime raises."""


class ArgumentTypeError(KernmillError, TypeError):
    """An argument is missing, unknown, or of the wrong kind or dtype."""


class ArgumentValueError(KernmillError, ValueError):
    """An argument has a shape, value or device that the kernel cannot take."""


class NotBuiltError(ArgumentValueError):
    """No variant was built with a call's options. One may exist for another tensor layout."""


class BundleError(KernmillError):
    """A bundle is missing, damaged or of a newer format."""


class DeviceError(KernmillError):
    """A device or its driver refused a request."""


class UnfitBinaryError(DeviceError):
    """A device cannot load this binary. Dispatch then tries the next variant."""


class MissError(KernmillError, RuntimeError):
    """A served program launched a Triton kernel that the bundle lacks, and may not compile it."""


class NoGradientError(KernmillError, RuntimeError):
    """Something differentiates through a kernel that has no gradient."""


class UnknownKernelError(KernmillError, AttributeError, KeyError):
    """The bundle has no kernel of that name."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would quote the sentence


class ExpressionError(KernmillError, ValueError):
    """An expression is outside the subset, or has no value."""
