"""The parameters of a program. The host computes every size that is not a polynomial."""

from collections.abc import Mapping

from kernmill_runtime.signature import Signature

from ..language.promotion import computed_in
from ..operations import is_narrow
from ..ops import INDEX, Names, Scalar, Tensor
from ..sizes import Size, unbracketed


class Parameters:
    def __init__(
        self,
        signature: Signature,
        types: Mapping[str, str],
        sizes: Mapping[str, Size],
        tunables: Mapping[str, int],
    ) -> None:
        self.names = Names(*signature.arguments, *signature.constants, *sizes, *types, *tunables)
        self._tunables = tunables
        self.tensors = {t.name: Tensor(t.name, t.dtype(types).name) for t in signature.tensors}
        self._scalars: dict[tuple[str, str], Scalar] = {}
        self._parts: set[str] = set()
        for argument in signature.scalars:
            name, dtype = argument.name, argument.dtype(types).name
            passed = f"float32({name})" if is_narrow(dtype) else None
            self._scalars[name, "argument"] = Scalar(name, computed_in(dtype), passed)
        for name in (name for name in signature.sizes if str(sizes[name]) in sizes[name].factors):
            self._scalars.setdefault((str(sizes[name]), INDEX), Scalar(name))

    @property
    def listed(self) -> list[Tensor | Scalar]:
        return [*self.tensors.values(), *self._scalars.values()]

    def _scalar(self, size: Size, preferred_name: str) -> str:
        if (key := (str(size), INDEX)) not in self._scalars:
            self._scalars[key] = Scalar(self.names.fresh(preferred_name), INDEX, unbracketed(size))
        return self._scalars[key].name

    def add_workspace(self, name: str, dtype: str, elements: Size) -> None:
        self.tensors[name] = Tensor(name, dtype, unbracketed(elements))

    def add_parts(self, parts: Size) -> None:
        self._parts |= parts.factors
        self._scalar(parts, "parts")

    def counts_parts(self, extent: Size) -> bool:
        return bool(extent.factors & self._parts)

    def spelled(self, size: Size) -> Size:
        """The same size, with each factor replaced by the name of a parameter."""
        names = {each: self._scalar(Size.of(each), "size") for each in sorted(size.factors)}
        return size.substituted({factor: Size.of(name) for factor, name in names.items()})

    def number(self, size: Size, dtype: str) -> str:
        """The parameter for a size that the formula uses as a value."""
        if (key := (str(size), dtype)) not in self._scalars:
            self._scalars[key] = Scalar(self.names.fresh("count"), dtype, f"{dtype}({size})")
        return self._scalars[key].name

    def share(self, extent: Size, parts: Size, lanes: str | None) -> str:
        """The iterations of a loop that each part takes, in whole blocks of lanes."""
        unit = self._tunables[lanes] if lanes else 1
        steps = self._scalar(Size.opaque(f"cdiv({extent}, {parts * unit})"), "steps")
        return f"{steps} * {lanes}" if lanes else steps
