/* Groups the equal rows of a matrix. Groups are numbered in their rows' order, or in that of their first appearance.
 * sizes: rows, columns, whether to sort
 * buffers: the matrix, the number of groups, each group's first row, each row's group, each group's size, scratch
 *          for twice the rows in entries */
#include "sorting.h"

static int are_equal(const element *a, const element *b, int64_t columns) {
    for (int64_t c = 0; c < columns; c++)
        if (key_of(a[c]) != key_of(b[c])) return 0;
    return 1;
}

int64_t TW_ROUTINE(tw_call *call, const int64_t *sizes, void *const *buffers) {
    (void)call;
    const int64_t rows = sizes[0], columns = sizes[1];
    const element *const x = buffers[0];
    int64_t *const count = buffers[1], *const firsts = buffers[2], *const groups = buffers[3], *const sums = buffers[4];
    entry *const order = buffers[5];
    for (int64_t i = 0; i < rows; i++) order[i].index = i;
    for (int64_t c = columns - 1; c >= 0 && rows > 1; c--) {
        for (int64_t i = 0; i < rows; i++) order[i].key = key_of(x[order[i].index * columns + c]);
        sort_entries(order, order + rows, rows);
    }
    /* At first a row's group is named by its first row, which comes before the others in either order. */
    for (int64_t i = 0, first = 0; i < rows; i++) {
        const int64_t row = order[i].index;
        if (!i || !are_equal(x + row * columns, x + first * columns, columns)) first = row;
        groups[row] = first;
    }
    *count = 0;
    for (int64_t i = 0; i < rows; i++) {
        const int64_t row = sizes[2] ? order[i].index : i;
        if (groups[row] != row) sums[groups[row] = groups[groups[row]]]++;
        else firsts[*count] = row, sums[*count] = 1, groups[row] = (*count)++;
    }
    return TW_OK;
}
