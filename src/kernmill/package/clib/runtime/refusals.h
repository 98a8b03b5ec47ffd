/* Gives a status and a message for a call that the engine did not decide. */

#define KM_REFUSE(format, ...)                                                                     \
    km_error(KM_STATUS_BAD_ARGUMENT, "%s: " format, kernel->name, __VA_ARGS__)

/* The text of the first condition that does not hold, or NULL. Their stage must have run. */
static const char *km_first_unmet(const km_call *call, km_conditions conditions,
                                  bool counts_errors) {
    for (int i = 0; conditions.texts[i]; i++) {
        km_register at = conditions.registers[i];
        if (at >= 0 && (call->registers[at].tag == KM_ERROR ? counts_errors
                                                            : !km_is_true(call->registers[at])))
            return conditions.texts[i];
    }
    return NULL;
}

/* Sets the message to why the device refuses a launch of a variant whose plan has passed. */
static void km_explain_unfit(km_call *call, int number, int is_ptx) {
    const km_program *program = call->program;
    km_list launches = KM_ITEMS(km_variant, program, program->variants)[number].launches;
    for (int i = 0; i < KM_COUNT(program, launches); i++) {
        const km_launch_entry *launch = &KM_ITEMS(km_launch_entry, program, launches)[i];
        const km_gpu *gpu = call->route->gpu;
        km_function function = {.launch = i, .is_ptx = is_ptx};
        for (int k = 0; k < KM_GEOMETRY; k++)
            function.geometry[k] = km_read(call, launch->geometry[k]);
        if (!km_volume(function.geometry + KM_GRID))
            continue;
        if (gpu && !km_is_within_limits(gpu, function.geometry)) {
            km_error(0, function.geometry[KM_SHARED] > gpu->most_shared_bytes
                            ? "needs more shared memory than the GPU has"
                            : "its grid is past CUDA's limit");
            return;
        }
        if (!km_load(call->route, number, &function) || !function.address)
            return;
        if (launch->is_cooperative && km_volume(function.geometry) > function.resident_blocks) {
            km_error(0,
                     "a cooperative launch needs room for all its blocks at once, and the GPU has "
                     "room for %d",
                     (int)function.resident_blocks);
            return;
        }
    }
}

static int km_list_rejections(const km_kept_route *route, km_call *call) {
    const km_program *program = call->program;
    const km_kernel *kernel = route->kernel;
    const km_device *device = route->site.device;
    char reasons[2000] = "";
    size_t used = 0;
    for (int i = 0; i < KM_COUNT(program, program->variants) && used < sizeof reasons; i++) {
        const km_variant *variant = &KM_ITEMS(km_variant, program, program->variants)[i];
        const char *verb = "", *reason = km_thread.message;
        if (!route->engine.forms[i])
            continue;
        km_run_stage(call, &variant->suits); /* the guards use its results */
        if (km_run_stage(call, &variant->guards) != KM_PASSES) {
            reason = km_first_unmet(call, kernel->variants[i].guards, true);
            verb = reason ? "needs " : "a size is 0, and the config's `shapes` list no such case";
        } else if (km_run_stage(call, &variant->plan) != KM_PASSES) {
            reason = "a size or a parameter has no value that fits";
        } else {
            km_explain_unfit(call, i, !(route->engine.forms[i] & 1));
        }
        used += (size_t)snprintf(reasons + used, sizeof reasons - used, "\n  %s: %s%.400s",
                                 kernel->variants[i].id, verb, reason ? reason : "");
    }
    if (!used)
        return km_error(KM_STATUS_NO_VARIANT,
                        "%s: no variant was built for these options and for %s (%s)", kernel->name,
                        device->model, device->architecture);
    bool has_strides = false;
    for (int i = 0; i < call->argument_count; i++)
        has_strides |= call->arrays[i].is_strided;
    return km_error(KM_STATUS_NO_VARIANT, "%s: no variant takes this call%s:%s", kernel->name,
                    has_strides ? " with these strides; one may take contiguous copies" : "",
                    reasons);
}

