"""Builds LLVM pass plugins against the clang that is to load them."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from ...errors import BuildError, MissingToolError
from ...execute.action import Action, Job, Product, Subactions
from ...execute.runner import Runner
from ...util.files import read_or_none
from .compilers import Compiler
from .headers import parse_rule, shadows
from .invocation import Invocation
from .platforms import plugin_link_flags
from .programs import Programs
from .search import CLANG_PACKAGES, apt
from .toolchain import run_tool

PLUGIN = "plugin.so"
_HEADER = "llvm/Passes/PassPlugin.h"


def _answer(*command: str) -> str:
    status, output = run_tool(command)
    if status:
        raise BuildError(f"`{shlex.join(command)}` failed", output)
    return output.strip()


def examine_llvm(job: Job) -> Product:
    """In a worker. A plugin suits only the LLVM of its clang's own major version."""
    command, programs = job.parts["command"], Programs()
    about = _answer(*command, "--version")
    if not (version := re.search(r"clang version (\d+)", about)):
        trouble = f"`plugins` need clang, not {shlex.join(command)}; choose it, or no compiler"
        return Product({"trouble": trouble, "packages": CLANG_PACKAGES})
    major, beside = version[1], re.findall(r"(?m)^InstalledDir: (.*)", about)
    homes = [os.path.dirname(os.path.realpath(f"{folder}/clang")) for folder in beside]
    for name in (*(f"{home}/llvm-config" for home in homes), f"llvm-config-{major}", "llvm-config"):
        if not programs.add_command(name) or _answer(name, "--version").split(".")[0] != major:
            continue
        headers, folder = _answer(name, "--includedir", "--bindir").split("\n")
        # The header has moved in later versions.
        wanted = [f"{headers}/{_HEADER}", f"{headers}/{_HEADER.replace('Passes', 'Plugins')}"]
        programs.probed += wanted
        if any(map(os.path.isfile, wanted)):
            has_own = programs.add_command(f"{folder}/clang++")
            facts = {
                "command": [f"{folder}/clang++"] if has_own else [*command, "--driver-mode=g++"],
                "flags": shlex.split(_answer(name, "--cxxflags")),
                "programs": programs.found,
                "version": about.partition("\n")[0],
            }
            return Product(facts, read=programs.found, probed=programs.probed)
    facts = {
        "trouble": f"`plugins` need llvm-config and the headers of LLVM {major}",
        "packages": [f"llvm-{major}-dev"],
    }
    return Product(facts, read=programs.found, probed=programs.probed)


def _llvm_of(runner: Runner, clang: Compiler) -> Mapping[str, Any]:
    parts = {"command": clang.facts["command"], "compiler": clang.parts["compiler"]}
    question = Action(f"{__name__}:examine_llvm", parts | runner.tracker.variables("PATH"))
    facts = runner.ask(question).facts
    if "trouble" in facts:
        raise MissingToolError(facts["trouble"], apt(*facts["packages"]))
    return facts


def find_llvm(runner: Runner, compilers: Sequence[Compiler]) -> dict[str, Any]:
    """What `build` needs, and the `digests` that stand for it in keys."""
    first, *others = (_llvm_of(runner, compiler) for compiler in compilers)
    if any(other["version"] != first["version"] for other in others):
        raise MissingToolError("`plugins` need CC and CXX to be one version of clang")
    return {**first, "digests": [first["version"], *map(runner.tracker.digest, first["programs"])]}


def compile_plugin(job: Job) -> Product:
    """In a worker. A pass runs for moments, and takes seconds to optimize, so it is not."""
    compiling, source = Invocation(job), job.parts["plugin"]
    plugin, listing = f"{job.scratch}/{PLUGIN}", f"{job.scratch}/cc.d"
    compiling.run(
        *("-x", "c++", source),
        *(re.sub(r"^-I", "-isystem", flag) for flag in job.parts["flags"]),
        *["-std=c++17"] * ("-std=c++14" in job.parts["flags"]),
        *("-fPIC", *plugin_link_flags(), "-o", plugin, "-MD", "-MF", listing, "-MT", PLUGIN),
    )
    content, listed = read_or_none(plugin), read_or_none(listing)
    if not listed or compiling.status not in (0, 1):
        raise compiling.error("plugin")
    read = compiling.lasting(parse_rule(os.fsdecode(listed)))
    system = [flag[2:] for flag in job.parts["flags"] if flag.startswith("-I")]
    system += ["/usr/include", "/usr/lib"]  # nobody puts a header beside one of these
    probed = sorted(shadows("", read, [], system))
    if compiling.status and re.search(r":\d+: error: ", compiling.output):
        return Product.failure(compiling.error("plugin"), read, probed)
    if compiling.status or not content:
        raise compiling.error("plugin")
    return Product({}, {PLUGIN: content}, read, probed)


def build(whole: Action, pieces: Subactions, source: str) -> Product:
    llvm: Mapping[str, Any] = whole.places["llvm"]
    parts = {"plugin": source, "flags": llvm["flags"], "compiler": llvm["digests"]}
    action = Action(f"{__name__}:compile_plugin", parts, {"toolchain": llvm}, llvm["programs"])
    return pieces.run(action)
