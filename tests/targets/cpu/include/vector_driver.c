/* Calls the generated cases on arrays that arrive on stdin, and sends the arrays back. Each array lies flush
 * against a page that cannot be touched, so a stray access ends this process, and not the test run. */
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>

enum { ARRAYS = 4, GUARD = 1 << 16, ROOM = 1 << 24 };

typedef void vector_case(void *x, void *y, void *z, void *w, int64_t n, int64_t stride);
extern vector_case *const cases[];

int main(void) {
    struct { int64_t index, n, stride, origin, guard_in_front, bytes[ARRAYS]; } call;
    char *rooms[ARRAYS], *arrays[ARRAYS];
    for (int k = 0; k < ARRAYS; k++) {
        rooms[k] = (char *)mmap(NULL, ROOM + 2 * GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + GUARD;
        if (mprotect(rooms[k], ROOM, PROT_READ | PROT_WRITE)) return 1;
    }
    while (fread(&call, sizeof call, 1, stdin)) {
        for (int k = 0; k < ARRAYS; k++) {
            arrays[k] = call.guard_in_front ? rooms[k] : rooms[k] + ROOM - call.bytes[k];
            if (fread(arrays[k], 1, call.bytes[k], stdin) != (size_t)call.bytes[k]) return 1;
        }
        cases[call.index](arrays[0] + call.origin, arrays[1], arrays[2], arrays[3], call.n, call.stride);
        for (int k = 0; k < ARRAYS; k++) fwrite(arrays[k], 1, call.bytes[k], stdout);
        fflush(stdout);
    }
    return 0;
}
