"""Which targets a config and a selection give on machines that differ."""

import sys

import pytest

from kernmill.model.targets import find_target
from kernmill.model.variants import expand
from kernmill_runtime.cpu import cpu
from sample_config import changed, read

VNNI = "[host, host+avx512vnni, host+avxvnni]"


@pytest.fixture
def machine(monkeypatch):
    def become(*provided):
        monkeypatch.setattr(cpu(), "provides", frozenset({sys.platform, *provided}))
        find_target.cache_clear()

    yield become
    find_target.cache_clear()


def targets(*selection, listed=VNNI, gpu="sm_90", for_elsewhere=False):
    config = changed("[x86-64-v2, x86-64-v3]", listed).replace("targets: sm_90", f"targets: {gpu}")
    return sorted({each.target.name for each in expand(read(config), selection, for_elsewhere)})


@pytest.mark.skipif(sys.platform != "linux", reason="names the targets as Linux does")
def test_host_with_features_follows_the_machine(machine):
    machine("x86-64", "x86-64-v2", "x86-64-v3", "avxvnni")
    assert targets("host") == ["x86-64-v3", "x86-64-v3+avxvnni"]
    assert targets("x86-64-v3") == ["x86-64-v3"]
    assert targets("x86-64-v4+avx512vnni") == ["x86-64-v4", "x86-64-v4+avx512vnni"]
    assert targets("aarch64") == ["aarch64"]
    machine("aarch64")
    assert targets() == ["aarch64", "sm_90"]
    assert targets("x86-64-v3+avxvnni") == ["x86-64-v3", "x86-64-v3+avxvnni"]


def test_a_level_that_the_kernel_lists_stands_for_host_only_in_a_kit():
    both = changed("[x86-64-v2, x86-64-v3]", "host")
    both += "  old: {backend: c, source: k/old.c, targets: x86-64-v2}\n"
    for for_elsewhere, wanted in ((False, {"old"}), (True, {"old", "cpu"})):
        variants = expand(read(both), ["x86-64-v2"], for_elsewhere)
        assert {each.implementation.name for each in variants} == wanted
    assert targets("x86-64-v2", listed="x86-64-v3") == []


def test_a_gpu_selects_its_own_specific_target():
    assert targets("sm_90", gpu="sm_90a") == ["sm_90a"]
    assert targets("sm_90", gpu="[sm_90, sm_90a]") == ["sm_90", "sm_90a"]
    assert targets("sm_90a", gpu="[sm_90, sm_90a]") == ["sm_90a"]
