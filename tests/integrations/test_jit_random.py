"""Random expressions, with NumPy as the oracle for values, shapes and dtypes."""

import operator

import numpy as np
from against_numpy import check
from hypothesis import given, settings
from hypothesis import strategies as st

DTYPES = [np.dtype(name) for name in "? i1 u1 i2 u2 i4 u4 i8 u8 f4 f8".split()]  # noqa: SIM905
# Each of these is exact on small whole numbers, so no rounding can tip a comparison or a cast.
UNARY = [
    *(
        operator.neg,
        operator.abs,
        operator.invert,
        np.sign,
        np.square,
        np.logical_not,
        np.transpose,
        np.flip,
        np.cumsum,
    ),
    *(np.sum, np.max, np.any, np.argmin, np.sort, np.ravel),
    lambda x: x.sum(-1, keepdims=True),
    lambda x: x.min(0),
    lambda x: x[..., 1:],
    lambda x: x[::-2],
    lambda x: x[-1],
    lambda x: x[..., None],
    lambda x: np.clip(x, 1, 3),
    lambda x: x.astype(np.float32),
    lambda x: (x != 0).astype(np.int8),
]
BINARY = [
    *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.and_, operator.xor),
    *(operator.lt, operator.eq, operator.ge, operator.matmul, np.maximum, np.minimum, np.logical_or),
    lambda a, b: np.where(a > 1, a, b),
    lambda a, b: np.concatenate([a, b]),
]
LAST = [np.mean, np.exp, np.sqrt, np.var, lambda x: x / 3, lambda x: x * 0.5, lambda x: x]
steps = st.tuples(st.sampled_from(UNARY + BINARY + BINARY), st.integers(0, 99), st.integers(0, 99))


def evaluate(program, values):
    values = list(values)
    for function, *places in program:
        operands = [values[place % len(values)] for place in places[: 1 + (function in BINARY)]]
        values.append(function(*operands))
    return values


def valid_part(program, calls):
    """The steps that NumPy takes in every call, and whose results are small, so that nothing rounds."""
    kept = []
    for step in program:
        try:
            with np.errstate(all="raise"):
                results = [evaluate([*kept, step], arguments)[-1] for arguments in calls]
        except (TypeError, ValueError, IndexError, AttributeError, ArithmeticError):
            continue
        if all(
            isinstance(x, np.ndarray | np.generic)
            and x.dtype != np.float16
            and np.size(x)
            and np.all(abs(x.astype(float)) < 500)
            for x in results
        ):
            kept.append(step)
    return kept


@settings(max_examples=8)
@given(
    st.lists(st.sampled_from(DTYPES), min_size=3, max_size=3),
    st.lists(steps, min_size=24, max_size=24),
    st.sampled_from(LAST),
    st.integers(0, 99),
)
def test_random_expressions(dtypes, program, last, seed):
    rng = np.random.default_rng(seed)

    def arguments(n, m):
        arrays = [
            rng.integers(0 if t.kind in "ub" else -4, 5, s).astype(t)
            for t, s in zip(dtypes, [(n, m), (m,), (n, m)], strict=True)
        ]
        return (*arrays, int(rng.integers(1, 4)), float(rng.integers(1, 4)))

    calls = [arguments(3, 5), arguments(4, 19)]
    program = valid_part(program, calls)

    def function(*values):
        made = evaluate(program, values)[len(values) :]
        return made, [last(x) for x in made[-2:]]

    check(function, *calls, count=None)
