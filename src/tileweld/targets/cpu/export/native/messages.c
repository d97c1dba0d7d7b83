/* The words for a failure. They take no allocation, since the failure may be a lack of memory. */
#include "library.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[1024];

const char *tw_message(void) { return message; }

tileweld_status tw_refuse(tileweld_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    return status;
}

/* What finds no room is lost. */
static void append(const char *text, const int64_t detail[2]) {
    static const char *const holes[] = {"{left}", "{right}"};
    for (size_t length = strlen(message); *text && length + 1 < sizeof message; message[length] = 0) {
        int side = 0;
        while (side < 2 && strncmp(text, holes[side], strlen(holes[side]))) side++;
        if (side == 2) {
            message[length++] = *text++;
        } else {
            snprintf(message + length, sizeof message - length, "%" PRId64, detail[side]);
            length = strlen(message), text += strlen(holes[side]);
        }
    }
}

tileweld_status tw_explain(const tw_fault *fault, bool is_left_out, const int64_t detail[2]) {
    if (!fault)
        return tw_refuse(TILEWELD_NO_MEMORY,
                         "not enough memory: at these input sizes the model has to allocate at least %" PRId64 " bytes",
                         detail[0]);
    message[0] = 0;
    append(fault->message, detail);
    if (!is_left_out) return TILEWELD_BAD_INPUT;
    append(" If these sizes are meant, export the model again with them fixed by --fix.", detail);
    return TILEWELD_NOT_EXPORTED;
}
