/* kernmill_runtime._native: serves a kernel's calls through the engine.
   One binary serves CPython 3.11 and later, and building it needs no header but Python's. */

#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <structmember.h>

#include <fenv.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <time.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#ifdef Py_GIL_DISABLED
#error "the extension relies on the GIL, and this Python is free-threaded"
#endif

#define INTERFACE 3 /* as in native.py */

/* These joined the stable ABI in 3.12, just as 3.11 already had them. */
#define HAS_VECTORCALL_FLAG (1UL << 11)
#define VECTORCALL_OFFSET_FLAG ((size_t)1 << 63)
typedef PyObject *(*vectorcall_function)(PyObject *, PyObject *const *, size_t, PyObject *);
PyAPI_FUNC(PyObject *) PyObject_Vectorcall(PyObject *, PyObject *const *, size_t, PyObject *);
PyAPI_FUNC(PyObject *) PyVectorcall_Call(PyObject *, PyObject *, PyObject *);

/* In the headers of 3.12 these take no reference, whatever Py_LIMITED_API says, because the objects
   became immortal. In 3.11 they are not, and it aborts when their last reference is gone. */
#undef Py_RETURN_NONE
#undef Py_RETURN_TRUE
#undef Py_RETURN_FALSE
#undef Py_RETURN_NOTIMPLEMENTED
#define Py_RETURN_NONE return Py_NewRef(Py_None)
#define Py_RETURN_TRUE return Py_NewRef(Py_True)
#define Py_RETURN_FALSE return Py_NewRef(Py_False)
#define Py_RETURN_NOTIMPLEMENTED return Py_NewRef(Py_NotImplemented)

#include "../kernmill_runtime/engine/engine.h"

#include "arrays.h"
#include "scalars.h"

#include "route.h"

#include "allocation.h"
#include "launch.h"

#include "dispatcher.h"
#include "xla.h"

static PyMemberDef members[] = {
    {"__vectorcalloffset__", T_PYSSIZET, offsetof(Dispatcher, vectorcall), READONLY, NULL},
    {NULL},
};

/* A subclass that is called through vectorcall. It has no `__call__` of its own, since
   torch.compile can trace only the one in Python that it inherits. */
static PyObject *with_vectorcall(PyObject *module, PyObject *base) {
    PyType_Slot slots[] = {{Py_tp_members, members}, {0, NULL}};
    PyType_Spec spec = {"kernmill_runtime.kernel.Kernel", 0, 0, HAS_VECTORCALL_FLAG, slots};
    return PyType_FromSpecWithBases(&spec, base);
}

#ifdef __x86_64__
static PyObject *cpuid(PyObject *module, PyObject *arguments) {
    unsigned leaf, subleaf, a = 0, b = 0, c = 0, d = 0;
    if (!PyArg_ParseTuple(arguments, "II", &leaf, &subleaf))
        return NULL;
    __get_cpuid_count(leaf, subleaf, &a, &b, &c, &d); /* leaves zeros for a leaf that it lacks */
    return Py_BuildValue("IIII", a, b, c, d);
}

static PyObject *saved_state(PyObject *module, PyObject *unused) {
    unsigned a, b, c = 0, d, low = 0, high;
    if (__get_cpuid(1, &a, &b, &c, &d) && c & bit_OSXSAVE)
        __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return PyLong_FromUnsignedLong(low);
}
#endif

static PyObject *openmp_wrapper(PyObject *module, PyObject *unused) {
    return PyLong_FromVoidPtr((void *)km_call_with_openmp);
}

static PyMethodDef functions[] = {
    {"add_numpy_type", add_numpy_type, METH_VARARGS, NULL},
    {"add_torch_type", add_torch_type, METH_VARARGS, NULL},
    {"add_described_type", add_described_type, METH_VARARGS, NULL},
    {"add_scalar_types", add_scalar_types, METH_VARARGS, NULL},
    {"is_exchange", is_exchange, METH_O, NULL},
    {"configure", configure, METH_VARARGS, NULL},
    {"has_declined", has_declined, METH_O, NULL},
    {"try_call", (PyCFunction)(void (*)(void))try_call, METH_FASTCALL | METH_KEYWORDS, NULL},
    {"openmp_wrapper", openmp_wrapper, METH_NOARGS, NULL},
    {"xla_handler", xla_handler, METH_O, NULL},
    {"add_xla_site", add_xla_site, METH_VARARGS, NULL},
    {"with_vectorcall", with_vectorcall, METH_O, NULL},
#ifdef __x86_64__
    {"cpuid", cpuid, METH_VARARGS, NULL},
    {"saved_state", saved_state, METH_NOARGS, NULL},
#endif
    {NULL},
};

PyMODINIT_FUNC PyInit__native(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "kernmill_runtime._native",
                                     .m_size = -1, .m_methods = functions};
    PyType_Slot slots[] = {
        {Py_tp_new, new_dispatcher},
        {Py_tp_dealloc, free_dispatcher},
        {Py_tp_call, PyVectorcall_Call},
        {Py_tp_members, members},
        {0, NULL},
    };
    PyType_Spec spec = {"kernmill_runtime._native.Dispatcher", sizeof(Dispatcher), 0,
                        Py_TPFLAGS_BASETYPE | HAS_VECTORCALL_FLAG, slots};
    PyType_Slot route_slots[] = {{Py_tp_new, new_route}, {Py_tp_dealloc, free_route}, {0, NULL}};
    PyType_Spec route_spec = {"kernmill_runtime._native.Route", sizeof(Route), 0, 0, route_slots};
    PyObject *module = PyModule_Create(&definition);
    if (module && (dispatcher_type = (PyTypeObject *)PyType_FromSpec(&spec)) &&
        PyModule_AddType(module, dispatcher_type) == 0 &&
        (route_type = (PyTypeObject *)PyType_FromSpec(&route_spec)) &&
        PyModule_AddType(module, route_type) == 0 && PyModule_AddIntMacro(module, INTERFACE) == 0)
        return module;
    Py_XDECREF(module);
    return NULL;
}
