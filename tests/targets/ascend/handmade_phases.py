"""Phases and their device code written by hand, so that what a solver should choose can be worked out on paper."""

from dataclasses import replace

from tileweld.ir import ops, values
from tileweld.ir.dtypes import DType
from tileweld.ir.graph import flat_index
from tileweld.ir.sizes import Symbol, product, round_up
from tileweld.ir.tile import Phase, Store, Sweep, TileLoop
from tileweld.ir.tiling import Launch, Schedule, ScheduledKernel
from tileweld.ir.values import Buffer, Role
from tileweld.schedule.model import with_model
from tileweld.targets.ascend import code
from tileweld.targets.ascend.chips import Chip
from tileweld.targets.ascend.tiling.settings import Settings
from tileweld.targets.ascend.tiling.tiler import Tiler

CHIP = Chip.named("Ascend910B1")
FREE = CHIP.ub_bytes - 256
SIZES = (Symbol("m"), Symbol("n"), Symbol("k"))
FUNCTIONS = {}


def phase(*loops, exps=1, transposed=False, pitch=1, reduced=False, extra_bytes=0):
    """y = exp(x) over float32, in one double-buffered tensor: 8 bytes of the buffer for each element of a tile.

    Each loop is a dict of TileLoop's options. `pitch` spaces the rows of x out. `reduced` marks the phase as heavy.
    """
    sizes = SIZES[: len(loops)]
    loops = tuple(TileLoop(n, size, **options) for n, (size, options) in enumerate(zip(sizes, loops, strict=True)))
    x, y = (Buffer(name, DType.F32, product(sizes), role) for name, role in (("x", Role.INPUT), ("y", Role.OUTPUT)))
    index, spaced = [loop.start + loop.axis for loop in loops], (*sizes[:-1], sizes[-1] * pitch)
    read = flat_index(index[::-1], sizes[::-1]) if transposed else flat_index(index, spaced)
    axes = tuple(loop.axis for loop in loops)
    sweep = Sweep(axes, (Store(y, flat_index(index, sizes), values.load(x, read)),), axes[:reduced], axes[-1])
    made = Phase(sizes, (x, y), loops, (), 0, (sweep,), ())
    tensor = code.Tensor("t", DType.F32, (*(loop.size for loop in loops[:-1]), round_up(loops[-1].size, 8)), 2)

    def view(base, shape):
        return code.View(
            base, 0, tuple(a.extent for a in axes), tuple(product(shape[n + 1 :]) for n in range(len(axes)))
        )

    near = view(tensor, tensor.shape)
    body = (
        code.Load(near, view(x, spaced)),
        *[code.Unary(ops.EXP, near, near)] * exps,
        code.Store(view(y, sizes), near),
    )
    tiled = with_model(made, [(size,) for size in sizes], CHIP.target)
    FUNCTIONS[tiled] = code.Function(made, {tensor: 0}, 2 * tensor.bytes + extra_bytes, (), body, ())
    return tiled


def launch(tiled, *sizes, reads="x", writes="y", exports=()):
    buffers = (
        replace(b, name=name, role=Role.TEMPORARY) for b, name in zip(tiled.phase.buffers, (reads, writes), strict=True)
    )
    return Launch(tiled, sizes or tiled.phase.sizes, tuple(buffers), (), exports)


def schedule(*launches, score=0, workspace=()):
    return Schedule("handmade", launches, workspace, score)


def kernel(*schedules):
    return ScheduledKernel(("Exp 'e'",), (), (), schedules, ())


def tiler(algorithm="AxesReorder", chip=CHIP, **settings):
    return Tiler(chip, FUNCTIONS.__getitem__, Settings(algorithm, **settings))


def solve(made, *sizes, **options):
    """`made` is a kernel, or a phase to launch alone."""
    made = made if isinstance(made, ScheduledKernel) else kernel(schedule(launch(made)))
    return tiler(**options).solve(made, dict(zip(SIZES, sizes, strict=False)))
