"""One call that `bench` times: its types, options, sizes and data."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from kernmill_runtime.dtypes import DTYPES
from kernmill_runtime.ranks import CallAxes
from kernmill_runtime.signature import Signature, presence_option

from ..model.spec import Types
from ..verify.data import Array


class BenchProblem(NamedTuple):
    signature: Signature
    types: Types
    options: Mapping[str, Any]
    scope: Mapping[str, Any]
    given: Mapping[str, Array]  # the inputs and updates that are tensors

    def is_passed(self, name: str) -> bool:
        return bool(self.options.get(presence_option(name), True))

    def tensors(self, *roles: str) -> list[str]:
        """The names of the passed tensors that have one of the roles, or any role."""
        tensors = (each for each in self.signature.tensors if each.role in roles or not roles)
        return [tensor.name for tensor in tensors if self.is_passed(tensor.name)]

    def dtype(self, name: str) -> str:
        return self.signature.arguments[name].dtype(self.types).held_in

    def shape(self, name: str) -> tuple[int, ...]:
        """A batch axis of length 1 is left out, as a caller would leave it out."""
        signature = self.signature
        is_packed = signature.arguments[name].dtype(self.types).is_packed
        batch = signature.batch_axis
        axes = CallAxes([batch], {batch: ()}) if batch and self.scope[batch] == 1 else CallAxes()
        return signature.array_shape(name, self.scope, is_packed, axes)

    def nbytes(self, *roles: str) -> int:
        names = self.tensors(*roles)
        return int(sum(math.prod(self.shape(n)) * DTYPES[self.dtype(n)].size for n in names))

    @property
    def dtypes(self) -> list[str]:
        return [self.dtype(name) for name in self.tensors()]
