/* Blocks for weights, arenas and outputs, and the stock of freed outputs.
 *
 * A fresh page costs a fault and a clearing, which together take longer than most kernels need to fill it. So
 * outputs are recycled, the most recently freed first, since the caches may still hold that one. The stock holds
 * at most STOCK_FLOOR plus twice the outputs of the largest call, and falls back to the floor when a model is freed.
 * Mapped blocks ask for transparent huge pages. */
#define _GNU_SOURCE
#include "runtime.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* Under AddressSanitizer every block comes from malloc at its exact size, so that an overrun is caught. */
#if defined(__SANITIZE_ADDRESS__)
#define EXACT 1
#elif defined(__has_feature)
#define EXACT __has_feature(address_sanitizer)
#else
#define EXACT 0
#endif

#define KB INT64_C(1024)
#define MB (KB * KB)
#define HUGE_PAGE (2 * MB)
#define SMALLEST_STOCKED (16 * KB) /* below this, malloc recycles well by itself */
#define SMALLEST_MAPPED (1 * MB)
#define STOCK_FLOOR (32 * MB)
#define STOCK_CEILING (2048 * MB)

/* Sits just before a block's data. */
typedef struct header {
    void *start;
    int64_t mapped; /* bytes from mmap, or 0 for malloc */
    int64_t capacity;
    struct header *newer, *older;
} header;

static struct {
    pthread_mutex_t lock;
    header *newest, *oldest;
    int64_t bytes;
    _Atomic int64_t expected;
} stock = {.lock = PTHREAD_MUTEX_INITIALIZER};

static header *header_of(const void *data) { return (header *)data - 1; }
static int64_t round_up(int64_t value, int64_t unit) { return (value + unit - 1) / unit * unit; }

/* Four sizes to the octave, so that a block serves the next call though its sizes differ a little. */
static int64_t size_class(int64_t bytes) {
    if (EXACT || bytes < SMALLEST_STOCKED || bytes > INT64_MAX / 2) return bytes;
    return round_up(bytes, INT64_C(1) << (61 - __builtin_clzll((uint64_t)bytes)));
}

/* Where the data of a large block starts. Streams at equal offsets compete for the same cache sets, and a store just
 * above a load, modulo 4 KB, stalls that load; NumPy's large arrays start at the beginning of a page. */
static int64_t stagger(void) {
    static atomic_uint turns;
    unsigned turn = atomic_fetch_add_explicit(&turns, 1, memory_order_relaxed);
    return turn % 13 * 4 * KB + KB + turn % 6 * 512;
}

static void *label(char *data, void *start, int64_t mapped, int64_t capacity) {
    *header_of(data) = (header){.start = start, .mapped = mapped, .capacity = capacity};
    return data;
}

static void *from_heap(int64_t bytes) {
    void *start;
    if (EXACT) {
        if (posix_memalign(&start, TW_LINE, (size_t)bytes + TW_LINE)) return NULL;
        return label((char *)start + TW_LINE, start, 0, bytes);
    }
    /* Aligning by hand is several times quicker than posix_memalign, which counts in a tiny call. */
    const uintptr_t period = bytes < SMALLEST_STOCKED ? TW_LINE : 4 * KB;
    const uintptr_t phase = bytes < SMALLEST_STOCKED ? 0 : (uintptr_t)stagger();
    if (!(start = malloc((size_t)bytes + sizeof(header) + period))) return NULL;
    char *earliest = (char *)start + sizeof(header);
    return label(earliest + ((phase - (uintptr_t)earliest) & (period - 1)), start, 0, bytes);
}

