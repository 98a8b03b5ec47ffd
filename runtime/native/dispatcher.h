/* The base class of a kernel. It reads a call's Python objects, finds the route for their classes,
   dtypes and options, and lets the engine decide. Any call that it cannot serve goes to the Python
   method `_call`, which also raises all errors about arguments. */

#define MAX_SLOTS KM_MAX_ARGUMENTS /* arguments and options */

/* A slot's role. */
enum { INPUT = 'i', OPTIONAL_INPUT = '?', UPDATE = 'u', OUTPUT = 'o', SCALAR = 's', OPTION = 'c' };
/* How a transposable tensor's array shows its layout. */
enum { NOT_TRANSPOSABLE, BY_LAST_TWO_AXES, BY_LAST_AXIS_IF_ALONE };

/* A name that a call can pass. Those that can go by position come first, and then the outputs. */
typedef struct {
    PyObject *name;
    PyObject
        *fallback; /* a scalar's default; for an option, a dict from each value to its number */
    int role, transposition;
    int argument; /* its position in the signature */
} Slot;

typedef struct {
    uint64_t *key;
    int key_length;
    PyObject *route; /* None if Python serves these calls */
} KnownRoute;

typedef struct {
    PyObject_HEAD
    vectorcall_function vectorcall;
    PyObject *description; /* keeps the names and defaults alive; NULL until configured */
    int count, positional_count, output_count;
    int has_declined; /* a call with a route was handed to Python, which need not look for one */
    uint64_t scalar_slots;
    Slot slots[MAX_SLOTS];
    KnownRoute
        *routes; /* only added to, and at most one for each valid choice of dtypes and options */
    int route_count, last_route;
} Dispatcher;

typedef struct {
    PyObject *values[MAX_SLOTS]; /* by slot; borrowed; NULL for those left out */
    km_argument arguments[MAX_SLOTS];
    Array arrays[MAX_SLOTS];     /* by argument */
    uint64_t torch_arguments, transposed_arguments; /* a bit for each */
    uint64_t key[2 * MAX_SLOTS];
    int key_length;
} Call;

static inline int match_arguments(const Dispatcher *self, PyObject *const *given,
                                  Py_ssize_t by_position, PyObject *keywords, Call *call) {
    if (by_position > self->positional_count)
        return 0;
    for (int i = 0; i < self->count; i++)
        call->values[i] = i < by_position ? given[i] : NULL;
    for (Py_ssize_t k = 0, count = keywords ? Py_SIZE(keywords) : 0; k < count; k++) {
        PyObject *name = PyTuple_GetItem(keywords, k);
        int i = self->count - 1;
        while (i >= 0 && self->slots[i].name != name)
            i--;
        if (i < 0) /* it may be equal to one, and not interned */
            for (i = self->count - 1; i >= 0 && PyUnicode_Compare(self->slots[i].name, name);)
                i--;
        if (i < 0 || call->values[i])
            return 0;
        call->values[i] = given[by_position + k];
    }
    return 1;
}

/* Whether its last axis is not contiguous and the one before it is, or may be lacking. The engine
   checks the layout again, so a wrong guess only sends the call to Python. */
static int looks_transposed(const Slot *slot, const Array *array, const km_argument *given) {
    int last = given->rank - 1;
    if (last < 0 || !given->strides || given->shape[last] < 2 ||
        given->strides[last] == array->unit_stride)
        return 0;
    if (!last)
        return slot->transposition == BY_LAST_AXIS_IF_ALONE;
    return given->shape[last - 1] == 1 || given->strides[last - 1] == array->unit_stride;
}

/* Appends to the key at `*key`. */
static inline int read_tensor(const Slot *slot, PyObject *value, Call *call, uint64_t **key) {
    int number = slot->argument;
    km_argument *argument = &call->arguments[number];
    Array *array = &call->arrays[number];
    if (!value || value == Py_None) {
        argument->rank = -1;
        *(*key)++ = UINT64_MAX;
        return slot->role == OUTPUT || slot->role == OPTIONAL_INPUT;
    }
    if (!read_array(value, array, argument))
        return 0;
    uint64_t form = array->class_number << 1;
    if (slot->transposition && looks_transposed(slot, array, argument)) {
        call->transposed_arguments |= UINT64_C(1) << number;
        form |= 1;
    }
    *(*key)++ = array->traits << 7 | form;
    if (array->torch_tensor) { /* its dispatch keys show a lazy negation, among other things */
        *(*key)++ = word_at(array->torch_tensor, torch.keys);
        call->torch_arguments |= UINT64_C(1) << number;
    }
    return array->is_writable || slot->role == INPUT || slot->role == OPTIONAL_INPUT;
}

static inline int read_option(const Slot *slot, PyObject *value, uint64_t **key) {
    PyObject *number = NULL;
    if (value && (PyBool_Check(value) || PyLong_CheckExact(value) || PyFloat_CheckExact(value) ||
                  PyUnicode_CheckExact(value)))
        number = PyDict_GetItem(slot->fallback, value);
    *(*key)++ = number ? (uint64_t)PyLong_AsLong(number) : 0;
    return !value || number;
}

