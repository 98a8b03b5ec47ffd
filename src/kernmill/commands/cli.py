"""The `kernmill` command. It runs COMMANDS itself, and hands everything else to doit.

Each command imports its code when it runs, so that a no-op build loads none of it.
"""

import functools
import itertools
import os
import re
import sys
from collections.abc import Callable, Sequence

from .. import __version__
from ..cache import entry_points
from ..errors import BuildError, describe_os_error
from ..util.text import escape_unencodable


def _find_project() -> str | None:
    folder = os.getcwd()
    while not os.path.isfile(os.path.join(folder, "dodo.py")):
        if folder == os.path.dirname(folder):
            return None
        folder = os.path.dirname(folder)
    return folder


def require_project() -> str:
    root = _find_project()
    if root is None:
        raise BuildError("no dodo.py here or above; start a project with `kernmill init DIR`")
    return root


def _init(arguments: Sequence[str]) -> None:
    from .help import argument_parser
    from .scaffold import init

    parser = argument_parser("init")
    parser.add_argument("folder", metavar="DIR", nargs="?", default=".", help="default: .")
    parser.add_argument("--empty", action="store_true", help="write no example kernel")
    parser.add_argument(
        "--github",
        action="store_true",
        help="also write a GitHub Actions workflow, or add one to an existing project",
    )
    options = parser.parse_args(arguments)
    print(init(options.folder, options.empty, options.github))


def _add(arguments: Sequence[str]) -> None:
    from .help import argument_parser
    from .scaffold import add, describe_library, library_kernels

    parser = argument_parser("add")
    parser.add_argument("names", metavar="NAME", nargs="*", help=", ".join(library_kernels()))
    names = parser.parse_args(arguments).names
    print(add(require_project(), names) if names else describe_library())


def _merge(arguments: Sequence[str]) -> None:
    from ..package.merge import merge_into
    from .help import argument_parser

    parser = argument_parser("merge")
    parser.add_argument("bundles", nargs="+", metavar="BUNDLE", help="a folder or an archive")
    parser.add_argument("-o", "--output", required=True, help="a folder, or a file ending in .zip")
    options = parser.parse_args(arguments)
    print(merge_into(options.output, options.bundles))


def _capture(arguments: Sequence[str]) -> int | None:
    if {"-h", "--help"} & set(itertools.takewhile(lambda word: word != "--", arguments)):
        from .help import describe

        print(describe("capture"))
        return None
    from .capture import run_capture

    return run_capture(_find_project(), arguments)


# The commands that parse their own flags, `--help` among them. Each may return an exit status.
COMMANDS: dict[str, Callable[[Sequence[str]], int | None]] = {
    "init": _init,
    "add": _add,
    "capture": _capture,
    "merge": _merge,
}


def _find_command(name: str) -> Callable[[Sequence[str]], int | None] | None:
    """One of COMMANDS, or else one that an installed package provides."""
    if name in COMMANDS or not re.fullmatch(r"\w[\w-]*", name):
        return COMMANDS.get(name)
    if name not in entry_points.cached_entry_point_names(entry_points.COMMANDS):
        return None
    from .help import TOPICS, plugin_command

    return None if name in TOPICS else functools.partial(plugin_command(name).run, name)


def _variables(words: Sequence[str]) -> dict[str, str]:
    return dict(word.partition("=")[::2] for word in words)


def _collect_garbage(arguments: Sequence[str]) -> None:
    """The cache belongs to no project, so `gc` also works outside one."""
    from ..cache.gc import collect
    from ..model.project import cache_folder

    variables = _variables(arguments)
    if unknown := variables.keys() - {"size", "age"}:
        raise BuildError(f"gc takes size= and age=, not {', '.join(sorted(unknown))}")
    print(collect(cache_folder(), variables.get("size"), variables.get("age")))


def _doctor(arguments: Sequence[str]) -> None:
    """Bypasses doit, so that it needs no project, and no dodo.py that works."""
    from .doctor import doctor

    os.chdir(_find_project() or ".")
    doctor(_variables(arguments).get)


def _run_doit(words: list[str], needs_project: bool = True) -> int:
    from ..tasks import run_doit

    if not any(word.startswith(("-f", "--file")) for word in words):
        os.chdir(require_project() if needs_project else _find_project() or ".")
    return run_doit(words)


def _help(name: str | None) -> int | None:
    from .help import describe, find_topic, overview

    if name is None:
        print(overview())
    elif command := _find_command(name):
        return command(["--help"])
    elif topic := find_topic(name):
        print(describe(topic))
    else:  # one of doit's own commands, or a user's task
        return _run_doit(["help", name], needs_project=False)
    return None


def _asks_for_help(words: Sequence[str]) -> bool:
    """A user's task may have an option -h of its own, so that counts only after kernmill's."""
    if "-h" not in words[:2]:
        return "--help" in words
    from .help import find_topic

    return words[0] == "-h" or find_topic(words[0]) is not None


def _dispatch(words: list[str]) -> int | None:
    match words:
        case ["--version", *_]:
            print(f"kernmill {__version__}")
        case [name, *arguments] if command := _find_command(name):
            return command(arguments)
        case _ if _asks_for_help(words):
            return _help(next((w for w in words if w[:1] != "-" and "=" not in w), None))
        case ["help", name] if _find_command(name) or _find_project() is None:
            return _help(name)
        case ["help", *_]:
            return _run_doit(words, needs_project=False)
        case ["schema"]:
            from .scaffold import schema

            print(schema(), end="")
        case ["doctor", *variables] if all("=" in word for word in variables):
            _doctor(variables)
        case ["gc", *variables] if _find_project() is None:
            _collect_garbage(variables)
        case _:
            return _run_doit(words)
    return None


def main(arguments: Sequence[str] | None = None) -> int:
    escape_unencodable(sys.stdout)
    try:
        return _dispatch(list(sys.argv[1:] if arguments is None else arguments)) or 0
    except KeyboardInterrupt:
        print("kernmill: interrupted; finished work is kept", file=sys.stderr)
        return 130
    except BuildError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # as under `| head`
        os._exit(141)
    except OSError as error:
        print(f"error: {describe_os_error(error)}", file=sys.stderr)
        return 2
