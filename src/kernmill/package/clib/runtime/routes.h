/* Chooses the variants and the tuned table that fit a device, as catalog.py and tables.py do. */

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

static double km_nearness(const km_table_facts *table, const km_device *device) {
    const char *theirs = table->model, *ours = device->model;
    int shared = km_shared_words(theirs, ours);
    int all = km_shared_words(theirs, theirs) + km_shared_words(ours, ours) - shared;
    return 4 * !strcmp(table->architecture, device->architecture) + 2 * !strcmp(theirs, ours) +
           (all ? (double)shared / all : 0);
}

static km_form km_form_of(const km_variant_facts *variant, const km_device *device) {
    km_form form = KM_AS_BINARY;
    for (km_texts need = variant->needs; *need; need++) {
        km_form own = device->form(device, *need);
        if (own == KM_NOT || (own == KM_AS_PTX && !variant->symbols[1]))
            return KM_NOT;
        form = own == KM_AS_PTX ? own : form;
    }
    return form;
}

static bool km_fits_options(const km_route *route, const int32_t *fixed) {
    for (int i = 0; i < route->program->option_count; i++)
        if (fixed[i] >= 0 && fixed[i] != route->options[i])
            return false;
    return true;
}

/* The nearest table that has these compiled-in options and has timed the target, or -1. */
static int km_nearest_table(const km_kernel *kernel, const km_device *device,
                            const int32_t *options, const char *target) {
    const km_table_facts *tables = kernel->tables;
    int nearest = -1;
    for (int i = 0; i < KM_COUNT(kernel->program, kernel->program->trees); i++) {
        if (memcmp(tables[i].options, options, kernel->program->option_count * sizeof *options))
            continue;
        for (km_texts timed = tables[i].targets; *timed; timed++)
            if (!strcmp(*timed, target) &&
                (nearest < 0 ||
                 km_nearness(&tables[i], device) > km_nearness(&tables[nearest], device)))
                nearest = i;
    }
    return nearest;
}

/* The engine's callback. It sets the thread's message if it fails or refuses. */
static int km_load(km_route *engine, int variant, km_function *function) {
    const km_kept_route *route = (const km_kept_route *)engine;
    const km_variant_facts *facts = &route->kernel->variants[variant];
    km_symbol *symbol = facts->symbols[function->is_ptx][function->launch];
    pthread_mutex_lock(&km_loading);
    int status = route->site.device->load(route, variant, symbol, function);
    pthread_mutex_unlock(&km_loading);
    return status == KM_STATUS_OK || status == KM_STATUS_NO_VARIANT;
}

/* NULL if there is no memory. */
static __attribute__((noinline)) km_kept_route *
km_make_route(const km_kernel *kernel, const km_site *site, const int32_t *options) {
    const km_program *program = kernel->program;
    int count = KM_COUNT(program, program->variants), first = -1;
    km_kept_route *route =
        calloc(1, sizeof *route + (program->option_count + 2 * count) * sizeof(int32_t));
    if (!route)
        return NULL;
    int32_t *binaries = route->numbers + program->option_count, *ptx = binaries + count;
    km_route *engine = &route->engine;
    memcpy(route->numbers, options, program->option_count * sizeof *options);
    route->kernel = kernel;
    route->site = *site;
    route->site.stream = NULL;
    *engine = (km_route){.program = program, .options = route->numbers, .tree = -1,
                         .candidates = {binaries, ptx}, .gpu = site->device->gpu, .load = km_load};
    for (int i = 0; i < count; i++) {
        const km_variant_facts *variant = &kernel->variants[i];
        km_form form =
            km_fits_options(engine, variant->options) ? km_form_of(variant, site->device) : KM_NOT;
        if (form == KM_AS_BINARY)
            binaries[engine->candidate_counts[0]++] = i;
        if (form != KM_NOT && variant->symbols[1])
            ptx[engine->candidate_counts[1]++] = i;
        if (form != KM_NOT && first < 0)
            first = i;
    }
    if (first >= 0) {
        int best = engine->candidate_counts[0] ? binaries[0] : first;
        engine->tree = km_nearest_table(kernel, site->device, kernel->variants[first].options,
                                        kernel->variants[best].target);
    }
    if (km_open_route(engine))
        return route;
    free(route);
    return NULL;
}

/* NULL if there is no memory. Two threads may add the same route, which does no harm. */
static inline km_kept_route *km_find_route(km_kernel *kernel, const km_site *site,
                                           const int32_t *options) {
    int count = kernel->program->option_count;
    size_t hash = (size_t)site->device->number + site->context_number;
    for (int i = 0; i < count; i++)
        hash = hash * 3 + (size_t)options[i];
    km_kept_route *_Atomic *head = &kernel->routes[hash % KM_ROUTE_LISTS], *route;
    for (route = *head; route; route = route->next) {
        int same = 0;
        while (same < count && route->numbers[same] == options[same])
            same++;
        if (same == count && route->site.device == site->device &&
            route->site.context_number == site->context_number)
            return route;
    }
    route = km_make_route(kernel, site, options);
    while (route && !atomic_compare_exchange_weak(head, &route->next, route))
        continue;
    return route;
}
