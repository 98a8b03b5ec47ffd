"""A function that is run on symbols gives an expression with the function's own values."""

import random

import pytest

from kernmill.backends.triton.symbols import NeedsCallError, Symbol, Tensor, evaluate
from kernmill_runtime.expressions import parse


def power_of_two(n):
    n -= 1
    for shift in (1, 2, 4, 8):
        n |= n >> shift
    return n + 1


FUNCTIONS = [
    lambda m, n: n % 64 == 0,
    lambda m, n: not n % 8,
    lambda m, n: m % 4 == 0 and n > 100,
    lambda m, n: m < 5 or n < m,
    lambda m, n: (m > 3) & (n % 2 == 1),
    lambda m, n: 10 < n <= m,
    lambda m, n: min(max(m // 3, 16), n),
    lambda m, n: 4 if n < 20 else 8 if m * n < 5000 else -m,
    lambda m, n: 1 << (n - 1).bit_length(),
    lambda m, n: power_of_two(n),
    lambda m, n: n in (1, 2, 64),
    lambda m, n: isinstance(n, int) and 100 - n > -3,
    lambda m, n: Tensor("x", "float16", [m, n], [n, 1]).numel() % 3 != 0,
    lambda m, n: Tensor("x", "float16", [m, 4], [n, 1]).is_contiguous(),
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_the_expression_equals_the_function(function):
    result, rng = evaluate(lambda: function(Symbol("m"), Symbol("n"))), random.Random(0)
    for _ in range(200):
        m, n = (rng.randint(1, rng.choice([8, 200])) for _ in range(2))
        assert parse(result.text)({"m": m, "n": n}) == function(m, n)
        assert result.is_boolean == isinstance(function(m, n), bool)


def test_a_result_that_is_the_same_on_every_branch_is_a_constant():
    assert evaluate(lambda: min(max(Symbol("n"), 5), 4)) == 4


def test_comparisons_that_follow_from_earlier_ones_add_no_branches():
    n = Symbol("n")
    assert evaluate(lambda: bool(n < 32 or n >= 16)) is True
    count = evaluate(lambda: sum(1 for limit in range(40) if n > limit))
    assert [parse(count.text)({"n": each}) for each in (0, 7, 99)] == [0, 7, 40]


@pytest.mark.parametrize(
    "function",
    [
        lambda n: {1: 2}[n],
        lambda n: [*range(n)],
        lambda n: "a" if n > 1 else "b",
        lambda n: sum(bool(n & (1 << bit)) for bit in range(20)),
        lambda n: Tensor("x", "float32", [n], [1]).max(),
    ],
)
def test_what_no_expression_can_say_is_an_error(function):
    with pytest.raises(NeedsCallError):
        evaluate(lambda: function(Symbol("n")))
