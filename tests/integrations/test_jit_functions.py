"""What NumPy's ufuncs, functions and indices mean, many to a compile."""

import numpy as np
import pytest
from against_numpy import check, normal

EDGES = [0.0, -0.0, 1, -1, 0.5, -2.5, 3, 8, 1000, -7.25, 1e-30, np.inf, -np.inf, np.nan]
UNARY = (
    "sqrt exp expm1 exp2 log log1p log2 log10 tanh sin cos tan sinh cosh arcsin arccos arctan arcsinh arccosh arctanh "
    "floor ceil trunc rint absolute negative positive square reciprocal cbrt sign isnan isinf isfinite deg2rad rad2deg "
    "logical_not"
)
BINARY = (
    "add subtract multiply divide floor_divide remainder fmod maximum minimum fmax fmin hypot arctan2 logaddexp "
    "heaviside copysign equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor"
)


def applying(names):
    return lambda *operands: {name: getattr(np, name)(*operands) for name in names.split()}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ufuncs_on_floats_at_their_edges(dtype):
    x = np.array(EDGES, dtype)
    a, b = (grid.ravel() for grid in np.meshgrid(x, x))
    check(lambda x, a, b: (applying(UNARY)(x), applying(BINARY + " power")(a, b), np.signbit(x)), (x, a, b))


def test_ufuncs_on_integers_and_bools():
    values = np.array([-128, -127, -7, -1, 0, 1, 3, 127], np.int8)
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    names = "add subtract multiply divide floor_divide remainder fmod maximum bitwise_xor left_shift right_shift less"

    def function(a, b, big):
        p, q = a > 0, b < 0
        return (
            applying(names)(a, b),
            applying("add multiply maximum less bitwise_and floor_divide")(p, q),
            applying("less equal greater_equal")(a.astype(np.int64), big),
            (a ** (b & 3), ~p, ~a, abs(a), np.sign(a), np.floor(a), np.sqrt(a), a < 1000, a + big, a * 2.5, p + 1),
        )

    check(function, (a, b, b.astype(np.uint64)))


def test_reductions_and_scans():
    def function(x, k):
        return [
            [
                x.sum(),
                x.sum(1),
                x.mean((0, 2), keepdims=True),
                x.max(-1),
                np.min(x),
                x.prod(0),
                x.var(1, ddof=1),
                x.std(),
            ],
            [k.sum(), k.mean(0), k.max(), k.var(), (k > 0).sum(1), (k > 0).any(0), np.all(k), k.sum(dtype=np.int8)],
            [x.argmax(), x.argmin(1), k.argmax(0, keepdims=True), np.count_nonzero(k), np.ptp(x, 0), np.add.reduce(x)],
            [
                x.cumsum(),
                x.cumsum(1),
                np.cumprod(k, 0),
                np.maximum.accumulate(x),
                np.sort(x, 1),
                np.argsort(k, stable=True),
            ],
            [np.linalg.norm(x), np.linalg.norm(x, 1, axis=1), np.linalg.norm(k, np.inf, 0), x.sum(where=x > 0)],
            [x.max(0, initial=0.5), np.average(x, 1, abs(x) + 1), np.nansum(np.sqrt(x)), np.diff(x, 2, 1), np.trace(k)],
        ]

    def arguments(*shape):
        return normal(*shape), (normal(*shape[:2]) * 3).astype(np.int16)

    check(function, arguments(3, 4, 5), arguments(1, 19, 2))


