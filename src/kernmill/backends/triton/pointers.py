"""Finds in Triton's IR which pointer parameters a function loads from and stores to."""

import re
from collections import defaultdict
from collections.abc import Sequence

from ...model.memory_use import MemoryUse
from .overflow import IrReader, IrValue

_READ, _WRITTEN, _ATOMIC, _ALIGNED = "read", "written", "atomic", "aligned"
# What each operation does with its first operand.
_ACCESSES = {
    **dict.fromkeys(("tt.load", "tt.descriptor_load", "tt.descriptor_gather"), (_READ,)),
    **dict.fromkeys(("tt.store", "tt.descriptor_store", "tt.descriptor_scatter"), (_WRITTEN,)),
    "tt.descriptor_reduce": (_READ, _WRITTEN, _ATOMIC),
    "tt.make_tensor_descriptor": (_ALIGNED,),
}
# Their result points into the same memory as their first operand.
_OFFSETTING = ("tt.addptr", "tt.advance", "tt.make_tensor_ptr", "tt.make_tensor_descriptor")
# A pointer is not followed beyond these.
_ESCAPING = ("tt.ptr_to_int", "tt.call", "cf.", "tt.elementwise_inline_asm", "tt.extern_")
_FRACTION_BITS = {"bf16": 7, "bf16x3": 14, "f16": 10, "tf32": 10, "tf32x3": 20, "f32": 23}
_FLOAT_TYPE = re.compile(rf"(?:\dx|[ <(])({'|'.join(_FRACTION_BITS)})\b")


def _widens_a_pointer(text: str) -> bool:
    widths = re.findall(r"!tt\.ptr<[a-z]+(\d+)", text)
    return len(widths) == 2 and int(widths[1]) > max(int(widths[0]), 8)


class _PointerReader(IrReader):
    def __init__(self) -> None:
        super().__init__({})
        self.parameters: list[IrValue] = []
        self.uses: defaultdict[str, list[IrValue]] = defaultdict(list)
        self.depends_on_order = False
        self._atomic_results: set[IrValue] = set()

    def _operation(self, names: str, operation: str, text: str) -> None:
        operands = self._operands(text)
        super()._operation(names, operation, text)
        if operation == "tt.func":
            if text.startswith(" public"):
                self.parameters = list(self._values.values())
            return
        results = self._named(names)
        if not self._atomic_results.isdisjoint(operands) or "isVolatile = true" in text:
            self.depends_on_order = True
        if operation in _OFFSETTING:
            results[0].inputs = operands[:1]
        kinds: Sequence[str] = _ACCESSES.get(operation, ())
        if operation.startswith("tt.atomic_"):
            kinds = _READ, _WRITTEN, _ATOMIC
            self._atomic_results.update(results)
        has_promise = "tt.divisibility" in text and "!tt.ptr" in text
        if has_promise or (operation == "tt.bitcast" and _widens_a_pointer(text)):
            self.uses[_ALIGNED] += operands
        for kind in kinds:
            self.uses[kind].append(operands[0])
        for kind in (_READ, _WRITTEN, _ALIGNED) if operation.startswith(_ESCAPING) else ():
            self.uses[kind] += operands

    def origins(self, kind: str) -> set[IrValue]:
        """All values from which the pointers with this use are computed."""
        reached, pending = set(self.uses[kind]), list(self.uses[kind])
        while pending:
            new = set(pending.pop().inputs) - reached
            reached |= new
            pending += new
        return reached


def find_memory_use(ttir: str, parameters: Sequence[Sequence[str]]) -> MemoryUse:
    """`parameters` are the launch's, each with its text and its type."""
    reader = _PointerReader()
    for line in ttir.splitlines():
        reader.read(line)
    pointers = {
        value: text.removesuffix(".base")
        for value, (text, kind) in zip(reader.parameters, parameters, strict=True)
        if kind in ("pointer", "descriptor")
    }

    def names(kind: str) -> list[str]:
        return sorted(pointers[value] for value in reader.origins(kind) & pointers.keys())

    bits = min(map(_FRACTION_BITS.__getitem__, _FLOAT_TYPE.findall(ttir)), default=52)
    uses = names(_READ), names(_WRITTEN), names(_ATOMIC), names(_ALIGNED)
    return MemoryUse(*uses, reader.depends_on_order, bits, "= tt.int_to_ptr " in ttir)
