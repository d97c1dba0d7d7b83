"""Programs written by hand against abi.h, so that the runtime is tested apart from the compiler."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tileweld import Model
from tileweld.dispatch import Dispatcher
from tileweld.ir.program import Fault, Program, TensorInfo
from tileweld.options import Options
from tileweld.system.digests import digest
from tileweld.targets.cpu.backend import CpuBackend


def tensor(name: str, dtype: Any, *shape: int | str) -> TensorInfo:
    return TensorInfo(name, np.dtype(dtype), shape)


@dataclass
class Handmade:
    """A source with one program. Its C defines `run`."""

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    code: str
    weights: bytes = b""
    faults: tuple[Fault, ...] = ()
    compiles: int = field(default=0, repr=False)

    def recall(self) -> str:
        return digest(repr((self.inputs, self.outputs, self.code, self.faults)), self.weights)

    def identify(self, trace: object) -> str:
        return self.recall()

    def program(self, *_: object) -> Program:
        self.compiles += 1
        main = '__attribute__((visibility("default"))) const tw_program tw_main = {64, run};'
        weight = np.frombuffer(self.weights, np.uint8).copy
        unit = f'#include "abi.h"\n{self.code}\n{main}\n'
        return Program(self.inputs, self.outputs, (), (), self.faults, (unit,), (weight,), len(self.weights))

    def model(self, **options: Any) -> Model:
        backend = CpuBackend(Options.checked(**options))
        backend.program = self.program
        return Model(Dispatcher(self, backend.options, backend=backend))


def identity(dtype: Any, *shape: int | str) -> Handmade:
    """y = x"""
    code = f"""
    static int64_t run(tw_call *call) {{
        int64_t bytes = {np.dtype(dtype).itemsize};
        for (int axis = 0; axis < {len(shape)}; axis++) bytes *= call->dims[axis];
        char *y = call->output(call, 0, call->dims, bytes);
        if (!y) return TW_NO_MEMORY;
        __builtin_memcpy(y, call->inputs[0], bytes);
        return TW_OK;
    }}"""
    return Handmade((tensor("x", dtype, *shape),), (tensor("y", dtype, *shape),), code)


def weights_reader(weights: bytes) -> Handmade:
    """Returns its weights."""
    code = f"""
    static int64_t run(tw_call *call) {{
        const int64_t bytes = {len(weights)};
        if ((uintptr_t)call->weights[0] % 64) return TW_NO_MEMORY;
        __builtin_memcpy(call->output(call, 0, &bytes, bytes), call->weights[0], bytes);
        return TW_OK;
    }}"""
    return Handmade((), (tensor("weights", np.uint8, len(weights)),), code, weights)


def filler(outputs: int) -> Handmade:
    """Given [bytes of each output, bytes of arena, value], fills them all. A negative value is a fault, found late."""
    code = f"""
    static int64_t run(tw_call *call) {{
        const int64_t *ask = call->inputs[0];
        char *arena = call->block(call, 0, ask[1], 0);
        if (!arena) return TW_NO_MEMORY;
        __builtin_memset(arena, 1, ask[1]);
        for (int i = 0; i < {outputs}; i++) {{
            char *y = call->output(call, i, ask, ask[0]);
            if (!y) return TW_NO_MEMORY;
            __builtin_memset(y, ask[2] + i, ask[0]);
        }}
        call->detail[0] = ask[2], call->detail[1] = (uintptr_t)arena % 64;
        return ask[2] < 0 ? TW_FIRST_FAULT : TW_OK;
    }}"""
    results = tuple(tensor(f"y{i}", np.uint8, "n") for i in range(outputs))
    fault = Fault("the value {left} is below {right} {in braces}")
    return Handmade((tensor("ask", np.int64, 3),), results, code, faults=(fault,))


def launcher() -> Handmade:
    """Given [launches, items, threads, spins an item], returns for each thread the items that it did and the sum of
    their numbers, modulo 2**64. It faults if an item is missed or repeated, or two threads are the same worker."""
    code = """
    enum { WORKERS = 16, APART = 16 };
    typedef struct { int64_t threads, spins, count; uint64_t (*tally)[APART]; } job;
    enum { ITEMS, SUM, BUSY, WRONG };

    static void task(const void *opaque, int64_t first, int64_t last, int64_t worker) {
        const job *j = opaque;
        uint64_t *own = j->tally[worker < j->threads ? worker : 0];
        if (__atomic_exchange_n(&own[BUSY], 1, __ATOMIC_RELAXED)) own[WRONG] = 1;
        if (worker >= j->threads || first < 0 || first >= last || last > j->count) own[WRONG] = 1;
        for (volatile int64_t spin = 0; spin < j->spins * (last - first); spin++) continue;
        own[ITEMS] += last - first;
        own[SUM] += (uint64_t)(((unsigned __int128)(first + last - 1) * (last - first)) >> 1);
        __atomic_store_n(&own[BUSY], 0, __ATOMIC_RELAXED);
    }

    static int64_t run(tw_call *call) {
        const int64_t *ask = call->inputs[0], shape[] = {WORKERS, 2};
        uint64_t (*tally)[APART] = call->block(call, 0, WORKERS * sizeof *tally, 0), expected = 0;
        uint64_t (*result)[2] = call->output(call, 0, shape, WORKERS * sizeof *result);
        __builtin_memset(tally, 0, WORKERS * sizeof *tally);
        for (int64_t launch = 0; launch < ask[0]; launch++) {
            /* Negative threads: a different number each time, so that late workers meet launches not meant for them. */
            job j = {ask[2] > 0 ? ask[2] : 1 + launch * 7 % -ask[2], ask[3], ask[1], tally};
            call->parallel(task, &j, j.count, j.threads);
            uint64_t done = 0, wrong = 0;
            for (int i = 0; i < WORKERS; i++) done += tally[i][ITEMS], wrong |= tally[i][WRONG];
            if (wrong || done != (expected += j.count)) return call->detail[0] = launch, TW_FIRST_FAULT;
        }
        for (int i = 0; i < WORKERS; i++) result[i][0] = tally[i][ITEMS], result[i][1] = tally[i][SUM];
        return TW_OK;
    }"""
    fault = Fault("launch {left} went wrong")
    return Handmade((tensor("ask", np.int64, 4),), (tensor("tally", np.uint64, 16, 2),), code, faults=(fault,))
