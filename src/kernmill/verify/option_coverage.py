"""Spreads a variant's cases over the combinations of its dynamic options."""

import collections
from collections.abc import Callable, Collection, Iterator, Sequence

from .solver import Values

_ATTEMPTS = 3  # the guards may accept a shape with only some of the options

CallMaker = Callable[[Values], Values | None]  # returns a valid call with these options, or None


class OptionCoverage:
    def __init__(self, combinations: Sequence[Values]) -> None:
        self.combinations = list(combinations)
        self._uses: collections.Counter[object] = collections.Counter()

    def _use_counts(self, options: Values) -> tuple[int, int]:
        return self._uses[*options.values()], sum(map(self._uses.__getitem__, options.items()))

    def call(self, make: CallMaker) -> Values | None:
        """A call with the least used combination, if there is one."""
        return next(self.calls(make, attempts=2), None)

    def calls(
        self, make: CallMaker, covered: Collection[str] = (), attempts: int = _ATTEMPTS
    ) -> Iterator[Values]:
        """Yields a call with the least used combination, and then as many more as it takes to
        use every value of the `covered` options."""
        remaining = list(self.combinations)
        wanted = {(name, each[name]) for each in remaining for name in covered}
        failures: collections.Counter[object] = collections.Counter()

        def rank(options: Values) -> tuple[int, ...]:
            failed = sum(map(failures.__getitem__, options.items()))
            return failed, -len(wanted.intersection(options.items())), *self._use_counts(options)

        attempts += len(wanted)
        while remaining and attempts:
            options = min(remaining, key=rank if failures or wanted else self._use_counts)
            remaining.remove(options)
            if (values := make(options)) is None:
                failures.update(options.items())
                attempts -= 1
                continue
            self._uses.update([(*options.values(),), *options.items()])
            wanted.difference_update(options.items())
            remaining = [each for each in remaining if not wanted.isdisjoint(each.items())]
            yield values
