/* The handler of XLA's custom call. It runs a call site through the engine, without the GIL, and
   leaves all else to the handler in xla_handler.py: unknown sites, copies, errors about arguments,
   and XLA's question for the version. */

/* These follow xla/ffi/api/c_api.h. XLA only appends fields, so some end before the real ones. */
#define XLA_HEAD size_t size; void *extension
typedef struct { size_t size; int type; } XlaExtension;
typedef struct { XLA_HEAD; int dtype; void *data; } XlaBuffer;
typedef struct { XLA_HEAD; int64_t count; int *types; XlaBuffer **items; } XlaBuffers;
typedef struct { int dtype; const int64_t *value; } XlaScalar;
typedef struct { XLA_HEAD; const char *message; int code; } XlaErrorRequest;
typedef struct { XLA_HEAD; void *error; } XlaDestroyRequest;
typedef struct { XLA_HEAD; void *context, *stream; } XlaStreamRequest;
typedef struct { XLA_HEAD; void *context; int32_t ordinal; } XlaOrdinalRequest;
typedef struct { XLA_HEAD; void *context; size_t bytes, alignment; void *data; } XlaAllocateRequest;
typedef struct { XLA_HEAD; void *context; size_t bytes; void *data; } XlaFreeRequest;

typedef struct {
    XLA_HEAD;
    struct { XLA_HEAD; int major, minor; } version;
    void *internal;
    void *(*create_error)(XlaErrorRequest *);
    void *before_destroy;
    void (*destroy_error)(XlaDestroyRequest *);
    void *before_stream;
    void *(*get_stream)(XlaStreamRequest *);
    void *before_allocate[4];
    void *(*allocate)(XlaAllocateRequest *);
    void *(*free)(XlaFreeRequest *);
    void *before_ordinal[6];
    void *(*get_ordinal)(XlaOrdinalRequest *);
} XlaApi;

typedef struct {
    XLA_HEAD;
    const XlaApi *api;
    void *context;
    int stage;
    XlaBuffers operands, results;
    struct { XLA_HEAD; int64_t count; int *types; void *names; XlaScalar **items; } attributes;
} XlaFrame;

enum { XLA_METADATA_EXTENSION = 1, XLA_INTERNAL_ERROR = 13 };
#define XLA_LARGEST_ALIGNMENT 16 /* that its allocator accepts in a request */

/* A `CallSite` on one device. It is never freed. */
typedef struct XlaSite {
    struct XlaSite *next;
    int64_t key;
    int ordinal, count;
    Route *route;
    int (*wait)(void *stream); /* with the next one, this fetches a scalar from a GPU */
    int (*copy_to_host)(void *, uint64_t, size_t);
    km_call *idle_state; /* NULL while a call has it */
    struct {
        int position;    /* of its buffer, among the operands and then the results; or -1 */
        int scalar_code; /* as in Python's struct module; 0 for a tensor */
        km_argument argument;
    } sources[];
} XlaSite;

#define XLA_BUCKETS 1024
static XlaSite *xla_sites[XLA_BUCKETS]; /* lists that only grow, and only under the GIL */
static void *(*python_xla_handler)(XlaFrame *);

static XlaSite *find_site(int64_t key, XlaSite *after) {
    XlaSite *site = after ? after->next
                          : __atomic_load_n(&xla_sites[(uint64_t)key % XLA_BUCKETS], __ATOMIC_ACQUIRE);
    while (site && site->key != key)
        site = site->next;
    return site;
}

static int succeeds(const XlaFrame *frame, void *error) {
    if (error)
        frame->api->destroy_error(&(XlaDestroyRequest){sizeof(XlaDestroyRequest), NULL, error});
    return !error;
}

static int read_operand(const XlaSite *site, int code, void *data, void *stream, km_number *number) {
    union { int32_t i; uint32_t I; float f; uint64_t bits; } value = {.bits = 0};
    size_t bytes = code == 'i' || code == 'I' || code == 'f' ? 4 : 8;
    if (!site->route->engine.gpu)
        memcpy(&value, data, bytes);
    else if (site->wait(stream) || site->copy_to_host(&value, (uintptr_t)data, bytes))
        return 0;
    number->kind = code == 'f' || code == 'd' ? KM_REAL : code == 'Q' ? KM_UNSIGNED : KM_SIGNED;
    number->bits = code == 'f' ? km_float(value.f).bits : code == 'i' ? (uint64_t)value.i : value.bits;
    return 1;
}