/* Returns 0 if an argument cannot be read, and an exception may then be set. Scalars come first:
   reading one may run Python code, which could change the arrays. */
static inline int read_arguments(const Dispatcher *self, Call *call) {
    uint64_t *key = call->key;
    call->torch_arguments = call->transposed_arguments = 0;
    KM_FOR_EACH_BIT(i, self->scalar_slots) {
        const Slot *slot = &self->slots[i];
        PyObject *value = call->values[i] ? call->values[i] : slot->fallback;
        if (!read_number(value, &call->arguments[slot->argument].number))
            return 0;
    }
    for (int i = 0; i < self->count; i++) {
        const Slot *slot = &self->slots[i];
        if (slot->role == OPTION
                ? !read_option(slot, call->values[i], &key)
                : slot->role != SCALAR && !read_tensor(slot, call->values[i], call, &key))
            return 0;
    }
    call->key_length = (int)(key - call->key);
    return 1;
}

static inline int has_key(const KnownRoute *known, const Call *call) {
    return known->key_length == call->key_length &&
           !memcmp(known->key, call->key, call->key_length * sizeof *call->key);
}

/* A borrowed route, None, or NULL if Python has not been asked yet. */
static inline PyObject *find_route(Dispatcher *self, const Call *call) {
    if (self->route_count && has_key(&self->routes[self->last_route], call))
        return self->routes[self->last_route].route;
    for (int i = 0; i < self->route_count; i++)
        if (has_key(&self->routes[i], call))
            return self->routes[self->last_route = i].route;
    return NULL;
}

/* Whether neither autograd nor a tracer needs to see the call. */
static inline int is_unobserved(const Call *call) {
    KM_FOR_EACH_BIT(i, call->torch_arguments)
        if (may_be_differentiated(call->arrays[i].torch_tensor))
            return 0;
    return !call->torch_arguments || !is_traced();
}

static inline int lie_within_their_storage(const Call *call, const km_call *decided) {
    KM_FOR_EACH_BIT(i, call->torch_arguments)
        if (call->arguments[i].address + decided->arrays[i].high > call->arrays[i].storage_end)
            return 0;
    return 1;
}

static inline PyObject *gather_outputs(const Dispatcher *self, const Call *call,
                                       const Allocations *allocated) {
    PyObject *tuple = self->output_count > 1 ? PyTuple_New(self->output_count) : NULL;
    if (self->output_count > 1 && !tuple)
        return NULL;
    for (int k = 0, next = 0; k < self->output_count; k++) {
        PyObject *output = call->values[self->positional_count + k];
        output = output && output != Py_None ? output : allocated->objects[next++];
        if (!tuple)
            return Py_NewRef(output);
        PyTuple_SetItem(tuple, k, Py_NewRef(output));
    }
    return tuple ? tuple : Py_NewRef(Py_None);
}

static PyObject *raise_status(const Route *route, const km_call *decided, int status) {
    PyObject *error =
        PyObject_CallMethod(route->loader, "error", "ii", decided->variant_number, status);
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return NULL;
}

/* Returns whether it launched. Only then is `*result` set. */
static inline int serve(Dispatcher *self, Route *route, km_call *state, Call *call,
                        PyObject **result) {
    const Gpu *gpu = route->engine.gpu ? &route->gpu : NULL;
    enum context context = PRIMARY_CONTEXT;
    void *stream = NULL;
    km_read_arguments(state, call->arguments); /* before other threads can reshape the arrays */
    if (gpu && ((context = current_context(gpu)) == APPLICATION_CONTEXT ||
                !find_stream(gpu, &stream) || is_capturing(gpu, stream)))
        return 0;
    if (km_decide_as_read(state) != KM_DECIDED || !lie_within_their_storage(call, state) ||
        (gpu && may_lack_room(gpu, state, stream)))
        return 0;
    Allocations allocated;
    int is_ready = allocate(route, state, &allocated);
    if (is_ready) {
        KM_FOR_EACH_BIT(i, call->torch_arguments & state->written)
            increment_version(call->arrays[i].torch_tensor);
        int status = gpu ? run_on_gpu(gpu, state, stream, context != PRIMARY_CONTEXT)
                         : run_on_cpu(route, state);
        *result =
            status ? raise_status(route, state, status) : gather_outputs(self, call, &allocated);
    }
    release(&allocated);
    return is_ready;
}

/* Asks Python for the call's route. `make` takes a mask of the transposed arguments. */
static __attribute__((noinline)) int add_route(Dispatcher *self, const Call *call, PyObject *make) {
    PyObject *route =
        PyObject_CallFunction(make, "K", (unsigned long long)call->transposed_arguments);
    if (!route || (route != Py_None && Py_TYPE(route) != route_type) || find_route(self, call)) {
        Py_XDECREF(route);
        return route != NULL;
    }
    size_t bytes = call->key_length * sizeof *call->key;
    uint64_t *key = PyMem_Malloc(bytes);
    KnownRoute *routes =
        key ? PyMem_Realloc(self->routes, (self->route_count + 1) * sizeof *routes) : NULL;
    if (!routes) {
        PyMem_Free(key);
        Py_DECREF(route);
        return 0;
    }
    self->routes = routes;
    routes[self->route_count++] =
        (KnownRoute){memcpy(key, call->key, bytes), call->key_length, route};
    return 1;
}

