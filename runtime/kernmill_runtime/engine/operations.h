/* The instructions. Each gives what Python's operator gives, or ERROR where Python raises, or
   UNKNOWN where the result could differ. */

/* As `Op` in compiler/graph.py. An operation with one operand has it as both `a` and `b`. */
enum km_op {
    KM_ADD, KM_SUBTRACT, KM_MULTIPLY, KM_DIVIDE, KM_FLOOR_DIVIDE, KM_CEIL_DIVIDE, KM_MODULO,
    KM_POWER, KM_LESS, KM_LESS_EQUAL, KM_EQUAL, KM_SHIFT_LEFT, KM_SHIFT_RIGHT, KM_AND, KM_OR,
    KM_XOR, KM_GCD, KM_NEGATE, KM_CEIL, KM_BIT_LENGTH, KM_CONVERT, KM_ENCODE, KM_SELECT,
};

#define KM_EXACT_IN_DOUBLE (INT64_C(1) << 53)

static inline km_value km_float_power(double base, double exponent) {
    if (!isfinite(base) || !isfinite(exponent))
        return km_failure(KM_UNKNOWN);
    if ((base == 0 && exponent < 0) || (base < 0 && exponent != floor(exponent)))
        return km_failure(KM_ERROR);
    double result = pow(base, exponent);
    /* Python refuses results from about 2**256. */
    return fabs(result) < 0x1p250 ? km_float(result) : km_failure(KM_UNKNOWN);
}

