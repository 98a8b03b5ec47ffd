"""The grid, a workgroup's block of the GEMM, and its loop counters along gemm_k."""

from collections.abc import Callable, Sequence

from .arithmetic import divide_scalar, divisor
from .code import Code, Register, Scalar
from .tiling import Tiling
from .views import Gemm

# A split stops at about two workgroups for each compute unit of a large GPU.
_ENOUGH_WORKGROUPS = 512


class Workgroup:
    def __init__(self, code: Code, tiling: Tiling, gemm: Gemm) -> None:
        self._code, self._tiling, self._gemm = code, tiling, gemm
        tiles = {"m": f"cdiv({gemm.m}, {tiling.a.block})", "n": f"cdiv({gemm.n}, {tiling.b.block})"}
        self.grid = [" * ".join(tiles.values()), "groups", gemm.phases]
        code.comment("This workgroup's block of the result.")
        first, second = "mn" if tiling.walks_m_first else "nm"
        by = divisor(code, f"{first}_blocks", tiles[first])
        divide_scalar(code, code.grid[0], by, f"first_{second}", f"first_{first}")
        self.first = {"a": code.scalar("first_m"), "b": code.scalar("first_n")}
        for side in (tiling.a, tiling.b):
            code("s_mul_i32", self.first[side.name], self.first[side.name], side.block)
        self.group: Register = code.grid[1]
        self.k, self.end = code.scalar("at_k"), code.scalar("end_k")
        length = code.argument("gemm_k", gemm.k) if gemm.own_k is None else gemm.own_k
        self._start: Scalar = 0
        if tiling.is_split:
            self._split(length)
        else:
            code("s_mov_b32", self.end, length)
        code("s_mov_b32", self.k, self._start)
        self.tap = [code.scalar(f"tap_{axis}") for axis, _ in zip("sr", gemm.taps, strict=False)]
        for digit in self.tap:
            code("s_mov_b32", digit, 0)

    def _split(self, length: Scalar) -> None:
        """Split-K. Each part is whole blocks of gemm_k, and at least two iterations of the loop."""
        code, gemm, depth = self._code, self._gemm, self._tiling.depth
        blocks = f"cdiv({gemm.k}, {depth})"
        wanted = f"cdiv({_ENOUGH_WORKGROUPS}, {' * '.join(self.grid)})"
        each = f"max(cdiv({blocks}, {wanted}), cdiv(2, {gemm.all_taps})) * {depth}"
        parts = f"cdiv({gemm.k}, {each})"
        self.grid[1] = f"groups * {parts}"
        self.group, start = divide_scalar(
            code, code.grid[1], divisor(code, "parts", parts), "group", "start_k"
        )
        code("s_mul_i32", start, start, part := code.argument("part_k", each))
        code("s_add_u32", self.end, start, part)
        code("s_min_u32", self.end, self.end, length)
        self._start = start

    def compare(self) -> None:
        """Sets SCC if the block at `k` has anything in it."""
        self._code("s_cmp_lt_u32", self.k, self.end)

    def advance(self, on_a_new_tap: Sequence[Callable[[], None]]) -> None:
        code = self._code
        code("s_add_u32", self.k, self.k, self._tiling.depth)
        if not self.tap:
            return
        (s, r), (width, height) = self.tap, self._gemm.taps
        self.compare()
        code("s_cbranch_scc1", code.local_label("same_tap"))
        remark = "the channels are done, so on to the next tap"
        code("s_mov_b32", self.k, self._start, comment=remark)
        code("s_add_u32", s, s, 1)
        code("s_cmp_eq_u32", s, width)
        code("s_cselect_b32", s, 0, s)
        code("s_addc_u32", r, r, 0)
        code("s_cmp_eq_u32", r, height)
        remark = "after the last, nothing is left to load"
        code("s_cselect_b32", self.end, 0, self.end, comment=remark)
        for callback in on_a_new_tap:
            callback()
        code.emit_label("same_tap")
