"""The three steps of one variant: render, compile, verify."""

import abc
import functools
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple

from kernmill_runtime.variant import EVIDENCE

from ..backends.artifact import Artifact
from ..backends.compiled import CompileResult
from ..backends.interface import Calling
from ..cache.outputs import Outputs
from ..cache.result import ActionResult
from ..errors import BuildError, MissingToolError
from ..execute.action import Action, T
from ..execute.explain import key_entries
from ..execute.runner import Runner
from ..model.project import Settings
from ..model.source import Source
from ..model.variants import Variant
from ..util.files import digest
from ..util.text import encode
from ..verify.action import VerifyAction, VerifyResult
from ..verify.planning import Planner, Verdict
from .build_log import BuildLog, summarize
from .composite import Composites
from .records import Records
from .step import BuildStep

if TYPE_CHECKING:
    from .variant import VariantBuild

_KEPT_CHARACTERS = 8192  # longer sources are rendered again rather than held in memory


class BuildContext(NamedTuple):
    """What the variants of one kernel share."""

    runner: Runner
    composites: Composites
    planner: Planner
    outputs: Outputs
    build_log: BuildLog
    settings: Settings
    force: bool  # every step must really run, whatever the store holds
    look_ahead: Callable[[], None]  # for the remote cache, once anything is missing here
    records: Records | None = None  # whose word is taken for what ran elsewhere


class _VariantStep(BuildStep):
    stage: str

    def __init__(self, owner: "VariantBuild", before: "_VariantStep | None") -> None:
        self.owner = owner
        self.shop = owner.shop
        self.before = before
        kernel = owner.variant.kernel.name
        self.name = f"{self.stage}:{owner.name}"
        self.needs = (before.name if before else f"expand:{kernel}",)
        self.is_done = False

    @abc.abstractmethod
    def _check(self) -> bool: ...

    @abc.abstractmethod
    def _run(self) -> None: ...

    @abc.abstractmethod
    def _reasons(self) -> list[str]: ...

    def is_current(self) -> bool:
        if not self.is_done and self.owner.failure is None and not self.shop.force:
            try:
                self.is_done = self._check()
            except (BuildError, OSError):
                return False
        return self.is_done

    def reasons(self) -> list[str]:
        try:
            return self._reasons()
        except BuildError as error:
            return [f"it will fail: {error}"]

    def run(self) -> None:
        if self.before and not self.before.is_current():
            self.before.run()
        if self.owner.failure or self.is_done:
            return
        try:
            self._run()
        except (BuildError, OSError) as error:
            self.lacks_a_tool = isinstance(error, MissingToolError)
            if failure := self.owner.fail(self.stage, error):
                raise failure from None
        else:
            self.is_done = True

    def _damage(self, expected: Mapping[str, str]) -> list[str]:
        wrong = [path for path, sha in expected.items() if not self.shop.outputs.holds(path, sha)]
        return [f"{path} is missing or altered" for path in wrong]


@functools.cache
def _rendered_names(sources: tuple[str, ...]) -> list[str]:
    """Sources of one name are told apart by their places in the list."""
    names = [os.path.basename(source).removesuffix(".j2") for source in sources]
    if len({name.lower() for name in names}) == len(names):
        return names
    return [f"{number}.{name}" for number, name in enumerate(names, 1)]


class RenderStep(_VariantStep):
    stage = "render"
    _kept: list[Source] | None = None
    _digests: dict[str, str] | None = None
    _error: str | None = None  # a runaway template costs its time only once

    @property
    def products(self) -> Sequence[str]:
        names = _rendered_names(self.owner.variant.implementation.sources)
        return [f"{self.owner.folder}/{name}" for name in names]

    def _complete(self, variant: Variant) -> Source:
        backend = self.owner.backend
        if backend.traits.generates_source:
            return backend.complete(variant, "")
        text = self.owner.renderer.render(variant, backend.language(variant))
        return backend.complete(variant, text)

    def sources(self) -> list[Source]:
        if self._kept:
            return self._kept
        if self._error:
            raise BuildError(self._error)
        try:
            sources = [self._complete(each) for each in self.owner.variant.by_source()]
        except BuildError as error:
            self._error = str(error)
            raise
        is_short = sum(len(source.text) for source in sources) <= _KEPT_CHARACTERS
        self._kept = sources if is_short else None
        return sources

    def texts(self) -> list[str]:
        return [source.text for source in self.sources()]

    def digests(self) -> dict[str, str]:
        """By rendered file."""
        if self._digests is None:
            pairs = zip(self.products, self.sources(), strict=True)
            self._digests = {path: digest(encode(source.text)) for path, source in pairs}
        return self._digests

    def _check(self) -> bool:
        return not self._damage(self.digests())

    def _run(self) -> None:
        try:
            sources = self.sources()
        except BuildError:
            self.owner.failure_will_recur = True
            raise
        self.shop.outputs.make_folder(self.owner.folder)
        for path, source in zip(self.products, sources, strict=True):
            self.shop.outputs.write(path, encode(source.text))

    def forget(self) -> None:
        for path in self.products:
            self.shop.outputs.remove(path)

    def changed_files(self) -> list[str]:
        """Those of the config and the templates that differ from the last build's."""
        self.digests()
        variant = self.owner.variant
        step = f"sources:{variant.implementation.name}"
        changes = self.shop.build_log.changes(step, summarize(self.owner.renderer.digests)) or {}
        return [text for path, text in changes.items() if path in self.owner.renderer.digests]

    def _reasons(self) -> list[str]:
        return self.changed_files() or self._damage(self.digests())


