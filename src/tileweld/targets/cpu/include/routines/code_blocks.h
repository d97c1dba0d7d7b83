/* Rounds rows of float32 to bytes, with a scale for each block. A NaN or an infinity makes its block's scale NaN.
 * sizes: rows, their length
 * buffers: the rows, their blocks */
#include "../vector.h"

#include "../coded_block.h"
#include "routine.h"

enum { VECTORS = TW_CODED / TW_LANES };
#define UNROLLED _Pragma("GCC unroll 8")

typedef struct {
    int64_t length;
    const float *rows;
    tw_coded_block *blocks;
} job;

TW_INLINE void code(const float *from, tw_coded_block *to) {
    vf32 x[VECTORS];
    vi32 peak = {0}, sum = {0};
    /* Magnitudes are ordered as their bits are, with NaN last. */
    UNROLLED for (int v = 0; v < VECTORS; v++)
        x[v] = tw_load_f32(from + v * TW_LANES), peak = tw_max_i32(peak, (vi32)tw_abs_f32(x[v]));
    const vf32 least = tw_splat_f32(127 * __FLT_MIN__), largest = (vf32)tw_max_i32(tw_fold_max_i32(peak), (vi32)least);
    const vf32 factor = 127 / largest;
    UNROLLED for (int v = 0; v < VECTORS; v++) {
        const vi32 codes = tw_nearest_i32(x[v] * factor);
        tw_store_i8(to->codes + v * TW_LANES, codes), sum = tw_add_i32(sum, codes);
    }
    to->scale = largest[0] * (1.0f / 127) + largest[0] * 0;
    to->offset = (int32_t)((uint32_t)tw_fold_add_i32(sum)[0] * -TW_USUAL_ZERO);
}

static void code_rows(const void *argument, int64_t first, int64_t last, int64_t worker) {
    const job *j = argument;
    const int64_t whole = j->length / TW_CODED, rest = j->length % TW_CODED;
    tw_coded_block *to = j->blocks + first * (whole + !!rest);
    (void)worker;
    for (const float *from = j->rows + first * j->length; first < last; first++, from += rest) {
        for (int64_t block = 0; block < whole; block++, from += TW_CODED) code(from, to++);
        if (!rest) continue;
        float padded[TW_CODED] = {0};
        tw_copy(padded, from, rest * (int64_t)sizeof(float));
        code(padded, to++);
    }
}

int64_t TW_ROUTINE(tw_call *call, const int64_t *sizes, void *const *buffers) {
    share(call, code_rows, &(job){sizes[1], buffers[0], buffers[1]}, sizes[0], sizes[0] * sizes[1]);
    return TW_OK;
}
