/* A recipe: all that Python worked out for a call, bar the addresses and the scalars.
   recipes.py writes them, and says what each field means. */

#define MAX_SLOTS 64       /* arguments, options and workspaces; a set of them fits a word */
#define MAX_PARAMETERS 128 /* of one launch */
#define MAX_TENSOR_MAPS 16 /* likewise */

enum role {
    INPUT = 'i', OPTIONAL_INPUT = '?', UPDATE = 'u', OUTPUT = 'o',
    SCALAR = 's', DECIDING_SCALAR = 'd', CHOICE = 'c',
};

typedef struct {
    unsigned long long bytes, alignment, apart_from, may_coincide_with;
    PyObject *allocator; /* NULL if the caller passes it */
    int is_zeroed;
    Format format;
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
    const DlpackExchange *exchange; /* if that is no function, but such a table */
    void *primary_context;
    int device;
    int (*launch)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                  void *, void **, void **);
    int (*set_bytes)(uint64_t, unsigned char, size_t, void *);
    int (*get_context)(void **);
    int (*get_device)(int *);
    int (*push_context)(void *);
    int (*pop_context)(void **);
    int (*launch_with)(const void *, void *, void **, void **);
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
    Py_ssize_t holders; /* its cache, and each call that runs it; counted under the GIL */
    Py_ssize_t slot_count, launch_count;
    Slot *slots;
    Launch *launches;
    Gpu gpu;
    PyObject *explain_status;
    enum { UNTIMED, BRIEF, ERRATIC } pace; /* see run_on_cpu */
    uint64_t timed_scalars;
} Recipe;

static void release_recipe(Recipe *recipe) {
    if (!recipe || --recipe->holders)
        return;
    for (Py_ssize_t i = 0; i < recipe->slot_count; i++)
        Py_XDECREF(recipe->slots[i].allocator);
    for (Py_ssize_t i = 0; i < recipe->launch_count; i++) {
        PyMem_Free(recipe->launches[i].parameters);
        PyMem_Free(recipe->launches[i].maps);
    }
    Py_XDECREF(recipe->gpu.current_stream);
    Py_XDECREF(recipe->explain_status);
    PyMem_Free(recipe->slots);
    PyMem_Free(recipe->launches);
    PyMem_Free(recipe);
}

/* Zeroed room for the items of a list. */
static void *room_for(PyObject *list, size_t size, Py_ssize_t most, Py_ssize_t *count) {
    if (PyList_Size(list) > most) {
        PyErr_SetString(PyExc_ValueError, "the recipe is past the extension's limits");
        return NULL;
    }
    void *room = PyMem_Calloc(PyList_Size(list) + 1, size);
    *count = room ? PyList_Size(list) : 0;
    return room ? room : PyErr_NoMemory();
}

static int parse_slot(PyObject *fields, Slot *slot) {
    PyObject *allocator;
    Format *format = &slot->format;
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
    if (!(launch->maps = room_for(maps, sizeof(TensorMap), MAX_TENSOR_MAPS, &launch->map_count)))
        return 0;
    for (Py_ssize_t i = 0; i < launch->map_count; i++)
        if (!parse_map(PyList_GetItem(maps, i), &launch->maps[i]))
            return 0;
    launch->parameters =
        room_for(listed, sizeof(Parameter), MAX_PARAMETERS, &launch->parameter_count);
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
                          &gpu->pop_context, to_pointer, &gpu->launch_with, to_pointer,
                          &gpu->encode_map, to_pointer, &gpu->encode_im2col, to_pointer,
                          &gpu->is_capturing, to_pointer, &gpu->stream_context))
        return 0;
    gpu->current_stream = Py_NewRef(current_stream);
    gpu->exchange = as_exchange(current_stream);
    return 1;
}

/* From the tuple (slots, launches, GPU or None, what turns a status into an exception). */
static Recipe *parse_recipe(PyObject *fields) {
    PyObject *slots, *launches, *gpu, *explain_status;
    if (!PyArg_ParseTuple(fields, "O!O!OO", &PyList_Type, &slots, &PyList_Type, &launches, &gpu,
                          &explain_status))
        return NULL;
    Recipe *recipe = PyMem_Calloc(1, sizeof *recipe);
    if (!recipe)
        return (Recipe *)PyErr_NoMemory();
    recipe->holders = 1;
    recipe->explain_status = Py_NewRef(explain_status);
    int is_whole =
        (recipe->slots = room_for(slots, sizeof(Slot), MAX_SLOTS, &recipe->slot_count)) &&
        (recipe->launches = room_for(launches, sizeof(Launch), INT_MAX, &recipe->launch_count)) &&
        (gpu == Py_None || parse_gpu(gpu, &recipe->gpu));
    for (Py_ssize_t i = 0; is_whole && i < recipe->slot_count; i++)
        is_whole = parse_slot(PyList_GetItem(slots, i), &recipe->slots[i]);
    for (Py_ssize_t i = 0; is_whole && i < recipe->launch_count; i++)
        is_whole = parse_launch(PyList_GetItem(launches, i), &recipe->launches[i]);
    if (is_whole)
        return recipe;
    release_recipe(recipe);
    return NULL;
}
