/* Allocates a decided call's outputs and workspaces.

   A route's `allocation` has a pair for each argument, and a last one for workspaces. A pair's
   first item takes a shape and an alignment, and gives a function that allocates such an array. Its
   second item is a faster way: None, a NumPy dtype, or for torch (a function that takes a shape,
   strides and a dtype; that dtype; the alignment that the function gives). */

/* As in arrays/of_numpy.py. */
#define MALLOC_ALIGNMENT 16
#define CACHE_LINE 64
#define MIN_BYTES_TO_ALIGN (1 << 16)

typedef struct {
    int count;
    PyObject *objects[MAX_BUFFERS]; /* first the outputs, in the signature's order */
} Allocations;

static inline uint64_t aligned_up(uint64_t address, uint64_t alignment) {
    return (address + alignment - 1) & -alignment;
}

static inline PyObject *new_numpy_array(PyObject *dtype, int rank, const int64_t *shape,
                                        void *data) {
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
    Allocator made = {0};
    PyObject *fast = PyTuple_GetItem(ways, 1), *shape = as_tuple(buffer->shape, buffer->rank);
    if (!shape)
        return made;
    if (fast != Py_None && buffer->bytes &&
        buffer->alignment <= PyLong_AsLong(PyTuple_GetItem(fast, 2))) {
        int64_t steps[KM_MAX_RANK];
        km_contiguous_strides(buffer->shape, buffer->rank, 0, steps);
        PyObject *strides = as_tuple(steps, buffer->rank);
        made.function = Py_NewRef(PyTuple_GetItem(fast, 0));
        made.arguments = strides ? PyTuple_Pack(3, shape, strides, PyTuple_GetItem(fast, 1)) : NULL;
        Py_XDECREF(strides);
    } else {
        made.function = PyObject_CallFunction(PyTuple_GetItem(ways, 0), "OL", shape,
                                              (long long)buffer->alignment);
        made.arguments = made.function ? PyTuple_New(0) : NULL;
    }
    Py_DECREF(shape);
    return made;
}

/* Allocates a buffer for which the route keeps no allocator. It keeps one, except for NumPy. */
static PyObject *allocate_anew(Route *route, const km_call *call, int number, uint64_t *alignment) {
    km_buffer buffer;
    if (!km_find_buffer(call, number, &buffer))
        return NULL;
    *alignment = buffer.alignment;
    int last = call->argument_count;
    PyObject *ways = PyTuple_GetItem(route->allocation, number < last ? number : last);
    PyObject *fast = ways ? PyTuple_GetItem(ways, 1) : NULL;
    if (!fast)
        return NULL;
    if (fast != Py_None && !PyTuple_CheckExact(fast))
        return allocate_numpy(route, fast, &buffer);
    Allocator made = make_allocator(ways, &buffer), unused = made;
    PyObject *array = made.arguments ? PyObject_Call(made.function, made.arguments, NULL) : NULL;
    if (array && call == route->state) {
        unused = route->allocators[number];
        route->allocators[number] =
            (Allocator){call->decisions, *alignment, made.function, made.arguments};
    }
    Py_XDECREF(unused.function);
    Py_XDECREF(unused.arguments);
    return array;
}

static inline int allocate_buffer(Route *route, km_call *call, int number, Allocations *allocated) {
    const Allocator *kept = &route->allocators[number];
    uint64_t alignment = kept->alignment;
    km_argument made;
    Array array;
    PyObject *object = call == route->state && kept->decision == call->decisions
                           ? PyObject_Call(kept->function, kept->arguments, NULL)
                           : allocate_anew(route, call, number, &alignment);
    if (!object)
        return 0;
    allocated->objects[allocated->count++] = object;
    if (!read_array(object, &array, &made) || made.address & (alignment - 1))
        return 0;
    km_place(call, number, made.address);
    return 1;
}

/* Returns 0 on a failure, and an exception may then be set. `release` must follow either way. */
static inline int allocate(Route *route, km_call *call, Allocations *allocated) {
    allocated->count = 0;
    KM_FOR_EACH_BIT(number, call->missing)
        if (!allocate_buffer(route, call, number, allocated))
            return 0;
    for (int number = call->argument_count; number < km_buffer_count(call); number++)
        if (!allocate_buffer(route, call, number, allocated))
            return 0;
    return 1;
}

static inline void release(Allocations *allocated) {
    while (allocated->count)
        Py_DECREF(allocated->objects[--allocated->count]);
}
