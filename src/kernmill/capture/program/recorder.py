"""Writes down each launch that is new to this process, and samples the first few of each kind."""

import contextlib
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import triton

from kernmill_runtime.serving.spelling import SpellingError, spell_constant

from ...cache.serialization import dumps
from ...samples.sample import Sample, Scalar
from ...samples.storage import CAPTURES, STAGING
from ...util.files import digest, write_atomically
from ..observations import (
    COMPILED,
    NOTE,
    OBSERVATION,
    SAMPLE,
    Note,
    Observation,
    RunSettings,
    Values,
    locked,
)
from . import interpreter
from .calls import Call, Tuning, current, is_tensor
from .extraction import ExtractionError
from .functions import CapturedFunction
from .memory import NoSampleError, Snapshot, hidden_from_torch, is_graph_capturing
from .repeats import LaunchFilter
from .sampling import SampleSlots, SampleTaker, other_calls

T = TypeVar("T")


def _short(value: object) -> str:
    return digest(dumps(value))[:8]


def _key_of(tuning: Tuning | None) -> dict[str, str]:
    if tuning is None:
        return {}
    named, key = tuning.named(), {}
    for name in tuning.autotuner.keys:
        if name in named and not is_tensor(named[name]):
            with contextlib.suppress(SpellingError):  # the samples then share the rest of the key
                key[name] = spell_constant(named[name])
    return key


class _Watched(NamedTuple):
    function: Any  # this and the next are kept, so that no other object gets their ids
    autotuner: Any
    captured: CapturedFunction | None  # None if it cannot be captured
    filter: LaunchFilter


@dataclass
class _Pending:
    """What is known of a launch before it runs. It is written only if the launch succeeds."""

    captured: CapturedFunction
    is_settled: bool = True  # False if the same arguments may get a sample later
    is_full: bool = False  # True if no shapes would
    events: tuple[str, ...] = ()
    observation: Observation | None = None
    taker: SampleTaker | None = None
    key: Values = field(default_factory=dict)


