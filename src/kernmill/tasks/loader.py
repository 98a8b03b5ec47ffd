"""The doit loader: makes tasks for the kernels that need them, and sees a command through."""

import contextlib
import functools
import gc
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from doit import Globals, get_var
from doit.cmd_base import DodoTaskLoader
from doit.cmd_clean import Clean
from doit.cmd_forget import Forget
from doit.cmd_info import Info
from doit.cmd_list import List
from doit.cmd_run import Run
from doit.exceptions import InvalidCommand
from doit.task import Task

from ..builder.build import Build
from ..builder.lock import lock_project
from ..builder.step import BUNDLE_STEP, STAGES
from ..config.discovery import find_configs
from ..config.settings import read_settings
from ..errors import BuildError, describe_os_error
from ..model.project import BENCH_RESULTS, CLIB, CONFIGS, DIST, GENERATED, KIT, REPORT_PAGE
from ..util.machine import at_once
from .commands import Commands, consult_doctor
from .freshness import Freshness, format_reasons
from .gate import install_gate
from .graph import make_tasks
from .names import BENCH, C_LIBRARY, DOCTOR, GC, PACK, REPLAY, REPORT, WHEEL
from .selection import TaskSelection, expand_patterns
from .terminal import Terminal, complain, warn

if TYPE_CHECKING:
    from .generators import Generators

_MARKER = "task_kernmill"
_COMMANDS_THAT_WRITE = ("clean", "forget", "ignore", "reset-dep")
_WRITTEN = {BENCH: BENCH_RESULTS, REPORT: REPORT_PAGE, PACK: KIT, WHEEL: DIST, C_LIBRARY: CLIB}
# Only warned of, since a variable may belong to a user's task.
_MISSPELLINGS = {"target": "targets", "requires": "require", "case": "cases", "shapes": "shape"}


def _targets_of(tasks: Iterable[Task]) -> list[str]:
    return [os.path.relpath(target) for task in tasks for target in task.targets]


def _make_safe_for_threads(task: Task, turn: contextlib.AbstractContextManager[Any]) -> None:
    """A user's task did not ask for threads. Among them doit would mix up the tasks' captured
    output, and run each teardown once in every thread."""
    execute, teardown, main = task.execute, task.execute_teardown, threading.main_thread()

    def execute_in_turn(stream: Any) -> Any:
        with turn:
            return execute(stream)

    task.execute = execute_in_turn
    task.execute_teardown = lambda s: teardown(s) if threading.current_thread() is main else None


@contextlib.contextmanager
def _without_traceback() -> Iterator[None]:
    try:
        yield
    except BuildError as error:
        raise InvalidCommand(str(error)) from None
    except BrokenPipeError:  # as under `| head`
        os._exit(141)
    except OSError as error:
        raise InvalidCommand(f"cannot write {describe_os_error(error)}") from None


def _quiet_interrupt(kind: type[BaseException], error: BaseException, trace: Any) -> None:
    if issubclass(kind, KeyboardInterrupt):
        warn("interrupted; finished work is kept")
    else:
        sys.__excepthook__(kind, error, trace)


