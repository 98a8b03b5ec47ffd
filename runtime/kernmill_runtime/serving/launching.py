"""Launches one variant on a GPU, with a grid and arguments that only the launch knows."""

import ctypes
import functools
import struct
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from triton import knobs
from triton.compiler.compiler import LazyDict
from triton.runtime import _allocation

from ..cuda import Gpu
from ..device import Descriptor, Launch
from ..driver import driver
from ..dtypes import DTYPES
from ..errors import BundleError
from ..tensor_maps import TF32, tensor_map
from .generated import GeneratedFunction, tuple_of
from .gpus import Platform, check_reachable
from .identity import parameters_of
from .lookup import Match

Launching = Callable[[Any, tuple[Any, ...]], Any]  # takes a grid, and the values of a launch

_CONFIG = "=7I4xQQI4x"  # a CUlaunchConfig
_SCRATCH_ALIGNMENT = 128
_MAX_THREADS, _LOCAL_BYTES, _REGISTERS = 0, 3, 4  # from cuda.h
# Binaries stay loaded, as Triton's do, since any CUDA graph may refer to them.
_loaded: dict[tuple[str, Launch, int], Any] = {}
_tensor_map = functools.lru_cache(maxsize=1024)(tensor_map)


def _address(value: Any) -> int:
    return value.data_ptr() if hasattr(value, "data_ptr") else value or 0


def _bfloat16_bits(number: float) -> int:
    """Truncates, as Triton's launcher does."""
    return ctypes.c_uint32.from_buffer(ctypes.c_float(number)).value >> 16


def _encode(own: Any, position: int, layout: Mapping[str, Any]) -> Any:
    """The TMA descriptor for one of Triton's TensorDescriptors."""
    shape, block, strides = tuple(own.shape), tuple(layout["block"]), tuple(own.strides[:-1])
    descriptor = Descriptor(position, layout["type"], shape, block, layout["swizzle"], (), strides)
    tiled = _tensor_map(driver(), descriptor)
    if getattr(own, "round_f32_to_tf32", False):
        tiled = tiled._replace(type=TF32)
    return tiled.encode(driver(), own.base.data_ptr(), own.padding == "nan")


def _allocate(size: int, stream: int) -> Any:
    return _allocation._allocator.get()(size, _SCRATCH_ALIGNMENT, stream)


class _Frame:
    """The memory of one call of the driver: the launch's config, and then its parameters."""

    def __init__(self, count: int) -> None:
        size = struct.calcsize(_CONFIG)
        self.memory = bytearray(size + 8 * count)
        self.config = (ctypes.c_char * len(self.memory)).from_buffer(self.memory)
        start = ctypes.addressof(self.config) + size
        self.pointers = (ctypes.c_void_p * count)(*range(start, start + 8 * count, 8))
        self.context = (ctypes.c_uint64 * 1)()


def _without_prototype(name: str, may_wait: bool = False) -> Any:
    """Checking the arguments against a prototype would take longer than the rest of the call."""
    kind = ctypes.CFUNCTYPE if may_wait else ctypes.PYFUNCTYPE  # only the first releases the GIL
    function = kind(ctypes.c_int)(driver().address(name) or 0)
    function.argtypes = None  # type: ignore[assignment]
    return function


