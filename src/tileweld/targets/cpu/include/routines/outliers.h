/* Finds the tiles of a convolution that Winograd's transforms would get wrong, and computes those directly.
 *
 * The transforms mix all of a tile's inputs, so each output takes a rounding error in proportion to the largest,
 * whether or not its window holds that one. A pixel's energy is the sum of squares of its channels, each scaled as the
 * filters weigh it. A tile has an outlier if its greatest energy is not finite, could overflow a transform, or is over
 * MOST_RATIO times what one of its windows holds.
 *
 * sizes: the number of spatial axes, the outputs' channels, the fields of `axis` for each, then the input's shape as it
 *   is stored, [batch, *space, channels]
 * buffers: the input, the filters [taps, panels, channels, PANEL], each channel's scale, each tap's least share of
 *   a filter's energy, the greatest energy that cannot overflow (float64), each tile's slot (0 unless it has an
 *   outlier), the outputs in each slot [slots, *tile, panels * PANEL], scratch for an index for each tile, and for each
 *   pixel's energy */
#include "../vector.h"
#include "routine.h"

enum {
    AXES = 3, /* fewer are led by axes of size 1 */
    /* An error grows with its square root. On photographs, ResNet-50 computes next to nothing directly at 16 * 16. */
    MOST_RATIO = 32 * 32,
    PANEL = 16,
    VECTORS = PANEL / TW_LANES,
    ROWS = 6,  /* outputs whose sums stay in registers */
    CHUNK = 96 /* outputs that share one pass over the filters */
};

/* A tile's outputs lie `woven` apart, and so many tiles interleave in a run. Its inputs lie a dilation apart, and the
 * window of its output i starts at its input i. */
typedef struct {
    int64_t inputs, outputs, window, stride, dilation, before, runs, woven, tile_outputs, tile_inputs;
} axis;

typedef struct {
    axis axes[AXES];
    int64_t stored[AXES], channels, panels, taps, per_tile, found;
    const float *input, *filters, *scales, *shares;
    double limit, *energies;
    int64_t *slots, *tiles;
    float *patches;
} job;

/* A tile, or an output. */
typedef struct {
    int64_t image, at[AXES];
} place;

#define EACH_AXIS(a) for (int a = 0; a < AXES; a++)
#define UNROLLED _Pragma("GCC unroll 8")

static const float *pixel(const job *j, const place *p) {
    int64_t offset = p->image;
    EACH_AXIS(a) offset = offset * j->stored[a] + p->at[a];
    return j->input + offset * j->channels;
}

TW_INLINE float sum_of_squares(const job *j, const float *x, float factor) {
    vf32 sums[2] = {tw_splat_f32(0), tw_splat_f32(0)};
    int64_t c = 0;
    for (; c + 2 * TW_LANES <= j->channels; c += 2 * TW_LANES)
        UNROLLED for (int v = 0; v < 2; v++) {
            const vf32 scaled = tw_load_f32(j->scales + c + v * TW_LANES) * factor * tw_load_f32(x + c + v * TW_LANES);
            sums[v] = tw_fma(scaled, scaled, sums[v]);
        }
    for (; c < j->channels; c += TW_LANES) {
        const int64_t count = tw_least(j->channels - c, TW_LANES);
        const vf32 scaled = tw_load_part_f32(j->scales + c, count) * factor * tw_load_part_f32(x + c, count);
        sums[0] = tw_fma(scaled, scaled, sums[0]);
    }
    return tw_first_f32(tw_fold_add_f32(sums[0] + sums[1]));
}

/* Squares that leave float32's range are taken again at another scale. NaN counts as infinite. */
TW_INLINE double energy(const job *j, const float *x) {
    const float plain = sum_of_squares(j, x, 1);
    if (__builtin_expect(plain >= 0x1p-80f && plain <= 0x1p120f, 1)) return plain;
    const float factor = plain < 1 ? 0x1p100f : 0x1p-80f;
    const double scaled = sum_of_squares(j, x, factor);
    return scaled == scaled ? scaled * (plain < 1 ? 0x1p-200 : 0x1p160) : __builtin_inf();
}

static void measure(const void *data, int64_t first, int64_t last, int64_t worker) {
    (void)worker;
    const job own = *(const job *)data, *const j = &own;
    while (first < last) {
        place p = {first, {0}};
        for (int a = AXES; a--; p.image /= j->axes[a].inputs) p.at[a] = p.image % j->axes[a].inputs;
        const int64_t end = tw_least(last, first + j->axes[AXES - 1].inputs - p.at[AXES - 1]);
        for (const float *x = pixel(j, &p); first < end; first++, x += j->channels) j->energies[first] = energy(j, x);
    }
}

