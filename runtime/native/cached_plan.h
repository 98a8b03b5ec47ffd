/* A cached plan: all that Python computed for a call, except addresses and scalar values.
   cached_plans.py writes its fields, and says what each means. */

#define MAX_SLOTS 64       /* arguments, options and workspaces; a bit mask has 64 bits */
#define MAX_PARAMETERS 128 /* of one launch */
#define MAX_TENSOR_MAPS 16 /* of one launch */

enum role {
    INPUT = 'i', OPTIONAL_INPUT = '?', UPDATE = 'u', OUTPUT = 'o',
    SCALAR = 's', DECIDING_SCALAR = 'd', OPTION = 'c',
};

typedef struct {
    unsigned long long bytes, alignment, apart_from, may_coincide_with;
    PyObject *allocator; /* NULL if the caller passes it */
    int is_zeroed;
    ScalarFormat format;
} Slot;

typedef struct {
    int slot; /* -1 for a constant */
    unsigned long long constant;
} Parameter;

typedef struct {
    unsigned position, type, rank, swizzle, cleared_bits;
    unsigned long long sizes[5], strides[5];
    unsigned box[5], steps[5];
    int is_im2col, corners[4];
} TensorMap;

typedef struct {
    unsigned long long handle;
    unsigned geometry[7]; /* grid, block, shared memory */
    unsigned cluster[3];
    int starts_early, is_cooperative;
    Py_ssize_t parameter_count, map_count;
    Parameter *parameters;
    TensorMap *maps;
} Launch;

typedef struct {
    PyObject *current_stream; /* NULL on the CPU */
    const DlpackExchange *exchange; /* set if `current_stream` is a DLPack exchange table */
    void *primary_context;
    int device;
    int (*launch)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                  void *, void **, void **);
    int (*set_bytes)(uint64_t, unsigned char, size_t, void *);
    int (*get_context)(void **);
    int (*get_device)(int *);
    int (*push_context)(void *);
    int (*pop_context)(void **);
    int (*launch_ex)(const void *, void *, void **, void **);
    int (*encode_map)(void *, unsigned, unsigned, uint64_t, const unsigned long long *,
                      const unsigned long long *, const unsigned *, const unsigned *, int, unsigned,
                      int, int);
    int (*encode_im2col)(void *, unsigned, unsigned, uint64_t, const unsigned long long *,
                         const unsigned long long *, const int *, const int *, unsigned, unsigned,
                         const unsigned *, int, unsigned, int, int);
    int (*is_capturing)(void *stream, int *status);
    int (*stream_context)(void *stream, void **context); /* NULL if any context has room */
} Gpu;

typedef struct {
    Py_ssize_t references; /* held by the cache and by each running call; guarded by the GIL */
    Py_ssize_t slot_count, launch_count;
    Slot *slots;
    Launch *launches;
    Gpu gpu;
    PyObject *status_to_error;
    enum { UNTIMED, SHORT, UNPREDICTABLE } duration; /* see run_on_cpu */
    uint64_t timed_scalars;
} CachedPlan;

static void release_plan(CachedPlan *plan) {
    if (!plan || --plan->references)
        return;
    for (Py_ssize_t i = 0; i < plan->slot_count; i++)
        Py_XDECREF(plan->slots[i].allocator);
    for (Py_ssize_t i = 0; i < plan->launch_count; i++) {
        PyMem_Free(plan->launches[i].parameters);
        PyMem_Free(plan->launches[i].maps);
    }
    Py_XDECREF(plan->gpu.current_stream);
    Py_XDECREF(plan->status_to_error);
    PyMem_Free(plan->slots);
    PyMem_Free(plan->launches);
    PyMem_Free(plan);
}

/* Allocates a zeroed array with one element for each item of the list. */
static void *allocate_items(PyObject *list, size_t size, Py_ssize_t most, Py_ssize_t *count) {
    if (PyList_Size(list) > most) {
        PyErr_SetString(PyExc_ValueError, "the plan exceeds the extension's limits");
        return NULL;
    }
    void *items = PyMem_Calloc(PyList_Size(list) + 1, size);
    *count = items ? PyList_Size(list) : 0;
    return items ? items : PyErr_NoMemory();
}

static int parse_slot(PyObject *fields, Slot *slot) {
    PyObject *allocator;
    ScalarFormat *format = &slot->format;
    if (!PyArg_ParseTuple(fields, "KKOpKK(iipLK)", &slot->bytes, &slot->alignment, &allocator,
                          &slot->is_zeroed, &slot->apart_from, &slot->may_coincide_with,
                          &format->bits, &format->fraction_bits, &format->has_infinity,
                          &format->least, &format->greatest))
        return 0;
    slot->allocator = allocator == Py_None ? NULL : Py_NewRef(allocator);
    return 1;
}

