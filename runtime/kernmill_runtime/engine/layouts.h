/* Maps arrays of any rank and with any strides to the lengths and strides that a program reads, as
   ranks.py and layouts.py do. It passes arrays only as they lie, with no copy. */

#define KM_FOR_EACH_TENSOR(call, i)                                                                \
    for (int i = 0; i < (call)->argument_count; i++)                                               \
        if (!((call)->declarations[i].flags & KM_SCALAR))

static inline int km_declared_rank(const km_call *call, int i) {
    return KM_COUNT(call->program, call->declarations[i].axes);
}

static inline const km_axis *km_axes_of(const km_call *call, int i) {
    return KM_ITEMS(km_axis, call->program, call->declarations[i].axes);
}

static inline int km_is_transposed(const km_call *call, int i) {
    km_register option = call->declarations[i].is_transposed;
    return option >= 0 && km_read(call, option);
}

/* How many axes of a tensor's array are leading ones. Negative if it has too few axes. */
static inline int km_own_leading_rank(const km_call *call, int i) {
    int rank = km_declared_rank(call, i);
    int extra = call->arrays[i].rank - rank + (call->declarations[i].leading_size >= 0);
    for (int axis = 0; call->lacking_sizes && axis < rank; axis++)
        extra += (km_axes_of(call, i)[axis].optional_size & call->lacking_sizes) != 0;
    return extra;
}

/* Broadcasts `leading` against the first `rank` axes of `shape`. */
static int km_broadcast(km_leading *leading, const int64_t *shape, int rank) {
    int known = leading->rank < 0 ? 0 : leading->rank;
    if (rank > known) {
        memmove(leading->shape + rank - known, leading->shape, known * sizeof *shape);
        for (int axis = 0; axis < rank - known; axis++)
            leading->shape[axis] = 1;
        known = rank;
    }
    leading->rank = known;
    for (int64_t *length = leading->shape + known - rank; rank--; length++, shape++) {
        if (*length != *shape && *length != 1 && *shape != 1)
            return 0;
        *length = *length == 1 ? *shape : *length;
    }
    return 1;
}

/* Finds the lacking axes and the leading ones, and sets the registers of the arrays' lengths. */
static km_status km_bind_lengths(km_call *call) {
    const km_declaration *declarations = call->declarations;
    int own_ranks[KM_MAX_ARGUMENTS];
    call->lacking_sizes = 0;
    for (int size = 0; size < KM_MAX_LEADING_SIZES; size++)
        call->leading[size].rank = -1;
    for (int i = 0; i < call->argument_count; i++)
        if (declarations[i].shown_size && call->arrays[i].rank >= 0 &&
            call->arrays[i].rank ==
                km_declared_rank(call, i) - (declarations[i].leading_size >= 0) - 1)
            call->lacking_sizes |= declarations[i].shown_size;
    KM_FOR_EACH_TENSOR(call, i) {
        int size = declarations[i].leading_size;
        if (call->arrays[i].rank < 0)
            continue;
        own_ranks[i] = km_own_leading_rank(call, i);
        if (own_ranks[i] < 0 || (own_ranks[i] && size < 0))
            return KM_WRONG_SHAPE;
        if (size >= 0 && !(declarations[i].flags & KM_OUTPUT) &&
            !km_broadcast(&call->leading[size], call->arrays[i].shape, own_ranks[i]))
            return KM_WRONG_SHAPE;
    }
    KM_FOR_EACH_TENSOR(call, i) {
        const km_array *array = &call->arrays[i];
        km_value *own = km_registers_of(call, i);
        int axis = 0, rank = km_declared_rank(call, i);
        own[KM_VALUE].integer = array->rank >= 0;
        if (array->rank < 0)
            continue;
        const int64_t *length = array->shape + own_ranks[i];
        if (declarations[i].leading_size >= 0) {
            km_leading *leading = &call->leading[declarations[i].leading_size];
            int is_exact = !(declarations[i].flags & KM_BROADCAST);
            int64_t product = 1;
            if (leading->rank < 0) /* only outputs are passed */
                km_broadcast(leading, array->shape, own_ranks[i]);
            if (is_exact && leading->rank != own_ranks[i])
                return KM_WRONG_SHAPE;
            for (int k = 0; k < leading->rank; k++) {
                if (is_exact && leading->shape[k] != array->shape[k])
                    return KM_WRONG_SHAPE;
                if (__builtin_mul_overflow(product, leading->shape[k], &product))
                    return KM_UNDECIDED;
            }
            own[KM_LENGTHS + axis++].integer = product;
        }
        for (const km_axis *axes = km_axes_of(call, i); axis < rank; axis++)
            own[KM_LENGTHS + axis].integer =
                axes[axis].optional_size & call->lacking_sizes ? 1 : *length++;
    }
    return KM_DECIDED;
}

