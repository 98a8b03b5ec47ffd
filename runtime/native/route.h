/* The Python object that holds an engine's route. routes.py makes them. */

#define TIMING_COUNT 64

typedef struct {
    uint64_t work; /* see hash_work */
    int is_short;
} Timing;

typedef struct {
    km_gpu engine;
    void *primary_context;
    int device;
    int (*get_context)(void **);
    int (*get_device)(int *);
    int (*push_context)(void *);
    int (*pop_context)(void **);
    int (*is_capturing)(void *stream, int *status);
    int (*stream_context)(void *stream, void **context);
    PyObject *current_stream;
    const DlpackExchange *exchange; /* set if `current_stream` is a DLPack exchange table */
} Gpu;

/* A call that allocates a buffer, which serves for as long as a decision is repeated. */
typedef struct {
    uint64_t decision, alignment;
    PyObject *function, *arguments;
} Allocator;

#define MAX_BUFFERS (KM_MAX_ARGUMENTS + KM_MAX_WORKSPACES)

typedef struct {
    PyObject_HEAD
    km_route engine;
    Gpu gpu;
    PyObject *fields;     /* keeps the program and the following objects alive */
    PyObject *loader;     /* a `Loader` of routes.py */
    PyObject *allocation; /* see allocation.h */
    /* The state that calls take turns to use, so that a repeated one skips the decision. */
    km_call *state;
    int is_state_taken;
    Allocator allocators[MAX_BUFFERS];
    uint64_t scalars; /* a bit for each argument that is one */
    Timing timings[TIMING_COUNT];
    int is_unpredictable;
} Route;

static PyTypeObject *route_type;

/* The engine may call this with or without the GIL. */
static int load_function(km_route *engine, int variant, km_function *function) {
    Route *route = (Route *)((char *)engine - offsetof(Route, engine));
    int64_t *g = function->geometry;
    PyObject *prefix;
    PyGILState_STATE held = PyGILState_Ensure();
    PyObject *loaded = PyObject_CallMethod(
        route->loader, "load", "iii(LLL)L(LLL)", variant, function->launch, function->is_ptx,
        (long long)g[KM_BLOCK], (long long)g[KM_BLOCK + 1], (long long)g[KM_BLOCK + 2],
        (long long)g[KM_SHARED], (long long)g[KM_CLUSTER], (long long)g[KM_CLUSTER + 1],
        (long long)g[KM_CLUSTER + 2]);
    int is_loaded =
        loaded &&
        PyArg_ParseTuple(loaded, "O&O!LL", to_pointer, &function->address, &PyTuple_Type, &prefix,
                         &function->resident_blocks, &g[KM_SHARED]) &&
        PyTuple_Size(prefix) <= KM_MAX_PREFIX;
    for (int k = 0; is_loaded && k < PyTuple_Size(prefix); k++)
        function->prefix[function->prefix_count++] =
            PyLong_AsUnsignedLongLongMask(PyTuple_GetItem(prefix, k));
    Py_XDECREF(loaded);
    if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_Exception))
        PyErr_Clear(); /* the Python path will raise it again */
    PyGILState_Release(held);
    return is_loaded;
}

static int parse_gpu(PyObject *fields, Gpu *gpu) {
    km_gpu *own = &gpu->engine;
    if (!PyArg_ParseTuple(
            fields, "(O&O&O&O&O&O&)(O&O&O&O&O&O&)((LLL)LL)pO&iO", to_pointer, &own->launch,
            to_pointer, &own->launch_ex, to_pointer, &own->set_bytes, to_pointer, &own->set_rows,
            to_pointer, &own->encode_map, to_pointer, &own->encode_im2col, to_pointer,
            &gpu->get_context, to_pointer, &gpu->get_device, to_pointer, &gpu->push_context,
            to_pointer, &gpu->pop_context, to_pointer, &gpu->is_capturing, to_pointer,
            &gpu->stream_context, &own->most_blocks[0], &own->most_blocks[1], &own->most_blocks[2],
            &own->most_threads, &own->most_shared_bytes, &own->has_faulty_tensor_maps, to_pointer,
            &gpu->primary_context, &gpu->device, &gpu->current_stream))
        return 0;
    gpu->exchange = as_exchange(gpu->current_stream);
    return 1;
}

