/* Chooses the variant for a call, in the order in which dispatch.py tries them. */

#define KM_MAX_CLEARS 256 /* calls to the driver that clear one strided output */

static inline int km_is_listed(const int32_t *items, int count, int item) {
    while (count && items[count - 1] != item)
        count--;
    return count != 0;
}

/* Returns KM_NO_VARIANT if the search has to go on. */
static km_status km_try_variant(km_call *call, int number, int is_ptx, km_outcome suits) {
    const km_program *program = call->program;
    const km_variant *variant = &KM_ITEMS(km_variant, program, program->variants)[number];
    if (is_ptx && !variant->has_ptx)
        return KM_NO_VARIANT;
    km_outcome outcome = km_run_stage(call, &variant->suits);
    if (outcome != KM_CANNOT_TELL)
        outcome = outcome == suits ? km_run_stage(call, &variant->guards) : KM_FAILS;
    if (outcome == KM_PASSES)
        outcome = km_run_stage(call, &variant->plan);
    if (outcome != KM_PASSES)
        return outcome == KM_FAILS ? KM_NO_VARIANT : KM_UNDECIDED;
    return km_load_variant(call, number, is_ptx);
}

/* NULL if a size that the tree reads cannot be computed. */
static const km_branch *km_find_leaf(km_call *call, const km_tree *tree) {
    const km_branch *branches = KM_ITEMS(km_branch, call->program, tree->branches), *at = branches;
    if (km_run_stage(call, &tree->sizes) != KM_PASSES)
        return NULL;
    while (at->then >= 0) {
        km_value size = call->registers[at->size], bound = call->registers[at->bound];
        int is_below = size.tag | bound.tag ? km_apply(KM_LESS, size, bound).integer != 0
                                            : size.integer < bound.integer;
        at = &branches[is_below ? at->then : at->otherwise];
    }
    return at;
}

/* Suited variants come before the others, then binaries before PTX, then the leaf's before the
   untuned ones. */
static km_status km_choose(km_call *call) {
    const km_program *program = call->program;
    const km_route *route = call->route;
    const int32_t *tuned = NULL;
    int tuned_count = 0;
    km_status status = KM_NO_VARIANT;
    if (route->tree >= 0) {
        const km_branch *leaf =
            km_find_leaf(call, &KM_ITEMS(km_tree, program, program->trees)[route->tree]);
        if (!leaf)
            return KM_UNDECIDED;
        tuned = KM_ITEMS(int32_t, program, leaf->variants);
        tuned_count = KM_COUNT(program, leaf->variants);
    }
    for (int pass = 0; pass < 4 && status == KM_NO_VARIANT; pass++) {
        km_outcome suits = pass < 2 ? KM_PASSES : KM_FAILS;
        int is_ptx = pass % 2;
        for (int i = 0; i < tuned_count && status == KM_NO_VARIANT; i++)
            if (route->forms[tuned[i]] >> is_ptx & 1)
                status = km_try_variant(call, tuned[i], is_ptx, suits);
        for (int i = 0; i < route->candidate_counts[is_ptx] && status == KM_NO_VARIANT; i++)
            if (!km_is_listed(tuned, tuned_count, route->candidates[is_ptx][i]))
                status = km_try_variant(call, route->candidates[is_ptx][i], is_ptx, suits);
    }
    return status;
}

/* The bytes at the start of a strided array's axes that have no gap, and the axes that are left. */
static int64_t km_split_into_rows(const km_call *call, int i, km_sorted_axes *axes, int *first) {
    int64_t width = call->declarations[i].item_bytes;
    km_sort_axes(call, i, axes);
    for (*first = 0; *first < axes->count && axes->strides[*first] == width; ++*first)
        width *= axes->lengths[*first];
    return width;
}