/* Returns whether it launched. With `make`, it only adds the call's route if that is missing. */
static inline int dispatch(Dispatcher *self, PyObject *const *given, Py_ssize_t by_position,
                           PyObject *keywords, PyObject *make, PyObject **result) {
    Call call;
    if (!self->description || !match_arguments(self, given, by_position, keywords, &call) ||
        !read_arguments(self, &call) || !is_unobserved(&call))
        return 0;
    PyObject *found = find_route(self, &call);
    if (make)
        return found || add_route(self, &call, make);
    if (!found)
        return 0;
    Route *route = (Route *)found;
    km_call *state = found == Py_None ? NULL : take_state(route);
    int has_launched = state && serve(self, route, state, &call, result);
    if (state)
        return_state(route, state);
    self->has_declined = !has_launched;
    return has_launched;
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
    Py_ssize_t by_position = (Py_ssize_t)(flags & ~VECTORCALL_OFFSET_FLAG);
    PyObject *result = NULL;
    if (dispatch((Dispatcher *)object, given, by_position, keywords, NULL, &result))
        return result;
    PyObject *method = is_interrupted() ? NULL : PyObject_GetAttrString(object, "_call");
    if (method)
        result = PyObject_Vectorcall(method, given, (size_t)by_position, keywords);
    Py_XDECREF(method);
    return result;
}

static PyObject *new_dispatcher(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    Dispatcher *self = (Dispatcher *)((allocfunc)PyType_GetSlot(type, Py_tp_alloc))(type, 0);
    if (self)
        self->vectorcall = call_kernel;
    return (PyObject *)self;
}

static void free_dispatcher(PyObject *object) {
    Dispatcher *self = (Dispatcher *)object;
    PyTypeObject *type = Py_TYPE(object);
    for (int i = 0; i < self->route_count; i++) {
        PyMem_Free(self->routes[i].key);
        Py_DECREF(self->routes[i].route);
    }
    PyMem_Free(self->routes);
    Py_XDECREF(self->description);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
    Py_DECREF((PyObject *)type);
}

static PyTypeObject *dispatcher_type;

static Dispatcher *as_dispatcher(PyObject *object) {
    if (object && PyObject_TypeCheck(object, dispatcher_type))
        return (Dispatcher *)object;
    return (Dispatcher *)PyErr_Format(PyExc_TypeError, "the first argument must be a kernel");
}

/* configure(kernel, a tuple of the fields of each Slot, how many go by position) */
static PyObject *configure(PyObject *module, PyObject *fields) {
    Dispatcher *self;
    PyObject *description;
    int positional_count;
    if (!PyArg_ParseTuple(fields, "O!O!i", dispatcher_type, &self, &PyTuple_Type, &description,
                          &positional_count))
        return NULL;
    if (self->description || PyTuple_Size(description) > MAX_SLOTS)
        Py_RETURN_NONE;
    self->count = (int)PyTuple_Size(description);
    self->positional_count = positional_count;
    self->output_count = 0;
    for (int i = 0; i < self->count; i++) {
        Slot *slot = &self->slots[i];
        if (!PyArg_ParseTuple(PyTuple_GetItem(description, i), "UOCii", &slot->name,
                              &slot->fallback, &slot->role, &slot->transposition, &slot->argument))
            return NULL;
        self->output_count += slot->role == OUTPUT;
        self->scalar_slots |= (uint64_t)(slot->role == SCALAR) << i;
    }
    self->description = Py_NewRef(description);
    Py_RETURN_NONE;
}

/* has_declined(kernel): whether its latest call had a route and still came to Python. */
static PyObject *has_declined(PyObject *module, PyObject *kernel) {
    Dispatcher *self = as_dispatcher(kernel);
    if (!self)
        return NULL;
    int answer = self->has_declined;
    self->has_declined = 0;
    return PyBool_FromLong(answer);
}

/* try_call(kernel, make, *args, **kwargs): the call's result, or NotImplemented. If the call has no
   route yet, it gets one from `make`. */
static PyObject *try_call(PyObject *module, PyObject *const *given, Py_ssize_t count,
                          PyObject *keywords) {
    Dispatcher *self = as_dispatcher(count >= 2 ? given[0] : NULL);
    PyObject *result = NULL;
    if (!self)
        return NULL;
    if (dispatch(self, given + 2, count - 2, keywords, given[1], &result) &&
        dispatch(self, given + 2, count - 2, keywords, NULL, &result))
        return result;
    self->has_declined = 0;
    if (is_interrupted())
        return NULL;
    Py_RETURN_NOTIMPLEMENTED;
}
