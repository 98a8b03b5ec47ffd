/* The base class of a kernel. A call that matches a cached plan and passes its checks is replayed
   here. Any other goes to the Python method `_call`, which also raises all errors about
   arguments. */

typedef struct {
    PyObject_HEAD
    vectorcall_function vectorcall;
    PyObject *arguments; /* keeps the names and defaults alive; NULL until configured */
    int count, positional_count, output_count;
    char roles[MAX_SLOTS];
    PyObject *names[MAX_SLOTS];
    PyObject *defaults[MAX_SLOTS]; /* for an option, a dict from each value to its number */
    uint64_t boundaries;           /* a bit for each alignment that a guard has tested */
    Cache *cache;
} Replayer;

typedef struct {
    PyObject *values[MAX_SLOTS]; /* borrowed; NULL for those left out */
    uint64_t cells[MAX_SLOTS];
    Number numbers[MAX_SLOTS];
    const void *torch_tensors[MAX_SLOTS]; /* for the slots in `torch_slots` */
    uint64_t torch_slots;
    Key key;
} Call;

static inline int match_arguments(const Replayer *self, PyObject *const *given, Py_ssize_t by_position,
                                  PyObject *keywords, Call *call) {
    if (by_position > self->positional_count)
        return 0;
    for (int i = 0; i < self->count; i++)
        call->values[i] = i < by_position ? given[i] : NULL;
    for (Py_ssize_t k = 0, count = keywords ? Py_SIZE(keywords) : 0; k < count; k++) {
        PyObject *name = PyTuple_GetItem(keywords, k);
        int i = self->count - 1;
        while (i >= 0 && self->names[i] != name)
            i--;
        if (i < 0) /* it may be equal to one, and not interned */
            for (i = self->count - 1; i >= 0 && PyUnicode_Compare(self->names[i], name);)
                i--;
        if (i < 0 || call->values[i])
            return 0;
        call->values[i] = given[by_position + k];
    }
    return 1;
}

static inline int add_tensor(const Replayer *self, int i, Call *call) {
    char role = self->roles[i];
    if (!call->values[i] || call->values[i] == Py_None) {
        call->values[i] = NULL;
        add_word(&call->key, UINT64_MAX);
        return role == OUTPUT || role == OPTIONAL_INPUT;
    }
    Array array;
    if (!read_array(call->values[i], &array) || array.rank > MAX_RANK)
        return 0;
    uint64_t met = self->boundaries & (array.address ^ (array.address - 1));
    add_word(&call->key, met << 16 | array.class_number << 8 | array.rank);
    if (array.torch_tensor) { /* its dispatch keys show a lazy negation, among other things */
        add_word(&call->key, word_at(array.torch_tensor, torch.keys));
        call->torch_tensors[i] = array.torch_tensor;
        call->torch_slots |= UINT64_C(1) << i;
    }
    add_word(&call->key, array.traits);
    for (int axis = 0; axis < array.rank; axis++)
        add_word(&call->key, (uint64_t)array.shape[axis]);
    call->cells[i] = array.address;
    return array.is_writable || role == INPUT || role == OPTIONAL_INPUT;
}

static inline int add_option(const Replayer *self, int i, Call *call) {
    PyObject *value = call->values[i], *number = NULL;
    if (value && (PyBool_Check(value) || PyLong_CheckExact(value) || PyFloat_CheckExact(value) ||
                  PyUnicode_CheckExact(value)))
        number = PyDict_GetItem(self->defaults[i], value);
    add_word(&call->key, number ? (uint64_t)PyLong_AsLong(number) : 0);
    return !value || number;
}

/* Returns 0 if the call has no key, and an exception may then be set. */
static inline int make_key(const Replayer *self, Call *call) {
    call->key.length = 0;
    call->key.hash = 0;
    call->torch_slots = 0;
    for (int i = 0; i < self->count; i++) {
        char role = self->roles[i];
        if (call->key.length + 3 + MAX_RANK > MAX_KEY_WORDS)
            return 0;
        if (role == SCALAR || role == DECIDING_SCALAR) {
            if (!read_number(call->values[i] ? call->values[i] : self->defaults[i], &call->numbers[i]))
                return 0;
            if (role == DECIDING_SCALAR) {
                add_word(&call->key, call->numbers[i].kind);
                add_word(&call->key, call->numbers[i].bits);
            }
        } else if (!(role == OPTION ? add_option(self, i, call) : add_tensor(self, i, call))) {
            return 0;
        }
    }
    return 1;
}

