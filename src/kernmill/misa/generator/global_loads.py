"""Loads a thread's part of an operand's block from global memory into registers."""

from collections.abc import Iterator

from .arithmetic import scale, weighted_digits
from .code import Code, Register, Scalar, words
from .thread_layouts import load_layout
from .tiling import Side, Tiling
from .views import Gemm, TilePosition, join, locate, locate_tap, mask_from, open_buffer, outside
from .workgroup import Workgroup

_NARROW = {1: "ubyte", 2: "ushort"}
_MAX_IMMEDIATE = 4095


class GlobalLoader:
    """Past the end of gemm_k and in the padding it loads zeros. Past the last row it loads that
    row again, since those results are never stored."""

    def __init__(
        self, code: Code, tiling: Tiling, side: Side, gemm: Gemm, workgroup: Workgroup
    ) -> None:
        view, rows = (gemm.a, gemm.m) if side.name == "a" else (gemm.b, gemm.n)
        self._code, self._view, self._workgroup, self._name = code, view, workgroup, side.name
        self.share = share = load_layout(tiling, side, view.run)
        self._size, self._depth = tiling.element_size, tiling.depth
        self._ks, self._row_starts = share.ks[:: share.k_width], share.rows[:: share.row_width]
        self._bytes = share.width * self._size
        self._words = max(self._bytes // 4, 1)
        count = len(self._ks) * len(self._row_starts) * self._words
        self.registers = code.vector(f"{side.name}_loaded", count)
        self._is_linear = len(view.across) == 1
        self._tap_offset: Scalar = 0
        code.comment(f"Where this thread's elements of {side.name} lie in {view.tensor}.")
        self._buffer = open_buffer(code, view.tensor, workgroup.group, view.group_stride)
        self._k = weighted_digits(code, code.vector(f"{side.name}_k"), code.thread, share.k_weights)
        self._rows = self._locate_rows(rows)
        self._offsets = [row.offset for row in self._rows]
        self.set_tap()

    def _locate_rows(self, rows: str) -> list[TilePosition]:
        code, name, share = self._code, self._name, self.share
        first, index = code.vector("first_row"), code.vector("index")
        weighted_digits(code, first, code.thread, share.row_weights, self._workgroup.first[name])
        last = code.argument(f"{name}_last_row", f"{rows} - {share.row_width}")
        along_k: Scalar = 0
        if self._is_linear:
            scale(code, along_k := code.vector("along_k"), self._k, self._view.across[0].stride)
        places = []
        for row in self._row_starts:
            if row:
                code("v_add_u32", index, row, first)
            code("v_min_u32", index, last, index if row else first)
            places.append(locate(code, f"{name}_row{row}", self._view.rows, index, along_k))
        return places

    def set_tap(self) -> None:
        """Updates the offsets for a new tap. The padding is checked here, once for each tap."""
        code, view = self._code, self._view
        if not view.taps:
            return
        tap = locate_tap(code, f"{self._name}_tap", view.taps, self._workgroup.tap)
        if not view.window:
            self._tap_offset = tap.offset
            return
        self._offsets = [code.vector(f"{self._name}_row{row}_tap") for row in self._row_starts]
        for offset, row in zip(self._offsets, self._rows, strict=True):
            join(code, offset, view, row, tap)

    def element(self, k: int, row: int) -> tuple[int, int]:
        """The register among `registers` that holds this element of the thread, and its byte."""
        (k, deep), (row, wide) = divmod(k, self.share.k_width), divmod(row, self.share.row_width)
        word, byte = divmod((deep + wide) * self._size, 4)
        return (row * len(self._ks) + k) * self._words + word, byte

    def _load(self, k: int, row: int, offset: Register, shared: Scalar = 0, fixed: int = 0) -> None:
        into = self.registers.part((row * len(self._ks) + k) * self._words, self._words)
        name = f"buffer_load_{_NARROW.get(self._bytes) or words(self._bytes)}"
        modifiers = f"offen offset:{fixed}" if fixed else "offen"
        self._code(name, into, offset, self._buffer, shared, modifiers=modifiers)

    def _load_linear(self) -> None:
        """Where gemm_k has a single stride, its offset is kept in scalar registers."""
        code, stride, workgroup = self._code, self._view.across[0].stride, self._workgroup
        left, offset = code.vector("k_left"), code.vector("offset")
        shared, step = code.scalar("k_offset"), code.scalar("share")
        code("s_sub_u32", step, workgroup.end, workgroup.k)
        code("v_sub_u32", left, step, self._k)
        code("s_mul_i32", shared, workgroup.k, stride)
        if self._tap_offset != 0:
            code("s_add_u32", shared, shared, self._tap_offset)
        reached = 0
        for number, k in enumerate(self._ks):
            code("v_cmp_lt_i32", code.vcc, k, left)
            fixed = (k - reached) * stride if isinstance(stride, int) else _MAX_IMMEDIATE + 1
            if k > reached and fixed > _MAX_IMMEDIATE:
                if k > reached + 1:
                    code("s_mul_i32", step, stride, k - reached)
                code("s_add_u32", shared, shared, step if k > reached + 1 else stride)
                reached = k
            for row, row_offset in enumerate(self._offsets):
                code("v_cndmask_b32", offset, outside(code), row_offset, code.vcc)
                self._load(number, row, offset, shared, fixed if k > reached else 0)

    def _locate_k(self, within: Register) -> TilePosition:
        """The position of each lane's index along gemm_k, given relative to the block."""
        code, view, index = self._code, self._view, self._code.vector("index")
        code("v_add_u32", index, self._workgroup.k, within)
        place = locate(code, "k", view.across, index)
        dropped = place.coordinates["h"] if view.window else place.offset
        mask_from(code, dropped, index, self._workgroup.end)
        return place if view.window else place._replace(coordinates={})

    def _positions_by_division(self) -> Iterator[TilePosition]:
        code, within = self._code, self._code.vector("index")
        for k in self._ks:
            if k:
                code("v_add_u32", within, k, self._k)
            yield self._locate_k(within if k else self._k)

    def _positions_by_permute(self) -> Iterator[TilePosition]:
        """Each lane decomposes one index of the block, and gets the others by ds_bpermute."""
        code, source, depth = self._code, self._code.vector("source_lane"), self._depth
        code("v_and_b32", within := code.vector("index"), depth - 1, code.thread)
        own = self._locate_k(within)
        code("v_lshlrev_b32", source, 2, self._k)

        def ask(number: int) -> TilePosition:
            name, k = f"k{number % 2}", self._ks[number]
            coordinates = {axis: code.vector(f"{name}_{axis}") for axis in own.coordinates}
            place = TilePosition(code.vector(f"{name}_offset"), coordinates)
            for into, held in zip(place.registers, own.registers, strict=True):
                code.lds("ds_bpermute_b32", into, source, held, offset=4 * k)
            return place

        ahead = ask(0)
        for number in range(1, len(self._ks) + 1):
            place, ahead = ahead, ask(number) if number < len(self._ks) else ahead
            code.wait_for_all(place.registers)
            yield place

    def _load_decomposed(self) -> None:
        code, offset = self._code, self._code.vector("offset")
        can_share = len(self._ks) > 1 and self._depth <= self._code.gpu.lanes
        places = self._positions_by_permute() if can_share else self._positions_by_division()
        for number, place in enumerate(places):
            for row, row_place in enumerate(self._rows):
                join(code, offset, self._view, row_place, place)
                self._load(number, row, offset)

    def load(self) -> None:
        """Loads the block at the workgroup's `k`."""
        (self._load_linear if self._is_linear else self._load_decomposed)()
