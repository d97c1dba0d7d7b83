/* Checks the layouts of PyTorch's tensors and finds their addresses, through the stable C interface of its library.
 * In Python that takes longer than a small kernel. torch_arguments.py deals with whatever is declined here. */
#include "cpython.h"

#include <stdbool.h>
#include <stdlib.h>

typedef int32_t getter(void *tensor, void *result); /* 0 is success */

enum { FEW = 64 };

static Py_ssize_t tensor_offset; /* in its Python object */
static getter *get_rank, *get_sizes, *get_strides, *get_offset, *get_storage_bytes, *get_data;

typedef struct {
    uintptr_t start, end;
    bool written;
} stretch;

static int64_t number(PyObject *tuple, Py_ssize_t at) { return PyLong_AsLongLong(PyTuple_GetItem(tuple, at)); }

/* Whether it has the layout that starts at `*at` in `wanted`, and a storage that holds all its elements. */
static bool measure(void *tensor, PyObject *wanted, Py_ssize_t *at, stretch *found) {
    int64_t rank, *sizes, *strides, offset, stored, span = 1;
    if (get_rank(tensor, &rank) || get_sizes(tensor, &sizes) || get_strides(tensor, &strides)) return false;
    const Py_ssize_t first = *at;
    if ((*at += 2 + 2 * rank) > PyTuple_Size(wanted)) return false;
    bool empty = false, strided = true;
    for (int64_t axis = 0; axis < rank; axis++) {
        if (sizes[axis] != number(wanted, first + 2 + axis)) return false;
        empty |= !sizes[axis];
        strided &= sizes[axis] == 1 || strides[axis] == number(wanted, first + 2 + rank + axis);
        span += (sizes[axis] - 1) * strides[axis];
    }
    *found = (stretch){0, 0, false};
    if (empty) return true;
    const int64_t bytes = number(wanted, first);
    void *data;
    if (!strided || get_offset(tensor, &offset) || get_storage_bytes(tensor, &stored)) return false;
    if ((offset + span) * bytes > stored || get_data(tensor, &data) || !data) return false;
    *found = (stretch){(uintptr_t)data, (uintptr_t)data + (uintptr_t)(span * bytes), number(wanted, first + 1)};
    return true;
}

static int by_start(const void *a, const void *b) {
    const uintptr_t left = ((const stretch *)a)->start, right = ((const stretch *)b)->start;
    return (left > right) - (left < right);
}

/* Whether none meets one that is written. */
static bool are_apart(stretch *all, Py_ssize_t count) {
    qsort(all, (size_t)count, sizeof *all, by_start);
    uintptr_t end = 0, written_end = 0;
    for (const stretch *s = all; s < all + count; s++) {
        if (s->start < (s->written ? end : written_end)) return false;
        if (s->end > end) end = s->end;
        if (s->written) written_end = s->end;
    }
    return true;
}

/* addresses(wanted, tensors...): a list, or None. The caller has found that they are dense tensors on the CPU.
 * For each in turn, `wanted` has the bytes of an element, whether it is written, its sizes and its strides. */
static PyObject *addresses(PyObject *self, PyObject *arguments) {
    (void)self;
    const Py_ssize_t count = PyTuple_Size(arguments) - 1;
    stretch few[FEW], *all = count <= FEW ? few : malloc((size_t)count * sizeof *all);
    if (!all) return PyErr_NoMemory();
    PyObject *wanted = PyTuple_GetItem(arguments, 0), *list = PyList_New(count);
    bool sound = list, writes = false;
    for (Py_ssize_t i = 0, at = 0; sound && i < count; i++) {
        sound = measure((char *)PyTuple_GetItem(arguments, 1 + i) + tensor_offset, wanted, &at, &all[i]);
        PyObject *address = sound ? PyLong_FromVoidPtr((void *)all[i].start) : NULL;
        if ((sound = address)) PyList_SetItem(list, i, address), writes |= all[i].written;
    }
    sound = sound && (!writes || are_apart(all, count));
    if (all != few) free(all);
    if (sound) return list;
    Py_DecRef(list);
    return PyErr_Occurred() ? NULL : Py_BuildValue("");
}

/* Returns `addresses`. The getters come in the order of their declaration above. */
__attribute__((visibility("default"))) PyObject *tw_tensors(Py_ssize_t offset, getter *const *getters) {
    static PyMethodDef method = {"addresses", addresses, METH_VARARGS, NULL};
    tensor_offset = offset;
    get_rank = getters[0], get_sizes = getters[1], get_strides = getters[2];
    get_offset = getters[3], get_storage_bytes = getters[4], get_data = getters[5];
    return PyCFunction_NewEx(&method, NULL, NULL);
}