class _StoredStep(_VariantStep, Generic[T]):
    """A step whose result is looked up by the key of its action."""

    result: ActionResult[T] | None = None

    @abc.abstractmethod
    def _action(self) -> Action[Any, Any, T] | None:
        """None if there is nothing to do."""

    def _paths(self, result: ActionResult[T]) -> dict[str, str]:
        return {f"{self.owner.folder}/{name}": sha for name, sha in result.outputs.items()}

    def _accept(self, action: Action[Any, Any, T], result: ActionResult[T]) -> None:
        self.shop.build_log.record(self.name, summarize(key_entries(action)), result.inputs)
        if result.failure:
            self.owner.failure_will_recur = True
            raise BuildError(result.failure.message, result.failure.log)
        self.result = result

    def _key(self) -> str | None:
        try:
            action = self._action()
        except BuildError:  # then nothing was stored
            return None
        return action and self.shop.runner.key(action)

    def forget(self) -> None:
        if key := self._key():
            self.shop.runner.services.store.forget(key)

    def _check(self) -> bool:
        if (action := self._action()) is None:
            return True
        result = self.shop.runner.look_up(action, key := self.shop.runner.key(action))
        if result is None or self._damage(self._paths(result)):
            return False
        self._accept(action, result)
        self.shop.runner.publish(key, result)
        return True

    def look_ahead(self) -> None:
        """Starts to download its result, unless the store has one."""
        remote, store = self.shop.runner.services.remote, self.shop.runner.services.store
        is_open = not self.is_done and not self.shop.force
        if remote and is_open and (key := self._key()) and not store.results(key):
            remote.look_ahead(key)

    def _reused(self, action: Action[Any, Any, T], key: str) -> ActionResult[T] | None:
        runner = self.shop.runner
        if (result := runner.look_up(action, key)) and self._restore(result):
            runner.publish(key, result)
            return result
        self.shop.look_ahead()
        # A binary that had to be made here has seldom been verified elsewhere.
        result = runner.fetch(action, key, is_likely=not self.owner.compile.did_work)
        return result if result and self._restore(result) else None

    def _restore(self, result: ActionResult[T]) -> bool:
        for path, sha in self._paths(result).items():
            if not self.shop.outputs.holds(path, sha):
                if (content := self.shop.runner.services.store.get(sha)) is None:
                    return False
                self.shop.outputs.write(path, content)
        return True

    def _run(self) -> None:
        if (action := self._action()) is None:
            return
        runner = self.shop.runner
        key = runner.key(action)
        with runner.services.alone(key):
            if (result := None if self.shop.force else self._reused(action, key)) is None:
                self.did_work, started = True, time.monotonic()
                whole = action._replace(sources=self.owner.render.texts())
                if whole.is_composite:
                    performed = self.shop.composites.perform(self.name, whole, self.owner.may_fail)
                else:
                    performed = runner.perform(whole, key, self.owner.may_fail)
                result, files = performed
                runner.publish(key, result, time.monotonic() - started)
                for name, content in files.items():
                    self.shop.outputs.ensure(f"{self.owner.folder}/{name}", content)
        self._accept(action, result)

    def _reasons(self) -> list[str]:
        if (action := self._action()) is None:
            return []
        changes = self.shop.build_log.changes(self.name, summarize(key_entries(action)))
        files = self.owner.render.changed_files() if "source" in (changes or ()) else []
        causes = [*files, *(changes or {}).values()]
        result = self.shop.runner.look_up(action, self.shop.runner.key(action))
        if result is None:
            return causes or ["the store has no result: it is new, failed, forgotten or trimmed"]
        if result.failure:
            return [f"it will fail: {result.failure.message}"]
        damage = self._damage(self._paths(result))
        return [f"{reason}; the store has the result" for reason in damage and (causes or damage)]


