"""Shares the cases of a variant out among the combinations of its dynamic options."""

import collections
from collections.abc import Callable, Collection, Iterator, Sequence

from .solver import Values

_ATTEMPTS = 3  # guards may admit a case with some options only

Maker = Callable[[Values], Values | None]  # a valid call with these options, if one is found


class Rotation:
    def __init__(self, combinations: Sequence[Values]) -> None:
        self.combinations = list(combinations)
        self._uses: collections.Counter[object] = collections.Counter()

    def _wear(self, options: Values) -> tuple[int, int]:
        return self._uses[*options.values()], sum(map(self._uses.__getitem__, options.items()))

    def share(self, make: Maker, covered: Collection[str] = ()) -> Iterator[Values]:
        """One call, with the combination whose turn it is; and as many more as it takes for each
        value of the `covered` options to be in one."""
        left = list(self.combinations)
        wanted = {(name, each[name]) for each in left for name in covered}
        failures: collections.Counter[object] = collections.Counter()

        def rank(options: Values) -> tuple[int, ...]:
            suspicion = sum(map(failures.__getitem__, options.items()))
            return suspicion, -len(wanted.intersection(options.items())), *self._wear(options)

        attempts = _ATTEMPTS + len(wanted)
        while left and attempts:
            left.remove(options := min(left, key=rank))
            if (values := make(options)) is None:
                failures.update(options.items())
                attempts -= 1
                continue
            self._uses.update([(*options.values(),), *options.items()])
            wanted.difference_update(options.items())
            left = [each for each in left if not wanted.isdisjoint(each.items())]
            yield values
