"""Runs one call in Python: checks the arguments, allocates memory and launches the plan.

This specifies what the engine in C does, serves the calls that it declines, and explains errors.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .arguments import Matcher
from .arrays import ArrayKind, View, default_kind, kind_of
from .arrays.kind import Allocator, Shape
from .catalog import Catalog
from .cpu import cpu
from .device import Device
from .dispatch import Binding, Choice, convert_scalar
from .dtypes import DTYPES
from .errors import ArgumentTypeError, ArgumentValueError, DeviceError, NotBuiltError
from .forks import import_module
from .layouts import AS_IT_LIES, ArrayLayout, Passing, layouts_to_try
from .overlap import check_overlap
from .signature import ItemSizes, layout_option
from .variant import ITEMS, Plan

_MAX_BINDINGS = 256
_MAX_BYTES = 1 << 62  # larger sizes overflow inside the frameworks

Runner = Callable[[Plan, Device, Mapping[str, Any], int], None]


def workspace_alignment(device: Device) -> int:
    return 64 if device.is_host else 256


def _check_size(name: str, shape: Shape, itemsize: int) -> None:
    if math.prod(filter(None, shape)) * itemsize >= _MAX_BYTES:
        raise ArgumentValueError(f"{name} would have the shape {shape}, which no array can have")


class Resolver:
    """Holds a kernel's catalog and argument matcher, and caches its bindings between calls."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.matcher = Matcher(catalog.signature)
        self.call_type: type[Call] = Call
        if catalog.signature.lists:
            self.call_type = import_module(".lists", __package__).ListCall
        self._bindings: dict[tuple[Any, ...], Binding] = {}
        self.layouts_to_try: Callable[..., list[dict[str, Passing]]] = functools.lru_cache(
            _MAX_BINDINGS
        )(functools.partial(layouts_to_try, catalog.signature))

    def bind(
        self,
        views: Mapping[str, View],
        numbers: Mapping[str, float],
        options: Mapping[str, Any],
        strides: Mapping[str, Shape],
        partition: Device | None = None,
        item_sizes: ItemSizes = (),
    ) -> Binding:
        """`partition` replaces the arrays' device if the call runs in a green context."""
        key = (
            partition,
            item_sizes,
            *[(name, view[1:4]) for name, view in views.items()],
            *[repr(numbers[name]) for name in self.catalog.deciding_scalars],  # 0.0 is not -0.0
            *options.values(),
            *strides.items(),
        )
        if (binding := self._bindings.get(key)) is None:
            first = next(iter(views), "")
            device = views[first].device if views else cpu()
            for name, view in views.items():
                if view.device is not device:
                    raise ArgumentValueError(
                        f"{name} is on {view.device.name}, but {first} is on {device.name}"
                    )
            arrays = {name: (view.dtype, view.shape) for name, view in views.items()}
            binding = Binding(self.catalog, partition or device, options, arrays, numbers, strides)
            if binding.signature.lists:
                binding.scope[ITEMS] = binding.signature.bind_items(binding.scope, item_sizes)
            if len(self._bindings) >= _MAX_BINDINGS:
                self._bindings.clear()
            self._bindings[key] = binding
        return binding


def _error_priority(error: Exception) -> int:
    """When every layout fails, the error that came after the most checks is reported."""
    return 0 if isinstance(error, NotBuiltError) else 1 if isinstance(error, TypeError) else 2