/* The call's leading axes that a tensor has, or NULL if its first axis stands for itself. */
static inline const km_leading *km_leading_of(const km_call *call, int i) {
    int size = call->declarations[i].leading_size;
    int is_absent = call->arrays[i].rank < 0 && !(call->declarations[i].flags & KM_OUTPUT);
    return size < 0 || is_absent || call->leading[size].rank < 0 ? NULL : &call->leading[size];
}

/* A tensor's shape with the call's leading axes in place of its first. An array's shape has no
   lacking axes, and counts pairs of packed elements. Returns the rank, or -1 if it is too high. */
static inline int km_whole_shape(const km_call *call, int i, int is_arrays, int64_t *shape) {
    const km_leading *leading = km_leading_of(call, i);
    const km_axis *axes = km_axes_of(call, i);
    int rank = leading ? leading->rank : 0, declared = km_declared_rank(call, i);
    if (rank + declared - (leading != NULL) > KM_MAX_RANK)
        return -1;
    for (int axis = 0; axis < rank; axis++)
        shape[axis] = leading->shape[axis];
    for (int axis = leading != NULL; axis < declared; axis++) {
        int64_t length = km_read(call, axes[axis].length);
        if (is_arrays && axis == declared - 1 &&
            km_format_of(call->declarations[i].format).bits == 4)
            length -= length / 2;
        if (!is_arrays || !(axes[axis].optional_size & call->lacking_sizes))
            shape[rank++] = length;
    }
    return rank;
}

/* The caller has checked that the product of the lengths that are not zero fits. */
static inline void km_contiguous_strides(const int64_t *shape, int rank, int is_transposed,
                                         int64_t *strides) {
    int64_t step = 1;
    for (int axis = rank - 1; axis >= 0; step *= shape[axis--])
        strides[axis] = step;
    if (is_transposed) {
        strides[rank - 2] = 1;
        strides[rank - 1] = shape[rank - 2];
    }
}

/* The bytes of a contiguous array, or -1 if it cannot have this shape. */
static inline int64_t km_bytes(const int64_t *shape, int rank, int64_t bytes) {
    int is_empty = 0;
    for (int axis = 0; axis < rank; axis++) {
        is_empty |= !shape[axis];
        if (shape[axis] && __builtin_mul_overflow(bytes, shape[axis], &bytes))
            return -1;
    }
    return rank < 0 || bytes >= KM_MAX_BYTES ? -1 : is_empty ? 0 : bytes;
}

/* Gives the array's strides in elements, and finds the range of its bytes. */
static km_status km_measure(km_call *call, int i, int64_t *strides) {
    km_array *array = &call->arrays[i];
    int64_t item = call->declarations[i].item_bytes;
    km_wide low = 0, high = item;
    for (int axis = 0; axis < array->rank; axis++) {
        strides[axis] = array->shape[axis] == 1 ? 0 : array->strides[axis];
        if (array->has_byte_strides && strides[axis] & (item - 1))
            return KM_NEEDS_COPY;
        if (array->has_byte_strides)
            strides[axis] >>= __builtin_ctzll(item);
        km_wide span = (km_wide)strides[axis] * (array->shape[axis] - 1);
        if (km_magnitude(span) >= KM_MAX_BYTES)
            return KM_UNDECIDED;
        *(span < 0 ? &low : &high) += span * item;
    }
    array->low = (int64_t)low;
    array->high = (int64_t)high;
    return high - low < KM_MAX_BYTES ? KM_DECIDED : KM_UNDECIDED;
}

