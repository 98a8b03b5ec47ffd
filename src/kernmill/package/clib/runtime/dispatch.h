/* Serves a call through the engine. C passes sizes and no shapes, so the program reads the sizes
   from registers, and the arrays get the shapes that it computes. */

static inline km_number km_real(double real) { return (km_number){KM_REAL, km_float(real).bits}; }

static inline int32_t km_position(const char *text, km_texts choices) {
    for (int32_t i = 0; text && choices[i]; i++)
        if (!strcmp(text, choices[i]))
            return i;
    return -1;
}

static inline km_status km_decide_from_sizes(const km_kernel *kernel, km_call *call) {
    km_begin_decision(call);
    for (int i = 0; i < kernel->size_count; i++)
        if (km_read(call, kernel->first_size + i) < 0)
            return KM_WRONG_SHAPE;
    if (km_run_stage(call, &call->program->sizes) != KM_PASSES)
        return KM_WRONG_SHAPE;
    KM_FOR_EACH_TENSOR(call, i)
        km_whole_shape(call, i, 1, call->arrays[i].shape);
    return km_decide_for_sizes(call);
}

/* Allocates the workspaces, and launches. */
static inline int km_run(const km_site *site, km_call *call) {
    uint64_t addresses[KM_MAX_WORKSPACES];
    int status = KM_STATUS_OK, held = 0, first = call->argument_count;
    km_buffer buffer;
    while (!status && first + held < km_buffer_count(call)) {
        km_find_buffer(call, first + held, &buffer);
        if (!(status = site->device->allocate(&addresses[held], &buffer, site->stream))) {
            km_place(call, first + held, addresses[held]);
            held++;
        }
    }
    int result = status ? 0 : km_launch(call, site->stream);
    if (result)
        status = site->device->explain_launch(call, result);
    while (held)
        site->device->release(addresses[--held], site->stream);
    return status;
}

/* Sets the options of the strided tensors that lie transposed, and says whether one changed. */
static bool km_find_layouts(const km_call *call, int32_t *options) {
    bool has_changed = false;
    KM_FOR_EACH_TENSOR(call, i) {
        const km_array *array = &call->arrays[i];
        km_register option = call->declarations[i].is_transposed;
        if (option < 0 || !array->has_strides)
            continue;
        int last = array->rank - 1;
        bool lies_transposed = array->shape[last] != 1 && array->strides[last] != 1 &&
                               (array->shape[last - 1] == 1 || array->strides[last - 1] == 1);
        has_changed |= options[option] != lies_transposed;
        options[option] = lies_transposed;
    }
    return has_changed;
}

enum { KM_IN_OTHER_LAYOUT = -1 };

static inline int km_serve_with(const km_kept_route *route, const km_site *site, km_call *call,
                                km_argument *arguments, const int64_t *sizes, int32_t *options) {
    const km_kernel *kernel = route->kernel;
    uint64_t unusable = 0; /* pointers that are right only for an empty tensor */
    for (int i = 0; i < kernel->size_count; i++) {
        call->is_decided &= km_read(call, kernel->first_size + i) == sizes[i];
        call->registers[kernel->first_size + i].integer = sizes[i];
    }
    KM_FOR_EACH_TENSOR(call, i) {
        arguments[i].shape = call->arrays[i].shape;
        uint64_t address = arguments[i].address;
        if (!address || address & (call->declarations[i].item_bytes - 1)) {
            unusable |= UINT64_C(1) << i;
            arguments[i].number.bits |= address; /* a tensor has no number, so it keeps this */
            arguments[i].address = 0;
        }
    }
    km_read_arguments(call, arguments);
    km_status status = call->reading;
    if (status != KM_DECIDED)
        return km_explain(route, call, arguments, status);
    if (!call->is_decided) {
        km_thread.status = KM_STATUS_OK;
        call->is_decided = (status = km_decide_from_sizes(kernel, call)) == KM_DECIDED;
    }
    if (status == KM_NEEDS_COPY && km_find_layouts(call, options))
        return KM_IN_OTHER_LAYOUT;
    KM_FOR_EACH_BIT(i, unusable & call->passed)
        return KM_REFUSE("%s is %s", kernel->arguments[i],
                         arguments[i].number.bits ? "not aligned to its elements" : "NULL");
    if (status != KM_DECIDED || (status = km_decide_as_read(call)) != KM_DECIDED)
        return km_explain(route, call, arguments, status);
    if (!call->variant)
        return KM_STATUS_OK;
    km_thread.variant = kernel->variants[call->variant_number].id;
    return km_run(site, call);
}

/* NULL if there is no memory. */
static __attribute__((noinline)) km_call *km_new_call(km_route *route) {
    km_call *call = calloc(1, km_call_bytes(route));
    for (int size = 0; call && size < KM_MAX_LEADING_SIZES; size++)
        call->leading[size].rank = -1; /* C has no tensors of any rank */
    return call ? km_start(route, call) : NULL;
}

/* `options` are positions among each option's values, or -1 for a value that is not among them. */
static int km_serve(km_kernel *kernel, int (*find_site)(const km_kernel *, km_site *), void *stream,
                    km_argument *arguments, const int64_t *sizes, int32_t *options) {
    static _Atomic unsigned threads;
    km_site site = {.stream = stream};
    km_thread.variant = NULL;
    if (!km_thread.number)
        km_thread.number = ++threads;
    unsigned own = km_thread.number % KM_KEPT_CALLS;
    for (int i = 0; i < kernel->program->option_count; i++)
        if (options[i] < 0)
            return KM_REFUSE("%s", kernel->options[i]);
    int status = find_site(kernel, &site);
    if (status)
        return status;
    do {
        km_kept_route *route = km_find_route(kernel, &site, options);
        bool is_kept =
            route && !atomic_exchange_explicit(&route->kept[own].is_taken, 1, memory_order_acquire);
        km_call *call = is_kept ? route->kept[own].call : NULL;
        call = call || !route ? call : km_new_call(&route->engine);
        status = call ? km_serve_with(route, &site, call, arguments, sizes, options)
                      : km_error(KM_STATUS_NO_MEMORY, "%s: there is no memory", kernel->name);
        if (is_kept) {
            route->kept[own].call = call;
            atomic_store_explicit(&route->kept[own].is_taken, 0, memory_order_release);
        } else {
            free(call);
        }
    } while (status == KM_IN_OTHER_LAYOUT);
    return status;
}