static int km_can_clear(const km_call *call, int i) {
    km_sorted_axes axes;
    int first;
    int64_t clears = 1;
    km_split_into_rows(call, i, &axes, &first);
    if (!call->route->gpu || first == axes.count)
        return 1;
    for (int k = first + 1; k < axes.count; k++)
        clears *= axes.lengths[k];
    return call->route->gpu->set_rows && clears <= KM_MAX_CLEARS &&
           axes.strides[first] <= INT32_MAX;
}

static inline void km_begin_decision(km_call *call) {
    memset(call->has_run, 0, KM_COUNT(call->program, call->program->blocks));
    call->variant = NULL;
    call->largest_cluster = 1;
    call->missing = call->zeroed = call->passed = call->written = call->shape_hash = 0;
    call->decisions++;
}

/* The rest of a decision, once the stage of the sizes has passed. */
static inline km_status km_decide_for_sizes(km_call *call) {
    const km_program *program = call->program;
    int has_work = 0;
    km_status status;
    km_outcome outcome;
    if ((status = km_bind_arrays(call)) != KM_DECIDED ||
        (status = km_bind_strides(call)) != KM_DECIDED)
        return status;
    if ((outcome = km_run_stage(call, &program->requirements)) != KM_PASSES)
        return outcome == KM_FAILS ? KM_UNMET : KM_UNDECIDED;
    for (int i = 0; i < call->argument_count; i++) {
        int flags = call->declarations[i].flags;
        uint64_t bit = UINT64_C(1) << i, unless_empty = call->arrays[i].high ? bit : 0;
        for (int axis = 0; axis < call->arrays[i].rank; axis++)
            call->shape_hash = call->shape_hash * 1000003 + (uint64_t)call->arrays[i].shape[axis];
        call->passed |= call->arrays[i].rank >= 0 ? unless_empty : 0;
        if (!(flags & KM_WRITTEN))
            continue;
        call->missing |= call->arrays[i].rank < 0 && flags & KM_OUTPUT ? bit : 0;
        call->zeroed |= flags & KM_ZEROED ? unless_empty : 0;
        call->written |= call->passed & bit;
        has_work |= call->arrays[i].high != 0;
        if (call->arrays[i].is_strided && km_may_overlap_itself(call, i))
            return KM_MAY_OVERLAP;
        if (call->arrays[i].is_strided && flags & KM_ZEROED && !km_can_clear(call, i))
            return KM_UNDECIDED;
    }
    return has_work ? km_choose(call) : KM_DECIDED;
}

static __attribute__((noinline)) km_status km_decide_anew(km_call *call) {
    km_begin_decision(call);
    km_status status = km_bind_lengths(call);
    if (status != KM_DECIDED)
        return status;
    km_outcome outcome = km_run_stage(call, &call->program->sizes);
    if (outcome != KM_PASSES)
        return outcome == KM_FAILS ? KM_WRONG_SHAPE : KM_UNDECIDED;
    return km_decide_for_sizes(call);
}

static inline int km_is_same_layout(const km_array *array, const km_argument *given,
                                    int has_strides) {
    if (array->rank != given->rank || array->has_strides != has_strides ||
        (has_strides && array->has_byte_strides != given->has_byte_strides))
        return 0;
    for (int axis = 0; axis < given->rank; axis++)
        if (array->shape[axis] != given->shape[axis] ||
            (has_strides && array->strides[axis] != given->strides[axis]))
            return 0;
    return 1;
}

static inline void km_copy_layout(km_array *array, const km_argument *given, int has_strides) {
    array->rank = given->rank;
    array->has_strides = has_strides;
    array->has_byte_strides = has_strides && given->has_byte_strides;
    for (int axis = 0; axis < given->rank; axis++) {
        array->shape[axis] = given->shape[axis];
        array->strides[axis] = has_strides ? given->strides[axis] : 0;
    }
}

