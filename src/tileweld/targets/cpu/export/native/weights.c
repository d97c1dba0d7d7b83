/* Copies the weights to huge pages and checks them, a piece to a thread. Mapping the file would be quicker to start,
 * but few file systems give huge pages, and at batch 1 the TLB limits how fast weights stream. */
#define _GNU_SOURCE
#include "library.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { AT_A_TIME = 16, DAMAGED = -1 };

/* Row n holds what a byte does to the CRC-32 when n more bytes follow it. */
static uint32_t effects[AT_A_TIME][256];

static void tabulate(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int row = 0; row < AT_A_TIME; row++) {
            for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
            effects[row][byte] = crc;
        }
    }
}

/* The weights are padded to TW_LINE, so no bytes are left over. */
static uint32_t checksum(const unsigned char *data, int64_t bytes) {
    uint32_t crc = UINT32_MAX;
    for (; bytes > 0; bytes -= AT_A_TIME, data += AT_A_TIME) {
        uint32_t next = 0;
#pragma GCC unroll 12
        for (int i = 4; i < AT_A_TIME; i++) next ^= effects[AT_A_TIME - 1 - i][data[i]];
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++) next ^= effects[AT_A_TIME - 1 - i][data[i] ^ (crc >> 8 * i & 255)];
        crc = next;
    }
    return ~crc;
}

typedef struct {
    const tw_description *description;
    const unsigned char *data; /* or NULL for the file */
    int file;
    unsigned char *weights;
    atomic_int *problem; /* an errno, or DAMAGED */
} loading;

static int read_at(int file, unsigned char *to, int64_t start, int64_t bytes) {
    while (bytes) {
        const ssize_t got = pread(file, to, (size_t)bytes, start);
        if (got < 0 && errno == EINTR) continue;
        if (got <= 0) return got ? errno : DAMAGED;
        to += got, start += got, bytes -= got;
    }
    return 0;
}

static void load_pieces(const void *job, int64_t first, int64_t last, int64_t worker) {
    const loading *l = job;
    const tw_description *d = l->description;
    (void)worker;
    for (int64_t piece = first; piece < last && !*l->problem; piece++) {
        const int64_t start = piece * d->piece_bytes, rest = d->weight_bytes - start;
        const int64_t bytes = rest < d->piece_bytes ? rest : d->piece_bytes;
        int problem = 0;
        if (l->data) memcpy(l->weights + start, l->data + start, (size_t)bytes);
        else problem = read_at(l->file, l->weights + start, start, bytes);
        if (!problem && checksum(l->weights + start, bytes) != d->checksums[piece]) problem = DAMAGED;
        if (problem) *l->problem = problem;
    }
}

static tileweld_status cannot_read(const char *path, int error) {
    return tw_refuse(TILEWELD_CANNOT_READ, "cannot read the weights in %s: %s", path, strerror(error));
}

static tileweld_status load(loading l, const char *place, uint64_t bytes, int64_t threads, void **weights) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const int64_t wanted = l.description->weight_bytes, piece = l.description->piece_bytes;
    if (bytes != (uint64_t)wanted)
        return tw_refuse(TILEWELD_BAD_WEIGHTS,
                         "the weights in %s have %" PRIu64 " bytes instead of %" PRId64
                         ", so they are truncated or another export's; use those that were exported with this code",
                         place, bytes, wanted);
    if (!(l.weights = tw_allocate(wanted)))
        return tw_refuse(TILEWELD_NO_MEMORY, "not enough memory for the model's %" PRId64 " bytes of weights", wanted);
    atomic_int problem = 0;
    l.problem = &problem;
    pthread_once(&once, tabulate);
    tw_parallel(load_pieces, &l, (wanted + piece - 1) / piece, threads);
    if (!problem) {
        *weights = l.weights;
        return TILEWELD_OK;
    }
    tw_free(l.weights);
    if (problem != DAMAGED) return cannot_read(place, problem);
    return tw_refuse(TILEWELD_BAD_WEIGHTS,
                     "the weights in %s fail their checksum, so they are damaged or another export's; use those that "
                     "were exported with this code",
                     place);
}

tileweld_status tw_load_weights(const tw_description *description, const tw_source *source, int64_t threads,
                                void **weights) {
    loading l = {.description = description, .data = source->data};
    if (!source->path) return load(l, "memory", source->bytes, threads, weights);
    /* Without O_NONBLOCK, a pipe would wait for a writer. */
    if ((l.file = open(source->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)) < 0) return cannot_read(source->path, errno);
    struct stat facts;
    tileweld_status status;
    if (fstat(l.file, &facts)) status = cannot_read(source->path, errno);
    else if (S_ISREG(facts.st_mode)) status = load(l, source->path, (uint64_t)facts.st_size, threads, weights);
    else status = tw_refuse(TILEWELD_CANNOT_READ, "cannot read the weights in %s: it is not a file", source->path);
    close(l.file);
    return status;
}
