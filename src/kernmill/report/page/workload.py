"""The FLOPs, bytes and sizes of a call of one flavor of a kernel, at a given shape."""

import json
import math
import re
from typing import Any

from kernmill_runtime.dtypes import DTYPES
from kernmill_runtime.errors import KernmillError
from kernmill_runtime.expressions import Scope, parse
from kernmill_runtime.signature import type_names

from ...errors import BuildError
from ...model.flavors import for_shape
from ...records.record import parse_shape
from .inputs import BundledKernel


def finite(number: Any) -> float | None:
    """The number, if it is one that JSON can hold."""
    return number if type(number) in (int, float) and abs(number) < 1e300 else None


def evaluate(expression: str | None, scope: Scope | None) -> float | None:
    if expression is None or scope is None:
        return None
    try:
        value = parse(expression)(scope)
    except KernmillError:
        return None
    return finite(int(value) if isinstance(value, bool) else value)


def _option(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def parse_flavor(flavor: str) -> tuple[dict[str, str], dict[str, Any]]:
    """Types and options. A record may hold flavors that this machine did not build."""
    words = dict(re.findall(r"(\w+):(.*?)(?=,\w+:|$)", flavor))
    types = {name: word for name, word in words.items() if word in DTYPES}
    return types, {name: _option(word) for name, word in words.items() if name not in types}


class Workload:
    """Each answer is None where it cannot be known, as for a shape of an older config."""

    def __init__(self, kernel: BundledKernel | None, flavor: str) -> None:
        self.flops = kernel.flops if kernel else None
        self._kernel = kernel
        self._types, self._options = parse_flavor(flavor)

    @property
    def dtypes(self) -> tuple[str, ...]:
        """The dtypes that the kernel reads, which decide the rate that a device can reach."""
        tensors = self._kernel.signature.tensors if self._kernel else []
        read = [tensor for tensor in tensors if tensor.role != "output"] or tensors
        return tuple(sorted({self._types.get(tensor.type, tensor.type) for tensor in read}))

    def spell(self, shape: str) -> str:
        """With the sizes in the signature's order, where a record has them by name."""
        order = self._kernel.signature.sizes if self._kernel else []
        items = {item.partition(":")[0]: item for item in shape.split(",")}
        return ",".join([*(items.pop(name) for name in order if name in items), *items.values()])

    def scope(self, shape: str) -> Scope | None:
        if self._kernel is None:
            return None
        signature = self._kernel.signature.given(self._options)
        defaults = {a.name: a.default for a in signature.scalars if a.default is not None}
        scope = defaults | type_names(self._types) | self._options | parse_shape(shape)
        try:
            for_shape(signature, scope).complete(scope)
        except (BuildError, KernmillError, TypeError):
            return None
        return scope

    def bytes(self, scope: Scope | None) -> float | None:
        """The least traffic: each tensor once, and an update twice."""
        if self._kernel is None or scope is None or not self._kernel.signature.tensors:
            return None
        try:
            sizes = [
                math.prod(scope[tensor.name].shape)
                * (tensor.dtype(self._types).bits / 8)
                * (2 if tensor.role == "update" else 1)
                for tensor in self._kernel.signature.tensors
            ]
        except (KeyError, TypeError):
            return None
        return finite(sum(sizes))