static inline km_status km_copy_arguments(km_call *call, const km_argument *arguments) {
    int64_t changes = !call->is_decided;
    call->is_decided = 0;
    for (int i = 0; i < call->argument_count; i++) {
        const km_declaration *declaration = &call->declarations[i];
        const km_argument *given = &arguments[i];
        km_value *own = &call->registers[declaration->first_register];
        km_array *array = &call->arrays[i];
        if (declaration->flags & KM_SCALAR) {
            km_format format = km_format_of(declaration->format);
            km_value value = km_convert_scalar(given->number, format, &own[KM_CELL].bits);
            if (value.tag == KM_ERROR)
                return KM_WRONG_SCALAR;
            if (declaration->flags & KM_READ) {
                changes |=
                    (own[KM_VALUE].integer ^ value.integer) | (own[KM_VALUE].tag ^ value.tag);
                own[KM_VALUE] = value;
            }
            continue;
        }
        uint64_t address = given->rank < 0 ? 0 : given->address;
        int64_t alignment = (int64_t)(address | declaration->largest_alignment);
        int has_strides = given->rank > 0 && given->strides;
        if (given->rank > KM_MAX_RANK)
            return KM_UNDECIDED;
        if (address & (declaration->item_bytes - 1))
            return KM_NEEDS_COPY;
        alignment &= (int64_t)-(uint64_t)alignment;
        own[KM_CELL].bits = address;
        if (own[KM_ALIGNMENT].integer != alignment ||
            !km_is_same_layout(array, given, has_strides)) {
            own[KM_ALIGNMENT].integer = alignment;
            km_copy_layout(array, given, has_strides);
            changes = 1;
        }
    }
    call->is_decided = !changes;
    return KM_DECIDED;
}

/* The first half of `km_decide`, after which the arguments' shapes and strides may be freed. */
static inline void km_read_arguments(km_call *call, const km_argument *arguments) {
    call->reading = km_copy_arguments(call, arguments);
}

/* The second half, which may load binaries. */
static inline km_status km_decide_as_read(km_call *call) {
    km_status status =
        call->reading != KM_DECIDED || call->is_decided ? call->reading : km_decide_anew(call);
    if (status != KM_DECIDED)
        return status;
    call->is_decided = 1;
    KM_FOR_EACH_BIT(i, call->written)
        if (km_may_overlap_others(call, i))
            return KM_MAY_OVERLAP;
    return KM_DECIDED;
}

static inline km_status km_decide(km_call *call, const km_argument *arguments) {
    km_read_arguments(call, arguments);
    return km_decide_as_read(call);
}

/* Memory that a decided call needs. A workspace is a row of bytes. */
typedef struct {
    int rank;
    int64_t shape[KM_MAX_RANK], bytes, alignment;
} km_buffer;

/* Buffers are numbered: first one for each argument, then one for each workspace. */
static inline int km_buffer_count(const km_call *call) {
    return call->argument_count +
           (call->variant ? KM_COUNT(call->program, call->variant->workspaces) : 0);
}

static inline const km_workspace *km_workspace_of(const km_call *call, int number) {
    return &KM_ITEMS(km_workspace, call->program,
                     call->variant->workspaces)[number - call->argument_count];
}

/* Returns whether the caller has to allocate this buffer: a workspace, or an output that was not
   passed. */
static inline int km_find_buffer(const km_call *call, int number, km_buffer *buffer) {
    if (number >= call->argument_count) {
        buffer->rank = 1;
        buffer->bytes = km_read(call, km_workspace_of(call, number)->bytes);
        buffer->shape[0] = buffer->bytes += !buffer->bytes;
        buffer->alignment = call->route->gpu ? 256 : 64;
        return 1;
    }
    if (!(call->missing >> number & 1))
        return 0;
    buffer->rank = km_whole_shape(call, number, 1, buffer->shape);
    buffer->bytes = call->arrays[number].high;
    buffer->alignment =
        call->variant ? KM_ITEMS(int32_t, call->program, call->variant->alignments)[number] : 1;
    return 1;
}

static inline void km_place(km_call *call, int number, uint64_t address) {
    if (number < call->argument_count)
        km_registers_of(call, number)[KM_CELL].bits = address;
    else
        call->registers[km_workspace_of(call, number)->address].bits = address;
}
