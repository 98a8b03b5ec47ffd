"""Builds LLVM pass plugins against the clang that is to load them."""

import os
import re
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...errors import MissingToolError
from ...execute.action import Action, Job, Product, failed
from ...execute.runner import Runner
from ...model.targets import MACOS
from ...util.files import read_or_none
from ..tools.headers import parse_rule, shadowing_paths
from ..tools.process import tool_output
from ..tools.programs import Programs, apt
from .compiler_search import CLANG_PACKAGES
from .compilers import Compiler
from .invocation import Invocation

PLUGIN = "plugin.so"
_HEADER = "llvm/Passes/PassPlugin.h"
# LLVM's symbols stay undefined in a plugin, and come from the clang that loads it.
_LINK_FLAGS = ["-shared", "-Wl,-undefined,dynamic_lookup"] if sys.platform == MACOS else ["-shared"]


class LlvmQuery(NamedTuple):
    command: Sequence[str]  # clang's
    compiler: str  # the digest of its programs
    variables: Mapping[str, str]


@dataclass(frozen=True)
class Llvm:
    """How to compile a plugin."""

    command: Sequence[str]
    flags: Sequence[str]
    programs: Sequence[str]
    version: str


@dataclass(frozen=True)
class MissingLlvm:
    trouble: str
    packages: Sequence[str]  # the Debian packages to install


class PluginKey(NamedTuple):
    source: str  # its path
    llvm: Sequence[str]  # its identity, from `find_llvm`


def query_llvm(job: Job[LlvmQuery, None]) -> Product[Llvm | MissingLlvm]:
    """Finds the headers for a plugin, which must be of clang's own major version."""
    command, programs = job.key.command, Programs()
    about = tool_output(*command, "--version")
    if not (version := re.search(r"clang version (\d+)", about)):
        trouble = f"`plugins` need clang, not {shlex.join(command)}; set CC to clang, or unset it"
        return Product(MissingLlvm(trouble, CLANG_PACKAGES))
    major, beside = version[1], re.findall(r"(?m)^InstalledDir: (.*)", about)
    own = [os.path.dirname(os.path.realpath(f"{each}/clang")) + "/llvm-config" for each in beside]
    for name in (*own, f"llvm-config-{major}", "llvm-config"):
        if not programs.add_command(name) or tool_output(name, "--version").split(".")[0] != major:
            continue
        headers, folder = tool_output(name, "--includedir", "--bindir").split("\n")
        # The header has moved in later versions.
        wanted = [f"{headers}/{_HEADER}", f"{headers}/{_HEADER.replace('Passes', 'Plugins')}"]
        programs.probed += wanted
        if any(map(os.path.isfile, wanted)):
            has_own = programs.add_command(f"{folder}/clang++")
            compiler = [f"{folder}/clang++"] if has_own else [*command, "--driver-mode=g++"]
            flags = shlex.split(tool_output(name, "--cxxflags"))
            llvm = Llvm(compiler, flags, programs.found, about.partition("\n")[0])
            return Product(llvm, read=programs.found, probed=programs.probed)
    trouble = f"`plugins` need llvm-config and the headers of LLVM {major}"
    missing = MissingLlvm(trouble, [f"llvm-{major}-dev"])
    return Product(missing, read=programs.found, probed=programs.probed)


def find_llvm(runner: Runner, compilers: Iterable[Compiler]) -> tuple[Llvm, list[str]]:
    """Also returns its identity for keys. The compilers load one plugin, so must be one clang."""
    found, variables = [], runner.tracker.variables("PATH")
    for clang in compilers:
        query = LlvmQuery(clang.info.command, clang.identity.compiler, variables)
        if isinstance(llvm := runner.ask(Action(query_llvm, query, None)).value, MissingLlvm):
            raise MissingToolError(llvm.trouble, apt(*llvm.packages))
        found.append(llvm)
    first = found[0]
    if any(other.version != first.version for other in found):
        raise MissingToolError("`plugins` need CC and CXX to be one version of clang")
    return first, [first.version, *first.flags, *map(runner.tracker.digest, first.programs)]


def compile_plugin(job: Job[PluginKey, Llvm]) -> Product[None]:
    """Compiles without optimization, which would take longer than the pass ever runs."""
    compiling, source = Invocation(job.scratch, job.local_paths.command), job.key.source
    plugin, listing = f"{job.scratch}/{PLUGIN}", f"{job.scratch}/cc.d"
    compiling.run(
        *("-x", "c++", source),
        *(re.sub(r"^-I", "-isystem", flag) for flag in job.local_paths.flags),
        *(["-std=c++17"] if "-std=c++14" in job.local_paths.flags else []),
        *("-fPIC", *_LINK_FLAGS, "-o", plugin, "-MD", "-MF", listing, "-MT", PLUGIN),
    )
    content, listed = read_or_none(plugin), read_or_none(listing)
    if not listed or compiling.status not in (0, 1):
        raise compiling.error("plugin")
    read = compiling.tracked_paths(parse_rule(os.fsdecode(listed)))
    system = [flag[2:] for flag in job.local_paths.flags if flag.startswith("-I")]
    system += ["/usr/include", "/usr/lib"]  # no need to track new headers in these
    probed = sorted(shadowing_paths("", read, [], system))
    if compiling.status and re.search(r":\d+: error: ", compiling.output):
        return failed(compiling.error("plugin"), read, probed)
    if compiling.status or not content:
        raise compiling.error("plugin")
    return Product(None, {PLUGIN: content}, read, probed)