static int decide_site(const XlaSite *site, const XlaFrame *frame, void *stream, km_call *call) {
    km_argument arguments[KM_MAX_ARGUMENTS];
    for (int i = 0; i < site->count; i++) {
        int64_t position = site->sources[i].position, operands = frame->operands.count;
        int code = site->sources[i].scalar_code;
        arguments[i] = site->sources[i].argument;
        if (position < 0)
            continue;
        void *data = (position < operands ? frame->operands.items[position]
                                          : frame->results.items[position - operands])->data;
        arguments[i].address = (uintptr_t)data;
        if (code && !read_operand(site, code, data, stream, &arguments[i].number))
            return 0;
    }
    return km_decide(call, arguments) == KM_DECIDED;
}

/* On a GPU, XLA's allocator is ordered with its stream, so the memory may be freed once the
   launches are queued. */
static void *allocate_workspace(const XlaFrame *frame, int is_on_gpu, size_t bytes) {
    XlaAllocateRequest request = {sizeof request, NULL, frame->context, bytes, XLA_LARGEST_ALIGNMENT};
    if (!is_on_gpu)
        return malloc(bytes);
    return succeeds(frame, frame->api->allocate(&request)) ? request.data : NULL;
}

static void free_workspace(const XlaFrame *frame, int is_on_gpu, void *data, size_t bytes) {
    XlaFreeRequest request = {sizeof request, NULL, frame->context, bytes, data};
    if (is_on_gpu)
        succeeds(frame, frame->api->free(&request));
    else
        free(data);
}

static void *launch_error(const XlaFrame *frame, Route *route, int variant, int status) {
    PyGILState_STATE held = PyGILState_Ensure();
    PyObject *error = PyObject_CallMethod(route->loader, "error", "ii", variant, status);
    PyObject *text = error ? PyObject_Str(error) : NULL;
    const char *message = text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
    XlaErrorRequest request = {sizeof request, NULL, message ? message : "a launch failed", XLA_INTERNAL_ERROR};
    void *created = frame->api->create_error(&request);
    PyErr_Clear();
    Py_XDECREF(text);
    Py_XDECREF(error);
    PyGILState_Release(held);
    return created;
}

/* Returns whether it launched. `*error` then has XLA's error if the launch failed. */
static int launch_site(const XlaSite *site, const XlaFrame *frame, void *stream, km_call *call, void **error) {
    struct { void *data; size_t bytes; } held[KM_MAX_WORKSPACES];
    int is_on_gpu = site->route->engine.gpu != NULL, count = 0, status = 0;
    int wanted = km_buffer_count(call) - call->argument_count;
    for (km_buffer buffer; count < wanted; count++) {
        km_find_buffer(call, call->argument_count + count, &buffer);
        held[count].bytes = buffer.bytes + buffer.alignment;
        if (!(held[count].data = allocate_workspace(frame, is_on_gpu, held[count].bytes)))
            break;
        uint64_t start = (uintptr_t)held[count].data;
        km_place(call, call->argument_count + count, start + (-start & (buffer.alignment - 1)));
    }
    int is_ready = count == wanted;
    if (is_ready && (status = km_launch(call, stream)))
        *error = launch_error(frame, site->route, call->variant_number, status);
    while (count--)
        free_workspace(frame, is_on_gpu, held[count].data, held[count].bytes);
    return is_ready;
}

static int run_site(XlaSite *site, const XlaFrame *frame, void *stream, void **error) {
    km_route *engine = &site->route->engine;
    km_call *call = __atomic_exchange_n(&site->idle_state, NULL, __ATOMIC_ACQUIRE);
    void *memory = call ? NULL : malloc(km_call_bytes(engine));
    if (!call && !(call = memory ? km_start(engine, memory) : NULL))
        return 0;
    int has_run = decide_site(site, frame, stream, call) &&
                  !(engine->gpu && may_lack_room(&site->route->gpu, call, stream)) &&
                  launch_site(site, frame, stream, call, error);
    free(__atomic_exchange_n(&site->idle_state, call, __ATOMIC_ACQ_REL));
    return has_run;
}

