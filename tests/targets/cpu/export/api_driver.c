/* Uses two exports in one program. It is C and C++ alike. argv[1] and argv[2] are their weights.
 *
 * `lookup` gives table[tokens] + offset, where table[i][j] is 4 * i + j, for 10 rows. `twice` gives 2 * x. */
#include "lookup.h"
#include "twice.h"

#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, lookup_error()), exit(1)))

enum { MANY = 60000, CALLERS = 3 };

static lookup_model *lookup;
static twice_model *twice;
static int64_t tokens[MANY];
static float offsets[MANY * 4];

static void describe(tileweld_tensor inputs[2], int64_t rows) {
    const tileweld_tensor both[] = {{TILEWELD_INT64, 1, {rows}, tokens}, {TILEWELD_FLOAT32, 2, {rows, 4}, offsets}};
    memcpy(inputs, both, sizeof both);
}

static tileweld_tensor through_both(int64_t rows) {
    tileweld_tensor inputs[2], between, output;
    describe(inputs, rows);
    CHECK(lookup_run(lookup, inputs, LOOKUP_INPUTS, &between, LOOKUP_OUTPUTS) == TILEWELD_OK);
    CHECK(twice_run(twice, &between, 1, &output, 1) == TILEWELD_OK);
    lookup_release(&between, 1);
    CHECK(!between.data);
    return output;
}

static void check_and_release(tileweld_tensor output, int64_t rows) {
    CHECK(output.dtype == TILEWELD_FLOAT32 && output.rank == 2 && output.shape[0] == rows && output.shape[1] == 4);
    CHECK((uintptr_t)output.data % 64 == 0);
    for (int64_t i = 0; i < 4 * rows; i++) CHECK(((const float *)output.data)[i] == 2 * (i % 40 + offsets[i]));
    twice_release(&output, 1);
    twice_release(&output, 1);
}

static void *call_often(void *argument) {
    CHECK(!*lookup_error());
    for (int64_t turn = 0; turn < 6; turn++) {
        const int64_t rows = turn % 2 ? MANY - (intptr_t)argument : turn * (intptr_t)argument;
        check_and_release(through_both(rows), rows);
    }
    return NULL;
}

static void refused(const tileweld_tensor *inputs, size_t count, tileweld_status status, const char *words) {
    tileweld_tensor output = {0, 0, {0}, tokens};
    CHECK(lookup_run(lookup, inputs, count, &output, 1) == status);
    CHECK(strstr(lookup_error(), words));
    CHECK(!output.data);
}

#define REFUSED(change, status, words) (describe(inputs, 3), (change), refused(inputs, 2, TILEWELD_##status, words))

static void bad_inputs(void) {
    static const int64_t far[] = {0, 12, 1};
    tileweld_tensor inputs[2];
    REFUSED(inputs[0].dtype = TILEWELD_INT32, BAD_INPUT, "input 'tokens' has dtype int32, but the model takes int64");
    REFUSED(inputs[0].dtype = -7, BAD_INPUT, "input 'tokens' has dtype unknown");
    REFUSED(inputs[1].rank = 99, BAD_INPUT, "input 'offset' has rank 99 instead of 2");
    REFUSED(inputs[1].shape[1] = 5, BAD_INPUT, "input 'offset' has size 5 instead of 4 on axis 1");
    REFUSED(inputs[0].shape[0] = -3, BAD_INPUT, "input 'tokens' has the negative size -3");
    REFUSED(inputs[1].shape[0] = INT64_MAX, BAD_INPUT, "more than any memory");
    REFUSED(inputs[1].data = NULL, BAD_INPUT, "its data is NULL");
    REFUSED(inputs[1].data = (const char *)offsets + 1, BAD_INPUT, "input 'offset' is not aligned to 4 bytes");
    REFUSED(inputs[0].data = far, BAD_INPUT, "12");
    REFUSED(inputs[1].shape[0] = 2, BAD_INPUT, "Add");
    REFUSED(inputs[0].shape[0] = inputs[1].shape[0] = INT64_C(1) << 47, NO_MEMORY, "not enough memory");
    refused(inputs, 1, TILEWELD_BAD_ARGUMENT, "1 and 1 instead of 2 and 1");
    refused(NULL, 2, TILEWELD_BAD_ARGUMENT, "the inputs are NULL");
    CHECK(lookup_run(lookup, inputs, 2, NULL, 1) == TILEWELD_BAD_ARGUMENT);
    CHECK(lookup_run(NULL, inputs, 2, NULL, 1) == TILEWELD_BAD_ARGUMENT);
}

