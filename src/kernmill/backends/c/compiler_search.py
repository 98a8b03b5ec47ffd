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
from ..tools.programs import ZIG_REMEDY, apt, on_the_path, zig_from_wheel
from .platforms import triple

CLANG_PACKAGES = ("clang", "llvm-dev")


class CompilerLanguage(NamedTuple):
    name: str
    variable: str
    flags_variable: str
    plain: str  # the usual command, which is also zig's
    gnu: str
    clang: str


LANGUAGES = {
    "c": CompilerLanguage("C", "CC", "CFLAGS", "cc", "gcc", "clang"),
    "c++": CompilerLanguage("C++", "CXX", "CXXFLAGS", "c++", "g++", "clang++"),
}


class CompilerChoice(NamedTuple):
    command: tuple[str, ...]  # with the option that aims it at the target's platform
    variable: str  # would name another
    flags_variable: str
    remedy: str | None  # installs a compiler that works

    @property
    def is_zig(self) -> bool:
        return _is_zig(self.command)


def _is_zig(command: Sequence[str]) -> bool:
    return any(os.path.basename(word) in ("zig", "ziglang", "python-zig") for word in command)


def _suffix(target: Target) -> str:
    """What is set for this machine's compiler would only harm another's."""
    if target.is_native:
        return ""
    return "_MACOS" if target.system == MACOS else f"_{target.architecture.upper()}"


def _aimed(command: Sequence[str], target: Target) -> tuple[str, ...]:
    """clang and zig build for any platform, and have to be told which."""
    if any(re.match("--?target", word) for word in command):
        return tuple(command)
    if _is_zig(command):  # also for this machine, or it would use all that this CPU has
        return (*command, f"--target={triple(target, for_zig=True)}")
    is_clang = any(os.path.basename(word).startswith("clang") for word in command)
    if is_clang and not target.is_native:
        return (*command, f"--target={triple(target)}")
    return tuple(command)


def _has_what_clang_links_with(runner: Runner, target: Target) -> bool:
    if target.system == MACOS:
        return sys.platform == MACOS
    has_libc = runner.tracker.exists(f"/usr/{triple(target)}/lib/crti.o")
    return has_libc and bool(on_the_path(runner, f"{triple(target)}-ld"))


def _defaults(runner: Runner, language: CompilerLanguage, target: Target) -> Iterator[list[str]]:
    """Each is looked for only if those before it are missing."""
    if target.is_native:
        yield from ([language.plain], [language.gnu], [language.clang])
    else:
        if target.system != MACOS:
            yield [f"{triple(target)}-{language.gnu}"]
        if _has_what_clang_links_with(runner, target):
            yield [language.clang]
    yield ["zig", language.plain]
    yield from ([zig, language.plain] for zig in zig_from_wheel(runner))


def _remedy(language: CompilerLanguage, target: Target) -> str:
    if target.system == MACOS:
        return "xcode-select --install" if sys.platform == MACOS else ZIG_REMEDY
    if target.is_native:
        return apt(language.gnu, "libc6-dev") or ZIG_REMEDY
    debian = "arm64" if target.architecture == "aarch64" else "amd64"
    compiler = f"{language.gnu}-{triple(target).replace('_', '-')}"
    return apt(compiler, f"libc6-dev-{debian}-cross") or ZIG_REMEDY


def choose(
    runner: Runner, language: str, target: Target, wants_clang: bool = False
) -> CompilerChoice:
    """`wants_clang` counts only where no setting or variable names a compiler."""
    known, suffix = LANGUAGES[language], _suffix(target)
    variable, remedy = known.variable + suffix, _remedy(known, target)
    origin, text = f"the setting {variable.lower()}", runner.services.tools.get(variable.lower())
    if text is None:
        origin, text = variable, runner.tracker.variables(variable).get(variable, "")
    if command := split_flags(origin, text):
        if not on_the_path(runner, command[0]):
            trouble = f"the {known.name} compiler {command[0]} was not found; {origin} names it"
            raise MissingToolError(trouble)
    elif wants_clang:
        if not on_the_path(runner, known.clang):
            trouble = f"`plugins` need {known.clang}, which was not found; {variable} can name it"
            raise MissingToolError(trouble, apt(*CLANG_PACKAGES))
        command = [known.clang]
    else:
        found = (each for each in _defaults(runner, known, target) if on_the_path(runner, each[0]))
        if not (command := next(found, [])):
            platform = "macOS" if target.system == MACOS else f"{target.architecture} Linux"
            purpose = "" if target.is_native else f" for {platform}"
            trouble = f"no {known.name} compiler{purpose} was found; {variable} can name one"
            raise MissingToolError(trouble, remedy)
    return CompilerChoice(_aimed(command, target), variable, known.flags_variable + suffix, remedy)
