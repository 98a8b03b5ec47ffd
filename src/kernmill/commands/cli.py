"""The `kernmill` command: a few of its own, and for all else doit with kernmill's loader."""

import os
import sys
from collections.abc import Sequence

from .. import __version__
from ..errors import BuildError, describe_os_error
from ..util.text import escape_unencodable

_USAGE = """\
kernmill builds compute kernels ahead of time.

  kernmill init DIR [--empty]   start a project, with one small kernel or with none
  kernmill init DIR --github    also write a GitHub Actions workflow, or add one to a project
  kernmill add NAME...          copy kernels of the standard library into this project
  kernmill [TASK...] [VAR=...]  build, as doit does; with no task, everything up to the bundle
  kernmill list [--all]         list the tasks
  kernmill info TASK            say why a task will run
  kernmill clean                remove the build's output
  kernmill forget [TASK...]     make tasks really run again, whatever the store holds
  kernmill replay K/V case=N    run one case of a verification alone; under=gdb, asan, sanitizer
  kernmill show K/V [as=asm]    print a variant's source, ops, ptx or asm, and its registers
  kernmill tune[:K]             time the variants here, and record the fastest for each shape
  kernmill pack [K...]          write a kit, which verifies and tunes on another machine
  kernmill bench[:K]            time what ships beside its peers; baseline=FILE slower=10%
  kernmill report               build, and write generated/report.html
  kernmill wheel                build, and write a wheel that needs NumPy alone to generated/dist
  kernmill clib                 build, and write a C library with its header to generated/clib
  kernmill merge A B -o OUT     make one bundle of several; OUT may end in .zip
  kernmill misa FILE [-d DIR]   build one of MISA's configs into a folder; -s, -output, --help
  kernmill conv -n 8 -c 64 ...  check generated convolutions, with MIOpenDriver's command line;
                                also convfp16, convbfp16 and convint8
  kernmill doctor               say what this machine can build and run, and how to get the rest
  kernmill schema               print the JSON Schema of configs
  kernmill gc [size=] [age=]    trim the store
  kernmill help                 doit's own commands and options

Variables: targets=host,sm_90  require=device  cases=full  compile_timeout=300  stale=error
For tune:  shape=m:64,n:96  budget=10m  search=all|beam  force=true
"""
_DRIVERS = ("conv", "convfp16", "convbfp16", "convint8")


def _find_project() -> str | None:
    folder = os.getcwd()
    while not os.path.isfile(os.path.join(folder, "dodo.py")):
        if folder == os.path.dirname(folder):
            return None
        folder = os.path.dirname(folder)
    return folder


def _require_project() -> str:
    root = _find_project()
    if root is None:
        raise BuildError("no dodo.py here or above; start a project with `kernmill init DIR`")
    return root


def _scaffold(arguments: Sequence[str]) -> None:
    import argparse

    from . import scaffold

    parser = argparse.ArgumentParser(prog="kernmill")
    commands = parser.add_subparsers(dest="command")
    init = commands.add_parser("init", description="Start a project.")
    init.add_argument("folder", metavar="DIR", nargs="?", default=".")
    init.add_argument("--empty", action="store_true", help="write no kernel")
    init.add_argument("--github", action="store_true", help="write a GitHub Actions workflow")
    add = commands.add_parser("add", description="Copy kernels of the standard library.")
    add.add_argument("names", metavar="NAME", nargs="+", help=", ".join(scaffold.library_kernels()))
    options = parser.parse_args(arguments)
    if options.command == "init":
        print(scaffold.init(options.folder, options.empty, options.github))
    else:
        print(scaffold.add(_require_project(), options.names))


def _collect_garbage(arguments: Sequence[str]) -> None:
    """The store belongs to no project, so `gc` also works outside one."""
    from ..cache.gc import collect
    from ..model.project import cache_folder

    variables = dict(word.partition("=")[::2] for word in arguments)
    if unknown := variables.keys() - {"size", "age"}:
        raise BuildError(f"gc takes size= and age=, not {', '.join(sorted(unknown))}")
    print(collect(cache_folder(), variables.get("size"), variables.get("age")))


def _consult_doctor(arguments: Sequence[str]) -> None:
    """Not through doit, so that it needs no project, and no dodo.py that works."""
    from .doctor import doctor

    os.chdir(_find_project() or ".")
    variables = dict(word.partition("=")[::2] for word in arguments)
    doctor(os.getcwd(), variables.get, lambda text: print(text, flush=True))


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    escape_unencodable(sys.stdout)
    try:
        match words:
            case ["-h" | "--help", *_]:
                print(_USAGE, end="")
            case ["--version", *_]:
                print(f"kernmill {__version__}")
            case ["init" | "add", *_]:
                _scaffold(words)
            case ["merge", *rest]:
                from ..package.merge import run_merge

                run_merge(rest)
            case ["misa", *rest]:
                from ..misa.commands.export import export

                return export(rest)
            case [command, *rest] if command in _DRIVERS:
                from ..misa.commands.driver import run_driver

                return run_driver(command, rest, _require_project)
            case ["schema"]:
                from .scaffold import schema

                print(schema(), end="")
            case ["doctor", *variables] if all("=" in word for word in variables):
                _consult_doctor(variables)
            case ["gc", *variables] if _find_project() is None:
                _collect_garbage(variables)
            case _:
                from ..tasks import run_doit

                if not any(word.startswith(("-f", "--file")) for word in words):
                    os.chdir(_require_project())
                return run_doit(words)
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
    return 0
