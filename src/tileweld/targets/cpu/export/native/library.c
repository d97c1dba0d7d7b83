/* A loaded model: a session, and the checks around its runs. */
#include "library.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(void *) == sizeof(int64_t), "a 64-bit system is needed");

enum { STACK_WORDS = 256 };

struct TW_MODEL {
    const tw_description *description;
    void *weights;
    size_t input_dims, output_dims; /* the latter at most */
    struct {
        const void **weights;
        tw_session *session;
    } programs[];
};

static void watch_forks(void) { pthread_atfork(NULL, NULL, tw_after_fork); }

static tileweld_status no_memory(void) { return tw_refuse(TILEWELD_NO_MEMORY, "not enough memory"); }

static tileweld_status open_sessions(TW_MODEL *model, tw_machine machine) {
    const tw_description *d = model->description;
    for (size_t i = 0; i < d->input_count; i++) model->input_dims += (size_t)d->inputs[i].rank;
    for (size_t n = 0; n < d->program_count; n++) {
        const tw_exported_program *p = &d->programs[n];
        size_t dims = 0;
        for (size_t i = 0; i < d->output_count; i++) dims += (size_t)p->output_ranks[i];
        if (dims > model->output_dims) model->output_dims = dims;
        const void **weights = model->programs[n].weights = calloc(p->weight_count + 1, sizeof *weights);
        if (!weights) return no_memory();
        for (size_t i = 0; i < p->weight_count; i++) weights[i] = (const char *)model->weights + p->weight_offsets[i];
        model->programs[n].session = tw_open(p->program, weights, machine, (int64_t)d->output_count, p->output_ranks);
        if (!model->programs[n].session) return no_memory();
    }
    return TILEWELD_OK;
}

tileweld_status tw_create(const tw_description *description, const tw_source *source, int threads, TW_MODEL **model) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!model) return tw_refuse(TILEWELD_BAD_ARGUMENT, "the place for the model is NULL");
    *model = NULL;
    if (!source->path && !source->data && (source->bytes || description->weight_bytes))
        return tw_refuse(TILEWELD_BAD_ARGUMENT, "the weights are NULL");
    if (threads < 0 || threads > TW_MAX_THREADS)
        return tw_refuse(TILEWELD_BAD_ARGUMENT, "threads must be from 1 to %d, or 0 for all cores, not %d",
                         TW_MAX_THREADS, threads);
    for (const char *const *feature = description->features; *feature; feature++)
        if (!tw_cpu_has(*feature))
            return tw_refuse(TILEWELD_UNSUPPORTED_CPU,
                             "this CPU lacks %s, which the kernels use; export the model with another --isa", *feature);
    pthread_once(&once, watch_forks);

    TW_MODEL *made = calloc(1, sizeof *made + description->program_count * sizeof *made->programs);
    if (!made) return no_memory();
    made->description = description;
    const tw_machine machine = tw_this_machine(threads);
    tileweld_status status = tw_load_weights(description, source, machine.threads, &made->weights);
    if (!status) status = open_sessions(made, machine);
    if (status) tw_destroy(made);
    else *model = made;
    return status;
}

void tw_destroy(TW_MODEL *model) {
    if (!model) return;
    for (size_t n = 0; n < model->description->program_count; n++) {
        tw_close(model->programs[n].session);
        free(model->programs[n].weights);
    }
    tw_free(model->weights);
    free(model);
}

/* `pointers` has room for the inputs and the outputs, and `sizes` for their shapes. */
static tileweld_status run(const TW_MODEL *model, const tileweld_tensor *inputs, tileweld_tensor *outputs,
                           void **pointers, int64_t *sizes) {
    static _Alignas(TW_LINE) const char nothing[TW_LINE];
    const tw_description *d = model->description;
    void **made = pointers + d->input_count;
    int64_t *shapes = sizes, detail[2];
    for (size_t i = 0; i < d->input_count; i++) {
        pointers[i] = (void *)(inputs[i].data ? inputs[i].data : nothing);
        for (int axis = 0; axis < inputs[i].rank; axis++) *shapes++ = inputs[i].shape[axis];
    }
    int n = 0;
    for (size_t turn = 1;; turn++) {
        const int64_t status = tw_run(model->programs[n].session, (const void *const *)pointers, sizes, made, shapes,
                                      detail, (tw_runner){0});
        if (status == TW_OK) break;
        if (status < TW_FIRST_FAULT) return tw_explain(NULL, false, detail);
        const tw_fault *fault = &d->programs[n].faults[status - TW_FIRST_FAULT];
        n = fault->needs_one && detail[0] != 1 && detail[1] != 1 ? TW_INVALID : fault->successor;
        /* Two programs hand a run back and forth if a loop's iterations need both. */
        if (n < 0 || turn == d->program_count) return tw_explain(fault, n == TW_LEFT_OUT, detail);
    }
    for (size_t i = 0; i < d->output_count; i++) {
        const int rank = (int)d->programs[n].output_ranks[i];
        outputs[i] = (tileweld_tensor){.dtype = d->outputs[i].dtype, .rank = rank, .data = made[i]};
        for (int axis = 0; axis < outputs[i].rank; axis++) outputs[i].shape[axis] = *shapes++;
    }
    return TILEWELD_OK;
}

static tileweld_status run_checked(const TW_MODEL *model, const tileweld_tensor *inputs, size_t input_count,
                                   tileweld_tensor *outputs, size_t output_count) {
    if (!model) return tw_refuse(TILEWELD_BAD_ARGUMENT, "the model is NULL");
    const tw_description *d = model->description;
    if (input_count != d->input_count || output_count != d->output_count)
        return tw_refuse(TILEWELD_BAD_ARGUMENT, "the counts of inputs and outputs are %zu and %zu instead of %zu and %zu",
                         input_count, output_count, d->input_count, d->output_count);
    if (input_count && !inputs) return tw_refuse(TILEWELD_BAD_ARGUMENT, "the inputs are NULL");
    if (output_count && !outputs) return tw_refuse(TILEWELD_BAD_ARGUMENT, "the outputs are NULL");
    tileweld_status status = tw_check_inputs(d, inputs);
    if (status) return status;

    void *stack_pointers[STACK_WORDS];
    int64_t stack_sizes[STACK_WORDS];
    const size_t pointer_count = input_count + output_count, size_count = model->input_dims + model->output_dims;
    void **pointers = pointer_count <= STACK_WORDS ? stack_pointers : malloc(pointer_count * sizeof(void *));
    int64_t *sizes = size_count <= STACK_WORDS ? stack_sizes : malloc(size_count * sizeof(int64_t));
    status = pointers && sizes ? run(model, inputs, outputs, pointers, sizes) : no_memory();
    if (pointers != stack_pointers) free(pointers);
    if (sizes != stack_sizes) free(sizes);
    return status;
}

tileweld_status tw_infer(TW_MODEL *model, const tileweld_tensor *inputs, size_t input_count, tileweld_tensor *outputs,
                         size_t output_count) {
    const tileweld_status status = run_checked(model, inputs, input_count, outputs, output_count);
    /* So that releasing them does no harm. */
    if (status && outputs) memset(outputs, 0, output_count * sizeof *outputs);
    return status;
}

void tw_release(tileweld_tensor *outputs, size_t count) {
    for (size_t i = 0; outputs && i < count; i++) {
        tw_give((void *)outputs[i].data);
        outputs[i].data = NULL;
    }
}
