"""Loops whose count or end is known only at run time, with the same function run by NumPy as the oracle."""

import dataclasses
import math
import warnings

import numpy as np
import pytest
from against_numpy import assert_same, builds, check, normal

import tileweld


def vector(n, seed=0):
    return normal(n, dtype=float, seed=seed)


def system(n):
    return normal(n, n, dtype=float) + 2 * n * np.eye(n), vector(n)


def heat(u, steps, rate):
    for _ in range(steps):
        flux = u[2:] - 2 * u[1:-1] + u[:-2]
        u[1:-1] += rate * flux
    return u.sum()


def jacobi(a, b, tol):
    x, d, error, turns = np.zeros_like(b), np.diag(a), np.inf, 0
    while error > tol and turns < 500:
        new = (b - a @ x) / d + x
        error = np.abs(new - x).max()
        x = new
        turns += 1
    return x, turns, error


def newton(a, most):
    x = a.copy()
    for turn in range(most):
        step = (x * x - a) / (2 * x)
        x = x - step
        if np.abs(step).max() < 1e-9:
            return x, turn
    raise RuntimeError("no convergence")


def conjugate_gradients(a, b):
    a = a.T @ a
    x, r = np.zeros(len(b)), b.copy()
    p, old = r.copy(), r @ r
    for _ in range(200):
        q = a @ p
        alpha = old / (p @ q)
        x += alpha * p
        r -= alpha * q
        if math.sqrt(new := r @ r) < 1e-12:
            break
        p, old = r + new / old * p, new
    else:
        x[:] = 0
    return x


def recurrence(x, decay):
    y, total, best = np.empty_like(x), 0, -math.inf
    y[0] = x[0]
    for i in range(1, len(x)):
        y[i] = decay * y[i - 1] + x[i]
    for i, value in enumerate(y):
        if value < 0:
            continue
        total += value * i
        best = max(best, value)
    return y, total, best


def tridiagonal(d, rhs):
    d, x = d + 4, rhs.copy()
    for i in range(1, len(d)):
        d[i] -= 1 / d[i - 1]
        x[i] -= x[i - 1] / d[i - 1]
    x[-1] /= d[-1]
    for i in reversed(range(len(d) - 1)):
        x[i] = (x[i] - x[i + 1]) / d[i]
    return x


def swapping(u, steps):
    v = u.copy()
    for _ in range(steps):
        v[1:-1] = (u[2:] + u[:-2]) / 2
        u, v = v, u
    return u, v


def nested(x, rows):
    out = np.zeros((rows, len(x)))
    for i in range(rows):
        for j in range(i, -1, -2):
            x = x * 0.5 + j
        row = out[i]
        row[:] = x
        out[i, 0] = i
    return out


@dataclasses.dataclass
class Body:
    x: np.ndarray
    v: np.ndarray

    def kick(self, dt):
        self.v = self.v - dt * self.x


def orbit(x, end):
    body, clock, pair = Body(x, x * 0), {"t": 0}, (x, 1)
    while clock["t"] < end:
        body.kick(0.125)
        body = Body(body.x + 0.125 * body.v, body.v)
        clock["t"] += 0.125
        pair = (pair[0] + body.x, -pair[1])
    return body.x, clock, pair


def search(x, limit):
    i = 0
    while i < len(x) and x[i] < limit:
        i += 1
    return i, x[:i]


def written_afterwards(x, n):
    y = x
    for _ in range(n):
        y = y + 1
    y[0] = 7
    return y


def explicit(x, n):
    y = tileweld.fori_loop(1, n, lambda i, y: y + i * x, x)
    halve = lambda s: {"y": s["y"] / 2, "turns": s["turns"] + 1}  # noqa: E731
    return tileweld.while_loop(lambda s: abs(s["y"]).max() > 1e-3, halve, {"y": y, "turns": 0})


def with_numpy(a, b, n):
    for _ in range(n):
        b = b + np.linalg.solve(a, b)
        if b.sum() > 1e3:
            break
    return b


