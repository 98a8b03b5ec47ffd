/* Reads an array's address and layout. */

#include "torch.h"

#define MAX_ARRAY_TYPES 32

/* What the extension knows of an array beyond its `km_argument`. */
typedef struct {
    uint64_t traits; /* encodes the dtype and the device, within one array class; below 2**56 */
    const void *torch_tensor; /* its TensorImpl, or NULL */
    uint64_t storage_end;     /* of a torch tensor */
    uint64_t class_number;
    int is_writable;
    int64_t unit_stride; /* of a contiguous last axis; in the unit of its strides */
    int64_t own_axes[2 * KM_MAX_RANK]; /* the shape and strides that were read through Python */
} Array;

/* The heads of NumPy's structures in versions 1 and 2. */
typedef struct {
    PyObject_HEAD
    PyObject *scalar_type;
    char kind, letter, byte_order, flags;
    int number;
    int narrow_size, unused; /* an element's bytes in version 1 */
    int64_t size;            /* and in version 2 */
} NumpyDtype;

typedef struct {
    PyObject_HEAD
    char *data;
    int rank;
    int64_t *shape, *strides;
    PyObject *base;
    NumpyDtype *dtype;
    int flags;
} NumpyArray;

enum { NUMPY_C_CONTIGUOUS = 0x1, NUMPY_WRITEABLE = 0x400 };

/* What is used of NumPy's table of C functions. */
static int numpy_version;
static void **numpy_api;
enum { NUMPY_ARRAY_TYPE = 2, NUMPY_NEW_FROM_DESCR = 94, NUMPY_SET_BASE_OBJECT = 282 };

/* DLPack 1: a tensor, and the table of functions in `__dlpack_c_exchange_api__`. */
typedef struct {
    char *data;
    int32_t device_type, device_id, rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} DlpackTensor;

typedef struct {
    uint32_t major, minor;
    void *earlier_version, *allocate, *export_owned, *import_owned;
    int (*view)(PyObject *, DlpackTensor *);
    int (*current_stream)(int32_t device_type, int32_t device_id, void **stream);
} DlpackExchange;

enum { DLPACK_CUDA = 2 };

/* NULL unless the object is a DLPack 1 exchange table with a `view` function. */
static const DlpackExchange *as_exchange(PyObject *capsule) {
    static const char name[] = "dlpack_exchange_api";
    const DlpackExchange *exchange =
        PyCapsule_IsValid(capsule, name) ? PyCapsule_GetPointer(capsule, name) : NULL;
    return exchange && exchange->major == 1 && exchange->view ? exchange : NULL;
}

static PyObject *is_exchange(PyObject *module, PyObject *capsule) {
    return PyBool_FromLong(as_exchange(capsule) != NULL);
}

typedef struct {
    PyTypeObject *type;
    enum { BY_NUMPY, BY_EXCHANGE, BY_FUNCTION } reading;
    const DlpackExchange *exchange;
    PyObject *function; /* BY_FUNCTION: gives address, traits, shape and strides (in elements,
                           or None), or else None */
    int is_torch;
} ArrayType;

/* Entries are only ever added, and keep their references for as long as the process lives. */
static ArrayType array_types[MAX_ARRAY_TYPES];
static int array_type_count;

static PyObject *add_array_type(ArrayType added) {
    for (int i = 0; i < array_type_count; i++)
        if (array_types[i].type == added.type)
            Py_RETURN_TRUE;
    if (array_type_count == MAX_ARRAY_TYPES)
        Py_RETURN_FALSE;
    Py_INCREF((PyObject *)added.type);
    Py_XINCREF(added.function);
    array_types[array_type_count++] = added;
    Py_RETURN_TRUE;
}

/* add_numpy_type(class, NumPy's major version, the capsule of its C functions) */
static PyObject *add_numpy_type(PyObject *module, PyObject *arguments) {
    ArrayType added = {.reading = BY_NUMPY};
    PyObject *capsule;
    if (!PyArg_ParseTuple(arguments, "O!iO", &PyType_Type, &added.type, &numpy_version, &capsule) ||
        !(numpy_api = PyCapsule_GetPointer(capsule, NULL)))
        return NULL;
    return add_array_type(added);
}

/* add_torch_type(class, its exchange table if it has one, the function to read it by otherwise,
   what `describe_torch` found) */
static PyObject *add_torch_type(PyObject *module, PyObject *arguments) {
    ArrayType added = {.is_torch = 1};
    PyObject *capsule, *description;
    if (!PyArg_ParseTuple(arguments, "O!OOO!", &PyType_Type, &added.type, &capsule, &added.function,
                          &PyTuple_Type, &description) ||
        !set_torch(description))
        return NULL;
    added.exchange = as_exchange(capsule);
    added.reading = added.exchange ? BY_EXCHANGE : BY_FUNCTION;
    return add_array_type(added);
}