class CompileStep(_StoredStep[CompileResult]):
    stage = "compile"

    @property
    def products(self) -> Sequence[str]:
        names = self.owner.backend.artifact_names(self.owner.variant)
        return [f"{self.owner.folder}/{name}" for name in names]

    def _action(self) -> Action[Any, Any, CompileResult]:
        source = " ".join(self.owner.render.digests().values())
        action = self.owner.backend.compile_action(self.owner.variant)
        return action._replace(source_digest=source)

    def forget(self) -> None:
        self.shop.composites.forget(self.name, self._key())
        super().forget()
        for key in self.shop.runner.questions:  # what the toolchain said of itself may be why
            self.shop.runner.services.store.forget(key)

    def run(self) -> None:
        super().run()
        if self.is_done:
            self.owner.verify.look_ahead()

    def artifact(self) -> Artifact:
        assert self.result is not None
        variant, compiled, path = self.owner.variant, self.result.value, self.products[0]
        digests = self.result.outputs
        if not digests:  # it was rejected before there was a binary
            return Artifact(variant, path, "", compiled, Calling((), (), ()))
        calling = self.owner.backend.calling(variant, compiled)
        return Artifact(variant, path, digests[os.path.basename(path)], compiled, calling, digests)


class VerifyStep(_StoredStep[VerifyResult]):
    stage = "verify"
    verdict = Verdict("compiled", note="it has not been verified")
    attempted = "compiled"  # what ran it, even if it failed there

    def _has_passed_on_record(self, artifact: Artifact) -> bool:
        """Raises a recorded failure: it may be on a shape that no verification here gets to."""
        records = self.shop.records
        if not records or not records.by_path:
            return False
        said = records.about(artifact.variant.id, self.shop.planner.verification(artifact))
        if said and said[1].failure:
            self.attempted, self.owner.failure_will_recur = "device", True
            advice = "if that was a transient fault, tune again with force=true"
            raise BuildError(f"as {said[0]} records: {said[1].failure}\n{advice}")
        return bool(said)

    def _action(self) -> VerifyAction | None:
        artifact = self.owner.compile.artifact()
        plan = self.shop.planner.plan(artifact, self.owner.backend)
        runs_here = isinstance(plan, Action) and not plan.key.machine.stand_in
        if self._has_passed_on_record(artifact) and not runs_here:
            plan = Verdict("device")
        if isinstance(plan, Verdict):
            self.verdict = plan
            return None
        self.attempted = plan.key.machine.evidence
        return plan

    def _accept(
        self, action: Action[Any, Any, VerifyResult], result: ActionResult[VerifyResult]
    ) -> None:
        super()._accept(action, result)
        self.verdict = Verdict(result.value.evidence, result.value.note)
        if result.value.unreached is not None:
            reason = f"no call was found that it accepts: {result.value.unreached}"
            self.attempted = "compiled"
            # Hints are kernmill's own idea, and the unhinted twin still has to be reached.
            if not self.owner.variant.hinted:
                place = self.owner.variant.implementation.place
                raise BuildError(f"{place}: {reason}; list one in `shapes`")
            self.verdict = Verdict("compiled", rejected=reason)

    def _check(self) -> bool:
        return self.owner.compile.is_current() and super()._check()

    def _key(self) -> str | None:
        return super()._key() if self.owner.compile.is_current() else None

    def shortfall(self) -> str | None:
        evidence, require = self.verdict.evidence, self.shop.settings.require
        if self.verdict.rejected or EVIDENCE.index(evidence) >= EVIDENCE.index(require):
            return None
        cause = self.verdict.note or f"this machine has no {self.owner.variant.target.name}"
        return f"require={require}, but the evidence is only `{evidence}`: {cause}"

    def is_current(self) -> bool:
        return super().is_current() and not self.shortfall()

    def _reasons(self) -> list[str]:
        first = self.owner.compile
        if not first.is_current():
            return [f"{first.name} runs first: {reason}" for reason in first.reasons()]
        return super()._reasons() or [self.shortfall() or ""]

    def run(self) -> None:
        super().run()
        if self.is_done and (shortfall := self.shortfall()):
            raise BuildError(shortfall)