static int km_explain_overlap(const km_kernel *kernel, km_call *call) {
    uint64_t passed = call->passed;
    call->is_decided = 0; /* `passed` changes below */
    KM_FOR_EACH_BIT(i, call->written) {
        const char *name = kernel->arguments[i];
        if (call->arrays[i].is_strided && km_may_overlap_itself(call, i))
            return KM_REFUSE("%s is written, but its strides may let its elements overlap", name);
        KM_FOR_EACH_BIT(j, passed) {
            bool is_exact = !call->arrays[i].is_strided && !call->arrays[j].is_strided;
            call->passed = UINT64_C(1) << j;
            if (km_may_overlap_others(call, i))
                return KM_REFUSE("%s is written, but %s %s", name,
                                 is_exact ? "overlaps" : "may overlap", kernel->arguments[j]);
        }
    }
    return KM_REFUSE("%s", "a written tensor overlaps another");
}

/* A failed `requires` explains sizes that give no shape better than those sizes do. */
static int km_explain_sizes(const km_kernel *kernel, km_call *call, km_status status) {
    for (int i = 0; i < kernel->size_count; i++)
        if (km_read(call, kernel->first_size + i) < 0)
            return KM_REFUSE("%s is negative", kernel->sizes[i]);
    km_run_stage(call, &call->program->requirements);
    const char *unmet = km_first_unmet(call, kernel->requirements, status == KM_UNMET);
    return unmet ? KM_REFUSE("the kernel requires %s", unmet)
                 : KM_REFUSE("%s", "these sizes give a shape that no array can have");
}

static int km_explain_undecided(const km_kernel *kernel, km_call *call) {
    int64_t strides[KM_MAX_RANK];
    KM_FOR_EACH_TENSOR(call, i) {
        const km_array *array = &call->arrays[i];
        if (array->rank >= 0 &&
            km_bytes(array->shape, array->rank, call->declarations[i].item_bytes) < 0)
            return km_explain_sizes(kernel, call, KM_UNDECIDED);
        if (array->has_strides && array->high && km_measure(call, i, strides) != KM_DECIDED)
            return KM_REFUSE("%s has strides that no array can have", kernel->arguments[i]);
        if (call->zeroed >> i & 1 && array->is_strided && !km_can_clear(call, i))
            return km_error(KM_STATUS_NO_VARIANT,
                            "%s: %s cannot be cleared with these strides; pass a contiguous one",
                            kernel->name, kernel->arguments[i]);
    }
    return km_error(KM_STATUS_NO_VARIANT,
                    "%s: for this call, a guard, a workspace or a launch has a value that only the "
                    "Python runtime can compute, such as a very large number",
                    kernel->name);
}

static __attribute__((noinline, cold)) int
km_explain(const km_kept_route *route, km_call *call, const km_argument *given, km_status status) {
    const km_kernel *kernel = route->kernel;
    uint64_t bits;
    switch (status) {
    case KM_WRONG_SCALAR:
        for (int i = 0;; i++)
            if (call->declarations[i].flags & KM_SCALAR &&
                km_convert_scalar(given[i].number, km_format_of(call->declarations[i].format),
                                  &bits).tag == KM_ERROR)
                return KM_REFUSE("%s does not fit %s", kernel->arguments[i], kernel->types[i]);
    case KM_WRONG_SHAPE:
    case KM_UNMET: return km_explain_sizes(kernel, call, status);
    case KM_MAY_OVERLAP: return km_explain_overlap(kernel, call);
    case KM_NO_VARIANT: return km_list_rejections(route, call);
    case KM_LOAD_FAILED:
        return km_thread.status ? km_thread.status
                                : km_error(KM_STATUS_NO_MEMORY, "there is no memory");
    default: return km_explain_undecided(kernel, call);
    }
}
