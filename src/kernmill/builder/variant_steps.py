"""The three steps of one variant: render, compile and verify.

Each step computes an immutable output from the output of the step before it, and keeps that or
its failure. No step changes another, or the variant that owns it.
"""

import abc
import contextlib
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from kernmill_runtime.variant import EVIDENCE

from ..errors import BuildError
from ..execute.action import COMPILE_LOG
from ..execute.tracking.installed import is_installed
from ..model.artifact import Artifact, CallSpec, CompileResult
from ..model.project import GENERATED
from ..model.source import SourceCode
from ..util.text import encode
from ..verify.action import Verdict
from ..verify.source_facts import scan
from .baselines import with_baselines
from .context import BuildContext
from .coverage import with_coverage, with_traced_copy
from .step import BuildStep, StepResult, step_name
from .variant_action import ActionRun, VariantAction, changed_templates, damaged_files
from .variant_failure import StepError, VariantFailure, replay_advice, report_failure
from .variant_source import VariantSource

_RECORDED_REPLAY = "replayed on the program's samples when it was tuned, as its record says"


class Rendered(NamedTuple):
    files: Sequence[str]
    run: None = None  # rendering is not a cached action


class Compiled(NamedTuple):
    artifact: Artifact
    run: ActionRun[CompileResult]
    included: Sequence[str] = ()  # the project's files that the compiler opened


class Verified(NamedTuple):
    verdict: Verdict
    shortfall: str | None  # set if the evidence is weaker than `require=` asks for
    run: ActionRun[Verdict] | None  # None if nothing here can run it


Output = TypeVar("Output", Rendered, Compiled, Verified)


class VariantStep(BuildStep, Generic[Output]):
    own_failure: VariantFailure | None = None
    _is_uploaded = False

    def __init__(
        self, context: BuildContext, source: VariantSource, previous: "VariantStep[Any] | None"
    ) -> None:
        super().__init__(source.variant.kernel.name, source.variant.id)
        self._context, self._source, self._previous = context, source, previous
        self._output: Output | None = None

    @abc.abstractmethod
    def _find(self) -> Output | None:
        """The output, if it is cached and its files are in place. Changes nothing."""

    @abc.abstractmethod
    def _make(self) -> Output | StepError:
        """Does the work. The previous step has succeeded."""

    @abc.abstractmethod
    def _reasons(self) -> list[str]: ...

    def _action(self) -> VariantAction[Any] | None:
        return None

    @property
    def label(self) -> str:
        return step_name(self.stage, self.kernel, self._source.variant.name)

    @property
    def failure(self) -> VariantFailure | None:
        """Its own, or that of an earlier step."""
        return self.own_failure or (self._previous.failure if self._previous else None)

    @property
    def error(self) -> str | None:
        """Why the build has to fail, if this step or an earlier one is the cause."""
        failure = self.failure
        return failure.message if failure and not failure.is_skipped else None

    @property
    def is_done(self) -> bool:
        """Whether its output or failure is known already, without a look into the cache."""
        return self._output is not None or self.failure is not None

    def output(self) -> Output | None:
        """None if it has failed, or has yet to run."""
        if not self.is_done and not self._context.force:
            with contextlib.suppress(BuildError, OSError):  # `run` will report it
                found = self._find()
                self._output = self._output or found
        return self._output

    def is_current(self) -> bool:
        return self.output() is not None and not self.error

    def reasons(self) -> list[str]:
        try:
            return self._reasons()
        except BuildError as error:
            return [f"it will fail: {error}"]

    def run(self) -> StepResult:
        """Runs the earlier steps too if they are not current, as under `doit --single`."""
        if self._previous and not self.is_done:
            self._previous.update()
        if not self.is_done:
            try:
                made = self._make()
            except (BuildError, OSError) as error:
                made = StepError(error)
            if isinstance(made, StepError):
                self.own_failure = report_failure(self._context, self._source, self.stage, made)
            else:
                self._output, self._is_uploaded = made, True
        if failure := self.own_failure:
            return StepResult(failure.cause.did_work, self.error, failure.lacks_tool)
        run = self._output.run if self._output else None
        return StepResult(bool(run and run.did_work), self.error)

    def reuse(self) -> StepResult:
        """Uploads the result, which may date from before the remote cache was set up."""
        if self._output and self._output.run and not self._is_uploaded:
            self._is_uploaded = True
            self._context.runner.publish(self._output.run.key, self._output.run.result)
        return StepResult()

    def _key(self) -> str | None:
        try:
            action = self._action()
        except BuildError:  # without an action, nothing was cached
            return None
        return action.key if action else None

    def forget(self) -> None:
        if key := self._key():
            self._context.runner.services.store.forget(key)

    def prefetch(self) -> None:
        """Starts to download its result from the remote cache, unless the local one has it."""
        remote, store = self._context.runner.services.remote, self._context.runner.services.store
        is_wanted = not self.is_done and not self._context.force
        if remote and is_wanted and (key := self._key()) and not store.results(key):
            remote.look_ahead(key)


