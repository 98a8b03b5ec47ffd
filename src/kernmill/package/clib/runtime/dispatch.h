/* Chooses a variant as kernmill's Python runtime does, and runs it. */

typedef struct {
    const char *name;
    const void *address;
    km_int bytes;
    int itemsize;
    bool is_written;
    uint64_t in_place; /* a bit for each tensor whose memory it may reuse */
} km_tensor;

static int km_check_tensors(const char *kernel, int count, const km_tensor *tensors) {
    for (const km_tensor *a = tensors; a < tensors + count; a++) {
        uintptr_t start = (uintptr_t)a->address;
        if (a->bytes && (!start || start % (unsigned)a->itemsize))
            return km_error(KM_BAD_ARGUMENT, "%s: %s is %s", kernel, a->name,
                            start ? "not aligned to its elements" : "NULL");
        for (const km_tensor *b = tensors; a->is_written && a->bytes && b < tensors + count; b++) {
            uintptr_t other = (uintptr_t)b->address;
            bool may = a->in_place >> (b - tensors) & 1 && start == other && a->bytes == b->bytes;
            if (a != b && b->bytes && !may && start < other + b->bytes && other < start + a->bytes)
                return km_error(KM_BAD_ARGUMENT, "%s: %s is written, but overlaps %s", kernel,
                                a->name, b->name);
        }
    }
    return KM_OK;
}

static const char *km_next_word(const char *text, size_t *length) {
    while (*text && !isalnum((unsigned char)*text) && *text != '_')
        text++;
    for (*length = 0; isalnum((unsigned char)text[*length]) || text[*length] == '_';)
        ++*length;
    return text;
}

/* The first occurrence of the word in the text, or NULL. */
static const char *km_find_word(const char *text, const char *word, size_t length) {
    for (size_t own; *(text = km_next_word(text, &own)); text += own)
        if (own == length && !strncasecmp(text, word, length))
            return text;
    return NULL;
}

/* How many different words of the text are also in the other. */
static int km_shared_words(const char *text, const char *other) {
    int count = 0;
    size_t length;
    for (const char *word = text; *(word = km_next_word(word, &length)); word += length)
        count += km_find_word(text, word, length) == word && km_find_word(other, word, length);
    return count;
}

static double km_nearness(const km_table *table, const km_device *device) {
    const char *theirs = table->model, *ours = device->model;
    int shared = km_shared_words(theirs, ours);
    int all = km_shared_words(theirs, theirs) + km_shared_words(ours, ours) - shared;
    return 4 * !strcmp(table->architecture, device->architecture) + 2 * !strcmp(theirs, ours) +
           (all ? (double)shared / all : 0);
}

static km_route km_route_of(const km_variant *variant, const km_device *device) {
    km_route route = KM_AS_BINARY;
    for (const char *const *need = variant->needs; *need; need++) {
        km_route own = device->route(device, *need);
        if (own == KM_NOT || (own == KM_AS_PTX && !variant->has_ptx))
            return KM_NOT;
        route = own == KM_AS_PTX ? own : route;
    }
    return route;
}

static const km_device_fit *km_fit_of(km_kernel *kernel, const km_device *device) {
    km_device_fit *fit = kernel->fits[device->number], *none = NULL;
    size_t tables = (size_t)kernel->table_count, variants = (size_t)kernel->variant_count;
    if (fit ||
        !(fit = malloc(sizeof *fit + tables * sizeof(double) + variants * sizeof(km_route))))
        return fit;
    fit->nearness = (double *)(fit + 1);
    fit->routes = (km_route *)(fit->nearness + tables);
    for (size_t each = 0; each < tables; each++)
        fit->nearness[each] = km_nearness(&kernel->tables[each], device);
    for (size_t each = 0; each < variants; each++)
        fit->routes[each] = km_route_of(&kernel->variants[each], device);
    if (atomic_compare_exchange_strong(&kernel->fits[device->number], &none, fit))
        return fit;
    free(fit);
    return none; /* now the one that another thread made */
}

typedef struct {
    km_kernel *kernel;
    const km_device *device;
    const km_device_fit *fit;
    void *call, *stream;
    uint64_t zeros;
    km_plan *plan;
    int status; /* of the search */
    size_t used;
    char reasons[800];
} km_search;

static bool km_serves(const km_search *search, int variant) {
    int choice = search->kernel->variants[variant].choice;
    return search->fit->routes[variant] && search->kernel->has_choice(search->call, choice);
}

