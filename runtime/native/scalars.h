/* Reads scalars, and encodes them exactly as dtypes.py does. What does not fit is left to Python. */

typedef struct {
    enum { SIGNED, UNSIGNED, REAL } kind; /* UNSIGNED only past the range of SIGNED */
    uint64_t bits;                        /* of an int64_t, a uint64_t or a double */
} Number;

typedef struct {
    int bits, fraction_bits, has_infinity; /* an integer has no fraction bits */
    long long least;
    unsigned long long greatest; /* for a float, the encoding of its largest finite value */
} ScalarFormat;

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
static inline int read_number(PyObject *object, Number *number) {
    int is_int = PyLong_CheckExact(object) || PyBool_Check(object);
    if (!is_int && (PyFloat_CheckExact(object) || is_instance(object, numpy_floating))) {
        double real = PyFloat_AsDouble(object);
        number->kind = REAL;
        memcpy(&number->bits, &real, sizeof real);
        return real != -1 || !PyErr_Occurred();
    }
    if (!is_int && !is_instance(object, numpy_integer))
        return 0;
    int overflow;
    number->bits = (uint64_t)PyLong_AsLongLongAndOverflow(object, &overflow);
    number->kind = overflow ? UNSIGNED : SIGNED;
    if (overflow)
        number->bits = PyLong_AsUnsignedLongLong(object);
    return number->bits != UINT64_MAX || !PyErr_Occurred();
}

static int encode_narrow_float(double real, const ScalarFormat *format, uint64_t *cell) {
    int least_exponent = 2 - (1 << (format->bits - 2 - format->fraction_bits));
    int exponent = real == 0 || ilogb(real) < least_exponent ? least_exponent : ilogb(real);
    uint64_t units = (uint64_t)nearbyint(ldexp(fabs(real), format->fraction_bits - exponent));
    uint64_t encoding = ((uint64_t)(exponent - least_exponent) << format->fraction_bits) + units;
    *cell = (uint64_t)(signbit(real) != 0) << (format->bits - 1) | encoding;
    return encoding <= format->greatest;
}

/* A cell is little-endian, so a parameter of any width can be read from its start. */
static inline int encode_number(Number number, const ScalarFormat *format, uint64_t *cell) {
    if (!format->fraction_bits) {
        *cell = number.bits;
        if (number.kind == SIGNED && (int64_t)number.bits < 0)
            return (int64_t)number.bits >= format->least;
        return number.kind != REAL && number.bits <= format->greatest;
    }
    double real = number.kind == SIGNED ? (double)(int64_t)number.bits : (double)number.bits;
    if (number.kind == REAL)
        memcpy(&real, &number.bits, sizeof real);
    if (format->bits == 64) {
        memcpy(cell, &real, sizeof real);
        return 1;
    }
    if (isinf(real) && format->has_infinity) {
        *cell = (uint64_t)(real < 0) << (format->bits - 1) | (format->greatest + 1);
        return 1;
    }
    if (format->bits < 32)
        return isfinite(real) && encode_narrow_float(real, format, cell);
    float single = (float)real;
    *cell = 0;
    memcpy(cell, &single, sizeof single);
    return isfinite(single);
}