def test_shapes_and_products():
    def function(x, y):
        n, m = x.shape
        return [
            [x.T, x.reshape(m, -1), x.ravel(), np.expand_dims(x, (0, -1)), np.flip(x), np.moveaxis(x[None], 0, -1)],
            [
                np.concatenate([x, x + 1], 1),
                np.stack([y, y], -1),
                np.vstack([x, y]),
                np.hstack([y, [1, 2]]),
                np.tile(y, (2, 2)),
            ],
            [np.repeat(x, 2, 0), np.roll(x, 1, 0), np.roll(x, (-1, 7), (0, 1)), np.roll(x, 2), np.split(x, [1, 3], 1)],
            [
                np.pad(x, 1),
                np.pad(x, ((0, 2), (1, 0)), "edge"),
                np.tril(x, 1),
                np.triu(x),
                np.diagonal(x, 1),
                np.diag(y),
            ],
            [
                x @ y,
                y @ x.T,
                np.dot(x, x.T),
                np.outer(y, y),
                np.einsum("ij,kj->ik", x, x),
                np.tensordot(x, x),
                np.inner(x, y),
            ],
            [np.zeros((n, 2)), np.ones_like(x, int), np.full(len(y), y[0]), np.arange(1, n * 2, 2), np.eye(n, m, 1)],
            [
                np.linspace(0, y[0], m),
                np.meshgrid(y, x[:, 0]),
                np.array([y[0], 2.0]),
                np.broadcast_to(y, (2, m)),
                x.size,
            ],
            [
                np.where(x > 0, x, 0),
                np.clip(x, -0.5, y),
                x.round(1),
                np.select([x < 0, x < 1], [1, x], 2.0),
                np.subtract.outer(y, y),
            ],
            [
                np.take_along_axis(x, np.argsort(x, 0), 0),
                np.take(y, [0, -1]),
                np.nan_to_num(np.log(x)),
                np.cross(x[:, :3], y[:3]),
            ],
        ]

    check(function, (normal(3, 4), normal(4)), (normal(17, 9), normal(9)))


def test_indexing():
    def function(x, i, k):
        return [
            [
                x[1],
                x[-1, 2],
                x[1:-1],
                x[::-1, ::2],
                x[..., None, -2:],
                x[5:1:-2],
                x[:100, 50:],
                x[0, 0, 0],
                x[k],
                x[:k, -k:],
            ],
            [x[i], x[:, i], x[i, :, i], x[i[:, None], i], x[0, :, i], x[[0, 1], 1:], x[:, i, 0]],
            [x[x > 0], x[x[:, 0, 0] > 0], np.where(x > 1), x[x > 0].mean(), np.arange(9.0)[i]],
        ]

    check(function, (normal(4, 3, 5), np.array([2, -1]), 2), (normal(7, 6, 3), np.array([0, 1, 1]), -1))


def test_assignment_reaches_through_views():
    def function(x, i):
        y = np.zeros_like(x)
        inside = y[1:-1, 1:-1]
        inside += x[2:, :-2]
        y[0] = 1
        y.T[-1] -= x[:, 0]
        y[::2, ::-3] *= 3
        before = y.copy()
        y[y < 0] = -1
        y[i] = x[i] * 2
        y[1, i] += 5
        y[x > 1] = x[x > 1]
        np.multiply(y, 2, out=y, where=x > 0)
        total = 0
        total += y.sum()
        z = np.empty((2, x.shape[1]), np.int32)
        z[0], z[1] = y[0], 7
        return y, before, inside, total, z

    check(
        function,
        (normal(5, 6), np.array([0, 2])),
        (normal(3, 4), np.array([1])),
        (normal(12, 19), np.array([-1, 3])),
        count=None,
    )


def test_a_function_may_write_to_its_arguments():
    def step(position, velocity, dt):
        velocity -= dt * position
        position[1:] += dt * velocity[1:]

    jitted = check(step, (normal(9), normal(9, seed=1), 0.1), (normal(300), normal(300, seed=1), 0.5))
    both, want = normal(2, 8), normal(2, 8)
    jitted(both[0, ::2], both[1, ::2], 0.5)
    step(want[0, ::2], want[1, ::2], 0.5)
    np.testing.assert_allclose(both, want, rtol=1e-6)


def test_a_gather_sees_what_its_own_kernel_has_just_stored():
    a, b = normal(4), normal(6)  # outside arrays have fixed sizes, so the kernel is straight code
    check(lambda: np.linalg.norm(np.stack([np.linalg.norm(a), np.linalg.norm(b)])), ())