static int run_site_on_gpu(XlaSite *site, const XlaFrame *frame, void **error) {
    XlaOrdinalRequest device = {sizeof device, NULL, frame->context};
    XlaStreamRequest queue = {sizeof queue, NULL, frame->context};
    if (!succeeds(frame, frame->api->get_ordinal(&device)) || !succeeds(frame, frame->api->get_stream(&queue)))
        return 0;
    while (site && site->ordinal != device.ordinal)
        site = find_site(site->key, site);
    const Gpu *gpu = site ? &site->route->gpu : NULL;
    enum context context = gpu ? current_context(gpu) : APPLICATION_CONTEXT;
    if (context == APPLICATION_CONTEXT || (context == NO_CONTEXT && gpu->push_context(gpu->primary_context)))
        return 0;
    int has_run = run_site(site, frame, queue.stream, error);
    void *popped;
    if (context == NO_CONTEXT)
        gpu->pop_context(&popped);
    return has_run;
}

static void *handle_xla_call(XlaFrame *frame) {
    const XlaExtension *asked = frame->extension;
    int is_a_call = !asked || asked->type != XLA_METADATA_EXTENSION;
    XlaSite *site = is_a_call ? find_site(*frame->attributes.items[0]->value, NULL) : NULL;
    void *error = NULL;
    /* XLA flushes subnormal numbers to zero. Kernels were not verified that way, and the OpenMP
       threads that one starts would keep the setting for calls from outside XLA. */
    fenv_t environment;
    fegetenv(&environment);
    fesetenv(FE_DFL_ENV);
    if (!site || !(site->route->engine.gpu ? run_site_on_gpu(site, frame, &error)
                                           : run_site(site, frame, NULL, &error)))
        error = python_xla_handler(frame);
    fesetenv(&environment);
    return error;
}

/* xla_handler(the address of Python's handler) gives the address of the one to register. */
static PyObject *xla_handler(PyObject *module, PyObject *address) {
    if (!to_pointer(address, &python_xla_handler))
        return NULL;
    return PyLong_FromVoidPtr((void *)(uintptr_t)handle_xla_call);
}

/* add_xla_site(key, ordinal, route, wait, copy_to_host, sources). A source is (position, scalar
   code, constant or None, rank, shape, strides in bytes), and the last two are packed as int64. */
static PyObject *add_xla_site(PyObject *module, PyObject *fields) {
    XlaSite head = {NULL};
    PyObject *sources;
    if (!PyArg_ParseTuple(fields, "LiO!O&O&O!", &head.key, &head.ordinal, route_type, &head.route, to_pointer,
                          &head.wait, to_pointer, &head.copy_to_host, &PyTuple_Type, &sources))
        return NULL;
    head.count = head.route->state->argument_count;
    XlaSite *site = calloc(1, sizeof head + head.count * sizeof *head.sources);
    if (!site)
        return PyErr_NoMemory();
    *site = head;
    for (int i = 0; i < head.count; i++) {
        PyObject *source = PyTuple_GetItem(sources, i), *constant, *shape, *strides;
        km_argument *argument = &site->sources[i].argument;
        if (!source ||
            !PyArg_ParseTuple(source, "iiOiSS", &site->sources[i].position, &site->sources[i].scalar_code,
                              &constant, &argument->rank, &shape, &strides) ||
            (constant != Py_None && !read_number(constant, &argument->number))) {
            free(site);
            return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_TypeError, "a constant is no number");
        }
        argument->shape = (const int64_t *)PyBytes_AsString(shape);
        argument->strides = (const int64_t *)PyBytes_AsString(strides);
        argument->has_byte_strides = 1;
    }
    Py_INCREF(fields); /* which has the route, the shapes and the strides */
    XlaSite **bucket = &xla_sites[(uint64_t)head.key % XLA_BUCKETS];
    site->next = *bucket;
    __atomic_store_n(bucket, site, __ATOMIC_RELEASE);
    Py_RETURN_NONE;
}
