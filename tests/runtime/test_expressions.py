import random

import pytest

from kernmill_runtime.errors import ExpressionError
from kernmill_runtime.expressions import Layout, parse
from kernmill_runtime.signature import type_names


def random_expression(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(["a", "b", "c", str(rng.randint(0, 9)), "2.5"])
    x, y, z = (random_expression(rng, depth - 1) for _ in range(3))
    operator = rng.choice(["+", "-", "*", "//", "%", "/", "<", "==", ">=", "!=", "and", "or"])
    return rng.choice(
        [
            *[f"({x} {operator} {y})"] * 4,
            f"(-{x})",
            f"(not {x})",
            f"({x} < {y} <= {z})",
            f"({x} if {y} else {z})",
            f"({x} in [{y}, {z}])",
            f"({x} not in ({y}, {z}))",
            f"min({x}, {y})",
            f"max({x}, {y}, {z})",
            f"abs({x})",
        ]
    )


def test_random_expressions_mean_what_they_do_in_python():
    rng = random.Random(1)
    for _ in range(2000):
        text, scope = random_expression(rng, 3), {name: rng.randint(-9, 9) for name in "abc"}
        try:
            wanted = eval(text, {}, scope)
        except ZeroDivisionError:
            with pytest.raises(ExpressionError, match="zero"):
                parse(text)(scope)
        else:
            assert parse(text)(scope) == wanted, text


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("cdiv(9, 4) * 10 + cdiv(8, 4)", 32),
        ("[gcd(12, 18), gcd(7, 0), gcd(3, 4)]", (6, 7, 1)),
        ("[next_pow2(0), next_pow2(1), next_pow2(5), next_pow2(64)]", (1, 1, 8, 64)),
        ("[log2(1), log2(2), log2(2.5), log2(64), log2(65), log2(2**60 + 1)]", (0, 1, 2, 6, 7, 61)),
        ("[stride(x, 0), stride(x, 1), stride(x, -1), numel(x)]", (15, 5, 1, 30)),
        ("[aligned(x, 16), aligned(x, 32)]", (True, False)),
        ("int32(7) + 1 << 2", 32),
        ("T == 'fp16' and T != 'bf16' and T in ['f16'] and T.size == 2", True),
        ("true and not false", True),
    ],
)
def test_functions_and_facts(text, value):
    assert parse(text)({"x": Layout((2, 3, 5), 16)} | type_names({"T": "float16"})) == value


def test_a_magic_division_by_log2_is_exact():
    magic, shift = map(parse, ("uint32(2 ** 32 * (next_pow2(d) - d) // d + 1)", "log2(d)"))
    largest = 2**31 - 1
    for d in [*range(1, 300), *(2**n + step for n in range(9, 31) for step in (-1, 0, 1)), largest]:
        for n in (0, d - 1, d, largest - largest % d - 1, largest):
            assert (n * magic({"d": d}) >> 32) + n >> shift({"d": d}) == n // d


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("open('f')", "calls open"),
        ("n[0]", "outside the subset"),
        ("n.real.imag", "outside the subset"),
        ("n.__class__", "n.__class__ is not defined"),
        ("lambda: 1", "outside the subset"),
        ("[i for i in n]", "outside the subset"),
        ("min(n, key=1)", "outside the subset"),
        ("n +", "is not an expression"),
        ("cdiv(n)", "takes 2 arguments"),
        ("log2(n - 3)", "log2 takes a number of at least 1, not 0"),
        ("log2('a')", "is not a number"),
        ("9 ** 9 ** 9", "grows past"),
        ("1 << 10 ** 9", "grows past"),
        ("'a' * 10 ** 9", "is not a number"),
        ("int8(128)", "does not fit int8"),
        ("aligned(n, 16)", "is not a tensor"),
        ("-" * 200 + "1", "nested"),
        ("1+" * 20000 + "1", "at most 40,000 characters"),
    ],
)
def test_refusals(text, cause):
    with pytest.raises(ExpressionError, match=cause):
        parse(text)({"n": 3})


def test_a_long_expression_evaluates_a_repeated_part_once_for_each_scope():
    class Counted(int):
        uses = 0

        def __neg__(self):
            Counted.uses += 1
            return -int(self)

    part = "(-length * tile + 1000000 * tile - 1000000 * tile)"
    total = " + ".join([part] * 10)
    expression = parse(f"{total} + min({total} for (tile,) in ((2,), (5,)))")
    scope = {"length": Counted(3), "tile": 1}
    assert expression(scope) == -30 - 150 and Counted.uses == 3
    assert scope.keys() == {"length", "tile"} and expression(scope | {"tile": 0}) == -150
