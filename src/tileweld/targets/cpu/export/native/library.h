/* What the public functions of an exported model are made of. None of it needs the kernels' instruction set. */
#ifndef TW_LIBRARY_H
#define TW_LIBRARY_H
#include "runtime.h"

#include <stdbool.h>

#pragma GCC visibility push(default)
#include TW_PUBLIC_HEADER
#pragma GCC visibility pop

enum { TW_INVALID = -1, TW_LEFT_OUT = -2 };

/* A check in the generated code. Its message is whole but for {left} and {right}. */
typedef struct tw_fault {
    const char *message;
    int successor;  /* the program that takes over; or whether the inputs are at fault, or the export */
    bool needs_one; /* it takes over only if a side is 1 */
} tw_fault;

typedef struct tw_exported_program {
    const tw_program *program;
    const tw_fault *faults;
    const int64_t *output_ranks, *weight_offsets;
    size_t weight_count;
} tw_exported_program;

/* An input that sizes depend on, and the value that the model was exported for. */
typedef struct tw_fixed_input {
    size_t index;
    const int64_t *shape;
    const void *data;
    const char *message;
} tw_fixed_input;

typedef struct tw_description {
    const tw_exported_program *programs; /* a run starts with the first */
    const char *const *features; /* of the CPU, as Linux spells them, and then NULL */
    size_t program_count, input_count, output_count, fixed_count;
    const tileweld_port *inputs, *outputs;
    const tw_fixed_input *fixed;
    int64_t weight_bytes, piece_bytes;
    const uint32_t *checksums; /* the CRC-32 of each piece of the weights */
} tw_description;

/* A file, or its content. */
typedef struct tw_source {
    const char *path;
    const void *data;
    size_t bytes;
} tw_source;

/* library.c */

tileweld_status tw_create(const tw_description *description, const tw_source *source, int threads, TW_MODEL **model);
void tw_destroy(TW_MODEL *model);
tileweld_status tw_infer(TW_MODEL *model, const tileweld_tensor *inputs, size_t input_count, tileweld_tensor *outputs,
                         size_t output_count);
void tw_release(tileweld_tensor *outputs, size_t count);

static inline const tileweld_port *tw_port(const tileweld_port *ports, size_t count, size_t index) {
    return index < count ? &ports[index] : NULL;
}

/* inputs.c */

tileweld_status tw_check_inputs(const tw_description *description, const tileweld_tensor *inputs);

/* messages.c: each thread has one. The two that set it return a status. */

const char *tw_message(void);
__attribute__((format(printf, 2, 3))) tileweld_status tw_refuse(tileweld_status status, const char *format, ...);
/* For a run that failed a check, or with NULL, that lacked memory. */
tileweld_status tw_explain(const tw_fault *fault, bool is_left_out, const int64_t detail[2]);

/* weights.c: on success, `*weights` is a block for tw_free. */

tileweld_status tw_load_weights(const tw_description *description, const tw_source *source, int64_t threads,
                                void **weights);

/* machine.c */

bool tw_cpu_has(const char *feature);
/* With the cores that the process may use, if `threads` is 0. */
tw_machine tw_this_machine(int64_t threads);
#endif
