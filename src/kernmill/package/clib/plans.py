"""Generates the C that computes one variant's workspace and launches for a call."""

from collections.abc import Iterator, Sequence
from typing import Any

from kernmill_runtime.dtypes import DTYPES
from kernmill_runtime.tensor_maps import SWIZZLES, element_type

from ..contents import Entry
from .arguments import array_bytes
from .binaries import Binaries
from .expressions import FAULT, CExpression, CTensor, Scope, Translator, bare, float_format
from .spelling import string


class PlanWriter:
    def __init__(
        self, variant: Entry, scope: Scope, translator: Translator, binaries: Binaries
    ) -> None:
        self._variant, self._scope = variant, scope
        self._translator, self._binaries = translator, binaries
        self._workspace = [each["name"] for each in variant["workspace"]]

    def _count(self, text: Any) -> CExpression:
        code = self._translator.integer(self._translator.translate(str(text), self._scope))
        return code if code.text.isdigit() else CExpression(f"km_count({FAULT}, {bare(code)})")

    def _counts(self, texts: Sequence[Any], least: int = 1) -> str:
        counts = [self._count(each).text for each in texts]
        return f"{{{', '.join(counts + ['1'] * (least - len(counts)))}}}"

    def _pass(self, text: str, type_name: str) -> str:
        if text in self._workspace:
            return f"km_pass_scratch(launch, {self._workspace.index(text)});"
        value = self._translator.translate(text, self._scope)
        if isinstance(value, CTensor):
            return f"km_pass(launch, (uintptr_t){value.address});"
        if (dtype := DTYPES[type_name]).is_float:
            number = bare(self._translator.code(value))
            return f"km_pass(launch, km_encode({FAULT}, {number}, {float_format(dtype)}));"
        cast = self._translator.combine(f"{dtype.name}(value)", value=value)
        return f"km_pass(launch, (uint64_t){self._translator.code(cast).text});"

    def _descriptor(self, own: Entry) -> Iterator[str]:
        fields: Entry = {
            "type": element_type(own["type"]),
            "itemsize": DTYPES[own["type"]].size,
            "swizzle": SWIZZLES[own["swizzle"]],
            "rank": len(own["shape"]),
            "has_windows": int("windows" in own),
            **{key: self._counts(own[key]) for key in ("shape", "block", "windows") if key in own},
        }
        yield self._pass(own["tensor"], "pointer")
        yield f"km_describe(launch, (km_descriptor){{{_designated(fields)}}});"

    def _launch(self, number: int, entry: Entry) -> Iterator[str]:
        cuda = self._variant.get("cuda", {})
        binary = entry.get("binary", self._variant["binary"])
        fields = {
            "number": number,
            "binary": self._binaries.function(binary, entry["symbol"], cuda.get("binary")),
            "ptx": self._binaries.function(entry.get("ptx"), entry["symbol"], cuda.get("ptx")),
            **{key: self._counts(entry.get(key, ()), 3) for key in ("grid", "block", "cluster")},
            "shared": self._count(entry.get("shared", 0)).text,
            "starts_early": int(entry.get("starts_early", False)),
            "is_cooperative": int(entry.get("cooperative", False)),
        }
        yield f"launch = km_add_launch(plan, (km_geometry){{{_designated(fields)}}});"
        for text, type_name in entry["parameters"]:
            if type_name == "descriptor":
                yield from self._descriptor(entry["descriptors"][text])
            else:
                yield self._pass(text, type_name)
        for size in entry.get("scratch", ()):
            added = f"km_add_scratch(plan, {size} * km_blocks(launch), false)"
            yield f"km_pass_scratch(launch, {added});" if size else "km_pass(launch, 0);"

    def lines(self) -> Iterator[str]:
        translator = self._translator
        for guard in self._variant["guards"]:
            if (holds := translator.truth(translator.translate(guard, self._scope))).text != "true":
                reason = string(f"needs `{guard[:200]}`")
                yield f"if (!KM_HOLDS({bare(holds)}))\n    return {reason};"
        yield "c->fault = false;"
        for each in self._variant["workspace"]:
            dtype, shape = DTYPES[each["type"]], [*map(self._count, each["shape"])]
            self._scope[each["name"]] = CTensor(shape, "NULL")
            size = array_bytes(dtype.size, dtype.is_packed, shape)
            yield f"km_add_scratch(plan, {size}, {str(each['zeroed']).lower()});"
        for number, launch in enumerate(self._variant["launches"]):
            yield from self._launch(number, launch)
        yield 'return c->fault ? "a size or a parameter has no value that fits" : NULL;'


def _designated(fields: Entry) -> str:
    """Designated initializers for the fields that are not zero."""
    stated = {name: value for name, value in fields.items() if str(value) not in ("0", "NULL")}
    return ",".join(f"\n    .{name} = {value}" for name, value in stated.items())
