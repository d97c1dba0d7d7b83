"""The attention routine on each instruction set, in buffers of exactly their sizes, against plain loops in double."""

import subprocess

import aarch64
import pytest
from test_contract import build

from tileweld.targets.cpu.isa import ISAS, at_precision, runnable
from tileweld.targets.cpu.runtime.toolchain import require_compiler

MAIN = """
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#define TW_ROUTINE routine
#include "routines/attend.h"
void tw_spread(tw_call *call, tw_task task, const void *job, int64_t count, int64_t threads) {
    (void)call, (void)threads;
    while (count--) task(job, count, count + 1, 0);
}
static element *cache(int64_t count, float **values) {
    element *kept = malloc(count * sizeof *kept);
    *values = malloc(count * sizeof(float));
    for (int64_t i = 0; i < count; i++)
        TW_JOIN(tw_store_part_, TW_TYPE)(kept + i, tw_splat_f32((*values)[i] = (rand() % 65 - 32) / 16.0f), 1);
    return kept;
}
static int wrong(int64_t queries, int64_t group, int64_t depth, int64_t width, int64_t keys, int64_t block) {
    const int64_t heads = 2, room = block > 1 ? whole(keys, 64) : keys, rows = heads * queries * group;
    float *k, *v, *q = malloc(rows * depth * 4), *y = malloc(rows * width * 4), cap = 0;
    void *kept_k = cache(heads * room * depth, &k), *kept_v = cache(heads * keys * width, &v);
    void *parts = malloc(heads * group * tw_least(queries, FEW_QUERIES) * MOST_PARTS * (width + PART_EXTRA) * 4);
    int64_t *spans = calloc(queries, 24);
    for (int64_t i = 0; i < rows * depth; i++) q[i] = (rand() % 200 - 100) / 256.0f;
    for (int64_t s = 0; s < queries; s++)
        spans[3 * s + 1] = keys - queries + s + 1, spans[3 * s] = s % 2 * rand() % spans[3 * s + 1];
    routine(&(tw_call){.machine.threads = 2},
            (int64_t[]){1, heads, queries, group, depth, width, keys, room, keys, block, 0, 0, 1, 0, 1},
            (void *[]){q, kept_k, kept_v, spans, NULL, &cap, y, parts});
    for (int64_t r = 0; r < rows; r++) {
        const int64_t h = r / group / queries, s = r / group % queries;
        double bound = HAS_PAIRS ? 8e-3 : 2e-5, sum = 0, totals[MOST_WIDTH] = {0};
        for (int64_t t = spans[3 * s]; t < spans[3 * s + 1]; t++) {
            double score = 0;
            for (int64_t d = 0; d < depth; d++)
                score += q[r * depth + d] * k[(h * room + t - t % block) * depth + d * block + t % block];
            sum += score = exp(score);
            for (int64_t d = 0; d < width; d++) totals[d] += score * v[(h * keys + t) * width + d];
        }
        for (int64_t d = 0; d < width; d++)
            if (!(fabs(y[((s * heads + h) * group + r % group) * width + d] - totals[d] / sum) < bound))
                return printf("%d queries, %d keys\\n", (int)queries, (int)keys);
    }
    return 0;
}
int main(void) {
    for (int block = 1; block <= KEY_BLOCK; block += KEY_BLOCK - 1)
        if (wrong(1, 1, 1, 1, 1, block) || wrong(1, 3, 64, 64, 300, block) || wrong(4, 13, 6, 17, 257, block) ||
            wrong(2, 2, 256, 256, 65, block) || wrong(131, 1, 20, 80, 131, block) || wrong(1, 5, 4, 3, 8300, block) ||
            wrong(23, 3, 32, 80, 321, block) || wrong(2, 7, 16, 16, 513, block))
            return 1;
    return 0;
}
"""


@pytest.mark.parametrize(
    ("name", "dtype"), [("avx512", "bf16"), ("avx2", "bf16"), ("portable", "f32"), ("neon", "f16")]
)
def test_every_edge(name, dtype, tmp_path):
    flags, compiler, emulator = [f"-DTW_TYPE={dtype}", "-Wl,--no-as-needed", "-lm"], None, []
    if name == "neon":
        compiler, emulator = aarch64.gcc(), aarch64.emulator(name)
    elif ISAS[name] not in runnable() or "zig" in require_compiler().command[0]:
        pytest.skip("it needs that CPU and AddressSanitizer")
    else:
        flags += ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    program = build(tmp_path, at_precision(ISAS[name], "bf16"), {"main.c": MAIN}, *flags, compiler=compiler)
    subprocess.run([*emulator, program], check=True, env={"ASAN_OPTIONS": "detect_leaks=0"})
