"""The size algebra against plain integers."""

import itertools

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tileweld.ir.sizes import (
    Axis,
    Symbol,
    evaluate,
    exact_quotient,
    interval,
    maximum,
    minimum,
    proves,
    stride,
    substitute,
    text,
)

N, M, K = Symbol("n"), Symbol("m"), Symbol("k", 2, 9)
ROW, COLUMN, LANE = Axis("row", N), Axis("column", M), Axis("lane", 4)
VARIABLES = {var.name: var for var in (N, M, K, ROW, COLUMN, LANE)}

OPERATORS = {
    "+": (lambda a, b: a + b,) * 2,
    "-": (lambda a, b: a - b,) * 2,
    "*": (lambda a, b: a * b,) * 2,
    "//": (lambda a, b: a // b,) * 2,
    "%": (lambda a, b: a % b,) * 2,
    "min": (minimum, min),
    "max": (maximum, max),
}

trees = st.recursive(
    st.sampled_from(list(VARIABLES)) | st.integers(-8, 16),
    lambda smaller: st.tuples(st.sampled_from(list(OPERATORS)), smaller, smaller),
    max_leaves=8,
)


def points():
    """Every combination of small sizes, with each axis at both ends of its range and inside it."""
    for n, m, k in itertools.product((1, 2, 5, 12), (1, 3, 8), (2, 7)):
        for row, column, lane in itertools.product({0, n // 2, n - 1}, {0, m - 1}, (0, 1, 3)):
            yield dict(n=n, m=m, k=k, row=row, column=column, lane=lane)


POINTS = list(points())[::3]


def build(tree, leaves, which):
    if isinstance(tree, tuple):
        return OPERATORS[tree[0]][which](build(tree[1], leaves, which), build(tree[2], leaves, which))
    return leaves.get(tree, tree)


def cases(tree):
    """The expression, and its true value at each point where no divisor is 0."""
    found = []
    for point in POINTS:
        try:
            found.append((point, build(tree, point, 1)))
        except ZeroDivisionError:
            continue
    assume(found)
    return build(tree, VARIABLES, 0), found


@settings(max_examples=600)
@given(trees)
def test_simplifying_keeps_the_value(tree):
    size, values = cases(tree)
    printed = compile(text(size), "size", "eval")
    for point, value in values:
        assert eval(printed, {}, point) == value
    point, value = values[-1]
    assert evaluate(size, lambda var: point[var.name]) == value


@settings(max_examples=600)
@given(trees)
def test_proofs_and_intervals_are_sound(tree):
    size, values = cases(tree)
    low, high = interval(size)
    assert all(low <= value <= high for _, value in values)
    least = min(value for _, value in values)
    assert not proves(size - least - 1)
    assert not proves(max(value for _, value in values) - 1 - size)


polynomials = st.recursive(
    st.sampled_from([N, M, K]) | st.integers(-6, 6),
    lambda smaller: st.builds(lambda op, a, b: OPERATORS[op][0](a, b), st.sampled_from("+-*"), smaller, smaller),
    max_leaves=5,
)


@given(polynomials, polynomials, polynomials)
def test_equal_polynomials_have_one_form(a, b, c):
    assert (a + b) * c == c * b + a * c
    assert b == 0 or exact_quotient(a * b, b) == a


def test_a_reshape_and_its_inverse_leave_no_division():
    flat = (ROW * M + COLUMN) * 4 + LANE
    assert (flat // 4 // M, flat // 4 % M, flat % 4) == (ROW, COLUMN, LANE)
    element = Axis("element", N * M)
    assert substitute(ROW * M + COLUMN, {ROW: element // M, COLUMN: element % M}) == element


def test_ranges_of_symbolic_axes_are_proved():
    assert proves(N * M - 1 - (ROW * M + COLUMN))
    assert proves(minimum(N, 512) - minimum(N, 3))
    assert not proves(N - 1)


def test_a_stride_is_known_only_where_it_is_even():
    assert stride(ROW * M * 3 + COLUMN, ROW) == M * 3
    assert stride(ROW // 2 + COLUMN, ROW) is None
    assert stride(COLUMN, ROW) == 0
