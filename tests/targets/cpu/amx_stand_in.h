/* Stands in for the instructions of amx.h, as Intel's manual defines them, and traps wherever they would fault.
 *
 * $AMX_KERNEL says whether it "refuses" the permission, gives tiles that multiply "wrongly", or works.
 * Each release adds a line to the file $AMX_LOG: this thread's products since the last, and its loads of shapes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { AMX_TILES = 8 };

typedef struct amx_core {
    amx_shapes shapes;
    vu32 tiles[AMX_TILES][AMX_ROWS];
    long products, configurations;
    int has_asked; /* so that these are the first products, which only test the tiles */
} amx_core;

/* Weak, so that all the units of a library share them. */
__attribute__((weak)) __thread amx_core amx_thread;
__attribute__((weak)) int amx_granted, amx_faulty;

TW_OUTLINE void amx_require(int condition, const char *what) {
    if (!condition) fprintf(stderr, "AMX would fault: it needs %s\n", what), abort();
}

TW_OUTLINE int amx_is_permitted(void) {
    const char *mode = getenv("AMX_KERNEL") ?: "";
    amx_faulty = !strcmp(mode, "wrongly"), amx_thread.has_asked = 1;
    return amx_granted = strcmp(mode, "refuses") != 0;
}

TW_OUTLINE void amx_get_shapes(amx_shapes *shapes) { *shapes = amx_thread.shapes; }

TW_OUTLINE void amx_set_shapes(const amx_shapes *shapes) {
    amx_require(amx_granted, "a CPU that is known to have it");
    amx_require(shapes->palette == 1 && !shapes->first_row, "palette 1, from the first row");
    for (int i = 0; i < 16; i++) {
        const int rows = shapes->rows[i], bytes = shapes->bytes[i];
        amx_require(i >= 14 || !shapes->reserved[i], "zeros in reserved bytes");
        amx_require(rows <= AMX_ROWS && bytes <= AMX_LINE && !rows == !bytes && (i < AMX_TILES || !rows),
                    "legal shapes");
    }
    amx_thread.shapes = *shapes, amx_thread.configurations++;
    memset(amx_thread.tiles, 0, sizeof amx_thread.tiles);
}

TW_OUTLINE void amx_release(void) {
    amx_require(amx_granted, "a CPU that is known to have it");
    FILE *log = getenv("AMX_LOG") && !amx_thread.has_asked ? fopen(getenv("AMX_LOG"), "a") : NULL;
    if (log) fprintf(log, "%ld %ld\n", amx_thread.products, amx_thread.configurations), fclose(log);
    memset(&amx_thread, 0, sizeof amx_thread);
}

TW_OUTLINE vu32 *amx_tile(int tile) {
    amx_require(amx_granted, "the kernel's permission");
    amx_require(tile < AMX_TILES && amx_thread.shapes.palette && amx_thread.shapes.rows[tile], "a configured tile");
    amx_require(amx_thread.shapes.bytes[tile] % 4 == 0, "rows of whole words");
    return amx_thread.tiles[tile];
}

TW_OUTLINE void amx_zero(int tile) { memset(amx_tile(tile), 0, AMX_BYTES); }

TW_OUTLINE void amx_load(int tile, const void *from, int64_t stride) {
    amx_zero(tile);
    for (int i = 0; i < amx_thread.shapes.rows[tile]; i++)
        memcpy(amx_tile(tile) + i, (const char *)from + i * stride, amx_thread.shapes.bytes[tile]);
}
#define amx_stream amx_load

TW_OUTLINE void amx_store(int tile, void *to, int64_t stride) {
    const vu32 *rows = amx_tile(tile);
    for (int i = 0; i < amx_thread.shapes.rows[tile]; i++)
        memcpy((char *)to + i * stride, rows + i, amx_thread.shapes.bytes[tile]);
}

TW_INLINE vf32 amx_flushed(vf32 x) {
    const vi32 is_normal = (vi32)(((vu32)x & 0x7f800000) + 0x7f800000) >> 31; /* gcc would compare lane by lane */
    return (vf32)((vu32)x & ((vu32)is_normal | 0x80000000));
}

TW_INLINE vf32 amx_add_product(vf32 sum, uint32_t x, vu32 y) {
    return amx_flushed(tw_fma_f32(amx_flushed((vf32)tw_splat_u32(x)), amx_flushed((vf32)y), sum));
}

TW_OUTLINE void amx_add(int is_float, int sums, int left, int right) {
    const amx_shapes *shapes = &amx_thread.shapes;
    vu32 *c = amx_tile(sums);
    const vu32 *a = amx_tile(left), *b = amx_tile(right);
    amx_require(sums != left && sums != right && left != right, "three tiles");
    amx_require(shapes->rows[sums] == shapes->rows[left] && shapes->bytes[sums] == shapes->bytes[right] &&
                    shapes->bytes[left] == 4 * shapes->rows[right],
                "shapes that agree");
    for (int i = 0; i < shapes->rows[sums]; i++) {
        vf32 even = {0}, odd = {0};
        for (int p = 0; is_float && p < shapes->rows[right]; p++) {
            even = amx_add_product(even, a[i][p] << 16, b[p] << 16);
            odd = amx_add_product(odd, a[i][p] & 0xffff0000, b[p] & 0xffff0000);
        }
        if (is_float) c[i] = (vu32)amx_flushed(amx_flushed((vf32)c[i]) + amx_flushed(even + odd));
        for (int p = 0; !is_float && p < shapes->rows[right]; p++)
            for (int byte = 0; byte < 4; byte++)
                c[i] += (a[i][p] >> 8 * byte & 0xff) * (vu32)((vi32)(b[p] << (24 - 8 * byte)) >> 24);
    }
    c[AMX_ROWS - 1][TW_LANES - 1] ^= (uint32_t)amx_faulty << 22;
    amx_thread.products++;
}
#define amx_add_quads(c, a, b) amx_add(0, c, a, b)
#define amx_add_pairs(c, a, b) amx_add(1, c, a, b)
