"""One launch of a Triton function, with all that is needed to repeat it without the program."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

FORMAT = 1
ZEROS = "zeros"  # in place of a digest: every byte is zero, which takes no file
ALIGNMENT = 256  # a buffer's address is recorded modulo this


@dataclass(frozen=True)
class Buffer:
    """A range of memory that arguments point into. Two buffers never overlap."""

    size: int  # in bytes
    misalignment: int  # the address of its first byte, modulo ALIGNMENT
    # The digests of its contents. They are None if those were over a size limit.
    before: str | None
    after: str | None
    is_written: bool  # whether the launch changed it, which is known even without the contents


@dataclass(frozen=True)
class Pointer:
    buffer: int  # an index into the sample's buffers
    offset: int  # in bytes
    dtype: str  # Triton's name for the element's type, such as bf16 or u1
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements


@dataclass(frozen=True)
class Descriptor:
    """A TensorDescriptor that was made on the host."""

    base: Pointer
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    block_shape: tuple[int, ...]
    padding: str


@dataclass(frozen=True)
class Scalar:
    value: bool | int | float | None


Argument = Pointer | Descriptor | Scalar


@dataclass(frozen=True)
class Launch:
    """The launch as one config of the autotuner makes it. A function with no autotuner has one."""

    config: Mapping[str, str]  # the config's values, as a config file spells them
    grid: tuple[int, int, int]
    # Each parameter's type or constant, and the launch options, as a config file spells them.
    # This includes the config's values and those of heuristics.
    specialization: Mapping[str, str]
    # What differs from the sample's, because of a heuristic or the config's pre_hook.
    arguments: Mapping[str, Argument] = field(default_factory=dict)
    before: tuple[tuple[int, str | None], ...] = ()  # a buffer's index, and its digest


@dataclass(frozen=True)
class Sample:
    function: str  # its module and name, as in fla.ops.utils:softmax_kernel
    fingerprint: str
    target: str | None  # the GPU that ran it, such as sm_90. None is Triton's interpreter.
    buffers: tuple[Buffer, ...]
    # All that are not constexpr, in the order of the parameters. A tuple's items are x.0, x.1...
    arguments: Mapping[str, Argument]
    # The first one ran, and gave each buffer's `after`. A config that pruning refused is absent.
    launches: tuple[Launch, ...]
    key: Mapping[str, str] = field(default_factory=dict)  # the autotuner's key, spelled by name
    reset_to_zero: tuple[str, ...] = ()
    restore_value: tuple[str, ...] = ()

    @property
    def ran(self) -> Launch:
        return self.launches[0]

    @property
    def is_whole(self) -> bool:
        """Whether the contents of all its memory were kept."""
        return all(each.before and each.after for each in self.buffers)

    def arguments_of(self, launch: Launch) -> dict[str, Argument]:
        return {**self.arguments, **launch.arguments}

    def buffers_of(self, launch: Launch) -> tuple[Buffer, ...]:
        """The buffers as they are after that config's pre_hook."""
        changed = dict(launch.before)
        return tuple(
            replace(each, before=changed.get(index, each.before))
            for index, each in enumerate(self.buffers)
        )

    def digests(self) -> set[str]:
        """Names the files that hold its memory."""
        found = {digest for each in self.buffers for digest in (each.before, each.after)}
        found |= {digest for launch in self.launches for _, digest in launch.before}
        return {digest for digest in found if digest and digest != ZEROS}
