"""The emulator's errors."""

from typing import NamedTuple


class EmulatorError(Exception):
    pass


class CodeObjectError(EmulatorError):
    """The file is not a valid code object, or the launch does not fit its kernel."""


class FaultLocation(NamedTuple):
    instruction: str
    kernel: str
    offset: int  # bytes from the kernel's symbol
    line: str | None  # "file:line", if the code object has debug information
    workgroup: tuple[int, ...]
    wave: int
    lane: int

    def __str__(self) -> str:
        where = self.line or f"{self.kernel}{self.offset:+#x}"
        group = ", ".join(map(str, self.workgroup))
        return f"at {where}, in lane {self.lane} of wave {self.wave} of workgroup ({group})"


class RunError(EmulatorError):
    """An error at one instruction, whose text the `cause` follows in the message. `wave` is an
    index among the waves that run together, from which the scheduler finds the location."""

    def __init__(self, cause: str, wave: int = 0, lane: int | None = None) -> None:
        super().__init__(cause)
        self.cause, self.wave, self.lane = cause, wave, lane
        self.place: FaultLocation | None = None

    def __str__(self) -> str:
        place = self.place
        return f"`{place.instruction}` {self.cause}\n{place}" if place else self.cause


class KernelFaultError(RunError):
    """The kernel did something that is wrong on hardware too, even if it goes unnoticed there."""


class UnsupportedError(RunError):
    """The kernel may be right, but the emulator cannot go on."""
