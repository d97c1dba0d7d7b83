"""Python's side of a jitted function: outside state, side effects, type tests, integers, lists and writes."""

import pytest
from against_numpy import check_program

# Each program has the number of builds that it may take.
COMPILED = {
    "globals and closures": (
        2,
        """
        import types
        RATE, TABLE, CONFIG = 2.0, np.ones(4), {"deep": [types.SimpleNamespace(k=1)]}
        module = types.ModuleType("settings")
        module.shift = np.float32(0.5)
        def make(offset):
            def f(x, gain=1.0, *, bias=0.0):
                return x * RATE + TABLE * gain + CONFIG["deep"][0].k + offset + module.shift + bias
            def move(new):
                nonlocal offset
                offset = new
            return f, move
        plain, move = make(0.0)
        f = jit(plain)
        for n in range(5):
            RATE, TABLE[1], CONFIG["deep"][0].k, module.shift = n / 3, n, n, np.float32(n)
            plain.__defaults__, plain.__kwdefaults__["bias"] = (n + 1.0,), n / 2
            move(n * 1.5)
            see(f(x))
            TABLE = TABLE + 1
            see(f(x))
        """,
    ),
    "helpers, partials, methods and classes": (
        None,
        """
        import abc, dataclasses, functools
        class Base(abc.ABC):
            gain = 2.0
            @abc.abstractmethod
            def extra(self): ...
            def __call__(self, x):
                return x * self.gain + np.zeros(len(x)) + self.extra()
        @dataclasses.dataclass(slots=True)
        class Options:
            shift: float
        class Layer(Base):
            def __init__(self):
                self.options, self.unused = Options(1.0), open
            @property
            def shift(self):
                return self.options.shift
            def extra(self):
                return self.shift + getattr(self, "late", 0)
            def __call__(self, x):
                return super().__call__(x) + isinstance(self, Base) + (type(self) is Layer)
            @jit
            def method(self, x):
                return helper(self(x)) + scaled(x) + bound()
        layer, helper = Layer(), np.sin
        scaled, bound = functools.partial(lambda x, by: x * by, by=2.0), layer.extra
        see(layer.method(x))
        for change in (
            "Base.gain = 3.0; layer.options.shift = 5.0; scaled.keywords['by'] = 4.0",
            "Layer.gain = 7.0", "layer.gain = 9.0", "layer.late = 1", "bound = Layer().extra",
            "helper = lambda x: x + 1", "Layer.extra = lambda self: -1.0", "layer = Layer()",
        ):
            exec(change)
            see(layer.method(x))
        """,
    ),
    "outside values that Python needs": (
        3,
        """
        STEPS, M, TAPS, NAMES = 2, np.eye(4) * 2, [1.0, 2.0], {2: 1.0, 3: 4.0}
        @jit
        def f(x):
            for _ in range(STEPS):
                x = np.linalg.inv(M) @ x
            return sum(tap * x for tap in TAPS) * NAMES[STEPS]
        see(f(x))
        STEPS = 3
        see(f(x))
        M[0, 1] = 1
        see(f(x), f(x))
        """,
    ),
    "imports, dict subclasses and registered classes": (
        2,
        """
        import abc
        class Settings(dict):
            __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__
        class Field(abc.ABC): ...
        Field.register(np.ndarray)
        @jit
        def f(x, settings):
            import random
            settings.calls += 1
            return x * settings.rate * random.random() * isinstance(x, Field) / np.prod(x.shape) * min(x.shape + (3,))
        settings = Settings(rate=1.0, calls=0)
        for n in 4, 3, 2:
            settings["rate"] = n / 2
            see(f(x[:n], settings), dict(settings))
        """,
    ),
    "a transposed outside matrix": (
        1,
        """
        M = np.arange(8.0).reshape(4, 2).T
        @jit
        def f(x):
            M[0] += x
            return M @ x
        see(f(x), f(x), M)
        """,
    ),
    "random numbers": (
        None,
        """
        import random, time
        from numpy.random import rand
        def noise(shape):
            return np.random.normal(0, 2, shape) + rand() + random.gauss(0, 1)
        @jit
        def f(x, y, rng):
            x = x + rng.random(len(x)) * noise((x + y).shape) + np.random.default_rng(3).random(x.shape)
            return (x if random.random() < 0.5 else -x), rng.integers(9), time.time() > 0
        rng = np.random.default_rng(1)
        for a, b in (x, x), (x[:1], x), (x, x), (x[:3], x[:3]), (x[:1], x[:2]), (x, x):
            see(f(a, b, rng))
        see(rng.random(), np.random.rand(), random.random())
        """,
    ),
    "writes to outside state": (
        2,
        """
        CALLS, history, TOTAL, last = 0, [], np.zeros(4), {}
        class Optimiser:
            def __init__(self):
                self.t, self.w, self.m = 0, np.ones(4), np.zeros(4)
            @jit
            def step(self, g):
                global CALLS
                CALLS += 1
                self.t += 1
                self.m = 0.9 * self.m + g
                self.w -= self.m / (1 - 0.9**self.t)
                TOTAL[1:] += g[1:]
                history.append((self.t, self.w.sum()))
                last["g"] = g
        optimiser = Optimiser()
        w = optimiser.w
        for _ in range(6):
            optimiser.step(x)
            see(vars(optimiser), optimiser.w is w, last["g"] is x, CALLS, history, TOTAL)
        """,
    ),
    "objects that turn out to be one": (
        None,
        """
        class Box:
            v = 1.0
        @jit
        def f(x, a, b):
            a.v = 5.0
            return x * b.v
        one = Box()
        see(f(x, Box(), Box()), f(x, one, one), f(x, Box(), Box()))
        same = jit(lambda a, b: (a + b, a is b))
        see(same(x, x), same(x, x + 1), same(x, x))
        add = jit(lambda a, b: np.add(a, 1, out=a) + b)
        see(add(x, x + 1), add(x, x), x)
        """,
    ),
    "type tests": (
        None,
        """
        import collections.abc, numbers
        def describe(v):
            match v:
                case bool(): kind = "bool"
                case int() | float(): kind = "number"
                case np.ndarray(): kind = "array"
                case [_, *_]: kind = "sequence"
                case _: kind = "other"
            try:
                rank = v.ndim
            except AttributeError:
                rank = None
            kinds = np.ndarray, np.generic, np.floating, float, int, list, numbers.Real, numbers.Integral
            return (
                kind, rank, type(v).__name__, [isinstance(v, k) for k in (*kinds, collections.abc.Iterable)],
                type(v) is np.ndarray, np.isscalar(v), np.ndim(v), np.iterable(v), v is True, v is None,
                [hasattr(v, name) for name in ("shape", "__len__", "tolist", "is_integer", "tensor")],
            )
        @jit
        def f(x, *values):
            made = x.sum(), x[0], x[0, ...], len(x), len(x) > 2, np.asarray(x[0]), np.where(x[0] > 0, 1, 2), x.shape
            return [describe(v) for v in (x, *values, *made)]
        for flag in True, False:
            see(f(x, 2.0, 3, flag, np.float32(1), np.float64(1), np.array(1), [1, 2], (1.0,), None))
        """,
    ),
    "branches on numbers": (
        2,
        """
        f = jit(lambda x, w, flag: x * float(w) if flag and w > 0 else x - max(w, 1))
        for w in 1, 2, -3, 4, -5:
            see(f(x, w, True), f(x, w, False))
        """,
    ),
    "sizes that broadcast": (
        None,
        """
        f = jit(lambda y: (y + np.ones(2), y + np.ones(3)))
        g = jit(lambda y: [row * len(y) for row in y[:2] + y[1:3]])
        see(f(x[:1]), g(x), g(x[:2]))
        """,
    ),
    "integers of any size": (
        1,
        """
        import math
        @jit
        def f(x, k):
            n, m = len(x), len(x[x > 0])
            big = (n * 10**9) ** 3
            return (
                x / big, big, big % 7, x * (k * k * k), k**5 // (k + 1), (k << 70) > big, x * 2**-n, x + 2**70,
                x * math.factorial(n * 9), x * (m * 10**9 * m * 10**9 * m * 10**9), x[: n * n // 4], divmod(k, 3),
            )
        for n, k in (4, 3), (3, 10**12), (2, -(10**30)):
            see(f(x[:n], k))
        """,
    ),
    "lists and tuples": (
        None,
        """
        import collections
        Pair = collections.namedtuple("Pair", "a b")
        @jit
        def f(x, sizes, pair):
            sizes.append(7)
            return x * len(sizes * 2), np.array(sizes + [3]), [0] * x.ndim, sizes == [1, 2, 7], Pair(pair.b, x * pair.a)
        for sizes in [1, 2], [1, 3], [4, 5]:
            see(f(x, sizes, Pair(2.0, x)), sizes)
        rows = [sizes, sizes]
        see(jit(lambda: sizes.append(1) or np.array(rows))())
        """,
    ),
    "a list of any length as an array": (
        1,
        """
        f = jit(lambda x, items: (np.asarray(items) * x[0], np.mean(items) / len(items), x[:1] + np.sum(items)))
        for n in 2, 5, 3000:
            see(f(x, [0.5 * i for i in range(n)]))
        """,
    ),
    "ways to write": (
        None,
        """
        @jit
        def f(step, a, b, c, s):
            step += 1
            s += 1
            step[...] *= 2
            held, copied = a[1, 1, ...], a[1, 1]
            held += 5
            copied += 7
            row = a[0, ...]
            row *= 3
            a.flat[2] = -1
            a.flat[4:9] = [1, 2]
            b.fill(2)
            b.reshape(-1)[1] = 8
            b.ravel()[::2] += 1
            np.copyto(b, a, where=a > 3)
            np.fill_diagonal(b, 0.5)
            np.put(b, [1, -2], [6, 7])
            np.putmask(b, b > 7, -a)
            np.sum(a, axis=0, out=c)
            np.clip(c, 0, 9, out=c)
            np.cumsum(c, out=c)
            c[::-1].sort()
            np.asarray(step)[()] += s
            return held, copied, s
        for n in 3, 4:
            values = np.array(3.0), np.arange(n * 4.0).reshape(n, 4), np.zeros((n, 4)), np.zeros(8)[::2], np.float64(1)
            see(f(*values), values)
        """,
    ),
}

