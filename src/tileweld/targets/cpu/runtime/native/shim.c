/* Calls a session from Python: a dict of arrays in, a list of arrays out, and the GIL released in between.
 * It takes only arrays that the kernels can read as they are. Conversions and messages are left to Python. */
#include "cpython.h"
#include "runtime.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>

_Static_assert(sizeof(Py_ssize_t) == sizeof(int64_t) && sizeof(void *) == sizeof(int64_t), "a 64-bit system is needed");

enum { STACK_WORDS = 1024 };

static numpy_api numpy;
static Py_ssize_t type_offset;

typedef struct {
    PyObject *name, *dtype;
    int64_t rank;
    int updated;
} port;

typedef struct {
    PyObject *arguments; /* of `bind`: they keep the names, the dtypes and the weights alive */
    PyObject *foreign;   /* computes the ops that have no kernel */
    void *library;
    tw_session *session;
    bool by_address;
    int64_t inputs, outputs, input_dims, output_dims;
    int64_t *fixed; /* the sizes of all inputs, one after another; negative where any will do */
    port ports[];   /* the inputs, then the outputs */
} binding;

/* Valid past `type` only for an ndarray. */
static const array_fields *fields(PyObject *object) { return (const array_fields *)((char *)object + type_offset); }

static PyObject *none(void) {
    Py_IncRef(&_Py_NoneStruct);
    return &_Py_NoneStruct;
}

static void give_block(PyObject *capsule) { tw_give(PyCapsule_GetPointer(capsule, NULL)); }
static void free_block(PyObject *capsule) { tw_free(PyCapsule_GetPointer(capsule, NULL)); }

/* An array over a block, which is released when the array and its views have died, or at once on failure. */
static PyObject *wrap(void *data, void (*release)(PyObject *), PyObject *dtype, int64_t rank, const int64_t *shape) {
    PyObject *owner = PyCapsule_New(data, NULL, release);
    if (!owner) {
        tw_free(data);
        return NULL;
    }
    Py_IncRef(dtype);
    PyObject *array =
        numpy.new_array(numpy.array_type, dtype, (int)rank, (const Py_ssize_t *)shape, NULL, data, NPY_WRITEABLE, NULL);
    if (!array) {
        Py_DecRef(owner);
        return NULL;
    }
    if (numpy.set_base(array, owner) == 0) return array;
    Py_DecRef(array);
    return NULL;
}

static bool is_ready(const array_fields *array, const port *input, const int64_t *fixed) {
    const int needed = NPY_C_CONTIGUOUS | NPY_ALIGNED | (input->updated ? NPY_WRITEABLE : 0);
    if (array->type != numpy.array_type) return false;
    if (array->rank != input->rank || (array->flags & needed) != needed) return false;
    for (int axis = 0; axis < array->rank; axis++)
        if (fixed[axis] >= 0 && fixed[axis] != array->shape[axis]) return false;
    return array->dtype == input->dtype || numpy.same_dtype(array->dtype, input->dtype);
}

/* Reads inputs up to the first that is not ready, and returns how many it read. Each is held, since another thread
 * may empty the dict during the run. */
static int64_t hold_inputs(const binding *b, PyObject *feeds, PyObject **held, const void **data, int64_t *dims) {
    const int64_t *fixed = b->fixed;
    for (int64_t i = 0; i < b->inputs; i++) {
        PyObject *object = PyDict_GetItem(feeds, b->ports[i].name);
        if (!object || !is_ready(fields(object), &b->ports[i], fixed)) return i;
        const array_fields *array = fields(object);
        Py_IncRef(held[i] = object);
        data[i] = array->data;
        for (int axis = 0; axis < array->rank; axis++) *dims++ = array->shape[axis];
        fixed += array->rank;
    }
    return b->inputs;
}

static PyObject *list_outputs(const binding *b, void **data, const int64_t *shapes) {
    PyObject *list = PyList_New(b->outputs);
    for (int64_t i = 0; i < b->outputs; i++) {
        const port *output = &b->ports[b->inputs + i];
        if (!list) {
            tw_give(data[i]);
            continue;
        }
        PyObject *array = wrap(data[i], give_block, output->dtype, output->rank, shapes);
        shapes += output->rank;
        if (array) {
            PyList_SetItem(list, i, array);
        } else {
            Py_DecRef(list);
            list = NULL;
        }
    }
    return list;
}

typedef struct {
    PyObject *foreign;
    void *thread;
} suspension;

