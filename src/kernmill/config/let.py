"""Reads an implementation's `let`."""

import ast
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence

from kernmill_runtime.expressions import Expression, parse

from ..errors import BuildError
from ..model.abbreviations import written_out
from ..model.combinations import MAX_PRODUCT
from ..model.spec import Clause, Value
from . import keys
from .document import Fields, YamlNode
from .names import Namespace

Groups = Sequence[Mapping[str, Sequence[Value]]]
_MAX_CHOICES = 64


def _choices(
    names: Sequence[str], tunables: Groups, constraints: Sequence[Clause]
) -> Iterator[tuple[Value, ...]]:
    """The values of these tunables, except those that the constraints exclude for all types."""
    for group in tunables:
        own = [each for each in constraints if group.keys() >= set(each.expression.names)]
        read = {*names, *(name for each in own for name in each.expression.names)}
        varied = {name: values for name, values in group.items() if name in read}
        for values in itertools.islice(itertools.product(*varied.values()), MAX_PRODUCT):
            chosen = dict(zip(varied, values, strict=True))
            if all(each.expression(chosen) for each in own):
                yield tuple(chosen[name] for name in names)


def _least(term: Expression, tunables: Groups, constraints: Sequence[Clause]) -> Expression:
    if any(isinstance(node, ast.GeneratorExp) for node in ast.walk(term.tree)):
        raise BuildError("the expression of a `least` cannot read another `least`")
    names = [name for name in term.names if all(name in group for group in tunables)]
    if not names:
        return term
    rows: dict[str, None] = {}
    for choice in _choices(names, tunables, constraints):
        rows[repr(choice)] = None
        if len(rows) > _MAX_CHOICES:
            raise BuildError(f"`least` compares at most {_MAX_CHOICES} choices of tunables")
    if not rows:  # the constraints leave no variant, which is reported later
        return parse("0")
    # Rename the loop variables, so that they are not mistaken for a variant's own tunables.
    prefix = "_"
    while any(name.startswith(prefix) for name in term.names):
        prefix += "_"
    renamed = written_out(term, {name: parse(prefix + name) for name in names})
    targets = "".join(f"{prefix}{name}, " for name in names)
    return parse(f"min({renamed.text} for {targets} in ({', '.join(rows)},))")


def read_let(
    node: YamlNode,
    namespace: Namespace,
    known: Sequence[str],
    tunables: Groups,
    constraints: Sequence[Clause],
    specialized: Collection[str] = (),
) -> dict[str, Clause]:
    """Adds the names to the namespace. Each definition may use the names before it.

    The `specialized` names are constants like tunables, so they are not written out in other
    expressions. Returns their definitions.
    """
    constants: dict[str, Clause] = {}
    with namespace.declaring():
        for name, each in node.mapping().items():
            namespace.check_unused(name, each, "a name in `let`")
            fields = Fields(each, keys.LEAST) if each.is_mapping else None
            if each.is_null or each.is_list or (fields and "least" not in fields):
                raise each.error(f"{name} is an expression, or {{least: an expression}}")
            term = (fields["least"] if fields else each).clause()
            # A definition that is too long ends the list, since later ones would be too long too.
            with each.locating_errors():
                definition = written_out(term.expression, namespace.abbreviations)
            namespace.check(term, [*known, *constants], allow_dtypes=True)
            if fields:
                with each.locating_errors():
                    expanded = [namespace.expanded(clause) for clause in constraints]
                    definition = _least(definition, tunables, expanded)
            if name in specialized:
                constants[name] = Clause(definition, each.place)
                namespace.tunables = [*namespace.tunables, name]
            else:
                namespace.abbreviations[name] = definition
    return constants
