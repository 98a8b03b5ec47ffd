/* Python's arithmetic for the manifest's expressions. Errors set `*fault`. */

__extension__ typedef __int128 km_int;

/* Inlined into each variant's plan, these would make a large library slow to compile. */
#define KM_HELPER static __attribute__((noinline, unused))
#define KM_WIDE(high, low) ((km_int)(high) * ((km_int)1 << 64) + (low))
#define KM_TEXT(number) (-(INT64_C(1) << 52) - (number)) /* stands for a string */
#define KM_HOLDS(condition) (c->fault = false, (condition) && !c->fault)

/* Computes a `let` when it is first read. */
#define KM_LET(type, name, value)                                                                  \
    if (!c->has_##name) {                                                                          \
        bool before = c->fault;                                                                    \
        c->fault = false;                                                                          \
        type computed = (value);                                                                   \
        c->name = computed, c->has_##name = !c->fault, c->fault |= before;                         \
    }                                                                                              \
    return c->name

static inline km_int km_fail(bool *fault) { return *fault = true, 0; }
static inline km_int km_min(km_int a, km_int b) { return b < a ? b : a; }
static inline km_int km_max(km_int a, km_int b) { return b > a ? b : a; }
static inline km_int km_abs(km_int a) { return a < 0 ? -a : a; }
KM_HELPER double km_min_real(double a, double b) { return b < a ? b : a; }
KM_HELPER double km_max_real(double a, double b) { return b > a ? b : a; }

KM_HELPER km_int km_floor_divide(bool *fault, km_int a, km_int b) {
    if (b == 0)
        return km_fail(fault);
    if (((a | b) >> 63) == 0) /* a division of 128 bits is slow */
        return (int64_t)a / (int64_t)b;
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

KM_HELPER km_int km_remainder(bool *fault, km_int a, km_int b) {
    return a - km_floor_divide(fault, a, b) * b;
}

KM_HELPER double km_divide(bool *fault, double a, double b) {
    return b == 0 ? (double)km_fail(fault) : a / b;
}

KM_HELPER double km_remainder_real(bool *fault, double a, double b) {
    double rest = b == 0 ? (double)km_fail(fault) : fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

KM_HELPER double km_floor_divide_real(bool *fault, double a, double b) {
    return round(km_divide(fault, a - km_remainder_real(fault, a, b), b));
}

KM_HELPER km_int km_power(bool *fault, km_int base, km_int exponent) {
    if (exponent < 0 || (km_abs(base) > 1 && (double)exponent * log2((double)km_abs(base)) > 126))
        return km_fail(fault);
    km_int result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        result *= exponent & 1 ? base : 1;
    return result;
}

KM_HELPER double km_power_real(bool *fault, double base, double exponent) {
    double result = pow(base, exponent);
    return fabs(result) <= 0x1p256 ? result : (double)km_fail(fault);
}

KM_HELPER km_int km_shift_left(bool *fault, km_int a, km_int places) {
    return a * km_power(fault, 2, places);
}

KM_HELPER km_int km_shift_right(bool *fault, km_int a, km_int places) {
    return places < 0 ? km_fail(fault) : a >> (int)km_min(places, 127);
}

KM_HELPER km_int km_gcd(km_int a, km_int b) { return b ? km_gcd(b, a % b) : km_abs(a); }

KM_HELPER km_int km_next_pow2(km_int a) {
    km_int power = 1;
    while (power < a && power >> 125 == 0)
        power *= 2;
    return power;
}

KM_HELPER km_int km_truncate(bool *fault, double a) {
    return fabs(a) < 0x1p126 ? (km_int)a : km_fail(fault);
}

/* Rounded up. */
KM_HELPER km_int km_log2(bool *fault, km_int a) {
    if (a < 1)
        return km_fail(fault);
    int exponent = 0;
    while ((a - 1) >> exponent)
        exponent++;
    return exponent;
}

KM_HELPER km_int km_log2_real(bool *fault, double a) {
    return a < 1 ? km_fail(fault) : km_log2(fault, km_truncate(fault, ceil(a)));
}

KM_HELPER km_int km_whole(bool *fault, double a) {
    return a == floor(a) ? km_truncate(fault, a) : km_fail(fault);
}

KM_HELPER km_int km_within(bool *fault, km_int a, km_int least, km_int most) {
    return least <= a && a <= most ? a : km_fail(fault);
}

KM_HELPER km_int km_count(bool *fault, km_int a) { return km_within(fault, a, 0, INT64_MAX); }

/* The bytes of an array. A size of 2^62 or more is a fault. */
KM_HELPER km_int km_bytes(bool *fault, km_int itemsize, int rank, const km_int *shape) {
    bool is_empty = false;
    for (int axis = 0; axis < rank; axis++) {
        is_empty |= km_count(fault, shape[axis]) == 0;
        itemsize =
            km_within(fault, itemsize * km_max(km_count(fault, shape[axis]), 1), 0, INT64_MAX / 2);
    }
    return is_empty ? 0 : itemsize;
}

KM_HELPER bool km_aligned(bool *fault, const void *address, km_int boundary) {
    if (boundary < 1 || boundary > 4096 || boundary & (boundary - 1))
        return km_fail(fault);
    return ((uintptr_t)address & (uintptr_t)(boundary - 1)) == 0;
}

typedef struct {
    int bits, fraction_bits;
    bool has_infinity;
} km_format;

KM_HELPER int km_exponent(double a, km_format format) {
    int least = 2 - (1 << (format.bits - 2 - format.fraction_bits));
    return a == 0 || ilogb(a) < least ? least : ilogb(a);
}

/* The bits of the nearest value of a float type. */
KM_HELPER uint64_t km_encode(bool *fault, double a, km_format format) {
    uint64_t sign = (uint64_t)!!signbit(a) << (format.bits - 1);
    uint64_t unit = UINT64_C(1) << format.fraction_bits;
    uint64_t largest = (UINT64_C(1) << (format.bits - 1)) - 1 - (format.has_infinity ? unit : 1);
    if (isnan(a))
        return sign | (largest + 1) | unit / 2;
    if (isinf(a))
        return format.has_infinity ? sign | (largest + 1) : (uint64_t)km_fail(fault);
    int exponent = km_exponent(a, format);
    uint64_t units = (uint64_t)rint(ldexp(fabs(a), format.fraction_bits - exponent));
    uint64_t encoding = (uint64_t)(exponent - km_exponent(0, format)) * unit + units;
    return encoding <= largest ? sign | encoding : (uint64_t)km_fail(fault);
}

KM_HELPER double km_round(bool *fault, double a, km_format format) {
    km_encode(fault, a, format);
    if (!isfinite(a))
        return a;
    int shift = format.fraction_bits - km_exponent(a, format);
    return ldexp(rint(ldexp(a, shift)), -shift);
}