/* Compares the strides of a passed array that is not empty with the contiguous ones. */
static km_status km_find_steps(km_call *call, int i) {
    const km_declaration *declaration = &call->declarations[i];
    const km_leading *leading = km_leading_of(call, i);
    const km_axis *axes = km_axes_of(call, i);
    km_array *array = &call->arrays[i];
    int64_t given[KM_MAX_RANK], shape[KM_MAX_RANK], contiguous[KM_MAX_RANK];
    int is_transposed = km_is_transposed(call, i), rank = km_whole_shape(call, i, 0, shape);
    int own = leading ? km_own_leading_rank(call, i) : 0, outer = leading ? leading->rank : 0;
    if (km_format_of(declaration->format).bits == 4 && rank > 0)
        shape[rank - 1] -= shape[rank - 1] / 2;
    int64_t bytes = km_bytes(shape, rank, declaration->item_bytes);
    if (bytes < 0)
        return KM_UNDECIDED;
    km_contiguous_strides(shape, rank, is_transposed, contiguous);
    if (array->has_strides) {
        km_status status = km_measure(call, i, given);
        if (status != KM_DECIDED)
            return status;
    } else { /* only its leading axes can differ, by being broadcast */
        km_contiguous_strides(array->shape, array->rank, 0, given);
    }
    for (int axis = 0, next = own; axis < rank; axis++) {
        int64_t step = contiguous[axis];
        if (axis < outer) {
            int from = axis - (outer - own);
            step = from < 0 || array->shape[from] == 1 ? 0 : given[from];
        } else if (!(axes[axis - outer + (leading != NULL)].optional_size & call->lacking_sizes)) {
            step = array->has_strides ? given[next++] : step;
        }
        array->steps[axis] = shape[axis] == 1 ? contiguous[axis] : step;
        array->is_strided |= bytes && array->steps[axis] != contiguous[axis];
    }
    if (declaration->is_transposed >= 0 && array->has_strides) {
        int is_last_unit = shape[rank - 1] == 1 || array->steps[rank - 1] == 1;
        int is_previous_unit = shape[rank - 2] == 1 || array->steps[rank - 2] == 1;
        if (is_transposed != (is_previous_unit && !is_last_unit))
            return KM_NEEDS_COPY;
    }
    return array->is_strided && !(declaration->flags & KM_STRIDED) ? KM_NEEDS_COPY : KM_DECIDED;
}

/* Finds each array's range of bytes, and whether it is strided. It needs the sizes. */
static km_status km_bind_arrays(km_call *call) {
    KM_FOR_EACH_TENSOR(call, i) {
        const km_declaration *declaration = &call->declarations[i];
        km_array *array = &call->arrays[i];
        int64_t shape[KM_MAX_RANK];
        array->low = array->high = array->is_strided = 0;
        if (array->rank >= 0)
            array->high = km_bytes(array->shape, array->rank, declaration->item_bytes);
        else if (declaration->flags & KM_OUTPUT)
            array->high =
                km_bytes(shape, km_whole_shape(call, i, 1, shape), declaration->item_bytes);
        if (array->high < 0)
            return KM_UNDECIDED;
        if (array->rank >= 0 && array->high &&
            (array->has_strides || declaration->flags & KM_BROADCAST)) {
            km_status status = km_find_steps(call, i);
            if (status != KM_DECIDED)
                return status;
        }
    }
    return KM_DECIDED;
}

