"""Each MFMA builtin, compiled by clang, beside NumPy; and the wait states that clang puts in."""

import re

import ml_dtypes
import numpy as np
import pytest

from amd import ARCHITECTURES, assembly_of, launch, link
from kernmill.emulator.decoding.opcodes import mnemonics
from kernmill.emulator.errors import KernelFaultError
from needs import needs_zig

pytestmark = needs_zig

DTYPES = {
    "f64": "float64", "f32": "float32", "xf32": "float32", "f16": "float16", "i8": "int8",
    "bf16": ml_dtypes.bfloat16, "fp8": ml_dtypes.float8_e4m3fnuz, "bf8": ml_dtypes.float8_e5m2fnuz,
}  # fmt: skip
IN_C = {"f64": "double", "f32": "float", "xf32": "float", "f16": "half", "bf16": "short"}
PRELUDE = "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n"


class Builtin:
    """With the layouts worked out element by element, apart from the emulator's."""

    def __init__(self, mnemonic):
        found = re.fullmatch(r"v_mfma_(\w+?)_(\d+)x\d+x(\d+)(_\d+b)?_?(\w+)", mnemonic)
        self.result, self.size, self.depth = found[1], int(found[2]), int(found[3])
        self.kinds = (found[5].removesuffix("_1k").split("_") * 2)[:2]
        is_new = self.kinds[0] in ("xf32", "fp8", "bf8") or self.size * self.depth == 512
        is_1k = found[5] == "bf16" and "_bf16" in mnemonic
        separator, suffix = "_" if is_new else "", "_1k" if is_1k else ""
        shape = f"{self.size}x{self.size}x{self.depth}"
        self.name = f"{self.result}_{shape}{separator}{found[5]}{suffix}"
        per_lane = {"f64": 1, "f32": 1, "xf32": 2, "bf16": 4 if "1k" in self.name else 2}
        self.per_lane = per_lane.get(self.kinds[0], 8 if is_new else 4)
        self.blocks = 64 * self.per_lane // (self.size * self.depth)
        self.items = self.blocks * self.size**2 // 64

    def source(self, name, modifiers=(0, 0, 0)):
        """It chains products, and reads and overwrites their results soon after."""

        def vector(element, count):
            return f"{element} __attribute__((ext_vector_type({count})))" if count > 1 else element

        factor = "long" if self.per_lane == 8 else "int"
        if self.kinds[0] in IN_C:
            factor = vector(IN_C[self.kinds[0]], self.per_lane)
        total = vector(IN_C.get(self.result, "int"), self.items)
        call = f"__builtin_amdgcn_mfma_{self.name}(a[i], b[i], sum, {str(modifiers)[1:-1]})"
        return f"""
            typedef {factor} {name}_in; typedef {total} {name}_out;
            kernel void {name}(global {name}_in *restrict a, global {name}_in *restrict b,
                               global {name}_out *restrict c) {{
                int i = __builtin_amdgcn_workitem_id_x();
                {name}_out sum = c[i];
                sum = {call};
                sum = {call};
                sum += 1;
                c[i] = {call};
            }}"""

    def factor_in_lanes(self, matrix):
        """From [block, row or column, depth]."""
        block, i, k = np.indices(matrix.shape)
        lanes = np.zeros((64, self.per_lane), matrix.dtype)
        lanes[i + self.size * (block + self.blocks * (k // self.per_lane)), k % self.per_lane] = (
            matrix
        )
        return lanes

    def result_in_lanes(self, matrix):
        block, i, j = np.indices(matrix.shape)
        size, height = self.size, 1 if self.result == "f64" else 4
        side_by_side = -(-64 // (size * size // height))
        rows_at_once = 64 // side_by_side // size
        groups = size // (height * rows_at_once)
        item = i % height + height * (
            i // (height * rows_at_once) + groups * (block // side_by_side)
        )
        lane = j + size * (i // height % rows_at_once + rows_at_once * (block % side_by_side))
        if self.result == "f64" and size == 4:
            lane = 16 * i + 4 * block + j
        lanes = np.zeros((64, self.items), matrix.dtype)
        lanes[lane, item] = matrix
        return lanes

    def check(self, program, name, seen=lambda a, b: (a, b)):
        rng, shape = np.random.default_rng(0), (self.blocks, self.size, self.depth)
        a, b = (rng.integers(-7, 8, shape).astype(DTYPES[kind]) for kind in self.kinds)
        c = rng.integers(-99, 99, (*shape[:2], self.size)).astype(DTYPES.get(self.result, "int32"))
        lanes = self.result_in_lanes(c)
        launch(program, name, 1, 64, self.factor_in_lanes(a), self.factor_in_lanes(b), lanes)
        a, b = seen(a.astype(float), b.astype(float))
        wanted = self.result_in_lanes(3 * a @ b.swapaxes(1, 2) + c + 1)
        np.testing.assert_array_equal(lanes, wanted, self.name)


def all_builtins(architecture):
    names = mnemonics(architecture)["VOP3P"].values()
    return [Builtin(name) for name in names if name.startswith("v_mfma")]


@pytest.fixture(scope="module", params=ARCHITECTURES)
def compiled(request):
    builtins = all_builtins(request.param)
    source = PRELUDE + "".join(each.source(f"k{n}") for n, each in enumerate(builtins))
    return request.param, builtins, assembly_of(source, request.param)


def test_each_builtin(compiled):
    architecture, builtins, assembly = compiled
    assert len(builtins) == {"gfx908": 20, "gfx90a": 27, "gfx942": 32}[architecture]
    assert len(set(re.findall(r"v_mfma\w+", assembly))) == len(builtins)
    program = link(assembly, architecture)
    for number, builtin in enumerate(builtins):
        builtin.check(program, f"k{number}")


@pytest.mark.slow
def test_one_wait_state_fewer_than_clangs_is_found(compiled):
    """In each kernel, the last pause that follows an MFMA is shortened."""
    architecture, builtins, assembly = compiled
    *kernels, rest = assembly.split("s_endpgm")
    for number, text in enumerate(kernels):
        *_, pause = re.finditer(r"s_nop (\d+)", text)
        shorter = f"s_nop {int(pause[1]) - 1}" if int(pause[1]) else ""
        kernels[number] = text[: pause.start()] + shorter + text[pause.end() :]
    program = link("s_endpgm".join([*kernels, rest]), architecture)
    for number, builtin in enumerate(builtins):
        with pytest.raises(KernelFaultError, match=r"comes \d+ wait states after") as caught:
            builtin.check(program, f"k{number}")
        come, needed = map(int, re.findall(r"(?:comes|needs) (\d+)", str(caught.value)))
        assert needed == come + 1, builtin.name


def test_broadcasts_of_a_and_lane_patterns_of_b():
    builtin = Builtin("v_mfma_f32_16x16x4_4b_f16")
    cases = {
        (1, 1, 0): ([1, 1, 3, 3], [0, 1, 2, 3]),
        (2, 2, 1): ([2, 2, 2, 2], [0, 1, 0, 1]),
        (0, 0, 2): ([0, 1, 2, 3], [2, 3, 2, 3]),
        (0, 0, 3): ([0, 1, 2, 3], [1, 2, 3, 0]),
        (0, 0, 6): ([0, 1, 2, 3], [2, 2, 2, 2]),
    }
    source = PRELUDE + "".join(builtin.source(f"k{n}", each) for n, each in enumerate(cases))
    program = link(assembly_of(source, "gfx942"), "gfx942")
    for number, (of_a, of_b) in enumerate(cases.values()):
        builtin.check(program, f"k{number}", lambda a, b, i=of_a, j=of_b: (a[i], b[j]))
