"""Runs one call in Python: checks the arguments, allocates memory and launches the plan.

Every decision is made here. The C extension only repeats calls that have run here before.
"""

import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from .arguments import Matcher
from .arrays import ArrayKind, View, default_kind, kind_of
from .arrays.kind import Allocator, Shape
from .catalog import Catalog
from .cpu import cpu
from .device import Device
from .dispatch import Binding, Choice, convert_scalar
from .errors import ArgumentTypeError, ArgumentValueError, DeviceError, NotBuiltError
from .overlap import check_overlap
from .signature import layout_option
from .variant import Plan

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
        self._bindings: dict[tuple[Any, ...], Binding] = {}

    def bind(
        self,
        views: Mapping[str, View],
        numbers: Mapping[str, float],
        options: Mapping[str, Any],
        partition: Device | None = None,
    ) -> Binding:
        """`partition` replaces the arrays' device if the call runs in a green context."""
        key = (
            partition,
            *[(name, view[1:4]) for name, view in views.items()],
            *[repr(numbers[name]) for name in self.catalog.deciding_scalars],  # 0.0 is not -0.0
            *options.values(),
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
            binding = Binding(self.catalog, partition or device, options, arrays, numbers)
            if len(self._bindings) >= _MAX_BINDINGS:
                self._bindings.clear()
            self._bindings[key] = binding
        return binding


def _error_priority(error: Exception) -> int:
    """When every layout fails, the error that came after the most checks is reported."""
    return 0 if isinstance(error, NotBuiltError) else 1 if isinstance(error, TypeError) else 2


class Call:
    """The constructor checks the arguments and chooses a variant. Only `run` writes anything."""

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

    def _choose(self, transposed: Sequence[str] | None) -> None:
        if self.resolver.catalog.signature.transposable:
            self._resolve_in_any_layout(transposed)
        else:
            self._resolve((), ())

    def _resolve(self, transposed: Sequence[str], already_transposed: Collection[str]) -> None:
        """Chooses a variant that takes the tensors in `transposed` in that layout."""
        passed, views, options = self.passed, self.views, self.passed.options
        for name in self.resolver.catalog.signature.transposable:
            options[layout_option(name)] = name in transposed
        self.transposed = tuple(transposed)
        self.binding = binding = self.resolver.bind(views, passed.numbers, options, self.partition)
        self.scalars = {
            name: convert_scalar(name, binding.dtypes[name], number)
            for name, number in passed.numbers.items()
        }
        check_overlap(binding.signature, views, binding.nbytes)
        ready = {
            name: view.address
            for name, view in views.items()
            if (name in already_transposed if name in transposed else view.strides is None)
        }
        self.choice: Choice = binding.choose(ready)
        self.copied = [name for name in views if name not in ready or name in self.choice.realigned]

    def _resolve_in_any_layout(self, decided: Sequence[str] | None) -> None:
        """Takes the layouts that some variant accepts, and that need the least copying."""
        views, arrays = self.views, self.passed.arrays
        names = [name for name in self.resolver.catalog.signature.transposable if name in views]
        already_transposed = [n for n in names if self.kinds[n].is_transposed(arrays[n], views[n])]

        def copying(transposed: Sequence[str]) -> int:
            fits = (
                n in already_transposed if n in transposed else views[n].strides is None
                for n in names
            )
            return sum(
                math.prod(views[n].shape) for n, fit in zip(names, fits, strict=True) if not fit
            )

        subsets = (each for n in range(len(names) + 1) for each in itertools.combinations(names, n))
        errors: list[Exception] = []
        for transposed in sorted(subsets, key=copying) if decided is None else [decided]:
            try:
                return self._resolve(transposed, already_transposed)
            except (ArgumentTypeError, ArgumentValueError, DeviceError) as error:
                errors.append(error)
        try:
            raise max(errors, key=_error_priority)
        finally:
            errors.clear()  # or their tracebacks would keep the arrays alive in a cycle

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

    def _launch(
        self, plan: Plan, values: Mapping[str, Any], runner: Runner, allocated: Sequence[Any]
    ) -> None:
        device = self.binding.device
        if device.is_host:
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
                kind, keeps_values = kind_of(arrays[name]), roles[name] != "output"
                array, view = arrays[name], views[name]
                if name in self.transposed:
                    array, view = kind.swapped(array), view.swapped()
                staged[name] = kind.stage(array, view, self.choice.alignment(name), keeps_values)
                values[name] = kind.address(staged[name])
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
