"""Reads an implementation's `let`."""

import ast
import itertools
from collections.abc import Iterator, Mapping, Sequence

from kernmill_runtime.expressions import Expression, parse

from ..errors import BuildError
from . import keys
from .abbreviations import MAX_WRITTEN_OUT, written_out
from .document import Fields, Node
from .names import Namespace
from .space import MAX_PRODUCT
from .spec import Clause, Value

Groups = Sequence[Mapping[str, Sequence[Value]]]
_MAX_CHOICES = 64


def _choices(term: Expression, tunables: Groups, constraints: Sequence[Clause]) -> Iterator[str]:
    """The term for each choice of tunables, bar those that constraints rule out for all types."""
    for group in tunables:
        own = [each for each in constraints if group.keys() >= set(each.expression.names)]
        read = {*term.names, *(name for each in own for name in each.expression.names)}
        varied = {name: values for name, values in group.items() if name in read}
        seen = set()
        for values in itertools.islice(itertools.product(*varied.values()), MAX_PRODUCT):
            chosen = dict(zip(varied, values, strict=True))
            given = {name: chosen[name] for name in term.names if name in chosen}
            if repr(given) not in seen and all(each.expression(chosen) for each in own):
                seen.add(repr(given))
                literals = {name: parse(ast.unparse(ast.Constant(given[name]))) for name in given}
                yield written_out(term, literals).text


def _least(term: Expression, tunables: Groups, constraints: Sequence[Clause]) -> Expression:
    terms: dict[str, None] = {}
    for choice in _choices(term, tunables, constraints):
        terms[choice] = None
        if len(terms) > _MAX_CHOICES:
            raise BuildError(f"`least` compares at most {_MAX_CHOICES} choices of tunables")
    if len(terms) < 2:  # with none, the constraints are to blame
        return parse(next(iter(terms), "0"))
    if len(text := f"min({', '.join(terms)})") > MAX_WRITTEN_OUT:
        raise BuildError(
            f"written out for {len(terms)} choices of tunables, this has more than "
            f"{MAX_WRITTEN_OUT:,} characters; what reads no tunable can go under `sizes`"
        )
    return parse(text)


def read_let(
    node: Node,
    namespace: Namespace,
    known: Sequence[str],
    tunables: Groups,
    constraints: Sequence[Clause],
) -> None:
    """Each name may use those before it."""
    with namespace.declaring():
        for name, each in node.mapping().items():
            namespace.check_free(name, each, "a name in `let`")
            if any(name in group for group in tunables):
                raise each.error(f"{name} is already a tunable, so it cannot be a name in `let`")
            fields = Fields(each, keys.LEAST) if each.is_mapping else None
            if each.is_null or each.is_list or (fields and "least" not in fields):
                raise each.error(f"{name} is an expression, or {{least: an expression}}")
            term = (fields["least"] if fields else each).clause()
            with each.blamed():  # one that is too long ends the list, since later ones would be too
                meaning = written_out(term.expression, namespace.abbreviations)
            namespace.check(term, known, dtypes_too=True)
            if fields:
                with each.blamed():
                    meaning = _least(meaning, tunables, [*map(namespace.written_out, constraints)])
            namespace.abbreviations[name] = meaning
