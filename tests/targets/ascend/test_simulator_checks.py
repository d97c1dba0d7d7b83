"""Each of the simulator's checks, on a fault planted in hand-written device code that is correct without it."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from tileweld.ir import ops
from tileweld.ir.dtypes import DType
from tileweld.ir.sizes import Symbol
from tileweld.ir.tile import Phase, TileLoop
from tileweld.ir.values import Buffer, Role
from tileweld.targets.ascend import code
from tileweld.targets.ascend.chips import Chip
from tileweld.targets.ascend.code import TURN, Barrier, Constant, Pipe, Register, SetFlag, Tensor, View, WaitFlag
from tileweld.targets.ascend.simulator.global_memory import Stored
from tileweld.targets.ascend.simulator.launch import launch
from tileweld.targets.ascend.simulator.refusals import SimulationError
from tileweld.targets.ascend.tiling.solution import KernelTiling, PhaseTiling

CHIP = Chip.named("Ascend910B1", cores=3, ub_bytes=16 * 1024)
MTE2, V, MTE3, S, *_ = Pipe
F32, I32 = DType.F32, DType.I32
COUNT, TILE, TILES_PER_CORE = 187, 16, 4  # three cores, and a tail of 11
N = Symbol("n")
LOOP = TileLoop(0, N, align=8)
VALID, SLOT = LOOP.grains, TURN % 2
X, Y = Buffer("x", F32, N, Role.INPUT), Buffer("y", F32, N, Role.OUTPUT)
IN, OUT = (Tensor(name, F32, (TILE,), 2, SLOT) for name in ("in", "out"))
SQUARE, PLACES, MASK = (
    Tensor("square", F32, (TILE,)),
    Tensor("places", I32, (TILE,)),
    Tensor("mask", DType.BOOL, (256,)),
)
WIDE, SPARE = Tensor("wide", F32, (32,)), Tensor("spare", F32, (TILE,))
ADDRESSES = {IN: 0, OUT: 128, SQUARE: 256, PLACES: 320, MASK: 384, WIDE: 1024, SPARE: 2048}
DATA = np.random.default_rng(0).standard_normal(COUNT).astype(np.float32)


def row(base, offset=0, length=VALID):
    return View(base, offset, (length,), (1,))


# y = x * x + 1, double-buffered.
BODY = {
    "wait for room": WaitFlag(V, MTE2, SLOT),
    "load": code.Load(row(IN), row(X, LOOP.start)),
    "loaded": SetFlag(MTE2, V, 0),
    "wait for load": WaitFlag(MTE2, V, 0),
    "square": code.Binary(ops.MUL, row(SQUARE), row(IN), row(IN)),
    "room": SetFlag(V, MTE2, SLOT),
    "squared": Barrier(V),
    "wait for store": WaitFlag(MTE3, V, SLOT),
    "add": code.Binary(ops.ADD, row(OUT), row(SQUARE), Constant(F32, 1)),
    "added": Barrier(V),
    "ready": SetFlag(V, MTE3, 0),
    "wait for result": WaitFlag(V, MTE3, 0),
    "store": code.Store(row(Y, LOOP.start), row(OUT)),
    "stored": SetFlag(MTE3, V, SLOT),
}
IOTA = SetFlag(V, S, 0), WaitFlag(V, S, 0), code.Iota(row(PLACES))
FREE = [(source, target, slot) for source, target in ((V, MTE2), (MTE3, V)) for slot in (0, 1)]


def run(changes=(), *, addresses=(), cores=3, y=None, epilogue=True):
    """`changes` maps names in BODY to what stands in their place: an instruction, a list of them, or None."""
    parts = (BODY | dict(changes)).values()
    body = tuple(x for part in parts for x in (part if isinstance(part, list) else [part]) if x)
    function = code.Function(
        Phase((N,), (X, Y), (LOOP,), (), 0, (), ()),
        ADDRESSES | dict(addresses),
        416,
        tuple(SetFlag(*flag) for flag in FREE),
        body,
        tuple(WaitFlag(*flag) for flag in FREE if epilogue),
    )
    use = SimpleNamespace(tiled="phase", buffers=(X, Y), faults=())
    phase = PhaseTiling(use, None, (COUNT,), (TILE // 8,), (12,), TILES_PER_CORE, cores, 416, {}, 0, 0, 0)
    memory = {
        X: Stored("x", DATA, written=True, fixed=True),
        Y: Stored("y", np.empty_like(DATA) if y is None else y.copy(), written=y is not None),
    }
    report = launch("k0_square", KernelTiling(None, 0, (phase,), {}, 0), {"phase": function}, CHIP, memory.get)
    return memory[Y].whole(), report


def changed(name, **fields):
    return {name: replace(BODY[name], **fields)}


def without(*names):
    return dict.fromkeys(names)


def before(name, *instructions):
    return {name: [*instructions, BODY[name]]}


def test_the_code_is_correct_without_a_fault():
    np.testing.assert_array_equal(run()[0], DATA * DATA + 1)


def test_cycles_follow_the_published_formulas():
    report = run()[1]
    load = 4 * (64 / (7.9052 + 7.31 / 3) + 27.01) + 15.89 * 3 + 882.09
    vector = 4 * (0.0206 * 16 + 23.2291 + 0.0141 * 16 + 22.0936) + 37.37
    # The last core's tail is no whole block, and costs more by the table than a whole tile does.
    store = max(4 * (whole := 64 / (9.96 + 3.79 / 3) + 12.09), 3 * whole + 44 / 2 + 1.3) + 497.36
    assert report.pipes == pytest.approx({"AIV_MTE2": load, "AIV_VEC": vector, "AIV_MTE3": store})
    assert report.cycles == pytest.approx(load + 300, abs=1)


ONE = Constant(F32, 1)
COMPARE = code.Compare(ops.LT, row(MASK), row(IN), ONE)
READ = code.Read(Register("r", F32), row(IN, 3, 1))
TO_SCALAR = SetFlag(MTE2, S, 0), WaitFlag(MTE2, S, 0)
SCALAR_DONE = SetFlag(S, MTE2, 0), WaitFlag(S, MTE2, 0)


def gather(index, table_length=VALID):
    fill = code.Fill(row(PLACES), Constant(I32, index))
    return {"square": [fill, Barrier(V), code.Gather(row(SQUARE), row(IN, 0, table_length), row(PLACES))]}


FAULTS = {
    "overflow": [
        ({"addresses": {OUT: CHIP.ub_bytes - 96}}, "out takes bytes 16288 to 16416"),
        ({"addresses": {MASK: 8192}, "changes": before("square", COMPARE)}, "Compare.*8192 must be free"),
        ({"cores": 4}, "needs 4 cores"),
        ({"changes": changed("loaded", event=6)}, "SetFlag.*there is no flag 6"),
    ],
    "misalignment": [
        ({"addresses": {SQUARE: 1040}}, "square is at byte 1040"),
        ({"changes": changed("load", result=row(IN, 1, 4), source=row(X, 0, 4))}, "Load.*starts at element 1"),
        ({"changes": before("square", code.Fill(View(SQUARE, 0, (2, 4), (4, 1)), ONE))}, "Fill.*4 elements apart"),
        ({"changes": before("square", code.Fill(View(SQUARE, 0, (4,), (2,)), ONE))}, "Fill.*a stride of 2"),
        ({"changes": gather(2)}, "Gather.*no multiple"),
    ],
    "access out of bounds": [
        ({"changes": changed("load", source=row(X, LOOP.start + 1))}, "tile 11, Load.*177 to 187 of x in global"),
        ({"changes": changed("load", source=row(X, LOOP.start - 1))}, "tile 0, Load.*-1 to 14 of x"),
        ({"changes": changed("store", result=row(Y, LOOP.start + 1))}, "tile 11, Store.*of y in global"),
        ({"changes": changed("square", result=row(SQUARE, 8))}, "Binary.*8 to 23 of square in the unified buffer"),
        ({"changes": changed("store", result=row(X, LOOP.start))}, "Store.*may only read"),
        ({"changes": gather(4 * TILE)}, "Gather.*16 to 16 of a table that has 16"),
        (
            {
                "addresses": {(third := replace(IN, slot=TURN)): 512},
                "changes": before("square", code.Fill(row(third), ONE)),
            },
            "tile 2, Fill.*copy 2 of in",
        ),
    ],
    "read of unwritten memory": [
        ({"changes": without("load")}, "Binary.*of in has not been written"),
        # A load leaves the rest of its last block undefined, though an earlier tile wrote it.
        ({"changes": {"square": code.Move(row(SQUARE, 0, 16), row(IN, 0, 16))}}, r"tile 11, Move.*element \[11\]"),
        # What one core left behind is not there for the next.
        ({"changes": {"square": code.If((-LOOP.number,), (BODY["square"],))}}, "core 1, tile 4, Binary"),
        (
            {"addresses": {PLACES: 256}, "changes": before("add", *IOTA, Barrier(V))},
            "Binary.*holds another tensor's data",
        ),
        (
            {
                "changes": before(
                    "square",
                    code.Compare(ops.LT, row(MASK, 0, 9), row(IN, 0, 9), ONE),
                    Barrier(V),
                    code.Select(row(SQUARE), row(MASK), row(IN), ONE),
                )
            },
            "Select.*bits of mask",
        ),
        ({"changes": gather(4 * 12, TILE)}, "tile 11, Gather"),
        ({"changes": changed("add", b=Register("r", F32))}, "Binary.*register r"),
        ({"changes": changed("load", source=row(Y, LOOP.start))}, "Load.*element 0 of y in global memory"),
    ],
    "missing synchronisation": [
        ({"changes": without("loaded", "wait for load")}, "Binary.*read after write.*a flag from MTE2 to V"),
        ({"changes": without("ready", "wait for result")}, "Store.*read after write.*a flag from V to MTE3"),
        ({"changes": without("squared")}, "Binary.*read after write.*a barrier on V"),
        ({"changes": without("added")}, "tile 1, Binary.*write after read.*a barrier on V"),
        (
            {"changes": {"wait for room": Barrier(MTE2), "room": None}},
            "tile 2, Load.*write after read.*a flag from V to MTE2",
        ),
        ({"changes": without("wait for store", "stored")}, "tile 2, Binary.*write after read.*from MTE3 to V"),
        ({"changes": before("load", BODY["load"])}, "Load.*write after write.*a barrier on MTE2"),
        ({"changes": before("load", code.Fill(row(IN), ONE))}, "Load.*write after write.*from V to MTE2"),
        ({"changes": before("store", BODY["store"])}, "Store.*write after write.*a barrier on MTE3"),
        # The flag is there, but is set before the load that it should follow.
        ({"changes": before("load", BODY["loaded"]) | without("loaded")}, "Binary.*read after write"),
        ({"changes": before("square", READ)}, "Read.*read after write.*from MTE2 to S"),
        ({"changes": before("square", *TO_SCALAR, READ)}, "tile 2, Load.*write after read.*from S to MTE2"),
        (
            {"changes": before("stored", code.Load(row(SPARE), row(Y, LOOP.start)))},
            "Load.*read after write.*from MTE3 to MTE2",
        ),
        ({"changes": without("loaded")}, "WaitFlag.*nothing has set flag 0 from MTE2 to V"),
        ({"changes": before("loaded", BODY["loaded"])}, "SetFlag.*set again"),
        ({"epilogue": False}, "after its tiles.*left set"),
    ],
    "race between cores": [
        (
            {"changes": changed("store", result=row(Y, TURN * TILE))},
            "core 1, tile 4, Store.*element 0 of y, and so does core 0",
        ),
        (
            {"changes": changed("load", source=row(Y, TURN * TILE)), "y": DATA},
            "core 1, tile 4, Load.*which core 0 writes",
        ),
        (
            {"changes": changed("load", source=row(Y, 64 + TURN * TILE)), "y": DATA},
            "core 1, tile 4, Store.*element 64 of y, which another core reads",
        ),
    ],
    "illegal instruction": [
        ({"changes": changed("add", op=ops.SUB)}, "Binary.*no such instruction"),
        ({"changes": changed("square", a=row(X))}, "Binary.*has to be in the unified buffer"),
        ({"changes": changed("square", b=row(IN, 0, 1))}, r"Binary.*its b has the shape \[1\]"),
        ({"changes": changed("squared", of=S)}, "Barrier"),
        (
            {"addresses": {SQUARE: 32}},
            "Binary.*its result overlaps",
        ),
    ],
}


@pytest.mark.parametrize(
    ("check", "fault", "words"), [(check, *case) for check, cases in FAULTS.items() for case in cases]
)
def test_a_planted_fault_is_caught(check, fault, words):
    with pytest.raises(SimulationError, match=f"^{check} in kernel k0_square, .*{words}") as caught:
        run(**fault)
    assert caught.value.check == check


def test_an_output_that_no_core_finishes_is_refused():
    with pytest.raises(SimulationError, match="no core has written element 128 of y"):
        run(cores=2)


@pytest.mark.parametrize(
    "changes",
    [
        # Order passes from one flag to the next: MTE2, then S, then V.
        {"loaded": list(TO_SCALAR), "wait for load": [SetFlag(S, V, 0), WaitFlag(S, V, 0)]},
        # A round trip does what a barrier does.
        {"squared": [SetFlag(V, S, 0), WaitFlag(V, S, 0), SetFlag(S, V, 0), WaitFlag(S, V, 0)]},
        before("square", *TO_SCALAR, READ, READ, *SCALAR_DONE),
        # These interleave, but share no byte.
        before("square", *(code.Fill(View(WIDE, at, (2, 8), (16, 1)), ONE) for at in (0, 8))),
    ],
)
def test_what_is_ordered_or_apart_is_accepted(changes):
    np.testing.assert_array_equal(run(changes)[0], DATA * DATA + 1)


def test_a_core_may_update_its_own_part_in_place():
    np.testing.assert_array_equal(run(changed("load", source=row(Y, LOOP.start)), y=DATA)[0], DATA * DATA + 1)


def test_an_iota_starts_on_the_scalar_pipe():
    """It takes the place of the squares, which the vector pipe has finished with, as only that pipe knows."""
    iota, flags = code.Iota(row(PLACES)), [SetFlag(V, S, 0), WaitFlag(V, S, 0)]
    run(before("ready", *flags, iota, Barrier(V)), addresses={PLACES: 256})
    with pytest.raises(SimulationError, match="need a flag from V to S"):
        run(before("ready", iota, Barrier(V)), addresses={PLACES: 256})


@pytest.mark.parametrize("types", [(DType.U32, F32), (F32, DType.U8)])
def test_the_scalar_pipe_converts_no_unsigned_integers(types):
    with pytest.raises(SimulationError, match="no such instruction"):
        run(before("ready", code.Compute(ops.CAST, Register("r", types[1]), (Constant(types[0], 1),))))
