"""Reads `let`: names for expressions, written out wherever an implementation uses them."""

import ast
import itertools
from collections.abc import Collection, Mapping, Sequence

from . import keys
from .document import Fields, Node
from .names import Namespace, substituted
from .spec import Clause, Value

Groups = Sequence[Mapping[str, Sequence[Value]]]
_MAX_CHOICES = 64


def _least(clause: Clause, node: Node, tunables: Groups) -> Clause:
    """The minimum of an expression over all values of the tunables that it reads."""
    terms: dict[str, None] = {}
    for group in tunables:
        read = [name for name in group if name in clause.expression.names]
        for values in itertools.product(*(group[name] for name in read)):
            chosen = dict(zip(read, map(ast.Constant, values), strict=True))
            terms[substituted(clause.expression, chosen)] = None
            if len(terms) > _MAX_CHOICES:
                raise node.error(f"`least` compares at most {_MAX_CHOICES} choices of tunables")
    listed = ", ".join(terms)
    return node.clause(f"min({listed})" if len(terms) > 1 else listed)


def read_abbreviations(
    node: Node, namespace: Namespace, known: Sequence[str], tuned: Collection[str], tunables: Groups
) -> None:
    """Each may use those before it."""
    with namespace.declaring():
        for name, each in node.mapping().items():
            namespace.check_free(name, each, "a name in `let`")
            if name in tuned:
                raise each.error(f"{name} is already a tunable, so it cannot be a name in `let`")
            if each.is_mapping:
                fields = Fields(each, keys.LEAST)
                if "least" not in fields:
                    raise each.error(f"{name} is an expression, or {{least: an expression}}")
                inner = namespace.check(fields["least"].clause(), known, dtypes_too=True)
                clause = _least(inner, each, tunables)
            else:
                clause = namespace.check(each.clause(), known, dtypes_too=True)
            namespace.abbreviations[name] = clause.expression.tree
