/* The parts of CPython's stable ABI and of NumPy 2's ABI that the shim uses.
 * Declaring them here lets one build serve every interpreter, on machines that have neither project's headers. */
#ifndef TW_CPYTHON_H
#define TW_CPYTHON_H
#include <stdint.h>

typedef struct PyObject PyObject;
typedef intptr_t Py_ssize_t;

typedef struct {
    const char *name;
    PyObject *(*function)(PyObject *self, PyObject *argument);
    int flags;
    const char *doc;
} PyMethodDef;
enum { METH_VARARGS = 1, METH_NOARGS = 4, METH_O = 8 };

#pragma GCC visibility push(default)
extern PyObject PyDict_Type, PyTuple_Type, _Py_NoneStruct, *PyExc_OSError;
void Py_IncRef(PyObject *);
void Py_DecRef(PyObject *); /* takes NULL too */
PyObject *Py_BuildValue(const char *format, ...);
int PyArg_ParseTuple(PyObject *, const char *format, ...);
PyObject *PyCFunction_GetSelf(PyObject *);
PyObject *PyCFunction_NewEx(PyMethodDef *, PyObject *self, PyObject *module);
PyObject *PyCapsule_New(void *pointer, const char *name, void (*destructor)(PyObject *));
void *PyCapsule_GetPointer(PyObject *, const char *name);
PyObject *PyDict_GetItem(PyObject *, PyObject *key);
Py_ssize_t PyDict_Size(PyObject *);
int PyErr_CheckSignals(void);
PyObject *PyErr_Format(PyObject *type, const char *format, ...);
PyObject *PyErr_NoMemory(void);
PyObject *PyErr_Occurred(void);
void PyEval_RestoreThread(void *state);
void *PyEval_SaveThread(void);
PyObject *PyList_New(Py_ssize_t);
int PyList_SetItem(PyObject *, Py_ssize_t, PyObject *stolen);
long long PyLong_AsLongLong(PyObject *);
PyObject *PyLong_FromVoidPtr(void *);
PyObject *PyObject_CallFunction(PyObject *callable, const char *format, ...);
PyObject *PyTuple_GetItem(PyObject *, Py_ssize_t);
Py_ssize_t PyTuple_Size(PyObject *);
#pragma GCC visibility pop

/* What follows the object header in an ndarray. The header's size depends on how Python was built; it ends with
 * the type. */
typedef struct {
    PyObject *type;
    char *data;
    int rank;
    Py_ssize_t *shape, *strides;
    PyObject *base, *dtype;
    int flags;
} array_fields;
enum { NPY_C_CONTIGUOUS = 0x1, NPY_ALIGNED = 0x100, NPY_WRITEABLE = 0x400 };

/* Positions in NumPy's table of functions, which are fixed within an ABI version. */
enum { NPY_ABI_VERSION = 0, NPY_ARRAY_TYPE = 2, NPY_NEW_FROM_DESCR = 94, NPY_EQUIV_TYPES = 182, NPY_SET_BASE = 282 };

typedef struct {
    PyObject *array_type;
    PyObject *(*new_array)(PyObject *type, PyObject *stolen_dtype, int rank, const Py_ssize_t *shape,
                           const Py_ssize_t *strides, void *data, int flags, PyObject *parent);
    unsigned char (*same_dtype)(PyObject *, PyObject *);
    int (*set_base)(PyObject *array, PyObject *stolen_base);
} numpy_api;

#endif