static inline int overlaps(const CachedPlan *plan, const uint64_t *cells, int written) {
    const Slot *slot = &plan->slots[written];
    for (uint64_t others = slot->bytes ? slot->apart_from : 0; others; others &= others - 1) {
        int other = __builtin_ctzll(others);
        uint64_t bytes = plan->slots[other].bytes;
        if (bytes && cells[written] < cells[other] + bytes &&
            cells[other] < cells[written] + slot->bytes &&
            !(cells[written] == cells[other] && slot->may_coincide_with >> other & 1))
            return 1;
    }
    return 0;
}

/* Checks what the key does not cover: addresses and scalar values. Also hashes the scalars. */
static inline int passes_checks(const Replayer *self, const CachedPlan *plan, Call *call,
                                uint64_t *scalars) {
    for (int i = 0; i < self->count; i++) {
        const Slot *slot = &plan->slots[i];
        if (slot->format.bits) {
            if (!encode_number(call->numbers[i], &slot->format, &call->cells[i]))
                return 0;
            *scalars = mix(*scalars, call->cells[i]);
        } else if (call->values[i] && self->roles[i] != OPTION) {
            if (call->cells[i] & (slot->alignment - 1) || overlaps(plan, call->cells, i))
                return 0;
        }
    }
    return 1;
}

/* Whether each tensor lies within its storage, and neither autograd nor a tracer needs the call. */
static inline int passes_torch_checks(const CachedPlan *plan, const Call *call) {
    for (uint64_t slots = call->torch_slots; slots; slots &= slots - 1) {
        int i = __builtin_ctzll(slots);
        if (call->cells[i] + plan->slots[i].bytes > storage_end(call->torch_tensors[i]) ||
            may_be_differentiated(call->torch_tensors[i]))
            return 0;
    }
    return !is_traced();
}

static inline void increment_versions(const Replayer *self, const Call *call) {
    for (uint64_t slots = call->torch_slots; slots; slots &= slots - 1) {
        int i = __builtin_ctzll(slots);
        if (self->roles[i] == UPDATE || self->roles[i] == OUTPUT)
            increment_version(call->torch_tensors[i]);
    }
}

/* Allocates outputs and workspaces. `allocated` receives the `*count` new references. */
static inline int allocate(const CachedPlan *plan, Call *call, PyObject **allocated, int *count) {
    for (Py_ssize_t i = 0; i < plan->slot_count; i++) {
        const Slot *slot = &plan->slots[i];
        Array array;
        if (!slot->allocator)
            continue;
        if (!(call->values[i] = PyObject_CallNoArgs(slot->allocator)))
            return 0;
        allocated[(*count)++] = call->values[i];
        if (!read_array(call->values[i], &array) || array.address & (slot->alignment - 1))
            return 0;
        call->cells[i] = array.address;
    }
    return 1;
}

static inline PyObject *gather_outputs(const Replayer *self, const Call *call) {
    PyObject *const *outputs = &call->values[self->positional_count];
    if (self->output_count < 2)
        return Py_NewRef(self->output_count ? outputs[0] : Py_None);
    PyObject *tuple = PyTuple_New(self->output_count);
    for (int i = 0; tuple && i < self->output_count; i++)
        PyTuple_SetItem(tuple, i, Py_NewRef(outputs[i]));
    return tuple;
}

static int find_stream(const Gpu *gpu, void **stream) {
    if (gpu->exchange)
        return gpu->exchange->current_stream(DLPACK_CUDA, gpu->device, stream) == 0;
    PyObject *number = PyObject_CallNoArgs(gpu->current_stream);
    *stream = number ? PyLong_AsVoidPtr(number) : NULL;
    Py_XDECREF(number);
    return !PyErr_Occurred();
}

static PyObject *raise_status(const CachedPlan *plan, int status) {
    PyObject *error = PyObject_CallFunction(plan->status_to_error, "i", status);
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return NULL;
}

/* Returns whether it launched. Only then is `*result` set. */
static inline int replay(Replayer *self, CachedPlan *plan, Call *call, PyObject **result) {
    const Gpu *gpu = plan->gpu.current_stream ? &plan->gpu : NULL;
    enum context context = gpu ? current_context(gpu) : PRIMARY_CONTEXT;
    uint64_t scalars = 0;
    if (context == APPLICATION_CONTEXT || !passes_checks(self, plan, call, &scalars) ||
        (call->torch_slots && !passes_torch_checks(plan, call)))
        return 0;
    PyObject *allocated[MAX_SLOTS];
    int allocated_count = 0;
    void *stream = NULL;
    plan->references++; /* another thread may evict it from here on */
    int is_ready = (!gpu || (find_stream(gpu, &stream) && is_ordinary_stream(gpu, stream))) &&
                   allocate(plan, call, allocated, &allocated_count);
    if (is_ready) {
        increment_versions(self, call);
        int status = gpu ? run_on_gpu(plan, call->cells, stream, context != PRIMARY_CONTEXT)
                         : run_on_cpu(plan, call->cells, scalars);
        *result = status ? raise_status(plan, status) : gather_outputs(self, call);
    }
    while (allocated_count)
        Py_DECREF(allocated[--allocated_count]);
    release_plan(plan);
    return is_ready;
}

