"""Calls of a kernel that takes lists of tensors. Python serves them all.

To the signature, a list is one tensor whose first axis counts the items. A size that may differ
among the items has its largest value there. The function gets an array of the items' addresses.
"""

import itertools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from .arrays import View, kind_of
from .call import Call, Runner
from .device import BareTensor, Device
from .errors import ArgumentTypeError, ArgumentValueError, NoGradientError
from .expressions import MAX_ALIGNMENT
from .overlap import check_overlap, overlap
from .signature import Argument
from .variant import ITEMS, Plan, with_item


def _items_of(name: str, value: Any) -> Sequence[Any]:
    """One array with a further first axis may stand for the list of its slices."""
    if isinstance(value, BareTensor) and value.shape[1:] and value.strides is None:
        step = View(0, value.dtype, value.shape[1:], value.device).nbytes
        starts = (value.address + step * number for number in range(value.shape[0]))
        value = [value._replace(address=start, shape=value.shape[1:]) for start in starts]
    elif getattr(value, "ndim", 0) > 1:
        value = list(value)
    if type(value) not in (list, tuple):
        raise ArgumentTypeError(f"{name} must be a list of arrays, not {type(value).__name__}")
    if not value:
        raise ArgumentValueError(f"{name} is empty, and a list needs at least one array")
    return list(value)


def _refuse_gradients(arrays: Sequence[Any]) -> None:
    torch = sys.modules.get("torch")
    if torch and torch.is_grad_enabled() and any(getattr(a, "requires_grad", 0) for a in arrays):
        raise NoGradientError(
            "a kernel that takes lists has no gradient. Detach its arguments, call it under "
            "torch.no_grad(), or wrap it in a torch.autograd.Function"
        )