static void *from_system(int64_t bytes) {
    const int64_t page = sysconf(_SC_PAGESIZE), offset = stagger();
    /* A system that overcommits would grant this, and kill the process when the pages are touched. */
    static _Atomic int64_t most; /* read again before a refusal, since a container's limit can be raised */
    if (bytes > atomic_load(&most)) atomic_store(&most, tw_memory_bytes());
    if (bytes > atomic_load(&most)) return NULL;
    int64_t length = round_up(offset + bytes, page);
    if (length % HUGE_PAGE >= HUGE_PAGE / 2) length = round_up(length, HUGE_PAGE);
    char *wide = mmap(NULL, (size_t)(length + HUGE_PAGE), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (wide == MAP_FAILED) return NULL;
    const size_t skipped = -(uintptr_t)wide % HUGE_PAGE;
    char *start = wide + skipped;
    if (skipped) munmap(wide, skipped);
    munmap(start + length, HUGE_PAGE - skipped);
    madvise(start, (size_t)length, MADV_HUGEPAGE);
    return label(start + offset, start, length, bytes);
}

void tw_free(void *data) {
    if (!data) return;
    header *block = header_of(data);
    if (block->mapped) munmap(block->start, (size_t)block->mapped);
    else free(block->start);
}

int64_t tw_capacity(const void *data) { return header_of(data)->capacity; }

static void unstock(header *block) {
    *(block->newer ? &block->newer->older : &stock.newest) = block->older;
    *(block->older ? &block->older->newer : &stock.oldest) = block->newer;
    stock.bytes -= block->capacity;
}

/* Frees the oldest blocks until the rest fit the bound, and unlocks the stock before the slow part. */
static void trim_and_unlock(int64_t bound) {
    header *surplus = NULL;
    while (stock.bytes > bound) {
        header *block = stock.oldest;
        unstock(block);
        block->older = surplus;
        surplus = block;
    }
    pthread_mutex_unlock(&stock.lock);
    while (surplus) {
        header *block = surplus;
        surplus = block->older;
        tw_free(block + 1);
    }
}

void *tw_allocate(int64_t bytes) {
    if (bytes < 0) return NULL;
    void *(*source)(int64_t) = EXACT || bytes < SMALLEST_MAPPED ? from_heap : from_system;
    void *data = source(size_class(bytes));
    if (data) return data;
    pthread_mutex_lock(&stock.lock);
    trim_and_unlock(0);
    return source(bytes);
}

void *tw_take(int64_t bytes) {
    if (bytes < SMALLEST_STOCKED) return tw_allocate(bytes);
    const int64_t capacity = size_class(bytes);
    pthread_mutex_lock(&stock.lock);
    header *block = stock.newest;
    while (block && block->capacity != capacity) block = block->older;
    if (block) unstock(block);
    pthread_mutex_unlock(&stock.lock);
    return block ? block + 1 : tw_allocate(bytes);
}

void tw_give(void *data) {
    if (!data) return;
    header *block = header_of(data);
    /* Twice a call's outputs, since a loop usually holds the last results while it makes the next. */
    int64_t bound = STOCK_FLOOR + 2 * atomic_load_explicit(&stock.expected, memory_order_relaxed);
    if (bound > STOCK_CEILING) bound = STOCK_CEILING;
    if (EXACT || block->capacity < SMALLEST_STOCKED || block->capacity > bound) {
        tw_free(data);
        return;
    }
    pthread_mutex_lock(&stock.lock);
    block->newer = NULL, block->older = stock.newest;
    *(stock.newest ? &stock.newest->newer : &stock.oldest) = block;
    stock.newest = block;
    stock.bytes += block->capacity;
    trim_and_unlock(bound);
}

void tw_stock_expect(int64_t bytes) {
    /* A race may lose the larger value, until its next call. */
    if (bytes > atomic_load_explicit(&stock.expected, memory_order_relaxed)) stock.expected = bytes;
}

void tw_stock_shrink(void) {
    stock.expected = 0;
    pthread_mutex_lock(&stock.lock);
    trim_and_unlock(STOCK_FLOOR);
}

void tw_stock_after_fork(void) {
    /* A thread that held the lock may have left the list half linked, so its blocks are abandoned. */
    if (pthread_mutex_trylock(&stock.lock)) stock.newest = stock.oldest = NULL, stock.bytes = 0;
    else pthread_mutex_unlock(&stock.lock);
    pthread_mutex_init(&stock.lock, NULL);
}
