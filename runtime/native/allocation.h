/* Allocates a decided call's outputs and workspaces.

   A route's `allocation` has a pair for each argument, and a last one for workspaces. A pair's first
   item takes a shape and an alignment, and gives a function that allocates such an array. Its second
   item is a faster way: None, a NumPy dtype, or for torch (a function that takes a shape, strides and
   a dtype; that dtype; the alignment that the function gives). */

/* As in arrays/of_numpy.py. */
#define MALLOC_ALIGNMENT 16
#define CACHE_LINE 64
#define MIN_BYTES_TO_ALIGN (1 << 16)

typedef struct {
    int count;
    PyObject *objects[MAX_BUFFERS]; /* by buffer; NULL for one that is not allocated */
} Allocations;

static inline uint64_t aligned_up(uint64_t address, uint64_t alignment) {
    return (address + alignment - 1) & -alignment;
}

static inline PyObject *new_numpy_array(PyObject *dtype, int rank, const int64_t *shape, void *data) {
    PyObject *(*make)(void *, PyObject *, int, const int64_t *, void *, void *, int, void *) =
        numpy_api[NUMPY_NEW_FROM_DESCR];
    return make(numpy_api[NUMPY_ARRAY_TYPE], Py_NewRef(dtype), rank, shape, NULL, data,
                data ? NUMPY_WRITEABLE : 0, NULL);
}

static PyObject *allocate_numpy(const Route *route, PyObject *dtype, const km_buffer *buffer) {
    if (buffer->alignment <= MALLOC_ALIGNMENT && buffer->bytes < MIN_BYTES_TO_ALIGN)
        return new_numpy_array(dtype, buffer->rank, buffer->shape, NULL);
    int64_t alignment = buffer->alignment > CACHE_LINE ? buffer->alignment : CACHE_LINE;
    int64_t bytes = buffer->bytes + alignment;
    PyObject *for_bytes = PyTuple_GetItem(route->allocation, PyTuple_Size(route->allocation) - 1);
    PyObject *memory = new_numpy_array(PyTuple_GetItem(for_bytes, 1), 1, &bytes, NULL);
    if (!memory)
        return NULL;
    uint64_t start = aligned_up((uintptr_t)((NumpyArray *)memory)->data, alignment);
    PyObject *array = new_numpy_array(dtype, buffer->rank, buffer->shape, (void *)(uintptr_t)start);
    int (*set_base)(PyObject *, PyObject *) = numpy_api[NUMPY_SET_BASE_OBJECT];
    if (!array)
        Py_DECREF(memory);
    else if (set_base(array, memory) != 0) /* which takes the reference either way */
        Py_CLEAR(array);
    return array;
}

static PyObject *as_tuple(const int64_t *numbers, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int k = 0; tuple && k < count; k++) {
        PyObject *number = PyLong_FromLongLong(numbers[k]);
        if (!number || PyTuple_SetItem(tuple, k, number) != 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

/* Leaves a field NULL on an error. */
static Allocator make_allocator(PyObject *ways, const km_buffer *buffer) {
    Allocator made = {0, NULL, NULL};
    PyObject *fast = PyTuple_GetItem(ways, 1), *shape = as_tuple(buffer->shape, buffer->rank);
    if (!shape)
        return made;
    if (fast != Py_None && buffer->bytes && buffer->alignment <= PyLong_AsLong(PyTuple_GetItem(fast, 2))) {
        int64_t steps[KM_MAX_RANK];
        km_contiguous_strides(buffer->shape, buffer->rank, 0, steps);
        PyObject *strides = as_tuple(steps, buffer->rank);
        made.function = Py_NewRef(PyTuple_GetItem(fast, 0));
        made.arguments = strides ? PyTuple_Pack(3, shape, strides, PyTuple_GetItem(fast, 1)) : NULL;
        Py_XDECREF(strides);
    } else {
        made.function = PyObject_CallFunction(PyTuple_GetItem(ways, 0), "OL", shape, (long long)buffer->alignment);
        made.arguments = made.function ? PyTuple_New(0) : NULL;
    }
    Py_DECREF(shape);
    return made;
}

static PyObject *allocate_array(Route *route, const km_call *call, int number, const km_buffer *buffer) {
    PyObject *ways = PyTuple_GetItem(route->allocation, number < call->argument_count ? number : call->argument_count);
    PyObject *fast = ways ? PyTuple_GetItem(ways, 1) : NULL;
    if (!fast)
        return NULL;
    if (fast != Py_None && !PyTuple_CheckExact(fast))
        return allocate_numpy(route, fast, buffer);
    Allocator own = {0, NULL, NULL}, *kept = call == route->state ? &route->allocators[number] : &own;
    if (kept->decision != call->decisions || !kept->arguments) {
        Allocator old = *kept;
        *kept = make_allocator(ways, buffer);
        kept->decision = call->decisions;
        Py_XDECREF(old.function);
        Py_XDECREF(old.arguments);
    }
    PyObject *array = kept->arguments ? PyObject_Call(kept->function, kept->arguments, NULL) : NULL;
    Py_XDECREF(own.function);
    Py_XDECREF(own.arguments);
    return array;
}

/* Returns 0 on a failure, and an exception may then be set. `release` must follow either way. */
static inline int allocate(Route *route, km_call *call, Allocations *allocated) {
    int count = km_buffer_count(call);
    for (allocated->count = 0; allocated->count < count;) {
        int number = allocated->count++;
        km_buffer buffer;
        km_argument made;
        Array array;
        allocated->objects[number] = NULL;
        if (!km_find_buffer(call, number, &buffer))
            continue;
        if (!(allocated->objects[number] = allocate_array(route, call, number, &buffer)) ||
            !read_array(allocated->objects[number], &array, &made) || made.address & (buffer.alignment - 1))
            return 0;
        km_place(call, number, made.address);
    }
    return 1;
}

static inline void release(Allocations *allocated) {
    while (allocated->count)
        Py_XDECREF(allocated->objects[--allocated->count]);
}