/* Takes the GIL back in mid-run, for signal handlers or a foreign op. An exception stays set, and stops the run. */
static int64_t ask_python(void *state, int64_t kernel, tw_foreign *request) {
    suspension *p = state;
    PyEval_RestoreThread(p->thread);
    bool failed = PyErr_CheckSignals() < 0;
    if (!failed && kernel != TW_POLL) {
        PyObject *answer = PyObject_CallFunction(p->foreign, "LL", (long long)kernel, (long long)(intptr_t)request);
        failed = !answer;
        Py_DecRef(answer);
    }
    p->thread = PyEval_SaveThread();
    return failed ? TW_STOPPED : TW_OK;
}

static int64_t read_addresses(const binding *b, PyObject *numbers, PyObject **held, const void **data, int64_t *dims) {
    for (int64_t i = 0; i < b->inputs; i++) {
        held[i] = NULL;
        data[i] = (const void *)(intptr_t)PyLong_AsLongLong(PyTuple_GetItem(numbers, 1 + i));
    }
    for (int64_t i = 0; i < b->input_dims; i++) dims[i] = PyLong_AsLongLong(PyTuple_GetItem(numbers, 1 + b->inputs + i));
    return b->inputs;
}

/* call(feeds): the list of outputs; or (status, left, right) if the run failed; or None if it could not start.
 * A binding that is `by_address` takes a tuple instead, which is not checked: (threads, addresses..., sizes...). */
static PyObject *call(PyObject *self, PyObject *feeds) {
    const binding *b = PyCapsule_GetPointer(self, NULL);
    if (fields(feeds)->type != (b->by_address ? &PyTuple_Type : &PyDict_Type)) return none();
    if (b->by_address ? PyTuple_Size(feeds) != 1 + b->inputs + b->input_dims : PyDict_Size(feeds) != b->inputs)
        return none();
    const int64_t threads = b->by_address ? PyLong_AsLongLong(PyTuple_GetItem(feeds, 0)) : 0;

    void *stack_pointers[STACK_WORDS];
    int64_t stack_sizes[STACK_WORDS];
    const int64_t pointer_count = 2 * b->inputs + b->outputs, size_count = b->input_dims + b->output_dims;
    void **pointers = pointer_count <= STACK_WORDS ? stack_pointers : malloc((size_t)pointer_count * sizeof(void *));
    int64_t *sizes = size_count <= STACK_WORDS ? stack_sizes : malloc((size_t)size_count * sizeof(int64_t));
    PyObject *result;
    if (pointers && sizes) {
        PyObject **held = (PyObject **)pointers;
        const void **inputs = (const void **)pointers + b->inputs;
        void **outputs = pointers + 2 * b->inputs;
        int64_t ready = (b->by_address ? read_addresses : hold_inputs)(b, feeds, held, inputs, sizes);
        int64_t *shapes = sizes + b->input_dims, detail[2];
        if (ready == b->inputs) {
            suspension paused = {b->foreign, PyEval_SaveThread()};
            const tw_runner runner = {ask_python, &paused, threads};
            const int64_t status = tw_run(b->session, inputs, sizes, outputs, shapes, detail, runner);
            PyEval_RestoreThread(paused.thread);
            if (status == TW_OK) result = list_outputs(b, outputs, shapes);
            else if (status == TW_STOPPED) result = NULL;
            else result = Py_BuildValue("(LLL)", (long long)status, (long long)detail[0], (long long)detail[1]);
        } else {
            result = none();
        }
        while (ready) Py_DecRef(held[--ready]);
    } else {
        result = PyErr_NoMemory();
    }
    if (pointers != stack_pointers) free(pointers);
    if (sizes != stack_sizes) free(sizes);
    return result;
}

TW_COLD static void unbind(PyObject *capsule) {
    binding *b = PyCapsule_GetPointer(capsule, NULL);
    tw_close(b->session);
    if (b->library) dlclose(b->library);
    Py_DecRef(b->arguments);
    free(b->fixed);
    free(b);
}

TW_COLD static bool read_ports(binding *b, PyObject *ports, PyObject *fixed, int64_t *ranks) {
    for (int64_t i = 0; i < b->inputs + b->outputs; i++) {
        port *p = &b->ports[i];
        if (!PyArg_ParseTuple(PyTuple_GetItem(ports, i), "OOnp", &p->name, &p->dtype, &p->rank, &p->updated))
            return false;
        *(i < b->inputs ? &b->input_dims : &b->output_dims) += ranks[i] = p->rank;
    }
    for (int64_t i = 0; i < b->input_dims; i++) b->fixed[i] = PyLong_AsLongLong(PyTuple_GetItem(fixed, i));
    return true;
}

TW_COLD
static bool open_session(binding *b, const char *path, PyObject *weights, tw_machine machine, const int64_t *ranks) {
    b->library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const tw_program *program = b->library ? dlsym(b->library, "tw_main") : NULL;
    if (!program) PyErr_Format(PyExc_OSError, "%s", dlerror());
    else if (!(b->session = tw_open(program, fields(weights)->data, machine, b->outputs, ranks))) PyErr_NoMemory();
    return b->session;
}

