"""The three steps of one variant: render, compile, verify."""

import abc
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kernmill_runtime.variant import EVIDENCE

from ..backends.artifact import Artifact
from ..backends.interface import Backend
from ..errors import BuildError, describe_os_error
from ..project import GENERATED, kernel_folder
from ..render import Renderer, Source
from ..ship.fragments import Outcome
from ..store.files import digest
from ..store.local import Result
from ..store.outputs import Outputs
from ..text import encode, readable
from ..variants import Variant
from ..verify.planning import Planner, Verdict
from ..workers.action import SOURCE, Action
from ..workers.runner import Runner
from .ledger import Ledger, summarize
from .step import Step

_FULL_DISK_BYTES = 1 << 20
_KEPT_CHARACTERS = 8192  # longer sources are rendered again rather than held in memory


class Workshop(NamedTuple):
    """What the variants of one kernel share."""

    runner: Runner
    planner: Planner
    outputs: Outputs
    ledger: Ledger
    forgotten: set[str]  # steps that must really run, whatever the store holds
    require: str


class _VariantStep(Step):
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
        if not self.is_done and self.owner.failure is None and self.name not in self.shop.forgotten:
            try:
                self.is_done = self._check()
            except (BuildError, OSError):
                return False
        return self.is_done

    def reasons(self) -> list[str]:
        if self.name in self.shop.forgotten:
            return ["it was forgotten"]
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
            if failure := self.owner.fail(self.stage, error):
                raise failure from None
        else:
            self.is_done = True
            self.shop.forgotten.discard(self.name)

    def _damage(self, expected: Mapping[str, str]) -> list[str]:
        wrong = [path for path, sha in expected.items() if not self.shop.outputs.holds(path, sha)]
        return [f"{path} is missing or altered" for path in wrong]


class RenderStep(_VariantStep):
    stage = "render"
    _kept: Source | None = None
    _digest: str | None = None

    @property
    def products(self) -> Sequence[str]:
        name = os.path.basename(self.owner.variant.implementation.source).removesuffix(".j2")
        return (f"{self.owner.folder}/{name}",)

    def source(self) -> Source:
        if self._kept:
            return self._kept
        variant, backend = self.owner.variant, self.owner.backend
        source = backend.complete(
            variant, self.owner.renderer.render(variant, backend.language(variant))
        )
        self._kept = source if len(source.text) <= _KEPT_CHARACTERS else None
        return source

    def digest(self) -> str:
        if self._digest is None:
            self._digest = digest(encode(self.source().text))
        return self._digest

    def _check(self) -> bool:
        return self.shop.outputs.holds(self.products[0], self.digest())

    def _run(self) -> None:
        content = encode(self.source().text)
        self.shop.outputs.make_folder(self.owner.folder)
        self.shop.outputs.write(self.products[0], content)

    def changed_files(self) -> list[str]:
        """Those of the config and the templates that differ from the last build's."""
        self.digest()
        variant = self.owner.variant
        step = f"sources:{variant.implementation.name}"
        changes = self.shop.ledger.changes(step, summarize(self.owner.renderer.digests)) or {}
        return [text for path, text in changes.items() if path in self.owner.renderer.digests]

    def _reasons(self) -> list[str]:
        return self.changed_files() or self._damage({self.products[0]: self.digest()})


class _StoredStep(_VariantStep):
    """A step whose result is looked up by the key of its action."""

    result: Result | None = None

    @abc.abstractmethod
    def _action(self) -> Action | None:
        """None if there is nothing to do."""

    def _paths(self, result: Result) -> dict[str, str]:
        return {f"{self.owner.folder}/{name}": sha for name, sha in result.outputs.items()}

    def _accept(self, action: Action, result: Result) -> None:
        self.result = result
        self.shop.ledger.record(self.name, summarize(action.parts), result.inputs)

    def _check(self) -> bool:
        if (action := self._action()) is None:
            return True
        result = self.shop.runner.look_up(self.shop.runner.key(action))
        if result is None or self._damage(self._paths(result)):
            return False
        self._accept(action, result)
        return True

    def _restore(self, result: Result) -> bool:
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
            result = None if self.name in self.shop.forgotten else runner.look_up(key)
            if result is None or not self._restore(result):
                self.did_work = True
                places = {**action.places, "source": self.owner.render.source().text}
                result, files = runner.perform(action._replace(places=places), key)
                for name, content in files.items():
                    self.shop.outputs.ensure(f"{self.owner.folder}/{name}", content)
        self._accept(action, result)

    def _reasons(self) -> list[str]:
        if (action := self._action()) is None:
            return []
        if result := self.shop.runner.look_up(self.shop.runner.key(action)):
            fetch = "; the store has it"
            return [reason + fetch for reason in self._damage(self._paths(result))]
        changes = self.shop.ledger.changes(self.name, summarize(action.parts))
        if changes is None:
            return ["it has not been built yet"]
        files = self.owner.render.changed_files() if "source" in changes else []
        return [*files, *changes.values()] or ["the store holds no result for it"]


