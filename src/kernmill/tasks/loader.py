"""The doit loader: makes the tasks that a command needs, and cleans up after the command."""

import contextlib
import gc
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from doit import get_var
from doit.cmd_base import DodoTaskLoader
from doit.cmd_clean import Clean
from doit.cmd_forget import Forget
from doit.cmd_help import Help
from doit.cmd_info import Info
from doit.cmd_list import List
from doit.cmd_run import Run
from doit.exceptions import InvalidCommand
from doit.task import Task

from ..builder.build import Build
from ..builder.lock import locked_project
from ..builder.step import BUNDLE_STEP, attempt, describe_error
from ..config.settings import read_settings
from ..errors import BuildError
from ..model.project import GENERATED
from ..util.machine import at_once, collect_garbage_rarely
from .commands import Commands, run_doctor
from .doit_patches import Freshness, set_selection, wrap_command
from .graph import OwnTask, StepTask, step_tasks
from .names import DOCTOR, GC, OUTPUTS, REPLAY
from .selection import TaskSelection, expand_patterns
from .terminal import Terminal, print_error, warn

_MARKER = "task_kernmill"
_COMMANDS_THAT_WRITE = ("clean", "forget", "ignore", "reset-dep")
# These give only a warning, since the variable may be meant for a user's task.
_MISSPELLINGS = {"target": "targets", "requires": "require", "case": "cases", "shapes": "shape"}


@contextlib.contextmanager
def _without_traceback() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # as under `| head`
        os._exit(141)
    except (BuildError, OSError) as error:
        raise InvalidCommand(describe_error(error)) from None


def _quiet_interrupt(kind: type[BaseException], error: BaseException, trace: Any) -> None:
    if issubclass(kind, KeyboardInterrupt):
        warn("interrupted; finished work is kept")
    else:
        sys.__excepthook__(kind, error, trace)


def _instead_of_tasks(cmd: Any, work: Callable[[], None]) -> list[Task]:
    def wrapper(execute: Callable[[], int]) -> int:
        with _without_traceback():
            work()
        return 0

    wrap_command(cmd, wrapper)
    return []


def _help_task(name: str, user_tasks: Sequence[Task]) -> Task | None:
    """A task whose `doc` is the whole help of kernmill's task of this name, if there is one."""
    from ..commands.help import describe, find_topic

    if not (topic := find_topic(name)) or any(task.name == topic for task in user_tasks):
        return None
    task = Task(name, None)
    task.doc = describe(topic)  # the constructor would keep only the first line
    return task


def _add_summaries(tasks: Sequence[Task]) -> None:
    from ..commands.help import TOPICS

    for task in tasks:
        if isinstance(task, OwnTask) and task.name in TOPICS:
            task.doc = TOPICS[task.name].summary