class RenderStep(VariantStep[Rendered]):
    stage = "render"

    @property
    def products(self) -> Sequence[str]:
        return self._source.paths

    def _find(self) -> Rendered | None:
        is_damaged = damaged_files(self._context.outputs, self._source.digests)
        return None if is_damaged else Rendered(self.products)

    def _make(self) -> Rendered | StepError:
        try:
            texts = self._source.texts()
        except BuildError as error:
            return StepError(error, will_recur=True)
        self._context.outputs.make_folder(self._source.folder)
        for path, text in zip(self.products, texts, strict=True):
            self._context.outputs.write(path, encode(text))
        return Rendered(self.products)

    def _reasons(self) -> list[str]:
        changed = changed_templates(self._context, self._source)
        return changed or damaged_files(self._context.outputs, self._source.digests)

    def forget(self) -> None:
        for path in self.products:
            self._context.outputs.remove(path)


class CompileStep(VariantStep[Compiled]):
    stage = "compile"
    on_compiled: Callable[[], None]

    @property
    def products(self) -> Sequence[str]:
        names = self._source.backend.artifact_names(self._source.variant)
        return [f"{self._source.folder}/{name}" for name in names]

    def _action(self) -> VariantAction[CompileResult]:
        source = self._source
        digests = " ".join(source.digests.values())
        action = source.backend.compile_action(source.variant)._replace(source_digest=digests)
        return VariantAction(self._context, source, self.name, action)

    def _compiled(self, run: ActionRun[CompileResult]) -> Compiled:
        variant, result, path = self._source.variant, run.result.value, self.products[0]
        if not (digests := run.result.outputs):  # it was rejected before there was a binary
            return Compiled(Artifact(variant, path, "", result, CallSpec((), (), ())), run)
        call_spec = self._source.backend.call_spec(variant, result)
        binary = digests[os.path.basename(path)]
        included, code = self._included(run), SourceCode()
        if not self._source.backend.traits.generates_source:
            code = scan(variant, call_spec, self._source.code_files(included), result.reached_code)
        artifact = Artifact(variant, path, binary, result, call_spec, digests, code)
        return Compiled(artifact, run, included)

    def _included(self, run: ActionRun[CompileResult]) -> list[str]:
        """Leaves out a toolchain that is installed in a virtual environment inside the project."""
        snapshot = self._context.runner.services.snapshot
        read = snapshot.inputs_read(run.result.inputs)
        near = (path for path in read if not path.startswith(("/", f"{GENERATED}/")))
        return sorted(
            {os.path.normpath(p) for p in near if not is_installed(f"{snapshot.root}/{p}")}
        )

    def _find(self) -> Compiled | None:
        return self._compiled(run) if (run := self._action().find()) else None

    def _make(self) -> Compiled | StepError:
        run = self._action().obtain()
        return run if isinstance(run, StepError) else self._compiled(run)

    def _reasons(self) -> list[str]:
        return self._action().reasons()

    def run(self) -> StepResult:
        result = super().run()
        if self._output:
            self.on_compiled()
        return result

    def forget(self) -> None:
        self._context.composites.forget(self.name, self._key())
        super().forget()
        runner = self._context.runner
        for key in runner.queries:  # a cached answer of the toolchain may be what is wrong
            runner.services.store.forget(key)