LEFT_TO_NUMPY = {
    "iterators": """
        import itertools
        counter, stream = itertools.count(), (n * n for n in range(9))
        f = jit(lambda x: x * next(counter) + next(stream))
        see(f(x), f(x), f(x))
        """,
    "printing": """
        import io
        log = io.StringIO()
        f = jit(lambda x: print(x.sum(), file=log))
        see(f(x), f(x + 1), log.getvalue())
        """,
    "a queue": """
        queue = [1.0, 2.0, 3.0]
        f = jit(lambda x: x * np.random.rand() * queue.pop())
        see(f(x), f(x), queue)
        """,
    "shuffling": """
        f, rng = jit(lambda x, rng: rng.shuffle(x)), np.random.default_rng(0)
        see(f(x, rng), f(x, rng), x)
        """,
    "overlapping arguments": """
        @jit
        def f(a, b):
            a += 1
            return a + b
        see(f(x[:2], x[2:]), f(x, x), f(x[1:], x[:-1]), f(x[::2], x[1::2]), x)
        """,
    "a reshape that copies": """
        @jit
        def f(a):
            a.reshape(-1)[0] = 9
        see(f(x.reshape(2, 2).T), x, f(x.reshape(2, 2)), x)
        """,
    "an error that is caught": """
        @jit
        def f(x, n):
            try:
                return x * (1 / n)
            except ZeroDivisionError:
                return x
        see(f(x, 0), f(x, 2), f(x, 0))
        """,
    "shared attributes": """
        class Box: ...
        a, b = Box(), Box()
        a.v, b.__dict__ = 1.0, vars(a)
        see(jit(lambda x: setattr(a, "v", 2.0) or x * b.v)(x))
        """,
    "a stored view": """
        state = {}
        f = jit(lambda x: state.update(tail=x[1:]))
        f(x)
        x += 1
        see(state)
        """,
}


@pytest.mark.parametrize("name", COMPILED)
def test_compiled(name):
    count, source = COMPILED[name]
    check_program(source, count)


@pytest.mark.parametrize("name", LEFT_TO_NUMPY)
def test_left_to_numpy_with_a_warning(name):
    check_program(LEFT_TO_NUMPY[name], compiled=False)
