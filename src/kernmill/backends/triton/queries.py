"""Asks a worker about the decorators of a config's functions. The answers are cached."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence

from ...errors import BuildError
from ...execute.action import CALL, SOURCE, Action, Job, Product, T
from ...execute.runner import Runner
from ...model.spec import Decorated, FunctionSource
from ...model.variants import Variant
from ...util.files import digest_json
from ...util.text import decode_file
from .heuristics import apply_decorators
from .questions import DecoratorsKey, Question, decide, describe


class DecoratorQueries:
    def __init__(
        self,
        runner: Runner,
        identity: str,
        variables: Mapping[str, str],
        environment: Mapping[str, str],
    ) -> None:
        self._runner, self._triton, self._environment = runner, (identity, variables), environment

    def _text(self, source: FunctionSource) -> str:
        if source.module:
            return f"import {source.module}\n"
        return decode_file(source.path, self._runner.tracker.read(source.path))

    def _ask(
        self,
        function: Callable[[Job[DecoratorsKey, None]], Product[T]],
        source: FunctionSource,
        target: str,
        questions: Sequence[Question] = (),
    ) -> T:
        key, texts = DecoratorsKey(*self._triton, source, target, questions), [self._text(source)]
        action = Action(function, key, None, (), self._environment, "Triton", gpu=target)
        try:
            action = action._replace(sources=texts, source_digest=digest_json(texts))
            return self._runner.ask(action).value
        except BuildError as error:
            place = rf"(?:{CALL}|{SOURCE}(?::\d+)?): " if source.module else f"{CALL}: "
            message = re.sub(place, "", str(error)).replace(SOURCE, source.path)
            raise BuildError(message, error.log) from None

    def describe(self, source: FunctionSource, target: str) -> Sequence[Decorated]:
        return self._ask(describe, source, target)

    def apply(self, variants: Sequence[Variant]) -> Mapping[Variant, Sequence[Variant]]:
        """The variants share their implementation and target."""
        own, target = variants[0].implementation, variants[0].target.name
        launches = variants[0].by_launch()
        entries = [(each.symbol, each.launch_spec.entry is not None) for each in launches]
        source = FunctionSource(own.source, own.module, entries)
        try:
            functions = self.describe(source, target)
        except BuildError:  # each variant's compile says why
            self._runner.tracker.inputs_unchanged = False
            return {}
        try:
            ask = functools.partial(self._ask, decide, source, target)
            return apply_decorators(variants, functions, ask)
        except BuildError as error:
            raise BuildError(f"{own.place}: {error}", error.log) from None
