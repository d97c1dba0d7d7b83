"""Random programs that read and change outside state between and during calls, with plain NumPy as the oracle.

`python tests/integrations/test_jit_programs.py FIRST LAST` runs more seeds.
"""

import random
import sys

import pytest
from against_numpy import check_program

PRELUDE = """
import functools, math, numbers, random, types
G, K, FLAG, TABLE, TAPS, LOG = 2.0, 2, True, np.arange(6.0), [1.0, 2.0], []
CONFIG = {"a": {"b": [3.0, np.ones(6)]}, "mode": "add"}
module, rng = types.ModuleType("settings"), np.random.default_rng(0)
module.k, module.table = 1.5, np.ones(6)
class Base:
    shared = 2.0
    def scaled(self, v):
        return v * self.shared + np.ones(len(v))
class Box(Base):
    def __init__(self, k):
        self.k, self.w, self.inner = k, np.full(6, k), types.SimpleNamespace(k=np.float32(k))
    @property
    def twice(self):
        return 2 * self.k
    def __call__(self, v):
        return super().scaled(v) - self.k
def counter():
    count = 0
    def tick():
        nonlocal count
        count += 1
        return count
    return tick
def helper(v, by=1.0):
    return v + by * G
box, tick = Box(3.0), counter()
bound, part = box.scaled, functools.partial(helper, by=2.0)
"""
# In these, S stands for a scalar, V for a vector as long as x, and T for a test.
FORMS = {
    "S": "G; K; k; w; n; module.k; box.k; arg.k; arg.twice; box.inner.k; Base.shared; CONFIG['a']['b'][0]; TAPS[-1]; "
    "TABLE[1]; len(items); items[0]; sum(items + [1]); len(items * 2); pair[1]; z; z[()]; tick(); random.random(); "
    "rng.integers(5); np.random.rand(); k**9 % 7; (n * 10**12) ** 2 / 10**25; (k << 66) // 2**65; 2**-n; max(k, K); "
    "round(w); float(k); math.hypot(w, n); len(x[x > 1]) ** 40 / 1e20; np.mean(items); «V».sum(); «V»[0]; "
    "(«S» + «S»); («S» * «S»); («S» if «T» else «S»)",
    "V": "x; y; y[::-1]; TABLE[:n]; module.table[:n]; box.w[:n]; arg.w[:n]; CONFIG['a']['b'][1][:n]; rng.random(n); "
    "np.random.normal(size=x.shape); np.full(n, «S», float); helper(«V»); part(«V»); bound(«V»); arg(«V»); "
    "(«V» + «V»); («V» * «S»); («S» - «V»); («V» if «T» else «V»)",
    "T": "FLAG; flag; flag is True; CONFIG['mode'] == 'add'; k > K; n > 3; arg is box; isinstance(«S», float); "
    "isinstance(«S», numbers.Integral); isinstance(«S», np.ndarray); np.isscalar(«S»); type(«S») is int; "
    "hasattr(«S», 'shape'); isinstance(items, list); hasattr(arg, 'extra'); random.random() < 0.5",
}
STATEMENTS = (
    "out.append(«V»); out.append(«S»); out.append(«T»); out.append(«V»); x += «V»; y[1:] = «S»; z += «S»; "
    "z[...] = «S»; x[0, ...] *= 2; x.flat[-1] = «S»; y.fill(«S»); np.copyto(x, «V»); np.add(«V», 1, out=y); "
    "TABLE[:n] -= «V»; "
    "box.w[0] = «S»; arg.k = float(«S»); box.k += 1; G = G + 0.5; module.k = «S» * 1.0; LOG.append(«S»); "
    "CONFIG['a']['b'][0] = «S» + 0; arg.w = np.full(6, «S», float); Base.shared += 1; items.append(k); w += 1"
)
CHANGES = (
    "G = #; K = int(#); FLAG = not FLAG; TABLE[1] = #; TABLE = TABLE + #; TAPS.append(#); TAPS[-1] = #; module.k = #; "
    "module.table *= #; box.k = #; arg.k = int(#); box.inner.k = np.float32(#); arg.w[:2] = #; Base.shared = #; "
    "Box.shared = #; arg.extra = 1; CONFIG['a']['b'][0] = #; CONFIG['a'] = {'b': [#, np.full(7, #)]}; "
    "CONFIG['mode'] = 'other'; arg = box; arg = Box(#); box = Box(#); bound = Box(#).scaled; tick = counter(); "
    "helper.__defaults__ = (#,); helper = lambda v, by=0: v * #; part.keywords['by'] = #; "
    "rng = np.random.default_rng(1); "
    "x = np.arange(5.0) * #; x = np.full(2, #); k = int(#); k = -(3**30); w = #; w = int(#); flag = not flag; "
    "items = [int(#)] * 3; items[0] = #; pair = (1, #); z = np.array(#); y = x; Box.twice = #"
)


