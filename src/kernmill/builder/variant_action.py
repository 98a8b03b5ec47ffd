"""A variant's compile or verify action, and where its result comes from.

The sources are, in this order: the local cache, the remote cache, and running the action.
"""

import time
from collections.abc import Callable, Mapping
from typing import Any, Generic, NamedTuple

from ..cache.outputs import Outputs
from ..cache.result import ActionResult
from ..errors import BuildError
from ..execute.action import Action, T
from .build_log import LogEntry, summarize, summarize_key
from .context import BuildContext
from .variant_failure import StepError
from .variant_source import VariantSource


class ActionRun(NamedTuple, Generic[T]):
    """A successful action whose files are in the variant's folder."""

    key: str
    result: ActionResult[T]
    log_entry: LogEntry
    did_work: bool  # False if the result came from a cache


def damaged_files(outputs: Outputs, digests: Mapping[str, str]) -> list[str]:
    wrong = [path for path, sha in digests.items() if not outputs.holds(path, sha)]
    return [f"{path} is missing or altered" for path in wrong]


def changed_templates(context: BuildContext, source: VariantSource) -> list[str]:
    """A sentence for each of the variant's templates that differs from the last build's."""
    source.render()  # only that tells which templates it includes
    digests = source.renderer.digests
    step = f"sources:{source.variant.implementation.name}"
    changes = context.build_log.changes(step, summarize(digests)) or {}
    return [text for path, text in changes.items() if path in digests]


class VariantAction(Generic[T]):
    def __init__(
        self,
        context: BuildContext,
        source: VariantSource,
        step: str,
        action: Action[Any, Any, T],
        prepare: Callable[[Action[Any, Any, T]], Action[Any, Any, T]] = lambda action: action,
    ) -> None:
        """`prepare` adds local paths that are costly to make, and is not called on a cache hit."""
        self._prepare = prepare
        self._context, self._source, self._step = context, source, step
        self._runner = context.runner
        self.action = action
        self.key = self._runner.key(action)

    def _paths(self, result: ActionResult[T]) -> dict[str, str]:
        return {f"{self._source.folder}/{name}": sha for name, sha in result.outputs.items()}

    def _log_entry(self, result: ActionResult[T]) -> LogEntry:
        return LogEntry(summarize_key(self.action), result.inputs)

    def find(self) -> ActionRun[T] | None:
        """The cached result, if it is a success and its files are in place. Changes nothing."""
        result = self._runner.look_up(self.action, self.key)
        if not result or result.failure:
            return None
        if damaged_files(self._context.outputs, self._paths(result)):
            return None
        return ActionRun(self.key, result, self._log_entry(result), did_work=False)

    def _restore(self, result: ActionResult[T]) -> bool:
        """Copies the files out of the cache. Returns False if the cache has lost one."""
        for path, sha in self._paths(result).items():
            if not self._context.outputs.holds(path, sha):
                if (content := self._runner.services.store.get(sha)) is None:
                    return False
                self._context.outputs.write(path, content)
        return True

    def _from_caches(self, is_likely_remote: bool) -> ActionResult[T] | None:
        if (result := self._runner.look_up(self.action, self.key)) and self._restore(result):
            self._runner.publish(self.key, result)
            return result
        self._context.prefetch()
        result = self._runner.fetch(self.action, self.key, is_likely_remote)
        return result if result and self._restore(result) else None

    def _perform(self) -> ActionResult[T]:
        started, may_fail = time.monotonic(), self._source.may_fail
        action = self._prepare(self.action)._replace(sources=self._source.texts())
        if action.is_composite:
            result, files = self._context.composites.perform(self._step, action, may_fail)
        else:
            result, files = self._runner.perform(action, self.key, may_fail)
        if action.may_cache(result.outcome):
            self._runner.publish(self.key, result, time.monotonic() - started)
        for name, content in files.items():
            self._context.outputs.ensure(f"{self._source.folder}/{name}", content)
        return result

    def obtain(self, is_likely_remote: bool = True) -> ActionRun[T] | StepError:
        """Puts the files into the variant's folder, and runs the action only if it has to."""
        with self._runner.services.exclusive(self.key):
            cached = None if self._context.force else self._from_caches(is_likely_remote)
            try:
                result = cached or self._perform()
            except (BuildError, OSError) as error:
                return StepError(error, did_work=True)
        if failure := result.failure:
            cause = BuildError(failure.message, failure.log)
            return StepError(cause, True, not cached, self._log_entry(result))
        return ActionRun(self.key, result, self._log_entry(result), not cached)

    def reasons(self) -> list[str]:
        """Why `find` has nothing, as far as the build log can tell."""
        context = self._context
        changes = context.build_log.changes(self._step, summarize_key(self.action)) or {}
        templates = changed_templates(context, self._source) if "source" in changes else []
        causes = [*templates, *changes.values()]
        result = self._runner.look_up(self.action, self.key)
        if result is None:
            return causes or ["the store has no result: it is new, failed, forgotten or trimmed"]
        if result.failure:
            return [f"it will fail: {result.failure.message}"]
        damage = damaged_files(context.outputs, self._paths(result))
        return [f"{reason}; the store has the result" for reason in damage and (causes or damage)]
