/* Reads scalars. What is not plainly a number is left to Python. */

static PyTypeObject *numpy_integer, *numpy_floating;

static PyObject *add_scalar_types(PyObject *module, PyObject *arguments) {
    if (!numpy_floating) {
        if (!PyArg_ParseTuple(arguments, "O!O!", &PyType_Type, &numpy_integer, &PyType_Type,
                              &numpy_floating))
            return NULL;
        Py_INCREF((PyObject *)numpy_integer);
        Py_INCREF((PyObject *)numpy_floating);
    }
    Py_RETURN_NONE;
}

static inline int is_instance(PyObject *object, PyTypeObject *type) {
    return type && PyType_IsSubtype(Py_TYPE(object), type);
}

/* Returns 0 if the object is not a number that fits, and an exception may then be set. */
static inline int read_number(PyObject *object, km_number *number) {
    int is_int = PyLong_CheckExact(object) || PyBool_Check(object);
    if (!is_int && (PyFloat_CheckExact(object) || is_instance(object, numpy_floating))) {
        double real = PyFloat_AsDouble(object);
        number->kind = KM_REAL;
        memcpy(&number->bits, &real, sizeof real);
        return real != -1 || !PyErr_Occurred();
    }
    if (!is_int && !is_instance(object, numpy_integer))
        return 0;
    int overflow;
    number->bits = (uint64_t)PyLong_AsLongLongAndOverflow(object, &overflow);
    number->kind = overflow ? KM_UNSIGNED : KM_SIGNED;
    if (overflow)
        number->bits = PyLong_AsUnsignedLongLong(object);
    return number->bits != UINT64_MAX || !PyErr_Occurred();
}