/* Whether the route's lists of 32-bit numbers have only numbers that its program knows. */
static int fits_its_program(const km_route *route, Py_ssize_t option_bytes) {
    const km_program *program = route->program;
    for (int form = 0; program && form < 2; form++)
        for (int i = 0; i < route->candidate_counts[form]; i++)
            if ((uint32_t)route->candidates[form][i] >=
                (uint32_t)KM_COUNT(program, program->variants))
                return 0;
    return program && option_bytes == 4 * program->option_count &&
           route->tree < KM_COUNT(program, program->trees);
}

/* Route(program, options, binaries, PTX, tree, GPU or None, loader, allocation). The first four are
   bytes. */
static PyObject *new_route(PyTypeObject *type, PyObject *fields, PyObject *keywords) {
    Route *self = (Route *)PyType_GenericAlloc(type, 0);
    PyObject *lists[4], *gpu;
    if (!self)
        return NULL;
    km_route *engine = &self->engine;
    self->fields = Py_NewRef(fields);
    if (!PyArg_ParseTuple(fields, "SSSSiOOO!", &lists[0], &lists[1], &lists[2], &lists[3],
                          &engine->tree, &gpu, &self->loader, &PyTuple_Type, &self->allocation) ||
        (gpu != Py_None && !parse_gpu(gpu, &self->gpu)))
        goto failed;
    engine->program = km_open_program(PyBytes_AsString(lists[0]), PyBytes_Size(lists[0]));
    engine->options = (const int32_t *)PyBytes_AsString(lists[1]);
    for (int form = 0; form < 2; form++) {
        engine->candidates[form] = (const int32_t *)PyBytes_AsString(lists[2 + form]);
        engine->candidate_counts[form] = (int)(PyBytes_Size(lists[2 + form]) / 4);
    }
    engine->gpu = gpu == Py_None ? NULL : &self->gpu.engine;
    engine->load = load_function;
    if (!fits_its_program(engine, PyBytes_Size(lists[1]))) {
        PyErr_SetString(PyExc_ValueError, "the program does not belong to this kernel");
        goto failed;
    }
    if (!km_open_route(engine) || !(self->state = PyMem_Malloc(km_call_bytes(engine)))) {
        PyErr_NoMemory();
        goto failed;
    }
    km_start(engine, self->state);
    for (int i = 0; i < self->state->argument_count; i++)
        self->scalars |= (uint64_t)(self->state->declarations[i].flags & KM_SCALAR) << i;
    return (PyObject *)self;
failed:
    Py_DECREF((PyObject *)self);
    return NULL;
}

static void free_route(PyObject *object) {
    Route *self = (Route *)object;
    PyTypeObject *type = Py_TYPE(object);
    km_close_route(&self->engine);
    PyMem_Free(self->state);
    for (int i = 0; i < MAX_BUFFERS; i++) {
        Py_XDECREF(self->allocators[i].function);
        Py_XDECREF(self->allocators[i].arguments);
    }
    Py_XDECREF(self->fields);
    PyObject_Free(object);
    Py_DECREF((PyObject *)type);
}

/* The route's own state, or a new one while another call has that. NULL if there is no memory. */
static inline km_call *take_state(Route *route) {
    if (!route->is_state_taken) {
        route->is_state_taken = 1;
        return route->state;
    }
    void *memory = PyMem_Malloc(km_call_bytes(&route->engine));
    return memory ? km_start(&route->engine, memory) : NULL;
}

static inline void return_state(Route *route, km_call *state) {
    if (state == route->state)
        route->is_state_taken = 0;
    else
        PyMem_Free(state);
}