CASES = {
    heat: (1, [(vector(9), 5, 0.1), (vector(40), 0, 0.2), (vector(3), 300, 0.1), (vector(9), -2, 0.1)]),
    jacobi: (1, [(*system(4), 1e-9), (*system(9), 1e-3), (*system(5), 0.0 - 1)]),
    newton: (1, [(vector(4) ** 2 + 1, 50), (vector(9) ** 2 + 1e4, 60)]),
    conjugate_gradients: (1, [system(4), system(7)]),
    recurrence: (1, [(vector(9), 0.5), (vector(200), 0.9)]),
    tridiagonal: (1, [(vector(9), vector(9, 1)), (vector(50), vector(50, 1)), (vector(1), vector(1, 1))]),
    swapping: (3, [(vector(9), n) for n in (5, 4, 7, 0, 10, 2)]),
    nested: (1, [(vector(3), 4), (vector(5), 9), (vector(5), 0)]),
    orbit: (1, [(vector(3), 1.0), (vector(4), 3.3)]),
    search: (1, [(vector(9), 0.5), (vector(20), 99.0), (vector(5), -99.0)]),
    written_afterwards: (2, [(vector(3), n) for n in (2, 0, 1, 5)]),
    explicit: (1, [(vector(3), 4), (vector(8), 30), (vector(8), 0)]),
    with_numpy: (1, [(*system(3), 4), (*system(5), 900)]),
}


@pytest.mark.filterwarnings("ignore:jit runs np.linalg.solve")
@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_a_loop_needs_no_build_for_each_count(function):
    count, calls = CASES[function]
    check(function, *calls, count=count)


def test_a_path_that_raises_leaves_its_calls_to_numpy():
    def drain(x, n):
        for _ in range(n):
            x -= 1
            if x[0] < 0:
                raise ValueError(f"it has reached {x[0]}")

    jitted, x = check(drain, (np.full(2, 5.0), 3)), np.full(2, 2.0)
    with pytest.raises(ValueError, match="reached -1"):
        jitted(x, 9)
    assert x.tolist() == [-1, -1] and builds(jitted) == 1


def appends(x, n):
    sums = []
    for _ in range(n):
        sums.append((x := x * 2).sum())
    return sums


def draws(x, n):
    rng = np.random.default_rng(0)
    for _ in range(n):
        x = x + rng.normal()
    return x


def advances(x, n):
    squares = (k * k for k in range(99))
    for _ in range(n):
        x = x + next(squares)
    return x


def overflows(x, n):
    product = 1
    for k in range(1, 10 * n):
        product *= k
    return x * float(product)


@pytest.mark.parametrize(
    ("function", "reason"),
    [(appends, "makes a list longer"), (draws, "draws random"), (advances, "a generator"), (overflows, "64 bits")],
)
def test_what_no_native_loop_can_do_is_left_to_numpy(function, reason):
    jitted = tileweld.jit(function)
    with pytest.warns(UserWarning, match=reason):
        assert_same(jitted(vector(3), 4), function(vector(3), 4))
    with warnings.catch_warnings(action="error"):
        assert_same(jitted(vector(3), 5), function(vector(3), 5))


def test_a_loop_that_python_needs_is_unrolled():
    def weighed(x):
        weights, total = {0: 1.0, 1: 5.0, 2: 7.0}, 0
        for i in range(len(x)):
            total = total + weights[i] * x[i]
        return total, [total] * i

    check(weighed, (vector(2),), (vector(3),), count=2)


def test_without_source_the_error_names_the_explicit_forms():
    names = {}
    exec("def f(x):\n    while x.sum() > 1:\n        x = x / 2\n    return x", names)
    with pytest.raises(tileweld.UnsupportedError, match=r"<string>:2: .*tileweld\.while_loop"):
        tileweld.jit(names["f"])(np.ones(3))


def test_source_that_has_changed_is_not_used(tmp_path):
    path, names = tmp_path / "edited.py", {}
    source = "def f(x):\n    for _ in range(40):\n        x = x + 1\n    return x\n"
    exec(compile(source, str(path), "exec"), names)
    path.write_text(source.replace("+", "-"))
    check(names["f"], (np.ones(3),))
