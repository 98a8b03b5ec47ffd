"""The emulator's count of LDS cycles, against patterns whose conflicts are known."""

import numpy as np
import pytest

from amd import kernel_text, launch, link
from kernmill.emulator.lds import READ, UPDATED, WRITTEN
from kernmill.emulator.lds_cycles import Cycles, LdsCycles
from needs import needs_zig

LANE = np.arange(64)


def counted(addresses, size, kind, active=True):
    cycles, shape = LdsCycles(), (1, len(addresses))
    cycles.count(addresses.astype("u4").reshape(shape), np.full(shape, active), size, kind)
    return cycles.reads if kind == READ else cycles.writes


@pytest.mark.parametrize("kind", [READ, WRITTEN])
@pytest.mark.parametrize(("size", "groups"), [(4, 2), (8, 4), (16, 8)])
def test_a_stride_conflicts_until_all_lanes_of_a_group_share_a_bank(size, groups, kind):
    for factor in (1, 2, 4, 8, 16, 32, 64):
        ways = min(factor, 64 // groups)
        assert counted(LANE * size * factor, size, kind) == (groups * ways, groups, ways)
    assert counted(LANE * size * 3, size, kind) == (groups, groups, 1)
    assert counted(LANE[:32] * size, size, kind) == (groups // 2, groups // 2, 1)


def test_lanes_share_a_word_unless_they_update_it():
    assert counted(LANE * 0, 4, READ) == counted(LANE, 1, WRITTEN) == (2, 2, 1)
    assert counted(LANE % 2 * 128, 4, READ) == (4, 2, 2)
    assert counted(LANE * 0, 4, UPDATED) == (64, 2, 32)
    assert counted(LANE * 4, 4, UPDATED) == (2, 2, 1)


def test_wide_reads_and_wide_writes_group_different_lanes():
    for other, reads, writes in ((4, 1, 2), (20, 2, 1), (16, 1, 1)):
        addresses, active = LANE * 128, np.isin(LANE, (0, other))
        assert counted(addresses, 16, READ, active).worst == reads
        assert counted(addresses, 16, WRITTEN, active).worst == writes


def test_idle_lanes_take_no_cycle_and_a_misaligned_access_takes_two_words():
    assert counted(LANE * 128, 4, READ, LANE < 3) == (3, 1, 3)
    assert counted(LANE * 4 + 2, 4, READ) == (4, 2, 2)
    assert counted(4096 - LANE * 128 % 4096, 4, READ) == (64, 2, 32)


@needs_zig
def test_a_launch_adds_up_its_waves_and_both_halves_of_a_double_access():
    body = """
        v_lshlrev_b32 v1, 4, v0
        ds_write_b32 v1, v0
        ds_read_b128 v[4:7], v1
        ds_read2_b64 v[8:11], v1 offset1:1
        s_waitcnt lgkmcnt(0)
    """
    program, cycles = link(kernel_text(body, "gfx90a", lds=2048), "gfx90a"), LdsCycles()
    launch(program, "k", 3, 128, np.zeros(1), np.zeros(1), cycles=cycles)
    waves = 6
    assert cycles.writes == Cycles(waves * 8, waves * 2, 4)
    assert cycles.reads == Cycles(waves * (8 + 2 * 8), waves * (8 + 2 * 4), 2)