/* bind(library, weights, (threads, l1, l2, l3), input count, ((name, dtype, rank, updated), ...), fixed sizes,
 *      foreign(kernel, address of a tw_foreign)): a `call`. */
TW_COLD static PyObject *bind(PyObject *self, PyObject *arguments) {
    static PyMethodDef method = {"call", call, METH_O, NULL};
    const char *path;
    PyObject *weights, *ports, *fixed, *foreign;
    tw_machine machine;
    Py_ssize_t inputs;
    (void)self;
    if (!PyArg_ParseTuple(arguments, "yO!(nnnn)nOOO", &path, numpy.array_type, &weights, &machine.threads, &machine.l1,
                          &machine.l2, &machine.l3, &inputs, &ports, &fixed, &foreign))
        return NULL;

    const Py_ssize_t count = PyTuple_Size(ports);
    binding *b = calloc(1, sizeof(binding) + (size_t)count * sizeof(port));
    if (!b) return PyErr_NoMemory();
    PyObject *owner = PyCapsule_New(b, NULL, unbind), *result = NULL;
    if (!owner) {
        free(b);
        return NULL;
    }
    Py_IncRef(b->arguments = arguments);
    b->inputs = inputs, b->outputs = count - inputs, b->foreign = foreign;
    b->fixed = calloc((size_t)PyTuple_Size(fixed) + 1, sizeof(int64_t));
    int64_t *ranks = calloc((size_t)count + 1, sizeof(int64_t));
    if (!b->fixed || !ranks) PyErr_NoMemory();
    else if (read_ports(b, ports, fixed, ranks) && open_session(b, path, weights, machine, ranks + inputs))
        result = PyCFunction_NewEx(&method, owner, NULL);
    free(ranks);
    Py_DecRef(owner);
    return result;
}

/* by_address(call, GOMP_parallel, omp_get_thread_num, omp_get_max_threads): those three are addresses, or 0. */
TW_COLD static PyObject *by_address(PyObject *self, PyObject *arguments) {
    PyObject *function;
    Py_ssize_t parallel, number, most;
    (void)self;
    if (!PyArg_ParseTuple(arguments, "Onnn", &function, &parallel, &number, &most)) return NULL;
    ((binding *)PyCapsule_GetPointer(PyCFunction_GetSelf(function), NULL))->by_address = true;
    tw_use_openmp((void *)parallel, (void *)number, (void *)most);
    return none();
}

/* allocate(bytes, uint8): an array of bytes for weights, aligned, and on huge pages if it is large. */
TW_COLD static PyObject *allocate(PyObject *self, PyObject *arguments) {
    int64_t bytes;
    PyObject *dtype;
    (void)self;
    if (!PyArg_ParseTuple(arguments, "nO", &bytes, &dtype)) return NULL;
    void *data = tw_allocate(bytes);
    return data ? wrap(data, free_block, dtype, 1, &bytes) : PyErr_NoMemory();
}

TW_COLD static PyObject *after_fork(PyObject *self, PyObject *nothing) {
    (void)self, (void)nothing;
    tw_after_fork();
    return none();
}

/* The one function that ctypes calls. Returns the methods below, or None if NumPy's ABI is another. */
TW_COLD __attribute__((visibility("default"))) PyObject *tw_shim(PyObject *numpy_table, Py_ssize_t object_bytes) {
    static PyMethodDef methods[] = {
        {"bind", bind, METH_VARARGS, NULL},
        {"allocate", allocate, METH_VARARGS, NULL},
        {"after_fork", after_fork, METH_NOARGS, NULL},
        {"by_address", by_address, METH_VARARGS, NULL},
    };
    void **table = PyCapsule_GetPointer(numpy_table, NULL);
    if (!table) return NULL;
    if (((unsigned (*)(void))table[NPY_ABI_VERSION])() >> 24 != 2) return none();
    numpy = (numpy_api){table[NPY_ARRAY_TYPE], table[NPY_NEW_FROM_DESCR], table[NPY_EQUIV_TYPES], table[NPY_SET_BASE]};
    type_offset = object_bytes - (Py_ssize_t)sizeof(PyObject *);
    return Py_BuildValue("(NNNN)", PyCFunction_NewEx(&methods[0], NULL, NULL),
                         PyCFunction_NewEx(&methods[1], NULL, NULL), PyCFunction_NewEx(&methods[2], NULL, NULL),
                         PyCFunction_NewEx(&methods[3], NULL, NULL));
}
