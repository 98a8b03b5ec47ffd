"""Buffer descriptors, and the range checks of GFX9 and GFX10."""

from typing import NamedTuple

import numpy as np

from ..errors import KernelFaultError
from ..memory import Array
from ..operands import Operand
from ..waves import Waves

# GFX10's OOB_SELECT: what its range check looks at.
_INDEX_AND_OFFSET, _INDEX, _NOTHING, _BYTES = range(4)


class BufferDescriptor(NamedTuple):
    """Each field has a value for each wave."""

    base: Array
    stride: Array
    is_swizzled: Array
    records: Array
    adds_lane: Array  # the lane's number is added to the index
    flags: Array  # the whole fourth word

    def is_scratch(self, lanes: int) -> bool:
        """Whether it interleaves the words of a wave's lanes."""
        index_stride = 8 << (self.flags >> 21 & 3)
        return bool((self.is_swizzled & self.adds_lane & (index_stride == lanes)).all())


class BufferAccess(NamedTuple):
    active: Array
    has_index: bool
    record: Array  # the index
    offset: Array
    scalar_offset: Array
    size: int


def read_descriptor(waves: Waves, operand: Operand) -> BufferDescriptor:
    low, high, records, flags = waves.rows(operand.code, 4).astype(np.int64)
    base, stride = low | (high & 0xFFFF) << 32, high >> 16 & 0x3FFF
    return BufferDescriptor(base, stride, high >> 31, records, flags >> 23 & 1, flags)


def _check_fourth_word(is_wrong: Array, fault: str, usual: int) -> None:
    if is_wrong.any():
        cause = f"has a buffer whose {fault}; its fourth word is usually {usual:#x}"
        raise KernelFaultError(cause, *divmod(int(is_wrong.argmax()), is_wrong.shape[1]))


def _bytes_left(buffer: BufferDescriptor, access: BufferAccess) -> Array:
    left: Array = buffer.records - access.offset - access.scalar_offset
    return left


def room_on_gfx9(buffer: BufferDescriptor, access: BufferAccess) -> Array:
    """How many bytes each lane may access. With a stride and an index, the records are counted,
    and otherwise the bytes."""
    has_records = (buffer.stride != 0) & (access.has_index | (buffer.adds_lane != 0))
    by_index = (access.record < buffer.records) * access.size
    room: Array = np.where(has_records, by_index, _bytes_left(buffer, access)) * access.active
    lacks_format = (buffer.flags >> 15 & 15 == 0) & (buffer.adds_lane == 0)
    _check_fourth_word((room > 0) & lacks_format, "data format is 0", 0x20000)
    return room


def room_on_gfx10(buffer: BufferDescriptor, access: BufferAccess) -> Array:
    """How many bytes each lane may access, by the check that the descriptor selects."""
    is_used, usual = access.active & (buffer.records > 0), 0x31014000
    _check_fourth_word(is_used & (buffer.flags >> 24 & 1 == 0), "resource level is 0", usual)
    lacks_format = (buffer.flags >> 12 & 127 == 0) & (buffer.adds_lane == 0)
    _check_fourth_word(is_used & lacks_format, "format is 0", usual)
    check, room = buffer.flags >> 28 & 3, _bytes_left(buffer, access)
    if (check != _BYTES).any():
        has_record = access.record < buffer.records
        rooms = {
            _INDEX_AND_OFFSET: has_record * (buffer.stride - access.offset),
            _INDEX: has_record * access.size,
            _NOTHING: (buffer.records > 0) * access.size,
        }
        room = np.select([check == each for each in rooms], list(rooms.values()), room)
    return np.where(access.active, room, 0)
