/* The values in registers, and their conversion to dtypes exactly as dtypes.py does it. */

/* An integer is WIDE only if it does not fit 64 bits. ERROR is what Python would refuse to compute,
   and UNKNOWN what only Python can compute. */
enum km_kind { KM_INTEGER, KM_FLOAT, KM_WIDE, KM_ERROR, KM_UNKNOWN };

typedef struct {
    union {
        int64_t integer;
        uint64_t bits;
        double real;
    };
    int64_t tag; /* the kind, and above its 8 bits the high 56 bits of a wide integer */
} km_value;

__extension__ typedef __int128 km_wide;
#define KM_WIDE_BITS 119

/* A scalar as a caller passes it. */
typedef struct {
    enum { KM_SIGNED, KM_UNSIGNED, KM_REAL } kind;
    uint64_t bits; /* of an int64_t, a uint64_t or a double */
} km_number;

static inline enum km_kind km_kind_of(km_value value) { return (enum km_kind)(value.tag & 0xff); }
static inline km_value km_integer(int64_t n) { return (km_value){.integer = n, .tag = KM_INTEGER}; }
static inline km_value km_float(double real) { return (km_value){.real = real, .tag = KM_FLOAT}; }
static inline km_value km_failure(enum km_kind kind) { return (km_value){.bits = 0, .tag = kind}; }

static inline km_value km_from_wide(km_wide n) {
    if (n == (int64_t)n)
        return km_integer((int64_t)n);
    if (n >> KM_WIDE_BITS != 0 && n >> KM_WIDE_BITS != -1)
        return km_failure(KM_UNKNOWN);
    return (km_value){.bits = (uint64_t)n, .tag = (int64_t)(n >> 64) * 256 + KM_WIDE};
}

static inline km_wide km_to_wide(km_value value) {
    if (value.tag == KM_INTEGER)
        return value.integer;
    return (km_wide)(value.tag >> 8) * ((km_wide)1 << 64) + value.bits;
}

static inline double km_to_double(km_value value) {
    if (value.tag == KM_FLOAT)
        return value.real;
    return value.tag == KM_INTEGER ? (double)value.integer : (double)km_to_wide(value);
}

static inline int km_is_true(km_value value) {
    return value.tag == KM_FLOAT ? value.real != 0 : value.bits || value.tag != KM_INTEGER;
}

/* The integer that equals a whole float. */
static inline km_value km_from_whole(double real) {
    if (!isfinite(real))
        return km_failure(KM_ERROR);
    return fabs(real) < 0x1p119 ? km_from_wide((km_wide)real) : km_failure(KM_UNKNOWN);
}

typedef struct {
    int bits, fraction_bits, has_infinity, is_signed; /* an integer has no fraction bits */
} km_format;

static inline km_format km_format_of(int64_t word) {
    return (km_format){word & 0xff, word >> 8 & 0xff, word >> 16 & 1, word >> 17 & 1};
}

static int km_round_narrow(double *real, km_format format, uint64_t *bits) {
    uint64_t sign = (uint64_t)(signbit(*real) != 0) << (format.bits - 1);
    uint64_t reserved = format.has_infinity ? UINT64_C(1) << format.fraction_bits : 1;
    uint64_t largest = (UINT64_C(1) << (format.bits - 1)) - 1 - reserved;
    if (!isfinite(*real)) {
        *bits = sign | (largest + 1) | (uint64_t)(isnan(*real) != 0) << (format.fraction_bits - 1);
        return isnan(*real) || format.has_infinity;
    }
    int least = 2 - (1 << (format.bits - 2 - format.fraction_bits));
    int exponent = *real == 0 || ilogb(*real) < least ? least : ilogb(*real);
    double units = nearbyint(ldexp(fabs(*real), format.fraction_bits - exponent));
    uint64_t encoding = ((uint64_t)(exponent - least) << format.fraction_bits) + (uint64_t)units;
    *real = copysign(ldexp(units, exponent - format.fraction_bits), *real);
    *bits = sign | encoding;
    return encoding <= largest;
}

/* Casts a value that has not failed. The low bytes of `bits` receive what a parameter of that type
   holds, so on a little-endian machine a parameter of any width can be read from its start. */
static inline km_value km_convert(km_value value, km_format format, uint64_t *bits) {
    if (!format.fraction_bits) {
        if (value.tag == KM_FLOAT) {
            if (!(fabs(value.real) < 0x1p65))
                return km_failure(KM_ERROR);
            value = km_from_whole(trunc(value.real));
        }
        km_wide n = km_to_wide(value), end = (km_wide)1 << (format.bits - format.is_signed);
        *bits = value.bits;
        return n < end && n >= (format.is_signed ? -end : 0) ? value : km_failure(KM_ERROR);
    }
    km_value result = km_float(km_to_double(value));
    *bits = result.bits;
    if (format.bits == 32) {
        float single = (float)result.real;
        uint32_t word;
        memcpy(&word, &single, sizeof word);
        *bits = word;
        return isinf(single) && !isinf(result.real) ? km_failure(KM_ERROR) : km_float(single);
    }
    if (format.bits < 32 && !km_round_narrow(&result.real, format, bits))
        return km_failure(KM_ERROR);
    return result;
}

/* Unlike a cast, an integer argument takes no float. */
static inline km_value km_convert_scalar(km_number number, km_format format, uint64_t *bits) {
    km_value value = {.bits = number.bits, .tag = number.kind == KM_REAL ? KM_FLOAT : KM_INTEGER};
    if (number.kind == KM_REAL && !format.fraction_bits)
        return km_failure(KM_ERROR);
    return km_convert(number.kind == KM_UNSIGNED ? km_from_wide(number.bits) : value, format, bits);
}
