/* What generated code takes for granted about its inputs: types, ranks, fixed sizes and alignment. */
#include "library.h"

#include <inttypes.h>
#include <string.h>

#define MOST_BYTES 0x1p56

static const struct {
    const char *name;
    int bytes;
} dtypes[] = {
    [TILEWELD_BOOL] = {"bool", 1},       [TILEWELD_INT8] = {"int8", 1},         [TILEWELD_INT16] = {"int16", 2},
    [TILEWELD_INT32] = {"int32", 4},     [TILEWELD_INT64] = {"int64", 8},       [TILEWELD_UINT8] = {"uint8", 1},
    [TILEWELD_UINT16] = {"uint16", 2},   [TILEWELD_UINT32] = {"uint32", 4},     [TILEWELD_UINT64] = {"uint64", 8},
    [TILEWELD_FLOAT16] = {"float16", 2}, [TILEWELD_BFLOAT16] = {"bfloat16", 2}, [TILEWELD_FLOAT32] = {"float32", 4},
    [TILEWELD_FLOAT64] = {"float64", 8},
};

static const char *dtype_name(tileweld_dtype dtype) {
    return (size_t)dtype < sizeof dtypes / sizeof *dtypes && dtypes[dtype].name ? dtypes[dtype].name : "unknown";
}

/* A double, which cannot overflow. */
static double bytes_of(const tileweld_tensor *tensor) {
    double bytes = dtypes[tensor->dtype].bytes;
    for (int axis = 0; axis < tensor->rank; axis++) bytes = tensor->shape[axis] ? bytes * (double)tensor->shape[axis] : 0;
    return bytes;
}

#define REFUSE(format, ...) tw_refuse(TILEWELD_BAD_INPUT, "input '%s' " format, port->name, __VA_ARGS__)

static tileweld_status check(const tileweld_port *port, const tileweld_tensor *input) {
    if (input->dtype != port->dtype)
        return REFUSE("has dtype %s, but the model takes %s", dtype_name(input->dtype), dtype_name(port->dtype));
    if (input->rank != port->rank) return REFUSE("has rank %d instead of %d", input->rank, port->rank);
    for (int axis = 0; axis < port->rank; axis++) {
        const int64_t size = input->shape[axis], wanted = port->shape[axis];
        if (size < 0) return REFUSE("has the negative size %" PRId64 " on axis %d", size, axis);
        if (wanted != TILEWELD_ANY_SIZE && size != wanted)
            return REFUSE("has size %" PRId64 " instead of %" PRId64 " on axis %d", size, wanted, axis);
    }
    const double bytes = bytes_of(input);
    const int alignment = dtypes[port->dtype].bytes;
    if (bytes > MOST_BYTES) return REFUSE("has a shape of %g bytes, more than any memory", bytes);
    if (bytes > 0 && !input->data) return REFUSE("has a shape of %.0f bytes, but its data is NULL", bytes);
    if ((uintptr_t)input->data % (uintptr_t)alignment) return REFUSE("is not aligned to %d bytes", alignment);
    return TILEWELD_OK;
}

static bool is_as_exported(const tw_fixed_input *fixed, const tileweld_tensor *input) {
    const size_t bytes = (size_t)bytes_of(input);
    if (memcmp(input->shape, fixed->shape, (size_t)input->rank * sizeof(int64_t))) return false;
    return !bytes || !memcmp(input->data, fixed->data, bytes);
}

tileweld_status tw_check_inputs(const tw_description *description, const tileweld_tensor *inputs) {
    for (size_t i = 0; i < description->input_count; i++) {
        const tileweld_status status = check(&description->inputs[i], &inputs[i]);
        if (status) return status;
    }
    for (size_t i = 0; i < description->fixed_count; i++) {
        const tw_fixed_input *fixed = &description->fixed[i];
        if (!is_as_exported(fixed, &inputs[fixed->index])) return tw_refuse(TILEWELD_NOT_EXPORTED, "%s", fixed->message);
    }
    return TILEWELD_OK;
}
