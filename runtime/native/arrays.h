/* Reads an array's address and layout. Arrays that need a copy are left to Python. */

#include "torch.h"

#define MAX_ARRAY_TYPES 32
#define MAX_RANK 16
#define MAX_ITEM_BYTES 8

typedef struct {
    uint64_t address;
    uint64_t traits; /* encodes the dtype, the device and the layout, within one array class */
    const void *torch_tensor; /* its TensorImpl, or NULL */
    uint64_t class_number;
    int rank;
    int is_writable;
    const int64_t *shape;
    int64_t own_shape[MAX_RANK];
} Array;

/* The heads of NumPy's structures, which are the same in versions 1 and 2. */
typedef struct {
    PyObject_HEAD
    PyObject *scalar_type;
    char kind, letter, byte_order, flags;
    int number;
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
    PyObject *function; /* BY_FUNCTION: gives address, traits and shape, or None */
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

static PyObject *add_numpy_type(PyObject *module, PyObject *arguments) {
    ArrayType added = {.reading = BY_NUMPY};
    if (!PyArg_ParseTuple(arguments, "O!", &PyType_Type, &added.type))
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

/* If the array is contiguous with its last two axes swapped, returns bits for its traits that hold
   its smallest stride, from which the shape gives the others. Otherwise returns 0. */
static uint64_t transposed_traits(int rank, const int64_t *shape, const int64_t *strides) {
    if (rank < 2 || strides[rank - 2] < 1 || strides[rank - 2] > MAX_ITEM_BYTES)
        return 0;
    uint64_t step = (uint64_t)strides[rank - 2];
    for (int place = rank - 1; place >= 0; place--) {
        int axis = place < rank - 2 ? place : 2 * rank - 3 - place;
        if (shape[axis] != 1 && (uint64_t)strides[axis] != step)
            return 0;
        step *= (uint64_t)shape[axis];
    }
    return (uint64_t)strides[rank - 2] << 56;
}

static int read_by_exchange(const ArrayType *type, PyObject *object, Array *array) {
    DlpackTensor tensor;
    if (type->exchange->view(object, &tensor) != 0)
        return 0;
    int64_t elements = 1;
    uint64_t layout = 0;
    for (int axis = tensor.rank - 1; axis >= 0; axis--) {
        if (tensor.strides && tensor.shape[axis] != 1 && tensor.strides[axis] != elements) {
            if (!(layout = transposed_traits(tensor.rank, tensor.shape, tensor.strides)))
                return 0;
            break;
        }
        elements *= tensor.shape[axis];
    }
    array->address = (uintptr_t)tensor.data + tensor.byte_offset;
    array->traits = (uint64_t)tensor.device_type << 48 | (uint64_t)(uint16_t)tensor.device_id << 32 |
                    (uint64_t)tensor.lanes << 16 | tensor.code << 8 | tensor.bits | layout;
    array->rank = tensor.rank;
    array->shape = tensor.shape;
    return tensor.data != NULL;
}

static int read_by_function(const ArrayType *type, PyObject *object, Array *array) {
    PyObject *facts = PyObject_Vectorcall(type->function, &object, 1, NULL), *shape = NULL;
    if (facts && facts != Py_None)
        shape = PyTuple_GetItem(facts, 2);
    array->rank = shape ? (int)PyTuple_Size(shape) : -1;
    int is_read = array->rank >= 0 && array->rank <= MAX_RANK;
    if (is_read) {
        array->address = PyLong_AsUnsignedLongLongMask(PyTuple_GetItem(facts, 0));
        array->traits = PyLong_AsUnsignedLongLongMask(PyTuple_GetItem(facts, 1));
        for (int axis = 0; axis < array->rank; axis++)
            array->own_shape[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));
        array->shape = array->own_shape;
    }
    Py_XDECREF(facts);
    return is_read && array->address && !PyErr_Occurred();
}

/* Returns 0 if the array cannot be read, and an exception may then be set. */
static inline int read_array(PyObject *object, Array *array) {
    int number = 0;
    while (number < array_type_count && array_types[number].type != Py_TYPE(object))
        number++;
    if (number == array_type_count)
        return 0;
    const ArrayType *type = &array_types[number];
    array->class_number = number;
    array->is_writable = 1;
    array->torch_tensor = type->is_torch ? pointer_at(object, torch.implementation) : NULL;
    if (type->is_torch && !(array->torch_tensor && storage_end(array->torch_tensor)))
        return 0;
    if (type->reading == BY_EXCHANGE)
        return read_by_exchange(type, object, array);
    if (type->reading == BY_FUNCTION)
        return read_by_function(type, object, array);
    const NumpyArray *numpy = (const NumpyArray *)object;
    array->address = (uintptr_t)numpy->data;
    array->traits = (uint64_t)(uint32_t)numpy->dtype->number << 8 | (numpy->dtype->byte_order == '>');
    array->rank = numpy->rank;
    array->shape = numpy->shape;
    array->is_writable = numpy->flags & NUMPY_WRITEABLE;
    if (numpy->flags & NUMPY_C_CONTIGUOUS)
        return 1;
    uint64_t layout = transposed_traits(numpy->rank, numpy->shape, numpy->strides);
    array->traits |= layout;
    return layout != 0;
}
