"""The help of every command and task, for `--help`, `doit help TASK` and `doit list`.

A new command or task needs an entry in TOPICS.
"""

import argparse
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..cache.entry_points import COMMANDS, entry_point_names, load_entry_point
from ..errors import BuildError

_WIDTH = 100


class Topic(NamedTuple):
    arguments: str  # what follows the name on the command line
    summary: str
    example: str
    settings: Mapping[str, str] = {}  # a command that uses `argument_parser` lists its own


class PluginCommand(NamedTuple):
    """What an entry point in the group `kernmill.commands` refers to."""

    topic: Topic
    run: Callable[[str, Sequence[str]], int | None]  # from its name and arguments to an exit status


_TARGETS = {"targets=host,sm_90": "Select among the targets that the configs list."}
_COMPILING = _TARGETS | {
    "compile_timeout=300": "The seconds that one compile may take. The default is 120.",
    "cc=, cxx=": "The C and C++ compilers. For cross builds: cc_aarch64=, cxx_aarch64=, "
    "cc_x86_64=, cxx_x86_64=, cc_macos= and cxx_macos=.",
    "cuda_compiler=": "nvcc or nvrtc, for the configs that leave the choice open.",
    "nvcc=, cuda_home=": "Where nvcc and the CUDA toolkit are.",
    "amd_llvm=": "The LLVM that assembles for AMD GPUs.",
}
_CASES = {"cases=full": "Verify on more and larger cases."}
_VERIFYING = _CASES | {
    "require=device": "Fail if a variant has weaker evidence than this. From the weakest: "
    "compiled (the default), interpreted, emulated, device.",
}
_BUILDING = {
    **_COMPILING,
    **_VERIFYING,
    "stale=error": "Fail if a tuning record is stale. The default is warn.",
    "-n 4": "Run this many steps at once. The default uses all cores. It comes before any task, "
    "as in `kernmill -n 4 build`.",
    "-a": "Run every step, even if its result is cached. It comes before any task.",
}
_SHAPE = {"shape=m:64,n:96": "Use these sizes, scalars and options, and not the config's shapes."}
_PACKAGING = _TARGETS | {
    "name=, version=": "The package's name and version. The defaults are in pyproject.toml.",
    "bundle=PATH": "Package this bundle, such as a merged one, and not the project's.",
}
_VARIANTS = "[:KERNEL[/VARIANT]]"