/* The leaf of the nearest table that has timed the best target. NULL if no variant serves. */
static const int *km_leaf(const km_search *search) {
    static const int untuned[] = {-1};
    const km_kernel *kernel = search->kernel;
    int first = -1, best = -1, nearest = -1;
    for (int each = 0; each < kernel->variant_count && best < 0; each++)
        if (km_serves(search, each)) {
            first = first < 0 ? each : first;
            best = search->fit->routes[each] == KM_AS_BINARY ? each : best;
        }
    if (first < 0)
        return NULL;
    const char *target = kernel->variants[best < 0 ? first : best].target;
    const double *nearness = search->fit->nearness;
    for (int each = 0; each < kernel->table_count; each++)
        if (kernel->tables[each].choice == kernel->variants[first].choice)
            for (const char *const *timed = kernel->tables[each].targets; *timed; timed++)
                if ((nearest < 0 || nearness[each] > nearness[nearest]) && !strcmp(*timed, target))
                    nearest = each;
    return nearest < 0 ? untuned : kernel->leaf(search->call, nearest);
}

/* Tries one variant. Returns true if it was chosen, or if an error ends the search. */
static bool km_try(km_search *search, int number, bool as_ptx, bool wants_reasons) {
    const km_variant *variant = &search->kernel->variants[number];
    km_plan *plan = search->plan;
    plan->count = plan->scratch_count = 0;
    const char *reason = search->zeros & ~variant->zeros
                                ? "a size is 0, and the config's `shapes` list no such case"
                                : search->kernel->plan(search->call, number, plan);
    for (km_launch *each = plan->launches; !reason && each < plan->launches + plan->count;
         each++) {
        each->function = as_ptx ? each->at.ptx : each->at.binary;
        /* The build has not seen the machine code that a driver makes from PTX. */
        each->at.starts_early &= !as_ptx;
        each->stream = search->stream;
        int status =
            km_blocks(each) ? search->device->load(search->device, each, variant->needs) : KM_OK;
        if (status == KM_NO_VARIANT)
            reason = km_message;
        else if (status)
            return search->status = status, true;
    }
    if (!reason)
        return km_last_variant = variant->id, search->status = KM_OK, true;
    if (wants_reasons && search->used < sizeof search->reasons)
        search->used += (size_t)snprintf(search->reasons + search->used,
                                         sizeof search->reasons - search->used, "\n  %s: %s",
                                         variant->id, reason);
    return false;
}

static bool km_is_in(const int *leaf, int variant) {
    while (*leaf >= 0 && *leaf != variant)
        leaf++;
    return *leaf >= 0;
}

/* Variants that the call suits come first, then binaries before PTX, then those of the leaf. */
static bool km_try_all(km_search *search, const int *leaf, bool wants_reasons) {
    const km_kernel *kernel = search->kernel;
    int listed = 0;
    while (leaf[listed] >= 0)
        listed++;
    for (int round = 0; round < 4; round++)
        for (int place = 0; place < listed + kernel->variant_count; place++) {
            int each = place < listed ? leaf[place] : place - listed;
            bool as_ptx = round % 2, is_suited = round < 2;
            bool has_form = as_ptx ? kernel->variants[each].has_ptx
                                   : search->fit->routes[each] == KM_AS_BINARY;
            if (has_form && km_serves(search, each) && (place < listed || !km_is_in(leaf, each)) &&
                kernel->suits(search->call, each) == is_suited &&
                km_try(search, each, as_ptx, wants_reasons))
                return true;
        }
    return false;
}

static int km_run(const km_device *device, km_plan *plan, void *stream) {
    uint64_t addresses[KM_MAX_SCRATCH];
    int status = KM_OK, held = 0;
    while (held < plan->scratch_count && !status) {
        size_t bytes = plan->scratch[held].bytes;
        bool is_zeroed = bytes && plan->scratch[held].is_zeroed;
        status = device->allocate(&addresses[held], bytes ? bytes : 1, is_zeroed, stream);
        held += !status;
    }
    for (km_launch *each = plan->launches; each < plan->launches + plan->count && !status; each++) {
        for (int position = 0; position < each->count; position++)
            if (each->scratch[position] >= 0)
                each->values[position] = addresses[each->scratch[position]];
        status = km_blocks(each) ? device->launch(each, stream) : KM_OK;
    }
    while (held)
        device->release(addresses[--held], stream);
    return status;
}

static int km_dispatch(km_kernel *kernel, const km_device *device, void *call, uint64_t zeros,
                       void *stream) {
    km_plan plan;
    km_search search;
    search.kernel = kernel, search.device = device, search.call = call, search.zeros = zeros;
    search.plan = &plan, search.stream = stream, search.used = 0, search.reasons[0] = 0;
    if (!(search.fit = km_fit_of(kernel, device)))
        return km_error(KM_NO_MEMORY, "%s: there is no memory", kernel->name);
    const int *leaf = km_leaf(&search);
    if (!leaf)
        return km_error(KM_NO_VARIANT, "%s: no variant was built for these options and for %s (%s)",
                        kernel->name, device->model, device->architecture);
    if (!km_try_all(&search, leaf, false) && !km_try_all(&search, leaf, true))
        return km_error(KM_NO_VARIANT, "%s: no variant takes this call:%s", kernel->name,
                        search.reasons);
    return search.status ? search.status : km_run(device, &plan, stream);
}