class Recorder:
    def __init__(self, settings: RunSettings) -> None:
        self._settings = settings
        self._functions: dict[tuple[int, int], _Watched] = {}
        self._observed: set[str] = set()
        self._slots = SampleSlots(settings)
        self._written: set[str] = set()
        self._compiled: dict[int, object] = {}
        self._lock = threading.RLock()
        os.register_at_fork(after_in_child=lambda: setattr(self, "_lock", threading.RLock()))

    def _write(self, suffix: str, content: bytes) -> None:
        root, name = self._settings.root, digest(content)[:16] + suffix
        if name not in self._written:
            self._written.add(name)
            try:
                path = os.path.join(root, self._settings.folder, name)
                write_atomically(path, content, os.path.join(root, STAGING))
            except OSError as error:
                print(f"kernmill capture: a launch is lost: {error}", file=sys.stderr)

    def note(self, function: str, text: str) -> None:
        self._write(NOTE, dumps(Note(function, text)))

    def count_compiled(self, kernel: Any) -> None:
        """`kernel` is a function that torch.compile generated, or its launcher."""
        if id(kernel) in self._compiled:
            return
        self._compiled[id(kernel)] = kernel
        if getattr(kernel, "custom_kernel", False):
            self.note(kernel.fn.__name__, "its launches from torch.compile's code are not captured")
        else:
            python = getattr(kernel.fn, "fn", kernel.fn)  # None if it has come from a worker
            file = getattr(kernel, "filename", None) or getattr(python, "__module__", "")
            self._write(COMPILED, dumps([os.path.basename(file), kernel.fn.__name__]))

    @contextlib.contextmanager
    def _noting_errors(self, function: Any) -> Iterator[None]:
        """Nothing that goes wrong in capturing may end the program."""
        name = function.__name__
        try:
            with hidden_from_torch():
                yield
        except ExtractionError as error:
            self.note(name, f"not captured: a build cannot import it, and {error}")
        except SpellingError as error:
            self.note(name, f"a launch was not captured: {error}")
        except NoSampleError as error:
            self.note(name, f"no sample, since {error}")
        except Exception as error:
            self.note(name, f"capturing a launch failed with {type(error).__name__}: {error}")

    def _watched(self, function: Any, autotuner: Any) -> _Watched:
        watched = self._functions.get(key := (id(function), id(autotuner)))
        # The JIT refuses a function whose globals have changed, and the interpreter runs it.
        may_change = not isinstance(function, triton.JITFunction)
        if watched and not (may_change and watched.captured and not watched.captured.is_unchanged):
            return watched
        captured = None
        with self._noting_errors(function):
            captured = CapturedFunction(self._settings, function, autotuner)
        self._functions[key] = _Watched(
            function, autotuner, captured, LaunchFilter(function, autotuner)
        )
        return self._functions[key]

    def record(self, call: Call, launch: Callable[[Call], T]) -> T:
        tuning = current.tuning
        tuning = tuning if tuning and tuning.function is call.function else None
        watched = self._watched(call.function, tuning and tuning.autotuner)
        try:
            is_new = not watched.filter.has_seen(summary := watched.filter.summary(call))
        except Exception:  # Triton says what is wrong with these arguments
            is_new = False
        if not is_new or watched.captured is None:
            return launch(call)
        pending = _Pending(watched.captured)
        with self._lock, self._noting_errors(call.function):
            self._prepare(pending, call, tuning)
        result = launch(call)
        with self._noting_errors(call.function):
            self._finish(pending)
        if pending.is_settled:
            watched.filter.remember(summary, pending.is_full)
        return result

    def _prepare(self, pending: _Pending, call: Call, tuning: Tuning | None) -> None:
        captured = pending.captured
        specialization, key = captured.spell(call), _key_of(tuning)
        prefix = f"{captured.description.id}-{_short(specialization)}-{_short(key)}-"
        configs = tuning.kept_configs() if tuning else []
        spelled = [captured.spell_config(each) for each in configs] or [{}]
        is_first = (event := _short([prefix, spelled])) not in self._observed
        was_sampled = is_first and self._slots.has_any(prefix)
        with self._noting_errors(call.function):
            pending.taker = self._start_sample(pending, call, prefix)
        # Heuristics can give the other configs new values while this one gets none.
        if not (is_first or pending.taker or (tuning and tuning.autotuner.fn is not call.function)):
            return
        launches = [(spelled[0], specialization)]
        if pending.taker:
            pending.taker.add_launch(call, *launches[0], ())
        snapshot = pending.taker.snapshot if pending.taker else None
        for config, other, changed in other_calls(tuning, configs[1:], snapshot) if tuning else ():
            launches.append((captured.spell_config(config), captured.spell(other)))
            if pending.taker:
                pending.taker.add_launch(other, *launches[-1], changed)
        if (whole := _short([prefix[:8], launches])) not in self._observed:
            pending.observation = Observation(
                captured.description, time.time_ns(), tuple(launches), was_sampled, captured.files
            )
        pending.events, pending.key = (event, whole), key

    def _start_sample(self, pending: _Pending, call: Call, prefix: str) -> SampleTaker | None:
        if self._slots.is_full(prefix):
            pending.is_full = True
            return None
        if is_graph_capturing() or not math.prod(call.grid_size()):
            pending.is_settled = False
            return None
        pending.is_full = True  # if what follows raises
        if pending.captured.description.target is None and (name := interpreter.missing_package()):
            raise NoSampleError(f"the program's Python lacks {name}, which the interpreter needs")
        snapshot = Snapshot(call.passed(), self._settings.sample_bytes)
        arguments, pending.is_full = snapshot.describe(call.passed()), False
        layout = [each for each in arguments.values() if not isinstance(each, Scalar)]
        name = f"{prefix}{_short([layout, call.grid_size()])}{SAMPLE}"
        limit = self._slots.reserve(name, prefix)
        return None if limit is None else SampleTaker(name, snapshot, arguments, limit)

    def _finish(self, pending: _Pending) -> None:
        self._observed.update(pending.events)
        if pending.observation:
            self._write(OBSERVATION, dumps(pending.observation))
        if not (taker := pending.taker) or not pending.events:
            return
        function, autotuner = pending.captured.description, pending.captured.autotuner
        sample = Sample(
            f"{function.module}:{function.name}",
            function.fingerprint,
            function.target,
            buffers=(),
            arguments={},
            launches=(),
            key=pending.key,
            reset_to_zero=tuple(autotuner.reset_to_zero if autotuner else ()),
            restore_value=tuple(autotuner.restore_value if autotuner else ()),
        )
        taker.read_after()
        with locked(self._settings.root):
            if self._slots.is_free(taker.name) and not taker.write(self._settings, sample):
                self.note(f"{CAPTURES}/", "it has reached size=, so some launches have no sample")