class ServedKernel:
    """What a launch and `warmup` return in place of Triton's CompiledKernel."""

    def __init__(self, function: Any, match: Match, gpu: Gpu, platform: Platform) -> None:
        """Raises UnfitBinaryError if the GPU cannot run it."""
        variant, self._function, self._gpu, self._platform = match.variant, function, gpu, platform
        self._entry = entry = variant.entry["launches"][0]
        self._file = variant.file(0, match.is_ptx)
        self.name, self.hash, self.variant = entry["symbol"], self._file.digest, variant.id
        threads, shared = int(entry["block"][0]), int(entry["shared"])
        cluster = int(entry.get("cluster", ["1"])[0])
        self.metadata = SimpleNamespace(
            name=self.name,
            shared=shared,
            num_warps=threads // 32,
            num_ctas=cluster,
            num_stages=int(match.arguments.get("num_stages", 3)),
        )
        launch = Launch(
            *(0, self.name, (), (cluster, 1, 1), (threads, 1, 1), shared, tuple(variant.needs)),
            cluster=(cluster, 1, 1),
            starts_early=entry.get("starts_early", False) and not match.is_ptx,
            is_cooperative=entry.get("cooperative", False),
            cuda=variant.entry.get("cuda", {}).get("ptx" if match.is_ptx else "binary"),
        )
        if (key := (self.hash, launch, gpu.ordinal)) not in _loaded:
            _loaded.setdefault(key, gpu.launcher(self._file, launch))
        self._launcher = _loaded[key]
        self.function: int = self._launcher.handle

    def _attribute(self, which: int) -> int:
        kernel = self._launcher.kernel
        return int(driver().get("cuKernelGetAttribute", which, kernel, self._gpu.handle))

    @property
    def n_regs(self) -> int:
        return self._attribute(_REGISTERS)

    @property
    def n_spills(self) -> int:
        return self._attribute(_LOCAL_BYTES) // 4

    @property
    def n_max_threads(self) -> int:
        return self._attribute(_MAX_THREADS)

    def _init_handles(self) -> None:
        """Programs call this before they read `n_regs`. The binary is loaded already."""

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        """As with Triton's, the call takes every parameter by position, and this binary runs."""

        def run(*values: Any, stream: int | None = None) -> None:
            for name, value in zip(self._function.arg_names, values, strict=True):
                check_reachable(name, value, self._gpu.ordinal)
            self._direct(grid, values, stream)

        return run

    @functools.cached_property
    def _direct(self) -> Any:
        return self.generate(self._function.arg_names, {}, None, None)

    def _launch_in_context(self, frame: _Frame) -> int:
        """For a thread that has no context yet, or another than the primary one."""
        with self._gpu.current() as cuda:
            launch = cuda.functions["cuLaunchKernelEx"]
            return int(launch(frame.config, self._launcher.kernel, frame.pointers, None))

    def _hook_metadata(self, grid: Any, stream: int, named: dict[str, Any]) -> Any:
        metadata = LazyDict({"name": self.name, "function": self.function, "stream": stream})
        if self._function.launch_metadata:
            metadata.add(self._function.launch_metadata, (grid, self.metadata, named))
        if knobs.runtime.launch_enter_hook is not None:
            knobs.runtime.launch_enter_hook(metadata)
        return metadata

    def _follow(self, path: str, variables: Mapping[str, str]) -> str:
        """The expression for a path of the manifest, such as `x`, `shape.1` or `d.strides.0`."""
        name, *steps = path.split(".")
        if name.isdecimal() and not steps:
            return str(int(name))
        if name not in variables or not all(s.isdecimal() or s.isidentifier() for s in steps):
            raise BundleError(f"the manifest gives {self.name} the unknown parameter {path}")
        return variables[name] + "".join(f"[{s}]" if s.isdecimal() else f".{s}" for s in steps)

    def _add_parameters(
        self, code: GeneratedFunction, variables: Mapping[str, str]
    ) -> list[tuple[str, str]]:
        """Returns the struct format and the expression of each parameter."""
        annotated = {each.name for each in parameters_of(self._function) if each.annotation_type}
        slots, flags = [], list[str]()
        for position, (path, kind) in enumerate(self._entry["parameters"]):
            value = self._follow(path, variables)
            if kind == "descriptor":
                layout = code.name_of(self._entry["descriptors"][path])
                code.add(f"map{position} = encode({value}, {position}, {layout})")
                code.add(f"frame.pointers[{position}] = addressof(map{position})")
                slots.append(("Q", "0"))
            elif (path, kind) == ("0", "bool"):  # one of a descriptor's, on a GPU without TMA
                slots.append(("?7x", flags.pop(0)))
            elif kind == "pointer":
                own = value.removesuffix(".base")
                flags = [f"{own}.padding == 'nan'", f"getattr({own}, 'round_f32_to_tf32', False)"]
                slots.append(
                    ("Q", f"address({value})" if path in annotated else f"{value}.data_ptr()")
                )
            elif kind == "float32":
                slots.append(
                    ("f4x", f"{value} if -3e38 < {value} < 3e38 else c_float({value}).value")
                )
            elif kind == "bfloat16":
                slots.append(("H6x", f"bfloat16_bits({value})"))
            else:
                slots.append((f"{DTYPES[kind].code}{8 - DTYPES[kind].size}x", value))
        for number, size in enumerate(self._entry.get("scratch", ())):
            if size:
                code.add(f"scratch{number} = allocate(x * y * z * {int(size)}, stream)")
            slots.append(("Q", f"address(scratch{number})" if size else "0"))
        return slots

    def generate(
        self,
        names: Sequence[str],
        fixed: Mapping[str, Any],
        server: Any,
        before: Callable[[tuple[Any, ...]], None] | None,
        autotuned: tuple[Any, Any] | None = None,
    ) -> Launching:
        """A function that launches with the values of `names`, and the `fixed` values of a config.

        It calls `before` if the function has pre-run hooks. `autotuned` is an autotuner and its
        best config.
        """
        count = len(self._entry["parameters"]) + len(self._entry.get("scratch", ()))
        code = GeneratedFunction(
            "grid, values, stream=None",
            kernel=self,
            function=self._function,
            knobs=knobs.runtime,
            frames=[],  # each serves one launch at a time, and launches come from any thread
            new_frame=functools.partial(_Frame, count),
            current_stream=self._platform.current_stream,
            device=self._gpu.ordinal,
            primary_context=self._gpu.primary_context,
            get_context=_without_prototype("cuCtxGetCurrent"),
            launch=_without_prototype("cuLaunchKernelEx", may_wait=True),
            handle=ctypes.c_void_p(self.function),
            error=driver().error,
            address=_address,
            addressof=ctypes.addressof,
            allocate=_allocate,
            bfloat16_bits=_bfloat16_bits,
            c_float=ctypes.c_float,
            encode=_encode,
        )
        given = {name: f"a{number}" for number, name in enumerate(names)}
        variables = {
            each.name: given.get(each.name) or code.name_of(fixed.get(each.name, each.default))
            for each in parameters_of(self._function)
        }
        named = f"{{{', '.join(f'{name!r}: {each}' for name, each in variables.items())}}}"
        code.add(f"{tuple_of(given.values())} = values")
        if autotuned:
            code.add("{}.best_config = {}".format(*map(code.name_of, autotuned)))
        if before:
            code.add("if function.pre_run_hooks:", f"    {code.name_of(before)}(values)")
        if server:
            code.add(f"{code.name_of(server)}.hits += 1")
        code.add(
            "if callable(grid):",
            f"    grid = grid({named})",
            "axes = len(grid)",
            "x, y, z = grid[0], grid[1] if axes > 1 else 1, grid[2] if axes > 2 else 1",
            "if x <= 0 or y <= 0 or z <= 0:",
            "    return kernel",
            "if stream is None:",
            "    stream = current_stream(device)",
            "enter, leave, metadata = knobs.launch_enter_hook, knobs.launch_exit_hook, None",
            "if getattr(enter, 'calls', enter) or getattr(leave, 'calls', leave):",
            f"    metadata = kernel._hook_metadata(grid, stream, {named})",
            "try:",
            "    frame = frames.pop()",
            "except IndexError:",
            "    frame = new_frame()",
        )
        if self.metadata.num_ctas > 1:
            code.add(f"x = x * {self.metadata.num_ctas}")
        slots = self._add_parameters(code, variables)
        pack = struct.Struct(_CONFIG + "".join(layout for layout, _ in slots)).pack_into
        attributes = self._launcher.attributes
        threads, shared = 32 * self.metadata.num_warps, self.metadata.shared
        sizes = f"{code.name_of(threads)}, 1, 1, {code.name_of(shared)}"
        config = f"x, y, z, {sizes}, stream, {code.name_of(ctypes.addressof(attributes))}"
        parameters = ", ".join(expression for _, expression in slots)
        code.add(
            f"{code.name_of(pack)}(frame.memory, 0, {config}, {len(attributes)}, {parameters})",
            "get_context(frame.context)",
            "if frame.context[0] == primary_context:",
            "    status = launch(frame.config, handle, frame.pointers, None)",
            "else:",
            "    status = kernel._launch_in_context(frame)",
            "frames.append(frame)",
            "if status:",
            "    raise error(f'the launch of {kernel.name} with the grid {x, y, z}', status)",
            "if metadata is not None and leave is not None:",
            "    leave(metadata)",
            "return kernel",
        )
        launching: Launching = code.finish()
        return launching