class Call:
    """The constructor checks the arguments and chooses a variant. Only `run` writes anything."""

    item_sizes: ItemSizes = ()

    def __init__(
        self,
        resolver: Resolver,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        transposed: Sequence[str] | None = None,
    ) -> None:
        """`transposed` forces which tensors are passed transposed. By default it is chosen here."""
        self.resolver = resolver
        self.passed = passed = resolver.matcher.match(args, kwargs)
        self.kinds: dict[str, ArrayKind] = {}
        self.views: dict[str, View] = {}
        for name, array in passed.arrays.items():
            self._view(name, array)
        # The first array decides the kind of the outputs, and the stream.
        self.like = next(iter(passed.arrays.values()), None)
        self.kind = next(iter(self.kinds.values()), None) or default_kind()
        self.allocators: dict[str, Allocator] = {}
        self.partition: Device | None = None
        self._choose(transposed)
        if self.choice.plan and self.choice.plan.needs_many_multiprocessors:
            device = self.binding.device
            if (partition := device.partition_for(self.kind.stream_getter(device)())) is not device:
                self.partition = partition
                self._choose(transposed)

    def _layouts_to_try(self, transposed: Sequence[str] | None) -> Sequence[Mapping[str, Passing]]:
        signature, views = self.resolver.catalog.signature, self.views
        is_contiguous = all(view.strides is None for view in views.values())
        if is_contiguous and not (signature.transposable or signature.broadcast):
            return [{}]
        arrays = tuple(
            ArrayLayout(
                name,
                view.shape,
                self.kinds[name].element_strides(self.passed.arrays[name], view),
                view.itemsize if view.dtype in DTYPES else 1,  # binding refuses such a dtype
            )
            for name, view in views.items()
        )
        forced = None if transposed is None else tuple(transposed)
        return self.resolver.layouts_to_try(arrays, forced)

    def _choose(self, transposed: Sequence[str] | None) -> None:
        """Takes the layouts that some variant accepts, and that need the least copying."""
        self.why_copied: str | None = None  # why no variant takes the strides as they are
        errors: list[Exception] = []
        try:
            for passings in self._layouts_to_try(transposed):
                try:
                    self._resolve(passings)
                except (ArgumentTypeError, ArgumentValueError, DeviceError) as error:
                    # A refusal of strides that a copy would change is never the cause.
                    if not any(each.strides for each in passings.values()):
                        errors.append(error)
                    elif not any(each.copied_bytes for each in passings.values()):
                        self.why_copied = self.why_copied or str(error)
                else:
                    break
            else:
                raise max(errors, key=_error_priority)
        finally:
            errors.clear()  # or their tracebacks would keep the arrays alive in a cycle
        self._check_overlap()

    def _check_overlap(self) -> None:
        check_overlap(self.binding.signature, self.views, self.binding.nbytes)

    @property
    def item_addresses(self) -> Mapping[str, Sequence[int]]:
        """What `Plan.run` takes for each list."""
        return {}

    def _resolve(self, passings: Mapping[str, Passing]) -> None:
        """Chooses a variant that takes the tensors in these ways, and all others as they lie."""
        passed, views, options = self.passed, self.views, self.passed.options
        self.passings = passings
        self.transposed = tuple(name for name, each in passings.items() if each.is_transposed)
        for name in self.resolver.catalog.signature.transposable:
            options[layout_option(name)] = name in self.transposed
        strides = {name: each.strides for name, each in passings.items() if each.strides}
        binding = self.resolver.bind(
            views, passed.numbers, options, strides, self.partition, self.item_sizes
        )
        self.binding = binding
        self.scalars = {
            name: convert_scalar(name, binding.dtypes[name], number)
            for name, number in passed.numbers.items()
        }
        ready = {
            name: view.address
            for name, view in views.items()
            if passings.get(name, AS_IT_LIES).copy_shape is None
        }
        self.choice: Choice = binding.choose(ready)
        # An aligned copy would have other strides, so it is tried as a layout of its own.
        if misaligned := [name for name in self.choice.realigned if name in strides]:
            raise ArgumentValueError(f"no variant takes the alignment of {', '.join(misaligned)}")
        self.copied = [name for name in views if name not in ready or name in self.choice.realigned]

    def copy_shape(self, name: str) -> Shape:
        shape = self.passings.get(name, AS_IT_LIES).copy_shape
        return self.binding.shapes[name] if shape is None else shape

    @property
    def copied_bytes(self) -> int:
        """The bytes that go through copies. An update is copied twice: there and back."""
        arguments, dtypes = self.binding.signature.arguments, self.binding.dtypes
        return sum(
            math.prod(self.copy_shape(name)) * dtypes[name].size * arguments[name].transfers
            for name in (self.copied if self.choice.plan else ())
        )

    def _view(self, name: str, array: Any) -> None:
        is_written = self.resolver.catalog.signature.arguments[name].role != "input"
        try:
            kind = self.kinds[name] = kind_of(array)
            view = self.views[name] = kind.view(array)
            if is_written and (reason := kind.why_unwritable(array, view)):
                raise ArgumentValueError(reason)
        except (ArgumentTypeError, ArgumentValueError) as error:
            raise type(error)(f"{name} {error}") from None

    def _allocate(self, name: str, allocator: Allocator) -> Any:
        self.allocators[name] = allocator
        try:
            return allocator()
        except MemoryError as error:
            raise ArgumentValueError(f"there is no memory for {name}: {error}") from None

    def _allocate_outputs(self) -> tuple[dict[str, Any], dict[str, View]]:
        binding, arrays, views = self.binding, dict(self.passed.arrays), dict(self.views)
        for name in self.resolver.matcher.outputs:
            if name not in arrays:
                _check_size(name, binding.shapes[name], binding.dtypes[name].size)
                layout = binding.shapes[name], binding.dtypes[name].held_in
                alignment = self.choice.alignment(name)
                allocator = self.kind.allocator(*layout, self.like, alignment)
                arrays[name] = self._allocate(name, allocator)
                views[name] = view = kind_of(arrays[name]).view(arrays[name])
                if view.strides is not None or view.address % alignment:
                    self.copied.append(name)  # its framework cannot allocate it as needed
        return arrays, views

    def _provide_workspace(self, plan: Plan, values: dict[str, Any]) -> list[Any]:
        alignment, held = workspace_alignment(self.binding.device), []
        for name, scratch in plan.workspace.items():
            if name not in values:
                _check_size(name, scratch.shape, scratch.dtype.size)
                size = max(scratch.nbytes, 1)
                allocator = self.kind.scratch_allocator(size, self.like, alignment)
                held.append(self._allocate(name, allocator))
                values[name] = self.kind.address(held[-1])
        return held

    def is_swapped(self, name: str) -> bool:
        """Whether a copy of the array has its last two axes swapped in memory."""
        tensor = self.binding.signature.arguments[name]
        # If one of the last two axes is left out, both layouts are the same in memory.
        missing = self.binding.axes.missing(tensor)
        return name in self.transposed and all(n < len(tensor.shape or ()) - 2 for n in missing)

    def _stage(self, name: str, array: Any, view: View) -> Any:
        """A contiguous, aligned temporary in the layout that the chosen variant takes."""
        kind, signature = kind_of(array), self.binding.signature
        tensor, shape = signature.arguments[name], self.copy_shape(name)
        _check_size(name, shape, view.itemsize)
        view = view.broadcast_to(shape)
        if self.is_swapped(name):
            array, view = kind.swapped(array), view.swapped()
        return kind.stage(array, view, self.choice.alignment(name), tensor.role != "output")

    def _clear_outputs(self, values: Mapping[str, Any], stream: int) -> None:
        """Clears the `zeroed` outputs that are contiguous. `run` has cleared the others."""
        binding = self.binding
        for name in binding.signature.zeroed:
            is_whole = name not in binding.strides and not binding.signature.arguments[name].is_list
            if is_whole and binding.nbytes[name]:
                binding.device.zero(values[name], binding.nbytes[name], stream)

    def _launch(
        self, plan: Plan, values: Mapping[str, Any], runner: Runner, allocated: Sequence[Any]
    ) -> None:
        device = self.binding.device
        if device.is_host:
            self._clear_outputs(values, 0)
            runner(plan, device, values, 0)
            return
        stream, kinds = self.kind.stream_getter(device)(), {self.kind, *self.kinds.values()}
        # The streams of two frameworks are not ordered with each other, so the others are waited
        # for.
        others = {kind.stream_getter(device)() for kind in kinds - {self.kind}} - {stream}
        with device.current(next(view.address for view in self.views.values())):
            for other in others:
                device.wait(other)
            if device.is_capturing(stream):
                memory = () if all(kind.keeps_graph_memory for kind in kinds) else allocated
                device.keep_for_graph(stream, [*plan.launchers, *memory])
            else:
                device.unload_unused()
            self._clear_outputs(values, stream)
            runner(plan, device, values, stream)
            if others or any(kind.needs_waiting for kind in kinds):
                device.wait(stream)

    def run(self, runner: Runner = Plan.run, workspace: Mapping[str, int] | None = None) -> Any:
        """`workspace` may give addresses for the plan's scratch tensors."""
        arrays, views = self._allocate_outputs()
        if plan := self.choice.plan:
            roles = {name: a.role for name, a in self.binding.signature.arguments.items()}
            values: dict[str, Any] = {name: view.address for name, view in views.items()}
            values |= {**self.scalars, **(workspace or {})}
            staged = {}
            for name in self.copied:
                staged[name] = self._stage(name, arrays[name], views[name])
                values[name] = kind_of(arrays[name]).address(staged[name])
            for name in self.binding.signature.zeroed:
                if name in self.binding.strides:
                    self.kinds[name].clear(arrays[name], views[name])
            allocated = [*self._provide_workspace(plan, values), *staged.values()]
            allocated += [arrays[name] for name in arrays if name not in self.kinds]
            for name, kind in self.kinds.items():
                if roles[name] != "input":
                    kind.mark_written(arrays[name])
            self._launch(plan, values, runner, allocated)
            for name, copy in staged.items():
                if roles[name] != "input":
                    kind_of(arrays[name]).unstage(arrays[name], views[name], copy)
        outputs = [arrays[name] for name in self.resolver.matcher.outputs]
        return tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None
