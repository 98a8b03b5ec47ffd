"""Translating the manifest's expressions to C."""

from kernmill.package.clib.expressions import CExpression, LetScope, Translator


def test_lets_are_defined_in_the_order_of_their_use():
    """Their C names are numbered in this order, so it must not depend on string hashing."""
    names, defined = list("hgfedcba"), []

    def define(name, scope):
        defined.append(name)
        return CExpression(name)

    scope = LetScope({}, dict.fromkeys(names, "1"), define)
    Translator().translate(f"min({' + '.join(names)} + p for (p,) in ((1,), (2,)))", scope)
    assert defined == names