static km_value km_integer_power(km_wide base, km_wide exponent) {
    km_wide result = 1;
    if (exponent < 0)
        return km_float_power((double)base, (double)exponent);
    for (; exponent; exponent >>= 1)
        if ((exponent & 1 && __builtin_mul_overflow(result, base, &result)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            return km_failure(KM_UNKNOWN);
    return km_from_wide(result);
}

/* Python's divmod of floats, for a divisor that is not zero. */
static double km_float_divide(double a, double b, double *remainder) {
    *remainder = fmod(a, b);
    double quotient = (a - *remainder) / b;
    if (*remainder == 0) {
        *remainder = copysign(0, b);
    } else if ((b < 0) != (*remainder < 0)) {
        *remainder += b;
        quotient -= 1;
    }
    if (quotient == 0)
        return copysign(0, a / b);
    return floor(quotient) + (quotient - floor(quotient) > 0.5 ? 1.0 : -0.0);
}

/* Python compares an integer with a float exactly, so rounding the integer must not make a tie. */
static km_value km_compare_mixed(enum km_op op, km_value a, km_value b) {
    double x = km_to_double(a), y = km_to_double(b);
    if (x == y && (a.tag != KM_FLOAT || b.tag != KM_FLOAT)) {
        km_wide m = a.tag == KM_FLOAT ? (km_wide)x : km_to_wide(a);
        km_wide n = b.tag == KM_FLOAT ? (km_wide)y : km_to_wide(b);
        x = m > n;
        y = m < n;
    }
    return km_integer(op == KM_LESS ? x < y : op == KM_EQUAL ? x == y : x <= y);
}

static km_value km_apply_to_floats(enum km_op op, km_value a, km_value b) {
    double x = km_to_double(a), y = km_to_double(b), remainder;
    if (y == 0 && op >= KM_DIVIDE && op <= KM_MODULO)
        return km_failure(KM_ERROR);
    switch (op) {
    case KM_ADD: return km_float(x + y);
    case KM_SUBTRACT: return km_float(x - y);
    case KM_MULTIPLY: return km_float(x * y);
    case KM_DIVIDE: return km_float(x / y);
    case KM_FLOOR_DIVIDE: return km_float(km_float_divide(x, y, &remainder));
    case KM_CEIL_DIVIDE: /* the integer 0 has no sign to change */
        return km_float(-km_float_divide(a.tag == KM_FLOAT ? -x : 0 - x, y, &remainder));
    case KM_MODULO: km_float_divide(x, y, &remainder); return km_float(remainder);
    case KM_POWER: return km_float_power(x, y);
    case KM_LESS: case KM_LESS_EQUAL: case KM_EQUAL: return km_compare_mixed(op, a, b);
    case KM_NEGATE: return km_float(-x);
    case KM_CEIL: return km_from_whole(ceil(x));
    default: return km_failure(KM_ERROR);
    }
}

static inline km_wide km_magnitude(km_wide n) { return n < 0 ? -n : n; }

static inline km_wide km_floor_divide(km_wide a, km_wide b) {
    return a / b - (a % b && (a < 0) != (b < 0));
}

static km_value km_apply_to_integers(enum km_op op, km_wide a, km_wide b) {
    km_wide result = 0;
    if (b == 0 && op >= KM_DIVIDE && op <= KM_MODULO)
        return km_failure(KM_ERROR);
    if (b < 0 && (op == KM_SHIFT_LEFT || op == KM_SHIFT_RIGHT))
        return km_failure(KM_ERROR);
    switch (op) {
    case KM_ADD: return km_from_wide(a + b);
    case KM_SUBTRACT: return km_from_wide(a - b);
    case KM_SHIFT_LEFT:
        if (b > KM_WIDE_BITS)
            return km_failure(KM_UNKNOWN);
        b = (km_wide)1 << b;
        __attribute__((fallthrough));
    case KM_MULTIPLY:
        return __builtin_mul_overflow(a, b, &result) ? km_failure(KM_UNKNOWN)
                                                     : km_from_wide(result);
    case KM_DIVIDE:
        if (km_magnitude(a) > KM_EXACT_IN_DOUBLE || km_magnitude(b) > KM_EXACT_IN_DOUBLE)
            return km_failure(KM_UNKNOWN);
        return km_float((double)(int64_t)a / (double)(int64_t)b);
    case KM_FLOOR_DIVIDE: return km_from_wide(km_floor_divide(a, b));
    case KM_CEIL_DIVIDE: return km_from_wide(-km_floor_divide(-a, b));
    case KM_MODULO: return km_from_wide(a - km_floor_divide(a, b) * b);
    case KM_POWER: return km_integer_power(a, b);
    case KM_LESS: return km_integer(a < b);
    case KM_LESS_EQUAL: return km_integer(a <= b);
    case KM_EQUAL: return km_integer(a == b);
    case KM_SHIFT_RIGHT: return km_from_wide(a >> (b < 127 ? b : 127));
    case KM_AND: return km_from_wide(a & b);
    case KM_OR: return km_from_wide(a | b);
    case KM_XOR: return km_from_wide(a ^ b);
    case KM_GCD:
        for (a = km_magnitude(a), b = km_magnitude(b); b; a = b, b = result)
            result = a % b;
        return km_from_wide(a);
    case KM_NEGATE: return km_from_wide(-a);
    case KM_CEIL: return km_from_wide(a);
    case KM_BIT_LENGTH:
        for (; a > 0; a >>= 1)
            result++;
        return km_from_wide(result);
    default: return km_failure(KM_UNKNOWN);
    }
}

/* Any operation but SELECT, on any values. */
static km_value km_apply(enum km_op op, km_value a, km_value b) {
    enum km_kind worst = km_kind_of(a) > km_kind_of(b) ? km_kind_of(a) : km_kind_of(b);
    if (worst >= KM_ERROR)
        return km_failure(worst);
    if (op == KM_CONVERT || op == KM_ENCODE) {
        uint64_t bits = 0;
        km_value converted = km_convert(a, km_format_of(b.integer), &bits);
        return op == KM_ENCODE && converted.tag == KM_FLOAT ? km_from_wide(bits) : converted;
    }
    if (a.tag == KM_FLOAT || b.tag == KM_FLOAT)
        return km_apply_to_floats(op, a, b);
    return km_apply_to_integers(op, km_to_wide(a), km_to_wide(b));
}

/* Whether the format is an integer's, and holds this number, which is not negative. */
static inline int km_holds_count(km_format format, int64_t n) {
    int width = format.bits - format.is_signed;
    return !format.fraction_bits && n >= 0 && (width == 64 || n >> width == 0);
}

/* Whether this is a square or a cube that is sure to fit 64 bits. */
static inline int km_is_small_power(int64_t base, int64_t exponent) {
    return (uint64_t)base < 1 << 21 && (exponent == 2 || exponent == 3);
}

/* Runs instructions, with one loop for each series that has the same operation. It handles the
   usual values itself, and leaves the others to `km_apply`. */
static void km_execute(const km_instruction *next, const km_instruction *end,
                       const km_value *registers, km_value *result) {
#define KM_AT(offset) ((const km_value *)((const char *)registers + (offset)))
#define KM_GIVE(value) { *result = (value); continue; }
#define KM_SERIES(usual_cases)                                                                     \
    do {                                                                                           \
        const km_value *a = KM_AT(next->a), *b = KM_AT(next->b);                                   \
        __attribute__((unused)) int64_t x = a->integer, y = b->integer, tags = a->tag | b->tag, z; \
        usual_cases                                                                                \
        *result = km_apply((enum km_op)next->op, *a, *b);                                          \
    } while (result++, next++, --left);                                                            \
    break
#define KM_AS_DOUBLE(v) ((v)->tag ? (v)->real : (double)(v)->integer)
#define KM_FOR_INTEGERS(condition, expression)                                                     \
    if (__builtin_expect(!tags && (condition), 1))                                                 \
        KM_GIVE(km_integer(expression))
#define KM_ARITHMETIC(checked, operator)                                                           \
    if (!tags && !checked(x, y, &z))                                                               \
        KM_GIVE(km_integer(z))                                                                     \
    if (__builtin_expect(tags == KM_FLOAT, 1))                                                     \
        KM_GIVE(km_float(KM_AS_DOUBLE(a) operator KM_AS_DOUBLE(b)))
#define KM_COMPARISON(operator)                                                                    \
    KM_FOR_INTEGERS(1, x operator y)                                                               \
    if (a->tag == KM_FLOAT && b->tag == KM_FLOAT)                                                  \
        KM_GIVE(km_integer(a->real operator b->real))
/* Dividing 32-bit numbers takes a fraction of the time. */
#define KM_DIVISION(expression) KM_FOR_INTEGERS(y && (uint64_t)(x | y) <= INT32_MAX, expression)
    while (next < end) {
        size_t left = next->series_length;
        switch (next->op) {
        case KM_ADD: KM_SERIES(KM_ARITHMETIC(__builtin_add_overflow, +));
        case KM_SUBTRACT: KM_SERIES(KM_ARITHMETIC(__builtin_sub_overflow, -));
        case KM_MULTIPLY: KM_SERIES(KM_ARITHMETIC(__builtin_mul_overflow, *));
        case KM_LESS: KM_SERIES(KM_COMPARISON(<));
        case KM_LESS_EQUAL: KM_SERIES(KM_COMPARISON(<=));
        case KM_EQUAL: KM_SERIES(KM_COMPARISON(==));
        case KM_FLOOR_DIVIDE: KM_SERIES(KM_DIVISION((uint32_t)x / (uint32_t)y));
        case KM_CEIL_DIVIDE: KM_SERIES(KM_DIVISION((uint32_t)(x + y - 1) / (uint32_t)y));
        case KM_MODULO: KM_SERIES(KM_DIVISION((uint32_t)x % (uint32_t)y));
        case KM_POWER:
            KM_SERIES(KM_FOR_INTEGERS(km_is_small_power(x, y), x * x * (y == 3 ? x : 1))
                      if (tags == KM_FLOAT)
                          KM_GIVE(km_float_power(KM_AS_DOUBLE(a), KM_AS_DOUBLE(b))));
        case KM_AND: KM_SERIES(KM_FOR_INTEGERS(1, x & y));
        case KM_OR: KM_SERIES(KM_FOR_INTEGERS(1, x | y));
        case KM_SHIFT_LEFT:
            KM_SERIES(KM_FOR_INTEGERS((uint64_t)x <= INT32_MAX && (uint64_t)y < 32, x << y));
        case KM_BIT_LENGTH: KM_SERIES(KM_FOR_INTEGERS(x >= 0, x ? 64 - __builtin_clzll(x) : 0));
        case KM_CONVERT: KM_SERIES(KM_FOR_INTEGERS(km_holds_count(km_format_of(y), x), x));
        case KM_SELECT:
            for (; left; left--, next++, result++) {
                const km_value *condition = KM_AT(next->a);
                uint32_t then = next->b, otherwise = next->c;
                if (__builtin_expect(condition->tag == KM_INTEGER, 1))
                    *result = *KM_AT(condition->integer ? then : otherwise);
                else if (km_kind_of(*condition) >= KM_ERROR)
                    *result = *condition;
                else
                    *result = *KM_AT(km_is_true(*condition) ? then : otherwise);
            }
            break;
        default: KM_SERIES();
        }
    }
#undef KM_AT
#undef KM_GIVE
#undef KM_SERIES
#undef KM_AS_DOUBLE
#undef KM_FOR_INTEGERS
#undef KM_ARITHMETIC
#undef KM_COMPARISON
#undef KM_DIVISION
}