/* Clears an ordinary error, which the Python path will raise again. An interrupt is kept. */
static int is_interrupted(void) {
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))
        return 1;
    PyErr_Clear();
    return 0;
}

static PyObject *call_kernel(PyObject *object, PyObject *const *given, size_t flags,
                             PyObject *keywords) {
    Replayer *self = (Replayer *)object;
    Py_ssize_t by_position = (Py_ssize_t)(flags & ~VECTORCALL_OFFSET_FLAG);
    PyObject *result = NULL;
    Call call;
    if (self->cache && match_arguments(self, given, by_position, keywords, &call) &&
        make_key(self, &call)) {
        CachedPlan *plan = look_up(self->cache, &call.key);
        if (plan && replay(self, plan, &call, &result))
            return result;
    }
    PyObject *method = is_interrupted() ? NULL : PyObject_GetAttrString(object, "_call");
    if (method)
        result = PyObject_Vectorcall(method, given, (size_t)by_position, keywords);
    Py_XDECREF(method);
    return result;
}

static PyObject *new_replayer(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    Replayer *self = (Replayer *)((allocfunc)PyType_GetSlot(type, Py_tp_alloc))(type, 0);
    if (self)
        self->vectorcall = call_kernel;
    return (PyObject *)self;
}

static void free_replayer(PyObject *object) {
    PyTypeObject *type = Py_TYPE(object);
    free_cache(((Replayer *)object)->cache);
    Py_XDECREF(((Replayer *)object)->arguments);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
    Py_DECREF((PyObject *)type);
}

static PyTypeObject *replayer_type;

/* configure(kernel, a tuple of (name, role, default), how many go by position) */
static PyObject *configure(PyObject *module, PyObject *fields) {
    Replayer *self;
    PyObject *arguments;
    int positional_count, role;
    if (!PyArg_ParseTuple(fields, "O!O!i", replayer_type, &self, &PyTuple_Type, &arguments,
                          &positional_count))
        return NULL;
    if (self->arguments || PyTuple_Size(arguments) > MAX_SLOTS)
        Py_RETURN_NONE;
    self->count = (int)PyTuple_Size(arguments);
    self->positional_count = positional_count;
    self->output_count = 0;
    for (int i = 0; i < self->count; i++) {
        PyObject *argument = PyTuple_GetItem(arguments, i);
        if (!PyArg_ParseTuple(argument, "UCO", &self->names[i], &role, &self->defaults[i]))
            return NULL;
        self->roles[i] = (char)role;
        self->output_count += role == OUTPUT;
    }
    self->arguments = Py_NewRef(arguments);
    Py_RETURN_NONE;
}

/* remember(kernel, plan, boundaries, a tuple of each argument as it was passed, or ...) */
static PyObject *remember(PyObject *module, PyObject *fields) {
    Replayer *self;
    PyObject *written, *passed;
    unsigned long long boundaries;
    if (!PyArg_ParseTuple(fields, "O!OKO!", replayer_type, &self, &written, &boundaries,
                          &PyTuple_Type, &passed))
        return NULL;
    if (!self->arguments || PyTuple_Size(passed) != self->count)
        return PyErr_Format(PyExc_ValueError, "the kernel is not configured for these arguments");
    if (!self->cache || boundaries & ~self->boundaries) { /* old keys lack the new alignments */
        Cache *fresh = PyMem_Calloc(1, sizeof *fresh), *old = self->cache;
        if (!fresh)
            return PyErr_NoMemory();
        self->cache = fresh;
        self->boundaries |= boundaries;
        free_cache(old);
    }
    CachedPlan *plan = parse_plan(written);
    if (!plan)
        return NULL;
    Call call;
    for (int i = 0; i < self->count; i++) {
        PyObject *value = PyTuple_GetItem(passed, i);
        call.values[i] = value == Py_Ellipsis ? NULL : value;
    }
    if (plan->slot_count >= self->count && make_key(self, &call) && !look_up(self->cache, &call.key))
        insert(self->cache, &call.key, plan);
    release_plan(plan);
    if (is_interrupted())
        return NULL;
    Py_RETURN_NONE;
}
