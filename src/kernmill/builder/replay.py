"""`replay`: one case of one variant's verification, in the foreground and under a tool."""

import os
import shutil
import subprocess
import sys

from ..cache.serialization import dumps
from ..errors import BuildError
from ..execute.pool import describe_exit
from ..model.project import SCRATCH
from ..util.files import digest
from ..util.text import count
from ..verify.action import ReplayRequest, Verdict, VerifyAction, with_binary
from .baselines import with_baselines
from .build import Build
from .coverage import with_coverage, with_traced_copy
from .variant import VariantBuild

_TOOLS = ("gdb", "asan", "sanitizer")
_FOLDER = f"{SCRATCH}/replay"


def _find(build: Build, name: str) -> VariantBuild:
    (kernel,) = build.load([name.partition("/")[0]])
    variant, *others = kernel.look_up(name)
    if others:
        raise BuildError(f"{name} could be {variant.name} or {count(len(others), 'other')}")
    return variant


def _program(name: str) -> str:
    if (path := shutil.which(name)) is None:
        raise BuildError(f"{name} is not on the PATH")
    return path


def _prefix(tool: str | None, variant: VariantBuild) -> list[str]:
    if tool == "gdb":
        unattended = [] if sys.stdin.isatty() else ["-batch", "-ex", "backtrace 8"]
        options = ["-q", "-return-child-result", "-d", variant.source.folder, "-ex", "run"]
        return [_program("gdb"), *options, *unattended, "--args"]
    return [_program("compute-sanitizer"), "--error-exitcode", "1"] if tool == "sanitizer" else []


def _instrumented(variant: VariantBuild, action: VerifyAction, tool: str) -> VerifyAction:
    """The same verification, of a binary that is built for the tool."""
    instrumented = variant.backend.instrument(variant.variant, tool)
    if instrumented is None:
        if tool == "asan":
            raise BuildError(f"{variant.name} cannot be built with AddressSanitizer")
        return action
    compiling, environment = instrumented
    compiling = compiling._replace(sources=variant.source.texts())
    services = variant.context.runner.services
    if compiling.is_composite:
        product = variant.context.composites.run_as_subactions(compiling)
    else:
        product = services.pool.perform(compiling, services.seconds)
    if product.failure:
        raise BuildError(variant.source.point_at_origins(product.failure.message))
    name = os.path.basename(variant.compile.products[0])
    variant.context.outputs.write(f"{_FOLDER}/{name}", product.files[name])
    action = with_binary(action, f"{_FOLDER}/{name}", digest(product.files[name]))
    return action._replace(environment={**action.environment, **environment})


def replay(build: Build, names: list[str], case: str | None, tool: str | None) -> None:
    if len(names) != 1 or not (case is None or case.isdecimal()) or tool not in (None, *_TOOLS):
        raise BuildError(f"usage: replay KERNEL/VARIANT [case=NUMBER] [under={'|'.join(_TOOLS)}]")
    variant = _find(build, names[0].removeprefix("verify:"))
    build.scheduler.run([variant.compile])
    if variant.failure:
        raise BuildError(variant.failure.message)
    assert variant.artifact is not None
    action = variant.context.planner.plan(
        variant.artifact, variant.backend, variant.context.samples
    )
    if isinstance(action, Verdict):
        raise BuildError(f"{variant.name} cannot run here: {action.rejected or action.note}")
    if tool == "sanitizer" and action.local_paths.gpu is None:
        raise BuildError(f"compute-sanitizer needs a GPU, and {variant.name} runs on none here")
    if tool and action.key.machine.evidence == "emulated":
        raise BuildError(f"{variant.name} runs in an emulator here, where {tool} cannot follow it")
    covering, code = with_coverage(action, variant.artifact), variant.artifact.code
    action = with_traced_copy(variant.context, variant.source, code, covering)
    action = with_baselines(variant.context, variant.source, action)
    action = _instrumented(variant, action, tool) if tool else action
    paths = action.local_paths._replace(is_under_sanitizer=tool == "sanitizer")
    number = None if case is None else int(case)
    request = ReplayRequest(action.key, paths, variant.source.texts(), f"{_FOLDER}/job", number)
    variant.context.outputs.write(f"{_FOLDER}/request.json", dumps(request))
    python = [sys.executable, "-P", "-m", "kernmill.verify.replay", f"{_FOLDER}/request.json"]
    environment = {**os.environ, **action.environment}
    with subprocess.Popen(
        [*_prefix(tool, variant), *python], cwd=build.root, env=environment
    ) as child:
        while child.poll() is None:
            try:
                child.wait()
            except KeyboardInterrupt:  # Ctrl-C is meant for the child, and gdb survives it
                continue
    if not child.returncode and os.path.exists(f"{build.root}/{_FOLDER}/request.json"):
        raise BuildError("the replay ended before its checks had passed")
    if child.returncode:
        raise BuildError(f"the replay {describe_exit(child.returncode)}")
