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

tileweld_status tw_explain(const tw_description *description, int64_t status, const int64_t detail[2]) {
    if (status < TW_FIRST_FAULT)
        return tw_refuse(TILEWELD_NO_MEMORY,
                         "not enough memory: at these input sizes the model has to allocate at least %" PRId64 " bytes",
                         detail[0]);
    const tw_fault *fault = &description->faults[status - TW_FIRST_FAULT];
    message[0] = 0;
    append(fault->message, detail);
    if (!(detail[0] == 1 ? fault->left_broadcasts : detail[1] == 1 && fault->right_broadcasts)) return TILEWELD_BAD_INPUT;
    append(" If the size 1 is meant to broadcast, export the model again with that size fixed by --fix.", detail);
    return TILEWELD_NOT_EXPORTED;
}