class Loader(DodoTaskLoader):  # type: ignore[misc]
    def setup(self, opt_values: Mapping[str, Any]) -> None:
        self._started = time.monotonic()
        self._options = opt_values
        sys.excepthook = _quiet_interrupt
        gc.freeze()  # or each collection, and the exit, would go through all that was imported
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
            cmd._execute = _without_traceback()(consult_doctor)
            return []
        with contextlib.ExitStack() as cleanups, _without_traceback():
            tasks = self._load(cmd, pos_args, cleanups)
            if hasattr(cmd, "_execute"):
                cmd._execute = self._supervised(cmd, cleanups.pop_all())
            return tasks

    def _load(self, cmd: Any, pos_args: list[str], cleanups: contextlib.ExitStack) -> list[Task]:
        words = list(pos_args if isinstance(cmd, List | Info) else cmd.sel_tasks or [BUNDLE_STEP])
        self._is_replay = words[:1] == [REPLAY]
        build = self._build = self._open_build(cmd, words, cleanups)
        cmd.dep_manager = Globals.dep_manager = Freshness(build, type(cmd.dep_manager.checker))
        is_serial = self._options.get("num_process") == at_once()
        self._user_task_lock = threading.Lock() if is_serial else contextlib.nullcontext()
        user_tasks: list[Task] = super().load_tasks(cmd, pos_args)
        self._prepare_user_tasks(user_tasks)
        loading = cleanups.enter_context(contextlib.ExitStack())
        selection = self._selection = self._select(cmd, words, user_tasks, cleanups, loading)
        for errand, path in _WRITTEN.items():
            if errand not in selection.errands:
                build.owned.disown(path)
        build.will_bundle = selection.will_bundle
        self._load_kernels(cmd, selection, words)
        loading.close()
        errands = self._errands = Commands(build, selection, bool(self._options.get("always")))
        tasks = make_tasks(build, errands.before_bundle) + errands.tasks() + user_tasks
        if isinstance(cmd, Run) and selection.may_measure:
            install_gate(cmd.dep_manager)
        selection.mend_dependencies(tasks)
        self._aim(cmd, pos_args, selection.resolve(tasks), tasks)
        return tasks

    def _open_build(self, cmd: Any, words: list[str], cleanups: contextlib.ExitStack) -> Build:
        root, is_run = os.getcwd(), isinstance(cmd, Run)
        is_writable = words != [GC] and (is_run or cmd.name in _COMMANDS_THAT_WRITE)
        if is_writable:
            cleanups.callback(lock_project(root, warn))
            if is_run or isinstance(cmd, Forget):
                os.makedirs(GENERATED, exist_ok=True)
        for misspelt, setting in _MISSPELLINGS.items():
            if get_var(misspelt) is not None and not self._is_replay:
                warn(f"{misspelt}= means nothing to kernmill; its setting is {setting}=")
        build = Build(root, read_settings(root, get_var), warn, is_writable)
        cleanups.callback(build.close)
        return build

    def _prepare_user_tasks(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            if task.name in (*STAGES, BUNDLE_STEP, DOCTOR, GC, REPLAY):
                raise BuildError(f"dodo.py: rename task_{task.name}; kernmill has such a task")
            _make_safe_for_threads(task, self._user_task_lock)

    def _offer_targets(
        self, generators: "Generators", words: Sequence[str], user_tasks: Sequence[Task]
    ) -> TaskSelection:
        """Tells the generators of these tasks, and the build of the configs that they write."""
        self._build.set_configs(find_configs(self._build.root, _targets_of(user_tasks)))
        selection = TaskSelection(words, user_tasks, self._build, True)
        late = [task for task in user_tasks if selection.needs_kernmill(task)]
        early = [task for task in user_tasks if task not in late and selection.is_complete(task)]
        generators.set_tasks(early, late)
        return selection

    def _create_delayed_tasks(
        self, generators: "Generators", words: Sequence[str], user_tasks: list[Task]
    ) -> TaskSelection:
        """Adds the selected tasks of `create_after` to `user_tasks`. doit would create them during
        the run, after kernels have read their targets."""
        from .generators import with_created_tasks

        selection = self._offer_targets(generators, words, user_tasks)
        while placeholder := selection.next_to_create():
            with generators.with_options(selection.options):
                if not all(map(generators.run_once, placeholder.task_dep)):
                    raise BuildError(
                        f"the task {placeholder.loader.task_dep} has failed, so the task "
                        f"{placeholder.name} cannot be created"
                    )
            known = {id(task) for task in user_tasks}
            user_tasks[:] = with_created_tasks(user_tasks, placeholder)
            self._prepare_user_tasks(task for task in user_tasks if id(task) not in known)
            selection = self._offer_targets(generators, words, user_tasks)
        return selection

    def _select(
        self,
        cmd: Any,
        words: Sequence[str],
        user_tasks: list[Task],
        cleanups: contextlib.ExitStack,
        loading: contextlib.ExitStack,
    ) -> TaskSelection:
        """From here on, a user's task runs as soon as the build looks at one of its targets."""
        build, options, is_run = self._build, self._options, isinstance(cmd, Run)
        may_generate = any(task.targets or task.loader for task in user_tasks)
        if not may_generate or not is_run or options.get("single"):
            return TaskSelection(words, user_tasks, build, is_run)
        from .generators import Generators

        is_plain = options["reporter"] is Terminal and not isinstance(options["outfile"], str)
        output = options["outfile"] if is_plain else sys.stderr
        generators = Generators(cmd.dep_manager, options, output, warn)
        cleanups.callback(generators.tear_down)
        selection = self._create_delayed_tasks(generators, words, user_tasks)
        loading.enter_context(generators.with_options(selection.options))
        build.stamps.generated = generators
        targets = _targets_of(user_tasks)
        if CONFIGS in targets and selection.has_kernmills_tasks:  # which kernels exist is open
            generators.update([CONFIGS])
            build.set_configs(find_configs(build.root, targets))
            return TaskSelection(words, user_tasks, build, is_run)
        return selection

    def _aim(self, cmd: Any, pos_args: list[str], words: list[str], tasks: list[Task]) -> None:
        """Hands the selection back to the command, in the form that it understands."""
        if isinstance(cmd, Forget | Info | List):
            words = expand_patterns(words, tasks)
        if isinstance(cmd, Forget) and not cmd.sel_tasks:
            words = [task.name for task in tasks]
        if isinstance(cmd, Forget) or self._options.get("cleanforget"):
            cmd.dep_manager.listen_to_forget(tasks)
        if isinstance(cmd, Info):
            stock = cmd.get_reasons
            cmd.get_reasons = lambda reasons: format_reasons(reasons) or stock(reasons)
        if pos_args:
            pos_args[:] = words
        cmd.sel_tasks = words

    def _load_kernels(self, cmd: Any, selection: TaskSelection, words: Sequence[str]) -> None:
        build, options = self._build, self._options
        build.only_lists_variants = selection.only_lists_variants
        if isinstance(cmd, Run):
            if options.get("always"):
                build.load(selection.kernels, force=True)
            if selection.is_whole:
                build.inspect_stamps()
                build.load(build.stale())
                build.check_targets()
        elif isinstance(cmd, Forget) or options.get("cleanforget"):
            build.load(build.kernels if options.get("forget_all") else selection.kernels)
        elif isinstance(cmd, Clean):
            if {"render", "compile"} & set(words):
                build.load(build.kernels)
        elif isinstance(cmd, Info) and selection.is_whole:
            build.load(build.stale())
        elif isinstance(cmd, List) and (options["subtasks"] or options["status"]):
            build.load(build.kernels)
            for kernel in build.loaded.values():
                if kernel.error:
                    warn(str(kernel.error))
        build.load(selection.must_exist())

    def _supervised(self, cmd: Any, cleanups: contextlib.ExitStack) -> Callable[..., int]:
        """Wraps the command's work, since doit has no hook that runs however a command ends."""
        execute = cmd._execute

        @functools.wraps(execute)
        def supervised(**options: Any) -> int:
            with _without_traceback(), cleanups:
                if isinstance(cmd, Run) and "par_type" in options:
                    return self._run(execute, options)
                status = execute(**options)
                cmd.dep_manager.close()
                return status or 0

        return supervised

    def _run(self, execute: Callable[..., int], options: dict[str, Any]) -> int:
        build, selection = self._build, self._selection
        options["par_type"] = "thread"  # the steps share state; their real work is in processes
        if self._is_replay:  # in the main thread, where Ctrl-C can be left to a debugger
            options["num_process"] = 0
        terminal = None
        if options["reporter"] is Terminal and not isinstance(options["outfile"], str):
            verbosity = {"failure_verbosity": options["failure_verbosity"]}
            terminal = options["reporter"] = Terminal(options["outfile"], verbosity)
        status = execute(**options)
        has_kernels = selection.is_whole or bool(selection.kernels)
        try:
            if has_kernels:
                build.write_report()
        except OSError as error:
            complain(f"cannot write {describe_os_error(error)}")
            status = status or 1
        for name, message in self._errands.finish(has_failed=bool(status)).items():
            status = status or 1
            if terminal:
                terminal.errors[name] = message
            else:
                complain(f"{name}: {message}")
        if terminal:
            tally = build.tally(selection.kernels)
            terminal.show_failures(tally.failures)
            if has_kernels:
                terminal.summarize(tally, build.bundle.did_work, time.monotonic() - self._started)
        return min(status, 1) if terminal and terminal.errors else status
