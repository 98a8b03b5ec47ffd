"""Chooses the command that compiles a language for a target: settings, variables, PATH, wheels."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...errors import MissingToolError
from ...execute.runner import Runner
from ...model.targets import MACOS, Target
from ..tools.flag_files import split_flags
from ..tools.programs import ZIG_REMEDY, apt, find_executables, zig_from_wheel
from .platforms import triple

CLANG_PACKAGES = ("clang", "llvm-dev")


class _Names(NamedTuple):
    name: str
    variable: str
    flags_variable: str
    plain: str  # the usual command, which is also zig's
    gnu: str
    clang: str


_LANGUAGES = {
    "c": _Names("C", "CC", "CFLAGS", "cc", "gcc", "clang"),
    "c++": _Names("C++", "CXX", "CXXFLAGS", "c++", "g++", "clang++"),
}


class CompilerChoice(NamedTuple):
    command: tuple[str, ...]  # with the option that selects the target's platform
    variable: str  # the environment variable that overrides it
    flags_variable: str
    remedy: str | None  # a command that installs a working compiler

    @property
    def is_zig(self) -> bool:
        return _is_zig(self.command)


def _is_zig(command: Sequence[str]) -> bool:
    return any(os.path.basename(word) in ("zig", "ziglang", "python-zig") for word in command)


def _variable_suffix(target: Target) -> str:
    """A cross compiler has its own variables, such as CC_AARCH64, and ignores CC and CFLAGS."""
    if target.is_native:
        return ""
    return "_MACOS" if target.system == MACOS else f"_{target.architecture.upper()}"


def _with_target(command: Sequence[str], target: Target) -> tuple[str, ...]:
    """clang and zig can build for any platform, and need to be told which."""
    if any(re.match("--?target", word) for word in command):
        return tuple(command)
    if _is_zig(command):  # natively too, or it would use every feature of this CPU
        return (*command, f"--target={triple(target, for_zig=True)}")
    is_clang = any(os.path.basename(word).startswith("clang") for word in command)
    if is_clang and not target.is_native:
        return (*command, f"--target={triple(target)}")
    return tuple(command)


def _has_cross_linker(runner: Runner, target: Target) -> bool:
    if target.system == MACOS:
        return sys.platform == MACOS
    has_libc = runner.tracker.exists(f"/usr/{triple(target)}/lib/crti.o")
    return has_libc and bool(find_executables(runner, f"{triple(target)}-ld"))


def _defaults(runner: Runner, language: _Names, target: Target) -> Iterator[list[str]]:
    """In order of preference. A later one is looked for only if the earlier ones are missing."""
    if target.is_native:
        yield from ([language.plain], [language.gnu], [language.clang])
    else:
        if target.system != MACOS:
            yield [f"{triple(target)}-{language.gnu}"]
        if _has_cross_linker(runner, target):
            yield [language.clang]
    yield ["zig", language.plain]
    yield from ([zig, language.plain] for zig in zig_from_wheel(runner))


def _remedy(language: _Names, target: Target) -> str:
    if target.system == MACOS:
        return "xcode-select --install" if sys.platform == MACOS else ZIG_REMEDY
    if target.is_native:
        return apt(language.gnu, "libc6-dev") or ZIG_REMEDY
    debian = "arm64" if target.architecture == "aarch64" else "amd64"
    compiler = f"{language.gnu}-{triple(target).replace('_', '-')}"
    return apt(compiler, f"libc6-dev-{debian}-cross") or ZIG_REMEDY


def choose_compiler(
    runner: Runner, language: str, target: Target, wants_clang: bool = False
) -> CompilerChoice:
    """`wants_clang` applies only if no setting or variable names a compiler."""
    names, suffix = _LANGUAGES[language], _variable_suffix(target)
    variable, remedy = names.variable + suffix, _remedy(names, target)
    origin, text = f"the setting {variable.lower()}", runner.services.tools.get(variable.lower())
    if text is None:
        origin, text = variable, runner.tracker.variables(variable).get(variable, "")
    if command := split_flags(origin, text):
        if not find_executables(runner, command[0]):
            trouble = f"the {names.name} compiler {command[0]} was not found; check {origin}"
            raise MissingToolError(trouble)
    elif wants_clang:
        if not find_executables(runner, names.clang):
            trouble = f"`plugins` need {names.clang}, which was not found; set {variable} to it"
            raise MissingToolError(trouble, apt(*CLANG_PACKAGES))
        command = [names.clang]
    else:
        found = (c for c in _defaults(runner, names, target) if find_executables(runner, c[0]))
        if not (command := next(found, [])):
            platform = "macOS" if target.system == MACOS else f"{target.architecture} Linux"
            purpose = "" if target.is_native else f" for {platform}"
            trouble = f"no {names.name} compiler{purpose} was found; {variable} can name one"
            raise MissingToolError(trouble, remedy)
    flags_variable = names.flags_variable + suffix
    return CompilerChoice(_with_target(command, target), variable, flags_variable, remedy)