/* The first output of a tile. */
static place corner(const job *j, int64_t tile) {
    place p;
    for (int a = AXES; a--;) {
        const axis *const s = &j->axes[a];
        const int64_t along = tile % (s->runs * s->woven);
        p.at[a] = along / s->woven * s->woven * s->tile_outputs + along % s->woven;
        tile /= s->runs * s->woven;
    }
    p.image = tile;
    return p;
}

/* Moves from a tile's corner to one of its outputs. False for a spare one, beyond the end of the result. */
static int to_output(const job *j, place *p, int64_t output) {
    int inside = 1;
    for (int a = AXES; a--; output /= j->axes[a].tile_outputs) {
        p->at[a] += output % j->axes[a].tile_outputs * j->axes[a].woven;
        inside &= p->at[a] < j->axes[a].outputs;
    }
    return inside;
}

typedef struct {
    double least, most, shared; /* the last is the sum of each energy times its tap's share */
} summary;

/* Of the inputs of the tile with this corner, or else of this output's window. Padding takes no part. */
TW_INLINE summary summarise(const job *j, const place *p, int whole_tile) {
    int64_t start[AXES], from[AXES], to[AXES];
    UNROLLED EACH_AXIS(a) {
        const axis *const s = &j->axes[a];
        start[a] = p->at[a] * s->stride - s->before, from[a] = 0, to[a] = whole_tile ? s->tile_inputs : s->window;
        while (from[a] < to[a] && start[a] + from[a] * s->dilation < 0) from[a]++;
        while (from[a] < to[a] && start[a] + (to[a] - 1) * s->dilation >= s->inputs) to[a]--;
    }
    summary sum = {__builtin_inf(), 0, 0};
    const axis *const s = j->axes;
    for (int64_t z = from[0]; z < to[0]; z++)
        for (int64_t y = from[1]; y < to[1]; y++) {
            const int64_t plane = p->image * s[0].inputs + start[0] + z * s[0].dilation;
            const int64_t row = (plane * s[1].inputs + start[1] + y * s[1].dilation) * s[2].inputs + start[2];
            double least = __builtin_inf(), most = 0;
            for (int64_t x = from[2]; x < to[2]; x++) {
                const double e = j->energies[row + x * s[2].dilation];
                least = least < e ? least : e, most = most > e ? most : e;
                if (!whole_tile) sum.shared += e * j->shares[(z * s[1].window + y) * s[2].window + x];
            }
            sum.least = sum.least < least ? sum.least : least, sum.most = sum.most > most ? sum.most : most;
        }
    return sum;
}

/* Whether each window of the tile with this corner is sure to hold some input, and not padding alone. */
TW_INLINE int all_reach_input(const job *j, const place *p) {
    int all = 1;
    UNROLLED EACH_AXIS(a) {
        const axis *const s = &j->axes[a];
        const int64_t last = tw_least(p->at[a] + (s->tile_outputs - 1) * s->woven, s->outputs - 1);
        all &= p->at[a] * s->stride + (s->window - 1) * s->dilation >= s->before;
        all &= last * s->stride - s->before < s->inputs && s->dilation <= s->inputs;
    }
    return all;
}

/* However a filter spreads its weight over its taps, a window holds its least energy, and the sum by least shares.
 * That sum overlooks a weight of 0 for one channel of one tap, so it excuses no outlier beyond the ratio's square. */
static int has_faint_window(const job *j, const place *tile, double most) {
    for (int64_t output = 0; output < j->per_tile; output++) {
        place p = *tile;
        if (!to_output(j, &p, output)) continue;
        const summary window = summarise(j, &p, 0);
        if (window.most == 0 || (window.least > 0 && most > MOST_RATIO * MOST_RATIO * window.least)) return 1;
        if (most > MOST_RATIO * window.least && most > MOST_RATIO * window.shared) return 1;
    }
    return 0;
}

static void judge(const void *data, int64_t first, int64_t last, int64_t worker) {
    (void)worker;
    const job own = *(const job *)data, *const j = &own;
    const axis *const s = &j->axes[AXES - 1];
    while (first < last) {
        place p = corner(j, first);
        const int64_t end = tw_least(last, first - first % (s->runs * s->woven) + s->runs * s->woven);
        for (int64_t thread = first % s->woven; first < end; first++) {
            const summary tile = summarise(j, &p, 1);
            const int even = tile.most == 0 || (tile.most <= MOST_RATIO * tile.least && all_reach_input(j, &p));
            j->slots[first] = tile.most > j->limit || (!even && has_faint_window(j, &p, tile.most));
            p.at[AXES - 1]++;
            if (++thread == s->woven) thread = 0, p.at[AXES - 1] += (s->tile_outputs - 1) * s->woven;
        }
    }
}

