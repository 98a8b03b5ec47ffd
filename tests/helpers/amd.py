"""Makes AMD code objects with LLVM, and runs them in the emulator on NumPy's arrays."""

import importlib.util
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from kernmill.emulator.memory import Region
from kernmill.emulator.program import Program
from kernmill.emulator.scheduler import LIMIT, run
from kernmill.emulator.startup import Geometry

_WHEEL = importlib.util.find_spec("ziglang")
ZIG = _WHEEL and os.path.join(os.path.dirname(_WHEEL.origin), "zig")
ARCHITECTURES = ("gfx908", "gfx90a", "gfx942")  # those with MFMA
# Every GPU that the emulator runs, with each number of lanes that its waves can have.
WAVE_KINDS = (
    ("gfx906", 64),
    *((each, 64) for each in ARCHITECTURES),
    ("gfx1030", 32),
    ("gfx1030", 64),
)
# How many times over the seeded tests run.
ROUNDS = int(os.environ.get("EMULATOR_ROUNDS", "1"))


def wave_flags(architecture, lanes):
    return ["-mwavefrontsize64"] if (architecture, lanes) == ("gfx1030", 64) else []


def clang(text, architecture, *flags, name="kernel.s"):
    """What it wrote, or None, and what it said."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_text(text)
        command = [ZIG, "clang", "--target=amdgcn-amd-amdhsa", f"-mcpu={architecture}", *flags]
        done = subprocess.run([*command, name, "-o", "out"], cwd=folder, capture_output=True)
        made = None if done.returncode else Path(folder, "out").read_bytes()
    return made, done.stderr.decode()


def assembly_of(source, architecture, *flags):
    """Of OpenCL C."""
    flags = "-S", "-O2", "-nogpulib", "-cl-std=CL2.0", "-cl-no-stdinc", *flags
    made, said = clang(source, architecture, *flags, name="kernel.cl")
    assert made, said
    return made.decode()


def link(assembly, architecture):
    flags = wave_flags(architecture, 64 if ".amdhsa_wavefront_size32 0" in assembly else 32)
    made, said = clang(
        assembly, architecture, "-c", "-gdwarf-4", "-fdebug-compilation-dir=.", *flags
    )
    assert made, said
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in").write_bytes(made)
        subprocess.run([ZIG, "ld.lld", "-shared", "in", "-o", "out"], cwd=folder, check=True)
        return Program(Path(folder, "out").read_bytes())


def launch(program, name, grid, block, *arguments, shared=0, cycles=None, limit=LIMIT):
    """An array goes as its address, and a NumPy scalar as itself."""
    arrays = {n: each for n, each in enumerate(arguments) if isinstance(each, np.ndarray)}
    regions = [Region.of(f"argument {n}", each, each.flags.writeable) for n, each in arrays.items()]
    values = [np.uint64(a.ctypes.data) if n in arrays else a for n, a in enumerate(arguments)]
    grid, block = ((*np.atleast_1d(each).tolist(), 1, 1)[:3] for each in (grid, block))
    packed = [each.tobytes() for each in values]
    return run(program, name, Geometry(grid, block, shared), packed, regions, limit, cycles=cycles)


def kernel_text(body, architecture, *, vgprs=32, sgprs=32, agprs=0, lds=0, pointers=2, **more):
    """A kernel `k`, which starts with its pointers in s[4:5] and s[6:7] and a thread's number in
    v0. The body starts on line 5."""
    total = max(vgprs, agprs) if architecture == "gfx908" else vgprs + agprs
    directives = {
        "user_sgpr_kernarg_segment_ptr": 1,
        "next_free_vgpr": total,
        "next_free_sgpr": sgprs,
        "group_segment_fixed_size": lds,
        "float_denorm_mode_32": 3,
        **({"accum_offset": vgprs} if architecture in ("gfx90a", "gfx942") else {}),
        **({"wavefront_size32": 1} if architecture == "gfx1030" else {}),
        **more,
    }
    lanes = 32 if directives.get("wavefront_size32") else 64
    pointer = "{{.offset: {}, .size: 8, .value_kind: global_buffer, .address_space: global}}"
    return "\n".join(
        [
            ".globl k\n.p2align 8\nk: s_load_dwordx4 s[4:7], s[0:1], 0",
            f"s_waitcnt lgkmcnt(0)\n{body.strip()}\ns_endpgm\n.rodata\n.p2align 6",
            ".amdhsa_kernel k",
            *(f".amdhsa_{name} {value}" for name, value in directives.items()),
            ".end_amdhsa_kernel\n.amdgpu_metadata\namdhsa.version: [1, 2]\namdhsa.kernels:",
            f"- {{.name: k, .symbol: k.kd, .kernarg_segment_size: {8 * pointers},",
            f"   .group_segment_fixed_size: {lds}, .private_segment_fixed_size: 0,",
            f"   .kernarg_segment_align: 8, .wavefront_size: {lanes},",
            "   .max_flat_workgroup_size: 1024,",
            f"   .sgpr_count: {sgprs + 6}, .vgpr_count: {total}, .agpr_count: {agprs},",
            f"   .args: [{', '.join(pointer.format(8 * n) for n in range(pointers))}]}}",
            ".end_amdgpu_metadata\n",
        ]
    )
