"""One variant in a build: its steps, and their results."""

from typing import Any, NamedTuple

from ..backends.interface import CompileCommand
from ..errors import BuildError, ProjectError
from ..model.artifact import Artifact
from ..package.fragments import Outcome
from ..verify.action import Verdict
from .build_log import LogEntry
from .context import BuildContext
from .coverage import unreached_places
from .variant_failure import VariantFailure
from .variant_source import VariantSource
from .variant_steps import (
    Compiled,
    CompileStep,
    Rendered,
    RenderStep,
    VariantStep,
    Verified,
    VerifyStep,
)

_UNVERIFIED = Verdict("compiled", note="it has not been verified")


class VariantResult(NamedTuple):
    """The outputs of a variant's steps. One is None if its step has failed or has yet to run."""

    source: VariantSource
    rendered: Rendered | None
    compiled: Compiled | None
    verified: Verified | None
    failure: VariantFailure | None

    @property
    def shortfall(self) -> str | None:
        return self.verified.shortfall if self.verified else None

    @property
    def is_ok(self) -> bool:
        """Whether it has a binary, and has been neither failed nor rejected."""
        is_rejected = self.verified and self.verified.verdict.rejected
        return bool(self.compiled) and not self.failure and not is_rejected

    @property
    def is_complete(self) -> bool:
        return bool(self.failure or (self.verified and not self.shortfall))

    @property
    def is_final(self) -> bool:
        """Whether another build with the same inputs would have no work and no error."""
        return self.failure.is_final if self.failure else self.is_complete and bool(self.rendered)

    @property
    def files(self) -> list[str]:
        files = list(self.rendered.files) if self.rendered else []
        if self.compiled:
            names = sorted(self.compiled.run.result.outputs)
            files += [f"{self.source.folder}/{name}" for name in names]
        if self.failure and self.failure.log_file:
            files.append(self.failure.log_file)
        return files

    def outcome(self) -> Outcome | None:
        """Its row of the report. None if it is out of date, and the build has left it so."""
        variant = self.source.variant
        if failure := self.failure:
            return Outcome(variant, "failed", failure.cause.evidence, self.files, failure.message)
        if not self.compiled:
            return None
        verdict = self.verified.verdict if self.verified else _UNVERIFIED
        evidence, note, rejected, cycles, positions, _ = verdict
        status, artifact = "rejected" if rejected else "ok", self.compiled.artifact
        unreached = unreached_places(self.source, artifact.code, positions)
        return Outcome(
            variant, status, evidence, self.files, rejected, note, artifact, cycles, unreached
        )

    def compile_commands(self) -> list[CompileCommand]:
        if not self.rendered:
            return []
        sources = zip(self.source.variant.by_source(), self.rendered.files, strict=True)
        try:
            commands = [self.source.backend.compile_command(each, path) for each, path in sources]
        except BuildError:  # there is no compiler, which the variant's failure reports
            return []
        return [command for command in commands if command]


class VariantBuild:
    def __init__(self, context: BuildContext, source: VariantSource) -> None:
        self.context = context
        self.variant = source.variant
        self.backend = source.backend
        self.source = source
        self.render = RenderStep(context, source, None)
        self.compile = CompileStep(context, source, self.render)
        self.verify = VerifyStep(context, source, self.compile)
        self.compile.on_compiled = self.verify.prefetch
        self.steps: tuple[VariantStep[Any], ...] = (self.render, self.compile, self.verify)

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def failure(self) -> VariantFailure | None:
        return self.verify.failure

    @property
    def artifact(self) -> Artifact | None:
        """None if it has not been compiled."""
        compiled = self.compile.output()
        return compiled.artifact if compiled else None

    def raise_project_fault(self) -> None:
        """Raises its failure if that is not the variant's own fault, such as a full disk."""
        if self.failure and self.failure.is_project_fault:
            raise ProjectError(self.failure.message)

    def result(self) -> VariantResult:
        rendered, compiled = self.render.output(), self.compile.output()
        verified = self.verify.output() if compiled else None
        return VariantResult(self.source, rendered, compiled, verified, self.failure)

    def log_entries(self) -> dict[str, LogEntry | None]:
        """By step. An entry is None if this build did not get to the step."""
        entries: dict[str, LogEntry | None] = {}
        for step in (self.compile, self.verify):
            output = step.output() if step.is_done else None
            cause = step.own_failure.cause if step.own_failure else output and output.run
            entries[step.name] = cause.log_entry if cause else None
        return entries