class ListCall(Call):
    """In `passed.arrays`, the first item of each list stands for it."""

    def __init__(self, *arguments: Any) -> None:
        self._arrays: dict[str, Sequence[Any]] = {}
        self._item_views: dict[str, list[View]] = {}
        self._lengths: dict[str, tuple[str, list[int]]] = {}  # by size: a list, and its items'
        super().__init__(*arguments)
        _refuse_gradients([*self.passed.arrays.values(), *itertools.chain(*self._arrays.values())])
        for name in self._arrays.keys() & self.copied:
            raise ArgumentValueError(f"no variant takes the alignment of the items of {name}")

    def _item_view(self, tensor: Argument, number: int, array: Any) -> View:
        rank = len(tensor.shape or ()) - 1
        try:
            view = (kind := kind_of(array)).view(array)
            if tensor.role != "input" and (reason := kind.why_unwritable(array, view)):
                raise ArgumentValueError(reason)
            if len(view.shape) != rank:
                raise ArgumentValueError(f"has the shape {view.shape}, but needs {rank} axes")
            if view.strides is not None or not kind.holds_its_values(array):
                raise ArgumentValueError(
                    "is not contiguous, and the items of a list are not copied"
                )
            if self.kinds.setdefault(tensor.name, kind) is not kind:
                raise ArgumentTypeError(f"is another kind of array than {tensor.name}[0]")
        except (ArgumentTypeError, ArgumentValueError) as error:
            raise type(error)(f"{tensor.name}[{number}] {error}") from None
        return view

    def _largest(self, tensor: Argument, axis: int, lengths: list[int]) -> int:
        """Checks the items' lengths along one of the tensor's axes."""
        name, size = tensor.name, tensor.size_at(axis)
        other, wanted = name, [lengths[0]] * len(lengths)
        if size in self.resolver.catalog.signature.ragged_sizes:
            other, wanted = self._lengths.setdefault(size, (name, lengths))
        for number, (length, expected) in enumerate(zip(lengths, wanted, strict=False)):
            if length != expected:
                raise ArgumentValueError(
                    f"{size} is {length} in {name}[{number}], "
                    f"but {expected} in {other}[{0 if other == name else number}]"
                )
        return max(lengths)

    def _view(self, name: str, array: Any) -> None:
        tensor = self.resolver.catalog.signature.arguments[name]
        if not tensor.is_list:
            super()._view(name, array)
            return
        arrays = _items_of(name, array)
        for other, items in self._arrays.items():
            if len(items) != len(arrays):
                raise ArgumentValueError(
                    f"{name} has {len(arrays)} items, but {other} {len(items)}"
                )
        views = [self._item_view(tensor, *each) for each in enumerate(arrays)]
        for number, view in enumerate(views):
            if view.dtype != views[0].dtype:
                raise ArgumentTypeError(
                    f"{name}[{number}] is {view.dtype}, but {name}[0] is {views[0].dtype}"
                )
            if view.device is not views[0].device:
                raise ArgumentValueError(f"{name}[{number}] is on another device than {name}[0]")
        by_axis = enumerate(zip(*(view.shape for view in views), strict=True), 1)
        shape = len(views), *(self._largest(tensor, axis, [*each]) for axis, each in by_axis)
        # Guards on the list's alignment must hold for its least aligned item.
        held = [view for view in views if view.nbytes] or views
        weakest = min(
            held, key=lambda v: (v.address | MAX_ALIGNMENT) & -(v.address | MAX_ALIGNMENT)
        )
        self._arrays[name], self._item_views[name] = arrays, views
        self.passed.arrays[name], self.views[name] = arrays[0], weakest._replace(shape=shape)
        self.item_sizes = tuple((size, tuple(each[1])) for size, each in self._lengths.items())

    def _check_overlap(self) -> None:
        signature = self.binding.signature
        plain = {name: view for name, view in self.views.items() if name not in self._arrays}
        check_overlap(signature, plain, self.binding.nbytes)
        spans = [
            (view.address, view.address + view.nbytes, name, number)
            for name, views in self._item_views.items()
            for number, view in enumerate(views)
            if view.nbytes
        ]
        written = {tensor.name for tensor in signature.written}
        # Of the spans that start earlier, the one that ends last: of all, and of those written.
        latest = {False: (0, 0, "", 0), True: (0, 0, "", 0)}
        for span in sorted(spans):
            start, end, name, number = span
            if start < (other := latest[name not in written])[1]:
                pair = f"{name}[{number}] and {other[2]}[{other[3]}]"
                raise ArgumentValueError(f"{pair} overlap, and one of them is written")
            for key in (False, True) if name in written else (False,):
                latest[key] = span if end > latest[key][1] else latest[key]
        for (own, view), (_, _, name, number) in itertools.product(plain.items(), spans):
            item = self._item_views[name][number]
            if written & {own, name} and overlap(view, item, (view.nbytes, item.nbytes)):
                pair = f"{own} and {name}[{number}]"
                raise ArgumentValueError(f"{pair} overlap, and one of them is written")

    @property
    def item_addresses(self) -> Mapping[str, Sequence[int]]:
        return {name: [view.address for view in views] for name, views in self._item_views.items()}

    def _allocate_list(self, name: str) -> None:
        scope, dtype = self.binding.scope, self.binding.dtypes[name].held_in
        alignment, arrays = self.choice.alignment(name), []
        for item in scope[ITEMS]:
            shape = with_item(scope, item)[name].shape[1:]
            arrays.append(
                self._allocate(name, self.kind.allocator(shape, dtype, self.like, alignment))
            )
        views = [kind_of(array).view(array) for array in arrays]
        if any(view.nbytes and view.address % alignment for view in views):
            raise ArgumentValueError(
                f"pass {name}=, with items that are aligned to {alignment} bytes"
            )
        self._arrays[name], self._item_views[name] = arrays, views
        self.passed.arrays[name], self.views[name] = arrays[0], views[0]

    def _clear_outputs(self, values: Mapping[str, Any], stream: int) -> None:
        binding = self.binding
        for name in binding.signature.zeroed:
            for view in self._item_views.get(name, ()):
                if view.nbytes:
                    binding.device.zero(view.address, view.nbytes, stream)
        super()._clear_outputs(values, stream)

    def run(self, runner: Runner = Plan.run, workspace: Mapping[str, int] | None = None) -> Any:
        allocated: list[Any] = []
        for tensor in (each for each in self.binding.signature.written if each.is_list):
            if tensor.name in self._arrays:
                for array in self._arrays[tensor.name][1:]:
                    self.kinds[tensor.name].mark_written(array)
            else:
                self._allocate_list(tensor.name)
                allocated += self._arrays[tensor.name]

        def with_lists(plan: Plan, device: Device, values: Mapping[str, Any], stream: int) -> None:
            if not self.kind.keeps_graph_memory and device.is_capturing(stream):
                device.keep_for_graph(stream, allocated)
            runner(plan, device, {**values, **self.item_addresses}, stream)

        returned, names = super().run(with_lists, workspace), self.resolver.matcher.outputs
        outputs = list(returned) if names[1:] else [returned]
        for position, name in enumerate(names):
            if name in self._arrays:
                given = self.passed.named.get(name)
                outputs[position] = self._arrays[name] if given is None else given
        return tuple(outputs) if names[1:] else outputs[0]
