/* What a native call has to know of torch beyond a tensor's address and shape. A call that
   autograd or a tracer must see is left to Python. arrays/torch_layout.py finds these fields. */

static struct {
    Py_ssize_t implementation; /* where a Python tensor points to its TensorImpl */
    Py_ssize_t keys, storage;  /* in a TensorImpl: its dispatch keys, and its StorageImpl */
    Py_ssize_t data, bytes;    /* in a StorageImpl */
    Py_ssize_t counter;        /* in a TensorImpl: its version counter, or NULL */
    Py_ssize_t version;        /* in that counter */
    Py_ssize_t autograd;       /* in a TensorImpl: its AutogradMeta, or NULL */
    _Bool (*requires_grad)(const void *implementation);
    _Bool (*is_grad_enabled)(void);
    /* dlsym, which would tie the extension to the glibc that built it if it were linked. */
    void *(*find_symbol)(void *library, const char *name);
    void *library;                   /* which has the thread-local variable... */
    char thread_keys_symbol[64];     /* ...of the dispatch keys that a thread has switched on */
    unsigned long long tracing_keys; /* those among them that a tracer or a dispatch mode sets */
    PyObject *forward_ad, *level_name, *no_level; /* that module's globals, a key in them, and -1 */
} torch;

static int to_pointer(PyObject *number, void *destination) {
    void *pointer = PyLong_AsVoidPtr(number);
    memcpy(destination, &pointer, sizeof pointer);
    return !PyErr_Occurred();
}

static int set_torch(PyObject *description) {
    PyObject *globals;
    const char *symbol;
    if (torch.forward_ad)
        return 1;
    if (!PyArg_ParseTuple(description, "(nnnnnnnn)(O&O&O&)(O&sK)O!", &torch.implementation,
                          &torch.keys, &torch.storage, &torch.data, &torch.bytes, &torch.counter,
                          &torch.version, &torch.autograd, to_pointer, &torch.requires_grad,
                          to_pointer, &torch.is_grad_enabled, to_pointer, &torch.find_symbol,
                          to_pointer, &torch.library, &symbol, &torch.tracing_keys,
                          &PyDict_Type, &globals) ||
        !(torch.level_name = PyUnicode_InternFromString("_current_level")) ||
        !(torch.no_level = PyLong_FromLong(-1)))
        return 0;
    PyOS_snprintf(torch.thread_keys_symbol, sizeof torch.thread_keys_symbol, "%s", symbol);
    torch.forward_ad = Py_NewRef(globals);
    return 1;
}

static inline uint64_t word_at(const void *structure, Py_ssize_t offset) {
    uint64_t word;
    memcpy(&word, (const char *)structure + offset, sizeof word);
    return word;
}

static inline void *pointer_at(const void *structure, Py_ssize_t offset) {
    return (void *)(uintptr_t)word_at(structure, offset);
}

/* Finds the address past the end of the tensor's storage. A view keeps its offset when its storage
   is freed or shrunk, so its own address does not show that. Returns 0 for a tensor that only
   pretends to have memory, such as a wrapper of others. */
static inline int find_storage_end(const void *tensor, uint64_t *end) {
    const void *storage = pointer_at(tensor, torch.storage);
    if (!storage)
        return 0;
    uint64_t data = word_at(storage, torch.data), bytes = word_at(storage, torch.bytes);
    *end = data + bytes;
    return data || !bytes;
}

/* As torch's in-place operations do, so that autograd notices a saved tensor being overwritten. */
static inline void increment_version(const void *tensor) {
    char *counter = pointer_at(tensor, torch.counter);
    if (counter)
        ++*(volatile uint32_t *)(counter + torch.version); /* it changes even if threads race */
}

/* Whether a tracer or a dispatch mode may be watching this thread. */
static inline int is_traced(void) {
    static _Thread_local const uint64_t *keys;
    if (!keys)
        keys = torch.find_symbol(torch.library, torch.thread_keys_symbol);
    return !keys || *keys & torch.tracing_keys;
}

/* Whether the tensor may have a tangent, or requires a gradient that is being recorded. */
static inline int may_be_differentiated(const void *tensor) {
    return pointer_at(tensor, torch.autograd) &&
           ((torch.requires_grad(tensor) && torch.is_grad_enabled()) ||
            PyDict_GetItemWithError(torch.forward_ad, torch.level_name) != torch.no_level);
}
