/* Moving lanes between vectors. The including file defines SCALAR_BYTES. */
#pragma once
#include "../vector.h"

#define UNROLLED _Pragma("GCC unroll 16")

/* f(first), f(first + 1), ... */
#define LIST_2(f, first) f(first), f(first + 1)
#define LIST_4(f, first) LIST_2(f, first), LIST_2(f, first + 2)
#define LIST_8(f, first) LIST_4(f, first), LIST_4(f, first + 4)
#define LIST_16(f, first) LIST_8(f, first), LIST_8(f, first + 8)

#if VECTOR_BYTES / SCALAR_BYTES == 16
#define EACH_LANE(f) LIST_16(f, 0)
#elif VECTOR_BYTES / SCALAR_BYTES == 8
#define EACH_LANE(f) LIST_8(f, 0)
#elif VECTOR_BYTES / SCALAR_BYTES == 4
#define EACH_LANE(f) LIST_4(f, 0)
#else
#define EACH_LANE(f) LIST_2(f, 0)
#endif

#if SCALAR_BYTES == 8
typedef int64_t lane_numbers __attribute__((vector_size(VECTOR_BYTES)));
#else
typedef int32_t lane_numbers __attribute__((vector_size(VECTOR_BYTES)));
#endif

#define OWN_NUMBER(i) (i)
INLINE lane_numbers own_numbers(void) { return (lane_numbers){EACH_LANE(OWN_NUMBER)}; }

/* Picks lanes by their numbers, where those of y follow those of x. */
#ifdef __clang__
#define SHUFFLE_AS(numbers, x, y, ...) __builtin_shufflevector(x, y, __VA_ARGS__)
#else
#define SHUFFLE_AS(numbers, x, y, ...) __builtin_shuffle(x, y, (numbers){__VA_ARGS__})
#endif
#define SHUFFLE(x, y, ...) SHUFFLE_AS(lane_numbers, x, y, __VA_ARGS__)

/* Shuffles are cheapest within each piece of 16 bytes, or of whole pieces. */
enum { PIECE = 16 / sizeof(scalar), PIECES = VECTOR_BYTES / 16 };

/* Within each piece, the lanes of x and y in turn: from its lower halves, or its upper ones. */
#define ZIP(i) ((i) / PIECE * PIECE + (i) % PIECE / 2 + (i) % 2 * LANES)
#define ZIP_UPPER(i) (ZIP(i) + PIECE / 2)
INLINE vector zip_lower(vector x, vector y) { return SHUFFLE(x, y, EACH_LANE(ZIP)); }
INLINE vector zip_upper(vector x, vector y) { return SHUFFLE(x, y, EACH_LANE(ZIP_UPPER)); }

/* The even pieces of x and then of y, or the odd ones. */
#define EVEN(i) ((i) / PIECE * 2 * PIECE + (i) % PIECE)
#define ODD(i) (EVEN(i) + PIECE)
INLINE vector even_pieces(vector x, vector y) { return SHUFFLE(x, y, EACH_LANE(EVEN)); }
INLINE vector odd_pieces(vector x, vector y) { return SHUFFLE(x, y, EACH_LANE(ODD)); }

INLINE void transpose(vector rows[LANES]) {
    vector next[LANES];
    UNROLLED for (int round = 1; round < PIECE; round *= 2) {
        UNROLLED for (int i = 0; i < LANES; i += 2) {
            int first = i / PIECE * PIECE + i % PIECE / 2;
            next[i] = zip_lower(rows[first], rows[first + PIECE / 2]);
            next[i + 1] = zip_upper(rows[first], rows[first + PIECE / 2]);
        }
        UNROLLED for (int i = 0; i < LANES; i++) rows[i] = next[i];
    }
    UNROLLED for (int round = 1; round < PIECES; round *= 2) {
        UNROLLED for (int i = 0; i < LANES / 2; i++) {
            next[i] = even_pieces(rows[EVEN(i)], rows[ODD(i)]);
            next[i + LANES / 2] = odd_pieces(rows[EVEN(i)], rows[ODD(i)]);
        }
        UNROLLED for (int i = 0; i < LANES; i++) rows[i] = next[i];
    }
}

/* Lane i of the result is the sum of all lanes of terms[i], for i below PIECE. */
INLINE vector add_across(vector terms[PIECE]) {
    UNROLLED for (int half = PIECE / 2; half > 0; half /= 2)
        UNROLLED for (int i = 0; i < half; i++)
            terms[i] = zip_lower(terms[i], terms[i + half]) + zip_upper(terms[i], terms[i + half]);
    vector total = terms[0];
    UNROLLED for (int round = 1; round < PIECES; round *= 2)
        total = even_pieces(total, total) + odd_pieces(total, total);
    return total;
}

/* Writes the transpose of a matrix of `height` x `width`, its rows filled up to whole vectors. */
static void copy_transposed(scalar *restrict to, int64_t to_stride, const scalar *restrict from,
                            int64_t stride, int64_t height, int64_t width) {
    for (int64_t i = 0; i < height; i += LANES)
        for (int64_t j = 0; j < width; j += LANES) {
            const scalar *source = from + i * stride + j;
            scalar *target = to + j * to_stride + i;
            vector rows[LANES];
            if (i + LANES <= height && j + LANES <= width) {
                UNROLLED for (int r = 0; r < LANES; r++, source += stride) rows[r] = load(source);
                transpose(rows);
                UNROLLED for (int r = 0; r < LANES; r++, target += to_stride) {
                    __builtin_prefetch(target + LANES * to_stride, 1);
                    store(target, rows[r]);
                }
                continue;
            }
            int count = min64(LANES, width - j);
            for (int r = 0; r < LANES; r++)
                rows[r] = i + r < height ? load_first(source + r * stride, count) : (vector){0};
            transpose(rows);
            for (int r = 0; r < count; r++)
                store(target + r * to_stride, rows[r]);
        }
}