typedef struct {
    int count; /* -1 if no tensor with this `*` size is strided */
    int64_t lengths[KM_MAX_LEADING_AXES];
    int axes[KM_MAX_LEADING_AXES]; /* the innermost of those that each stands for */
} km_merged;

/* Merges neighbouring leading axes where every strided tensor allows it. Returns 0 if too many are
   left. */
static int km_merge(const km_call *call, int size, km_merged *merged) {
    const km_leading *leading = &call->leading[size];
    uint64_t members = 0;
    for (int i = 0; leading->rank >= 0 && i < call->argument_count; i++)
        if (call->declarations[i].leading_size == size && call->arrays[i].is_strided)
            members |= UINT64_C(1) << i;
    merged->count = members ? 0 : -1;
    for (int axis = leading->rank - 1; members && axis >= 0; axis--) {
        int last = merged->count - 1, joins = last >= 0;
        if (leading->shape[axis] == 1)
            continue;
        for (uint64_t left = members; joins && left; left &= left - 1) {
            const int64_t *steps = call->arrays[__builtin_ctzll(left)].steps;
            joins = steps[axis] == (km_wide)steps[merged->axes[last]] * merged->lengths[last];
        }
        if (joins) {
            merged->lengths[last] *= leading->shape[axis];
        } else if (merged->count == KM_MAX_LEADING_AXES) {
            return 0;
        } else {
            merged->lengths[merged->count] = leading->shape[axis];
            merged->axes[merged->count++] = axis;
        }
    }
    return 1;
}

static km_status km_set_strides(km_call *call, int i, const km_merged *merged) {
    const km_array *array = &call->arrays[i];
    const km_leading *leading = km_leading_of(call, i);
    int64_t shape[KM_MAX_RANK], contiguous[KM_MAX_RANK], inner = 1;
    int declared = km_declared_rank(call, i), rank = km_whole_shape(call, i, 0, shape);
    km_value *own = km_registers_of(call, i), *strides = own + KM_LENGTHS + declared;
    if (km_bytes(shape, rank, 1) < 0 || !declared)
        return KM_UNDECIDED;
    km_contiguous_strides(shape, rank, km_is_transposed(call, i), contiguous);
    const int64_t *steps = array->is_strided ? array->steps : contiguous;
    for (int axis = leading != NULL; axis < declared; axis++) {
        strides[axis].integer = steps[rank - declared + axis];
        inner *= shape[rank - declared + axis];
    }
    int count = leading ? merged[call->declarations[i].leading_size].count : -1;
    merged += count < 0 ? 0 : call->declarations[i].leading_size;
    if (leading)
        strides[0].integer = count > 0 ? steps[merged->axes[0]] : inner;
    for (int k = 0; k < KM_MAX_LEADING_AXES; k++) {
        own[KM_LEADING_SIZES + k].integer = k < count ? merged->lengths[k] : 1;
        own[KM_LEADING_STRIDES + k].integer = k < count ? steps[merged->axes[k]] : 0;
    }
    int64_t length = km_read(call, km_axes_of(call, i)[0].length);
    if (count < 0 && length != 1) {
        own[KM_LEADING_SIZES].integer = length;
        own[KM_LEADING_STRIDES].integer = strides[0].integer;
    }
    return KM_DECIDED;
}

/* Sets the registers of the strides that the program reads. */
static km_status km_bind_strides(km_call *call) {
    km_merged merged[KM_MAX_LEADING_SIZES];
    for (int size = 0; size < KM_MAX_LEADING_SIZES; size++)
        if (call->leading[size].rank >= 0 && !km_merge(call, size, &merged[size]))
            return KM_NEEDS_COPY;
    KM_FOR_EACH_TENSOR(call, i) {
        if (call->declarations[i].flags & KM_READ && km_set_strides(call, i, merged) != KM_DECIDED)
            return KM_UNDECIDED;
    }
    return KM_DECIDED;
}