class VerifyStep(VariantStep[Verified]):
    stage = "verify"
    _previous: CompileStep

    def _plan(self) -> VariantAction[Verdict] | Verified | StepError | None:
        """A tuning record's pass counts if no device here can run the binary. Its failure always
        counts, since it may be on a shape that the verification here does not try."""
        if not (compiled := self._previous.output()):
            return None
        planner, records, artifact = self._context.planner, self._context.records, compiled.artifact
        plan = planner.plan(artifact, self._source.backend, self._context.samples)
        recorded = None
        if records and records.by_path:
            recorded = records.result_for(artifact.variant.id, planner.verification(artifact))
        if recorded and recorded[1].failure:
            advice = "if that was a transient fault, tune again with force=true"
            error = BuildError(f"as {recorded[0]} records: {recorded[1].failure}\n{advice}")
            return StepError(error, will_recur=True, evidence="device")
        if recorded and (isinstance(plan, Verdict) or plan.key.machine.stand_in):
            return self._verified(
                Verdict("device", _RECORDED_REPLAY if self._context.samples else None)
            )
        if isinstance(plan, Verdict):
            return self._verified(plan)
        context, source = self._context, self._source
        prepare = functools.partial(with_traced_copy, context, source, artifact.code)
        if plan.key.samples:
            prepare = functools.partial(with_baselines, context, source)
        return VariantAction(context, source, self.name, with_coverage(plan, artifact), prepare)

    def _verified(self, verdict: Verdict, run: ActionRun[Verdict] | None = None) -> Verified:
        evidence, require = verdict.evidence, self._context.settings.require
        if verdict.rejected or EVIDENCE.index(evidence) >= EVIDENCE.index(require):
            return Verified(verdict, None, run)
        cause = verdict.note or f"this machine has no {self._source.variant.target.name}"
        shortfall = f"require={require}, but the evidence is only `{evidence}`: {cause}"
        return Verified(verdict, shortfall, run)

    def _judge(self, run: ActionRun[Verdict]) -> Verified | StepError:
        result, variant = run.result.value, self._source.variant
        if result.rejected is None:
            return self._verified(result, run)
        reason = f"no call was found that it accepts: {result.rejected}"
        # kernmill added the hints and those guards, so it is no fault of the config's.
        if variant.hinted or variant.implementation.has_derived_guards:
            return self._verified(Verdict("compiled", rejected=reason), run)
        error = BuildError(f"{variant.implementation.place}: {reason}; list one in `shapes`")
        return StepError(error, did_work=run.did_work, log_entry=run.log_entry)

    def _action(self) -> VariantAction[Verdict] | None:
        return plan if isinstance(plan := self._plan(), VariantAction) else None

    def _without_running(self) -> VariantAction[Verdict] | Verified | StepError | None:
        """The result if the cache or a record has it, and otherwise the action that must run."""
        plan = self._plan()
        run = plan.find() if isinstance(plan, VariantAction) else None
        return self._judge(run) if run else plan

    def _find(self) -> Verified | None:
        return found if isinstance(found := self._without_running(), Verified) else None

    def _make(self) -> Verified | StepError:
        compiled, plan = self._previous.output(), self._plan()
        assert compiled is not None and plan is not None
        if not isinstance(plan, VariantAction):
            return plan
        # A binary that had to be compiled here has seldom been verified elsewhere.
        run = plan.obtain(is_likely_remote=not compiled.run.did_work)
        if isinstance(run, ActionRun):
            return self._judge(run)
        advice = replay_advice(self._context, self._source, str(run.error))
        if COMPILE_LOG in compiled.artifact.digests:
            log = f"{self._source.folder}/{COMPILE_LOG}"
            advice = f"\nthe compiler had warnings, which are in {log}{advice}"
        return run._replace(evidence=plan.action.key.machine.evidence, advice=advice)

    @property
    def error(self) -> str | None:
        return self._output.shortfall if self._output else super().error

    def _reasons(self) -> list[str]:
        match self._without_running():
            case VariantAction() as action:
                return action.reasons()
            case StepError(error):
                return [f"it will fail: {error}"]
            case Verified(shortfall=shortfall):
                return [shortfall] if shortfall else []
        return [f"{self._previous.label} runs first: {why}" for why in self._previous.reasons()]
