/* Finds the function for a launch. Each is loaded at its first use, and kept with its route. */

/* Completes a route whose other fields are set. Returns 0 if there is no memory. */
static inline int km_open_route(km_route *route) {
    size_t count = KM_COUNT(route->program, route->program->variants);
    if (!(route->functions = calloc(count + 1, sizeof(km_function *) + 1)))
        return 0;
    route->forms = (uint8_t *)(route->functions + count);
    for (int form = 0; form < 2; form++)
        for (int i = 0; i < route->candidate_counts[form]; i++)
            route->forms[route->candidates[form][i]] |= 1 << form;
    return 1;
}

static inline void km_close_route(km_route *route) {
    for (int i = 0; route->functions && i < KM_COUNT(route->program, route->program->variants); i++)
        for (km_function *each = route->functions[i], *next; each; each = next) {
            next = each->next;
            free(each);
        }
    free(route->functions);
    route->functions = NULL;
}

static inline int64_t km_volume(const int64_t *lengths) {
    km_wide volume = (km_wide)lengths[0] * lengths[1] * lengths[2];
    return volume > INT64_MAX ? INT64_MAX : (int64_t)volume;
}

/* Whether what `load` said for one geometry holds for another. Only a cluster or a cooperative
   launch depends on the room that its blocks take. */
static inline int km_holds_for(const km_function *function, const int64_t *geometry,
                               int is_cooperative) {
    const int64_t *own = function->geometry;
    if (memcmp(own + KM_CLUSTER, geometry + KM_CLUSTER, 3 * sizeof *own))
        return 0;
    if (!is_cooperative && km_volume(own + KM_CLUSTER) == 1)
        return !function->address || geometry[KM_SHARED] <= own[KM_SHARED];
    return km_volume(own + KM_BLOCK) == km_volume(geometry + KM_BLOCK) &&
           own[KM_SHARED] == geometry[KM_SHARED];
}

/* NULL if loading failed. Two threads may add the same function, which does no harm. */
static const km_function *km_find_function(km_route *route, int variant, int launch, int is_ptx,
                                           const int64_t *geometry, int is_cooperative) {
    km_function **head = &route->functions[variant];
    for (km_function *each = __atomic_load_n(head, __ATOMIC_ACQUIRE); each; each = each->next)
        if (each->launch == launch && each->is_ptx == is_ptx &&
            (!route->gpu || km_holds_for(each, geometry, is_cooperative)))
            return each;
    km_function *added = calloc(1, sizeof *added);
    if (!added)
        return NULL;
    memcpy(added->geometry, geometry, sizeof added->geometry);
    added->launch = launch;
    added->is_ptx = is_ptx;
    if (!route->load(route, variant, added)) {
        free(added);
        return NULL;
    }
    while (!__atomic_compare_exchange_n(head, &added->next, added, 1, __ATOMIC_RELEASE,
                                        __ATOMIC_RELAXED))
        continue;
    return added;
}

static inline int km_is_within_limits(const km_gpu *gpu, const int64_t *geometry) {
    for (int axis = 0; axis < 3; axis++)
        if (geometry[KM_GRID + axis] > gpu->most_blocks[axis] ||
            (km_wide)geometry[KM_GRID + axis] * geometry[KM_BLOCK + axis] > gpu->most_threads)
            return 0;
    return geometry[KM_SHARED] <= gpu->most_shared_bytes;
}

/* Finds the functions of a variant whose plan has passed. KM_NO_VARIANT if the device refuses. */
static km_status km_load_variant(km_call *call, int number, int is_ptx) {
    const km_program *program = call->program;
    const km_variant *variant = &KM_ITEMS(km_variant, program, program->variants)[number];
    const km_gpu *gpu = call->route->gpu;
    for (int i = 0; i < KM_COUNT(program, variant->workspaces); i++)
        if (km_read(call, KM_ITEMS(km_workspace, program, variant->workspaces)[i].bytes) >=
            KM_MAX_BYTES)
            return KM_UNDECIDED;
    call->largest_cluster = 1;
    for (int i = 0; i < KM_COUNT(program, variant->launches); i++) {
        const km_launch_entry *launch = &KM_ITEMS(km_launch_entry, program, variant->launches)[i];
        int64_t geometry[KM_GEOMETRY];
        for (int k = 0; k < KM_GEOMETRY; k++)
            geometry[k] = km_read(call, launch->geometry[k]);
        call->functions[i] = NULL;
        if (!geometry[KM_GRID] || !geometry[KM_GRID + 1] || !geometry[KM_GRID + 2])
            continue;
        if (gpu) {
            if (call->registers[launch->geometry[KM_SHARED]].tag != KM_INTEGER)
                return KM_UNDECIDED;
            if (!km_is_within_limits(gpu, geometry))
                return KM_NO_VARIANT;
            for (int k = 0; k < KM_GEOMETRY; k++)
                if ((uint64_t)geometry[k] > UINT32_MAX || (k >= KM_CLUSTER && !geometry[k]))
                    return KM_UNDECIDED;
            if (!gpu->launch_ex &&
                (km_volume(geometry + KM_CLUSTER) > 1 || launch->is_cooperative ||
                 launch->starts_early || KM_COUNT(program, launch->descriptors)))
                return KM_UNDECIDED; /* HIP has none of these */
            if (km_volume(geometry + KM_CLUSTER) > call->largest_cluster)
                call->largest_cluster = km_volume(geometry + KM_CLUSTER);
        }
        const km_function *function =
            km_find_function(call->route, number, i, is_ptx, geometry, launch->is_cooperative);
        if (!function)
            return KM_LOAD_FAILED;
        if (!function->address ||
            (gpu && launch->is_cooperative && km_volume(geometry) > function->resident_blocks))
            return KM_NO_VARIANT;
        call->functions[i] = function;
    }
    call->variant = variant;
    call->variant_number = number;
    call->is_ptx = is_ptx;
    return KM_DECIDED;
}
