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
    tw_session *session;
    size_t input_dims, output_dims;
};

static void watch_forks(void) { pthread_atfork(NULL, NULL, tw_after_fork); }

static tileweld_status no_memory(void) { return tw_refuse(TILEWELD_NO_MEMORY, "not enough memory"); }

static tileweld_status open_session(TW_MODEL *model, tw_machine machine) {
    const tw_description *d = model->description;
    int64_t *ranks = calloc(d->output_count + 1, sizeof(int64_t));
    if (!ranks) return no_memory();
    for (size_t i = 0; i < d->input_count; i++) model->input_dims += (size_t)d->inputs[i].rank;
    for (size_t i = 0; i < d->output_count; i++) model->output_dims += (size_t)(ranks[i] = d->outputs[i].rank);
    model->session = tw_open(d->program, model->weights, machine, (int64_t)d->output_count, ranks);
    free(ranks);
    return model->session ? TILEWELD_OK : no_memory();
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

    TW_MODEL *made = calloc(1, sizeof *made);
    if (!made) return no_memory();
    made->description = description;
    const tw_machine machine = tw_this_machine(threads);
    tileweld_status status = tw_load_weights(description, source, machine.threads, &made->weights);
    if (!status) status = open_session(made, machine);
    if (status) tw_destroy(made);
    else *model = made;
    return status;
}

void tw_destroy(TW_MODEL *model) {
    if (!model) return;
    tw_close(model->session);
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
    const int64_t status =
        tw_run(model->session, (const void *const *)pointers, sizes, made, shapes, detail, (tw_runner){0});
    if (status != TW_OK) return tw_explain(d, status, detail);
    for (size_t i = 0; i < d->output_count; i++) {
        outputs[i] = (tileweld_tensor){.dtype = d->outputs[i].dtype, .rank = d->outputs[i].rank, .data = made[i]};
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