/* Adds one tap's products to a panel's columns of ROWS outputs, of which the last ones may be the same. */
static void add_products(const float *const *x, const float *panel, int64_t channels, float *const *y, int64_t column) {
    vf32 sums[ROWS][VECTORS];
#define EACH_SUM UNROLLED for (int i = 0; i < ROWS; i++) UNROLLED for (int v = 0; v < VECTORS; v++)
    EACH_SUM sums[i][v] = tw_load_f32(y[i] + column + v * TW_LANES);
    for (int64_t c = 0; c < channels; c++)
        EACH_SUM sums[i][v] = tw_fma(tw_load_f32(panel + c * PANEL + v * TW_LANES), x[i][c], sums[i][v]);
    EACH_SUM tw_store_f32(y[i] + column + v * TW_LANES, sums[i][v]);
}

/* Of `count` outputs in the slots, from `first` on. The filters are finite, so padding and blank pixels add nothing. */
static void convolve_chunk(const job *j, int64_t first, int64_t count) {
    const int64_t width = j->panels * PANEL;
    float *const results = j->patches + (j->per_tile + first) * width;
    __builtin_memset(results, 0, (size_t)(count * width) * sizeof *results);
    place outputs[CHUNK];
    int wanted[CHUNK];
    for (int64_t i = 0; i < count; i++) {
        outputs[i] = corner(j, j->tiles[(first + i) / j->per_tile]);
        wanted[i] = to_output(j, &outputs[i], (first + i) % j->per_tile);
    }
    for (int64_t tap = 0; tap < j->taps; tap++) {
        const float *x[CHUNK];
        float *y[CHUNK];
        int64_t rows = 0, shift[AXES], rest = tap;
        for (int a = AXES; a--; rest /= j->axes[a].window)
            shift[a] = rest % j->axes[a].window * j->axes[a].dilation - j->axes[a].before;
        for (int64_t i = 0; i < count; i++) {
            place p = outputs[i];
            int64_t inside = wanted[i], number = p.image;
            EACH_AXIS(a) {
                p.at[a] = p.at[a] * j->axes[a].stride + shift[a];
                inside &= p.at[a] >= 0 && p.at[a] < j->axes[a].inputs;
                number = number * j->axes[a].inputs + p.at[a];
            }
            if (inside && j->energies[number] != 0) x[rows] = pixel(j, &p), y[rows++] = results + i * width;
        }
        for (; rows % ROWS; rows++) x[rows] = x[rows - 1], y[rows] = y[rows - 1];
        for (int64_t panel = 0; panel < j->panels; panel++) {
            const float *const filters = j->filters + (tap * j->panels + panel) * j->channels * PANEL;
            for (int64_t i = 0; i < rows; i += ROWS) add_products(x + i, filters, j->channels, y + i, panel * PANEL);
        }
    }
}

static void convolve(const void *data, int64_t first, int64_t last, int64_t worker) {
    (void)worker;
    const job *const j = data;
    const int64_t end = tw_least(last * ROWS, j->found * j->per_tile);
    for (first *= ROWS; first < end; first += CHUNK) convolve_chunk(j, first, tw_least(end - first, CHUNK));
}

int64_t TW_ROUTINE(tw_call *call, const int64_t *sizes, void *const *buffers) {
    const int64_t rank = sizes[0], *const shape = sizes + 2 + rank * (int64_t)(sizeof(axis) / sizeof *sizes);
    job j = {.channels = shape[1 + rank], .panels = (sizes[1] + PANEL - 1) / PANEL, .taps = 1, .per_tile = 1,
             .input = buffers[0], .filters = buffers[1], .scales = buffers[2], .shares = buffers[3],
             .limit = *(const double *)buffers[4], .slots = buffers[5], .patches = buffers[6], .tiles = buffers[7],
             .energies = buffers[8]};
    int64_t pixels = shape[0], tiles = shape[0], reads = 1;
    EACH_AXIS(a) {
        const int64_t given = a - (AXES - rank);
        axis *const s = &j.axes[a];
        *s = given < 0 ? (axis){1, 1, 1, 1, 1, 0, 1, 1, 1, 1} : TW_AT(axis, (const axis *)(sizes + 2) + given);
        j.stored[a] = given < 0 ? 1 : shape[1 + given];
        pixels *= s->inputs, tiles *= s->runs * s->woven, reads *= s->tile_inputs;
        j.taps *= s->window, j.per_tile *= s->tile_outputs;
    }
    share(call, measure, &j, pixels, pixels * j.channels / TW_LANES);
    share(call, judge, &j, tiles, tiles * reads);
    for (int64_t tile = 0; tile < tiles; tile++)
        if (j.slots[tile]) j.tiles[j.found++] = tile, j.slots[tile] = j.found;
    const int64_t outputs = j.found * j.per_tile, width = j.panels * PANEL;
    /* Slot 0 is loaded for every other tile, though never selected. */
    __builtin_memset(j.patches, 0, (size_t)(j.per_tile * width) * sizeof *j.patches);
    share(call, convolve, &j, (outputs + ROWS - 1) / ROWS, outputs * j.taps * j.channels * j.panels);
    return TW_OK;
}