/* Leaves `lookup` created from memory that has since been overwritten. */
static void weights(const char *path, const char *other) {
    static unsigned char content[4096];
    FILE *file = fopen(path, "rb");
    const size_t bytes = fread(content, 1, sizeof content, file);
    fclose(file);
    CHECK(lookup_create(path, 0, NULL) == TILEWELD_BAD_ARGUMENT);
    CHECK(lookup_create(NULL, 0, &lookup) == TILEWELD_BAD_ARGUMENT);
    CHECK(lookup_create(path, -1, &lookup) == TILEWELD_BAD_ARGUMENT);
    CHECK(lookup_create("absent.weights", 0, &lookup) == TILEWELD_CANNOT_READ && strstr(lookup_error(), "absent.weights"));
    CHECK(lookup_create(".", 0, &lookup) == TILEWELD_CANNOT_READ);
    CHECK(lookup_create(other, 0, &lookup) == TILEWELD_BAD_WEIGHTS);
    CHECK(bytes >= 160 && lookup_create_from_memory(content, bytes + 1, 1, &lookup) == TILEWELD_BAD_WEIGHTS);
    for (size_t at = 0; at < bytes; at++) {
        CHECK(lookup_create_from_memory(content, at, 1, &lookup) == TILEWELD_BAD_WEIGHTS && !lookup);
        content[at] ^= 1 << at % 8;
        CHECK(lookup_create_from_memory(content, bytes, 1, &lookup) == TILEWELD_BAD_WEIGHTS && !lookup);
        content[at] ^= 1 << at % 8;
    }
    CHECK(lookup_create_from_memory(content, bytes, 2, &lookup) == TILEWELD_OK);
    memset(content, 0, bytes);
}

static int count_threads(void) {
    int count = 0;
    DIR *folder = opendir("/proc/self/task");
    for (const struct dirent *entry; (entry = readdir(folder));) count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}

int main(int count, char **arguments) {
    CHECK(count == 3);
    for (int i = 0; i < MANY; i++) tokens[i] = i % 10;
    for (int i = 0; i < 4 * MANY; i++) offsets[i] = (float)(i % 7);

    const tileweld_port *port = lookup_input(1);
    CHECK(!strcmp(port->name, "offset") && port->dtype == TILEWELD_FLOAT32 && port->rank == 2);
    CHECK(port->shape[0] == TILEWELD_ANY_SIZE && !strcmp(port->size_names[0], "count"));
    CHECK(port->shape[1] == 4 && !port->size_names[1]);
    CHECK(!lookup_input(2) && !strcmp(twice_output(0)->name, "y") && !twice_output(1));

    weights(arguments[1], arguments[2]);
    CHECK(twice_create(arguments[2], 2, &twice) == TILEWELD_OK);
    bad_inputs();
    const tileweld_tensor kept = through_both(MANY);
    CHECK(count_threads() == 2); /* the models share their worker */

    int status;
    if (!fork()) {
        check_and_release(through_both(MANY), MANY);
        _exit(count_threads() != 2);
    }
    CHECK(wait(&status) > 0 && status == 0);

    pthread_t callers[CALLERS];
    for (intptr_t i = 0; i < CALLERS; i++) CHECK(!pthread_create(&callers[i], NULL, call_often, (void *)i));
    for (int i = 0; i < CALLERS; i++) pthread_join(callers[i], NULL);

    lookup_destroy(lookup);
    twice_destroy(twice);
    twice_destroy(NULL);
    check_and_release(kept, MANY);
    puts("done");
    return 0;
}