class CompileStep(_StoredStep):
    stage = "compile"

    @property
    def products(self) -> Sequence[str]:
        names = self.owner.backend.artifact_names(self.owner.variant)
        return [f"{self.owner.folder}/{name}" for name in names]

    def _action(self) -> Action:
        source = self.owner.render.digest()
        action = self.owner.backend.compile_action(self.owner.variant)
        return action._replace(parts={"source": source, **action.parts})

    def artifact(self) -> Artifact:
        assert self.result is not None
        variant, facts, path = self.owner.variant, self.result.facts, self.products[0]
        calling = self.owner.backend.calling(variant, facts)
        return Artifact(variant, path, self.result.outputs[os.path.basename(path)], facts, calling)


class VerifyStep(_StoredStep):
    stage = "verify"
    verdict = Verdict("compiled", note="it has not been verified")
    attempted = "compiled"  # what ran it, even if it failed there

    def _action(self) -> Action | None:
        plan = self.shop.planner.plan(self.owner.compile.artifact(), self.owner.backend)
        if isinstance(plan, Verdict):
            self.verdict = plan
            return None
        self.attempted = plan.parts["machine"]["evidence"]
        return plan

    def _accept(self, action: Action, result: Result) -> None:
        super()._accept(action, result)
        self.verdict = Verdict(result.facts["evidence"], result.facts.get("note"))
        if "unreached" in result.facts:
            reason = f"no call was found that it accepts: {result.facts['unreached']}"
            self.attempted = "compiled"
            # Hints are kernmill's own idea, and the unhinted twin still has to be reached.
            if not self.owner.variant.hinted:
                place = self.owner.variant.implementation.place
                raise BuildError(f"{place}: {reason}; list one in `shapes`")
            self.verdict = Verdict("compiled", rejected=reason)

    def _check(self) -> bool:
        return self.owner.compile.is_current() and super()._check()

    def shortfall(self) -> str | None:
        evidence, require = self.verdict.evidence, self.shop.require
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


class VariantBuild:
    def __init__(
        self, shop: Workshop, variant: Variant, backend: Backend, renderer: Renderer
    ) -> None:
        self.shop = shop
        self.variant = variant
        self.backend = backend
        self.renderer = renderer
        self.name = f"{variant.kernel.name}/{variant.id}"
        self.folder = f"{kernel_folder(variant.kernel.name)}/{variant.id}"
        self.failure: str | None = None
        self._log: str | None = None
        self.render = RenderStep(self, None)
        self.compile = CompileStep(self, self.render)
        self.verify = VerifyStep(self, self.compile)
        self.steps = (self.render, self.compile, self.verify)

    def _point_at_origins(self, message: str) -> str:
        """Turns places in the rendered source into places in the user's own file."""
        if SOURCE not in message:
            return message
        origins = self.renderer.origins(self.variant, self.backend.language(self.variant))
        skipped = self.render.source().lines_before + 1

        def origin(match: re.Match[str]) -> str:
            if match[1] is None:
                return self.variant.implementation.source
            line = int(match[1]) - skipped
            known = origins[line] if 0 <= line < len(origins) else None
            return known or f"{self.render.products[0]}:{match[1]}"

        return re.sub(rf"{SOURCE}(?::(\d+))?", origin, message)

    def fail(self, stage: str, error: BuildError | OSError) -> BuildError | None:
        """Records a failure. Returns the error that ends the build, if it does."""
        if isinstance(error, OSError):  # the machine's fault, so never one to skip
            self.failure = f"cannot write {describe_os_error(error)}"
            return BuildError(self.failure)
        if shutil.disk_usage(self.shop.outputs.full(GENERATED)).free < _FULL_DISK_BYTES:
            # Tools that cannot write often crash, or blame something else.
            self.failure = f"{GENERATED}: No space left on device\n{readable(str(error))}"
            return BuildError(self.failure)
        self.failure = readable(self._point_at_origins(str(error)))
        log = f"{self.failure}\n\n{error.log.replace(SOURCE, self.render.products[0])}"
        try:
            self.shop.outputs.make_folder(self.folder)
            self.shop.outputs.write(f"{self.folder}/{stage}.log", encode(log.rstrip() + "\n"))
            self._log = f"{self.folder}/{stage}.log"
        except OSError:
            pass  # the failure itself is still reported
        return None if self.variant.kernel.on_failure == "skip" else BuildError(self.failure)

    def outcome(self) -> Outcome | None:
        """None if the variant is out of date, and this build was not asked to change that."""
        self.render.is_current()
        self.verify.is_current()
        files = list(self.render.products) if self.render.is_done else []
        if self.compile.is_done and self.compile.result:
            files += [f"{self.folder}/{name}" for name in sorted(self.compile.result.outputs)]
        if self.failure:
            files += [self._log] if self._log else []
            return Outcome(self.variant, "failed", self.verify.attempted, files, self.failure)
        if not self.compile.is_done:
            return None
        evidence, note, rejected = self.verify.verdict
        status = "rejected" if rejected else "ok"
        return Outcome(
            self.variant, status, evidence, files, rejected, note, self.compile.artifact()
        )