static PyObject *add_described_type(PyObject *module, PyObject *arguments) {
    ArrayType added = {.reading = BY_FUNCTION};
    if (!PyArg_ParseTuple(arguments, "O!O", &PyType_Type, &added.type, &added.function))
        return NULL;
    return add_array_type(added);
}

/* Only an empty array may have the address 0. */
static inline int has_address_or_is_empty(const km_argument *argument) {
    int is_empty = 0;
    for (int axis = 0; !argument->address && axis < argument->rank; axis++)
        is_empty |= !argument->shape[axis];
    return argument->address || is_empty;
}

static int read_by_exchange(const ArrayType *type, PyObject *object, Array *array,
                            km_argument *argument) {
    DlpackTensor tensor;
    if (type->exchange->view(object, &tensor) != 0)
        return 0;
    array->traits = (uint64_t)tensor.device_type << 48 |
                    (uint64_t)(uint16_t)tensor.device_id << 32 | (uint64_t)tensor.lanes << 16 |
                    tensor.code << 8 | tensor.bits;
    argument->address = (uintptr_t)tensor.data + tensor.byte_offset;
    argument->rank = tensor.rank;
    argument->shape = tensor.shape;
    argument->strides = tensor.strides;
    return has_address_or_is_empty(argument);
}

static const int64_t *read_axes(PyObject *tuple, int rank, int64_t *axes) {
    for (int axis = 0; axis < rank; axis++) {
        PyObject *item = PyTuple_GetItem(tuple, axis);
        axes[axis] = item ? PyLong_AsLongLong(item) : 0;
    }
    return axes;
}

static __attribute__((noinline)) int read_by_function(const ArrayType *type, PyObject *object,
                                                      Array *array, km_argument *argument) {
    PyObject *facts = PyObject_Vectorcall(type->function, &object, 1, NULL), *strides = NULL;
    if (facts && facts != Py_None)
        strides = PyTuple_GetItem(facts, 3);
    int rank = argument->rank = strides ? (int)PyTuple_Size(PyTuple_GetItem(facts, 2)) : -1;
    int is_read = rank >= 0 && rank <= KM_MAX_RANK;
    if (is_read) {
        argument->address = PyLong_AsUnsignedLongLongMask(PyTuple_GetItem(facts, 0));
        array->traits = PyLong_AsUnsignedLongLongMask(PyTuple_GetItem(facts, 1));
        argument->shape = read_axes(PyTuple_GetItem(facts, 2), rank, array->own_axes);
        argument->strides =
            strides == Py_None ? NULL : read_axes(strides, rank, array->own_axes + rank);
    }
    Py_XDECREF(facts);
    return is_read && has_address_or_is_empty(argument) && !PyErr_Occurred();
}

/* Returns 0 if the array cannot be read, and an exception may then be set. */
static inline __attribute__((always_inline)) int read_array(PyObject *object, Array *array,
                                                            km_argument *argument) {
    int number = 0;
    while (number < array_type_count && array_types[number].type != Py_TYPE(object))
        number++;
    if (number == array_type_count)
        return 0;
    const ArrayType *type = &array_types[number];
    array->class_number = number;
    array->is_writable = 1;
    array->torch_tensor = type->is_torch ? pointer_at(object, torch.implementation) : NULL;
    array->unit_stride = 1;
    argument->has_byte_strides = 0;
    if (type->is_torch &&
        !(array->torch_tensor && find_storage_end(array->torch_tensor, &array->storage_end)))
        return 0;
    if (type->reading == BY_EXCHANGE)
        return read_by_exchange(type, object, array, argument);
    if (type->reading == BY_FUNCTION)
        return read_by_function(type, object, array, argument);
    const NumpyArray *numpy = (const NumpyArray *)object;
    array->traits =
        (uint64_t)(uint32_t)numpy->dtype->number << 8 | (numpy->dtype->byte_order == '>');
    array->is_writable = numpy->flags & NUMPY_WRITEABLE;
    argument->address = (uintptr_t)numpy->data;
    argument->rank = numpy->rank;
    argument->shape = numpy->shape;
    argument->strides = numpy->flags & NUMPY_C_CONTIGUOUS ? NULL : numpy->strides;
    argument->has_byte_strides = 1;
    array->unit_stride = numpy_version == 1 ? numpy->dtype->narrow_size : numpy->dtype->size;
    return 1;
}