static int parse_map(PyObject *fields, TensorMap *map) {
    unsigned long long *n = map->sizes, *s = map->strides;
    unsigned *b = map->box, *t = map->steps;
    int *c = map->corners;
    return PyArg_ParseTuple(fields, "IIIII(KKKKK)(KKKKK)(IIIII)(IIIII)p(iiii)", &map->position,
                            &map->type, &map->rank, &map->swizzle, &map->cleared_bits, n, n + 1,
                            n + 2, n + 3, n + 4, s, s + 1, s + 2, s + 3, s + 4, b, b + 1, b + 2,
                            b + 3, b + 4, t, t + 1, t + 2, t + 3, t + 4, &map->is_im2col, c, c + 1,
                            c + 2, c + 3);
}

static int parse_launch(PyObject *fields, Launch *launch) {
    PyObject *listed, *maps;
    unsigned *g = launch->geometry, *c = launch->cluster;
    if (!PyArg_ParseTuple(fields, "K(IIIIIIIIII)O!O!pp", &launch->handle, g, g + 1, g + 2, g + 3,
                          g + 4, g + 5, g + 6, c, c + 1, c + 2, &PyList_Type, &listed, &PyList_Type,
                          &maps, &launch->starts_early, &launch->is_cooperative))
        return 0;
    launch->maps = allocate_items(maps, sizeof(TensorMap), MAX_TENSOR_MAPS, &launch->map_count);
    if (!launch->maps)
        return 0;
    for (Py_ssize_t i = 0; i < launch->map_count; i++)
        if (!parse_map(PyList_GetItem(maps, i), &launch->maps[i]))
            return 0;
    launch->parameters =
        allocate_items(listed, sizeof(Parameter), MAX_PARAMETERS, &launch->parameter_count);
    for (Py_ssize_t i = 0; i < launch->parameter_count; i++) {
        Parameter *parameter = &launch->parameters[i];
        if (!PyArg_ParseTuple(PyList_GetItem(listed, i), "iK", &parameter->slot,
                              &parameter->constant))
            return 0;
    }
    return launch->parameters != NULL;
}

static int parse_gpu(PyObject *fields, Gpu *gpu) {
    PyObject *current_stream;
    if (!PyArg_ParseTuple(fields, "OO&iO&O&O&O&O&O&O&O&O&O&O&", &current_stream, to_pointer,
                          &gpu->primary_context, &gpu->device, to_pointer, &gpu->launch,
                          to_pointer, &gpu->set_bytes, to_pointer, &gpu->get_context, to_pointer,
                          &gpu->get_device, to_pointer, &gpu->push_context, to_pointer,
                          &gpu->pop_context, to_pointer, &gpu->launch_ex, to_pointer,
                          &gpu->encode_map, to_pointer, &gpu->encode_im2col, to_pointer,
                          &gpu->is_capturing, to_pointer, &gpu->stream_context))
        return 0;
    gpu->current_stream = Py_NewRef(current_stream);
    gpu->exchange = as_exchange(current_stream);
    return 1;
}

/* From the tuple (slots, launches, GPU or None, what turns a status into an exception). */
static CachedPlan *parse_plan(PyObject *fields) {
    PyObject *slots, *launches, *gpu, *status_to_error;
    if (!PyArg_ParseTuple(fields, "O!O!OO", &PyList_Type, &slots, &PyList_Type, &launches, &gpu,
                          &status_to_error))
        return NULL;
    CachedPlan *plan = PyMem_Calloc(1, sizeof *plan);
    if (!plan)
        return (CachedPlan *)PyErr_NoMemory();
    plan->references = 1;
    plan->status_to_error = Py_NewRef(status_to_error);
    int is_parsed =
        (plan->slots = allocate_items(slots, sizeof(Slot), MAX_SLOTS, &plan->slot_count)) &&
        (plan->launches = allocate_items(launches, sizeof(Launch), INT_MAX, &plan->launch_count)) &&
        (gpu == Py_None || parse_gpu(gpu, &plan->gpu));
    for (Py_ssize_t i = 0; is_parsed && i < plan->slot_count; i++)
        is_parsed = parse_slot(PyList_GetItem(slots, i), &plan->slots[i]);
    for (Py_ssize_t i = 0; is_parsed && i < plan->launch_count; i++)
        is_parsed = parse_launch(PyList_GetItem(launches, i), &plan->launches[i]);
    if (is_parsed)
        return plan;
    release_plan(plan);
    return NULL;
}
