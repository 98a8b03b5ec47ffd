"""Cases that draw all sizes, the options and the kind of data at once.

The other families change one thing and keep the rest small. That misses a path which needs several
things together, such as one column, a long sum and several threads.
"""

import itertools
import math
import random
from collections.abc import Iterable, Iterator, Sequence

from . import budgets
from .call_search import CallSearch
from .data_kinds import LARGE, NORMAL, TIED
from .solver import Values

_ELEMENT_BITS = (13, 17.5)  # the range of a case's limit on its elements, as powers of two
_SHORT = 80  # covers every remainder of a few vectors or tiles
_VECTOR_EDGES = (15, 7, 31, 17, 63, 33)  # a vector's length is seldom a plain constant
_TRIES = 3  # for each size
_KINDS = (NORMAL, NORMAL, NORMAL, TIED, NORMAL, NORMAL, LARGE)
_MAX_TIED_LENGTH = 1 << 15  # the rounding errors of more equal terms may exceed the tolerance


def _short_length(rng: random.Random, before: int, is_batch: bool) -> int:
    way = rng.random()
    if way < (0.55 if is_batch else 0.12):
        return 1
    if way < 0.2 and before < _SHORT:  # keeps a guard such as `k % groups == 0`
        return before * rng.randint(2, 5)
    return rng.randint(2, rng.choice((4, 12) if is_batch else (4, 12, 20, 36, _SHORT)))


def _long_length(rng: random.Random, most: float) -> int:
    length = max(int(most / 2 ** rng.uniform(0, 2)), 1)
    if length > 8 and rng.random() < 0.3:  # at or next to a multiple of a likely tile
        tile = 1 << rng.randint(2, length.bit_length() - 1)
        return length // tile * tile + rng.choice((-1, 0, 0, 1))
    return length


class _CallMixer:
    """Changes one value of a call at a time, and only if it stays valid."""

    def __init__(self, search: CallSearch, known: Sequence[Values]) -> None:
        self._search, self._known = search, known
        self._rng = random.Random(0)  # its own, so that variants share these cases
        self._values: Values = {}
        self._elements, self._limit = math.inf, 0.0

    def _try(self, changes: Values) -> bool:
        values = self._values | changes
        elements = self._search.solver.elements_if_allowed(values)
        if elements is None or elements > max(self._limit, self._elements):
            return False
        self._values, self._elements = values, elements
        return True

    def _lengthen(self, name: str, parts: int) -> None:
        """Takes its part of the room that is left. The elements may grow more slowly than it."""
        for _ in range(_TRIES):
            growth = (self._limit / self._elements) ** (1 / parts)
            length = _long_length(self._rng, self._values[name] * growth * 1.5)
            if length > self._values[name] and self._try({name: length}) and parts > 1:
                return

    def _start(self, values: Values) -> None:
        self._values, self._elements = values, math.inf
        self._limit = 2 ** self._rng.uniform(*_ELEMENT_BITS)
        if not self._try(self._rng.choice(self._search.coverage.combinations)):
            self._try({})

    def _shorten(self, names: Sequence[str]) -> None:
        for name in names:
            is_batch = name == self._search.batch
            lengths = (
                _short_length(self._rng, self._values[name], is_batch) for _ in range(_TRIES)
            )
            any(self._try({name: length}) for length in lengths)

    def from_small(self, values: Values) -> Values:
        """Every size is drawn again, and up to two of them become long."""
        rng, search = self._rng, self._search
        self._start(values)
        for name in (each.name for each in search.signature.scalars):
            self._try({name: rng.choice(self._known)[name]})
        self._shorten(rng.sample(search.all_sizes, len(search.all_sizes)))
        names = search.sizes or search.all_sizes
        long = rng.sample(names, min(rng.choice((0, 1, 1, 1, 2)), len(names)))
        for number, name in enumerate(long):
            self._lengthen(name, len(long) - number)
        return self._values

    def with_sizes(self, values: Values, lengths: Iterable[int]) -> Values:
        self._start(values)
        self._limit = 2 ** _ELEMENT_BITS[1]
        for name, length in zip(reversed(self._search.sizes), lengths, strict=False):
            self._try({name: length})
        return self._values

    def from_configured(self, values: Values) -> Values:
        """Some sizes move a little, and one may become short."""
        rng, names = self._rng, self._search.sizes
        self._start(values)
        for name in names:
            self._try({name: _long_length(rng, 1.5 * values[name])})
        self._shorten(rng.sample(names, min(rng.randrange(2), len(names))))
        return self._values

    def calls(self, small: Sequence[Values], configured: Sequence[Values]) -> Iterator[Values]:
        """The first has sizes of 1 and default scalars, which often make derived sizes 1 too."""
        scalars = self._search.signature.scalars
        defaults = {each.name: each.default for each in scalars if each.default is not None}
        yield small[0] | defaults | dict.fromkeys(self._search.all_sizes, 1)
        edges = iter(_VECTOR_EDGES)
        for turn in itertools.count(1):
            if turn % 6 == 0 and (length := next(edges, None)):
                yield self.with_sizes(small[0], itertools.repeat(length))
            elif turn % 6 == 3 and len(self._search.sizes) > 2:  # as a blocked product needs
                lengths = [self._rng.randint(_SHORT, 3 * _SHORT) for _ in range(3)]
                yield self.with_sizes(small[0], lengths)
            elif configured and self._rng.random() < 0.2:
                yield self.from_configured(self._rng.choice(configured))
            else:
                yield self.from_small(self._rng.choice(small))


def mixed_cases(
    search: CallSearch, derived: Sequence[Values], configured: Sequence[Values]
) -> Iterator[tuple[Values, str]]:
    """Yields each with its kind of data. They start from the cheapest of the `derived` calls, or
    from the config's shapes, whose sizes and scalars suit each other."""
    count, budget = budgets.mixed_case_count(search.settings), search.budgets.derived
    if not (count and derived and search.all_sizes):
        return
    small = sorted(derived, key=lambda values: search.costs.share(values, budget))[:8]
    configured = [*filter(search.solver.accepts, configured)]
    drawn = _CallMixer(search, [*small, *configured]).calls(small, configured)
    seen, kinds = {frozenset(values.items()) for values in derived}, itertools.cycle(_KINDS)
    for values in itertools.islice(drawn, 2 * count):
        if (key := frozenset(values.items())) in seen or not search.solver.accepts(values):
            continue
        seen.add(key)
        if search.costs.fits(values, budget):
            is_long = any(values[name] > _MAX_TIED_LENGTH for name in search.all_sizes)
            yield values, NORMAL if is_long else next(kinds)
            if not (count := count - 1):
                return
