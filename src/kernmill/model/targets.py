"""What kernels are compiled for."""

import functools
import os
import sys
from dataclasses import dataclass

from kernmill_runtime.cpu import X86_FEATURES, X86_LEVELS, cpu

from ..errors import BuildError, suggestion

HOST = "host"
# Systems go by the names that Python, and so the runtime, has for them.
MACOS = "darwin"
_PLAIN_SYSTEM = "linux" if sys.platform == MACOS else sys.platform
_MACOS_SUFFIX = "-macos"
_KIB = 1024

# The shared memory that one block may have.
_NVIDIA = {
    "sm_80": 163 * _KIB,
    "sm_86": 99 * _KIB,
    "sm_87": 163 * _KIB,
    "sm_89": 99 * _KIB,
    "sm_90": 227 * _KIB,
    "sm_90a": 227 * _KIB,
    "sm_100": 227 * _KIB,
    "sm_100a": 227 * _KIB,
    "sm_103": 227 * _KIB,
    "sm_103a": 227 * _KIB,
    "sm_120": 99 * _KIB,
    "sm_120a": 99 * _KIB,
}
_AMD = {
    "gfx906": 64 * _KIB,
    "gfx908": 64 * _KIB,
    "gfx90a": 64 * _KIB,
    "gfx942": 64 * _KIB,
    "gfx950": 160 * _KIB,
    "gfx1030": 64 * _KIB,
    "gfx1100": 64 * _KIB,
    "gfx1200": 64 * _KIB,
    "gfx1201": 64 * _KIB,
}
# Early models of the MI300, which LLVM has dropped.
SUCCESSORS = {"gfx940": "gfx942", "gfx941": "gfx942"}
SUCCESSION = "LLVM knows neither gfx940 nor gfx941 any more, so gfx942 stands for them"
OLD_CODE_OBJECT = "LLVM knows no code object version {} any more, so it is built as version 5"
# An older AMD GPU. A config may name it, but no backend builds for it.
_UNSUPPORTED = ("gfx900",)
AMD_NAMES = (*_AMD, *SUCCESSORS, *_UNSUPPORTED)
_VECTOR_BYTES = {"x86-64": 16, "x86-64-v2": 16, "x86-64-v3": 32, "x86-64-v4": 64, "aarch64": 16}
# Any CPU level can have the suffix; these are the two that Macs are sold with.
_FOR_MACS = (f"aarch64{_MACOS_SUFFIX}", f"x86-64-v3{_MACOS_SUFFIX}")
NAMES = (HOST, *_VECTOR_BYTES, *_FOR_MACS, *_NVIDIA, *_AMD)


@dataclass(frozen=True)
class Target:
    base: str
    kind: str  # "cpu", "nvidia", "amd" or "other"
    level: int  # orders the targets of one kind
    features: tuple[str, ...] = ()
    vector_bytes: int = 16
    warp_size: int = 1
    shared_bytes: int = 0
    system: str = _PLAIN_SYSTEM  # of a CPU target

    @property
    def name(self) -> str:
        suffix = _MACOS_SUFFIX if self.system == MACOS else ""
        return "+".join((self.base + suffix, *self.features))

    @property
    def needs(self) -> tuple[str, ...]:
        """What a device of the runtime provides if it runs this target."""
        system = (self.system,) if self.kind == "cpu" else ()
        return (*system, self.base, *self.features)

    @property
    def facts(self) -> dict[str, str | int]:
        """What templates and expressions read as `target.NAME`."""
        return {"name": self.name, "vector_bytes": self.vector_bytes, "warp_size": self.warp_size}

    @property
    def architecture(self) -> str:
        """A CPU target's architecture, as compilers spell it."""
        return "x86_64" if self.base in X86_LEVELS else self.base

    @property
    def is_native(self) -> bool:
        """Whether it is for this machine's system and architecture, at whatever level."""
        machine = os.uname().machine.replace("arm64", "aarch64").replace("amd64", "x86_64")
        return (self.system, self.architecture) == (sys.platform, machine)

    @property
    def has_clusters(self) -> bool:
        """Whether it has thread block clusters, and with them TMA."""
        return self.kind == "nvidia" and self.level >= list(_NVIDIA).index("sm_90")

    @property
    def runs_on_this_cpu(self) -> bool:
        return self.kind == "cpu" and cpu().provides.issuperset(self.needs)


def is_relative(name: str) -> bool:
    """Whether it is `host`, with or without features."""
    return name.lower().partition("+")[0] == HOST


def _host_level() -> str:
    levels = [level for level in _VECTOR_BYTES if level in cpu().provides]
    if not levels:
        raise BuildError("this machine's CPU is neither x86-64 nor aarch64, so it has no `host`")
    return levels[-1] + _MACOS_SUFFIX if sys.platform == MACOS else levels[-1]


@functools.cache
def find_target(name: str) -> Target:
    base, *features = name.lower().split("+")
    if base == HOST:  # features are for x86, so on another CPU host+FEATURE does not run
        base = _host_level() if not features or "x86-64" in cpu().provides else "x86-64"
    base = SUCCESSORS.get(base, base).replace("x86_64", "x86-64")
    system = _PLAIN_SYSTEM
    if (plain := base.removesuffix(_MACOS_SUFFIX)) != base and plain in _VECTOR_BYTES:
        base, system = plain, MACOS
    for feature in features:
        if base not in X86_LEVELS:
            raise BuildError(f"the target {base} takes no features")
        if feature not in X86_FEATURES:
            raise BuildError(f"unknown feature {feature}{suggestion(feature, X86_FEATURES)}")
    if base in _VECTOR_BYTES:
        level = list(_VECTOR_BYTES).index(base)
        named = tuple(sorted(set(features)))
        return Target(base, "cpu", level, named, _VECTOR_BYTES[base], system=system)
    if base in _NVIDIA:
        return Target(base, "nvidia", list(_NVIDIA).index(base), (), 16, 32, _NVIDIA[base])
    if base in _AMD:
        warp_size = 64 if base.startswith("gfx9") else 32
        return Target(base, "amd", list(_AMD).index(base), (), 16, warp_size, _AMD[base])
    if base in _UNSUPPORTED:
        return Target(base, "other", 0)
    raise BuildError(f"unknown target {name}; known: {', '.join(NAMES)}")