class Loader(DodoTaskLoader):  # type: ignore[misc]
    def setup(self, opt_values: dict[str, Any]) -> None:
        self._started = time.monotonic()
        self._options = opt_values  # doit reads them only after `load_tasks`
        sys.excepthook = _quiet_interrupt
        gc.freeze()  # otherwise each collection, and the exit, would scan all that was imported
        collect_garbage_rarely()
        super().setup(opt_values)
        self._is_wanted = self.namespace.pop(_MARKER, None) is not None

    def load_doit_config(self) -> dict[str, Any]:
        own: dict[str, Any] = super().load_doit_config()
        if not self._is_wanted:
            return own
        defaults = {"num_process": at_once(), "continue": True, "reporter": Terminal}
        chosen = {*self.config.get("GLOBAL", ()), *self.config.get("run", ())}
        defaults = {key: value for key, value in defaults.items() if key not in chosen}
        # doit opens a database before it asks for tasks. This one has no file, and is replaced.
        return defaults | own | {"backend": "json", "dep_file": ""}

    def load_tasks(self, cmd: Any, pos_args: list[str]) -> list[Task]:
        if not self._is_wanted:
            return list(super().load_tasks(cmd, pos_args))
        if isinstance(cmd, Run) and pos_args == [DOCTOR]:
            # It must work in a project that cannot be opened, or that a build has locked.
            return _instead_of_tasks(cmd, run_doctor)
        if isinstance(cmd, Help) or (isinstance(cmd, Run) and pos_args[1:] == ["--help"]):
            user_tasks = list(super().load_tasks(cmd, pos_args))
            task = _help_task(pos_args[0], user_tasks)
            if isinstance(cmd, Help):
                return [task] if task else user_tasks
            if task:
                return _instead_of_tasks(cmd, lambda: print(task.doc))
        with contextlib.ExitStack() as cleanups, _without_traceback():
            self._load(cmd, pos_args, cleanups)
            self._cleanups = cleanups.pop_all()
            wrap_command(cmd, self._execute)
            return self._tasks

    def _load(self, cmd: Any, pos_args: list[str], cleanups: contextlib.ExitStack) -> None:
        self._cmd, options = cmd, self._options
        words = list(pos_args if isinstance(cmd, List | Info) else cmd.sel_tasks or [BUNDLE_STEP])
        build = self._build = self._open_build(words, cleanups)
        # Users' tasks run one at a time, unless the user has asked for threads with -n.
        is_serial = options.get("num_process") == at_once()
        turn = threading.Lock() if is_serial else contextlib.nullcontext()
        freshness = Freshness(cmd, options["check_file_uptodate"], build.is_writable, turn)
        self._set_run_options(words)
        user_tasks: list[Task] = super().load_tasks(cmd, pos_args)
        with contextlib.ExitStack() as loading:
            selection = self._selection = TaskSelection(words, user_tasks, build, cmd.execute_tasks)
            may_generate = any(task.targets or task.loader for task in user_tasks)
            if may_generate and isinstance(cmd, Run) and not options.get("single"):
                from .generators import Generators

                output = options["outfile"] if self._terminal else sys.stderr
                generators = Generators(build, freshness, options, output)
                cleanups.callback(generators.tear_down)
                selection = self._selection = generators.start(words, user_tasks, loading)
            self._load_kernels(words)
        for name in OUTPUTS.keys() & selection.replaced:
            build.owned.disown(OUTPUTS[name])
        self._commands = Commands(build, freshness.gate, selection, bool(options.get("always")))
        tasks = step_tasks(build, freshness.gate, self._commands.before_bundle)
        tasks = self._tasks = tasks + self._commands.tasks() + user_tasks
        selection.resolve_dependencies(tasks)
        words = selection.resolve(tasks)
        if isinstance(cmd, Forget) and not cmd.sel_tasks:
            words = [task.name for task in tasks]
        elif isinstance(cmd, Forget | Info | List):
            words = expand_patterns(words, tasks)
        if isinstance(cmd, Info | List):
            _add_summaries(tasks)
        set_selection(cmd, pos_args, words)

    def _open_build(self, words: list[str], cleanups: contextlib.ExitStack) -> Build:
        cmd, root = self._cmd, os.getcwd()
        is_writable = words != [GC] and (isinstance(cmd, Run) or cmd.name in _COMMANDS_THAT_WRITE)
        if is_writable:
            cleanups.enter_context(locked_project(root, warn))
            if isinstance(cmd, Run | Forget):
                os.makedirs(GENERATED, exist_ok=True)
        for misspelt, setting in _MISSPELLINGS.items():
            if get_var(misspelt) is not None and words[:1] != [REPLAY]:
                warn(f"{misspelt}= means nothing to kernmill; its setting is {setting}=")
        build = Build(root, read_settings(root, get_var), warn, is_writable)
        cleanups.callback(build.close)
        return build

    def _set_run_options(self, words: Sequence[str]) -> None:
        options, self._terminal = self._options, None
        if isinstance(self._cmd, Run) and "outfile" in options:  # `strace` is a Run without it
            options["par_type"] = "thread"  # the steps share state; their work is in processes
            if words[:1] == [REPLAY]:  # in the main thread, Ctrl-C can be left to a debugger
                options["num_process"] = 0
            if options["reporter"] is Terminal and not isinstance(options["outfile"], str):
                self._terminal = options["reporter"] = Terminal(options["outfile"], options)

    def _load_kernels(self, words: Sequence[str]) -> None:
        """Loads as few as the command allows, since that is what makes a no-op build fast."""
        cmd, build, options, selection = self._cmd, self._build, self._options, self._selection
        purpose: Any = "list" if selection.only_lists_variants else "bundle"
        if isinstance(cmd, Run):
            if options.get("always"):
                build.load(selection.kernels, purpose, force=True)
            if selection.is_whole:
                build.inspect_stamps()
                build.load(build.unstamped(), purpose)
                build.check_targets()
        elif isinstance(cmd, Forget) or options.get("cleanforget"):
            build.load(build.kernels if options.get("forget_all") else selection.kernels)
        elif isinstance(cmd, Clean):
            if {"render", "compile"} & set(words):
                build.load(build.kernels)
        elif isinstance(cmd, Info) and selection.is_whole:
            build.load(build.unstamped())
        elif isinstance(cmd, List) and (options["subtasks"] or options["status"]):
            for kernel in build.load(build.kernels):
                if kernel.error:
                    warn(str(kernel.error))
        build.load(selection.must_exist(), purpose)

    def _execute(self, execute: Callable[[], int]) -> int:
        cmd = self._cmd
        with _without_traceback(), self._cleanups:
            status = execute()
            cmd.dep_manager.close()
            if isinstance(cmd, Run):
                return self._finish_run(status)
            forgotten = filter(cmd.dep_manager.is_forgotten, self._tasks)
            steps = [task.step for task in forgotten if isinstance(task, StepTask) and task.step]
            if steps:
                self._build.forget(steps)
            return status

    def _write_report(self) -> None:
        if self._selection.is_whole:  # `tune` and `pack` unload the kernels that they change
            self._build.load(self._build.unstamped())
        self._build.write_report()

    def _finish_run(self, status: int) -> int:
        selection, terminal = self._selection, self._terminal
        has_kernels = selection.is_whole or bool(selection.kernels)
        if has_kernels and (error := attempt(self._write_report).error):
            print_error(error)
            status = status or 1
        errors = self._commands.finish(has_failed=bool(status))
        if not terminal:
            for name, message in errors.items():
                print_error(f"{name}: {message}")
            return status or int(bool(errors))
        terminal.errors |= errors
        summary = self._build.summary(selection.kernels)
        terminal.show_failures(summary)
        if has_kernels:
            terminal.show_summary(summary, time.monotonic() - self._started)
        return 1 if terminal.errors else status
