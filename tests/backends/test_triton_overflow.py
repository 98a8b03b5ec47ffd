"""A Triton function with 64-bit sizes gets huge tensors only if its indices cannot overflow."""

from types import SimpleNamespace

import pytest

from kernmill.model.artifact import INDEX_LIMIT
from kernmill.select.fingerprints import launch_digest
from kernmill_runtime.expressions import Layout, parse
from needs import needs_triton
from support import NO_GPU
from temp_project import DOUBLE_TRITON

pytestmark = needs_triton

SOURCE = """\
import triton
import triton.language as tl


@triton.jit(noinline=True)
def far(x, row):
    return tl.load(x + row * 64)


@triton.jit
def copy(x, out, m: tl.int64, n: tl.int64):
    row, part, lanes = tl.program_id(0), tl.program_id(1), tl.arange(0, 64)
    BODY
"""
COPY = "; tl.store(out + at, tl.load(x + at, columns < n), columns < n)"
COLUMNS = "columns = part * 64 + lanes; "
LOOP = "for done in range(0, n, 64):\n        columns = done + lanes; at = row * n + columns"
# For each body, whether it may get 2**26 rows of 64, and 4 rows of 2**31.
BODIES = {
    "wide": ("columns = part.to(tl.int64) * 64 + lanes; at = row * n + columns" + COPY, 1, 1),
    "columns": (COLUMNS + "at = row * n + columns" + COPY, 1, 0),
    "cast_too_late": (COLUMNS + "at = row * n + columns.to(tl.int64)" + COPY, 1, 0),
    "shifted": ("columns = (part << 6) + lanes; at = row * n + columns" + COPY, 1, 0),
    "truncated": (COLUMNS + "at = row * n.to(tl.int32) + columns" + COPY, 0, 0),
    "looped": (LOOP + COPY, 1, 1),
    "carried": (
        "columns = lanes\n    for _ in range(0, n, 64):\n        at = row * n + columns"
        f"{COPY}; columns += 64",
        0,
        0,
    ),
    "gathered": (COLUMNS + "at = tl.load(x + row) * 64 + columns" + COPY, 0, 0),
    "called": ("tl.store(out + row, far(x, row))", 0, 0),
    "branched": (
        "at = row\n    if m > 3:\n        at = row * 64\n    tl.store(out + at, 1)",
        0,
        1,
    ),
    "assembled": (
        'tl.inline_asm_elementwise("st.global.b32 [$1], 1; mov.b32 $0, 0;", "=r,l", '
        "[out + row * 64 + lanes], tl.int32, False, 1)",
        0,
        1,
    ),
    "from_a_float": ("tl.store(out + (row * 64.0).to(tl.int32), 1)", 0, 0),
    "selected": ("tl.store(out + row, tl.where(row * 64 < m * n, 1, 0))", 0, 1),
    "data": (
        "total = lanes * 0\n    " + LOOP + "; total += tl.load(x + at, columns < n, 0) * 3"
        "\n    tl.store(out + row, tl.sum(total))",
        1,
        1,
    ),
}


@pytest.fixture(scope="module")
def guards(shared_project):
    config = 'inputs: {x: "int32[m, n]"}\noutputs: {out: "int32[m, n]"}\n'
    config += "reference: reference.py:reference\nimplementations:\n"
    for name, (body, *_) in BODIES.items():
        # The interpreter lacks inline assembly, so these are not run: several are no copies.
        unrun = 'tl.inline_asm_elementwise("mov.b32 $0, 0;", "=r", [], tl.int32, False, 1)\n    '
        shared_project.write(f"kernels/{name}.py", SOURCE.replace("BODY", unrun + body))
        config += f"  {name}: {{backend: triton, source: {name}.py, targets: sm_90, "
        config += 'grid: [m, "cdiv(n, 64)"]}\n'
    shared_project.write("configs/copy.yaml", config)
    shared_project.write("kernels/reference.py", "def reference(x):\n    return x\n")
    shared_project.run(env=NO_GPU)
    return {each["id"]: each["guards"] for each in shared_project.shipped("copy")}


@pytest.mark.parametrize("name", BODIES)
def test_the_guard_follows_the_width_of_the_indices(guards, name):
    def takes(m, n):
        scope = {"m": m, "n": n, "x": Layout((m, n)), "out": Layout((m, n))}
        return all(parse(guard)(scope) for guard in guards[f"{name}-sm_90-unhinted"])

    assert takes(2**25 - 2**18 - 1, 64) and takes(1, 2**31 - 2**24 - 1)
    assert (takes(2**26, 64), takes(4, 2**31)) == BODIES[name][1:]


@pytest.mark.slow
def test_32_bit_sizes_leave_room_for_the_last_block(project):
    """`tl.cdiv` adds BLOCK - 1 to the size, which wraps around within a block of 2**31."""
    text = DOUBLE_TRITON.replace("tl.program_id(0)", "(tl.cdiv(n, BLOCK) - 1 - tl.program_id(0))")
    project.triton_kernel(text)
    project.run(env=NO_GPU)

    def takes(variant, n):
        scope = {"n": n, "x": Layout((n,)), "out": Layout((n,))}
        return all(parse(guard)(scope) for guard in variant["guards"])

    largest_block = 2**20
    for variant in project.shipped():
        assert takes(variant, 2**31 - 2**25) and not takes(variant, 2**31 - largest_block)


def test_the_margin_leaves_earlier_records_current():
    def digest(limit):
        launch = {"guards": [f"numel(x) < {limit}"], "zeros": []}
        return launch_digest(SimpleNamespace(launch=launch))

    assert digest(INDEX_LIMIT) == digest("2 ** 31") != digest("2 ** 30")