TOPICS = {
    "init": Topic(" [DIR]", "start a project", "init my-kernels --github"),
    "add": Topic(
        " [NAME...]",
        "copy kernels of the standard library into this project, or list them",
        "add matmul softmax",
    ),
    "capture": Topic(
        " [SETTING...] -- COMMAND...",
        "run a program, and write a config and samples for each Triton kernel that it launches",
        "capture -- python train.py --steps 2",
        {
            "targets=sm_80,sm_90": "The GPUs to build for. The default is the one that the program "
            "ran on, or sm_90 under TRITON_INTERPRET=1.",
            "sample=128M": "The most memory that one sample keeps. Of a larger launch it keeps "
            "the shapes and the small tensors.",
            "size=2G": "The limit of captures/. With size=0, no data is kept.",
        },
    ),
    "build": Topic(
        "",
        "compile and verify what has changed, and write the bundle (the default)",
        "build targets=host require=device",
        _BUILDING,
    ),
    "config": Topic("[:KERNEL]", "check each kernel's config", "config:matmul"),
    "expand": Topic(
        "[:KERNEL]", "write each kernel's list of variants", "expand:matmul targets=sm_90", _TARGETS
    ),
    "render": Topic(_VARIANTS, "write each variant's source", "render:matmul", _TARGETS),
    "compile": Topic(_VARIANTS, "compile each variant", "'compile:matmul/tiled-*'", _COMPILING),
    "verify": Topic(
        _VARIANTS,
        "compare each variant with the reference",
        "verify:softmax cases=full",
        _COMPILING | _VERIFYING,
    ),
    "bundle": Topic(
        "", "gather the verified variants into generated/bundle", "bundle stale=error", _BUILDING
    ),
    "tune": Topic(
        "[:KERNEL]",
        "time the variants on this machine, and record the fastest for each shape",
        "tune:matmul shape=m:512,n:512,k:512 budget=10m",
        {
            **_SHAPE,
            "budget=10m": "The time for each kernel on each device, in s, m or h.",
            "search=all|beam": "Time every variant, or search among them. The default, auto, "
            "searches only where there are many.",
            "force=true": "Time everything again, and retry recorded failures.",
            **_TARGETS,
            **_CASES,
        },
    ),
    "pack": Topic(
        " [KERNEL...]",
        "write generated/kit.pyz, which verifies and tunes on another machine",
        "pack matmul targets=sm_90",
        _SHAPE | _TARGETS | _CASES,
    ),
    "bench": Topic(
        "[:KERNEL]",
        "build, and time the shipped kernels beside their peers",
        "bench:matmul baseline=saved.json slower=5%",
        {
            **_SHAPE,
            "baseline=FILE": "Compare with this copy of an earlier generated/bench.json.",
            "slower=25%": "The slowdown against the baseline that passes. The default is 10%.",
            **_TARGETS,
        },
    ),
    "show": Topic(
        " KERNEL[/VARIANT]",
        "print a variant's code and its registers, or list a kernel's variants",
        "show 'softmax/passes-bf16*sm_90' as=ptx",
        {
            "as=source|ops|ptx|asm": "Print the rendered source (the default), a formula's "
            "micro-operations, NVIDIA's PTX, or the assembly.",
            **_TARGETS,
        },
    ),
    "replay": Topic(
        " KERNEL/VARIANT",
        "run a variant's verification in the foreground, as for a debugger",
        "replay scale/loop-f32-unroll4 case=3 under=gdb",
        {
            "case=3": "Run only this case. The default is all of them.",
            "under=gdb|asan|sanitizer": "Run in gdb, with AddressSanitizer, or under NVIDIA's "
            "compute-sanitizer.",
            **_TARGETS,
            **_CASES,
        },
    ),
    "report": Topic("", "build, and write generated/report.html", "bench report", _TARGETS),
    "wheel": Topic(
        "",
        "build, and write a wheel that needs only NumPy to generated/dist",
        "wheel name=my_kernels version=1.2.0",
        _PACKAGING,
    ),
    "clib": Topic(
        "",
        "build, and write a C library with its header to generated/clib",
        "clib name=my_kernels",
        _PACKAGING,
    ),
    "merge": Topic(
        " BUNDLE... -o OUT",
        "make one bundle of several, such as those of a CPU job and a GPU job",
        "merge cpu/bundle gpu/bundle -o kernels.zip",
    ),
    "list": Topic(
        " [TASK...]",
        "list the tasks",
        "list --all --status",
        {
            "--all": "Also list the tasks of each kernel and variant.",
            "--status": "Mark each task as up to date (U), or as one that will run (R).",
        },
    ),
    "info": Topic(" TASK", "say why a task will run", "info compile", _TARGETS),
    "clean": Topic(
        " [TASK...]",
        "remove the build's output, which the next build restores from the cache",
        "clean --dry-run",
        {
            "--dry-run": "Only print what would be removed.",
            "--forget": "Also drop the tasks' cached results.",
        },
    ),
    "forget": Topic(
        " [TASK...]",
        "drop tasks' cached results, so that they really run again",
        "forget verify:matmul",
        {"--all": "Forget every task.", **_TARGETS, **_CASES},
    ),
    "doctor": Topic(
        "",
        "say what this machine can build and run, and how to get the rest",
        "doctor targets=sm_90",
        _COMPILING,
    ),
    "schema": Topic("", "print the JSON Schema of configs", "schema > kernmill.schema.json"),
    "gc": Topic(
        "",
        "trim the cache that all your projects share",
        "gc size=5G age=30d",
        {
            "size=500M": "Remove the least recently used results down to this size. The default "
            "is 10 GiB.",
            "age=30d": "Remove what no build has looked up for so long, in s, m, h, d or w.",
        },
    ),
    "help": Topic(
        " [NAME]", "print the help of a command or task, or list doit's own commands", "help tune"
    ),
}


def plugin_command(name: str) -> PluginCommand:
    command: PluginCommand = load_entry_point(COMMANDS, name, "command")
    return command


def _topic(name: str) -> Topic:
    return TOPICS[name] if name in TOPICS else plugin_command(name).topic


def _summary(name: str) -> str:
    try:
        return _topic(name).summary
    except BuildError as error:  # one broken package must not hide the other commands
        return str(error)


def find_topic(word: str) -> str | None:
    """The topic of a command or of a task, such as `tune` for tune:matmul."""
    name = word.partition(":")[0]
    return name if name in TOPICS else None


def _table(rows: Mapping[str, str]) -> str:
    width = max(map(len, rows)) + 4
    return "\n".join(
        textwrap.fill(
            text, _WIDTH, initial_indent=f"  {key}".ljust(width), subsequent_indent=" " * width
        )
        for key, text in rows.items()
    )


def _example(name: str) -> str:
    return f"example:\n  kernmill {_topic(name).example}"


def describe(name: str) -> str:
    topic = TOPICS[name]
    usage = f"usage: kernmill {name}{topic.arguments}"
    if not topic.settings:
        return "\n\n".join((topic.summary, usage, _example(name)))
    settings = f"settings:\n{_table(topic.settings)}"
    usage += "" if "SETTING" in usage else " [SETTING...]"
    return "\n\n".join((topic.summary, usage, settings, _example(name)))


def argument_parser(name: str) -> argparse.ArgumentParser:
    """For a command that takes flags. Its `--help` has the topic's summary and example."""
    return argparse.ArgumentParser(
        f"kernmill {name}",
        description=_topic(name).summary,
        epilog=_example(name),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=name in ("init", "merge"),  # a plugin may copy another tool's flags
    )


def overview() -> str:
    commands = _table({name: _summary(name) for name in (*TOPICS, *entry_point_names(COMMANDS))})
    return (
        "kernmill builds compute kernels ahead of time.\n\n"
        f"usage: kernmill [COMMAND or TASK...] [SETTING=VALUE...]\n\n{commands}\n\n"
        "`kernmill NAME --help` prints the settings of each, and an example."
    )
