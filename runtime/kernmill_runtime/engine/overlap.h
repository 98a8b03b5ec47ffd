/* Proves that written tensors overlap neither themselves nor others. It does so for whatever
   slicing and transposing make. overlap.py has the exact test, which decides the rest. */

/* The axes of an array that have several elements, by increasing stride. */
typedef struct {
    int count;
    int64_t lengths[KM_MAX_RANK], strides[KM_MAX_RANK]; /* in bytes, without their signs */
} km_sorted_axes;

/* The array must not be empty. */
static void km_sort_axes(const km_call *call, int i, km_sorted_axes *sorted) {
    const km_array *array = &call->arrays[i];
    int64_t item = call->declarations[i].item_bytes;
    sorted->count = 0;
    if (array->rank < 0 || !array->has_strides) {
        *sorted = (km_sorted_axes){1, {array->high / item}, {item}};
        return;
    }
    for (int axis = 0; axis < array->rank; axis++) {
        if (array->shape[axis] == 1)
            continue;
        int64_t stride = llabs(array->strides[axis]) * (array->has_byte_strides ? 1 : item);
        int place = sorted->count++;
        for (; place && sorted->strides[place - 1] > stride; place--) {
            sorted->lengths[place] = sorted->lengths[place - 1];
            sorted->strides[place] = sorted->strides[place - 1];
        }
        sorted->lengths[place] = array->shape[axis];
        sorted->strides[place] = stride;
    }
}

/* No two elements meet if each stride is at least the span of the smaller strides' axes. */
static int km_may_overlap_itself(const km_call *call, int i) {
    km_sorted_axes axes;
    int64_t span = call->declarations[i].item_bytes;
    km_sort_axes(call, i, &axes);
    for (int k = 0; k < axes.count; k++) {
        if (axes.strides[k] < span)
            return 1;
        span += axes.strides[k] * (axes.lengths[k] - 1);
    }
    return 0;
}

/* Whether two tensors of one dtype have each element at the same address. */
static int km_coincide(const km_call *call, int i, int j) {
    const km_array *a = &call->arrays[i], *b = &call->arrays[j];
    if (km_registers_of(call, i)->bits != km_registers_of(call, j)->bits || a->rank != b->rank ||
        call->declarations[i].format != call->declarations[j].format ||
        memcmp(a->shape, b->shape, a->rank * sizeof *a->shape))
        return 0;
    if (!a->has_strides || !b->has_strides || a->has_byte_strides != b->has_byte_strides)
        return !a->is_strided && !b->is_strided && !km_is_transposed(call, i) &&
               !km_is_transposed(call, j);
    for (int axis = 0; axis < a->rank; axis++)
        if (a->shape[axis] > 1 && a->strides[axis] != b->strides[axis])
            return 0;
    return 1;
}

/* The bytes that an array spans if addresses are taken modulo `period`. */
static int64_t km_span_modulo(const km_sorted_axes *axes, int64_t item, int64_t period) {
    for (int k = 0; k < axes->count; k++)
        item += axes->strides[k] % period * (axes->lengths[k] - 1);
    return item;
}

/* Interleaved views, such as two halves of each row, lie apart modulo one of their strides. */
static int km_are_interleaved(const km_call *call, int i, int j, uint64_t distance) {
    km_sorted_axes axes[2];
    km_sort_axes(call, i, &axes[0]);
    km_sort_axes(call, j, &axes[1]);
    for (int which = 0; which < 2; which++)
        for (int k = 0; k < axes[which].count; k++) {
            int64_t period = axes[which].strides[k];
            if (!period)
                continue;
            int64_t offset = (int64_t)distance % period;
            offset += offset < 0 ? period : 0;
            if (km_span_modulo(&axes[0], call->declarations[i].item_bytes, period) <= offset &&
                km_span_modulo(&axes[1], call->declarations[j].item_bytes, period) <=
                    period - offset)
                return 1;
        }
    return 0;
}

static __attribute__((noinline)) int km_lie_apart(const km_call *call, int written, int other,
                                                  uint64_t distance) {
    km_list in_place = call->declarations[written].in_place;
    for (int k = 0; k < KM_COUNT(call->program, in_place); k++)
        if (KM_ITEMS(int32_t, call->program, in_place)[k] == other &&
            km_coincide(call, written, other))
            return 1;
    return km_are_interleaved(call, written, other, distance);
}

static inline int km_may_overlap_others(const km_call *call, int i) {
    const km_array *written = &call->arrays[i];
    uint64_t address = km_registers_of(call, i)->bits;
    uint64_t start = address + written->low, end = address + written->high;
    KM_FOR_EACH_BIT(j, call->passed & ~(UINT64_C(1) << i)) {
        const km_array *other = &call->arrays[j];
        uint64_t own = km_registers_of(call, j)->bits;
        if (start < own + other->high && own + other->low < end &&
            !km_lie_apart(call, i, j, own + other->low - start))
            return 1;
    }
    return 0;
}