def program(seed):
    choice = random.Random(seed).choice

    def expand(text, depth):
        while (at := text.find("«")) >= 0:
            forms = [form for form in FORMS[text[at + 1]].split("; ") if depth or "«" not in form]
            text = text[:at] + expand(choice(forms), depth - 1) + text[at + 3 :]
        return text

    lines = ["def f(x, y, z, k, w, flag, items, pair, arg):", "    global G", "    n, out = len(x), []"]
    lines += (f"    {expand(choice(STATEMENTS.split('; ')), 2)}" for _ in range(7))
    lines += ["    return out", "f = jit(f)"]
    lines += ["y, z, k, w, flag, items, pair, arg = x + 1, np.array(1.0), 3, 0.5, True, [1, 2], (0, 1.5), Box(2.0)"]
    for _ in range(4):
        lines += [
            "y = y if len(y) == len(x) else x - 1",
            "see(f(x, y, z, k, w, flag, items, pair, arg), x, y, z, items, G, TABLE, CONFIG, LOG, module.k)",
            "see(box.k, box.w, arg.k, arg.w, Base.shared, tick(), rng.random(), np.random.rand(), random.random())",
        ]
        lines += (choice(CHANGES.split("; ")).replace("#", str(choice([1.0, 2.5, -3.0, 4.0]))) for _ in range(5))
    return PRELUDE + "\n".join(lines)


@pytest.mark.parametrize("seed", range(4))
def test_random_programs(seed):
    check_program(program(seed), compiled=None)


# In these, A stands for an array's name, S for a scalar, T for a test, and B for a block.
LOOP_FORMS = {
    "A": "x; y; a; a; b; b; box.w; state['v']",
    "S": "1; 0.5; i; k; s; t; G; box.k; «A»[i % 4]; «A».sum() % 3; «A»[-1]",
    "T": "«S» > «S»; i % 3 == 1; s > 2; «A»[0] < «A»[1] and k < 4; not flag",
    "B": "«A» = «A» * 0.5 + «S»; «A» += «S»; «A»[1:] = «A»[:-1] - «S»; «A»[i % 4] = «S»; «A» = «A»; a, b = b, a; "
    "«A» = «A»[::-1]; «A» = «A».copy(); k += 1; s = s * 0.5 + «S»; t = «S» * 1.0; box.k = «S» + 0.5; G = G + 1; "
    "c = «A» + i|«A» = c - 1; v = «A»[:2]|v -= 1; «A» = helper(«A»); if «T»:| «B»; if «T»:| «B»|else:| «B»; "
    "if «T»: break; if «T»: continue; if «T»: return «A», s; for j in range(i % 3):| «B»; for j in range(2):| «B»",
}
HEADS = "for i in range(n):; for i in range(n, 0, -2):; for i, _ in enumerate(y[:n]):; while (i := i + 1) < n:"


def loop_program(seed):
    choice = random.Random(seed).choice

    def expand(text, depth):
        lines = []
        for line in text.split("|"):
            if line.strip() == "«B»":
                forms = [form for form in LOOP_FORMS["B"].split("; ") if depth or "«B»" not in form]
                lines += (line.removesuffix("«B»") + inner for inner in expand(choice(forms), depth - 1))
                continue
            while (at := line.find("«")) >= 0:
                line = line[:at] + choice(LOOP_FORMS[line[at + 1]].split("; ")) + line[at + 3 :]
            lines.append(line)
        return lines

    lines = ["def f(x, y, n, flag, box):", " global G", " a, b, i, k, s, t = x + 1, y, 0, 0, 0, x[0]"]
    lines += [" state = {'v': a}", f" {choice(HEADS.split('; '))}", *expand("  «B»|  «B»|  «B»|  «B»", 1)]
    lines += expand(choice([" pass", " pass", " «A»[0] = «S»", " if «T»: s = s - 1"]), 0)
    lines += expand(" return «A», s", 0)
    lines += ["f, box = jit(f), Box(2.0)", "for n in 5, 0, 1, 8:", " y, box.w = x[::-1] - n, x * 2"]
    lines += [" result, s = f(x, y, n, n > 4, box)", " see(result, float(s), x, y, box.w, float(box.k), G)"]
    return PRELUDE + "\n".join(lines)


@pytest.mark.parametrize("seed", range(3))
def test_random_loops(seed):
    check_program(loop_program(seed), compiled=None)


if __name__ == "__main__":
    for number in range(*map(int, sys.argv[1:])):
        test_random_programs(number)
        test_random_loops(number)
